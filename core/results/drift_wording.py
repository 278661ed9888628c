"""The sentences of the drift alarm."""

from collections.abc import Iterator

from equipoise.errors import counted, listed_in_words
from equipoise.results.drift import ArmDrift, Drift, Fall, ServedChange
from equipoise.results.scales import Scale, arm_label

NAMED_ITEMS = 5


def alarm_lines(drift: Drift, scale: Scale, run: int | None) -> Iterator[str]:
    """Yield what fell, by how much, since when and on which items, and then whether the served model changed."""
    falls = [(arm, fall) for arm in drift["arms"] if (fall := arm["fall"])]
    if falls:
        largest, *others = sorted(falls, key=lambda pair: -abs(pair[1]["after"] - pair[1]["before"]))
        yield _fall_line(*largest, scale, run)
        if others:
            moves = (f"{arm_label(arm)} ({_levels(fall, scale)}, since run {arm['since']})" for arm, fall in others)
            yield f"The alarm is raised too for {listed_in_words(moves)}."
        accept = 'The alarm stands until you accept the change: equipoise history DIR --accept --reason "..."'
        yield f"{_served_sentences(drift)} {accept}"


def _levels(fall: Fall, scale: Scale) -> str:
    """Return an arm's level before and after a fall, such as "90% to 40%"."""
    return " to ".join(scale.value(level, fall["after"] - fall["before"]) for level in (fall["before"], fall["after"]))


def _fall_line(arm: ArmDrift, fall: Fall, scale: Scale, run: int | None) -> str:
    """Return the alarm's sentences on one arm: what fell, by how much, since when and on which items."""
    change = fall["after"] - fall["before"]
    verb, now = "rose" if change > 0 else "fell", scale.value(arm["now"], change)
    line = (
        f"Drift alarm: in {arm_label(arm)}, {scale.words} {verb} from {_levels(fall, scale)} "
        f"({scale.change_form.format(scale.digits(change, change, '+'))}), since run {arm['since']} on "
        f"{fall['since_at'][:10]}. {counted(fall['worse'], 'item')} got worse and {fall['better']:,} got better."
    )
    if named := fall["items"][:NAMED_ITEMS]:
        line += f" The worst {'are' if len(named) > 1 else 'is'} {listed_in_words(named)}."
    if fall["raised"] != run:
        level = "This run has no new score for it" if arm["now"] is None else f"In this run it is {now}"
        line += f" Run {fall['raised']} raised the alarm. {level}."
    return line


def _served_sentences(drift: Drift) -> str:
    """Return the sentences that say whether the provider's reported model or fingerprint has changed."""
    if changed := [seat for seat in drift["served"] if seat["changed"]]:
        return " ".join(map(_served_change, changed))
    if any(seat["before"] and seat["now"] for seat in drift["served"]):
        return "The model and fingerprint that the provider reports have not changed."
    return "The provider reported no model or fingerprint to compare."


def _served_change(seat: ServedChange) -> str:
    """Return the sentence that gives a seat's reported model and fingerprint, before and now."""
    return (
        f"The model or fingerprint that the provider reports for {seat['seat']} has changed, "
        f"from {listed_in_words(seat['before'])} to {listed_in_words(seat['now'])}."
    )


def quiet_line(drift: Drift, scale: Scale) -> str:
    """Return where the monitor stands, in a run with no alarm."""
    arms = drift["arms"]
    compared, building = ([arm for arm in arms if arm["role"] == role] for role in ("compared", "baseline"))
    sentences = []
    if len(compared) == 1:
        now, before = (scale.value(level) for level in (compared[0]["now"], compared[0]["baseline"]))
        levels = f"{scale.words} is {now}, against {before} in the baseline"
        sentences.append(f"No drift alarm: in {arm_label(compared[0])}, {levels}.")
    elif compared:
        sentences.append(f"No drift alarm: none of the {len(compared)} arms compared was shown to have got worse.")
    if building:
        which = "" if len(building) == len(arms) else f" for {listed_in_words(map(arm_label, building))}"
        place = f"{min(len(arm['baseline_runs']) for arm in building)} of {drift['baseline_size']}"
        sentences.append(f"This is baseline run {place}{which}. Drift is checked in the runs after the baseline.")
    if left_out := [arm_label(arm) for arm in arms if arm["role"] == "left-out"]:
        sentences.append(f"This run says nothing about drift in {listed_in_words(left_out)}: too few replies are new.")
    return " ".join(sentences)


def drift_cautions(drift: Drift) -> Iterator[str]:
    """Yield the warnings about outages, reused replies, and a change of served model that raised no alarm."""
    for arm in drift["arms"]:
        if arm["outage"]:
            lost = f"{arm['lost']:,} of {counted(arm['units'], 'unit')}"
            yield f"Outage: in {arm_label(arm)}, {lost} got no score. A failed call never counts as drift."
    if reused := [arm_label(arm) for arm in drift["arms"] if arm["reused"]]:
        yield f"Reused replies are no evidence of drift, so the monitor leaves them out in {listed_in_words(reused)}."
    if not drift["alarm"]:
        yield from (_served_change(seat) for seat in drift["served"] if seat["changed"])


def accepted_line(run: int, reason: str) -> str:
    """Return the note that a new baseline starts."""
    return f"The models' behaviour up to run {run} was accepted, so the next runs form a new baseline. Reason: {reason}"
