"""The tools of one episode's MCP server. This runs in the episode's own process, and needs the extra "mcp"."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import CONNECTION_CLOSED
from pydantic_core import to_json

from equipoise.units.episode import ToolResult
from equipoise.units.messages import Tool


class McpClient:
    """A client of one MCP server, for code that has no event loop."""

    def __init__(self, command: Sequence[str], hidden: Collection[str]) -> None:
        """Start the server. It gets this process's environment variables, but for those in `hidden`."""
        program = sys.executable if command[0] == "python" else command[0]
        env = {name: value for name, value in os.environ.items() if name not in hidden}
        server = StdioServerParameters(command=program, args=list(command[1:]), cwd=Path.cwd(), env=env)
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(Client(server)))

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
        try:
            result = self._portal.call(self._client.call_tool, name, dict(arguments))
        except MCPError as error:
            if (error.code, error.message) == (CONNECTION_CLOSED, "Connection closed"):
                os._exit(1)  # The server has crashed. The episode then gets new tools, as after any crash.
            return ToolResult(str(error), True)
        texts = [block.text if block.type == "text" else f"[{block.type} left out]" for block in result.content]
        if not texts and result.structured_content is not None:
            texts = [to_json(result.structured_content).decode()]
        return ToolResult("\n".join(texts), bool(result.is_error))

    def close(self) -> None:
        self._stack.close()
