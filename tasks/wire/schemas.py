"""Checks a JSON schema against the part of the standard that a provider's strict mode takes."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from equipoise.differences import Path, place


class SchemaRules(NamedTuple):
    unsupported: tuple[str, ...]
    all_required: bool = False
    object_at_top: bool = False


OPENAI_STRICT = SchemaRules(
    ("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "uniqueItems"), True, True
)
ANTHROPIC = SchemaRules(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"))


def schema_faults(schema: Mapping[str, Any], rules: SchemaRules | None) -> Iterator[str]:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(dict(schema))
    except SchemaError as error:
        yield f"{_at(tuple(error.path))}, it is not a valid schema ({error.message[:200]}). Mend it."
        return
    if rules is None:
        return
    if rules.object_at_top and schema.get("type") != "object":
        yield 'at the top, its type must be "object". Wrap the answer in an object.'
    for path, part in _parts(schema, ()):
        for key in sorted(part.keys() & rules.unsupported):
            yield f'{_at(path)}, "{key}" is not supported. Take it out.'
        if "object" in str(part.get("type")) or "properties" in part:
            if part.get("additionalProperties") is not False:
                yield f"{_at(path)}, the object is open. Add additionalProperties = false."
            optional = [name for name in part.get("properties", ()) if name not in part.get("required", ())]
            if optional and rules.all_required:
                yield f'{_at(path)}, "{optional[0]}" is optional. List each property in "required".'


def _at(path: Path) -> str:
    return f"at {place(path) or 'the top'}"


def _parts(schema: Any, path: Path) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """A schema and all the schemas inside it."""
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
