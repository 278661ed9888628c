"""The registered contrasts and their supporting analyses, recomputed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

from equipoise.results.contrasts import DEFAULT_FAMILY
from equipoise.results.records import Json
from equipoise.tasks.verify import statistics
from equipoise.tasks.verify.claims import ClaimCheck, Look, decision, direction, margin_of, reaches, widened_range
from equipoise.tasks.verify.methods import METHODS, OverDraws
from equipoise.tasks.verify.quantiles import SHARES, QuantileClaimCheck, Quantiles
from equipoise.tasks.verify.statistics import Call
from equipoise.tasks.verify.statistics.calls import passes_of
from equipoise.tasks.verify.statistics.margins import Margin
from equipoise.tasks.verify.statistics.seen import Tested
from equipoise.tasks.verify.statistics.spending import limits, sequential_p
from equipoise.tasks.verify.statistics.stratified import SAMPLED
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.tasks.verify.tally import About, agrees
from equipoise.units.measure import CallMeasure, Measure

Items = Callable[[], Mapping[str, Item] | None]
MOST_SPLITS = 50


def recompute_contrasts(
    stored: Stored, tests: Sequence["Registered"], reported: Sequence[Json], items: Items, status: str
) -> list[Json]:
    """Return each test's entry. The `reported` entries say which tests sampled, and supply no unchecked figure."""
    kept: dict[str, Json] = defaultdict(dict, {entry["name"]: entry for entry in reported})
    results = {test: test.tested(kept[test.name]) for test in tests}
    entries = {test: test.entry(results[test], kept[test.name], items) for test in tests}
    ends = {test: test.final(entries[test], kept[test.name]) for test in tests}
    for test, entry in entries.items():
        family = test.family_among(tests)
        entry |= {"decision": None, "family": test.family if len(family) > 1 else entry["family"]}
        if all("p" in entries[member] for member in family):
            p = _adjusted(test, {member: entries[member]["p"] for member in family})
            entry |= {"p_adjusted": p, "significant": _significant(p, entry["alpha"], kept[test.name])}
        if test.margin:
            worst = _adjusted(test, {member: ends[member].worst for member in family})
            opposite = statistics.holm([ends[member].opposite for member in family])[family.index(test)]
            settled = reaches(worst, test.alpha) or reaches(opposite, test.alpha)
            entry |= {
                "p_worst_case": worst,
                "p_opposite": opposite,
                "decision": decision(worst, opposite, test.alpha, status),
                "more_items": None if settled else test.claim_check(test.margin).more_items(test.least_alpha(tests)),
            }
    return list(entries.values())


def _adjusted(test: "Registered", family: Mapping["Registered", float | None]) -> float | None:
    """Return Holm's p-value, or for a claim with no family the level at which all such claims pass, if lower."""
    p = statistics.holm(list(family.values()))[list(family).index(test)]
    if p is None or not test.is_joint:
        return p
    together = max((own or 1) * test.alpha / member.alpha for member, own in family.items() if member.is_joint)
    return About(min(p, together), getattr(p, "slack", 0))


def registered(stored: Stored) -> Iterator["Registered"]:
    """Yield each registered contrast's test, or with `by`, one for each seat."""
    for contrast in stored.design["contrasts"]:
        rows = stored.rows[contrast["stage"] or stored.main_stage]
        seats: Sequence[str | None] = sorted({row.stratum for row in rows}) if contrast["by"] else []
        yield from (Registered(stored, contrast, seat) for seat in seats or [None])


def registered_test(
    stored: Stored,
    contrast: Json,
    calls: Sequence[Call],
    sides: Sequence[Any],
    reported: Json | None,
    score_range: Sequence[float] | None,
) -> Tested:
    """Run a contrast's test. `sides` are the treatment's arms, the control's, and `minus`."""
    return METHODS[contrast["test"]](contrast, sides, stored.seed).test(calls, reported, score_range)


def has_failed(row: Row, measure: Measure) -> bool:
    """Return whether a unit is a model failure. For a built-in measure, any failure of the unit is one."""
    return row.outcome == "failed" if isinstance(measure, CallMeasure) else row.failed(measure.name)


def claim_calls(rows: Sequence[Row], measure: Measure) -> list[Call]:
    """Return the rows as a claim takes them: a failed call has no cost, tokens or latency."""
    calls, built_in = statistics.calls_of(rows, measure.name, measure.range), isinstance(measure, CallMeasure)
    return [
        call._replace(score=None) if built_in and row.outcome == "failed" else call
        for row, call in zip(rows, calls, strict=True)
    ]


def _settled(found: Any, reported: Any) -> Any:
    """Return the stored number once it is known to be right, so that a decision at a threshold goes the same way."""
    return reported if agrees(reported, found) else found


def _significant(p: float | None, alpha: float, reported: Json) -> bool:
    """Return whether an adjusted p-value reaches alpha."""
    return p is not None and bool(_settled(p, reported.get("p_adjusted")) <= alpha * (1 + 1e-12))


class Registered:
    """One test of a contrast, on the rows of one seat or of all."""

    def __init__(self, stored: Stored, contrast: Json, seat: str | None) -> None:
        self._stored, self._seat = stored, seat
        self.name = contrast["name"] if seat is None else f"{contrast['name']}:{seat}"
        self._stage = stored.stages[contrast["stage"] or stored.main_stage]
        self.measure = self._scored_by = stored.measure(self._stage["name"], contrast["measure"])
        self._over_draws: Json = {}
        if "over_draws" in contrast:
            self._over_draws = {"over_draws": contrast["over_draws"], "draws": stored.design["draws"]}
            self.measure = Measure(self.measure.name, (0, 1))
        self.margin = margin_of(contrast, self.measure.better)
        self._contrast: Json = contrast | {"alternative": direction(contrast, self.measure.better)}
        self._sides = [self._arms(contrast[side]) for side in ("treatment", "control")]
        self._minus = contrast["minus"] and [self._arms(contrast["minus"][side]) for side in ("treatment", "control")]
        method = OverDraws if self._over_draws else METHODS[contrast["test"]]
        self._statistic = {"statistic": contrast["statistic"]} if contrast.get("statistic") in SHARES else {}
        if self._statistic:
            method, self._contrast["claim_range"] = Quantiles, self.measure.claim_range
        self._method = method(self._contrast | self._over_draws, [*self._sides, self._minus], stored.seed)
        self.family, self.is_joint = contrast["family"] or DEFAULT_FAMILY, bool(self.margin and not contrast["family"])
        self.arms = {arm for side in self._sides + (self._minus or []) for arm in side}
        rows = [row for row in stored.rows[self._stage["name"]] if row.arm in self.arms and seat in (None, row.stratum)]
        gone = [] if contrast["by"] else stored.given_up(self._stage["name"])
        self._given_up = {name: [row for row in rows if row.stratum == name] for name in gone}
        self._rows = [row for row in rows if row.stratum not in gone]
        self._calls = self._calls_of(self._rows)
        self._sent, self._level = self._rows, contrast["level"]
        self.alpha, self.sides = contrast["alpha"], 1 + (not self.margin and contrast["alternative"] == "two-sided")
        self.looks: list[Look] = []
        self.closed: str | None = None
        """Why the test took no further look."""

    def _arms(self, names: str | list[str]) -> list[str]:
        """Return the arms on one side of the contrast, which may name a factor's levels."""
        names, factor = [names] if isinstance(names, str) else names, self._contrast["factor"]
        return (
            [arm for arm, levels in self._stored.lock["levels"].items() if levels[factor] in names] if factor else names
        )

    def _calls_of(self, rows: Sequence[Row]) -> list[Call]:
        """Return the scores of these rows, as the contrast's test takes them."""
        if self._over_draws:
            return passes_of(rows, self._scored_by)
        if self.margin:
            return claim_calls(rows, self.measure)
        return statistics.calls_of(rows, self.measure.name, self.measure.range)

    def family_among(self, tests: Sequence["Registered"]) -> list["Registered"]:
        """Return the tests that are adjusted together with this one, itself included."""
        return [test for test in tests if test.family == self.family]

    def least_alpha(self, tests: Sequence["Registered"]) -> float:
        """Return the alpha that the test is planned for."""
        return float(self.alpha if self.is_joint else self.alpha / len(self.family_among(tests)))

    def claim_check(self, margin: Margin, calls: Sequence[Call] | None = None) -> ClaimCheck:
        """Return the check of the claim on the calls so far, or on some of them."""
        failed = [has_failed(row, self.measure) for row in self._rows] if calls is None else []
        calls = self._calls if calls is None else calls
        ends = widened_range(self.measure, [call.score for call in calls])
        return (QuantileClaimCheck if self._statistic else ClaimCheck)(margin, self._method, calls, ends, failed)

    def look_at(self, look: int, reported: Json) -> None:
        """Test the waves so far, and keep to them. `reported` is the stored look, which says whether it sampled."""
        self._rows = [row for row in self._sent if self._stored.waves[row.cluster] <= look]
        self._calls = self._calls_of(self._rows)
        if self.margin:
            self.looks.append(self.claim_check(self.margin).look(reported.get("exact")))
            return
        way = {"interval_method": SAMPLED, "exact": reported.get("exact")}
        result = self._method.test(self._calls, way, self.measure.range, replicates=0)
        if "p" not in result:
            self._stored.unchecked.append("an exact p at a look, which is beyond the verifier's reach")
            result |= {"p": reported["p"], "exact": reported["exact"]}
        z = result.seen.z if result.seen else 0.0
        z = {"two-sided": abs(z), "greater": z, "less": -z}[self._contrast["alternative"]]
        self.looks.append(Look(result["p"], None, z, result["exact"], worst=result["p"]))

    def final(self, entry: Json, reported: Json) -> Look:
        """Return the deciding p-value and the opposite's. After looks they are sequential."""
        if not self.margin:
            return Look(worst=entry.get("p", reported.get("p")))
        if not self.looks:
            return self.claim_check(self.margin).look(reported.get("exact"))
        opposite = sequential_p(self._stored.look_times, [look.opposite for look in self.looks], 1)
        return Look(
            opposite=opposite, worst=sequential_p(self._stored.look_times, [look.worst for look in self.looks], 1)
        )

    def _look_level(self) -> About:
        """Return the confidence level that the last look's threshold gives."""
        threshold = limits(self._stored.look_times, (1 - self._contrast["level"]) / 2)[len(self.looks) - 1]
        return About(1 - 2 * threshold, 1e-6 * threshold)

    def _course(self) -> Json:
        """Return the sequential p-value and each look's record, under their keys in the results."""
        times = self._stored.look_times
        looks = [
            {"p": look.p, "exact": look.exact, "z": About(look.z, 1e-7), "threshold": About(self.sides * at, 1e-6 * at)}
            for look, at in zip(self.looks, limits(times, self.alpha / self.sides), strict=False)
        ]
        return {
            "p": sequential_p(times, [look.p for look in self.looks], self.sides),
            "exact": None,
            "stopping": {"look": len(looks), "reason": self.closed, "level": self._look_level(), "looks": looks},
        }

    def tested(self, reported: Json) -> Json:
        """Return the figures of the test on all of its data."""
        if self.looks:
            self._level = _settled(self._look_level(), reported.get("stopping", {}).get("level"))
        return self._test(self._calls, reported)

    def entry(self, result: Json, reported: Json, items: Items) -> Json:
        """Return the test's entry in the results, less the figures that depend on its family."""
        contrast, found = self._contrast, dict(result)
        found |= self._over_draws | self._statistic | (self._course() if self.looks else {})
        if margin := self.margin:
            check = self.claim_check(margin)
            found |= {"claim": margin.claim, "margin": margin.size}
            found |= {"claim_range": check.ends, "claim_bounds": check.bounds()}
        # Order statistics that tie give a valid interval with no width.
        if "interval" in found and not self._statistic and agrees(reported.get("interval"), found["interval"]):
            low, high = reported["interval"]
            found["degenerate"] = low is not None and low == high
        found |= {
            name: contrast[name] for name in ("test", "alternative", "alpha", "level", "family", "measure", "factor")
        }
        found |= {"meaning": contrast["meaning"]} if contrast.get("meaning") else {}
        sides = list(map(_in_any_order, self._sides, (reported.get("treatment"), reported.get("control"))))
        minus = self._minus and list(map(_in_any_order, self._minus, reported.get("minus") or (None, None)))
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
            "supporting": list(self._supporting(reported.get("supporting", []), items)),
        }

    def _test(self, calls: Sequence[Call], reported: Json) -> Json:
        """Return the figures of the contrast's claim or test on these calls."""
        if self.margin:
            return self.claim_check(self.margin, calls).figures(reported, self._level)
        return self._method.test(calls, reported, self.measure.range, level=self._level)

    def _bounds(self, estimate: float | None) -> list[float | None] | None:
        """Return the estimate with the missing scores at either end of the range, or None if there is no range."""
        if self.measure.range is None:
            return None
        if all(call.score is not None for call in self._calls):
            return [estimate, estimate]
        filled = (self._method.filled(self._calls, *self.measure.range[::side]) for side in (1, -1))
        return [self._method.estimate(calls)["estimate"] for calls in filled]

    def _split(self, kind: str, label: str, calls: Sequence[Call]) -> Json:
        parts_items = kind in ("successful", "route", "order")
        found = self._method.estimate_of_part(calls) if parts_items else self._method.estimate(calls)
        return {"kind": kind, "label": label} | {name: found[name] for name in ("estimate", "items", "units")}

    def _supporting(self, reported: Sequence[Json], items: Items) -> Iterator[Json]:
        """Yield the supporting analyses, such as those of the subsets and of each half of the run."""
        rows, calls = self._rows, self._calls
        if any(failed := [has_failed(row, self.measure) for row in rows]):
            kept = [call._replace(score=None) if gone else call for gone, call in zip(failed, calls, strict=True)]
            yield self._split("successful", "successful calls alone", kept)
        subsets = {part["label"]: part for part in reported if part["kind"] == "subset"}
        for name in _in_any_order(list(self._contrast["subsets"]), list(subsets)):
            yield self._subset(name, subsets.get(name, {}), items())
        labels: dict[str, Callable[[Row], str | None]] = {
            "seat": lambda row: row.stratum,
            "route": lambda row: row.route and ascii(row.route)[1:-1],
            "variant": lambda row: row.variant,
        }
        if self._over_draws:
            del labels["route"]
        for kind, label_of in labels.items():
            each = list(map(label_of, rows))
            distinct = sorted(label for label in set(each) if label is not None)
            for label in distinct if 2 <= len(distinct) <= MOST_SPLITS else ():
                yield self._split(kind, label, list(compress(calls, [own == label for own in each])))
        if calls and not self._over_draws:
            yield self._split("order", "first half", calls[: len(calls) // 2])
            yield self._split("order", "second half", calls[len(calls) // 2 :])
        for seat, own in self._given_up.items():
            yield self._split("given-up seat", seat, self._calls_of(own))

    def _subset(self, name: str, reported: Json, items: Mapping[str, Item] | None) -> Json:
        """Return the supporting analysis of one registered subset of the items."""
        if items is None:
            return {"kind": "subset", "label": name}
        members = set(items)
        for field, values in self._contrast["subsets"][name].items():
            wanted = [str(value).casefold() for value in (values if isinstance(values, list) else [values])]
            members = {item for item in members if str(items[item].fields.get(field)).casefold() in wanted}
        calls = [call for call in self._calls if call.item in members]
        return self._split("subset", name, calls) | self.among(members, reported)

    def among(self, members: set[str], reported: Json) -> Json:
        """Return the test's figures on some of the items."""
        calls = [call for call in self._calls if call.item in members]
        # A subset's entry does not say whether its p was sampled, so any of the documented ways will do.
        tried = []
        for way in self._method.ways:
            found = self._test(calls, reported | way)
            tried.append(
                {figure: found[figure] for figure in ("estimate", "items", "p", "interval", "interval_method")}
            )
            if all(agrees(reported.get(figure), value) for figure, value in tried[-1].items()):
                return tried[-1]
        return tried[0]


def _in_any_order(names: list[str], reported: Any) -> list[str]:
    """Return the stored order if its names are the same, since the lock keeps no table's order."""
    return reported if isinstance(reported, list) and Counter(reported) == Counter(names) else names
