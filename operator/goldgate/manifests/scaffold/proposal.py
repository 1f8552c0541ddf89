"""The rollout and policy for a workload, checked as the operator will check them."""

import re
from dataclasses import dataclass, replace

from pydantic import ValidationError

from goldgate.api.git import GitPlace, GitTarget
from goldgate.api.meta import API_VERSION, Json, Reference
from goldgate.api.policy import Difference, GatePolicySpec
from goldgate.api.problem import Problem
from goldgate.api.replay import EngineSpec
from goldgate.api.rollout import AdapterRollout
from goldgate.manifests.reading import OBJECT_NAME
from goldgate.manifests.scaffold.patches import CannotGate, by_fetching
from goldgate.manifests.scaffold.replaying import replay_for, verify_for
from goldgate.manifests.scaffold.site import WorkloadContext
from goldgate.manifests.scaffold.targets import Gated, gate_for
from goldgate.release.permissions import (
    OPT_IN_PREFIX,
    check_restrictions,
    check_workload,
    opted_in,
)
from goldgate.targets.commands import commands_in
from goldgate.targets.fit import foreseen
from goldgate.targets.served import Served, served_by
from goldgate.targets.serving import Serving
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.model import Model

_LONGEST_NAME = 63


@dataclass(frozen=True)
class Proposal:
    name: str
    """Of the rollout and the suite."""
    rollout: Json
    policy: Json | None
    """None if the workload demands one that exists."""
    config_map: str
    """For the cases."""
    fields: list[str]
    annotation: dict[str, str]
    is_opted_in: bool
    notes: list[str]


def resource(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def git_target(
    url: str | None, branch: str | None, file: str | None, path: str | None, secret: str | None
) -> GitTarget | None:
    given = {"url": url, "branch": branch, "file": file, "path": path}
    if not (any(given.values()) or secret):
        return None
    if not (url and file and path):
        raise InputError("a place in Git needs all of --git-url, --git-file and --git-path")
    place: Json = {key: value for key, value in given.items() if value}
    try:
        return GitTarget(**place, secret_ref=Reference(name=secret) if secret else None)
    except ValidationError as error:
        raise InputError(f"that is no place in Git: {describe(error)}") from None


def propose(
    site: WorkloadContext,
    *,
    name: str | None,
    adapter: str | None,
    endpoint: str | None,
    git: GitTarget | None = None,
) -> Proposal:
    if name is not None and not (OBJECT_NAME.fullmatch(name) and len(name) <= _LONGEST_NAME):
        raise InputError(f"--name takes up to {_LONGEST_NAME} lower-case letters, digits and -")
    try:
        proposal = _propose(site, name, adapter, endpoint, git)
        rollout = AdapterRollout.model_validate(proposal.rollout)
    except ValidationError as error:
        raise InputError(f"no rollout fits {site.workload.title}: {describe(error)}") from None
    except (InputError, Problem) as error:
        cause = error.message if isinstance(error, Problem) else error
        raise InputError(f"{site.workload.title} {cause}") from None
    metadata = site.workload.body["metadata"] | {"annotations": proposal.annotation}
    try:
        check_workload(rollout, {"metadata": metadata}, [])
    except Problem as problem:
        raise InputError(problem.message) from None
    _check_names_are_free(proposal, site)
    if proposal.policy:
        return proposal
    [policy] = proposal.annotation.values()
    notes = [f"The workload demands GatePolicy {policy}, which exists, so none is written."]
    try:
        check_restrictions(rollout, site.policies[policy])
    except Problem as problem:
        notes.append(f"Edit rollout.yaml before you apply it, as {problem.message}.")
    return replace(proposal, notes=[*proposal.notes, *notes])


def _check_names_are_free(proposal: Proposal, site: WorkloadContext) -> None:
    """Applying the folder must not put placeholders in the place of a gate that is in use."""
    own = {
        ("EvalSuite", proposal.name),
        ("AdapterRollout", proposal.name),
        ("ConfigMap", proposal.config_map),
    }
    if proposal.policy:
        own.add(("GatePolicy", proposal.policy["metadata"]["name"]))
    existing = site.existing | {("GatePolicy", name) for name in site.policies}
    if taken := ", ".join(map(" ".join, sorted(own & existing))):
        raise InputError(f"applying the files would replace {taken}: choose another --name")


def _propose(
    site: WorkloadContext,
    name: str | None,
    adapter: str | None,
    endpoint: str | None,
    git: GitTarget | None,
) -> Proposal:
    site.workload.check()
    pod = site.workload.server_pod
    options = served_by(pod, list(commands_in(pod, site.config_maps)))
    if not options:
        raise CannotGate(
            "names no model or adapter that goldgate knows how to find", by_fetching(site, None)
        )
    served = _chosen(options, adapter)
    which = "" if len({each.name for each in options}) == 1 else served.name.rpartition("/")[2]
    name = name or _slug(f"{site.workload.name}-{which}")
    demanded = opted_in(site.workload.body).get(name)
    policy = demanded if demanded and OBJECT_NAME.fullmatch(demanded) else name

    gated = gate_for(site, served, by_name=endpoint is not None)
    notes, entries = gated.notes, [_written(entry) for entry in gated.entries]
    target: Json = {site.key: site.workload.name, "set": entries}
    if git:
        Serving(site.workload, gated.entries, site.config_maps).check(through_git=True)
        target["git"] = git.to_json()
        notes.append(f"The operator's allowedUrls must cover {git.url}.")
    else:
        notes[:0] = gated.if_patched
    replay = {"engine": {"type": "endpoint", "url": endpoint}} if endpoint else None
    replay = replay or replay_for(site, served, notes)
    verify = verify_for(site, served, gated.entries[0].value or "{model}", notes)
    spec = {
        "suiteRef": {"name": name},
        "policyRef": {"name": policy},
        "candidate": _written(gated.candidate),
        "baseline": _written(gated.candidate) if gated.needs_baseline else None,
        "target": target,
        "replay": replay,
        "verify": verify,
    }
    restrictions = {
        "suites": [name],
        "engine": replay["engine"],
        "set": entries,
        # Or a rollout that is copied would commit to this environment's value.
        **({"git": git.model_dump(include=set(GitPlace.model_fields))} if git else {}),
        **({"verify": verify} if verify else {}),
        "allowBaseline": gated.needs_baseline,
        "allowSystem": False,
    }
    rules: Json = {"noise": 0.005, "regression": 0.03, "mode": "Enforce"}
    is_given = policy == demanded and policy in site.policies
    given = site.policies[policy] if is_given else None
    if accepted := _to_accept(site, gated, EngineSpec.model_validate(replay["engine"]), given):
        rules["acceptDifferences"] = accepted
    rules["restrictions"] = restrictions
    return Proposal(
        name,
        resource("AdapterRollout", name, {key: part for key, part in spec.items() if part}),
        None if is_given else resource("GatePolicy", policy, rules),
        f"{name}-golden",
        [entry.field for entry in gated.entries],
        {OPT_IN_PREFIX + name: policy},
        demanded in (policy, "*"),
        list(dict.fromkeys(notes)),
    )


def _to_accept(
    site: WorkloadContext, gated: Gated, engine: EngineSpec, given: GatePolicySpec | None
) -> list[Difference]:
    """What no replay can repeat is accepted, in the open. A fault of the server is only noted."""
    serving = Serving(site.workload, gated.entries, site.config_maps)
    accepted: list[Difference] = []
    for found in foreseen(
        serving, gated.candidate, engine, given.accept_differences if given else []
    ):
        if given or found.name in ("baseModel", "lora"):
            gated.notes.append(f"Promotions are held while {found.text}.")
        else:
            accepted.append(found.name)
            gated.notes.append(
                f"policy.yaml accepts a difference in {found.name}, as {found.text}. Then take it"
                " out of acceptDifferences."
            )
    return list(dict.fromkeys(accepted))


def _chosen(options: list[Served], wanted: str | None) -> Served:
    matching = [each for each in options if wanted in (None, each.name)]
    if len({each.name for each in matching}) != 1:
        names = ", ".join(dict.fromkeys(each.name for each in options))
        raise InputError(f"serves {names}: name the one to gate with --adapter")
    return matching[0]


def _slug(text: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    # The end is what tells one adapter from the next.
    return slug[-_LONGEST_NAME:].lstrip("-")


def _written(model: Model) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_defaults=True)
