"""Reads a stage's replies. Where that runs a user's code or pattern, it is done in child processes, against a clock."""

import asyncio
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Self

from equipoise.design.adapter import Stage
from equipoise.design.loading import BUILT_IN, load_study
from equipoise.design.study import Study
from equipoise.processes.user_code import Child, ChildError, Pool
from equipoise.tasks.score.reading import Reading, harness_error, read_reply, scorer_failure
from equipoise.units.messages import Reply
from equipoise.units.rows import Unit

CODE_S, PATTERN_S = 30, 3
MOST_CHILDREN = 4
# Each child loads the study anew, so another is started only when replies wait this long.
PATIENCE_S = 3


class Reader:
    """Reads the replies of one stage. Leaving its `with` block ends the child processes."""

    def __init__(self, study: Study, stage: Stage) -> None:
        self._stage, self._pool = stage, None
        scorers, score = study.spec.scorers.values(), study.spec.score
        code = [f"the scorer {scorer.user_function}" for scorer in scorers if scorer.user_function]
        code += [] if study.spec.adapter in BUILT_IN else [f"the adapter {study.spec.adapter}"]
        patterns = [f"the scorer's pattern {scorer.user_pattern}" for scorer in scorers if scorer.user_pattern]
        # A hang can be charged to the reply only where the `[score]` function is all the user's code that runs.
        is_only_code = bool(score and score.user_function) and len(code + patterns) == 1
        self._blames_reply = is_only_code and stage.score_range is not None and not stage.judge
        waits_s = sum(scorer.longest_wait_s for scorer in scorers)
        # A scorer that waits for a process of its own must not hold up the event loop.
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_CHILDREN)) if waits_s else None
        if code or patterns:
            load = partial(_load, study.folder, dict(study.materials.files), stage.name)
            limit = (study.spec.dispatch.score_timeout_s or (CODE_S if code else PATTERN_S)) + waits_s
            self._pool = Pool(partial(Child, " or ".join(code + patterns), load, limit), MOST_CHILDREN, PATIENCE_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)

    def read(self, unit: Unit, reply: Reply) -> Reading:
        try:
            return self._pool.submit(unit, reply).result() if self._pool else read_reply(self._stage, unit, reply)
        except ChildError as error:
            return self._after_fault(reply, error)

    async def aread(self, unit: Unit, reply: Reply) -> Reading:
        """Score a reply without blocking the event loop on a thread or a child process."""
        if self._pool is None and self._threads:
            return await asyncio.wrap_future(self._threads.submit(self.read, unit, reply))
        if self._pool is None:
            return self.read(unit, reply)
        try:
            reading: Reading = await asyncio.wrap_future(self._pool.submit(unit, reply))
            return reading
        except ChildError as error:
            return self._after_fault(reply, error)

    def _after_fault(self, reply: Reply, error: ChildError) -> Reading:
        """Return the reading for a scorer's process that hung or crashed: a model failure or a harness error."""
        return scorer_failure(self._stage, reply, str(error)) if self._blames_reply else harness_error(str(error))


def _load(folder: Path, files: Mapping[str, bytes], stage: str) -> Callable[[Unit, Reply], Reading]:
    """In the child: load the study, and return the function that scores a stage's replies."""
    return partial(read_reply, load_study(folder, files).stage(stage))
