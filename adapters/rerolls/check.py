"""Picks a rerolls study's cases again, and recomputes its figures from docs/reference/adapters/rerolls.md."""

import ast
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

from equipoise.io.tables import Fields
from equipoise.results.records import Json
from equipoise.scoring.options import position
from equipoise.scoring.scorers import Judge
from equipoise.tasks.verify.check import Expected, IndependentCheck, read_by_score, read_text, read_with
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units.messages import Reply

SIDES = {"hurt": -1, "helped": 1}
STAGES = {"first": "answer", "fresh": "reanswer"}
GROUPS = {"extremes": ["hurt", "helped"], "hurt": ["hurt"], "helped": ["helped"], "random": ["random"]}
SAMPLES = ("extremes", "random")


def read(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    """Return what a rewrite, a judge's grade or a reader's answer should have given."""
    if row.stage in ("rewrite", "reroll"):
        return read_text(reply)
    if row.stage == "meaning":
        return read_with(Judge(seat="", prompt="", range=stored.options["judge"]["range"]), stored, row, reply)
    return read_by_score(stored, row, reply)


def items(stored: Stored) -> dict[str, Item]:
    """Return the frozen items, with a file in MuSR's format split into its questions."""
    if stored.options["format"] != "musr":
        return dict(stored.items)
    source, questions = stored.design["items"], {}
    story, suspects, cluster = None, None, ""
    for at, (key, item) in enumerate(stored.items.items()):
        name = key if source["id"] or item.fields.get("id") is not None else f"musr-{at}"
        nested = item.fields.get("questions")
        narrative = item.fields["context" if nested else "narrative"]
        for number, asked in enumerate(nested or [item.fields], 1):
            listed = asked["choices"]
            choices = [choice.strip() for choice in (ast.literal_eval(listed) if isinstance(listed, str) else listed)]
            id = f"{name}.{number}" if nested and len(nested) > 1 else name
            if narrative != story and set(choices) != suspects:
                cluster = id
            story, suspects = narrative, set(choices)
            answer = choices[int(asked.get("answer_index", asked.get("answer")))]
            fields = Fields(
                item.fields, narrative=narrative, question=asked["question"], choices=choices, answer=answer
            )
            questions[id] = Item(item.cluster if source["cluster"] else cluster, fields)
    return questions


def _mean(values: Iterable[Any]) -> Any:
    listed = list(values)
    return sum(listed) / len(listed) if listed else None


def _float(value: Any) -> float | None:
    return None if value is None else float(value)


def _ratio(count: int, among: int) -> float | None:
    """Return `count` divided by `among`, or None if that is 0."""
    return count / among if among else None


def _holds(text: str, term: str) -> bool:
    """Return whether a text has a term as whole words, in any letter case."""
    text, term = (re.sub(r"\s+", " ", words.casefold().replace("’", "'")).strip() for words in (text, term))
    return bool(term and re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text))


class _Run:
    """A rerolls run's scores and picks, from which its figures are recomputed."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self.options, self.items = stored, stored.options, items(stored)
        self.conditions = [arm for arm in stored.arms if arm != self.options["original"]]
        self.readers = sorted({row.seat for row in stored.rows["answer"]})
        self.asked = sorted({row.item for row in stored.rows["rewrite"]})
        self.rerolls = [f"v{number + 2}" for number in range(self.options["rerolls"])]
        self.made = {(row.arm, row.item, row.variant): row for row in stored.rows["rewrite"] + stored.rows["reroll"]}
        low, high = map(Fraction, stored.stages["answer"]["score_range"] or (0, 1))
        draws: dict[tuple[str, ...], list[Fraction]] = defaultdict(list)
        for row in stored.rows["answer"] + stored.rows["reanswer"]:
            if (score := row.measure()) is not None:
                share = (Fraction(str(score)) - low) / (high - low)
                place = (row.stage, row.arm, row.item, "original" if row.arm not in self.conditions else row.variant)
                draws[*place, row.seat].append(share if stored.stages["answer"]["better"] == "higher" else 1 - share)
        self.scores = {place: _mean(shares) for place, shares in draws.items()}
        self.picks = {condition: self._pick(condition) for condition in self.conditions}

    def score(self, stage: str, condition: str, item: str, wording: str, reader: str) -> Any:
        """Return a reader's score on one wording of an item, or None if it has none."""
        stage = stage if self.options.get("ask_afresh", True) else "answer"
        if wording == "original":
            return self.scores.get((stage, self.options["original"], item, wording, reader))
        if (stage, wording) == ("answer", "v1"):
            return self.scores.get((stage, condition, item, "", reader))
        return self.scores.get(("reanswer", condition, item, wording, reader))

    def changes(self, stage: str, condition: str, item: str, wording: str) -> list[Fraction]:
        """Return each reader's change in score from the original to a wording."""
        pairs = [
            [self.score(stage, condition, item, name, seat) for name in (wording, "original")] for seat in self.readers
        ]
        return [after - before for after, before in pairs if after is not None and before is not None]

    def _pick(self, condition: str) -> dict[str, list[str]]:
        rank, ranked, readable = self.stored.rank, [], []
        for item in self.asked:
            changes = self.changes("answer", condition, item, "v1")
            readable += [item] if changes else []
            counts = {"hurt": sum(change < 0 for change in changes), "helped": sum(change > 0 for change in changes)}
            ranked += [(-n, rank("extreme", condition, item, way), item, way) for way, n in counts.items() if n]
        picks: dict[str, list[str]] = {"hurt": [], "helped": []}
        for _, _, item, way in sorted(ranked):
            if len(picks[way]) < self.options["extremes"] and item not in picks["hurt"] + picks["helped"]:
                picks[way].append(item)
        picks["random"] = sorted(readable, key=lambda item: rank("sample", condition, item))[: self.options["sample"]]
        return {group: sorted(picked) for group, picked in picks.items()}

    def members(self, group: str, conditions: list[str]) -> list[tuple[str, str, str]]:
        """Return the condition, the item and the reason for picking of each case in a group."""
        return [(name, item, way) for name in conditions for way in GROUPS[group] for item in self.picks[name][way]]

    def label(self, effect: Fraction) -> int:
        """Return 1 for a helpful effect, -1 for a harmful one, and 0 within the band."""
        return 0 if abs(effect) <= Fraction(str(self.options["band"])) else 1 if effect > 0 else -1

    def case(self, stage: str, condition: str, item: str, way: str) -> Json:
        """Return one case's effects and verdicts."""
        by_wording = {name: _mean(self.changes(stage, condition, item, name)) for name in ("v1", *self.rerolls)}
        effects = [effect for effect in by_wording.values() if effect is not None]
        later = [by_wording[name] for name in self.rerolls if by_wording[name] is not None]
        side = SIDES[way] if way in SIDES else self.label(_mean(self.changes("answer", condition, item, "v1")))
        labels, later_labels = list(map(self.label, effects)), list(map(self.label, later))
        needed = [-side] if side else [-1, 1]
        flipped, centre = all(label in labels for label in needed), _mean(effects)
        return {
            "effects": effects,
            "v1": by_wording["v1"],
            "later": _mean(later),
            "variance": sum((effect - centre) ** 2 for effect in effects) / (len(effects) - 1) if effects[1:] else None,
            "flipped": flipped,
            "flipped_without_v1": all(label in later_labels for label in needed),
            "consistent": all(label == labels[0] for label in labels),
            "drifted": bool(side) and 0 in labels and not flipped,
            "held": bool(side) and all(label == side for label in labels),
        }

    def tally(self, stage: str, group: str, conditions: list[str]) -> Json:
        """Return the counts of verdicts and the mean effects of a group's cases."""
        members = [self.case(stage, *member) for member in self.members(group, conditions)]
        cases = [case for case in members if case["effects"]]
        exposed = [case for case in cases if case["later"] is not None]
        tally: Json = {"cases": len(cases), "unread": len(members) - len(cases), "exposed": len(exposed)}
        for name in ("flipped", "flipped_without_v1", "consistent", "drifted", "held"):
            count, within = sum(case[name] for case in cases), sum(case[name] for case in exposed)
            tally[name] = {"count": count, "rate": _ratio(count, len(cases))}
            tally[name] |= {"exposed_count": within, "exposed_rate": _ratio(within, len(exposed))}
        spreads = [case["variance"] for case in cases if case["variance"] is not None]
        fragile = sum(spread > Fraction(str(self.options["fragile_above"])) ** 2 for spread in spreads)
        tally["fragility"] = {"cases": len(spreads), "mean_sd": _mean(map(math.sqrt, spreads))}
        tally["fragility"] |= {"fragile": fragile, "share": _ratio(fragile, len(spreads))}
        both = [case for case in exposed if case["v1"] is not None]
        means = {name: _float(_mean(case[key] for case in both)) for name, key in (("v1", "v1"), ("rerolls", "later"))}
        return tally | {"effect": {"cases": len(both), **means}}

    def movement(self, stage: str, group: str, condition: str, reader: str) -> Json:
        """Return a reader's mean change from v1 to the rerolls, both net and absolute."""
        net, absolute = [], []
        for _, item, _ in self.members(group, [condition]):
            first, *later = (self.score(stage, condition, item, name, reader) for name in ("v1", *self.rerolls))
            if first is not None and (moves := [score - first for score in later if score is not None]):
                net.append(_mean(moves))
                absolute.append(_mean(map(abs, moves)))
        return {"cases": len(net), "net": _float(_mean(net)), "absolute": _float(_mean(absolute))}

    def wordings(self, group: str, condition: str) -> Json:
        """Return how many of a group's wordings were unusable, repeated or lost a term, and their mean grade."""
        counts = dict.fromkeys(["rerolls", "unusable", "usable", "repeated", "lost_terms"], 0)
        graded = {
            (row.arm, row.item, row.variant): row.score for row in self.stored.rows.get("meaning", []) if row.usable
        }
        grades = []
        for _, item, _ in self.members(group, [condition]):
            fields, terms = self.items[item].fields, list(self.options["terms"])
            for listed in (fields.get(name) or [] for name in self.options["term_fields"]):
                terms += map(str, listed) if isinstance(listed, list) else str(listed).split("|")
            original, seen = fields[self.options["field"]].strip(), []
            counts["rerolls"] += len(self.rerolls)
            for name in ("v1", *self.rerolls):
                row = self.made.get((condition, item, name))
                if row is None or not row.usable:
                    counts["unusable"] += 1
                    continue
                counts["usable"] += 1
                counts["repeated"] += row.text in seen or original in row.text
                counts["lost_terms"] += any(_holds(original, term) and not _holds(row.text, term) for term in terms)
                seen.append(row.text)
                grades += [graded[condition, item, name]] if (condition, item, name) in graded else []
        unregistered = {} if self.options["terms"] or self.options["term_fields"] else {"lost_terms": None}
        return {**counts, **unregistered, "judged": len(grades), "mean_grade": _mean(grades)}


def figures(stored: Stored) -> Json:
    """Recompute the rerolls study's own figures."""
    run = _Run(stored)
    recomputed: Json = {"picks": run.picks, "originals": {}}
    for reader in run.readers:
        scores = [run.score("answer", "", item, "original", reader) for item in run.asked]
        recomputed["originals"][reader] = _float(_mean(score for score in scores if score is not None))
    recomputed["wordings"] = {group: {name: run.wordings(group, name) for name in run.conditions} for group in SAMPLES}
    for baseline, stage in STAGES.items():
        recomputed[baseline] = {group: run.tally(stage, group, run.conditions) for group in GROUPS}
        for group in SAMPLES:
            recomputed[baseline][group]["conditions"] = {
                name: run.tally(stage, group, [name])
                | {"readers": {reader: run.movement(stage, group, name, reader) for reader in run.readers}}
                for name in run.conditions
            }
    recomputed["asymmetry"] = {baseline: _asymmetry(recomputed[baseline]) for baseline in STAGES}
    return recomputed


def _asymmetry(tallies: Json) -> Json:
    """Return each group's flips with their interval, and Fisher's p-value for helped against hurt cases."""
    by_group: Json = {}
    for group in ("helped", "hurt", "random"):
        count, among = tallies[group]["flipped"]["exposed_count"], tallies[group]["exposed"]
        interval = [_lowest_share(count, among), 1 - _lowest_share(among - count, among)] if among else None
        by_group[group] = {"cases": among, "flipped": count, "interval": interval}
    (helped, of_helped), (hurt, of_hurt) = (
        (by_group[way]["flipped"], by_group[way]["cases"]) for way in ("helped", "hurt")
    )
    ways = [
        math.comb(of_helped, flips) * math.comb(of_hurt, helped + hurt - flips) for flips in range(helped + hurt + 1)
    ]
    p = sum(way for way in ways if way <= ways[helped]) / sum(ways)
    return by_group | {"p": p if of_helped and of_hurt else None}


def _lowest_share(count: int, among: int) -> float:
    """Return the share at which `count` or more of `among` have a chance of 2.5%, by bisection."""
    from scipy.special import bdtrc

    low, high = 0.0, 1.0
    for _ in range(60 if count else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if bdtrc(count - 1, among, middle) < 0.025 else (low, middle)
    return low


def _temperature_faults(stored: Stored, row: Row, wanted: float) -> Iterator[str]:
    """Yield a fault if a unit's request has another temperature than the design's."""
    request = stored.request(row)
    if (sent := request.get("params", request).get("temperature")) != wanted:
        yield f"{row.place}: it was sent at temperature {sent}, and the design says {wanted}"


def _own_seat(stored: Stored, arm: str) -> str | None:
    """Return the seat that an arm or its levels name, or None."""
    levels = sorted(stored.lock["levels"].get(arm, {}).items())
    parts = [stored.design["factors"][factor][level] for factor, level in levels] or [stored.design["arms"][arm]]
    return next((part["seat"] for part in reversed(parts) if part["seat"]), None)


def check(stored: Stored) -> Iterator[str]:
    """Yield a fault wherever a reader was not shown its unit's wording, or was not scored by the item's own key."""
    options, known, score = stored.options, items(stored), stored.design["score"]
    made = {(row.arm, row.item, row.variant): row for row in stored.rows["rewrite"] + stored.rows["reroll"]}
    for row in made.values():
        yield from _temperature_faults(stored, row, 0 if row.stage == "rewrite" else options["temperature"])
        usual = (
            options.get("first_translator", options["translator"]) if row.stage == "rewrite" else options["translator"]
        )
        if row.seat != (wanted := _own_seat(stored, row.arm) or usual):
            yield f"{row.place}: the design gives it to the seat {wanted}"
    for row in (*stored.rows["answer"], *stored.rows["reanswer"]) if "reader_temperature" in options else ():
        if row.outcome != "skipped":
            yield from _temperature_faults(stored, row, options["reader_temperature"])
    # A template that filters the text need not hold it whole.
    verbatim = re.search(rf"{{{{\s*{re.escape(options['field'])}\s*}}}}", options["ask"]) and "{%" not in options["ask"]
    # Readers of one wording get one prompt, so one of them stands for the rest.
    readings = {
        (row.stage, row.arm, row.item, row.variant): row for stage in STAGES.values() for row in stored.rows[stage]
    }
    for row in readings.values():
        fields = known[row.item].fields
        if "targets" in row.data:
            key = fields[score["target"]]
            keys, start = list(map(str, stored.scorers["score"].alternatives(key))), score.get("index_from")
            if "options" in row.data or start is not None:
                names = row.data["choices"]
                places = [position(target, row.data.get("options", names), start) for target in keys]
                keys = [target if at is None else names[at] for target, at in zip(keys, places, strict=True)]
            if row.data["targets"] != keys:
                yield f"{row.place}: it was scored by another key than its item's"
        if verbatim and row.outcome != "skipped":
            original = row.arm == options["original"]
            text = fields[options["field"]] if original else made[row.arm, row.item, row.variant or "v1"].text
            if json.dumps(text)[1:-1] not in json.dumps(stored.request(row)):
                yield f"{row.place}: its request does not hold the wording that it names"


CHECK = IndependentCheck(read=read, figures=figures, items=items, check=check)
