"""The forms in which servers list and answer, from a server of the MCP SDK in this process."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from mcp import MCPError, types
from mcp.client._memory import InMemoryTransport
from mcp.server.mcpserver import MCPServer

from goldgate.api.suite import ToolServer
from goldgate.replay.agent import TrialLost, nested
from goldgate.replay.live.connection import connected
from goldgate_scorers.trajectory import StateReading
from tests.scorers.trials import case, run, scorer

ORDERS = [{"id": 412}, {"id": 413}]


@asynccontextmanager
async def serving(tool=None, pages=None):
    """`pages` has the tools and the next cursor for each cursor, and is sent as it is."""

    async def listing(context, call_next):
        if pages is None or context.method != "tools/list":
            return await call_next(context)
        if (cursor := (context.params or {}).get("cursor")) not in pages:
            raise MCPError(types.INVALID_PARAMS, "no such cursor")
        tools, following = pages[cursor]
        return {"tools": tools} | ({} if following is None else {"nextCursor": following})

    server = MCPServer("shop", middleware=[listing])
    if tool:
        server.add_tool(tool, name="read")
    address = SimpleNamespace(
        server=ToolServer(name="shop"),
        is_program=True,
        key="",
        open=lambda *_: InMemoryTransport(server),
    )
    async with connected(address, "trial", "legacy") as connection:
        yield connection


async def answer_of(value, returns=None):
    def read():
        return value

    if returns:
        read.__annotations__["return"] = returns
    async with serving(read) as connection:
        return await connection.call("read", {})


def named(*names):
    return [{"name": name, "inputSchema": {"type": "object"}} for name in names]


@pytest.mark.parametrize(
    ("parts", "told"),
    [
        (["Found 2."], 'Found 2.\n{"ids": [412, 413]}'),
        (["Found 2.", '{"ids":[412,413]}'], 'Found 2.\n{"ids":[412,413]}'),
        ([], '{"ids": [412, 413]}'),
    ],
)
async def test_structured_content_reaches_the_model_once(parts, told):
    content = [types.TextContent(type="text", text=part) for part in parts]
    data = {"ids": [412, 413]}
    answer = await answer_of(types.CallToolResult(content=content, structured_content=data))
    assert (answer.text, json.loads(answer.data)) == (told, data)


@pytest.mark.parametrize(
    ("value", "returns"),
    [
        (ORDERS, list[dict]),
        (ORDERS[:1], list[dict]),
        (["412", "b"], list[str]),
        ("412", str),
        (412, int),
        ({"result": 412}, dict[str, int]),
    ],
)
async def test_what_the_sdk_sends_in_both_forms_is_not_said_twice(value, returns):
    answer = await answer_of(value, returns)
    assert answer.text.count("412") == 1
    assert answer.data == (value if returns is str else json.dumps(value))


@pytest.mark.parametrize(
    ("value", "data"),
    [(ORDERS, json.dumps(ORDERS)), ([1, 2], "[1, 2]"), (["It is", "paid."], "It is\npaid.")],
)
async def test_several_parts_of_json_are_a_list(value, data):
    assert (await answer_of(value)).data == data


@pytest.mark.parametrize(
    "pages",
    [
        {None: (named("a"), ""), "": (named("b"), None)},
        {None: (named("a"), ""), "": ([], "2"), "2": (named("b"), None)},
        # These mean the end by an empty cursor.
        {None: (named("a", "b"), "")},
        {None: (named("a", "b"), ""), "": ([], "")},
        {None: (named("a"), "2"), "2": (named("b"), ""), "": (named("a"), "2")},
    ],
)
async def test_an_empty_cursor_neither_drops_tools_nor_repeats_them(pages):
    async with serving(pages=pages) as connection:
        assert [tool["name"] for tool in await connection.tools()] == ["a", "b"]


@pytest.mark.parametrize(
    "schemas",
    [
        {},
        {"inputSchema": {}},
        {"inputSchema": None},
        {"inputSchema": {"properties": {}}, "outputSchema": {}},
    ],
)
async def test_a_tool_with_an_empty_schema_has_no_arguments(schemas):
    async with serving(pages={None: ([*named("a"), {"name": "b", **schemas}], None)}) as connection:
        _, tool = await connection.tools()
    assert nested(tool)["function"]["parameters"] == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    "page", [([{"name": "a", "inputSchema": "none"}], None), (named("a"), "unknown")]
)
async def test_a_list_that_cannot_be_read_whole_is_refused(page):
    async with serving(pages={None: page}) as connection:
        with pytest.raises(TrialLost, match="failed on tools/list"):
            await connection.tools()


async def test_an_empty_list_from_a_tool_with_no_return_type_is_one():
    reading = StateReading(call={"name": "read"}, result=(await answer_of([])).data)

    def score(result):
        golden = case(state=[{"name": "read", "result": result}])
        return scorer().grade(golden, run("Done.", state=[reading])).score

    assert (score([]), score([1])) == (1, 0)


async def test_a_link_keeps_what_it_says_of_itself():
    link = types.ResourceLink(
        type="resource_link", uri="file:///a", name="Bill", description="late"
    )
    assert (await answer_of(link)).text == "[resource_link file:///a Bill late]"
