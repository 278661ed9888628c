"""A second check of the span contract on programs' own requests, from the stored bytes."""

import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from equipoise.results.records import Json
from equipoise.spec.contract import SPANS_OF_UNIT
from equipoise.tasks.verify.queries import Queries, StoredCall
from equipoise.tasks.verify.stored import Row, Stored, compact, digest


class _Span(NamedTuple):
    """The text of one span in a program's input."""

    name: str
    stretch: str
    words: tuple[str, ...]


def proxied_rule(stored: Stored, queries: Queries) -> Iterator[Json]:
    """Yield the rule on programs' requests, with the number of units that break it."""
    contract = stored.design["contract"]
    rows = {row.unit: row for row in next(iter(stored.rows.values())) if SPANS_OF_UNIT in row.data}
    if not rows:
        return
    spans: dict[str, list[_Span]] = {}
    given: dict[str, str] = {}
    for unit, calls in queries.units():
        if unit.unit in rows:
            turns = _sent(calls, "turn")
            messages = json.loads((turns[-1].content if turns else unit.content) or b"")["messages"]
            spans[unit.unit] = list(_spans(rows[unit.unit], messages))
            given[unit.unit] = " ".join(message["content"] for message in messages if message["role"] != "assistant")
    blocks = defaultdict(list)
    for row in rows.values():
        blocks[_block(row)].append(row.unit)
    strict, broken = "programs" not in contract, set()
    rests: dict[str, list[str]] = {}
    for unit, calls in queries.units():
        if unit.unit not in rows:
            continue
        row, inner, own = rows[unit.unit], _sent(calls, "inner"), spans[unit.unit]
        everyone = {span for other in blocks[_block(row)] for span in spans[other]}
        bodies = [json.loads(call.content or b"") for call in inner]
        texts = [" ".join(_strings(body)) for body in bodies]
        cuts = sorted(sorted({span.stretch for span in everyone}), key=len, reverse=True)
        rests[row.unit] = [digest(compact(_cut(body, cuts)).encode()) for body in bodies]
        sources = [_words(given[row.unit]), *(span.words for span in own)]
        if any(_leaks(span, sources, texts, inner) for span in everyone.difference(own) if span.words):
            broken.add(row.unit)
        carried = {span.name for span in own for text in texts if span.stretch in " ".join(text.split())}
        if strict and row.usable and not (inner and carried == {span.name for span in own}):
            broken.add(row.unit)
    for block in blocks.values() if strict and not (contract["params"] or contract["seat"]) else ():
        asking = [unit for unit in block if rests[unit]]
        broken |= {unit for unit in asking for other in asking if rests[unit][0] not in rests[other]}
    passed = any(rests.values()) and not broken
    yield {"rule": "proxied_contract", "breaks": "void", "value": len(broken), "passed": passed}


def _block(row: Row) -> tuple[str, str, str, int]:
    """Return the key that a row shares with the rows that differ from it in arm alone."""
    return row.item, row.variant, row.stratum, row.draw


def _sent(calls: Sequence[StoredCall], purpose: str) -> list[StoredCall]:
    """Return the calls of one purpose that may have reached their seat, in order."""
    sent = (call for call in calls if any(sending.cause != "not_connected" for sending in call.sendings))
    return sorted((call for call in sent if call.purpose == purpose), key=lambda call: call.step)


def _spans(row: Row, messages: Sequence[Json]) -> Iterator[_Span]:
    """Yield the text of each of a unit's spans in these messages."""
    of_user = [message for message in messages if message["role"] == "user"]
    for name, role, turn, pattern in row.data[SPANS_OF_UNIT]:
        for message in of_user[turn - 1 : turn] if turn else messages:
            if role in (None, message["role"]) and (match := re.search(pattern, message["content"])):
                groups = [at for at, group in enumerate(match.groups(), 1) if group is not None]
                if groups:
                    stretch = message["content"][min(map(match.start, groups)) : max(map(match.end, groups))]
                    yield _Span(name, " ".join(stretch.split()), _words(" ".join(match[at] for at in groups)))
                break


def _leaks(span: _Span, sources: Sequence[Sequence[str]], texts: Sequence[str], calls: Sequence[StoredCall]) -> bool:
    """Return whether a request shows a sign of the span that neither the unit's input nor an earlier reply has."""
    known = {sign for words in sources for sign in _signs(span.words, words)}
    for text, call in list(zip(texts, calls, strict=True))[: None if len(span.words) > 2 else 1]:
        if not known.issuperset(_signs(span.words, _words(text))):
            return True
        for sending in call.sendings:
            try:
                reply = json.loads(sending.body)
            except (ValueError, RecursionError):
                continue
            known.update(_signs(span.words, _words(" ".join(_strings(reply)))))
    return False


def _signs(wanted: Sequence[str], words: Sequence[str]) -> Iterator[str]:
    """Yield each varied run of eight wanted words that the text has, and "" if it has them all close together."""
    text = f" {' '.join(words)} "
    for start in range(len(wanted) - 7):
        run = wanted[start : start + 8]
        if len(set(run)) > 5 and (spelled := f" {' '.join(run)} ") in text:
            yield spelled
    counts = Counter(wanted)
    places: dict[str, list[int]] = {word: [] for word in counts}
    for at, word in enumerate(words):
        places.get(word, []).append(at)
    for start in (at for at, word in enumerate(words) if word in counts):
        end = start + 3 * len(wanted)
        if all(bisect_left(places[word], end) - bisect_left(places[word], start) >= n for word, n in counts.items()):
            yield ""
            return


def _words(text: str) -> tuple[str, ...]:
    """Return a text's words and lone marks, in lower case."""
    pieces = text.replace("\\n", " ").casefold().split()
    return tuple(word for piece in pieces for word in ([piece] if len(piece) == 1 else re.findall(r"\w+", piece)))


def _strings(value: Any) -> Iterator[str]:
    """Yield every string in a JSON value."""
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(inner)


def _cut(value: Any, stretches: Sequence[str]) -> Any:
    """Return a request with the stretches taken out, and without whatever that leaves empty."""
    match value:
        case str():
            text = " ".join(value.split())
            for stretch in filter(None, stretches):
                text = "".join(text.split(stretch))
            return " ".join(text.split())
        case list():
            return [part for part in (_cut(part, stretches) for part in value) if part != {}]
        case dict():
            kept = {key: part for key in value if (part := _cut(value[key], stretches)) not in ("", [])}
            return {} if {"content", "text"} & (value.keys() - kept.keys()) else kept
    return value
