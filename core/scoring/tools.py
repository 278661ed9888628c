"""Tool names as providers accept them, and which part of a reply with tool calls is scored."""

import re
from collections.abc import Sequence
from dataclasses import replace

from equipoise.units.messages import Reply

OFFERED_TOOLS = "offered_tools"
"""In a unit's data: the names of the tools that came from its item."""


def sendable_name(name: str) -> str:
    """Return a tool's name with an underscore for each character that providers refuse, such as a dot."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def with_tools(reply: Reply, offered: Sequence[str], required: str | None) -> Reply | None:
    """Return the reply as scorers must see it, given the tools on offer. Return None if it lacks the required call."""
    if required:
        calls = sorted(reply.tool_calls, key=lambda call: call.name != required)
        return replace(reply, tool_calls=calls) if calls and calls[0].name == required else None
    if not reply.tool_calls:
        return reply
    return replace(reply, chose_tool=len({*offered, *(call.name for call in reply.tool_calls)}) > 1 or not offered)
