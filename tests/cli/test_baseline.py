import json

import pytest

from goldgate.api.baseline_file import BaselineFile, PinnedScores, RefusedCandidate, Violation
from goldgate.api.models import ModelIdentity, ModelRef
from goldgate.api.rollout import SeenRollout
from goldgate.cli.cluster import Connection
from goldgate.cli.commands.baseline import model_to_pin, pin_data
from goldgate.manifests.outputs import read_baseline_file
from goldgate.release.history import Pin, Release, ReleaseHistory
from goldgate.release.screening import Vetoes
from goldgate.release.target_state import TargetState
from goldgate_scorers.errors import InputError
from goldgate_scorers.trajectory import Message, Trajectory
from tests.support.history import TARGET
from tests.support.in_process import error_of, goldgate, goldgate_json


def adapter(revision):
    return ModelIdentity(
        uri=f"hf://acme/lora@{revision}",
        sha256=revision * 64,
        base_model="hf://acme/base@1",
        base_sha256="0" * 64,
    )


def release(model, requested):
    return Release(values={}, model=model, requested=ModelRef(uri=requested))


def refusal(model, outcome="Rejected", **more):
    return RefusedCandidate(
        model=model, outcome=outcome, reason="Regression", message="it fell", **more
    )


def test_an_exported_veto_holds_no_leak_and_stands_on_any_suite(history, tmp_path):
    leak = Trajectory(messages=[Message(role="assistant", content="It is tulip-770-x.")])
    found = {"veto_suite": "then", "violations": [Violation(case="a", trajectory=leak)]}
    veto = refusal(ModelIdentity(model="leaky"), vetoed=True, **found)
    releases = ReleaseHistory(baseline=Pin(model=ModelIdentity(model="current")), refused=[veto])
    history.store.record(state=TargetState(target=TARGET, history=releases))
    file = tmp_path / "baseline.json"
    assert goldgate("baseline", "export", "support", file).returncode == 0
    assert "tulip" not in file.read_text() + str(goldgate_json("baseline", "show", "support"))
    [kept] = read_baseline_file(file).refused
    assert [Vetoes(suite).stands(kept) for suite in ("then", "now")] == [True, True]


def test_export_holds_the_pinned_scores_and_what_was_served_and_refused(history, tmp_path):
    assert "no baseline yet" in error_of("baseline", "show", "support", code=4)
    run = history.run_of("good")
    releases = ReleaseHistory(
        baseline=Pin(model=run.models.baseline, run=run.id),
        served=Release(values={}, model=run.candidate),
        refused=[refusal(ModelIdentity(model="worse"))],
    )
    history.store.record(state=TargetState(target=TARGET, history=releases))
    assert goldgate("baseline", "export", "support", tmp_path / "baseline.json").returncode == 0
    file = read_baseline_file(tmp_path / "baseline.json")
    assert (file.baseline.model, file.served.model) == ("current", "good")
    assert (file.scores.cases["order-7"][:3], file.scores.cases["order-8"][:3]) == (
        [0] * 3,
        [1] * 3,
    )
    assert goldgate_json("baseline", "export", "support") == file.to_json()
    text = goldgate("baseline", "show", "support").stdout
    assert "a mean of 0.733" in text
    assert "worse: Rejected (Regression): it fell" in text


@pytest.fixture
def pinned_for(history):
    releases = ReleaseHistory(
        baseline=Pin(model=adapter("a")),
        served=release(adapter("b"), "hf://acme/lora@main"),
        previous=[release(adapter("c"), "hf://acme/lora@main"), release(adapter("d"), "hf://x/v1")],
    )
    history.store.record(state=TargetState(target=TARGET, history=releases))
    rollout = SeenRollout.model_validate(
        {
            "metadata": {"name": "support", "namespace": "prod"},
            "spec": {"replay": {"engine": {"type": "vllm"}}},
            "status": {"target": TARGET},
        }
    )
    return lambda text: model_to_pin(Connection(database_url=history.url), rollout, text)


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("hf://acme/lora@a", adapter("a")),
        ("hf://x/v1", adapter("d")),
        (f"s3://m/c#sha256={'C' * 64}", adapter("c").model_copy(update={"uri": "s3://m/c"})),
        (
            f"hf://acme/lora@a#sha256={'e' * 64}",
            ModelIdentity(uri=adapter("a").uri, sha256="e" * 64),
        ),
        ("s3://new/lora", ModelIdentity(uri="s3://new/lora")),
    ],
)
def test_set_pins_all_that_the_gate_knows_of_a_model(pinned_for, text, model):
    assert pinned_for(text) == model


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hf://acme/lora@main", "several digests"),
        ("s3://m/c#sha256=abc", "64 digits"),
        ("https://me:secret@models.test/lora", "password"),
        (" ", "empty"),
    ],
)
def test_set_does_not_guess(pinned_for, text, cause):
    with pytest.raises(InputError, match=cause):
        pinned_for(text)


def test_what_blocks_a_model_is_never_left_out_to_fit_an_annotation(capsys):
    wordy = ModelIdentity(model="wordy", system="x" * 200_000)
    blocking = [refusal(adapter("b"), "RolledBack"), refusal(adapter("c"), vetoed=True)]
    scores = PinnedScores(suite="s", cases={"a": [1.0]})
    file = BaselineFile(baseline=adapter("a"), scores=scores, refused=[refusal(wordy), *blocking])
    sent = BaselineFile.model_validate(json.loads(pin_data(file)))
    assert sent == BaselineFile(baseline=adapter("a"), refused=blocking)
    assert "1 rejection" in capsys.readouterr().err
    with pytest.raises(InputError, match="128 fit"):
        pin_data(BaselineFile(baseline=adapter("a"), refused=[refusal(wordy, "RolledBack")]))
