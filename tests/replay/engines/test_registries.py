"""models:/ on a real MLflow server, and oci:// on a real registry."""

import base64
import json

import pytest
from aiohttp import web

from goldgate.api.reasons import Problem
from goldgate.release.permissions import under_any
from goldgate.replay.weights.folders import digest_folder
from goldgate.replay.weights.models import fetch, identify
from goldgate.replay.weights.oci import zstd
from tests.support.endpoint import FakeEndpoint
from tests.support.in_process import error_of, goldgate_json
from tests.support.registries import IMAGE_LAYER, archive, files_in, small_adapter

pytestmark = pytest.mark.slow

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def folder(tmp_path):
    return small_adapter(tmp_path / "adapter")


def reason_of(uri, credentials=None):
    with pytest.raises(Problem) as raised:
        identify(uri, credentials or {})
    return raised.value.reason


def test_an_alias_is_pinned_to_its_version_which_fetch_loads_after_it_has_moved(
    mlflow, folder, tmp_path
):
    mlflow.register("ticket triage", files_in(folder), alias="challenger")
    pinned = identify("models:/ticket triage@challenger", mlflow.credentials)
    assert (pinned.uri, pinned.sha256) == ("models:/ticket triage/1", digest_folder(folder))

    newer = small_adapter(tmp_path / "v2", "v2")
    mlflow.register("ticket triage", files_in(newer), alias="challenger")
    goldgate_json("fetch", pinned.value, tmp_path / "served", env=mlflow.credentials)
    assert files_in(tmp_path / "served") == files_in(folder)


def test_a_version_is_found_in_a_run_in_a_logged_model_and_in_the_transformers_flavour(
    mlflow, folder
):
    run, _ = mlflow.log({"MLmodel": b"flavors: {}", **files_in(folder, "peft/")})
    mlflow.register("sources", source=f"runs:/{run}/model", run_id=run)
    logged = mlflow.call("POST", "logged-models", experiment_id="0", name="m")["model"]["info"]
    mlflow.upload(logged["artifact_uri"], files_in(folder))
    mlflow.register("sources", source=f"models:/{logged['model_id']}", model_id=logged["model_id"])

    for version in (1, 2):
        found = identify(f"models:/sources/{version}", mlflow.credentials)
        assert found.sha256 == digest_folder(folder)


def test_what_mlflow_lacks_is_named(mlflow, folder):
    mlflow.register("lacking", {"README.md": b"no weights"})
    for uri in ("lacking/1", "lacking/2", "lacking@nothing", "unknown@nothing"):
        assert reason_of(f"models:/{uri}", mlflow.credentials) == "WeightsNotFound"
    assert reason_of("models:/lacking/1") == "InvalidUri"


def test_a_profile_must_allow_the_name_the_server_and_the_place_of_the_files(
    mlflow, folder, within
):
    mlflow.register("bounded", files_in(folder), alias="new")
    mlflow.register("bounded", source="s3://another-team/adapter")
    for allowed in (["models:/bounded"], [mlflow.url], ["models:/bound", mlflow.url]):
        within(allowed_urls=allowed)
        assert reason_of("models:/bounded@new", mlflow.credentials) == "URLNotAllowed"

    within(allowed_urls=["models:/bounded", mlflow.url])
    assert identify("models:/bounded@new", mlflow.credentials).uri == "models:/bounded/1"
    assert reason_of("models:/bounded/2", mlflow.credentials) == "URLNotAllowed"


def test_a_prefix_in_a_registry_covers_its_tags_and_no_longer_name():
    assert under_any("oci://r.test/team/a:v1", ["oci://r.test/team/a"])
    assert not under_any("oci://r.test/team/ab:v1", ["oci://r.test/team/a"])
    assert not under_any("oci://r.test:5000/team/a", ["oci://r.test"])


@pytest.mark.parametrize("uri", ["models:/a", "models:/a/Production", "oci://host", "oci://h/A:b"])
def test_a_malformed_uri_is_told_its_form(uri):
    assert "is not of the form" in error_of("digest", uri, code=2)


def test_a_tag_is_pinned_to_its_manifest(oci, folder, tmp_path):
    pushed = oci.push_modelpack("team/tickets", "nightly", folder)
    pinned = identify(f"oci://{oci.host}/team/tickets:nightly", {})
    assert (pinned.uri, pinned.sha256) == (pushed, digest_folder(folder))

    oci.push_modelpack("team/tickets", "nightly", small_adapter(tmp_path / "v2", "v2"))
    fetch(pinned.value, tmp_path / "served", {})
    assert files_in(tmp_path / "served") == files_in(folder)


@pytest.mark.parametrize("form", ["tar", "tar+gzip", "tar+zstd", "oras"])
def test_each_form_of_layer_gives_the_same_digest(oci, folder, form):
    compress = {"tar": bytes, "tar+zstd": zstd.compress}.get(form)
    layers = [
        (
            f"application/vnd.cncf.model.weight.v1.{form}",
            archive({name: data}, **({"compress": compress} if compress else {})),
            {"org.cncf.model.filepath": name},
        )
        for name, data in files_in(folder, "out/").items()
    ]
    if form == "oras":
        kind, title = "application/vnd.oci.image.layer.v1.tar", "org.opencontainers.image.title"
        layers = [(kind, data, {title: name}) for name, data in files_in(folder).items()]
    oci.push("forms", "it", layers)
    assert identify(f"oci://{oci.host}/forms:it", {}).sha256 == digest_folder(folder)


def test_a_modelcar_is_read_as_its_container_would_see_it(oci, folder, tmp_path):
    stale = {f"models/{WEIGHTS}": b"old", "models/tokenizer.json": b"{}", "etc/config.json": b"{}"}
    own = files_in(folder, "./models/") | {"models/.wh.tokenizer.json": b"", "../../out": b""}
    image = oci.push("car", "amd", [(IMAGE_LAYER, archive(each), {}) for each in (stale, own)])
    other = oci.push("car", "arm", [(IMAGE_LAYER, archive(stale), {})])
    listed = [
        each | {"platform": {"os": "linux", "architecture": name}}
        for each, name in [(other, "arm64"), (image, "amd64")]
    ]
    oci.put(
        "car", "v1", {"mediaType": "application/vnd.oci.image.index.v1+json", "manifests": listed}
    )

    assert identify(f"oci://{oci.host}/car:v1", {}).sha256 == digest_folder(folder)
    assert not list(tmp_path.rglob("out"))


def test_an_image_that_is_not_plainly_one_model_is_refused(oci, folder):
    cases = {
        "linked": (archive(files_in(folder), links=["tokenizer.json"]), "InvalidModel"),
        "two": (archive(files_in(folder, "a/") | files_in(folder, "b/")), "WeightsNotFound"),
        "garbage": (b"not an archive", "InvalidModel"),
    }
    for tag, (data, reason) in cases.items():
        oci.push("odd", tag, [(IMAGE_LAYER, data, {})])
        assert reason_of(f"oci://{oci.host}/odd:{tag}") == reason
    assert reason_of(f"oci://{oci.host}/odd:absent") == "WeightsNotFound"


class TokenGate(FakeEndpoint):
    """In front of the real registry: asks for a token, and redirects to the blobs."""

    def __init__(self, oci):
        super().__init__({})
        self._oci, self.corrupts = oci, False

    @property
    def host(self):
        return self.url.removeprefix("http://").removesuffix("/v1")

    def routes(self):
        return [web.get("/token", self.token), web.get("/v2/{rest:.+}", self.relay)]

    async def token(self, request):
        if request.headers.get("Authorization") != f"Basic {base64.b64encode(b'ci:pw').decode()}":
            raise web.HTTPUnauthorized
        return web.json_response({"token": request.query["scope"]})

    async def relay(self, request):
        if request.headers.get("Authorization") != "Bearer repository:private:pull":
            challenge = f'Bearer realm="http://{self.host}/token",service="registry"'
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": challenge})
        if "/blobs/" not in request.path:
            accept = {"Accept": request.headers["Accept"]}
            return web.Response(body=self._oci.web.get(request.path, headers=accept).content)
        if self.corrupts:
            return web.Response(body=b"other bytes")
        raise web.HTTPTemporaryRedirect(f"http://{self._oci.host}{request.path}")


def test_a_private_registry_takes_a_pull_secret_and_redirects_only_where_allowed(
    oci, folder, within
):
    oci.push_modelpack("private", "v1", folder)
    with TokenGate(oci) as gate:
        uri, login = f"oci://{gate.host}/private:v1", {"username": "ci", "password": "pw"}
        own, others = (
            {".dockerconfigjson": json.dumps({"auths": {host: login}})}
            for host in (gate.host, "registry.test")
        )
        assert reason_of(uri, others) == "Unauthorized"
        within(allowed_urls=[f"oci://{gate.host}/"])
        assert reason_of(uri, own) == "URLNotAllowed"
        within(allowed_urls=[f"oci://{gate.host}/", f"http://{oci.host}"])
        gate.corrupts = True
        assert reason_of(uri, own) == "DigestMismatch"
        gate.corrupts = False
        assert identify(uri, own).sha256 == digest_folder(folder)
        # What one team has downloaded is not another's to read.
        assert reason_of(uri) == "Unauthorized"
