"""The report's sections on what was frozen, on the critics, and on the run's history."""

from collections.abc import Callable, Iterator, Sequence

from equipoise.errors import counted
from equipoise.results.lock import Lock
from equipoise.results.records import Json
from equipoise.results.sections import Section
from equipoise.results.wording import number, p_text, spend_text
from equipoise.tasks.report.preflight import checks_section


def frozen_sections(lock: Lock, events: Sequence[Json]) -> Iterator[Section]:
    """Yield the lock's digests, preflight's checks, the critique, the run's history and any amendment."""
    digests = lock["digests"]
    named = (
        {"design": digests["design"], "later stages' rules": digests["rules"]} | digests["materials"] | digests["code"]
    )
    for event in (event for event in events if event["event"] == "planned"):
        whole = event["digest"] == digests["requests"]  # The first stage is frozen at once, for all of its waves.
        named[f"requests of {event['stage']}{'' if whole else _in_wave(event)}"] = event["digest"]
    named |= {f"model file of {event['seat']}": event["sha256"][0] for event in events if event["event"] == "model"}
    text = f"Frozen at {lock['frozen_at']} by Equipoise {lock['equipoise']}. The whole digests are in lock.json."
    yield Section("What was frozen", text, [{"what": name, "SHA-256": digest[:16]} for name, digest in named.items()])
    yield checks_section(lock["preflight"], "Preflight")
    yield Section("What the critics found, and what it changed", table=lock["critique"])
    yield from _critics_replies(lock.get("critics_replies", ()))
    told: dict[str, Callable[[Json], str]] = {
        "planned": lambda event: f"The stage {event['stage']} was planned{_in_wave(event)}.",
        "look": _look_text,
        "dispatch": lambda event: "; ".join(event["changes"]),
        "software": lambda event: f"Resumed under other code: Equipoise {event['equipoise']}.",
        "stopped": lambda event: f"Stopped. {event['reason']}",
        "batch_created": lambda event: f"The batch {event['id']} was created.",
        "batch_lost": lambda event: "A batch's results were declared lost.",
        "gave_up": lambda event: f"The seat {event['seat']} was given up.",
        "looked": lambda event: f"Scores by arm were looked at, with {counted(event['pending'], 'unit')} pending.",
        "sealed": lambda event: f"The grid of outcomes was complete, and sealed as {event['grid'][:16]}.",
        "agreement": lambda event: (
            f"The judge of {event['stage']} agreed with {event['agreement']:.0%} of {event['labelled']:,} blind labels"
            f"{' by ' + event['labeller'] if event['labeller'] else ''} (Cohen's kappa {number(event['kappa'])})."
        ),
        "reason": lambda event: f"Reason for this run: {event['text']}",
        "explored": lambda event: f"An exploratory analysis was made: {event['report']}",
    }
    history = [
        {"when": event["at"], "what": text}
        for event in events
        if event["event"] in told and (text := told[event["event"]](event))
    ]
    yield Section("History", table=history)
    if amendment := lock["amendment"]:
        seen = [
            f"Run {run['run']} had {counted(run['units']['planned'] - run['units']['pending'], 'outcome')}, and was "
            + ("unblinded. " if run["unblinded"] else "still blind. ")
            + " ".join(
                f"{contrast['name']}: {number(contrast['estimate'], signed=True)}, p {p_text(contrast['p'])}."
                for contrast in run["contrasts"]
            )
            for run in amendment["seen"]
        ]
        yield Section("Amendment", "\n".join([f"Reason: {amendment['reason']}", *amendment["changes"], *seen]))


def _critics_replies(replies: Sequence[Json]) -> Iterator[Section]:
    """Yield a section for each critic's reply."""
    for reply in replies:
        state = " (cut off by the output cap, so findings may be missing)" if reply["cut_off"] else ""
        yield Section(f"Critique {reply['critique']}, from {reply['seat']}{state}", reply["text"] or reply["outcome"])


def critique_sections(found: Json) -> Iterator[Section]:
    """Yield the critics' replies and findings, as `equipoise critique` shows them."""
    yield from _critics_replies(found["replies"])
    spend = spend_text({"spend_usd": found["spend_usd"], "assumed_usd": found.get("assumed_usd")})
    yield Section("Findings", f"The critiques have cost {spend}.", found["findings"])


def _in_wave(planned: Json) -> str:
    """Return the words that name a plan's wave, if it has one."""
    return f" in wave {planned['wave']}" if "wave" in planned else ""


def _look_text(look: Json) -> str:
    """Return the line that announces a look's decision."""
    decision = "stop" if look["stop"] else "go on"
    return f"Look {look['look']}: {decision}. The outcomes so far were sealed as {look['outcomes'][:16]}."
