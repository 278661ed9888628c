"""Finds names in a source, and finds the names and phrases that survive where they should be gone."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from equipoise.adapters.lora_gate.words import words

_LETTER = r"[^\W\d_]"
_LETTERS = re.compile(f"{_LETTER}+")
# An apostrophe that starts a contraction or a possessive is no separator: "I'd a" does not spell Ida.
_NEXT_PIECE = re.compile(rf"(?!['’](?:[sdtm]|ll|re|ve)\b)[\W_]{{1,3}}({_LETTER}+)")
_MID_SENTENCE = re.compile(rf"(?:[a-z,;]|\b(?:Mrs?|Ms|Dr|St|M)\.)\s+(?=({_LETTER}+))")
_NOT_NAMES = """Mrs Miss Sir Madam Madame Mademoiselle Monsieur Lady Lord God Christ Christian Christmas Bible
Providence English England French France German Monday Tuesday Wednesday Thursday Friday Saturday Sunday
January February March April May June July August September October November December"""


@dataclass(frozen=True)
class Leak:
    """A removed name or phrase that was found in a document."""

    name: str
    document: str
    written: str
    doubtful: bool = False
    """Whether the leak may be innocent: a plural, as "Reeds", or ordinary words, as "A very" for Avery."""


def find_names(texts: Iterable[str], above: int) -> list[str]:
    """Return the words capitalised in mid-sentence over `above` times, and five times as often as in lower case."""
    inside: Counter[str] = Counter()
    anywhere: Counter[str] = Counter()
    for text in texts:
        inside.update(_MID_SENTENCE.findall(text))
        anywhere.update(_LETTERS.findall(text))
    common = _NOT_NAMES.split()
    return sorted(
        word
        for word, count in inside.items()
        if count > above and len(word) > 2 and word.istitle() and word not in common
        if anywhere[word.lower()] * 5 <= anywhere[word]
    )


def find_leaks(documents: Mapping[str, str], names: Collection[str]) -> list[Leak]:
    """Return each use of a name, as given or in capitals, whole or split by up to three non-letters."""
    leaks = list(_spellings(documents, names))
    own = {name: _pieces(name) for name in names}
    split = {leak: pieces for leak in leaks if len(pieces := _pieces(leak.written)) > 1 and pieces != own[leak.name]}
    if not split:
        return leaks
    elsewhere = Counter(piece for text in documents.values() for piece in _pieces(text))
    elsewhere.subtract(piece for leak in leaks for piece in split.get(leak, ()))

    def ordinary(piece: str) -> bool:
        return piece in "aio" if len(piece) == 1 else elsewhere[piece] > 0

    return [replace(leak, doubtful=all(map(ordinary, split[leak]))) if leak in split else leak for leak in leaks]


def _pieces(text: str) -> list[str]:
    """Return a text's runs of letters, in lower case."""
    return _LETTERS.findall(text.lower())


def _spellings(documents: Mapping[str, str], names: Collection[str]) -> Iterator[Leak]:
    """Yield each place at which a document spells a name, even with its letters split apart."""
    joined = {name: "".join(_LETTERS.findall(name)) for name in names}
    forms = {form: name for name, letters in joined.items() if letters for form in (letters, letters.upper())}
    if not forms:
        return
    beginnings = {form[:end] for form in forms for end in range(1, len(form))}
    first = re.compile(rf"(?<!{_LETTER})[{''.join({form[0] for form in forms})}]{_LETTER}*")
    for document, text in documents.items():
        for start in first.finditer(text):
            letters, end = start[0], start.end()
            while letters not in forms and letters in beginnings and (piece := _NEXT_PIECE.match(text, end)):
                letters, end = letters + piece[1], piece.end()
            if letters in forms:
                yield Leak(forms[letters], document, text[start.start() : end])
            elif start[0].removesuffix("s") in forms:
                yield Leak(forms[start[0][:-1]], document, start[0], doubtful=True)


def find_phrases(documents: Mapping[str, str], phrases: Collection[str]) -> list[Leak]:
    """Return the phrases that each document holds, whatever their case and punctuation."""
    wanted = {phrase: f" {' '.join(words(phrase))} " for phrase in phrases}
    spaced = ((document, f" {' '.join(words(text))} ") for document, text in documents.items())
    return [
        Leak(phrase, document, phrase)
        for document, text in spaced
        for phrase, run in wanted.items()
        if run in text or f"{run[:-1]}'s " in text
    ]
