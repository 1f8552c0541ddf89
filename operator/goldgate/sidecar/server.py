"""The API by which vLLM and SGLang list, load and unload adapters."""

from pathlib import Path

import aiohttp

from goldgate.api.reasons import Problem, Reason

_LIST_SECONDS, _LOAD_SECONDS, _UNLOAD_SECONDS = 10, 600, 60


class ModelServer:
    def __init__(self, web: aiohttp.ClientSession, url: str, key: str | None) -> None:
        self._web = web
        self.url = url
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.sglang_base: str | None = None
        """The base model's name, if the server is SGLang."""

    async def models(self) -> dict[str, str]:
        """The path of each, by name."""
        timeout = aiohttp.ClientTimeout(_LIST_SECONDS)
        url = f"{self.url}/v1/models"
        async with self._web.get(url, headers=self._headers, timeout=timeout) as answer:
            if answer.status in (401, 403):
                message = "the server wants a key: give it to the sidecar as GOLDGATE_SERVER_KEY"
                raise Problem(Reason.UNAUTHORIZED, message)
            answer.raise_for_status()
            cards = (await answer.json())["data"]
        self.sglang_base = cards[0]["id"] if cards[0].get("owned_by") == "sglang" else None
        return {each["id"]: each.get("root") or "" for each in cards}

    async def load(self, name: str, folder: Path) -> None:
        await self._post("load", {"lora_name": name, "lora_path": str(folder)}, _LOAD_SECONDS)

    async def unload(self, name: str) -> None:
        await self._post("unload", {"lora_name": name}, _UNLOAD_SECONDS)

    async def _post(self, verb: str, body: dict[str, str], seconds: float) -> None:
        url = f"{self.url}{'' if self.sglang_base else '/v1'}/{verb}_lora_adapter"
        timeout = aiohttp.ClientTimeout(seconds)
        async with self._web.post(url, json=body, headers=self._headers, timeout=timeout) as answer:
            if not answer.ok:
                said = (await answer.text(errors="replace"))[:300]
                message = f"the server refused to {verb} it (HTTP {answer.status}): {said}"
                raise Problem(Reason.ADAPTER_LOAD_FAILED, message)
