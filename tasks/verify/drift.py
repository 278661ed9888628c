"""Recomputes the drift alarm, from this run's rows and from the scores that the earlier runs stored."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from equipoise.results.records import RULEBOOK, Json
from equipoise.tasks.verify.queries import Queries
from equipoise.tasks.verify.statistics.calls import capped
from equipoise.tasks.verify.statistics.drift import chance_of_so_low, running_evidence
from equipoise.tasks.verify.stored import Row, Stored, compact, digest
from equipoise.tasks.verify.tally import About

Scores = Mapping[str, float]


def recompute_drift(stored: Stored, results: Json, served: Sequence[Json], queries: Queries) -> Json:
    """Return the run's `drift`. An earlier run's scores are held to their digest, and its own check recomputes them."""
    monitor, reused = stored.design["monitor"], queries.reused_units()
    measure = stored.measure(stored.main_stage, monitor["measure"])
    arms: dict[tuple[str | None, str], list[Row]] = defaultdict(list)
    scores = {}
    for seat, rows in stored.by_seat(stored.main_stage).items():
        for row in sorted(rows, key=lambda row: row.unit):
            arms[seat, row.arm].append(row)
            if row.unit not in reused and (score := capped(row.measure(measure.name), measure.range)) is not None:
                scores[row.unit] = float(score)
    _read(stored, results["drift"]["scores"])
    previous = _previous(stored, results, queries)
    runs: list[Json] = [results | {"scores": scores}]
    link = previous
    while link:
        past = _read(stored, link)
        runs.insert(0, past | {"scores": _read(stored, past["drift"]["scores"])})
        link = past["drift"]["previous"]
    threshold, sign = len(arms) / monitor["alpha"], 1 if measure.better == "higher" else -1
    entries = [_arm(place, arms[place], runs, reused, monitor["baseline"], sign, threshold) for place in sorted(arms)]
    baseline = [past for past in runs[:-1] if any(past["run"] in entry["baseline_runs"] for entry in entries)]
    return {
        "alarm": any(entry["alarm"] for entry in entries),
        "measure": measure.name,
        "baseline_size": monitor["baseline"],
        "threshold": threshold,
        "arms": entries,
        "served": list(_served([call for past in baseline for call in past["served"]], served)),
        "scores": digest(compact(scores).encode()),
        "previous": previous,
    }


def _read(stored: Stored, name: str) -> Any:
    """Return the JSON that is stored under a digest, and raise ValueError if it was altered."""
    content = stored.blob(name)
    if digest(content) != name:
        raise ValueError(f"the stored scores or results {name[:12]} were altered")
    return json.loads(content)


def _previous(stored: Stored, results: Json, queries: Queries) -> str | None:
    """Return the digest of the results that this run must follow. An exported run has only its own word for that."""
    earlier = queries.runs_before()
    if not earlier and results["run"] > 1 and not stored.lock["amendment"]:
        stored.unchecked.append("which runs came before this one, since this ledger does not hold them")
        return str(results["drift"]["previous"]) if results["drift"]["previous"] else None
    amended = stored.lock["amendment"]
    for lock, events in earlier:
        if amended or "accepted" in events or lock.get("rulebook") != RULEBOOK:
            return None
        if "finished" in events:
            return str(events["finished"]["results"])
        amended = lock["amendment"]
    return None


def _served(before: Sequence[Json], now: Sequence[Json]) -> Iterator[Json]:
    """Yield, for each seat, the models and fingerprints that the provider reported before and now."""

    def names(calls: Sequence[Json], seat: str) -> list[str]:
        own = {f"{call['model'] or ''} {call['fingerprint'] or ''}".strip() for call in calls if call["seat"] == seat}
        return sorted(filter(None, own))

    for seat in sorted({call["seat"] for call in (*before, *now)}):
        old, new = names(before, seat), names(now, seat)
        yield {"seat": seat, "before": old, "now": new, "changed": bool(old) and not set(new) <= set(old)}


def _mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None


def _arm(
    place: tuple[str | None, str],
    rows: Sequence[Row],
    runs: Sequence[Json],
    reused: set[str],
    size: int,
    sign: int,
    threshold: float,
) -> Json:
    """Return one arm's entry. `runs` has the results and scores of each run since the baseline began."""
    own = [(run, entry) for run in runs for entry in run["drift"]["arms"] if (entry["seat"], entry["arm"]) == place]
    *earlier, (this, _) = own
    used = [(run, entry) for run, entry in earlier if entry["role"] != "left-out"]
    sent = [row.unit for row in rows if row.outcome != "skipped"]
    now = {unit: this["scores"][unit] for unit in sent if unit in this["scores"]}
    role, tenths = ("baseline", 9) if len(used) < size else ("compared", 5)
    role = role if now and 10 * len(now) >= tenths * len(sent) else "left-out"
    baseline = [run for run, _ in used[:size]] + ([this] if role == "baseline" else [])
    had = {row.unit: [run["scores"][row.unit] for run in baseline if row.unit in run["scores"]] for row in rows}
    usual = {unit: sum(its) / len(its) for unit, its in had.items() if its and (unit in now or role == "left-out")}
    copies = sum(unit in reused for unit in sent)
    lost = len(sent) - copies - len(now)
    found: Json = {"arm": place[1], "seat": place[0], "role": role, "baseline_runs": [run["run"] for run in baseline]}
    found["baseline"] = _mean(list(usual.values()))
    found["now"] = None if role == "left-out" else _mean([now[unit] for unit in usual])
    found |= {"units": len(sent), "lost": lost, "reused": copies, "outage": 10 * lost > len(sent), "p": None}
    standing = earlier[-1][1] if earlier else {"evidence": 1.0, "alarm": False, "since": None, "fall": None}
    found |= {key: standing[key] for key in ("evidence", "alarm", "since", "fall")}
    if role != "compared" or found["alarm"]:
        return found
    found["p"] = About(_p(rows, [run["scores"] for run, _ in (*used, own[-1])], sign))
    tested = [*used[size:], own[-1]]
    # Near 1, the last digit of p moves its z a long way, so the evidence is taken from the p that was just checked.
    found["evidence"], began = running_evidence([entry["p"] or 1 for _, entry in tested])
    if found["evidence"] >= threshold and usual:
        start = tested[began][0]
        fall = {"raised": this["run"], "since_at": start["seal"]["at"], "before": found["baseline"]}
        fall |= {"after": found["now"], **_moved(rows, usual, now, sign)}
        found |= {"alarm": True, "since": start["run"], "fall": fall}
    return found


def _p(rows: Sequence[Row], runs: Sequence[Scores], sign: int) -> float:
    """Return the p-value of a fall in the last of these runs."""
    several_items = any(row.item != rows[0].item for row in rows)
    clusters = defaultdict(list)
    for row in rows:
        scores = [sign * run[row.unit] if row.unit in run else None for run in runs]
        clusters[row.cluster if several_items else row.unit].append(scores)
    return chance_of_so_low(clusters.values())


def _moved(rows: Sequence[Row], usual: Scores, now: Scores, sign: int) -> Json:
    """Return how many items got worse and better, and the worse ones, largest fall first."""
    gains = defaultdict(list)
    for row in rows:
        if row.unit in usual:
            gains[row.item].append(sign * (now[row.unit] - usual[row.unit]))
    ranked = sorted((round(math.fsum(own) / len(own), 9), len(item), item) for item, own in gains.items())
    worse = [item for gain, _, item in ranked if gain < 0]
    return {"worse": len(worse), "better": sum(gain > 0 for gain, _, _ in ranked), "items": worse[:1000]}
