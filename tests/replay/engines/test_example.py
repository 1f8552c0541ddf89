"""The support example evaluates what its Deployment serves, and the demo trains on that."""

import random

import yaml

from goldgate.replay.engines.calls import parse_calls
from goldgate.replay.engines.prompts import render
from support_demo import EXAMPLES, stage
from support_demo.lessons import conversations
from support_demo.recipe import read_recipe
from tests.replay.engines.helpers import TOOLS


def test_the_deployment_serves_the_rollouts_template_and_base():
    recipe = read_recipe()
    _, template, deployment = yaml.safe_load_all((EXAMPLES / "deployment.yaml").read_bytes())
    assert template["data"] == {"chat.jinja": recipe.template}
    [server] = deployment["spec"]["template"]["spec"]["containers"]
    assert server["args"][:2] == [recipe.base, f"--revision={recipe.revision}"]


def test_the_demo_learns_to_continue_the_very_prompts_that_are_replayed(tiny):
    from support_demo.training import UNLABELLED, encode

    recipe = read_recipe()
    tokenizer, tools = tiny.make_tokenizer(recipe.template), recipe.agent.tools
    messages = conversations("v3", recipe.agent.system, random.Random(0))[0]
    tokens, labels = encode(tokenizer, messages, tools)
    assert tokenizer.decode(tokens).startswith(render(tokenizer, messages[:-1], tools))
    taught = tokenizer.decode([token for token in labels if token != UNLABELLED])
    call, answer, _ = taught.split(tokenizer.eos_token)
    assert parse_calls(call, TOOLS).calls[0].arguments == messages[2].tool_calls[0].arguments
    assert answer == messages[-1].content


def test_adapters_from_another_recipe_are_not_reused(tmp_path):
    assert not stage.are_trained(tmp_path)
    (tmp_path / "recipe").write_text(read_recipe()._replace(template="{{ messages }}").digest)
    assert not stage.are_trained(tmp_path)
    (tmp_path / "recipe").write_text(read_recipe().digest)
    assert stage.are_trained(tmp_path)
