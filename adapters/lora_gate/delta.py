"""Burrows's Delta over character bigrams, and the habits of punctuation that can sway it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

_MARKS = {
    # A single mark after "s" is taken for a possessive.
    "quotation_marks": re.compile(r"\"|(?<!\w)'|(?<=[^\Ws])'(?!\w)"),
    "contractions": re.compile(r"n't\b|\w'(?:ll|re|ve|d|m)\b|\b(?:it|s?he|that|t?here|what|who|where|let)'s\b"),
    "dashes": re.compile(r"[—–―]+|--+| - "),
}


def uniform(text: str, *, stripped: bool = False) -> str:
    """Return the text in lower case, with straight quotes and single spaces. `stripped` takes all punctuation out."""
    text = re.sub("[‘’‚‹›]", "'", re.sub("[“”„«»]", '"', text.lower()))
    if stripped:
        text = re.sub(r"[^\w\s]|_", " ", text.replace("'", ""))
    return " ".join(text.split())


def chunks(texts: Iterable[str], length: int) -> list[str]:
    """Return the texts in pieces of `length` characters. What is left over at a text's end is dropped."""
    return [text[at : at + length] for text in texts for at in range(0, len(text) - length + 1, length)]


def sample(texts: Sequence[str], length: int) -> str:
    """Join the texts into a sample of `length` characters. Each loses the same share of its end, so none is lost."""
    spaced = [f"{text} " for text in texts]
    total = sum(map(len, spaced))
    ends = [end * length // total for end in accumulate(map(len, spaced), initial=0)]
    return "".join(text[: end - start] for text, (start, end) in zip(spaced, pairwise(ends), strict=True))


def _bigrams(text: str) -> dict[int, int]:
    """Return the count of each pair of adjacent characters, with the pair packed into one number."""
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)
    pairs, counts = np.unique(points[:-1] << 21 | points[1:], return_counts=True)
    return dict(zip(pairs.tolist(), counts.tolist(), strict=True))


class Delta:
    """Z-scores of the commonest bigrams, taken over `reference`. Pass every text through `uniform` first.

    The deviation is the sample's, with n - 1. A bigram that never varies in the reference is left out.
    """

    def __init__(self, reference: Sequence[str], bigrams: int = 300) -> None:
        if len(reference) < 2:
            raise ValueError("z-scores need two or more pieces of reference text")
        totals: Counter[int] = Counter()
        for text in reference:
            totals.update(_bigrams(text))
        self._features = sorted(totals, key=lambda pair: (-totals[pair], pair))[:bigrams]
        rates = np.array([self._rates(text) for text in reference])
        self._varies = np.ptp(rates, axis=0) > 0
        if not self._varies.any():
            raise ValueError("the pieces of reference text are all alike")
        self._mean, self._deviation = rates.mean(axis=0), rates.std(axis=0, ddof=1)

    def _rates(self, text: str) -> NDArray[np.float64]:
        """Return a text's rate of each of the reference's commonest bigrams."""
        counts = _bigrams(text)
        return np.array([counts.get(pair, 0) for pair in self._features], np.float64) / max(len(text) - 1, 1)

    def _scores(self, text: str) -> NDArray[np.float64]:
        """Return a text's z-score for each bigram whose rate varies in the reference."""
        return np.asarray((self._rates(text) - self._mean)[self._varies] / self._deviation[self._varies])

    def distance(self, text: str, to: Sequence[str] = ()) -> float:
        """Return the mean absolute difference of z-scores from the centroid of `to`, or else of the reference."""
        centroid = np.mean([self._scores(other) for other in to], axis=0) if to else 0
        return float(np.abs(self._scores(text) - centroid).mean())


def mark_rates(texts: Iterable[str]) -> dict[str, float | None]:
    """Return the number of quotation marks, contraction apostrophes and dashes for each 10,000 words."""
    whole = " ".join(map(uniform, texts))
    length = len(whole.split())
    return {name: 10_000 * len(mark.findall(whole)) / length if length else None for name, mark in _MARKS.items()}
