"""`goldgate view` through a real operator, with no more than one namespace's rights."""

import os

from tests.cluster.operator.test_commands import user
from tests.report.browser import chromium
from tests.support.cluster import wait_for
from tests.support.viewer import viewing


def test_a_team_follows_its_rollout_and_labels_only_with_the_right_to(team, tmp_path):
    team.release("good", "Promoted")
    reader, reviewer = (f"goldgate-namespace-{role}" for role in ("reader", "reviewer"))
    wait_for(lambda: team.get("Secret", reviewer))
    rights = ("get", "secrets", reader), ("list", "adapterrollouts")
    auditor = user(team.cluster, team.namespace, "auditor", *rights)
    labeller = user(team.cluster, team.namespace, "lawyer", ("get", "secrets", reviewer))

    def as_user(kubeconfig):
        return viewing("-n", team.namespace, env=os.environ | {"KUBECONFIG": str(kubeconfig)})

    with chromium(tmp_path / "profile") as browser:
        with as_user(auditor) as url:
            browser.open(url)
            assert browser.texts(".rollout .state, .notice") == ["Promoted"]
            team.release("reckless", "Rejected")
            wait_for(lambda: browser.texts(".rollout .state") == ["Rejected"])
            assert browser.texts(".rollout code") == ["good", "reckless"]
            assert "forbidden tool refund" in browser.texts(".why")[0]
            browser.click(".rollout a.row")
            assert browser.texts("#releases tbody th")[0] == "good"
            browser.click("#runs a.row")
            browser.click("#cases a.row")
            assert browser.texts(".violates .text") == ['refund({"id": 7})']
            browser.open(f"{url}label")
            browser.press("Digit1", "1")
            assert browser.texts("h1") == ["Your label was not stored"]
        with as_user(labeller) as url:
            browser.open(url)
            assert browser.texts(".rollout .state") == ["Rejected"]
            assert "not the live status" in browser.texts(".notice")[0]
            browser.open(f"{url}label")
            browser.press("Digit1", "1")
    [label] = team.operator.store.evidence.labels.labelled(team.namespace)
    assert (label.human, label.by) == (True, ["lawyer"])
