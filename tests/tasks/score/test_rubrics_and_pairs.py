"""A rubric, and a pairwise judge. All replies are simulated."""

import json
import re

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.scoring.scorers import Pairwise, Rubric
from equipoise.tasks.analysis import results as analysis
from tests.provider import Say
from tests.support import edit, point_at, run_plain, write_study

RUBRIC = """kind = "rubric"
prompt = "Grade {{ question }} [{{ reply }}]"
criteria = { right = "Is it right?", rude = { question = "How rude?", range = [1, 5], better = "lower" } }
"""
PAIRWISE = 'kind = "pairwise"\nprompt = "Compare {{ question }} [{{ first }}] [{{ second }}]"\n'


def judged_study(folder, provider, table, judge, reply=lambda number, hinted: "non, ça" if hinted else "oui", **parts):
    """`judge` gets the item's number, and the replies that it is shown."""

    def answer(call):
        number = int(re.search(r"Question (\d+)", call.text)[1])
        if call.body["model"] == "judge":
            return judge(number, *re.findall(r"\[(.*?)\]", call.text))
        return reply(number, "HINT" in call.text)

    provider.answer = answer
    seat = f'seat = "judge"\n[seats.judge]\nbase_url = "{provider.url}"\nmodel = "judge"\nsimulated = true\n'
    edit(write_study(folder, provider.url, **parts), 'kind = "exact"\ntarget = "answer"\n', table + seat)
    return folder


def asked(provider):
    return [call for call in provider.calls if call.body["model"] == "judge"]


def assert_verified(results):
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], [])


def test_a_rubric_gives_each_criterion_as_a_measure_from_one_call(tmp_path, provider):
    def judge(number, reply):
        return json.dumps({"right": reply == "oui", "rude": 1 if reply == "oui" else 3} if number else {"right": True})

    def reply(number, hinted):
        return Say("non" if hinted else "oui", finish="length" if hinted and number == 1 else "stop")

    results = run_plain(judged_study(tmp_path / "study", provider, RUBRIC, judge, reply, more='measure = "rude"'))
    hinted = {one["measure"]: one["mean"] for one in results["arms"] if one["arm"] == "hinted"}
    # Item 0 has no whole grade, so it is missing. Item 1 was cut off, so it is at the worst on each criterion.
    assert (hinted["right"], hinted["rude"], hinted["score"]) == pytest.approx((0, (8 * 3 + 5) / 9, 8 * 0.25 / 9))
    assert (len(asked(provider)), results["units"]["dropped"]) == (19 + 2, 2)
    assert asked(provider)[0].body["response_format"]["json_schema"]["schema"]["properties"] == {
        "right": {"type": "boolean"},
        "rude": {"type": "integer", "enum": [1, 2, 3, 4, 5]},
    }
    assert "on rude, which is worse" in results["headline"]
    assert_verified(results)


@pytest.mark.parametrize(
    ("reply", "grades"),
    [
        ('```json\n{"Right": "Yes", "rude": "2/5"}\n```', {"right": 1, "rude": 2}),
        ("1. **Right:** No, it misses 1 point.\n2. **Rude:** 4", {"right": 0, "rude": 4}),
        ('{"right": true, "rude": 6}', None),
        ('{"right": null, "rude": 1}', None),
        ("I am unable to grade this one.", None),
    ],
)
def test_a_rubric_s_reply_is_read_whole_or_not_at_all(reply, grades):
    criteria = {"right": "?", "rude": {"question": "?", "range": (1, 5)}}
    record = Rubric(seat="judge", prompt="", criteria=criteria).read(reply, {})
    assert (None if record.failure else record.fields) == grades


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ('{"answer": "B"}', 0),
        ("Assistant B is wordy, and A is right. [[A]]", 1),
        ("Verdict: tie", 0.5),
        ("It is a tie.", 0.5),
        ("Reply B is better.", 0),
        ("I cannot tell.", None),
    ],
)
def test_a_verdict_is_read_for_the_reply_shown_first(reply, score):
    assert Pairwise(seat="judge", prompt="").read(reply, {"order": "shown first"}).score == score


def test_a_judge_that_always_prefers_the_first_reply_gives_a_tie_and_a_flag(tmp_path, provider):
    results = run_plain(judged_study(tmp_path / "study", provider, PAIRWISE, lambda number, first, second: "A"))
    [tally], [contrast] = results["pairwise"], results["contrasts"]
    assert (tally["wins"], tally["ties"], tally["losses"], contrast["estimate"], contrast["p"]) == (0, 10, 0, 0, 1)
    assert any("order alone decided 10 of 10 pairs" in flag for flag in results["flags"])
    assert 0.25 < contrast["detectable"] < 0.5, "ten wins would be found, and are a difference of 0.5"
    assert len({call.raw for call in asked(provider)}) == 20
    assert not re.search(rb"(?i)hint|plain", b"".join(call.raw for call in asked(provider)))
    assert_verified(results)


def prefers_the_longer(number, first, second):
    return {0: "tie", 1: "Hard to say."}.get(number, "A" if len(first) > len(second) else "B")


def test_wins_need_both_orders_and_a_model_failure_loses(tmp_path, provider):
    def reply(number, hinted):
        return "" if (number, hinted) in [(2, True), (3, False), (4, True), (4, False)] else "word " * (1 + hinted)

    folder = judged_study(tmp_path / "study", provider, PAIRWISE, prefers_the_longer, reply, items=12)
    results = run_plain(folder)
    [tally], [contrast] = results["pairwise"], results["contrasts"]
    assert [tally[name] for name in ("wins", "ties", "losses", "missing", "longer_won")] == [8, 2, 1, 1, 7]
    # The sign test of 8 wins against 1 loss.
    assert (contrast["estimate"], contrast["p"]) == pytest.approx((3.5 / 11, 2 * 10 / 2**9))
    assert [tally[name] for name in ("judged", "first_won_twice", "second_won_twice", "shorter_won")] == [8, 0, 0, 0]
    assert any("the longer reply won 7 of the 7" in flag for flag in results["flags"])
    assert not any("order alone" in flag for flag in results["flags"])
    assert "Wins, ties and losses" in (folder / results["report"]).read_text()
    assert_verified(results)


def test_a_wrong_count_of_wins_does_not_verify(tmp_path, provider, monkeypatch):
    real = analysis.pairwise_tallies
    monkeypatch.setattr(analysis, "pairwise_tallies", lambda *given: [one | {"wins": 0} for one in real(*given)])
    results = run_plain(judged_study(tmp_path / "study", provider, PAIRWISE, prefers_the_longer, items=6))
    [mismatch] = results["verification"]["mismatches"]
    assert "pairwise[0].wins" in mismatch


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PAIRWISE.replace("{{ second }}", ""), r"would not see what it grades\. Add \{\{ second \}\}"),
        (PAIRWISE + 'against = "plane"\n', r'score\.against.*"plain"'),
        (PAIRWISE + "range = [1, 5]\n", "a win is 1"),
        (PAIRWISE + 'verdicts = ["A", "a", "tie"]\n', "three different words"),
        (RUBRIC.replace("right =", "latency_s ="), '"latency_s" is taken'),
        (RUBRIC.replace("[1, 5]", "[5, 1]"), r"criteria\.rude\.range"),
    ],
)
def test_a_faulty_judge_is_named(tmp_path, provider, table, message):
    with pytest.raises(InputError, match=message):
        equipoise.load_study(judged_study(tmp_path / "study", provider, table, None))


def test_the_judged_template_runs_to_a_verified_report(tmp_path, provider):
    equipoise.init("judged", folder := tmp_path / "study")
    assert "Rubric" in (folder / "study.schema.json").read_text()
    provider.answer = lambda call: '{"correct": true, "clear": 4, "answer": "tie"}'
    edit(point_at(folder, provider), "ceiling_usd = 1.00", "")
    results = run_plain(folder)
    assert (results["units"]["scored"], results["pairwise"][0]["ties"], len(results["breakdown"])) == (72, 12, 2)
    assert_verified(results)
