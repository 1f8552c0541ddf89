"""`goldgate check`."""

import asyncio
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from goldgate.api.models import ModelRef, base_uri, check_typed, has_scheme
from goldgate.api.policy import GatePolicySpec
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.api.rollout import AdapterRollout, AdapterRolloutSpec
from goldgate.cli import options
from goldgate.cli.local_store import open_local_store, view_command
from goldgate.cli.options import EngineFlags
from goldgate.cli.output import ExitCode, Format, OutputOption, progress
from goldgate.cli.progress import shown_progress
from goldgate.cli.report_files import report_outputs, reporting_problems, write_reports
from goldgate.cli.scores import TrialFiles
from goldgate.evaluation import check as checking
from goldgate.evaluation.check import CheckRequest
from goldgate.evaluation.local import LocalGate
from goldgate.gate.decision import counted
from goldgate.gate.floors import check_policy
from goldgate.manifests.outputs import (
    BASELINE_FILE,
    Output,
    read_baseline_file,
    sparing_inputs,
    swap_baseline_file,
)
from goldgate.manifests.reading import (
    Manifest,
    Manifests,
    find,
    read_manifests,
    read_policy,
    read_suite,
)
from goldgate.manifests.rollout_checks import pool_in, serving_in
from goldgate.manifests.scaffold.golden import read_agent
from goldgate.queries.explanations import ExplainChoice, explanation
from goldgate.queries.report import report_data
from goldgate.queries.runs import RunChoice
from goldgate.queries.withholding import withheld
from goldgate.release.history import on_served_base
from goldgate.release.permissions import check_restrictions, read_places
from goldgate.release.runs import Consent, case_infos
from goldgate.replay.suites import check_tools_offered
from goldgate.replay.weights.folders import ADAPTER_CONFIG
from goldgate.report.data import Report
from goldgate.report.status import models_text
from goldgate.report.text import decision_text
from goldgate.report.words import calls_text, facts, paragraphs, steps_block
from goldgate.targets.serving import Serving
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.metering import metered
from goldgate_scorers.withholding import Withholder


@dataclass(frozen=True, kw_only=True)
class CheckFlags:
    suite: Path | None
    manifests: list[Path]
    rollout: str | None
    base_model: str | None
    engine: EngineFlags
    policy: Path | None = None
    candidate: str | None = None
    baseline: str | None = None


def read_models(flags: CheckFlags, names: Sequence[str]) -> tuple[CheckRequest, list[ModelRef]]:
    """Read the request and models of `run`. By default the model is the rollout's candidate."""
    if flags.suite and not names:
        raise InputError("--model is missing")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--model {twice[0]} is given twice")
    request = read_request(replace(flags, candidate=next(iter(names), None)))
    flags = replace(flags, base_model=flags.base_model or request.base_model)
    others = [_ref(name, flags, request.engine) for name in names[1:]]
    return request, [request.candidate, *filter(None, others)]


def read_request(flags: CheckFlags) -> CheckRequest:
    """Read what to check from the flags and manifests. A flag overrides the manifests."""
    if bool(flags.suite) == bool(flags.manifests):
        raise InputError("give either --suite FILE or -f MANIFESTS")
    request = _from_flags(flags, flags.suite) if flags.suite else _from_manifests(flags)
    for ref in (request.candidate, request.baseline):
        if ref and ref.uri:
            check_typed(ref.uri)
    if request.engine.type in ("endpoint", "vllm"):
        try:
            check_tools_offered(request.suite)
        except Problem as problem:
            raise InputError(str(problem)) from None
    if request.policy.thresholds:
        check_policy(request.policy, case_infos(request.suite))
    return request


def _from_flags(flags: CheckFlags, suite: Path) -> CheckRequest:
    engine = flags.engine.over(None)
    candidate = _ref(flags.candidate, flags, engine)
    if candidate is None:
        raise InputError("--candidate is missing")
    policy = read_policy(flags.policy) if flags.policy else GatePolicySpec()
    return CheckRequest(
        read_suite(suite), policy, engine, candidate, _ref(flags.baseline, flags, engine)
    )


def _from_manifests(flags: CheckFlags) -> CheckRequest:
    manifests = read_manifests(flags.manifests)
    rollouts = [r for r in manifests.rollouts if flags.rollout in (None, r.name)]
    if len(rollouts) != 1:
        names = ", ".join(r.name for r in manifests.rollouts) or "none"
        raise InputError(f"name one AdapterRollout with --rollout; the manifests have {names}")
    rollout = rollouts[0]
    spec = rollout.resource.spec
    suite = find(manifests.suites, spec.suite_ref.name, rollout.namespace)
    if suite is None:
        raise rollout.document.error(
            "this EvalSuite is not among the manifests", "spec", "suiteRef"
        )
    policy = read_policy(flags.policy) if flags.policy else _policy(manifests, rollout)
    try:
        check_restrictions(rollout.resource, policy)
    except Problem as problem:
        raise rollout.document.error(problem.message, "spec") from None
    if spec.candidate.name.endswith("/*") and not flags.candidate:
        raise InputError(
            f"the rollout follows {spec.candidate.name}: name a folder with --candidate"
        )
    engine = flags.engine.over(spec.replay.engine)
    flags = replace(flags, base_model=flags.base_model or spec.candidate.base_model)
    loaded, target = manifests.load_suite(suite), _target(manifests, rollout)
    return CheckRequest(
        loaded,
        policy,
        engine,
        _ref(flags.candidate, flags, engine) or _on_base(spec.candidate.at(), flags),
        _baseline(flags, engine, spec, target),
        has_rollout=True,
        base_model=flags.base_model,
        target=target,
        serves_system=spec.target.writes_system,
        replays_as_the_rollout=engine.type == spec.replay.engine.type,
    )


def _with_own(
    request: CheckRequest, endpoint: str | None, prompt: Path | None, baseline_prompt: Path | None
) -> CheckRequest:
    """The request with what only one side has."""

    def prompted(ref: ModelRef, path: Path | None) -> ModelRef:
        return ref.model_copy(update=read_agent(path, None))

    if endpoint and request.engine.loads_weights:
        raise InputError("--candidate-endpoint needs --endpoint, which is the baseline's server")
    if baseline_prompt and request.baseline is None:
        raise InputError("--baseline-system needs --baseline")
    own = endpoint and EngineFlags(endpoint=endpoint).over(request.engine).url
    is_another = own and own.rstrip("/") != (request.engine.url or "").rstrip("/")
    return replace(
        request,
        candidate=prompted(request.candidate, prompt),
        baseline=request.baseline and prompted(request.baseline, baseline_prompt),
        candidate_endpoint=own if is_another else None,
        # A prompt that is tried here is as much a part of the candidate as its weights.
        serves_system=request.serves_system or bool(prompt),
    )


def _on_base(candidate: ModelRef, flags: CheckFlags) -> ModelRef:
    base = flags.base_model if candidate.uri else candidate.base_model
    return candidate.model_copy(update={"base_model": base})


def _baseline(
    flags: CheckFlags, engine: EngineSpec, spec: AdapterRolloutSpec, target: Serving | None
) -> ModelRef | None:
    """The baseline, on the base that it has in production. --base-model is the candidate's."""
    given = _ref(flags.baseline, flags, engine)
    if not engine.loads_weights or (given is None and spec.baseline):
        return given or spec.baseline
    if target is None:
        stated = spec.candidate.base_model
        if given and given.base_model and stated and _is_within_reach(base_uri(stated)):
            return _ref(given.name, replace(flags, base_model=stated), engine)
        return given
    if given and Path(given.name).is_dir():
        if not Path(given.name, ADAPTER_CONFIG).exists():
            return given.model_copy(update={"base_model": None})
    elif given and not flags.base_model:
        # It may be a whole model, and an adapter names a base of its own.
        return given
    named = given or target.named(engine)
    return named and on_served_base(
        named, target, flags.base_model, lambda base: _is_within_reach(base_uri(base.place or ""))
    )


def _is_within_reach(uri: str) -> bool:
    """Whether this machine can read the weights, which it seldom can at a pod's path."""
    return has_scheme(uri) or Path(uri).is_dir()


def _policy(manifests: Manifests, rollout: Manifest[AdapterRollout]) -> GatePolicySpec:
    ref = rollout.resource.spec.policy_ref
    if ref is None:
        return GatePolicySpec()
    if policy := find(manifests.policies, ref.name, rollout.namespace):
        return policy.resource.spec
    raise rollout.document.error("this GatePolicy is not among the manifests", "spec", "policyRef")


def _target(manifests: Manifests, rollout: Manifest[AdapterRollout]) -> Serving | None:
    """What the workload among the manifests would start on."""
    target = rollout.resource.spec.target
    workload = find(manifests.of_kind(target.kind), target.name, rollout.namespace)
    if workload is None or (target.load_into and not pool_in(manifests, rollout)):
        return None
    try:
        serving = serving_in(manifests, workload, rollout)
        _ = serving.effective
    except Problem as problem:
        raise workload.document.error(f"{target.title} {problem.message}") from None
    return serving


def _ref(text: str | None, flags: CheckFlags, engine: EngineSpec) -> ModelRef | None:
    if text is None:
        return None
    is_the_base = flags.base_model and base_uri(flags.base_model) == text
    base = None if is_the_base else flags.base_model
    fields = {"uri": text, "baseModel": base} if engine.loads_weights else {"model": text}
    try:
        ref = ModelRef.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{text!r}: {describe(error)}") from None
    if ref.uri:
        check_typed(ref.uri)
    return ref


def check(
    *,
    suite: options.Suite = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file with a GatePolicy.")
    ] = None,
    filename: options.Manifests = None,
    rollout: options.Rollout = None,
    candidate: Annotated[
        str | None,
        typer.Option(
            help="The adapter or model to judge: a path, a URI, or its name at --endpoint."
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            help="The model to compare with. Default: what the manifests serve, or with --suite"
            " the base model."
        ),
    ] = None,
    candidate_endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The candidate's own server, beside --endpoint. Its key is CANDIDATE_API_KEY.",
        ),
    ] = None,
    candidate_system: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The candidate's system prompt, in place of the suite's."
        ),
    ] = None,
    baseline_system: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Likewise for --baseline.")
    ] = None,
    base_model: options.BaseModel = None,
    baseline_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A file with the pinned baseline, in place of --baseline."
        ),
    ] = None,
    update_baseline: Annotated[
        bool,
        typer.Option(
            "--update-baseline",
            help="Record the outcome in --baseline-file, which is created if need be.",
        ),
    ] = False,
    approve: Annotated[
        bool,
        typer.Option(
            "--approve",
            help="Let through a candidate that waits for a person, as after a rejection.",
        ),
    ] = False,
    retry: Annotated[
        bool,
        typer.Option(
            "--retry", help="Judge a refused candidate again, as when its name means other weights."
        ),
    ] = False,
    engine: EngineFlags,
    tool_server: options.ToolServers = None,
    no_cache: options.NoCache = False,
    database_url: options.DatabaseUrl = None,
    files: TrialFiles,
    reports: Annotated[
        list[Path] | None,
        typer.Option(
            "--report",
            metavar="FILE",
            help="Write a report to this .html, .md or .xml (JUnit) file. May be repeated.",
        ),
    ] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    if update_baseline and not baseline_file:
        raise InputError("--update-baseline needs --baseline-file")
    reports = reports or []
    outputs = [*report_outputs(reports), *files.outputs]
    if baseline_file and update_baseline:
        outputs.append(Output(baseline_file, BASELINE_FILE))
    file = None
    if baseline_file and (baseline_file.exists() or not update_baseline):
        file = read_baseline_file(baseline_file)
        if baseline:
            progress(f"{baseline_file} pins {file.baseline.name}, so --baseline is not used")
    if suite and (candidate_endpoint or candidate_system or baseline_system):
        # Something else than the model is what changes.
        candidate, baseline = candidate or baseline, baseline or candidate
    flags = CheckFlags(
        suite=suite,
        policy=policy,
        manifests=filename or [],
        rollout=rollout,
        candidate=candidate,
        baseline=baseline,
        base_model=base_model,
        engine=engine,
    )
    with reporting_problems(reports), sparing_inputs(outputs):
        request = read_request(flags)
        request = _with_own(request, candidate_endpoint, candidate_system, baseline_system)
        places = read_places(tool_server or [], request.suite.agent)
        store = open_local_store(database_url)
    approval = Consent(by="--approve") if approve else None
    with shown_progress() as listener, metered() as calls:
        gate = LocalGate(
            store, request.suite, request.engine, os.environ, not no_cache, listener, places
        )
        judge = partial(
            checking.check, gate, request, update=update_baseline, approval=approval, retry=retry
        )
        checked, new_file = asyncio.run(judge(file)), None
        runs = [*checked.runs]
        while baseline_file and update_baseline:
            new_file = checked.new_file or checking.remembered(store, checked, file)
            new_file = None if new_file == file else new_file
            if new_file is None or swap_baseline_file(baseline_file, file, new_file):
                break
            file = read_baseline_file(baseline_file)
            if checked.new_file:
                progress(f"{baseline_file} has changed, so the candidate is judged against that")
                checked = asyncio.run(judge(file))
                runs += checked.runs
    if new_file:
        progress(f"{baseline_file} is updated, and pins {new_file.baseline.name}")
    trials = sum(each.status.decision.trials for each in runs if each.status.decision)
    totals = {"trials": trials, "modelCalls": calls["model"], "judgeCalls": calls["judge"]}

    protected = Withholder.of(request.suite.cases).protected
    run, decision = checked.run, withheld(checked.decision, [protected])
    about = {
        "run": run and run.id,
        "integrity": run and run.candidate.integrity,
        "digest": run and run.candidate.sha256,
        "models": checked.models,
        "reused": checked.reused,
        "baselineUpdated": new_file is not None,
        "held": checked.is_held,
        "totals": totals,
    }
    parts = [decision_text(decision), models_text(**dict(checked.models))]
    if run:
        said = {
            "First lost trial": explanation.answer(
                store, ExplainChoice(run=run.id, cases=0)
            ).first_loss,
            "In all": f"{counted(trials, 'trial')}, {calls_text(calls['model'], calls['judge'])}",
            "Held": checked.is_held and "a person must approve it: check again with --approve",
        }
        parts.append(paragraphs(facts(said), steps_block([view_command(run.id, database_url)])))
    output.show(decision.to_json() | about, "\n\n".join(parts))
    files.write(store, [run] if run else [], request.suite)
    if reports:
        report = Report(decision=decision, candidate=checked.models.candidate)
        if run:
            report = report_data.answer(store, RunChoice(run=run.id))
        write_reports(report, reports)
    if checked.is_cleared:
        raise typer.Exit(ExitCode.PASS)
    raise typer.Exit(ExitCode.INCONCLUSIVE if checked.is_held else ExitCode[decision.verdict.name])
