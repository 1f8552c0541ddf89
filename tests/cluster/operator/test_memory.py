"""The operator acts on no memory that is someone else's, or stale. One operator sees it all."""

import httpx
import pytest

from goldgate.kube.secrets import decoded
from goldgate.queries.access import TOKEN_HEADER
from tests.cluster.operator.test_commands import guarded  # noqa: F401
from tests.support.cluster import wait_for
from tests.support.in_process import error_of, goldgate_json
from tests.support.operator import Team, assert_audit_holds

pytestmark = pytest.mark.usefixtures("guarded")


def make_anew(team):
    team.cluster.kubectl("delete", "namespace", team.namespace, "--ignore-not-found")
    team.cluster.kubectl("create", "namespace", team.namespace)
    wait_for(lambda: team.get("ServiceAccount", "default"))


def token_of(team):
    return decoded(wait_for(lambda: team.get("Secret", "goldgate-namespace-reader")))["token"]


def ask(team, token, query, **params):
    url = f"{team.operator.url}/queries/{query}"
    return httpx.post(url, json=params, headers={TOKEN_HEADER: token}, trust_env=False)


def test_a_namespace_inherits_nothing_until_an_administrator_carries_it_over(
    cluster, namespace, new_operator, endpoint, ray_head
):
    name = f"{namespace}-team"
    team = Team(cluster, name, new_operator(ray_head, namespaces=[name]), endpoint)
    make_anew(team)
    team.operator.start()
    team.set_up()
    run, old_token = team.release("good", "Promoted")["run"], token_of(team)
    assert ask(team, old_token, "explanations.explanation", run=run).status_code == 200
    carry = ("database", "carry", "-n", name, "--reason", "the same team")
    assert "--database-url" in error_of(*carry, code=2)

    make_anew(team)
    team.set_up()
    status = team.release("good", "Pending", "Suspended", suspend=True)
    assert (team.served(), status.get("serving"), status.get("baseline")) == (None, None, None)
    token = token_of(team)
    assert ask(team, old_token, "audit.rows").status_code == 401
    assert ask(team, token, "explanations.explanation", run=run).status_code == 422
    wait_for(lambda: len(ask(team, token, "audit.rows").json()) == 2)
    rows = ask(team, token, "audit.rows").json()
    assert [row["reason"] for row in rows] == ["NamespaceReplaced", "CasesLoaded"]

    carry += ("--database-url", team.operator.database_url)
    assert [goldgate_json(*carry)["carried"] for _ in range(2)] == [True, False]
    wait_for(lambda: team.served() == "good")
    assert ask(team, token, "explanations.explanation", run=run).status_code == 200
    assert [row.actor for row in team.operator.store.audit_rows(action="Carry")] == ["admin"]
    assert_audit_holds(team)
    cluster.delete("Namespace", name)
