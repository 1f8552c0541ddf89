"""Which versions of an adapter a pool is to have. Only releases, and a change's own, are listed.

A version is Incoming until every pod has it, so one that cannot be loaded keeps no pod out. It is
Serving before any client learns its name, so no pod becomes ready without it afterwards.
"""

from dataclasses import replace
from datetime import timedelta

from goldgate.api.models import ModelIdentity
from goldgate.api.policy import GatePolicySpec
from goldgate.api.pool import Role, Version, write_versions
from goldgate.api.target import Values
from goldgate.controller.decide.observed import Observed
from goldgate.controller.decide.steps import ListVersions, Wait
from goldgate.release.change import ChangeStage
from goldgate.targets.pool import Pool
from goldgate.targets.serving import Serving

# Longer than the kubelet takes to bring a ConfigMap's new value to a pod that mounts it.
_GRACE = timedelta(minutes=2)


def keep_listed(seen: Observed, serving: Serving) -> ListVersions | None:
    pool, policy = serving.pool, seen.refs.policy
    is_dry_run = isinstance(policy, GatePolicySpec) and not (seen.may_patch or seen.state.change)
    if pool is None or is_dry_run:
        return None
    versions = _wanted(seen, serving, pool)
    text = write_versions(versions)
    if text == pool.text or (pool.text is None and not versions):
        return None
    # Each rollout counts on the room that it saw.
    metadata = {"resourceVersion": pool.listing["metadata"]["resourceVersion"]}
    patch = {"metadata": metadata, "data": {pool.load_into.name: text}}
    return ListVersions(pool.listing["metadata"]["name"], patch)


def with_next_unloading(seen: Observed, wait: Wait) -> Wait:
    pool = seen.refs.serving.pool if isinstance(seen.refs.serving, Serving) else None
    leaving = [each for each in pool.own.values() if each.role is Role.LEAVING] if pool else []
    times = [-seen.seconds_since(each.keep_until) for each in leaving if each.keep_until]
    times = [each for each in (*times, wait.due_after) if each is not None and each > 0]
    return replace(wait, due_after=min(times)) if leaving and times else wait


def _wanted(seen: Observed, serving: Serving, pool: Pool) -> list[Version]:
    history, change, listed = seen.state.history, seen.state.change, pool.own
    models = _released(seen, pool)
    roles: dict[str, Role] = {}

    def give(role: Role, values: Values) -> None:
        # A name that someone has set by hand must not keep pods out for what never loaded.
        proven = (name for name, each in listed.items() if each.role is not Role.INCOMING)
        roles.update({name: role for name in (*proven, *models) if _has(values, name)})

    back = [each for each in history.previous if not seen.screening.is_known_to_fail(each)]
    for release in filter(None, (history.served, *back[:1])):
        give(Role.SPARE, release.values)
    give(Role.SERVING, serving.effective)
    arriving = change.loads if change else None
    if change and arriving:
        name = pool.load_into.name_of(arriving.sha256 or "")
        # It is withdrawn while there is still a change for whose sake to reconcile.
        is_orphaned = seen.is_deleted or seen.spec.target.load_into != pool.load_into
        is_withdrawn = change.kind.goes_forward and (
            is_orphaned or not (name in listed or pool.has_room)
        )
        if change.stage is not ChangeStage.LOADING:
            models[name], roles[name] = arriving, Role.SERVING
        elif not is_withdrawn:
            models[name], roles[name] = arriving, Role.INCOMING
    kept = [each for each in listed.values() if _is_still_in_use(seen, pool, each)]
    roles |= {each.name: Role.SERVING for each in kept}

    versions = []
    for name in sorted({*listed, *roles}):
        before, role = listed.get(name), roles.get(name, Role.LEAVING)
        until = seen.now + _GRACE if _is_serving(before) else before and before.keep_until
        if role is Role.LEAVING and not (until and until > seen.now):
            continue
        is_own = name in models or before is None
        versions.append(
            Version(
                name=name,
                source=models[name].value if is_own else listed[name].source,
                role=role,
                target=seen.state.target if is_own else listed[name].target,
                change=change.id if change and role is Role.INCOMING else None,
                keep_until=None if role is Role.SERVING else until or None,
            )
        )
    return versions


def _released(seen: Observed, pool: Pool) -> dict[str, ModelIdentity]:
    history, found = seen.state.history, dict[str, ModelIdentity]()
    for release in filter(None, (history.served, *history.previous)):
        name = pool.load_into.name_of(release.model.sha256 or "") if release.model else ""
        if release.model and pool.load_into.is_named_in(release.values, release.model.sha256):
            found.setdefault(name, release.model)
    return found


def _has(values: Values, name: str) -> bool:
    return any(name in (value or "") for value in values.values())


def _is_serving(version: Version | None) -> bool:
    return version is not None and version.role is Role.SERVING


def _is_still_in_use(seen: Observed, pool: Pool, version: Version) -> bool:
    """Whether clients may have its name, though the target has another."""
    is_of_former_target = version.target != seen.state.target and not _released(seen, pool)
    is_unsettled = seen.state.change or seen.readiness.has_old_pods or seen.stored.lost_head
    return _is_serving(version) and bool(is_unsettled or is_of_former_target)
