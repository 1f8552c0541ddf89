"""A real MLflow server and a real OCI registry, and adapters to put in them."""

import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile
from contextlib import contextmanager

import httpx
import pytest

from goldgate.controller.jobs.child_process import LOOPBACK, ChildProcess, free_ports
from local.client import wait_for
from local.programs import mlflow


def small_adapter(folder, content="v1"):
    """Files with the form of an adapter's, which take no torch to make."""
    data = content.encode()
    header = json.dumps({"w": {"shape": [len(data)], "data_offsets": [0, len(data)]}}).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    (folder / "adapter_model.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + data
    )
    return folder


def files_in(folder, prefix=""):
    return {prefix + file.name: file.read_bytes() for file in folder.iterdir()}


@contextmanager
def _serving(command, folder, url, **variables):
    server = ChildProcess(command, log=folder / "server.log", env=os.environ | variables)

    def answers():
        assert server.alive, server.kill()
        try:
            return web.get("/").status_code
        except httpx.TransportError:
            return False

    try:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as web:
            wait_for(answers, timeout=180)
            yield web
    finally:
        server.kill()


class MlflowServer:
    def __init__(self, web):
        self._web = web
        self.url = str(web.base_url).rstrip("/")
        self.credentials = {"MLFLOW_TRACKING_URI": self.url}

    def call(self, method, route, **fields):
        options = {"params" if method == "GET" else "json": fields}
        answer = self._web.request(method, f"/api/2.0/mlflow/{route}", **options)
        assert answer.is_success, answer.text
        return answer.json()

    def log(self, files):
        """A run with these files under `model`. Gives its id and their location."""
        run = self.call("POST", "runs/create", experiment_id="0")["run"]["info"]
        self.upload(location := f"{run['artifact_uri']}/model", files)
        return run["run_id"], location

    def upload(self, location, files):
        route = location.replace("mlflow-artifacts:", "/api/2.0/mlflow-artifacts/artifacts")
        for name, data in files.items():
            self._web.put(f"{route}/{name}", content=data).raise_for_status()

    def register(self, name, files=None, *, alias=None, **version):
        self._web.post("/api/2.0/mlflow/registered-models/create", json={"name": name})
        if files:
            version["run_id"], version["source"] = self.log(files)
        made = self.call("POST", "model-versions/create", name=name, **version)
        number = made["model_version"]["version"]
        if alias:
            self.point(name, alias, number)
        return number

    def point(self, name, alias, version):
        self.call("POST", "registered-models/alias", name=name, alias=alias, version=version)

    def aliases(self, name):
        model = self.call("GET", "registered-models/get", name=name)["registered_model"]
        return {each["alias"]: each["version"] for each in model.get("aliases", [])}

    def tags(self, name, version):
        found = self.call("GET", "model-versions/get", name=name, version=version)
        return {each["key"]: each["value"] for each in found["model_version"].get("tags", [])}


@contextmanager
def mlflow_server(folder, host=LOOPBACK):
    [port], program = free_ports(1), mlflow()
    command = [
        *(program, "server", f"--host={host}", f"--port={port}", "--workers=1"),
        f"--backend-store-uri=sqlite:///{folder}/mlflow.db",
        f"--artifacts-destination={folder}/artifacts",
    ]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with _serving(command, folder, f"http://{host}:{port}", PYTHONPATH="", **quiet) as web:
        yield MlflowServer(web)


def archive(files, *, links=(), compress=gzip.compress):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        for name in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, "elsewhere"
            tar.addfile(member)
    return compress(data.getvalue())


MANIFEST = "application/vnd.oci.image.manifest.v1+json"
IMAGE_LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"


class OciRegistry:
    def __init__(self, web):
        self.web = web
        self.host = web.base_url.netloc.decode()

    def blob(self, repository, data, kind):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        begun = self.web.post(f"/v2/{repository}/blobs/uploads/")
        self.web.put(
            f"{begun.headers['Location']}&digest={digest}", content=data
        ).raise_for_status()
        return {"mediaType": kind, "digest": digest, "size": len(data)}

    def put(self, repository, tag, manifest):
        data, kind = json.dumps({"schemaVersion": 2, **manifest}).encode(), manifest["mediaType"]
        route = f"/v2/{repository}/manifests/{tag}"
        answer = self.web.put(route, content=data, headers={"Content-Type": kind})
        assert answer.is_success, answer.text
        digest = answer.headers["Docker-Content-Digest"]
        return {"mediaType": kind, "digest": digest, "size": len(data)}

    def push(self, repository, tag, layers):
        """Each layer is its media type, its bytes and its annotations."""
        config = self.blob(repository, b"{}", "application/vnd.oci.image.config.v1+json")
        listed = [
            self.blob(repository, data, kind) | {"annotations": notes}
            for kind, data, notes in layers
        ]
        return self.put(
            repository, tag, {"mediaType": MANIFEST, "config": config, "layers": listed}
        )

    def push_modelpack(self, repository, tag, folder):
        raw = "application/vnd.cncf.model.weight.v1.raw"
        files = files_in(folder).items()
        layers = [(raw, data, {"org.cncf.model.filepath": name}) for name, data in files]
        return f"oci://{self.host}/{repository}@{self.push(repository, tag, layers)['digest']}"


@contextmanager
def oci_registry(folder, host=LOOPBACK, **settings):
    if not shutil.which("docker-registry"):
        pytest.skip("needs Debian's docker-registry")
    [port] = free_ports(1)
    storage = {"filesystem": {"rootdirectory": str(folder / "storage")}}
    settings |= {"version": "0.1", "storage": storage, "http": {"addr": f"{host}:{port}"}}
    (folder / "registry.yaml").write_text(json.dumps(settings))
    command = ["docker-registry", "serve", folder / "registry.yaml"]
    with _serving(command, folder, f"http://{host}:{port}") as web:
        yield OciRegistry(web)
