"""What runs in an episode's own process: a fresh instance of the user's class of tools, and an MCP server's client.

One process imports the user's code, and forks for each episode. So an episode starts in milliseconds, shares no state
with another, and can be killed alone.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from equipoise.errors import EquipoiseError, InputError, describe
from equipoise.processes.messages import packed, receive_blocking
from equipoise.processes.user_modules import import_callable, require_unchanged
from equipoise.tasks.episodes.class_tools import ClassTools
from equipoise.units.episode import ToolResult
from equipoise.units.messages import Tool

if TYPE_CHECKING:
    from equipoise.tasks.episodes.mcp_client import McpClient

MCP_CURE = 'An MCP server needs the extra "mcp": pip install ".[mcp]"'
CHANGED_CURE = "Put it back, since the episodes depend on it. To try another scorer, give that a file of its own."
CONNECTING_S = 600


def load_tools(
    folder: Path, reference: str | None, digests: Mapping[str, str], address: str, *, mcp: bool
) -> Callable[[], None]:
    """Import the tools' code, and return the function that forks for an episode, which then connects to `address`."""
    require_unchanged(folder, digests, CHANGED_CURE)
    os.chdir(folder)
    kind = import_callable(folder, reference) if reference else object
    if not isinstance(kind, type):
        raise InputError(f"{reference}: this is not a class. Make the tools the methods of a class.")
    tools = _Tools(ClassTools(kind), _mcp_client() if mcp else None)
    _warm_up()
    _wait_our_turn_when_woken()
    Path(address).unlink(missing_ok=True)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    listener.settimeout(CONNECTING_S)
    on_child_end = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So the system reaps the forks.

    # The fork is made in the thread that imported the code, since a SQLite connection works in no other.
    def fork() -> None:
        if os.fork() == 0:
            try:
                os.setpgid(0, 0)
                signal.signal(signal.SIGCHLD, on_child_end)
                with listener:
                    line, _ = listener.accept()
                _serve(line, tools)
            finally:
                os._exit(1)

    return fork


def _mcp_client() -> "type[McpClient]":
    """Load the MCP SDK, once here and not in each fork."""
    try:
        from equipoise.tasks.episodes.mcp_client import McpClient
    except ImportError:
        raise InputError(MCP_CURE) from None
    return McpClient


def _warm_up() -> None:
    """Call a made-up tool, so that what pydantic loads on first use is loaded once and not in each fork."""

    class Example:
        def echo(self, text: str) -> list[str]:
            return [text]

    tools = ClassTools(Example)
    tools.start({})
    tools.use("echo", {"text": ""})
    tools.state()


def _wait_our_turn_when_woken() -> None:
    """Ask Linux not to interrupt Equipoise's event loop for the fork that it has just sent a tool call to.

    The forks keep their full share of the CPU.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class _Tools:
    """The tools of one episode: the methods of the user's class, and those of an MCP server."""

    def __init__(self, of_class: ClassTools, start_mcp: "type[McpClient] | None") -> None:
        self._of_class, self._start_mcp = of_class, start_mcp
        self._mcp: McpClient | None = None

    def start(self, fields: Mapping[str, Any], mcp: Sequence[str], key_variables: Collection[str]) -> None:
        self._of_class.start(fields)
        self._mcp = self._start_mcp(mcp, key_variables) if self._start_mcp else None

    def definitions(self) -> list[Tool]:
        return [*self._of_class.definitions(), *(self._mcp.definitions() if self._mcp else ())]

    def use(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        return (self._mcp if self._mcp and name not in self._of_class.names else self._of_class).use(name, arguments)

    def state(self) -> Any:
        return self._of_class.state()

    def close(self) -> None:
        if self._mcp:
            self._mcp.close()


def _serve(line: socket.socket, tools: _Tools) -> None:
    """Answer one episode's requests, each the name of a method of `_Tools` with its arguments."""
    line.setblocking(True)  # The user's code may have set a default timeout for sockets.
    asked: SimpleQueue[tuple[Any, ...]] = SimpleQueue()

    def listen() -> None:
        try:
            requests = line.makefile("rb")
            while True:
                asked.put(receive_blocking(requests))
        finally:
            os.killpg(0, signal.SIGKILL)  # The episode has ended, or has given up on a tool that hangs.

    threading.Thread(target=listen, daemon=True).start()
    own_process = os.getpid()
    line.sendall(packed(own_process))
    while True:
        method, *arguments = asked.get()
        answer: tuple[Any, str | None]
        try:
            answer = getattr(tools, method)(*arguments), None
        except (Exception, SystemExit) as error:
            answer = None, str(error) if isinstance(error, EquipoiseError) else _describe_innermost(error)
        if os.getpid() != own_process:  # A tool has forked, and only one process may answer.
            os._exit(0)
        line.sendall(packed(answer))


def _describe_innermost(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return describe(error)
