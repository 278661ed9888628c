"""The figures of a rerolls study. docs/reference/adapters/rerolls.md defines each, for the verifier too."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from equipoise.adapters.rerolls.asymmetry import asymmetry
from equipoise.adapters.rerolls.cases import (
    ANSWER,
    BASELINES,
    HELPED,
    HURT,
    MEANING,
    RANDOM,
    Answers,
    Case,
    average,
    cases_of,
    conditions,
    picked,
)
from equipoise.adapters.rerolls.options import Options
from equipoise.adapters.rerolls.stages import case_wordings
from equipoise.records import Json
from equipoise.study import Study
from equipoise.tasks.render.rerolls import FIRST, ORIGINAL, lost_terms
from equipoise.units import Item, Row, Rows

GROUPS = {"extremes": (HURT, HELPED), HURT: (HURT,), HELPED: (HELPED,), RANDOM: (RANDOM,)}
APART = ("extremes", RANDOM)
VERDICTS = ("flipped", "flipped_without_v1", "consistent", "drifted", "held")


def _share(count: int, among: int) -> float | None:
    return count / among if among else None


def _mean(values: Sequence[Fraction | None]) -> float | None:
    mean = average(value for value in values if value is not None)
    return None if mean is None else float(mean)


class Measures:
    def __init__(self, options: Options, study: Study, rows: Rows) -> None:
        self.options, self.study, self.rows = options, study, rows
        self.conditions, self.readers = conditions(options, study), study.stage(ANSWER).seats
        self.answers, self.picks = Answers(options, study, rows), picked(options, study, rows)
        self.cases = {
            name: list(cases_of(options, self.answers, self.picks, stage)) for name, stage in BASELINES.items()
        }
        self.made: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
        """The translator's row for each wording, by condition and item."""
        for row in case_wordings(rows):
            self.made[row.arm, row.item][row.variant] = row
        self.lost = {
            (row.arm, row.item, row.variant): lost_terms(
                self.text(row.item), row.text, self._terms(study.items[row.item])
            )
            for row in case_wordings(rows)
            if row.usable
        }
        self.grades = {
            (row.arm, row.item, row.variant): row.score
            for row in rows.get(MEANING, ())
            if row.usable and row.score is not None
        }

    def text(self, item: str) -> str:
        return str(self.study.items[item].fields[self.options.field])

    def has_room(self, case: Case) -> bool:
        """Whether any wording could reverse an extreme, given the fresh answers to its original."""
        panel = self.answers.panel(BASELINES["fresh"], case.item, "", ORIGINAL)
        return any(score > 0 if case.group == HELPED else score < 1 for score in panel.values())

    def _copies(self, row: Row) -> bool:
        # A weak translator echoes its instruction, and then the original.
        return self.text(row.item).strip() in row.text

    def _terms(self, item: Item) -> list[str]:
        terms = list(self.options.terms)
        for field in self.options.term_fields:
            value = item.fields.get(field) or []
            terms += [str(term).strip() for term in (value if isinstance(value, list) else str(value).split("|"))]
        return terms

    def members(self, baseline: str, group: str, condition: str | None = None) -> list[Case]:
        return [
            case for case in self.cases[baseline] if case.group in GROUPS[group] and condition in (None, case.condition)
        ]

    def figures(self) -> Json:
        picks: Json = {condition: {HURT: [], HELPED: [], RANDOM: []} for condition in self.conditions}
        for condition, item, group in self.picks:
            picks[condition][group].append(item)
        originals = [self.answers.panel(ANSWER, item, "", ORIGINAL) for item in self.study.items]
        figures = {
            "picks": picks,
            "originals": {reader: _mean([panel.get(reader) for panel in originals]) for reader in self.readers},
            "wordings": {group: {name: self._wordings(group, name) for name in self.conditions} for group in APART},
            **{baseline: {group: self._group(baseline, group) for group in GROUPS} for baseline in BASELINES},
        }
        if self.study.rulebook.full_findings:
            figures["asymmetry"] = {baseline: asymmetry(cases) for baseline, cases in self.cases.items()}
        return figures

    def _group(self, baseline: str, group: str) -> Json:
        figures = self._tally(self.members(baseline, group))
        if group in APART:
            figures["conditions"] = {}
            for condition in self.conditions:
                cases = self.members(baseline, group, condition)
                moved = {reader: self._movement(BASELINES[baseline], cases, reader) for reader in self.readers}
                figures["conditions"][condition] = self._tally(cases) | {"readers": moved}
        return figures

    def _tally(self, members: Sequence[Case]) -> Json:
        cases = [case for case in members if case.effects]
        exposed = [case for case in cases if case.rerolls]
        figures: Json = {"cases": len(cases), "unread": len(members) - len(cases), "exposed": len(exposed)}
        for name in VERDICTS:
            count, among_exposed = (sum(case.verdicts[name] for case in some) for some in (cases, exposed))
            figures[name] = {
                "count": count,
                "rate": _share(count, len(cases)),
                "exposed_count": among_exposed,
                "exposed_rate": _share(among_exposed, len(exposed)),
            }
        variances = [variance for case in cases if (variance := case.variance) is not None]
        fragile = sum(variance > Fraction(repr(self.options.fragile_above)) ** 2 for variance in variances)
        figures["fragility"] = {
            "cases": len(variances),
            "mean_sd": math.fsum(map(math.sqrt, variances)) / len(variances) if variances else None,
            "fragile": fragile,
            "share": _share(fragile, len(variances)),
        }
        # Over the same cases, so that the two can be compared.
        paired = [case for case in exposed if FIRST in case.effects]
        figures["effect"] = {
            "cases": len(paired),
            "v1": _mean([case.effects[FIRST] for case in paired]),
            "rerolls": _mean([average(case.effects[name] for name in case.rerolls) for case in paired]),
        }
        return figures

    def _movement(self, stage: str, cases: Sequence[Case], reader: str) -> Json:
        def moves() -> Iterator[list[Fraction]]:
            for case in cases:
                panels = {
                    name: self.answers.panel(stage, case.item, case.condition, name)
                    for name in self.made[case.condition, case.item]
                }
                scores = {name: panel[reader] for name, panel in panels.items() if reader in panel}
                if (first := scores.pop(FIRST, None)) is not None and scores:
                    yield [score - first for score in scores.values()]

        found = list(moves())
        return {
            "cases": len(found),
            "net": _mean([average(one) for one in found]),
            "absolute": _mean([average(map(abs, one)) for one in found]),
        }

    def _wordings(self, group: str, condition: str) -> Json:
        cases = [self.made[condition, case.item] for case in self.members("first", group, condition)]
        rerolls = [row for case in cases for name, row in case.items() if name != FIRST]
        usable = [[row for row in case.values() if row.usable] for case in cases]
        places = [(row.arm, row.item, row.variant) for case in usable for row in case]
        grades = [Fraction(self.grades[place]) for place in places if place in self.grades]
        registered = self.options.terms or self.options.term_fields
        return {
            "rerolls": len(rerolls),
            "unusable": sum(not row.usable for row in rerolls),
            "usable": len(places),
            "repeated": sum(len(case) - len({row.text for row in case if not self._copies(row)}) for case in usable),
            "lost_terms": sum(bool(self.lost[place]) for place in places) if registered else None,
            "judged": len(grades),
            "mean_grade": _mean(grades),
        }
