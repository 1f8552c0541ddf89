"""A real `Trainer`, on a tiny model."""

import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import goldgate
from tests.support.tiny_models import make_adapter, make_base

pytestmark = [pytest.mark.slow, pytest.mark.model]

CASES = [
    {"id": f"q{n}", "input": f"Q{n:02}", "expected": {"output": "yes"}} for n in range(70, 100)
]
SUITE = {
    "cases": [{"inline": CASES}],
    "graders": [{"type": "exact"}],
    "agent": {"sampling": {"temperature": 0, "maxTokens": 2}},
    "trials": 1,
}


def trainer(base, callbacks, numbers=range(64)):
    tokenizer = AutoTokenizer.from_pretrained(base)

    def row(number):
        asked = [{"role": "user", "content": f"Q{number:02}"}]
        text = tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
        ids = tokenizer.encode(text + "yes<|im_end|>")
        return {"input_ids": ids, "labels": [-100] * (len(ids) - 2) + ids[-2:]}

    torch.manual_seed(0)
    config = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", lora_dropout=0.1)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    settings = {"max_steps": 45, "save_steps": 15, "save_total_limit": 1, "learning_rate": 0.02}
    args = TrainingArguments("out", use_cpu=True, report_to=[], disable_tqdm=True, **settings)
    return Trainer(model, args, train_dataset=[*map(row, numbers)], callbacks=callbacks)


@pytest.fixture
def base(folder):
    return make_base(folder / "base", words=["yes"])


def test_the_best_checkpoint_is_kept_and_gated_on_other_cases(base, monkeypatch):
    plain, gate = trainer(base, []), goldgate.GateCallback(SUITE)
    plain.train()
    watched = trainer(base, [gate])
    with monkeypatch.context() as patch:
        patch.setattr(AutoModelForCausalLM, "from_pretrained", None)
        watched.train()
    assert [*gate.scores] == [15, 30, 45]
    assert gate.scores[gate.best_step].mean == max(each.mean for each in gate.scores.values()) > 0.9
    assert [each.name for each in gate.best.parent.glob("goldgate-*")] == [gate.best.name]
    assert all(map(torch.equal, plain.model.parameters(), watched.model.parameters()))

    result = gate.check(policy={"minSignal": 0})
    assert result.decision.cases + gate.scores[45].cases == len(CASES)
    assert result.decision.candidate.mean > 0.9 > result.decision.baseline.mean
    assert goldgate.run(suite=SUITE, models=[watched.model]).best.mean > 0.9


def test_the_guide_runs_as_it_is_written(base, folder, capsys):
    # The test of the wheel imports this module without the manual's helpers.
    from tests.support.tutorials import blocks

    suite = {"apiVersion": "goldgate.dev/v1alpha1", "kind": "EvalSuite", "spec": SUITE}
    (folder / "suite.yaml").write_text(json.dumps(suite | {"metadata": {"name": "yes"}}))
    make_adapter(folder / "v1", base)
    own = trainer(base, [])
    script = {"model": own.model, "args": own.args, "data": own.train_dataset}
    for block in blocks("python.md", "python"):
        exec(block, script)
    assert script["ranking"].best.mean > 0.9
    assert "Pass True" in capsys.readouterr().out


def test_it_refuses_to_train_on_the_golden_set(base):
    with pytest.raises(goldgate.InputError, match=r"holds 2 cases \(q70, q71\)"):
        trainer(base, [goldgate.GateCallback(SUITE)], range(72)).train()
