import json
import threading

import pytest

from equipoise.errors import InputError
from equipoise.flows.api.audit import audit
from tests.support import command

ARMS = "[arms.gated]\ngate = { enabled = true, run_lines = 20 }\n[arms.ungated]\ngate = { enabled = false }\n"


@pytest.fixture
def arms(tmp_path):
    (path := tmp_path / "arms.toml").write_text(ARMS)
    return path


def written(arms, name, text):
    (path := arms.with_name(name)).write_text(text)
    return path


def records_of_a_shared_setting():
    """Each arm's thread sets the gate once, and the ungated one starts after the first gated unit."""
    shared, records = {"run_lines": 20}, []

    def build(arm):
        shared["enabled"] = arm == "gated"
        for n in range(90):
            records.append({"unit": f"{arm}-{n}", "arm": arm, "status": "ok", "applied": {"gate": dict(shared)}})
            if (arm, n) == ("gated", 0):
                (other := threading.Thread(target=build, args=["ungated"])).start()
                other.join()

    build("gated")
    return records


@pytest.mark.parametrize("name", ["records.jsonl", "records.csv"])
def test_the_audit_finds_89_of_90_and_exits_3(arms, name):
    records = records_of_a_shared_setting()
    lines = [json.dumps(one) for one in records]
    if name.endswith("csv"):
        lines = ["unit,arm,gate.enabled,gate.run_lines"]
        lines += [f"{one['unit']},{one['arm']},{one['applied']['gate']['enabled']},20" for one in records]
    done = command("audit", written(arms, name, "\n".join(lines)), "--arms", arms, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["passed"]) == (3, False)
    assert [(one["arm"], one["units"], one["mismatched"]) for one in result["arms"]] == [
        ("gated", 90, 89),
        ("ungated", 90, 0),
    ]
    assert [one["unit"] for one in result["mismatches"]] == [f"gated-{n}" for n in range(1, 90)]


def test_sound_records_pass_and_an_arm_with_none_is_not_evaluated(arms):
    path = written(arms, "r.csv", 'Condition,used\ngated,"{""gate"": {""enabled"": true, ""run_lines"": 20.0}}"\n')
    done = command("audit", path, "--arms", arms, "--arm-column", "condition", "--applied-column", "used")
    assert done.returncode == 0
    assert "not evaluated" in next(line for line in done.stdout.splitlines() if "ungated" in line)


def test_missing_records_and_unknown_arms_fail_closed(arms):
    rows = "arm,gate.enabled,gate.run_lines\ngated,,\ngated,TRUE,\ngatd,true,20\ngated,ok,20\ngated,TRUE,20\n"
    assert [(one["row"], one["reason"]) for one in audit(written(arms, "r.csv", rows), arms)["mismatches"]] == [
        (2, "there is no record of the settings that were applied"),
        (3, "gate.run_lines is not in the record of what was applied"),
        (4, 'the arm "gatd" has no definition. Did you mean "gated"?'),
        (5, 'gate.enabled was "ok", and the arm says true'),
    ]


@pytest.mark.parametrize(
    ("definitions", "fault"),
    [("", "defines no arm"), ('{"gated": {}}', "has no settings"), ("[arms", "not valid"), ("a.b = nan", "nan")],
)
def test_definitions_that_could_prove_nothing_are_refused(arms, definitions, fault):
    arms.write_text(definitions)
    with pytest.raises(InputError, match=fault):
        audit(written(arms, "r.csv", "arm,on\ngated,true\n"), arms)


@pytest.fixture
def unit_files(tmp_path):
    for record in records_of_a_shared_setting():
        (folder := tmp_path / "units" / record["arm"]).mkdir(parents=True, exist_ok=True)
        (folder / f"{record['unit']}.json").write_text(json.dumps(record, indent=2), encoding="utf-8-sig")
    (folder / "._ungated-0.json").write_bytes(b"\0\5")
    (folder / "ungated-0.py").write_text("The product, beside its record.")
    return tmp_path / "units"


def test_a_folder_with_a_file_for_each_unit_is_audited_and_names_the_files(arms, unit_files):
    result = audit(unit_files, arms)
    assert (result["units"], result["mismatched"]) == (180, 89)
    assert {one["file"] for one in result["mismatches"]} == {f"gated/gated-{n}.json" for n in range(1, 90)}
    assert result["arms"][1]["settings"] == {"gate": {"enabled": False}}


@pytest.mark.parametrize("content", ['{"arm": "gat', "", "[1]"])
def test_a_units_file_that_cannot_be_read_is_named(arms, unit_files, content):
    (unit_files / "gated/gated-7.json").write_text(content)
    with pytest.raises(InputError, match=r"gated-7\.json"):
        audit(unit_files, arms)


def test_a_folder_with_no_record_proves_nothing(arms):
    with pytest.raises(InputError, match=r"no \.json file"):
        audit(arms.parent, arms)
