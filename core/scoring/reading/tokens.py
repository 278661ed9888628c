"""Finds the token at which a reply gives its answer, so that its log-probabilities can be read."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from equipoise.scoring.options import LETTERS
from equipoise.scoring.reading.choices import read_choice
from equipoise.scoring.reading.reasoning import visible
from equipoise.units.messages import Reply

Token = Mapping[str, Any]
MOST_MENTIONS = 20
"""Each mention that is tried costs a reading of the whole reply, so only the last ones are."""
_MARKS = " \t\r\n*_`\"'()[]{}<>.,:;!=$"
# Some servers give tokens as the vocabulary spells them, with these for a space, a line feed and a tab.
_WHITESPACE = str.maketrans({"Ġ": " ", "▁": " ", "Ċ": "\n", "ĉ": "\t"})


def option_of(token: str, options: Sequence[str]) -> str | None:
    """Return the option that a token names. A letter must keep its case, since "a" is as a rule the article."""
    word = token.translate(_WHITESPACE).strip(_MARKS)
    if word in options:
        return word
    return next((option for option in options if option not in LETTERS and word.lower() == option.lower()), None)


def answering_token(reply: Reply, options: Sequence[str]) -> Token | None:
    """Return the token that decides the reply's choice or, if it chooses nothing, its first word."""
    text, chosen = reply.text.translate(_WHITESPACE).strip(), read_choice(reply.content, options)
    first_word = None
    mentions: dict[int, Token] = {}
    for token, so_far in _with_text_so_far(reply.logprobs):
        names_choice = chosen is not None and option_of(token["token"], options) == chosen.value
        if not (names_choice or (first_word is None and token["token"].translate(_WHITESPACE).strip(_MARKS))):
            continue
        shown = visible(so_far).strip()
        if shown and text.startswith(shown) and shown.endswith(so_far.rstrip()[-1:]):
            first_word = first_word or token
            if names_choice:
                mentions[len(shown.rstrip(_MARKS))] = token
    if chosen is None:
        return first_word
    if not mentions:
        return first_word if text.lstrip(_MARKS).lower().startswith(chosen.value.lower()) else None
    ends = sorted(mentions)[-MOST_MENTIONS:]
    return mentions[next((end for end in ends if _decides(text, end, chosen.value, options)), ends[-1])]


def _decides(text: str, end: int, chosen: str, options: Sequence[str]) -> bool:
    """Return whether the reply would have chosen another option, had it named that one in the mention at `end`."""
    other = next((option for option in reversed(options) if option != chosen), chosen)
    answer = read_choice(text[: end - len(chosen)] + other + text[end:], options)
    return answer is not None and answer.value == other


def _with_text_so_far(tokens: Sequence[Token]) -> Iterator[tuple[Token, str]]:
    """Yield each token with the text up to its end. Only their bytes can join two halves of a character."""
    decoder, so_far = codecs.getincrementaldecoder("utf-8")("replace"), ""
    for token in tokens:
        piece = decoder.decode(bytes(token["bytes"])) if token.get("bytes") else token["token"]
        so_far += piece.translate(_WHITESPACE)
        yield token, so_far
