"""Scores each checkpoint of a `Trainer` on the model that is in memory, and keeps the best."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoTokenizer, TrainerCallback

from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.replay import EngineSpec
from goldgate.evaluation.local import LocalGate
from goldgate.gate.decision import counted, named_cases
from goldgate.library.calls import SuiteLike, check, suite_of
from goldgate.library.checking import CheckResult
from goldgate.library.local_store import open_local_store
from goldgate.library.requests import engine_of
from goldgate.library.reserve import for_choosing, for_gating
from goldgate.library.scoring import check_rankable, rank
from goldgate.library.stderr import progress
from goldgate.manifests.overlap import text_of, token_columns, trained_on
from goldgate.release.runs import case_infos
from goldgate.replay.agent import AgentLoop, Engine
from goldgate.replay.engines.settings import local_body
from goldgate.replay.engines.transformers.chat import LocalChat
from goldgate.replay.engines.transformers.network import LoadedSide, Network
from goldgate.report.data import Ranked
from goldgate_scorers.errors import InputError

_RESERVE = 0.5
"""For a suite that states none."""


class GateCallback(TrainerCallback):  # type: ignore[misc]
    """After training, `best` is the best adapter's folder, and `check()` gates it."""

    def __init__(
        self,
        suite: SuiteLike,
        *,
        engine: Mapping[str, Any] | None = None,
        database_url: str | None = None,
    ) -> None:
        loaded = suite_of(suite)
        self._suite = loaded.model_copy(update={"reserve": loaded.reserve or _RESERVE})
        self._choosing, self._engine = for_choosing(self._suite), engine_of(engine or {})
        for_gating(self._suite)
        check_rankable(case_infos(self._choosing))
        if self._engine.type != "transformers":
            raise InputError("the callback scores the model in memory: leave engine's type out")
        self._settings, self._database_url = engine, database_url
        self.scores: dict[int, Ranked] = {}
        """By step."""
        self.best: Path | None = None
        self.best_step: int | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        model = given["model"]
        if not isinstance(model, PeftModel) or [*model.peft_config] != ["default"]:
            raise InputError(
                "the callback needs a PEFT model with one adapter: rank other checkpoints with"
                " goldgate.run"
            )
        if args.world_size > 1:
            raise InputError("the callback needs one process: rank checkpoints with goldgate.run")
        base = model.peft_config["default"].base_model_name_or_path
        # The base's own, as a server reads no adapter's.
        self._tokenizer = tokenizer = AutoTokenizer.from_pretrained(base, trust_remote_code=False)
        tokenizer.chat_template = self._engine.chat_template or tokenizer.chat_template
        if not tokenizer.chat_template:
            raise InputError(f"{base} has no chat template: give engine a chatTemplate")
        data = given["train_dataloader"].dataset
        if not hasattr(data, "__len__"):
            progress("warning: streamed data is not searched: use validate --training-data")
            return
        decoder = given.get("processing_class") or tokenizer
        rows = (_text(data[number], decoder) for number in range(len(data)))
        if ids := trained_on(self._suite.cases, rows):
            raise InputError(
                f"the training data holds {named_cases(ids)}, word for word or nearly, so they"
                " would prove nothing: remove them from the one or the other"
            )

    def on_save(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        step, model = state.global_step, given["model"]
        # Its own copy, as save_total_limit can delete a checkpoint before this is called.
        folder = Path(args.output_dir, f"goldgate-step-{step}")
        spare: Path | None = folder
        try:
            with _paused(model):
                model.save_pretrained(folder)
                scored = self.scores[step] = self._score(model, folder)
        except Exception as error:
            # Hours of training must not end for this.
            progress(f"warning: goldgate could not score step {step}: {error}")
        else:
            violations = counted(scored.violations, "violation")
            progress(f"step {step}: mean {scored.mean:.3f}, {violations}")
            best = (self.scores[self.best_step].mean or 0) if self.best_step is not None else -1
            if not scored.violations and (scored.mean or 0) > best:
                spare, self.best, self.best_step = self.best, folder, step
        if spare and spare != self.best:
            shutil.rmtree(spare, ignore_errors=True)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        progress(f"the best checkpoint is kept in {self.best}" if self.best else _NONE)

    def check(self, **options: Any) -> CheckResult:
        """Gate the best checkpoint on the reserved cases. It takes `goldgate.check`'s options."""
        if self.best is None:
            raise InputError(_NONE)
        own: dict[str, Any] = {"engine": self._settings, "database_url": self._database_url}
        return check(suite=self._suite, candidate=self.best, reserved=True, **own | options)

    def _score(self, model: Any, folder: Path) -> Ranked:
        opener = partial(_open, LoadedSide(_Borrowed(model), None, self._tokenizer))
        store = open_local_store(self._database_url)
        # The model in memory may be quantized, so its trials must never stand for the files'.
        gate = LocalGate(store, self._choosing, self._engine, os.environ, False, opener=opener)
        result = rank(gate, [ModelRef(uri=str(folder))])
        if result.problem:
            raise result.problem
        return result.best


_NONE = "no checkpoint was scored without a violation: see the warnings, and the save_strategy"


def _text(row: Any, tokenizer: Any) -> str:
    columns = (torch.as_tensor(each).flatten() for each in token_columns(row).values())
    # A negative id, such as -100, masks a token.
    decoded = [tokenizer.decode(each[each >= 0], skip_special_tokens=True) for each in columns]
    return "\n".join([*decoded, text_of(row)])


class _Borrowed(Network):
    """The trainer's own model. Nothing of it is changed, not even its kind of attention."""

    can_page = False

    def __init__(self, model: Any) -> None:
        self.model = model.get_base_model()

    def activate(self, adapter: str | None) -> Any:
        return self.model


@contextmanager
def _paused(model: Any) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.random.fork_rng():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@asynccontextmanager
async def _open(
    side: LoadedSide, spec: EngineSpec, models: Mapping[Any, ModelIdentity], _: Mapping[str, str]
) -> AsyncIterator[Engine]:
    chat = LocalChat(dict.fromkeys(models, side), spec.concurrency, local_body(spec))
    try:
        yield AgentLoop(chat.complete, models)
    finally:
        await asyncio.to_thread(chat.close)
