"""Reads one roster letter for each locus from a reply, in any layout. It never chooses between two.

These are read: `1: C`, `**1.** C (King Yunan)`, `[he]{1} → c`, a letter on the line below, `1=C, 2=B`, `1C 2B`,
`C: 1, 5`, Markdown and HTML tables, JSON, and exactly one bare letter for each locus. "A" and "I" as English words are
skipped, and so is a denied letter, as in "C, not K". An echo of the roster is no answer.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

Given = dict[int, set[str]]
"""The letters that a reply gives for each locus, by its number."""

_LABELS = "locus|marker|number|num|no|n|id|index|item|q|question|expression|ref|reference"
_ANSWERS = "answer|letter|referent|refers to|person|choice"
_NUMBER = re.compile(r"(?<!\d)(?<!\d\.)\d{1,3}(?!\d|%|st\b|nd\b|rd\b|th\b)")
_LETTER = re.compile(r"(?<!\w)(?<!\w')[A-Z](?!\w|'\w)")
_DENIED = re.compile(r"\b(?i:not|rather than|instead of)\W{1,3}[A-Z]\b")
_NEXT_WORD = re.compile(r" (\w+)")
_FINAL = re.compile(r"(?i)\b(?:final|corrected|revised) (?:answers?|list)\b")
_LEADING_LETTER = re.compile(rf"\W*(?:(?i:{_ANSWERS})\W+)?[A-Z](?!\w)")
# After "A" or "I", these show that it is a letter and not a word.
_AFTER_A_LETTER = {"or", "and", "the", "is", "because", "since"}


class Unreadable(Exception):
    """The reply does not give one roster letter for every locus."""


class AnswerReader:
    """The reply does not give one roster letter for every locus."""

    def __init__(self, roster: Mapping[str, str], expressions: Sequence[str]) -> None:
        self._roster = {letter: _plain(person) for letter, person in sorted(roster.items())}
        self._expressions = {number: _plain(words) for number, words in enumerate(expressions, 1)}
        # A name can hold capitals and numbers of its own, as "Charles I" and "Agent 7" do.
        longest_first = sorted(self._roster.items(), key=lambda entry: -len(entry[1]))
        names = "|".join(f"(?P<{letter}>{re.escape(name)})" for letter, name in longest_first if len(name) > 1)
        self._names = re.compile(rf"(?i)(?<!\w)(?:{names or '(?!)'})(?!\w)")
        letters = f"{min(roster)}(?: to | through |[-–]){max(roster)}" if len(roster) > 2 else "(?!)"
        self._ranges = re.compile(rf"\b(?:(?:letters|from|roster) \(?{letters}|1(?: to |[-–]){len(expressions)})\b")

    def read(self, reply: str) -> str:
        """Return the letters in the order of the loci. What a reply calls its final answers replaces its drafts."""
        *drafts, final = _FINAL.split(reply)
        given = self._given(final)
        if drafts and len(given) < len(self._expressions):
            given = self._given(reply)
        for number in self._expressions:
            letters = sorted(given.get(number, ()))
            if not letters:
                raise Unreadable(f"no letter for locus {number}")
            if len(letters) > 1:
                raise Unreadable(f"more than one letter for locus {number}: {', '.join(letters)}")
            if letters[0] not in self._roster:
                raise Unreadable(f"the letter {letters[0]} for locus {number} is not on the roster")
        return "".join(min(given[number]) for number in self._expressions)

    def _given(self, reply: str) -> Given:
        """Return each locus's letters, by the first layout that covers every locus, or else by the fullest."""
        text = self._names.sub(lambda name: _named(str(name.lastgroup)), _plain(_json_as_lines(reply)))
        text = self._ranges.sub("", text)
        lines = [line for line in text.splitlines() if any(map(str.isalnum, line))]
        best: Given = {}
        for layout in (self._down, self._across, self._by_person, self._inline, self._unnumbered):
            given: Given = defaultdict(set)
            for number, words in layout(lines):
                if number in self._expressions and (letters := self._letters(words, self._expressions[number])):
                    given[number] |= letters
            best = max(best, given, key=len)
            if len(best) == len(self._expressions):
                break
        return best

    def _down(self, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Read a layout with one locus on each line. A locus's letter may be on a line below."""
        entries: list[tuple[int, str, list[str]]] = []
        for line in lines:
            match = _NUMBER.search(line)
            if match and self._is_label(line[: match.start()], int(match[0])):
                pairs = self._inline([line]) if _is_list(line) else [(int(match[0]), line[match.end() :])]
                entries += [(number, rest, []) for number, rest in pairs if number in self._expressions]
            elif entries and _LEADING_LETTER.match(line):
                entries[-1][2].append(line)
        for number, rest, below in entries:
            expression = self._expressions[number]
            answered = self._letters(rest, expression) - {expression}
            yield from ((number, words) for words in ([rest] if answered or not below else below))

    def _is_label(self, lead: str, number: int) -> bool:
        if number not in self._expressions:
            return False
        words = _words(lead)
        return words in ([], _words(self._expressions[number])) or bool(
            re.fullmatch(f"{_LABELS}|answer", " ".join(words))
        )

    def _across(self, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Read a layout with a row of numbers above a row of letters."""
        for above, below in pairwise(lines):
            numbers, letters = _NUMBER.findall(above), _LETTER.findall(below)
            if len(numbers) == len(letters) and not (_LETTER.search(above) or _NUMBER.search(below)):
                yield from zip(map(int, numbers), letters, strict=True)

    def _by_person(self, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Read a layout in which each letter is followed by the numbers of its loci."""
        for line in lines:
            if (letter := _LETTER.search(line)) and not any(map(str.isalnum, line[: letter.start()])):
                starts = [match.start() for match in _LETTER.finditer(line)]
                for start, end in pairwise([*starts, len(line)]):
                    yield from ((int(number), line[start]) for number in _NUMBER.findall(line[start:end]))

    def _inline(self, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Read a layout with several loci on a line, each number before its letter."""
        for line in lines:
            for number, following in pairwise([*_NUMBER.finditer(line), None]):
                assert number is not None
                words = line[number.end() : following.start() if following else None]
                if following and (echo := self._expressions.get(int(following[0]))):
                    words = words.removesuffix(f"[{echo}]{{")
                yield int(number[0]), re.sub(r"(?<=\W)Q$", "", words)

    def _unnumbered(self, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Read a layout of letters alone, exactly as many as there are loci."""
        unlabelled = (re.sub(r"^[^:]*\w\w:|\W", " ", line) for line in lines)
        bare = [words for words in unlabelled if re.fullmatch(r"[A-Z ]+", words)]
        letters = " ".join(bare).split()
        if len(letters) == 1 and set(letters[0]) <= set(self._roster):
            letters = list(letters[0])
        hedged = any("/" in line for line in lines)
        if len(letters) == len(self._expressions) and letters != list(self._roster) and not hedged:
            yield from enumerate(letters, 1)

    def _letters(self, words: str, expression: str) -> set[str]:
        """Return the letters that the words offer, but not the English "A" and "I", nor an echo of the expression."""
        if len(expression) > 1:
            words = re.sub(rf"(?i)(?<!\w){re.escape(expression)}(?!\w)", "()", words)
        if alone := re.fullmatch(r"\W*([a-z])\W*", words):
            return {alone[1].upper()}
        words = _DENIED.sub("", words)
        letters = [match[0] for match in _LETTER.finditer(words) if not self._is_english(match)]
        if expression in letters:
            names_another = any(_named(letter) in words for letter in self._roster if letter != expression)
            quoted = re.match(rf"""\W*?[\["']{expression}[\]"'].*\w""", words)
            if len(letters) > 1 or names_another or quoted:
                letters.remove(expression)
        return set(letters)

    def _is_english(self, letter: re.Match[str]) -> bool:
        following = _NEXT_WORD.match(letter.string, letter.end())
        if letter[0] not in "AI" or not following or len(following[1]) == 1:
            return False
        return following[1].casefold() not in {*_AFTER_A_LETTER, *_words(self._roster.get(letter[0], ""))}


def _plain(text: str) -> str:
    """Return the text without markup, and with one form of each letter, digit and quotation mark."""
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("‘’“”", "''\"\"", "*`"))
    text = re.sub(r"(?i)<(?:br ?/?|/tr|/li|/p)>", "\n", text)
    return re.sub(r"</?(?:[a-z]+)>|\\[a-z]{2,}|_", " ", text).strip()


def _named(letter: str) -> str:
    """Return the stand-in for a person's name in a reply: a private-use character, so neither word nor number."""
    return f"({chr(0xE000 + ord(letter))})"


def _words(text: str) -> list[str]:
    """Return a text's words in lower case."""
    return re.findall(r"\w+", text.casefold())


def _is_list(line: str) -> bool:
    """Return whether a line has several numbers, each directly before a letter."""
    return len(re.findall(r"\d\W{0,6}[A-Z]\b", line)) > 1


def _json_as_lines(reply: str) -> str:
    """Return the reply with the JSON that it holds rewritten as one locus a line."""
    start, end = re.search(r"""\{\s*"|\[\s*[\[{"]""", reply), max(reply.rfind("}"), reply.rfind("]")) + 1
    if start is None:
        return reply
    try:
        # Objects are read as pairs, so that a locus given twice is seen twice.
        value = json.loads(reply[start.start() : end], object_pairs_hook=tuple)
        return "\n".join([reply[: start.start()], *_flattened(value), reply[end:]])
    except (ValueError, RecursionError):
        return reply


def _flattened(value: object) -> Iterator[str]:
    """Yield the answers in a reply's JSON as lines of text."""
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], int):
            yield f"{value[0]}: {value[1]}"
        else:
            yield from (line for member in value for line in _flattened(member))
    elif isinstance(value, tuple):
        labels = [
            member for key, member in value if re.fullmatch(_LABELS, key.casefold()) and _NUMBER.search(str(member))
        ]
        answers = [member for key, member in value if re.fullmatch(_ANSWERS, " ".join(_words(_plain(key))))]
        if labels:
            others = [member for _, member in value if member != labels[0]]
            yield f"{labels[0]}: {' '.join(map(str, answers or others))}"
            return
        for key, member in value:
            if _NUMBER.search(key) or _LETTER.fullmatch(key):
                yield f"{key}: {' '.join(_flattened(member))}"
            elif member in answers or isinstance(member, list | tuple) or _LETTER.fullmatch(str(member)):
                yield from _flattened(member)
    else:
        yield str(value)
