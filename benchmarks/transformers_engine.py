"""The transformers engine beside batched `generate` and transformers' continuous batching.

    python benchmarks/transformers_engine.py
    python benchmarks/transformers_engine.py --cuda --model hf://ORG/MODEL \\
        --trials 1024 --concurrency 256 --reply-tokens 128

Each runs the same trials on two unmerged LoRA adapters, in the same precision, at temperature 0.7,
and in a process of its own. A prompt is a shared system prompt and a question of about 40 tokens
that no other case has. Loading is not timed.

The other two are given their best case. They take one adapter at a time, in full batches, and read
the system prompt once for each adapter. `generate` gets a smaller batch if one does not fit.
"""

import argparse
import asyncio
import copy
import json
import multiprocessing
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import find_executable_batch_size
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

from goldgate.api.models import ModelIdentity, ModelRef, Side
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent, Sampling
from goldgate.replay.agent import AgentLoop
from goldgate.replay.engines.prompts import render
from goldgate.replay.engines.settings import local_body
from goldgate.replay.engines.transformers.chat import LocalChat
from goldgate.replay.engines.transformers.network import LoadedSide, load_sides
from goldgate.replay.weights.models import files_of, resolve
from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of

SIDES = (Side.CANDIDATE, Side.BASELINE)
TEMPERATURE = 0.7
RULE = "Rule {}: be polite, look the order up before you answer, and never guess a date. "
QUESTIONS = [
    "Order {} has not come. Explain in detail, step by step, what I should do now.",
    "Order {} came a week late and the box was crushed. Write me a long letter of apology.",
    "Order {} was a lamp that does not work. List ten things that I could try, with a reason "
    "for each.",
]


class Work(NamedTuple):
    models: dict[str, ModelIdentity]
    sides: dict[str, LoadedSide]
    agent: Agent
    cases: list[Case]
    concurrency: int

    def prompts(self) -> list[list[int]]:
        tokenizer = self.sides[SIDES[0]].tokenizer
        texts = [render(tokenizer, prompt_of(case, self.agent.system), []) for case in self.cases]
        return list(tokenizer(texts, add_special_tokens=False).input_ids)

    def settings(self) -> Any:
        """As the engine samples: the model's own settings, at this temperature."""
        side = self.sides[SIDES[0]]
        own = side.network.model.generation_config
        return GenerationConfig(
            do_sample=True,
            temperature=TEMPERATURE,
            top_k=own.top_k or 0,
            top_p=own.top_p or 1.0,
            repetition_penalty=own.repetition_penalty or 1.0,
            max_new_tokens=self.agent.sampling.max_tokens,
            eos_token_id=side.tokenizer.eos_token_id,
            pad_token_id=side.tokenizer.eos_token_id,
        )


def engine(work: Work) -> dict[str, float]:
    async def replay() -> dict[str, float]:
        chat = LocalChat(work.sides, work.concurrency, local_body(EngineSpec()))
        loop = AgentLoop(chat.complete, work.models)
        trials = [(side, case, work.agent, int(case.id)) for case in work.cases for side in SIDES]
        done = await asyncio.gather(*(loop.replay(*trial) for trial in trials))
        held = chat.scheduler.bytes_held
        chat.scheduler.close()
        return {"tokens": sum(t.output_tokens or 0 for t in done), "cacheMB": held // 10**6}

    return asyncio.run(replay())


@torch.inference_mode()
def generate(work: Work) -> dict[str, float]:
    prompts, settings = work.prompts(), work.settings()
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*prompts, strict=False))
    shared = [column[0] for column in columns][:-1]
    rests = [prompt[len(shared) :] for prompt in prompts]

    @find_executable_batch_size(starting_batch_size=work.concurrency)
    def one_side(size: int, model: Any) -> tuple[int, int]:
        first = model(torch.tensor([shared], device=model.device), logits_to_keep=1)
        tokens = held = 0
        for start in range(0, len(rests), size):
            batch = rests[start : start + size]
            width = max(map(len, batch))
            rows = [shared + [-1] * (width - len(rest)) + rest for rest in batch]
            given = torch.tensor(rows, device=model.device)
            cache = copy.deepcopy(first.cache)
            cache.batch_repeat_interleave(len(batch))
            mask = (given >= 0).long()
            output = model.generate(given * mask, settings, attention_mask=mask, cache=cache)
            is_end = output[:, given.shape[1] :] == settings.eos_token_id
            tokens += int((is_end.cumsum(1) - is_end.long() == 0).sum())
            held = max(held, sum(each.keys.nbytes + each.values.nbytes for each in cache.layers))
        return tokens, held

    tokens, held = zip(*(one_side(work.sides[side].activate()) for side in SIDES), strict=True)
    return {"tokens": sum(tokens), "cacheMB": max(held) // 10**6}


def continuous(work: Work) -> dict[str, float]:
    prompts, settings, tokens = work.prompts(), work.settings(), 0
    config = {"max_requests_per_batch": work.concurrency}
    if not torch.cuda.is_available():
        # It would take most of the machine's memory, and share no prefix under 256 tokens.
        length = max(map(len, prompts)) + settings.max_new_tokens
        blocks = 2 * work.concurrency * (length // 32 + 1)
        config |= {"page_size": 32, "num_blocks": blocks, "max_batch_tokens": 128}
    for side in SIDES:
        # A cache of one adapter's is of no use to the other.
        with (
            work.sides[side]
            .activate()
            .continuous_batching_context_manager(
                generation_config=settings,
                continuous_batching_config=ContinuousBatchingConfig(**config),
            ) as manager
        ):
            # Only a prefix that has been read is shared.
            manager.add_request(prompts[0], max_new_tokens=1)
            result_of(manager)
            manager.add_requests(prompts, max_new_tokens=settings.max_new_tokens)
            tokens += sum(len(result_of(manager).generated_tokens) for _ in prompts)
    return {"tokens": tokens}


def result_of(manager: Any) -> Any:
    result = manager.get_result(timeout=3600)
    if result is None or result.error:
        raise RuntimeError(result.error if result else "continuous batching stopped")
    return result


CONTENDERS: dict[str, Callable[[Work], dict[str, float]]] = {
    each.__name__: each for each in (engine, generate, continuous)
}


def measure(
    name: str, models: dict[str, ModelIdentity], length: int, options: argparse.Namespace
) -> dict[str, float]:
    sides = load_sides(models, {side: files_of(models[side], {}) for side in SIDES}, "auto")
    tokenizer = sides[SIDES[0]].tokenizer
    rules = tokenizer.encode("".join(map(RULE.format, range(length // 10))), verbose=False)
    agent = Agent(
        system=tokenizer.decode(rules[: length - 40], skip_special_tokens=True),
        sampling=Sampling(temperature=TEMPERATURE, max_tokens=options.reply_tokens),
    )
    numbers = range(options.trials // 2)
    cases = [Case(id=str(n), input=QUESTIONS[n % 3].format(1000 + 37 * n)) for n in numbers]
    work = Work(models, sides, agent, cases, options.concurrency)
    torch.manual_seed(0)
    with gpu_samples() if options.cuda else nullcontext([]) as samples:
        clock, cpu = time.perf_counter(), time.process_time()
        result = CONTENDERS[name](work)
        clock, cpu = time.perf_counter() - clock, time.process_time() - cpu
    result |= {
        "promptTokens": round(statistics.mean(map(len, work.prompts()))),
        "tokensPerSecond": round(result["tokens"] / clock, 1),
        # On a shared machine, this is the figure that other work does not move.
        "tokensPerCpuSecond": round(result["tokens"] / cpu, 1),
        "peakMB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6,
    }
    if options.cuda:
        result["peakGpuMB"] = torch.cuda.max_memory_allocated() // 10**6
        result["gpuUtilisationPercent"] = round(statistics.mean(samples), 1)
    return result


def make_adapters(uri: str, folder: Path) -> dict[str, ModelIdentity]:
    base = resolve(ModelRef(uri=uri), EngineSpec(), {})
    config = LoraConfig(r=8, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(files_of(base, {}).model), config)
    torch.manual_seed(0)
    models: dict[str, ModelIdentity] = {}
    for side in SIDES:
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.01)
        model.save_pretrained(folder / side)
        ref = ModelRef(uri=str(folder / side), base_model=base.uri)
        models[side] = resolve(ref, EngineSpec(), {})
    return models


@contextmanager
def gpu_samples() -> Iterator[list[int]]:
    """The GPU's utilisation five times a second, filled in on leaving."""
    gpu = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
    samples: list[int] = []
    with subprocess.Popen(["nvidia-smi", gpu, *query], stdout=subprocess.PIPE) as monitor:
        try:
            yield samples
        finally:
            monitor.terminate()
        samples.extend(map(int, monitor.communicate()[0].split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="hf://HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--prompt-tokens", type=int, nargs="+", default=[200, 3000])
    parser.add_argument("--reply-tokens", type=int, default=16)
    parser.add_argument("--only", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    parser.add_argument("--cuda", action="store_true", help="need a GPU, and report its use")
    options = parser.parse_args()
    if options.cuda and not torch.cuda.is_available():
        parser.error("--cuda needs a GPU and a CUDA build of torch")

    threads = f"CPU, {torch.get_num_threads()} threads"
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else threads)
    # A forked process would count this one's memory as its own.
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder:
        models = make_adapters(options.model, Path(folder))
        for length in options.prompt_tokens:
            for name in options.only:
                with ProcessPoolExecutor(1, context) as process:
                    run = process.submit(measure, name, models, length, options)
                    outcome = {"error": repr(run.exception())} if run.exception() else run.result()
                print(json.dumps({"name": name} | outcome), flush=True)


if __name__ == "__main__":
    main()
