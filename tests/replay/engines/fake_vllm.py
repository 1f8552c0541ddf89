"""Stands in for `vllm serve`, which needs a GPU. It keeps to vLLM's flags and refusals, and its
models answer with the path they were loaded from."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from aiohttp import web

from tests.support.endpoint import FakeEndpoint, HttpError, question

parser = argparse.ArgumentParser()
parser.add_argument("--version", action="version", version=os.environ.get("FAKE_VLLM", "0.35.0"))
parser.add_argument("command", choices=["serve"])
parser.add_argument("model")
for flag in ("--served-model-name", "--host", "--dtype", "--tool-call-parser", "--chat-template"):
    parser.add_argument(flag)
parser.add_argument("--port", type=int)
parser.add_argument("--logprobs-mode", choices=["raw_logprobs", "processed_logprobs"])
parser.add_argument("--max-logprobs", type=int)
parser.add_argument("--gpu-memory-utilization", type=float)
parser.add_argument("--enable-lora", action="store_true")
parser.add_argument("--enable-auto-tool-choice", action="store_true")
parser.add_argument("--lora-modules", nargs="+", type=json.loads, default=[])
parser.add_argument("--max-cpu-loras", type=int)
parser.add_argument("--max-loras", type=int, default=1)
parser.add_argument("--max-lora-rank", type=int, default=16, choices=[1, 8, 16, 32, 64, 128, 256])
options = parser.parse_args()
configs = {
    module["name"]: json.loads(Path(module["path"], "adapter_config.json").read_text())
    for module in options.lora_modules
}


class FakeVllm(FakeEndpoint):
    def routes(self):
        return [*super().routes(), web.post("/v1/completions", self.log_probabilities)]

    async def log_probabilities(self, request):
        config = configs.get((await request.json())["model"], {})
        logprobs = {"top_logprobs": [{"Yes": -1 - config.get("lora_alpha", 0)}]}
        return web.json_response({"choices": [{"logprobs": logprobs}]})


def model_at(path):
    def reply(request):
        if question(request) == "crash":
            print("torch.OutOfMemoryError: CUDA out of memory", flush=True)
            os._exit(1)
        if "tools" in request and not options.enable_auto_tool_choice:
            return HttpError(400, '"auto" tool choice requires --enable-auto-tool-choice')
        if question(request) == "template":
            return Path(options.chat_template).read_text(encoding="utf-8")
        return path

    return reply


# Like vLLM's engine core, this holds the GPU and does not end with its parent.
core = subprocess.Popen(["sleep", "120"])
record = {**vars(options), "pids": [os.getpid(), core.pid]}
with Path(os.environ["FAKE_VLLM_STARTS"]).open("a") as starts:
    print(json.dumps(record), file=starts)
for config in configs.values():
    if config["r"] > options.max_lora_rank or config["use_dora"] or not options.enable_lora:
        sys.exit("ValueError: this LoRA adapter is not supported")
time.sleep(float(os.environ.get("FAKE_VLLM_LOADING_SECONDS", 0)))
paths = {options.served_model_name: options.model}
paths |= {module["name"]: module["path"] for module in options.lora_modules}
models = {name: model_at(path) for name, path in paths.items()}
FakeVllm(models, api_key=os.environ["VLLM_API_KEY"], port=options.port).start()
time.sleep(120)
