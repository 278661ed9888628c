"""The figures of a text-arms run, as parts of its report."""

from collections.abc import Iterator, Mapping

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
    return Findings(figures, sections, flags=flags)


def _label(locus: Json) -> str:
    return f"{{{locus['locus']}}} {locus['expression']}"


def _hit_rates(figures: Json) -> Section:
    widest, calls = figures["widest_gap"], figures["calls_read"]
    if widest is None:
        text = "The widest gap was not evaluated: only one arm has a call that was read."
    elif widest["locus"] is None:
        text = "No locus has a gap between the arms."
    else:
        locus = figures["loci"][widest["locus"] - 1]
        ends = " against ".join(f"{number(locus['hit_rates'][arm])} in {arm}" for arm in widest["arms"])
        text = f"The widest gap is at the {locus['kind']} locus {_label(locus)}: {ends}."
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
    return Section("Hit rates", f"{text} Rates pool the seats, over the calls that were read: {counts}.", plots=plots)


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
