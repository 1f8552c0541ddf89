"""The template, extraBody and a third side on the transformers engine."""

import shutil

import pytest

from goldgate.api.models import Side, base_of
from goldgate.api.replay import EngineSpec
from goldgate.replay.agent import TrialLost
from goldgate.replay.engines.transformers.network import load_sides
from goldgate.replay.weights.models import files_of
from tests.replay.engines.helpers import edited, identity, problem
from tests.replay.engines.test_transformers import CASES, agent, generated, outputs
from tests.support.tiny_models import CHATML

pytestmark = pytest.mark.slow

THREE = (Side.CANDIDATE, Side.BASELINE, Side.SERVING)


async def answer(folder, temperature=0, **settings):
    trial = (Side.CANDIDATE, CASES[0], agent(temperature=temperature), 1)
    spec = EngineSpec(dtype="float32", **settings)
    return (await outputs({Side.CANDIDATE: identity(folder)}, [trial], spec))[0]


async def test_a_given_template_and_its_variables_make_the_prompt(base, tmp_path):
    own = shutil.copytree(base, tmp_path / "own")
    (own / "chat_template.jinja").write_text(f"Hush.{CHATML}")
    hushed, variables = await answer(own), {"chat_template_kwargs": {"word": "Hush."}}
    assert hushed != await answer(base)
    assert await answer(base, chat_template=f"Hush.{CHATML}") == hushed
    assert await answer(base, chat_template="{{ word }}" + CHATML, extra_body=variables) == hushed


async def test_an_adapters_template_is_not_read_as_no_server_reads_it(tiny, base, tmp_path):
    bare = shutil.copytree(base, tmp_path / "bare")
    (bare / "chat_template.jinja").unlink()
    adapter = tiny.make_adapter(tmp_path / "adapter", bare)
    tiny.make_tokenizer().save_pretrained(adapter)
    with problem("ModelLoadFailed", "chatTemplate"):
        await answer(adapter)
    assert await answer(adapter, chat_template=CHATML)


@pytest.mark.parametrize("template", ["{{ messages + 1 }}", "{% if messages %}{% endif %}"])
async def test_a_template_that_fails_loses_the_trial(base, template):
    with pytest.raises(TrialLost, match="chat template"):
        await answer(base, chat_template=template)


async def test_sampling_keys_of_extra_body_work(base, tmp_path):
    greedy = await answer(base)
    assert await answer(base, 1) != greedy
    assert await answer(base, 1, extra_body={"top_k": 1}) == greedy
    assert await answer(base, 1, extra_body={"min_p": 1}) == greedy
    penalised = edited(base, tmp_path / "p", "generation_config.json", repetition_penalty=0.2)
    assert await answer(base, extra_body={"repetition_penalty": 0.2}) == await answer(penalised)
    assert await answer(penalised) != greedy
    assert not await answer(base, extra_body={"stop_token_ids": list(range(300))})


@pytest.mark.parametrize("third", ["adapter", "the same", "base", "whole"])
async def test_three_sides_answer_as_each_does_alone(
    tiny, base, adapter, other_adapter, tmp_path, third
):
    serving = {
        "adapter": lambda: identity(tiny.make_adapter(tmp_path / "third", base, seed=3)),
        "the same": lambda: identity(adapter, system="Be brief."),
        "base": lambda: base_of(identity(adapter)),
        "whole": lambda: identity(tiny.make_base(tmp_path / "whole", seed=5)),
    }[third]()
    models = dict(zip(THREE, (identity(adapter), identity(other_adapter), serving), strict=True))
    trials = [(side, case, agent(), 0) for case in CASES[:3] for side in THREE]
    answers = await outputs(models, trials)
    for place, side in enumerate(THREE):
        assert answers[place::3] == list(generated(models[side], trials[place::3]))


def test_the_same_weights_on_two_sides_are_loaded_once(adapter):
    models = dict.fromkeys(THREE, identity(adapter))
    sides = load_sides(models, {side: files_of(models[side], {}) for side in models}, "auto")
    assert len(set(sides.values())) == 1
