"""Every branch of the rule, in the adapter and in the verifier."""

from dataclasses import replace
from fractions import Fraction

import pytest

from equipoise.adapters.lora_gate.check import _decision
from equipoise.adapters.lora_gate.decision import Candidate, decide

BASE = Fraction(2, 100)
GOOD = Candidate(True, True, True, gap=0.5, floor=0.125, spread=0.125, hit_share=Fraction(6, 100))
CLEAN = replace(GOOD, hit_share=BASE)
MUTE = replace(GOOD, voice=False, gap=0.0625)
COPIES, DAMAGED = replace(GOOD, copying=False, gap=0.9), replace(GOOD, damage=False, gap=0.9)

BRANCHES = {
    "the default passes alone": ([GOOD], "default", "default"),
    "a larger gap does not displace": ([GOOD, replace(GOOD, gap=0.9)], "default", "default"),
    "the same voice and less copying displaces": ([GOOD, CLEAN], "displaced", "one"),
    "a gap just the floor below displaces": ([GOOD, replace(CLEAN, gap=0.375, spread=0)], "displaced", "one"),
    "a gap further below does not": ([GOOD, replace(CLEAN, gap=0.37)], "default", "default"),
    "the challenger's own spread widens the floor": ([GOOD, replace(CLEAN, gap=0.3, spread=0.25)], "displaced", "one"),
    "a lead equal to the distance does not": ([GOOD, replace(GOOD, hit_share=Fraction(4, 100))], "default", "default"),
    "distance below the base counts": ([CLEAN, replace(GOOD, hit_share=Fraction(0))], "default", "default"),
    "a damaged challenger does not displace": ([GOOD, replace(CLEAN, damage=False)], "default", "default"),
    "an ungated challenger does not displace": ([GOOD, Candidate()], "default", "default"),
    "of two that displace, the larger gap": ([GOOD, CLEAN, replace(CLEAN, gap=0.6)], "displaced", "two"),
    "the default lacks the voice": ([MUTE, GOOD, replace(GOOD, gap=0.6)], "challenger", "two"),
    "the default copies": ([COPIES, GOOD], "challenger", "one"),
    "the default is damaged": ([DAMAGED, COPIES, GOOD], "challenger", "two"),
    "none has the voice": ([MUTE, replace(MUTE, damage=False)], "negative", None),
    "those with the voice are disqualified": ([COPIES, DAMAGED, MUTE], "disqualified", None),
    "disqualified with its voice unread": ([replace(DAMAGED, voice=None)], "disqualified", None),
    "the default was not gated": ([Candidate(), GOOD], "undecided", None),
    "the only hope was not gated": ([COPIES, Candidate()], "undecided", None),
}


@pytest.mark.parametrize(("listed", "outcome", "ships"), BRANCHES.values(), ids=BRANCHES)
def test_the_rule_takes_its_branch(listed, outcome, ships):
    candidates = dict(zip(("default", "one", "two"), listed, strict=False))
    decision = decide(candidates, "default", BASE)
    assert (decision.outcome, decision.ships) == (outcome, ships)

    def axis(name):
        return {"base": {"share": BASE}} | {
            arm: {"passed": getattr(one, name), "gap": one.gap, "spread": one.spread, "share": one.hit_share}
            for arm, one in candidates.items()
        }

    figures = {
        "voice": {"decides": "stripped", "stripped": {"arms": axis("voice")}},
        "copying": {"saturated": True, "arms": axis("copying")},
        "damage": {"arms": axis("damage")},
    }
    assert _decision(figures, "base", list(candidates), "default") == (outcome, ships)


def test_a_negative_gives_its_floor_and_leaves_the_choice_to_the_owner():
    headline = decide({"early": replace(MUTE, gap=0.1), "late": replace(MUTE, copying=False)}, "late", BASE).headline
    assert "+0.100 (early), against a floor of 0.125" in headline
    assert headline.endswith("The choice is the owner's; disqualified on B or C: late.")
