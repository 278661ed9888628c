"""Whether a text did the task: kept to its length, covered its beat, and stopped."""

import re
from collections.abc import Sequence

from equipoise.adapters.lora_gate.words import words

_FUNCTION_WORDS = """a about after again against all also am an and any are as at be because been before being between
both but by can could did do does down during each for from had has have he her here hers herself him himself his how
i if in into is it its itself just may me might more most must my no nor not now of off on once only onto or other our
out over own shall she should so some such than that the their them then there these they this those through to too
under until up upon us very was we were what when where which while who whom why will with would you your"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|(?<!s)s)$")


def _stem(word: str) -> str:
    """Return a word without its ending, since beats tend to be in the present tense and prose in the past."""
    return _ENDING.sub("", word.removesuffix("'s"))


def content_words(beat: str) -> list[str]:
    """Return the stems of a beat's words, without the function words of English."""
    return sorted({_stem(word) for word in words(beat) if word.removesuffix("'s") not in FUNCTION_WORDS})


def in_band(text: str, band: tuple[int, int]) -> bool:
    """Return whether a text's number of words is within the band."""
    return band[0] <= len(text.split()) <= band[1]


def measure(
    text: str, content: Sequence[str], *, band: tuple[int, int], beat_share: float, cut_off: bool = False
) -> dict[str, int]:
    """Return the text's length in words, and its three measures as 0 or 1. `content` is from `content_words`."""
    length, stems = len(text.split()), set(map(_stem, words(text)))
    return {
        "words": length,
        "in_band": int(in_band(text, band)),
        "on_beat": int(sum(word in stems for word in content) / len(content) >= beat_share),
        "ran_on": int(cut_off or length > band[1]),
    }
