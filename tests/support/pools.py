"""A pool's manifest, and a stand-in for the API by which vLLM and SGLang load adapters."""

import asyncio
from pathlib import Path

from aiohttp import web

from tests.support.cluster import deployment


def pool_deployment(model="acme/base", *, room=8):
    mounts = [{"name": "loaded", "mountPath": "/loaded"}]
    server = {
        "command": ["vllm", "serve", model],
        "args": ["--enable-lora", f"--max-cpu-loras={room}", "--host=127.0.0.1", "--port=8001"],
        "env": [{"name": "VLLM_ALLOW_RUNTIME_LORA_UPDATING", "value": "true"}],
        "volumeMounts": mounts,
    }
    sidecar = {
        "name": "goldgate",
        "image": "goldgate:1",
        "restartPolicy": "Always",
        "command": ["goldgate", "sidecar", "vllm-goldgate", "/loaded"],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 9911}},
        "volumeMounts": [*mounts, {"name": "adapters", "mountPath": "/adapters"}],
    }
    body = deployment("vllm", container=server, replicas=2)
    volumes = [{"name": name, "emptyDir": {}} for name in ("loaded", "adapters")]
    body["spec"]["template"]["spec"] |= {"initContainers": [sidecar], "volumes": volumes}
    return body


class LoraServer:
    """Each adapter answers with the last bytes of its weights."""

    def __init__(self, kind="vllm"):
        self.kind, self.adapters, self.loads = kind, {}, []
        self.goes_on, self.was_left = asyncio.Event(), asyncio.Event()

    async def start(self, port):
        app, root = web.Application(), "/v1" if self.kind == "vllm" else ""
        app.router.add_get("/v1/models", self._models)
        app.router.add_post(f"{root}/load_lora_adapter", self._load)
        app.router.add_post(f"{root}/unload_lora_adapter", self._unload)
        app.router.add_post("/v1/chat/completions", self._chat)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()

    async def stop(self):
        self.adapters = {}
        await self._runner.cleanup()

    async def _models(self, _):
        roots = {"base": "base", **self.adapters}
        cards = [{"id": name, "root": root, "owned_by": self.kind} for name, root in roots.items()]
        return web.json_response({"data": cards})

    async def _load(self, request):
        asked = await request.json()
        self.loads.append(asked["lora_name"])
        if asked["lora_name"] in self.adapters or _says(asked["lora_path"]) == "wide":
            raise web.HTTPBadRequest(text="its rank is too high")
        self.adapters[asked["lora_name"]] = asked["lora_path"]
        return web.Response()

    async def _unload(self, request):
        del self.adapters[(await request.json())["lora_name"]]
        return web.Response()

    async def _chat(self, request):
        asked = await request.json()
        name = asked["model"] if self.kind == "vllm" else asked["model"].partition(":")[2] or "base"
        if name != "base" and name not in self.adapters:
            raise web.HTTPNotFound
        said = "base" if name == "base" else _says(self.adapters[name])
        if not asked.get("stream"):
            return web.Response(text=said)
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first\n")
        try:
            await self.goes_on.wait()
        except asyncio.CancelledError:
            self.was_left.set()
            raise
        await response.write(b"last\n")
        return response


def _says(folder):
    return (
        Path(folder, "adapter_model.safetensors").read_bytes().rpartition(b"}")[2].decode("latin-1")
    )
