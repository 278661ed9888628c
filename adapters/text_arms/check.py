"""Recomputes a text-arms run for the verifier: the letters of each reply, its score, and the figures."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import permutations, product
from typing import Any

from equipoise.results.records import Json
from equipoise.tasks.verify.check import Expected, IndependentCheck, Step, conversation_faults
from equipoise.tasks.verify.claims import direction
from equipoise.tasks.verify.contrasts import registered_test
from equipoise.tasks.verify.statistics import calls_of, estimate
from equipoise.tasks.verify.stored import Item, Row, Stored
from equipoise.units.messages import Reply

_TESTED = ("estimate", "interval", "interval_method", "degenerate", "p", "exact", "units")
_FILLER = {"locus", "answer", "answers", "letter", "refers", "to"}


def _passages(stored: Stored) -> dict[str, Json]:
    """Return each passage's table, by its item's id."""
    options = stored.options
    listed = sorted(options.get("passages", {"passage": options}).items())
    return {name: {**table, "roster": table["roster"] or options["roster"]} for name, table in listed}


def _targeted(passage: Json) -> int:
    """Return the number of a passage's targeted loci."""
    return sum(locus["kind"] == "targeted" for locus in passage["loci"])


def items(stored: Stored) -> dict[str, Item]:
    """Return each passage as an item, in a cluster of its own."""
    return {name: Item(name, {"passage": name} if "passages" in stored.options else {}) for name in _passages(stored)}


def read(stored: Stored, row: Row, reply: Reply) -> Expected | None:
    """Return what a reply should have scored, or None if it is not in a form that the check can read."""
    passage = _passages(stored)[row.item]
    letters = plain_letters(reply.text, passage["roster"], [locus["expression"] for locus in passage["loci"]])
    if letters is None:
        return None
    return _reading(stored, row, letters) if letters else Expected(failed=True)


def episode(stored: Stored, row: Row, steps: Sequence[Step]) -> Iterator[str]:
    """Check that the plain reading came first, with no marker in it, and that the questions followed its reply."""
    yield from conversation_faults(stored, row, steps, 2)
    if re.search(rb"\{\d+\}", steps[0].request or b"") and not re.search(r"\{\d+\}", str(stored.options["reading"])):
        yield "its plain reading shows a marker"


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


def _reading(stored: Stored, row: Row, letters: str) -> Expected:
    """Return the score and the fields that these answer letters earn."""
    passages = _passages(stored)
    loci, unequal = passages[row.item]["loci"], len(set(map(_targeted, passages.values()))) > 1
    right = [locus["kind"] for locus, letter in zip(loci, letters, strict=True) if locus["answer"] == letter]
    fields: Json = {"answers": letters}
    if controls := sum(locus["kind"] == "control" for locus in loci):
        fields |= {"control_right": right.count("control"), "control_accuracy": right.count("control") / controls}
    return Expected(right.count("targeted") / (_targeted(passages[row.item]) if unequal else 1), fields)


def check(stored: Stored) -> Iterator[str]:
    """Yield a fault for each score that does not follow from the letters on record, whatever the reply's layout."""
    for row in stored.rows["answer"]:
        if row.cluster != row.item:
            yield f"{row.place}: its cluster is not its passage"
        if not row.usable:
            continue
        due = _reading(stored, row, row.fields["answers"])
        if row.score != due.score or not (due.fields or {}).items() <= row.fields.items():
            yield f"{row.place}: its score and control counts do not follow from its letters, {row.fields['answers']}"


def void(stored: Stored) -> bool:
    """Return whether no reply could be scored."""
    return not any(row.usable for row in _kept_rows(stored))


def _primary_contrast(stored: Stored) -> Json | None:
    """Return the first contrast on the score, or None."""
    return next((contrast for contrast in stored.design["contrasts"] if contrast["measure"] == "score"), None)


def _kept_rows(stored: Stored) -> list[Row]:
    """Return the rows of the seats that the primary contrast keeps."""
    contrast = _primary_contrast(stored)
    gone = stored.given_up("answer") if contrast and not contrast["by"] else []
    return [row for row in stored.rows["answer"] if row.stratum not in gone]


def _loci(stored: Stored, usable: Sequence[Row]) -> Json:
    """Return each locus's figures, and the widest gap between two arms."""
    entries = []
    widest: Json | None = None
    for named, passage, own in _each_passage(stored, usable):
        for at, locus in enumerate(passage["loci"]):
            calls = Counter((row.arm, row.stratum) for row in own)
            seats = Counter(arm for arm, _ in calls)
            rates, wrong = dict.fromkeys(sorted(seats), Fraction(0)), dict[str, int]()
            for row in own:
                if (letter := row.fields["answers"][at]) == locus["answer"]:
                    rates[row.arm] += Fraction(1, calls[row.arm, row.stratum] * seats[row.arm])
                else:
                    wrong[letter] = wrong.get(letter, 0) + 1
            entry = {**named, "locus": at + 1, **{key: locus[key] for key in ("kind", "expression", "answer")}}
            entry["hit_rates"] = {arm: float(rates[arm]) if arm in rates else None for arm in stored.arms}
            if locus["kind"] == "targeted":
                commonest = [letter for letter in sorted(wrong) if wrong[letter] == max(wrong.values())]
                entry |= {"wrong_answers": wrong, "commonest_wrong": commonest}
                entry["predicted_wrong"] = locus["predicted_wrong"]
            entries.append(entry)
            for high, low in permutations(rates, 2):
                widest = widest or {"gap": 0, "locus": None, "arms": None}
                if rates[high] - rates[low] > widest["gap"]:
                    widest = {**named, "gap": rates[high] - rates[low], "locus": at + 1, "arms": [high, low]}
    return {"loci": entries, "widest_gap": widest and widest | {"gap": float(widest["gap"])}}


def _each_passage(stored: Stored, rows: Sequence[Row]) -> Iterator[tuple[Json, Json, list[Row]]]:
    """Yield, for each passage that the run has: the key that names it in the figures, its table and its rows."""
    sent = {row.item for row in stored.rows["answer"]}
    for name, passage in _passages(stored).items():
        if name in sent:
            yield (
                {"passage": name} if "passages" in stored.options else {},
                passage,
                [row for row in rows if row.item == name],
            )


def figures(stored: Stored) -> Json:
    """Recompute the text-arms study's own figures."""
    rows = _kept_rows(stored)
    usable = [row for row in rows if row.usable]
    by_locus = _loci(stored, usable)
    patterns: list[Json] = []
    for seat, arm in sorted({(row.seat, row.arm) for row in rows}):
        given = [(row.item, row.fields["answers"]) for row in usable if (row.seat, row.arm) == (seat, arm)]
        calls, distinct = Counter(item for item, _ in given), Counter(item for item, _ in set(given))
        most = max((distinct[item] for item in calls if calls[item] >= 3), default=None)
        few = None if most is None else most < 3
        patterns.append({"seat": seat, "arm": arm, "calls": len(given), "patterns": len(set(given)), "few": few})
    flagged = {pattern["seat"] for pattern in patterns if pattern["few"]}
    others = [row for row in rows if row.seat not in flagged]
    floor = stored.options["good_control_accuracy"]
    controlled = any(locus["kind"] == "control" for locus in by_locus["loci"])
    good = [row for row in usable if "control_accuracy" in row.fields and row.fields["control_accuracy"] >= floor]
    strata, reported = sorted({row.stratum for row in rows}), stored.reported
    return {
        **_gaps_and_ceiling(stored, rows, strata),
        **by_locus,
        "calls_read": {arm: sum(row.arm == arm for row in usable) for arm in stored.arms},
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
    """Recompute the primary contrast's gap at each locus, and how near its control is to the ceiling."""
    if (contrast := _primary_contrast(stored)) is None:
        return {"primary_gaps": [], "ceiling": None}
    treatment, control, minus = _sides(stored, contrast)
    way = direction(contrast, "higher")
    strata = contrast["strata"] if contrast["test"] == "stratified_permutation" else None
    entries = []
    for (named, passage, of_passage), seat in product(_each_passage(stored, rows), seats if contrast["by"] else [None]):
        own = [row for row in of_passage if row.usable and seat in (None, row.stratum)]
        gaps, predicted = [], passage.get("predicted_locus")
        for at, locus in enumerate(passage["loci"]):
            hits = [float(row.fields["answers"][at] == locus["answer"]) for row in own]
            calls = [call._replace(score=hit) for call, hit in zip(calls_of(own), hits, strict=True)]
            gaps.append(estimate(calls, treatment, control, minus=minus, strata=strata)["estimate"])
        sizes = [abs(gap or 0) if way == "two-sided" else (gap or 0) * (1 if way == "greater" else -1) for gap in gaps]
        largest = [at + 1 for at, size in enumerate(sizes) if size > 1e-9 and size + 1e-9 >= max(sizes)]
        entries.append(
            {"name": contrast["name"] if seat is None else f"{contrast['name']}:{seat}", "gaps": gaps}
            | {**named, "largest": largest, "predicted": predicted}
            | {"predicted_is_largest": None if predicted is None or None in gaps else largest == [predicted]}
        )
    bare = [score for row in rows if row.arm in control and (score := row.measure()) is not None]
    share = sum(bare) / (len(bare) * max(stored.stages["answer"]["score_range"] or [1])) if bare else None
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


CHECK = IndependentCheck(read=read, figures=figures, void=void, items=items, check=check, episode=episode)
