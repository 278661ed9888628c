"""An author's own rerolls study: existing translations, a second translator, and readers at temperature 0.

The translators and readers are simulated.
"""

import re
from random import Random

import pytest

import equipoise
from equipoise.adapters.rerolls import stages
from tests.support import assert_page_shows, edit, exported, published, run_plain, text_shared_with_template
from tests.tasks.replies.studies import write_csv

STUDY = """
name = "notices"
adapter = "rerolls"
seed = 11
items = {{ path = "notices.csv" }}
score = {{ kind = "exact", target = "day" }}
contrasts = [{{ name = "legalese", treatment = "legalese", control = "posted" }}]
[rerolls]
first_translator = "archive"
translator = "drafter"
field = "notice"
original = "posted"
rewrite = "Redraft as {{{{ voice }}}}: {{{{ notice }}}}"
ask = "On which day does it close? {{{{ notice }}}}"
reader_temperature = 0
ask_afresh = false
extremes = 0
sample = 8
[arms]
posted = {{}}
legalese = {{ voice = "a solicitor" }}
second = {{ voice = "a solicitor", seat = "rival" }}
[seats]
archive = {{ api = "file", path = "archive.csv" }}
{models}
"""
DAYS = ["Monday", "Tuesday", "Friday"]


def answer(call):
    notice = re.search(r"Pool (\d+)", call.text)[1]
    if call.text.startswith("Redraft"):
        return f"Be it known ({call.body['model']}, {call.nth}): {call.text.partition(': ')[2]}"
    is_right = Random(call.body["model"] + call.text).random() < (0.6 if "Be it" in call.text else 0.85)
    return DAYS[int(notice) % 3] if is_right else "Sunday"


@pytest.fixture
def study(tmp_path, provider):
    (folder := tmp_path / "notices").mkdir()
    seat = '{0} = {{ model = "{0}", base_url = "{1}", simulated = true }}'
    models = "\n".join(seat.format(name, provider.url) for name in ("drafter", "rival", "small", "large"))
    (folder / "study.toml").write_text(STUDY.format(models=models))
    items = [{"id": f"n{n}", "notice": f"Pool {n} shuts each {DAYS[n % 3]}.", "day": DAYS[n % 3]} for n in range(12)]
    write_csv(folder / "notices.csv", items)
    rows = [{"item": item["id"], "arm": "legalese", "reply": f"Be it known: {item['notice']}"} for item in items]
    write_csv(folder / "archive.csv", rows)
    provider.answer = answer
    return folder


def test_the_study_runs_from_its_own_material_and_its_page_shows_the_export(study, provider):
    assert text_shared_with_template(study, "rerolls") == set()
    quoted = equipoise.preflight(study)["units"]
    results = run_plain(study)
    assert (results["status"], results["verification"]["mismatches"]) == ("complete", [])

    units = exported(study)
    made = {(unit["stage"], unit["arm"], unit["seat"], unit["source"]) for unit in units if unit["score"] is None}
    assert made == {
        ("rewrite", "legalese", "archive", "file"),
        ("reroll", "legalese", "drafter", "live"),
        ("rewrite", "second", "rival", "live"),
        ("reroll", "second", "rival", "live"),
    }
    assert {unit["variant"] for unit in units if unit["stage"] == "reanswer"} == {"v2", "v3", "v4"}
    assert {call.body["temperature"] for call in provider.calls if call.text.startswith("On which")} == {0}
    assert len(units) == quoted == 12 * 2 + 12 * 3 * 2 + 16 * 3 + 16 * 3 * 2

    report = (study / "runs/1/report.md").read_text()
    assert re.match(r"\d+ of 16 random cases had a wording that reversed another", results["headline"])
    assert not re.search("cannot be tested|extreme|helped|fresh", report.partition("## The frozen design")[0])
    assert any(flag.startswith("v1 came from archive and the rerolls from drafter") for flag in results["flags"])
    assert_page_shows("reference/adapters/rerolls.md", published(study), "Reversals in the random sample", "Methods")


def test_a_table_can_hold_every_wording_and_readers_at_the_wrong_temperature_are_caught(study, monkeypatch):
    edit(study, 'first_translator = "archive"\ntranslator = "drafter"', 'translator = "archive"\nreaders = ["small"]')
    edit(study, 'second = { voice = "a solicitor", seat = "rival" }', "")
    rows = [
        {"item": f"n{n}", "arm": "legalese", "variant": variant, "reply": f"Pool {n} shuts ({variant})."}
        for n in range(12)
        for variant in ("v1", "v2", "v3", "v4")
    ]
    write_csv(study / "archive.csv", rows)
    monkeypatch.setattr(stages.Design, "_reader_params", {"temperature": 1})
    results = run_plain(study)
    wordings = [unit for unit in exported(study) if unit["seat"] == "archive"]
    assert len(wordings) == 12 + 8 * 3
    assert all(unit["text"] == f"Pool {unit['item'][1:]} shuts ({unit['variant']})." for unit in wordings)
    faults = {line.rpartition("): ")[2] for line in results["verification"]["mismatches"]}
    assert faults == {"it was sent at temperature 1, and the design says 0.0"}
