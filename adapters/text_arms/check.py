"""Recomputes a text-arms run for the verifier: the letters of each reply, its score, and the figures."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from equipoise.results.records import Json
from equipoise.tasks.verify.check import Expected, IndependentCheck
from equipoise.tasks.verify.claims import direction
from equipoise.tasks.verify.contrasts import registered_test
from equipoise.tasks.verify.statistics import calls_of, estimate
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units.messages import Reply

_TESTED = ("estimate", "interval", "interval_method", "degenerate", "p", "exact", "units")
_FILLER = {"locus", "answer", "answers", "letter", "refers", "to"}


def items(stored: Stored) -> dict[str, Item]:
    return {"passage": Item("passage", {})}


def read(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    letters = plain_letters(
        reply.text, stored.options["roster"], [locus["expression"] for locus in stored.options["loci"]]
    )
    if letters is None:
        return None
    return _reading(stored, letters) if letters else Expected(failed=True)


def plain_letters(text: str, roster: Mapping[str, str], expressions: Sequence[str]) -> str | None:
    """Return the letters of a reply that plainly alternates number and letter.

    Return "" if it plainly lacks some, and None if its layout is not plain.
    """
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
    """Yield a fault for each score that does not follow from the letters on record, whatever the reply's layout."""
    for row in (row for row in stored.rows["answer"] if row.usable):
        due = _reading(stored, row.fields["answers"])
        if (row.score, dict(row.fields)) != (due.score, due.fields):
            yield f"{row.place}: its score and control counts do not follow from its letters, {row.fields['answers']}"


def void(stored: Stored) -> bool:
    return not any(row.usable for row in _kept_rows(stored))


def _primary_contrast(stored: Stored) -> Json | None:
    return next((contrast for contrast in stored.design["contrasts"] if contrast["measure"] == "score"), None)


def _kept_rows(stored: Stored) -> list[Row]:
    """Return the rows of the seats that the primary contrast keeps."""
    contrast = _primary_contrast(stored)
    gone = stored.given_up("answer") if contrast and not contrast["by"] else []
    return [row for row in stored.rows["answer"] if row.stratum not in gone]


def figures(stored: Stored) -> Json:
    rows, loci = _kept_rows(stored), stored.options["loci"]
    usable = [row for row in rows if row.usable]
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
    flagged = {pattern["seat"] for pattern in patterns if pattern["few"]}
    others = [row for row in rows if row.seat not in flagged]
    floor = stored.options["good_control_accuracy"]
    controlled = any(locus["kind"] == "control" for locus in loci)
    good = [row for row in usable if controlled and row.fields["control_accuracy"] >= floor]
    strata, reported = sorted({row.stratum for row in rows}), stored.reported
    return {
        **_gaps_and_ceiling(stored, rows, strata),
        "calls_read": calls,
        "loci": entries,
        "widest_gap": widest and widest | {"gap": float(widest["gap"])},
        "patterns": patterns,
        "on_controls": _primary(stored, reported.get("on_controls"), usable, strata, "control_right")
        if controlled
        else [],
        "good_control_accuracy": floor,
        "with_good_controls": _primary(stored, reported.get("with_good_controls"), good, strata) if controlled else [],
        "flagged_seats": {
            seat: _primary(
                stored,
                reported.get("flagged_seats", {}).get(seat),
                [row for row in rows if row.seat == seat],
                [seat] if seat in strata else [],
            )
            for seat in flagged
        },
        "other_seats": _primary(stored, reported.get("other_seats"), others, []) if flagged and others else [],
    }


def _sides(stored: Stored, contrast: Json) -> list[Any]:
    """Return the treatment's arms, the control's, and the two sides of `minus`."""

    def sides(difference: Json) -> list[list[str]]:
        named = [[side] if isinstance(side, str) else side for side in (difference["treatment"], difference["control"])]
        if (factor := contrast["factor"]) is None:
            return named
        return [[arm for arm, levels in stored.lock["levels"].items() if levels[factor] in side] for side in named]

    return [*sides(contrast), contrast["minus"] and sides(contrast["minus"])]


def _gaps_and_ceiling(stored: Stored, rows: Sequence[Row], seats: Sequence[str]) -> Json:
    if (contrast := _primary_contrast(stored)) is None:
        return {"primary_gaps": [], "ceiling": None}
    treatment, control, minus = _sides(stored, contrast)
    loci, predicted, way = stored.options["loci"], stored.options.get("predicted_locus"), direction(contrast, "higher")
    strata = contrast["strata"] if contrast["test"] == "stratified_permutation" else None
    entries = []
    for seat in seats if contrast["by"] else [None]:
        own = [row for row in rows if row.usable and seat in (None, row.stratum)]
        gaps = []
        for at, locus in enumerate(loci):
            hits = [float(row.fields["answers"][at] == locus["answer"]) for row in own]
            calls = [call._replace(score=hit) for call, hit in zip(calls_of(own), hits, strict=True)]
            gaps.append(estimate(calls, treatment, control, minus=minus, strata=strata)["estimate"])
        sizes = [abs(gap or 0) if way == "two-sided" else (gap or 0) * (1 if way == "greater" else -1) for gap in gaps]
        largest = [at + 1 for at, size in enumerate(sizes) if size > 1e-9 and size + 1e-9 >= max(sizes)]
        entries.append(
            {"name": contrast["name"] if seat is None else f"{contrast['name']}:{seat}", "gaps": gaps}
            | {"largest": largest, "predicted": predicted}
            | {"predicted_is_largest": None if predicted is None or None in gaps else largest == [predicted]}
        )
    bare = [score for row in rows if row.arm in control and (score := row.measure()) is not None]
    share = sum(bare) / (len(bare) * sum(locus["kind"] == "targeted" for locus in loci)) if bare else None
    near = stored.options.get("near_ceiling", 0.9)
    reached = share is not None and share + 1e-9 >= near and way != "less"
    return {
        "primary_gaps": entries,
        "ceiling": {"arms": sorted(control), "share": share, "near": near, "reached": reached},
    }


def _primary(
    stored: Stored, entries: Sequence[Json] | None, rows: Sequence[Row], seats: Sequence[str], measure: str = "score"
) -> list[Json]:
    """Run the first contrast of the score on these rows. If it is registered by seat, run it for each of `seats`."""
    if (contrast := _primary_contrast(stored)) is None:
        return []
    arms = _sides(stored, contrast)
    stage = stored.stages[stored.main_stage]
    directed = contrast | {"alternative": direction(contrast, stage["better"])}
    results: list[Json] = []
    for seat in seats if contrast["by"] else [None]:
        name = contrast["name"] if seat is None else f"{contrast['name']}:{seat}"
        reported = next((entry for entry in entries or () if entry["name"] == name), None)
        calls = calls_of([row for row in rows if seat in (None, row.stratum)], measure)
        result = registered_test(stored, directed, calls, arms, reported, stage["score_range"])
        kept: Json = {key: result[key] for key in _TESTED if key in result}
        results.append({"name": name, "level": contrast["level"], **kept})
    return results


CHECK = IndependentCheck(read=read, figures=figures, void=void, items=items, check=check)
