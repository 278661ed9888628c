"""The drift alarm, from a study file to its verified result. The replies are simulated or replayed."""

import csv
import re
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.errors import InputError
from equipoise.flows.runtime.states import state_of
from equipoise.results.gate import gate_of
from equipoise.tasks.analysis import drift as analysis
from tests.provider import Say, error
from tests.support import edit, run_plain, shared, write_study
from tests.tasks.replies import studies
from tests.tasks.score.test_judges import judged_study

CONTRAST = '[[contrasts]]\nname = "hint"\ntreatment = "hinted"\ncontrol = "plain"'


def number_in(call):
    return int(re.search(r"\d+", call.text)[0])


def monitored(folder, url, items=20, baseline=1, **parts):
    """A study with one arm and no contrast."""
    write_study(folder, url, items, more=f"[monitor]\nbaseline = {baseline}", **parts)
    edit(folder, '[arms.hinted]\nhint = " HINT"\n', "")
    edit(folder, CONTRAST, "")
    return folder


def again(folder, **options):
    result = run_plain(folder, new=True, **options)
    assert result["verification"]["mismatches"] == []
    assert not [name for name in result["verification"]["unchecked"] if "drift" in name]
    return result


def wrong_below(count, fingerprint="fp1"):
    return lambda call: Say("no" if number_in(call) < count else "yes", extra={"system_fingerprint": fingerprint})


def test_an_alarm_says_what_fell_and_stands_until_it_is_accepted(tmp_path, provider):
    folder, provider.answer = monitored(tmp_path / "s", provider.url, baseline=2), wrong_below(2)
    assert again(folder)["headline"].startswith("This is baseline run 1 of 2.")
    quiet = again(folder)
    assert [gate_of(quiet | {"status": status}) for status in ("complete", "void")] == ["pass", "inconclusive"]
    assert again(folder)["headline"] == "No drift alarm: in plain, accuracy is 90%, against 90% in the baseline."
    provider.answer = wrong_below(12, "fp2")
    fallen = again(folder)
    [arm] = fallen["drift"]["arms"]
    assert (arm["baseline"], arm["now"], arm["since"], arm["p"]) == (0.9, 0.4, 4, pytest.approx(0.25**10))
    assert arm["fall"]["items"] == [f"q{n}" for n in range(2, 12)]
    for words in ("fell from 90% to 40% (−50 points), since run 4", "q2, q3", "simulated fp1 to simulated fp2"):
        assert words in fallen["headline"]
    assert state_of(fallen).event("s", "f")["event"] == "equipoise.drifted"
    codes = [CliRunner().invoke(group, ["run", str(folder), *gate]).exit_code for gate in ([], ["--gate"])]
    assert codes == [0, 3]
    assert equipoise.export(folder, format="folder", output=tmp_path / "copy")["verification"]["verified"]

    provider.answer = wrong_below(2)
    assert "Run 4 raised the alarm. In this run it is 90%." in again(folder)["headline"]
    assert CliRunner().invoke(group, ["history", str(folder), "--accept"]).exit_code == 2
    assert CliRunner().invoke(group, ["history", str(folder), "--accept", "--reason", "Known."]).exit_code == 0
    [arm] = again(folder)["drift"]["arms"]
    assert (arm["alarm"], arm["baseline_runs"]) == (False, [6])
    edit(folder, "max_tokens = 20", "max_tokens = 21")
    assert again(folder, reason="A higher cap.")["drift"]["arms"][0]["baseline_runs"] == [7]
    assert equipoise.verify(folder, run=5)["verified"]

    equipoise.erratum(folder, run=4, relabel={"plain": "terse"})
    assert "ALARM" in (folder / "runs/4/report.md").read_text()
    assert "ALARM" not in (folder / "runs/4/erratum-1/report.md").read_text()
    verification = equipoise.verify(folder, run=4)
    assert (verification["mismatches"], verification["unchecked"]) == ([], [])


def test_failed_calls_are_an_outage_and_reused_replies_are_no_evidence(tmp_path, provider, postgres):
    folder = monitored(tmp_path / "s", provider.url, baseline=2, dispatch=f'ledger = "{postgres}"')
    provider.answer = wrong_below(0)
    again(folder)
    reused = again(folder, reuse=True)
    assert (reused["drift"]["arms"][0]["baseline_runs"], gate_of(reused)) == ([1], "inconclusive")
    again(folder)
    provider.answer = lambda call: error(500) if number_in(call) % 3 == 0 else "yes"
    down = again(folder)
    assert (down["drift"]["alarm"], down["drift"]["arms"][0]["now"], gate_of(down)) == (False, 1, "inconclusive")
    assert down["flags"][0].startswith("Outage: in plain, 7 of 20 units got no score.")
    provider.answer = lambda call: error(500) if number_in(call) % 3 == 0 else "no"
    assert again(folder)["drift"]["alarm"]


def test_each_arm_and_seat_is_watched_with_a_judge_s_grades_and_draws(tmp_path, provider):
    folder = judged_study(tmp_path / "s", provider, lambda number, reply: "Score: 1")
    edit(folder, "seed = 7", "seed = 7\ndraws = 2")
    other = f'[seats.other]\nbase_url = "{provider.url}"\nmodel = "other"\nsimulated = true\n'
    edit(folder, "[rules]", f"{other}[monitor]\nbaseline = 2\n[rules]")
    again(folder), again(folder)
    usual = provider.answer

    def worse(call):
        if "BAD" in call.text:
            return "Score: 0"
        return "BAD" if call.body["model"] == "other" and "HINT" in call.text else usual(call)

    provider.answer = worse
    again(folder)
    drift = again(folder)["drift"]
    assert [(arm["arm"], arm["seat"], arm["since"]) for arm in drift["arms"] if arm["alarm"]] == [
        ("hinted", "other", 3)
    ]
    assert drift["threshold"] == 80


def test_gpt_4_s_fall_on_primes_raises_the_alarm_and_gpt_3_5_s_rise_does_not(tmp_path, provider):
    with shared("data/drift/primes.csv").open() as file:
        rows = list(csv.DictReader(file))
    right = {(row["model"], row["date"][5:7], row["item"]): row["right"] == "1" for row in rows}
    folder = monitored(tmp_path / "s", provider.url, dispatch="concurrency = 64")
    edit(folder, 'model = "simulated"', 'model = "gpt-4"')
    edit(folder, "[rules]", f'[seats.turbo]\nbase_url = "{provider.url}"\nmodel = "gpt-3.5-turbo"\n[rules]')
    items = sorted({row["item"] for row in rows})
    (folder / "items.csv").write_text("id,question,answer\n" + "".join(f"{item},{item},yes\n" for item in items))
    for month in ("03", "06"):
        provider.answer = lambda call, month=month: "yes" if right[call.body["model"], month, call.text] else "no"
        gpt_4, turbo = again(folder)["drift"]["arms"]
    assert (gpt_4["alarm"], gpt_4["baseline"], gpt_4["now"]) == (True, 0.84, 0.511)
    assert (turbo["alarm"], turbo["now"] > turbo["baseline"]) == (False, True)


def test_the_verifier_catches_a_wrong_p_a_dropped_baseline_and_altered_scores(tmp_path, provider, monkeypatch):
    folder, provider.answer = monitored(tmp_path / "s", provider.url), wrong_below(0)
    scores = again(folder)["drift"]["scores"]
    provider.answer = wrong_below(12)
    for name, fault, place in (("fall_p", 0.5, "drift.arms[0].p"), ("_previous", None, "drift.previous")):
        with monkeypatch.context() as patch:
            patch.setattr(analysis, name, lambda *given, fault=fault: fault)
            assert place in " ".join(run_plain(folder, new=True)["verification"]["mismatches"])
    with closing(sqlite3.connect(folder / "runs/ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE blobs SET content = ? WHERE digest = ?", (b"{}", scores))
    assert "were altered" in equipoise.verify(folder, run=2)["mismatches"][0]


@pytest.mark.parametrize(
    ("items", "table", "words"),
    [
        (9, 'measure = "scor"', 'Did you mean "score"'),
        (9, 'measure = "latency_s"', "watches scores"),
        (9, "baseline = 0", "monitor.baseline"),
        (90, "[stopping]", r"Take \[stopping\] out"),
        (2, "", "no fall could raise"),
    ],
)
def test_a_monitor_that_cannot_work_is_refused(tmp_path, items, table, words):
    with pytest.raises(InputError, match=words):
        equipoise.load_study(write_study(tmp_path, items=items, more=f"[monitor]\n{table}"))


def test_a_monitor_of_tables_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="every reply comes from a table"):
        equipoise.load_study(studies.write_study(tmp_path, more="[monitor]"))
