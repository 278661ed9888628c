"""Every branch of each rule, with values on both sides of each threshold, in the adapter and in the verifier."""

from dataclasses import replace
from fractions import Fraction
from itertools import product
from types import SimpleNamespace

import pytest

from equipoise.adapters.lora_gate import axes
from equipoise.adapters.lora_gate.check import _damage, _decision
from equipoise.adapters.lora_gate.decision import RULES, Candidate, decide

BASE = Fraction(2, 100)
GOOD = Candidate(True, True, True, gap=0.5, floor=0.125, spread=0.125, hit_share=Fraction(6, 100))
CLEAN = replace(GOOD, hit_share=BASE)
MUTE = replace(GOOD, voice=False, gap=0.0625)
COPIES, DAMAGED = replace(GOOD, copying=False, hit_share=Fraction(1, 2)), replace(GOOD, damage=False)
UNGATED = Candidate()


def copying(thousandths):
    return replace(GOOD, hit_share=Fraction(thousandths, 1000))


# The first candidate is the default. Each case gives the outcome, and what ships.
REGISTERED = {
    "1: copying does not disqualify": ([COPIES], "default", "default"),
    "1: damage disqualifies": ([DAMAGED], "disqualified", None),
    "1: damage disqualifies a challenger": ([GOOD, replace(CLEAN, damage=False)], "default", "default"),
    "1: a challenger that copies can displace": ([COPIES, replace(GOOD, copying=False)], "displaced", "one"),
    "1: damaged, with its voice unread": ([replace(DAMAGED, voice=None), CLEAN], "disqualified", None),
    "2: the default alone": ([GOOD], "default", "default"),
    "2: a larger gap does not displace": ([GOOD, replace(GOOD, gap=0.9)], "default", "default"),
    "2: nor does it when the default lacks the voice": ([MUTE, GOOD], "default", "default"),
    "2: nor when the default is damaged": ([DAMAGED, replace(GOOD, gap=0.9)], "disqualified", None),
    "3: a damaged default can be displaced": ([DAMAGED, CLEAN], "displaced", "one"),
    "3: a gap just inside the floor": ([GOOD, replace(CLEAN, gap=0.376)], "displaced", "one"),
    "3: a gap exactly the floor below": ([GOOD, replace(CLEAN, gap=0.375, spread=0)], "displaced", "one"),
    "3: a gap just past the floor": ([GOOD, replace(CLEAN, gap=0.374)], "default", "default"),
    "3: inside the challenger's wider spread": ([GOOD, replace(CLEAN, gap=0.25, spread=0.25)], "displaced", "one"),
    "3: past the challenger's wider spread": ([GOOD, replace(CLEAN, gap=0.249, spread=0.25)], "default", "default"),
    "3: a third arm's spread is no part": (
        [GOOD, replace(CLEAN, gap=0.3), replace(GOOD, spread=1)],
        "default",
        "default",
    ),
    "3: a lead just over the separation": ([GOOD, copying(39)], "displaced", "one"),
    "3: a lead equal to the separation": ([GOOD, copying(40)], "default", "default"),
    "3: a lead just under the separation": ([GOOD, copying(41)], "default", "default"),
    "3: no lead and no separation": ([CLEAN, CLEAN], "default", "default"),
    "3: separation below the base counts": ([CLEAN, copying(0)], "default", "default"),
    "3: of two that displace, the larger gap": ([GOOD, CLEAN, replace(CLEAN, gap=0.6)], "displaced", "two"),
    "4: none clears the floor": ([MUTE, replace(MUTE, hit_share=BASE)], "negative", None),
    "4: none clears it, and all are damaged": ([replace(MUTE, damage=False)], "negative", None),
    "4: only a damaged one clears it": ([MUTE, DAMAGED], "negative", None),
    "the default was not gated": ([UNGATED, CLEAN], "undecided", None),
    "a challenger was not gated": ([GOOD, UNGATED], "default", "default"),
    "the only hope of a voice was not gated": ([MUTE, UNGATED], "undecided", None),
}
NO_COPYING = {
    "copying disqualifies": ([COPIES], "disqualified", None),
    "a challenger that copies cannot displace": ([GOOD, replace(CLEAN, copying=False)], "default", "default"),
    "a clean challenger displaces": ([COPIES, CLEAN], "displaced", "one"),
    "but not from too far behind": ([COPIES, replace(CLEAN, gap=0.374)], "disqualified", None),
}
ALL_AXES = {
    "the default passes": ([GOOD, replace(GOOD, gap=0.9)], "default", "default"),
    "it is displaced": ([GOOD, CLEAN], "displaced", "one"),
    "but not without the voice": ([GOOD, replace(CLEAN, voice=False)], "default", "default"),
    "it lacks the voice": ([MUTE, GOOD, replace(GOOD, gap=0.6)], "challenger", "two"),
    "it is damaged": ([DAMAGED, COPIES, GOOD], "challenger", "two"),
    "none has the voice": ([MUTE, replace(MUTE, damage=False)], "negative", None),
    "each fails something": ([COPIES, DAMAGED, MUTE], "disqualified", None),
    "the only hope was not gated": ([COPIES, UNGATED], "undecided", None),
}
BRANCHES = {
    f"{rule}, {name}": (rule, *case)
    for rule, cases in {"damage-only": REGISTERED, "no-copying": NO_COPYING, "all-axes": ALL_AXES}.items()
    for name, case in cases.items()
}


def both_decisions(rule, listed):
    """The outcome and what ships, by the adapter and by its independent check."""
    candidates = dict(zip(("default", "one", "two"), listed, strict=False))
    decision = decide(candidates, "default", BASE, RULES[rule])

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
    return (decision.outcome, decision.ships), _decision(figures, "base", list(candidates), "default", rule)


@pytest.mark.parametrize(("rule", "listed", "outcome", "ships"), BRANCHES.values(), ids=BRANCHES)
def test_the_rule_takes_its_branch(rule, listed, outcome, ships):
    assert both_decisions(rule, listed) == ((outcome, ships),) * 2


def test_the_adapter_and_its_check_agree_on_every_pair_of_verdicts():
    verdicts = list(product([True, False, None], repeat=3))
    for rule, first, second, share in product(RULES, verdicts, verdicts, (BASE, GOOD.hit_share)):
        pair = Candidate(*first, hit_share=GOOD.hit_share), Candidate(*second, hit_share=share)
        ours, theirs = both_decisions(rule, pair)
        assert ours == theirs, (rule, pair)


@pytest.mark.parametrize(
    ("deltas", "clears"),
    [((0.5, 0.74), True), ((0.5, 0.75), True), ((0.75, 1), False), ((0.625, 0.875), False), ((0.62, 0.87), True)],
)
def test_a_gap_clears_the_floor_only_when_it_is_larger(deltas, clears, monkeypatch):
    """The base's Delta is 1 on both seeds. A text here is its own Delta, and the floor is about a quarter."""
    monkeypatch.setattr(axes, "reference_delta", lambda *_, **__: SimpleNamespace(distance=float))
    monkeypatch.setattr(axes, "sample", lambda texts, length: texts[0])
    inputs = SimpleNamespace(base="base", options=SimpleNamespace(voice=SimpleNamespace(least_chars=1)))
    arms = {"base": (1, 1), "tuned": deltas}
    texts = {arm: [[SimpleNamespace(text=str(delta))] for delta in seeds] for arm, seeds in arms.items()}
    assert axes._voice_read(inputs, texts, stripped=False)["arms"]["tuned"]["passed"] is clears


@pytest.mark.parametrize(
    ("measure", "counts", "undamaged"),
    [
        ("in_band", (8, 8), True),
        ("in_band", (7, 7), False),
        ("on_beat", (3, 3), True),
        ("on_beat", (2, 2), False),
        ("ran_on", (7, 7), True),
        ("ran_on", (8, 8), False),
    ],
)
def test_damage_turns_on_each_measure_s_floor(measure, counts, undamaged):
    """Of ten texts a seed, the base has 4 and 6 on each measure: a rate of a half, and a floor of a fifth."""

    def seeds(by_measure):
        return [
            [
                SimpleNamespace(usable=True, fields={name: int(at < by_measure[name][seed]) for name in by_measure})
                for at in range(10)
            ]
            for seed in (0, 1)
        ]

    base = dict.fromkeys(axes.MEASURES, (4, 6))
    texts = {"base": seeds(base), "tuned": seeds(base | {"in_band": (10, 10), measure: counts})}
    for found in (axes.damage(SimpleNamespace(base="base"), texts), _damage(texts, "base")):
        assert found["arms"]["tuned"]["passed"] is undamaged


def test_a_negative_gives_its_floor_and_leaves_the_choice_to_the_owner():
    candidates = {"early": replace(MUTE, gap=0.1), "late": replace(MUTE, damage=False)}
    headline = decide(candidates, "late", BASE, RULES["damage-only"]).headline
    assert "+0.100 (early), against a floor of 0.125. The choice is the owner's." in headline
    assert headline.endswith("Disqualified: late fails C (no damage).")
