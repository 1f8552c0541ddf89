"""Polls of a real MLflow, a real OCI registry, moto's S3, a volume and a stand-in for the Hub."""

import os
import shutil

import boto3
import pytest
from aiohttp import web
from moto.server import ThreadedMotoServer

from goldgate.controller.settings import Settings
from goldgate.controller.sources import Poll
from goldgate.release.following import SourceRequest, WriteBack
from goldgate.replay.weights.folders import digest_folder
from tests.support.endpoint import FakeEndpoint
from tests.support.registries import files_in, small_adapter

pytestmark = pytest.mark.slow


class Polling:
    """Each poll is an hour after the last."""

    def __init__(self, allowed, secrets=None):
        self._poll = Poll(Settings(allowed_urls=list(map(str, allowed))))
        self._secrets, self._now = secrets or {}, 0

    def news(self, **request):
        self._now += 3600
        return self._poll(SourceRequest(**request), self._secrets, self._now)

    def newest(self, source):
        found = self.news(follow=str(source)).newest
        return getattr(found, "uri", None) or found.reason

    def settled(self, source):
        self.newest(source)
        return self.newest(source)


def test_an_alias_is_followed_and_written_back_to(mlflow, tmp_path):
    source, polling = "models:/polled@challenger", Polling([mlflow.url], mlflow.credentials)
    files = files_in(small_adapter(tmp_path))
    mlflow.register("polled", files)
    assert polling.newest(source) == "WeightsNotFound"
    mlflow.register("polled", files, alias="challenger")
    assert polling.newest(source) == "models:/polled/2"
    assert Polling([], mlflow.credentials).newest(source) == "URLNotAllowed"

    tags = {"7": {"verdict": "of a deleted version"}, "2": {"verdict": "Fail", "run": ""}}
    news = polling.news(follow=source, write_back=WriteBack(tags, "live", "1"))
    assert (news.not_written, mlflow.tags("polled", "2")) == (None, tags["2"])
    assert mlflow.aliases("polled") == {"challenger": "2", "live": "1"}
    gone = polling.news(follow=source, write_back=WriteBack(tags, "live", "7")).not_written
    assert "models:/polled/7 is serving and has been deleted" in gone.message
    polling.news(follow=source, write_back=WriteBack(tags, "live", None))
    assert mlflow.aliases("polled") == {"challenger": "2"}


def test_a_tag_is_followed(oci, tmp_path):
    source, polling = f"oci://{oci.host}/polled:nightly", Polling([f"oci://{oci.host}/polled"])
    for content in ("v1", "v2"):
        pushed = oci.push_modelpack("polled", "nightly", small_adapter(tmp_path, content))
        assert polling.newest(source) == pushed
    assert polling.newest(f"oci://{oci.host}/other:nightly") == "URLNotAllowed"


def test_a_branch_is_followed_with_the_teams_token_alone(monkeypatch):
    class Hub(FakeEndpoint):
        def routes(self):
            return [web.get("/api/models/acme/a/revision/dev", self.commit)]

        async def commit(self, request):
            if request.headers.get("Authorization") != "Bearer key":
                raise web.HTTPUnauthorized
            return web.json_response({"sha": "c" * 40})

    monkeypatch.setenv("HF_TOKEN", "key")
    with Hub({}) as hub:
        origin, source = hub.url.removesuffix("/v1"), "hf://acme/a@dev/lora"
        stranger = Polling(["hf://", origin], {"HF_ENDPOINT": origin})
        team = Polling(["hf://", origin], {"HF_ENDPOINT": origin, "HF_TOKEN": "key"})
        assert stranger.newest(source) == "Unauthorized"
        assert team.newest(source) == f"hf://acme/a@{'c' * 40}/lora"


def written(folder, at):
    for file in small_adapter(folder, folder.name).iterdir():
        os.utime(file, (at, at))
    return folder


def test_a_folder_is_taken_once_it_is_whole_and_has_stopped_changing(tmp_path):
    polling, source = Polling([tmp_path]), tmp_path / "*"
    assert polling.newest(source) == "WeightsNotFound"
    for name in ("v10", "v9"):
        written(tmp_path / name, 100)
    for name in ("v11.tmp", "v11_tmp", "v11_Partial", "tmp-checkpoint-5"):
        written(tmp_path / name, 300)
    (tmp_path / "x-latest").symlink_to("v10")
    assert polling.settled(source) == str(tmp_path / "v10")

    weights = written(tmp_path / "a", 200) / "adapter_model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1])
    assert polling.settled(source) == str(tmp_path / "v10")
    weights.write_bytes(whole)
    assert polling.newest(source) == "AwaitingVersion"
    (tmp_path / "a/tokenizer.json").write_text("{}")
    assert polling.newest(source) == "AwaitingVersion"
    assert polling.newest(source) == str(tmp_path / "a")
    assert Polling([tmp_path / "a"]).newest(source) == "URLNotAllowed"


def test_a_copy_that_keeps_its_times_is_taken_if_its_name_is_the_later(tmp_path):
    polling, source = Polling([tmp_path]), tmp_path / "*"
    for name, at, newest in (("v9", 200, "v9"), ("v3", 50, "v9"), ("v10", 100, "v10")):
        written(tmp_path / name, at)
        assert polling.settled(source) == str(tmp_path / newest)
    assert polling.settled(source) != str(written(tmp_path / "temp-0.7", 300))
    assert polling.settled(source) == str(tmp_path / "temp-0.7")


def test_a_followed_folder_that_serves_is_missed_when_it_goes(tmp_path):
    polling, served = Polling([tmp_path]), written(tmp_path / "v1", 100)
    request = {"follow": f"{tmp_path}/*", "served": str(served)}
    promoted = polling.news(**request).digests[str(served)]
    served.rename(tmp_path / "one")
    assert polling.news(**request).digests[str(served)] != promoted


def test_a_page_in_place_of_a_manifest_is_no_version():
    class Maintenance(FakeEndpoint):
        def routes(self):
            return [web.get("/v2/a/manifests/nightly", self.excuse)]

        async def excuse(self, request):
            return web.json_response({"error": "maintenance"})

    with Maintenance({}) as registry:
        place = registry.url.removesuffix("/v1").replace("http:", "oci:") + "/a"
        assert Polling([place]).newest(f"{place}:nightly") == "WeightsUnreachable"


def test_the_served_folder_is_hashed_and_one_that_is_out_of_reach_is_not_guessed_at(tmp_path):
    polling, uri = Polling([tmp_path]), str(tmp_path / "v1")
    for content in ("first", "second"):
        folder = small_adapter(tmp_path / "v1", content)
        assert polling.news(served=uri).digests == {uri: digest_folder(folder)}
    assert Polling([]).news(served=uri).digests == {}
    shutil.rmtree(folder)
    assert polling.news(served=uri).digests == {}


def test_a_prefix_in_a_bucket_is_followed_and_hashed(tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
        s3 = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
        s3.create_bucket(Bucket="followed")
        folder = small_adapter(tmp_path)
        files = files_in(folder, "t/v1/") | files_in(folder, "t/v2/") | files_in(folder, "tt/v4/")
        for name, data in (files | {"t/v3/adapter_config.json": b"{}"}).items():
            s3.put_object(Bucket="followed", Key=name, Body=data)
        secrets = {"AWS_ENDPOINT_URL": url, **{k.upper(): v for k, v in keys.items()}}
        polling = Polling(["s3://", url], secrets)

        assert (uri := polling.settled("s3://followed/t/*")) == "s3://followed/t/v2"
        assert polling.news(served=uri).digests == {uri: digest_folder(folder)}
    finally:
        server.stop()
