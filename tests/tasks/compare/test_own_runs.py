"""`compare` on runs of our own."""

import pytest

import equipoise
from equipoise.errors import InputError
from tests.support import edit, run_plain, write_study


def test_each_arm_meets_its_namesake_unless_a_control_is_named(tmp_path, provider, monkeypatch):
    monkeypatch.chdir(tmp_path)
    provider.answer = lambda call: "no" if "HINT" in call.text else "yes"
    run_plain(folder := write_study(tmp_path / "study", provider.url))
    edit(folder, "HINT", "TIP")
    run_plain(folder, reuse=True)

    def estimates(**options):
        result = equipoise.compare("study/runs/1", "study/runs/latest", **options)
        assert "simulated replies" in " ".join(result["flags"])
        return {(entry["name"], *entry["control"]): entry["estimate"] for entry in result["contrasts"]}

    assert estimates() == {("run 2: hinted", "run 1: hinted"): 1, ("run 2: plain", "run 1: plain"): 0}
    assert estimates(control="run 1: hinted")["run 2: plain", "run 1: hinted"] == 1
    assert set(estimates(score="output_tokens").values()) == {0}
    with pytest.raises(InputError, match="given twice"):
        equipoise.compare("study/runs/2", "study")

    edit(folder / "items.csv", "3?,yes", "3?,no")
    equipoise.freeze(folder, new=True, reason="Another key")
    with pytest.raises(InputError, match="has not finished"):
        equipoise.compare("study/runs/1", "study")
    run_plain(folder)
    with pytest.raises(InputError, match='"q3" has other assertions'):
        equipoise.compare("study/runs/1", "study")
