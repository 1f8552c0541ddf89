"""A scripted judge, and a suite of small talk for it to grade."""

import json
import re

from tests.support.endpoint import question

RUBRIC = "The assistant is polite."


def verdict(passed, reason="scripted"):
    return json.dumps({"reason": reason, "verdict": "pass" if passed else "fail"})


def likes_politeness(request):
    return verdict("Gladly" in question(request))


def talker(*, rude=()):
    """Polite about every order but those in `rude`."""

    def reply(request):
        order = int(re.search(r"\d+", question(request))[0])
        return f"Go away, {order}." if order in rude else f"Gladly: {order} has shipped."

    return reply


def small_talk(count=40):
    return [
        {"id": f"order-{n}", "capability": ("orders", "returns")[n % 2], "input": f"Order {n}?"}
        for n in range(count)
    ]


def judge_grader(url, **config):
    config = {"url": url, "model": "judge", "rubric": RUBRIC, "retries": 0, **config}
    return {"type": "judge", "name": "polite", "config": config}
