"""What runs in an episode's own process: a fresh instance of the user's class of tools, and an MCP server's client.

One process imports the user's code, and forks for each episode. So an episode starts in milliseconds, shares no state
with another, and can be killed alone.
"""

import asyncio
import gc
import inspect
import json
import os
import signal
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial, wraps
from pathlib import Path
from queue import SimpleQueue
from types import MethodType
from typing import Any

import docstring_parser
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python

from equipoise.errors import EquipoiseError, InputError, describe
from equipoise.processes.messages import packed, receive_blocking
from equipoise.processes.user_modules import import_callable, require_unchanged
from equipoise.units.episode import ToolResult
from equipoise.units.messages import Tool

MCP_CURE = 'An MCP server needs the extra "mcp": pip install ".[mcp]"'


def start_forking(folder: Path, reference: str | None, digests: Mapping[str, str], *, mcp: bool) -> Callable[..., None]:
    """Import the tools' code, and return the function that starts listening for episodes at a socket's path."""
    require_unchanged(folder, digests)
    os.chdir(folder)
    kind = import_callable(folder, reference) if reference else None
    if reference and not isinstance(kind, type):
        raise InputError(f"{reference}: this is not a class. Make the tools the methods of a class.")
    if mcp:
        try:
            import mcp as _  # noqa: F401  Once here, and not in each fork.
        except ImportError:
            raise InputError(MCP_CURE) from None
    tools = _Tools(kind)  # Each fork has its own copy.
    _warm_up()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            _serve(self.request, tools)

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        max_children = request_queue_size = 4096

        def collect_children(self, *, blocking: bool = False) -> None:
            """Reap the episodes that have ended. The inherited method asks after each running one, on each fork."""
            with suppress(ChildProcessError):
                while self.active_children and (ended := os.waitpid(-1, os.WNOHANG)[0]):
                    self.active_children.discard(ended)

    def listen(path: str) -> None:
        threading.Thread(target=Server(path, Handler).serve_forever, daemon=True).start()

    return listen


def _warm_up() -> None:
    """Call a made-up tool, so that what pydantic loads on first use is loaded once and not in each fork."""

    class Example:
        def echo(self, text: str) -> list[str]:
            return [text]

    tools = _Tools(Example)
    tools.start({}, ())
    tools.use("echo", {"text": ""})
    tools.state()
    gc.freeze()  # A collection in a fork would copy every page that it looks at.


def _serve(line: socket.socket, tools: "_Tools") -> None:
    """Answer one episode's requests, each the name of a method of `_Tools` with its arguments."""
    os.setpgid(0, 0)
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


class _Tools:
    """The tools of one episode: the methods of the user's class, and those of an MCP server."""

    def __init__(self, kind: type | None) -> None:
        self._kind, self._stack = kind, ExitStack()
        self._instance: Any = None
        self._mcp: _McpClient | None = None
        self._loop = asyncio.Runner()
        self._callers: dict[str, TypeAdapter[Any]] = {}
        # These are slow to build, and a plain method's needs no instance. So it is built once, before any fork.
        for name in _method_names(kind):
            if inspect.isfunction(function := inspect.getattr_static(kind, name)):
                with suppress(Exception):  # Listing the tools reports it.
                    self._callers[name] = TypeAdapter(self._bound_later(name, function))

    def start(self, fields: Mapping[str, Any], mcp: Sequence[str]) -> None:
        if self._kind:
            takes_fields = bool(inspect.signature(self._kind).parameters)
            self._instance = self._kind(fields) if takes_fields else self._kind()
        if mcp:
            self._mcp = _McpClient(mcp, self._stack)

    def definitions(self) -> list[Tool]:
        """Return the name, description and schema of each tool."""
        return [*map(self._definition, _method_names(self._kind)), *(self._mcp.definitions() if self._mcp else ())]

    def use(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Run a tool. Bad arguments or an exception become an error result, which the model sees."""
        if self._mcp and name not in _method_names(self._kind):
            return self._mcp.use(name, arguments)
        try:
            json.dumps(arguments, ensure_ascii=False).encode()  # Half of a surrogate pair would spoil the state.
            value = self._awaited(self._caller(name).validate_python(dict(arguments)))
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
            return ToolResult("; ".join(faults), True)
        except (Exception, SystemExit) as error:
            return ToolResult(f"{type(error).__name__}: {error}", True)
        # The parent could not unpickle a subclass of str from the user's code, such as an enum.
        return ToolResult(str.__str__(value) if isinstance(value, str) else to_json(value, fallback=str).decode())

    def state(self) -> Any:
        """Return the `state` of the user's class as JSON, or None if it has none."""
        state = getattr(self._instance, "state", None)
        state = self._awaited(state()) if callable(state) else state
        return to_jsonable_python(state, fallback=str, inf_nan_mode="null")

    def close(self) -> None:
        self._stack.close()

    def _caller(self, name: str) -> TypeAdapter[Any]:
        """Return what validates a model's arguments, and calls the tool with them."""
        if name not in self._callers:
            self._callers[name] = TypeAdapter(getattr(self._instance, name))
        return self._callers[name]

    def _bound_later(self, name: str, function: Callable[..., Any]) -> Any:
        """Return a function with a method's signature, which calls that method of the instance that is yet to come."""
        method: Any = wraps(function)(lambda *positional, **named: getattr(self._instance, name)(*positional, **named))
        method.__signature__ = inspect.signature(MethodType(function, self))  # Without `self`.
        return method

    def _awaited(self, value: Any) -> Any:
        """Return a value, or its result if it is a coroutine."""
        return self._loop.run(value) if inspect.iscoroutine(value) else value

    def _definition(self, name: str) -> Tool:
        """Return a method as a tool, with its schema from its signature and its description from its docstring."""
        try:
            schema = _without_titles(self._caller(name).json_schema())
        except Exception as error:
            cure = "Give its parameters types that JSON can hold, or start its name with _"
            raise InputError(f'the tool "{name}" has no schema ({type(error).__name__}). {cure}') from None
        docs = docstring_parser.parse(inspect.getdoc(getattr(self._instance, name)) or "")
        for parameter in docs.params:
            if parameter.arg_name in schema.get("properties", {}) and parameter.description:
                schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
        return Tool(name, (docs.description or "").strip(), schema)


def _method_names(kind: type | None) -> list[str]:
    """Return the public methods in the order in which they are written, those of base classes first."""
    names = [name for base in reversed(kind.__mro__) for name in vars(base)] if kind else []
    public = [name for name in dict.fromkeys(names) if not name.startswith("_") and name != "state"]
    return [name for name in public if inspect.isroutine(method := getattr(kind, name)) and callable(method)]


def _without_titles(schema: Any) -> Any:
    """Remove the titles that pydantic makes up from names. A property called "title" holds an object, and stays."""
    if isinstance(schema, list):
        return [_without_titles(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value if key == "default" else _without_titles(value)
        for key, value in schema.items()
        if not (key == "title" and isinstance(value, str))
    }


class _McpClient:
    """A client of one MCP server, for code that has no event loop. The stack ends the server."""

    def __init__(self, command: Sequence[str], stack: ExitStack) -> None:
        from anyio.from_thread import start_blocking_portal
        from mcp import Client, StdioServerParameters

        program = sys.executable if command[0] == "python" else command[0]
        server = StdioServerParameters(command=program, args=list(command[1:]), cwd=Path.cwd())
        self._portal = stack.enter_context(start_blocking_portal())
        self._client = stack.enter_context(self._portal.wrap_async_context_manager(Client(server)))

    def definitions(self) -> list[Tool]:
        """Return the tools that the MCP server offers."""
        tools, cursor = list[Tool](), None
        while True:
            page = self._portal.call(partial(self._client.list_tools, cursor=cursor))
            tools += [Tool(tool.name, tool.description or "", tool.input_schema) for tool in page.tools]
            cursor = page.next_cursor
            if not cursor:
                return tools

    def use(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Run a tool on the MCP server, and return the text of its result."""
        from mcp import MCPError

        try:
            result = self._portal.call(self._client.call_tool, name, dict(arguments))
        except MCPError as error:
            return ToolResult(str(error), True)
        texts = [block.text if block.type == "text" else f"[{block.type} left out]" for block in result.content]
        if not texts and result.structured_content is not None:
            texts = [to_json(result.structured_content).decode()]
        return ToolResult("\n".join(texts), bool(result.is_error))
