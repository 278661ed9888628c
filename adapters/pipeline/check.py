"""The pipeline's scores, gate verdicts and figures, worked out again from docs/reference/adapters/pipeline.md."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import comb
from typing import Any

from equipoise.scoring.reading.choices import read_choice
from equipoise.tasks.verify.check import Expected, IndependentCheck, read_by_score, read_text
from equipoise.tasks.verify.stored import Row, Stored
from equipoise.units.messages import Reply

FATES = ("passed", "passed_remade", "rejected_twice", "not_made", "harness_error", "pending")
GATE_DEFAULTS = {"run_lines": 20, "run_share": 0.15, "covered_share": 0.35, "covering_run": 5, "similarity": 0.9}
Place = tuple[str, str, int]


def read(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    """Return what a reply in any of the pipeline's stages should have given."""
    if row.stage in ("make", "remake"):
        return read_text(reply)
    if row.stage != "choose":
        return read_by_score(stored, row, reply)
    menu = row.data["menu"]
    letters = [chr(ord("A") + at) for at in range(len(menu))]
    letter = read_choice(reply.text, letters)
    answer = letter or read_choice(reply.text, menu)
    if answer is None:
        return Expected(failed=True)
    pick = menu[letters.index(answer.value)] if letter else answer.value
    return Expected(float(pick == _origin(stored, row.item)), {"answer": pick})


def compute(stored: Stored, row: Row) -> Expected | None:
    """Return what the built-in gate should have found, or None if the gate is the user's own code."""
    if stored.options["gate"] is not None:
        return None  # The verifier runs none of the user's code.
    return Expected(fields=_verdict(stored, row, GATE_DEFAULTS | _gate_of(stored, row.arm)))


def _verdict(stored: Stored, row: Row, settings: dict[str, Any]) -> dict[str, Any]:
    """Recompute the built-in gate's measures of copying, and whether it rejects the product."""
    texts = str(stored.items[row.item].fields[stored.options["source"]]), row.data["product"]
    source, product = ([line.split() for line in text.split("\n") if line.strip()] for text in texts)
    longest, covered = 0, set[int]()
    for shift in range(-len(source), len(product)):
        run = 0
        for at in range(max(0, -shift), min(len(source), len(product) - shift)):
            run = run + 1 if source[at] == product[at + shift] else 0
            longest = max(longest, run)
            if run >= settings["covering_run"]:
                covered.update(range(at + 1 - settings["covering_run"], at + 1))
    tokens = [re.findall(r"\w+|\S", text) for text in texts]
    width = min(3, len(tokens[0]))
    ours, theirs = (Counter(tuple(words[at : at + width]) for at in range(len(words) - width + 1)) for words in tokens)
    measures = {
        "run_lines": longest,
        "run_share": longest / len(source),
        "covered_share": len(covered) / len(source),
        "similarity": sum(min(count, theirs[triple]) for triple, count in ours.items()) / ours.total(),
    }
    rejected = settings["enabled"] and any(value >= settings[name] for name, value in measures.items())
    kept = {name: measures[name] for name in ("covered_share", "similarity")}
    return {"rejected": rejected, "longest_run": longest, **kept}


def _gate_of(stored: Stored, arm: str) -> dict[str, Any]:
    """Return an arm's settings for the gate."""
    levels = sorted(stored.lock["levels"].get(arm, {}).items())
    parts = [stored.design["factors"][factor][level] for factor, level in levels] or [stored.design["arms"][arm]]
    return dict([part["gate"] for part in parts if "gate" in part][-1])


def _origin(stored: Stored, item: str) -> str:
    """Return an item's origin, with single spaces."""
    return " ".join(str(stored.items[item].fields[stored.options["origin"]]).split())


def _by_place(stored: Stored, stage: str) -> dict[Place, Row]:
    """Return a stage's rows by item, arm and draw."""
    return {(row.item, row.arm, row.draw): row for row in stored.rows.get(stage, ())}


def _fates(stored: Stored) -> dict[Place, str]:
    """Return what became of each product, such as "passed" or "rejected_twice"."""
    make, gate, remake, regate = (_by_place(stored, stage) for stage in ("make", "gate", "remake", "regate"))
    fates = {}
    for place in make:
        again = gate[place].usable and gate[place].fields["rejected"]
        made, verdict = (remake[place], regate[place]) if again else (make[place], gate[place])
        if "harness_error" in (made.outcome, verdict.outcome):
            fates[place] = "harness_error"
        elif not verdict.usable:
            fates[place] = "not_made"
        elif verdict.fields["rejected"]:
            fates[place] = "rejected_twice"
        else:
            fates[place] = "passed_remade" if again else "passed"
    return fates


def check(stored: Stored) -> Iterator[str]:
    """Yield a fault for each gate or attacker that was not given what the earlier stages made."""
    for maker, gate in (("make", "gate"), ("remake", "regate")):
        made = _by_place(stored, maker)
        for place, row in _by_place(stored, gate).items():
            if row.usable and row.data["product"] != made[place].text:
                yield f"{row.place}: the gate checked another text than the maker's"
    fates = _fates(stored)
    for row in (*stored.rows["choose"], *stored.rows.get("describe", ())):
        fate = fates[row.item, row.arm, row.draw]
        if not fate.startswith("passed") and stored.request(row) is not None:
            yield f"{row.place}: it attacks a product that did not survive the gate ({fate})"
    origins = {_origin(stored, item) for item in stored.items}
    menus: dict[tuple[str, int], list[str]] = {}
    for row in stored.rows["choose"]:
        if row.data and (key := (row.item, row.draw)) not in menus:
            origin = _origin(stored, row.item)
            decoys = sorted((stored.rank("decoy", *key, decoy), decoy) for decoy in origins - {origin})
            entries = [origin, *(decoy for _, decoy in decoys[: stored.options["menu_size"] - 1])]
            menus[key] = [entry for _, entry in sorted((stored.rank("menu", *key, entry), entry) for entry in entries)]
        if row.data and row.data["menu"] != menus[row.item, row.draw]:
            yield f"{row.place}: its menu is not the one that the seed gives"


def figures(stored: Stored) -> dict[str, Any]:
    """Recompute the pipeline's own figures."""
    fates, gates = _fates(stored), []
    for arm in stored.arms:
        own = [fate for (_, of, _), fate in fates.items() if of == arm]
        verdicts = [row.fields["rejected"] for row in stored.rows["gate"] if row.arm == arm and row.usable]
        counts = {"planned": len(own), "checked": len(verdicts), "rejected": verdicts.count(True)}
        gates.append({"arm": arm, **counts, **{fate: own.count(fate) for fate in FATES}})
    recomputed = {"gates": gates, **{stage: list(_cells(stored, stage)) for stage in ("choose", "describe")}}
    return recomputed | {"treatment": list(_treatment(stored)), "unenforced": list(_unenforced(stored))}


def _treatment(stored: Stored) -> Iterator[dict[str, Any]]:
    """Yield each arm's count of proven gate checks: those whose stored settings include all of the arm's."""
    for arm in stored.arms:
        settings = ({} if stored.options["gate"] else GATE_DEFAULTS) | _gate_of(stored, arm)
        checks = [row for row in stored.rows["gate"] + stored.rows["regate"] if row.arm == arm]
        proven = sum(row.usable and _holds(row.applied, {"gate": settings}) for row in checks)
        made = sum(row.outcome != "skipped" for row in checks)
        yield {"arm": arm, "proven": proven, "unproven": made - proven, "settings": settings}


def _holds(applied: Any, wanted: Any) -> bool:
    """Return whether the applied settings include all of the wanted ones."""
    if isinstance(wanted, dict):
        return isinstance(applied, dict) and all(_holds(applied.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return isinstance(applied, list) and len(applied) >= len(wanted) and all(map(_holds, applied, wanted))
    return bool(applied == wanted)


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None


def _unenforced(stored: Stored) -> Iterator[dict[str, Any]]:
    """Yield what a gate's limits would have done to the products of each ungated arm."""
    own = stored.options["gate"] is not None
    gated = [arm for arm in stored.arms if _gate_of(stored, arm)["enabled"]]
    pairs = [(off, on) for off in stored.arms if off not in gated for on in (gated if gated and not own else [off])]
    for arm, limits_of in pairs:
        limits = GATE_DEFAULTS | ({} if own else _gate_of(stored, limits_of)) | {"enabled": True}
        checks = {place: row for place, row in _by_place(stored, "gate").items() if row.arm == arm and row.usable}
        verdicts = {place: _verdict(stored, row, limits) for place, row in checks.items()}
        refused = {at: checks[at].fields.get("would_reject") if own else verdicts[at]["rejected"] for at in checks}
        told = {type(refusal) for refusal in refused.values()} <= {bool}
        scores: dict[tuple[str, str], list[float]] = {}
        for row in (*stored.rows["choose"], *stored.rows.get("describe", ())):
            if told and refused.get((row.item, row.arm, row.draw)) is False:
                scores.setdefault((row.stage, row.seat), []).extend(
                    score for score in [row.measure()] if score is not None
                )
        yield {
            "arm": arm,
            "limits_of": limits_of,
            "checked": len(checks),
            "would_refuse": list(refused.values()).count(True) if told else None,
            "copied_share": _mean([verdict["covered_share"] for verdict in verdicts.values()]),
            "similarity": _mean([verdict["similarity"] for verdict in verdicts.values()]),
            "would_pass": [
                {"stage": stage, "seat": seat, "answered": len(known), "accuracy": _mean(known)}
                for (stage, seat), known in sorted(scores.items())
            ],
        }


def _cells(stored: Stored, stage: str) -> Iterator[dict[str, Any]]:
    """Yield each attacker's accuracy in each arm of a stage, with its bounds."""
    cells: dict[tuple[str, str], list[Row]] = {}
    for row in stored.rows.get(stage, ()):
        cells.setdefault((row.arm, row.seat), []).append(row)
    for (arm, seat), rows in sorted(cells.items()):
        scores = [row.measure() for row in rows]
        known = [score for score in scores if score is not None]
        yield {
            "arm": arm,
            "seat": seat,
            "planned": len(rows),
            "answered": len(known),
            "failed": [row.outcome for row in rows].count("failed"),
            "conditional_accuracy": sum(known) / len(known) if known else None,
            "bounds": [
                sum(end if score is None else score for score in scores) / len(rows)
                for end in stored.stages[stage]["score_range"] or ()
            ],
        } | (_baselines(stored, [row for row in rows if row.measure() is not None]) if stage == "choose" else {})


def _baselines(stored: Stored, rows: Sequence[Row]) -> dict[str, Any]:
    """Return what guessing would score in the forced choice, and the attacker's p-values against that."""
    if not rows:
        return {"tested": 0} | dict.fromkeys(["chance", "permuted_accuracy", "p_chance", "p_permuted"])
    clusters: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: stored.rank("tested", row.item, row.draw)):
        clusters.setdefault(row.cluster, row)
    tested = [clusters[name] for name in sorted(clusters)]
    count, right = len(tested), [row.score for row in tested].count(1)
    chance = Fraction(1, len(rows[0].data["menu"]))
    worse = sum(comb(count, hits) * chance**hits * (1 - chance) ** (count - hits) for hits in range(right))
    origins, as_good = [_origin(stored, row.item) for row in tested], 1
    for turn in range(999):
        keys = hashlib.shake_128(stored.rank("permuted", turn).encode()).digest(8 * count)
        order = sorted((keys[8 * at : 8 * at + 8], at) for at in range(count))
        dealt = [(row, origins[at]) for row, (_, at) in zip(tested, order, strict=True)]
        hits = [origin == row.fields.get("answer") for row, origin in dealt if origin in row.data["menu"]]
        as_good += not hits or Fraction(sum(hits), len(hits)) >= Fraction(right, count)
    picked = Counter(row.fields.get("answer") for row in rows)
    offered = Counter(entry for row in rows for entry in row.data["menu"])
    every = [_origin(stored, row.item) for row in rows]
    return {
        "chance": float(chance),
        "permuted_accuracy": sum(picked[origin] for origin in every) / sum(offered[origin] for origin in every),
        "tested": count,
        "p_chance": float(1 - worse),
        "p_permuted": as_good / 1000,
    }


CHECK = IndependentCheck(read=read, compute=compute, figures=figures, check=check)
