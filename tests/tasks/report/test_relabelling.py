"""Another system's records are audited through a file seat, and an erratum restates them under the right labels."""

import json
import shutil

import httpx
import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.main import equipoise as group
from equipoise.errors import InputError
from equipoise.flows.view import viewing
from equipoise.tasks.analysis import relabelling
from tests import support
from tests.support import exported, published, run_plain
from tests.tasks.replies.studies import records, write_csv, write_study

GATES = {"plain": "params = { gate = { enabled = false } }", "hinted": "params = { gate = { enabled = true } }"}
SWAP = {"plain": "hinted", "hinted": "plain"}


def audited(folder, enabled, **parts):
    write_csv(write_study(folder, **GATES, **parts) / "replies.csv", records(**{"gate.enabled": enabled}))
    return run_plain(folder)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swapped") / "study"
    audited(folder, lambda arm: "TRUE" if arm == "plain" else "FALSE")
    return folder


@pytest.fixture
def swapped(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study", symlinks=True)


def restated(folder, number=1):
    return json.loads((folder / f"runs/1/erratum-{number}/results.json").read_text())


@pytest.mark.parametrize(
    ("enabled", "wrong", "words"),
    [
        (lambda arm: arm == "hinted", 0, "Each of 16 rows records the settings of its arm: gate."),
        (lambda arm: False, 8, "gate.enabled was false, and the arm says true. They have the settings of plain."),
        (lambda arm: "", 16, "there is no record of the settings"),
    ],
)
def test_a_table_s_settings_are_held_against_each_row_s_arm(tmp_path, enabled, wrong, words):
    results = audited(tmp_path, enabled)
    [rule] = results["rules"]
    assert (rule["value"], results["status"]) == (wrong, "unreliable" if wrong else "complete")
    assert words in rule["detail"]
    assert (results["contrasts"][0]["estimate"], results["verification"]["mismatches"]) == (0.75, [])


def test_a_swap_restates_the_result_keeps_the_original_and_is_pointed_to_everywhere(swapped, tmp_path):
    original = (swapped / "runs/1/results.json").read_bytes()
    assert "--relabel hinted=plain --relabel plain=hinted" in equipoise.status(swapped)["reasons"][0]
    assert {unit["correction"] for unit in exported(swapped)} == {None}
    words = ["erratum", str(swapped), "--relabel", "plain=hinted", "--relabel", "hinted=plain"]
    done = CliRunner().invoke(group, words, catch_exceptions=False)
    assert done.exit_code == 0
    assert "The estimate of hint, 0.750, should be −0.750." in done.output

    now = restated(swapped)
    assert (now["status"], now["contrasts"][0]["estimate"], now["contrasts"][0]["p"]) == ("complete", -0.75, 2 / 2**6)
    assert (swapped / "runs/1/results.json").read_bytes() == original
    assert "erratum 1" not in (swapped / "runs/1/before-erratum-1.md").read_text().lower()
    assert (
        "status complete: Against plain, hinted cut accuracy from 100% to 25%"
        in (swapped / "runs/1/report.md").read_text()[:600]
    )
    for table in ("units", "attempts", "contrasts"):
        assert {row["correction"][:35] for row in exported(swapped, table)} == {"See erratum 1 in runs/1/report.html"}
    assert {(unit["arm"], unit["corrected_arm"]) for unit in exported(swapped)} == set(SWAP.items())
    paper = published(swapped)
    assert "The replies of readers were collected outside this run, and may be older than the design." in paper
    assert paper.index("Erratum 1 corrects") < paper.index("under the right labels") < paper.index("−0.750")

    equipoise.export(swapped, format="folder", output=tmp_path / "copy")
    assert "Erratum 1 restated these results" in (tmp_path / "copy/runs/1/erratum-1/report.html").read_text()
    verification = equipoise.verify(tmp_path / "copy")
    assert (verification["mismatches"], verification["unchecked"]) == ([], [])


@pytest.mark.parametrize(
    ("label", "means"), [("plain", {"plain": 10 / 16}), ("placebo", {"placebo": 1, "plain": 0.25})]
)
def test_a_contrast_whose_arm_was_never_run_is_withdrawn(swapped, label, means):
    entry = equipoise.erratum(swapped, relabel={"hinted": label})
    assert "The estimate of hint, 0.750, is withdrawn" in entry["text"]
    assert {arm["arm"]: arm["mean"] for arm in restated(swapped)["arms"] if arm["measure"] == "score"} == means
    assert restated(swapped)["contrasts"][0]["estimate"] is None
    assert equipoise.verify(swapped)["mismatches"] == []


def test_a_later_erratum_adds_to_the_labels_of_an_earlier_one(swapped):
    equipoise.erratum(swapped, relabel={"hinted": "plain"})
    assert equipoise.erratum(swapped, relabel={"plain": "hinted"})["restated"]["labels"] == SWAP
    assert restated(swapped, 2)["contrasts"][0]["estimate"] == -0.75


def test_the_verifier_catches_a_restatement_that_kept_the_old_labels(swapped, monkeypatch):
    rows_under = relabelling.relabelled_rows
    monkeypatch.setattr(relabelling, "relabelled_rows", lambda run, labels: rows_under(run, {}))
    equipoise.erratum(swapped, relabel=SWAP)
    mismatch = "erratum-1/results.json: contrasts[0].estimate: it is 0.75, and the ledger gives -0.75"
    assert mismatch in equipoise.verify(swapped)["mismatches"]


def test_labels_that_cannot_be_meant_are_refused_and_leave_no_erratum(swapped, tmp_path):
    for labels, words in [
        ({"hintd": "plain"}, 'no arm "hintd". Did you mean "hinted"'),
        ({"plain": "Hinted"}, 'no arm "Hinted". Did you mean "hinted"'),
        ({"plain": "plain"}, "nothing would change"),
    ]:
        with pytest.raises(InputError, match=words):
            equipoise.erratum(swapped, relabel=labels)
    assert equipoise.status(swapped)["errata"] == []
    audited(tmp_path / "looks", lambda arm: True, more="[stopping]\nlooks = 2")
    with pytest.raises(InputError, match="looks chose what to send by the old labels"):
        equipoise.erratum(tmp_path / "looks", relabel=SWAP)


def test_view_serves_the_restated_report(swapped):
    equipoise.erratum(swapped, relabel=SWAP)
    with viewing(swapped) as link, httpx.Client(trust_env=False) as web:
        site, path = link.partition("/runs")[0], "/runs/1/erratum-1/report.html"
        assert path in web.get(site).text
        assert web.get(site + path).content == (swapped / path[1:]).read_bytes()


def test_the_gate_follows_the_errata(tmp_path, provider):
    def gate():
        done = CliRunner().invoke(group, ["run", str(folder), "--gate", "--json"], catch_exceptions=False)
        assert json.loads(done.stdout)["gate"] == equipoise.history(folder)["runs"][0]["gate"]
        return done.exit_code

    provider.answer = lambda call: "yes" if "HINT" in call.text else "no"
    folder = support.write_study(tmp_path / "study", provider.url, 20, more='claim = "better"')
    run_plain(folder)
    codes, why = [gate()], {"fault": "The key was wrong.", "effect": "See the figure."}
    for erratum in (
        {"relabel": SWAP},
        {"relabel": {"plain": "plain", "hinted": "hinted"}},
        {"figures": {"contrasts[0].decision": "fail"}, **why},
        {"figures": {"contrasts[0].decision": None}, "needs_new_calls": "The replies are lost.", **why},
        {"figures": {"contrasts[0].decision": "pass"}, **why},
        {"figures": {"status": "void"}, **why},
    ):
        equipoise.erratum(folder, **erratum)
        codes.append(gate())
    assert codes == [0, 3, 0, 3, 6, 0, 6]


def test_a_claim_that_a_new_analysis_settles_needs_no_more_items_and_no_new_calls(tmp_path, provider):
    provider.answer = lambda call: "oui" if "HINT" in call.text and "n 1" in call.text else "no"
    folder = support.write_study(tmp_path / "study", provider.url, 20, more='claim = "better"')
    items = folder / "items.csv"
    items.write_text(items.read_text().replace("10?,yes", "10?,oui").replace("11?,yes", "11?,oui"))
    [before] = run_plain(folder)["contrasts"]
    assert (before["decision"], bool(before["more_items"])) == ("inconclusive", True)
    items.write_text(items.read_text().replace(",yes", ",oui"))
    noted = equipoise.erratum(folder, fault="The key was wrong.", effect="It passes.", from_analysis=True)
    assert {"figure": "contrasts[0].decision", "stored": "inconclusive", "replacement": "pass"} in noted["figures"]
