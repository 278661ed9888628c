"""Checks a JSON schema against the part of the standard that a provider's strict mode takes."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple
from urllib.parse import unquote

from equipoise.io.differences import Path, place


class SchemaRules(NamedTuple):
    """The limits that a provider puts on a JSON schema."""

    unsupported: tuple[str, ...]
    """The keywords that the provider refuses."""
    all_required: bool = False
    object_at_top: bool = False
    highest_min_items: int | None = None
    allows_recursion: bool = True


OPENAI_STRICT = SchemaRules(
    ("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "uniqueItems"), True, True
)
ANTHROPIC = SchemaRules(
    (
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "maxItems", "uniqueItems", "oneOf", "not"),
    ),
    highest_min_items=1,
    allows_recursion=False,
)


def schema_faults(schema: Mapping[str, Any], rules: SchemaRules | None) -> Iterator[str]:
    """Yield each way in which a schema is invalid or breaks a provider's rules."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(dict(schema))
    except SchemaError as error:
        yield f"{_at(tuple(error.path))}, it is not a valid schema ({error.message[:200]}). Fix it."
        return
    if rules is None:
        return
    if rules.object_at_top and schema.get("type") != "object":
        yield 'at the top, its type must be "object". Wrap the answer in an object.'
    if not rules.allows_recursion and (path := _recursive_reference(schema)) is not None:
        yield f'{_at(path)}, "$ref" makes the schema recursive. Write the levels out.'
    for path, part in _parts(schema, ()):
        if rules.highest_min_items is not None and part.get("minItems", 0) > rules.highest_min_items:
            yield f'{_at(path)}, "minItems" can be at most {rules.highest_min_items}. Lower it.'
        for key in sorted(part.keys() & rules.unsupported):
            yield f'{_at(path)}, "{key}" is not supported. Take it out.'
        if "object" in str(part.get("type")) or "properties" in part:
            if part.get("additionalProperties") is not False:
                yield f"{_at(path)}, the object is open. Add additionalProperties = false."
            optional = [name for name in part.get("properties", ()) if name not in part.get("required", ())]
            if optional and rules.all_required:
                yield f'{_at(path)}, "{optional[0]}" is optional. List each property in "required".'


def _recursive_reference(schema: Mapping[str, Any]) -> Path | None:
    """Return the place of a reference that leads back to itself, or None if there is none."""
    targets = {path: part["$ref"] for path, part in _parts(schema, ()) if "$ref" in part}

    def holds(pointer: str, path: Path) -> bool:
        if pointer == "#":
            return path[:1] not in (("$defs",), ("definitions",))
        steps = [unquote(step).replace("~1", "/").replace("~0", "~") for step in pointer.split("/")]
        return steps == ["#", *map(str, path[: len(steps) - 1])]

    leads_to = {path: [inner for inner in targets if holds(pointer, inner)] for path, pointer in targets.items()}
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError as cycle:
        return tuple(cycle.args[1][0])
    return None


def _at(path: Path) -> str:
    """Return the words for a place in a schema."""
    return f"at {place(path) or 'the top'}"


def _parts(schema: Any, path: Path) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """Yield a schema and every schema inside it, each with its place."""
    if not isinstance(schema, Mapping):
        return
    yield path, schema
    yield from _parts(schema.get("items"), (*path, "items"))
    for key in ("properties", "$defs", "definitions"):
        for name, inner in schema.get(key, {}).items():
            yield from _parts(inner, (*path, key, name))
    for key in ("anyOf", "allOf", "oneOf", "prefixItems"):
        for at, inner in enumerate(schema.get(key, ())):
            yield from _parts(inner, (*path, key, at))
