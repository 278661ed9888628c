"""What the instruments take a word to be."""

import re

WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")


def folded(text: str) -> str:
    """Return the text in lower case, with one kind of apostrophe. Every character keeps its place."""
    # "İ" is the one letter that grows in lower case.
    return text.replace("İ", "I").lower().replace("’", "'")


def words(text: str) -> list[str]:
    """Return the runs of letters and digits, with the apostrophes inside them. Case and punctuation do not count."""
    return WORD.findall(folded(text))
