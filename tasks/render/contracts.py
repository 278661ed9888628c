"""Span contracts. They are checked on the serialised requests, so they do not rest on a renderer's word."""

import json
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from equipoise.io.differences import Path, place, shared_start
from equipoise.io.pictures import Picture
from equipoise.spec.contract import Contract, Span
from equipoise.tasks.render.differences import changed_words, excerpts, first_difference, unlike
from equipoise.tasks.render.templates import Template
from equipoise.tasks.wire.images import pictures_in
from equipoise.tasks.wire.requests import CAP_NAMES, PROMPT_FIELDS, Request, encode_body

Text = tuple[str, str, str]
"""A message's place, role and text."""
Cut = tuple[int, int]
Borders = tuple[tuple[int, str, str], ...]
"""For some spans: its place in the contract, the text before it and the text that follows it."""
_compact = json.JSONEncoder(separators=(",", ":")).encode
TEXT_FIELDS = (*PROMPT_FIELDS, "instructions")
# One registered parameter can go out under any of these fields.
_WIRE_FIELDS = {
    **dict.fromkeys(CAP_NAMES, CAP_NAMES),
    "reasoning_tokens": (
        "reasoning.max_tokens",
        "thinking",
        "thinking_token_budget",
        "extra_body.google.thinking_config.thinking_budget",
    ),
    "reasoning_effort": ("reasoning.effort", "output_config.effort", "thinking.type"),
    "stop": ("stop_sequences",),
}


class _Message(NamedTuple):
    """One message of a request, with the ranges that the contract's spans cut out of it."""

    place: str
    role: str
    text: str
    cuts: list[Cut]
    outside: list[str]
    """The pieces of the text before, between and after the cuts."""


class _Prompt(NamedTuple):
    """A request's messages, with their spans cut out."""

    messages: list[_Message]
    span_bytes: dict[str, int]
    faults: list[str]


def prompt_texts(body: Mapping[str, Any]) -> Iterator[Text]:
    """Yield the place, role and text of each message, in any of the wire formats."""
    for field in TEXT_FIELDS:
        for where, message in _messages(field, body[field]) if field in body else ():
            content = message.get("content")
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            if isinstance(content, str):
                yield where, message.get("role") or ("user" if field == "input" else "system"), content


def _messages(field: str, value: Any) -> list[tuple[str, Any]]:
    """Return each message in one field of a request, with its place."""
    if isinstance(value, list) and field != "system":
        return [(f"{field}[{at}]", message) for at, message in enumerate(value)]
    return [(field, {"content": value})]


def system_first(texts: Iterable[Text]) -> list[Text]:
    """Return the texts with the system's first, since some formats keep it in a field of its own."""
    return sorted(texts, key=lambda text: text[1] != "system")


def searched(texts: Sequence[Text], role: str | None, turn: int | None) -> Sequence[Text]:
    """Return the messages in which a span with this role and turn is looked for."""
    if turn:
        texts = [text for text in texts if text[1] == "user"][turn - 1 : turn]
    return [text for text in texts if role in (None, text[1])]


class ContractChecker:
    """Checks that the requests of a block differ only where the contract allows."""

    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.registered = bool(
            contract.spans or contract.params or contract.seat or contract.images or contract.aa_test
        )
        free = [*contract.params, *(("model", "provider", "plugins", "store") if contract.seat else ())]
        fields = [field for name in free for field in (name, f"params.{name}", *_WIRE_FIELDS.get(name, ()))]
        self._free = [field.split(".") for field in fields]
        self._borders = [
            [Template(text or "", f"contract.spans[{at}].{key}") for key, text in borders]
            for at, span in enumerate(contract.spans)
            for borders in [(("after", span.after), ("before", span.before))]
        ]
        # An empty system message is left out of a request, so an arm may lack one that is a span as a whole.
        self._free_system = any(map(_is_whole_system, contract.spans))
        words = "|".join(r"\s+".join(map(re.escape, word.split())) for word in contract.banned if word.strip())
        self._banned = re.compile(rf"(?<!\w)(?:{words})(?!\w)", re.IGNORECASE) if words else None
        # The seats, draws and formats of an item repeat its texts.
        self._cut = lru_cache(maxsize=256)(self._cut_spans)

    def check(self, block: Mapping[str, Request], fields: Mapping[str, Any]) -> tuple[list[str], dict[str, int]]:
        """Return the faults of a block of each arm's request, and the most bytes that each span holds in it."""
        faults: list[str] = []
        sizes: dict[str, int] = {}
        if self.registered or self._banned:
            bodies = {arm: json.loads(request.body) for arm, request in block.items()}
            borders = self.borders(fields)
            prompts = {arm: self._cut(tuple(prompt_texts(body)), borders) for arm, body in bodies.items()}
            for arm, prompt in prompts.items():
                faults += [
                    f"in the arm {arm}, {fault}" for fault in (*prompt.faults, *self._banned_in_tools(bodies[arm]))
                ]
                sizes |= {name: max(size, sizes.get(name, 0)) for name, size in prompt.span_bytes.items()}
            if self.registered and not faults:
                faults += self._differences(block, bodies, prompts)
        if self.contract.equal_bytes and len({len(request.body) for request in block.values()}) > 1:
            lengths = ", ".join(f"{arm} {len(request.body)}" for arm, request in block.items())
            faults.insert(1, f"the requests must be equally long, and their bytes are: {lengths}")
        return faults, sizes

    def borders(self, fields: Mapping[str, Any]) -> Borders:
        """Return the borders of each span that applies to the item with these fields."""
        return tuple(
            (at, after.render(fields), before.render(fields))
            for at, (after, before) in enumerate(self._borders)
            if all(str(fields.get(name)) == value for name, value in self.contract.spans[at].only.items())
        )

    def patterns(self, fields: Mapping[str, Any]) -> Sequence[tuple[str, str | None, int | None, str]]:
        """Return the name, role, turn and regular expression of each span of the item with these fields."""
        patterns = []
        for at, after, before in self.borders(fields):
            span, start, end = self.contract.spans[at], re.escape(after) or r"\A", re.escape(before) or r"\Z"
            patterns.append((span.name, span.role, span.turn, span.pattern or f"(?s){start}(.*?){end}"))
        return patterns

    def _cut_spans(self, texts: Sequence[Text], borders: Borders) -> _Prompt:
        """Return a request's messages with its spans cut out, the spans' sizes, and any faults."""
        cuts: dict[str, list[Cut]] = {where: [] for where, _, _ in texts}
        sizes = {self.contract.spans[at].name: 0 for at, _, _ in borders}
        faults = [fault for where, _, text in texts for fault in self._banned_in(where, text)]
        for at, after, before in borders:
            span = self.contract.spans[at]
            matches = [
                (where, text, ranges)
                for where, _, text in searched(texts, span.role, span.turn)
                for ranges in _find(span, after, before, text)
            ]
            if len(matches) == 1:
                where, text, ranges = matches[0]
                cuts[where] += ranges
                inside = "".join([text[start:end] for start, end in _disjoint(ranges)])
                sizes[span.name] += len(inside.encode("utf-8", "surrogatepass"))
            elif matches or not _is_whole_system(span):
                faults.append(f'the span "{span.name}" is found {len(matches)} times, and must be found once')
        kept = [text for text in texts if not (self._free_system and text[1] == "system")]
        return _Prompt([_message(text, _disjoint(cuts[text[0]])) for text in kept], sizes, faults)

    def _banned_in(self, where: str, text: str) -> list[str]:
        """Return a fault if a text holds a banned word."""
        match = self._banned.search(text) if self._banned else None
        return [f'{where}, character {match.start() + 1}, holds the banned word "{match[0]}"'] if match else []

    def _banned_in_tools(self, body: Mapping[str, Any]) -> list[str]:
        """Return a fault for each name or description of a tool that holds a banned word."""
        described = _descriptions(body.get("tools"), ("tools",)) if self._banned else ()
        return [fault for path, text in described for fault in self._banned_in(place(path), text)]

    def _differences(
        self, block: Mapping[str, Request], bodies: Mapping[str, dict[str, Any]], prompts: Mapping[str, _Prompt]
    ) -> Iterator[str]:
        """Yield a fault for each arm whose request differs from the first arm's outside the spans."""
        # Seats of different formats have nothing in common but the text.
        mixed = self.contract.seat and len({request.url.rpartition("/")[2] for request in block.values()}) > 1
        rest = {arm: {} if mixed else self._rest(request, bodies[arm]) for arm, request in block.items()}
        first, *others = block
        for arm in others:
            difference = None if self.contract.images else _picture_difference(block[first], block[arm])
            difference = difference or _field_difference(rest[first], rest[arm])
            difference = difference or _text_difference(prompts[first].messages, prompts[arm].messages)
            if difference:
                yield f"the arms {first} and {arm} differ outside the registered spans, at {difference}"

    def _rest(self, request: Request, body: dict[str, Any]) -> dict[str, Any]:
        """Return all of a request but its messages' text and the fields that may differ. This modifies `body`."""
        for path in self._free:
            _remove(body, path)
        for field in TEXT_FIELDS:
            if field in body:
                messages = [message for _, message in _messages(field, body.pop(field))]
                if self._free_system:
                    default = "user" if field == "input" else "system"
                    messages = [message for message in messages if message.get("role", default) != "system"]
                if messages:
                    body[field] = [_without_text(message) for message in messages]
        if not self.contract.seat:
            body["the URL"], body["the headers"] = request.url, dict(request.headers)
        return body


def _is_whole_system(span: Span) -> bool:
    return span.role == "system" and not (span.after or span.before or span.pattern)


def _without_text(message: dict[str, Any]) -> dict[str, Any]:
    """Return a message without its text and its pictures, which are compared apart."""
    content = message.get("content")
    if isinstance(content, list) and not pictures_in(encode_body(content)):
        return message | {"content": [part | {"text": ""} if "text" in part else part for part in content]}
    return message | {"content": ""} if isinstance(content, str | list) else message


def _remove(table: dict[str, Any], path: Sequence[str]) -> None:
    """Delete the key at a path, and each table that this leaves empty."""
    if len(path) > 1 and isinstance(inner := table.get(path[0]), dict):
        _remove(inner, path[1:])
    if len(path) == 1 or table.get(path[0]) == {}:
        table.pop(path[0], None)


def _descriptions(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    """Yield each name and description in the tools' definitions, with its path."""
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value or ()):
        if isinstance(inner, dict | list):
            yield from _descriptions(inner, (*path, step))
        elif step in ("name", "description") and isinstance(inner, str):
            yield (*path, step), inner


def _find(span: Span, after: str, before: str, text: str) -> Iterator[list[Cut]]:
    """Yield the character ranges of each occurrence of a span in a text."""
    if span.pattern is not None:
        for match in re.finditer(span.pattern, text):
            yield [cut for cut in match.regs[1:] if cut[0] >= 0]
        return
    start = text.find(after)
    while start >= 0:
        end = text.find(before, start + len(after)) if before else len(text)
        if end < 0:
            return
        yield [(start + len(after), end)]
        start = text.find(after, end) if after and before else -1


def _disjoint(cuts: list[Cut]) -> list[Cut]:
    """Return the ranges sorted, with those that touch or overlap merged."""
    merged: list[Cut] = []
    for start, end in sorted(cuts):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _message(text: Text, cuts: list[Cut]) -> _Message:
    """Return a message with its cuts, and the pieces of text outside them."""
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), None]
    return _Message(*text, cuts, [text[2][start:end] for start, end in zip(starts, ends, strict=True)])


def _field_difference(first: dict[str, Any], other: dict[str, Any]) -> str | None:
    """Return where two requests' fields first differ, in value or in order, or None."""
    # Unlike ==, repr tells 1 from true, and sees the order of keys, which a model sees too in a tool's schema.
    if repr(first) == repr(other):
        return None
    return first_difference(first, other) or f"the order of fields, {unlike(json.dumps(first), json.dumps(other))}"


def _picture_difference(first: Request, other: Request) -> str | None:
    """Return how two requests' pictures differ, or None if they do not."""
    ours, theirs = (", ".join(map(_named, pictures_in(request.body))) or "none" for request in (first, other))
    if pictures_in(first.body) == pictures_in(other.body):
        return None
    return f"the images: {ours} against {theirs}. If that is the treatment, set images = true under [contract]"


def _named(picture: Picture) -> str:
    """Return a picture's digest and size, for a message."""
    return f"{picture.digest[:12]} ({picture.width}×{picture.height})"


def _text_difference(ours: Sequence[_Message], theirs: Sequence[_Message]) -> str | None:
    """Return where two requests' messages first differ outside the spans, or None."""
    if len(ours) != len(theirs):
        return f"the number of messages: {len(ours)} against {len(theirs)}"
    ours, theirs = (sorted(side, key=lambda message: message.role != "system") for side in (ours, theirs))
    for message, other in zip(ours, theirs, strict=True):
        if message.role != other.role:
            return f"{message.place}: the role {message.role} against {other.role}"
        if message.outside != other.outside:
            piece = shared_start(message.outside[:-1], other.outside[:-1])
            shared = shared_start(message.outside[piece], other.outside[piece])
            at = [shared + (side.cuts[piece - 1][1] if piece else 0) for side in (message, other)]
            return f"{message.place}, {excerpts(message.text, at[0], other.text, at[1])}"
    return None


def word_diff(control: Request, treatment: Request, context: int = 8) -> list[tuple[str, str]]:
    """Return two requests' text in pieces, each marked as the same, removed or added."""
    return changed_words(readable(control.body), readable(treatment.body), context)


def request_parts(body: bytes) -> list[tuple[str, str]]:
    """Return the role and text of each of a request's messages, and last its other fields, which have no role."""
    fields = json.loads(body.decode())
    rest = _settings(pickle.dumps([pair for pair in fields.items() if pair[0] not in TEXT_FIELDS]))
    return [*[text[1:] for text in system_first(prompt_texts(fields))], ("", rest)]


@lru_cache(64)
def _settings(pickled: bytes) -> str:
    """Return a request's other fields as text. Most requests have the same, and pickling makes them a cheap key."""
    return " ".join(f"{key}={_compact(value)}" for key, value in pickle.loads(pickled))


def readable(body: bytes) -> str:
    """Return a request as text that a person can read."""
    parts = [*(("image", _named(picture)) for picture in pictures_in(body)), *request_parts(body)]
    return "\n".join(f"{role}: {text}" if role else text for role, text in parts)
