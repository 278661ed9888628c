"""Decides which option a reply chooses."""

import re
from collections.abc import Sequence
from functools import lru_cache

from equipoise.rulebooks.rulebook import Answer
from equipoise.rulebooks.two.marks import (
    CONCLUDES,
    answer_parts,
    declines,
    follows,
    hedged,
    in_bold,
    is_one_of_several,
    marks,
    retracted_at,
)
from equipoise.rulebooks.two.text import LETTER, Mention, Prose, plain, stands, whole, within

_STARTS_A_PHRASE = re.compile(
    r"'[a-z]| (?!(?:is|was|and|or|because|since|as|but|not|seems|fits|would|has|does|looks|appears|matches)\b)[a-z\d]"
)
_PRONOUN_GOES_ON = re.compile(r" (?:would|was)\b(?! (?:be )?(?:the |my )?(?:correct|right|best|answer))")
_SENTENCE_START = re.compile(r"(?:^|[.!?:\n\"]) ?$")
_SYMBOL_LAST = re.compile(
    rf"(?:[°∠△\\^_+×÷<≤≥] ?|[^\n]> ?|\d ?|[{LETTER}][-.('&]|\b[A-Z] ?= ?"
    r"|(?i:\b(?:vitamin|point|angle|vertex|side|line|triangle|circle|matrix|set|plan|type|hepatitis"
    r"|grade|degrees?|figure)s? ))\Z"
)
_SYMBOL_NEXT = re.compile(rf" ?[=+×÷^_≈≤≥]| [<>] |#|&[A-Z]|-[{LETTER}\d]|\.[{LETTER}]\.|\. coli|\([a-z\d]\)")
_SLASHED = re.compile(rf"([{LETTER}]+)/([{LETTER}]+)")
_MATH = re.compile(r"\$\$[^$]{1,500}\$\$|\$(?![\d ]*\d[ ,.][^$\\=]*\$\d)[^$\n]{1,200}\$|\\boxed\{[^{}]{1,200}\}")
_FORMULA = re.compile(r"[=<>^_+×]|\\(?!boxed)")
_CHOOSES_NEXT = re.compile(
    r"(?i)\b(?:choose|chose|pick|select|go(?:ing)? with|opt for|vote for|corresponds? to|matches"
    r"|lean(?:ing)? towards?|(?:it|that)(?: is|'s| should be))"
    r"(?: option| choice| answer)? [(\[]?$"
)
_CHOOSES_LAST = re.compile(
    r"(?i)[)\]]?(?: (?:is|seems|looks|must be|would be) (?:the |my )?(?:correct|right|best|closest|answer|most \w+)\b"
    r"(?! (?:only|if|when|about|that|in (?:saying|that|part)))|[.)] correct[.,:!]"
    r"|[^\n]{0,80}(?:[✓✔✅]|[-:(—] ?(?:this is )?correct\b))"
)
_OPENS_A_LINE = re.compile(r"(?i)(?:^|\n)[ #•-]*(?:option |choice )?[(\[]?$")
_ENDS_A_LABEL = re.compile(r"[.):\],!;]| ?(?:\n|$)| ?[-—(] ?| (?:because|since)\b")
_ENDS_A_LINE = re.compile(r"[.)\] ]*+(?:\n|$)")
_EXPLAINS = re.compile(r"(?i)[^\n]*\n\n[# ]*(?:explanation|why not|why the other|the other|other options)")
_REFUSES = re.compile(r"(?i)\bnone of the (?:options|choices|answers)\b|\b(?:cannot|can't) (?:help|assist) with")
_SETTLES = re.compile(r"(?i)\b(?:closest|nearest|guess|except)\b")
_LONE_LETTER = re.compile(r"[ (]*[A-Z]\)?\.?\s*+\Z")
_ENDS_A_CLAUSE = re.compile(r"[)\]}]|[.,$\"']?(?: ?\n| ?$)|[.,] ")


def read_choice(text: str, options: Sequence[str]) -> Answer[str] | None:
    """The option that a reply chooses."""
    parts = answer_parts(text) if "{" in text or "<" in text else ()
    text = parts[-1] if parts else text
    bare = plain(text)
    for same in (text.strip().__eq__, lambda option: plain(option) in (bare, bare.strip("()[]{} "))):
        if alone := next(filter(same, options), None):
            return Answer(alone, True)
    prose = Prose(text)
    answer = _chosen(prose, _mentions(prose, tuple(options)))
    return Answer(answer.value, True) if answer and parts else answer


def _chosen(prose: Prose, every: Sequence[Mention]) -> Answer[str] | None:
    text = prose.text
    standing = [one for one in every if stands(text, one.start, one.end)]
    found = [one for one in standing if not _is_small_letter(prose, one)]
    for mark in marks(prose):
        inside = within(standing, mark.start, mark.end)
        if not (inside and follows(prose, mark.start, inside[0])):
            if declines(prose, mark) or _LONE_LETTER.match(text, mark.start, mark.end):  # Or it names no option.
                found = list(within(found, mark.start, len(text)))
                break
            ahead = text[mark.start : mark.end]
            end = prose.sentence(mark.end - len(ahead.lstrip()))[1]
            inside = within(found, mark.start, min(end, mark.end))
            if not inside or (len(inside) > 1 and not hedged(prose, inside) and _one(inside) is None):
                continue
        later = within(found, retracted_at(prose, mark) or len(text), len(text))
        if corrected := [one for one in later if _is_picked(prose, found, one)] or in_bold(prose, later):
            return Answer(corrected[-1].value, False)
        return None if hedged(prose, inside) or is_one_of_several(prose, mark) else Answer(inside[0].value, True)
    if not found:
        return None
    labels = [one for one in found if prose.before(one.start, _OPENS_A_LINE, 16) and _ENDS_A_LABEL.match(text, one.end)]
    reviewed = set(labels) if _one(labels) is None else set()  # Lines that go through the options choose none.
    picked = [one for one in found if _is_picked(prose, found, one)]
    bold = in_bold(prose, found)
    bold = bold if _one(bold) else [one for one in bold if one not in reviewed]
    on_its_own = [one for one in labels if _ENDS_A_LINE.match(text, one.end)]
    leads = labels and labels[0].start <= 8 and (not reviewed or _EXPLAINS.match(text))
    opens = labels[:1] if leads and not hedged(prose, found) else []
    for candidates in (picked[-1:], bold, on_its_own, opens):
        if option := _one(candidates):
            return Answer(option, True)
    last_sentence = prose.sentence(found[-1].start)
    closing = within(found, *last_sentence)
    turns = list(CONCLUDES.finditer(text, last_sentence[0], found[-1].start))
    option = _one(found) or (_one(within(closing, turns[-1].end(), len(text))) if turns else None)
    first_sentence = prose.sentence(0)
    if option is None and text[first_sentence[1] : first_sentence[1] + 2] == "\n\n":
        option = _one(within(found, *first_sentence))
    refused = _REFUSES.search(text, 0, found[0].start) and not (turns or _SETTLES.search(text))
    return None if option is None or refused else Answer(option, False)


def _one(found: Sequence[Mention]) -> str | None:
    """The option, if all of these mention the same one."""
    return found[0].value if len({one.value for one in found}) == 1 else None


def _is_picked(prose: Prose, found: Sequence[Mention], one: Mention) -> bool:
    """As in "I choose C" and "C is correct"."""
    if not (prose.before(one.start, _CHOOSES_NEXT) or _CHOOSES_LAST.match(prose.text, one.end)):
        return False
    near = within(found, one.start - 40, one.end + 40)
    place = near.index(one)
    supposed = re.search(
        r"(?i)\b(?:if|whether|might|may|could|tempt\w+)\b[^.,\n]*$", prose.text[max(one.start - 40, 0) : one.start]
    )
    return not (
        supposed or hedged(prose, near[place:]) or (place and " or " in prose.text[near[place - 1].end : one.start])
    )


@lru_cache(maxsize=256)
def _pattern(options: tuple[str, ...]) -> tuple[re.Pattern[str], list[str]]:
    longest_first = sorted(options, key=len, reverse=True)
    cased = len({option.casefold() for option in options}) < len(options)
    groups = (f"({whole(Prose(option).text.rstrip('.') or option)})" for option in longest_first)
    return re.compile("|".join(groups), re.NOFLAG if cased else re.IGNORECASE), longest_first


def _mentions(prose: Prose, options: tuple[str, ...]) -> list[Mention]:
    pattern, ordered = _pattern(options)
    text = prose.text
    found = [Mention(*one.span(), ordered[one.lastindex - 1]) for one in pattern.finditer(text) if one.lastindex]
    formulas = [one.span() for one in _MATH.finditer(text) if _FORMULA.search(one[0])]
    symbols = {one for span in formulas for one in within(found, *span) if _is_letter(one) and not _is_label(text, one)}
    return [one for one in found if one not in symbols and not _is_something_else(prose, one, options)]


def _is_letter(one: Mention) -> bool:
    return len(one.value) == 1 and one.value.isascii() and one.value.isalpha()


def _is_label(text: str, one: Mention) -> bool:
    """As in "(B)" but not "P(B)", or first in a box."""
    before = text[max(one.start - 7, 0) : one.start]
    closed = text[one.end : one.end + 1] in ")}.:"
    return closed and bool(re.search(r"(?:^|[\s${])\($|\\boxed\{$", before))


def _is_small_letter(prose: Prose, one: Mention) -> bool:
    """A letter in the other case counts only straight after a mark."""
    return _is_letter(one) and prose.text[one.start] != one.value


def _is_something_else(prose: Prose, one: Mention, options: Sequence[str]) -> bool:
    """A word such as the article "A" or the "no" of "no doubt", a unit, a symbol, or a part of a name."""
    text = prose.text
    if one.value.casefold() == "yes":
        return bool(re.match(r"(?i)(?:[ -]or[ -]|/)no [a-z]", text[one.end : one.end + 9]))
    if one.value.casefold() == "no":
        return bool(
            re.match(r" (?!because|since|as\b|but|or\b|and\b|it\b|is\b|they)[a-z]|-[a-z]", text[one.end : one.end + 9])
        )
    if not _is_letter(one):
        return False
    if _is_small_letter(prose, one) and not _ENDS_A_CLAUSE.match(text, one.end):
        return True
    article = one.value == "a" or (one.value == "A" and prose.before(one.start, _SENTENCE_START, 3))
    if (article or one.value == "I") and _STARTS_A_PHRASE.match(text, one.end):
        return True
    if one.value == "I" and _PRONOUN_GOES_ON.match(text, one.end):
        return True
    for pair in _SLASHED.finditer(text[max(one.start - 2, 0) : one.end + 2]):
        if not set(pair.groups()) <= set(options):
            return True
    return bool(prose.before(one.start, _SYMBOL_LAST, 12) or _SYMBOL_NEXT.match(text, one.end))
