"""Reports on disk. A file's ending gives its format."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name

from goldgate.api.reasons import Problem, Reason
from goldgate.cli.output import progress
from goldgate.gate.decision import Decision
from goldgate.manifests.outputs import FileKind, Output, write_whole
from goldgate.report.data import Report
from goldgate_scorers.errors import InputError

# By name, so that a check without a report does not load Jinja.
_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown"}
_FORMATS |= {".xml": "junit"}
_REPORT = FileKind.starting(
    "a report of goldgate's",
    r"(?s)\s*<!doctype html>.*? · goldgate</title>",
    "<!-- goldgate-report -->",
    r'<\?xml [^>]*>\s*<testsuites name="goldgate"',
)


def report_outputs(paths: Sequence[Path]) -> list[Output]:
    for path in paths:
        if path.suffix.lower() not in _FORMATS:
            raise InputError(f"{path}: a report's name ends in .html, .md or .xml (JUnit)")
    return [Output(path, _REPORT) for path in paths]


@contextmanager
def reporting_problems(paths: Sequence[Path]) -> Iterator[None]:
    """Write the reports even for a check that could not begin, as CI reads those too."""
    try:
        yield
    except Problem as problem:
        write_reports(Report(decision=Decision.error(problem.reason, problem.message)), paths)
        raise


def write_reports(report: Report, paths: Sequence[Path]) -> None:
    files = []
    for output in report_outputs(paths):
        form = _FORMATS[output.path.suffix.lower()]
        if report.run and report.run.scoring and form != "html":
            cause = f"run {report.run.id} has no verdict, so its report is .html"
            raise InputError(f"{output.path}: {cause}")
        render = resolve_name(f"goldgate.report.{form}:{form}")
        files.append((output, [render(report).encode()]))
    write_results(files)


def write_results(files: Sequence[tuple[Output, Iterable[bytes]]]) -> None:
    """Write a run's files. They were checked before it, so a failure now is an Error."""
    try:
        write_whole(files)
    except InputError as error:
        raise Problem(Reason.REPORT_NOT_WRITTEN, str(error)) from None
    for output, _ in files:
        progress(f"wrote {output.path}")
