"""Compares a reply with a target. Typography makes no difference, and signs and symbols do."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache

from equipoise.scoring.reading.text import LETTER

_SAME_MARK = (
    dict.fromkeys("’‘‚‛‹›ʼ", "'")
    | dict.fromkeys("“”„‟«»「」『』", '"')
    | dict.fromkeys("‐‑‒–—―−﹣", "-")
    | {"。": ".", "…": "...", "\ufe0e": "", "\ufe0f": ""}
)
# Unicode's other compatibility forms carry meaning: 2² is not 22, and ℝ is not R.
_ONLY_THE_SHAPE = ("<wide>", "<narrow>", "<noBreak>", "<small>", "<initial>", "<medial>", "<final>", "<isolated>")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_MARKDOWN = [
    re.compile(pattern)
    for pattern in (
        r"```(?:\w*\n)?([^`]{1,2000})```",
        r"`([^`\n]{1,300})`",
        rf"(?<![{LETTER}\d)*])\*\*(?=\S)([^\n]{{1,300}}?)(?<=\S)\*\*(?!\*)",
        rf"(?<![{LETTER}\d)*])\*(?=[^\s*])([^\n*]{{1,300}})(?<=\S)\*(?![{LETTER}\d(*])",
        r"(?<!\w)__?([^\s_][^\n_]{0,150}[ :][^\n_]{0,150})(?<=\S)__?(?!\w)",
    )
]
_UNDERSCORED = re.compile(r"(?<!\w)(__?)([^\W_][^\n_]{0,300})\1(?!\w)")
_QUOTED = re.compile(r"""(["'])(.+)\1""")
# After a number, a bracket or a single letter, "!" is a factorial.
_END_OF_SENTENCE = re.compile(r"(?<=[^.])\.{1,3}\Z|(?:(?<=[^\W\d_]{2})|(?<=[^\x00-\u052f])|(?<=[\"']))!{1,9}\Z")
_WRITTEN_WITHOUT_SPACES = re.compile("[\u0e00-\u0fff\u1000-\u11ff\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff]")
_SYMBOL_BEFORE = re.compile(r"(?:[+*^√∛¬\\]|\w&|(?<![\w.)\"'\]])\.)\Z")
_SYMBOL_AFTER = re.compile(r"[+#*^♯♭′″⁺⁻]|&\w|'t\b")
_NUMBER_BEFORE = re.compile(r"(?:(?<![\w)%°-])-[$€£¥₹]?|\de-|±|\d[.,/:⁄])\Z")
_NUMBER_AFTER = re.compile(r"[.,/:⁄]\d")


@cache
def _standard_character(character: str) -> str:
    """Return a character's plain form: "" for an invisible one, and ASCII for a digit or a variant mark."""
    if unicodedata.category(character) == "Cf":  # Zero-width spaces, soft hyphens and marks of direction.
        return ""
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if unicodedata.decomposition(character).startswith(_ONLY_THE_SHAPE):
        character = unicodedata.normalize("NFKC", character)
    return _SAME_MARK.get(character, character)


def tidy(text: str) -> str:
    """Return a text with one spelling for quotes, dashes, digits and spaces, and without Markdown's paired marks."""
    if not text.isascii():
        text = re.sub(r"(?<=«)\s|\s(?=»)", "", text)  # French sets its quotation marks off with spaces.
        text = unicodedata.normalize("NFC", _NOT_ASCII.sub(lambda match: _standard_character(match[0]), text))
    for marks in _MARKDOWN if "`" in text or "*" in text or "_" in text else ():
        text = marks.sub(r"\1", text)
    return re.sub(r"[^\S\n]+", " ", text).strip()


def _folded(text: str) -> str:
    """Return a text tidied, in lower case and with single spaces."""
    return " ".join(tidy(text).casefold().split())


@lru_cache(maxsize=256)
def plain(text: str) -> str:
    """Return the form in which texts are compared: tidy, in one case, with no quotes around it and no full stop."""
    text = _END_OF_SENTENCE.sub("", _folded(text)).strip()
    if quoted := _QUOTED.fullmatch(text):
        text = _END_OF_SENTENCE.sub("", quoted[2].strip()).strip() or text
    return text


def _spellings(reply: str) -> set[str]:
    """Return a reply with and without its underscores, which are emphasis in `__Paris__` and not in `__init__`."""
    return {reply, _UNDERSCORED.sub(r"\2", reply)} if "_" in reply else {reply}


def equals_any(answer: str, targets: Iterable[str]) -> bool:
    """Return whether an answer equals any of the targets, in plain form."""
    return not set(map(plain, _spellings(answer))).isdisjoint(map(plain, targets))


def contains_words(reply: str, target: str) -> bool:
    """Return whether a reply holds the target as whole words. A sign or symbol is a part of the word it touches."""
    words = plain(target)
    return bool(words) and any(
        _starts_word(text, match.start()) and _ends_word(text, match.start(), match.start() + len(words))
        for text in map(_folded, _spellings(reply))
        for match in re.finditer(f"(?={re.escape(words)})", text)
    )


def _is_word_character(character: str) -> bool:
    """Return whether a character runs on into its neighbours. In Chinese or Thai, any word touches the next."""
    if not character or _WRITTEN_WITHOUT_SPACES.match(character):
        return False
    return character == "_" or unicodedata.category(character)[0] in "LMN"


def _starts_word(text: str, start: int) -> bool:
    """Return whether a match at this position begins a whole word or number."""
    first, before = text[start], text[max(start - 4, 0) : start]
    if _WRITTEN_WITHOUT_SPACES.match(first):
        return True
    if _is_word_character(before[-1:]) and (_is_word_character(first) or first in "-."):
        return False
    if first.isdigit() and _NUMBER_BEFORE.search(before):
        return False
    return not _SYMBOL_BEFORE.search(before) or (first.isdigit() and before.endswith(" +"))


def _ends_word(text: str, start: int, end: int) -> bool:
    """Return whether a match that ends at this position ends a whole word or number."""
    last, after = text[end - 1], text[end : end + 4]
    if _WRITTEN_WITHOUT_SPACES.match(last):
        return True
    if _is_word_character(last) and _is_word_character(after[:1]):
        return False
    if last.isdigit() and _NUMBER_AFTER.match(after):
        return False
    is_minus_grade = end - start <= 2 and last.isalpha() and re.match(r"-(?![\w-])", after)  # As in "A-" and "AB-".
    return not (is_minus_grade or _SYMBOL_AFTER.match(after))
