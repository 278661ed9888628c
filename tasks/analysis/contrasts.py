"""Runs the registered contrasts, with their supporting analyses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from equipoise.design.given_up import given_up_seats
from equipoise.design.study import Study
from equipoise.results import cautions
from equipoise.results.claims import claim_sentence
from equipoise.results.contrasts import BOOTSTRAP, DEFAULT_FAMILY, ContrastResult, Ends, LookRecord
from equipoise.results.contrasts import Course as CourseRecord
from equipoise.results.wording import sentence
from equipoise.spec.contrasts import Contrast
from equipoise.tasks.analysis.claims import ClaimTest, QuantileClaimTest, at_most, conclusions, without_failures
from equipoise.tasks.analysis.families import family_label, family_size
from equipoise.tasks.analysis.frames import as_passes, frame_of, with_waves
from equipoise.tasks.analysis.significance import TESTS, Test
from equipoise.tasks.analysis.significance.over_draws import OverDraws
from equipoise.tasks.analysis.significance.quantile import OrderStatistics
from equipoise.tasks.analysis.splits import supporting, supporting_flags
from equipoise.tasks.stats import TestResult
from equipoise.tasks.stats.boundaries import Shares, thresholds
from equipoise.tasks.stats.claims import Claim, Support, support_for
from equipoise.tasks.stats.result import Alternative
from equipoise.tasks.stats.sequential import Course, level_at
from equipoise.tasks.stats.supporting import rows_differ
from equipoise.units.measure import CallMeasure, Measure
from equipoise.units.rows import Rows


@dataclass(frozen=True)
class Comparison:
    """One test to run: a contrast with its arms spelled out, on the rows of one seat or of all."""

    contrast: Contrast
    frame: pl.DataFrame
    treatment: Sequence[str]
    control: Sequence[str]
    minus: tuple[Sequence[str], Sequence[str]] | None = None
    seat: str | None = None
    stage: str | None = None
    measure: Measure = field(default_factory=Measure)
    seed: int = 0
    subsets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The items of each registered subset."""
    valued: bool = True
    """Whether a finding may be called better or worse. The accuracy of an attacker is not."""
    ordered: bool = True
    """Whether the frame's positions are an order of dispatch."""
    course: Course | None = None
    """Its way through the looks, at which these `shares` of the clusters had been seen."""
    shares: Shares = (1.0,)
    staged: bool = False
    """Whether the study has several scored stages, so that a finding must name its own."""
    score_name: str | None = None
    given_up: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The rows of each seat that was given up, which `frame` lacks."""
    draws: int = 1
    """The k of a test of pass^k or pass@k."""

    @property
    def name(self) -> str:
        """The contrast's name, followed by the seat's if the test is of one seat."""
        return self.contrast.name if self.seat is None else f"{self.contrast.name}:{self.seat}"

    @property
    def arms(self) -> list[str]:
        """Every arm that the contrast compares."""
        return [arm for side in (self.treatment, self.control, *(self.minus or ())) for arm in side]

    @property
    def method(self) -> Test:
        """The statistical test that the contrast registers."""
        if self.contrast.quantile:
            return OrderStatistics(self)
        return TESTS[self.contrast.test](self) if self.contrast.over_draws == "mean" else OverDraws(self)

    @property
    def claim(self) -> Claim | None:
        """The contrast's claim with its margin, or None if it makes none."""
        kind = self.contrast.claim
        return kind and Claim(kind, self.contrast.margin or 0.0, self.measure.better)

    @property
    def family(self) -> str:
        """The name of the Holm family. The contrasts that register none form one together."""
        return self.contrast.family or DEFAULT_FAMILY

    @property
    def passes_jointly(self) -> bool:
        """Whether this is a claim with no registered family. If all such claims pass, none needs adjusting."""
        return bool(self.contrast.claim and not self.contrast.family)

    @property
    def alternative(self) -> Alternative:
        """The direction of the test, which a claim decides if there is one."""
        return self.claim.alternative if self.claim else self.contrast.alternative

    @property
    def level(self) -> float:
        """The level to ask of an interval. After looks it is raised, so that the registered level holds."""
        level = self.contrast.level
        return level_at(self.shares, len(self.course.seen), level) if self.course else level

    @property
    def margin_fault(self) -> str | None:
        """Why the margin makes no sense on the measure's range, or None if it does."""
        (low, high), margin = self.measure.claim_range or (0, math.inf), self.contrast.margin or 0
        if margin < high - low:
            return None
        return (
            f"a margin of {margin:g} spans the whole scale of {low:g} to {high:g}. Give it in the measure's own "
            "units: two points of accuracy are 0.02."
        )

    def claim_test(self, frame: pl.DataFrame) -> ClaimTest | None:
        """Return the test of the claim on these rows, or None if the contrast makes no claim."""
        kind = QuantileClaimTest if self.contrast.quantile else ClaimTest
        return kind(self, self.claim, frame) if self.claim else None

    def result(self, frame: pl.DataFrame) -> TestResult:
        """Return the result of the registered test on these rows. With a claim, p and the interval are the claim's."""
        claim_test = self.claim_test(frame)
        return claim_test.result() if claim_test else self.method.run(frame)

    def support(self, frame: pl.DataFrame) -> Support:
        """Return how far these rows support the claim, or else a difference."""
        if claim_test := self.claim_test(frame):
            return claim_test.support()
        return support_for(self.method.run(frame, with_interval=False), self.alternative)

    def filled(self, frame: pl.DataFrame, raising: float, lowering: float) -> pl.DataFrame:
        """Return the frame with each missing score set by whether its arm raises the difference or lowers it."""
        raises = pl.col("arm").is_in([*self.treatment, *(self.minus[1] if self.minus else ())])
        scores = pl.col("score").fill_nan(None).fill_null(pl.when(raises).then(raising).otherwise(lowering))
        return frame.with_columns(scores)

    def fresh_course(self) -> Course:
        """Return the test's course before any look."""
        alpha, sides = self.contrast.alpha, self.contrast.sides
        return Course(self.arms, alpha, sides, self.family, bool(self.claim), self.passes_jointly)


def comparisons(study: Study, rows: Rows) -> Iterator[Comparison]:
    """Yield each registered contrast's test, or with `by`, one for each seat."""
    frames: dict[tuple[str, str], pl.DataFrame] = {}
    for contrast in study.spec.contrasts:
        stage, minus = study.stage(contrast.stage), contrast.minus
        measure = study.measure(stage, contrast.measure)
        if (source := (stage.name, contrast.measure)) not in frames:
            frames[source] = with_waves(frame_of(rows[stage.name], measure), study.waves)
        frame, gone = frames[source], [] if contrast.by else given_up_seats(study, rows[stage.name])
        if contrast.claim and isinstance(measure, CallMeasure):
            frame = without_failures(frame)  # A failed call is not cheap.
        score_name = stage.score_name if measure.name == "score" else None
        if contrast.over_draws != "mean":
            frame, measure, score_name = as_passes(frame, measure), Measure(measure.name, (0, 1)), None
        given_up = {seat: frame.filter(pl.col("seat") == seat) for seat in gone}
        frame = frame.filter(~pl.col("seat").is_in(gone)) if gone else frame
        subsets = {name: _matching(study, where) for name, where in contrast.subsets.items()}
        for seat in sorted(frame["seat"].unique()) or [None] if contrast.by else [None]:
            yield Comparison(
                contrast,
                frame if seat is None else frame.filter(pl.col("seat") == seat),
                study.side(contrast, contrast.treatment),
                study.side(contrast, contrast.control),
                (study.side(contrast, minus.treatment), study.side(contrast, minus.control)) if minus else None,
                seat=seat,
                stage=stage.name,
                measure=measure,
                valued=stage.treated and measure.name in study.measures(stage),
                staged=is_staged(study),
                seed=study.spec.seed,
                subsets=subsets,
                score_name=score_name,
                given_up=given_up,
                draws=study.spec.draws,
            )


def is_staged(study: Study) -> bool:
    """Return whether several stages give scores, so that a finding must name its own."""
    return sum(stage.is_scored and not stage.grades for stage in study.stages) > 1


def _matching(study: Study, where: Mapping[str, object]) -> list[str]:
    """Return the ids of the items whose fields have the given values, in any letter case."""
    wanted = {
        name: {str(option).casefold() for option in (value if isinstance(value, list) else [value])}
        for name, value in where.items()
    }
    return [
        item.id
        for item in study.items.values()
        if all(str(item.fields.get(name)).casefold() in values for name, values in wanted.items())
    ]


def run_contrasts(tests: Sequence[Comparison], status: str = "complete") -> list[ContrastResult]:
    """Return each test's entry in the results. `status` is the run's, on which a claim's decision depends."""
    claim_tests = [test.claim_test(test.frame) for test in tests]
    results, supports = [], []
    for test, claim_test in zip(tests, claim_tests, strict=True):
        result = claim_test.result() if claim_test else test.method.run(test.frame)
        supports.append(support := _final_support(test, result, claim_test))
        results.append(replace(result, p=support.p, exact=support.exact))
    entries, concluded = [], conclusions(tests, supports, status)
    for test, claim_test, result, conclusion in zip(tests, claim_tests, results, concluded, strict=True):
        alpha = test.contrast.alpha / family_size(tests, test)
        entry = _entry(test, result, conclusion.p, family_label(tests, test), alpha)
        if test.claim and claim_test:
            settled = any(at_most(p, test.contrast.alpha) for p in (conclusion.p_worst_case, conclusion.p_opposite))
            entry |= {
                "claim": test.claim.kind,
                "margin": test.claim.margin,
                "claim_range": claim_test.range,
                "claim_bounds": claim_test.bounds(),
                "p_worst_case": conclusion.p_worst_case,
                "p_opposite": conclusion.p_opposite,
                "decision": conclusion.decision,
                "more_items": None if settled else claim_test.more_items(alpha),
            }
            entry["sentence"] = claim_sentence(
                test.contrast,
                entry,
                status,
                staged=test.staged,
                counts_items=test.method.counts_items,
                has_looks=len(test.shares) > 1,
            )
        entries.append(entry)
    return entries


def _final_support(test: Comparison, result: TestResult, claim_test: ClaimTest | None) -> Support:
    """Return the support on all of the test's data. After looks, its p-values are sequential."""
    if test.course:
        return test.course.support(test.shares)
    return claim_test.support() if claim_test else support_for(result, test.alternative)


def _course_record(test: Comparison, course: Course) -> CourseRecord:
    """Return what each look showed for a test, as the results store it."""
    limits = thresholds(test.shares, course.alpha / course.sides)
    looks: list[LookRecord] = [
        {"p": seen.p, "exact": seen.exact, "z": seen.z, "threshold": course.sides * limit}
        for seen, limit in zip(course.seen, limits, strict=False)
    ]
    return {"look": len(looks), "reason": course.reason or "end", "level": test.level, "looks": looks}


def merged_flags(entries: Sequence[ContrastResult]) -> list[str]:
    """Return the contrasts' flags, with each that several share said once."""
    names: dict[str, list[str]] = {}
    for entry in entries:
        for flag in entry["flags"]:
            names.setdefault(flag.removeprefix(f"{entry['name']}: "), []).append(entry["name"])
    return [f"{', '.join(shared)}: {text}" for text, shared in names.items()]


def _entry(
    test: Comparison, result: TestResult, p_adjusted: float | None, family: str | None, planned_alpha: float
) -> ContrastResult:
    """Return one test's entry in the results, with its cautions and its sentence."""
    contrast, frame = test.contrast, test.frame.filter(pl.col("arm").is_in(test.arms))
    entry: ContrastResult = {
        "name": test.name,
        "estimate": result.estimate,
        "treatment_mean": result.treatment_mean,
        "control_mean": result.control_mean,
        "items": result.items,
        "clusters": result.clusters,
        "units": result.units,
        "p": result.p,
        "exact": result.exact,
        "interval": result.interval,
        "interval_method": result.interval_method,
        "inverted_interval": result.inverted_interval,
        "degenerate": result.degenerate,
        "standard_error": result.standard_error,
        "least_p": result.least_p,
        "notes": list(result.notes),
        "p_adjusted": p_adjusted,
        "significant": at_most(p_adjusted, contrast.alpha),
        "decision": None,
        "bounds": _attrition_bounds(test, frame, result),
        "detectable": None if test.claim or test.course else result.detectable(planned_alpha, contrast.alternative),
        "factor": contrast.factor,
        "test": contrast.test,
        "alpha": contrast.alpha,
        "level": contrast.level,
        "family": family,
        "measure": contrast.measure,
        "alternative": test.alternative,
        "contrast": contrast.name,
        "seat": test.seat,
        "stage": test.stage,
        "better": test.measure.better,
        "treatment": list(test.treatment),
        "control": list(test.control),
        "minus": (list(test.minus[0]), list(test.minus[1])) if test.minus else None,
        "supporting": list(supporting(test, frame)),
    }
    if contrast.over_draws != "mean":
        entry |= {"over_draws": contrast.over_draws, "draws": test.draws}
    if contrast.meaning:
        entry["meaning"] = contrast.meaning
    if contrast.quantile:
        entry["statistic"] = contrast.quantile
    if test.course:
        entry["stopping"] = _course_record(test, test.course)
    entry["flags"] = [*_interval_flags(test, result), *_flags(test, frame, entry)]
    entry["sentence"] = sentence(
        contrast, entry, valued=test.valued, room=result.room(), staged=test.staged, score_name=test.score_name
    )
    return entry


def _attrition_bounds(test: Comparison, frame: pl.DataFrame, result: TestResult) -> Ends | None:
    """Return the lowest and the highest estimate that the missing scores allow, or None with no range."""
    if test.measure.range is None:
        return None
    if not frame["score"].fill_nan(None).has_nulls():
        return result.estimate, result.estimate
    low, high = test.measure.range
    lowest, highest = (test.method.estimate(test.filled(frame, *ends)) for ends in ((low, high), (high, low)))
    return lowest.estimate, highest.estimate


def _interval_flags(test: Comparison, result: TestResult) -> Iterator[str]:
    """Yield the cautions about a contrast's confidence interval."""
    (low, high), name = result.interval, test.name
    if result.degenerate:
        yield f"{name}: {cautions.NO_WIDTH}"
    elif result.estimate is not None:
        yield from (f"{name}: {note[0].lower()}{note[1:]}" for note in result.notes)
    if result.interval_method == BOOTSTRAP and result.evidence and low is not None and high is not None:
        rejected = min(result.evidence.tails) <= (1 - test.level) / 2
        if not rejected and (low > 0 or high < 0):
            yield f"{name}: {cautions.BOOTSTRAP_DISAGREES}"


def _flags(test: Comparison, frame: pl.DataFrame, entry: ContrastResult) -> Iterator[str]:
    """Yield the cautions about the data behind a contrast, such as many failures or unequal routes."""
    name, found, bounds = test.name, entry["estimate"], entry["bounds"]
    if found is None:
        return
    failures = frame.filter("failed")["score"]
    left_out = failures.null_count()
    if left_out:
        yield f"{name}: {cautions.failures_left_out(left_out, test.measure.name, is_claim=bool(test.claim))}"
    elif len(failures) > frame.height / 10:
        at_worst = test.measure.worst is not None and not isinstance(test.measure, CallMeasure)
        yield f"{name}: {cautions.many_model_failures(test.measure, at_worst=at_worst)}"
    if "over_draws" in entry:
        if lacking := frame.filter(pl.col("score").is_null())["item"].n_unique():
            yield f"{name}: {cautions.draws_lost(lacking)}"
        if partial := int(frame["partial"].sum()):
            yield f"{name}: {cautions.partial_scores(partial)}"
    yield from supporting_flags(test, frame, entry, found)
    if bounds and (bounds[0] or 0) < 0 < (bounds[1] or 0):
        yield f"{name}: {cautions.MISSING_COULD_REVERSE}"
    arms = frame.partition_by("arm")
    if rows_differ([[arm["score"].null_count(), arm["score"].count()] for arm in arms]):
        yield f"{name}: {cautions.UNEQUAL_LOSSES}"
    routes = frame["route"].drop_nulls().unique()
    if rows_differ([[int((arm["route"] == route).sum()) for route in routes] for arm in arms]):
        yield f"{name}: {cautions.UNEQUAL_ROUTES}"
