"""The real loader and relay, on real ports and files, beside a stand-in for the server."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest
from yarl import URL

from goldgate.api.pool import Version, mark_of_versions, write_versions
from goldgate.api.reasons import Problem, Reason
from goldgate.controller.jobs.child_process import LOOPBACK, free_ports
from goldgate.controller.pools import ask_pods
from goldgate.replay.weights.folders import digest_folder
from goldgate.sidecar.main import Ports, serving
from tests.support.pools import LoraServer
from tests.support.registries import small_adapter


class Pod:
    def __init__(self, folder, kind):
        self.folder, self.server, self.listing = folder, LoraServer(kind), {}
        self.ports, self.names = Ports(LOOPBACK, *free_ports(3)), {}

    async def read(self):
        if self.listing is None:
            raise Problem(Reason.CLUSTER_UNREACHABLE, "the API server is away")
        return dict(self.listing)

    def list(self, adapter="tickets", **roles):
        versions = []
        for content, role in roles.items():
            source = small_adapter(self.folder / content, content)
            digest = digest_folder(source)
            self.names[content] = name = f"{adapter}-{digest[:12]}"
            versions.append(Version(name=name, source=f"{source}#sha256={digest}", role=role))
        self.listing[adapter] = write_versions(versions)

    async def settle(self, *, hears=True):
        """Look until nothing is under way."""
        if hears:
            await self.loader.refresh()
        for _ in range(3):
            await self.loader.look()
            await asyncio.gather(*self.loader._busy.values())

    async def ask(self, content):
        body = {"model": self.names.get(content, content)}
        answer = await self.web.post("/v1/chat/completions", json=body)
        return answer.text if answer.is_success else answer.status_code

    async def is_ready(self):
        return (await self.web.get(f"http://{LOOPBACK}:{self.ports.status}/ready")).is_success

    @asynccontextmanager
    async def sidecar(self):
        url = f"http://{LOOPBACK}:{self.ports.clients}"
        async with (
            serving(self.read, self.folder / "loaded", self.ports, {}) as self.loader,
            httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as self.web,
        ):
            yield self


@pytest.fixture(params=["vllm", "sglang"])
async def pod(request, tmp_path):
    pod = Pod(tmp_path, request.param)
    await pod.server.start(pod.ports.server)
    async with pod.sidecar():
        yield pod
    await pod.server.stop()


async def test_versions_are_loaded_side_by_side_and_unloaded_when_no_longer_listed(pod):
    pod.list(v1="Serving", v2="Incoming")
    await pod.settle()
    assert [await pod.ask(each) for each in ("v1", "v2", "base")] == ["v1", "v2", "base"]

    pod.list(v2="Serving")
    await pod.settle()
    # SGLang's base would answer to the name.
    assert [await pod.ask(each) for each in ("v1", "v2")] == [404, "v2"]
    seen = {"metadata": {"name": "a"}, "status": {"podIP": LOOPBACK}}
    [asked] = await ask_pods([seen], pod.ports.status)
    assert (asked.report.loaded, asked.report.is_ready) == ([pod.names["v2"]], True)
    assert asked.report.seen == {"tickets": mark_of_versions(pod.listing["tickets"])}


async def test_a_source_that_is_down_is_tried_until_it_is_back(pod, monkeypatch):
    def refuse(*_):
        raise Problem(Reason.WEIGHTS_UNREACHABLE, "HTTP 503")

    monkeypatch.setattr("goldgate.sidecar.loader._Failure.is_due", True)
    with monkeypatch.context() as outage:
        outage.setattr("goldgate.sidecar.loader.fetch", refuse)
        pod.list(v1="Incoming")
        for _ in range(4):
            await pod.settle()
        report = pod.loader.report
        assert (report.failed, report.retried) == ({}, {pod.names["v1"]: "HTTP 503"})
    await pod.settle()
    assert pod.loader.report.loaded == [pod.names["v1"]]


async def test_a_pod_takes_no_request_until_it_has_all_that_serves(pod):
    pod.list(v1="Serving")
    pod.list("other", v2="Serving")
    weights = pod.folder / "v2/adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"9")
    await pod.settle()

    assert (await pod.is_ready(), await pod.ask("v1")) == (False, 503)
    assert "its files have changed" in pod.loader.report.failed[pod.names["v2"]]
    assert pod.server.loads == [pod.names["v1"]]


async def test_a_pod_that_has_missed_news_reads_the_listing_before_it_turns_ready(pod):
    await pod.loader.refresh()
    pod.list(wide="Serving")
    await pod.settle(hears=False)
    assert not await pod.is_ready()


@pytest.mark.parametrize("listing", [None, {"tickets": "not a list"}])
async def test_a_pod_that_cannot_know_what_serves_is_not_ready(pod, listing):
    pod.listing = listing
    await pod.settle()
    assert not await pod.is_ready()


@pytest.mark.parametrize("role", ["Incoming", "Spare", "Serving"])
async def test_what_cannot_be_loaded_is_reported_and_disturbs_nothing(pod, role):
    pod.list(v1="Serving")
    await pod.settle()
    pod.list("other", wide=role)
    await pod.settle()

    assert (await pod.is_ready(), await pod.ask("v1")) == (True, "v1")
    assert "rank is too high" in pod.loader.report.failed[pod.names["wide"]]
    assert pod.server.loads.count(pod.names["wide"]) == 1


@pytest.mark.parametrize("listing", [None, {}, {"tickets": "garbled"}])
async def test_a_restarted_server_is_kept_out_until_it_has_its_adapters_again(pod, listing):
    """With neither their source nor the listing at hand."""
    pod.list(v1="Serving")
    await pod.settle()
    (pod.folder / "v1").rename(pod.folder / "gone")
    pod.listing = listing
    await pod.server.stop()
    await pod.settle()
    assert not await pod.is_ready()

    await pod.server.start(pod.ports.server)
    assert await pod.ask("v1") == 503
    await pod.settle()
    assert (await pod.is_ready(), await pod.ask("v1")) == (True, "v1")


async def test_files_that_were_changed_in_the_pod_are_fetched_again(pod):
    pod.list(v1="Serving")
    await pod.settle()
    small_adapter(pod.folder / "loaded" / f"adapter.{pod.names['v1']}/files", "tampered")
    pod.server.adapters.clear()
    await pod.settle()
    assert await pod.ask("v1") == "v1"


async def test_a_restarted_sidecar_loads_nothing_twice_and_unloads_only_its_own(tmp_path):
    pod = Pod(tmp_path, "vllm")
    await pod.server.start(pod.ports.server)
    pod.server.adapters["tickets-static"] = str(small_adapter(tmp_path / "static"))
    for roles in ({"v1": "Serving", "v2": "Spare"}, {"v1": "Serving"}):
        async with pod.sidecar():
            pod.list(**roles)
            await pod.settle()
    assert (list(pod.server.adapters), len(pod.server.loads)) == (
        ["tickets-static", pod.names["v1"]],
        2,
    )
    await pod.server.stop()


async def test_no_client_can_load_or_unload(pod):
    pod.list(v1="Serving")
    await pod.settle()
    body = {"lora_name": pod.names["v1"], "lora_path": str(pod.folder / "v1")}
    for verb in ("load", "unload"):
        for start in ("/", "/v1/", "//v1/", "/v1/models/../", "/v1/responses/%2e%2e/", "/v1/%2e/"):
            url = f"http://{LOOPBACK}:{pod.ports.clients}{start}{verb}_lora_adapter"
            async with pod.loader._server._web.post(URL(url, encoded=True), json=body) as answer:
                assert answer.status == 404
    assert (len(pod.server.loads), await pod.ask("v1")) == (1, "v1")


@pytest.mark.parametrize("end", ["finished", "left", "broken"])
async def test_a_stream_is_passed_on_as_it_comes_and_so_is_its_end(pod, end):
    await pod.settle()
    body = {"model": "base", "stream": True}
    async with pod.web.stream("POST", "/v1/chat/completions", json=body) as answer:
        lines = answer.aiter_lines()
        assert await anext(lines) == "first"
        if end == "finished":
            pod.server.goes_on.set()
            assert [line async for line in lines] == ["last"]
        elif end == "broken":
            await pod.server.stop()
            with pytest.raises(httpx.RemoteProtocolError):
                await anext(lines)
            await pod.server.start(pod.ports.server)
    if end == "left":
        async with asyncio.timeout(60):
            await pod.server.was_left.wait()
