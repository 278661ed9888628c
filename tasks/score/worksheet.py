"""A blind worksheet of a judge's rows for people to label, and their agreement with the judge."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from math import fsum
from typing import Any

from equipoise.errors import InputError, suggest
from equipoise.files import canonical, sha256
from equipoise.ledger import events
from equipoise.ledger.run import Run
from equipoise.study import abridge
from equipoise.tables import Table
from equipoise.tasks.render.contracts import prompt_texts
from equipoise.units import Row

Pairs = Sequence[tuple[float, float]]
"""For each row, the judge's score and the label."""


class Worksheet:
    """The rows that one judge stage of a finished run graded."""

    def __init__(self, run: Run, stage: str | None = None) -> None:
        judges = {one["name"]: one for one in run.lock["stages"] if one["judge"]}
        if not judges:
            raise InputError(f'Run {run.label} has no judge. A study gets one from kind = "judge" under [score].')
        self.stage = stage or next(iter(judges))
        if self.stage not in judges:
            raise InputError(f'Run {run.label} has no judge stage "{stage}". {suggest(self.stage, judges)}')
        if (seal := run.last(events.Sealed)) is None:
            raise InputError(f"Run {run.label} has not finished, so it has no sample. `equipoise run` resumes it.")
        self._run, self.range = run, judges[self.stage]["score_range"] or (0, 1)
        graded = [row for row in run.rows(self.stage) if row.usable]
        if not graded:
            raise InputError(f"Run {run.label}: the judge graded no row, so there is nothing to compare labels with.")
        graded.sort(key=lambda row: sha256(canonical([run.lock["design"]["seed"], "worksheet", row.unit])))
        # A unit's id would lead to its arm, and is the same in every run. The letter keeps a spreadsheet from
        # reading the id as a number.
        self.rows = {f"w{sha256(seal['grid'] + row.unit)[:12]}": row for row in graded}

    def sample(self, size: int) -> list[dict[str, str]]:
        """People get the very text that the judge got. A larger sample starts with the smaller one."""
        return [{"id": id, "text": self._asked(row), "label": ""} for id, row in list(self.rows.items())[:size]]

    def _asked(self, row: Row) -> str:
        return "\n\n".join(text for _, _, text in prompt_texts(json.loads(self._run.request(row.unit) or "{}")))

    def read_labels(self, table: Table) -> dict[str, float]:
        """The label of each id. A blank one is left out."""
        table.require("id", "label")
        labels, faults = {}, []
        seen: dict[str, int] = {}
        low, high = self.range
        for row, line in zip(table.rows, table.lines, strict=True):
            id, text = ("" if row.get(name) is None else str(row[name]).strip() for name in ("id", "label"))
            place = f"{table.name}, row {line}"
            if id not in self.rows:
                cure = "Keep the ids as they came, and give the same --run and --stage."
                faults.append(f'{place}: run {self._run.label} has no row "{id[:40]}" in {self.stage}. {cure}')
            elif seen.setdefault(id, line) != line:
                faults.append(f'{place}: the id "{id}" is in row {seen[id]} too. Keep one.')
            elif (label := self._run.rulebook.as_number(text)) is not None and low <= label <= high:
                labels[id] = float(label)
            elif text:
                faults.append(
                    f'{place}: "{text[:40]}" is no label. Give a number from {low:g} to {high:g}, or nothing.'
                )
        if faults or not labels:
            raise InputError(*abridge(faults) or [f'{table.name}: no row has a label. Fill in the column "label".'])
        return labels

    def compare(self, labels: Mapping[str, float]) -> dict[str, Any]:
        by_arm: dict[str, list[tuple[float, float]]] = {}
        for id, label in labels.items():
            by_arm.setdefault(self.rows[id].arm, []).append((self.rows[id].score or 0.0, label))
        pairs = [pair for members in by_arm.values() for pair in members]
        return agreement(pairs) | {
            "arms": [{"arm": arm, **agreement(by_arm[arm])} for arm in sorted(by_arm)],
            "confusion": [
                {"judge": score, "label": label, "rows": count}
                for (score, label), count in sorted(Counter(pairs).items())
            ],
        }


def agreement(pairs: Pairs) -> dict[str, Any]:
    """Cohen's kappa is unweighted. It is undefined, and None, when both sides give one same value throughout."""
    count, same = len(pairs), sum(score == label for score, label in pairs)
    scores, labels = (Counter(side) for side in zip(*pairs, strict=True))
    by_chance = sum(scores[value] * labels[value] for value in scores)
    return {
        "labelled": count,
        "agreement": same / count,
        "kappa": (same * count - by_chance) / (count**2 - by_chance) if by_chance < count**2 else None,
        "judge_less_label": fsum(score - label for score, label in pairs) / count,
    }
