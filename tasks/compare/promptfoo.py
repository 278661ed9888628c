"""promptfoo's results, in which each prompt on each provider is an arm."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from equipoise.errors import InputError, counted
from equipoise.io.files import sha256
from equipoise.tasks.compare.samples import (
    Columns,
    Sample,
    Source,
    choose_metric,
    label_of,
    spelled,
    targets_of,
)
from equipoise.tasks.compare.scores import read_scores

Json = Mapping[str, Any]
PASS = "pass"
LONGEST_LABEL = 40
_ERROR = 2
"""The `failureReason` of a call that gave nothing to grade. A failed assertion is 1."""
_EXPECTING = ("equals", "contains", "icontains", "similar", "factuality")


def is_result(row: Json) -> bool:
    return {"promptIdx", "testIdx", "testCase"} <= row.keys()


def read_results(name: str, results: Sequence[Json], columns: Columns) -> Source:
    # promptfoo writes its results in the order in which the calls ended.
    rows = sorted(results, key=itemgetter("promptIdx", "testIdx"))
    if not any(row["testCase"].get("assert") for row in rows):
        raise InputError(f"{name}: none of its tests has an assertion, so they all pass. Add some, and run them again.")
    metrics = [{**(row.get("namedScores") or {}), PASS: row["success"], "score": row["score"]} for row in rows]
    metric = choose_metric(name, metrics, columns.score or PASS)
    values = [None if _fault(row) else of_row.get(metric) for row, of_row in zip(rows, metrics, strict=True)]
    scores = read_scores(name, metric, zip((f"test {row['testIdx'] + 1}" for row in rows), values, strict=True))
    arms = _arms(rows)
    samples = [
        _sample(name, row, score, arms[row["promptIdx"]] if len(arms) > 1 else None, columns)
        for row, score in zip(rows, scores, strict=True)
    ]
    # A named score belongs to the tests that assert it, so the others do not lack it.
    ungraded = {sample.item for sample in samples if sample.score is None and not sample.error}
    ungraded -= {sample.item for sample in samples if sample.score is not None}
    unasserted = {sample.item for sample in samples if not sample.graded}
    note = f"Any reply passes a test with no assertion, so {name} has {counted(len(unasserted), 'test')} left out."
    samples = [replace(sample, graded=False) if sample.item in ungraded else sample for sample in samples]
    model = _provider(rows[0]) if len(arms) == 1 else None
    return Source(name, samples, metric, model, [note] if unasserted else [], whole_run=True)


def _sample(name: str, row: Json, score: float | None, arm: str | None, columns: Columns) -> Sample:
    """Return one of promptfoo's results as a sample."""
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
        targets_of(
            [assertion.get("value") for assertion in test.get("assert") or () if assertion["type"] in _EXPECTING]
        ),
        cached=bool((row.get("response") or {}).get("cached")),
        assertions=_assertions(test),
        graded=bool(test.get("assert")),
    )


def _assertions(test: Json) -> str:
    """Return all that decides whether a reply passes the test, in a form that the order of keys does not change."""
    options = test.get("options") or {}
    rules = {key: test.get(key) for key in ("threshold", "assertScoringFunction")}
    rules |= {"grader": options.get("provider"), "rubricPrompt": options.get("rubricPrompt")}
    parts = [*(test.get("assert") or ()), *({key: rule} for key, rule in rules.items() if rule is not None)]
    return " ".join(sorted(json.dumps(part, sort_keys=True, ensure_ascii=False) for part in parts))


def _fault(row: Json) -> str | None:
    """Return the error of a call or a grader. promptfoo scores these as 0, though the model got nothing wrong."""
    grading = row.get("gradingResult")
    if row.get("failureReason") == _ERROR or (row.get("error") and not grading):
        return str(row.get("error") or "an error")
    parts = (grading or {}).get("componentResults") or ()
    failed = (part for part in parts if (part.get("metadata") or {}).get("graderError"))
    return next((f"the grader failed: {part.get('reason')}" for part in failed), None)


def _provider(row: Json) -> str:
    """Return the label of a result's provider, or else its id."""
    return str(row["provider"].get("label") or row["provider"]["id"])


def _arms(rows: Sequence[Json]) -> dict[int, str]:
    """Return a name for each column of promptfoo's table: its prompt, its provider, or else its number."""
    columns = {row["promptIdx"]: (str(row["prompt"]["label"]), _provider(row)) for row in rows}
    prompts, providers = (list(dict.fromkeys(names)) for names in zip(*columns.values(), strict=True))
    names = {}
    for at, (prompt, provider) in columns.items():
        # A prompt that was given no label has its whole text as one.
        label = prompt if len(prompt) <= LONGEST_LABEL and "\n" not in prompt else f"prompt {prompts.index(prompt) + 1}"
        names[at] = " on ".join([label] * (len(prompts) > 1) + [provider] * (len(providers) > 1)) or provider
    distinct = len({name.casefold() for name in names.values()}) == len(names)
    return names if distinct else {at: f"{name} ({at + 1})" for at, name in names.items()}
