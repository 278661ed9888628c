"""A blind worksheet of a judge's rows for people to label, and their agreement with the judge."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from math import fsum

from equipoise.design.adapter import Stage
from equipoise.design.study import abridge
from equipoise.errors import InputError, suggest
from equipoise.io.files import canonical, sha256
from equipoise.io.tables import Table
from equipoise.ledger import events
from equipoise.ledger.run import Run, list_runs
from equipoise.results.contrasts import Correction
from equipoise.results.labels import JudgeAgreement, LabelComparison
from equipoise.scoring.judges import ORDERS
from equipoise.scoring.reading.numerals import as_number
from equipoise.tasks.analysis.corrected import correction
from equipoise.tasks.analysis.grades import place
from equipoise.tasks.analysis.labelled import with_decisions
from equipoise.tasks.analysis.status import stored_results
from equipoise.tasks.analysis.stored import frozen_stages, graded_rows
from equipoise.tasks.render.contracts import prompt_texts
from equipoise.units.measure import Measure
from equipoise.units.rows import Outcome, Row

Pairs = Sequence[tuple[float, float]]
"""For each row, the judge's score and the label."""
_YES_OR_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}


class Worksheet:
    """The rows that were put to one judge of a finished run, in the order of sampling: whole clusters at random."""

    def __init__(self, run: Run, stage: str | None = None, measure: str | None = None) -> None:
        self._run, self._judge = run, _judge_of(run, stage, measure)
        judge, self.stage = self._judge, self._judge.name
        if (seal := run.last(events.Sealed)) is None:
            raise InputError(f"Run {run.label} has not finished, so it has no sample. `equipoise run` resumes it.")
        self._results = stored_results(run) or {}
        contrasts = [entry for entry in self._results.get("contrasts", ()) if entry["stage"] == judge.grades]
        name = measure or next((entry["measure"] for entry in contrasts if entry["measure"] in judge.supplies), None)
        self._contrasts = [entry for entry in contrasts if entry["measure"] == (name or judge.supplies[0])]
        declared = [known for graded in frozen_stages(run) if graded.name == judge.grades for known in graded.measures]
        own = Measure(name or judge.supplies[0], judge.score_range)
        self.measure = next((known for known in declared if known.name == own.name), own)
        self.range = self.measure.range or (0, 1)
        self.verdicts = _verdicts(run, judge)

        rows = graded_rows(run)
        self._graded = {place(row): row for row in rows[judge.grades or judge.name]}
        asked = sorted(
            (row for row in rows[judge.name] if row.outcome is not Outcome.SKIPPED),
            key=lambda row: (self._rank(row.cluster), self._rank(row.unit)),
        )
        self.graded = sum(self._grade(row) is not None for row in asked) // (len(ORDERS) if judge.against else 1)
        if not self.graded:
            raise InputError(f"Run {run.label}: the judge graded no row, so there is nothing to compare labels with.")
        once: dict[str, Row] = {}
        for row in asked:  # People see a pair in one of its two orders.
            once.setdefault(self._source(row).unit, row)
        # A unit's id would lead to its arm, and is the same in every run. The letter keeps a spreadsheet from
        # reading the id as a number. Each measure has its own ids, so that labels for one never pass for another's.
        self._named = {} if self.measure.name == "score" else {"measure": self.measure.name}
        salt = seal["grid"] + self._named.get("measure", "")
        self.rows = {f"w{sha256(salt + row.unit)[:12]}": row for row in once.values()}

    def _rank(self, name: str) -> str:
        """Return a seeded sort key for the worksheet's order."""
        return sha256(canonical([self._run.lock["design"]["seed"], "worksheet", name]))

    def _source(self, row: Row) -> Row:
        """Return the row of the reply that a judge's row grades."""
        return self._graded[place(row, row.data["of"] if self._judge.against else None)]

    def _grade(self, row: Row) -> float | None:
        """Return the grade that the judge gave the reply in this row."""
        source = self._source(row)
        return source.score if self.measure.name == "score" else source.fields.get(self.measure.name)

    def rows_for(self, items: int) -> int:
        """Return how many rows hold every arm of so many items, in whole clusters."""
        seen: set[str] = set()
        count = 0
        for _, group in groupby(self.rows.values(), lambda row: row.cluster):
            if len(seen) >= items:
                break
            members = list(group)
            seen |= {row.item for row in members}
            count += len(members)
        return count

    def sample(self, size: int) -> list[dict[str, str]]:
        """Return the first rows, with the very text that the judge got. A larger sample starts with the smaller one."""
        rows = list(self.rows.items())[:size]
        return [{"id": id, "text": self._asked(row), **self._named, "label": ""} for id, row in rows]

    def whole_clusters(self, size: int) -> int:
        """Return how many clusters have all of their rows in a sample of this size."""
        clusters = [row.cluster for row in self.rows.values()]
        return len(set(clusters[:size]) - set(clusters[size:]))

    def _asked(self, row: Row) -> str:
        """Return the text of a unit's request."""
        return "\n\n".join(text for _, _, text in prompt_texts(json.loads(self._run.request(row.unit) or "{}")))

    def read_labels(self, table: Table) -> dict[str, float]:
        """Return the label of each id. A blank one is left out."""
        table.require("id", "label")
        labels, faults = {}, []
        earlier = self._earlier_ids() if any(str(row["id"]).strip() not in self.rows for row in table.rows) else {}
        seen: dict[str, int] = {}
        for row, line in zip(table.rows, table.lines, strict=True):
            id, text = ("" if row.get(name) is None else str(row[name]).strip() for name in ("id", "label"))
            where = f"{table.name}, row {line}"
            if (ours := earlier.get(id, id)) is None:
                continue
            if ours not in self.rows:
                cure = "Keep the ids as they came, and give the same --run, --stage and --measure."
                faults.append(f'{where}: run {self._run.label} has no row "{id[:40]}" in {self.stage}. {cure}')
            elif seen.setdefault(ours, line) != line:
                faults.append(f'{where}: the id "{id}" is in row {seen[ours]} too. Keep one.')
            elif (label := self._label(text, self.rows[ours])) is not None:
                labels[ours] = label
            elif text:
                faults.append(f'{where}: "{text[:40]}" is no label. Give {self.scale}, or nothing.')
        if not (faults or labels) and None in earlier.values():
            faults.append(f"{table.name}: its labels are for an earlier run's replies, and this run has other replies.")
        if faults or not labels:
            raise InputError(*abridge(faults) or [f'{table.name}: no row has a label. Fill in the column "label".'])
        return labels

    def _earlier_ids(self) -> dict[str, str | None]:
        """Map each id of an earlier run's worksheet to this run's id for the same reply and request, or to None."""
        ours, found = {row.unit: id for id, row in self.rows.items()}, dict[str, str | None]()
        for run in list_runs(self._run.ledger, self._run.study):
            if run.number < self._run.number and "reuse" in self._run.lock["preflight"]:
                with suppress(InputError):  # It has no such judge, or never finished.
                    sheet = Worksheet(run, self.stage, self.measure.name)
                    for id, row in sheet.rows.items():
                        same = (own := ours.get(row.unit)) and self._judged(self.rows[own]) == sheet._judged(row)
                        found[id] = own if same else None
        return found

    def _judged(self, row: Row) -> list[tuple[bytes | None, str]]:
        """Return the request and the text of each reply that a judge's row shows: one, or two in a pair."""
        sources = [self._source(row)]
        if against := self._judge.against:
            sources.append(self._graded[place(replace(sources[0], arm=against))])
        return [(self._run.request(source.unit), source.text) for source in sources]

    @property
    def scale(self) -> str:
        """What a label may be, in words."""
        low, high = self.range
        if self.verdicts:
            return f"one of {', '.join(self.verdicts)}"
        return "yes or no, or " * ((low, high) == (0, 1)) + f"a number from {low:g} to {high:g}"

    def _label(self, text: str, row: Row) -> float | None:
        """Return the value of a person's label, or None if it is not on the scale."""
        if self.verdicts:
            for_first = dict(zip(map(str.casefold, self.verdicts), (1.0, 0.0, 0.5), strict=True)).get(text.casefold())
            return for_first if for_first is None or row.data["order"] == ORDERS[0] else 1 - for_first
        low, high = self.range
        label = _YES_OR_NO.get(text.casefold()) if (low, high) == (0, 1) else None
        number = as_number(text)
        return float(number) if number is not None and low <= number <= high else label

    def corrections(self, labels: Mapping[str, float]) -> list[Correction]:
        """Return each contrast on the judge's measure as the labels correct it, with the decision on its claim."""
        given = {self._source(row).unit: labels.get(id) for id, row in self.rows.items()}
        rows = list(self._graded.values())
        order = sorted({row.cluster for row in rows}, key=self._rank)
        corrections = [correction(contrast, self.measure, rows, given, order) for contrast in self._contrasts]
        return with_decisions(corrections, self._results, self.range)

    def compare(self, labels: Mapping[str, float]) -> LabelComparison:
        """Return the judge's agreement with these labels, over all rows and in each arm."""
        by_arm: dict[str, list[tuple[float, float]]] = {}
        for id, label in labels.items():
            if (grade := self._grade(self.rows[id])) is not None:
                by_arm.setdefault(self.rows[id].arm, []).append((grade, label))
        if not by_arm:
            raise InputError("The judge graded none of the labelled rows. Label more of them.")
        pairs = [pair for members in by_arm.values() for pair in members]
        return {
            **agreement(pairs),
            "arms": [{"arm": arm, **agreement(by_arm[arm])} for arm in sorted(by_arm)],
            "confusion": [
                {"judge": score, "label": label, "rows": count}
                for (score, label), count in sorted(Counter(pairs).items())
            ],
        }


def _judge_of(run: Run, stage: str | None, measure: str | None) -> Stage:
    """Return the judge's stage that the user means, and raise InputError if there is none."""
    judges = {frozen.name: frozen for frozen in frozen_stages(run) if frozen.judge}
    if not judges:
        raise InputError(f'Run {run.label} has no judge. A study gets one from kind = "judge" under [score].')
    if stage is not None and stage not in judges:
        raise InputError(f'Run {run.label} has no judge stage "{stage}". {suggest(stage, judges)}')
    candidates = [judges[stage]] if stage else list(judges.values())
    for judge in candidates:
        if measure is None or measure in judge.supplies:
            return judge
    judged = [name for judge in candidates for name in judge.supplies]
    raise InputError(f'Run {run.label}: no judge gives the measure "{measure}". {suggest(measure or "", judged)}')


def _verdicts(run: Run, judge: Stage) -> list[str]:
    """Return a pairwise judge's words for the first reply, the second and neither."""
    design = run.lock["design"]
    tables = design.get("measures", {}) | {"score": design["score"]}
    return list(tables[judge.supplies[0]]["verdicts"]) if judge.against else []


def agreement(pairs: Pairs) -> JudgeAgreement:
    """Return the judge's agreement with the labels. Cohen's kappa is unweighted, and None if neither side varies."""
    count, same = len(pairs), sum(score == label for score, label in pairs)
    scores, labels = (Counter(side) for side in zip(*pairs, strict=True))
    by_chance = sum(scores[value] * labels[value] for value in scores)
    return {
        "labelled": count,
        "agreement": same / count,
        "kappa": (same * count - by_chance) / (count**2 - by_chance) if by_chance < count**2 else None,
        "judge_less_label": fsum(score - label for score, label in pairs) / count,
    }
