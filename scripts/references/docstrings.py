"""Reads the descriptions of classes, functions and fields from their docstrings."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise


class Undescribed(Exception):
    """A name that the manual lists has no docstring."""


@cache
def definition(thing) -> ast.AST:
    """Return the syntax tree of a module, or of a class or function at the top of one."""
    if inspect.ismodule(thing):
        return ast.parse(inspect.getsource(thing))
    module = definition(sys.modules[thing.__module__])
    return next(node for node in module.body if getattr(node, "name", None) == thing.__name__)


def assigned_name(node: ast.AST) -> str | None:
    """Return the name that a statement assigns or annotates."""
    match node:
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return None


def attribute_docstrings(owner) -> dict[str, str]:
    """Return the string that follows each assignment in a class or a module."""
    return {
        name: inspect.cleandoc(following.value.value)
        for node, following in pairwise(definition(owner).body)
        if (name := assigned_name(node))
        and isinstance(following, ast.Expr)
        and isinstance(following.value, ast.Constant)
    }


def lineage(owner: type) -> list[type]:
    """Return a class and those of its bases that its own package defines, nearest first."""
    package = owner.__module__.partition(".")[0]
    # A TypedDict's bases are not in its __mro__.
    bases = [getattr(sys.modules[owner.__module__], ast.unparse(base), None) for base in definition(owner).bases]
    ours = [base for base in bases if isinstance(base, type) and base.__module__.partition(".")[0] == package]
    return [owner, *(ancestor for base in ours for ancestor in lineage(base))]


def describe(thing) -> str:
    """Return the docstring of a class or a function. An inherited one does not count."""
    return require(ast.get_docstring(definition(thing)), f"{thing.__module__}.{thing.__name__}")


def describe_field(owner: type, name: str) -> str:
    """Return the docstring of a field, from the nearest class that gives one."""
    found = next(filter(None, (attribute_docstrings(base).get(name) for base in lineage(owner))), None)
    return require(found, f"{owner.__module__}.{owner.__name__}.{name}")


def require(docstring: str | None, place: str) -> str:
    """Return a docstring, or raise `Undescribed` if there is none."""
    if not docstring:
        raise Undescribed(f"{place} has no description. Give it a docstring, which the manual will print.")
    return docstring
