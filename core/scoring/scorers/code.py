"""The scorer that runs a reply's code against the item's tests."""

import ast
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from equipoise.errors import CheckFailed
from equipoise.io.template_files import TemplateText
from equipoise.processes.sandbox import CLOCK_FOR_EACH_CPU_S, Execution, run_tests
from equipoise.scoring.reading.code import read_code
from equipoise.scoring.scorers.base import NO_ANSWER, Data, Scorer
from equipoise.units.rows import Record

TRIED_ITEMS = 3


class Code(Scorer):
    """Scores 1 if the reply's Python code passes the tests in a sandbox. Code that crashes or hangs scores 0."""

    needs = None
    kind: Literal["code"] = "code"
    tests: TemplateText
    """A template of Python that runs after the reply's code, and raises if that is wrong."""
    setup: TemplateText = ""
    """A template of Python that runs before the reply's code, such as the imports that the question shows."""
    timeout_s: Annotated[int, Field(ge=1, le=3600)] = 10
    """Seconds of processor time for one reply."""
    memory_mb: Annotated[int, Field(ge=64, le=2**20)] = 1024
    """The most memory that one reply's code may use, in megabytes."""

    @property
    def templates(self) -> Mapping[str, str]:
        return {"setup": self.setup, "tests": self.tests}

    @property
    def longest_wait_s(self) -> float:
        return CLOCK_FOR_EACH_CPU_S * self.timeout_s

    @property
    def runs_code(self) -> bool:
        return True

    def preflight_faults(self, items: Iterable[tuple[str, Data]]) -> Iterator[str]:
        for at, (item, data) in enumerate(items):
            try:
                with warnings.catch_warnings(action="ignore"):
                    statements = ast.parse(data["tests"]).body
                is_idle = not statements or (at < TRIED_ITEMS and self._run("", data).ending == "passed")
            except (SyntaxError, ValueError, RecursionError) as error:
                yield f'the tests of the item "{item}" are not Python ({error}). Fix the template or the item.'
            except CheckFailed as error:
                yield str(error)
                return
            else:
                if is_idle:
                    yield f'the tests of the item "{item}" pass with no code at all. Make them call their checks.'

    def read(self, text: str, data: Data) -> Record:
        if not text.strip():
            return Record(text, failure=NO_ANSWER)
        ending, error = self._run(read_code(text), data)
        return Record(text, float(ending == "passed"), {"ending": ending} | ({"error": error} if error else {}))

    def _run(self, code: str, data: Data) -> Execution:
        return run_tests(data["setup"], code, data["tests"], timeout_s=self.timeout_s, memory_mb=self.memory_mb)
