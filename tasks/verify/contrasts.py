"""The registered contrasts and their supporting analyses, recomputed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, count
from statistics import NormalDist
from typing import Any, NamedTuple

from equipoise.records import Json
from equipoise.tasks.verify import statistics
from equipoise.tasks.verify.claims import at_the_margin, bounds_to_clear, decision, direction, margin_of
from equipoise.tasks.verify.statistics import Call
from equipoise.tasks.verify.statistics.least_squares import within_items
from equipoise.tasks.verify.statistics.margins import Margin
from equipoise.tasks.verify.statistics.seen import Tested
from equipoise.tasks.verify.statistics.spending import limits, sequential_p
from equipoise.tasks.verify.statistics.stratified import SAMPLED
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.tasks.verify.tally import About, agrees

Items = Callable[[], Mapping[str, Item] | None]
MOST_SPLITS = 50


class Look(NamedTuple):
    p: float | None
    opposite: float | None
    z: float
    exact: bool | None
    cleared: bool
    """Missing units could not undo its claim."""


def recompute_contrasts(
    stored: Stored, tests: Sequence["Registered"], claims: Sequence[Json], items: Items, status: str
) -> list[Json]:
    """`claims` are the stored entries. They say which tests sampled, and are never taken for a figure unchecked."""
    claimed: dict[str, Json] = defaultdict(dict, {claim["name"]: claim for claim in claims})
    results = {test: test.tested(claimed[test.name]) for test in tests}
    entries = {test: test.entry(results[test], claimed[test.name], items) for test in tests}
    opposite = {test: test.opposite(results[test]) for test in tests}
    for test, entry in entries.items():
        family, claim, result = test.family_among(tests), claimed[test.name], results[test]
        if all("p" in entries[one] for one in family):
            p = statistics.holm([entries[one]["p"] for one in family])[family.index(test)]
            entry |= {"p_adjusted": p, "significant": _significant(p, entry["alpha"], claim)}
        if "decision" in claim:  # The first release stored none.
            entry["decision"] = None
        if test.margin:
            entry["p_opposite"] = statistics.holm([opposite[one] for one in family])[family.index(test)]
            entry |= decision(test.margin, entry, result, len(family), status) | {"detectable": None}
        elif test.looks:
            entry["detectable"] = None
        elif "least_p" in entry and stored.rulebook.exact_detectable:
            entry["detectable"] = statistics.detectable(result, entry["alpha"] / len(family), entry["alternative"])
        elif "least_p" in entry:
            entry["detectable"] = _normal_detectable(stored, entry, len(family), claim)
    return list(entries.values())


def registered(stored: Stored) -> Iterator["Registered"]:
    for contrast in stored.design["contrasts"]:
        rows = stored.rows[contrast["stage"] or stored.main_stage]
        seats: Sequence[str | None] = sorted({row.stratum for row in rows}) if contrast["by"] else []
        yield from (Registered(stored, contrast, seat) for seat in seats or [None])


def registered_test(
    stored: Stored,
    contrast: Json,
    calls: Sequence[Call],
    sides: Sequence[Any],
    claim: Json | None,
    score_range: Sequence[float] | None,
) -> Tested:
    """A contrast's test under the run's rulebook. `sides` are the treatment's arms, the control's, and `minus`."""
    treatment, control, minus = sides
    contrast, assume = {**stored.rulebook.contrast_defaults, **contrast}, not stored.rulebook.checks_assumptions
    options = {name: contrast[name] for name in ("alternative", "level", "samples")}
    options |= {"seed": stored.seed, "claimed": claim, "score_range": score_range}
    if contrast["test"] == "stratified_permutation":
        options |= {"strata": contrast["strata"], "assume_shift": assume}
        return statistics.stratified_permutation(calls, treatment, control, **options)
    options |= {name: contrast[name] for name in ("exact_up_to", "replicates", "interval") if name in contrast}
    return statistics.sign_flip(calls, treatment, control, minus=minus, assume_symmetry=assume, **options)


def _settled(found: Any, claimed: Any) -> Any:
    """For a decision at a threshold: the stored number, once it is known to be right."""
    return claimed if agrees(claimed, found) else found


def _significant(p: float | None, alpha: float, claim: Json) -> bool:
    return p is not None and bool(_settled(p, claim.get("p_adjusted")) <= alpha * (1 + 1e-12))


def _normal_detectable(stored: Stored, entry: Json, family: int, claim: Json) -> float | None:
    error = entry["standard_error"] and _settled(entry["standard_error"], claim.get("standard_error"))
    alpha = entry["alpha"] / family
    if error is None or _settled(entry["least_p"], claim.get("least_p")) > alpha:
        return None
    alpha /= 2 if entry["alternative"] == "two-sided" else 1
    if error:
        return About((NormalDist().inv_cdf(1 - alpha) + NormalDist().inv_cdf(0.8)) * error)
    if (ends := stored.measure(entry["stage"], entry["measure"]).range) is None:
        return None
    low, high = ends
    fewest = next(moved for moved in count(1) if 2.0**-moved <= alpha)
    among = entry["clusters"] if entry["test"] == "sign_flip" else entry["units"] / 2
    return About((high - low) * min(1, fewest / among))


class Registered:
    """One test of a contrast, on the rows of one seat or of all."""

    def __init__(self, stored: Stored, contrast: Json, seat: str | None) -> None:
        self._stored, self._seat = stored, seat
        self.name = contrast["name"] if seat is None else f"{contrast['name']}:{seat}"
        self._stage = stored.stages[contrast["stage"] or stored.main_stage]
        self.measure = stored.measure(self._stage["name"], contrast["measure"])
        self.margin = margin_of(contrast, self.measure.better)
        self._contrast: Json = contrast | {"alternative": direction(contrast, self.measure.better)}
        self._sides = [self._arms(contrast[side]) for side in ("treatment", "control")]
        self._minus = contrast["minus"] and [self._arms(contrast["minus"][side]) for side in ("treatment", "control")]
        self._strata = contrast["strata"] if contrast["test"] == "stratified_permutation" else None
        self.arms = {arm for side in self._sides + (self._minus or []) for arm in side}
        rows = [row for row in stored.rows[self._stage["name"]] if row.arm in self.arms and seat in (None, row.stratum)]
        gone = [] if contrast["by"] else stored.given_up(self._stage["name"])
        self._given_up = {name: [row for row in rows if row.stratum == name] for name in gone}
        self._rows = [row for row in rows if row.stratum not in gone]
        self._calls = statistics.calls_of(self._rows, contrast["measure"])
        self._sent, self._level = self._rows, contrast["level"]
        self.alpha, self.sides = contrast["alpha"], 1 + (not self.margin and contrast["alternative"] == "two-sided")
        self.looks: list[Look] = []
        self.closed: str | None = None
        """Why it took no further look."""

    def _arms(self, names: str | list[str]) -> list[str]:
        names, factor = [names] if isinstance(names, str) else names, self._contrast["factor"]
        return (
            [arm for arm, levels in self._stored.lock["levels"].items() if levels[factor] in names] if factor else names
        )

    def family_among(self, tests: Sequence["Registered"]) -> list["Registered"]:
        name = self._contrast["family"]
        return [one for one in tests if one is self or (name and one._contrast["family"] == name)]

    def look_at(self, look: int, claim: Json) -> None:
        """Test the waves so far, and keep to them. `claim` is the stored look, which says whether it sampled."""
        self._rows = [row for row in self._sent if self._stored.waves[row.cluster] <= look]
        self._calls = statistics.calls_of(self._rows, self.measure.name)
        result = self._test(self._calls, {"interval_method": SAMPLED, "exact": claim.get("exact")}, replicates=0)
        if "p" not in result:
            self._stored.unchecked.append("an exact p at a look, which is beyond the verifier's reach")
            result |= {"p": claim["p"], "exact": claim["exact"]}
        if margin := self.margin:
            exact, cleared = None if margin.size else result["exact"], margin.cleared_by(self.bounds_to_clear(margin))
            self.looks.append(Look(*margin.test(result), exact, cleared))
        else:
            z = result.seen.z if result.seen else 0.0
            z = {"two-sided": abs(z), "greater": z, "less": -z}[self._contrast["alternative"]]
            self.looks.append(Look(result["p"], None, z, result["exact"], cleared=True))

    def opposite(self, result: Tested) -> float | None:
        if self.looks:
            return sequential_p(self._stored.look_times, [look.opposite for look in self.looks], 1)
        return self.margin.test(result)[1] if self.margin else None

    def _look_level(self) -> About:
        threshold = limits(self._stored.look_times, (1 - self._contrast["level"]) / 2)[len(self.looks) - 1]
        return About(1 - 2 * threshold, 1e-6 * threshold)

    def _course(self) -> Json:
        times = self._stored.look_times
        looks = [
            {"p": one.p, "exact": one.exact, "z": About(one.z, 1e-7), "threshold": About(self.sides * at, 1e-6 * at)}
            for one, at in zip(self.looks, limits(times, self.alpha / self.sides), strict=False)
        ]
        return {
            "p": sequential_p(times, [look.p for look in self.looks], self.sides),
            "exact": None,
            "stopping": {"look": len(looks), "reason": self.closed, "level": self._look_level(), "looks": looks},
        }

    def tested(self, claim: Json) -> Tested:
        if self.looks:
            self._level = _settled(self._look_level(), claim.get("stopping", {}).get("level"))
        return self._test(self._calls, claim)

    def bounds_to_clear(self, margin: Margin) -> list[float | None]:
        options = {"score_range": self.measure.range, "minus": self._minus, "strata": self._strata}
        failed = [row.failed(self.measure.name) for row in self._rows]
        return bounds_to_clear(margin, self._calls, failed, self._sides, **options)

    def entry(self, result: Tested, claim: Json, items: Items) -> Json:
        contrast, found = self._contrast, at_the_margin(self.margin, result, self._level)
        found |= self._course() if self.looks else {}
        if margin := self.margin:
            found |= {"claim": margin.claim, "margin": margin.size, "claim_bounds": self.bounds_to_clear(margin)}
        if "interval" in found and agrees(claim.get("interval"), found["interval"]):
            low, high = claim["interval"]
            found["degenerate"] = low is not None and low == high
        found |= {
            name: contrast[name] for name in ("test", "alternative", "alpha", "level", "family", "measure", "factor")
        }
        sides = list(map(_in_any_order, self._sides, (claim.get("treatment"), claim.get("control"))))
        minus = self._minus and list(map(_in_any_order, self._minus, claim.get("minus") or (None, None)))
        return found | {
            "name": self.name,
            "seat": self._seat,
            "contrast": contrast["name"],
            "stage": self._stage["name"],
            "better": self.measure.better,
            "treatment": sides[0],
            "control": sides[1],
            "minus": minus,
            "bounds": self._bounds(found["estimate"]),
            "supporting": list(self._supporting(claim.get("supporting", []), items)),
        }

    def _test(self, calls: Sequence[Call], claim: Json, **changes: Any) -> Tested:
        sides, contrast = [*self._sides, self._minus], self._contrast | {"level": self._level, **changes}
        return registered_test(self._stored, contrast, calls, sides, claim, self.measure.range)

    def _bounds(self, estimate: float | None) -> list[float | None] | None:
        if self.measure.range is None:
            return None
        if all(call.score is not None for call in self._calls):
            return [estimate, estimate]
        options: Json = {"score_range": self.measure.range, "minus": self._minus, "strata": self._strata}
        return statistics.attrition_bounds(self._calls, *self._sides, **options)

    def _split(self, kind: str, label: str, calls: Sequence[Call]) -> Json:
        treatment, control = self._sides
        if (
            kind in ("successful", "route", "order")
            and self._strata is None
            and self._stored.rulebook.splits_within_items
        ):
            found = within_items(calls, treatment, control, self._minus)
        else:
            found = statistics.estimate(calls, treatment, control, minus=self._minus, strata=self._strata)
        return {"kind": kind, "label": label} | {name: found[name] for name in ("estimate", "items", "units")}

    def _supporting(self, claims: Sequence[Json], items: Items) -> Iterator[Json]:
        rows, calls = self._rows, self._calls
        if any(failed := [row.failed(self.measure.name) for row in rows]):
            kept = [call._replace(score=None) if gone else call for gone, call in zip(failed, calls, strict=True)]
            yield self._split("successful", "successful calls alone", kept)
        subsets = {claim["label"]: claim for claim in claims if claim["kind"] == "subset"}
        for name in _in_any_order(list(self._contrast["subsets"]), list(subsets)):
            yield self._subset(name, subsets.get(name, {}), items())
        labels: dict[str, Callable[[Row], str | None]] = {
            "seat": lambda row: row.stratum,
            "route": lambda row: row.route and ascii(row.route)[1:-1],
            "variant": lambda row: row.variant,
        }
        for kind, label_of in labels.items():
            each = list(map(label_of, rows))
            distinct = sorted(label for label in set(each) if label is not None)
            for label in distinct if 2 <= len(distinct) <= MOST_SPLITS else ():
                yield self._split(kind, label, list(compress(calls, [one == label for one in each])))
        if calls:
            yield self._split("order", "first half", calls[: len(calls) // 2])
            yield self._split("order", "second half", calls[len(calls) // 2 :])
        for seat, own in self._given_up.items():
            yield self._split("given-up seat", seat, statistics.calls_of(own, self.measure.name))

    def _subset(self, name: str, claim: Json, items: Mapping[str, Item] | None) -> Json:
        if items is None:
            return {"kind": "subset", "label": name}
        members = set(items)
        for field, values in self._contrast["subsets"][name].items():
            wanted = [str(one).casefold() for one in (values if isinstance(values, list) else [values])]
            members = {item for item in members if str(items[item].fields.get(field)).casefold() in wanted}
        calls = [call for call in self._calls if call.item in members]
        return self._split("subset", name, calls) | self.among(members, claim)

    def among(self, members: set[str], claim: Json) -> Json:
        """The test on some of the items."""
        calls = [call for call in self._calls if call.item in members]
        # A subset's entry does not say whether its test sampled, so any of the documented ways will do.
        ways: list[Json] = [{}, {"interval_method": SAMPLED}, {"interval_method": SAMPLED, "exact": False}]
        tried = []
        for way in ways if self._strata is not None else ways[:1]:
            found = at_the_margin(self.margin, self._test(calls, claim | way), self._level)
            tried.append({figure: found[figure] for figure in ("estimate", "items", "p", "interval")})
            if all(agrees(claim.get(figure), value) for figure, value in tried[-1].items()):
                return tried[-1]
        return tried[0]


def _in_any_order(names: list[str], claimed: Any) -> list[str]:
    """The lock keeps no table's order, so the stored order stands if the names are the same."""
    return claimed if isinstance(claimed, list) and Counter(claimed) == Counter(names) else names
