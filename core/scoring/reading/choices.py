"""Decides which option a reply chooses."""

import re
from collections.abc import Sequence
from functools import lru_cache

from equipoise.scoring.reading.answer import Answer
from equipoise.scoring.reading.marks import (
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
from equipoise.scoring.reading.matching import plain, tidy
from equipoise.scoring.reading.text import LETTER, Mention, Prose, stands, whole, within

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
    """Return the option that a reply chooses."""
    parts = answer_parts(text) if "{" in text or "<" in text else ()
    text = parts[-1] if parts else text
    bare = plain(text)
    for same in (text.strip().__eq__, lambda option: plain(option) in (bare, bare.strip("()[]{} "))):
        if alone := next(filter(same, options), None):
            return Answer(alone, True)
    if any("*" in option for option in options):  # Prose would take the star of "A*" for emphasis.
        starless = {tidy(option).replace("*", "∗"): option for option in options}
        answer = read_choice(tidy(text).replace("*", "∗"), list(starless))
        return answer and Answer(starless[answer.value], answer.marked or bool(parts))
    prose = Prose(text)
    answer = _chosen(prose, _mentions(prose, tuple(options)))
    return Answer(answer.value, True) if answer and parts else answer


def _chosen(prose: Prose, every: Sequence[Mention]) -> Answer[str] | None:
    """Return the option that the reply marks, or else picks in words, or else concludes with."""
    text = prose.text
    standing = [mention for mention in every if stands(text, mention.start, mention.end)]
    mentions = [mention for mention in standing if not _is_small_letter(prose, mention)]
    for mark in marks(prose):
        inside = within(standing, mark.start, mark.end)
        if not (inside and follows(prose, mark.start, inside[0])):
            if declines(prose, mark) or _LONE_LETTER.match(text, mark.start, mark.end):  # Or it names no option.
                mentions = list(within(mentions, mark.start, len(text)))
                break
            ahead = text[mark.start : mark.end]
            end = prose.sentence(mark.end - len(ahead.lstrip()))[1]
            inside = within(mentions, mark.start, min(end, mark.end))
            if not inside or (len(inside) > 1 and not hedged(prose, inside) and _common_option(inside) is None):
                continue
        later = within(mentions, retracted_at(prose, mark) or len(text), len(text))
        if corrected := [mention for mention in later if _is_picked(prose, mentions, mention)] or in_bold(prose, later):
            return Answer(corrected[-1].value, False)
        return None if hedged(prose, inside) or is_one_of_several(prose, mark) else Answer(inside[0].value, True)
    if not mentions:
        return None
    labels = [
        mention
        for mention in mentions
        if prose.before(mention.start, _OPENS_A_LINE, 16) and _ENDS_A_LABEL.match(text, mention.end)
    ]
    reviewed = (
        set(labels) if _common_option(labels) is None else set()
    )  # Lines that go through the options choose none.
    picked = [mention for mention in mentions if _is_picked(prose, mentions, mention)]
    bold = in_bold(prose, mentions)
    bold = bold if _common_option(bold) else [mention for mention in bold if mention not in reviewed]
    on_its_own = [mention for mention in labels if _ENDS_A_LINE.match(text, mention.end)]
    leads = labels and labels[0].start <= 8 and (not reviewed or _EXPLAINS.match(text))
    opens = labels[:1] if leads and not hedged(prose, mentions) else []
    for candidates in (picked[-1:], bold, on_its_own, opens):
        if option := _common_option(candidates):
            return Answer(option, True)
    last_sentence = prose.sentence(mentions[-1].start)
    closing = within(mentions, *last_sentence)
    turns = list(CONCLUDES.finditer(text, last_sentence[0], mentions[-1].start))
    option = _common_option(mentions) or (
        _common_option(within(closing, turns[-1].end(), len(text))) if turns else None
    )
    first_sentence = prose.sentence(0)
    if option is None and text[first_sentence[1] : first_sentence[1] + 2] == "\n\n":
        option = _common_option(within(mentions, *first_sentence))
    refused = _REFUSES.search(text, 0, mentions[0].start) and not (turns or _SETTLES.search(text))
    return None if option is None or refused else Answer(option, False)


def _common_option(mentions: Sequence[Mention]) -> str | None:
    """Return the option that all the mentions name, or None if they differ."""
    return mentions[0].value if len({mention.value for mention in mentions}) == 1 else None


def _is_picked(prose: Prose, mentions: Sequence[Mention], mention: Mention) -> bool:
    """Return whether words pick a mention, as in "I choose C" and "C is correct"."""
    if not (prose.before(mention.start, _CHOOSES_NEXT) or _CHOOSES_LAST.match(prose.text, mention.end)):
        return False
    near = within(mentions, mention.start - 40, mention.end + 40)
    place = near.index(mention)
    supposed = re.search(
        r"(?i)\b(?:if|whether|might|may|could|tempt\w+)\b[^.,\n]*$",
        prose.text[max(mention.start - 40, 0) : mention.start],
    )
    return not (
        supposed or hedged(prose, near[place:]) or (place and " or " in prose.text[near[place - 1].end : mention.start])
    )


@lru_cache(maxsize=256)
def _pattern(options: tuple[str, ...]) -> tuple[re.Pattern[str], list[str]]:
    """Return a pattern with a group for each option, longest first, and the options in that order."""
    longest_first = sorted(options, key=len, reverse=True)
    cased = len({option.casefold() for option in options}) < len(options)
    groups = (f"({whole(Prose(option).text.rstrip('.') or option)})" for option in longest_first)
    return re.compile("|".join(groups), re.NOFLAG if cased else re.IGNORECASE), longest_first


def _mentions(prose: Prose, options: tuple[str, ...]) -> list[Mention]:
    """Return each place where the reply names an option."""
    pattern, ordered = _pattern(options)
    text = prose.text
    mentions = [
        Mention(*match.span(), ordered[match.lastindex - 1]) for match in pattern.finditer(text) if match.lastindex
    ]
    formulas = [match.span() for match in _MATH.finditer(text) if _FORMULA.search(match[0])]
    symbols = {
        mention
        for span in formulas
        for mention in within(mentions, *span)
        if _is_letter(mention) and not _is_label(text, mention)
    }
    return [
        mention for mention in mentions if mention not in symbols and not _is_something_else(prose, mention, options)
    ]


def _is_letter(mention: Mention) -> bool:
    return len(mention.value) == 1 and mention.value.isascii() and mention.value.isalpha()


def _is_label(text: str, mention: Mention) -> bool:
    """Return whether a letter in a formula is a label: "(B)" but not "P(B)", or the first thing in a box."""
    before = text[max(mention.start - 7, 0) : mention.start]
    closed = text[mention.end : mention.end + 1] in ")}.:"
    return closed and bool(re.search(r"(?:^|[\s${])\($|\\boxed\{$", before))


def _is_small_letter(prose: Prose, mention: Mention) -> bool:
    """Return whether a letter is in the other case than its option, and so counts only straight after a mark."""
    return _is_letter(mention) and prose.text[mention.start] != mention.value


def _is_something_else(prose: Prose, mention: Mention, options: Sequence[str]) -> bool:
    """Return whether a mention is no option: the article "A", the "no" of "no doubt", a unit or a symbol."""
    text = prose.text
    if mention.value.casefold() == "yes":
        return bool(re.match(r"(?i)(?:[ -]or[ -]|/)no [a-z]", text[mention.end : mention.end + 9]))
    if mention.value.casefold() == "no":
        return bool(
            re.match(
                r" (?!because|since|as\b|but|or\b|and\b|it\b|is\b|they)[a-z]|-[a-z]",
                text[mention.end : mention.end + 9],
            )
        )
    if not _is_letter(mention):
        return False
    if _is_small_letter(prose, mention) and not _ENDS_A_CLAUSE.match(text, mention.end):
        return True
    article = mention.value == "a" or (mention.value == "A" and prose.before(mention.start, _SENTENCE_START, 3))
    if (article or mention.value == "I") and _STARTS_A_PHRASE.match(text, mention.end):
        return True
    if mention.value == "I" and _PRONOUN_GOES_ON.match(text, mention.end):
        return True
    for pair in _SLASHED.finditer(text[max(mention.start - 2, 0) : mention.end + 2]):
        if not set(pair.groups()) <= set(options):
            return True
    return bool(prose.before(mention.start, _SYMBOL_LAST, 12) or _SYMBOL_NEXT.match(text, mention.end))
