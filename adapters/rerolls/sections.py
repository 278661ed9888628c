"""Puts a rerolls study's figures into words, tables and plots."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product

from equipoise.adapters.rerolls.cases import ANSWER, HELPED, HURT, RANDOM, REWRITE
from equipoise.adapters.rerolls.changes import EXCERPT_WORDS, excerpts, marked
from equipoise.adapters.rerolls.figures import SAMPLES, Measures
from equipoise.adapters.rerolls.methods import methods_of
from equipoise.adapters.rerolls.options import Options
from equipoise.adapters.rerolls.records import Asymmetry, Baseline, CaseVerdict, Figures, Group
from equipoise.design.adapter import Findings
from equipoise.design.study import Study
from equipoise.results.sections import Marked, Plot, Section
from equipoise.results.wording import p_text
from equipoise.tasks.render.rerolls import FIRST, reroll_names

SIDE_BY_SIDE = 20
EXTREMES_ALONE = "Rates among the picked extremes describe those cases alone, and not the items at large."
LABELS = {-1: "harmful", 0: "neutral", 1: "helpful"}
FLIPS: dict[Group, str] = {
    HELPED: "a harmful wording",
    HURT: "a helpful wording",
    RANDOM: "a wording that reversed another",
}
COLUMNS: dict[CaseVerdict, str] = {
    "flipped": "flipped with v1",
    "flipped_without_v1": "flipped without v1",
    "consistent": "consistent",
    "drifted": "only drifted to neutral",
    "held": "held",
}


def narrow_band(options: Options, study: Study) -> str | None:
    """Return a warning if the neutral band is so narrow that one reader can move a wording out of it."""
    readers = len(study.stage(ANSWER).seats)
    if Fraction(repr(options.band)) >= Fraction(1, readers):
        return None
    return (
        f"The neutral band, {options.band * 100:g} points, is narrower than one reader's step of "
        f"{100 / readers:.3g} points, so one reader alone can make a wording helpful or harmful."
    )


def whole_sample(options: Options, study: Study) -> str | None:
    """Return a warning if the random sample takes every item."""
    if study.sample is not None or options.sample < len(study.items):
        return None
    return f"The random sample of {options.sample} takes all {len(study.items)} items, so it holds every extreme too."


def findings_of(measures: Measures) -> Findings:
    """Return a rerolls study's figures with their sections, cautions and methods."""
    figures = measures.figures()
    rates = {
        "extremes": _rates(
            measures, figures, "Flips and consistency: extremes", ["extremes", HURT, HELPED], EXTREMES_ALONE
        ),
        RANDOM: _rates(measures, figures, "Flips and consistency: random sample", [RANDOM], _RANDOM),
    }
    sections = [
        _reversals(measures, figures["asymmetry"]),
        _luck(measures, figures),
        *(rates[group] for group in _samples(measures)),
        _unusable(measures, figures),
        _fragility(measures, figures),
        _movement(measures, figures),
        _drift(measures, figures),
        _cases(measures),
        _side_by_side(measures),
    ]
    shown = sections if measures.picks else [Section("Rerolls", "Not evaluated: no case was picked.")]
    flags, lead = list(_flags(measures, figures)), list(_lead(measures, figures))
    return Findings(figures, shown, flags=flags, lead=lead, methods=methods_of(measures))


def _samples(measures: Measures) -> list[str]:
    """Return the ways of picking cases that the study registers."""
    sizes = measures.options.extremes, measures.options.sample
    return [group for group, size in zip(SAMPLES, sizes, strict=True) if size]


def _groups(measures: Measures) -> list[Group]:
    """Return the groups of cases that the study picked: helped, hurt or random."""
    return [group for group in FLIPS if (RANDOM if group == RANDOM else "extremes") in _samples(measures)]


def _of(count: int | None, among: int) -> str:
    """Return words such as "3 of 12 (25%)", or "not evaluated"."""
    return "not evaluated" if count is None or not among else f"{count} of {among} ({count / among * 100:.3g}%)"


def _points(value: float | Fraction | None) -> str | None:
    """Return a share in percentage points, as text."""
    return None if value is None else f"{float(value) * 100:z.1f}"


def _percents(ends: Sequence[float] | None) -> str:
    """Return an interval's ends as percentages, or a dash."""
    return " to ".join(f"{end * 100:.3g}%" for end in ends) if ends else "–"


def _flips(asymmetry: Asymmetry, group: Group) -> str:
    """Return the clause that says how many of a group's cases flipped, with its interval."""
    counts = asymmetry[group]
    if not counts["cases"]:
        return f"no {group} case was rerolled"
    interval = f"95% interval {_percents(counts['interval'])}, Clopper-Pearson"
    return f"{counts['flipped']} of {counts['cases']} {group} cases had {FLIPS[group]} ({interval})"


def _lead(measures: Measures, figures: Figures) -> Iterator[str]:
    """Yield the headline's sentences on how often a reroll reversed a case. What could not be tested is a flag."""
    fresh = figures["asymmetry"]["fresh"]
    if fresh["p"] is None:
        yield from (f"{_flips(fresh, group)}." for group in (HELPED, HURT) if fresh[group]["cases"])
    elif not any(measures.has_room(case) for case in measures.members("fresh", "extremes") if case.rerolls):
        extremes = figures["fresh"]["extremes"]
        yield (
            f"{extremes['held']['exposed_count']} of {extremes['exposed']} extremes kept their side in every wording. "
            "No asymmetry could show: each original had the worst score where it was helped, and the best where it "
            "was hurt, so no wording could reverse it. More readers or draws would leave room."
        )
    else:
        shown = "The shares differ" if fresh["p"] <= 0.05 else "The data do not show that the shares differ"
        yield f"{_flips(fresh, HELPED)}, and {_flips(fresh, HURT)}. {shown} (exact p = {p_text(fresh['p'])})."
    if fresh[RANDOM]["cases"]:
        yield f"{_flips(fresh, RANDOM)}."


def _reversals(measures: Measures, asymmetry: dict[Baseline, Asymmetry]) -> Section:
    """Return the section on how often a reroll reversed the effect in each group."""
    options = measures.options
    table = [
        {"baseline": baseline, "group": group, "with": FLIPS[group]}
        | {"cases": _of(asymmetry[baseline][group]["flipped"], asymmetry[baseline][group]["cases"])}
        | {"95% interval (Clopper-Pearson)": _percents(asymmetry[baseline][group]["interval"])}
        | (
            {"p, helped against hurt": p_text(asymmetry[baseline]["p"]) if group == HELPED else ""}
            if options.extremes
            else {}
        )
        for baseline, group in product(reversed(measures.baselines), _groups(measures))
    ]
    text = "How often another wording reverses what v1 did, among cases with a usable reroll."
    if options.ask_afresh:
        text += " The headline takes the fresh answers to the original and v1, which played no part in the picking."
    text += " The cases are taken as independent, though an item may be picked under several conditions."
    if options.extremes:
        text += (
            " The test is Fisher's, two-sided. An original that every reader got right leaves no room for a helpful "
            "wording, nor one that all got wrong for a harmful one."
        )
    title = "Asymmetry of helped and hurt cases" if options.extremes else "Reversals in the random sample"
    return Section(title, text, table, published=True)


def _flags(measures: Measures, figures: Figures) -> Iterator[str]:
    """Yield the rerolls study's cautions."""
    options = measures.options
    if figures["first"]["extremes"]["cases"]:
        yield EXTREMES_ALONE
    if options.extremes and (fresh := figures["asymmetry"]["fresh"])["p"] is None:
        lacking_sides = " and ".join(_flips(fresh, group) for group in (HELPED, HURT) if not fresh[group]["cases"])
        yield f"The asymmetry of helped and hurt cases cannot be tested: {lacking_sides}."
    yield from _design_flags(measures)
    if narrow := narrow_band(options, measures.study):
        yield narrow
    if whole := whole_sample(options, measures.study):
        yield whole
    if not options.sample:
        yield "There is no random sample, so nothing here describes the rerolls of an ordinary item."
    picked = figures["first"]["extremes"]["cases"]
    wanted = 2 * options.extremes * len(measures.conditions)
    if picked < wanted:
        yield f"Only {picked} of {wanted} extremes were picked: no reader flipped that way on any item that was left."
    rewrites = measures.rows.get(REWRITE, ())
    if lacking := sum(not row.usable for row in rewrites):
        yield f"{lacking} of {len(rewrites)} first rewrites were unusable, and those could not be picked."
    for group in SAMPLES:
        first, noun = figures["first"][group], "extremes" if group == "extremes" else "random cases"
        if alone := first["cases"] - first["exposed"]:
            yield f"{alone} of the {noun} have v1 alone, so they are consistent by default. See the exposed cases."
        if unread := figures["fresh"][group]["unread"]:
            yield f"{unread} of the {noun} lack fresh answers, and are left out of the fresh figures."
        if repeated := sum(counts["repeated"] for counts in figures["wordings"][group].values()):
            yield f"Among the {noun}, wordings that repeat the original or one another aid consistency: {repeated}."


def _design_flags(measures: Measures) -> Iterator[str]:
    """Yield what the choice of translators and of the readers' temperature does to the figures."""
    options, study = measures.options, measures.study
    if options.first_translator not in (None, options.translator):
        yield (
            f"v1 came from {options.first_translator} and the rerolls from {options.translator}. Unless those are one "
            "translator, a change from v1 to the rerolls may be the translator's, and not the luck of a wording."
        )
    temperatures = {study.spec.seats[reader].params.get("temperature") for reader in measures.readers}
    is_greedy = temperatures == {0} if options.reader_temperature is None else options.reader_temperature == 0
    if is_greedy and options.ask_afresh:
        yield "The readers are at temperature 0, so their fresh answers mostly repeat the first, and show little noise."
    elif options.extremes and not (is_greedy or options.ask_afresh):
        yield "The original and v1 were not asked afresh, so luck in the answers that picked an extreme stays in it."


def _luck(measures: Measures, figures: Figures) -> Section:
    """Return the report section that separates the style's effect from luck in the answers and the wording."""
    afresh = (
        "What is gone when v1 is asked afresh was luck in the answers that did the picking: regression to the mean. "
    )
    text = (
        f"The mean change from the original, in points. {afresh * measures.options.ask_afresh}"
        "What is gone in the rerolls was luck of that one wording. What remains sets the style apart from the "
        "original, which is itself only one wording."
    ) + " The random sample was not picked by its answers." * bool(measures.options.sample)
    groups, baselines = [group for group in (HURT, HELPED, RANDOM) if group in _groups(measures)], measures.baselines
    series = {
        f"v1, {baseline}": [figures[baseline][group]["effect"]["v1"] for group in groups] for baseline in baselines
    }
    for baseline in baselines:
        series[f"rerolls, {baseline}"] = [figures[baseline][group]["effect"]["rerolls"] for group in groups]
    table = [
        {"group": group, "cases": figures["fresh"][group]["effect"]["cases"]}
        | {name: _points(values[at]) for name, values in series.items()}
        for at, group in enumerate(groups)
    ]
    drawn = {
        name: [change and change * 100 for change in series[name]]
        for name in (*(f"v1, {baseline}" for baseline in baselines), f"rerolls, {baselines[-1]}")
    }
    plot = Plot("bars", "Change from the original", groups, drawn, x_label="points")
    return Section("Style or luck", text, table, [plot], published=True)


_RANDOM = (
    "A random case's side is the label of v1's first answers. One that began neutral has no side to hold or to "
    "drift from, and flips when it has wordings on both sides."
)


def _rates(measures: Measures, figures: Figures, title: str, groups: list[str], note: str) -> Section:
    """Return the section with these groups' rates of flips and of consistency."""
    table = []
    for baseline, group in product(measures.baselines, groups):
        tally = figures[baseline][group]
        place = {"baseline": baseline, "group": group}
        of_all = {column: _of(tally[name]["count"], tally["cases"]) for name, column in COLUMNS.items()}
        of_exposed = {column: _of(tally[name]["exposed_count"], tally["exposed"]) for name, column in COLUMNS.items()}
        table.append({**place, "over": "all", "cases": tally["cases"], **of_all})
        table.append({**place, "over": "exposed", "cases": tally["exposed"], **of_exposed})
    method = (
        f"A wording is helpful or harmful when its mean over the readers is more than {measures.options.band * 100:g} "
        "points above or below the original's, and else neutral. A case flips when any wording is on the opposite "
        "side, is consistent when every available wording has one label, and holds when that label is its own side. "
        "An exposed case got at least one usable reroll.\nThe first baseline takes the answers to the original and v1 "
        "that did the picking."
    ) + " The fresh baseline takes new answers to both." * measures.options.ask_afresh
    return Section(title, f"{method}\n{note}" if len(groups) > 1 or not measures.options.extremes else note, table)


def _unusable(measures: Measures, figures: Figures) -> Section:
    """Return the section on the rerolls that gave no usable wording."""
    table = []
    for group, condition in product(_samples(measures), measures.conditions):
        made, tally = figures["wordings"][group][condition], figures["first"][group]["conditions"][condition]
        table.append(
            {
                "group": group,
                "condition": condition,
                "unusable rerolls": _of(made["unusable"], made["rerolls"]),
                "exposed cases": _of(tally["exposed"], tally["cases"]),
            }
        )
    text = "A reroll is unusable when it was blank, refused, cut off or lost. No reader saw it."
    return Section("Rerolls that gave nothing usable", text, table)


def _fragility(measures: Measures, figures: Figures) -> Section:
    """Return the section on how much a case's effect varies across its wordings."""
    table = []
    for group, condition in product(_samples(measures), [*measures.conditions, None]):
        row: dict[str, object] = {"group": group, "condition": condition or "(all)"}
        for baseline in measures.baselines:
            whole = figures[baseline][group]
            fragility = (whole["conditions"][condition] if condition else whole)["fragility"]
            row.setdefault("cases", fragility["cases"])
            row[f"mean SD, {baseline}"] = _points(fragility["mean_sd"])
            row[f"fragile, {baseline}"] = _of(fragility["fragile"], fragility["cases"])
        table.append(row)
    text = (
        "The sample standard deviation over a case's wordings, in points, where it has at least two. "
        f"A case is fragile above the registered {measures.options.fragile_above * 100:g} points."
    )
    return Section("Fragility", text, table)


def _movement(measures: Measures, figures: Figures) -> Section:
    """Return the section on how each reader's scores moved between v1 and the rerolls."""
    table = []
    for group, reader, condition in product(_samples(measures), measures.readers, measures.conditions):
        row: dict[str, object] = {
            "group": group,
            "reader": reader,
            "on originals": _points(figures["originals"][reader]),
            "condition": condition,
        }
        for baseline in measures.baselines:
            moved = figures[baseline][group]["conditions"][condition]["readers"][reader]
            row.setdefault("cases", moved["cases"])
            row[f"net, {baseline} v1"] = _points(moved["net"])
            row[f"absolute, {baseline} v1"] = _points(moved["absolute"])
        table.append(row)
    text = (
        "Each reader's score on the rerolls less its score on v1, in points, beside its accuracy on all the originals. "
        "Moves in opposite directions cancel in the net figure, and add up in the absolute one."
    )
    return Section("Movement between v1 and the rerolls", text, table)


def _drift(measures: Measures, figures: Figures) -> Section:
    """Return the section on wordings that lost a term or the original's meaning."""
    table = []
    for group, condition in product(_samples(measures), measures.conditions):
        made = figures["wordings"][group][condition]
        row = {
            "group": group,
            "condition": condition,
            "wordings that lost a term": _of(made["lost_terms"], made["usable"]),
        }
        judged = {"judged": _of(made["judged"], made["usable"]), "mean grade": made["mean_grade"]}
        table.append(row | judged if measures.options.judge else row)
    text = "A wording that lost a registered term may pose another problem. Such wordings stay in every figure."
    if judge := measures.options.judge:
        text += f" The judge's grades are model-labelled, from {judge.range[0]:g} to {judge.range[1]:g}."
    return Section("Drift of meaning", text, table)


def _cases(measures: Measures) -> Section:
    """Return the section with each case's change under each wording."""
    table = []
    names = [FIRST, *reroll_names(measures.options.rerolls)]
    for first, fresh in zip(measures.cases["first"], measures.cases["fresh"], strict=True):
        row: dict[str, object] = {"condition": first.condition, "group": first.group, "item": first.item}
        picking = [("v1, first", first, FIRST)] * measures.options.ask_afresh
        for column, case, name in [*picking, *((name, fresh, name) for name in names)]:
            shown = name in case.effects
            row[column] = f"{float(case.effects[name]) * 100:+.1f} {LABELS[case.labels[name]]}" if shown else None
        row["SD"] = None if fresh.variance is None else _points(float(fresh.variance) ** 0.5)
        lost = {name: measures.lost.get((first.condition, first.item, name)) for name in names}
        table.append(row | {"lost": "; ".join(f"{name}: {', '.join(terms)}" for name, terms in lost.items() if terms)})
    which = ": fresh, but for the first column" * measures.options.ask_afresh
    return Section("Cases", f"Each wording's change from the original, in points{which}.", table)


def _side_by_side(measures: Measures) -> Section:
    """Return the section that shows cases' wordings side by side."""
    names = [FIRST, *reroll_names(measures.options.rerolls)]
    cases = {(case.condition, case.item): case for case in measures.cases["fresh"]}

    def doubt(case: tuple[str, str]) -> tuple[int, float, float]:
        places = [(*case, name) for name in names]
        grades = [measures.grades[place] for place in places if place in measures.grades]
        lost = sum(len(measures.lost.get(place, ())) for place in places)
        return -lost, min(grades, default=float("inf")), -float(cases[case].variance or 0)

    def cells(condition: str, item: str) -> Iterator[tuple[str, str | Marked]]:
        made, effects = measures.made[condition, item], cases[condition, item].effects
        original, wordings = excerpts(measures.text(item), {name: row.text for name, row in made.items() if row.usable})
        yield "original", " ".join(original)
        for name in names:
            if name not in wordings:
                yield name, f"[unusable: {made[name].reason or made[name].outcome}]"
                continue
            place = condition, item, name
            notes = [f"[change: {_points(effects[name])}]"] if name in effects else []
            notes += [f"[lost: {', '.join(measures.lost[place])}]"] if measures.lost[place] else []
            notes += [f"[grade: {measures.grades[place]:g}]"] if place in measures.grades else []
            first, *rest = marked(wordings[name], original if name == FIRST else wordings.get(FIRST, original))
            yield name, {"pieces": ["\n".join([*notes, first]), *rest]}

    shown = sorted(cases, key=doubt)[:SIDE_BY_SIDE]
    table = [{"case": f"{item}, {condition}", **dict(cells(condition, item))} for condition, item in shown]
    text = (
        f"{len(shown)} of {len(cases)} cases: first those that lost the most terms, then the lowest graded, then the "
        "most fragile. In v1, words that the original lacks are marked, and in a reroll, words that v1 lacks. "
        f"A text of over {EXCERPT_WORDS} words is cut to the passage that changed most. The export has every wording."
    )
    return Section("Wordings side by side", text, table)
