import json
from contextlib import suppress

import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import equipoise
from equipoise.cli.review import compare as compare_command
from equipoise.errors import InputError
from equipoise.tasks.compare.inspect_ai import zipfile
from equipoise.tasks.compare.readers import read_sources
from equipoise.tasks.compare.samples import Columns
from tests.support import command, shared


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inspect_log(path, scores, questions=None, model="m"):
    samples = [
        {"id": id, "epoch": 1, "input": (questions or {}).get(id, f"Q{id}"), "target": "A"}
        | ({"error": {"message": "boom"}} if value is None else {"scores": {"match": {"value": value}}})
        for id, value in scores
    ]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps({"eval": {"model": model}}))
        for at, sample in enumerate(samples):
            archive.writestr(f"samples/{at}.json", json.dumps(sample))
    return path


def test_the_musr_table_gives_its_known_answer():
    result = equipoise.compare(
        shared("data/results/musr_sonnet_4arms.csv"), score="correct", cluster="pair", control="baseline"
    )
    single = next(one for one in result["contrasts"] if one["name"] == "single")
    assert (single["estimate"], round(single["p"], 4), single["exact"], single["clusters"]) == (
        -0.024,
        0.4978,
        True,
        125,
    )
    assert (single["p_adjusted"], result["registered"]) == (1, False)


def test_every_real_log_is_compared_or_gets_a_reason():
    logs = shared("data/logs")
    arc = equipoise.compare(*sorted(logs.glob("inspect/*.json")))
    assert (arc["contrasts"][0]["items"], arc["units"]["skipped"]) == (3, 2)
    assert equipoise.compare(*sorted(logs.glob("lm-eval/samples*")))["contrasts"][0]["estimate"] == pytest.approx(1 / 3)
    for pattern, words in (
        ("inspect/*.eval", "have no scores"),
        ("lm-eval/results*", "averages alone"),
        ("inspect/*18-04*", "only one arm"),
    ):
        with pytest.raises(InputError, match=words):
            equipoise.compare(*sorted(logs.glob(pattern)))


def test_missing_errored_and_repeated_items_are_accounted_for(tmp_path):
    old = inspect_log(tmp_path / "old.eval", [(1, "C"), (2, "C"), (3, "I"), (4, "C")])
    new = inspect_log(tmp_path / "new.eval", [(1, "C"), (1, "I"), (2, None), (3, "P")])
    result = equipoise.compare(old, new, range=(0, 1))
    assert result["adapter"]["figures"]["arms"][1] == {
        "arm": "new",
        "items": 3,
        "missing": 1,
        "errored": 1,
        "repeated": 1,
    }
    assert [result["contrasts"][0][key] for key in ("name", "estimate", "bounds")] == ["new", 0, [-0.5, 0]]


def test_items_that_are_not_the_same_question_are_refused(tmp_path):
    logs = [inspect_log(tmp_path / f"{name}.eval", [(1, "C")], {1: name}) for name in ("one", "other")]
    with pytest.raises(InputError, match="not the same question"):
        equipoise.compare(*logs)


def test_it_asks_which_metric_where_there_are_several(tmp_path):
    for name, loose in (("a", 0), ("b", 1)):
        rows = [
            {"doc_id": 0, "doc": {}, "resps": [], "filter": kind, "metrics": ["em"], "em": value}
            for kind, value in (("strict", 0), ("loose", loose))
        ]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(InputError, match="--metric: em,strict or em,loose"):
        equipoise.compare("a.jsonl", "b.jsonl")
    assert equipoise.compare("a.jsonl", "b.jsonl", score="loose")["contrasts"][0]["estimate"] == 1


def test_fail_if_worse_fails_only_on_a_significant_loss(tmp_path):
    (tmp_path / "t.csv").write_text("Item;Arm;Score\n" + "".join(f"{n};old;0,9\n{n};new;0,{n}5\n" for n in range(8)))
    codes = [
        command("compare", "t.csv", "--fail-if-worse", "--control", control).returncode for control in ("old", "new")
    ]
    assert codes == [3, 0]


@settings(max_examples=60)
@given(
    st.sampled_from(["id", "input", "scores", "error", "output", "choices", "metadata", "target", "invalidation"]),
    st.sampled_from([None, 1, "x", [], [1], {}, {"a": 1}, {"a": {"value": [1]}}]),
)
def test_a_mangled_log_gives_a_result_or_our_own_error(tmp_path, key, value):
    sample = {"id": 1, "input": "Q", "scores": {"m": {"value": "C"}}, key: value}
    (tmp_path / "log.json").write_text(json.dumps({"eval": {"model": "m"}, "samples": [sample]}))
    with suppress(InputError):
        assert read_sources([tmp_path / "log.json"], Columns())[0].samples


@pytest.mark.parametrize(
    ("old", "new", "gap", "kept", "may_be_worse"),
    [
        (1, 1, "new", 2, ["new"]),
        (0, 0, "old", 2, ["new"]),
        (1, 1, "new", 18, []),
        (0, 1, "new", 2, []),
        (5, 9, "new", 2, ["new"]),
    ],
)
def test_an_arm_that_lacks_many_scores_may_be_worse(tmp_path, old, new, gap, kept, may_be_worse):
    arms = {"old": old, "new": new}
    rows = [f"{n},{arm},{'' if arm == gap and n >= kept else score}" for n in range(20) for arm, score in arms.items()]
    (table := tmp_path / "scores.csv").write_text("\n".join(["item,arm,score", *rows]))
    ran = CliRunner().invoke(compare_command, [str(table), "--fail-if-worse", "--json", f"--output={tmp_path}"])
    assert json.loads(ran.stdout)["may_be_worse"] == may_be_worse
    assert ran.exit_code == 3 * bool(may_be_worse)
    assert json.loads(ran.stdout)["headline"].startswith(f"90% of {gap} has no score") == bool(may_be_worse)


def test_arms_may_be_numbers_and_the_score_may_lie_in_a_cell_of_json():
    fields = [json.dumps({"valid": arm}) if item else None for arm in (1, 0) for item in range(5)]
    frame = pl.DataFrame({"item": [*range(5)] * 2, "arm": [0.7] * 5 + [0.0] * 5, "fields": fields})
    [found] = equipoise.compare(frame, control=0.0, score="fields.valid")["contrasts"]
    assert (found["control"], found["estimate"], found["items"]) == (["0.0"], 1, 4)


def two_arms(old, new):
    return pl.DataFrame(
        {"item": [*range(len(old))] * 2, "arm": ["old"] * len(old) + ["new"] * len(new), "score": [*old, *new]}
    )


@pytest.mark.parametrize("score", [0.002, 0.5, 5.0])
def test_a_claim_needs_a_range_unless_all_scores_are_0_or_1(score):
    with pytest.raises(InputError, match="--claim needs --range LOW HIGH"):
        equipoise.compare(two_arms([score] * 100, [score] * 100), claim="no-worse", margin=0.05)


@pytest.mark.parametrize(("score", "scale", "code"), [(1, [], 0), (1, ["1", "5"], 6), (0.5, ["-0.1", "0.6"], 0)])
def test_a_wider_range_takes_more_items_to_pass(score, scale, code):
    two_arms([score] * 100, [score] * 100).write_csv("scores.csv")
    words = ["scores.csv", "--claim=no-worse", "--margin=0.05", "--gate", *(["--range", *scale] if scale else [])]
    assert CliRunner().invoke(compare_command, words).exit_code == code


def test_costs_under_a_dollar_are_not_taken_for_scores_from_0_to_1():
    costs = two_arms([0.25] * 10, [0.125] * 9 + [None])
    assert equipoise.compare(costs, better="lower")["contrasts"][0]["bounds"] is None
    bounds = equipoise.compare(costs, better="lower", range=(0, 4))["contrasts"][0]["bounds"]
    assert bounds == pytest.approx([9 * 0.125 / 10 - 0.25, (9 * 0.125 + 4) / 10 - 0.25])


@pytest.mark.parametrize("scale", [(1, 0), (1, 1), (0, float("inf")), (float("nan"), 1), (1,), 5, ("a", "b")])
def test_a_range_must_be_two_finite_numbers_in_order(scale):
    with pytest.raises(InputError, match="--range: give the lowest"):
        equipoise.compare(two_arms([1], [1]), range=scale)


def test_a_score_outside_the_range_is_named():
    with pytest.raises(InputError, match='the item "1" has the score 7, outside --range 1 5'):
        equipoise.compare(two_arms([1, 5], [2, 7]), range=(1, 5))
