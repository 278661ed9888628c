"""Studies drawn from every mix of features, some of them killed midway, against an oracle. Replies are simulated.

Add each new feature to `Mix`, to its study file and to the oracle.
"""

import json
import re
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from random import Random
from statistics import fmean

import pytest
from PIL import Image

from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.render.contracts import prompt_texts
from tests.batch_provider import BatchProvider
from tests.provider import Say
from tests.support import exported, run_plain

ITEMS = 12
LOOKING = (5, 4)
"""The tokens of the tool call with which an agent begins."""
RIGHT = {"plain": 0.15, "hinted": 0.9, "loud": 0.5}
"""How often each arm is right."""
FEATURES = ("follow_ups", "shared_opening", "tools", "judge", "looks", "ranking", "draws", "seats", "batches", "reuse")
REFUSED = {"agent": ("follow_ups", "tools"), "program": ("tools", "batches"), "table": ("tools",)}
"""For Equipoise's own agent loop, a user's program behind the proxy, and a file seat: what it does not take."""
CODE = """
import json, os
from urllib.request import Request, urlopen

class Desk:
    def look(self) -> str:
        return "Nothing."

def relay(messages, params):
    body = json.dumps({"model": params["asks"], "messages": messages}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    reply = json.load(urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)))
    return reply["choices"][0]["message"]["content"]
"""


@dataclass(frozen=True)
class Mix:
    seed: int
    follow_ups: bool
    shared_opening: bool
    tools: bool
    judge: bool
    looks: bool
    ranking: bool
    draws: bool
    seats: bool
    batches: bool
    reuse: bool
    killed: bool
    agent: bool = False
    program: bool = False
    table: bool = False
    """The seat "small" reads its replies from a table."""

    @classmethod
    def fullest(cls, kind):
        """One kind of seat with all that it takes. An agent or a program has one seat: each episode needs a process."""
        features = {name: name not in REFUSED[kind] for name in FEATURES} | {"seats": kind == "table"}
        return cls(1, **features, killed=True, **{kind: True})

    @classmethod
    def drawn(cls, seed):
        random = Random(seed)
        return cls(seed, **{feature: random.random() < 0.5 for feature in (*FEATURES, "killed")})

    @property
    def images(self):
        """Whether the prompt shows a picture, which a program and a table cannot take."""
        return self.seed % 2 == 1 and not (self.program or self.table)

    @property
    def math(self):
        """Whether the math scorer reads the replies. "yes" is then said as 2/4, and the target is a half."""
        return self.seed % 3 != 2 and not self.judge

    @property
    def right(self):
        return "$2/4$" if self.math else "yes"

    @property
    def models(self):
        return ["small", "large"][: 1 + self.seats]

    def questions(self, item, arm):
        """What the user says in each turn."""
        opening = f"Question {item}?" + ("" if self.follow_ups and self.shared_opening else f" [{arm}]")
        return [opening, "Why?", f"Sure? [{arm}]"] if self.follow_ups else [opening]

    def study_file(self, url, arms):
        def seat(name):
            if self.is_table(name):
                return f'[seats.{name}]\napi = "file"\npath = "replies.jsonl"\n'
            return (
                f'[seats.{name}]\nbase_url = "{url}"\nmodel = "{name}"\nsimulated = true\n'
                f"params = {{ max_tokens = 30 }}\nprice = {{ input = 1.0, output = 2.0 }}\n"
                f"batch = {json.dumps(self.is_batched(name))}\n"
            )

        def program(name):
            return (
                f'[seats.{name}]\napi = "python"\nfunction = "desk.py:relay"\nparams = {{ asks = "{name}" }}\n'
                f'uses = ["{name}_model"]\n{seat(name).replace(f"seats.{name}", f"seats.{name}_model")}'
            )

        opening, *later = self.questions("{{ id }}", "{{ tag }}")
        judged = 'kind = "judge"\nseat = "judge"\nprompt = "Grade {{ id }}: {{ reply }}"'
        return "\n".join(
            [
                f"seed = {self.seed}\ndraws = {1 + self.draws}",
                '[items]\npath = "items.csv"',
                f'[prompt]\nuser = "{opening}"\nfollow_ups = {json.dumps(later)}',
                'tools = [{ name = "look" }]' * self.tools,
                'images = ["picture.png"]' * self.images,
                *(f'[arms.{arm}]\ntag = "{arm}"' for arm in arms),
                "[score]",
                judged if self.judge else f'kind = "{"math" if self.math else "exact"}"\ntarget = "answer"',
                *map(program if self.program else seat, self.models),
                seat("judge") * self.judge,
                '[agent]\ntools = "desk.py:Desk"' * self.agent,
                "[dispatch]\npoll_s = 0.01\nceiling_usd = 1",
                "concurrency = 2" * (self.agent or self.program),
                '[[contrasts]]\nname = "hint"\ntreatment = "hinted"\ncontrol = "plain"',
                # A claim on several scores for each item must pass further tests, which the oracle does not have.
                'alternative = "greater"' if self.draws or self.seats else 'claim = "better"',
                "[stopping]\nlooks = 2" * self.looks,
                "[ranking]" * self.ranking,
                '[contract]\nspans = [{ after = "Sure? [", before = "]" }]' * self.program,
                "[monitor]" * (not self.looks),
            ]
        )

    def is_table(self, model):
        return self.table and model == "small"

    def table_file(self, arms):
        rows = [
            {"item": item, "arm": arm, "draw": draw, "turn": turn, "reply": self.says("small", questions[:turn]).text}
            for item, arm, draw in product((f"q{n}" for n in range(ITEMS)), arms, range(1, 2 + self.draws))
            for questions in [self.questions(item, arm)]
            for turn in range(1, len(questions) + 1)
        ]
        return "\n".join(map(json.dumps, rows))

    def is_batched(self, model):
        return self.batches and model != "large"

    def says(self, model, questions):
        """The simulated model: its reply depends on nothing but who is asked what."""
        random, arm = Random(repr((self.seed, model, questions))), re.search(r"\[(\w+)]", questions[-1])
        usage = (10 + len(questions), random.randint(1, 30))
        if random.random() < 0.04 and not (self.program or self.is_table(model)):
            return Say("ye", finish="length", usage=usage)
        if self.tools and self.follow_ups and len(questions) == 1 and random.random() < 0.5:
            return Say(None, ("look", {}), usage=usage)
        return Say(self.right if random.random() < (RIGHT[arm[1]] if arm else 0.5) else "no", usage=usage)

    def answer(self, call):
        if call.body["model"] == "judge":
            return Say(f"Score: {int(call.text.endswith('yes'))}", usage=(7, 3))
        questions = [text for _, role, text in prompt_texts(call.body) if role == "user"]
        assert call.probe or ("data:image/png;base64," in json.dumps(call.body)) == self.images
        if self.agent and call.body["messages"][-1]["role"] == "user":
            return Say(None, ("look", {}), usage=LOOKING)
        return self.says(call.body["model"], questions)

    def price(self, model, usage):
        return (usage[0] + 2 * usage[1]) / (2e6 if self.is_batched(model) else 1e6)

    def expected(self, item, arm, model):
        """The oracle: a unit's score, and the cost of its calls."""
        questions, cost = self.questions(item, arm), self.price(model, LOOKING) * self.agent
        for turn in range(len(questions)):
            reply = self.says(model, questions[: turn + 1])
            cost += self.price(model, reply.usage)
            if reply.finish == "length":
                break
        return int(reply.text == self.right), None if self.is_table(model) else cost


def chance_of_as_large_a_gain(differences):
    """The exact one-sided p of flipping each item's sign."""
    sums = Counter({0: Fraction(1)})
    for difference in differences:
        flipped = Counter()
        for (total, chance), sign in product(sums.items(), (1, -1)):
            flipped[total + sign * difference] += chance / 2
        sums = flipped
    return float(sum(chance for total, chance in sums.items() if total >= sum(differences)))


def run_killed(folder, provider, seed, **options):
    """Stop at once at a random call, which abandons the calls in flight."""
    control, usual, left = Control(), provider.answer, Random(seed).randint(1, ITEMS)

    def answer(call):
        nonlocal left
        left -= 1
        if left == 0:
            control.stop.set()
            control.abort.set()
        return usual(call)

    provider.answer = answer
    run_plain(folder, control=control, **options)
    provider.answer = usual


MIXES = [Mix.drawn(seed) for seed in range(12)]
MIXES += [Mix.fullest(kind) for kind in REFUSED]


def test_the_mixes_hold_each_pair_of_features():
    for first, second in product((*FEATURES, "killed"), repeat=2):
        assert any(getattr(mix, first) and getattr(mix, second) for mix in MIXES), (first, second)
    for added, feature in product(("images", "math"), (*FEATURES, "killed")):
        if (added, feature) != ("math", "judge"):
            assert any(getattr(mix, added) and getattr(mix, feature) for mix in MIXES), (added, feature)


@pytest.mark.parametrize("mix", MIXES, ids=lambda mix: "+".join(name for name, on in vars(mix).items() if on is True))
def test_means_costs_and_decisions_are_the_oracle_s(mix, tmp_path):
    folder = tmp_path / "study"
    folder.mkdir()
    target = r"\frac{1}{2}" if mix.math else "yes"
    (folder / "items.csv").write_text("id,answer\n" + "".join(f"q{n},{target}\n" for n in range(ITEMS)))
    Image.new("RGB", (8, 8)).save(folder / "picture.png")
    (folder / "desk.py").write_text(CODE)
    prices = []

    def answer(call):
        reply = mix.answer(call)
        prices.append(mix.price(call.body["model"], reply.usage))
        return reply

    with closing(BatchProvider()) as provider:
        provider.answer, options, earlier_spend = answer, {}, 0
        if mix.reuse:
            (folder / "study.toml").write_text(mix.study_file(provider.url, ["plain", "hinted"]))
            (folder / "replies.jsonl").write_text(mix.table_file(["plain", "hinted"]))
            earlier_spend = run_plain(folder)["spend_usd"]
            options = {"new": True, "reuse": True, "reason": "One more arm."}
        (folder / "study.toml").write_text(mix.study_file(provider.url, list(RIGHT)))
        (folder / "replies.jsonl").write_text(mix.table_file(RIGHT))
        if mix.killed:
            run_killed(folder, provider, mix.seed, **options)
            options = {}
        results = run_plain(folder, **options)

    assert (results["status"], results["verification"]["mismatches"]) == ("complete", [])
    assert (results["reused"] > 0) == mix.reuse
    known = results["spend_usd"] - results["assumed_usd"] + earlier_spend
    assert known <= sum(prices) + 1e-12 <= results["spend_usd"] + earlier_spend + 2e-12
    assert mix.killed or results["assumed_usd"] == 0

    units = [unit for unit in exported(folder) if unit["stage"] == "answer"]
    sent = [unit for unit in units if unit["outcome"] != "skipped"]
    per_item = len(mix.models) * (1 + mix.draws)
    counts = Counter(unit["arm"] for unit in sent)
    assert len(units) == ITEMS * len(RIGHT) * per_item
    assert {counts[arm] / per_item for arm in RIGHT} <= ({ITEMS / 2, ITEMS} if mix.looks else {ITEMS})

    expected = {unit["unit"]: mix.expected(unit["item"], unit["arm"], unit["seat"]) for unit in sent}
    for mean in results["arms"]:
        if mean["measure"] in ("score", "cost_usd"):
            own = [unit for unit in sent if unit["arm"] == mean["arm"] and mean.get("seat") in (None, unit["seat"])]
            values = [expected[unit["unit"]][mean["measure"] == "cost_usd"] for unit in own]
            assert mean["mean"] == (None if None in values else pytest.approx(fmean(values))), mean

    for watched in () if mix.looks else results["drift"]["arms"]:
        own = [unit for unit in sent if unit["arm"] == watched["arm"] and watched["seat"] in (None, unit["seat"])]
        level = pytest.approx(fmean(expected[unit["unit"]][0] for unit in own))
        assert watched["now"] == (None if watched["reused"] else level)

    [contrast] = results["contrasts"]
    gains = defaultdict(int)
    for unit in sent:
        gains[unit["item"]] += expected[unit["unit"]][0] * {"hinted": 1, "plain": -1, "loud": 0}[unit["arm"]]
    if mix.looks:  # The first look tests the first wave alone.
        first_wave = {unit["item"] for unit in units if unit["position"] < len(units) / 2}
        first = chance_of_as_large_a_gain([gains[item] for item in first_wave])
        assert contrast["stopping"]["looks"][0]["p"] == pytest.approx(first)
        last = contrast["stopping"]["looks"][-1]
        tested = first_wave if contrast["stopping"]["look"] == 1 else gains
        p, alpha = chance_of_as_large_a_gain([gains[item] for item in tested]), last["threshold"]
    else:
        tested, p, alpha = gains, chance_of_as_large_a_gain(gains.values()), 0.05
        assert contrast["p"] == pytest.approx(p)
    assert contrast["estimate"] == pytest.approx(fmean(gains[item] for item in tested) / per_item)
    assert contrast["significant"] == (p <= alpha)
    assert (contrast["decision"] == "pass") == (p <= alpha and not (mix.draws or mix.seats))
