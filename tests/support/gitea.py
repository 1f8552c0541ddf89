"""A real Gitea from conda-forge, on loopback, which asks nothing of the outside."""

import base64
import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

from goldgate.api.reasons import Problem
from goldgate.controller.jobs.child_process import ChildProcess, free_ports
from goldgate.release.change import CommitJob
from local.programs import gitea
from tests.support.cluster import wait_for
from tests.support.git_server import carried_out
from tests.support.postgres import NOBODY, as_nobody

SIGNING_PASSWORD = "opens the key"
_SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[repository.signing]
TRUSTED_SSH_KEYS = {signer}
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    """`ada` owns every repository, and `reader` may only read them."""

    def __init__(self):
        # It refuses to run as root, and another user may not be able to enter the checkout.
        self.folder = Path(tempfile.mkdtemp(prefix="goldgate-gitea-"))
        [self._port] = free_ports(1)
        self.url = f"http://127.0.0.1:{self._port}"
        self._names = (f"deploy-{number}" for number in itertools.count())
        self._server = None

    def start(self):
        key, settings = self.folder / "key", self.folder / "app.ini"
        options = ["-q", "-a1", "-t", "ed25519", "-C", "", "-N", SIGNING_PASSWORD, "-f", key]
        subprocess.run(["ssh-keygen", *options], check=True)
        self.signing_key, signer = key.read_text(), key.with_suffix(".pub").read_text().strip()
        settings.write_text(_SETTINGS.format(port=self._port, signer=signer))
        if os.geteuid() == 0:
            for path in (self.folder, settings):
                os.chown(path, NOBODY, NOBODY)
        program = shutil.copy(gitea(), self.folder)
        command = [*as_nobody(), program, "--work-path", self.folder, "--config", settings]
        environment = {"PATH": os.defpath, "HOME": str(self.folder)}
        self._server = ChildProcess([*command, "web"], log=self.folder / "log", env=environment)
        self.api = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        wait_for(lambda: not self._server.alive or self._answers())
        assert self._server.alive, self._server.kill()
        self.tokens = {}
        for name in ("ada", "reader"):
            create = [*command, "admin", "user", "create", "--username", name, "--access-token"]
            create += ["--email", f"{name}@example.com", "--random-password"]
            create += ["--must-change-password=false"]
            said = subprocess.check_output(create, env=environment, cwd=self.folder, text=True)
            [line] = (each for each in said.splitlines() if each.startswith("Access token"))
            self.tokens[name] = line.split()[-1]
        self.api.headers["Authorization"] = f"Bearer {self.tokens['ada']}"

    def _answers(self):
        with suppress(httpx.TransportError):
            return self.api.get("/version").is_success

    def remove(self):
        if self._server:
            self._server.kill()
        shutil.rmtree(self.folder)

    def repository(self, text, branch="main"):
        name = next(self._names)
        made = {"name": name, "private": True, "auto_init": True, "default_branch": branch}
        self.api.post("/user/repos", json=made).raise_for_status()
        repository = GiteaRepository(self, name, branch)
        repository.write(text)
        return repository


class GiteaRepository:
    """Also a World's repository, in place of the fake one."""

    def __init__(self, server, name, branch):
        self._server, self.name, self.branch = server, name, branch
        self.secret = {"username": "ada", "password": server.tokens["ada"]}
        self.file, self.job = "values.yaml", None

    @property
    def place(self):
        url = f"{self._server.url}/ada/{self.name}.git"
        return {"url": url, "branch": self.branch, "file": self.file, "path": "adapter"}

    def call(self, method, path="", **body):
        answer = self._server.api.request(method, f"/repos/ada/{self.name}{path}", json=body)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def git(self, *arguments):
        """On the server's own copy, past its hooks."""
        folder = self._server.folder / f"data/gitea-repositories/ada/{self.name}.git"
        ada = ["-c", "user.name=ada", "-c", "user.email=ada@example.com"]
        command = [*as_nobody(), "git", *ada, "--git-dir", folder, *arguments]
        environment = {"PATH": os.defpath, "HOME": str(self._server.folder)}
        return subprocess.check_output(command, env=environment, cwd=folder, text=True).strip()

    def write(self, text, **more):
        is_there = self.file in self.git("ls-tree", "--name-only", self.branch).split()
        change = {"operation": "update" if is_there or more else "create", "path": self.file}
        if is_there or more:
            old = more.get("from_path", self.file)
            change["sha"] = self.git("rev-parse", f"{self.branch}:{old}")
        change["content"] = base64.b64encode(text.encode()).decode()
        self.call("POST", "/contents", files=[change | more])

    def protect(self, rule=None, **settings):
        self.call("POST", "/branch_protections", rule_name=rule or self.branch, **settings)

    def pulls(self):
        return sorted(self.call("GET", "/pulls?state=all"), key=lambda each: each["number"])

    def merge(self, number):
        # It refuses until it has looked for conflicts.
        path = f"/repos/ada/{self.name}/pulls/{number}/merge"
        wait_for(lambda: self._server.api.post(path, json={"Do": "squash"}).is_success)

    def proposals(self):
        return self.git("branch", "--list", "--format=%(refname:short)", "goldgate/*").split()

    @property
    def value(self):
        return yaml.safe_load(self.git("show", f"{self.branch}:{self.file}"))["adapter"]

    def work(self):
        if not (self.job and self.job.is_running):
            return False
        try:
            result = carried_out(self.job.request, self.secret)
        except Problem as problem:
            result = problem
        self.job = CommitJob(self.job.request, result=result)
        return True
