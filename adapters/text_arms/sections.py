"""The figures of a text-arms run, as parts of its report."""

from collections.abc import Iterator, Mapping, Sequence

from equipoise.adapter import Findings, Plot, Section
from equipoise.records import Json
from equipoise.tasks.analysis.wording import interval_text, number, p_text


def describe_figures(figures: Json, roster: Mapping[str, str]) -> Findings:
    if not any(figures["calls_read"].values()):
        return Findings(figures, void=["No call gave one roster letter for every locus."])
    sections = [_hit_rates(figures), _wrong_answers(figures, roster), *_supporting(figures), _patterns(figures)]
    flags = [
        f"The seat {seat} gave only one or two answer patterns in "
        + ", ".join(one["arm"] for one in figures["patterns"] if one["few"] and one["seat"] == seat)
        + ', so its draws there are near copies. Its result is shown apart, under "Supporting analyses".'
        for seat in figures["flagged_seats"]
    ]
    return Findings(figures, sections, flags=flags, lead=list(_ceiling(figures)))


def _ceiling(figures: Json) -> Iterator[str]:
    if (ceiling := figures.get("ceiling")) and ceiling["reached"]:
        yield (
            f"With {' and '.join(ceiling['arms'])} at or near the ceiling, "
            "no loss can be detected with this instrument: "
            f"{ceiling['share']:.1%} of the targeted loci were right with no help, and {ceiling['near'] * 100:g}% "
            "was registered as too many for a gain to show."
        )


def _label(locus: Json) -> str:
    return f"{{{locus['locus']}}} {locus['expression']}"


def _largest_gap(found: Json, loci: Sequence[Json]) -> Iterator[str]:
    def at(numbers: Sequence[int]) -> str:
        return " and ".join(
            f"{_label(loci[one - 1])} ({number(found['gaps'][one - 1], signed=True)})" for one in numbers
        )

    name, largest, predicted = found["name"], found["largest"], found["predicted"]
    if None in found["gaps"]:
        yield f"The gaps of {name} were not evaluated: one of its sides has no call that was read."
        return
    yield f"The largest gap of {name} is at {at(largest)}." if largest else f"No locus has a gap in favour of {name}."
    if predicted:
        verdict = "has" if largest == [predicted] else "shares" if predicted in largest else "does not have"
        yield f"The locus named in advance, {at([predicted])}, {verdict} the largest."


def _hit_rates(figures: Json) -> Section:
    calls, gaps = figures["calls_read"], figures.get("primary_gaps", ())
    table = [
        {"locus": _label(locus), "kind": locus["kind"]}
        | {f"in {arm}": locus["hit_rates"][arm] for arm in calls}
        | {f"gap of {one['name']}": number(one["gaps"][at], signed=True) for one in gaps}
        for at, locus in enumerate(figures["loci"])
    ]
    plots = [
        Plot(
            "heatmap",
            f"Hit rates at the {kind} loci",
            [_label(locus) for locus in loci],
            {arm: [locus["hit_rates"][arm] for locus in loci] for arm in calls},
        )
        for kind in ("targeted", "control")
        if (loci := [locus for locus in figures["loci"] if locus["kind"] == kind])
    ]
    counts = ", ".join(f"{count:,} in {arm}" for arm, count in calls.items())
    lines = [" ".join(_largest_gap(one, figures["loci"])) for one in gaps]
    lines.append(f"Rates pool the seats, over the calls that were read: {counts}.")
    return Section("Hit rates", "\n".join(lines), table, plots)


def _wrong_answers(figures: Json, roster: Mapping[str, str]) -> Section:
    def person(letter: str) -> str:
        return f"{letter}, {roster[letter]}"

    def share(locus: Json, letter: str) -> str:
        wrong = locus["wrong_answers"]
        return f"{person(letter)} ({wrong.get(letter, 0):,} of {sum(wrong.values()):,})" if wrong else person(letter)

    table = [
        {
            "locus": _label(locus),
            "answer": person(locus["answer"]),
            "commonest wrong answer": "; ".join(share(locus, one) for one in locus["commonest_wrong"]) or "none",
            "predicted": share(locus, locus["predicted_wrong"]),
        }
        for locus in figures["loci"]
        if locus["kind"] == "targeted"
    ]
    return Section("Wrong answers", "Counts are of the wrong answers at each targeted locus, in all arms.", table)


def _supporting(figures: Json) -> Iterator[Section]:
    analyses = {
        "control loci right, in place of the score": figures["on_controls"],
        f"calls with a control accuracy of {figures['good_control_accuracy']:g} or more": figures["with_good_controls"],
        **{f"the flagged seat {seat} alone": tests for seat, tests in figures["flagged_seats"].items()},
        "the seats that are not flagged": figures["other_seats"],
    }
    table = [
        {
            "analysis": label,
            "contrast": test["name"],
            "difference": number(test["estimate"], signed=True),
            "interval": "–" if test["estimate"] is None else f"{interval_text(test)} ({test['level'] * 100:g}%)",
            "p": p_text(test["p"]),
            "calls": test["units"],
        }
        for label, tests in analyses.items()
        for test in tests
    ]
    if table:
        text = (
            "The primary contrast, with its registered test and no adjustment. A gain on the control loci too would "
            "suggest that an edit helps reading at large. The other rows choose calls by what they answered, so they "
            "check the registered result and do not replace it."
        )
        yield Section("Supporting analyses", text, table)


def _patterns(figures: Json) -> Section:
    marks = {True: ", flagged", False: "", None: ", not evaluated"}
    by_seat: dict[str, dict[str, str]] = {}
    for one in figures["patterns"]:
        by_seat.setdefault(one["seat"], {})[one["arm"]] = f"{one['patterns']} in {one['calls']}{marks[one['few']]}"
    table = [
        {"seat": seat, **{f"in {arm}": cells.get(arm, "–") for arm in figures["calls_read"]}}
        for seat, cells in by_seat.items()
    ]
    return Section("Answer patterns", "How many different sets of answers a seat gave, in how many calls.", table)
