"""Requests carried out on real repositories, over HTTP."""

import base64
import getpass
import json
import os
import ssl
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qsl

import psutil
import pytest
from pydantic import ValidationError

from goldgate.api.reasons import Problem
from goldgate.api.target import GitTarget
from goldgate.controller.git.forges import Forge, apis_of
from goldgate.controller.jobs.child_process import ChildProcess, free_ports
from goldgate.release.change import CommitRequest, CommitState
from local.pki import Authority
from tests.support.cluster import wait_for
from tests.support.git_server import PASSWORD, GitServer, carried_out

FILE = "apps/دعم bot/values.yaml"
VALUES = "# What serves.\r\nadapter:   v1  # goldgate's\r\nreplicas: 2"
SSHD = "/usr/sbin/sshd"
LANDED, PROPOSED, ABSENT = CommitState


@pytest.fixture
def server(tmp_path, request):
    files = {FILE: VALUES, "other/file.yaml": "a: 1\n"}
    with GitServer(tmp_path, files, filters=getattr(request, "param", True)) as server:
        yield server


def wish(server, **changes):
    place = GitTarget(url=server.url, file=FILE, path="adapter")
    request = CommitRequest(change="c1", place=place, value="v2", replaces=("v1",), message="Go\n")
    return replace(request, **changes)


def where(request, may_write=True, **secret):
    return carried_out(request, {"password": PASSWORD, **secret}, lambda: may_write).where


def is_push(handler):
    return handler.command == "POST" and handler.path.endswith("receive-pack")


@pytest.mark.parametrize("server", [True, False], indirect=True, ids=["filtered", "whole"])
def test_one_value_is_committed_once(server):
    assert [where(wish(server)), where(wish(server))] == [LANDED, LANDED]
    assert server.text(FILE) == VALUES.replace("v1", "v2")
    assert server.messages() == ["Go\n\nGoldgate-Change: c1\n"]
    assert server.git("-C", server.path, "diff", "--shortstat", "main~", "main").startswith(
        " 1 file "
    )


def test_a_commit_that_someone_reverted_is_not_made_again(server):
    where(wish(server))
    server.commit({FILE: VALUES})
    assert (where(wish(server)), len(server.messages())) == (ABSENT, 1)


def test_a_race_with_other_pushes_is_tried_again_and_loses_nothing(server):
    others = ["replicas: 4", "replicas: 3"]

    def push_first(handler):
        if is_push(handler) and others:
            server.commit({FILE: VALUES.replace("replicas: 2", others.pop())})

    server.before = push_first
    assert where(wish(server)) == LANDED
    assert server.text(FILE) == VALUES.replace("v1", "v2").replace("s: 2", "s: 4")
    assert (len(server.messages()), server.proposals()) == (1, [])


def test_a_push_whose_answer_was_lost_is_not_repeated(server):
    def lose_the_answer(handler):
        if is_push(handler):
            handler.answer = lambda *_, **__: None

    server.before = lose_the_answer
    with pytest.raises(Problem, match="git push failed"):
        where(wish(server))
    assert (where(wish(server)), len(server.messages())) == (LANDED, 1)


def test_a_protected_branch_gets_a_proposal_until_it_is_merged(server):
    server.protect()
    assert [where(wish(server)), where(wish(server))] == [PROPOSED, PROPOSED]
    assert (server.proposals(), server.text(FILE), len(server.messages())) == (
        ["goldgate/c1"],
        VALUES,
        1,
    )
    server.merge()
    assert where(wish(server, may_push=False)) == LANDED


def test_one_refusal_is_not_taken_for_protection(server):
    server.protect()
    pushes = []

    def refuse_once(handler):
        if is_push(handler):
            if pushes:
                (server.path / "hooks/update").unlink(missing_ok=True)
            pushes.append(handler.path)

    server.before = refuse_once
    assert (where(wish(server)), len(pushes), server.proposals()) == (LANDED, 2, [])


class StandIn:
    """The calls of GitHub Enterprise or GitLab that goldgate makes."""

    def __init__(self, is_gitlab):
        self.is_gitlab, self.pulls, self.status = is_gitlab, [], 201
        self.root = "/api/v4/projects/deploy" if is_gitlab else "/api/v3/repos/deploy"
        self.list = self.root + ("/merge_requests" if is_gitlab else "/pulls")

    def __call__(self, handler):
        path, _, query = handler.path.partition("?")
        if not path.startswith(self.root):
            return None
        if handler.headers["Authorization"] != f"Bearer {PASSWORD}":
            return handler.answer(401)
        status, body = self._answer(handler, path, dict(parse_qsl(query)))
        return handler.answer(status, json.dumps(body).encode(), Location="/elsewhere")

    def _answer(self, handler, path, query):
        if self.is_gitlab:
            asked = {"source_branch": "goldgate/c1", "target_branch": "main", "state": "all"}
            made = {"iid": 7, "state": "opened", "web_url": "https://git.test/7"}
            made |= {"project_id": 1, "source_project_id": 1}
            closing = "PUT", {"state_event": "close"}
        else:
            asked = {"head": "deploy:goldgate/c1", "base": "main", "state": "all"}
            made = {"number": 7, "state": "open", "html_url": "https://git.test/7"}
            closing = "PATCH", {"state": "closed"}
        sent = handler.command, json.loads(handler.body or "{}")
        if (handler.command, path) == ("GET", self.root):
            return 200, {"id": 1}
        if (handler.command, path, query) == ("GET", self.list, asked):
            return 200, self.pulls
        if (handler.command, path) == ("POST", self.list):
            self.pulls += [made | {"sent": sent[1]}] * (self.status == 201)
            return self.status, made
        if (path, sent) == (f"{self.list}/7", closing):
            self.pulls[0]["state"] = "closed"
            return 200, self.pulls[0]
        return 400, {}


@pytest.mark.parametrize(
    ("is_gitlab", "keys"),
    [(False, ("head", "base", "body")), (True, ("source_branch", "target_branch", "description"))],
)
def test_a_pull_request_is_opened_once_it_can_be_and_closed_when_withdrawn(server, is_gitlab, keys):
    server.protect()
    server.before = forge = StandIn(is_gitlab)
    request, secret = wish(server, report="It passed."), {"password": PASSWORD}
    forge.status = 307
    found = carried_out(request, secret)
    assert (found.where, found.pull_request) == (PROPOSED, None)
    assert "no pull request could be opened, as its API answered 307" in found.remarks[0]
    forge.status = 201
    assert [carried_out(request, secret).pull_request for _ in "ab"] == ["https://git.test/7"] * 2
    [pull] = forge.pulls
    values = ("goldgate/c1", "main", "It passed.")
    assert pull["sent"] == {"title": "Go", **dict(zip(keys, values, strict=True))}
    assert where(wish(server, may_push=False, withdraws="c1")) == ABSENT
    assert (pull["state"], server.proposals()) == ("closed", [])


@pytest.mark.parametrize(
    ("url", "addresses"),
    [
        ("https://github.com/acme/deploy.git", ["https://api.github.com/repos/acme/deploy"]),
        (
            "https://github.com.git.test:8443/a/b/c.git",
            [
                "https://github.com.git.test:8443/a/api/v1/repos/b/c",
                "https://github.com.git.test:8443/api/v4/projects/a%2Fb%2Fc",
                "https://github.com.git.test:8443/api/v3/repos/b/c",
            ],
        ),
    ],
)
def test_the_api_is_looked_for_only_on_the_repositorys_host(url, addresses):
    assert [address for _, address in apis_of(url)] == addresses


@pytest.mark.parametrize(
    ("secret", "words"),
    [({"password": "unlocks the key"}, "add bearerToken"), ({"bearerToken": "t"}, "allowedUrls")],
)
async def test_over_ssh_the_api_needs_a_token_and_an_allowed_url(server, secret, words):
    place = GitTarget(url="ssh://git@127.0.0.1/acme/deploy.git", file=FILE, path="adapter")
    with pytest.raises(Problem, match=words):
        await Forge(place, secret, [place.url]).find("goldgate/c1")


@pytest.mark.parametrize(
    ("other", "is_shared"),
    [
        ({"url": "https://GIT.test:443/Acme/deploy/"}, True),
        ({"url": "ssh://git@git.test:2222/acme/deploy.git"}, True),
        ({"url": "https://git.test:8443/acme/deploy.git"}, False),
        ({"url": "https://git.test/acme/other.git"}, False),
        ({"branch": "staging"}, False),
        ({"file": "other.yaml"}, False),
    ],
)
def test_a_file_is_known_however_its_url_is_spelled(other, is_shared):
    place = {"url": "https://git.test/acme/deploy.git", "file": "v.yaml", "path": "a"}
    assert GitTarget(**place).shares_file_with(GitTarget(**place | other)) is is_shared


def test_a_withdrawn_proposal_can_no_longer_be_merged(server):
    server.protect()
    where(wish(server))
    assert where(wish(server, may_push=False, withdraws="c1")) == ABSENT
    assert server.proposals() == []


@pytest.mark.parametrize(
    ("place", "reason", "words"),
    [
        ({"path": "replicas"}, "GitValueDiffers", "does not hold what the workload has"),
        ({"path": "adaptor"}, "GitValueNotFound", "nothing at adaptor"),
        ({"file": "apps"}, "GitValueNotFound", "is no file of main"),
        ({"file": "*/file.yaml"}, "GitValueNotFound", "is no file of main"),
        ({"branch": "trunk"}, "GitUnavailable", "refs/heads/trunk"),
    ],
)
def test_a_wrong_place_is_named_and_nothing_is_pushed(server, place, reason, words):
    with pytest.raises(Problem, match=f"{reason}: .*{words}"):
        where(wish(server, place=wish(server).place.model_copy(update=place)))
    assert server.messages() == []


def test_a_replica_that_no_longer_leads_pushes_nothing(server):
    with pytest.raises(Problem, match="LeadershipLost"):
        where(wish(server), may_write=False)
    assert server.messages() == []


def test_credentials_are_in_no_command_line_and_no_message(server):
    lines, encoded = [], base64.b64encode(f"git:{PASSWORD}".encode()).decode()

    def repeat_them(handler):
        lines.extend(" ".join(child.cmdline()) for child in psutil.Process().children(True))
        body = f"no {handler.headers['Authorization']} {PASSWORD}".encode()
        return handler.answer(403, body, **{"Content-Type": "text/plain"})

    server.before = repeat_them
    with pytest.raises(Problem, match=r"no Basic \[redacted\] \[redacted\]"):
        where(wish(server))
    assert any("remote-http" in line for line in lines)
    assert not any(PASSWORD in line or encoded in line for line in lines)


def test_a_private_authority_is_trusted_only_if_the_secret_has_it(tmp_path):
    authority, tls = Authority(tmp_path, ["127.0.0.1"]), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("git"))
    with GitServer(tmp_path, {FILE: VALUES}, tls=tls) as server:
        with pytest.raises(Problem, match="certificate"):
            where(wish(server))
        assert where(wish(server), **{"ca.crt": authority.certificate.read_text()}) == LANDED


@pytest.mark.skipif(not Path(SSHD).exists(), reason="needs openssh-server")
def test_over_ssh_the_host_must_be_known_and_the_key_may_be_locked(server, tmp_path):
    for name, passphrase in (("host", ""), ("user", PASSWORD)):
        options = ["-q", "-a1", "-t", "ed25519", "-N", passphrase, "-f", tmp_path / name]
        subprocess.run(["ssh-keygen", *options], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    [port] = free_ports(1)
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": tmp_path / "host",
        "AuthorizedKeysFile": tmp_path / "user.pub",
        **{"StrictModes": "no", "PidFile": "none", "AuthenticationMethods": "publickey"},
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    sshd = ChildProcess([SSHD, "-D", "-e", "-f", os.devnull, *options], log=tmp_path / "sshd.log")
    try:
        wait_for(lambda: "listening" in (tmp_path / "sshd.log").read_text(), timeout=20)
        url = f"ssh://{getpass.getuser()}@127.0.0.1:{port}{server.path}"
        request = wish(server, place=GitTarget(url=url, file=FILE, path="adapter"))

        def knowing(name, **more):
            hosts = f"[127.0.0.1]:{port} {(tmp_path / name).read_text()}"
            return where(
                request, identity=(tmp_path / "user").read_text().strip(), known_hosts=hosts, **more
            )

        with pytest.raises(Problem, match="Host key verification failed"):
            knowing("user.pub")
        with pytest.raises(Problem, match=r"identity cannot be read: .* passphrase in password"):
            knowing("host.pub", password="wrong")
        assert (knowing("host.pub"), len(server.messages())) == (LANDED, 1)
    finally:
        sshd.kill()


def test_a_redirect_is_not_followed(server):
    asked = []

    def redirect(handler):
        asked.append(handler.path)
        return handler.answer(302, Location=f"/elsewhere{handler.path}")

    server.before = redirect
    with pytest.raises(Problem, match="302"):
        where(wish(server))
    assert len(asked) == 1


@pytest.mark.parametrize(
    "field",
    [
        *({"url": url} for url in ("ext::sh -c true", "/srv/deploy.git", "file:///srv/d.git")),
        *({"url": url} for url in ("--upload-pack=true", "ssh://-oProxyCommand=true/x")),
        *({"url": url} for url in ("https://ada:pw@git.test/x", "https://git.test/a/../b")),
        *({"url": url} for url in ("https://git.test/x\n", "https://git.test/a/%2e%2e/b")),
        *({"branch": name} for name in ("--force", "+main", "a:b", "a..b", "refs/tags/v1")),
        *({"file": name} for name in ("-x", "/etc/passwd", "a/../../b", ".git/config", ":(top)x")),
        {"path": "a[b"},
    ],
)
def test_what_git_would_take_for_something_else_is_invalid(field):
    with pytest.raises(ValidationError):
        GitTarget(**{"url": "https://git.test/x.git", "file": "v.yaml", "path": "a"} | field)
