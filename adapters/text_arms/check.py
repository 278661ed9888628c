"""Text arms, a second time: the letters of each reply, its score, and the figures."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from equipoise.tasks.verify.check import Expected, IndependentCheck
from equipoise.tasks.verify.claims import direction
from equipoise.tasks.verify.contrasts import registered_test
from equipoise.tasks.verify.statistics import calls_of
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units import Reply

Json = dict[str, Any]
_TESTED = ("estimate", "interval", "interval_method", "degenerate", "p", "exact", "units")
_FILLER = {"locus", "answer", "answers", "letter", "refers", "to"}


def items(stored: Stored) -> dict[str, Item]:
    return {"passage": Item("passage", {})}


def read(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    letters = plain_letters(reply.text, stored.options["roster"], [one["expression"] for one in stored.options["loci"]])
    if letters is None:
        return None
    return _reading(stored, letters) if letters else Expected(failed=True)


def plain_letters(text: str, roster: Mapping[str, str], expressions: Sequence[str]) -> str | None:
    """The letters of a reply that is plainly number, letter, number, letter; "" if it plainly lacks some; else None."""
    count = len(expressions)
    every = {int(number) for number in re.findall(r"\d{1,3}", text)} >= set(range(1, count + 1))
    lone = re.findall(r"(?<![^\W\d_])[^\W\d_](?![^\W\d_])", text)
    if not every and len(lone) < count and not re.search(r"[A-Z]{2}", text):
        return ""
    for name in sorted((name for name in roster.values() if len(name) > 1), key=len, reverse=True):
        text = re.sub(rf"\b{re.escape(name)}\b", " ", text)
    echoed = {word.lower() for words in expressions for word in words.split() if len(word) > 1}
    tokens: list[str] = []
    for line in text.splitlines():
        words = [word for word in re.findall(r"\d+|[^\W\d_]+", line) if word.lower() not in _FILLER | echoed]
        # A line of prose around the list is passed over. Were it part of the list, a number would be missing.
        if any(word.isdigit() for word in words) or all(len(word) == 1 for word in words):
            tokens += words
    numbers, letters = tokens[::2], tokens[1::2]
    if numbers != [str(number + 1) for number in range(count)] or len(letters) != count:
        return None
    if not all(re.fullmatch("[A-Z]", letter) for letter in letters) or any(map(str.__eq__, letters, expressions)):
        return None
    return "".join(letters) if set(letters) <= set(roster) else ""


def _reading(stored: Stored, letters: str) -> Expected:
    loci = stored.options["loci"]
    right = [locus["kind"] for locus, letter in zip(loci, letters, strict=True) if locus["answer"] == letter]
    fields: Json = {"answers": letters}
    if controls := sum(locus["kind"] == "control" for locus in loci):
        fields |= {"control_right": right.count("control"), "control_accuracy": right.count("control") / controls}
    return Expected(float(right.count("targeted")), fields)


def check(stored: Stored) -> Iterator[str]:
    """Whatever a reply's layout, its score must follow from the letters on record."""
    for row in _read_rows(stored):
        due = _reading(stored, row.fields["answers"])
        if (row.score, dict(row.fields)) != (due.score, due.fields):
            yield f"{row.place}: its score and control counts do not follow from its letters, {row.fields['answers']}"


def void(stored: Stored) -> bool:
    return not _read_rows(stored)


def _read_rows(stored: Stored) -> list[Row]:
    return [row for row in stored.rows["answer"] if row.usable]


def figures(stored: Stored) -> Json:
    rows, usable, loci = stored.rows["answer"], _read_rows(stored), stored.options["loci"]
    calls = {arm: sum(row.arm == arm for row in usable) for arm in stored.arms}
    entries = []
    widest: Json | None = {"gap": 0, "locus": None, "arms": None} if sum(map(bool, calls.values())) > 1 else None
    for at, locus in enumerate(loci):
        hits, wrong = dict.fromkeys(calls, 0), dict[str, int]()
        for row in usable:
            if (letter := row.fields["answers"][at]) == locus["answer"]:
                hits[row.arm] += 1
            else:
                wrong[letter] = wrong.get(letter, 0) + 1
        entry = {"locus": at + 1, **{key: locus[key] for key in ("kind", "expression", "answer")}}
        entry["hit_rates"] = {arm: hits[arm] / count if count else None for arm, count in calls.items()}
        if locus["kind"] == "targeted":
            commonest = [letter for letter in sorted(wrong) if wrong[letter] == max(wrong.values())]
            entry |= {"wrong_answers": wrong, "commonest_wrong": commonest, "predicted_wrong": locus["predicted_wrong"]}
        entries.append(entry)
        rates = {arm: Fraction(hits[arm], count) for arm, count in calls.items() if count}
        for high in rates:
            for low in rates:
                if widest and rates[high] - rates[low] > widest["gap"]:
                    widest = {"gap": rates[high] - rates[low], "locus": at + 1, "arms": [high, low]}

    patterns: list[Json] = []
    for seat, arm in sorted({(row.seat, row.arm) for row in rows}):
        given = [row.fields["answers"] for row in usable if (row.seat, row.arm) == (seat, arm)]
        few = None if len(given) < 3 else len(set(given)) < 3
        patterns.append({"seat": seat, "arm": arm, "calls": len(given), "patterns": len(set(given)), "few": few})
    flagged = {one["seat"] for one in patterns if one["few"]}
    others = [row for row in rows if row.seat not in flagged]
    floor = stored.options["good_control_accuracy"]
    controlled = any(locus["kind"] == "control" for locus in loci)
    good = [row for row in usable if controlled and row.fields["control_accuracy"] >= floor]
    strata, claimed = sorted({row.stratum for row in rows}), stored.claimed
    return {
        "calls_read": calls,
        "loci": entries,
        "widest_gap": widest and widest | {"gap": float(widest["gap"])},
        "patterns": patterns,
        "on_controls": _primary(stored, claimed.get("on_controls"), usable, strata, "control_right")
        if controlled
        else [],
        "good_control_accuracy": floor,
        "with_good_controls": _primary(stored, claimed.get("with_good_controls"), good, strata) if controlled else [],
        "flagged_seats": {
            seat: _primary(
                stored,
                claimed.get("flagged_seats", {}).get(seat),
                [row for row in rows if row.seat == seat],
                [seat] if seat in strata else [],
            )
            for seat in flagged
        },
        "other_seats": _primary(stored, claimed.get("other_seats"), others, []) if flagged and others else [],
    }


def _primary(
    stored: Stored, claims: Sequence[Json] | None, rows: Sequence[Row], seats: Sequence[str], measure: str = "score"
) -> list[Json]:
    """The first contrast on the score, on these rows. One that is registered by seat is run for each of `seats`."""
    contrast = next((one for one in stored.design["contrasts"] if one["measure"] == "score"), None)
    if contrast is None:
        return []

    def sides(difference: Json) -> list[list[str]]:
        named = [[one] if isinstance(one, str) else one for one in (difference["treatment"], difference["control"])]
        if (factor := contrast["factor"]) is None:
            return named
        return [[arm for arm, levels in stored.lock["levels"].items() if levels[factor] in side] for side in named]

    arms = [*sides(contrast), contrast["minus"] and sides(contrast["minus"])]
    stage = stored.stages[stored.main_stage]
    directed = contrast | {"alternative": direction(contrast, stage["better"])}
    found: list[Json] = []
    for seat in seats if contrast["by"] else [None]:
        name = contrast["name"] if seat is None else f"{contrast['name']}:{seat}"
        claimed = next((claim for claim in claims or () if claim["name"] == name), None)
        calls = calls_of([row for row in rows if seat in (None, row.stratum)], measure)
        result = registered_test(stored, directed, calls, arms, claimed, stage["score_range"])
        kept: Json = {key: result[key] for key in _TESTED if key in result}
        found.append({"name": name, "level": contrast["level"], **kept})
    return found


CHECK = IndependentCheck(read=read, figures=figures, void=void, items=items, check=check)
