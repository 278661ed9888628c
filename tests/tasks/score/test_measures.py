"""Several measures of one reply, each arm's means, and `breakdown`. All replies are simulated."""

import asyncio
import json
import re

import pytest
from scipy.stats import binomtest

import equipoise
from equipoise.errors import CheckFailed, InputError
from equipoise.tasks.analysis import arms as arm_analysis
from equipoise.tasks.analysis import results as analysis
from tests.provider import Say
from tests.support import edit, exported, run_plain, write_study

MEASURES = """
[measures.valid]
kind = "regex"
pattern = '(?m)^Answer:'
[measures.doubt]
kind = "value"
range = [0, 10]
better = "lower"
"""


def contrast(measure):
    return f'[[contrasts]]\nname = "{measure}"\ntreatment = "hinted"\ncontrol = "plain"\nmeasure = "{measure}"\n'


def reply(call):
    """Plain is right, laid out and in little doubt. Hinted is so on even items, and is cut off on item 9."""
    number = int(re.search(r"\d+", call.text)[0])
    if "HINT" not in call.text:
        return Say("Rating: 2\nAnswer: yes", usage=(10, 5))
    text = "Rating: 4\nAnswer: yes" if number % 2 == 0 else "no"
    return Say(text, usage=(10, 15), finish="length" if number == 9 else "stop")


@pytest.fixture
def study(tmp_path, provider):
    provider.answer = reply
    more = "".join(map(contrast, ["valid", "doubt", "output_tokens"])) + MEASURES
    folder = write_study(tmp_path / "study", provider.url, top='breakdown = ["parity"]', more=more)
    rows = "".join(f"q{n},Question {n}?,yes,{'odd' if n % 2 else ' even'}\n" for n in range(10))
    (folder / "items.csv").write_text("id,question,answer,parity\n" + rows)
    return folder


def means(arms):
    return {(one["measure"], one["arm"]): one["mean"] for one in arms}


def by_name(results):
    return {one["name"]: one for one in results["contrasts"]}


def assert_verified(results):
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], [])


def test_each_measure_has_its_range_direction_and_failures(study):
    results = run_plain(study)
    found = means(results["arms"])
    assert [found[name, "hinted"] for name in ("score", "valid", "doubt")] == [0.5, 0.5, (5 * 4 + 5 * 10) / 10]
    assert [found[name, "plain"] for name in ("score", "valid", "doubt")] == [1, 1, 2]
    assert (found["output_tokens", "hinted"], found["cost_usd", "hinted"]) == (15, pytest.approx(40e-6))
    assert results["arms"][0]["interval"] == pytest.approx(list(binomtest(5, 10).proportion_ci()))
    assert results["units"]["failed"] == 1, "a reply with no rating fails that measure alone"
    contrasts = by_name(results)
    assert "5.000 higher than plain on doubt, which is worse" in contrasts["doubt"]["sentence"]
    assert (contrasts["output_tokens"]["estimate"], contrasts["output_tokens"]["better"]) == (10, "lower")
    assert_verified(results)

    even, odd = results["breakdown"]
    assert (even["value"], means(even["arms"])["score", "hinted"], means(odd["arms"])["score", "hinted"]) == (
        "even",
        1,
        0,
    )
    assert [(one["estimate"], one["items"]) for one in (even["contrasts"][0], odd["contrasts"][0])] == [(0, 5), (-1, 5)]
    assert "Arms by parity" in (study / results["report"]).read_text()
    unit = next(one for one in exported(study) if (one["item"], one["arm"]) == ("q0", "hinted"))
    assert (json.loads(unit["fields"])["doubt"], unit["output_tokens"]) == (4, 15)


def test_failures_that_a_measure_leaves_out_are_flagged_as_left_out(study):
    edit(study, 'better = "lower"', 'better = "lower"\non_failure = "missing"')
    results = run_plain(study)
    doubt = by_name(results)["doubt"]
    assert (doubt["estimate"], doubt["items"]) == (2, 5)
    assert any("5 model failures have no doubt, and are left out" in flag for flag in doubt["flags"])
    assert not any("worst score" in flag for flag in doubt["flags"])
    assert_verified(results)


TWO_STAGES = """
from dataclasses import replace
from equipoise import Adapter, Need, Prompt, Record, Stage

class Twice(Adapter):
    name = "twice"

    def stages(self, study):
        def plan(rows):
            for unit in study.grid():
                yield replace(unit, prompt=Prompt.of(unit.item + study.arms[unit.arm].values["hint"]))

        def read(unit, reply):
            return Record("", failure="blank") if not reply.text else Record(reply.text, 1, {"length": len(reply.text)})

        shared = dict(plan=plan, read=read, seats=study.seats, rehearse=lambda *_: Record("", 1, {"length": 1}))
        return [Stage(name="first", **shared), Stage(name="second", needs=[Need("small", 20, 100)], **shared)]
"""


def test_a_contrast_on_a_field_names_it_and_its_stage_and_the_failures_left_out(tmp_path, provider):
    provider.answer = lambda call: "" if re.match(r"q[0-2] HINT", call.text) else call.text
    top, more = 'adapter = "twice.py:Twice"', 'measure = "length"\nstage = "second"\n[ranking]'
    folder = write_study(tmp_path / "study", provider.url, top=top, more=more)
    (folder / "twice.py").write_text(TWO_STAGES)
    edit(folder, '[prompt]\nuser = "{{ question }}{{ hint }}"\n', "")
    results = run_plain(folder)
    assert any("3 model failures have no length, and are left out" in flag for flag in results["flags"])
    assert "5.000 higher than plain on length in the stage second" in results["headline"]
    assert "with a mean score of 1.000 in the stage first" in results["headline"]
    assert "length (second)" in (folder / results["report"]).read_text()
    assert results["verification"]["mismatches"] == []


def test_latency_is_the_time_of_the_call_and_needs_no_score(tmp_path, provider):
    async def answer(call):
        await asyncio.sleep(0.3 if "HINT" in call.text else 0)
        return Say("Answer: yes", usage=None)

    provider.answer = answer
    folder = write_study(tmp_path / "study", provider.url, items=6, more='measure = "latency_s"\n' + MEASURES)
    edit(folder, '[score]\nkind = "exact"\ntarget = "answer"\n', "")
    results = run_plain(folder)
    found = means(results["arms"])
    assert (found["latency_s", "hinted"] >= 0.3, ("score", "plain") in found) == (True, False)
    assert found["cost_usd", "plain"] is found["output_tokens", "plain"] is None, "with no usage, neither is known"
    assert_verified(results)


def test_a_measure_can_be_added_to_a_finished_run(tmp_path, provider):
    provider.answer = reply
    run_plain(folder := write_study(tmp_path / "study", provider.url))
    edit(folder, "[rules]", MEASURES + "[rules]")
    results = equipoise.analyze(folder)
    assert (results["exploratory"], means(results["arms"])["valid", "hinted"], len(provider.calls)) == (True, 0.5, 20)


@pytest.mark.parametrize(
    ("module", "name", "wrong", "place"),
    [
        (analysis, "arm_means", lambda found: [one | {"interval": (0, 1)} for one in found], "arms[0].interval"),
        (analysis, "breakdown_of", lambda found: list(found)[1:], "breakdown"),
        (arm_analysis, "_within", lambda found: found | {"estimate": 0.25}, "breakdown[0].contrasts[0].estimate"),
    ],
)
def test_a_wrong_mean_or_category_does_not_verify(study, monkeypatch, module, name, wrong, place):
    real = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: wrong(real(*given)))
    assert any(place in one for one in run_plain(study)["verification"]["mismatches"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[measures.valid]", "[measures.score]", r"measures\.score: .*\[score\]"),
        ("[measures.valid]", "[measures.cost_usd]", '"cost_usd" is taken'),
        ('kind = "regex"', 'kind = "regexp"', r'measures\.valid\.kind.*"regex"'),
        ('kind = "regex"', 'kind = "regex"\ntarget = "anser"', r'measures\.valid\.target.*"answer"'),
        ('["parity"]', '["parit"]', r'breakdown: the items have no "parit".*"parity"'),
        ('kind = "exact"', 'kind = "exact"\non_failure = "missing"', r"score\.on_failure"),
        ('[score]\nkind = "exact"\ntarget = "answer"\n', "", r"contrasts\[0\]\.measure: there is no \[score\]"),
    ],
)
def test_a_faulty_measure_is_named(study, old, new, message):
    edit(study, old, new)
    with pytest.raises(InputError, match=message):
        equipoise.load_study(study)


def test_a_contrast_on_no_measure_is_stopped_before_any_call(study, provider):
    edit(study, 'measure = "valid"', 'measure = "vaild"')
    with pytest.raises(CheckFailed, match=r'"vaild".*"valid"'):
        run_plain(study)
    assert not provider.calls
