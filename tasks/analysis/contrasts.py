"""Runs the registered contrasts, with their supporting analyses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import polars as pl

from equipoise import records
from equipoise.errors import counted
from equipoise.measure import Measure
from equipoise.records import BOOTSTRAP, ContrastResult
from equipoise.rulebooks import Rulebook, newest
from equipoise.spec import Contrast
from equipoise.study import Study
from equipoise.tasks.analysis.claims import at_most, decided, support
from equipoise.tasks.analysis.frames import frame_of, given_up_seats, with_waves
from equipoise.tasks.analysis.significance import TESTS, Test
from equipoise.tasks.analysis.splits import supporting, supporting_flags
from equipoise.tasks.analysis.wording import sentence
from equipoise.tasks.stats import TestResult, attrition_bounds, holm
from equipoise.tasks.stats.boundaries import Shares, thresholds
from equipoise.tasks.stats.claims import Claim, Support
from equipoise.tasks.stats.result import Alternative
from equipoise.tasks.stats.sequential import Course, level_at
from equipoise.tasks.stats.supporting import rows_differ
from equipoise.units import Rows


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
    rulebook: Rulebook = field(default_factory=newest)
    course: Course | None = None
    """Its way through the looks, at which these `shares` of the clusters had been seen."""
    shares: Shares = (1.0,)
    staged: bool = False
    """Whether the study has several scored stages, so that a finding must name its own."""
    score_name: str | None = None
    given_up: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The rows of each seat that was given up, which `frame` lacks."""

    @property
    def name(self) -> str:
        return self.contrast.name if self.seat is None else f"{self.contrast.name}:{self.seat}"

    @property
    def arms(self) -> list[str]:
        return [arm for side in (self.treatment, self.control, *(self.minus or ())) for arm in side]

    @property
    def method(self) -> Test:
        return TESTS[self.contrast.test](self)

    @property
    def claim(self) -> Claim | None:
        kind = self.contrast.claim
        return kind and Claim(kind, self.contrast.margin or 0.0, self.measure.better)

    @property
    def alternative(self) -> Alternative:
        return self.claim.alternative if self.claim else self.contrast.alternative

    @property
    def level(self) -> float:
        """To ask of an interval. After looks it is above the registered one, which the interval then truly has."""
        level = self.contrast.level
        return level_at(self.shares, len(self.course.seen), level) if self.course else level

    @property
    def margin_fault(self) -> str | None:
        (low, high), margin = self.measure.range or (0, math.inf), self.contrast.margin or 0
        if margin < high - low:
            return None
        return (
            f"a margin of {margin:g} spans the whole scale of {low:g} to {high:g}. Give it in the measure's own "
            "units: two points of accuracy are 0.02."
        )

    def result(self, frame: pl.DataFrame, *, with_interval: bool = True) -> TestResult:
        """Of the registered test on these rows. With a claim, p and the interval are the claim's."""
        result = self.method.run(frame, with_interval=with_interval and not self.contrast.margin)
        return self.claim.tested(result, self.level if with_interval else None) if self.claim else result


def comparisons(study: Study, rows: Rows) -> Iterator[Comparison]:
    frames: dict[tuple[str, str], pl.DataFrame] = {}
    for contrast in study.spec.contrasts:
        stage, minus = study.stage(contrast.stage), contrast.minus
        measure = study.measure(stage, contrast.measure)
        if (source := (stage.name, contrast.measure)) not in frames:
            frames[source] = with_waves(frame_of(rows[stage.name], measure), study.waves)
        frame, gone = frames[source], [] if contrast.by else given_up_seats(study, rows[stage.name])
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
                rulebook=study.rulebook,
                score_name=stage.score_name if measure.name == "score" else None,
                given_up=given_up,
            )


def is_staged(study: Study) -> bool:
    """Whether several stages give scores, so that a finding must name its own."""
    return sum(one.is_scored and not one.grades for one in study.stages) > 1


def _matching(study: Study, where: Mapping[str, Any]) -> list[str]:
    wanted = {
        name: {str(one).casefold() for one in (value if isinstance(value, list) else [value])}
        for name, value in where.items()
    }
    return [
        item.id
        for item in study.items.values()
        if all(str(item.fields.get(name)).casefold() in values for name, values in wanted.items())
    ]


def adjusted(tests: Sequence[Comparison], p: Sequence[float | None]) -> list[float | None]:
    """Holm within each family. A test in no family keeps its p."""
    out = list(p)
    for family in {test.contrast.family for test in tests} - {None}:
        members = [at for at, test in enumerate(tests) if test.contrast.family == family]
        for at, value in zip(members, holm([p[at] for at in members]), strict=True):
            out[at] = value
    return out


def family_size(tests: Sequence[Comparison], test: Comparison) -> int:
    return sum(other.contrast.family == test.contrast.family for other in tests) if test.contrast.family else 1


def run_contrasts(tests: Sequence[Comparison], status: str = "complete") -> list[ContrastResult]:
    """`status` is the run's, on which a claim's decision depends."""
    results = [test.result(test.frame) for test in tests]
    shown = [_shown(test, result) for test, result in zip(tests, results, strict=True)]
    results = [replace(result, p=one.p, exact=one.exact) for result, one in zip(results, shown, strict=True)]
    p_adjusted, p_opposite = (adjusted(tests, [getattr(one, p) for one in shown]) for p in ("p", "p_opposite"))
    entries = []
    for test, result, p, opposite in zip(tests, results, p_adjusted, p_opposite, strict=True):
        entry = _entry(test, result, p, family := family_size(tests, test))
        if test.claim:
            entry["p_opposite"] = opposite
            entry |= decided(test, test.claim, result, entry, family, status)
        entries.append(entry)
    return entries


def _shown(test: Comparison, result: TestResult) -> Support:
    if test.course is None:
        return support(test, result, test.frame)
    return Support(test.course.p(test.shares), p_opposite=test.course.p(test.shares, opposite=True))


def _course_record(test: Comparison, course: Course) -> records.Course:
    limits = thresholds(test.shares, course.alpha / course.sides)
    looks = [
        {"p": seen.p, "exact": seen.exact, "z": seen.z, "threshold": course.sides * limit}
        for seen, limit in zip(course.seen, limits, strict=False)
    ]
    return {"look": len(looks), "reason": course.reason or "end", "level": test.level, "looks": looks}


def merged_flags(entries: Sequence[ContrastResult]) -> list[str]:
    """The contrasts' flags, with each that several share said once."""
    names: dict[str, list[str]] = {}
    for entry in entries:
        for flag in entry["flags"]:
            names.setdefault(flag.removeprefix(f"{entry['name']}: "), []).append(entry["name"])
    return [f"{', '.join(shared)}: {text}" for text, shared in names.items()]


def _entry(test: Comparison, result: TestResult, p_adjusted: float | None, family: int) -> ContrastResult:
    contrast = test.contrast
    frame = test.frame.filter(pl.col("arm").is_in(test.arms))
    bounds = None
    if score_range := test.measure.range:
        options: dict[str, Any] = {"score_range": score_range, "minus": test.minus, "strata": test.method.strata}
        bounds = attrition_bounds(frame, test.treatment, test.control, **options)
    entry: Any = {
        "name": test.name,
        **{name: figure for name, figure in vars(result).items() if name != "evidence"},
        "p_adjusted": p_adjusted,
        "significant": at_most(p_adjusted, contrast.alpha),
        "decision": None,
        "bounds": bounds,
        "detectable": _detectable(test, result, contrast.alpha / family),
        **contrast.model_dump(include={"test", "alpha", "level", "family", "measure", "factor"}),
        "alternative": test.alternative,
        "contrast": contrast.name,
        "seat": test.seat,
        "stage": test.stage,
        "better": test.measure.better,
        "treatment": test.treatment,
        "control": test.control,
        "minus": test.minus,
        "supporting": list(supporting(test, frame)),
    }
    entry |= {"stopping": _course_record(test, test.course)} if test.course else {}
    entry["flags"] = [*_interval_flags(test, result), *_flags(test, frame, entry)]
    entry["sentence"] = sentence(
        contrast, entry, valued=test.valued, room=result.room(), staged=test.staged, score_name=test.score_name
    )
    return cast(ContrastResult, entry)


def _detectable(test: Comparison, result: TestResult, alpha: float) -> float | None:
    if test.claim or test.course:
        return None
    if test.rulebook.exact_detectable:
        return result.detectable(alpha, test.contrast.alternative)
    if result.standard_error != 0 or test.measure.range is None or (result.least_p or 1) > alpha:
        return result.normal_detectable(alpha, test.contrast.alternative)
    # With no variation to go by: the fewest clusters or calls that, moved the whole range, would pass the test.
    fewest = next(count for count in range(1, 2000) if test.contrast.sides * 0.5**count <= alpha)
    return min(fewest / test.method.size(result)[0], 1) * (test.measure.range[1] - test.measure.range[0])


def _interval_flags(test: Comparison, result: TestResult) -> Iterator[str]:
    (low, high), name = result.interval, test.name
    if result.degenerate:
        yield f"{name}: the interval has no width because the scores do not vary. That is not precision."
    elif result.estimate is not None:
        yield from (f"{name}: {note[0].lower()}{note[1:]}" for note in result.notes)
    if result.interval_method == BOOTSTRAP and result.evidence and low is not None and high is not None:
        rejected = min(result.evidence.tails) <= (1 - test.level) / 2
        if not rejected and (low > 0 or high < 0):
            yield f"{name}: the registered bootstrap interval excludes 0, and the test does not. Go by the test."


def _flags(test: Comparison, frame: pl.DataFrame, entry: ContrastResult) -> Iterator[str]:
    name, found, bounds = test.name, entry["estimate"], entry["bounds"]
    if found is None:
        return
    failures = frame.filter("failed")["score"]
    if left_out := failures.null_count():
        yield (
            f"{name}: {counted(left_out, 'model failure has', 'model failures have')} no {test.measure.name}, and "
            f"{'is' if left_out == 1 else 'are'} left out. "
            "That can flatter the arm that fails more."
        )
    elif len(failures) > frame.height / 10:
        stand = "stand at the worst score" if test.measure.range else f"count with their own {test.measure.name}"
        yield f"{name}: over a tenth of the units are model failures, which {stand}."
    yield from supporting_flags(test, frame, entry, found)
    if bounds and (bounds[0] or 0) < 0 < (bounds[1] or 0):
        yield f"{name}: the missing units could reverse the sign."
    arms = frame.partition_by("arm")
    if rows_differ([[arm["score"].null_count(), arm["score"].count()] for arm in arms]):
        yield f"{name}: the arms lost different shares of their units."
    routes = frame["route"].drop_nulls().unique()
    if rows_differ([[int((arm["route"] == route).sum()) for route in routes] for arm in arms]):
        yield f"{name}: the arms were served by different routes."
