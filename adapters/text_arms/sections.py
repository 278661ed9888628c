"""The figures of a text-arms run, as parts of its report."""

from collections.abc import Iterator, Mapping, Sequence

from equipoise.adapters.text_arms.records import Figures, LocusFigures, PrimaryGaps, Retest
from equipoise.design.adapter import Findings, Plot, Section
from equipoise.results.intervals import interval_cell
from equipoise.results.wording import number, p_text, span


def describe_figures(figures: Figures, roster: Mapping[str, str]) -> Findings:
    if not any(figures["calls_read"].values()):
        return Findings(figures, void=["No call gave one roster letter for every locus."])
    sections = [_hit_rates(figures), _wrong_answers(figures, roster), *_supporting(figures), _patterns(figures)]
    flags = [
        f"The seat {seat} gave only one or two answer patterns in "
        + ", ".join(pattern["arm"] for pattern in figures["patterns"] if pattern["few"] and pattern["seat"] == seat)
        + ', so its draws there are near copies. Its result is shown apart, under "Supporting analyses".'
        for seat in figures["flagged_seats"]
    ]
    return Findings(figures, sections, flags=flags, lead=list(_ceiling(figures)))


def _ceiling(figures: Figures) -> Iterator[str]:
    ceiling = figures["ceiling"]
    if ceiling and ceiling["reached"]:
        yield (
            f"With {' and '.join(ceiling['arms'])} at or near the ceiling, "
            "no loss can be detected with this instrument: "
            f"{ceiling['share']:.1%} of the targeted loci were right with no help, and {ceiling['near'] * 100:g}% "
            "was registered as too many for a gain to show."
        )


def _label(locus: LocusFigures) -> str:
    return f"{{{locus['locus']}}} {locus['expression']}"


def _largest_gap(contrast: PrimaryGaps, loci: Sequence[LocusFigures]) -> Iterator[str]:
    def at(numbers: Sequence[int]) -> str:
        return " and ".join(
            f"{_label(loci[locus - 1])} ({number(contrast['gaps'][locus - 1], signed=True)})" for locus in numbers
        )

    name, largest, predicted = contrast["name"], contrast["largest"], contrast["predicted"]
    if None in contrast["gaps"]:
        yield f"The gaps of {name} were not evaluated: one of its sides has no call that was read."
        return
    yield f"The largest gap of {name} is at {at(largest)}." if largest else f"No locus has a gap in favour of {name}."
    if predicted:
        verdict = "has" if largest == [predicted] else "shares" if predicted in largest else "does not have"
        yield f"The locus named in advance, {at([predicted])}, {verdict} the largest."


def _hit_rates(figures: Figures) -> Section:
    calls, gaps = figures["calls_read"], figures["primary_gaps"]
    table = [
        {"locus": _label(locus), "kind": locus["kind"]}
        | {f"in {arm}": locus["hit_rates"][arm] for arm in calls}
        | {f"gap of {gap['name']}": number(gap["gaps"][at], signed=True) for gap in gaps}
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
    lines = [" ".join(_largest_gap(gap, figures["loci"])) for gap in gaps]
    lines.append(f"Rates pool the seats, over the calls that were read: {counts}.")
    return Section("Hit rates", "\n".join(lines), table, plots)


def _wrong_answers(figures: Figures, roster: Mapping[str, str]) -> Section:
    def person(letter: str) -> str:
        return f"{letter}, {roster[letter]}"

    def share(locus: LocusFigures, letter: str | None) -> str:
        assert letter is not None  # Loading refuses a targeted locus that predicts no wrong answer.
        wrong = locus["wrong_answers"]
        return f"{person(letter)} ({wrong.get(letter, 0):,} of {sum(wrong.values()):,})" if wrong else person(letter)

    table = [
        {
            "locus": _label(locus),
            "answer": person(locus["answer"]),
            "commonest wrong answer": "; ".join(share(locus, letter) for letter in locus["commonest_wrong"]) or "none",
            "predicted": share(locus, locus["predicted_wrong"]),
        }
        for locus in figures["loci"]
        if locus["kind"] == "targeted"
    ]
    return Section("Wrong answers", "Counts are of the wrong answers at each targeted locus, in all arms.", table)


def _supporting(figures: Figures) -> Iterator[Section]:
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
            "interval": "–" if test["estimate"] is None else _interval_cell(test),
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


def _patterns(figures: Figures) -> Section:
    marks = {True: ", flagged", False: "", None: ", not evaluated"}
    by_seat: dict[str, dict[str, str]] = {}
    for pattern in figures["patterns"]:
        cell = f"{pattern['patterns']} in {pattern['calls']}{marks[pattern['few']]}"
        by_seat.setdefault(pattern["seat"], {})[pattern["arm"]] = cell
    table = [
        {"seat": seat, **{f"in {arm}": cells.get(arm, "–") for arm in figures["calls_read"]}}
        for seat, cells in by_seat.items()
    ]
    return Section("Answer patterns", "How many different sets of answers a seat gave, in how many calls.", table)


def _interval_cell(test: Retest) -> str:
    ends = "degenerate" if test["degenerate"] else span(test["interval"])
    return interval_cell(ends, test["interval_method"], test["level"])
