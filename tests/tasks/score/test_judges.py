"""A judge in a plain prompt study, and its worksheet. All replies and labels are simulated."""

import csv
import json
import re

import pytest

from equipoise.errors import InputError
from equipoise.flows.api import audit
from equipoise.tasks.analysis.worksheet import agreement
from tests.provider import error
from tests.support import command, edit, events, exported, run_plain, write_study

JUDGE = """kind = "judge"
seat = "judge"
prompt = "=Grade {{ question }} [{{ reply }}]"
[seats.judge]
base_url = "URL"
model = "judge"
simulated = true
"""


def judged_study(folder, provider, judge=lambda number, reply: str(int(reply == "oui"))):
    """The plain arm says "oui", and the hinted one "non, ça"."""

    def answer(call):
        if found := re.fullmatch(r"=Grade Question (\d+)\? \[(.*)\]", call.text):
            return judge(int(found[1]), found[2])
        return "non, ça" if "HINT" in call.text else "oui"

    provider.answer = answer
    edit(write_study(folder, provider.url), 'kind = "exact"\ntarget = "answer"\n', JUDGE.replace("URL", provider.url))
    return folder


@pytest.fixture
def finished(tmp_path, provider):
    run_plain(folder := judged_study(tmp_path / "study", provider))
    return folder


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_judge_sees_nothing_of_the_arm(tmp_path, provider):
    folder = judged_study(tmp_path / "study", provider)
    edit(folder, 'hint = " HINT"', 'hint = " HINT"\nparams = { temperature = 0.7 }')
    results = run_plain(folder)
    judged = [call.raw for call in provider.calls if call.body["model"] == "judge"]
    assert len(judged) == 20
    assert not re.search(rb"(?i)hint|plain|temperature", b"".join(judged))
    assert (results["contrasts"][0]["estimate"], results["verification"]["verified"]) == (-1, True)


def test_a_judge_cannot_ask_for_an_arms_value(tmp_path, provider):
    edit(folder := judged_study(tmp_path / "study", provider), "=Grade", "{{ hint }}")
    with pytest.raises(InputError, match=r"score\.prompt.*hint"):
        run_plain(folder)
    assert not provider.calls


def test_a_judges_failure_is_missing_data(tmp_path, provider):
    def judge(number, reply):
        return {0: "Hard to say.", 1: "7", 2: error(500)}.get(number, "1") if reply != "oui" else "1"

    results = run_plain(folder := judged_study(tmp_path / "study", provider, judge))
    contrast = results["contrasts"][0]
    assert (contrast["estimate"], contrast["items"], contrast["bounds"]) == (0, 7, [-0.3, 0])
    assert (results["units"]["dropped"], results["units"]["failed"], results["retried"]) == (3, 0, 3)
    sheet = audit.worksheet(folder, tmp_path / "sheet.csv")
    assert (sheet["rows"], sheet["graded"]) == (20, 17)


def test_a_worksheet_is_a_blind_and_seeded_sample(finished, tmp_path):
    audit.worksheet(finished, tmp_path / "few.csv", size=6)
    audit.worksheet(finished, tmp_path / "all.csv")
    few, every = rows_of(tmp_path / "few.csv"), rows_of(tmp_path / "all.csv")
    assert (few, len(every), list(few[0])) == (every[:6], 20, ["id", "text", "label"])
    assert {row["text"] for row in every} == {
        f"'=Grade Question {n}? [{reply}]" for n in range(10) for reply in ("oui", "non, ça")
    }
    assert {row["label"] for row in every} == {""}
    assert not any(unit["unit"][:8] in row["id"] for unit in exported(finished) for row in every)
    with pytest.raises(InputError, match="may hold labels"):
        audit.worksheet(finished, tmp_path / "few.csv")


def test_labels_come_back_by_id_as_agreement_and_kappa(finished, tmp_path):
    before = (finished / "runs/1/results.json").read_bytes()
    sheet = tmp_path / "sheet.csv"
    assert command("worksheet", finished, "--output", sheet).returncode == 0
    lines = ["Label;ID"]
    for row in sorted(rows_of(sheet), key=lambda row: row["text"]):
        # Question 9 is left blank, and on 0 and 1 the label accepts a reply that the judge did not.
        label = "" if " 9?" in row["text"] else int(bool(re.search(r"oui| [01]\?", row["text"])))
        lines.append(f"{label};{row['id']}")
    sheet.write_text("\r\n".join(lines), encoding="utf-16")
    result = json.loads(command("worksheet", finished, "--labels", sheet, "--labeller", "simulated", "--json").stdout)
    assert (result["labelled"], result["agreement"]) == (18, 16 / 18)
    assert result["kappa"] == pytest.approx((16 / 18 - 0.5) / 0.5)
    assert [(one["arm"], one["judge_less_label"]) for one in result["arms"]] == [("hinted", -2 / 9), ("plain", 0)]
    [noted] = events(finished, "agreement")
    assert (noted["kappa"], noted["labeller"], len(noted["labels"])) == (result["kappa"], "simulated", 18)
    assert "Cohen's kappa: 0.778" in command("worksheet", finished, "--labels", sheet).stdout
    assert (finished / "runs/1/results.json").read_bytes() == before


def test_faulty_labels_are_all_named_and_nothing_is_recorded(finished, tmp_path):
    audit.worksheet(finished, sheet := tmp_path / "sheet.csv")
    with pytest.raises(InputError, match="no row has a label"):
        audit.agreement(finished, sheet)
    one, two, three = (row["id"] for row in rows_of(sheet)[:3])
    sheet.write_text(f"id,label\n{one},1\n{one},0\n{two},maybe\n{three},2\nw123,1\n")
    with pytest.raises(InputError, match=r'(?s)in row 2 too.*"maybe" is no label.*"2" is no label.*no row "w123"'):
        audit.agreement(finished, sheet)
    sheet.write_text(f"id,label\n{one},1\n")
    run_plain(finished, new=True)
    with pytest.raises(InputError, match="run 2 has no row"):
        audit.agreement(finished, sheet)
    assert not events(finished, "agreement")


def test_a_worksheet_needs_a_judge_and_a_finished_run(tmp_path, provider):
    run_plain(plain := write_study(tmp_path / "plain", provider.url))
    with pytest.raises(InputError, match="has no judge"):
        audit.worksheet(plain, tmp_path / "sheet.csv")
    run_plain(stopped := judged_study(tmp_path / "stopped", provider, lambda number, reply: error(401)))
    with pytest.raises(InputError, match="has not finished"):
        audit.worksheet(stopped, tmp_path / "sheet.csv")


def test_kappa_discounts_chance_and_is_unknown_when_nothing_varies():
    # By hand: 70% agree, and the margins (50/50 and 60/40) would give 50%.
    assert agreement([(1, 1)] * 20 + [(1, 0)] * 5 + [(0, 1)] * 10 + [(0, 0)] * 15)["kappa"] == 0.4
    assert agreement([(0, 1), (1, 0)])["kappa"] == -1
    assert agreement([(1, 1)] * 5) == {"labelled": 5, "agreement": 1, "kappa": None, "judge_less_label": 0}
