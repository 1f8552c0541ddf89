"""Whoever can create the resources, or holds a job's token, gains nothing through the operator."""

import json
from functools import partial
from operator import eq

import httpx
import pytest
import yaml

from goldgate.api.rollout import Action
from goldgate.replay.protocol import MAX_BODY_BYTES, TOKEN_VARIABLE, URL_VARIABLE
from tests.support.cluster import wait_for
from tests.support.endpoint import HttpError
from tests.support.in_process import goldgate
from tests.support.operator import condition, resource, support_suite

SECRET = "sk-only-for-the-job"
POD = {"spec": {"containers": [{"name": "ray", "image": "goldgate:1"}]}}
KUBERAY = {
    "cluster": {
        "headGroupSpec": {"template": POD},
        "workerGroupSpecs": [{"groupName": "replay", "template": POD}],
    }
}


def test_a_secret_reaches_the_engine_and_nothing_else(team, ray_head):
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"OPENAI_API_KEY": SECRET}}
    team.apply(secret | {"metadata": {"name": "key", "labels": {"goldgate.dev/readable": "true"}}})
    team.endpoint.api_key = SECRET
    team.endpoint.models["good"] = lambda _: HttpError(500, f"no quota for {SECRET}")
    rollout = team.slowly("good", secretRefs=[{"name": "key"}])
    rollout["spec"]["replay"]["engine"]["retries"] = 0
    team.apply(rollout)
    job = team.ray_job(ray_head, team.settles("Evaluating", "Replaying")["run"])
    assert set(job["runtime_env"]["env_vars"]) == {URL_VARIABLE, TOKEN_VARIABLE}

    status = team.settles("Error", "TooManyLostTrials")
    assert "HTTP 500" in status["message"]
    explained = goldgate("explain", "support", "--database-url", team.operator.database_url).stdout
    assert "no quota for ***" in explained
    rows = [row.listed() for row in team.audit()]
    assert SECRET not in json.dumps(
        [status, job, rows, explained, team.events(), team.operator.log.read_text()]
    )


def test_the_operator_reads_no_file_and_no_url_that_its_settings_do_not_allow(new_team, endpoint):
    team = new_team()
    team.set_up()
    file = team.operator.log
    for uri, reason in [
        (f"{endpoint.url}/cases.jsonl", "URLNotAllowed"),
        (str(file), "UnsupportedURI"),
        (f"{endpoint.url}/other.jsonl", "URLNotAllowed"),
        (f"file://{file}", "UnsupportedURI"),
    ]:
        team.apply(support_suite([{"uri": uri}]))
        wait_for(
            lambda: (condition(team.get("EvalSuite"), "Ready") or {}).get("reason"),
            partial(eq, reason),
        )
    team.apply(support_suite())
    team.release("good", "Pending", "URLNotAllowed", verify={"url": endpoint.url})
    team.release("good", "Pending", "ServiceNotFound", verify={"service": "support"})

    team.apply(resource("GatePolicy", "strict", {"restrictions": {"suites": ["release"]}}))
    team.release("good", "Pending", "PolicyRestriction", policyRef={"name": "strict"})
    demanding = team.deployment()
    demanding["metadata"]["annotations"]["rollout.goldgate.dev/support"] = "strict"
    team.apply(demanding)
    team.release("good", "Pending", "PolicyNotAllowed")
    assert endpoint.requests.total() == 0


class TestOnKubeRay:
    """Nothing runs a RayJob here, so the test can play the job."""

    @pytest.fixture
    def team(self, new_team, cluster, public_data, namespace):
        crd = (public_data / "crds/ray.io_rayjobs.yaml").read_text()
        cluster.install([yaml.load(crd, yaml.CSafeLoader)])
        profiles = {
            "default": {"kubeRay": KUBERAY, "namespaces": [namespace]},
            "theirs": {"kubeRay": KUBERAY, "namespaces": ["another-team"]},
        }
        team = new_team(ray=None, profiles=profiles, retrySeconds=600)
        team.set_up()
        return team

    def start(self, team, candidate):
        run = team.release(candidate, "Evaluating")["run"]
        job = wait_for(lambda: team.get("RayJob", run))
        variables = yaml.safe_load(job["spec"]["runtimeEnvYAML"])["env_vars"]

        def post(step, token, body=None, *, url=variables[URL_VARIABLE], **options):
            headers = {"Authorization": f"Bearer {token}"}
            return httpx.post(url + step, json=body, headers=headers, trust_env=False, **options)

        return job, variables, post

    def test_a_token_is_traded_once_reaches_one_run_and_dies_with_it(self, team):
        _, first, post = self.start(team, "good")
        start, mine, theirs = first[TOKEN_VARIABLE], "m" * 32, "t" * 32
        assert post("plan", start).status_code == 401
        assert post("token", "guess", {"token": mine}).status_code == 401
        assert post("token", start, {"token": "x" * 2000}).status_code == 413
        assert post("token", start, {"token": mine}).status_code == 200
        assert post("token", start, {"token": theirs}).status_code == 401
        assert (
            json.loads(post("plan", mine).text.partition("\n")[0])["models"]["candidate"]["model"]
            == "good"
        )
        assert post("trials", mine, content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413
        other = {"candidate": {"model": "worse"}, "baseline": {"model": "current"}}
        assert post("models", mine, other).status_code == 400

        _, second, _ = self.start(team, "good-too")
        assert post("plan", mine).status_code == 401
        assert post("plan", mine, url=second[URL_VARIABLE]).status_code == 401
        assert post("token", start, {"token": mine}, url=second[URL_VARIABLE]).status_code == 401

    def test_a_rayjob_belongs_to_the_rollout_and_its_success_alone_promotes_nothing(self, team):
        replay = team.rollout("good")["spec"]["replay"] | {"profile": "theirs"}
        team.release("good", "Pending", "ProfileNotAllowed", replay=replay)
        job, _, _ = self.start(team, "good")
        [owner] = job["metadata"]["ownerReferences"]
        assert owner["uid"] == team.get("AdapterRollout")["metadata"]["uid"]

        done = {"status": {"jobStatus": "SUCCEEDED", "jobDeploymentStatus": "Complete"}}
        name = job["metadata"]["name"]
        team.cluster.patch("RayJob", name, team.namespace, done, subresource="status")
        team.settles("Error", "JobFailed")
        wait_for(lambda: team.get("RayJob", name) is None)

        # Without the admission policy, nobody can be believed.
        forged = Action("override", name, by="the-boss", reason="trust me").annotations()
        team.cluster.patch(
            "AdapterRollout", "support", team.namespace, {"metadata": {"annotations": forged}}
        )
        wait_for(lambda: team.events("AdmissionPolicyMissing"))
        assert team.served() is None
