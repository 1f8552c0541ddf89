"""`goldgate.check` and `goldgate.run`."""

import subprocess
import sys

import pytest

import goldgate
from tests.support.endpoint import FakeEndpoint
from tests.support.files import save
from tests.support.in_process import goldgate_json
from tests.support.operator import support_models, support_suite
from tests.support.sums import also_right, half_right, right, sums


def test_importing_it_loads_nothing_else():
    code = "import goldgate, sys; print([m for m in sys.modules if m.startswith(('goldg', 'pyd'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['goldgate']\n"


async def test_functions_are_judged_inside_a_running_loop():
    result = goldgate.check(suite=sums(), baseline=right, candidate=also_right)
    assert (str(result.verdict), result.passed, bool(result)) == ("Pass", True, True)
    assert result.model_calls == result.trials > 0
    assert "Pass" in result._repr_markdown_()


def test_a_failed_assert_says_why():
    with pytest.raises(AssertionError, match="Fail"):
        assert goldgate.check(suite=sums(), baseline=right, candidate=half_right)


def test_two_objects_of_one_class_are_two_models():
    class Agent:
        def __init__(self, answer):
            self.answer = answer

        def __call__(self, messages, seed):
            return self.answer(messages)

    result = goldgate.check(suite=sums(), baseline=Agent(right), candidate=Agent(half_right))
    assert result.verdict == "Fail"


def test_a_function_that_raises_is_an_error_that_quotes_it():
    result = goldgate.check(suite=sums(), baseline=right, candidate=lambda messages: {}["lost"])
    assert (result.verdict, result.passed) == ("Error", False)
    assert "KeyError('lost')" in repr(result)


def test_a_function_that_returns_nothing_is_told_what_to_return():
    with pytest.raises(goldgate.Problem, match=r"returned NoneType\. Return the answer"):
        goldgate.run(suite=sums(), models=[lambda messages: None])


def test_run_ranks_and_its_html_keeps_answers_as_text():
    result = goldgate.run(suite=sums(6), models=[half_right, right], trials=1)
    assert [(m.model.partition("@")[0], m.mean) for m in result.models] == [
        ("right", 1),
        ("half_right", 0.5),
    ]
    page = goldgate.run(suite=sums(1), models=[lambda messages: "<img>"])._repr_html_()
    assert "&lt;img&gt;" in page


def test_the_command_and_the_function_agree(folder):
    save(folder / "suite.yaml", support_suite())
    with FakeEndpoint(support_models()) as endpoint:
        given = {"suite": "suite.yaml", "endpoint": endpoint.url}
        given |= {"baseline": "current", "candidate": "good"}
        printed = goldgate_json("check", *(f"--{key}={value}" for key, value in given.items()))
        returned = goldgate.check(**given).to_json()
    assert returned.keys() == printed.keys()
    for key in ("verdict", "models", "totals", "change"):
        assert returned[key] == printed[key]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"baseline": "./v1"}, "wrap the other model in a function"),
        ({"candidate": 3, "baseline": None}, "int is no model"),
        ({"candidate": lambda: "?"}, "must take the messages"),
        ({"policy": {"nois": 0.1}}, "policy: nois: unknown key"),
        ({"suite": {"cases": []}}, "suite: cases"),
        ({"engine": {"concurrency": 0}}, "the engine: concurrency"),
    ],
)
def test_bad_input_names_the_fix(given, said):
    with pytest.raises(goldgate.InputError, match=said):
        goldgate.check(**{"suite": sums(), "baseline": right, "candidate": half_right} | given)
