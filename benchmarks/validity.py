"""How often a false claim passes under default settings, and how often a true one does. All replies are simulated.

Each study is loaded from a study file and takes its ranges from preflight. Its outcomes then go through the looks and
the contrasts as a run's do. `python -m benchmarks.validity 100` is a quick check, and a word after that picks cases.
"""

import math
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import report
from benchmarks.simulated import Random, frame
from equipoise.design.loading import load_study
from equipoise.design.study import Study
from equipoise.results.contrasts import ContrastResult
from equipoise.spec.contrasts import Contrast
from equipoise.tasks.analysis.claims import Conclusion, at_most, conclusions
from equipoise.tasks.analysis.contrasts import Comparison, run_contrasts
from equipoise.tasks.analysis.corrected import correction
from equipoise.tasks.analysis.labelled import with_decisions
from equipoise.tasks.analysis.looks import follow
from equipoise.tasks.analysis.ranking import Contest
from equipoise.tasks.preflight.verdict import preflight_study
from equipoise.tasks.stats.drift import evidence_of, fall_p
from equipoise.tasks.stats.means import mean_interval
from equipoise.units.measure import Measure
from equipoise.units.rows import Outcome, Row, Rows

ALPHA, STUDIES, CAP = 0.05, 2_000, 4_096
STUDY = """
[items]
path = "items.csv"
[prompt]
user = "{{{{ id }}}} {{{{ word }}}}"
[score]
{score}
[seats.model]
base_url = "http://127.0.0.1:9/v1"
model = "simulated"
simulated = true
params = {{ max_tokens = 4096 }}
price = {{ input = 1.0, output = 2.0 }}
"""
RIGHT_OR_WRONG, GRADES = 'kind = "exact"\ntarget = "id"', 'kind = "value"\nrange = [0, 10]'
CONTRAST = '[[contrasts]]\nname = "{0}"\ntreatment = "{0}"\ncontrol = "old"\n'
NO_WORSE = CONTRAST.format("new") + 'claim = "no-worse"\nmargin = {}\n'
CHEAPER = CONTRAST.format("new") + 'claim = "better"\nmeasure = "output_tokens"\n'
LOOKS = "[stopping]\nlooks = 5\n"


@cache
def study_of(items: int, tables: str, score: str = RIGHT_OR_WRONG, arms: tuple[str, ...] = ("new", "old")) -> Study:
    """Return a loaded study with these tables, and with the ranges that preflight gives it."""
    with TemporaryDirectory() as name:
        text = STUDY.format(score=score) + "".join(f'[arms.{arm}]\nword = "{arm}"\n' for arm in arms) + tables
        Path(name, "study.toml").write_text(text)
        Path(name, "items.csv").write_text("id\n" + "".join(f"{item}\n" for item in range(items)))
        study = load_study(name)
        return study.with_ranges(preflight_study(study, pilot=True).verdict["ranges"])


def rows_of(study: Study, values: Mapping[str, np.ndarray], failed: np.ndarray | None = None) -> Rows:
    """Return a row for each arm's value, as its score and its tokens. NaN is a lost call, and `failed` are new's."""
    stage, rows = study.stage().name, []
    for arm, own in values.items():
        for item, value in enumerate(own.astype(float).tolist()):
            place = (f"{arm}{item}", stage, str(item), str(item), arm, "", "model", "model", 1, len(rows))
            if math.isnan(value):
                rows.append(Row(*place, Outcome.DROPPED))
            else:
                outcome = Outcome.FAILED if arm == "new" and failed is not None and failed[item] else Outcome.SCORED
                rows.append(Row(*place, outcome, value, output_tokens=int(value)))
    return {stage: rows}


def contrast_of(study: Study, rows: Rows) -> ContrastResult:
    return run_contrasts(follow(study, rows)[0])[0]


def concluded(study: Study, rows: Rows) -> list[Conclusion]:
    """Return what a run concludes of each contrast, without the supporting analyses that take most of its time."""
    tests = follow(study, rows)[0]
    supports = [test.course.support(test.shares) if test.course else test.support(test.frame) for test in tests]
    return conclusions(tests, supports, "complete")


def passes(study: Study, new: np.ndarray, old: np.ndarray, failed: np.ndarray | None = None) -> bool:
    return concluded(study, rows_of(study, {"new": new, "old": old}, failed))[0].decision == "pass"


def changed(random: Random, items: int, gain: float, loss: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the new arm's right-or-wrong scores and the old arm's. Items that do not change are right in both."""
    luck = random.random(items)
    return (luck >= loss).astype(float), (luck < 1 - gain).astype(float)


def lost_calls(random: Random, true: bool) -> bool:
    """The new arm is 5 points worse, and half of its wrong answers are lost. Or it is equal, and loses 1%."""
    new, old = changed(random, 200, 0.02, 0.02 if true else 0.07)
    lost = random.random(200) < (0.01 if true else 0.5 * (new == 0))
    return passes(study_of(200, NO_WORSE.format(0.05)), np.where(lost, np.nan, new), old)


def tokens(random: Random, items: int, mean: float, runaways: float = 0) -> np.ndarray:
    """Return token counts with this mean, a share of which run to the cap."""
    usual = (mean - runaways * CAP) / (1 - runaways)
    return np.where(random.random(items) < runaways, CAP, random.poisson(random.gamma(16, usual / 16, items)))


def skewed_tokens(items: int, random: Random, true: bool) -> bool:
    """The new arm has the old one's mean, with 1% of its replies at the cap. Or it saves 30%, with none there."""
    new = tokens(random, items, 168) if true else tokens(random, items, 240, 0.01)
    return passes(study_of(items, CHEAPER), new, tokens(random, items, 240))


def failing_arm(random: Random, true: bool) -> bool:
    """The new arm is as long as the old, but fails 60% of its calls after 5 tokens. Or it saves 80%, and fails 0.5%."""
    failed = random.random(150) < (0.005 if true else 0.6)
    new = np.where(failed, 5, tokens(random, 150, 48 if true else 240))
    return passes(study_of(150, CHEAPER), new, tokens(random, 150, 240), failed)


def grades(random: Random, items: int, true: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return grades of 8 to 10. Unless the claim is true, 5% of the new arm's fall to 0, which costs it 0.45."""
    new, old = random.integers(8, 11, (2, items))
    return new * (random.random(items) >= (0 if true else 0.05)), old


def grades_with_looks(random: Random, true: bool) -> bool:
    return passes(study_of(150, NO_WORSE.format(0.45) + LOOKS, GRADES), *grades(random, 150, true))


def compared_grades(random: Random, true: bool) -> bool:
    """The comparison is built as `compare --range 0 10` builds it."""
    scores = frame(np.column_stack(grades(random, 100, true)))
    contrast = Contrast(name="t", treatment="t", control="c", claim="no-worse", margin=0.45)
    test = Comparison(contrast, scores, ["t"], ["c"], measure=Measure(range=(0, 10)), ordered=False)
    return conclusions([test], [test.support(scores)], "complete")[0].decision == "pass"


def ranked_tokens(random: Random, true: bool) -> bool:
    """Is old ruled out? It is the cheapest by a token, where new runs to the cap in 1%. Or new saves 30%."""
    study = study_of(300, '[ranking]\nmeasure = "output_tokens"\n')
    new = tokens(random, 300, 168) if true else tokens(random, 300, 241, 0.01)
    contest = Contest.of(study, rows_of(study, {"new": new, "old": tokens(random, 300, 240)}))
    return contest.beaten_by("old", contest.best_first(study.arms), (1.0,), ALPHA) is not None


def imperfect_judge(random: Random, true: bool) -> bool:
    """The new arm is 10 points worse, or equal. The judge misses 60% of its errors and 10% of the old arm's."""
    study, truth = study_of(300, NO_WORSE.format(0.1)), changed(random, 300, 0.04, 0.04 if true else 0.14)
    new, old = (np.maximum(own, random.random(300) < missed) for own, missed in zip(truth, (0.6, 0.1), strict=True))
    rows = rows_of(study, {"new": new, "old": old})
    entry, [units] = contrast_of(study, rows), rows.values()
    labels = {row.unit: truth[row.arm == "old"][int(row.item)] if int(row.item) < 100 else None for row in units}
    corrected = correction(entry, Measure(range=(0, 1)), units, labels, list(study.items))
    return with_decisions([corrected], {"contrasts": [entry], "status": "complete"}, (0, 1))[0]["decision"] == "pass"


def ten_contrasts(random: Random, true: bool) -> bool:
    """Is any of ten equal arms found to differ? Or is the one found that gains 30 points?"""
    arms = tuple("abcdefghij")
    study = study_of(60, "".join(map(CONTRAST.format, arms)), arms=(*arms, "old"))
    scores = {arm: random.random(60) < (0.8 if true and arm == "a" else 0.5) for arm in study.arms}
    significant = [at_most(conclusion.p, ALPHA) for conclusion in concluded(study, rows_of(study, scores))]
    return significant[0] if true else any(significant)


def loss_with_looks(random: Random, true: bool) -> bool:
    """Does the claim fail? The new arm is worse by just the margin, so a fail is false. Or by 27 points."""
    study = study_of(100, NO_WORSE.format(0.05) + LOOKS)
    new, old = changed(random, 100, 0.03, 0.3 if true else 0.08)
    return concluded(study, rows_of(study, {"new": new, "old": old}))[0].decision == "fail"


def arm_interval(random: Random, true: bool) -> bool:
    """Does the 95% interval of 50 grades miss their mean, where 4% fall from about 9 to 0? Or does it exclude 7?"""
    scores = random.normal(9, 0.2, 50) * (random.random(50) >= 0.04)
    low, high = mean_interval(frame(scores[:, None], "t"), (0, 10)).interval
    return not low <= (7 if true else 8.64) <= high


EQUIVALENT = CONTRAST.format("new") + 'claim = "equivalent"\nmargin = 0.06\n'


@cache
def advised_items() -> int:
    """Return the size that `more_items` advises after 100 items with 5 gains, 5 losses and a call lost in each arm."""
    new, old = np.ones((2, 100))
    new[:5], old[5:10], new[10], old[11] = 0, 0, np.nan, np.nan
    study = study_of(100, EQUIVALENT)
    return 100 + contrast_of(study, rows_of(study, {"new": new, "old": old}))["more_items"]


def advised_equivalence(random: Random, true: bool) -> bool:
    """A study of the advised size, with the same rates, or with a loss as large as the margin."""
    items = advised_items()
    new, old = np.where(random.random((2, items)) < 0.01, np.nan, changed(random, items, 0.05, 0.05 if true else 0.11))
    return passes(study_of(items, EQUIVALENT), new, old)


@dataclass(frozen=True)
class Case:
    """A kind of study. `shows` simulates one, in which the finding is true or not, and says whether it was shown."""

    name: str
    shows: Callable[[Random, bool], bool]


CASES = [
    Case("Calls lost in one arm, 200 items", lost_calls),
    Case("Skewed tokens, 100 items", partial(skewed_tokens, 100)),
    Case("Skewed tokens, 300 items", partial(skewed_tokens, 300)),
    Case("An arm that mostly fails is called cheaper, 150 items", failing_arm),
    Case("Grades with rare zeros, 150 items, five looks", grades_with_looks),
    Case("Grades with rare zeros, 100 items, as compare tests them", compared_grades),
    Case("A ranking rules out the cheapest arm, 300 items", ranked_tokens),
    Case("An imperfect judge, 100 of 300 items labelled", imperfect_judge),
    Case("Ten contrasts with no family, 60 items", ten_contrasts),
    Case("A claim fails, 100 items, five looks", loss_with_looks),
    Case("An arm's interval misses, 50 grades", arm_interval),
    Case("An equivalence, at the size that more_items advises", advised_equivalence),
]


@dataclass(frozen=True)
class Monitored:
    """A model that is run each week on 200 items. `varying` is the share of answers that differ between two runs."""

    name: str
    varying: float = 0.08
    draws: int = 1
    cluster: int = 1
    graded: bool = False
    lost: float = 0
    """The share of calls that fail after the baseline. They are twice as many among the right answers."""

    def runs(self, random: Random, count: int, fall: float) -> np.ndarray:
        """Return the scores of four baseline runs and `count` more. A cluster's units share their luck in a run."""
        units, unsteady = 200 * self.draws, round(2 * self.varying * 200) * self.draws
        luck = np.repeat(random.random((4 + count, units // self.cluster)), self.cluster, axis=1)
        scores = np.ones((4 + count, units))
        scores[:, :unsteady] = (luck**3 if self.graded else luck < 0.5)[:, :unsteady]
        scores[4:, units - round(fall * units) :] = 0
        scores[4:][random.random((count, units)) < self.lost * (1 + scores[4:]) / 2] = np.nan
        return scores

    def alarms(self, random: Random, count: int, fall: float = 0) -> bool:
        """Return whether the alarm is raised within `count` runs of the baseline."""
        scores, p_values = self.runs(random, count, fall), []
        clusters = np.arange(scores.shape[1]) // max(self.cluster, self.draws)
        for run in range(4, len(scores)):
            p_values.append(fall_p(scores[:run], scores[run], clusters))
            if evidence_of(p_values).against_no_change >= 1 / ALPHA:
                return True
        return False


MONITORED = [
    Monitored("Drift, 8% of answers vary"),
    Monitored("Drift, 30% of answers vary", 0.3),
    Monitored("Drift, graded scores", graded=True),
    Monitored("Drift, 3 draws", draws=3),
    Monitored("Drift, clusters of 4 that vary together", cluster=4),
    Monitored("Drift, up to 20% of calls lost", lost=0.2),
]


def drift(studies: int, word: str) -> None:
    """Print the false alarms in 260 weekly runs, from a tenth as many studies, and the power by the second run."""
    for seed, case in enumerate(MONITORED):
        if word in case.name:
            random, start = np.random.default_rng(seed), time.process_time()
            false = np.mean([case.alarms(random, 260) for _ in range(studies // 10)])
            caught = np.mean([case.alarms(random, 2, 0.1) for _ in range(studies)])
            figure = f"{false:.1%} false of {studies // 10:,}; power {caught:.1%}; {time.process_time() - start:.0f} s"
            report(case.name, figure, "at most 5%", false <= ALPHA)
            if case is MONITORED[0]:
                report("A 10-point fall is caught", f"{caught:.1%} of {studies:,}", "at least 95%", caught >= 0.95)


def main(studies: int = STUDIES, word: str = "") -> None:
    """Print each case's false passes beside their allowance, and its power from a tenth as many studies."""
    allowed = ALPHA + 2 * math.sqrt(ALPHA * (1 - ALPHA) / studies)
    for seed, case in enumerate(CASES):
        if word in case.name:
            random, start = np.random.default_rng(seed), time.process_time()
            false = np.mean([case.shows(random, False) for _ in range(studies)])
            power = np.mean([case.shows(random, True) for _ in range(studies // 10)])
            figure = f"{false:.1%} false of {studies:,}; power {power:.0%}; {time.process_time() - start:.0f} s"
            report(case.name, figure, f"at most {allowed:.1%}", false <= allowed)
    drift(studies, word)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else STUDIES, " ".join(sys.argv[2:]))
