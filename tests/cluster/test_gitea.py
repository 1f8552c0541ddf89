"""Promotion through a real Gitea. The workload is a World's, so that no operator need run."""

import asyncio
from dataclasses import replace

import pytest

from goldgate.api.reasons import Problem
from goldgate.api.target import GitTarget
from goldgate.controller.git.committer import Committer
from goldgate.controller.loop.work_queue import Key
from goldgate.controller.settings import Settings
from goldgate.kube.client import ROLLOUT, Kube
from goldgate.release.change import CommitRequest, CommitState
from tests.support.git_server import carried_out
from tests.support.gitea import SIGNING_PASSWORD, Gitea
from tests.support.operator import resource
from tests.support.world import World, pinned, state

FIRST = "/adapters/same-0"
LANDED, PROPOSED, ABSENT = CommitState


@pytest.fixture(scope="module")
def gitea():
    server = Gitea()
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture
def repository(gitea):
    return gitea.repository(f"adapter: {FIRST}\n", branch="env/live")


@pytest.fixture
def world(repository):
    world = World(git=True)
    world.repository = repository
    name_the_place(world)
    world.propose("same-1")
    return world


def name_the_place(world):
    world.edit(target=world.spec["target"] | {"git": world.repository.place})


def look(world):
    """A minute later, with no sync."""
    world.wait(minutes=1)
    while world.reconcile() and world.work():
        pass
    return state(world)


def wish(repository, **changes):
    place = GitTarget(**repository.place)
    request = CommitRequest(change="c1", place=place, value="v2", replaces=(FIRST,), message="Go\n")
    return replace(request, **changes)


def test_a_pull_request_is_opened_once_and_a_branch_that_stays_holds_up_no_rollback(
    world, repository
):
    repository.protect()
    repository.protect("goldgate/*", enable_push=True)
    assert look(world) == ("Promoting", "AwaitingMerge")
    repository.job = None  # As after a restart.
    look(world)
    [pull] = repository.pulls()
    assert pull["title"] == "Promote /adapters/same-1 to Deployment support"
    assert all(words in pull["body"] for words in ("Pass: ", "| Candidate |", world.run.id))
    assert world.status["message"].endswith(f"merge {pull['html_url']}")

    repository.merge(1)
    assert look(world) == ("Promoting", "AwaitingSync")
    world.sync()
    world.roll_out(fails=True)
    assert look(world) == ("Promoting", "AwaitingMerge")
    assert f"refused to delete {pull['head']['label']}" in world.status["message"]
    assert "RolloutFailed" in repository.pulls()[1]["body"]
    repository.merge(2)
    look(world)
    assert (world.settle()["phase"], world.value) == ("RolledBack", FIRST)


def test_closing_says_no_and_a_withdrawn_candidates_pull_request_is_closed(world, repository):
    repository.protect()
    look(world)
    repository.call("PATCH", "/pulls/1", state="closed")
    assert (look(world), repository.proposals()) == (("Error", "NotMerged"), [])

    # Gitea itself closes it if the branch goes, so here the branch cannot.
    repository.protect("goldgate/*", enable_push=True)
    world.ask("retry")
    assert look(world) == ("Promoting", "AwaitingMerge")
    world.propose("worse-2")
    assert look(world) == ("Rejected", "Regression")
    assert [each["state"] for each in repository.pulls()] == ["closed", "closed"]


def test_a_refusal_passes_and_a_revert_before_the_sync_blocks_nothing(world, repository):
    repository.protect("env/*")
    assert look(world) == ("Promoting", "AwaitingMerge")
    repository.call("DELETE", "/branch_protections/env%2F*")
    assert (look(world), repository.value) == (("Promoting", "AwaitingSync"), pinned("same-1"))
    assert ([each["state"] for each in repository.pulls()], repository.proposals()) == (
        ["closed"],
        [],
    )

    repository.write(f"adapter: {FIRST}\n")
    assert (look(world), repository.value) == (("Error", "NotMerged"), FIRST)
    assert (world.target_state.history.refused, world.rows("RollBack")) == ([], [])


def test_a_rollback_follows_a_repository_and_a_file_that_have_moved(world, repository):
    assert world.settle()["phase"] == "Promoted"
    repository.file = "moved.yaml"
    repository.write(f"adapter: {world.value}\n", from_path="values.yaml")
    world.ask("rollback")
    assert look(world) == ("Pending", "GitValueNotFound")
    repository.call("PATCH", name="renamed")
    assert look(world) == ("Pending", "GitUnavailable")
    assert "has moved, and goldgate follows no redirect" in world.status["message"]
    repository.name = "renamed"
    name_the_place(world)
    assert (look(world), repository.value) == (("Promoting", "AwaitingSync"), FIRST)
    assert (world.settle()["phase"], world.value) == ("RolledBack", FIRST)


def test_another_environments_value_is_not_taken_back_for_being_the_candidate(world, repository):
    repository.write(f"adapter: {pinned('same-1')}\n")
    assert look(world) == ("Promoting", "AwaitingSync")
    world.wait(hours=1)
    assert (look(world), repository.value) == (("Error", "RolloutTimedOut"), pinned("same-1"))


def test_neither_a_push_nor_a_proposal_undoes_a_force_push(repository):
    def leak(value):
        repository.write(f"adapter: {value}\nleaked: yes\n")
        return repository.git("rev-parse", f"{repository.branch}^", repository.branch).split()

    def set_back():
        if repository.git("rev-parse", repository.branch) == leaked:
            repository.git("update-ref", f"refs/heads/{repository.branch}", clean)
        return True

    clean, leaked = leak(FIRST)
    # The lead is asked for between the fetch and the push.
    assert carried_out(wish(repository), repository.secret, set_back).where == LANDED
    assert repository.git("rev-parse", f"{repository.branch}^") == clean

    clean, leaked = leak("v2")
    repository.protect()
    request = wish(repository, change="c2", value="v3", replaces=("v2",))
    carried_out(request, repository.secret)
    assert repository.git("rev-parse", "goldgate/c2^") == leaked
    set_back()
    assert carried_out(replace(request, may_push=False), repository.secret).where == PROPOSED
    assert repository.git("rev-parse", "goldgate/c2^") == clean


def test_a_branch_that_demands_signatures_takes_a_signed_commit(gitea, repository):
    repository.protect(enable_push=True, require_signed_commits=True)
    signing = {"signingKey": gitea.signing_key.strip(), "authorEmail": "ada@example.com"}
    with pytest.raises(Problem, match="passphrase in signingPassword"):
        carried_out(wish(repository), repository.secret | signing)
    signing |= {"signingPassword": SIGNING_PASSWORD, "authorName": "Release Bot"}
    assert carried_out(wish(repository), repository.secret | signing).where == LANDED
    author = repository.git("log", "-1", "--format=%an <%ae>", repository.branch)
    assert author == "Release Bot <ada@example.com>"


async def test_a_place_is_taken_only_between_those_who_may_push_there(gitea, cluster, namespace):
    repository = gitea.repository(f"models:\n- {{name: live, adapter: {FIRST}}}\n")
    repository.call("PUT", "/collaborators/reader", permission="read")
    place = repository.place | {"path": "models[0].adapter", "secretRef": {"name": "key"}}
    other = f"{namespace}-other"
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}})

    def give_token(where, user):
        metadata = {"name": "key", "labels": {"goldgate.dev/readable": "true"}}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        cluster.apply(secret | {"stringData": {"password": gitea.tokens[user]}}, where)

    def claim(where, name, **spelled):
        target = {"deployment": name, "set": [{"env": "ADAPTER"}], "git": place | spelled}
        spec = {"suiteRef": {"name": "s"}, "candidate": {"uri": "/a"}, "target": target}
        cluster.apply(resource("AdapterRollout", name, spec), where)

    class Finished(asyncio.Queue):
        add = asyncio.Queue.put_nowait

    async def commit(where, workload, **changes):
        key = Key(ROLLOUT, where, workload)
        request = wish(repository, place=GitTarget(**place), workload=workload, **changes)
        committer.start(key, request, lambda: True)
        await finished.get()
        return committer.job(key, is_wanted=False).result

    kube, finished = await Kube.connect(str(cluster.kubeconfig)), Finished()
    settings = Settings(allowed_urls=[gitea.url], namespaces=[namespace, other])
    committer = Committer(kube, settings, finished)
    try:
        give_token(namespace, "ada")
        give_token(other, "ada")
        claim(namespace, "live")
        claim(
            other, "copy", url=place["url"].removesuffix(".git"), path="models[name=live].adapter"
        )
        taken = await commit(namespace, "live")
        assert taken.reason == "FieldTaken"
        assert "a rollout of another namespace also names" in taken.message

        # A reader neither learns of the other, nor holds it up.
        give_token(other, "reader")
        assert (await commit(other, "copy")).reason == "GitUnavailable"
        assert (await commit(namespace, "live")).where == LANDED

        claim(namespace, "twin")
        later = {"change": "c2", "value": "v3", "replaces": ("v2",)}
        assert "the rollout live also names" in (await commit(namespace, "twin", **later)).message
        assert (await commit(namespace, "live", is_own_place=True, **later)).where == LANDED
    finally:
        await kube.close()
        cluster.delete("Namespace", other)


def test_a_pull_request_that_an_older_backup_lacks_is_closed(world, repository):
    backup = world.back_up()
    repository.protect()
    assert look(world) == ("Promoting", "AwaitingMerge")
    world.restore(backup)
    repository.job = None
    look(world)
    assert (look(world), repository.proposals()) == (("Pending", "DatabaseBehind"), [])
    assert [each["state"] for each in repository.pulls()] == ["closed"]
