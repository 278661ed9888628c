"""Reads a stage's replies. Where that runs a user's code or pattern, it is done in child processes, against a clock."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Self

from equipoise.adapter import Stage
from equipoise.apart import Child, ChildError, Pool
from equipoise.rulebooks import RULEBOOKS
from equipoise.study import BUILT_IN, Study, load_study
from equipoise.tasks.score.reading import Reading, harness_error, read_reply
from equipoise.units import Reply, Unit

CODE_S, PATTERN_S = 30, 3
MOST_CHILDREN = 4
# Each child loads the study anew, so another is started only when replies wait this long.
PATIENCE_S = 3


class Reader:
    def __init__(self, study: Study, stage: Stage) -> None:
        self._stage, self._pool = stage, None
        scorers = [scorer.model_dump() for scorer in study.spec.scorers.values()]
        code = [f"the scorer {one['function']}" for one in scorers if one.get("function")]
        code += [] if study.spec.adapter in BUILT_IN else [f"the adapter {study.spec.adapter}"]
        patterns = [f"the scorer's pattern {one['pattern']}" for one in scorers if one.get("pattern")]
        if code or patterns:
            load = partial(_load, study.folder, dict(study.materials.files), study.rulebook.number, stage.name)
            limit = study.spec.dispatch.score_timeout_s or (CODE_S if code else PATTERN_S)
            self._pool = Pool(partial(Child, " or ".join(code + patterns), load, limit), MOST_CHILDREN, PATIENCE_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()

    def read(self, unit: Unit, reply: Reply) -> Reading:
        try:
            return self._pool.submit(unit, reply).result() if self._pool else read_reply(self._stage, unit, reply)
        except ChildError as error:
            return harness_error(str(error))

    async def aread(self, unit: Unit, reply: Reply) -> Reading:
        if self._pool is None:
            return self.read(unit, reply)
        try:
            reading: Reading = await asyncio.wrap_future(self._pool.submit(unit, reply))
            return reading
        except ChildError as error:
            return harness_error(str(error))


def _load(folder: Path, files: Mapping[str, bytes], rulebook: int, stage: str) -> Callable[[Unit, Reply], Reading]:
    return partial(read_reply, load_study(folder, files).under(RULEBOOKS[rulebook]).stage(stage))
