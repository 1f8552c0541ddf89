"""Drives a gate as the replay does, with scores from a function."""

from goldgate.api.policy import GatePolicySpec
from goldgate.gate.evidence import NO_CHECKS, CaseInfo, Checks, GateInput, ScoredTrial
from goldgate.gate.gate import Gate

ALL_CHECKS = Checks.of(GatePolicySpec(), temperature=None)


def only(**checks):
    return NO_CHECKS.model_copy(update=checks)


def suite(size=56, **fields):
    """Each field is a function of the case's number, which is also its id."""
    return [CaseInfo(str(n), **{k: of(n) for k, of in fields.items()}) for n in range(size)]


def question(cases=None, policy=None, *, trials=3, seed=1, **options):
    cases = suite() if cases is None else cases
    return GateInput(cases, GatePolicySpec(**policy or {}), trials, seed, **options)


def candidate_scores(score):
    """A perfect baseline. `score` gives a number, or a Trial's fields, for a case and trial."""
    return by_side(candidate=score)


def by_side(**sides):
    """Each is a score, or a function as for `candidate_scores`. Models score 1, and decoys 0."""

    def answer(key):
        given = sides.get(key.side, float(key.side != "decoy"))
        return given(int(key.case), key.number) if callable(given) else given

    return answer


def trial(key, answer):
    result = answer(key)
    return (
        ScoredTrial(key, **result) if isinstance(result, dict) else ScoredTrial(key, float(result))
    )


def drive(asked, answer):
    """The decision, with the rounds and trials behind it."""
    gate, rounds, trials = Gate(asked), [], []
    while (round_ := gate.plan_round()) is not None:
        rounds.append(round_)
        for key in gate.add_round(round_):
            trials.append(trial(key, answer))
            gate.add(trials[-1])
    return gate.decision(), rounds, trials


def decided(asked, answer):
    return drive(asked, answer)[0]


def message(decision, reason):
    return next(finding.message for finding in decision.findings if finding.reason == reason)


def outcome(decision):
    return decision.verdict, decision.findings[0].reason
