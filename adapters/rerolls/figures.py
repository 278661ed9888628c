"""The figures of a rerolls study. The module `records` defines each, for the verifier too."""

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
from equipoise.adapters.rerolls.records import (
    Baseline,
    CaseVerdict,
    Effect,
    Figures,
    Fragility,
    Movement,
    Tally,
    VerdictCount,
    WordingCounts,
)
from equipoise.adapters.rerolls.stages import case_wordings
from equipoise.design.study import Study
from equipoise.tasks.render.rerolls import FIRST, ORIGINAL, lost_terms
from equipoise.units.rows import Item, Row, Rows

GROUPS: dict[str, tuple[str, ...]] = {"extremes": (HURT, HELPED), HURT: (HURT,), HELPED: (HELPED,), RANDOM: (RANDOM,)}
SAMPLES = ("extremes", RANDOM)
"""The two ways of picking cases. Their figures are never pooled."""


def _share(count: int, among: int) -> float | None:
    """Return `count` divided by `among`, or None if that is 0."""
    return count / among if among else None


def _mean(values: Sequence[Fraction | None]) -> float | None:
    """Return the mean of the known values, or None if there are none."""
    mean = average(value for value in values if value is not None)
    return None if mean is None else float(mean)


class Measures:
    """The cases, wordings and grades of a run, from which its figures are computed."""

    def __init__(self, options: Options, study: Study, rows: Rows) -> None:
        self.options, self.study, self.rows = options, study, rows
        self.conditions, self.readers = conditions(options, study), study.stage(ANSWER).seats
        self.answers, self.picks = Answers(options, study, rows), picked(options, study, rows)
        self.cases = {
            name: list(cases_of(options, self.answers, self.picks, stage)) for name, stage in BASELINES.items()
        }
        self.baselines: list[Baseline] = ["first", "fresh"] if options.ask_afresh else ["first"]
        """Those that the report shows. The last gives the headline."""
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
        """Return an item's original wording."""
        return str(self.study.items[item].fields[self.options.field])

    def has_room(self, case: Case) -> bool:
        """Return whether any wording could reverse an extreme, given the fresh answers to its original."""
        panel = self.answers.panel(BASELINES["fresh"], case.item, "", ORIGINAL)
        return any(score > 0 if case.group == HELPED else score < 1 for score in panel.values())

    def _copies(self, row: Row) -> bool:
        """Return whether a rewrite holds the whole original, unchanged."""
        # A weak translator echoes its instruction, and then the original.
        return self.text(row.item).strip() in row.text

    def _terms(self, item: Item) -> list[str]:
        """Return the terms that every wording of an item should keep."""
        terms = list(self.options.terms)
        for field in self.options.term_fields:
            value = item.fields.get(field) or []
            terms += [str(term).strip() for term in (value if isinstance(value, list) else str(value).split("|"))]
        return terms

    def members(self, baseline: Baseline, group: str, condition: str | None = None) -> list[Case]:
        """Return a group's cases under a baseline, in one condition or in all."""
        return [
            case for case in self.cases[baseline] if case.group in GROUPS[group] and condition in (None, case.condition)
        ]

    def figures(self) -> Figures:
        """Return the rerolls study's own figures."""
        picks: dict[str, dict[str, list[str]]] = {
            condition: {HURT: [], HELPED: [], RANDOM: []} for condition in self.conditions
        }
        for condition, item, group in self.picks:
            picks[condition][group].append(item)
        originals = [self.answers.panel(ANSWER, item, "", ORIGINAL) for item in self.study.items]
        return {
            "picks": picks,
            "originals": {reader: _mean([panel.get(reader) for panel in originals]) for reader in self.readers},
            "wordings": {group: {name: self._wordings(group, name) for name in self.conditions} for group in SAMPLES},
            "first": {group: self._group("first", group) for group in GROUPS},
            "fresh": {group: self._group("fresh", group) for group in GROUPS},
            "asymmetry": {baseline: asymmetry(cases) for baseline, cases in self.cases.items()},
        }

    def _group(self, baseline: Baseline, group: str) -> Tally:
        """Return a group's tally, and for a whole sample, each condition's too."""
        tally = self._tally(self.members(baseline, group))
        if group in SAMPLES:
            tally["conditions"] = {}
            for condition in self.conditions:
                cases = self.members(baseline, group, condition)
                moved = {reader: self._movement(BASELINES[baseline], cases, reader) for reader in self.readers}
                tally["conditions"][condition] = {**self._tally(cases), "readers": moved}
        return tally

    def _tally(self, members: Sequence[Case]) -> Tally:
        """Return the counts of these cases' verdicts, their fragility and their mean effects."""
        cases = [case for case in members if case.effects]
        exposed = [case for case in cases if case.rerolls]

        def count(verdict: CaseVerdict) -> VerdictCount:
            among_all = sum(case.verdicts[verdict] for case in cases)
            among_exposed = sum(case.verdicts[verdict] for case in exposed)
            return {
                "count": among_all,
                "rate": _share(among_all, len(cases)),
                "exposed_count": among_exposed,
                "exposed_rate": _share(among_exposed, len(exposed)),
            }

        return {
            "cases": len(cases),
            "unread": len(members) - len(cases),
            "exposed": len(exposed),
            "flipped": count("flipped"),
            "flipped_without_v1": count("flipped_without_v1"),
            "consistent": count("consistent"),
            "drifted": count("drifted"),
            "held": count("held"),
            "fragility": self._fragility(cases),
            "effect": self._effect(exposed),
        }

    def _fragility(self, cases: Sequence[Case]) -> Fragility:
        """Return how much the effects vary within these cases, and how many cases vary too much."""
        variances = [variance for case in cases if (variance := case.variance) is not None]
        fragile = sum(variance > Fraction(repr(self.options.fragile_above)) ** 2 for variance in variances)
        return {
            "cases": len(variances),
            "mean_sd": math.fsum(map(math.sqrt, variances)) / len(variances) if variances else None,
            "fragile": fragile,
            "share": _share(fragile, len(variances)),
        }

    def _effect(self, exposed: Sequence[Case]) -> Effect:
        """Return the mean effect of v1 and of the rerolls, on the cases that have both."""
        # Both means are over the same cases, so that they can be compared.
        paired = [case for case in exposed if FIRST in case.effects]
        return {
            "cases": len(paired),
            "v1": _mean([case.effects[FIRST] for case in paired]),
            "rerolls": _mean([average(case.effects[name] for name in case.rerolls) for case in paired]),
        }

    def _movement(self, stage: str, cases: Sequence[Case], reader: str) -> Movement:
        """Return a reader's mean change from v1 to the rerolls, both net and absolute."""

        def moves() -> Iterator[list[Fraction]]:
            for case in cases:
                panels = {
                    name: self.answers.panel(stage, case.item, case.condition, name)
                    for name in self.made[case.condition, case.item]
                }
                scores = {name: panel[reader] for name, panel in panels.items() if reader in panel}
                first = scores.pop(FIRST, None)
                if first is not None and scores:
                    yield [score - first for score in scores.values()]

        by_case = list(moves())
        return {
            "cases": len(by_case),
            "net": _mean([average(changes) for changes in by_case]),
            "absolute": _mean([average(map(abs, changes)) for changes in by_case]),
        }

    def _wordings(self, group: str, condition: str) -> WordingCounts:
        """Return how many of a group's wordings were unusable, repeated or lost a term, and their mean grade."""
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
