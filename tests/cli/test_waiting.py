"""Races and outages while a command waits, which a real cluster would not give on cue."""

import pytest

from goldgate.api.reasons import Problem, Reason
from goldgate.api.rollout import Action, SeenRollout
from goldgate.cli.commands.actions import act
from goldgate.cli.commands.status import until_settled
from goldgate.cli.output import Format
from tests.support.in_process import error_of


class Scripted:
    """Each look at the rollout gives the next of these, and the last for good."""

    def __init__(self, *looks):
        self.looks, self.kube, self.patches = list(looks), self, []

    def rollout(self, _):
        look = self.looks.pop(0) if self.looks[1:] else self.looks[0]
        if isinstance(look, Problem):
            raise look
        return look

    def cluster_user(self):
        return "alice"

    async def merge(self, kind, namespace, name, patch, **_):
        self.patches.append(patch)

    def call(self, request):
        with pytest.raises(StopIteration):
            request.send(None)


def rollout(generation=1, annotations=None, **status):
    metadata = {"name": "support", "generation": generation, "annotations": annotations or {}}
    status = {"observedGeneration": 1} | status
    return SeenRollout.model_validate({"metadata": metadata, "status": status})


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)


def test_an_override_waits_for_the_run_of_the_latest_change_and_takes_no_other_answer():
    theirs = Action("abort", run="new", by="bob")
    answer = {"id": theirs.id, "action": "abort", "accepted": True, "message": ""}
    annotations = {name: text for name, text in theirs.annotations().items() if text}
    cluster = Scripted(
        rollout(generation=2, run="old"),
        rollout(run="new"),
        rollout(annotations=annotations, run="new", lastAction=answer),
    )
    with pytest.raises(Problem, match="RequestReplaced"):
        act(cluster, "support", Action("override", reason="outage"), 30, Format.TEXT)
    [patch] = cluster.patches
    assert patch["metadata"]["annotations"]["goldgate.dev/action-run"] == "new"


def test_watching_outlasts_an_outage_and_does_not_take_the_last_releases_outcome():
    stale, away = rollout(generation=2, phase="Promoted"), Problem(Reason.CLUSTER_UNREACHABLE, "")
    cluster = Scripted(stale, away, rollout(phase="Rejected"))
    assert until_settled(cluster, "support", None).status.phase == "Rejected"
    with pytest.raises(Problem, match="TimedOut"):
        until_settled(Scripted(stale), "support", 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["override", "support", "--reason", " "], "needs --reason"),
        (["approve", "support", "--run", ""], "--run is empty"),
        (["abort", "support", "--reason", "x" * 2000], "1024 characters"),
        (["status", "--watch"], "name the rollout"),
    ],
)
def test_a_request_that_cannot_be_meant_is_never_sent(arguments, cause):
    assert cause in error_of(*arguments, code=2)
