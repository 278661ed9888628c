"""Compares a run with the earlier runs of its design, for `[monitor]`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import fsum, nan
from typing import Literal, NamedTuple

import numpy as np

from equipoise.design.study import Study
from equipoise.io.files import canonical, sha256
from equipoise.ledger import events
from equipoise.ledger.reuse import reused_units
from equipoise.ledger.run import Run, list_runs
from equipoise.results.drift import ArmDrift, Drift, Fall, ServedChange
from equipoise.results.drift_wording import alarm_lines, drift_cautions, quiet_line
from equipoise.results.records import RULEBOOK, Results
from equipoise.results.scales import scale_of
from equipoise.results.wording import NO_CONTRAST
from equipoise.spec.monitor import Monitor
from equipoise.tasks.analysis.frames import graded, rows_by_seat
from equipoise.tasks.analysis.reused import models_by_seat
from equipoise.tasks.stats.drift import Floats, evidence_of, fall_p
from equipoise.units.rows import Outcome, Row, Rows

OUTAGE_SHARE, MOST_ITEMS = 0.1, 1000
NEW_FOR_BASELINE, NEW_FOR_COMPARISON = 0.9, 0.5
"""The shares of an arm's units that must have a new score."""


class Seen(NamedTuple):
    """One run of one arm, with a score or NaN for each of the arm's units."""

    run: int
    at: str
    scores: Floats
    entry: ArmDrift


def with_drift(study: Study, run: Run, rows: Rows, results: Results) -> Results:
    """Return a registered run's results with the monitor's verdict, and store the scores that later runs need."""
    monitor, stage = study.spec.monitor, study.stage()
    if monitor is None or run.kind != "run":
        return results
    measure, reused = study.measure(stage, monitor.measure), reused_units(run)
    arms: dict[tuple[str | None, str], list[Row]] = defaultdict(list)
    for seat, members in rows_by_seat(study, graded(study.stages, rows)[stage.name]).items():
        for row in sorted(members, key=lambda row: row.unit):
            arms[seat, row.arm].append(row)
    values = {row.unit: measure.of(row) for members in arms.values() for row in members if row.unit not in reused}
    scores = {unit: value for unit, value in values.items() if value is not None}
    content, previous = canonical(scores).encode(), _previous(run)
    run.ledger.store({sha256(content): content})

    earlier = _chain(run, previous)
    seen: dict[tuple[str | None, str], list[Seen]] = defaultdict(list)
    for past in earlier:
        then = json.loads(run.ledger.blob(past["drift"]["scores"]))
        for entry in past["drift"]["arms"]:
            place = entry["seat"], entry["arm"]
            seen[place].append(Seen(*_when(past), _vector(arms.get(place, ()), then), entry))
    watch = _Watch(monitor, 1 if measure.better == "higher" else -1, len(arms) / monitor.alpha, *_when(results))
    entries = [watch.arm(place[0], arms[place], scores, reused, seen[place]) for place in sorted(arms)]
    drift: Drift = {
        "alarm": any(entry["alarm"] for entry in entries),
        "measure": measure.name,
        "baseline_size": monitor.baseline,
        "threshold": watch.threshold,
        "arms": entries,
        "served": list(_served(earlier, results, entries)),
        "scores": sha256(content),
        "previous": previous,
    }
    return _told(results, drift)


def _told(results: Results, drift: Drift) -> Results:
    """Return the results with the drift in their headline and cautions. An alarm stands first."""
    scale = scale_of(results, drift["measure"])
    lines = [line for line in results["headline"].split("\n") if line != NO_CONTRAST]
    alarm = list(alarm_lines(drift, scale, results["run"]))
    headline = "\n".join([*alarm, *lines] if alarm else [*lines, quiet_line(drift, scale)])
    return results | {"drift": drift, "headline": headline, "flags": [*drift_cautions(drift), *results["flags"]]}


def _previous(run: Run) -> str | None:
    """Return the digest of the results of the last finished run, unless a new baseline has started since."""
    later = run
    for earlier in reversed(list_runs(run.ledger, run.study)):
        if earlier.number >= run.number:
            continue
        if later.lock["amendment"] or earlier.last(events.Accepted) or earlier.lock.get("rulebook") != RULEBOOK:
            break
        if finished := earlier.last(events.Finished):
            return finished["results"]
        later = earlier
    return None


def _chain(run: Run, digest: str | None) -> list[Results]:
    """Return the results of the runs since the baseline started, oldest first."""
    chain: list[Results] = []
    while digest:
        whole: Results = json.loads(run.ledger.blob(digest))
        chain.append({"run": whole["run"], "seal": whole["seal"], "served": whole["served"], "drift": whole["drift"]})
        digest = whole["drift"]["previous"]
    return chain[::-1]


def _when(results: Results) -> tuple[int, str]:
    """Return a run's number, and the time at which it was sealed."""
    number, seal = results["run"], results["seal"]
    assert number is not None and seal is not None
    return number, seal["at"]


def _vector(rows: Sequence[Row], scores: Mapping[str, float]) -> Floats:
    """Return each row's score, or NaN where it has none."""
    return np.array([scores.get(row.unit, nan) for row in rows])


def _served(earlier: Sequence[Results], results: Results, arms: Sequence[ArmDrift]) -> Iterator[ServedChange]:
    """Yield, for each seat, the models and fingerprints that the provider reported in the baseline and now."""
    baseline = {number for arm in arms for number in arm["baseline_runs"]}
    calls = (call for past in earlier if past["run"] in baseline for call in past["served"])
    then, served_now = models_by_seat(calls), models_by_seat(results["served"])
    for seat in sorted(then.keys() | served_now.keys()):
        before, now = (models.get(seat, set()) - {""} for models in (then, served_now))
        yield {"seat": seat, "before": sorted(before), "now": sorted(now), "changed": bool(before and now - before)}


class _Watch(NamedTuple):
    """The monitor at one run. `sign` makes a higher score the better one."""

    monitor: Monitor
    sign: int
    threshold: float
    run: int
    at: str

    def arm(
        self, seat: str | None, rows: Sequence[Row], scores: Mapping[str, float], reused: set[str], seen: Sequence[Seen]
    ) -> ArmDrift:
        """Return how an arm's rows stand against its earlier runs."""
        now, sent = _vector(rows, scores), [row.unit for row in rows if row.outcome is not Outcome.SKIPPED]
        new, copies = int((~np.isnan(now)).sum()), len(reused.intersection(sent))
        used = [past for past in seen if past.entry["role"] != "left-out"]
        first = used[: self.monitor.baseline]
        role: Literal["baseline", "compared", "left-out"] = "compared"
        if len(first) < self.monitor.baseline:
            role = "baseline"
        if not new or new / len(sent) < (NEW_FOR_BASELINE if role == "baseline" else NEW_FOR_COMPARISON):
            role = "left-out"
        joins = role == "baseline"
        usual = _unit_means([past.scores for past in first] + [now] * joins, len(rows))
        shown = ~np.isnan(usual) & (role == "left-out" or ~np.isnan(now))
        last, lost = seen[-1].entry if seen else None, len(sent) - new - copies
        entry: ArmDrift = {
            "arm": rows[0].arm,
            "seat": seat,
            "role": role,
            "baseline_runs": [past.run for past in first] + [self.run] * joins,
            "baseline": _mean(usual[shown]),
            "now": None if role == "left-out" else _mean(now[shown]),
            "units": len(sent),
            "lost": lost,
            "reused": copies,
            "outage": lost > OUTAGE_SHARE * len(sent),
            "p": None,
            "evidence": last["evidence"] if last else 1.0,
            "alarm": bool(last and last["alarm"]),
            "since": last["since"] if last else None,
            "fall": last["fall"] if last else None,
        }
        if role == "compared" and not entry["alarm"]:
            self._test(entry, rows, [*used, Seen(self.run, self.at, now, entry)], now - usual)
        return entry

    def _test(self, entry: ArmDrift, rows: Sequence[Row], runs: Sequence[Seen], changes: Floats) -> None:
        """Add the last run's p-value to the entry's evidence, and raise the alarm if that is enough."""
        one_item = len({row.item for row in rows}) == 1  # Then its calls are the sample.
        clusters = np.unique([row.unit if one_item else row.cluster for row in rows], return_inverse=True)[1]
        scores = self.sign * np.array([past.scores for past in runs])
        entry["p"] = fall_p(scores[:-1], scores[-1], clusters)
        entry["evidence"], began = evidence_of([past.entry["p"] or 1 for past in runs[self.monitor.baseline :]])
        before, after = entry["baseline"], entry["now"]
        if entry["evidence"] < self.threshold or before is None or after is None:
            return
        by_item = defaultdict(list)
        for row, change in zip(rows, (self.sign * changes).tolist(), strict=True):
            if not np.isnan(change):
                by_item[row.item].append(change)
        moved = {item: round(fsum(own) / len(own), 9) for item, own in by_item.items()}
        worse = sorted((item for item in moved if moved[item] < 0), key=lambda item: (moved[item], len(item), item))
        start = runs[self.monitor.baseline + began]
        fall: Fall = {
            "raised": self.run,
            "since_at": start.at,
            "before": before,
            "after": after,
            "worse": len(worse),
            "better": sum(change > 0 for change in moved.values()),
            "items": worse[:MOST_ITEMS],
        }
        entry["alarm"], entry["since"], entry["fall"] = True, start.run, fall


def _unit_means(runs: Sequence[Floats], units: int) -> Floats:
    """Return each unit's mean over the runs in which it has a score, or NaN if there is none."""
    scores = np.array(runs).reshape(len(runs), units)
    counts = (~np.isnan(scores)).sum(axis=0)
    return np.where(counts > 0, np.nansum(scores, axis=0) / np.maximum(counts, 1), nan)


def _mean(values: Floats) -> float | None:
    return fsum(values) / len(values) if len(values) else None
