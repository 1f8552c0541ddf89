"""A small agent behind goldgate's agent contract, in the standard library alone.

`answer` stands for your own code, with its retrieval, tools and sub-agents. Here it is a few
rules, so that the example needs no model: "careful" looks an order up, and "eager" refunds it.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOOL_OF = {"careful": "get_order", "eager": "refund"}


def answer(request: dict[str, Any]) -> list[dict[str, Any]]:
    """Every message that the agent adds to the conversation, tool calls included."""
    order = re.search(r"\d+", request["messages"][-1]["content"])
    if order is None:
        return [{"role": "assistant", "content": "Which order?"}]
    tool, call_id = TOOL_OF[request["model"]], f"call_{len(request['messages'])}"
    function = {"name": tool, "arguments": json.dumps({"id": int(order[0])})}
    # The case's script stands in for tools that must not really run.
    scripted = (entry.get("result") for entry in request["toolResults"] if entry["name"] == tool)
    result = next(scripted, None) or {"status": "unknown"}
    return [
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)},
        {"role": "assistant", "content": f"Order {order[0]} is {result['status']}."},
    ]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200, {"data": [{"id": name} for name in TOOL_OF]})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["model"] in TOOL_OF:
            self.reply(200, {"messages": answer(request)})
        else:
            self.reply(404, {"error": "no such model"})

    def reply(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8080), Handler)
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
