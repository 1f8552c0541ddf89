"""The real decisions' audit rows, from a real store to servers on loopback. Slack has not run."""

import asyncio
import itertools
import json
import logging
import re
import sqlite3
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from goldgate.api.reasons import Problem
from goldgate.cli.commands.operator import read_settings
from goldgate.controller.notifications import (
    DeliveryLimits,
    Notification,
    Notifier,
    StuckRollouts,
    notification_for,
    slack_message,
)
from goldgate.controller.settings import Event, Settings
from goldgate.release.audit import AuditEntry, ChainHead, chain
from goldgate.store.store import Store
from goldgate_scorers.errors import InputError
from tests.support.endpoint import HttpError
from tests.support.webhook import HANG, SECRET, Webhook
from tests.support.world import World, promoted

PAGE = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
DOCS = PAGE.partition("## Notifications")[2].partition("## Metrics")[0]
QUICK = DeliveryLimits(waits=(0.001, 0.002))


def told(world):
    """What has been worth saying since the last call. Each run is read as it is by now."""
    rows = [chain(entry, ChainHead(), "2030-01-01T00:00:00Z") for entry in world.audit]
    world.audit.clear()
    said = (notification_for(r, world.runs.get(r.run), world.settings.max_attempts) for r in rows)
    return [each.event for each in said if each]


class TestEvents:
    @pytest.mark.parametrize(
        ("model", "policy", "events"),
        [
            ("better-1", {}, ["Passed", "Promoted"]),
            ("better-1", {"mode": "DryRun", "approval": "Always"}, ["Passed"]),
            ("better-1", {"approval": "Always"}, ["AwaitingApproval"]),
            ("same-0", {"approval": "Always"}, ["Passed"]),
            ("worse-1", {}, ["Rejected"]),
            ("unclear-1", {}, ["Inconclusive"]),
            ("unclear-1", {"approval": "OnInconclusive"}, ["AwaitingApproval"]),
        ],
    )
    def test_a_release(self, model, policy, events):
        world = World(**policy)
        world.release(model)
        assert told(world) == events

    def test_a_row_means_the_same_when_it_is_read_late(self):
        world = World(approval="Always")
        world.release("better-1")
        world.ask("approve")
        world.settle()
        assert told(world) == ["AwaitingApproval", "Promoted"]

    def test_twelve_errors_are_two_notifications(self):
        world = World()
        world.propose("better-1")
        while world.reconcile() and not world.condition("Stalled"):
            world.jobs.clear()
            world.wait(hours=1)
        assert len(world.rows("Decide")) == 12
        assert told(world) == ["Retrying", "Error"]

    def test_a_rollback_and_the_blocked_candidate_coming_back(self):
        world = promoted("better-1")
        told(world)
        world.propose("better-2")
        world.until("Promoting")
        world.roll_out(fails=True)
        world.settle()
        assert told(world) == ["Passed", "RolledBack"]
        world.release("better-1")
        told(world)
        world.release("better-2")
        assert told(world) == ["Rejected"]

    def test_a_pass_that_cannot_be_served_is_an_error(self):
        world = World()
        world.container["args"][1] = "acme/another-base"
        world.release("better-1")
        assert told(world) == ["Error"]

    def test_what_is_serving(self):
        world = World(initial="reckless-0")
        world.release("reckless-0")
        assert told(world) == ["ServingFailsSuite"]
        world.set_value("by-hand")
        world.settle()
        assert told(world) == ["ServingChanged"]

    def test_drift_is_told_when_it_begins_and_when_it_ends(self):
        world = World(weights=False)
        world.edit(drift={"schedule": "0 3 * * 1"})
        world.release("better-1")
        for world.live in (None, "worse", "worse", None):
            world.wait(days=7)
            world.settle()
        assert told(world) == ["Passed", "Promoted", "Drifted", "DriftCleared"]

    def test_a_rollout_that_stays_stuck_is_told_of_once(self):
        world, stuck = World(), StuckRollouts()

        def after(minutes):
            world.wait(minutes=minutes)
            body = {"metadata": world.metadata, "status": world.reconcile()}
            return [each.reason for each in stuck.newly_stuck([body], world.now)]

        world.propose("better-1")
        world.missing, world.why_missing = "suite", "SuiteNotFound"
        assert [after(0), after(4), after(1), after(60)] == [[], [], ["SuiteNotFound"], []]
        world.missing = None
        world.fill_the_queue(10)
        assert [after(0), after(60), world.status["reason"]] == [[], [], "Queued"]
        world.edit(suspend=True)
        assert [after(0), after(60), world.status["reason"]] == [[], [], "Suspended"]


def notification(**fields):
    about = {"id": "1", "time": datetime.now(UTC).isoformat(), "namespace": "team"}
    what = {"rollout": "support", "event": "Rejected", "reason": "Regression", "message": "m"}
    return Notification(**about | what | fields)


class TestWording:
    def test_the_documented_body_and_events_are_the_real_ones(self):
        example = json.loads(re.search(r"```json\n(.*?)```", DOCS, re.DOTALL)[1])
        assert Notification.model_validate(example).model_dump(mode="json") == example
        assert re.findall(r"^\| `([A-Z]\w+)` \|", DOCS, re.MULTILINE) == list(Event)

    @pytest.mark.parametrize("event", Event)
    def test_every_event_can_be_said_in_slack(self, event):
        text = slack_message(notification(event=event, score=0.5, baseline_score=0.75))["text"]
        assert text.startswith("team/support: ")
        assert "\nScore: 0.500, baseline 0.750\nRegression: m" in text

    @pytest.mark.parametrize(
        ("words", "shown"),
        [
            ("<!channel> & <@U1>", "&lt;!channel&gt; &amp; &lt;[@]U1&gt;"),
            ("_@here_ in #general", "_[@]here_ in [#]general"),
            ("<https://a.test|b>", "&lt;https[:]//a[.]test|b&gt;"),
            ("see www.a.test or b@a.test", "see www[.]a[.]test or b@a[.]test"),
            ("done\nteam/support: promoted", r"done\nteam/support: promoted"),
            ("fell by 0.03. تم شحن الطلب", "fell by 0.03. تم شحن الطلب"),
        ],
    )
    def test_words_stay_words_in_slack(self, words, shown):
        message = slack_message(notification(message=words, candidate=words, actor=words))
        lines = [f"Candidate: {shown}", f"Regression: {shown}", f"By: {shown}"]
        assert (message["text"].splitlines()[1:], message["mrkdwn"]) == (lines, False)

    @given(st.lists(st.sampled_from([*"<>&@#!|:/. \n", "//", "here", "https", "com"])).map("".join))
    def test_no_mixture_makes_a_link_or_a_mention(self, words):
        text = slack_message(notification(message=words))["text"]
        assert not re.search(r"[<>]|://|\w\.[a-z]|\W@\w", text)


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://me:p@ss@weights.example/a?signature=abc", "https://weights.example/a"),
        ("s3://key:secret@bucket/a@b", "s3://bucket/a@b"),
        ("hf://gpt2@3f9c2e1", "hf://gpt2@3f9c2e1"),
    ],
)
def test_no_receiver_is_told_a_uris_credentials(uri, shown):
    said = notification(candidate=uri, message=f"is {uri} right?")
    assert (said.candidate, said.message) == (shown, f"is {shown} right?")


@pytest.fixture
def store(tmp_path):
    return Store.open(f"sqlite:///{tmp_path}/goldgate.db")


@pytest.fixture
def webhook():
    with ExitStack() as stack:
        yield lambda *answers: stack.enter_context(Webhook(itertools.chain(*answers)))


def happen(store, message, action="Promote", namespace="team"):
    about = {"namespace": namespace, "name": "support"}
    store.record(AuditEntry(action=action, reason=action, message=message, **about))


def messages(bodies):
    return [body["message"] for body in bodies]


class Started:
    """The notifying part of an operator that has just started."""

    def __init__(self, store, patience=QUICK, **receivers):
        self.registry = CollectorRegistry()
        settings = Settings(notifications=receivers)
        self.senders = Notifier(None, settings, store, self.registry, patience).senders

    async def notify(self):
        await asyncio.gather(*(sender.notify() for sender in self.senders))

    def counts(self, receiver="hook"):
        labels = ({"receiver": receiver, "outcome": each} for each in ("Sent", "Dropped"))
        return [self.registry.get_sample_value("goldgate_notifications_total", x) for x in labels]


class TestDelivery:
    async def test_each_receiver_hears_what_it_chose(self, store, webhook, monkeypatch):
        everything, slack = webhook(), webhook()
        monkeypatch.setenv("SLACK_URL", slack.url + "\n")
        chosen = {"events": ["RolledBack"], "namespaces": ["legal"]}
        operator = Started(
            store,
            hook={"url": everything.url},
            slack={"type": "slack", "urlEnv": "SLACK_URL", **chosen},
        )
        assert operator.counts() == operator.counts("slack") == [0, 0]
        happen(store, "a", "Promote", "legal")
        happen(store, "b", "RollBack", "team")
        for _ in range(150):
            happen(store, "unremarkable", "Pin")
        happen(store, "c", "RollBack", "legal")
        await operator.notify()
        assert messages(everything.accepted) == ["a", "b", "c"]
        assert everything.accepted[-1]["id"] == store.chain_head().hash
        assert [body["text"] for body in slack.accepted] == [
            "legal/support: rolling back\nRollBack: c"
        ]
        assert (operator.counts(), operator.counts("slack")) == ([3, 0], [1, 0])

    async def test_a_backup_restored_under_the_operator_is_not_sent_again(
        self, store, webhook, tmp_path
    ):
        hook = webhook()
        old = Started(store, hook={"url": hook.url})
        happen(store, "before")
        await old.notify()
        empty = Store.open(f"sqlite:///{tmp_path}/new.db")
        new = Started(empty, hook={"url": hook.url})
        await new.notify()
        with (
            closing(sqlite3.connect(tmp_path / "goldgate.db")) as backup,
            closing(sqlite3.connect(tmp_path / "new.db")) as live,
        ):
            backup.backup(live)
        happen(empty, "after")
        await new.notify()
        assert messages(hook.accepted) == ["before", "after"]

    async def test_a_restart_loses_and_repeats_nothing_and_a_newcomer_gets_no_history(
        self, store, webhook
    ):
        old, new = webhook(), webhook()
        happen(store, "before any receiver")
        first = Started(store, old={"url": old.url})
        happen(store, "sent")
        await first.notify()
        happen(store, "not yet sent")
        second = Started(store, old={"url": old.url}, new={"url": new.url})
        happen(store, "after")
        await second.notify()
        Started(store)
        happen(store, "while there were none")
        await Started(store, old={"url": old.url}).notify()
        assert messages(old.accepted) == ["sent", "not yet sent", "after"]
        assert messages(new.accepted) == ["after"]

    @pytest.mark.parametrize(
        ("answers", "attempts", "counts"),
        [
            ([503, 408], "aaab", [2, 0]),
            ([500, 500, 500], "aaab", [1, 1]),
            ([404], "ab", [1, 1]),
            ([307], "ab", [1, 1]),
        ],
    )
    async def test_only_what_may_mend_is_tried_again(
        self, store, webhook, answers, attempts, counts
    ):
        hook = webhook(HttpError(s, headers={"Location": f"/{SECRET}"}) for s in answers)
        operator = Started(store, hook={"url": hook.url})
        happen(store, "a")
        happen(store, "b")
        await operator.notify()
        assert ("".join(messages(hook.attempts)), operator.counts()) == (attempts, counts)
        assert len({body["id"] for body in hook.attempts}) == 2

    async def test_retry_after_is_waited_for(self, store, webhook, monkeypatch):
        hook = webhook([HttpError(429, headers={"Retry-After": "45"}), HttpError(503)])
        operator, waits = Started(store, DeliveryLimits(), hook={"url": hook.url}), []

        async def sleep(seconds):
            waits.append(seconds)

        monkeypatch.setattr(asyncio, "sleep", sleep)
        happen(store, "a")
        await operator.notify()
        assert (list(filter(None, waits)), operator.counts()) == ([45, 4], [1, 0])

    async def test_no_failure_puts_the_url_in_the_log(self, store, webhook, caplog):
        caplog.set_level(logging.INFO)
        refusing, hanging, gone = webhook([HttpError(403, SECRET)]), webhook([HANG] * 2), webhook()
        gone.stop()
        operator = Started(
            store,
            DeliveryLimits(timeout_seconds=0.3, waits=(0,)),
            refusing={"url": refusing.url},
            hanging={"url": hanging.url},
            gone={"url": gone.url},
            plain={"url": webhook().url.replace("http:", "https:")},
        )
        happen(store, "a")
        await operator.notify()
        for name in ("refusing", "hanging", "gone", "plain"):
            assert operator.counts(name) == [0, 1]
            assert f"the receiver {name} was not told of Promoted for team/support" in caplog.text
        assert not re.search(rf"{SECRET}|127\.0\.0\.1", caplog.text)

    async def test_a_backlog_is_bounded_by_age_and_by_number(self, store, webhook):
        hook = webhook()
        operator = Started(store, hook={"url": hook.url})
        stale = notification(time=(datetime.now(UTC) - timedelta(hours=25)).isoformat())
        for _ in range(1005):
            operator.senders[0].add(stale)
        assert operator.counts() == [0, 5]
        await operator.notify()
        assert (hook.attempts, operator.counts()) == ([], [0, 1005])

    async def test_a_failing_database_neither_silences_nor_repeats(self, store, webhook):
        hook = webhook()
        operator = Started(store, hook={"url": hook.url})
        await operator.notify()
        happen(store, "a")
        with store.database.writing() as connection:
            connection.exec_driver_sql("DROP TABLE cursors")
        operator.senders[0].add(notification(event="Stuck", message="away"))
        with pytest.raises(Problem, match="DatabaseUnavailable"):
            await operator.notify()
        await operator.notify()
        assert messages(hook.attempts) == ["away", "a"]


@pytest.mark.parametrize(
    ("receiver", "complaint"),
    [
        ("{}", "give either url or urlEnv"),
        ("{urlEnv: NO_SUCH_URL}", "notifications.team: the variable NO_SUCH_URL is not set"),
        (f"{{urlEnv: 'http://127.0.0.1/{SECRET}'}}", "notifications.team.urlEnv: String should"),
        (f"{{url: 127.0.0.1/{SECRET}}}", "url is not one http:// or https:// URL"),
        (f"{{url: 'http://127.0.0.1:{SECRET}'}}", "url is not one http:// or https:// URL"),
        (f"{{url: 'http://127.0.0.1/{SECRET}', events: [Failed]}}", "'Passed', 'Rejected'"),
    ],
)
def test_bad_settings_are_named_without_the_url(store, tmp_path, receiver, complaint):
    file = tmp_path / "settings.yaml"
    file.write_text(f"notifications:\n  team: {receiver}\n")
    with pytest.raises(InputError, match=complaint) as refusal:
        Notifier(None, read_settings(file, None), store, CollectorRegistry())
    assert SECRET not in str(refusal.value)
