"""Writes the page of study keys, from the models that read the study file."""

import inspect
import json
from collections.abc import Collection, Iterator
from typing import Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from equipoise.design.loading import BUILT_IN, adapter_class
from equipoise.io.template_files import TemplateText
from equipoise.scoring.scorers import Scorer
from equipoise.spec.contrasts import TestName
from equipoise.spec.seats import Api
from equipoise.spec.study_file import Spec
from scripts.references.docstrings import describe, describe_field, lineage
from scripts.references.markdown import link, prose, table, type_in_words

Places = dict[type[BaseModel], str]
"""The heading of each model's table, which is the first place where a study file can have it."""


def page() -> Iterator[str]:
    """Yield the page's paragraphs."""
    yield "# Study keys"
    yield (
        "This page lists every key of `study.toml`. [The study file](../reference/study-file.md) explains how they "
        "work together. `NAME` stands for a name that you choose. A key with no default here is optional, unless it "
        "is marked as required."
    )
    yield 'A template is a Jinja template in quotes, or the path of one, as in `{ file = "prompt.txt" }`.'
    places: Places = {Spec: "", Scorer: "[score]"}
    yield "## Top level"
    yield from _tables(Spec, "", places, "###")
    yield "## `[score]`"
    yield "Every scorer has these keys, under `[score]` or `[measures.NAME]`. Each kind adds the keys listed below it."
    yield from _tables(Scorer, "score", places, "###", without=["kind"])
    # A test may have registered a scorer of its own.
    for kind, scorer in sorted(Scorer.kinds.items()):
        yield f"### Scorer `{kind}`"
        needs = f" It requires `{scorer.needs}`." if scorer.needs else ""
        yield f'`kind = "{kind}"`. {prose(describe(scorer))}{needs}'
        yield from _tables(scorer, "score", places, "####", without=Scorer.model_fields)
    yield "## Adapters"
    yield "An adapter's options go in the table that has its name."
    for name in BUILT_IN:
        adapter = adapter_class(name, None)
        yield f"### `[{name}]`"
        yield prose(describe(adapter))
        yield from _tables(adapter, name, places, "####")


def _tables(
    model: type[BaseModel], path: str, places: Places, level: str, without: Collection[str] = ()
) -> Iterator[str]:
    """Yield the table of a model's keys, and then a section for each table within it that has none yet."""
    fields = {name: field for name, field in _own_first(model) if name not in without}
    inner = []
    for name, field in fields.items():
        for nested, place, is_list in _models_in(field.annotation, f"{path}.{name}".lstrip(".")):
            if nested not in places:
                places[nested] = f"[[{place}]]" if is_list else f"[{place}]"
                inner.append((nested, place))
    if fields:
        hints = _annotations(model)
        rows = [
            (f"`{name}`", _type(hints[name], places), _default(field), describe_field(model, name))
            for name, field in fields.items()
        ]
        yield table(["Key", "Type", "Default", "Meaning"], rows)
    for nested, place in inner:
        yield f"{level} `{places[nested]}`"
        yield prose(describe(nested))
        yield from _tables(nested, place, places, level)


def _annotations(model: type[BaseModel]) -> dict[str, object]:
    """Return the types of a model's fields as they are written, its own before those that it inherits."""
    found: dict[str, object] = {}
    for base in lineage(model):
        found |= {name: hint for name, hint in inspect.get_annotations(base).items() if name not in found}
    return found


def _own_first(model: type[BaseModel]) -> list[tuple[str, FieldInfo]]:
    """Return a model's fields: the required ones, then its own, then those that it inherits."""
    order = list(_annotations(model))
    return sorted(model.model_fields.items(), key=lambda pair: (not pair[1].is_required(), order.index(pair[0])))


def _models_in(hint, place: str, is_list: bool = False) -> Iterator[tuple[type[BaseModel], str, bool]]:
    origin = get_origin(hint)
    if origin is None and isinstance(hint, type) and issubclass(hint, BaseModel):
        yield hint, place, is_list
    for argument in get_args(hint):
        yield from _models_in(argument, f"{place}.NAME" if origin is dict else place, is_list or origin is list)


def _type(hint, places: Places) -> str:
    def named(kind) -> str | None:
        if kind in (Api, TestName):  # Their values are the names that are registered.
            return type_in_words(Literal[*TypeAdapter(kind).json_schema()["enum"]], named, "table")
        if kind == TemplateText:
            return "template"
        return link(places[kind]) if isinstance(kind, type) and kind in places else None

    return type_in_words(hint, named, "table").removesuffix(" or null")  # TOML has no null.


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return (
        ""
        if isinstance(default, BaseModel | dict) or default in (None, "", [])
        else f"`{json.dumps(default, ensure_ascii=False)}`"
    )
