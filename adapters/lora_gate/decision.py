"""The registered rule that names the checkpoint to ship, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

AXES = {"voice": "A (voice)", "copying": "B (not copied)", "damage": "C (no damage)"}
Outcome = Literal["default", "displaced", "challenger", "negative", "disqualified", "undecided", "void"]


@dataclass(frozen=True)
class Candidate:
    """A checkpoint's verdict on each axis, where None is "not evaluated", and the figures that rank it."""

    voice: bool | None = None
    copying: bool | None = None
    damage: bool | None = None
    gap: float = 0
    floor: float = 0
    spread: float = 0
    hit_share: Fraction = Fraction(0)

    @property
    def passes(self) -> bool:
        return bool(self.voice and self.copying and self.damage)

    @property
    def failed(self) -> list[str]:
        return [label for axis, label in AXES.items() if getattr(self, axis) is False]

    @property
    def disqualified(self) -> bool:
        return self.copying is False or self.damage is False


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    ships: str | None
    headline: str
    path: Sequence[str]
    """Each step that was taken, in words."""


def decide(candidates: Mapping[str, Candidate], default: str, base_hit_share: Fraction) -> Decision:
    """Return the decision on which checkpoint ships. Of those with equal gaps, the first in `candidates` is taken."""
    path = [_standing(name, candidate, default) for name, candidate in candidates.items()]
    held = candidates[default]
    passing = [name for name, candidate in candidates.items() if candidate.passes and name != default]

    def end(outcome: Outcome, ships: str | None, headline: str) -> Decision:
        return Decision(outcome, ships, headline, [*path, headline])

    def widest(names: Sequence[str]) -> str:
        return max(names, key=lambda name: candidates[name].gap)

    if held.passes:
        challenges = {name: _challenge(name, candidates[name], held, base_hit_share) for name in passing}
        path += [words for _, words in challenges.values()]
        if winners := [name for name, (won, _) in challenges.items() if won]:
            best = widest(winners)
            return end("displaced", best, f"Ship {best}: it has the voice of the default, {default}, and copies less.")
        return end("default", default, f"Ship {default}: the default passes all three axes, and nothing displaces it.")
    if not held.failed:
        return end("undecided", None, f"No decision: the default, {default}, was not evaluated on every axis.")
    if passing:
        best, failed = widest(passing), " and ".join(held.failed)
        why = f"the default, {default}, fails {failed}, and {best} has the largest gap of those that pass"
        return end("challenger", best, f"Ship {best}: {why}.")
    evaluated = [name for name, candidate in candidates.items() if candidate.voice is not None]
    if evaluated and not any(candidate.voice for candidate in candidates.values()):
        best, disqualified = (
            widest(evaluated),
            [name for name, candidate in candidates.items() if candidate.disqualified],
        )
        figures = (
            f"The largest gap is {candidates[best].gap:+.3f} ({best}), against a floor of {candidates[best].floor:.3f}"
        )
        choice = "The choice is the owner's" + (
            f"; disqualified on B or C: {', '.join(disqualified)}" if disqualified else ""
        )
        return end("negative", None, f"A negative: no checkpoint passes on voice. {figures}. {choice}.")
    if unknown := [name for name, candidate in candidates.items() if not candidate.failed]:
        return end(
            "undecided", None, f"No decision: the default fails, and {unknown[0]} was not evaluated on every axis."
        )
    reasons = "; ".join(f"{name} fails {' and '.join(candidate.failed)}" for name, candidate in candidates.items())
    return end("disqualified", None, f"Nothing ships: {reasons}.")


def _standing(name: str, candidate: Candidate, default: str) -> str:
    who = f"{name}, the default," if name == default else name
    if candidate.failed:
        return f"{who} fails {' and '.join(candidate.failed)}" + (
            ", so it is disqualified." if candidate.disqualified else "."
        )
    return (
        f"{who} passes all three axes."
        if candidate.passes
        else f"{who} was not evaluated on every axis, so it cannot ship."
    )


def _challenge(name: str, challenger: Candidate, default: Candidate, base_hit_share: Fraction) -> tuple[bool, str]:
    """Return whether a challenger displaces the default, and the sentences that say why."""
    behind, floor = default.gap - challenger.gap, max(challenger.spread, default.spread)
    lead, distance = default.hit_share - challenger.hit_share, abs(challenger.hit_share - base_hit_share)
    won = behind <= floor and lead > distance
    return won, (
        f"{name} {'displaces' if won else 'does not displace'} the default. Its gap less the default's is "
        f"{-behind:+.3f}, and may be as low as {-floor:.3f}. Its lead in the share of texts with a hit is "
        f"{float(lead):+.3f}, and must exceed its distance from the base, {float(distance):.3f}."
    )
