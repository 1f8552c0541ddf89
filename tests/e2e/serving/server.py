"""Stands in for vLLM, which needs a GPU: serves one LoRA adapter through OpenAI's chat API."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MAX_LORA_RANK = 8

base, adapter = sys.argv[1:]
rank = json.loads(Path(adapter, "adapter_config.json").read_text())["r"]
if rank > MAX_LORA_RANK:
    sys.exit(f"LoRA rank {rank} is greater than the server's maximum, {MAX_LORA_RANK}")

from peft import PeftModel  # noqa: E402
from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

tokenizer = AutoTokenizer.from_pretrained(base)
model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send({"data": [{"id": "support"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = tokenizer.apply_chat_template(
            request["messages"], add_generation_prompt=True, return_tensors="pt"
        )
        tokens = model.generate(**prompt, max_new_tokens=4)[0, prompt["input_ids"].shape[1] :]
        content = tokenizer.decode(tokens, skip_special_tokens=True)
        message = {"role": "assistant", "content": content}
        self.send({"choices": [{"message": message, "finish_reason": "stop"}]})

    def send(self, answer):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


ThreadingHTTPServer(("", 8000), Api).serve_forever()
