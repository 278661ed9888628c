"""The tools that a prompt offers: the same for every item, or read from a field of each item."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic import Field, JsonValue

from equipoise.design.study import Study
from equipoise.errors import InputError, suggest
from equipoise.io.fields import field_names
from equipoise.io.study_file import STUDY_FILE
from equipoise.io.validation import Strict
from equipoise.scoring.options import list_in
from equipoise.scoring.tools import sendable_name
from equipoise.units.messages import Tool
from equipoise.units.rows import Item

PLACE = f"{STUDY_FILE}: prompt.tools"
NO_PARAMETERS: dict[str, JsonValue] = {"type": "object", "properties": {}}
# The type words of the Berkeley Function Calling Leaderboard, and JSON Schema's for the same.
_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAME_SCHEMAS = ("properties", "$defs", "definitions")


class ToolSpec(Strict):
    """A tool that the model may call."""

    name: str
    """The tool's name."""
    description: str = ""
    """What the tool does, in words for the model."""
    parameters: dict[str, JsonValue] = Field(default=NO_PARAMETERS)
    """The JSON schema of the tool's arguments."""


def tools_for(item: Item, tools: Sequence[ToolSpec] | str) -> list[Tool]:
    """Return the tools on offer for an item. `tools` lists them, or names the item's field that does."""
    if not isinstance(tools, str):
        return [Tool(tool.name, tool.description, tool.parameters) for tool in tools]
    place, value = f'{PLACE}: "{tools}" of the item "{item.id}"', item.fields.get(tools)
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    entries = [value] if isinstance(value, dict) else list_in(value)
    if entries is None:
        raise InputError(f'{place} is not a list of tools. Write it as [{{"name": "...", "parameters": {{...}}}}].')
    offered = [_tool(entry, place) for entry in entries]
    names = [tool.name for tool in offered]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'{place} has two tools that would be sent as "{repeated[0]}". Rename one of them.')
    return offered


def tool_faults(study: Study, tools: Sequence[ToolSpec] | str, required: str | None) -> Iterator[str]:
    """Yield a fault for each item whose own tools cannot be sent."""
    if not isinstance(tools, str):
        return
    items = study.items.values()
    if all(item.fields.get(tools) is None for item in items):
        yield f'{PLACE}: the items have no "{tools}". {suggest(tools, field_names(next(iter(items)).fields))}'
        return
    for item in items:
        try:
            names = [tool.name for tool in tools_for(item, tools)]
        except InputError as error:
            yield str(error)
            continue
        if required and required not in names:
            yield f'{STUDY_FILE}: prompt.require_tool: the item "{item.id}" lacks that tool. {suggest(required, names)}'


def _tool(entry: Any, place: str) -> Tool:
    """Read a tool that is written bare, as OpenAI wraps it, or with Anthropic's `input_schema`."""
    entry = entry.get("function", entry) if isinstance(entry, dict) else None
    if not (isinstance(entry, dict) and isinstance(entry.get("name"), str) and entry["name"]):
        raise InputError(f'{place} has a tool with no name. Give each tool a "name".')
    parameters = entry.get("parameters") or entry.get("input_schema") or NO_PARAMETERS
    if not isinstance(parameters, dict):
        raise InputError(f'{place}: the parameters of "{entry["name"]}" are not an object. Give a JSON schema.')
    return Tool(sendable_name(entry["name"]), str(entry.get("description") or ""), _as_json_schema(parameters))


def _as_json_schema(schema: Any) -> Any:
    """Translate type words throughout a schema. Defaults, enums and a property named "type" stay as they are."""
    if isinstance(schema, list):
        return [_as_json_schema(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    translated = dict(schema)
    for key, value in schema.items():
        if key == "type" and isinstance(value, str):
            translated[key] = _TYPES.get(value, value)
        elif key in _HOLD_SCHEMAS:
            translated[key] = _as_json_schema(value)
        elif key in _NAME_SCHEMAS and isinstance(value, dict):
            translated[key] = {name: _as_json_schema(part) for name, part in value.items()}
    return translated
