"""The public methods of a user's class, as tools. This runs in the tools' process, and in each episode's fork of it."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import wraps
from types import MethodType
from typing import Any

import docstring_parser
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python

from equipoise.errors import InputError
from equipoise.processes.programs import as_json
from equipoise.units.episode import ToolResult
from equipoise.units.messages import Tool

_NO_TOOLS = ("state", "model_post_init")
_CURE = (
    "Give it named parameters with types that JSON can hold, and use functools.wraps in any decorator. "
    "If it is no tool, start its name with _"
)


class ClassTools:
    """The tools of a class. It is made once, and each episode starts an instance in its own copy."""

    def __init__(self, kind: type) -> None:
        self.names = _method_names(kind)
        self._make, self._loop = _maker(kind), asyncio.Runner()
        self._instance: Any = None
        self._callers: dict[str, TypeAdapter[Any]] = {}
        # These are slow to build, and a plain method's needs no instance. So it is built before any fork.
        for name in self.names:
            if inspect.isfunction(function := inspect.getattr_static(kind, name)):
                with suppress(Exception):  # Listing the tools reports it.
                    self._callers[name] = TypeAdapter(self._bound_later(name, function))

    def start(self, fields: Mapping[str, Any]) -> None:
        """Make the episode's instance."""
        self._instance = self._make(fields)

    def definitions(self) -> list[Tool]:
        """Return the name, description and schema of each tool."""
        return list(map(self._definition, self.names))

    def use(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Run a tool. Bad arguments or an exception become an error result, which the model sees."""
        try:
            json.dumps(arguments, ensure_ascii=False).encode()  # Half of a surrogate pair would spoil the state.
            value = self._awaited(self._caller(name).validate_python(dict(arguments)))
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
            return ToolResult("; ".join(faults), True)
        except (Exception, SystemExit) as error:
            return ToolResult(f"{type(error).__name__}: {error}", True)
        # Equipoise's own process could not unpickle a subclass of str from the user's code, such as an enum.
        return ToolResult(str.__str__(value) if isinstance(value, str) else to_json(value, fallback=_plain).decode())

    def state(self) -> Any:
        """Return the `state` of the instance as JSON, or None if it has none."""
        state = getattr(self._instance, "state", None)
        state = self._awaited(state()) if callable(state) else state
        return to_jsonable_python(state, fallback=_plain, inf_nan_mode="null")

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
        """Return a value, or its result if it is a coroutine, or its values if it is an async generator."""
        value = _collected(value) if inspect.isasyncgen(value) else value
        return self._loop.run(value) if inspect.iscoroutine(value) else value

    def _definition(self, name: str) -> Tool:
        """Return a method as a tool, with its schema from its signature and its description from its docstring."""
        try:
            schema = _without_titles(self._caller(name).json_schema())
        except Exception as error:
            raise InputError(f'the tool "{name}" has no schema ({type(error).__name__}). {_CURE}') from None
        if schema.get("type") != "object":
            raise InputError(f'the tool "{name}" takes its arguments by position, and a model names them. {_CURE}')
        docs = docstring_parser.parse(inspect.getdoc(getattr(self._instance, name)) or "")
        for parameter in docs.params:
            if parameter.arg_name in schema.get("properties", {}) and parameter.description:
                schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
        return Tool(name, (docs.description or "").strip(), schema)


def _maker(kind: type) -> Callable[[Mapping[str, Any]], Any]:
    """Return what makes an instance. The item's fields go to a parameter called `fields`, or else to a required one."""
    try:
        parameters = inspect.signature(kind).parameters
    except ValueError:  # Its constructor is that of a built-in class, such as dict.
        return lambda fields: kind()
    first = next(iter(parameters.values()), None)
    if "fields" in parameters and parameters["fields"].kind is not inspect.Parameter.POSITIONAL_ONLY:
        return lambda fields: kind(fields=fields)
    if first and first.default is first.empty and first.kind <= first.POSITIONAL_OR_KEYWORD:
        return kind
    return lambda fields: kind()


def _plain(value: Any) -> Any:
    """Return a value that JSON cannot hold as one that it can. An object with no text gives its public attributes."""
    if hasattr(value, "__dict__") and str(value) == object.__repr__(value) and not hasattr(value, "keys"):
        return {name: attribute for name, attribute in vars(value).items() if not name.startswith("_")}
    return as_json(value)


async def _collected(values: AsyncIterator[Any]) -> list[Any]:
    return [value async for value in values]


def _method_names(kind: type) -> list[str]:
    """Return the public methods in the order in which they are written, those of base classes first."""
    bases = [base for base in reversed(kind.__mro__) if base is not BaseModel and base.__module__ != "builtins"]
    names = [name for base in bases for name in vars(base)]
    public = [name for name in dict.fromkeys(names) if not name.startswith("_") and name not in _NO_TOOLS]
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
