"""The processes in which an agent's tools run."""

import asyncio
import time
from contextlib import closing

import psutil
import pytest

from equipoise.io.files import sha256
from equipoise.tasks.episodes.toolbox import ForkedToolboxes, ToolSource
from equipoise.units.messages import ToolCall
from tests.support import until

SOURCE = ToolSource("tools.py:Tools", ())
TOOLS = b"""
from __future__ import annotations

import enum, functools, os, re, socket, subprocess, time
from pydantic import BaseModel, Field

socket.setdefaulttimeout(0.1)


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
    with closing(ForkedToolboxes(tmp_path, {"tools.py": sha256(TOOLS)}, 1, lambda unit: (SOURCE, {}))) as opened:
        yield opened


def in_one_episode(toolboxes, work):
    async def episode():
        tools = toolboxes.open(None)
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
