"""`goldgate baseline`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from goldgate.api.baseline_file import BaselineFile
from goldgate.api.models import ModelIdentity, scheme_of, split_digest, with_prompt
from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import Replay
from goldgate.api.rollout import Action, SeenRollout, Verb
from goldgate.cli.cluster import Cluster, Connection
from goldgate.cli.commands.actions import Timeout, Why, act
from goldgate.cli.options import RolloutName
from goldgate.cli.output import Format, OutputOption, print_json, progress
from goldgate.gate.decision import counted
from goldgate.manifests.outputs import baseline_text, read_baseline_file, write_baseline_file
from goldgate.queries import rollouts
from goldgate.queries.rollouts import Known, TargetChoice
from goldgate.report.status import baseline_summary
from goldgate.targets.serving import is_part_of
from goldgate_scorers.errors import InputError, describe

# Half of what Kubernetes allows all of an object's annotations: kubectl keeps a copy there too.
_MOST_BYTES = 128 * 1024


def _pinned_file(connection: Connection, name: str) -> BaselineFile:
    target = None if connection.database_url else connection.rollout(name).status.target
    file = connection.ask_for(rollouts.baseline_file, rollout=name, target=target)
    if file is None:
        raise Problem(
            Reason.NO_BASELINE,
            f"{name} has no baseline yet: its first promotion pins one, as does"
            " `goldgate baseline set`",
        )
    return file


def model_to_pin(connection: Connection, rollout: SeenRollout, text: str) -> ModelIdentity:
    try:
        engine = Replay.model_validate(rollout.spec.get("replay", {})).engine
        if engine.is_preview:
            known = [model for model, _ in _known(connection, rollout)]
            meant = [each for each in known if each.name == text]
            meant = meant or [each for each in known if is_part_of(text, each.name)]
            if len({each.name for each in meant}) == 1:
                return meant[0]
            names = (
                "; ".join(dict.fromkeys(each.name for each in meant or known)) or "there is none"
            )
            raise InputError(f"with the preview engine, name a release that is known: {names}")
        if not engine.loads_weights:
            return _recognise(ModelIdentity(model=text), _known(connection, rollout))
        asked = _weights(text)
    except ValidationError as error:
        raise InputError(describe(error)) from None
    return _recognise(asked, _known(connection, rollout))


def _weights(text: str) -> ModelIdentity:
    try:
        uri, digest = split_digest(text)
        scheme_of(uri)
    except Problem as problem:
        raise InputError(problem.message) from None
    return ModelIdentity(uri=uri, sha256=digest)


def _known(connection: Connection, rollout: SeenRollout) -> list[Known]:
    meta, status = rollout.metadata, rollout.status
    choice = TargetChoice(rollout=meta.name, namespace=meta.namespace, target=status.target)
    try:
        return connection.ask(rollouts.known_models, choice)
    except Problem as problem:
        progress(f"Only the models in the rollout's status can be recognised. {problem}")
        whole = (with_prompt(model, []) for model in (status.baseline, status.serving))
        return [Known(model) for model in whole if model]


def _recognise(asked: ModelIdentity, known: Sequence[Known]) -> ModelIdentity:
    """All that the gate knows of the model: its digest, base model and system prompt."""
    matches = {
        model.fingerprint: model
        for model, requested in known
        if (model.sha256 or model.model)
        and (
            model.sha256 == asked.sha256 if asked.sha256 else asked.name in (model.name, requested)
        )
    }
    if len(matches) > 1:
        values = ", ".join(dict.fromkeys(model.value for model in matches.values()))
        raise InputError(
            f"the gate knows {asked.name} with several digests, base models or prompts ({values}):"
            " add #sha256=, or describe the one you mean in a file for `goldgate baseline import`"
        )
    found = next(iter(matches.values()), asked)
    # The same bytes may have moved, and the person says where they are now.
    return found.model_copy(update={"uri": asked.uri}) if asked.sha256 else found


def pin_data(file: BaselineFile) -> str:
    """The file as an annotation. Its scores stay behind: the operator trusts only its own."""
    # A veto without its trajectory stands until a person retries it.
    bare = [each.model_copy(update={"violations": []}) for each in file.refused]
    blocking = [each for each in bare if each.is_blocked or each.vetoed]
    for refused in (file.refused, bare, blocking):
        kept = file.model_copy(update={"scores": None, "served_scores": None, "refused": refused})
        data = kept.model_dump_json(exclude_none=True)
        if len(data.encode()) <= _MOST_BYTES:
            if left_out := len(file.refused) - len(refused):
                progress(f"{counted(left_out, 'rejection')} did not fit, and will be forgotten")
            return data
    raise InputError(
        f"the baseline takes {len(data.encode()) // 1024} KiB without its scores, and"
        f" {_MOST_BYTES // 1024} fit in a request: leave out refused models with long prompts"
    )


baseline = typer.Typer()


@baseline.command("show")
def show(connection: Connection, rollout: RolloutName, output: OutputOption = Format.TEXT) -> None:
    """Show the pinned baseline, what is serving and what was refused."""
    file = _pinned_file(connection, rollout)
    output.show(file.to_json(), baseline_summary(file))


@baseline.command("export")
def export(
    connection: Connection,
    rollout: RolloutName,
    file: Annotated[Path | None, typer.Argument(help="Default: stdout.")] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    """Write the file for Git that `check --baseline-file` and `baseline import` read."""
    pinned = _pinned_file(connection, rollout)
    if pinned.scores is None:
        progress("The baseline has no scores yet, so `goldgate check` will replay it.")
    if file is None:
        print(baseline_text(pinned), end="")
        return
    write_baseline_file(file, pinned)
    progress(f"{file} pins {pinned.baseline.name}")
    if output is Format.JSON:
        print_json(pinned.to_json())


@baseline.command("set")
def set_baseline(
    connection: Connection,
    rollout: RolloutName,
    model: Annotated[str, typer.Argument(help="URI, URI#sha256=DIGEST, or a served name.")],
    reason: Why = "",
    timeout: Timeout = 30,
    output: OutputOption = Format.TEXT,
) -> None:
    """Pin another baseline. A candidate that is not yet promoted is judged afresh."""
    chosen = model_to_pin(connection, connection.rollout(rollout), model)
    if chosen.sha256:
        progress(f"Pinning {chosen.value}")
    elif chosen.uri:
        progress(
            f"The gate has never hashed {chosen.uri}, so it pins whatever is there at the next"
            " promotion. `goldgate digest` prints a value that pins the bytes now."
        )
    data = pin_data(BaselineFile(baseline=chosen))
    act(connection, rollout, Action(Verb.PIN, reason=reason, data=data), timeout, output)


@baseline.command("import")
def import_baseline(
    cluster: Cluster,
    rollout: RolloutName,
    file: Annotated[Path, typer.Argument(help="A file that `goldgate baseline export` wrote.")],
    reason: Why = "",
    timeout: Timeout = 30,
    output: OutputOption = Format.TEXT,
) -> None:
    """Restore the baseline, what was refused and, in a new cluster, what was serving."""
    data = pin_data(read_baseline_file(file))
    act(cluster, rollout, Action(Verb.PIN, reason=reason, data=data), timeout, output)
