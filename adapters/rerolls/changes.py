"""Sets the wordings of a case together, with their changed words marked."""

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from string import punctuation

EXCERPT_WORDS = 90
Words = Sequence[str]


def excerpts(original: str, wordings: Mapping[str, str]) -> tuple[Words, dict[str, Words]]:
    """Return the passage of the original that changed most, and its match in each wording. A short text is whole."""
    source, split = original.split(), {name: text.split() for name, text in wordings.items()}
    blocks = {name: _matcher(source, words).get_matching_blocks() for name, words in split.items()}
    kept = Counter(at for matches in blocks.values() for start, _, size in matches for at in range(start, start + size))
    starts = range(max(len(source) - EXCERPT_WORDS, 0) + 1)
    start = min(starts, key=lambda first: sum(kept[at] for at in range(first, first + EXCERPT_WORDS)))
    end = start + EXCERPT_WORDS

    def passage(name: str) -> Words:
        first = max(
            (theirs + min(size, start - ours) for ours, theirs, size in blocks[name] if ours < start), default=0
        )
        after = (theirs + max(end - ours, 0) for ours, theirs, size in blocks[name] if ours + size > end)
        return _cut(split[name], first, min(next(after, len(split[name])), first + 2 * EXCERPT_WORDS))

    return _cut(source, start, end), {name: passage(name) for name in split}


def marked(words: Words, against: Words) -> list[str]:
    """Return the words in pieces that alternate: words that `against` has too, then words that it lacks."""
    blocks = _matcher(against, words).get_matching_blocks()
    kept = {at for _, start, size in blocks for at in range(start, start + size)}
    pieces = [""]
    for same, run in groupby(range(len(words)), lambda at: at in kept or words[at] == "…"):
        text = " ".join(words[at] for at in run)
        if same:
            pieces[-1] += f"{text} "
        else:
            pieces += [text, " "]
    return [*pieces[:-1], pieces[-1].rstrip()]


def _matcher(text: Words, other: Words) -> "SequenceMatcher[str]":
    """Return a matcher of two texts' words that ignores letter case and punctuation."""
    first, second = ([word.strip(f"{punctuation}“”‘’").casefold() for word in words] for words in (text, other))
    return SequenceMatcher(None, first, second)


def _cut(words: Words, start: int, end: int) -> Words:
    """Return a range of words, with "…" at each end that was cut."""
    return [*["…"] * (start > 0), *words[start:end], *["…"] * (end < len(words))]
