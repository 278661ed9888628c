"""Agents and programs with reuse, baselines, batches, judges and later analyses. All replies are simulated."""

import asyncio
import re
from contextlib import closing

import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.flows.pilots import pilot_study
from equipoise.flows.protocol import Steps, run_unregistered
from equipoise.results.conclusions import stop_text
from equipoise.results.finding import finding
from equipoise.tasks.dispatch.control import Control
from equipoise.tasks.report.markdown import markdown_of
from equipoise.tasks.report.measures import arms_section
from equipoise.tasks.report.preflight import preflight_sections
from equipoise.units.messages import Transcript
from tests.batch_provider import BatchProvider
from tests.support import edit, exported, run_plain
from tests.tasks.dispatch.proxy.test_proxy import KEY, own_agent
from tests.tasks.episodes.test_agent import CUSTOMER, TEA, means, scripted, shop_study

ASKS = "def answer(messages, params):\n    return ask(messages[0]['content'])"
JUDGE = 'kind = "judge"\nseat = "customer"\nprompt = "Grade: {{ transcript }}"\n'
CONTRAST = '[[contrasts]]\nname = "effort"\ntreatment = "hinted"\ncontrol = "plain"\nmeasure = "steps"\n'


@pytest.fixture(autouse=True)
def real_key(monkeypatch):
    monkeypatch.setenv("REAL_KEY", KEY)


def program(folder, provider, code=ASKS, **options):
    folder.mkdir(exist_ok=True)
    provider.answer = lambda call: "yes"
    return own_agent(folder, provider.url, code, **options)


def user_first(folder, provider):
    user = 'user = { seat = "customer", system = "You want {{ id }}." }'
    shop_study(folder, provider.url, user, more=CUSTOMER.format(url=provider.url))
    edit(folder, 'user = "{{ question }}{{ hint }}"', 'system = "Serve.{{ hint }}"')
    provider.answer = lambda call: "###STOP###" if "Done." in call.text else "Done." if "tools" in call.body else "Tea."
    return folder


@pytest.mark.parametrize("write", [program, user_first])
def test_a_baseline_answers_calls_that_are_not_known_before_the_run(tmp_path, provider, write):
    before = means(run_plain(write(tmp_path / "main", provider)))
    provider.calls.clear()
    after = means(run_plain(write(tmp_path / "branch", provider), baseline=tmp_path / "main", reuse=True))
    assert (provider.calls, after["steps"], after["cost_usd"]) == ([], before["steps"], before["cost_usd"])


def test_a_new_arm_does_not_take_the_replies_of_an_arm_that_stays(tmp_path, provider):
    program(
        tmp_path, provider, "def answer(messages, params):\n    return ask(ask(str(messages)) + str(params))", items=6
    )
    provider.answer = lambda call: "yes" if "stream" in call.text else f"Plan {len(provider.calls)}."
    run_plain(tmp_path)
    edit(tmp_path, "[score]", "third.params = { stream = 3 }\n[score]")
    means(run_plain(tmp_path, new=True, reuse=True))
    inner = [call for call in exported(tmp_path, "attempts") if call["purpose"] == "inner"]
    assert [call["arm"] for call in inner if call["source"] != "reused"] == ["third"] * 12


def test_an_arm_that_now_asks_what_another_did_takes_its_replies(tmp_path, provider):
    provider.answer = scripted([TEA])
    run_plain(shop_study(tmp_path, provider.url))
    edit(tmp_path, 'hint = " HINT"', 'hint = " GUESS"')
    edit(tmp_path, 'hint = ""', 'hint = " HINT"')
    provider.calls.clear()
    means(run_plain(tmp_path, new=True, reuse=True))
    assert [b"GUESS" in call.raw for call in provider.calls] == [True] * 12


def test_batches_do_not_buy_a_step_for_ever_when_a_tool_never_repeats_itself(tmp_path):
    def answer(call):
        bought.append(call)
        return scripted([TEA])(call)

    with closing(BatchProvider()) as provider:
        shop_study(tmp_path, provider.url, seat="batch = true", dispatch="poll_s = 0.05\nceiling_usd = 50")
        edit(tmp_path / "shop.py", '{"calls": len(CALLS)}', '{"order": os.urandom(4).hex()}')
        provider.answer, bought = answer, []
        results = run_plain(tmp_path)
    assert (results["units"]["harness_error"], len(bought), results["verification"]["mismatches"]) == (12, 36, [])
    assert "Take random ids" in results["headline"]


def test_a_later_analysis_finds_the_state_in_its_order_and_refuses_changed_tools(tmp_path, provider):
    shop_study(tmp_path, provider.url)
    edit(tmp_path / "shop.py", 'episode.state == {"owner": fields["id"], "tea": 2}', 'list(episode.state)[-1] == "bun"')
    provider.answer = scripted([TEA, ("add", {"title": "bun"})])
    assert means(run_plain(tmp_path))["score"] == 1
    assert equipoise.analyze(tmp_path)["differences"] == []
    edit(tmp_path / "shop.py", '"bun"', '"tea"')
    with pytest.raises(InputError, match="To try another scorer, give that a file of its own"):
        equipoise.analyze(tmp_path)


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        ("ask('Think.') and 'Forty-two.'", "User: Think.\nAssistant: Hmm.\nFinal answer: Forty-two."),
        ("ask('Think.')", "User: Think.\nAssistant: Hmm."),
        ("'Forty-two.'", "Forty-two."),
    ],
)
def test_a_judge_s_transcript_holds_the_program_s_own_answer(tmp_path, provider, answer, shown):
    program(tmp_path, provider, f"def answer(messages, params):\n    return {answer}", items=1, concurrency=1)
    edit(tmp_path, 'kind = "exact"\ntarget = "answer"', JUDGE + CUSTOMER.format(url=provider.url))
    provider.answer = lambda call: "Score: 1" if "Grade" in call.text else "Hmm."
    means(run_plain(tmp_path))
    assert provider.calls[-1].text == f"Grade: {shown}"


@pytest.mark.parametrize(("prompt", "warns"), [("user", True), ("system", False)])
def test_preflight_warns_if_a_transcript_would_show_the_judge_the_arm(tmp_path, prompt, warns):
    url = "http://127.0.0.1:9"
    shop_study(tmp_path, url, more=CUSTOMER.format(url=url))
    edit(tmp_path, 'kind = "python"\nfunction = "shop.py:solved"', JUDGE)
    if prompt == "system":
        edit(tmp_path, '{{ hint }}"', '"\nsystem = "Serve.{{ hint }}"')
    assert ("may tell it the arm" in str(equipoise.preflight(tmp_path)["checks"])) == warns


@pytest.mark.parametrize("count", ["steps", "tool_errors"])
def test_a_wrong_count_of_a_program_does_not_verify(tmp_path, provider, monkeypatch, count):
    code = "def answer(messages, params):\n    post({'messages': messages}, path='/messages')\n    return 'yes'"
    monkeypatch.setattr(Transcript, count, property(lambda transcript: 99))
    mismatches = run_plain(program(tmp_path, provider, code, items=1, concurrency=1))["verification"]["mismatches"]
    assert f"its {count} are 99, and its calls give" in str(mismatches)


def test_a_program_that_crashes_is_not_said_to_have_the_worst_steps(tmp_path, provider):
    program(
        tmp_path,
        provider,
        "def answer(messages, params):\n    return 1 / 0 if params['stream'] else ask('Go.')",
        items=6,
    )
    edit(tmp_path, "[dispatch]", f"{CONTRAST}[measures.steps]\nrange = [0, 4]\n[dispatch]")
    assert "model failures, which count with their own steps." in " ".join(run_plain(tmp_path)["flags"])


def test_a_program_has_no_worst_case_to_quote_or_to_scale(tmp_path, provider):
    edit(program(tmp_path, provider, items=20), "[dispatch]", CONTRAST.replace("steps", "score") + "[dispatch]")
    assert re.search(
        r"model .* no limit .* the ceiling", markdown_of(preflight_sections(equipoise.preflight(tmp_path)))
    )
    table = equipoise.power(tmp_path, items=[10, 200], effects=[0.2], simulations=2)["table"]
    assert [row["worst_case_usd"] for row in table] == [None, None]


def test_a_local_pilot_cannot_replace_a_model_that_a_program_names(tmp_path, provider):
    with pytest.raises(InputError, match=r"asks for the model of seats\.model by name"):
        pilot_study(equipoise.load_study(program(tmp_path, provider)), 2, True)


def test_preflight_expects_no_cost_of_a_program_s_looks(tmp_path, provider):
    tested = CONTRAST.replace("steps", "score") + "[stopping]\nlooks = 2\n[dispatch]"
    edit(program(tmp_path, provider, items=40), "[dispatch]", tested)
    plan = equipoise.preflight(tmp_path)["stopping"]
    assert (plan["expected_usd"], plan["expected_usd_without_effect"]) == (None, None)


def test_an_episode_is_never_called_a_call_and_its_simulated_user_s_cost_is_named(tmp_path, provider):
    edit(user_first(tmp_path, provider), 'control = "plain"', 'control = "plain"\nmeasure = "cost_usd"')
    results = run_plain(tmp_path)
    assert "the agent's cost of 1,000 episodes" in finding(results)
    assert any("user cost $0.0048 more, which is $0.40 for 1,000 episodes" in flag for flag in results["flags"])
    stop = {"look": 1, "looks": 2, "reason": "efficacy", "calls_saved": 40, "saved_usd": 0.5}
    assert "saved 40 units, and about $0.50 besides the simulated user's cost" in stop_text(stop, results)


def test_counts_that_never_vary_are_not_shown_as_certain(tmp_path, provider):
    table = arms_section(run_plain(program(tmp_path, provider))).table
    assert [row["95% interval"] for row in table if row["measure"] == "steps"] == ["degenerate (cluster-robust t)"] * 2


def test_power_takes_a_program_s_steps_from_a_pilot_and_not_as_a_pass_or_a_fail(tmp_path, provider):
    code = """
def answer(messages, params):
    return [ask(f"{messages} {n}") for n in range(3 + int(messages[0]["content"][-2]) % 2)][-1]
"""
    edit(program(tmp_path, provider, code, items=8), "[dispatch]", CONTRAST + "[dispatch]")
    with pytest.raises(InputError, match="steps needs real values"):
        equipoise.power(tmp_path)
    asyncio.run(run_unregistered(pilot_study(equipoise.load_study(tmp_path), 8, False), Steps(Control()), "pilot"))
    found = equipoise.power(tmp_path, pilot=True, items=[30], effects=[-1], simulations=5)
    assert (found["assumptions"]["control_mean"], found["table"][0]["power"]) == (3.5, 1)


def test_a_pilot_keeps_the_draws_that_a_test_of_pass_k_needs(tmp_path):
    folder = shop_study(tmp_path, "http://127.0.0.1:9", items=20, top="draws = 3", more='over_draws = "all"')
    pilot = pilot_study(equipoise.load_study(folder), 8, False)
    assert (len(pilot.items), pilot.spec.draws) == (3, 3)


def test_status_gives_the_reason_for_a_stop_only_until_the_run_goes_on(tmp_path, provider):
    def answer(call):
        seen.append(equipoise.status(tmp_path))
        return "yes"

    edit(program(tmp_path, provider, concurrency=1), "ceiling_usd = 1", "ceiling_usd = 0.0001")
    run_plain(tmp_path)
    stopped = equipoise.status(tmp_path)
    assert (stopped["running"], "Raise the limit" in stopped["reasons"][0]) == (False, True)
    edit(tmp_path, "ceiling_usd = 0.0001", "ceiling_usd = 1")
    provider.answer, seen = answer, []
    run_plain(tmp_path)
    assert (seen[0]["running"], seen[0]["reasons"]) == (True, [])
    assert finding(seen[0]).startswith("Another process is running")
