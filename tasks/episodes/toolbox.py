"""Gives each episode of an agent its tools, in a process that can be timed out and killed."""

import asyncio
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from equipoise.errors import InputError
from equipoise.io.event_loop import Deadline, call_outside_event_loop
from equipoise.processes.messages import packed, receive
from equipoise.processes.user_code import LOADING_S, SAME_ORDER, Child, ChildError
from equipoise.units.episode import EpisodeFault, ToolResult
from equipoise.units.messages import Tool, ToolCall
from equipoise.units.rows import Unit

CLOSING_S = 5
PATIENCE_S = 60
"""The least time for work without which an episode cannot be scored."""


class ToolSource(NamedTuple):
    """Where an episode's tools come from."""

    reference: str | None
    """A class, as "shop.py:Shop"."""
    mcp: tuple[str, ...]
    key_variables: tuple[str, ...] = ()
    """The environment variables to keep from the MCP server, which may be a stranger's."""

    @property
    def is_empty(self) -> bool:
        return not (self.reference or self.mcp)

    def __str__(self) -> str:
        return self.reference or " ".join(self.mcp)


class _NoAnswer(Exception):
    """The tools' process hung, or ended."""


class _Process(NamedTuple):
    """An episode's process, and the connection to it."""

    id: int
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class ForkedToolboxes:
    """Keeps one process for each class of tools, which forks for each episode."""

    def __init__(
        self,
        folder: Path,
        digests: Mapping[str, str],
        timeout_s: float,
        tools_of: Callable[[Unit], tuple[ToolSource, Mapping[str, Any]]],
    ) -> None:
        """`tools_of` gives a unit's source of tools, and the item's fields that its class is given."""
        self._folder, self._digests, self._timeout_s, self._tools_of = folder, digests, timeout_s, tools_of
        self._parents: dict[tuple[str | None, bool], tuple[Child, TemporaryDirectory[str]]] = {}
        self._definitions: dict[ToolSource, list[Tool]] = {}
        self._starter = ThreadPoolExecutor(1)
        """A slow import must not fill the loop's own threads, which look up the providers' addresses."""
        self._serves_episodes = False

    def open(self, unit: Unit) -> "ForkedToolbox":
        self._serves_episodes = True
        source, fields = self._tools_of(unit)
        return ForkedToolbox(partial(self._connect, source), source, fields, self._timeout_s)

    def definitions(self, source: ToolSource, fields: Mapping[str, Any]) -> list[Tool]:
        """Return the tools that a source offers. The first item that needs them stands for all."""
        if source.is_empty:
            return []
        if source not in self._definitions:
            toolbox = ForkedToolbox(partial(self._connect, source), source, fields, self._timeout_s)
            try:
                self._definitions[source] = call_outside_event_loop(asyncio.run, toolbox.list_and_close())
            except EpisodeFault as fault:
                raise InputError(f"study.toml: agent: {fault}.") from None
            finally:
                if not self._serves_episodes:  # A worker may first meet a source while other episodes are running.
                    self.close()
        return self._definitions[source]

    def close(self) -> None:
        self._serves_episodes = False
        while self._parents:
            parent, folder = self._parents.popitem()[1]
            parent.end()
            folder.cleanup()

    async def _connect(self, source: ToolSource) -> socket.socket:
        return await asyncio.get_running_loop().run_in_executor(self._starter, self._fork, source)

    def _fork(self, source: ToolSource) -> socket.socket:
        """Return a connection to a fresh fork of the tools' process, and start that process if need be."""
        key = source.reference, bool(source.mcp)
        if key not in self._parents:
            folder = TemporaryDirectory(prefix="equipoise-")
            load = partial(_load, self._folder, source, self._digests, f"{folder.name}/tools")
            self._parents[key] = Child(str(source), load, LOADING_S, SAME_ORDER), folder
        fork, folder = self._parents[key]
        try:
            fork()
        except ChildError as error:
            raise InputError(f"study.toml: agent: {error}.") from None
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(f"{folder.name}/tools")
        return connection


def _load(folder: Path, source: ToolSource, digests: Mapping[str, str], address: str) -> Callable[[], None]:
    """In the child: load the tools, and return the function that forks for each episode."""
    from equipoise.tasks.episodes.tool_process import load_tools  # Only the child needs its libraries.

    return load_tools(folder, source.reference, digests, address, mcp=bool(source.mcp))


class ForkedToolbox:
    """One episode's tools. After a hang or a crash it starts again, and repeats the calls that had succeeded."""

    def __init__(
        self,
        connect: Callable[[], Awaitable[socket.socket]],
        source: ToolSource,
        fields: Mapping[str, Any],
        timeout_s: float,
    ) -> None:
        self._connect, self._source, self._fields, self._timeout_s = connect, source, fields, timeout_s
        self._process: _Process | None = None
        self._answered: list[ToolCall] = []

    async def list_and_close(self) -> list[Tool]:
        """Return the name, description and schema of each tool, and close the toolbox."""
        try:
            tools: list[Tool] = await self._required("listing the tools", "definitions")
            return tools
        finally:
            await self.close()

    async def use(self, call: ToolCall) -> ToolResult:
        """Run a tool call in the episode's process. A hang or a crash becomes an error result."""
        await self._start()
        try:
            result, fault = await self._ask(self._timeout_s, "use", call.name, call.arguments)
        except _NoAnswer as silence:
            return ToolResult(f"The tool {silence}.", True)
        self._answered.append(call)
        return ToolResult(fault, True) if fault else ToolResult(*result)

    async def state(self) -> Any:
        """Return the state of the user's class, or None if the tools have no class."""
        return await self._required("state()", "state") if self._source.reference else None

    async def close(self) -> None:
        if self._process and self._source.mcp:
            with suppress(_NoAnswer):
                await self._ask(CLOSING_S, "close")
        self._hang_up()

    async def _required(self, what: str, method: str, *arguments: Any) -> Any:
        """Ask for something without which the episode cannot be scored."""
        await self._start()
        try:
            value, fault = await self._ask(max(self._timeout_s, PATIENCE_S), method, *arguments)
        except _NoAnswer as silence:
            raise EpisodeFault(f"{self._source}: {what} {silence}") from None
        if fault:
            raise EpisodeFault(f"{self._source}: {what} failed: {fault}")
        return value

    async def _start(self) -> None:
        if self._process is None:
            try:
                reader, writer = await asyncio.open_connection(sock=await self._connect())
                async with Deadline(LOADING_S):
                    self._process = _Process(await receive(reader), reader, writer)
            except (OSError, EOFError):
                raise InputError(f"No process could be started for {self._source}. Run again to go on.") from None
            await self._required(
                "starting the tools", "start", self._fields, self._source.mcp, self._source.key_variables
            )
            for call in self._answered:
                try:
                    await self._ask(max(self._timeout_s, PATIENCE_S), "use", call.name, call.arguments)
                except _NoAnswer as silence:
                    raise EpisodeFault(f"{self._source}: repeating {call.name} {silence}") from None

    async def _ask(self, timeout_s: float, *request: Any) -> tuple[Any, str | None]:
        """Call a method in the episode's process, and return its value or else its fault."""
        assert self._process
        try:
            async with Deadline(timeout_s):
                self._process.writer.write(packed(request))
                answer: tuple[Any, str | None] = await receive(self._process.reader)
                return answer
        except TimeoutError:
            what = f"gave no answer in {timeout_s:g} s, and was stopped"
        except (OSError, EOFError):
            what = "ended its process"
        except asyncio.CancelledError:
            self._kill()
            raise
        self._kill()
        self._hang_up()
        raise _NoAnswer(what)

    def _kill(self) -> None:
        """End the process and all that it started. After a hang or a crash, it may not see the connection close."""
        assert self._process
        with suppress(OSError):
            os.killpg(self._process.id, signal.SIGKILL)

    def _hang_up(self) -> None:
        """Close the connection, on which the episode's process ends."""
        if self._process:
            self._process.writer.transport.abort()
        self._process = None
