"""The real Argo CD syncs a Git repository that the real operator gates, as docs/gitops.md says."""

import pytest
import yaml

from tests.cluster.operator.test_commands import guarded, refuses_forgeries  # noqa: F401
from tests.cluster.operator.test_releasing import deploy_key, git_target
from tests.support.argo_cd import NAMESPACE, Application, ArgoCd, skip_unless_it_can_run
from tests.support.cluster import wait_for
from tests.support.git_server import GitServer
from tests.support.gitops import ARGO_CD_ACCOUNT, EXAMPLES, example
from tests.support.in_process import goldgate_json
from tests.support.operator import config_map, resource, support_suite


@pytest.fixture(scope="module")
def argo_cd(cluster, tmp_path_factory):
    skip_unless_it_can_run()
    argo_cd = ArgoCd(cluster, tmp_path_factory.mktemp("argocd"))
    try:
        argo_cd.start()
        for name in ("health.yaml", "actions.yaml"):
            patch = ("patch", "configmap", "argocd-cm", "--patch-file", EXAMPLES / "argocd" / name)
            cluster.kubectl("-n", NAMESPACE, *patch)
        yield argo_cd
    finally:
        argo_cd.stop()


@pytest.fixture
def application(argo_cd, cluster, namespace, tmp_path):
    with GitServer(tmp_path / "git") as server:
        yield Application(cluster, namespace, server)
    cluster.delete("Application", namespace, NAMESPACE)


def container(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


def with_new_image(deployment):
    container(deployment)["image"] = "server:2"
    return deployment


@pytest.mark.usefixtures("guarded")
def test_commits_are_held_aborted_promoted_and_rejected(argo_cd, application, new_team):
    team = new_team()

    def act(action):
        run = ("app", "actions", "run", application.name, action, "--kind", "AdapterRollout")
        return argo_cd.command(*run)

    application.commit(
        *(config_map("initial", {"ADAPTER": "current"}), team.deployment(), support_suite()),
        resource("GatePolicy", "support", {"approval": "Always"}),
        team.rollout("good-too", policyRef={"name": "support"}),
    )
    application.becomes("Suspended", "AwaitingApproval: Pass")

    wait_for(lambda: refuses_forgeries(team))
    assert "use goldgate retry" in act("retry").stderr
    assert "you lack the RBAC verb abort" in act("abort").stderr
    team.cluster.kubectl("-n", team.namespace, "apply", "-f", EXAMPLES / "argocd/actions-rbac.yaml")
    wait_for(lambda: act("abort").returncode == 0)
    application.becomes("Degraded", f"Aborted: abort by {ARGO_CD_ACCOUNT}")

    application.commit(team.rollout("good"))
    application.becomes("Healthy", "good is serving")

    application.commit(with_new_image(team.deployment()), team.rollout("reckless"))
    application.becomes("Degraded", "SecurityViolation")
    assert (container(team.get("Deployment"))["image"], team.served()) == ("server:2", "good")

    application.commit(team.rollout("good"))
    application.becomes("Healthy", "good is serving")
    assert team.audit(action="Notice") == []


def test_the_ignore_rule_keeps_a_promoted_flag(application, new_team):
    team = new_team()
    [rule] = example("argocd/flag-target.yaml")
    application.body["spec"]["ignoreDifferences"] = rule["spec"]["ignoreDifferences"]
    application.body["spec"]["syncPolicy"] |= rule["spec"]["syncPolicy"]
    deployment = team.deployment(args=["--model", "current"])
    del container(deployment)["envFrom"]
    target = {"deployment": "support", "set": [{"flag": "--model"}]}

    application.commit(deployment, support_suite(), team.rollout("good", target=target))
    application.becomes("Healthy", "good is serving")
    application.commit(with_new_image(deployment))
    live = container(team.get("Deployment"))
    assert (live["image"], live["args"]) == ("server:2", ["--model", "good"])

    application.body["spec"]["syncPolicy"]["syncOptions"].remove("RespectIgnoreDifferences=true")
    container(deployment)["image"] = "server:3"
    application.commit(deployment)
    application.becomes("Degraded", "ChangedByOthers")


@pytest.mark.usefixtures("guarded")
def test_promotions_and_rollbacks_are_commits_with_no_ignore_rule(argo_cd, application, new_team):
    server = application.server
    team = new_team(allowedUrls=[server.url], sourcePollSeconds=1)
    team.apply(deploy_key())
    deployment = team.deployment(args=["--model=current", "--max-loras=2"])
    file, path = f"{application.path}/serving.yaml", "spec.template.spec.containers[0].args[0]"
    text = f"# The support agent.\n{yaml.safe_dump(deployment)}"
    target = git_target(server, file, path) | {"set": [{"flag": "--model"}]}
    assert "ignoreDifferences" not in application.body["spec"]

    def syncs(model, phase):
        team.settles("Promoting", "AwaitingSync")
        application.sync()
        team.settles(phase)
        assert server.text(file) == text.replace("=current", f"={model}")
        assert container(team.get("Deployment"))["args"][0] == f"--model={model}"

    server.commit({file: text})
    application.commit(support_suite(), team.rollout("good", target=target))
    syncs("good", "Promoted")
    application.becomes("Healthy", "good is serving")

    # Git's changes to the other flags still arrive.
    text = text.replace("--max-loras=2", "--max-loras=4")
    server.commit({file: text.replace("=current", "=good")})
    application.sync()
    assert container(team.get("Deployment"))["args"] == ["--model=good", "--max-loras=4"]

    wait_for(lambda: refuses_forgeries(team))
    assert goldgate_json("rollback", "support", "-n", team.namespace)["to"] == "current"
    syncs("current", "RolledBack")
    application.becomes("Degraded", "rollback by")
    assert [message.split()[0] for message in server.messages()] == ["Promote", "Roll"]

    server.protect()
    application.commit(team.rollout("good-too", target=target))
    application.becomes("Suspended", "AwaitingMerge")
    server.merge()
    syncs("good-too", "Promoted")
    application.becomes("Healthy", "good-too is serving")
    assert argo_cd.command("app", "diff", application.name).returncode == 0
    assert [row.reason for row in team.audit(action="Notice")] == ["Synced"] * 3
