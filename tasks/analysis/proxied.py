"""Holds the requests that users' programs sent through the proxy to the study's span contract.

Preflight sees only what a program is given. What its model was shown is in the ledger.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from equipoise.design.study import Study
from equipoise.errors import counted
from equipoise.io.files import sha256
from equipoise.ledger.run import Run
from equipoise.results.records import RuleResult
from equipoise.spec.contract import SPANS_OF_UNIT, Contract
from equipoise.tasks.render.contracts import prompt_texts, searched
from equipoise.tasks.render.differences import unlike
from equipoise.units.rows import Row

RUN_WORDS, RUN_DISTINCT, WINDOW, SHORT_SPAN = 8, 6, 3, 3
_WORD = re.compile(r"\w+|(?<!\S)[^\w\s](?!\S)")
Words = tuple[str, ...]
Clue = tuple[str, Words, Words]
"""A span's name and words, and the run of them that a text holds. The run is empty where it holds them all."""


class _SpanText(NamedTuple):
    """The text of one span in a program's input."""

    name: str
    stretch: str
    """From the start of the span's first group to the end of its last, with single spaces."""
    words: Words


class _Sent(NamedTuple):
    """What the contract's check keeps of one proxied request, and of the reply to it."""

    step: int
    shown: set[Clue]
    replied: set[Clue]
    carries: set[str]
    rest: str
    """The digest of the request without its block's spans."""


@dataclass
class _Unit:
    """A unit that a program served, with its spans and the requests that it sent through the proxy."""

    row: Row
    given: bytes = b""
    """The program's own input, in its last turn."""
    spans: Sequence[_SpanText] = ()
    sent: list[_Sent] = field(default_factory=list)
    first_text: str = ""


def proxied_rule(study: Study, run: Run) -> Iterator[RuleResult]:
    """Yield the rule that each program's requests keep the contract, if the run has such programs and spans."""
    contract = study.spec.contract
    if contract.programs == "unchecked" or not any(seat.uses for seat in study.spec.seats.values()):
        return
    if not (rows := [row for row in run.rows(study.stages[0].name) if SPANS_OF_UNIT in row.data]):
        return
    breaches, requests = find_breaches(contract, run, rows)
    count = len({row.unit for row, _ in breaches})
    if breaches:
        row, fault = breaches[0]
        detail = (
            f"The span contract was broken in {counted(count, 'unit')}, by the requests that passed through the proxy. "
            f'On the item "{row.item}" in the arm {row.arm}, {row.seat} {fault}.'
        )
    elif requests:
        kept = "kept the span contract" if contract.programs == "strict" else "held no other arm's span"
        detail = f"All {counted(requests, 'request')} that passed through the proxy {kept}."
    else:
        detail = "No request passed through the proxy, so nothing shows that the span contract was kept."
    passed = bool(requests) and not breaches
    yield {"rule": "proxied_contract", "breaks": "void", "value": count, "passed": passed, "detail": detail}


def find_breaches(contract: Contract, run: Run, rows: Sequence[Row]) -> tuple[list[tuple[Row, str]], int]:
    """Return what each of these units did against the contract, leaks first, and the number of requests checked."""
    units = {row.unit: _Unit(row) for row in rows}
    blocks: dict[object, list[_Unit]] = defaultdict(list)
    for unit in units.values():
        blocks[unit.row.block].append(unit)
    _read_spans(run, units)
    for attempt in run.attempts(bodies=True):
        if attempt["purpose"] == "inner" and (sender := units.get(attempt["unit"])):
            _add_request(sender, blocks[sender.row.block], attempt["step"], attempt["request"], attempt["reply"])
    faults = [(unit.row, _leak(unit)) for unit in units.values()]
    if contract.programs == "strict":
        faults += [(unit.row, _loss(unit)) for unit in units.values()]
    if contract.programs == "strict" and not (contract.params or contract.seat):
        faults += [(unit.row, _difference(unit, blocks[unit.row.block])) for unit in units.values()]
    return [(row, fault) for row, fault in faults if fault], sum(len(unit.sent) for unit in units.values())


def _read_spans(run: Run, units: dict[str, _Unit]) -> None:
    """Find what each program was given, and the text of each span in that."""
    for id, body in run.requests(list(units)):
        units[id].given = body
    turns = dict.fromkeys(units, 1)
    for attempt in run.attempts(bodies=True):
        if attempt["purpose"] == "turn" and attempt["step"] > turns.get(attempt["unit"], attempt["step"]):
            turns[attempt["unit"]], units[attempt["unit"]].given = attempt["step"], attempt["request"]
    for unit in units.values():
        texts, spans = list(prompt_texts(json.loads(unit.given))), []
        for name, role, turn, pattern in unit.row.data[SPANS_OF_UNIT]:
            matches = (re.search(pattern, text) for _, _, text in searched(texts, role, turn))
            if (match := next(filter(None, matches), None)) and (
                cuts := [cut for cut in match.regs[1:] if cut[0] >= 0]
            ):
                stretch = match.string[min(start for start, _ in cuts) : max(end for _, end in cuts)]
                spans.append(_SpanText(name, _spaced(stretch), _words(" ".join(filter(None, match.groups())))))
        unit.spans = spans


def _add_request(unit: _Unit, block: Sequence[_Unit], step: int, request: bytes, reply: bytes) -> None:
    if any(sent.step == step for sent in unit.sent):  # A second attempt adds only its reply.
        earlier = next(sent for sent in unit.sent if sent.step == step)
        earlier.replied.update(_clues(_words(_text_of(_json(reply))), _others(unit, block)))
        return
    body, others = json.loads(request), _others(unit, block)
    text = _text_of(body)
    own = [text for _, role, text in prompt_texts(json.loads(unit.given)) if role != "assistant"]
    known = _clues(_words(" ".join(own)), others).union(*(_clues(span.words, others) for span in unit.spans))
    stretches = sorted({span.stretch for other in block for span in other.spans}, key=lambda text: (-len(text), text))
    rest = json.dumps(_without(body, stretches), ensure_ascii=False, sort_keys=True)
    if all(step < sent.step for sent in unit.sent):
        unit.first_text = rest
    carries = {span.name for span in unit.spans if span.stretch in _spaced(text)}
    shown, replied = _clues(_words(text), others) - known, _clues(_words(_text_of(_json(reply))), others)
    unit.sent.append(_Sent(step, shown, replied, carries, sha256(rest.encode("utf-8", "surrogatepass"))))
    unit.sent.sort(key=lambda sent: sent.step)


def _others(unit: _Unit, block: Sequence[_Unit]) -> set[_SpanText]:
    """Return the spans that the block's other arms have, and this unit does not."""
    return {span for other in block for span in other.spans if span.words} - set(unit.spans)


def _leak(unit: _Unit) -> str | None:
    """Say how a request showed the model another arm's span. What the model itself has said is no leak."""
    said: set[Clue] = set()
    for at, sent in enumerate(unit.sent):
        # A word or two can turn up by chance in what a tool returns.
        if leaks := sorted(clue for clue in sent.shown - said if at == 0 or len(clue[1]) >= SHORT_SPAN):
            name, words, run = leaks[0]
            quote = " ".join(run or words[:RUN_WORDS]) + " …" * (len(words) > RUN_WORDS)
            return f'leaked the span "{name}" of another arm into its request {at + 1}: "{quote}"'
        said |= sent.replied
    return None


def _loss(unit: _Unit) -> str | None:
    """Say how a unit has a score although its model was not shown its own spans."""
    if not unit.row.usable:
        return None
    if not unit.sent:
        return "answered without a request through the proxy"
    lost = [span.name for span in unit.spans if not any(span.name in sent.carries for sent in unit.sent)]
    return f'did not pass the span "{lost[0]}" on to its model unchanged' if lost else None


def _difference(unit: _Unit, block: Sequence[_Unit]) -> str | None:
    """Say where a unit's first request differs from another arm's. Calls made at once may come in any order."""
    for other in block if unit.sent else ():
        if other.sent and all(sent.rest != unit.sent[0].rest for sent in other.sent):
            return (
                f"began with a request that differs outside the spans from that of {other.row.arm}, at "
                f"{unlike(unit.first_text, other.first_text)}"
            )
    return None


def _clues(words: Words, spans: set[_SpanText]) -> set[Clue]:
    """Return the signs of these spans in a text: all of a span's words close together, or a long run of them."""
    runs = set(_runs(words))
    clues = {(span.name, span.words, run) for span in spans for run in _runs(span.words) if run in runs}
    clues = {clue for clue in clues if len(set(clue[2])) >= RUN_DISTINCT}
    return clues | {(span.name, span.words, ()) for span in spans if _holds_all(words, span.words)}


def _runs(words: Words) -> Iterator[Words]:
    """Yield each run of `RUN_WORDS` consecutive words."""
    return zip(*(words[at:] for at in range(RUN_WORDS)), strict=False)


def _holds_all(words: Words, wanted: Words) -> bool:
    """Return whether some stretch of `WINDOW` times as many words holds all that are wanted, in any order."""
    needed, lacking, width = Counter(wanted), len(wanted), WINDOW * len(wanted)
    for at, word in enumerate(words):
        if at >= width and (gone := words[at - width]) in needed:
            needed[gone] += 1
            lacking += needed[gone] > 0
        if word in needed:
            lacking -= needed[word] > 0
            needed[word] -= 1
        if not lacking:
            return True
    return False


def _words(text: str) -> Words:
    """Return a text's words and lone marks. JSON within a text spells its line breaks out."""
    return tuple(_WORD.findall(text.replace("\\n", " ").casefold()))


def _spaced(text: str) -> str:
    """Return a text with single spaces between its words."""
    return " ".join(text.split())


def _json(content: bytes) -> Any:
    """Return the parsed JSON, or None if it is not JSON."""
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _text_of(value: Any) -> str:
    """Return all the text in a JSON value: messages, tools' results and tools' definitions alike."""
    if isinstance(value, dict | list):
        return " ".join(map(_text_of, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def _without(value: Any, stretches: Sequence[str]) -> Any:
    """Return a JSON value with these stretches cut out of its text, and without the messages that this empties."""
    if isinstance(value, str):
        value = _spaced(value)
        for stretch in stretches:
            value = value.replace(stretch, "")
        return _spaced(value)
    if isinstance(value, list):
        return [kept for inner in value if (kept := _without(inner, stretches)) != {}]
    if not isinstance(value, dict):
        return value
    fields = {key: _without(inner, stretches) for key, inner in value.items()}
    is_empty = any(fields.get(key) in ("", []) for key in ("content", "text"))
    return {} if is_empty else {key: inner for key, inner in fields.items() if inner not in ("", [])}
