"""No command loses a file."""

import json
import os
import stat
from pathlib import Path

import pytest

from goldgate.api.baseline_file import BaselineFile
from goldgate.manifests.outputs import (
    FileKind,
    Output,
    read_baseline_file,
    write_baseline_file,
    write_whole,
)
from goldgate_scorers.errors import InputError
from tests.support import cli
from tests.support.endpoint import FakeEndpoint
from tests.support.files import save
from tests.support.in_process import error_of, goldgate, goldgate_json
from tests.support.operator import resource

NOTE = FileKind.starting("a note", "note")
DATABASE = ("--database-url", "sqlite:///checks.db")
# A golden set that would pass for exported scores.
GOLDEN = "case_id,model,trial,score,violation\n" + "".join(f"c{n},{n}?,{n},,\n" for n in range(4))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("golden.csv").write_text(GOLDEN)
    Path("prompt.md").write_text("Be brief.\n")
    Path("baseline.json").write_text(json.dumps({"baseline": {"model": "old"}}))
    fields = {"id": "case_id", "input": "model", "output": "trial", "metadata.score": "score"}
    source = {"uri": "golden.csv", "fields": fields}
    spec = {"cases": [source], "graders": [{"type": "exact"}]}
    save(tmp_path / "suite.yaml", resource("EvalSuite", "numbers", spec))


@pytest.fixture
def endpoint():
    models = dict.fromkeys(("old", "new"), lambda request: request["messages"][-1]["content"][:-1])
    with FakeEndpoint(models) as endpoint:
        yield endpoint


def command(name, endpoint):
    models = ("--model", "new") if name == "run" else ("--candidate", "new", "--baseline", "old")
    return name, "--suite", "suite.yaml", "--endpoint", endpoint.url, *models


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("name", ["run", "check"])
@pytest.mark.parametrize("spelling", ["golden.csv", "in/../golden.csv", "soft.csv", "hard.csv"])
def test_a_file_that_the_suite_refers_to_is_kept_under_any_name(endpoint, name, spelling):
    Path("in").mkdir()
    Path("soft.csv").symlink_to("golden.csv")
    Path("hard.csv").hardlink_to("golden.csv")
    before = contents()
    said = error_of(*command(name, endpoint), "--scores", spelling, code=2)
    assert "golden.csv, which this command reads" in said
    assert (contents(), endpoint.requests) == (before, {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--report prompt.md", "prompt.md: is not a report"),
        ("--trajectories baseline.json", "is not a file that --trajectories wrote"),
        ("--scores elsewhere.csv", "is not a file that --scores wrote"),
        ("--scores absent/../golden.csv", "cannot be written"),
        ("--report r.md --report ./link.md", "is the same file as r.md"),
        ("--trajectories b.json --baseline-file b.json --update-baseline", "is the same file"),
        ("--baseline-file absent/b.json --update-baseline", "cannot be written"),
    ],
)
def test_check_refuses_before_any_model_is_called(endpoint, options, cause):
    Path("elsewhere.csv").write_text("case_id,model,trial,score\na,m,1,1\n")
    Path("link.md").symlink_to("r.md")
    before = contents()
    assert cause in error_of(*command("check", endpoint), *options.split(), code=2)
    assert (contents(), endpoint.requests) == (before, {})


def test_a_database_that_the_command_itself_creates_is_no_output(endpoint):
    options = "--database-url", "sqlite:///s.csv", "--scores", "s.csv"
    assert "is not a file that --scores" in error_of(*command("run", endpoint), *options, code=2)
    assert not endpoint.requests


def test_each_output_replaces_an_empty_file_or_its_own_kind_and_no_other(endpoint):
    check = (*command("check", endpoint), *DATABASE)
    writers = {
        "s.csv": (*check, "--scores"),
        "t.jsonl": (*check, "--trajectories"),
        "r.html": (*check, "--report"),
        "r.md": ("report", *DATABASE, "--file"),
        "r.xml": ("report", *DATABASE, "--file"),
    }
    for name, writer in writers.items():
        Path(name).touch()
        for _ in range(2):
            before = Path(name).stat().st_ino
            goldgate_json(*writer, name)
            assert Path(name).stat().st_size
            assert Path(name).stat().st_ino != before
    Path("r.html").replace("s.csv")
    assert "is not a file that --scores wrote" in error_of(*writers["s.csv"], "s.csv", code=2)


@pytest.mark.parametrize("more", ["", ",lost,capability"])
def test_scores_are_known_by_their_first_five_columns(endpoint, more):
    Path("s.csv").write_text(
        f"\ufeffcase_id,model,trial,score,violation{more}\r\nearlier,m,1,1,\r\n"
    )
    goldgate_json(*command("run", endpoint), "--scores", "s.csv")
    assert "earlier" not in Path("s.csv").read_text()


@pytest.mark.parametrize("ending", ["", "-wal", "-shm"])
def test_an_export_does_not_replace_the_database(history, ending):
    said = error_of("audit", "export", f"{history.file}{ending}", code=2)
    assert ("is part of the database" if ending else "is not an export") in said
    assert goldgate_json("audit", "verify")["rows"] == 5


@pytest.mark.parametrize("name", ["audit.csv", "audit.jsonl"])
def test_an_export_replaces_an_earlier_one(history, name):
    goldgate_json("audit", "export", name)
    whole = Path(name).read_text()
    goldgate_json("audit", "export", name, "--rollout", "nobody")
    assert len(Path(name).read_text()) < len(whole)


def test_stdout_is_written_to_as_a_pipe_and_as_a_file_that_is_appended_to(history):
    export = ("audit", "export", "--format", "jsonl")
    rows = goldgate(*export).stdout
    assert cli.goldgate(*export, "/dev/stdout").stdout == rows
    with Path("prompt.md").open("a") as log:
        write_whole([(Output(Path(f"/dev/fd/{log.fileno()}"), NOTE), [b"note"])])
    assert Path("prompt.md").read_text() == "Be brief.\nnote"


def test_a_named_pipe_stays_one():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole([(Output(Path("pipe"), NOTE), [b"note"])])
        assert (reader.read(), Path("pipe").is_fifo()) == (b"note", True)


def test_cases_are_not_written_over_each_other():
    options = "--from-traces", "--file", "a.jsonl", "--save-tools", "a.jsonl"
    assert "is the same file" in error_of("cases", "traces.jsonl", *options, code=2)


def test_a_database_is_not_copied_over_another_file(history):
    copy = ("database", "copy", "--from", history.url, "--to")
    assert "is not empty" in error_of(*copy, history.url, code=2)
    assert "not a database" in error_of(*copy, "sqlite:///golden.csv", code=4)
    assert Path("golden.csv").read_text() == GOLDEN


def test_a_baseline_file_replaces_only_another_through_its_link_and_keeps_its_mode():
    new = BaselineFile.model_validate({"baseline": {"model": "new"}})
    with pytest.raises(InputError, match="is not a baseline file"):
        write_baseline_file(Path("suite.yaml"), new)
    Path("link.json").symlink_to("baseline.json")
    Path("baseline.json").chmod(0o640)
    write_baseline_file(Path("link.json"), new)
    assert read_baseline_file(Path("baseline.json")) == new
    assert stat.S_IMODE(Path("baseline.json").stat().st_mode) == 0o640
    assert Path("link.json").is_symlink()


def test_a_write_that_fails_midway_leaves_every_file_as_it_was():
    def until_the_disk_is_full():
        yield b"note 2"
        raise OSError(28, "No space left on device")

    Path("old").write_text("note 1")
    before = contents()
    files = [(Output(Path("new")), [b"x"]), (Output(Path("old"), NOTE), until_the_disk_is_full())]
    with pytest.raises(InputError, match="old: cannot be written: No space left"):
        write_whole(files)
    assert contents() == before


def test_two_writers_at_once_do_not_mix_their_files():
    output = Output(Path("both"), NOTE)

    def interrupted():
        yield b"note of "
        write_whole([(output, [b"note of the second, which is longer"])])
        yield b"the first"

    write_whole([(output, interrupted())])
    assert output.path.read_text() == "note of the first"


def test_a_file_that_appears_during_the_run_is_kept(endpoint):
    answer = endpoint.models["new"]

    def meanwhile(request):
        Path("r.md").write_text("My notes.")
        return answer(request)

    endpoint.models["new"] = meanwhile
    assert "is not a report" in error_of(*command("check", endpoint), "--report", "r.md", code=4)
    assert Path("r.md").read_text() == "My notes."
