"""The sentences on how a run was made: its rules, its history and its reused replies."""

from collections.abc import Mapping, Sequence

from equipoise.errors import counted, listed_in_words
from equipoise.results.lock import Amendment
from equipoise.results.wording import money, number

LABEL_NOTES = {
    "pilot": "This is a pilot, kept apart from the registered runs.",
    "exploratory": "Exploratory: this is not the registered analysis.",
}


def floor_detail(measure: str, arm: str | None, mean: float | None, floor: float, *, passed: bool | None) -> str:
    """Return how a mean stands against its registered floor, with more digits if the two would look alike."""
    how = "was not evaluated" if mean is None else f"is {number(mean)}"
    if passed is False and number(mean) == number(floor):
        how = f"is {mean:.12g}"
    return f"The mean of {measure}{f' in {arm}' if arm else ''} {how}, against a floor of {floor:g}."


def ceiling_detail(short_of_best: int, scored: int) -> str:
    """Return how many units are short of the best score."""
    if not scored:
        return "No unit has a score, so this rule was not checked."
    if not short_of_best:
        return "Every arm is at the best score."
    return f"{counted(short_of_best, 'unit is', 'units are')} short of the best score."


def dropped_detail(dropped: int, allowed: int) -> str:
    """Return how many units were dropped, against the number that the study allows."""
    return f"{counted(dropped, 'unit was', 'units were')} dropped, and the study allows {allowed:,}."


def missing_detail(arm: str, share: float, measure: str) -> str:
    """Return the reason that a run with too many missing scores in one arm is unreliable."""
    return f"In {arm}, {share:.0%} of the units have no {measure}, and the limit is 10%."


def looks_so_far(taken: int, planned: int) -> str:
    """Return how many of an unfinished run's looks have been taken."""
    return f"{taken} of {planned} looks have been taken. A wave's units are counted once it is reached."


def simulated(seats: Sequence[str]) -> str:
    """Return the warning that these seats' replies were simulated."""
    return f"Simulated replies, from the {_named('seat', seats)}. This says nothing about any real model."


def from_table(seat: str, path: str, author: str, count: int, had_sheet: bool) -> str:
    """Return the note that a seat's replies were read from a table. Its `author` is the path, unless one is named."""
    source = f"the file {path}" + f" ({author})" * (author != path)
    how = (
        "They were filled in on a blind sheet, after the design was frozen."
        if had_sheet
        else "This run did not collect them, so it cannot show what was asked, or that their scores were unseen."
    )
    return f"The seat {seat} took {counted(count, 'reply', 'replies')} from {source}. {how}"


def saw_two_arms(seat: str, readers: int) -> str:
    """Return the warning that some of a table's readers answered one passage in several arms."""
    return f"In the seat {seat}, {counted(readers, 'reader')} answered one item or cluster in more than one arm."


def treatment_proven(rows: int, settings: Sequence[str]) -> str:
    """Return which settings a table's rows were found to record as their arms say."""
    return f"Each of {counted(rows, 'row')} records the settings of its arm: {', '.join(settings)}."


def treatment_unproven(arm: str, wrong: int, rows: int, item: str, fault: str, fitting: Sequence[str]) -> str:
    """Return how many of an arm's rows were made otherwise than it says, and the arm whose settings they have."""
    said = (
        f'{wrong:,} of {counted(rows, "row")} labelled {arm} lack that treatment, such as the item "{item}": {fault}.'
    )
    return said + f" They have the settings of {fitting[0]}." if len(fitting) == 1 else said


def relabel_advice(labels: Mapping[str, str]) -> str:
    """Return the command that gives wholly mislabelled arms their right labels."""
    options = " ".join(f"--relabel {old}={new}" for old, new in labels.items())
    return f"To restate the result, run: equipoise erratum DIR {options}"


def relabelling(labels: Mapping[str, str]) -> str:
    """Return words such as "the units labelled gated are ungated"."""
    changes = [f"the units labelled {old} are {new}" for old, new in labels.items()]
    return listed_in_words(changes) if changes else "each unit has the label that the run stored"


def user_cost(total_usd: float, episodes: int | None) -> str:
    """Return the note that gives a simulated user's cost, which the agent's leaves out."""
    each = f", which is {money(round(1000 * total_usd / episodes, 9))} for 1,000 episodes" if episodes else ""
    return f"cost_usd is the agent's cost alone. The simulated user cost {money(total_usd)} more{each}."


def restated(erratum: int, labels: Mapping[str, str]) -> str:
    """Return the note that opens results which an erratum has restated."""
    return (
        f"Erratum {erratum} restated these results: {relabelling(labels)}. They are the registered analysis of the "
        "same scores, without the adapter's own figures or any correction of a judge by people's labels. "
        "The run's own report keeps the original."
    )


def begun_by(release: str) -> str:
    """Return the note that an earlier release began the run."""
    return f"Equipoise {release} began this run. All of its replies are scored by today's rules."


def amended(amendment: Amendment) -> str:
    """Return the note that the design was changed after an earlier run."""
    return f"The design was amended after run {amendment['after']}: {amendment['reason']}"


def looked_early(at: str, pending: int) -> str:
    """Return the note that someone saw the scores before the run had finished."""
    return f"Scores by arm were looked at early, on {at}, with {counted(pending, 'unit')} pending."


def gave_up(seat: str) -> str:
    """Return the note that a seat was given up."""
    return f"The seat {seat} was given up, as registered, when the ceiling neared."


def several_models(seat: str, count: int) -> str:
    """Return the warning that one seat's replies came from several models."""
    return f"The seat {seat} was served by {count} different models."


def reused(count: int, runs: Sequence[int], days: Sequence[str], arms: Sequence[str]) -> str:
    """Return where and when the reused replies were made, and what reuse weakens."""
    return (
        f"{counted(count, 'reply was', 'replies were')} reused from {_named('run', runs)}, "
        f"made {f'on {days[0]}' if len(days) == 1 else f'between {days[0]} and {days[-1]}'}, in {_named('arm', arms)}. "
        "Reused replies were not interleaved with new calls, their scores could have been seen before this design "
        "was frozen, and their latency is that of their own time."
    )


def model_changed(seat: str, then: Sequence[str], now: Sequence[str]) -> str:
    """Return the warning that other models made a seat's reused replies than its new ones."""
    return (
        f"The seat {seat} has changed its model or fingerprint: {listed_in_words(then)} made the reused replies, and "
        f"{listed_in_words(now)} the new ones. That change could look like a difference between arms."
    )


def reused_latencies(contrast: str) -> str:
    """Return the warning that a contrast of latency compares calls from different times."""
    return f"{contrast} rests on reused latencies. The server's load at that time may explain the result."


def _named(kind: str, names: Sequence[object]) -> str:
    """Return words such as "run 1" or "arms a and b"."""
    return f"{kind}{'s' * (len(names) > 1)} {listed_in_words(names)}"


def diverged(units: int) -> str:
    """Return the note that some units made new calls on a resume, because a tool or program behaved differently."""
    return (
        f"On resuming, a tool or a program did not repeat itself in {counted(units, 'unit')}, which went on with new "
        "calls. The calls that were left behind count in the spend, and in no unit's cost."
    )
