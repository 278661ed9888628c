"""Slips in templates and items that raise no error, and would still spoil the result."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from equipoise.design.adapter import Check
from equipoise.design.study import Study
from equipoise.io.fields import fold, root_of
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.reading.matching import contains_words, equals_any
from equipoise.scoring.scorers import Scorer, table_of
from equipoise.tasks.render.contracts import readable
from equipoise.tasks.render.templates import Template
from equipoise.tasks.render.units import render_stage
from equipoise.units.rows import Item

RENDERED_AGAIN = 50
SEARCHED_ITEMS, SEARCHED_CHARACTERS = 500, 10_000
# A field as str.format, a shell or the % operator would name it.
_PLACEHOLDER = re.compile(r"(?<!\{)\{\s*(?:(?:item|row|doc)\.)?(\w[\w -]*?)(?:![rs])?\s*\}|\$(\w{2,})|%\((\w+)\)s")
_PYTHON_OBJECT = re.compile(r"<(?:built-in method|bound method|generator object) [\w.]+")
_TOTAL = re.compile(
    r"(?i)\W*(?:(?:grand |sub-?)?total[se]?|sum|average|mean|gesamt(?:summe|ergebnis)?|summe|somme|totaal"
    r"|итого|合计|合計)(?: général| general| geral|:? \(?\d+(?: \w+)?\)?)?\W*"
)
_LIST_OF_WORDS = re.compile(r"""\[\s*(?:['"]|[^\W\d]{2}[^,]*,).*\]""")
_LABELLED_ANSWER = re.compile(r"(?i)\b(?:answer|solution)(?: is:?|:| =) ?([^\n)\]]{1,200})")
_ASKS_FOR_A_FORM = re.compile(
    r"(?i)\b(?:grade|score|rating|verdict):|\[\[|\bjson\b|\b(?:alone|only|one (?:word|digit|number|letter))\b"
    r"|\b(?:answer|reply|respond|say|write)\b[^.\n]{0,60}\bor\b"
)
_LOST_VALUES = ("nan", "NaN", "#N/A", "<NA>", "#DIV/0!", "#REF!", "#NAME?", "#VALUE!", "#NUM!", "#ERROR!")


def slip_checks(study: Study, digests: Sequence[bytes], *, items_alike: bool) -> Iterator[Check]:
    """Yield a failed check for each slip.

    `digests` are those of the first stage's units. With `items_alike`, some arm asks the same of every item.
    """
    templates: list[Template] = list(study.templates.values())
    fields = {fold(name) for item in study.items.values() for name in item.fields}
    yield from islice(_randomness_checks(study, templates, fields, digests), 1)
    for template in templates:
        yield from _placeholder_checks(template, fields, items_alike=items_alike)
        if link := re.search(r"file://\S+|\A[\w./-]+\.(?:j2|jinja2?|txt|md)\Z", template.text):
            cure = 'For the file\'s content, write { file = "..." }.'
            yield Check("templates", False, f'{template.place}: "{link[0][:80]}" is sent as text. {cure}', warning=True)
    asking = [template for template in templates if not _sees_a_reply(template)]
    used = sorted({name for template in asking for name in template.names if fold(name) in fields})
    yield from _item_checks(study, used)
    yield from _target_checks(study)
    yield from _listed_target_checks(study)
    yield from _letter_checks(study)
    yield from _total_checks(study, used)
    yield from _leak_checks(study, asking, used)
    yield from _judge_checks(study)


def _sees_a_reply(template: Template) -> bool:
    """Return whether a template belongs to a later stage, such as a judge's."""
    return any(name.startswith("reply") for name in template.names) or {"first", "second"} <= template.names


def _randomness_checks(
    study: Study, templates: Sequence[Template], fields: set[str], digests: Sequence[bytes]
) -> Iterator[Check]:
    """Yield a failed check if a template or a request is not the same each time that it is rendered."""
    cure = "It could not be frozen. Make the choice in a column of the items, or in the arms."
    for template in templates:
        if "random" in template.filters or "lipsum" in template.names - fields:
            yield Check("templates", False, f"{template.place}: it uses randomness, so its text varies. {cure}")
    for request, digest in zip(islice(render_stage(study, study.stages[0], {}), RENDERED_AGAIN), digests, strict=False):
        printed = request.body and _PYTHON_OBJECT.search(readable(request.body))
        written = (str(study.items[request.unit.item].fields), *(template.text for template in templates))
        if printed and not any(printed[0] in text for text in written):
            text = f'the request for the item "{request.unit.item}" holds "{printed[0]} ...>", and not its value.'
            yield Check("templates", False, f"{text} Add () to a method, or | join to a filter's list.")
        elif request.planned().digest != digest:
            text = f'the request for the item "{request.unit.item}" came out differently when rendered twice.'
            yield Check("templates", False, f"{text} {cure}")


def _placeholder_checks(template: Template, fields: set[str], *, items_alike: bool) -> Iterator[Check]:
    """Yield a failed check for each placeholder that would be sent literally, since it is not Jinja's."""
    for typed, name in {match[0]: "".join(match.groups("")) for match in _PLACEHOLDER.finditer(template.text)}.items():
        if fold(name) in fields and fold(name) not in map(fold, template.names):
            effect = ", so each item gets the same prompt" if items_alike else ""
            text = f"{template.place}: {typed} is sent literally{effect}. For the field, write {{{{ {name} }}}}."
            yield Check("templates", False, text, warning=not items_alike)


def _item_checks(study: Study, used: Sequence[str]) -> Iterator[Check]:
    """Yield a failed check for items whose fields cannot be meant, such as a row that is empty."""
    items = study.items.values()
    if used and (empty := [item.id for item in items if all(_is_empty(item.fields.get(name)) for name in used)]):
        text = f"every field that the prompt uses ({', '.join(used)}) is empty in {_some(empty)}"
        yield Check("items", False, f'{text}. Fill it in, or remove the row if it is not an item, such as a "Total".')
    if used and (headers := [item.id for item in items if all(item.fields.get(name) == name for name in used)]):
        yield Check("items", False, f"the header is repeated as {_some(headers)}. Remove the row.", warning=True)
    for name in used:
        if links := [item.id for item in items if str(item.fields.get(name)).startswith("file://")]:
            text = f'"{name}" holds a file:// address in {_some(links)}, which is sent as text.'
            yield Check("items", False, f"{text} Put the file's content there.", warning=True)


def _target_checks(study: Study) -> Iterator[Check]:
    """Yield a failed check for a target that is a missing value."""
    for target in dict.fromkeys(scorer.target for scorer in study.spec.scorers.values() if scorer.target):
        if lost := [item.id for item in study.items.values() if _is_nan(item.fields.get(target))]:
            text = f'the target "{target}" is NaN, a missing value, in {_some(lost)}.'
            cure = "Give the right answer. If the answer really is that text, change its case: NAN, or #ref! for #REF!."
            yield Check("items", False, f"{text} {cure}")


def _listed_target_checks(study: Study) -> Iterator[Check]:
    """Warn of a target that looks like a list of answers and is scored as one text."""
    for scorer in study.spec.scorers.values():
        unread = [
            item.id
            for item in islice(study.items.values(), SEARCHED_ITEMS)
            if any(map(_LIST_OF_WORDS.fullmatch, scorer.data(item).get("targets", ())))
        ]
        if unread:
            text = f'the target "{scorer.target}" looks like a list in {_some(unread)}, and is taken as one text.'
            cure = 'For several right answers, write ["a", "b"], with no quotes around it in a JSON file.'
            yield Check("items", False, f"{text} {cure}", warning=True)


def _letter_checks(study: Study) -> Iterator[Check]:
    """Yield a failed check for a target that could be one option's letter or another's text."""
    for scorer in study.spec.scorers.values():
        if ambiguous := scorer.ambiguous_items(study.items.values()):
            text = f"the target is one option's letter and another's words in {_some(ambiguous)}."
            yield Check("items", False, f"{text} Give each target as an index, and set index_from.")


def _total_checks(study: Study, used: Sequence[str]) -> Iterator[Check]:
    """Warn of a spreadsheet's row of totals: named so in its id, or in a cell of the last rows."""
    items = list(study.items.values())
    totals = [item.id for item in items if _TOTAL.fullmatch(item.id)]
    for item in items[-3:]:
        labels = {*used, *islice(item.fields, 1)}
        if item.id not in totals and any(_is_only_total(items, item, name) for name in labels):
            totals.append(item.id)
    if totals:
        text = f'{_some(totals)} may be a "Total" row of a spreadsheet, which would be sent and scored.'
        yield Check("items", False, f"{text} Remove the row if it is not an item.", warning=True)


def _is_only_total(items: Sequence[Item], item: Item, name: str) -> bool:
    """Return whether an item's field says "Total" or the like, and is no category that other items share."""
    label = item.fields.get(name)
    return bool(_TOTAL.fullmatch(str(label))) and sum(other.fields.get(name) == label for other in items) == 1


def _leak_checks(study: Study, asking: Sequence[Template], used: Sequence[str]) -> Iterator[Check]:
    """Warn of a prompt that holds the target: as a field of its own, or inside another field."""
    targeted = {scorer.target: scorer for scorer in study.spec.scorers.values() if scorer.target}
    for target, scorer in targeted.items():
        for template in asking:
            if fold(target) in map(fold, template.printed) or (
                "." in target and f"{{{{{target}" in _unspaced(template)
            ):
                text = f'{template.place}: it shows the target "{target}", so the model can copy the answer.'
                yield Check("templates", False, f"{text} Take it out, unless that is what you test.", warning=True)
        for name in used:
            if fold(name) not in (fold(target), root_of(target)) and (leaking := _items_that_leak(study, scorer, name)):
                text = f'"{name}" holds the target "{target}" in {_some(leaking)}, and the prompt shows it.'
                yield Check("items", False, f"{text} Take it out, unless the model should find it there.", warning=True)


def _unspaced(template: Template) -> str:
    """Return a template's source without its white space."""
    return "".join(template.source.split())


def _items_that_leak(study: Study, scorer: Scorer, name: str) -> list[str]:
    """Return the items whose field labels the target as the answer, or holds it where most items' fields do."""
    items = list(islice(study.items.values(), SEARCHED_ITEMS))
    holding, labelling = [], []
    for item in items:
        text = str(item.fields.get(name, ""))[:SEARCHED_CHARACTERS]
        targets = [str(answer) for answer in scorer.alternatives(item.fields.get(scorer.target or ""))]
        labelled = [match[1] for match in _LABELLED_ANSWER.finditer(text)]
        if equals_any(text, targets) and not scorer.knows_options:
            holding.append(item.id)
        elif any(equals_any(answer, targets) for answer in labelled[-1:]):
            labelling.append(item.id)
        elif not scorer.knows_options and any(contains_words(text, target) for target in targets):
            holding.append(item.id)
    # A question holds a short answer by chance now and then, and "Answer yes or no" holds every target.
    return labelling or (holding if 2 * len(holding) > len(items) and not _lists_labels(items, scorer, name) else [])


def _lists_labels(items: Sequence[Item], scorer: Scorer, name: str) -> bool:
    """Return whether a field of the first item names every possible target, as a list of options does."""
    labels = {str(item.fields.get(scorer.target or "")) for item in items}
    text = str(items[0].fields.get(name, ""))[:SEARCHED_CHARACTERS]
    return len(labels) > 1 and all(contains_words(text, label) for label in labels)


def _judge_checks(study: Study) -> Iterator[Check]:
    """Warn of a judge whose prompt asks for no form of verdict, since a verdict is never guessed from prose."""
    for measure, scorer in study.spec.scorers.items():
        template = study.templates.get(f"{STUDY_FILE}: {table_of(measure)}.prompt")
        form = scorer.as_judge and scorer.as_judge.form_to_ask_for
        if template and form and not _ASKS_FOR_A_FORM.search(template.text):
            text = f"{template.place}: it sets no format for the verdict, and a verdict in free text is not read."
            yield Check("templates", False, f'{text} Ask for a last line such as "{form}".', warning=True)


def _some(items: Sequence[str]) -> str:
    """Return words such as 'the item "q1" and 3 more'."""
    return f'the item "{items[0]}"' + (f" and {len(items) - 1:,} more" if items[1:] else "")


def _is_empty(value: Any) -> bool:
    return value in (None, [], {}) or str(value).replace("\u200b", "").strip() in ("", *_LOST_VALUES)


def _is_nan(value: Any) -> bool:
    return any(map(_is_nan, value)) if isinstance(value, list) else str(value).strip() in _LOST_VALUES
