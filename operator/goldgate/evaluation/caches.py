"""The caches of trials and of judges' rulings, as one run sees them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity, Side
from goldgate.api.replay import settings_fingerprint
from goldgate.api.suite import USER_BRIEF, LoadedSuite
from goldgate.gate.evidence import TrialKey
from goldgate.release.runs import Run, RunKind
from goldgate.replay.protocol import Assignment, Result
from goldgate.store.evidence import EvidenceStore
from goldgate_scorers.cases import Case
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.errors import GraderError
from goldgate_scorers.graders.judge import Judge, Ruling
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Trajectory

_NOT_IN_THE_REQUEST = {"capability", "expected", "graders", "must_pass", "metadata"}


def request_digest(case: Case, *, with_metadata: bool = False) -> str:
    """The digest of all in a case that decides its trajectory. Only an agent gets metadata."""
    left_out = _NOT_IN_THE_REQUEST - {"metadata"} if with_metadata else _NOT_IN_THE_REQUEST
    asked = case.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
    if case.expected.state:
        # What is read of the end state is part of the trajectory. What it should be is not.
        asked["state"] = [check.signature for check in case.expected.state]
    return digest_of(asked)


def is_timed(suite: LoadedSuite, case: Case) -> bool:
    """Whether the case is graded on its duration, which says nothing of another run."""
    return any(grader.type == "latency" for grader in (*suite.graders, *case.graders))


def has_system(case: Case) -> bool:
    return bool(case.messages) and any(m.role == "system" for m in prompt_of(case, None))


class TrialCacheKeys:
    def __init__(self, run: Run, suite: LoadedSuite, *, reuse: bool = True) -> None:
        agent, engine = suite.agent, run.asked.replay.engine
        self._salt, self._shared_draws = run.salt, _draws_of(run)
        self._unpaired: set[TrialKey] = set()
        shared = [
            settings_fingerprint(engine),
            agent.model_dump(mode="json", exclude_defaults=True),
            run.models.runtime,
            run.asked.redraws,
            *([USER_BRIEF] if agent.user else []),
        ]

        def lasts(model: ModelIdentity | None) -> bool:
            """A name may point at other weights tomorrow, and so may tools with no version."""
            is_pinned = model and model.sha256 and not engine.is_preview
            return bool(is_pinned and reuse and agent.is_repeatable)

        def scope(model: ModelIdentity | None, namespace: str) -> str:
            evidence = None if lasts(model) else run.status.evidence
            return digest_of([[namespace, *shared], model and model.fingerprint, evidence])

        models = {
            Side.CANDIDATE: run.candidate,
            Side.BASELINE: run.models.baseline,
            Side.SERVING: run.models.serving,
        }
        self._scopes = {side: scope(model, run.owner.scope) for side, model in models.items()}
        # With another namespace's key, a server at the same URL may answer otherwise.
        lenders = [] if agent.tool_servers or agent.user else run.asked.lenders
        self._lent = {
            side: [scope(model, namespace) for namespace in lenders if lasts(model)]
            for side, model in models.items()
        }
        scorer = Scorer(suite.graders, tools=agent.graded_tools)

        def request(case: Case) -> str:
            asked = request_digest(case, with_metadata=engine.api == "agent")
            # With live tools a broken rule ends the trial, so other rules make another trial.
            return digest_of([asked, scorer.rules(case)]) if agent.tool_servers else asked

        self._prompted = {side for side, m in models.items() if m and m.system is not None}
        self._requests: dict[str, str] = {}
        self._replaced: set[str] = set()
        """The cases whose system message gives way to a side's own."""
        self._timed_in: dict[str, str] = {}
        self._searches: dict[str, str] = {}
        for case in suite.cases:
            self._requests[case.id] = request(case)
            if self._prompted and has_system(case):
                self._replaced.add(case.id)
            if is_timed(suite, case):
                self._timed_in[case.id] = run.id
            if run.asked.checks.odds:
                rules = [scorer.rules(case), run.asked.policy.max_violation_rate, run.asked.grading]
                # Only one branch is kept, so a plugin that has changed cannot judge the rest again.
                self._searches[case.id] = digest_of(
                    [rules, scorer.has_plugin_rule(case) and run.id]
                )
        # Those that were stored with no probabilities would count as lost beside the others.
        is_sampled = engine.loads_weights and agent.sampling.temperature != 0
        self._traced = ["traced"] if is_sampled else []
        self._roles: dict[Side, str] = dict.fromkeys(self._scopes, Side.BASELINE)
        if not run.models.is_baseline_alone:
            self._roles[Side.CANDIDATE] = Side.CANDIDATE
        requests = list(self._requests.values())
        self.id = digest_of(
            [self._scopes, self._shared_draws, requests, run.asked.trials, run.models.compare]
        )
        """Runs with the same id can share rounds, whatever their policy and graders."""

    def set_unpaired(self, keys: Iterable[TrialKey]) -> None:
        """Mark further trials for floors and security, whose seeds no baseline changes."""
        self._unpaired.update(keys)

    def violation_key(self, case: str) -> str:
        """The key that keeps a violation of the candidate, so that it counts on any seeds."""
        side = Side.CANDIDATE
        return digest_of([self._scopes[side], self._request(side, case), "violation"])

    def cache_key(self, key: TrialKey) -> str:
        return self._key_in(self._scopes[key.side], key)

    def borrowed_keys(self, key: TrialKey) -> list[str]:
        """This trial's key in each namespace that lends its trials. They are only ever read."""
        return [self._key_in(scope, key) for scope in self._lent[key.side]]

    def _key_in(self, scope: str, key: TrialKey) -> str:
        request, role = self._request(key.side, key.case), self._roles[key.side]
        run = [self._timed_in[key.case]] if key.case in self._timed_in else []
        search = [self._searches[key.case]] if key.is_search else []
        return digest_of([scope, request, role, self._draw(key), *run, *self._traced, *search])

    def _request(self, side: Side, case: str) -> str:
        # A trial that is stored under the plain digest was sent the case's system message.
        is_replaced = side in self._prompted and case in self._replaced
        return digest_of([self._requests[case], "system"]) if is_replaced else self._requests[case]

    def seed(self, key: TrialKey) -> int:
        """A trial's seed. Every side gets the same, so a pair differs by model and not by luck."""
        return int(digest_of([self._draw(key), self._salt])[:7], 16)

    def _draw(self, key: TrialKey) -> tuple[str | None, str, int]:
        is_unpaired = key.is_search or key in self._unpaired
        return None if is_unpaired else self._shared_draws, key.case, key.number


def _draws_of(run: Run) -> str:
    """Names the run's seeds after its baseline, whose cached trials then serve every candidate.

    A winner was chosen partly by luck, so it gets new seeds when it becomes the baseline.
    """
    # The best of several scored models is such a winner, so the gate never gets those draws.
    baseline = run.kind if run.kind is RunKind.SCORE else run.models.baseline
    name = baseline.fingerprint if isinstance(baseline, ModelIdentity) else baseline
    return digest_of([name, run.models.draws])


# A run's view of the cache of judgements. Its job has no database, so they travel with trials.

_GUESSES = 16


class RulingCache:
    def __init__(
        self, store: EvidenceStore, namespace: str, suite: LoadedSuite, case: Callable[[str], Case]
    ) -> None:
        self._store = store
        self._namespace = namespace
        self._scorer = Scorer(suite.graders, tools=suite.agent.graded_tools)
        self._case = case

    def attach(self, assignment: Assignment) -> Assignment:
        """Add the cached rulings on its trajectory or, without one, the latest on its case."""
        case = self._case(assignment.key.case)
        if assignment.key.is_pair:
            return self._attach_pairwise(assignment, case)
        judges = [each for each in self._scorer.graders(case).values() if isinstance(each, Judge)]
        if not judges or assignment.key.number < 1:
            return assignment
        keys = None
        if assignment.trajectory is not None:
            trajectory = Trajectory.model_validate_json(assignment.trajectory)
            keys = [request.key for request in self._scorer.requests(case, trajectory)]
        known = self._store.judgements(self._subject(case.id), keys, limit=_GUESSES * len(judges))
        return assignment.model_copy(update={"judgements": known})

    def _attach_pairwise(self, assignment: Assignment, case: Case) -> Assignment:
        texts, named = (assignment.trajectory, assignment.partner), self._scorer.pairwise(case)
        keys = []
        # The worker meets the same error, and reports it.
        with suppress(GraderError):
            trials = [
                self._scorer.trial(case, Trajectory.model_validate_json(t)) for t in texts if t
            ]
            if named and len(trials) == len(texts):
                keys = [request.key for request in named[1].requests(*trials)]
        known = self._store.judgements(self._subject(case.id), keys, limit=2) if keys else {}
        return assignment.model_copy(update={"judgements": known})

    def keep(self, results: Sequence[Result]) -> None:
        new: dict[tuple[str, str], Ruling] = {
            (self._subject(result.trial.key.case), key): ruling
            for result in results
            for key, ruling in result.judgements.items()
        }
        if new:
            self._store.add_judgements(new, self._namespace)

    def _subject(self, case: str) -> str:
        # A job could report anything, so what it reports serves its own namespace only.
        return digest_of([self._namespace, case])
