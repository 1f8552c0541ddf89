"""Each store is a server on loopback: moto for S3, and stand-ins for the others."""

import hashlib
import shutil
import time
from collections import Counter
from types import SimpleNamespace

import boto3
import pytest
from aiohttp import web
from moto.server import ThreadedMotoServer

from goldgate.replay.weights.models import fetch, files_of, identify
from tests.replay.engines.helpers import identity, problem
from tests.support.endpoint import FakeEndpoint

pytestmark = pytest.mark.slow

COMMIT = "c" * 40


class Store(FakeEndpoint):
    """Serves one folder as a web server, as the Hub and as Google Cloud Storage would."""

    def __init__(self, folder, **options):
        super().__init__({}, **options)
        self.files = {file.name: file.read_bytes() for file in folder.iterdir()}
        self.whole_downloads = []

    @property
    def origin(self):
        return self.url.removesuffix("/v1")

    def routes(self):
        return [
            web.get("/web/{name}", self.file),
            web.get("/api/models/acme/model{revision:.*}", self.hub_listing),
            web.get(f"/acme/model/resolve/{COMMIT}/v2/{{name}}", self.file),
            web.get("/storage/v1/b/models/o", self.bucket_listing),
            web.get("/download/storage/v1/b/models/o/{name:.+}", self.file),
        ]

    async def file(self, request):
        self._authorize(request)
        name = request.match_info["name"].rpartition("/")[2]
        if name not in self.files:
            raise web.HTTPNotFound
        if request.method == "GET" and "Range" not in request.headers:
            self.whole_downloads.append(name)
        headers = {"ETag": hashlib.sha256(self.files[name]).hexdigest(), "X-Repo-Commit": COMMIT}
        return web.Response(body=self.files[name][request.http_range], headers=headers)

    async def hub_listing(self, request):
        self._authorize(request)
        siblings = []
        for name, data in self.files.items():
            lfs = {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 1}
            is_large = name.endswith(".safetensors")
            siblings.append({"rfilename": f"v2/{name}", "lfs": lfs if is_large else None})
        return web.json_response({"id": "acme/model", "sha": COMMIT, "siblings": siblings})

    async def bucket_listing(self, _):
        items = [{"name": f"v2/{name}", "size": len(data)} for name, data in self.files.items()]
        return web.json_response({"kind": "storage#objects", "items": items})


@pytest.fixture(autouse=True)
def _own_hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
    client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
    client.create_bucket(Bucket="models")
    yield client, {"AWS_ENDPOINT_URL": url, **{key.upper(): value for key, value in keys.items()}}
    server.stop()


def upload(client, folder):
    for file in folder.iterdir():
        client.put_object(Bucket="models", Key=f"lora/{file.name}", Body=file.read_bytes())


def test_s3_gives_the_folders_digest_and_notices_an_overwrite(s3, adapter, other_adapter, tmp_path):
    client, credentials = s3
    upload(client, adapter)
    model = identity("s3://models/lora/", credentials)
    assert model == identity(adapter).model_copy(update={"uri": "s3://models/lora"})
    shutil.rmtree(tmp_path / "cache")
    assert identity(files_of(model, credentials).adapter).sha256 == model.sha256
    upload(client, other_adapter)
    with problem("DigestMismatch"):
        files_of(model, credentials)


@pytest.mark.parametrize("uri", ["s3://models/absent", "s3://absent/lora"])
def test_what_s3_does_not_have_is_not_found(s3, uri):
    with problem("WeightsNotFound", uri):
        identity(uri, s3[1])


def test_a_private_bucket_needs_credentials(s3, adapter):
    client, credentials = s3
    upload(client, adapter)
    with problem("Unauthorized", "secretRefs"):
        identity("s3://models/lora", {"AWS_ENDPOINT_URL": credentials["AWS_ENDPOINT_URL"]})


def test_google_cloud_storage_gives_the_folders_digest(adapter):
    with Store(adapter) as store:
        model = identity("gs://models/v2", {"STORAGE_EMULATOR_HOST": store.origin})
    assert model.sha256 == identity(adapter).sha256


def test_a_web_server_gives_the_folders_digest_to_those_with_its_key(base, tmp_path):
    with Store(base, api_key="key") as store:
        uri, credentials = f"{store.origin}/web", {"HTTP_AUTHORIZATION": "Bearer key"}
        fetch(f"{uri}#sha256={identity(base).sha256}", tmp_path / "served", credentials)
        with problem("Unauthorized"):
            identify(uri, {})
        with problem("WeightsNotFound"):
            identify(f"{store.origin}/elsewhere", credentials)
    with problem("WeightsUnreachable"):
        identify(uri, credentials)
    assert identity(tmp_path / "served").sha256 == identity(base).sha256


def test_a_base_on_the_hub_is_pinned_and_checked_without_downloading_it(base, adapter):
    with Store(base, api_key="token") as hub:
        credentials = {"HF_ENDPOINT": hub.origin, "HF_TOKEN": "token"}
        model = identity(adapter, credentials, base_model="acme/model@main/v2")
        assert "model.safetensors" not in hub.whole_downloads
        assert model.base_model == f"hf://acme/model@{COMMIT}/v2"
        assert identity(files_of(model, credentials).model).sha256 == identity(base).sha256
        assert model.base_sha256 == identity(base).sha256


def test_a_wrong_hub_token_is_named_and_not_shown(base):
    with Store(base, api_key="token") as hub, problem("Unauthorized", "HF_TOKEN") as caught:
        identity("hf://acme/model/v2", {"HF_ENDPOINT": hub.origin, "HF_TOKEN": "s3cret"})
    assert "s3cret" not in str(caught.value)


class BusyHub(Store):
    """Refuses each kind of request so many times."""

    def __init__(self, folder, times):
        super().__init__(folder)
        self.times, self.asked = times, Counter()

    def _authorize(self, request):
        kind = request.method, request.path, "Range" in request.headers
        self.asked[kind] += 1
        if self.asked[kind] <= self.times:
            raise web.HTTPTooManyRequests(headers={"RateLimit": '"api";r=0;t=55'})


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr("goldgate.replay.weights.hub.sleep", waits.append)
    monkeypatch.setattr("goldgate.replay.weights.downloads.sleep", waits.append)
    clock = SimpleNamespace(**vars(time) | {"sleep": lambda _: None})
    monkeypatch.setattr("huggingface_hub.utils._http.time", clock)
    return waits


def test_the_hubs_rate_limit_is_waited_out(base, waits):
    with BusyHub(base, times=2) as hub:
        credentials = {"HF_ENDPOINT": hub.origin}
        model = identity("hf://acme/model/v2", credentials)
        assert identity(files_of(model, credentials).model).sha256 == identity(base).sha256
    assert set(waits) == {55}


def test_a_web_servers_rate_limit_is_waited_out(base, waits):
    with BusyHub(base, times=2) as server:
        assert identity(f"{server.origin}/web").sha256 == identity(base).sha256
    assert set(waits) == {55}


def test_a_rate_limit_that_never_ends_is_named(base, waits):
    with BusyHub(base, times=1000) as hub, problem("WeightsUnreachable", "(HTTP 429). Try later"):
        identity("hf://acme/model/v2", {"HF_ENDPOINT": hub.origin})
    assert waits == [55] * 3
