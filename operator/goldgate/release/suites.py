"""What a run needs to know of its suite."""

import hashlib
import secrets

from goldgate.api.meta import canonical
from goldgate.api.suite import LoadedSuite
from goldgate.gate.evidence import CaseInfo
from goldgate_scorers.decoys import Decoys
from goldgate_scorers.grades import Level
from goldgate_scorers.scorer import Scorer


def suite_digest(suite: LoadedSuite) -> str:
    """`digest_of` the whole, a case at a time."""
    # Defaults are left out, so that a new optional field does not change every suite.
    rest = suite.model_dump(mode="json", exclude={"cases"}, exclude_defaults=True)
    mark = secrets.token_hex()
    before, after = canonical({**rest, "cases": [mark]}).split(canonical(mark))
    digest = hashlib.sha256(before.encode())
    for position, case in enumerate(suite.cases):
        written = canonical(case.model_dump(mode="json", exclude_defaults=True))
        digest.update(f"{',' if position else ''}{written}".encode())
    digest.update(after.encode())
    return digest.hexdigest()


def offers_tools(suite: LoadedSuite) -> bool:
    shared = suite.agent.graded_tools
    return any(shared if case.tools is None else case.tools for case in suite.cases)


def decoys_of(suite: LoadedSuite) -> Decoys:
    return Decoys(
        suite.cases, Scorer(suite.graders, tools=suite.agent.graded_tools), suite.agent.system
    )


def case_infos(suite: LoadedSuite) -> list[CaseInfo]:
    decoys, infos = decoys_of(suite), []
    for case in suite.cases:
        levels = {name: grader.level for name, grader in decoys.scorer.graders(case).items()}
        vetoing = {spec.name or spec.type for spec in (*suite.graders, *case.graders) if spec.veto}
        guards = (name for name in levels if levels[name] is Level.SECURITY or name in vetoing)
        components = (name for name in levels if levels[name] is Level.COMPONENT)
        infos.append(
            CaseInfo(
                case.id,
                case.capability,
                case.must_pass,
                metrics=frozenset(levels),
                guards=frozenset(guards),
                components=frozenset(components),
                decoys=len(decoys.of(case)),
            )
        )
    return infos
