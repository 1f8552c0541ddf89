"""Stands in for `vllm serve`: real LoRA adapters, loaded and unloaded through vLLM's API."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

MAX_LORA_RANK = 8

base = sys.argv[2]
tokenizer, models, paths = AutoTokenizer.from_pretrained(base), {}, {"base": base}
# transformers changes global state while it builds a model.
one_at_a_time = threading.Lock()


def load(name, path):
    if json.loads(Path(path, "adapter_config.json").read_text())["r"] > MAX_LORA_RANK:
        return 400, f"the rank is greater than {MAX_LORA_RANK}"
    models[name] = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), path)
    paths[name] = path
    return 200, "loaded"


def chat(name, messages):
    if name not in models:
        return 404, {"error": {"message": f"The model `{name}` does not exist."}}
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    tokens = models[name].generate(**prompt, max_new_tokens=4)[0, prompt["input_ids"].shape[1] :]
    message = {"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)}
    return 200, {"model": name, "choices": [{"message": message, "finish_reason": "stop"}]}


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": name, "root": path} for name, path in dict(paths).items()]})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with one_at_a_time:
            if self.path == "/v1/load_lora_adapter":
                self.send(*load(asked["lora_name"], asked["lora_path"]))
            elif self.path == "/v1/unload_lora_adapter":
                del models[asked["lora_name"]], paths[asked["lora_name"]]
                self.send(200, "unloaded")
            else:
                self.send(*chat(asked["model"], asked["messages"]))

    def send(self, status, answer):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


port = next(word for word in sys.argv if word.startswith("--port=")).partition("=")[2]
host = next(word for word in sys.argv if word.startswith("--host=")).partition("=")[2]
ThreadingHTTPServer((host, int(port)), Api).serve_forever()
