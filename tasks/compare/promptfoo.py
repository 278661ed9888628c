"""promptfoo's results, in which each prompt on each provider is an arm."""

import json
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from equipoise.errors import InputError
from equipoise.files import sha256
from equipoise.tasks.compare.samples import (
    Columns,
    Sample,
    Source,
    choose_metric,
    label_of,
    read_scores,
    spelled,
    targets_of,
)

Json = Mapping[str, Any]
PASS = "pass"
LONGEST_LABEL = 40
_ERROR = 2
"""The `failureReason` of a call that gave nothing to grade. A failed assertion is 1."""
_EXPECTING = ("equals", "contains", "icontains", "similar", "factuality")


def is_result(row: Json) -> bool:
    return {"promptIdx", "testIdx", "testCase"} <= row.keys()


def read_results(name: str, results: Sequence[Json], columns: Columns) -> Source:
    # They are written in the order in which the calls ended.
    rows = sorted(results, key=itemgetter("promptIdx", "testIdx"))
    if not any(row["testCase"].get("assert") for row in rows):
        raise InputError(f"{name}: none of its tests has an assertion, so they all pass. Add some, and run them again.")
    metrics = [{**(row.get("namedScores") or {}), PASS: row["success"], "score": row["score"]} for row in rows]
    metric = choose_metric(name, metrics, columns.score or PASS)
    values = [None if _fault(row) else one.get(metric) for row, one in zip(rows, metrics, strict=True)]
    scores = read_scores(name, metric, zip((f"test {row['testIdx'] + 1}" for row in rows), values, strict=True))
    arms = _arms(rows)
    samples = [
        _sample(name, row, score, arms[row["promptIdx"]] if len(arms) > 1 else None, columns)
        for row, score in zip(rows, scores, strict=True)
    ]
    # A named score belongs to the tests that assert it, so the others do not lack it.
    ungraded = {one.item for one in samples if one.score is None and not one.error}
    ungraded -= {one.item for one in samples if one.score is not None}
    samples = [one for one in samples if one.item not in ungraded]
    return Source(name, samples, metric, _provider(rows[0]) if len(arms) == 1 else None, whole_run=True)


def _sample(name: str, row: Json, score: float | None, arm: str | None, columns: Columns) -> Sample:
    test, output = row["testCase"], (row.get("response") or {}).get("output", "")
    holders = {"metadata": test.get("metadata"), "vars": test.get("vars")}
    asked = test.get("vars") or {key: test.get(key) for key in ("description", "assert")}
    question = spelled(asked)
    # A test's number changes with the order of the tests and with --repeat, so its variables identify it.
    item = f"{' '.join(spelled(list(asked.values())).split())[:LONGEST_LABEL]} #{sha256(question)[:8]}"
    return Sample(
        label_of(name, None if columns.item == Columns.item else columns.item, "pair", **holders) or item,
        score,
        arm,
        label_of(name, columns.cluster, "cluster", **holders),
        question,
        output if isinstance(output, str) else json.dumps(output, ensure_ascii=False),
        _fault(row),
        targets_of([one.get("value") for one in test.get("assert") or () if one["type"] in _EXPECTING]),
    )


def _fault(row: Json) -> str | None:
    """promptfoo scores these as 0, though the model got nothing wrong."""
    grading = row.get("gradingResult")
    if row.get("failureReason") == _ERROR or (row.get("error") and not grading):
        return str(row.get("error") or "an error")
    parts = (grading or {}).get("componentResults") or ()
    failed = (part for part in parts if (part.get("metadata") or {}).get("graderError"))
    return next((f"the grader failed: {part.get('reason')}" for part in failed), None)


def _provider(row: Json) -> str:
    return str(row["provider"].get("label") or row["provider"]["id"])


def _arms(rows: Sequence[Json]) -> dict[int, str]:
    """Each column of promptfoo's table, named by what sets it apart: its prompt, its provider, or its number."""
    columns = {row["promptIdx"]: (str(row["prompt"]["label"]), _provider(row)) for row in rows}
    prompts, providers = (list(dict.fromkeys(names)) for names in zip(*columns.values(), strict=True))
    names = {}
    for at, (prompt, provider) in columns.items():
        # A prompt that was given no label has its whole text as one.
        label = prompt if len(prompt) <= LONGEST_LABEL and "\n" not in prompt else f"prompt {prompts.index(prompt) + 1}"
        names[at] = " on ".join([label] * (len(prompts) > 1) + [provider] * (len(providers) > 1)) or provider
    distinct = len({name.casefold() for name in names.values()}) == len(names)
    return names if distinct else {at: f"{name} ({at + 1})" for at, name in names.items()}
