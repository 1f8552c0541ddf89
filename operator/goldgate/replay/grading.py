"""Grades beside an event loop, which must not wait for a judge."""

import asyncio
from collections.abc import Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial

from goldgate.api.suite import LoadedSuite
from goldgate_scorers.cases import Case
from goldgate_scorers.graders.judge import Request, Ruling, judges_in
from goldgate_scorers.grades import TrialGrade
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Trajectory


class Grading:
    def __init__(
        self, suite: LoadedSuite, judge_keys: Mapping[str, str] | None, endpoint: str | None = None
    ) -> None:
        """Without `judge_keys`, judges are left out."""
        self._scorer = Scorer(
            suite.graders, tools=suite.agent.graded_tools, judges=judge_keys is not None
        )
        self._stack = ExitStack()
        self._threads: ThreadPoolExecutor | None = None
        if judge_keys is not None and (judges := judges_in(suite.graders, suite.cases)):
            from goldgate_scorers.judge_client import JudgeClient

            self._client = self._stack.enter_context(JudgeClient(judge_keys, endpoint=endpoint))
            self._threads = ThreadPoolExecutor(max(each.judge.concurrency for each in judges))
            self._stack.callback(self._threads.shutdown, wait=False, cancel_futures=True)

    def close(self) -> None:
        self._stack.close()

    async def grade(
        self, case: Case, trajectory: Trajectory, rulings: MutableMapping[str, Ruling]
    ) -> TrialGrade:
        """A judge is asked only for what `rulings` lacks, and its answers are added."""
        if self._threads is None:
            return self._scorer.grade(case, trajectory)

        def ask(request: Request) -> Ruling:
            if (key := request.key) not in rulings:
                rulings[key] = self._client.ask(request)
            return rulings[key]

        loop = asyncio.get_running_loop()
        grade = partial(copy_context().run, self._scorer.grade, case, trajectory, ask)
        return await loop.run_in_executor(self._threads, grade)
