"""Reads an answer out of a reply."""

import json
import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

_MARKER = re.compile(r"(?i)\b(?:answer|choice|score|rating|grade|verdict)(?: is\b| would be\b| ?[:=]):?|####|\\boxed\{")
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|\n")
_REJECTS_NEXT = re.compile(
    r"(?i)(?:\b(?:not|never|neither|nor|cannot|except|rather than|instead of|rules? out|ruled out|eliminates?)|n't)"
    r"(?: (?:be|an?|the|option|choice|answer|choose|pick|think|it|it's|is))* [(\[\"'$]?$"
)
_REJECTS_LAST = re.compile(
    r"(?i)[)\]\"']? (?:(?:is|was|would be) (?:not|wrong|incorrect|false|ruled out|eliminated)"
    r"|isn't|wasn't|can't|cannot)\b"
)
_ALTERNATIVE = re.compile(r"[)\]]?(?: ?/ ?|,? or | and )[(\[$]?")
_WORD_NOT_LETTER = re.compile(r"(?:'| (?!(?:is|was|and|or|because|since|as|but|not|seems)\b)[a-z])")
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>(?<![)%])-)?[$€£]?"
    r"(?P<digits>(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)"
    r"(?:(?P<power>[eE][-+]?[0-9]{1,2})(?![0-9])|/(?P<under>[1-9][0-9]*)(?!\.?[0-9]))?"
)
NUMBER_WORDS = re.split(
    " ",
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty",
)

Mention = tuple[int, int, Any]
"""Where an answer starts and ends, and its value."""


def tidy(text: str) -> str:
    """One spelling for quotes, minus signs and spaces, and no Markdown emphasis."""
    text = unicodedata.normalize("NFC", text).translate(_TIDY)
    return re.sub(r"[^\S\n]+", " ", re.sub(r"(?<=[0-9])\*(?=[0-9])", " ", text).replace("*", "")).strip()


_TIDY = str.maketrans({"’": "'", "‘": "'", "“": '"', "”": '"', "−": "-", "`": None})


@lru_cache(maxsize=256)
def plain(text: str) -> str:
    """The form in which two texts are compared."""
    return " ".join(tidy(text).split()).casefold().strip("\"' ").rstrip(".!").strip("\"' ")


def _stands(text: str, mention: Mention) -> bool:
    start, end, _ = mention
    return not (_REJECTS_NEXT.search(text, max(start - 60, 0), start) or _REJECTS_LAST.match(text, end))


def _marked(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """The mentions in the sentence after the last answer marker that has any."""
    for marker in list(_MARKER.finditer(text))[:-101:-1]:
        start = len(text) - len(text[marker.end() :].lstrip())
        end = found.start() if (found := _SENTENCE_END.search(text, start)) else len(text)
        if within := [mention for mention in mentions if start <= mention[0] < end]:
            return within
    return []


def _first(text: str, mentions: Sequence[Mention]) -> Any:
    """The first mention, unless it is offered together with another."""
    if len(mentions) > 1 and mentions[0][2] != mentions[1][2]:
        return None if _ALTERNATIVE.fullmatch(text, mentions[0][1], mentions[1][0]) else mentions[0][2]
    return mentions[0][2]


def _whole(option: str) -> str:
    return rf"(?<!\w)(?<![0-9][.,]){re.escape(option)}(?!\w)(?![.,][0-9])"


def mentions(text: str, target: str) -> bool:
    """Whether the text holds the target as whole words, without rejecting it."""
    text = tidy(text).casefold()
    return any(_stands(text, (*found.span(), target)) for found in re.finditer(_whole(plain(target)), text))


def read_choice(text: str, options: Sequence[str]) -> str | None:
    text = tidy(text)
    bare = plain(_MARKER.split(text)[-1]).strip("()[]{} ")
    if alone := [option for option in options if plain(option) == bare]:
        return alone[0]
    longest_first = sorted(options, key=len, reverse=True)
    pattern = "|".join(
        f"({_whole(tidy(one))})" if len(one) == 1 else f"((?i:{_whole(tidy(one))}))" for one in longest_first
    )
    found = [(*match.span(), longest_first[(match.lastindex or 1) - 1]) for match in re.finditer(pattern, text)]
    found = [mention for mention in found if not _is_a_word(text, mention)]
    standing = [mention for mention in found if _stands(text, mention)]
    if marked := _marked(text, standing):
        return _first(text, marked)  # type: ignore[no-any-return]
    if len({option for _, _, option in standing}) == 1:
        return str(standing[0][2])
    leads = [one for one in standing if _leads_a_line(text, one)]
    return str(leads[0][2]) if len(leads) == 1 and leads[0][0] <= 1 else None


def _is_a_word(text: str, mention: Mention) -> bool:
    """The pronoun "I", or the article "A", which is a capital only at the start of a sentence."""
    start, end, option = mention
    opens = text[max(start - 2, 0) : start].rstrip(" ")[-1:] in '.!?:\n"'
    return (option == "I" or (option == "A" and opens)) and bool(_WORD_NOT_LETTER.match(text, end))


def _leads_a_line(text: str, mention: Mention) -> bool:
    start, end, _ = mention
    return text[text.rfind("\n", 0, start) + 1 : start].strip() in ("", "(", "[") and text[end : end + 1] in ".):]\n"


def as_number(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else."""
    found = _NUMBER.fullmatch(tidy(text).removesuffix("%").strip())
    return _value(found) if found and len(found[0]) <= 100 else None


def _value(found: re.Match[str]) -> Fraction:
    value = Fraction(found["digits"].replace(",", "") + (found["power"] or "")) / int(found["under"] or 1)
    return -value if found["sign"] else value


def read_number(text: str, out_of: float | None = None) -> Fraction | None:
    """The number that a reply gives. With `out_of`, "7/8" and "7 out of 8" are 7."""
    text = re.sub(r"\\[dt]?frac\{([0-9]+)\}\{([0-9]+)\}", r"\1/\2", tidy(text)).replace("{,}", ",").replace("\\$", "$")
    if out_of is not None:
        text = re.sub(rf" ?(?:/|out of) ?{re.escape(f'{out_of:g}')}(?!\.?[0-9])", "", text)
    found: list[Mention] = [(*one.span(), _value(one)) for one in _NUMBER.finditer(text) if len(one[0]) <= 100]
    if not found:
        word = read_choice(text, NUMBER_WORDS)
        compound = re.search(
            r"(?i)\b(?:\w+ty-\w+|(?:twen|thir|for|fif|six|seven|eigh|nine)ty \w+|hundred|thousand|million)\b",
            text,
        )
        return None if word is None or compound else Fraction(NUMBER_WORDS.index(word))
    standing = [mention for mention in found if _stands(text, mention)]
    if marked := _marked(text, standing):
        equals = text.rfind("=", marked[0][0], marked[-1][0])
        return _first(text, [mention for mention in marked if mention[0] > equals])  # type: ignore[no-any-return]
    return standing[-1][2] if standing else None


def read_json(text: str) -> Any:
    """The whole reply as JSON, or else the last object or array in it. Raises ValueError if there is none."""
    decoder = json.JSONDecoder(parse_constant=str)
    try:
        return decoder.decode(text.strip())
    except (ValueError, RecursionError):
        pass
    values, end = [], 0
    for opening in list(re.finditer(r"[{\[]", text))[:1000]:
        if opening.start() >= end:
            try:
                value, end = decoder.raw_decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            values.append(value)
    if not values:
        raise ValueError("no JSON")
    return ([value for value in values if isinstance(value, dict)] or values)[-1]


def after_marker(text: str) -> str:
    """What follows the last answer marker, to the end of its line, or else the whole text."""
    *earlier, last = _MARKER.split(tidy(text))
    return last.strip().partition("\n")[0].removesuffix("}") if earlier and last.strip() else text
