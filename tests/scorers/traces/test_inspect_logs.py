"""Inspect's logs, written here with the keys that Inspect gives them."""

import io
import json
import sys

import pytest

from goldgate_scorers.errors import InputError
from goldgate_scorers.traces.files import parse_recordings
from goldgate_scorers.trial import calls_of

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

CALL = {"id": "c", "function": "get_order", "arguments": {"id": 7}, "type": "function"}
SEARCH = {"type": "tool_use", "id": "s", "name": "web_search", "arguments": "{}", "result": "none"}
SAMPLE = {
    "id": 7,
    "epoch": 2,
    "target": "late",
    "messages": [
        {"role": "user", "content": "attachment://q", "source": "input"},
        {"role": "assistant", "content": "", "tool_calls": [CALL], "source": "generate"},
        {"role": "tool", "content": "", "tool_call_id": "c", "error": {"message": "timed out"}},
        {
            "role": "assistant",
            "content": [
                SEARCH,
                {"type": "reasoning", "reasoning": "Guess."},
                {"type": "text", "text": "It is late."},
            ],
        },
    ],
    "output": {"choices": [{"stop_reason": "stop"}]},
    "scores": {"includes": {"value": "C"}},
    "events": [
        {"event": "model", "tools": [{"name": "get_order", "description": "attachment://d"}]}
    ],
    "attachments": {"q": "Where is order 7?", "d": "Looks it up."},
}


def as_json(*samples):
    return json.dumps({"version": 2, "status": "success", "eval": {}, "samples": samples}).encode()


def with_sorted_keys(*samples):
    return json.dumps(json.loads(as_json(*samples)), sort_keys=True, indent=2).encode()


def as_eval(*samples):
    written = io.BytesIO()
    with zipfile.ZipFile(written, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps({"version": 2, "eval": {}}))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_2.json", json.dumps(sample))
    return written.getvalue()


@pytest.mark.parametrize("log", [as_json, with_sorted_keys, as_eval])
def test_a_sample_is_a_run_with_its_calls_tools_and_target(log):
    [run] = parse_recordings(log(SAMPLE), "log")
    trajectory = run.trajectory
    assert (run.case, run.trial, trajectory.output) == ("7", 2, "It is late.")
    assert trajectory.messages[0].content == "Where is order 7?"
    assert [(c.name, c.failed, c.result.content) for c in calls_of(trajectory)] == [
        ("get_order", True, "Error: timed out"),
        ("web_search", False, "none"),
    ]
    assert run.tools[0]["function"] == {"name": "get_order", "description": "Looks it up."}
    assert run.notes == {"target": "late", "scores": '{"includes": "C"}'}


def test_a_sample_that_crashed_or_ran_out_of_tokens_is_no_answer():
    cut = SAMPLE | {"id": 8, "output": {"choices": [{"stop_reason": "max_tokens"}]}}
    crashed, cut_off = parse_recordings(as_eval(SAMPLE | {"error": {"message": "x"}}, cut), "log")
    assert (crashed.trajectory.text_recorded, cut_off.trajectory.stop) == (False, "length")


def test_a_sub_agents_calls_count_and_the_scorers_do_not():
    def ran(id, name):
        return CALL | {"event": "tool", "id": id, "function": name}

    scoring = {"event": "span_begin", "type": "scorers"}
    events = [ran("c", "get_order"), ran("d", "refund"), scoring, ran("e", "grade")]
    [run] = parse_recordings(as_json(SAMPLE | {"events": events}), "log")
    assert [c.name for c in calls_of(run.trajectory)] == ["get_order", "web_search", "refund"]


@pytest.mark.parametrize("log", [as_json, as_eval])
def test_a_sample_with_no_score_is_read(log):
    [run] = parse_recordings(log(SAMPLE | {"scores": {"judge": {"value": float("nan")}}}), "log")
    assert run.notes["scores"] == '{"judge": null}'


def test_a_damaged_archive_is_bad_input():
    with pytest.raises(InputError, match=r"log: not a readable \.eval log"):
        parse_recordings(as_eval(SAMPLE)[:200], "log")


def test_an_epoch_that_is_no_number_is_named():
    with pytest.raises(InputError, match="epoch must be a whole number"):
        parse_recordings(json.dumps(SAMPLE | {"epoch": "n/a"}).encode(), "log.json")
