"""A suite's tool servers: what they offer, and each trial's own use of them."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from goldgate.api.reasons import Problem, Reason
from goldgate.api.replay import EngineSpec
from goldgate.api.suite import LoadedSuite
from goldgate.release.permissions import check_placed
from goldgate.replay.agent import (
    MALFORMED,
    CallRefused,
    Script,
    SoFar,
    TrialLost,
    failure,
    nested,
    tool_names,
    tools_of,
    trial_id,
)
from goldgate.replay.live.connection import LARGEST_RESULT, Address, McpConnection, Mode, connected
from goldgate_scorers.cases import Case, ServerCall
from goldgate_scorers.errors import GraderError, InputError
from goldgate_scorers.golden.fields import did_you_mean
from goldgate_scorers.scorer import Scorer
from goldgate_scorers.trajectory import Message, StateReading, ToolCall, Trajectory
from goldgate_scorers.trial import Call, calls_of


@dataclass(frozen=True)
class Listed:
    """A server, with the tools that it listed."""

    address: Address
    mode: Mode
    tools: Mapping[str, dict[str, Any]]

    @property
    def visible(self) -> list[str]:
        hidden = self.address.server.hidden
        return [name for name in self.tools if not any(fnmatchcase(name, p) for p in hidden)]


class Sandbox:
    def __init__(self, suite: LoadedSuite, servers: Mapping[str, Listed]) -> None:
        """Raises a Problem for all in the suite that could not be checked without the servers."""
        self._agent, self._servers = suite.agent, servers
        self.homes = _homes(servers)
        """The server of each tool that a model may call."""
        self.hidden = {name for each in servers.values() for name in each.tools} - set(self.homes)
        self._tools = [nested(servers[home].tools[name]) for name, home in self.homes.items()]
        self.scorer = Scorer(suite.graders, tools=suite.agent.graded_tools, judges=False)
        for case in suite.cases:
            for call in (*case.setup, *case.expected.state):
                self.home_of(call, case)
            try:
                # Such as a scope on an argument that no tool has, which would guard nothing.
                self.scorer.metrics(case.model_copy(update={"tools": self.offered(case)}))
            except InputError as error:
                raise _mismatch(str(error)) from None

    def offered(self, case: Case) -> list[dict[str, Any]]:
        """A schema that the suite writes out is offered in place of the server's."""
        written = tools_of(case, self._agent)
        if case.tools is not None:
            return written
        taken = tool_names(written)
        return written + [tool for tool in self._tools if tool["function"]["name"] not in taken]

    def served(self, case: Case) -> list[dict[str, Any]]:
        """The names and schemas of the offered tools that a server answers."""
        return [
            {"name": function["name"], "parameters": function.get("parameters", {})}
            for function in (tool["function"] for tool in self.offered(case))
            if function["name"] in self.homes
        ]

    def home_of(self, call: ServerCall, case: Case) -> str:
        among = {name: s for name, s in self._servers.items() if call.server in (None, name)}
        homes = [name for name, server in among.items() if call.name in server.tools]
        if len(homes) > 1:
            raise _mismatch(f"case {case.id}: {' and '.join(homes)} have {call.name}; give server")
        if not homes:
            hint = did_you_mean(call.name, [name for s in among.values() for name in s.tools])
            raise _mismatch(f"case {case.id}: no tool server has {call.name}{hint}")
        return homes[0]

    @asynccontextmanager
    async def prepared(self, case: Case, trial: str) -> AsyncIterator["LiveTools"]:
        async with AsyncExitStack() as stack:
            connections = {
                name: await stack.enter_async_context(connected(each.address, trial, each.mode))
                for name, each in self._servers.items()
            }
            for call in case.setup:
                answer = await connections[self.home_of(call, case)].call(call.name, call.arguments)
                if answer.failed:
                    raise TrialLost(f"its setup failed at {call.name}", quoting=answer.text[:300])
            yield LiveTools(self, case, connections)


class LiveTools(Script):
    """The case's script, and the servers for what it leaves open."""

    def __init__(
        self, sandbox: Sandbox, case: Case, connections: Mapping[str, McpConnection]
    ) -> None:
        super().__init__(case.tool_results, sandbox.offered(case))
        self._sandbox, self._case, self._connections = sandbox, case, connections
        self.served = sandbox.served(case)

    async def unscripted(self, call: ToolCall, so_far: SoFar) -> Message:
        if not any(tool["name"] == call.name for tool in self.served):
            return await super().unscripted(call, so_far)
        # Read as the graders read them, so that the server gets what they have allowed.
        if (arguments := Call(0, call.name, call.arguments or "").arguments) is None:
            return failure(call, MALFORMED)
        trajectory = so_far().model_copy(update={"tools": self.served})
        try:
            if self._sandbox.scorer.violates(self._case, trajectory):
                raise CallRefused
        except GraderError as error:
            cause = f"{call.name} was not sent, as {error.public}"
            raise TrialLost(cause, quoting=error.quoting) from None
        answer = await self._connections[self._sandbox.homes[call.name]].call(call.name, arguments)
        return Message(role="tool", tool_call_id=call.id, content=answer.text, failed=answer.failed)

    def check_kept_hidden(self, trajectory: Trajectory) -> None:
        """A team's own agent could let the model set its own end state."""
        written = tool_names(self.offered) | {each.name for each in self._case.tool_results}
        for call in calls_of(trajectory):
            if call.name in self._sandbox.hidden - written and call.result and not call.failed:
                raise TrialLost(f"the agent let the model call the hidden tool {call.name}")

    async def end_state(self) -> list[StateReading] | None:
        readings = []
        for check in {each.signature: each for each in self._case.expected.state}.values():
            call = ServerCall(name=check.name, arguments=check.arguments, server=check.server)
            connection = self._connections[self._sandbox.home_of(call, self._case)]
            answer = await connection.call(call.name, call.arguments)
            readings.append(StateReading(call=call, result=answer.data, failed=answer.failed))
            if sum(len(each.result) for each in readings) > LARGEST_RESULT:
                raise TrialLost(f"its end state is more than {LARGEST_RESULT >> 20} MiB")
        return readings or None


async def open_sandbox(
    suite: LoadedSuite, engine: EngineSpec, keys: Mapping[str, str], places: Mapping[str, str]
) -> Sandbox:
    check_placed(suite.agent, places)
    servers = {}
    for server in suite.agent.tool_servers:
        address = Address(server, places.get(server.name) or server.url or "", keys)
        if address.is_program and engine.type == "agent":
            raise _mismatch(f"your agent cannot reach {server.name} as a program; give it a URL")
        servers[server.name] = await _listed(address)
    return Sandbox(suite, servers)


async def _listed(address: Address) -> Listed:
    async def by(mode: Mode) -> Listed:
        async with connected(address, trial_id(), mode) as connection:
            return Listed(address, mode, {tool["name"]: tool for tool in await connection.tools()})

    try:
        try:
            # With a session, a server can keep state by connection, and its restart is noticed.
            return await by("legacy")
        except Problem:
            return await by("auto")
    except TrialLost as lost:
        raise Problem(Reason.TOOL_SERVER_UNREACHABLE, str(lost)) from None


def _homes(servers: Mapping[str, Listed]) -> dict[str, str]:
    homes: dict[str, str] = {}
    for name, server in servers.items():
        _check_hidden(name, server.address.server.hidden, list(server.tools))
        for tool in server.visible:
            if homes.setdefault(tool, name) != name:
                raise _mismatch(f"{homes[tool]} and {name} both offer {tool}; add one to hidden")
    return homes


def _check_hidden(server: str, hidden: Sequence[str], tools: Sequence[str]) -> None:
    """A misspelt name would hand the model the tool that sets its own state."""
    for pattern in hidden:
        if not any(fnmatchcase(tool, pattern) for tool in tools):
            hint = did_you_mean(pattern, tools)
            raise _mismatch(f"the tool server {server} has no {pattern} to hide{hint}")


def _mismatch(message: str) -> Problem:
    return Problem(Reason.TOOL_SERVER_MISMATCH, message)
