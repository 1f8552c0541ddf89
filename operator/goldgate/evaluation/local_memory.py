"""What `check` remembers in its own database, so that running it again is no second draw."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from goldgate.api.baseline_file import RefusedCandidate
from goldgate.api.meta import digest_of
from goldgate.api.models import ModelIdentity
from goldgate.api.replay import EngineSpec, settings_fingerprint
from goldgate.api.suite import LoadedSuite
from goldgate.gate.decision import Verdict
from goldgate.release.history import ReleaseHistory, is_same
from goldgate.release.judging import with_try
from goldgate.release.runs import Run
from goldgate.release.vetoes import still_violates
from goldgate.store.database import Conflict
from goldgate.store.store import Store

_TARGETS = "/check/"
"""They belong to no namespace."""


class LocalMemory:
    """The tries at one question, and the veto of one name. The cache keeps that of weights."""

    def __init__(
        self, store: Store, question: str, engine: EngineSpec, candidate: ModelIdentity
    ) -> None:
        self._store, self._candidate = store, candidate
        self._tries = _TARGETS + question
        self._vetoes = _TARGETS + digest_of([settings_fingerprint(engine), candidate.fingerprint])

    def added_to(
        self, history: ReleaseHistory, suite: LoadedSuite, *, vetoes: bool
    ) -> ReleaseHistory:
        here = self._store.target_state(self._tries).history.tries
        history = replace(history, tries=max(history.tries, here, key=lambda tries: tries.count))
        for veto in self._store.target_state(self._vetoes).history.refused if vetoes else ():
            # Another team's suite may have met the same name.
            if still_violates(veto.violations, suite):
                history = history.vetoing(veto)
        return history

    def note(self, run: Run, refused: Sequence[RefusedCandidate], *, forgets: bool) -> None:
        if run.verdict is Verdict.PASS:
            self._change(self._tries, lambda _: ReleaseHistory())
        elif run.verdict is not Verdict.ERROR:
            self._change(self._tries, lambda history: with_try(history, run))
        own = [each for each in refused if each.vetoed and is_same(each.model, self._candidate)]
        if own and self._candidate.integrity == "NameOnly":
            self._change(self._vetoes, lambda history: history.refusing(own[0]))
        elif forgets and run.verdict is not Verdict.ERROR:
            self._change(self._vetoes, lambda _: ReleaseHistory())

    def _change(self, target: str, change: Callable[[ReleaseHistory], ReleaseHistory]) -> None:
        while True:
            state = self._store.target_state(target)
            # Another check may be writing too.
            with suppress(Conflict):
                if (history := change(state.history)) != state.history:
                    self._store.record(state=replace(state, history=history))
                return
