"""The figures of a text-arms run. All but the contrasts on the score rest on the calls that were read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

from equipoise.adapters.text_arms.gaps import ceiling, primary_gaps
from equipoise.adapters.text_arms.records import Figures, LocusFigures, Patterns, Retest, WidestGap
from equipoise.design.study import Study
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.frames import frame_of
from equipoise.tasks.render.text_arms import Locus
from equipoise.units.measure import Measure
from equipoise.units.rows import Row, Rows

if TYPE_CHECKING:
    from equipoise.adapters.text_arms.adapter import TextArms

FEW_PATTERNS = 2


def figures(study: Study, stage: str, rows: Rows, options: "TextArms") -> Figures:
    loci, good_accuracy = options.loci, options.good_control_accuracy
    scored = [test for test in comparisons(study, rows) if test.contrast.measure == "score"]
    primary = [test for test in scored if test.contrast.name == scored[0].contrast.name]
    kept = [row for row in rows[stage] if not (primary and row.stratum in primary[0].given_up)]
    read = [row for row in kept if row.usable]
    answers = {arm: [row.fields["answers"] for row in read if row.arm == arm] for arm in study.arms}
    letters = [{arm: [answer[at] for answer in given] for arm, given in answers.items()} for at in range(len(loci))]
    patterns = list(_patterns(kept))
    flagged = sorted({pattern["seat"] for pattern in patterns if pattern["few"]})
    has_controls = any(locus.kind == "control" for locus in loci)
    good = [row for row in read if has_controls and row.fields["control_accuracy"] >= good_accuracy]
    others = [row for row in kept if row.seat not in flagged]
    return {
        "calls_read": {arm: len(given) for arm, given in answers.items()},
        "loci": [_locus(at + 1, locus, letters[at]) for at, locus in enumerate(loci)],
        "widest_gap": _widest_gap(loci, letters),
        "patterns": patterns,
        "on_controls": _retested(primary, read, "control_right") if has_controls else [],
        "good_control_accuracy": good_accuracy,
        "with_good_controls": _retested(primary, good) if has_controls else [],
        "flagged_seats": {
            seat: _retested(primary, [row for row in kept if row.seat == seat], seat=seat) for seat in flagged
        },
        "other_seats": _retested([test for test in primary if test.seat is None], others) if flagged and others else [],
        "primary_gaps": [primary_gaps(test, read, loci, options.predicted_locus) for test in primary],
        "ceiling": ceiling(primary[0], kept, loci, options.near_ceiling) if primary else None,
    }


def _locus(number: int, locus: Locus, letters: dict[str, list[str]]) -> LocusFigures:
    entry: LocusFigures = {
        "locus": number,
        "kind": locus.kind,
        "expression": locus.expression,
        "answer": locus.answer,
        "hit_rates": {arm: given.count(locus.answer) / len(given) if given else None for arm, given in letters.items()},
    }
    if locus.kind == "control":
        return entry
    wrong = Counter(letter for given in letters.values() for letter in given if letter != locus.answer)
    most = max(wrong.values(), default=0)
    return {
        **entry,
        "wrong_answers": dict(sorted(wrong.items())),
        "commonest_wrong": sorted(letter for letter, count in wrong.items() if count == most),
        "predicted_wrong": locus.predicted_wrong,
    }


def _widest_gap(loci: Sequence[Locus], letters: Sequence[dict[str, list[str]]]) -> WidestGap | None:
    """Return the widest gap in hit rate between any two arms.

    Fractions keep ties exact. A tie goes to the first locus, and to arms by name.
    """
    gaps = []
    for number, (locus, by_arm) in enumerate(zip(loci, letters, strict=True), 1):
        rates = {arm: Fraction(given.count(locus.answer), len(given)) for arm, given in sorted(by_arm.items()) if given}
        if len(rates) > 1:
            high, low = max(rates, key=rates.__getitem__), min(rates, key=rates.__getitem__)
            gaps.append((rates[high] - rates[low], number, high, low))
    if not gaps:
        return None
    gap, number, high, low = max(gaps, key=lambda entry: entry[0])
    return {"gap": float(gap), "locus": number if gap else None, "arms": [high, low] if gap else None}


def _patterns(rows: Sequence[Row]) -> Iterator[Patterns]:
    cells: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in rows:
        cells[row.seat, row.arm] += [row.fields["answers"]] if row.usable else []
    for (seat, arm), answers in sorted(cells.items()):
        count = len(set(answers))
        # So few calls could not have given more patterns.
        few = count <= FEW_PATTERNS if len(answers) > FEW_PATTERNS else None
        yield {"seat": seat, "arm": arm, "calls": len(answers), "patterns": count, "few": few}


def _retested(
    tests: Sequence[Comparison], rows: Sequence[Row], measure: str = "score", seat: str | None = None
) -> list[Retest]:
    """Return the results of registered tests, run again on other rows or another measure."""
    retests = []
    for test in tests:
        if seat is None or test.seat in (None, seat):
            own_rows = [row for row in rows if test.seat in (None, row.stratum)]
            result = test.method.run(frame_of(own_rows, Measure(measure)))
            retests.append(
                Retest(
                    name=test.name,
                    level=test.contrast.level,
                    estimate=result.estimate,
                    interval=result.interval,
                    interval_method=result.interval_method,
                    degenerate=result.degenerate,
                    p=result.p,
                    exact=result.exact,
                    units=result.units,
                )
            )
    return retests
