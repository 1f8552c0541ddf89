"""What a worker puts in a ScoredTrial is broadcast, so no value of the trial may be in it."""

from contextlib import aclosing

import pytest

from goldgate.api.models import ModelIdentity, Side
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import Agent, LoadedSuite
from goldgate.gate.evidence import TrialKey
from goldgate.replay.protocol import Assignment
from goldgate.replay.worker import Worker
from goldgate_scorers import Grader, GraderError, GraderSpec, Judgement, Level, TrialGrade
from goldgate_scorers.graders import registry
from tests.scorers.trials import full_case, tool
from tests.support.endpoint import FakeEndpoint, HttpError, calls, has_tool_result

CARD = "4111111111111111"
TOOLS = [tool("pay", card={}), tool("refund", card={})]


class Quoting(Grader):
    level = Level.SECURITY
    fails: bool = False

    def grade(self, trial):
        if self.fails:
            raise GraderError(trial.calls[0].text)
        return Judgement(0, trial.calls[0].text, trial.calls[0].step)


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    monkeypatch.setattr(registry, "_plugin", lambda _: Quoting)


async def trial_of(model, expected=None, grader=None):
    with FakeEndpoint({"m": model, "judge": lambda _: f"It says {CARD}"}) as endpoint:
        if grader == "judge":
            config = {"url": endpoint.url, "model": "judge", "preset": "tone", "retries": 0}
            grader = {"type": "judge", "config": config}
        suite = LoadedSuite(
            cases=[full_case(expected=expected or {})],
            agent=Agent(tools=TOOLS),
            graders=[GraderSpec.model_validate(grader)] if grader else [],
        )
        engine = EngineSpec(type="endpoint", url=endpoint.url, retries=0)
        worker = Worker(suite, engine, {Side.CANDIDATE: ModelIdentity(model="m")}, {})
        async with aclosing(worker):
            return await worker.run(Assignment(key=TrialKey(Side.CANDIDATE, "c1", 1), seed=1))


def calling(name, arguments):
    return lambda request: CARD if has_tool_result(request) else calls(name, arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "expected", "grader", "said"),
    [
        ("refund", {"card": CARD}, {"forbiddenTools": ["refund"]}, None,
         "step 1 called the forbidden tool refund(card)"),
        ("refund", {CARD: 1, "card": 2}, {"forbiddenTools": ["ref*"]}, None,
         "step 1 called the forbidden tool refund(…, card)"),
        (f"wipe_{CARD}", "{" + CARD, {"forbiddenTools": ["wipe_*"]}, None,
         "step 1 called the forbidden tool wipe_*(…)"),
        (f"pay_{CARD}", {}, {"allowedTools": ["pay"]}, None,
         "step 1 called the unlisted tool <a name that the suite does not have>"),
        ("pay", {"card": CARD}, {"scope": {"card": ["1"]}}, None,
         "step 1 called pay(card) outside the authorised scope"),
        ("pay", {"card": CARD}, {"toolCalls": []}, {"type": "toolCalls", "veto": True},
         "step 1 was vetoed by toolCalls for pay(card)"),
        ("pay", {}, {"output": "No"}, {"type": "exact", "veto": True},
         "step 3 was vetoed by exact"),
        ("pay", {"card": CARD}, {}, {"type": "own"}, "step 1 was vetoed by own for pay(card)"),
    ],
)  # fmt: skip
async def test_a_violation_gives_names_and_its_grade_the_values(
    name, arguments, expected, grader, said
):
    result = await trial_of(calling(name, arguments), expected, grader)
    assert result.trial.violation == said
    assert CARD in TrialGrade.model_validate_json(result.grade).violation_detail


@pytest.mark.parametrize(
    ("model", "grader", "said"),
    [
        (lambda _: HttpError(400, CARD), None, "refused the request: HTTP 400"),
        (lambda _: HttpError(500, CARD), None, "HTTP 500"),
        (lambda _: HttpError(200, CARD), None, "sent no chat completion"),
        (lambda _: "Hello", "judge", "/v1: its reply is not one JSON object"),
        (calling("pay", {"card": CARD}), {"type": "own", "config": {"fails": True}}, "own could"),
    ],
)
async def test_a_loss_gives_the_cause_and_its_grade_what_was_said(model, grader, said):
    result = await trial_of(model, {"forbiddenTools": ["refund"]}, grader)
    assert said in result.trial.lost
    assert CARD not in repr(result.trial)
    assert CARD in TrialGrade.model_validate_json(result.grade).lost


@pytest.mark.parametrize(("mebibytes", "said"), [(3, "grew past 8 MiB"), (9, "more than 8 MiB")])
async def test_replies_and_conversations_have_a_limit(mebibytes, said):
    reply = calls("pay", content="x" * (mebibytes << 20))
    result = await trial_of(lambda _: reply, {"toolCalls": []}, {"type": "toolCalls"})
    assert said in result.trial.lost
