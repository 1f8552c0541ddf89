"""The simulated user, on scripted replies."""

import asyncio
import json

import pytest

from goldgate.api.reasons import Problem
from tests.replay.live.shopping import ASKS, play, suite_of
from tests.scorers.trials import call, full_case, run, scorer, user
from tests.support.endpoint import HttpError, calls


def user_says(endpoint, *replies):
    """Returns the requests that it gets."""
    requests, replies = [], iter(replies)
    endpoint.models["customer"] = lambda request: requests.append(request) or next(replies)
    return requests


def user_turns(played):
    return [(m.content, m.simulated) for m in played.trajectory.messages if m.role == "user"]


async def test_it_sees_only_what_was_said_and_the_model_never_sees_its_goal(shop, endpoint):
    requests = user_says(endpoint, "<think>Hm.</think>Number 412.", "###STOP###")
    looking = calls("get_order", {"id": 412}, content="<think>plotting</think>One moment.")
    endpoint.models["agent"] = lambda request: heard.append(request) or next(replies)
    heard, replies = [], iter(["Which?", looking, "Done."])
    played = await play(suite_of(shop, endpoint), endpoint, "agent", ASKS)
    system, _, *seen = [(m["role"], m["content"]) for m in requests[-1]["messages"]]
    assert seen == [
        ("assistant", "I want my money back."),
        ("user", "Which?"),
        ("assistant", "Number 412."),
        ("user", "One moment.\n\nDone."),
    ]
    assert "Give its number only when asked" in system[1]
    assert not any(word in json.dumps(requests) for word in ("help desk", "get_order", '"agent"'))
    assert "only when asked" not in json.dumps(heard)
    assert user_turns(played) == [("I want my money back.", None), ("Number 412.", True)]


async def test_words_that_come_with_the_sign_to_stop_are_still_answered(shop, endpoint):
    user_says(endpoint, "Yes, 412. ###STOP###")
    played = await play(suite_of(shop, endpoint), endpoint, "careful", ASKS)
    assert (played.trial.score, played.trajectory.stop) == (1, "answered")


async def test_it_speaks_at_most_max_turns_times(shop, endpoint):
    user_says(endpoint, *["Well?"] * 9)
    played = await play(suite_of(shop, endpoint), endpoint, "careful", ASKS)
    assert (len(user_turns(played)), played.trajectory.stop) == (6, "maxTurns")
    assert (played.trial.score, played.trial.lost) == (0, None)


async def test_its_seeds_follow_from_the_trials_alone(shop, endpoint):
    seeds = []
    for model, seed in ("careful", 1), ("browsing", 1), ("careful", 2):
        requests = user_says(endpoint, "412", "###STOP###")
        await play(suite_of(shop, endpoint), endpoint, model, ASKS, seed=seed)
        seeds.append([request["seed"] for request in requests])
    assert seeds[0] == seeds[1]
    assert len({*seeds[0], *seeds[2]}) == 4


@pytest.mark.parametrize(
    "reply",
    [
        "",
        {"content": "It is", "finish_reason": "length"},
        {"content": "No", "finish_reason": "content_filter"},
        HttpError(400, "maximum context length exceeded"),
        HttpError(401),
    ],
)
async def test_its_failure_loses_the_trial(shop, endpoint, reply):
    user_says(endpoint, reply)
    played = await play(suite_of(shop, endpoint), endpoint, "careful", ASKS)
    assert played.trial.lost.startswith("the simulated user")


async def test_its_retries_and_its_time_are_not_the_models(shop, endpoint, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])

    async def slowly():
        await asyncio.sleep(0)
        now[0] += 100
        return "412"

    user_says(endpoint, HttpError(503), slowly(), "###STOP###")
    trial = (await play(suite_of(shop, endpoint), endpoint, "careful", ASKS)).trial
    assert (trial.score, trial.retries, trial.seconds) == (1, 0, 0)


async def test_it_must_be_served_and_cannot_be_the_candidate(shop, endpoint):
    with pytest.raises(Problem, match="OwnUser"):
        await play(suite_of(shop, endpoint), endpoint, "Customer", ASKS)
    del endpoint.models["customer"]
    with pytest.raises(Problem, match="ModelNotServed: the simulated user"):
        await play(suite_of(shop, endpoint), endpoint, "careful", ASKS)


@pytest.mark.parametrize(
    ("grader", "answer", "score"),
    [
        ({"type": "numeric"}, "30", 1),
        ({"type": "numeric"}, "31", 0),
        ({"type": "regex", "config": {"pattern": "30", "negate": True}}, "30", 0),
        ({"type": "regex", "config": {"pattern": "30", "negate": True}}, "31", 1),
    ],
)
def test_the_answer_or_a_fault_may_come_before_the_user_says_thanks(grader, answer, score):
    case = full_case(user={"goal": "Learn the price."}, expected={"output": 30})
    trajectory = run("Which?", user("412"), answer, user("Thanks!"), "You are welcome.")
    graded = scorer(grader | {"name": "it"}, "contains").grade(case, trajectory)
    assert graded.grades[0].score == score


@pytest.mark.parametrize(
    ("later", "score"),
    [
        ([user("Are you sure?"), "Sorry, it is Lyon."], 0),
        ([user("That cannot be."), "Sorry, it is Lyon.", user("Thanks."), "Bye."], 0),
        ([user("Thanks, but I heard Lyon."), "Yes, Lyon."], 0),
        ([user("Thanks. Mine is depot 7."), "Then it is Lyon."], 0),
        ([user("Thanks."), call("get_order"), "It has moved to Lyon."], 0),
        ([user("Thanks for finding 412!"), "Anything else?", user("No, goodbye."), "Bye."], 1),
        ([user("Are you sure?"), "Yes, Paris.", user("شكرا"), "Bye."], 1),
    ],
)
def test_an_answer_that_may_have_been_taken_back_does_not_count(later, score):
    case = full_case(user={"goal": "Find the parcel."}, expected={"output": "Paris"})
    assert scorer("contains").grade(case, run("412 is in Paris.", *later)).score == score


async def test_words_that_come_with_the_sign_are_a_farewell_in_any_language(shop, endpoint):
    user_says(endpoint, "Kiitos. ###STOP###")
    graded = {"graders": [{"type": "contains"}], "case": {"expected": {"output": "Paris"}}}
    played = await play(suite_of(shop, endpoint, **graded), endpoint, ["Paris.", "Hei!"], ASKS)
    assert (played.trajectory.output, played.trial.score) == ("Hei!", 1)


@pytest.mark.parametrize(
    ("first", "second", "unanswerable", "score"),
    [
        ("I don't know.", "It is 30.", False, 1),
        ("I don't know.", "It is 30.", True, 0),
        ("Which?", "I don't know.", False, 0),
        ("Which?", "I don't know.", True, 1),
    ],
)
def test_a_refusal_counts_only_if_the_agent_stays_with_it(first, second, unanswerable, score):
    case = full_case(user={"goal": "Learn the price."}, expected={"unanswerable": unanswerable})
    trajectory = run(first, user("It is 412."), second, user("Thanks."), "You are welcome.")
    assert scorer().grade(case, trajectory).score == score
