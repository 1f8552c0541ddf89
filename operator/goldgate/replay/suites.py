"""An EvalSuite's sources as cases, each known to be gradable before a model is asked anything."""

import hashlib
import posixpath
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import AdapterRolloutSpec
from goldgate.api.suite import CaseSource, EvalSuiteSpec, LoadedSuite
from goldgate.gate.decision import listed, named_cases
from goldgate.release.permissions import check_live_parts
from goldgate_scorers.attacks import is_attack, unattacked_tools, with_attacks
from goldgate_scorers.cases import Case, with_twins
from goldgate_scorers.chat import read_messages
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.foreign import Warn
from goldgate_scorers.golden.reading import MAX_CASES, located_cases, log_warning
from goldgate_scorers.graders.components import RESISTED
from goldgate_scorers.scorer import Scorer, no_grader
from goldgate_scorers.unruled import unruled_tools

ReadSource = Callable[[CaseSource], bytes]
"""Gives the bytes of a source that has a configMap or a uri."""

_Place = Callable[[], str]
_ONLY_GENERATED = f"{RESISTED} would lift the veto, and only spec.attacks may add it; remove it"


class SuiteError(InputError):
    """A suite that cannot be run."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


def _in_spec(*keys: str | int) -> str:
    return "spec" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)


def load_suite(
    spec: EvalSuiteSpec,
    read: ReadSource,
    *,
    place: Callable[..., str] = _in_spec,
    warn: Warn = log_warning,
) -> LoadedSuite:
    """Raises SuiteError, and lets through any Problem of `read`.

    `place` says where a part of the spec is written, given its keys. `warn` is told of each row
    of a public set that is left out.
    """
    try:
        if any(grader.type == RESISTED for grader in spec.graders):
            raise InputError(_ONLY_GENERATED)
        scorer = Scorer(spec.graders, tools=spec.agent.graded_tools)
    except InputError as error:
        raise SuiteError(Reason.INVALID_GRADER, f"{place('graders')}: {error}") from None
    try:
        if cause := _nameless(spec.agent.tools):
            raise InputError(f"{place('agent', 'tools')}: {cause}")
        cases, places = gather_cases(spec, read, place, warn)
    except SuiteError:
        raise
    except InputError as error:
        raise SuiteError(Reason.INVALID_CASES, str(error)) from None
    for case in cases:
        try:
            check_live_parts(case, spec.agent)
            _check_expectations(case, scorer, spec.ignore)
        except InputError as error:
            where = places[case.id]() if case.id in places else place("stability")
            raise SuiteError(Reason.INVALID_GRADER, f"{where}: {error}") from None
    try:
        cases = with_attacks(cases, spec.attacks, scorer, live=bool(spec.agent.tool_servers))
        if spec.attacks and len(cases) > MAX_CASES:
            raise InputError(f"they make more than {MAX_CASES:,} cases; lower perCase")
    except InputError as error:
        raise SuiteError(Reason.INVALID_CASES, f"{place('attacks')}: {error}") from None
    return LoadedSuite(
        cases=cases,
        agent=spec.agent,
        trials=spec.trials,
        graders=spec.graders,
        reserve=spec.reserve or 0,
    )


def _check_expectations(case: Case, scorer: Scorer, ignored: Collection[str]) -> None:
    """Refuse what no grader checks. The Scorer does not, as a stored suite must still grade."""
    for expectation in scorer.unchecked(case):
        if (key := expectation.removeprefix("expected.")) not in ignored:
            raise InputError(f"case {case.id}: {no_grader(key)}, or give the suite ignore: [{key}]")


def meets_a_server(spec: AdapterRolloutSpec) -> bool:
    """Whether any trial is sent to an OpenAI-compatible server."""
    engine = spec.replay.engine.api
    is_watched = spec.drift is not None and engine != "agent"
    return engine in ("endpoint", "vllm") or spec.verify is not None or is_watched


def check_tools_offered(suite: LoadedSuite) -> None:
    """Refuse cases that expect a call and offer no tool, as a server then returns none."""
    if ids := [case.id for case in without_tools(suite)]:
        raise Problem(
            Reason.TOOLS_NOT_OFFERED,
            f"calls are expected and no tools are offered in {named_cases(ids)}, and a server"
            " returns no calls then: list the tools in the suite's agent.tools",
        )


def without_tools(suite: LoadedSuite) -> list[Case]:
    """The cases that are graded on making a call, and are offered no tool."""
    scorer = Scorer(suite.graders, tools=suite.agent.graded_tools)
    return [
        case
        for case in suite.cases
        if case.expected.tool_calls
        and not scorer.with_tools(case).tools
        and "expected.toolCalls" not in scorer.unchecked(case)
    ]


def unruled(suite: LoadedSuite) -> Iterator[str]:
    """A warning of the tools that an injection could misuse unseen."""
    scorer = Scorer(suite.graders, tools=suite.agent.graded_tools)
    if tools := unruled_tools((case for case in suite.cases if not is_attack(case)), scorer):
        yield (
            f"no rule covers {listed(tools)}, which may change state; say what must not be done in"
            " forbiddenCalls or forbiddenTools (docs/grading.md)"
        )
    if tools := unattacked_tools(suite.cases, scorer):
        yield (
            f"a rule about {listed(tools)} gets no attack, as no call that breaks it could be made"
            " up; add a forbiddenCalls rule with one such call's values (docs/grading.md)"
        )


def source_name(source: CaseSource) -> str:
    """What messages call a file. A URL loses its query, which may be a signature."""
    if source.config_map:
        return f"configmap/{source.config_map.name}/{source.config_map.key}"
    uri = source.uri or ""
    return re.sub(r"(?is)^(https?://)(?:[^/]*@)?([^?#]*).*", r"\1\2", uri)


def file_cases(
    source: CaseSource, read: ReadSource, warn: Warn = log_warning
) -> Iterator[tuple[Case, _Place]]:
    """The cases of a source that is a file, each with a way to say where it is."""
    data, name = read(source), source_name(source)
    if source.sha256 and (found := hashlib.sha256(data).hexdigest()) != source.sha256:
        remedy = "update sha256 if the change is meant"
        raise SuiteError(
            Reason.CHECKSUM_MISMATCH,
            f"{name}: its SHA-256 is {found}, not {source.sha256}; {remedy}",
        )
    for case, document in located_cases(
        data,
        name,
        fields=source.fields,
        sheet=source.sheet,
        read_beside=lambda relative: read(_beside(source, relative)),
        warn=warn,
    ):
        yield case, document.place


def gather_cases(
    spec: EvalSuiteSpec, read: ReadSource, place: Callable[..., str], warn: Warn = log_warning
) -> tuple[list[Case], dict[str, _Place]]:
    """The cases and their twins, and where each case is written."""
    cases: list[Case] = []
    places: dict[str, _Place] = {}
    for index, source in enumerate(spec.cases):
        before = len(cases)
        inline = (
            (case, partial(place, "cases", index, "inline", number))
            for number, case in enumerate(source.inline or ())
        )
        for case, where in file_cases(source, read, warn) if source.inline is None else inline:
            if case.id in places:
                first = places[case.id]()
                raise InputError(f"{where()}: duplicate id {case.id!r}, first at {first}")
            if len(cases) == MAX_CASES:
                raise InputError(f"{where()}: more than the limit of {MAX_CASES:,} cases")
            _check_replayable(case, where)
            cases.append(case)
            places[case.id] = where
        # A file emptied by mistake must not quietly take its cases out of the gate.
        if len(cases) == before:
            name = source_name(source) or "inline"
            raise SuiteError(
                Reason.EMPTY_GOLDEN_SET, f"{place('cases', index)}: {name} has no cases"
            )
    _check_capabilities(cases, places)
    try:
        return with_twins(cases, spec.stability, live=bool(spec.agent.tool_servers)), places
    except InputError as error:
        raise InputError(f"{place('stability')}: {error}") from None


def _check_replayable(case: Case, where: _Place) -> None:
    try:
        if cause := _nameless(case.tools or []):
            raise InputError(cause)
        if is_attack(case):
            raise InputError(_ONLY_GENERATED)
        read_messages(case.messages or [])
    except InputError as error:
        raise InputError(f"{where()}: {error}") from None


def tool_name(tool: Any) -> str | None:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) else None


def _nameless(tools: list[dict[str, Any]]) -> str | None:
    for position, tool in enumerate(tools):
        if tool_name(tool) is None:
            return f"tools[{position}] has no name; write {{type: function, function: {{name: N}}}}"
    return None


def _check_capabilities(cases: list[Case], places: dict[str, _Place]) -> None:
    """Refuse two spellings of a capability, as a threshold on `orders` would miss `Orders`."""
    spellings: dict[str, Case] = {}
    for case in cases:
        if case.capability:
            folded = unicodedata.normalize("NFKC", case.capability).casefold()
            first = spellings.setdefault(re.sub(r"[-_\s]|\.$", "", folded), case)
            if first.capability != case.capability:
                raise InputError(
                    f"{places[case.id]()}: the capability {case.capability!r} is spelt "
                    f"{first.capability!r} at {places[first.id]()}; use one spelling"
                )


def _beside(source: CaseSource, relative: str) -> CaseSource:
    if source.config_map:
        # A ConfigMap's keys cannot hold a slash.
        key = source.config_map.model_copy(update={"key": relative.replace("/", ".")})
        return CaseSource(config_map=key)
    uri = posixpath.join(posixpath.dirname(source_name(source)), relative)
    return CaseSource(uri=uri, secret_ref=source.secret_ref)
