"""The scorer for tool calls. Its rules follow those of the Berkeley Function Calling Leaderboard (BFCL).

- Strings are compared in lower case, without spaces and `,./-_*^`. Unlike in BFCL, a leading minus and a decimal point
  count.
- Numbers are compared by value. "6" is not 6, and true is not 1.
- In BFCL's form of a target, an object lists the allowed values for each key.
- Only the target says what may be left out. The tool's own `required` list is not consulted.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from equipoise.io.cells import parse_nested
from equipoise.scoring.scorers.base import NO_ANSWER, Data, Scorer
from equipoise.scoring.tools import sendable_name
from equipoise.units.messages import Reply, ToolCall
from equipoise.units.rows import Item, Record

MAY_BE_OMITTED = ""
"""Among a parameter's allowed values, this says that a call may leave the parameter out."""
# BFCL ignores these marks in a string. A leading minus and a decimal point count here, since they change a number.
_IGNORED = re.compile(r"[ ,/_*^]|(?<!\d)\.|\.(?!\d)|(?!^-\d)-")


class ExpectedCall(NamedTuple):
    """A tool call that a target asks for."""

    name: str
    allowed: Mapping[str, Sequence[Any]]
    """The allowed values of each parameter."""


class ToolCalls(Scorer):
    """Scores 1 if the reply makes exactly the target's calls, in any order, each with allowed arguments."""

    reads_tool_names = True
    kind: Literal["tool_call"] = "tool_call"

    def data(self, item: Item) -> dict[str, Any]:
        return {"target": item.fields.get(self.target or "")}

    def item_fault(self, item: Item, table: str) -> str | None:
        try:
            _expected_calls(self.data(item)["target"])
        except ValueError as error:
            return (
                f'"{self.target}" {error}. Write [{{"name": "f", "arguments": {{"x": 1}}}}], or '
                '[{"f": {"x": [1, 2]}}] to list the allowed values, or [] for no call.'
            )
        return None

    def read_reply(self, reply: Reply, data: Data) -> Record:
        text, calls = replace(reply, chose_tool=True).content, reply.tool_calls
        if not text.strip() or any(call.arguments is None for call in calls):
            return Record(text, failure=NO_ANSWER)
        right = _can_pair(_expected_calls(data["target"]), calls)
        return Record(text, float(right), {"answer": ", ".join(call.name for call in calls)[:200]})


def _expected_calls(target: Any) -> list[ExpectedCall]:
    """Return the calls that a target asks for. Raise ValueError if it is no call, or list of calls."""
    target = parse_nested(target) if isinstance(target, str) else target
    if not isinstance(target, list | dict):
        raise ValueError("is not a list of calls")
    return [_expected_call(entry) for entry in (target if isinstance(target, list) else [target])]


def _expected_call(entry: Any) -> ExpectedCall:
    """Read one call of a target, and raise ValueError if it is not a call."""
    if isinstance(entry, dict) and isinstance(entry.get("function"), dict) and "arguments" in entry["function"]:
        entry = entry["function"]  # As OpenAI's replies hold a call.
    if isinstance(entry, dict) and isinstance(entry.get("name"), str):
        if unknown := entry.keys() - {"name", "arguments", "id", "type"}:
            raise ValueError(f'has a call with the unknown key "{min(unknown)}"')
        arguments = entry.get("arguments", {})
        arguments = parse_nested(arguments) if isinstance(arguments, str) else arguments
        if isinstance(arguments, dict):
            return ExpectedCall(entry["name"], _as_only_allowed(arguments))
    elif isinstance(entry, dict) and len(entry) == 1:
        ((name, allowed),) = entry.items()
        if isinstance(allowed, dict) and all(isinstance(values, list) for values in allowed.values()):
            return ExpectedCall(name, allowed)
    raise ValueError("has an entry that is not a call")


def _as_only_allowed(value: Any) -> Any:
    """Rewrite exact arguments in BFCL's form, in which each key of an object lists its allowed values."""
    if isinstance(value, dict):
        return {key: [_as_only_allowed(inner)] for key, inner in value.items()}
    return [_as_only_allowed(inner) for inner in value] if isinstance(value, list) else value


def _can_pair(expected: Sequence[ExpectedCall], calls: Sequence[ToolCall]) -> bool:
    """Return whether each expected call can be given a call of its own, with none left over."""
    if len(expected) != len(calls):
        return False
    fitting = [[at for at, call in enumerate(calls) if _fits(call, wanted)] for wanted in expected]
    owners: dict[int, int] = {}

    # Taking the first fit could use up the only call that suits a later one, so earlier pairs may be undone.
    def assign(wanted: int, tried: set[int]) -> bool:
        for at in fitting[wanted]:
            if at not in tried:
                tried.add(at)
                if at not in owners or assign(owners[at], tried):
                    owners[at] = wanted
                    return True
        return False

    return all(assign(wanted, set()) for wanted in range(len(expected)))


def _fits(call: ToolCall, wanted: ExpectedCall) -> bool:
    """Return whether a tool call has the expected name and allowed arguments."""
    return call.name in (wanted.name, sendable_name(wanted.name)) and _matches(call.arguments, wanted.allowed)


def _matches(given: Any, allowed: Any) -> bool:
    """Return whether a value is the allowed one. Lists keep their order, and true is not 1."""
    if isinstance(allowed, Mapping):
        if not isinstance(given, Mapping) or given.keys() - allowed.keys():
            return False
        choices = {key: values if isinstance(values, list) else [values] for key, values in allowed.items()}
        return all(
            any(_matches(given[key], value) for value in values) if key in given else MAY_BE_OMITTED in values
            for key, values in choices.items()
        )
    if isinstance(allowed, list):
        return isinstance(given, list) and len(given) == len(allowed) and all(map(_matches, given, allowed))
    if isinstance(allowed, str):
        return isinstance(given, str) and _comparable(given) == _comparable(allowed)
    return isinstance(given, bool) == isinstance(allowed, bool) and bool(given == allowed)


def _comparable(text: str) -> str:
    """Return a string in the form in which it is compared. One of marks alone, such as "*", stays as it is."""
    return _IGNORED.sub("", text.strip()).lower().replace("'", '"') or text
