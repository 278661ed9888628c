"""The sentences that warn of what weakens a result."""

from collections.abc import Iterator, Mapping, Sequence
from math import sqrt

from equipoise.errors import counted, listed_in_words
from equipoise.results.arms import Guesses, PairwiseTally, Ranked
from equipoise.results.contrasts import ContrastResult, Ends, Stop, SupportingAnalysis
from equipoise.results.wording import number, part_name, span
from equipoise.units.measure import Measure
from equipoise.units.rows import Outcome

MUCH_BY_ORDER, MUCH_BY_LENGTH = 0.2, 0.75
_LOSSES = {
    Outcome.FAILED: ("failed", "failed"),
    Outcome.DROPPED: ("was dropped", "were dropped"),
    Outcome.HARNESS_ERROR: ("had a harness error", "had a harness error"),
}
STOPPED_WITHOUT_LOOKS = "The run was stopped at a look, and without [stopping] no p or interval here allows for that."

# Each of these, and of the next five functions' sentences, follows a contrast's name and a colon.
NO_WIDTH = "the interval has no width because the scores do not vary. That does not make the estimate precise."
BOOTSTRAP_DISAGREES = "the registered bootstrap interval excludes 0, but the test is not significant. Trust the test."
MISSING_COULD_REVERSE = "the missing units could reverse the sign."
UNEQUAL_LOSSES = "the arms lost different shares of their units."
UNEQUAL_ROUTES = "the arms were served by different routes."


def failures_left_out(count: int, measure: str, *, is_claim: bool) -> str:
    """Return the warning that some model failures have no value for a contrast's measure."""
    if is_claim:
        failed = counted(count, "model failure counts", "model failures count")
        return f"{failed} as missing, and a pass must hold with the worst {measure} for each."
    return (
        f"{counted(count, 'model failure has', 'model failures have')} no {measure}, and "
        f"{'is' if count == 1 else 'are'} left out. That can make the arm that fails more look better."
    )


def many_model_failures(measure: Measure, *, at_worst: bool) -> str:
    """Return the warning that much of a contrast rests on model failures."""
    stand = "count as the worst score" if at_worst else f"count with their own {measure.name}"
    return f"over a tenth of the units are model failures, which {stand}."


def sign_reverses(parts: Sequence[SupportingAnalysis]) -> str:
    """Return the warning that these supporting analyses point the other way from the registered one."""
    said = (
        f"{part_name(part)} ({number(part['estimate'], signed=True)}, from {part['units']:,} units)" for part in parts
    )
    return f"the sign reverses for {', '.join(said)}."


def outside_bounds(estimate: float, bounds: Ends) -> str:
    """Return the warning that the estimate from complete pairs lies outside its attrition bounds."""
    return (
        f"the estimate from complete pairs, {number(estimate, signed=True)}, lies outside the bounds over "
        f"all units, {span(bounds)}. The incomplete pairs that it leaves out differ from the rest."
    )


def seat_left_out(seat: str) -> str:
    """Return the warning that a contrast leaves out a seat that was given up."""
    return f'the test leaves out every unit of the given-up seat {seat}. It is shown under "Sensitivity".'


def nothing_scored(stage: str) -> str:
    """Return the reason that voids a run in which a needed stage scored nothing."""
    return f'Nothing was scored in the stage "{stage}", so there is no result.'


def failed_share(lost: Mapping[Outcome, int], sent: int, worst_arm: str, worst_share: float, stage: str | None) -> str:
    """Return the sentence that counts a stage's lost units as the report's tables do, and names the worst arm."""
    (first, verb), *others = ((lost[kind], verbs[lost[kind] > 1]) for kind, verbs in _LOSSES.items() if lost.get(kind))
    counts = [f"{first:,} of {counted(sent, 'unit')} {verb}", *(f"{count:,} {verb}" for count, verb in others)]
    where = f' in the stage "{stage}"' if stage else ""
    share = f"{sum(lost.values()) / sent:.0%}"
    share += f", and {worst_share:.0%} in {worst_arm}" if f"{worst_share:.0%}" != share else ""
    return f"{listed_in_words(counts)}{where} ({share})."


def commonest_cause(count: int, reason: str | None, kind: str | None, cure: str | None, table: str) -> str:
    """Return the commonest cause of failure, and its cure or else the export's `table` that shows more.

    `kind` is the cause's code, and is given where `reason` is only one of several wordings.
    """
    said = " ".join((reason or "none was recorded").split())[:200].rstrip(".")
    said = f'{kind.replace("_", " ")}, such as "{said}"' if kind else said
    cure = cure or f"Inspect them with `equipoise export --table {table}`"
    return f"The commonest cause, in {count:,} of them: {said}. {cure}."


def harness_errors(count: int, first_reason: str | None) -> str:
    """Return the warning that faults in the study's own code left some units with no score."""
    return f"Harness errors leave out {counted(count, 'unit')}. The first: {first_reason}."


def adapter_failed(error: str) -> str:
    """Return the warning that the adapter could not give its own figures."""
    return f"The adapter's own figures are missing: it raised {error}."


def unequal_guesses(most: Guesses, least: Guesses) -> str:
    """Return the warning that answers had to be guessed more often in one arm than in another."""
    high, low = (f"{arm['guessed'] / arm['readings']:.0%} in {arm['arm']}" for arm in (most, least))
    return (
        f"The arms differ in how often the answer had to be guessed ({most['measure']}, in the stage {most['stage']}): "
        f"{high}, against {low}. A difference may come from the layout of the replies. "
        'Ask for a last line "Answer: ...".'
    )


def cut_off_counts(cut_off: Mapping[str, int], sent: Mapping[str, int], stage: str | None) -> str:
    """Return the sentence that counts each arm's cut-off replies. Both mappings are by arm."""
    where = f' in the stage "{stage}"' if stage else ""
    total = f"{sum(cut_off.values()):,} of {counted(sum(sent.values()), 'reply', 'replies')}"
    by_arm = ", ".join(f"{cut_off.get(arm, 0):,} of {count:,} in {arm}" for arm, count in sorted(sent.items()))
    return f"The output cap cut off {total}{where}: {by_arm}."


def cut_off_doubt(contrasts: Sequence[str], *, ranking: bool) -> str:
    """Return the headline's warning that cut-off replies could account for these contrasts, or for the ranking."""
    results = [f"the result of {listed_in_words(contrasts)}"] if contrasts else []
    doubted = ", and for ".join([*results, "the ranking"] if ranking else results)
    return f"Replies cut off by the output cap could account for {doubted}. Raise max_tokens, and start a new run."


def pairwise_flags(tallies: Sequence[PairwiseTally]) -> Iterator[str]:
    """Yield a warning for each arm in which the order or the length of the replies goes with the verdicts."""
    for tally in tallies:
        name = f"{tally['measure']}, {tally['arm']} against {tally['against']}" + (
            f" on {tally['seat']}" if tally["seat"] else ""
        )
        first, second = tally["first_won_twice"], tally["second_won_twice"]
        if first + second > MUCH_BY_ORDER * tally["judged"]:
            yield (
                f"{name}: the replies' order alone decided {first + second:,} of {tally['judged']:,} pairs. The judge "
                f"chose the first reply both times in {first:,}, and the second in {second:,}. These count as ties."
            )
        longer, shorter = tally["longer_won"], tally["shorter_won"]
        most, decided = max(longer, shorter), longer + shorter
        if most >= MUCH_BY_LENGTH * decided and abs(longer - shorter) > 2 * sqrt(decided):
            yield (
                f"{name}: the {'longer' if longer > shorter else 'shorter'} reply won {most:,} of the {decided:,} "
                "decided pairs of unequal length, so length alone could explain the verdicts."
            )


def look_flags(stop: Stop, contrasts: Sequence[ContrastResult], *, own_figures: bool) -> Iterator[str]:
    """Yield the warnings that go with a run that took looks."""
    if early := [entry["name"] for entry in contrasts if entry["stopping"]["reason"] == "efficacy"]:
        yield (
            f"{', '.join(early)}: an estimate at an early stop tends to overstate the effect. "
            "The p and the interval allow for the looks."
        )
    if own_figures and stop["looks"] > 1:
        yield "The adapter's own figures are not corrected for early stopping. The registered contrasts are."


def ranking_cautions(ranking: Sequence[Ranked], lacking: Sequence[str], *, charges_failures: bool) -> Iterator[str]:
    """Yield the warnings about a ranking. `lacking` are the arms in which over a tenth of the units have no score."""
    if any(ranked["dropped_at"] for ranked in ranking):
        first, second = (ranked["arm"] for ranked in ranking[:2])
        yield (
            "Dropping arms is screening: it can drop the best one, and the winner's mean tends to be too high. To "
            f'confirm it, run a study on fresh items with a contrast of {first} against {second}, and claim = "better".'
        )
    if charges_failures:
        yield f"ranking: each failed call counts as the worst {ranking[0]['measure']}, so that failing is no advantage."
    if lacking:
        yield f"ranking: over a tenth of the units of {', '.join(lacking)} have no score, which could change the order."


def draws_lost(items: int) -> str:
    """Return the warning that a test over draws lacks some items."""
    return f"a draw has no score in {counted(items, 'item')}, and the test leaves out each pair that lacks a draw."


def partial_scores(draws: int) -> str:
    """Return the warning that a test over draws met scores that are neither right nor wrong."""
    return f"only the best possible score counts as a pass, and {counted(draws, 'draw')} had partial credit."
