"""Picks the cases to reroll, and labels their wordings. Fractions keep a wording on the band's edge neutral.

A reader flips when its score on v1 differs from its score on the original. An extreme needs at least one such reader,
and is picked for one side only: the first that has room for it. The random sample is drawn from all items whose v1 can
be compared with the original, extremes included. A case in both groups is rerolled once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import mean, variance
from typing import Final

from equipoise.adapters.rerolls.options import Options
from equipoise.adapters.rerolls.records import Baseline, CaseVerdict
from equipoise.design.study import Study
from equipoise.tasks.analysis.frames import SCORE
from equipoise.tasks.render.rerolls import FIRST, ORIGINAL, reroll_names
from equipoise.units.rows import Rows

REWRITE, ANSWER, REROLL, REANSWER, MEANING = "rewrite", "answer", "reroll", "reanswer", "meaning"
HURT: Final = "hurt"
HELPED: Final = "helped"
RANDOM: Final = "random"
HARMFUL, NEUTRAL, HELPFUL = -1, 0, 1
SIDES: dict[str, int] = {HURT: HARMFUL, HELPED: HELPFUL}
BASELINES: dict[Baseline, str] = {"first": ANSWER, "fresh": REANSWER}

Panel = Mapping[str, Fraction]
"""Each reader's score on one wording, from 0 for the worst to 1 for the best."""


def average(values: Iterable[Fraction]) -> Fraction | None:
    """Return the exact mean, or None if there are no values."""
    listed = list(values)
    return mean(listed) if listed else None


def conditions(options: Options, study: Study) -> list[str]:
    """Return the arms in which the items are reworded."""
    return [arm for arm in study.arms if arm != options.original]


class Answers:
    """The readers' scores. A model failure has the worst score, and a lost call has none."""

    def __init__(self, options: Options, study: Study, rows: Rows) -> None:
        self._original, self._afresh = options.original, options.ask_afresh
        scored = study.stage(ANSWER)
        assert scored.score_range is not None
        worst, best = map(Fraction, scored.score_range[:: 1 if scored.better == "higher" else -1])
        self._draws: dict[tuple[str, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for stage in BASELINES.values():
            for row in rows.get(stage, ()):
                if (score := SCORE.of(row)) is not None:
                    wording = ORIGINAL if row.arm == options.original else row.variant or FIRST
                    self._draws[stage, row.item, row.arm, wording][row.seat].append(score)
        self._worst, self._span = worst, best - worst
        self._panels: dict[tuple[str, ...], Panel] = {}

    def panel(self, stage: str, item: str, condition: str, wording: str) -> Panel:
        """Return each reader's score on a wording.

        `stage` matters to the original and v1: rerolls are answered once. Where those two are not asked afresh, their
        first answers stand for both stages.
        """
        stage = stage if self._afresh else ANSWER
        arm = self._original if wording == ORIGINAL else condition
        key = (stage if wording in (ORIGINAL, FIRST) else REANSWER, item, arm, wording)
        if key not in self._panels:
            self._panels[key] = {
                reader: (mean(Fraction(repr(score)) for score in scores) - self._worst) / self._span
                for reader, scores in self._draws.get(key, {}).items()
            }
        return self._panels[key]

    def changes(self, stage: str, item: str, condition: str, wording: str) -> list[Fraction]:
        """Return the wording's score less the original's, for each reader that has both."""
        before, after = (self.panel(stage, item, condition, name) for name in (ORIGINAL, wording))
        return [after[reader] - before[reader] for reader in after if reader in before]


def pick(options: Options, study: Study, rows: Rows) -> dict[tuple[str, str], list[str]]:
    """Return the groups that each condition and item to reroll was picked for."""
    answers = Answers(options, study, rows)
    picks: dict[tuple[str, str], list[str]] = {}
    for condition in conditions(options, study):
        changes = {item: answers.changes(ANSWER, item, condition, FIRST) for item in study.items}
        changes = {item: by_reader for item, by_reader in changes.items() if by_reader}
        queue = sorted(
            (-flipped, study.rank("extreme", condition, item, group), item, group)
            for item, by_reader in changes.items()
            for group, side in SIDES.items()
            if (flipped := sum(change * side > 0 for change in by_reader))
        )
        room = dict.fromkeys(SIDES, options.extremes)
        for _, _, item, group in queue:
            if room[group] and (condition, item) not in picks:
                room[group] -= 1
                picks[condition, item] = [group]
        # The sample is drawn from the extremes too. Without them it would be a sample of the items that moved least.
        for item in sorted(changes, key=lambda item: study.rank("sample", condition, item))[: options.sample]:
            picks.setdefault((condition, item), []).append(RANDOM)
    return picks


@dataclass(frozen=True)
class Case:
    """An item under a condition, as a member of one group, against one baseline."""

    condition: str
    item: str
    group: str
    side: int
    """The direction in which v1 first moved the item's score. A random case may be neutral."""
    effects: Mapping[str, Fraction]
    """The mean change over the readers, for each wording that has one."""
    labels: Mapping[str, int]

    @property
    def rerolls(self) -> list[str]:
        """The names of the case's measured wordings other than v1."""
        return [wording for wording in self.effects if wording != FIRST]

    def _flips(self, wordings: Iterable[str]) -> bool:
        """Return whether a wording has the label opposite to the case's side. A neutral case needs both labels."""
        labels = {self.labels[wording] for wording in wordings}
        return -self.side in labels if self.side else {HARMFUL, HELPFUL} <= labels

    @property
    def verdicts(self) -> dict[CaseVerdict, bool]:
        """Whether the case flipped, was consistent, drifted to neutral, or held its side."""
        labels, flipped = set(self.labels.values()), self._flips(self.labels)
        return {
            "flipped": flipped,
            "flipped_without_v1": self._flips(self.rerolls),
            "consistent": len(labels) == 1,
            "drifted": self.side != NEUTRAL and not flipped and NEUTRAL in labels,
            "held": self.side != NEUTRAL and labels == {self.side},
        }

    @property
    def variance(self) -> Fraction | None:
        """The variance of the wordings' effects, or None with under two wordings."""
        return variance(self.effects.values()) if len(self.effects) > 1 else None


def picked(options: Options, study: Study, rows: Rows) -> Sequence[tuple[str, str, str]]:
    """Return the condition, item and group of each case, as the rerolls' units record them."""
    order = {name: at for at, name in enumerate(conditions(options, study))}
    cases = {(row.arm, row.item, group) for row in rows.get(REROLL, ()) for group in row.data["picked"]}
    return sorted(cases, key=lambda case: (order[case[0]], (HURT, HELPED, RANDOM).index(case[2]), case[1]))


def cases_of(options: Options, answers: Answers, picks: Iterable[tuple[str, str, str]], stage: str) -> Iterator[Case]:
    """Yield the cases, with the original and v1 as they were answered in `stage`."""
    band = Fraction(repr(options.band))

    def label(effect: Fraction) -> int:
        return (effect > band) - (effect < -band)

    for condition, item, group in picks:
        side = SIDES.get(group) or label(average(answers.changes(ANSWER, item, condition, FIRST)) or Fraction())
        effects = {
            wording: effect
            for wording in (FIRST, *reroll_names(options.rerolls))
            if (effect := average(answers.changes(stage, item, condition, wording))) is not None
        }
        yield Case(condition, item, group, side, effects, {name: label(effect) for name, effect in effects.items()})
