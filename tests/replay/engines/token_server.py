"""Stands in for vLLM's token-level API, with a model whose probabilities are written out.

A model is a function of the conversation so far, as text, and of the tokens of the reply so far.
It gives each next token's probability. END ends a reply.
"""

import json
import math
from random import Random

from aiohttp import web

from goldgate.replay.engines.calls import parse_calls
from tests.support.endpoint import FakeEndpoint

END = "<|end|>"


def among(*replies):
    """A model of whole replies, each a probability and then its tokens."""

    def model(conversation, said):
        chances = {}
        for chance, *tokens in replies:
            if (*tokens, END)[: len(said)] == said:
                token = (*tokens, END)[len(said)]
                chances[token] = chances.get(token, 0) + chance
        return {token: chance / sum(chances.values()) for token, chance in chances.items()}

    return model


class TokenServer(FakeEndpoint):
    def __init__(self, model, *, greedy=False):
        super().__init__({"m": model})
        self.greedy, self.tokens_written = greedy, 0
        self._texts = [END]

    def routes(self):
        handlers = {"/v1/chat/completions": self._chat, "/v1/completions": self._go_on}
        handlers["/detokenize"] = self._detokenize
        return [web.post(path, handler) for path, handler in handlers.items()]

    def _id(self, text):
        if text not in self._texts:
            self._texts.append(text)
        return self._texts.index(text)

    def _draw(self, body, conversation, said, rivals):
        chance, places = Random(body.get("seed")), []
        while len(places) < body["max_tokens"] and END not in said:
            chances = self.models["m"](conversation, said)
            [token] = chance.choices([*chances], chances.values())
            top = sorted(chances, key=chances.get, reverse=True)[:rivals]
            logs = {f"token_id:{self._id(t)}": math.log(chances[t]) for t in (token, *top)}
            places.append((f"token_id:{self._id(token)}", logs))
            said += (token,)
        self.tokens_written += len(places)
        return said, places, "stop" if END in said else "length"

    async def _chat(self, request):
        body = await request.json()
        conversation = json.dumps(body["messages"])
        said, places, ending = self._draw(body, conversation, (), body.get("top_logprobs", 0))
        content, calls = parse_calls("".join(said).removesuffix(END), body.get("tools", []))
        functions = [{"name": call.name, "arguments": call.arguments} for call in calls]
        message = {"content": content, "tool_calls": [{"function": f} for f in functions]}
        content = [
            {"token": token, "logprob": logs[token]}
            | {"top_logprobs": [{"token": t, "logprob": each} for t, each in logs.items()]}
            for token, logs in places
        ]
        logprobs = {"content": content} if body.get("logprobs") else None
        return web.json_response(
            {
                "choices": [{"message": message, "finish_reason": ending, "logprobs": logprobs}],
                "usage": {"prompt_tokens": 1, "completion_tokens": len(places)},
                "prompt_token_ids": [self._id(conversation)],
            }
        )

    async def _go_on(self, request):
        body = await request.json()
        if only := body.get("allowed_token_ids"):
            choice = {"finish_reason": "stop" if self._texts[only[0]] == END else "length"}
        elif isinstance(body["prompt"], str):
            # Greedy decoding ignores top_k.
            choice = {"logprobs": {"top_logprobs": [{"a": 0, "b": -3 if self.greedy else -9999}]}}
        else:
            conversation, *said = (self._texts[id] for id in body["prompt"])
            _, places, ending = self._draw(body, conversation, tuple(said), body["logprobs"])
            tokens, tops = zip(*places, strict=True)
            choice = {"finish_reason": ending, "logprobs": {"tokens": tokens, "top_logprobs": tops}}
        return web.json_response({"choices": [choice]})

    async def _detokenize(self, request):
        ids = (await request.json())["tokens"]
        return web.json_response({"prompt": "".join(self._texts[id] for id in ids)})
