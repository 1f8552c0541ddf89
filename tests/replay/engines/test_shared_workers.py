"""Teams share Ray's workers, and with them a cache of weights and perhaps a cloud identity."""

import os
import time

import pytest
from aiohttp import web

from goldgate.manifests.scaffold import proposal
from goldgate.replay.engines.settings import check_args, check_files
from goldgate.replay.weights import folders
from goldgate.replay.weights.models import files_of, identify
from tests.replay.engines.helpers import identity, problem
from tests.replay.engines.test_remote_weights import COMMIT, Store
from tests.support.cli import goldgate

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


def test_no_path_leads_to_what_was_downloaded_for_another_team(base, tmp_path, within):
    with Store(base, api_key="key") as store:
        within(tenant="a")
        credentials = {"HTTP_AUTHORIZATION": "Bearer key"}
        cached = files_of(identity(f"{store.origin}/web", credentials), credentials).model
    (tmp_path / "link").symlink_to(cached)
    (tmp_path / "links").mkdir()
    for file in cached.iterdir():
        (tmp_path / "links" / file.name).symlink_to(file)
    within(tenant="b")
    for path in (cached, f"/proc/self/root{cached}", tmp_path / "link", tmp_path / "links"):
        with problem("URLNotAllowed", "teams share"):
            identify(str(path), {})
    for flag, path in (("--generation-config", cached), ("--chat-template", "/proc/self/environ")):
        with problem("URLNotAllowed"):
            check_files([flag, str(path)])
    with problem("InvalidEngineArgs", "no Jinja template"):
        check_files(["--chat-template=/etc/passwd"])
    check_files(["--chat-template", "{{ messages }}" * 50, "--generation-config=vllm"])


def test_a_hub_that_is_away_does_not_open_another_teams_download(base, within, monkeypatch):
    uri, token = f"hf://acme/model@{COMMIT}/v2", {"HF_TOKEN": "token"}
    with Store(base, api_key="token") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.origin)
        hubs = {"HF_ENDPOINT": hub.origin}
        within(tenant="a")
        files_of(model := identity(uri, hubs | token), hubs | token)
    assert identity(uri, hubs | token) == model
    within(tenant="b")
    for credentials in (hubs, hubs | {"HF_TOKEN": "another"}):
        with problem("WeightsUnreachable"):
            identify(uri, credentials)


class Redirecting(Store):
    elsewhere = ""

    def routes(self):
        async def redirect(request):
            raise web.HTTPFound(f"{self.elsewhere}/web/{request.match_info['name']}")

        return [*super().routes(), web.get("/moved/{name}", redirect)]


def test_allowed_urls_cover_redirects(base, within):
    with Redirecting(base) as allowed, Store(base) as other:
        within(allowed_urls=[allowed.origin])
        allowed.elsewhere = allowed.origin
        assert identify(f"{allowed.origin}/moved", {}).sha256
        allowed.elsewhere = other.origin
        with problem("URLNotAllowed", other.origin):
            identify(f"{allowed.origin}/moved", {})
        assert other.whole_downloads == []


def test_allowed_urls_cover_the_base_that_an_adapter_names(base, adapter, within):
    within(allowed_urls=[str(adapter)])
    with problem("URLNotAllowed", "base model"):
        identity(adapter)
    within(allowed_urls=[str(adapter), str(base)])
    assert identity(adapter).base_model == str(base)


@pytest.mark.parametrize("prefix", ["hf://acme/", "hf://acme/model", "acme/model@main/v2"])
def test_an_allowed_model_stays_allowed_once_it_is_pinned(base, within, prefix):
    within(allowed_urls=[prefix])
    with Store(base) as hub:
        credentials = {"HF_ENDPOINT": hub.origin}
        assert files_of(identity("hf://acme/model@main/v2", credentials), credentials).model
        with problem("URLNotAllowed"):
            identify("hf://acme-2/model-2", credentials)


def test_the_least_recently_used_go_but_never_those_in_use(monkeypatch):
    root, hours = folders.cache_root(), {"held": 9, "oldest": 8, "older": 7, "old": 6, "new": 0.5}
    for name in hours:
        (root / name).mkdir(parents=True)
        (root / name / "weights").write_bytes(bytes(1000))
    folders.use(root / "held")
    for name, ago in hours.items():
        os.utime(root / name, (0, time.time() - ago * 3600))
    monkeypatch.setattr(folders, "_FREE_SHARE", 0)
    monkeypatch.setenv("GOLDGATE_CACHE_GIGABYTES", "0.000004")
    folders.make_room(root, 1000)
    assert {each.name for each in root.iterdir()} == {"held", "old", "new"}
    folders.make_room(root, 10**6)
    assert {each.name for each in root.iterdir()} == {"held", "new"}


def test_a_profile_adds_flags_but_none_that_decides_who_answers(within):
    check_args(["-tp", "2", "-O3", "--no-enable-prefix-caching", "--max_model_len", "-1"])
    check_args(["--structured-outputs-config.reasoning_parser=qwen3"])
    check_args([*proposal._SWITCHES, *proposal._SETTINGS, "--hf-overrides.rope_theta=1"])
    within(vllm_flags=["--speculative-config", "kv_cache_memory_bytes", "--host"])
    check_args(["--speculative_config.method=ngram", "--kv-cache-memory-bytes=1"])
    with problem("InvalidEngineArgs", "--host"):
        check_args(["--host=::"])


class Cloud(Store):
    """Also stands in for S3, AWS's token service and Google's metadata server."""

    def __init__(self, folder):
        super().__init__(folder)
        self.asked_for_a_token = 0

    def routes(self):
        own = [web.post("/", self.sts), web.get("/", self.metadata), web.get("/models", self.list)]
        own += [web.get("/computeMetadata/{path:.*}", self.metadata)]
        return [*super().routes(), *own, web.get("/models/v2/{name}", self.file)]

    def _authorize(self, request):
        if "from-the-identity" not in request.headers.get("Authorization", ""):
            raise web.HTTPForbidden

    async def sts(self, request):
        assert (await request.post())["WebIdentityToken"] == "the-pods-token"
        self.asked_for_a_token += 1
        keys = {"AccessKeyId": "from-the-identity", "SecretAccessKey": "s", "SessionToken": "t"}
        inside = "".join(f"<{k}>{v}</{k}>" for k, v in keys.items())
        name = "AssumeRoleWithWebIdentity"
        return web.Response(
            text=f"<{name}Response><{name}Result><Credentials>{inside}<Expiration>"
            f"2999-01-01T00:00:00Z</Expiration></Credentials></{name}Result></{name}Response>"
        )

    async def metadata(self, request):
        self.asked_for_a_token += request.path.endswith("/token")
        body = {"access_token": "from-the-identity", "expires_in": 3600, "email": "a@b.test"}
        return web.json_response(body | {"scopes": []}, headers={"Metadata-Flavor": "Google"})

    async def list(self, request):
        self._authorize(request)
        entries = "".join(
            f"<Contents><Key>v2/{name}</Key><Size>{len(data)}</Size></Contents>"
            for name, data in self.files.items()
        )
        return web.Response(text=f"<ListBucketResult>{entries}</ListBucketResult>")

    async def bucket_listing(self, request):
        self._authorize(request)
        return await super().bucket_listing(request)

    def environment(self, folder):
        """As IRSA and Workload Identity set up a pod, with every address on loopback."""
        (folder / "token").write_text("the-pods-token")
        host = self.origin.removeprefix("http://")
        return {
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(folder / "token"),
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/weights",
            **dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS"], self.origin),
            "STORAGE_EMULATOR_HOST": self.origin,
            "CLOUDSDK_CONFIG": str(folder),
            **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"], host),
        }


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_fetch_uses_the_pods_identity_only_when_asked_to(adapter, tmp_path, scheme):
    value = f"{scheme}://models/v2#sha256={identity(adapter).sha256}"
    with Cloud(adapter) as cloud:
        env = os.environ | cloud.environment(tmp_path)
        refused = goldgate("fetch", value, tmp_path / "a", env=env)
        assert ("Unauthorized" in refused.stderr, cloud.asked_for_a_token) == (True, 0)
        fetched = goldgate("fetch", value, tmp_path / "a", "--pod-identity", env=env)
    assert (fetched.returncode, fetched.stdout.strip()) == (0, value), fetched.stderr


def test_the_identity_is_never_shown_to_a_server_that_a_secret_names(
    adapter, tmp_path, within, monkeypatch
):
    with Cloud(adapter) as cloud, Cloud(adapter) as foreign:
        for name, value in cloud.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        within(tenant="a", pod_identity=True)
        with problem("Unauthorized"):
            identify("s3://models/v2", {"AWS_ENDPOINT_URL": foreign.origin})
        assert cloud.asked_for_a_token == 0
        assert identify("s3://models/v2", {"AWS_ENDPOINT_URL": cloud.origin}).sha256
