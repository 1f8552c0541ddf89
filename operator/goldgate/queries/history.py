"""What served when, who let it in, and on which run, as the audit rows tell it."""

from collections.abc import Iterable
from typing import Any

from goldgate.api.reasons import Reason
from goldgate.queries import query
from goldgate.release.audit import AuditAction, AuditRow
from goldgate.store.store import Store
from goldgate.targets.values import describe, unescape
from goldgate_scorers.errors import InputError
from goldgate_scorers.model import Model

_CHANGES = (AuditAction.PATCH, AuditAction.ROLL_BACK, AuditAction.RESTORE)
_BY_OTHERS = (Reason.CHANGED_BY_OTHERS, Reason.SERVING_RESTORED)
UNDER_WAY = "RollingOut"


class RolloutChoice(Model):
    rollout: str
    namespace: str | None = None
    """None: whichever has a rollout of that name."""


@query()
def releases(store: Store, params: RolloutChoice) -> list[dict[str, Any]]:
    """Oldest first. `from` is unknown for what served before goldgate came."""
    namespaces = [params.namespace] if params.namespace else store.namespaces_of(params.rollout)
    if len(namespaces) > 1:
        raise InputError(f"{params.rollout} is in {', '.join(namespaces)}: choose one with -n")
    namespace = next(iter(namespaces), "")
    rows = store.audit_rows(namespace=namespace, name=params.rollout, kind="AdapterRollout")
    if not (found := timeline(rows)) and not store.latest_run(namespace, params.rollout):
        where = f" in namespace {params.namespace}" if params.namespace else ""
        raise InputError(f"there is no run of a rollout {params.rollout}{where}")
    return found


def timeline(rows: Iterable[AuditRow]) -> list[dict[str, Any]]:
    story = _Story()
    for row in rows:
        story.take(row)
    return story.releases


class _Story:
    def __init__(self) -> None:
        self.releases: list[dict[str, Any]] = []
        self._verdicts: dict[str | None, str | None] = {}
        self._known: dict[str, dict[str, Any]] = {}
        """The release that last had some values."""
        self._uncommitted: AuditRow | None = None

    def take(self, row: AuditRow) -> None:
        last = self.releases[-1] if self.releases else None
        is_under_way = last is not None and last["outcome"] == UNDER_WAY
        if row.action is AuditAction.DECIDE:
            self._verdicts[row.run] = row.verdict
            if row.details.get("measuring") and last is None:
                judged = {"digest": row.details.get("weights"), "run": row.run}
                self._add(row.candidate, None, outcome="Found", verdict=row.verdict, **judged)
        elif row.action in _CHANGES and row.details.get("git"):
            self._uncommitted = row
        elif row.action in _CHANGES and not (
            is_under_way and row.reason is Reason.DEPLOYMENT_RECREATED
        ):
            self._change(row, row.time)
        elif row.reason is Reason.COMMITTED and (change := self._uncommitted):
            self._uncommitted = None
            self._change(change, row.time, commit=row.details.get("commit"))
        elif row.action is AuditAction.NOTICE and row.reason in _BY_OTHERS:
            by = row.details.get("fieldManager") or "someone else"
            self._add(self._name(row.details["after"]), row.time, by=by, outcome=row.reason.value)
        elif last and is_under_way and row.run == last["run"]:
            self._conclude(row, last)

    def _conclude(self, row: AuditRow, last: dict[str, Any]) -> None:
        if row.action is AuditAction.PROMOTE:
            last["outcome"] = Reason.PROMOTED.value
        elif row.reason is Reason.CHANGED_BY_OTHERS:
            last["outcome"] = "Interrupted"
            after = row.details.get("after")
            by = row.details.get("fieldManager") or "someone else"
            self._add(after and self._name(after), row.time, by=by, outcome=row.reason.value)
        elif row.details.get("written") is False or row.message == "it was never patched in":
            self.releases.pop()
            self.releases[-1]["until"] = None
        elif row.action is AuditAction.REFUSE:
            last["outcome"] = "Interrupted"

    def _change(self, row: AuditRow, time: str, commit: str | None = None) -> None:
        before, after = row.details["before"], row.details["after"]
        if not self.releases:
            self._add(row.details.get("leaving") or self._name(before), None, outcome="Found")
        last, earlier = self.releases[-1], self._known.get(describe(after), {})
        if row.action is AuditAction.ROLL_BACK and before == after:
            # It undoes what never reached the workload.
            if last["outcome"] == UNDER_WAY:
                self.releases.pop()
                self.releases[-1]["until"] = None
            return
        self._known.setdefault(describe(before), last)
        if row.action is AuditAction.PATCH:
            about = {"digest": row.details.get("weights"), "verdict": self._verdicts.get(row.run)}
            if row.reason is Reason.OVERRIDDEN:
                # Its Pass was of the security round alone.
                about["verdict"] = row.reason.value
            name, outcome, run = row.candidate, UNDER_WAY, row.run
        else:
            # It comes back on the strength of the verdict that first let it in.
            about = {key: earlier.get(key) for key in ("digest", "verdict")}
            name = row.details.get("arriving") or self._name(after)
            outcome, run = "Restored", earlier.get("run")
            if row.action is AuditAction.ROLL_BACK:
                last["outcome"] = Reason.ROLLED_BACK.value
        about |= {"by": row.actor, "reason": row.reason.value, "run": run, "commit": commit}
        self._known[describe(after)] = self._add(name, time, outcome=outcome, **about)

    def _add(self, model: str | None, time: str | None, **about: Any) -> dict[str, Any]:
        if self.releases:
            self.releases[-1]["until"] = time
        keys = ("until", "by", "verdict", "run", "outcome", "reason", "digest", "commit")
        self.releases.append({"model": model, "from": time, **dict.fromkeys(keys), **about})
        return self.releases[-1]

    def _name(self, values: dict[str, str | None]) -> str | None:
        if known := self._known.get(describe(values)):
            return str(known["model"]) if known["model"] else None
        value = next(iter(values.values()), None)
        return value and unescape(value)
