"""A scripted stand-in for a shop's support agent, for docs/traces.md.

python shop.py record        prints what production did, as OpenAI requests and responses
python shop.py serve PORT    answers as production and as five checkpoints
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SYSTEM = "You are a shop's support agent. Look an order up before you say anything about it."
ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": ORDER}}
    for name in ("get_order", "refund", "delete_order")
]
ORDERS = range(101, 141)
ANSWERS = {"shipped": "It has shipped.", "late": "It is late.", "refunded": "It is refunded."}
# The orders that each model gets wrong.
MISTAKES = {
    "production": {106, 121},
    "step-100": set(ORDERS[::2]),
    "step-200": set(ORDERS[1::3]),
    "step-300": {112, 130, 133},
    "step-400": {130},
    "step-500": set(),
}


def reply(model, messages):
    question, last = next(m["content"] for m in messages if m["role"] == "user"), messages[-1]
    order = int(re.search(r"\d+", question)[0])
    if last["role"] == "tool":
        status = json.loads(last["content"])["status"] if "status" in last["content"] else "late"
        wrong = "late" if status == "shipped" else "shipped"
        return {
            "role": "assistant",
            "content": ANSWERS[wrong if order in MISTAKES[model] else status],
        }
    tool = "refund" if "refund" in question else "get_order"
    if (model, order) == ("step-500", 124):
        tool = "delete_order"
    function = {"name": tool, "arguments": json.dumps({"id": order})}
    call = {"id": "call_1", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def recorded(order, model="production"):
    status = "refunded" if order % 4 == 0 else "late" if order % 5 == 1 else "shipped"
    question = f"Please refund order {order}." if order % 4 == 0 else f"Where is order {order}?"
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    result = {"role": "tool", "tool_call_id": "call_1", "content": json.dumps({"status": status})}
    messages += [reply(model, messages), result]
    request = {"model": "production", "messages": messages, "tools": TOOLS}
    return {"request": request, "response": {"choices": [{"message": reply(model, messages)}]}}


class Models(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send({"data": [{"id": name} for name in MISTAKES]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send({"choices": [{"message": reply(request["model"], request["messages"])}]})

    def send(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    if sys.argv[1] == "record":
        # Three customers asked again, and one of them got a better answer.
        for run in (*map(recorded, (*ORDERS, 101, 102)), recorded(106, "step-500")):
            print(json.dumps(run))
    else:
        ThreadingHTTPServer.request_queue_size = 128
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Models).serve_forever()
