"""Writes the page on results.json, from the typed records of core/results."""

from collections.abc import Iterator
from typing import get_type_hints, is_typeddict

from equipoise.results.records import Results
from scripts.references.docstrings import describe, describe_field
from scripts.references.markdown import link, prose, table, type_in_words


def page() -> Iterator[str]:
    """Yield the page's paragraphs."""
    yield "# results.json"
    yield (
        "A finished run stores its results in `runs/N/results.json`. With `--json`, the commands `run`, `pilot`, "
        "`status`, `analyze` and `compare` print the same object, and their Python functions return it. For example, "
        "`contrasts[0].estimate` is the first contrast's difference."
    )
    yield (
        "A key that is marked with ? can be absent. A type in parentheses is a list of fixed length. An adapter's own "
        "figures are described on that adapter's page. `--gate` adds the key `gate` to what a command prints: the "
        "decision on all claims together."
    )
    records = [Results]

    def named(kind) -> str | None:
        if is_typeddict(kind) and kind not in records:
            records.append(kind)
        return link(kind.__name__) if kind in records else None

    for record in records:  # The list grows as each record names others.
        yield f"## {record.__name__}"
        yield _in_json_words(prose(describe(record)))
        rows = [
            (
                f"`{name}`" + "?" * (name in record.__optional_keys__ and record.__total__),
                type_in_words(hint, named, "object"),
                _in_json_words(describe_field(record, name)),
            )
            for name, hint in get_type_hints(record).items()
        ]
        if not record.__total__:
            yield "Any of these keys can be absent."
        yield table(["Key", "Type", "Meaning"], rows)


def _in_json_words(description: str) -> str:
    return description.replace("None ", "`null` ")
