"""The figures of a text-arms run. All but the contrasts on the score rest on the calls that were read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from statistics import mean

from equipoise.adapters.text_arms.gaps import ceiling, primary_gaps
from equipoise.adapters.text_arms.options import Options
from equipoise.adapters.text_arms.records import Figures, LocusFigures, Patterns, PrimaryGaps, Retest, WidestGap
from equipoise.design.study import Study
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.frames import frame_of
from equipoise.tasks.render.text_arms import Locus
from equipoise.units.measure import Measure
from equipoise.units.rows import Row, Rows

FEW_PATTERNS = 2


def figures(study: Study, stage: str, rows: Rows, options: Options) -> Figures:
    """Return the text-arms study's own figures."""
    good_accuracy = options.good_control_accuracy
    scored = [test for test in comparisons(study, rows) if test.contrast.measure == "score"]
    primary = [test for test in scored if test.contrast.name == scored[0].contrast.name]
    kept = [row for row in rows[stage] if not (primary and row.stratum in primary[0].given_up)]
    read = [row for row in kept if row.usable]
    loci: list[LocusFigures] = []
    gaps: list[PrimaryGaps] = []
    widest: list[tuple[Fraction, WidestGap]] = []
    passages = {name: keys for name, keys in options.by_item.items() if any(row.item == name for row in rows[stage])}
    for name, keys in passages.items():
        own, start = [row for row in read if row.item == name], (len(loci), len(gaps), len(widest))
        for at, locus in enumerate(keys.loci):
            rates = {arm: _hit_rate([row for row in own if row.arm == arm], at, locus) for arm in study.arms}
            loci.append(_locus(at + 1, locus, rates, [row.fields["answers"][at] for row in own]))
            widest += _gap_between_arms(at + 1, rates)
        gaps += [primary_gaps(test, own, keys.loci, keys.predicted_locus) for test in primary]
        if options.passages:
            for entry in (*loci[start[0] :], *gaps[start[1] :], *(gap for size, gap in widest[start[2] :] if size)):
                entry["passage"] = name
    patterns = list(_patterns(kept))
    flagged = sorted({pattern["seat"] for pattern in patterns if pattern["few"]})
    has_controls = any(locus["kind"] == "control" for locus in loci)
    good = [row for row in read if row.fields.get("control_accuracy", -1) >= good_accuracy]
    others = [row for row in kept if row.seat not in flagged]
    best = (study.stage(stage).score_range or (0, 1))[1]
    return {
        "calls_read": {arm: sum(row.arm == arm for row in read) for arm in study.arms},
        "loci": loci,
        "widest_gap": max(widest, key=lambda entry: entry[0])[1] if widest else None,
        "patterns": patterns,
        "on_controls": _retested(primary, read, "control_right") if has_controls else [],
        "good_control_accuracy": good_accuracy,
        "with_good_controls": _retested(primary, good) if has_controls else [],
        "flagged_seats": {
            seat: _retested(primary, [row for row in kept if row.seat == seat], seat=seat) for seat in flagged
        },
        "other_seats": _retested([test for test in primary if test.seat is None], others) if flagged and others else [],
        "primary_gaps": gaps,
        "ceiling": ceiling(primary[0], kept, best, options.near_ceiling) if primary else None,
    }


def _hit_rate(rows: Sequence[Row], at: int, locus: Locus) -> Fraction | None:
    """Return the mean of the seats' hit rates. The tests weigh seats equally too, so the two agree."""
    by_seat = defaultdict(list)
    for row in rows:
        by_seat[row.stratum].append(row.fields["answers"][at] == locus.answer)
    return mean(Fraction(sum(hits), len(hits)) for hits in by_seat.values()) if rows else None


def _locus(number: int, locus: Locus, rates: Mapping[str, Fraction | None], letters: Sequence[str]) -> LocusFigures:
    """Return one locus's hit rate in each arm, and for a targeted locus, its wrong answers."""
    entry: LocusFigures = {
        "locus": number,
        "kind": locus.kind,
        "expression": locus.expression,
        "answer": locus.answer,
        "hit_rates": {arm: None if rate is None else float(rate) for arm, rate in rates.items()},
    }
    if locus.kind == "control":
        return entry
    wrong = Counter(letter for letter in letters if letter != locus.answer)
    most = max(wrong.values(), default=0)
    return {
        **entry,
        "wrong_answers": dict(sorted(wrong.items())),
        "commonest_wrong": sorted(letter for letter, count in wrong.items() if count == most),
        "predicted_wrong": locus.predicted_wrong,
    }


def _gap_between_arms(number: int, by_arm: Mapping[str, Fraction | None]) -> Iterator[tuple[Fraction, WidestGap]]:
    """Yield a locus's widest gap between any two arms. Fractions keep ties exact, and a tie goes to arms by name."""
    rates = {arm: rate for arm, rate in sorted(by_arm.items()) if rate is not None}
    if len(rates) > 1:
        high, low = max(rates, key=rates.__getitem__), min(rates, key=rates.__getitem__)
        gap = rates[high] - rates[low]
        yield gap, {"gap": float(gap), "locus": number if gap else None, "arms": [high, low] if gap else None}


def _patterns(rows: Sequence[Row]) -> Iterator[Patterns]:
    """Yield how many different sets of answers each seat gave in each arm."""
    cells: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        cells[row.seat, row.arm][row.item] += [row.fields["answers"]] if row.usable else []
    for (seat, arm), by_passage in sorted(cells.items()):
        counts = [(len(answers), len(set(answers))) for answers in by_passage.values()]
        # Fewer calls could not have given more patterns.
        verdicts = [patterns <= FEW_PATTERNS for calls, patterns in counts if calls > FEW_PATTERNS]
        calls, patterns = map(sum, zip(*counts, strict=True))
        yield {
            "seat": seat,
            "arm": arm,
            "calls": calls,
            "patterns": patterns,
            "few": all(verdicts) if verdicts else None,
        }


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
