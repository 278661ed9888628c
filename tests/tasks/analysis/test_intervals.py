"""What a run says of its intervals, of what it could have found, and of its power. Replies are simulated."""

import json

import pytest

import equipoise
from equipoise.results.wording import span
from equipoise.tasks.report.sections import contrast_sections
from tests.support import edit, run_plain, write_study
from tests.tasks.analysis.runs import changing

pytestmark = pytest.mark.usefixtures("no_report")


def test_five_gains_and_no_loss_are_not_said_to_exclude_zero(tmp_path, provider):
    provider.answer = changing(gains=range(5))
    more = (
        'family = "f"\n[[contrasts]]\nname = "up"\ntreatment = "hinted"\ncontrol = "plain"\nalternative = "greater"\n'
    )
    more += '[[contrasts]]\nname = "old"\ntreatment = "hinted"\ncontrol = "plain"\ninterval = "bootstrap"'
    result = run_plain(write_study(tmp_path, provider.url, 100, more=more))
    default, one_sided, bootstrap = result["contrasts"]
    assert "(unadjusted 95% interval 0.000 to +0.118, Tango's method; p = 0.0625 after Holm)" in default["sentence"]
    assert one_sided["level"] == 0.9 and 0 < one_sided["interval"][0] < one_sided["interval"][1] < 0.118
    assert bootstrap["interval"] == [0.01, 0.1] and "Trust the test" in bootstrap["flags"][0]
    # The control is always right but for those five, so only a fall has room.
    assert "could have found a fall of about 0.078" in default["sentence"]
    assert equipoise.verify(tmp_path)["verified"]


def test_the_table_and_the_plot_show_the_registered_bootstrap_with_the_inverted_test_beside_it(tmp_path, provider):
    provider.answer = changing(gains=range(4))
    result = run_plain(write_study(tmp_path, provider.url, 12, more='interval = "bootstrap"'))
    [section], [contrast] = contrast_sections(result, ""), result["contrasts"]
    assert contrast["interval"] != contrast["inverted_interval"]
    assert [section.plots[0].series[end][0] for end in ("low", "high")] == contrast["interval"]
    registered, inverted = span(contrast["interval"]), span(contrast["inverted_interval"])
    assert section.table[0]["interval"] == f"{registered} (95%, cluster bootstrap)"
    assert section.table[0]["inverted sign-flip test"] == inverted
    assert f"{registered}, cluster bootstrap, or {inverted} by the inverted sign-flip test" in contrast["sentence"]


def test_one_arm_against_two_is_permuted_within_items_and_verifies(tmp_path, provider):
    provider.answer = lambda call: "no" if "OTHER" in call.text else "yes"
    folder = write_study(tmp_path, provider.url, 8, more='[arms.other]\nhint = " OTHER"')
    edit(folder, 'control = "plain"', 'control = ["plain", "other"]')
    assert run_plain(folder)["contrasts"][0]["p"] == pytest.approx(2 * (2 / 3) ** 8)
    assert equipoise.verify(folder)["verified"]


def test_power_takes_and_prints_the_correlation_within_clusters(tmp_path):
    folder = write_study(tmp_path)
    (folder / "items.csv").write_text(
        "id,question,answer,topic\n" + "".join(f"{n},{n}?,y,{n // 10}\n" for n in range(200))
    )
    edit(folder, 'path = "items.csv"', 'path = "items.csv"\ncluster = "topic"')
    options = {"effects": [0.15], "items": [200], "draws": [1], "simulations": 60}
    apart, together = (equipoise.power(folder, cluster_correlation=one, **options) for one in (0, 0.8))
    assert apart["table"][0]["power"] > 0.75 and together["table"][0]["power"] < 0.45
    assert "cluster correlation 0.80" in (folder / "runs/power.html").read_text()


def test_power_refuses_an_effect_that_the_rate_cannot_have(tmp_path):
    with pytest.raises(equipoise.InputError, match=r"an effect of \+0.2 would leave the scale.*-0.9 to \+0.1"):
        equipoise.power(write_study(tmp_path), rate=0.9, effects=[0.1, 0.2])


def test_a_level_that_follows_the_test_leaves_the_design_digest_as_it_was(tmp_path, provider):
    locks = []
    for name, level in {"implied": "", "stated": "level = 0.95"}.items():
        folder = write_study(tmp_path / name, provider.url, more=f'alternative = "less"\n{level}')
        run_plain(folder)
        assert equipoise.verify(folder)["verified"]
        locks.append(json.loads((folder / "runs/1/lock.json").read_text()))
    assert [lock["design"]["contrasts"][0]["level"] for lock in locks] == [0.9, 0.95]
    assert locks[0]["digests"]["design"] == locks[1]["digests"]["design"]
