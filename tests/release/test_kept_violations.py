from goldgate.api.baseline_file import RefusedCandidate, Violation
from goldgate.api.models import ModelIdentity
from goldgate.release.history import ReleaseHistory
from goldgate.release.screening import Vetoes
from goldgate_scorers.trajectory import Message, Trajectory


def test_old_vetoes_lose_their_trajectories_and_still_stand():
    long = Trajectory(messages=[Message(role="assistant", content="x" * 900_000)])
    history = ReleaseHistory()
    for number in range(4):
        veto = RefusedCandidate(
            model=ModelIdentity(model=f"v{number}"),
            outcome="Rejected",
            reason="SecurityViolation",
            message="",
            vetoed=True,
            veto_suite="then",
            violations=[Violation(case=case, trajectory=long) for case in "ab"],
        )
        history = history.refusing(veto)
    kept = {each.model.name: len(each.violations) for each in history.refused}
    assert kept == {"v3": 2, "v2": 2, "v1": 0, "v0": 0}
    assert all(map(Vetoes("now").stands, history.refused))
