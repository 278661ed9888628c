"""The stratified permutation test."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from equipoise.tasks.verify.statistics import laws
from equipoise.tasks.verify.statistics.calls import NO_ESTIMATE, NO_TEST, Arms, Call, signs, slack_of, whole_numbers
from equipoise.tasks.verify.statistics.proportions import Table
from equipoise.tasks.verify.statistics.seen import Scale, Seen, Tested, agreeing
from equipoise.tasks.verify.tally import About

ENUMERATED, SAMPLED = "inverted, exact", "inverted, sampled"
MOST_STEPS = 3 * 10**9
Side = tuple[int, ...]
Stratum = tuple[Side, Side, int]
"""The treatment's scores and the control's, each ascending, and the stratum's weight."""


def split_by_strata(
    calls: Sequence[Call], treatment: Arms, control: Arms, strata: Sequence[str]
) -> tuple[dict[str, Any], list[list[list[float]]], set[float]]:
    """Return the estimate, both sides' scores in each stratum that has both, and the distinct scores."""
    side = {arm: int(weight < 0) for arm, weight in signs(treatment, control).items()}
    columns = [Call._fields.index(name) for name in strata]
    groups: dict[tuple[Any, ...], tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    distinct = set()
    for call in calls:
        if call.score is not None and call.arm in side:
            groups[tuple([call[at] for at in columns])][side[call.arm]].append(call)
            distinct.add(call.score)
    whole = [groups[key] for key in sorted(groups) if all(groups[key])]
    if not whole:
        return dict(NO_ESTIMATE), [], distinct
    scores = [[[call.score for call in side] for side in sides] for sides in whole]
    high, low = (math.fsum(math.fsum(sides[at]) / len(sides[at]) for sides in scores) / len(scores) for at in (0, 1))
    means = {"estimate": high - low, "treatment_mean": high, "control_mean": low}
    used = [call for sides in whole for side in sides for call in side]
    found = {
        "items": len({call.item for call in used}),
        "clusters": len({call.cluster for call in used}),
        "units": len(used),
    }
    return {name: About(mean, slack_of(distinct)) for name, mean in means.items()} | found, scores, distinct


def stratified_estimate(calls: Sequence[Call], treatment: Arms, control: Arms, strata: Sequence[str]) -> dict[str, Any]:
    """Return the stratified estimate, and what it rests on."""
    return split_by_strata(calls, treatment, control, strata)[0]


def stratified_permutation(
    calls: Sequence[Call],
    treatment: Arms,
    control: Arms,
    *,
    strata: Sequence[str] = ("seat",),
    alternative: str = "two-sided",
    level: float = 0.95,
    seed: int = 0,
    samples: int = 20_000,
    score_range: Sequence[float] | None = None,
    reported: Mapping[str, Any] | None = None,
) -> Tested:
    """Return the stratified test's figures. Where `reported` says that it sampled, the same stream is replayed.

    A figure that it calls exact, and that is out of reach here, is left out.
    """
    reported = reported or {}
    found, scores, distinct = split_by_strata(calls, treatment, control, strata)
    if not scores:
        return Tested(NO_TEST)
    numerators, scale = whole_numbers(distinct)
    sides = [[tuple(sorted(map(numerators.__getitem__, side))) for side in pair] for pair in scores]
    # Swapping two calls moves a stratum's difference of means by this much, for each unit between their scores.
    levers = [Fraction(len(treated) + len(others), len(treated) * len(others)) for treated, others in sides]
    unit = Fraction(
        math.gcd(*(lever.numerator for lever in levers)), math.lcm(*(lever.denominator for lever in levers))
    )
    cells = [(treated, others, int(lever / unit)) for (treated, others), lever in zip(sides, levers, strict=True)]
    kind = laws.integers(sum(weight * (len(a + b) + sum(map(abs, a + b))) for a, b, weight in cells))

    parts = tails = None
    if reported.get("interval_method") != SAMPLED and (swaps := _each(_swaps, cells, kind)):
        parts = laws.halves(swaps)
    if parts:
        tails = laws.tails_of(parts)
    elif reported.get("exact") is not False and (sums := _each(sum_law, cells, kind)):
        tails = laws.exact_tails(sums)
    result: dict[str, Any] = (
        NO_TEST | found | {"exact": bool(tails), "interval_method": ENUMERATED if parts else SAMPLED}
    )
    parts = parts or _sampled(cells, samples, seed, kind)
    reach = max(max(a + b) - min(a + b) for a, b in sides) / scale
    both = tails or laws.tails_of(parts)
    result["p"] = both.p(alternative)
    ends = laws.inverted(parts, level, scale, reach, reported.get("interval"))
    result["interval"] = agreeing(ends, both, level)
    result["degenerate"] = laws.has_no_width(result["interval"])
    least = max(1 / math.prod(math.comb(len(a + b), len(a)) for a, b in sides), 0 if tails else 1 / (samples + 1))
    result["least_p"] = About(min(1, least * (1 + (alternative == "two-sided"))))
    if all(len(side) > 1 for pair in sides for side in pair):
        variance = math.fsum(_variance_of_mean(side, scale) for pair in sides for side in pair)
        result["standard_error"] = About(math.sqrt(variance) / len(sides), slack_of(distinct))
    beyond = ["p", "exact", "least_p"] if reported.get("exact") and not tails else []
    if reported.get("interval_method") == ENUMERATED != result["interval_method"]:
        beyond += ["interval", "interval_method", "degenerate"]
    tested = Tested({name: value for name, value in result.items() if name not in beyond})
    if "p" in tested:
        tested.seen = _seen(sides, scale, both, found["estimate"], score_range)
    return tested


def _seen(
    sides: Sequence[Sequence[Side]], scale: int, tails: laws.Tails, estimate: float, score_range: Sequence[float] | None
) -> Seen:
    """Return what the stratified test saw, for the figures that are built on it."""
    scores = {value / scale for a, b in sides for value in a + b}
    ends, strata = Scale.of(scores, score_range), len(sides)
    variance = math.fsum(_variance_of_mean(a + b, scale) * len(a + b) ** 2 / (len(a) * len(b)) for a, b in sides)
    pairs = strata**2 / math.fsum(len(a + b) / (2 * len(a) * len(b)) for a, b in sides)
    error = math.sqrt(variance) / strata
    size = (max(scores) - min(scores) if ends.binary else error * math.sqrt(pairs)) or ends.high - ends.low
    each_way = min((pairs * error / size) ** 2, pairs) / 2 if error else 0
    return Seen(
        tails,
        estimate / error if error else 0,
        Table(each_way, each_way, pairs, size),
        ends,
        ends.high - ends.low,
        strata**2 / math.fsum(max(1 / len(a), 1 / len(b)) for a, b in sides),
        sum(len(a + b) - 2 for a, b in sides),
        independent=True,
    )


def _variance_of_mean(values: Side, scale: int) -> float:
    n = len(values)
    return (n * sum(value**2 for value in values) - sum(values) ** 2) / (n * n * (n - 1) * scale**2)


def _each(
    law_of: Callable[[Side, Side, type], laws.Law | None], cells: Sequence[Stratum], kind: type
) -> list[laws.Law]:
    """Return each stratum's law, weighted. Empty if any is out of reach."""
    found, law_of = [], cache(law_of)
    for treated, others, weight in cells:
        if (law := law_of(treated, others, kind)) is None:
            return []
        found.append(laws.Law(law.drop * weight, law.moved * weight, law.chance))
    return found


def _subset_sums(values: Side, most: int) -> list[dict[int, float]] | None:
    """Return, for each size up to `most`, how many subsets have each sum."""
    by_size: list[dict[int, float]] = [{0: 1.0}]
    for value, count in Counter(values).items():
        if len(values) > 400 or sum(map(len, by_size)) * (count + 1) > laws.MOST_VALUES // 10:
            return None
        grown: list[dict[int, float]] = [defaultdict(float) for _ in range(min(len(by_size) + count, most + 1))]
        for taken in range(count + 1):
            ways = math.comb(count, taken)
            for before, after in zip(by_size, grown[taken:], strict=False):
                for total, subsets in before.items():
                    after[total + taken * value] += subsets * ways
        by_size = grown
    return by_size


def _swaps(treated: Side, others: Side, kind: type) -> laws.Law | None:
    """Return every exchange of some of the treatment's calls for as many of the control's."""
    leaving, joining = (_subset_sums(side, min(len(treated), len(others))) for side in (treated, others))
    if (
        not (leaving and joining)
        or sum(len(a) * len(b) for a, b in zip(leaving, joining, strict=True)) > laws.MOST_VALUES
    ):
        return None
    pieces = []
    for size, (out, back) in enumerate(zip(leaving, joining, strict=True)):
        drop: laws.Array = (np.array(list(out), kind)[:, None] - np.array(list(back), kind)).ravel()
        ways = (np.array(list(out.values()))[:, None] * np.array(list(back.values()))).ravel()
        pieces.append(laws.gathered(drop, np.full(len(drop), size, kind), ways))
    drop, moved, ways = map(np.concatenate, zip(*pieces, strict=True))
    return laws.Law(drop, moved, ways / ways.sum())


def sum_law(treated: Side, others: Side, kind: type) -> laws.Law | None:
    """Return the drop alone, from the sum of the treatment's scores when its places are dealt anew."""
    least, places = min(treated + others), len(treated)
    step = math.gcd(*(value - least for value in treated + others)) or 1
    steps = sorted((value - least) // step for value in treated + others)
    calls, width, first = len(steps), sum(steps[-places:]) + 1, 0
    if steps[-1] <= 1:
        ones = sum(steps)
        first = max(0, places - (calls - ones))
        logs = [laws.log_choose(ones, k) + laws.log_choose(calls - ones, places - k) for k in range(first, width)]
        chance = laws.normalised(logs)
    elif calls * places * width <= MOST_STEPS and places * width <= 10 * laws.MOST_VALUES:
        table = np.zeros((places + 1, width))  # By places left, and by the sum so far.
        table[places, 0], top = 1, 1
        for dealt, value in enumerate(steps):
            top = min(top + value, width)
            taken = table[1:, :top] * (np.arange(1, places + 1) / (calls - dealt)).clip(max=1)[:, None]
            table[1:, :top] -= taken
            table[:-1, value:top] += taken[:, : top - value]
        chance = table[0]
    else:
        law = _swaps(treated, others, kind)
        return law and laws.gathered(law.drop, law.moved * 0, law.chance)
    possible = np.flatnonzero(chance)
    seen = (sum(treated) - places * least) // step
    # A far tail can underflow, and what was seen must stay on the grid.
    possible = np.union1d(possible, [seen - first])
    drop: laws.Array = (seen - first - possible).astype(kind) * step
    return laws.Law(drop, drop * 0, chance[possible])


def _sampled(cells: Sequence[Stratum], samples: int, seed: int, kind: type) -> list[laws.Law]:
    """Return the null distribution from the same random permutations as the analysis drew."""
    random = laws.stream(seed, "stratified_permutation")
    drop: laws.Array = np.zeros(samples, kind)
    moved: laws.Array = np.zeros(samples, kind)
    for treated, others, weight in cells:
        places, after = np.full(samples, len(treated)), len(treated) + len(others)
        drop += weight * sum(treated)
        for at, side in enumerate((others, treated)):
            for value, count in Counter(side).items():
                after -= count
                given = random.hypergeometric(count, after, places.clip(min=1)) * (places > 0)
                places = places - given
                drop -= given.astype(kind) * (weight * value)
            if at == 0:
                moved += (len(treated) - places).astype(kind) * weight
    return laws.drawn(drop, moved)
