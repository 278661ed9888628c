"""Slips in templates and items that raise no error, and would still spoil the result."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from equipoise.adapter import Check
from equipoise.choices import LETTERS, options_in, position
from equipoise.scorers import Choice
from equipoise.study import Study
from equipoise.tables import fold
from equipoise.tasks.render.contracts import readable
from equipoise.tasks.render.templates import Template
from equipoise.tasks.render.units import render_stage

RENDERED_AGAIN = 50
# A field as str.format, a shell or the % operator would name it.
_PLACEHOLDER = re.compile(r"(?<!\{)\{\s*(?:(?:item|row|doc)\.)?(\w[\w -]*?)(?:![rs])?\s*\}|\$(\w{2,})|%\((\w+)\)s")
_PYTHON_OBJECT = re.compile(r"<(?:built-in method|bound method|generator object) [\w.]+")
_LOST_VALUES = ("nan", "NaN", "#N/A", "<NA>", "#DIV/0!", "#REF!", "#NAME?", "#VALUE!", "#NUM!", "#ERROR!")


def slip_checks(study: Study, digests: Sequence[bytes], *, items_alike: bool) -> Iterator[Check]:
    """`digests` are those of the first stage's units. With `items_alike`, some arm asks the same of every item."""
    templates: list[Template] = list(study.templates.values())
    fields = {fold(name) for item in study.items.values() for name in item.fields}
    yield from islice(_chance(study, templates, fields, digests), 1)
    for template in templates:
        yield from _placeholders(template, fields, items_alike=items_alike)
        if link := re.search(r"file://\S+|\A[\w./-]+\.(?:j2|jinja2?|txt|md)\Z", template.text):
            cure = 'For the file\'s content, write { file = "..." }.'
            yield Check("templates", False, f'{template.place}: "{link[0][:80]}" is sent as text. {cure}', warning=True)
    # A template that sees a reply belongs to a later stage.
    asking = [one for one in templates if not any(name.startswith("reply") for name in one.names)]
    used = sorted({name for template in asking for name in template.names if fold(name) in fields})
    yield from _item_checks(study, used)
    yield from _target_checks(study)
    yield from _letter_checks(study)


def _chance(study: Study, templates: Sequence[Template], fields: set[str], digests: Sequence[bytes]) -> Iterator[Check]:
    cure = "It could not be frozen. Make the choice in a column of the items, or in the arms."
    for template in templates:
        if "random" in template.filters or "lipsum" in template.names - fields:
            yield Check("templates", False, f"{template.place}: it draws at random, so it renders differently. {cure}")
    for one, digest in zip(islice(render_stage(study, study.stages[0], {}), RENDERED_AGAIN), digests, strict=False):
        printed = one.body and _PYTHON_OBJECT.search(readable(one.body))
        written = (str(study.items[one.unit.item].fields), *(template.text for template in templates))
        if printed and not any(printed[0] in text for text in written):
            text = f'the request for the item "{one.unit.item}" holds "{printed[0]} ...>", and not its value.'
            yield Check("templates", False, f"{text} Add () to a method, or | join to a filter's list.")
        elif one.digest != digest:
            text = f'the request for the item "{one.unit.item}" came out differently when rendered twice.'
            yield Check("templates", False, f"{text} {cure}")


def _placeholders(template: Template, fields: set[str], *, items_alike: bool) -> Iterator[Check]:
    for typed, name in {one[0]: "".join(one.groups("")) for one in _PLACEHOLDER.finditer(template.text)}.items():
        if fold(name) in fields and fold(name) not in map(fold, template.names):
            effect = ", so each item gets the same prompt" if items_alike else ""
            text = f"{template.place}: {typed} is sent as it stands{effect}. For the field, write {{{{ {name} }}}}."
            yield Check("templates", False, text, warning=not items_alike)


def _item_checks(study: Study, used: Sequence[str]) -> Iterator[Check]:
    items = study.items.values()
    if used and (empty := [item.id for item in items if all(_is_empty(item.fields.get(name)) for name in used)]):
        text = f"every field that the prompt uses ({', '.join(used)}) is empty in {_some(empty)}"
        yield Check("items", False, f'{text}. Fill it in, or take out the row if it is no item, like a "Total".')
    if used and (headers := [item.id for item in items if all(item.fields.get(name) == name for name in used)]):
        yield Check("items", False, f"the header stands again as {_some(headers)}. Take out the row.", warning=True)
    for name in used:
        if links := [item.id for item in items if str(item.fields.get(name)).startswith("file://")]:
            text = f'"{name}" holds a file:// address in {_some(links)}, which is sent as text.'
            yield Check("items", False, f"{text} Put the file's content there.", warning=True)


def _target_checks(study: Study) -> Iterator[Check]:
    for target in dict.fromkeys(scorer.target for scorer in study.spec.scorers.values() if scorer.target):
        if lost := [item.id for item in study.items.values() if _is_nan(item.fields.get(target))]:
            text = f'the target "{target}" is NaN, a missing value, in {_some(lost)}.'
            cure = "Give the right answer. If that is the very word, write NAN, or an error such as #REF! as #ref!."
            yield Check("items", False, f"{text} {cure}")


def _letter_checks(study: Study) -> Iterator[Check]:
    """Where some items are keyed by letter, "C" among the options A, C, D and K could mean two of them."""
    for scorer in study.spec.scorers.values():
        if isinstance(scorer, Choice) and isinstance(scorer.choices, str) and scorer.index_from is None:
            keyed, doubtful = False, []
            for item in study.items.values():
                options, target = options_in(item.fields.get(scorer.choices)), item.fields.get(scorer.target or "")
                if target in LETTERS[: len(options)]:
                    in_words = position(target, options)
                    keyed |= in_words is None
                    doubtful += [item.id] * (in_words not in (None, LETTERS.index(target)))
            if keyed and doubtful:
                text = f"the target is one option's letter and another's words in {_some(doubtful)}."
                yield Check("items", False, f"{text} Give each target as an index, and set index_from.")


def _some(items: Sequence[str]) -> str:
    return f'the item "{items[0]}"' + (f" and {len(items) - 1:,} more" if items[1:] else "")


def _is_empty(value: Any) -> bool:
    return value in (None, [], {}) or str(value).replace("\u200b", "").strip() in ("", *_LOST_VALUES)


def _is_nan(value: Any) -> bool:
    return any(map(_is_nan, value)) if isinstance(value, list) else str(value).strip() in _LOST_VALUES
