"""The figures of a text-arms run, as parts of its report."""

from collections.abc import Iterator, Mapping, Sequence

from equipoise.adapters.text_arms.options import ONLY_PASSAGE, Options
from equipoise.adapters.text_arms.records import Figures, LocusFigures, PrimaryGaps, Retest
from equipoise.design.adapter import Findings
from equipoise.errors import counted
from equipoise.results.intervals import interval_cell
from equipoise.results.sections import Plot, Section
from equipoise.results.wording import number, p_text, span


def describe_figures(figures: Figures, options: Options) -> Findings:
    if not any(figures["calls_read"].values()):
        return Findings(figures, void=["No call gave one roster letter for every locus."], methods=_methods(options))
    sections = [_hit_rates(figures), _wrong_answers(figures, options), *_supporting(figures), _patterns(figures)]
    flags = [
        f"The seat {seat} gave only one or two answer patterns in "
        + ", ".join(pattern["arm"] for pattern in figures["patterns"] if pattern["few"] and pattern["seat"] == seat)
        + ', so its draws there are near copies. Its result is shown apart, under "Supporting analyses".'
        for seat in figures["flagged_seats"]
    ]
    return Findings(figures, sections, flags=flags, lead=list(_ceiling(figures)), methods=_methods(options))


def _methods(options: Options) -> str:
    """Return the study's sentences for the methods paragraph."""
    passages = options.by_item.values()
    targeted, loci = sum(keys.targeted for keys in passages), sum(len(keys.loci) for keys in passages)
    kind = "share" if options.scores_shares else "number"
    material = f"The {len(passages)} passages have" if len(passages) > 1 else "The passage has"
    reading = "Each passage was first read without markers, in a turn of its own. " * (options.reading is not None)
    return (
        f"{material} {counted(targeted, 'targeted expression')}, and {loci - targeted:,} as controls, in text that is "
        f"the same in all arms. {reading}One reply says whom each expression of a passage refers to, from a lettered "
        f"list of persons. Its score is the {kind} of targeted expressions right."
    )


def _ceiling(figures: Figures) -> Iterator[str]:
    """Yield the caution that the control arm is too near the ceiling, if it is."""
    ceiling = figures["ceiling"]
    if ceiling and ceiling["reached"]:
        yield (
            f"With {' and '.join(ceiling['arms'])} at or near the ceiling, "
            "no loss can be detected with this instrument: "
            f"{ceiling['share']:.1%} of the targeted loci were right with no help, and {ceiling['near'] * 100:g}% "
            "was registered as too many for a gain to show."
        )


def _label(locus: LocusFigures) -> str:
    """Return a locus's passage, number and expression, as a table names it."""
    return f"{locus.get('passage', '')} {{{locus['locus']}}} {locus['expression']}".lstrip()


def _largest_gap(contrast: PrimaryGaps, loci: Sequence[LocusFigures]) -> Iterator[str]:
    """Yield the sentences that say which locus has the largest gap, and whether that was predicted."""

    def at(numbers: Sequence[int]) -> str:
        return " and ".join(
            f"{{{locus}}} {loci[locus - 1]['expression']} ({number(contrast['gaps'][locus - 1], signed=True)})"
            for locus in numbers
        )

    name = contrast["name"] + (f" in {contrast['passage']}" if "passage" in contrast else "")
    largest, predicted = contrast["largest"], contrast["predicted"]
    if None in contrast["gaps"]:
        yield f"The gaps of {name} were not evaluated: one of its sides has no call that was read."
        return
    yield f"The largest gap of {name} is at {at(largest)}." if largest else f"No locus has a gap in favour of {name}."
    if predicted:
        verdict = "has" if largest == [predicted] else "shares" if predicted in largest else "does not have"
        yield f"The locus named in advance, {at([predicted])}, {verdict} the largest."


def _hit_rates(figures: Figures) -> Section:
    """Return the section with each locus's hit rate in each arm."""
    calls, gaps = figures["calls_read"], figures["primary_gaps"]
    table = [
        {"locus": _label(locus), "kind": locus["kind"]}
        | {f"in {arm}": locus["hit_rates"][arm] for arm in calls}
        | {
            f"gap of {gap['name']}": number(gap["gaps"][locus["locus"] - 1], signed=True)
            for gap in gaps
            if gap.get("passage") == locus.get("passage")
        }
        for locus in figures["loci"]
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
    lines = [
        " ".join(_largest_gap(gap, [locus for locus in figures["loci"] if locus.get("passage") == gap.get("passage")]))
        for gap in gaps
    ]
    lines.append(f"Rates are averaged over the seats, on the calls that were read: {counts}.")
    return Section("Hit rates", "\n".join(lines), table, plots, published=True)


def _wrong_answers(figures: Figures, options: Options) -> Section:
    """Return the section that sets each targeted locus's wrong answers against the predicted ones."""
    table, passages = [], options.by_item
    for locus in (locus for locus in figures["loci"] if locus["kind"] == "targeted"):
        keys, wrong = passages[locus.get("passage", ONLY_PASSAGE)], locus["wrong_answers"]
        predicted, commonest = keys.loci[locus["locus"] - 1].predictions, locus["commonest_wrong"]
        foreseen = (
            "yes" if set(commonest) <= set(predicted) else "in a tie" if set(commonest) & set(predicted) else "no"
        )
        table.append(
            {
                "locus": _label(locus),
                "answer": _persons([locus["answer"]], keys.roster, {}),
                "commonest wrong answer": "; ".join(_persons([letter], keys.roster, wrong) for letter in commonest)
                or "none",
                "predicted": _persons(predicted, keys.roster, wrong),
                "as predicted": foreseen if wrong else "–",
            }
        )
    return Section("Wrong answers", "Counts are of the wrong answers at each targeted locus, in all arms.", table)


def _persons(letters: Sequence[str], roster: Mapping[str, str], wrong: Mapping[str, int]) -> str:
    """Return the persons with these letters, and how many of the wrong answers named any of them."""
    named = ", or ".join(f"{letter}, {roster[letter]}" for letter in letters)
    return (
        f"{named} ({sum(wrong.get(letter, 0) for letter in letters):,} of {sum(wrong.values()):,})" if wrong else named
    )


def _supporting(figures: Figures) -> Iterator[Section]:
    """Yield the section on the supporting analyses, such as that of the control loci."""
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
    """Return the section on how many different sets of answers each seat gave."""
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
