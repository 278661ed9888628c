"""The scorer for an answer in mathematical notation."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, Literal

from equipoise.processes.user_code import Child, ChildError
from equipoise.scoring.scorers.base import NO_ANSWER, Data, Scorer
from equipoise.units.rows import Record

LIMIT_S = 15


class Math(Scorer):
    """Scores 1 if the reply's answer and the target are the same mathematics, however each is written."""

    kind: Literal["math"] = "math"

    @property
    def longest_wait_s(self) -> float:
        return 2 * LIMIT_S  # Starting the child takes time too.

    def preflight_faults(self, items: Iterable[tuple[str, Data]]) -> Iterator[str]:
        for item, data in items:
            for target in data["targets"]:
                if not (target.isdecimal() or _is_expression(target)):
                    yield f'the target "{target[:40]}" of the item "{item}" is not mathematics. Write it in LaTeX.'

    def read(self, text: str, data: Data) -> Record:
        try:
            compared = _child()("compare", text, list(data["targets"])) if text.strip() else None
        except ChildError:  # To leave such replies out would reward the arm that gives them.
            return Record(text, failure=f"{NO_ANSWER}: it could not be worked out in {LIMIT_S} s")
        if compared is None:
            return Record(text, failure=NO_ANSWER)
        is_right, answer = compared
        return Record(text, float(is_right), {"answer": answer})


def _is_expression(target: str) -> bool:
    try:
        return bool(_child()("is_expression", target))
    except ChildError:
        return False


@cache
def _child() -> Child:
    """Return the one child process that runs Math-Verify."""
    return Child("Math-Verify", _load, LIMIT_S)


def _load() -> Callable[..., Any]:
    """In the child: load Math-Verify, and return the function that calls into it."""
    from equipoise.scoring.reading import expressions

    expressions.compare("$1$", ["1"])  # The parser's first use is slow, and is no reply's fault.
    return lambda function, *arguments: getattr(expressions, function)(*arguments)
