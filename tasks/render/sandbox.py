"""Jinja's sandbox, with limits on the time that a rendering takes and on the size of what it makes."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from time import thread_time
from typing import Any

from jinja2 import StrictUndefined, Template, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from equipoise.tasks.render.cells import Flag, Nested, for_filter

MOST_SECONDS = 5
MOST_CHARACTERS = 32_000_000
MOST_BITS = 100_000
# These methods and filters make a result as large as a number among their arguments asks for.
_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice", "tojson", "to_bytes"}
_SIZED = (str, bytes, list, tuple)
_rendering = threading.local()


class LimitError(Exception):
    """A template took too long, or made too much."""


def _check(size: float = 0) -> None:
    """Raise LimitError if a value is too large, or if the template has run for too long."""
    if size > MOST_CHARACTERS:
        raise LimitError(f"it makes over {MOST_CHARACTERS:,} characters")
    # The clock starts at the first check, since reading it takes longer than most templates do.
    now = thread_time()
    _rendering.deadline = _rendering.deadline or now + MOST_SECONDS
    if now > _rendering.deadline:
        raise LimitError(f"it takes over {MOST_SECONDS} s")


def _checked(value: Any) -> Any:
    """Return a value, once its size and the template's time have been checked."""
    _check(len(value) if isinstance(value, _SIZED) else 0)
    return value


def _widths(text: Any) -> int:
    """Return the padding that a format string asks for."""
    return sum(int(width[:12]) for width in re.findall(r"[%:][-+ #<>^=.]*(\d+)", text)) if isinstance(text, str) else 0


def _check_call(name: str, arguments: Sequence[Any]) -> None:
    """Refuse a method or a filter before it runs, if its result would be too large. Its subject comes first."""
    texts = [argument for argument in arguments if isinstance(argument, str)]
    most = max((argument for argument in arguments if isinstance(argument, int)), default=0)
    if name in _PADDING:
        _check(most)
    elif name == "lipsum":
        _check(most * 1000)
    elif name == "format" and texts:
        _check(_widths(texts[0]))
    elif name == "replace" and len(texts) == 3:
        _check(texts[0].count(texts[1]) * len(texts[2]))
    elif name == "join" and texts:
        parts = [part for argument in arguments if isinstance(argument, list | tuple | range) for part in argument]
        _check(sum(len(texts[-1]) + (len(part) if isinstance(part, str) else 0) for part in parts))


def _limited(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a filter that checks the size of its arguments and of its result."""

    @wraps(function)
    def limited(*arguments: Any, **named: Any) -> Any:
        arguments = tuple(for_filter(name, argument) for argument in arguments)
        _check_call(name, (*arguments, *named.values()))
        return _checked(function(*arguments, **named))

    return limited


@pass_context
def _each(context: Context, values: Iterable[Any]) -> Iterator[Any]:
    """Return a loop's values, with the limits checked at each."""
    return map(_checked, values)


def _printed(value: Any) -> Any:
    """Return a value as a template prints it. A null is refused, and the text counts against the limit."""
    if value is None:
        raise ValueError("a field is null")
    value = str(value) if isinstance(value, Nested) else value
    # What a macro or a block prints is gathered out of sight, so it is counted here.
    _rendering.printed += len(value) if isinstance(value, str) else 0
    if _rendering.printed > 4 * MOST_CHARACTERS:
        _check(_rendering.printed)
    return value


class _Checkpoints(NodeTransformer):
    """Puts a check in each turn of a loop and after each `~`, for which the sandbox has no hook."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = nodes.Filter(node.iter, "_each", [], [], None, None, lineno=node.lineno)
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return nodes.Filter(self.generic_visit(node), "_checked", [], [], None, None, lineno=node.lineno)


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, with limits on the time and the memory that a template may use."""

    intercepted_binops = frozenset(["+", "*", "**", "%"])

    def __init__(self) -> None:
        # Chat text is full of "{#", so comments get marks that no one types by chance.
        marks: dict[str, Any] = {"comment_start_string": "{##", "comment_end_string": "##}"}
        super().__init__(undefined=StrictUndefined, keep_trailing_newline=True, finalize=_printed, **marks)
        self.filters = {name: _limited(name, function) for name, function in self.filters.items()}
        self.filters |= {"_each": _each, "_checked": _checked}
        # Kept out of the globals, or a column named "range" would be taken for the function.
        self.functions = {**self.globals, "lipsum": _limited("lipsum", self.globals["lipsum"])}  # type: ignore[arg-type]
        self.globals.clear()
        self.tests["true"] = lambda value: value is True or (isinstance(value, Flag) and bool(value))
        self.tests["false"] = lambda value: value is False or (isinstance(value, Flag) and not value)

    def getattr(self, holder: Any, attribute: str) -> Any:
        """Look a name up in the object that a cell holds, before the methods of the cell's text.

        A list of objects gives that field of each, as a dotted name does elsewhere in the study file.
        """
        entries = holder.entries if isinstance(holder, Nested) else holder
        if (
            isinstance(entries, list)
            and entries
            and all(isinstance(entry, dict) and attribute in entry for entry in entries)
        ):
            return [entry[attribute] for entry in entries]
        if isinstance(holder, Nested) and (
            hasattr(holder.entries, attribute) or (isinstance(holder.entries, dict) and attribute in holder.entries)
        ):
            holder = holder.entries
        return super().getattr(holder, attribute)

    def build(self, tree: nodes.Template) -> Template:
        _begin()  # Jinja works out what is constant as it compiles.
        template = self.from_string(_Checkpoints().visit(tree).set_environment(self))
        template.globals = {}  # Jinja would walk its empty chain of them on each rendering.
        return template

    def fill(self, template: Template, values: Mapping[str, Any]) -> str:
        _begin()
        pieces, size = [], 0
        for piece in template.generate(values):
            pieces.append(piece)
            size += len(piece)
            if size > MOST_CHARACTERS:
                _check(size)
        return "".join(pieces)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)
        subject = getattr(method, "__self__", None)
        _check_call(str(getattr(method, "__name__", "")), (subject, *arguments, *named.values()))
        return _checked(super().call(context, function, *arguments, **named))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = {"*": left.bit_length() + right.bit_length(), "**": (left.bit_length() - 1) * right}
            if bits.get(operator, 0) > MOST_BITS:
                raise LimitError(f"it makes a number of over {MOST_BITS:,} bits")
        elif operator == "*":
            for repeated, times in ((left, right), (right, left)):
                _check(len(repeated) * times if isinstance(repeated, _SIZED) and isinstance(times, int) else 0)
        elif operator == "%":
            _check(_widths(left))
        return _checked(super().call_binop(context, operator, left, right))


def _begin() -> None:
    """Reset the limits before a template is rendered."""
    _rendering.deadline, _rendering.printed = None, 0
