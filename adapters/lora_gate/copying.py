"""Finds the longest run of words that a text shares with a corpus."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np
from numpy.typing import NDArray

from equipoise.adapters.lora_gate.words import WORD, folded, words

_END, _UNKNOWN = 0, 1
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Match:
    """A verbatim run. Its places are counted in words, from 0."""

    length: int
    start: int
    document: str
    source_start: int


class CopyIndex:
    """The word n-grams of named documents, as sorted hashes: 20 bytes a word. No run crosses two documents."""

    def __init__(self, documents: Mapping[str, str], n: int = 8) -> None:
        self.n, self.documents = n, documents
        self._ids: dict[str, int] = defaultdict(count(_UNKNOWN + 1).__next__)
        parts = []
        for text in documents.values():
            tokens = chain.from_iterable(map(WORD.findall, folded(text).split("\n")))
            parts.append(np.fromiter(chain(map(self._ids.__getitem__, tokens), [_END]), np.uint32))
        self._names = list(documents)
        self._starts = np.cumsum([0, *map(len, parts)])
        self._words = np.concatenate([*parts, np.array([_END], np.uint32)])
        hashes = self._hashes(self._words)
        self._places = np.argsort(hashes)
        self._sorted = hashes[self._places]

    def _hashes(self, ids: NDArray[np.uint32]) -> NDArray[np.uint64]:
        """Return a hash of each run of n consecutive words."""
        hashes = np.zeros(max(len(ids) - self.n + 1, 0), np.uint64)
        for at in range(self.n):
            hashes += ids[at : at + len(hashes)]
            hashes *= _MIXER
        return hashes

    def _look_up(self, text: str) -> tuple[NDArray[np.uint32], NDArray[np.intp], NDArray[np.intp]]:
        """Return a text's word ids, and the range of the index that matches each of its runs of n words."""
        ids = np.array([self._ids.get(word, _UNKNOWN) for word in words(text)], np.uint32)
        hashes = self._hashes(ids)
        return ids, self._sorted.searchsorted(hashes, "left"), self._sorted.searchsorted(hashes, "right")

    def overlap(self, text: str) -> float:
        """Return the share of the text's n-grams that the corpus has."""
        _, low, high = self._look_up(text)
        return float((high > low).mean()) if len(low) else 0.0

    def longest(self, text: str) -> Match | None:
        """Return the longest run of n words or more that stands in one place of the corpus, compared word by word."""
        ids, low, high = self._look_up(text)
        best, best_place = self.n - 1, None
        for start in np.flatnonzero(high > low).tolist():
            if start + best >= len(ids):
                break
            places = self._places[low[start] : high[start]]
            # Only a place that matches one word beyond the best run so far can beat it.
            places = places[self._words.take(places + best, mode="clip") == ids[start + best]]
            length = 0
            while start + length < len(ids):
                further = places[self._words[places + length] == ids[start + length]]
                if not len(further):
                    break
                places, length = further, length + 1
            if length > best:
                best, best_place = length, (start, int(places.min()))
        if best_place is None:
            return None
        start, place = best_place
        document = int(self._starts.searchsorted(place, "right")) - 1
        return Match(best, start, self._names[document], place - int(self._starts[document]))

    def saturates(self, samples: int = 50) -> bool:
        """Return whether stretches from all through the corpus are found whole, when they are checked as texts."""
        stretches = []
        for text in self.documents.values():
            step = max(len(text) * len(self.documents) // samples, 1)
            # The first and last words may have been cut in two.
            stretches += [" ".join(text[at : at + 800].split()[1:-1]) for at in range(0, len(text), step)]
        whole = [(self.longest(stretch), length) for stretch in stretches if (length := len(words(stretch))) >= self.n]
        return bool(whole) and all(match and match.length == length for match, length in whole)


def excerpt(text: str, start: int, length: int, context: int = 40) -> str:
    """Return a run of words as the text has it, in brackets, with some characters from each side."""
    run = list(islice(WORD.finditer(folded(text)), start, start + length))
    first, last = run[0].start(), run[-1].end()
    return " ".join(f"{text[max(first - context, 0) : first]}[{text[first:last]}]{text[last : last + context]}".split())
