"""Checks 720 texts for verbatim 8-grams against a corpus of 3.5 million words: python -m benchmarks.copying

The words are synthetic, with Zipf's law over a vocabulary of 50,000. One text in three has a run pasted into it.
Each contender runs in a process of its own, and its peak memory includes the interpreter and the corpus.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from equipoise.adapters.lora_gate.copying import CopyIndex
from equipoise.adapters.lora_gate.words import words

MOST_SECONDS, MOST_MEGABYTES = 20, 1000
BOOKS, PARAGRAPH = 20, 125


def materials(corpus_words: int, count: int) -> tuple[dict[str, str], list[str]]:
    rng = np.random.default_rng(0)
    vocabulary = ["".join(rng.choice(list("etaoinshrdlucmfw"), 2 + rank.bit_length() // 3)) for rank in range(50_000)]
    weights = 1 / np.arange(1, len(vocabulary) + 1)

    def paragraphs(number: int) -> list[str]:
        drawn = rng.choice(len(vocabulary), (number, PARAGRAPH), p=weights / weights.sum())
        return [" ".join(vocabulary[rank] for rank in row).capitalize() + "." for row in drawn.tolist()]

    books = [paragraphs(corpus_words // BOOKS // PARAGRAPH) for _ in range(BOOKS)]
    texts = paragraphs(count)
    for at in range(0, count, 3):
        pasted = books[at % BOOKS][at % len(books[0])].split()[: 8 + at % 100]
        texts[at] = " ".join(pasted + texts[at].split()[len(pasted) :])
    return {f"book {at}": "\n\n".join(book) for at, book in enumerate(books)}, texts


def with_index(corpus: dict[str, str], texts: list[str]) -> list[bool]:
    index = CopyIndex(corpus)
    assert index.saturates()
    return [index.longest(text) is not None for text in texts]


def with_set(corpus: dict[str, str], texts: list[str]) -> list[bool]:
    """Find hits with a plain set of n-grams. This peer finds neither the longest run nor its source."""

    def grams(text: str) -> set[tuple[str, ...]]:
        tokens = words(text)
        return set(zip(*(tokens[at:] for at in range(8)), strict=False))

    known: set[tuple[str, ...]] = set()
    for book in corpus.values():
        known |= grams(book)
    return [not known.isdisjoint(grams(text)) for text in texts]


CONTENDERS = {"CopyIndex": with_index, "a Python set": with_set}


def measure(name: str, corpus: dict[str, str], texts: list[str]) -> tuple[list[bool], float, float]:
    started = time.perf_counter()
    hits = CONTENDERS[name](corpus, texts)
    seconds = time.perf_counter() - started
    # macOS counts bytes, and Linux KiB.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return hits, seconds, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=3_500_000)
    parser.add_argument("--texts", type=int, default=720)
    args = parser.parse_args()
    corpus, texts = materials(args.words, args.texts)
    print(f"{len(texts):,} texts against {sum(len(book.split()) for book in corpus.values()):,} words")
    results = []
    for name in CONTENDERS:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            results.append(pool.submit(measure, name, corpus, texts).result())
        print(f"{name}: {results[-1][1]:.1f} s, {results[-1][2]:,.0f} MB, {sum(results[-1][0])} texts with a hit")
    (hits, seconds, peak), (peer_hits, peer_seconds, peer_peak) = results
    print(f"CopyIndex takes {seconds / peer_seconds:.2f} of the set's time, and {peak / peer_peak:.2f} of its memory")
    if hits != peer_hits or not all(hits[::3]):
        sys.exit("The two disagree, or a pasted run was missed.")
    if seconds >= MOST_SECONDS or peak >= MOST_MEGABYTES:
        sys.exit(f"Over the budget of {MOST_SECONDS} s and {MOST_MEGABYTES:,} MB.")


if __name__ == "__main__":
    main()
