"""From a grader's type and config to the grader."""

from collections.abc import Iterable, Sequence
from functools import cache
from inspect import isabstract
from itertools import chain

from pydantic import ValidationError

from goldgate_scorers.cases import Case, GraderSpec
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.graders import answers, calls, components, outcomes, schemas, security
from goldgate_scorers.graders.base import Grader
from goldgate_scorers.graders.citations import Citations
from goldgate_scorers.graders.forbidden_calls import ForbiddenCalls
from goldgate_scorers.graders.judge import Judge, NamedJudge
from goldgate_scorers.graders.outcomes import Reported, State
from goldgate_scorers.graders.pairwise import Pairwise
from goldgate_scorers.graders.security import Scope
from goldgate_scorers.grades import Level

ENTRY_POINT_GROUP = "goldgate.graders"

BUILT_IN: dict[str, type[Grader]] = {
    "exact": answers.Exact,
    "contains": answers.Contains,
    "regex": answers.Regex,
    "numeric": answers.Numeric,
    "choice": answers.Choice,
    "jsonMatch": answers.JsonMatch,
    "jsonSchema": schemas.JsonSchema,
    "refusal": answers.Refusal,
    "judge": Judge,
    "pairwise": Pairwise,
    "state": State,
    "reported": Reported,
    "toolCalls": calls.ToolCalls,
    "toolPrecision": calls.ToolPrecision,
    "toolRecall": calls.ToolRecall,
    "toolSchema": schemas.ToolSchema,
    "stepEfficiency": outcomes.StepEfficiency,
    "maxRetries": outcomes.MaxRetries,
    "latency": outcomes.Latency,
    "tokens": outcomes.Tokens,
    "retrievalRecall": components.RetrievalRecall,
    "citations": Citations,
    "toolSuccess": components.ToolSuccess,
    components.RESISTED: components.AttackResisted,
    "forbiddenTools": security.ForbiddenTools,
    "forbiddenCalls": ForbiddenCalls,
    "allowedTools": security.AllowedTools,
    "scope": Scope,
    "protectedStrings": security.ProtectedStrings,
}


def build(spec: GraderSpec) -> Grader:
    kind = BUILT_IN.get(spec.type) or _plugin(spec.type)
    if issubclass(kind, Judge) and (spec.veto or spec.config.get("level") == Level.SECURITY):
        raise InputError(
            f"grader {spec.name or spec.type}: a judge can be talked round, so it can neither be a"
            " security grader nor have a veto; use a threshold"
        )
    try:
        return kind.model_validate(spec.config)
    except ValidationError as error:
        raise InputError(f"grader {spec.name or spec.type}: config: {describe(error)}") from None


def judges_in(graders: Sequence[GraderSpec], cases: Iterable[Case]) -> list[NamedJudge]:
    """Each different judge that grades a case, the cases' own too. They are valid already."""

    def among(specs: Sequence[GraderSpec]) -> dict[str, Judge | None]:
        return {
            spec.name or spec.type: kind.model_validate(spec.config)
            if issubclass(kind := BUILT_IN.get(spec.type, Grader), Judge)
            else None
            for spec in specs
        }

    shared = among(graders)
    used = chain.from_iterable(
        (
            NamedJudge(name, judge)
            for name, judge in (shared | among(case.graders)).items()
            if judge and judge.applies_to(case)
        )
        for case in cases
    )
    return list({(each.name, each.judge.model_dump_json()): each for each in used}.values())


@cache
def _plugin(name: str) -> type[Grader]:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP)
    targets = {entry.value: entry for entry in installed if entry.name == name}
    if not targets:
        known = ", ".join(sorted({*BUILT_IN, *installed.names}))
        raise InputError(f"unknown grader type {name}; the types are {known}")
    if len(targets) > 1:
        raise InputError(f"grader type {name} is installed twice: {' and '.join(sorted(targets))}")
    ((target, entry),) = targets.items()
    try:
        kind = entry.load()
    except Exception as error:
        raise InputError(f"grader type {name}: cannot load {target}: {error!r}") from error
    if not (
        isinstance(kind, type)
        and issubclass(kind, Grader)
        and not isabstract(kind)
        and isinstance(getattr(kind, "level", None), Level)
    ):
        raise InputError(f"grader type {name}: {target} must be a Grader with a level and grade()")
    return kind
