"""The paired sign-flip test."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from equipoise.tasks.verify.statistics import laws
from equipoise.tasks.verify.statistics.calls import NO_ESTIMATE, NO_TEST, Arms, Call, signs, slack_of, whole_numbers
from equipoise.tasks.verify.statistics.proportions import score_interval, table_of
from equipoise.tasks.verify.statistics.seen import Scale, Seen, Tested, agreeing
from equipoise.tasks.verify.statistics.within import Group, within_tails
from equipoise.tasks.verify.tally import About

FEW_CLUSTERS = 30
Kinds = Sequence[tuple[int, int, int]]
"""A cluster's sum and size, and how many clusters have them."""


def _in_all(tables: Sequence[Mapping[str, Any]]) -> Iterable[str]:
    """Return the keys that all of the tables have."""
    keys: Iterable[str] = tables[0]
    for table in tables[1:]:
        keys = filter(table.__contains__, keys)
    return keys


class CompletePairs:
    """The scores of a contrast's complete pairs."""

    def __init__(self, calls: Sequence[Call], treatment: Arms, control: Arms, minus: Sequence[Arms] | None) -> None:
        weights = signs(treatment, control, minus)
        scores: dict[tuple[str, str, str], dict[str, tuple[float, ...]]] = defaultdict(dict)
        shared: dict[tuple[float, ...], tuple[float, ...]] = {}
        self.cluster = {call.item: call.cluster for call in calls if call.cluster != call.item}
        """For the items that are not their own."""
        for item, _, arm, variant, seat, score in calls:
            if arm in weights:
                by_item = scores[arm, variant, seat]
                if score is not None:
                    draws = (*by_item.get(item, ()), score)
                    by_item[item] = shared.setdefault(draws, draws) if len(draws) == 1 else draws
        cells = {place[:2] for place in scores}
        variants = Counter(arm for arm, _ in cells)
        shares = {arm: weights[arm] / count for arm, count in variants.items()}
        self.common = math.lcm(*(share.denominator for share in shares.values()))
        self.seats: Counter[str] = Counter()
        self.columns: list[tuple[int, list[str], list[tuple[float, ...]]]] = []
        self._places: list[tuple[str, str]] = []
        """Each column's arm and seat."""
        self._weights = weights
        for seat in sorted({place[2] for place in scores}) if len(variants) == len(weights) else ():
            complete = list(_in_all([scores[*cell, seat] for cell in sorted(cells)]))
            self.seats.update(complete)
            for arm, variant in sorted(cells):
                column = list(map(scores.pop((arm, variant, seat)).__getitem__, complete))
                self.columns.append((int(shares[arm] * self.common), complete, column))
                self._places.append((arm, seat))
        self.distinct = {score for *_, draws in self.columns for score in chain.from_iterable(draws)}
        self._has_sides = not minus

    def differences(
        self, add: Callable[[tuple[float, ...]], Any], scale: int
    ) -> tuple[dict[str, Any], dict[str, Any], int]:
        """Return the estimate, each item's difference, and their denominator.

        `add` sums draws, in units of 1 / `scale`.
        """
        draws_each = math.lcm(*{count for *_, draws in self.columns for count in map(len, draws)})
        seats_each = math.lcm(*set(self.seats.values()))
        whole, seats = draws_each * seats_each, self.seats
        by_item, treated, units = dict.fromkeys(seats, 0), 0, 0
        for share, items, column in self.columns:
            parts = [
                share * whole // (len(draws) * seats[item]) * add(draws)
                for item, draws in zip(items, column, strict=True)
            ]
            for item, part in zip(items, parts, strict=True):
                by_item[item] += part
            treated += sum(parts) if share > 0 else 0
            units += sum(map(len, column))
        scale *= whole * self.common
        clusters = len(set(map(self.cluster.get, seats, seats))) if self.cluster else len(seats)
        total, slack = sum(by_item.values()), slack_of(self.distinct)
        means = {"estimate": total} | (
            {"treatment_mean": treated, "control_mean": treated - total} if self._has_sides else {}
        )
        found = NO_ESTIMATE | {name: About(value / (scale * len(seats)), slack) for name, value in means.items()}
        return (
            found | {"items": len(seats), "clusters": clusters, "units": units},
            by_item,
            scale,
        )

    def exchangeable(self, numerators: Mapping[float, int]) -> Iterable[Group]:
        """Return the groups to permute: a cluster's arms if the sides differ in arms, or else a pair's calls."""
        columns = list(zip(self._places, self.columns, strict=True)) if self._has_sides else []
        if len(set(map(abs, self._weights.values()))) > 1 and columns:
            whole = math.lcm(
                *{len(draws) * self.seats[item] for _, (_, a, b) in columns for item, draws in zip(a, b, strict=True)}
            )
            clusters: dict[str, Counter[str]] = defaultdict(Counter)
            for (arm, _), (share, items, column) in columns:
                weight = int(share / self._weights[arm]) * whole
                for item, draws in zip(items, column, strict=True):
                    total = sum(map(numerators.__getitem__, draws))
                    clusters[self.cluster.get(item, item)][arm] += weight // (len(draws) * self.seats[item]) * total
            treated, others = ([arm for arm, weight in self._weights.items() if weight * sign > 0] for sign in (1, -1))
            return (
                ([cluster[arm] for arm in treated], [cluster[arm] for arm in others]) for cluster in clusters.values()
            )
        calls = [
            sum(sum(map(len, column)) for _, (share, _, column) in columns if share * sign > 0) for sign in (1, -1)
        ]
        pairs: dict[tuple[str, str], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for (_, seat), (share, items, column) in columns if 4 * max(calls) > 5 * min(calls) else ():
            for item, draws in zip(items, column, strict=True):
                pairs[item, seat][share < 0].extend(map(numerators.__getitem__, draws))
        return pairs.values()


def paired_estimate(
    calls: Sequence[Call], treatment: Arms, control: Arms, minus: Sequence[Arms] | None
) -> dict[str, Any]:
    """Return the estimate from the complete pairs, and what it rests on."""
    pairs = CompletePairs(calls, treatment, control, minus)
    return pairs.differences(math.fsum, 1)[0] if pairs.seats else dict(NO_ESTIMATE)


def sign_flip(
    calls: Sequence[Call],
    treatment: Arms,
    control: Arms,
    *,
    minus: Sequence[Arms] | None = None,
    alternative: str = "two-sided",
    level: float = 0.95,
    seed: int = 0,
    exact_up_to: int = 16,
    samples: int = 20_000,
    replicates: int = 2_000,
    interval: str = "default",
    score_range: Sequence[float] | None = None,
    reported: Mapping[str, Any] | None = None,
) -> Tested:
    """Return the sign-flip test's figures. `reported`, the stored result, is only a first guess at the interval."""
    pairs = CompletePairs(calls, treatment, control, minus)
    if not pairs.seats:
        return Tested(NO_TEST)
    numerators, scale = whole_numbers(pairs.distinct)
    found, by_item, scale = pairs.differences(lambda draws: sum(map(numerators.__getitem__, draws)), scale)
    within = within_tails(pairs.exchangeable(numerators))
    cluster_of, distinct = pairs.cluster, pairs.distinct
    del pairs  # The scores are most of the memory.
    sums: dict[str, int] = defaultdict(int)
    for item, difference in by_item.items():
        sums[cluster_of.get(item, item)] += difference
    sizes = Counter(map(cluster_of.get, by_item, by_item))
    kinds = sorted((*kind, count) for kind, count in Counter((sums[name], sizes[name]) for name in sums).items())
    clusters, reach = len(sums), max(abs(total) / (size * scale) for total, size, _ in kinds)
    kind = laws.integers(sum(map(abs, sums.values())))

    exact = _exact_tails(kinds, exact_up_to, kind)
    sampled = cache(lambda: _sampled(kinds, samples, seed, kind))
    tails = exact or laws.tails_of(sampled())
    tails = laws.Tails(*map(max, tails, within or tails))
    least = max(0.5 ** min(clusters, 1000), 0 if exact else 1 / (samples + 1)) * (1 + (alternative == "two-sided"))
    result = Tested(
        NO_TEST | found | {"exact": bool(exact), "p": tails.p(alternative), "least_p": About(min(least, 1))}
    )
    result.seen = seen = _seen(kinds, scale, tails, distinct, score_range, interaction=bool(minus))
    if clusters > 1:
        grand, items = sum(sums.values()), len(by_item)
        squares = sum(count * (total * items - size * grand) ** 2 for total, size, count in kinds)
        variance = squares * clusters / ((clusters - 1) * (scale * items**2) ** 2)
        result["standard_error"] = About(math.sqrt(variance), slack_of(distinct))

    @cache
    def inverted() -> list[float | None]:
        parts = (
            laws.halves([_flips(*cluster_kind, kind) for cluster_kind in kinds])
            if exact and clusters < FEW_CLUSTERS
            else None
        )
        guess = (reported or {}).get("inverted_interval" if clusters < FEW_CLUSTERS else "interval")
        return laws.inverted(parts or sampled(), level, scale, reach, guess)

    if clusters < FEW_CLUSTERS and replicates:
        result["inverted_interval"] = inverted()
    if interval == "bootstrap":
        result["interval_method"] = "cluster bootstrap"
        if clusters > 1 and replicates:
            result["interval"] = [
                About(end, 1e-10 * reach) for end in _bootstrap(kinds, scale, level, replicates, seed)
            ]
    elif replicates:
        plain = seen.plain and clusters > 1
        ends, method = (score_interval(seen.table, level), "Tango") if plain else (inverted(), "inverted sign-flip")
        if seen.scale.binary and not plain and None not in ends:
            by_items = table_of(Counter(by_item.values()), scale, seen.scale.high - seen.scale.low)
            both: list[Any] = ends + score_interval(by_items, level)
            ends, method = [min(both[::2]), max(both[1::2])], "inverted sign-flip and Tango"
        result |= {"interval": agreeing(ends, tails, level), "interval_method": method}
    result["degenerate"] = laws.has_no_width(result["interval"])
    return result


def _seen(
    kinds: Kinds,
    scale: int,
    tails: laws.Tails,
    scores: Collection[float],
    score_range: Sequence[float] | None,
    *,
    interaction: bool,
) -> Seen:
    """Return what the sign-flip test saw, for the figures that are built on it."""
    totals: Counter[int] = Counter()
    for total, _, count in kinds:
        totals[total] += count
    items, clusters = sum(size * count for _, size, count in kinds), totals.total()
    ends, gap = Scale.of(scores, score_range), max(scores) - min(scores)
    squares, net = sum(total**2 for total in totals.elements()), sum(totals.elements())
    return Seen(
        tails,
        math.sqrt(net**2 / (squares or 1)) * (1 if net > 0 else -1),
        table_of(totals, scale * items / clusters, ends.high - ends.low),
        ends,
        (ends.high - ends.low) * (2 if interaction else 1),
        items**2 / sum(size**2 * count for _, size, count in kinds),
        clusters - 1,
        ends.binary and items == clusters and all(math.isclose(abs(total) / scale, gap) for total in totals if total),
        all_equal=not gap,
    )


def _flips(total: int, size: int, count: int, kind: type) -> laws.Law:
    """Return the null distribution of flipping `count` clusters that have the same total and size."""
    flipped: laws.Array = np.arange(count + 1).astype(kind)
    return laws.Law(
        flipped * total, flipped * size, laws.normalised([laws.log_choose(count, k) for k in range(count + 1)])
    )


def _exact_tails(kinds: Kinds, exact_up_to: int, kind: type) -> laws.Tails | None:
    """Return the exact tails. A negative sum is taken as already flipped, so that only its size matters."""
    sizes: Counter[int] = Counter()
    for total, _, count in kinds:
        sizes[abs(total)] += count
    del sizes[0]
    if sizes.total() > exact_up_to and sum(sizes.elements()) > laws.WIDEST_GRID * math.gcd(*sizes):
        return None
    start = sum(total * count for total, _, count in kinds if total < 0)
    return laws.exact_tails([_flips(size, 0, count, kind) for size, count in sorted(sizes.items())], start)


def _sampled(kinds: Kinds, samples: int, seed: int, kind: type) -> list[laws.Law]:
    """Return the null distribution from the same random sign flips as the analysis drew."""
    random = laws.stream(seed, "sign_flip")
    drop: laws.Array = np.zeros(samples, kind)
    moved = np.zeros(samples, np.int64)
    for total, size, count in kinds:
        flipped = random.binomial(count, 0.5, samples)
        drop += total * flipped.astype(kind, copy=False)
        moved += size * flipped
    return laws.drawn(drop, moved)


def _bootstrap(kinds: Kinds, scale: int, level: float, replicates: int, seed: int) -> list[float]:
    """Return the percentile interval of a bootstrap over clusters."""
    random, clusters = laws.stream(seed, "bootstrap"), sum(count for *_, count in kinds)
    totals = np.array([total / scale for total, _, _ in kinds])
    sizes = np.array([size for _, size, _ in kinds])
    shares = np.array([count / clusters for *_, count in kinds])
    estimates: list[float] = []
    while left := replicates - len(estimates):
        picks = random.multinomial(clusters, shares, min(left, 1 + 500_000 // len(kinds)))
        estimates += ((picks * totals).sum(axis=1) / (picks * sizes).sum(axis=1)).tolist()
    estimates.sort()
    ends = []
    for share in ((1 - level) / 2, (1 + level) / 2):
        index, between = divmod(share * (replicates - 1), 1)
        below, above = estimates[int(index)], estimates[min(int(index) + 1, replicates - 1)]
        ends.append(below + between * (above - below))
    return ends
