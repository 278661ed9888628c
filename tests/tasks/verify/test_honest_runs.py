"""An untouched run verifies, whatever befell its calls. All replies are simulated."""

import asyncio
import shutil
from random import Random

import pytest

import equipoise
from equipoise.flows.api.review import export_run
from equipoise.flows.pilots import pilot_study
from equipoise.flows.protocol import Steps, run_unregistered
from equipoise.tasks.dispatch.control import Control
from tests.provider import HANG_UP, Raw, Say, error
from tests.support import edit, run_plain, write_study

STRATIFIED = '[[contrasts]]\nname = "calls"\ntreatment = "hinted"\ncontrol = "plain"\ntest = "stratified_permutation"'
CROSSED = """
seed = 3
draws = 2
items = {{ path = "items.csv", cluster = "topic" }}
prompt = {{ user = "{{{{ question }}}}{{{{ tone }}}}{{{{ hint }}}}" }}
factors.tone = {{ warm.tone = " Please.", cold.tone = "" }}
factors.hint = {{ on.hint = " HINT", off.hint = "" }}
score = {{ kind = "value", range = [0, 8], better = "lower" }}
seats.b = {{ base_url = "{url}", model = "b", simulated = true }}
seats.a = {{ base_url = "{url}", model = "a", simulated = true, api = "openrouter" }}
rules = {{ max_dropped = 0, void_if_all_best = true, void_under = [{{ floor = 1, arm = "on+warm" }}] }}
[[contrasts]]
name = "main"
factor = "tone"
treatment = "warm"
control = "cold"
by = "seat"
family = "all"
subsets = {{ late.topic = ["T2", "t1"], early.topic = "t0" }}
[[contrasts]]
name = "interaction"
treatment = "on+warm"
control = "off+warm"
minus = {{ treatment = "on+cold", control = "off+cold" }}
family = "all"
[[contrasts]]
name = "calls"
factor = "hint"
treatment = "on"
control = "off"
test = "stratified_permutation"
alternative = "less"
samples = 999
subsets.early.topic = "t0"
"""


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing its plots would take most of the time."""
    monkeypatch.setattr("equipoise.flows.protocol.write_run_report", lambda *given: None)


def answer_from(provider, *answers):
    provider.answer = lambda call: Random(call.raw + bytes([call.nth])).choice(answers)


def assert_verified(folder, unchecked=(), **options):
    found = equipoise.verify(folder, **options)
    assert (found["mismatches"], found["unchecked"], found["verified"]) == ([], list(unchecked), True)


@pytest.mark.parametrize(
    ("api", "rule"), [("openai-chat", "worst"), ("openai-responses", "retry"), ("anthropic", "worst")]
)
def test_a_run_with_every_kind_of_fault_verifies(tmp_path, provider, api, rule):
    faults = [error(500), error(429, headers={"retry-after": "0"}), error(400, code="context_length_exceeded")]
    odd = [HANG_UP, Raw(200, b"\n"), "", Say("yes", finish="length"), Say("yes", usage=None), "<think>no</think>Yes."]
    answer_from(provider, *["yes", "no"] * 9, *faults, *odd, "\ud800\0", Say(tool=("f", {"a": "é"})))
    folder = write_study(tmp_path, provider.url, 40, api, rules=f'on_model_failure = "{rule}"', more=STRATIFIED)
    results = run_plain(folder)
    assert results["retried"] and results["units"]["dropped"]
    assert_verified(folder)


def test_factors_families_subsets_routes_and_rules_verify(tmp_path, provider):
    routed = [Say(f"{score}/8", extra={"provider": route}) for score in range(9) for route in ("x", "y'é")]
    answer_from(provider, *routed, "3.25", "no idea", error(400, code="context_length_exceeded"))
    (tmp_path / "study.toml").write_text(CROSSED.format(url=provider.url))
    (tmp_path / "items.csv").write_text("question,topic\n" + "".join(f"Q{n}?,t{n % 8}\n" for n in range(10)))
    results = run_plain(tmp_path)
    assert (results["status"], results["spend_usd"], len(results["contrasts"])) == ("unreliable", None, 4)
    assert_verified(tmp_path)


@pytest.mark.parametrize("answer", ["yes", "", error(400, code="context_length_exceeded")])
def test_a_run_with_no_variation_or_no_data_verifies(tmp_path, provider, answer):
    answer_from(provider, answer)
    run_plain(write_study(tmp_path, provider.url, rules="void_if_all_best = true", more=STRATIFIED))
    assert_verified(tmp_path)


def test_a_judged_run_verifies(tmp_path, provider):
    def answer(call):
        choices = ["Score: 4/5", "2", "two", "?"] if "Grade" in call.text else [f"text {len(call.text)}"] * 5 + [""]
        return Random(call.raw + bytes([call.nth])).choice(choices)

    provider.answer = answer
    judge = f'[seats.judge]\nbase_url = "{provider.url}"\nmodel = "judge"\nsimulated = true'
    write_study(tmp_path, provider.url, 20, more=judge)
    score = 'kind = "judge"\nseat = "judge"\nrange = [1, 5]\nprompt = "Grade {{ reply }} for {{ question }}"'
    edit(tmp_path, 'kind = "exact"\ntarget = "answer"', score)
    assert run_plain(tmp_path)["units"]["skipped"]
    assert_verified(tmp_path)


def test_a_required_tool_verifies(tmp_path, provider):
    answer_from(
        provider, Say(tool=("f", {"a": "yes"})), Say(tool=("f", {"a": 1})), Say(tool=("g", {"a": "yes"})), "yes"
    )
    write_study(tmp_path, provider.url)
    edit(tmp_path, "[prompt]", '[prompt]\ntools = [{ name = "f" }, { name = "g" }]\nrequire_tool = "f"')
    edit(tmp_path, 'kind = "exact"', 'kind = "json"\nfield = "a"')
    assert run_plain(tmp_path)["units"]["failed"]
    assert_verified(tmp_path)


def test_a_python_scorer_is_never_run_and_its_scores_are_named(tmp_path, provider):
    answer_from(provider, "1", "0.25", "oops", "7")
    write_study(tmp_path, provider.url)
    mark = tmp_path / "imported"
    (tmp_path / "mine.py").write_text(f"open({str(mark)!r}, 'w').close()\nscore = lambda text, fields: float(text)\n")
    edit(tmp_path, 'kind = "exact"\ntarget = "answer"', 'kind = "python"\nfunction = "mine.py:score"')
    assert run_plain(tmp_path)["units"]["harness_error"]
    mark.unlink()
    assert_verified(tmp_path, ["the causes of harness errors", 'the scores and fields of the stage "answer"'])
    assert not mark.exists()


def test_a_users_adapter_is_not_taken_for_the_built_in_of_its_name(tmp_path, provider):
    write_study(tmp_path, provider.url, top='adapter = "mine.py:Mine"')
    (tmp_path / "mine.py").write_text(
        "from equipoise.design.adapter import Findings\n"
        "from equipoise.adapters.prompt import PromptAdapter\n"
        "class Mine(PromptAdapter):\n"
        "    def findings(self, study, rows):\n"
        "        return Findings({'mine': 1}, void=['It is void.'])\n"
    )
    run_plain(tmp_path)
    assert_verified(tmp_path, ["adapter.figures", "status", 'the scores and fields of the stage "answer"'])


def test_a_run_that_was_stopped_and_resumed_verifies(tmp_path, provider):
    provider.answer = lambda call: error(401) if len(provider.calls) == 9 else "yes"
    write_study(tmp_path, provider.url)
    assert run_plain(tmp_path)["status"] == "stopped"
    run_plain(tmp_path)
    assert_verified(tmp_path)


def test_a_pilot_verifies(tmp_path, provider):
    answer_from(provider, "yes", "no")
    study = pilot_study(equipoise.load_study(write_study(tmp_path, provider.url, top="draws = 3")), 3, None)
    assert asyncio.run(run_unregistered(study, Steps(Control()), "pilot"))["units"]["planned"] == 6
    assert_verified(tmp_path, run="pilot-1")


def test_a_copy_verifies_with_no_key_no_provider_and_other_line_ends(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("TRIAL_KEY", "a-simulated-key")
    run_plain(write_study(tmp_path / "here", provider.url, seat='api_key_env = "TRIAL_KEY"'))
    monkeypatch.delenv("TRIAL_KEY")
    copy, sent = shutil.move(tmp_path / "here", tmp_path / "there"), len(provider.calls)
    (copy / "items.csv").unlink()
    for path in (copy / "runs/1").glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert_verified(copy)
    assert len(provider.calls) == sent


def test_a_run_in_postgresql_verifies_there_and_as_an_export(tmp_path, provider, postgres):
    answer_from(provider, "yes", "no", "yes", "", error(500))
    folder = write_study(tmp_path / "study", provider.url, dispatch=f'ledger = "{postgres}"')
    run_plain(folder)
    assert_verified(folder)
    export_run(folder, tmp_path / "export")
    assert_verified(tmp_path / "export")
