"""The template, against simulated makers, attackers and judges."""

import json
import re
from collections import Counter
from dataclasses import replace

import pytest
from scipy.stats import binomtest

import equipoise
from equipoise.adapters.pipeline import copying, figures, products, stages, unenforced
from equipoise.errors import InputError
from equipoise.tasks.preflight.rehearsal import synthetic_rows
from tests.provider import error
from tests.support import ROOT, edit, exported, point_at, run_plain

ITEMS = [json.loads(line) for line in (ROOT / "experiments/pipeline/items.jsonl").read_text().splitlines()]
IDS = [item["id"] for item in ITEMS]
THRESHOLDS = ", run_lines = 20, run_share = 0.15, covered_share = 0.35"


def roles(make=lambda item, again: item["source"], choose=lambda item: item["origin"], judge=lambda item: "1"):
    """Simulated seats. By default the maker returns its source, and the attacker is always right."""

    def answer(call):
        text = call.text
        if text.startswith("Program:"):
            return judge(next(item for item in ITEMS if f"Program: {item['origin']}" in text))
        item = next(item for item in ITEMS if item["source"].strip() in text or f"disguised {item['id']}" in text)
        if text.startswith("Rewrite"):
            return make(item, "was rejected" in text)
        if "one letter" not in text:
            return "Some program."
        menu = {entry: letter for letter, entry in re.findall(r"(?m)^([A-D])\. (.+)$", text)}
        return menu.get(wanted := choose(item), wanted)

    return answer


@pytest.fixture
def study(tmp_path, provider):
    equipoise.init("pipeline", folder := tmp_path / "study")
    edit(folder, "ceiling_usd = 1.00", "concurrency = 2")
    provider.answer = roles()
    return point_at(folder, provider)


def own_gate(folder, code):
    (folder / "mine.py").write_text(code)
    edit(folder, "[pipeline]\n", '[pipeline]\ngate = "mine.py:gate"\n')
    edit(folder, THRESHOLDS, "")


def by_arm(results, part):
    return {one["arm"]: one for one in results["adapter"]["figures"][part]}


def outcomes(folder, stage):
    return Counter((row["arm"], row["outcome"]) for row in exported(folder) if row["stage"] == stage)


def test_the_template_passes_preflight_with_a_canary_for_each_arm(tmp_path):
    equipoise.init("pipeline", tmp_path)
    verdict = equipoise.preflight(tmp_path)
    assert (verdict["go"], verdict["units"], verdict["network_calls"]) == (True, 5 * 24, 0)
    assert {"canary (gated)", "canary (ungated)"} <= {check["name"] for check in verdict["checks"] if check["passed"]}


def test_a_maker_that_returns_its_source_loses_every_gated_unit_and_no_ungated_one(study, provider):
    results = run_plain(study)
    gates = by_arm(results, "gates")
    assert (gates["gated"]["rejected"], gates["gated"]["rejected_twice"]) == (12, 12)
    assert (gates["ungated"]["rejected"], gates["ungated"]["passed"]) == (0, 12)
    assert outcomes(study, "remake") == {("gated", "scored"): 12}
    for stage in ("choose", "describe", "describe_judge"):
        assert outcomes(study, stage) == {("gated", "skipped"): 12, ("ungated", "scored"): 12}
    assert sum("was rejected, because it copies a run of" in call.text for call in provider.calls) == 12
    assert len(provider.calls) == 24 + 12 + 3 * 12
    gated = by_arm(results, "choose")["gated"]
    assert (gated["conditional_accuracy"], gated["bounds"], gated["p_chance"]) == (None, [0, 1], None)
    assert {one["seat"] for one in results["usage"]} == {"maker", "attacker", "judge"}
    assert results["verification"]["verified"]


def test_accuracy_is_among_survivors_with_bounds_over_all_items(study, provider):
    def make(item, again):  # Three are disguised at once, five when asked again, three never, and one is refused.
        at = IDS.index(item["id"])
        copy = error(500) if at == 11 else item["source"]
        return f"disguised {item['id']}" if at < 3 or (again and at < 8) else copy

    def judge(item):
        return "I cannot tell." if item["id"] == IDS[0] else str(int(item["id"] in IDS[:4]))

    provider.answer = roles(make, lambda item: item["origin"] if item["id"] in IDS[:6] else "Who knows?", judge)
    results = run_plain(study)
    gate, choose, describe = (by_arm(results, part)["gated"] for part in ("gates", "choose", "describe"))
    assert [gate[fate] for fate in ("passed", "passed_remade", "rejected_twice", "not_made")] == [3, 5, 3, 1]
    assert (choose["conditional_accuracy"], choose["failed"], choose["bounds"]) == (6 / 8, 2, [6 / 12, 10 / 12])
    assert choose["p_chance"] == pytest.approx(binomtest(6, 8, 0.25, alternative="greater").pvalue)
    assert (describe["conditional_accuracy"], describe["bounds"]) == (3 / 7, [3 / 12, 8 / 12])
    assert any("conditional" in flag and "8 of 12 in gated" in flag for flag in results["flags"])
    assert results["verification"]["verified"]


def test_the_gate_is_measured_on_ungated_products_and_its_settings_are_shown_with_proof(study, provider):
    def make(item, again):  # Four are copied whole, and of the other eight the attacker traces two.
        return item["source"] if item["id"] in IDS[:4] else f"disguised {item['id']}"

    edit(study, "covered_share = 0.35", "covered_share = 0.5")
    provider.answer = roles(make, lambda item: item["origin"] if item["id"] in IDS[:6] else "Who knows?")
    results = run_plain(study)
    found = by_arm(results, "unenforced")["ungated"]
    assert (found["limits_of"], found["checked"], found["would_refuse"]) == ("gated", 12, 4)
    assert found["copied_share"] == pytest.approx(4 / 12)
    assert found["would_pass"][0] == {"stage": "choose", "seat": "attacker", "answered": 8, "accuracy": 2 / 8}
    proof = by_arm(results, "treatment")
    assert [(one["proven"], one["unproven"]) for one in proof.values()] == [(12 + 4, 0), (12, 0)]
    report = (study / "runs/1/report.md").read_text()
    for words in ("28 of 28 checks", "covered_share = 0.5", "a description, not a gated result"):
        assert words in report
    assert (results["verification"]["mismatches"], results["verification"]["unchecked"]) == ([], ["adapter.sections"])


def test_an_attacker_that_favours_a_common_origin_beats_chance_and_not_permuted_labels(study, provider):
    common = [item | {"origin": "a toy"} if at > 2 else item for at, item in enumerate(ITEMS)]
    (study / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in common))
    text = (study / "study.toml").read_text()
    edit(
        study, text[text.index("[score]") : text.index("[seats.maker]")], '[score]\nkind = "contains"\ntarget = "id"\n'
    )
    provider.answer = roles(choose=lambda item: "a toy")
    results = run_plain(study)
    cell = by_arm(results, "choose")["ungated"]
    assert (cell["conditional_accuracy"], cell["permuted_accuracy"], cell["p_permuted"]) == (0.75, 0.75, 1)
    assert cell["p_chance"] < 0.001
    assert results["verification"]["verified"]


def test_arms_share_shuffled_menus_and_draws_do_not_inflate_the_tests(study, provider):
    edit(study, "seed = 20260825", "seed = 20260825\ndraws = 2")
    edit(study, "[pipeline]\n", "[pipeline]\nmenu_size = 3\n")
    provider.answer = roles(make=lambda item, again: f"disguised {item['id']}")
    results = run_plain(study)
    asked = [call for call in provider.calls if "one letter" in call.text]
    assert set(Counter(call.text for call in asked).values()) == {2}
    assert {call.answer for call in asked} == {"A", "B", "C"}
    cell = by_arm(results, "choose")["gated"]
    assert (cell["answered"], cell["tested"], cell["p_chance"]) == (24, 12, 1 / 3**12)
    assert (cell["permuted_accuracy"], cell["p_permuted"] < 0.2) == (1 / 3, True)
    assert results["verification"]["verified"]


SHARED_SETTING = """
import threading

ENABLED, both = None, threading.Barrier(2, timeout=30)

def gate(source, product, settings):
    global ENABLED
    ENABLED = settings["enabled"]
    if product.endswith("# race"):  # The other arm's thread switches the setting before this one uses it.
        both.wait()
        if not settings["enabled"]:
            ENABLED = False
        both.wait()
        used = ENABLED
        both.wait()
    else:
        used = settings["enabled"]
    return {"reason": "a copy" if used and source.strip() in product else None, "applied": {"enabled": used}}
"""


def test_units_mislabelled_by_a_shared_setting_are_caught_and_never_attacked(study, provider):
    own_gate(study, SHARED_SETTING)
    provider.answer = roles(make=lambda item, again: item["source"] + "# race")
    results = run_plain(study)
    assert outcomes(study, "gate") == {("gated", "harness_error"): 12, ("ungated", "scored"): 12}
    assert {row["reason"] for row in exported(study) if row["outcome"] == "harness_error"} == {
        "not made as its arm says: gate.enabled was false, and the arm says true"
    }
    assert {(row["stage"], row["arm"]) for row in exported(study, "attempts") if row["arm"] == "gated"} == {
        ("make", "gated")
    }
    assert by_arm(results, "gates")["gated"]["harness_error"] == 12
    assert [by_arm(results, "treatment")["gated"][key] for key in ("proven", "unproven")] == [0, 12]
    assert by_arm(results, "unenforced")["ungated"]["would_refuse"] is None
    assert results["verification"]["verified"]


@pytest.mark.parametrize(
    ("verdict", "problem"),
    [
        ('{"reason": None, "applied": settings}', "canary (gated): the gate should be on, and it passed"),
        ('{"reason": "no", "applied": settings}', "canary (ungated): the gate should be off, and it rejected"),
        ('{"reason": None, "applied": {"enabled": False}}', "gate.enabled was false, and the arm says true"),
        ('settings.update(enabled=False) or {"reason": None, "applied": settings}', "gate.enabled was false"),
        ('{"reason": "no" if settings["enabled"] else None}', "there is no record"),
        ("True", "a gate must return"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_gate_that_fails_its_canary_is_a_no_go(study, verdict, problem):
    own_gate(study, f"def gate(source, product, settings):\n    return {verdict}\n")
    found = equipoise.preflight(study)
    assert not found["go"]
    assert problem in "\n".join(found["problems"])


def test_a_gate_set_through_its_environment_runs_in_a_child_for_each_arm(study, monkeypatch):
    monkeypatch.setenv("COPY_GATE", "on")
    own_gate(
        study,
        'import os\nON = os.environ.get("COPY_GATE") == "on"\n'
        "def gate(source, product, settings):\n"
        '    return {"reason": "copy" if ON else None, "applied": {"enabled": ON}, "measures": {"would_reject": True}}',
    )
    edit(study, "[arms.gated]", '[arms.gated]\nenv = { COPY_GATE = "on" }')
    gates = by_arm(results := run_plain(study), "gates")
    assert (by_arm(results, "unenforced")["ungated"]["would_refuse"], results["verification"]["verified"]) == (12, True)
    assert (gates["gated"]["rejected_twice"], gates["ungated"]["passed"]) == (12, 12)


def test_arms_that_cover_different_items_are_a_no_go(study, monkeypatch):
    plan = stages.Design._plan_make

    def lacking_one(design, rows):
        return (unit for unit in plan(design, rows) if (unit.arm, unit.item) != ("gated", "lift"))

    monkeypatch.setattr(stages.Design, "_plan_make", lacking_one)
    assert 'do not cover the same items: gated lacks "lift"' in equipoise.preflight(study)["problems"][0]


def test_all_faults_of_the_options_come_at_once(study):
    edit(study, 'attackers = ["attacker"]', 'attackers = ["atacker"]\nremake = "Again."')
    edit(study, "In one sentence", "{{ Origin }}")
    edit(study, "{{ menu }}", "")
    edit(study, "run_lines", "run_line")
    edit(study, "gate = { enabled = false }", "")
    edit(study / "items.jsonl", '"a thermostat"', '" "')
    with pytest.raises(InputError) as raised:
        equipoise.load_study(study)
    for fault in (
        'no seat "atacker". Did you mean "attacker"?',
        'pipeline.remake: the model would not see "reason"',
        'pipeline.choose: the model would not see "menu"',
        'pipeline.describe: "Origin" would give the attacker the answer',
        'arms.gated.gate.run_line: unknown key. Did you mean "run_lines"?',
        "arms.ungated.gate: each arm needs this table",
        'The item "heating": "origin" is empty',
    ):
        assert fault in str(raised.value)


def test_a_pilot_of_one_item_keeps_whole_menus(study):
    rows = synthetic_rows(replace(equipoise.load_study(study), sample=1))
    assert {len(row.data["menu"]) for row in rows["choose"] if row.data} == {4}


@pytest.mark.parametrize(
    ("module", "name", "bug", "caught"),
    [
        (products.Product, "survived", True, "did not survive the gate"),
        (copying, "_similarity", lambda source, product: 0.0, "similarity"),
        (
            stages,
            "_read_choice",
            lambda unit, _, read=stages._read_choice: read(unit, equipoise.Reply("A")),
            "stage choose",
        ),
        (figures, "PERMUTATIONS", 99, "p_permuted"),
        (unenforced, "copy_gate", lambda source, _, settings: copying.copy_gate(source, "", settings), "would_refuse"),
    ],
)
def test_the_verifier_catches_a_bug_in_the_adapter(study, monkeypatch, module, name, bug, caught):
    monkeypatch.setattr(module, name, bug)
    verification = run_plain(study)["verification"]
    assert not verification["verified"]
    assert caught in json.dumps(verification)


def test_the_verifier_catches_an_edited_figure(study):
    run_plain(study)
    edit(study / "runs/1/results.json", '"rejected_twice": 12', '"rejected_twice": 11')
    verification = equipoise.verify(study)
    assert not verification["verified"]
    assert "rejected_twice" in json.dumps(verification)
