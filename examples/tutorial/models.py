"""Three scripted models behind an OpenAI-compatible server, for docs/tutorial.md."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Egypt": "Cairo",
    "Peru": "Lima",
    "Kenya": "Nairobi",
    "Norway": "Oslo",
    "Oman": "Muscat",
    "Ghana": "Accra",
}
KNOWS = {"v1": 6, "v2": 3, "v3": 8}


class Models(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"data": [{"id": name} for name in KNOWS]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        known = list(CAPITALS.items())[: KNOWS[request["model"]]]
        question = request["messages"][-1]["content"]
        answer = next((city for land, city in known if land in question), "I do not know.")
        message = {"role": "assistant", "content": answer}
        self.reply({"choices": [{"message": message, "finish_reason": "stop"}]})

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Models).serve_forever()
