"""A real repository behind git's own HTTP backend, on loopback, with a password."""

import asyncio
import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from goldgate.controller.git.repository import carry_out

PASSWORD = "s3cret-deploy-token"
_PLAIN = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
# Only what comes over HTTP has a user.
_PROTECTION = """#!/bin/sh
[ -z "$REMOTE_USER" ] || [ "$1" != refs/heads/main ] || { echo protected branch >&2; exit 1; }
"""


def carried_out(request, secret, may_write=lambda: True):
    """At a place that no other rollout names."""

    async def unclaimed(text):
        pass

    return asyncio.run(carry_out(request, secret, [request.place.url], may_write, unclaimed))


class GitServer:
    """`path` is the bare repository, which people push to directly from `work`."""

    def __init__(self, folder, files=None, *, filters=True, tls=None):
        self.path, self.work = folder / "deploy.git", folder / "work"
        self.work.mkdir(parents=True)
        self.git("init", "--bare", "--initial-branch=main", self.path)
        self.git("-C", self.path, "config", "uploadpack.allowFilter", str(filters))
        self.git("-C", self.path, "config", "receive.denyNonFastForwards", "true")
        self.git("init", "--initial-branch=main")
        self.git("remote", "add", "origin", self.path)
        self.git("commit", "--allow-empty", "--message=Begin")
        self.git("push", "origin", "main")
        if files:
            self.commit(files)
        self.before = lambda handler: None
        """Called with each request. If it returns anything, it has answered."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}/deploy.git"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def git(self, *arguments):
        author = ("-c", "user.name=ada", "-c", "user.email=ada@example.com")
        command = ["git", "-C", self.work, *author, *arguments]
        ran = subprocess.run(command, env=os.environ | _PLAIN, capture_output=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.decode()

    def commit(self, files):
        self.git("pull", "--ff-only", "origin", "main")
        for name, text in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_bytes(text.encode())
        self.git("add", ".")
        self.git("commit", "--message=Edit")
        self.git("push", "origin", "main")
        return self.git("rev-parse", "HEAD").strip()

    def protect(self):
        hook = self.path / "hooks/update"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(_PROTECTION)
        hook.chmod(0o755)

    def merge(self):
        """As a pull request is: squashed, with its branch deleted."""
        [branch] = self.proposals()
        self.git("pull", "--ff-only", "origin", "main")
        self.git("pull", "--squash", "--no-rebase", "origin", branch)
        self.git("commit", "--message=Merge")
        self.git("push", "origin", "main", f":{branch}")

    def proposals(self):
        listed = self.git("-C", self.path, "branch", "--format=%(refname:short)").split()
        return [name for name in listed if name != "main"]

    def text(self, file, branch="main"):
        return self.git("-C", self.path, "show", f"{branch}:{file}")

    def messages(self):
        """Of goldgate's commits, on any branch, oldest first."""
        log = ("log", "--all", "--reverse", "--author=goldgate", "-z", "--format=%B")
        return self.git("-C", self.path, *log).split("\0")[:-1]


class _Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        return True

    def do_GET(self):
        owner = self.server.owner
        body = self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if owner.before(self):
            return
        if self.path.startswith("/api/"):
            self.answer(404)
            return
        given = base64.b64decode(self.headers.get("Authorization", "Basic ").split(" ")[1])
        if given.partition(b":")[2] != PASSWORD.encode():
            self.answer(401, **{"WWW-Authenticate": "Basic"})
            return
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(owner.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "goldgate",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        environment = os.environ | _PLAIN | variables
        ran = subprocess.run(
            ["git", "http-backend"], input=body, env=environment, capture_output=True
        )
        head, _, content = ran.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200").split()[0]), content, **headers)

    do_POST = do_PUT = do_PATCH = do_GET

    def log_message(self, *_):
        pass
