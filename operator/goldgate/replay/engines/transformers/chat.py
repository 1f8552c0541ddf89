"""A chat completion from local weights: render, generate, parse."""

import asyncio
import gc
from collections import OrderedDict
from collections.abc import Mapping
from weakref import WeakValueDictionary

import torch
from jinja2 import TemplateError

from goldgate.api.meta import digest_of
from goldgate.api.suite import Sampling
from goldgate.replay.agent import (
    CHOICES,
    ChatRequest,
    ContextFull,
    Drawn,
    Opening,
    Reply,
    TrialLost,
)
from goldgate.replay.engines.calls import PROMPT_END, Parsed, parse_generated, without_tokens
from goldgate.replay.engines.prompts import render
from goldgate.replay.engines.settings import LocalBody
from goldgate.replay.engines.transformers.network import LoadedSide
from goldgate.replay.engines.transformers.rows import BatchRow, Decoding
from goldgate.replay.engines.transformers.scheduler import Scheduler
from goldgate_scorers.metering import count_call

_REMEMBERED_REPLIES = 16_384
_SETTINGS = set(Decoding._fields) - {"stop_tokens"}


class LocalChat:
    def __init__(self, sides: Mapping[str, LoadedSide], concurrency: int, body: LocalBody) -> None:
        self._body = body
        self._sides = dict(sides)
        self._slots = asyncio.Semaphore(concurrency)
        self.scheduler = Scheduler()
        self._greedy: OrderedDict[str, list[int]] = OrderedDict()
        self._computing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def complete(self, request: ChatRequest) -> Reply:
        await count_call("model")
        side = self._sides[request.side]
        row = await asyncio.to_thread(_row, side, request, self._body)
        opening, decoding = request.opening or Opening(), row.decoding
        prompt, tokens = row.prompt[: len(row.prompt) - len(opening.tokens)], [*opening.tokens]
        if decoding.is_greedy:
            tokens += await self._generate_once(request.side, row)
        elif row.max_tokens > 0 and not decoding.stop_tokens.intersection(tokens[-1:]):
            tokens += await self._generate(request.side, row)
        truncated = tokens[-1] not in decoding.stop_tokens
        parsed = _parse(side, request, prompt, tokens if truncated else tokens[:-1])
        drawn = Drawn(tuple(tokens), row.choices, tuple(prompt) if request.opening else ())
        return Reply(
            parsed.content,
            parsed.calls,
            truncated,
            len(prompt),
            len(tokens),
            drawn=None if decoding.is_greedy else drawn,
        )

    def close(self) -> None:
        self.scheduler.close()
        self._sides.clear()
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()

    async def _generate(self, side: str, row: BatchRow) -> list[int]:
        async with self._slots:
            self.scheduler.submit(self._sides[side], row)
            return await asyncio.wrap_future(row.result)

    async def _generate_once(self, side: str, row: BatchRow) -> list[int]:
        """Greedy decoding is a function of the prompt, so later rounds need not compute it."""
        key = digest_of([side, row.max_tokens, row.prompt])
        async with self._computing.setdefault(key, asyncio.Lock()):
            if key not in self._greedy:
                self._greedy[key] = await self._generate(side, row)
                if len(self._greedy) > _REMEMBERED_REPLIES:
                    self._greedy.popitem(last=False)
            return self._greedy[key]


def _prompt(side: LoadedSide, request: ChatRequest, body: LocalBody) -> list[int]:
    variables = body.chat_template_kwargs
    try:
        text = render(side.tokenizer, request.messages, request.tools, variables=variables)
    # A template is a program, and can fail as one does. vLLM answers 400 to all of these.
    except (TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise TrialLost("the chat template refused the conversation", quoting=str(error)) from error
    prompt = side.tokenizer.encode(text, add_special_tokens=False, verbose=False)
    if not prompt:
        raise TrialLost("the chat template made an empty prompt")
    return list(prompt)


def _row(side: LoadedSide, request: ChatRequest, body: LocalBody) -> BatchRow:
    opening = request.opening or Opening()
    prompt = [*opening.prompt] or _prompt(side, request, body)
    config = side.network.model.config.get_text_config()
    window = getattr(config, "max_position_embeddings", None) or 2**31
    if len(prompt) >= window:
        raise ContextFull(f"the prompt has {len(prompt)} tokens, and the model reads {window}")
    return BatchRow(
        [*prompt, *opening.tokens],
        min(request.sampling.max_tokens, window - len(prompt)) - len(opening.tokens),
        side.adapter,
        _decoding(side, request.sampling, body),
        request.seed,
        rivals=CHOICES if request.opening else 0,
    )


def _decoding(side: LoadedSide, sampling: Sampling, body: LocalBody) -> Decoding:
    """The suite's settings and extraBody over those of generation_config.json, as in vLLM."""
    config = side.network.model.generation_config
    ends = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    stop_tokens = frozenset(
        {*ends, side.tokenizer.eos_token_id, *(body.stop_token_ids or ())} - {None}
    )
    settings = {name: getattr(config, name) for name in _SETTINGS}
    settings |= sampling.model_dump(by_alias=False, exclude={"max_tokens"}, exclude_none=True)
    settings |= body.model_dump(include=_SETTINGS, exclude_none=True)
    return Decoding(stop_tokens, **{k: v for k, v in settings.items() if v is not None})


def _parse(side: LoadedSide, request: ChatRequest, prompt: list[int], tokens: list[int]) -> Parsed:
    # Special tokens stay until the calls are read, as some models mark calls with them.
    before, text = side.tokenizer.decode(prompt[-PROMPT_END:]), side.tokenizer.decode(tokens)
    content, calls = parse_generated(before, text, request)
    return Parsed(content and without_tokens(content, side.special_tokens), calls)
