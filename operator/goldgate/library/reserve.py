"""The cases that a suite keeps for the gate, so that they play no part in choosing a model."""

from collections.abc import Collection

from goldgate.api.meta import digest_of
from goldgate.api.suite import LoadedSuite
from goldgate.manifests.overlap import question_of
from goldgate.release.runs import case_infos
from goldgate_scorers.cases import is_twin
from goldgate_scorers.errors import InputError


def reserved_ids(suite: LoadedSuite) -> set[str]:
    """By each question's digest: no other case moves it, and copies and twins go together."""
    if not suite.reserve:
        return set()
    questions = {case.id: question_of(case) for case in suite.cases}

    def is_reserved(id: str) -> bool:
        return int(digest_of(["reserve", questions.get(id, id)])[:8], 16) < suite.reserve * 16**8

    return {
        case.id
        for case in suite.cases
        if is_reserved(case.id.rpartition("~")[0] if is_twin(case) else case.id)
    }


def for_choosing(suite: LoadedSuite, named: Collection[str] = ()) -> LoadedSuite:
    """Without its reserved cases, unless they are `named` by their whole id."""
    kept = reserved_ids(suite) - set(named)
    if not (cases := [case for case in suite.cases if case.id not in kept]):
        raise InputError("each of these cases is reserved: name one by its id, or lower reserve")
    return suite.model_copy(update={"cases": cases})


def for_gating(suite: LoadedSuite) -> LoadedSuite:
    """Its reserved cases, and any that can block a candidate by itself."""
    if not (kept := reserved_ids(suite)):
        raise InputError("the suite reserves no case: give it more cases, or a larger reserve")
    kept |= {case.id for case in case_infos(suite) if case.guards or case.must_pass}
    return suite.model_copy(update={"cases": [case for case in suite.cases if case.id in kept]})
