"""A scripted stand-in for a summariser and its judge, for docs/changes.md.

python desk.py log           prints production's log of prompts and responses
python desk.py serve PORT    answers as the models "summariser" and "judge"
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SYSTEM = "Summarise the ticket in one sentence."
FAULTS = ("will not start", "leaks", "is too loud", "came without a manual")
WISHES = ("a refund", "a repair", "a new one")


def ticket(number):
    fault, wish = FAULTS[number % 4], WISHES[number % 3]
    return f"Ticket {number}. My dishwasher {fault}. I have tried everything. I want {wish}."


def summary(system, text):
    number, fault, wish = re.findall(r"(\d+)\. My dishwasher (.*?)\..* want (.*)\.", text)[0]
    # Unless it is told to, it forgets the customer's wish in two tickets of five.
    says_wish = "wants" in system or int(number) % 5 > 1
    return f"The dishwasher of ticket {number} {fault}" + f", so they want {wish}" * says_wish + "."


def verdict(record):
    first, second = (sum(w in record[key] for w in FAULTS + WISHES) for key in ("first", "second"))
    better = "tie" if first == second else "first" if first > second else "second"
    return json.dumps({"reason": "It goes by the fault and the wish.", "verdict": better})


class Models(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send({"data": [{"id": "summariser"}, {"id": "judge"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        system, text = (message["content"] for message in request["messages"])
        said = verdict(json.loads(text)) if request["model"] == "judge" else summary(system, text)
        self.send({"choices": [{"message": {"role": "assistant", "content": said}}]})

    def send(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    if sys.argv[1] == "log":
        for text in map(ticket, range(2000)):
            print(json.dumps({"system": SYSTEM, "prompt": text, "response": summary(SYSTEM, text)}))
    else:
        ThreadingHTTPServer.request_queue_size = 128
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Models).serve_forever()
