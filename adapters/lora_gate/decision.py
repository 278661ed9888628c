"""The registered rule that names the checkpoint to ship, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from equipoise.errors import listed_in_words
from equipoise.results.wording import number

AXES = {"voice": "A (voice)", "copying": "B (not copied)", "damage": "C (no damage)"}
Outcome = Literal["default", "displaced", "challenger", "negative", "disqualified", "undecided", "void"]
RuleName = Literal["damage-only", "no-copying", "all-axes"]


@dataclass(frozen=True)
class Rule:
    """A rule for shipping: which axes disqualify a checkpoint, and what happens if the default fails."""

    disqualifying: Sequence[str]
    """The axes that a checkpoint must pass to ship."""
    opening: str
    has_fallback: bool = False
    """Whether the best checkpoint that is left ships in place of a disqualified default."""

    def describe(self, default: str) -> str:
        """Return the rule in words."""
        fallback = " If the default is disqualified, the checkpoint with the largest gap of those that are left ships."
        return (
            f"{self.opening} The default, {default}, ships unless a challenger displaces it. A challenger does so only "
            "if its voice gap is at least the default's less their pairwise noise floor, and it copies less than the "
            f"default by more than its own separation from the base.{fallback * self.has_fallback} If no checkpoint "
            "that is left clears its floor on voice, the result is negative, and the choice is the owner's."
        )


RULES: Mapping[RuleName, Rule] = {
    "damage-only": Rule(["damage"], "Only damage disqualifies a checkpoint."),
    "no-copying": Rule(["copying", "damage"], "Damage or copying disqualifies a checkpoint."),
    "all-axes": Rule(list(AXES), "Failing any of the three axes disqualifies a checkpoint.", has_fallback=True),
}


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
    def is_evaluated(self) -> bool:
        return None not in (self.voice, self.copying, self.damage)

    def failed(self, axes: Sequence[str] = tuple(AXES)) -> list[str]:
        """Return the labels of those of these axes that the checkpoint fails."""
        return [AXES[axis] for axis in axes if getattr(self, axis) is False]


@dataclass(frozen=True)
class Decision:
    """The gate's outcome, the checkpoint that ships if any does, and the reasons."""

    outcome: Outcome
    ships: str | None
    headline: str
    path: Sequence[str]
    """Each step that was taken, in words."""


def decide(candidates: Mapping[str, Candidate], default: str, base_hit_share: Fraction, rule: Rule) -> Decision:
    """Return the decision on which checkpoint ships. Of those with equal gaps, the first in `candidates` is taken."""
    path = [_standing(name, candidate, default, rule) for name, candidate in candidates.items()]
    held = candidates[default]
    left = [name for name, candidate in candidates.items() if not candidate.failed(rule.disqualifying)]
    unknown = [name for name in left if not candidates[name].is_evaluated]
    challengers = [name for name in left if name not in (default, *unknown)]
    losses = "; ".join(
        f"{name} fails {listed_in_words(candidate.failed(rule.disqualifying))}"
        for name, candidate in candidates.items()
        if name not in left
    )

    def end(outcome: Outcome, ships: str | None, headline: str) -> Decision:
        return Decision(outcome, ships, headline, [*path, headline])

    def widest(names: Sequence[str]) -> str:
        return max(names, key=lambda name: candidates[name].gap)

    has_voice = any(candidates[name].voice for name in left)
    if default in unknown or (unknown and not has_voice):
        lacking = f"the default, {default}," if default in unknown else unknown[0]
        return end("undecided", None, f"No decision: {lacking} was not evaluated on every axis.")
    # With none left, the result is still negative if none had the voice in the first place.
    judged = [name for name in left or candidates if candidates[name].voice is not None]
    if judged and not any(candidates[name].voice for name in judged):
        best = candidates[widest(judged)]
        among = " that is left" * (len(judged) < len(candidates))
        return end(
            "negative",
            None,
            f"A negative: no checkpoint{among} clears its floor on voice. The largest gap is "
            f"{number(best.gap, signed=True)} ({widest(judged)}), against a floor of {best.floor:.3f}. "
            f"The choice is the owner's.{f' Disqualified: {losses}.' * bool(losses)}",
        )
    if default not in left and rule.has_fallback and challengers:
        why = f"the default, {default}, fails {listed_in_words(held.failed())}"
        best_left = widest(challengers)
        return end(
            "challenger", best_left, f"Ship {best_left}: {why}, and {best_left} has the largest gap of the rest."
        )
    challenges = {
        name: _challenge(name, candidates[name], held, base_hit_share) for name in challengers if held.is_evaluated
    }
    path += [words for _, words in challenges.values()]
    if winners := [name for name, (won, _) in challenges.items() if won]:
        winner = widest(winners)
        return end(
            "displaced", winner, f"Ship {winner}: it keeps the voice of the default, {default}, and copies less."
        )
    if default in left:
        return end(
            "default", default, f"Ship {default}: it is the default, it is not disqualified, and nothing displaces it."
        )
    rest = f" No challenger displaces the default, so the choice of {' or '.join(left)} is the owner's." if left else ""
    return end("disqualified", None, f"Nothing ships: {losses}.{rest}")


def _standing(name: str, candidate: Candidate, default: str, rule: Rule) -> str:
    """Return the sentence that says which axes a checkpoint fails, and whether that disqualifies it."""
    who = f"{name}, the default," if name == default else name
    if fatal := candidate.failed(rule.disqualifying):
        return f"{who} fails {listed_in_words(fatal)}, so it is disqualified."
    if not candidate.is_evaluated:
        return f"{who} was not evaluated on every axis, so it cannot ship."
    if candidate.failed():
        return f"{who} fails {listed_in_words(candidate.failed())}, which does not disqualify it."
    return f"{who} passes all three axes."


def _challenge(name: str, challenger: Candidate, default: Candidate, base_hit_share: Fraction) -> tuple[bool, str]:
    """Return whether a challenger displaces the default, and the sentences that say why."""
    behind, floor = default.gap - challenger.gap, max(challenger.spread, default.spread)
    lead, separation = default.hit_share - challenger.hit_share, abs(challenger.hit_share - base_hit_share)
    won = behind <= floor and lead > separation
    return won, (
        f"{name} {'displaces' if won else 'does not displace'} the default. Its gap less the default's is "
        f"{number(-behind or 0.0, signed=True)}, and may be as low as {number(-floor or 0.0)}. Its lead in the share "
        f"of texts with a hit is {number(float(lead), signed=True)}, and must exceed its separation from the base, "
        f"{number(float(separation))}."
    )
