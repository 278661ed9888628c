"""Power by simulation of a registered contrast, with the cost of each size of study."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from equipoise.design.study import Study
from equipoise.errors import InputError, suggest
from equipoise.results.sections import Plot, Section
from equipoise.results.wording import money, number
from equipoise.spec.stopping import Stopping
from equipoise.tasks.analysis.contrasts import Comparison, comparisons
from equipoise.tasks.analysis.families import family_size
from equipoise.tasks.analysis.frames import graded
from equipoise.tasks.analysis.looks import take_look
from equipoise.tasks.preflight.claims import range_fault
from equipoise.tasks.preflight.rehearsal import synthetic_rows
from equipoise.tasks.preflight.verdict import preflight_study
from equipoise.tasks.report.page import write_page
from equipoise.tasks.stats.differences import Pairs
from equipoise.tasks.stats.sequential import Looks, look_sizes, shares_of, stops
from equipoise.tasks.stats.simulate import Layout, World, latent_correlation, within_clusters
from equipoise.units.measure import OF_THE_CALL
from equipoise.units.rows import Rows

MOST_SIMULATED_UNITS = 2_000_000_000
AMOUNTS = (*OF_THE_CALL, "steps", "tool_calls", "tool_errors")
"""The built-in measures that are never a pass or a fail."""


@dataclass(frozen=True)
class Assumptions:
    """What the user told a power simulation to assume. None leaves a value to the pilot or the default."""

    rate: float | None = None
    correlation: float | None = None
    attrition: float | None = None
    cluster_correlation: float | None = None


def power_table(
    study: Study,
    name: str | None,
    assumed: Assumptions,
    pilot: Rows | None,
    *,
    effects: Sequence[float],
    items: Sequence[int],
    draws: Sequence[int],
    simulations: int,
) -> dict[str, Any]:
    """Return the simulated power and the cost at each effect and size, and write their page."""
    verdict = preflight_study(study, pilot=True).verdict
    study = study.with_ranges(verdict["ranges"])
    tests = list(comparisons(study, synthetic_rows(study)))
    test = _chosen(tests, name)
    if test.contrast.quantile:
        raise InputError(f"{test.name}: power is simulated for means alone. Name a contrast of means.")
    piloted = _chosen(list(comparisons(study, graded(study.stages, pilot))), test.name) if pilot else None
    world, measured = _world(study, test, assumed, piloted)
    planned = test.frame.filter(pl.col("arm").is_in(test.arms))
    sizes = list(Counter(planned.unique("item").sort("item")["cluster"]).values())
    shape = {"seats": planned["seat"].n_unique(), "variants": planned["variant"].n_unique()}
    now_items, now_draws = sum(sizes), study.spec.draws
    effects = _effects(test, world, effects)
    items = items or (
        [now_items * times for times in (1, 2, 4)] if test.method.counts_items and now_items <= 1000 else [now_items]
    )
    draws = draws or ([now_draws] if len(items) > 1 else [now_draws, 2 * now_draws])
    work = sum(items) * sum(draws) * len(effects) * simulations * len(test.arms) * shape["seats"] * shape["variants"]
    if min(*items, *draws, simulations) < 1 or work > MOST_SIMULATED_UNITS:
        raise InputError("Items, draws and simulations must be at least 1, and together not so many. Ask for fewer.")

    # The rest of the family is taken to be null, which is Holm's hardest case.
    alpha = test.contrast.alpha / family_size(tests, test)
    alone = replace(test, contrast=test.contrast.model_copy(update={"alpha": alpha}))
    stopping = study.spec.stopping or Stopping(looks=1)
    # A program's calls have no worst case. Preflight gives the ceiling in its place, which cannot be scaled.
    is_bounded = not any(seat.get("behind_proxy") for seat in verdict["seats"])
    worst, table = verdict["worst_case_usd"] if is_bounded else None, []
    for count, times in product(items, draws):
        layout = Layout(test.arms, count, times, cluster_sizes=sizes, **shape)
        growth = count * times / (now_items * now_draws)
        for effect in effects:
            found, share = simulated_power(replace(alone, draws=times), layout, world, effect, simulations, stopping)
            size = {"effect": effect, "items": count, "draws": times}
            error = float(np.sqrt(found * (1 - found) / simulations))
            table.append(size | {"power": found, "standard_error": error, "worst_case_usd": worst and worst * growth})
            if study.spec.stopping:
                table[-1] |= {"expected_share": share, "expected_usd": worst and worst * growth * share}
    assumptions = {"control_mean": float(np.mean(world.scores)), "correlation": world.correlation}
    assumptions |= {"repeatability": max(world.repeatability, world.correlation), "attrition": world.attrition}
    if max(sizes) > 1:
        assumptions["cluster_correlation"] = world.cluster_correlation
    result = {
        "study": study.spec.name,
        "contrast": test.name,
        "alpha": alpha,
        "claim": test.contrast.claim,
        "margin": test.contrast.margin,
        "over_draws": test.contrast.over_draws,
        "looks": stopping.looks,
        "simulations": simulations,
        "simulated": True,
    }
    result |= {"from_pilot": bool(pilot), "assumptions": assumptions, "table": table, "report": "runs/power.html"}
    result["measured"] = [name for name in assumptions if name in measured]
    write_page(f"Power of {test.name}", [power_section(result)], study.folder / "runs" / "power.html")
    return result


def _effects(test: Comparison, world: World, asked: Sequence[float]) -> Sequence[float]:
    """Return the effects asked for, or else a few that suit the scale. An arm's mean cannot leave the scale."""
    mean, spread = float(np.mean(world.scores)), max(world.scores[-1] - world.scores[0], 1e-9)
    ends = (world.scores[0], world.scores[-1]) if world.is_pass_or_fail else test.measure.range or (-np.inf, np.inf)
    fall, rise = (round(end - mean, 12) for end in ends)
    if impossible := [effect for effect in asked if not fall <= effect <= rise]:
        raise InputError(
            f"--effects: with the control at {mean:.3g}, an effect of {impossible[0]:+g} would leave the scale of "
            f"{ends[0]:g} to {ends[1]:g}. Give effects from {fall:+.3g} to {rise:+.3g}, or another --rate."
        )
    sign, room = (-1, -fall) if test.alternative == "less" else (1, rise)
    usual = [share * min(spread, room / 0.3) for share in (0.05, 0.1, 0.2, 0.3)]
    if margin := test.contrast.margin:
        around = [share * margin for share in (-1, -0.5, 0, 0.5)]
        usual = [margin + effect for effect in (0, *usual[:3])] if test.contrast.claim == "better" else around
    fitting = [effect for size in usual if fall <= (effect := round(sign * size, 6) + 0.0) <= rise]
    return asked or fitting or [0.0]


def simulated_power(
    test: Comparison, layout: Layout, world: World, effect: float, simulations: int, stopping: Stopping
) -> tuple[float, float]:
    """Return how often the test shows what it seeks, and the share of the clusters that it takes on average."""
    random, count = np.random.default_rng(abs(test.seed)), min(stopping.looks, layout.clusters)
    shares, wave = shares_of(look_sizes(layout.clusters, count)), pl.col("cluster") * count // layout.clusters + 1
    alpha, sides = test.contrast.alpha, test.contrast.sides
    found, taken = 0, 0.0
    for _ in range(simulations):
        frame = layout.draw(world, dict.fromkeys(test.treatment, effect), random).with_columns(wave=wave)
        course = test.fresh_course()
        looks = Looks(shares, test.arms, [course], stopping.futility)
        while looks.going:
            take_look(looks, [replace(test, frame=frame)])
        found += stops(shares, course.p_values(), alpha, sides)
        taken += shares[looks.taken - 1]
    return found / simulations, taken / simulations


def _chosen(tests: Sequence[Comparison], name: str | None) -> Comparison:
    """Return the test with this name, or the first if no name is given."""
    for test in tests:
        if name in (None, test.name, test.contrast.name):
            return test
    raise InputError(f'There is no contrast "{name}". {suggest(name or "", [test.name for test in tests])}')


def _world(study: Study, test: Comparison, assumed: Assumptions, pilot: Comparison | None) -> tuple[World, set[str]]:
    """Return the model of the scores that a power simulation draws from, and which of its values the pilot gave."""
    shares = (assumed.rate, assumed.correlation, assumed.attrition)
    if not all(share is None or 0 <= share < 1 for share in shares) or assumed.rate == 0:
        raise InputError("The rate, the correlation and the attrition must lie between 0 and 1.")
    if not 0 <= (assumed.cluster_correlation or 0) <= 1:
        raise InputError("--cluster-correlation: give a number from 0 to 1.")
    if test.claim and (fault := range_fault(test.measure) or test.margin_fault):
        raise InputError(f"{test.name}: {fault}")
    if test.claim and not (test.measure.range or pilot):
        raise InputError(f"{test.name}: a claim on {test.measure.name} needs real values to plan from. Use --pilot.")
    is_amount = test.measure.name in AMOUNTS and not test.measure.range
    if is_amount and (assumed.rate or not pilot):
        raise InputError(
            f"{test.name}: {test.measure.name} needs real values to plan from. Use --pilot, and no --rate."
        )
    low, high = test.measure.range or (0, 1)
    right = min(max(round((assumed.rate or 0.5) * 1000), 1), 999)
    greedy = all(seat.params.get("temperature") == 0 for seat in study.spec.seats.values())
    clustered = test.frame["cluster"].n_unique() < test.frame["item"].n_unique()
    scores = [float(low)] * (1000 - right) + [float(high)] * right
    world = World(scores, repeatability=1 if greedy else 0.7, cluster_correlation=0.5 * clustered)
    measured: set[str] = set()
    if pilot:
        frame = pilot.frame.filter(pl.col("arm").is_in(pilot.arms))
        scored = frame.drop_nulls("score")
        control, treated = (scored.filter(pl.col("arm") == arms[0]) for arms in (pilot.control, pilot.treatment))
        if control["score"].n_unique() < 2 and assumed.rate is None:
            raise InputError("The pilot's control scores do not vary. Run a larger pilot, or give --rate.")
        pairs = control.join(treated, on=["item", "seat", "variant"]).sort("position", "position_right")
        twins = control.join(control, on=["item", "seat", "variant"]).filter(
            pl.col("position") != pl.col("position_right")
        )
        between, within = (
            latent_correlation(both["score"].to_list(), both["score_right"].to_list()) for both in (pairs, twins)
        )
        paired = Pairs.of(frame, pilot.treatment, pilot.control, pilot.minus)
        together = within_clusters(paired) if paired else None
        estimates = {"correlation": between, "repeatability": within, "cluster_correlation": together}
        measured = {"attrition", *(name for name, value in estimates.items() if value is not None)}
        measured |= set() if assumed.rate else {"control_mean"}
        world = World(
            world.scores if assumed.rate else sorted(control["score"]),
            world.correlation if between is None else between,
            world.repeatability if within is None else within,
            frame["score"].null_count() / frame.height,
            world.cluster_correlation if together is None else together,
            (0, np.inf) if is_amount else (low, high),
        )
    given = {name: value for name, value in vars(assumed).items() if name != "rate" and value is not None}
    return replace(world, **given), measured - given.keys()


def power_section(result: dict[str, Any]) -> Section:
    """Return the report's section for a table of power."""
    table = result["table"]
    series: dict[str, list[float]] = {}
    for row in table:
        series.setdefault(f"{row['items']} items × {row['draws']}", []).append(row["power"])
    effects = [row["effect"] for row in table[: len(table) // len(series)]]
    sources: dict[str, list[str]] = {"From the pilot": [], "Assumed": []}
    for name, value in result["assumptions"].items():
        source = "From the pilot" if name in result["measured"] else "Assumed"
        sources[source].append(f"{name.replace('_', ' ')} {value:.2f}")
    text = f"From {result['simulations']} simulated studies a row, at a threshold of {result['alpha']:.3g}."
    text += "".join(f" {source}: {', '.join(values)}." for source, values in sources.items() if values)
    if result["claim"]:
        margin = f", with a margin of {result['margin']:g}," if result["margin"] else ""
        text += f' The power is the chance that the claim "{result["claim"]}"{margin} passes.'
    if result["over_draws"] != "mean":
        rate = "pass^k" if result["over_draws"] == "all" else "pass@k"
        text += (
            f" An effect is a change in one draw's chance to pass. The test is of {rate}, with the row's draws as k."
        )
    if result["looks"] > 1:
        text += f" With {result['looks']} looks, the expected cost is for a run that this contrast alone stops."
    rows = [
        {"items": row["items"], "draws": row["draws"], "effect": number(row["effect"], signed=True)}
        | {"power": f"{row['power']:.2f} ± {row['standard_error']:.2f}", "worst case": money(row["worst_case_usd"])}
        | ({"expected": f"{money(row['expected_usd'])} ({row['expected_share']:.0%})"} if "expected_usd" in row else {})
        for row in table
    ]
    plot = Plot(
        "lines", "Power against the effect, for each number of items × draws", effects, series, "effect", "power"
    )
    return Section(f"Power of the contrast {result['contrast']}", text, rows, [plot])
