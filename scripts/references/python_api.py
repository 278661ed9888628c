"""Writes the page on the Python API, from the signatures and docstrings of the public names."""

import ast
import inspect
import sys
from collections.abc import Iterator
from types import ModuleType

import equipoise
from equipoise.tasks import stats
from scripts.references.docstrings import (
    assigned_name,
    attribute_docstrings,
    definition,
    describe,
    describe_field,
    lineage,
    require,
)
from scripts.references.markdown import prose, table

WIDTH = 88


def page() -> Iterator[str]:
    """Yield the page's paragraphs."""
    yield "# Python API"
    yield (
        "Each command that works on a study is also a function, and returns what the command prints with `--json`. "
        "`folder` is the study's folder, and `Json` is a dict. [Commands](commands.md) describes the options, and "
        "[results.json](results.md) the results. [Notebooks](../reference/notebooks.md) and "
        "[writing an adapter](../reference/writing-an-adapter.md) have examples."
    )
    functions = [name for name in equipoise.__all__ if name.islower()]
    for title, package, names in (
        ("Functions", equipoise, functions),
        ("Classes", equipoise, [name for name in equipoise.__all__ if name not in functions]),
        ("Statistics", stats, stats.__all__),
    ):
        yield f"## {title}"
        yield f"Import these from `{package.__name__}`."
        for name in names:
            yield f"### `{name}`"
            yield from _entry(package, name)


def _entry(package: ModuleType, name: str) -> Iterator[str]:
    thing = getattr(package, name)
    if inspect.isfunction(thing):
        yield f"```py\n{_signature(definition(thing))}\n```"
        yield prose(describe(thing))
    elif inspect.isclass(thing):
        yield prose(describe(thing))
        yield from _members(thing)
    else:
        yield prose(require(_alias_docstring(name, thing), f"{package.__name__}.{name}"))


def _alias_docstring(name: str, alias) -> str | None:
    """Return the docstring of a type alias, which does not know the module that defines it."""
    modules = [module for title, module in sys.modules.items() if title.startswith("equipoise.")]
    holders = (module for module in modules if vars(module).get(name) is alias)
    return next(filter(None, (attribute_docstrings(module).get(name) for module in holders)), None)


def _members(owner: type) -> Iterator[str]:
    """Yield the class's public base, a table of its own fields and properties, and its methods."""
    bases = [base.__name__ for base in lineage(owner)[1:2] if base.__name__ in (*equipoise.__all__, *stats.__all__)]
    yield from (f"It extends [`{base}`](#{base.lower()})." for base in bases)
    fields, methods = [], []
    for node in definition(owner).body:
        name = assigned_name(node) or getattr(node, "name", "_")
        if name.startswith("_"):
            continue
        if not isinstance(node, ast.FunctionDef):
            fields.append((f"`{name}`", _code(getattr(node, "annotation", None)), describe_field(owner, name)))
            continue
        docstring = require(ast.get_docstring(node), f"{owner.__module__}.{owner.__name__}.{name}")
        if any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list):
            fields.append((f"`{name}`", _code(node.returns), docstring))
        else:
            methods += [f"```py\n{_signature(node, f'{owner.__name__}.')}\n```", prose(docstring)]
    if fields:
        yield table(["Attribute", "Type", "Meaning"], fields)
    yield from methods


def _code(annotation: ast.expr | None) -> str:
    return f"`{_source(annotation).replace(' | ', ' or ')}`" if annotation else ""


def _source(annotation: ast.expr) -> str:
    """Return an annotation as it is written, without the quotes of a forward reference."""
    return str(annotation.value) if isinstance(annotation, ast.Constant) else ast.unparse(annotation)


def _signature(function: ast.FunctionDef, prefix: str = "") -> str:
    def parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
        return f"{argument.arg}: {_source(argument.annotation)}" + (f" = {ast.unparse(default)}" if default else "")

    given = function.args
    positional = [argument for argument in (*given.posonlyargs, *given.args) if argument.arg not in ("self", "cls")]
    parts = list(map(parameter, positional, [None] * (len(positional) - len(given.defaults)) + given.defaults))
    if given.vararg or given.kwonlyargs:
        parts.append("*" + (parameter(given.vararg) if given.vararg else ""))
    parts += map(parameter, given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        parts.append("**" + parameter(given.kwarg))
    opening, closing = f"{prefix}{function.name}(", f") -> {_source(function.returns)}"
    line = opening + ", ".join(parts) + closing
    return line if len(line) <= WIDTH else "\n".join([opening, *(f"    {part}," for part in parts), closing])
