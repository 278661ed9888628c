"""The processes in which an agent's tools run."""

import asyncio
import json
import time
from contextlib import closing

import psutil
import pytest

from equipoise.errors import InputError
from equipoise.io.files import sha256
from equipoise.tasks.episodes.toolbox import ForkedToolboxes, ToolSource
from equipoise.units.messages import ToolCall
from tests.support import until

SOURCE = ToolSource("tools.py:Tools", ())
TOOLS = b"""
from __future__ import annotations

import dataclasses, enum, functools, os, re, socket, sqlite3, subprocess, time
import numpy
from pydantic import BaseModel, Field

socket.setdefaulttimeout(0.1)
DATABASE = sqlite3.connect(":memory:")
DATABASE.row_factory = sqlite3.Row


class Order:
    def __init__(self):
        self.paid, self.count, self._secret = numpy.False_, numpy.int64(3), 1


@dataclasses.dataclass
class WithDefault:
    state: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class WithRequired:
    state: dict


class WithBuiltIn(dict):
    def state(self):
        return dict(self)


class WithNamed(BaseModel):
    count: int = 0
    fields: dict = {}

    def state(self):
        return self.fields


class Positional:
    def total(self, *numbers: int) -> int:
        return sum(numbers)


class Status(enum.StrEnum):
    SHIPPED = "shipped"


class Database:
    def find(self, number: int) -> str:
        return f"found {number}"


class Address(BaseModel):
    town: str


def shouting(method):
    @functools.wraps(method)
    def shout(*positional, **named):
        return method(*positional, **named).upper()
    return shout


class Tools:
    def __init__(self):
        self.name = "own"

    def parent(self) -> int:
        return os.getppid()

    def orphan(self) -> None:
        os.kill(os.getppid(), 9)

    def process(self) -> int:
        return os.getpid()

    def nap(self, seconds: float) -> str:
        time.sleep(seconds)
        return "rested"

    def hang_in_compiled_code(self) -> None:
        re.match("(a*)*b", "a" * 100)

    @staticmethod
    def static(number: int) -> int:
        return number + 1

    @classmethod
    def of_class(cls, number: int) -> str:
        return f"{cls.__name__} {number}"

    @shouting
    def decorated(self, number: int) -> str:
        return f"{self.name} {number}"

    @functools.cache
    def cached(self, number: int) -> str:
        return f"{self.name} {number}"

    def _labelled(self, label: str, number: int) -> str:
        return f"{label} {number}"

    partial = functools.partialmethod(_labelled, "part")
    borrowed = Database().find

    def status(self, note: str = "") -> Status:
        self.state = {Status.SHIPPED: [Status.SHIPPED, note]}
        return Status.SHIPPED

    def order(self):
        self.state = Order()
        return DATABASE.execute("SELECT 3 AS count").fetchone()

    async def letters(self):
        for letter in set("abcdefghijkl"):
            yield letter

    def binary(self) -> bytes:
        return bytes([255])

    def start_a_child(self) -> int:
        return subprocess.Popen(["sleep", "60"]).pid

    def crash(self) -> None:
        os._exit(1)

    def nested(self, *, to: Address, count: int = Field(2, gt=0)) -> str:
        return f"{to.town} {count}"

    @functools.cached_property
    def no_tool(self) -> int:
        return 1
"""


@pytest.fixture
def toolboxes(tmp_path):
    (tmp_path / "tools.py").write_bytes(TOOLS)

    def tools_of(name):
        return ToolSource(f"tools.py:{name}", ()) if name else SOURCE, {"answer": "yes"}

    with closing(ForkedToolboxes(tmp_path, {"tools.py": sha256(TOOLS)}, 1, tools_of)) as opened:
        yield opened


def in_one_episode(toolboxes, work, class_name=None):
    async def episode():
        tools = toolboxes.open(class_name)
        try:
            return await work(tools)
        finally:
            await tools.close()

    return asyncio.run(episode())


def texts_of(toolboxes, *calls):
    async def work(tools):
        return [(await tools.use(ToolCall(*call))).text for call in calls]

    return in_one_episode(toolboxes, work)


def test_every_kind_of_method_gets_checked_arguments_and_the_episode_s_own_instance(toolboxes):
    names = "static", "of_class", "decorated", "cached", "partial", "borrowed"
    assert texts_of(toolboxes, *((name, {"number": "3"}) for name in names)) == [
        "4",
        "Tools 3",
        "OWN 3",
        "own 3",
        "part 3",
        "found 3",
    ]
    to = {"to": {"town": "Leeds"}}
    assert texts_of(toolboxes, ("nested", to), ("nested", to | {"count": 0})) == [
        "Leeds 2",
        "count: Input should be greater than 0",
    ]
    parameters = {tool.name: list(tool.parameters["properties"]) for tool in toolboxes.definitions(SOURCE, {})}
    assert [parameters[name] for name in names] == [["number"]] * len(names)
    assert "no_tool" not in parameters


def test_listing_tools_leaves_the_process_that_episodes_fork_from(toolboxes):
    before = texts_of(toolboxes, ("parent", {}))
    toolboxes.definitions(SOURCE, {})
    assert texts_of(toolboxes, ("parent", {})) == before


def test_the_process_that_forks_for_tools_is_started_again_when_it_has_died(toolboxes):
    first, _ = texts_of(toolboxes, ("parent", {}), ("orphan", {}))
    until(lambda: all(parent.has_ended for parent, _ in toolboxes._parents.values()))
    [second] = texts_of(toolboxes, ("parent", {}))
    assert int(first) != int(second)


def test_a_tool_is_not_timed_out_for_the_time_that_equipoise_itself_stood_still(toolboxes):
    async def work(tools):
        await tools.use(ToolCall("process", {}))
        asyncio.get_running_loop().call_later(0.05, time.sleep, 1.5)
        return await tools.use(ToolCall("nap", {"seconds": 0.2}))

    assert in_one_episode(toolboxes, work) == ("rested", False)


def test_a_cancelled_episode_leaves_no_tool_running(toolboxes):
    async def work(tools):
        process = int((await tools.use(ToolCall("process", {}))).text)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(tools.use(ToolCall("hang_in_compiled_code", {})), 0.3)
        return process

    process = in_one_episode(toolboxes, work)
    until(lambda: not psutil.pid_exists(process), seconds=10)


def test_only_plain_values_come_back_and_only_whole_characters_go_in(toolboxes):
    async def work(tools):
        results = [await tools.use(ToolCall("status", {"note": note})) for note in ("tea", "\ud83d")]
        return results[0], results[1].is_error, await tools.state()

    assert in_one_episode(toolboxes, work) == (("shipped", False), True, {"shipped": ["shipped", "tea"]})


def test_an_episode_s_process_outwaits_the_user_s_default_timeout_for_sockets(toolboxes):
    async def work(tools):
        first = await tools.use(ToolCall("process", {}))
        await asyncio.sleep(0.3)
        return first == await tools.use(ToolCall("process", {}))

    assert in_one_episode(toolboxes, work)


def test_a_tool_s_children_end_when_it_crashes(toolboxes):
    child, crashed = texts_of(toolboxes, ("start_a_child", {}), ("crash", {}))
    assert crashed == "The tool ended its process."
    until(lambda: not psutil.pid_exists(int(child)), seconds=10)


def test_values_of_numpy_of_a_database_and_of_a_plain_class_keep_their_meaning(toolboxes):
    async def work(tools):
        return (await tools.use(ToolCall("order", {}))).text, await tools.state()

    assert in_one_episode(toolboxes, work) == ('{"count":3}', {"paid": False, "count": 3})


def test_a_set_has_the_same_order_after_a_resume(toolboxes):
    [before] = texts_of(toolboxes, ("letters", {}))
    toolboxes.close()
    assert texts_of(toolboxes, ("letters", {})) == [before] and sorted(json.loads(before)) == list("abcdefghijkl")


def test_a_call_whose_result_was_an_error_is_repeated_after_a_crash(toolboxes):
    binary, _, status = texts_of(toolboxes, ("binary", {}), ("crash", {}), ("status", {}))
    assert "utf-8" in binary and status == "shipped"


@pytest.mark.parametrize(
    ("name", "state"),
    [("WithDefault", {}), ("WithBuiltIn", {}), ("WithRequired", {"answer": "yes"}), ("WithNamed", {"answer": "yes"})],
)
def test_the_item_s_fields_go_only_to_a_constructor_that_asks_for_them(toolboxes, name, state):
    assert in_one_episode(toolboxes, lambda tools: tools.state(), name) == state
    assert toolboxes.definitions(ToolSource(f"tools.py:{name}", ()), {}) == []


def test_a_tool_whose_arguments_have_no_names_is_refused(toolboxes):
    with pytest.raises(InputError, match='"total" takes its arguments by position'):
        toolboxes.definitions(ToolSource("tools.py:Positional", ()), {})


def test_an_mcp_server_has_the_environment_without_keys_and_is_started_again_after_a_crash(tmp_path, monkeypatch):
    (tmp_path / "server.py").write_text("""
import os
from mcp.server.mcpserver import MCPServer

server, seen = MCPServer("shop"), []

@server.tool()
def look_up(name: str) -> str:
    seen.append(os.environ.get(name, "unset"))
    return " ".join(seen)

@server.tool()
def crash() -> None:
    os._exit(1)

server.run()
""")
    monkeypatch.setenv("SHOP_DB", "copy.db")
    monkeypatch.setenv("MODEL_KEY", "sk-simulated")
    source = ToolSource(None, ("python", "server.py"), ("MODEL_KEY",))
    with closing(ForkedToolboxes(tmp_path, {}, 60, lambda unit: (source, {}))) as toolboxes:
        texts = texts_of(toolboxes, ("look_up", {"name": "SHOP_DB"}), ("crash", {}), ("look_up", {"name": "MODEL_KEY"}))
    assert texts == ["copy.db", "The tool ended its process.", "copy.db unset"]
