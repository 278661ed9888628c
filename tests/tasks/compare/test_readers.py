"""promptfoo.json is from promptfoo 0.121.20, run with --repeat 2 against a simulated provider, less its indents.

Of three sums, the prompt "careful" got all right. The other prompt got one right, one wrong, and an HTTP error on one.
"""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.results.finding import finding
from equipoise.tasks.compare.readers import read_sources
from equipoise.tasks.compare.samples import Columns
from tests.support import page_text

PROMPTFOO = Path(__file__).with_name("promptfoo.json")
DATE, LATER = "2026-01-05T10-00-00.123456", "2026-01-06T10-00-00.123456"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_lines(name, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def promptfoo_rows():
    return json.loads(PROMPTFOO.read_bytes())["results"]["results"]


def read(*given, **columns):
    return read_sources(given, Columns(**columns))


def means(result):
    return {one["arm"]: one["mean"] for one in result["arms"]}


def test_promptfoo_s_prompts_are_arms_its_repeats_one_item_and_its_errors_missing():
    result = equipoise.compare(PROMPTFOO, cluster="source.size")
    assert means(result) == {"careful": 1, "Guess {{sum}}.": 0.5}
    assert [result["contrasts"][0][key] for key in ("estimate", "items", "clusters")] == [-0.5, 2, 1]
    assert (result["units"]["dropped"], result["may_be_worse"]) == (2, ["Guess {{sum}}."])
    assert "the pass rate: 50% against 100%" in finding(result)


@pytest.mark.parametrize(("metric", "score"), [(None, 0), ("score", 0.5), ("form", 1)])
def test_promptfoo_s_lines_are_read_in_any_order_by_any_metric(metric, score):
    [source] = read(write_lines("results.jsonl", promptfoo_rows()[::-1]), score=metric)
    wrong = next(one for one in source.samples if (one.question, one.text) == ("sum: 2 + 5", "8"))
    assert (source.samples[0].arm, wrong.score, wrong.targets) == ("careful", score, ["7"])


def test_two_promptfoo_runs_pair_by_variables_and_keep_their_arms_apart():
    shuffled = [row | {"testIdx": 5 - row["testIdx"]} for row in promptfoo_rows()]
    result = equipoise.compare(write_lines("old.jsonl", promptfoo_rows()), write_lines("new.jsonl", shuffled))
    found = {one["name"]: one["estimate"] for one in result["contrasts"]}
    assert found == {"old: Guess {{sum}}.": -0.5, "new: careful": 0, "new: Guess {{sum}}.": -0.5}


def test_promptfoo_s_columns_of_one_name_stay_apart_and_a_failed_grader_gives_no_score():
    rows = [row | {"prompt": {"label": "same"}} for row in promptfoo_rows()]
    rows[0]["gradingResult"]["componentResults"][0] |= {"reason": "timeout", "metadata": {"graderError": True}}
    [source] = read(write_lines("results.jsonl", rows))
    assert {one.arm for one in source.samples} == {"openai:chat:simulated (1)", "openai:chat:simulated (2)"}
    assert (source.samples[0].score, source.samples[0].error) == (None, "the grader failed: timeout")


def test_promptfoo_s_tests_without_assertions_are_refused():
    with pytest.raises(InputError, match="none of its tests has an assertion"):
        read(write_lines("results.jsonl", [row | {"testCase": {}} for row in promptfoo_rows()]))


def lm_eval(folder, subtask, values, date=DATE, metric="acc"):
    rows = [
        {"doc_id": n, "doc": {"q": f"{subtask} {n}", "about": {"level": n}}, "target": f"right {subtask}", "resps": []}
        | {"filter": "none", "metrics": [metric], metric: value}
        for n, value in enumerate(values)
    ]
    return write_lines(f"{folder}/samples_{subtask}_{date}.jsonl", rows)


def test_an_lm_eval_folder_is_one_arm_over_all_its_subtasks():
    for folder, value in (("llama-3.1/model", 0), ("llama-3.2/model", 1)):
        lm_eval(folder, "mmlu_law", [value] * 4)
        lm_eval(folder, "mmlu_art", [value] * 3 + [1])
        lm_eval(folder, "gsm8k", [1], metric="exact_match")
    result = equipoise.compare("llama-3.1", "llama-3.2", score="acc")
    assert (result["contrasts"][0]["items"], result["contrasts"][0]["p"]) == (8, 2 / 2**7)
    assert finding(result).startswith("Against llama-3.1, llama-3.2 raised accuracy from 12% to 100%")
    assert "Subtasks that have no acc,none are left out: gsm8k." in result["flags"]
    assert {"expected", "right mmlu_law"} <= set(page_text(Path(result["report"])).splitlines())
    assert 'alt="llama-3.2: 100%; llama-3.1: 12%"' in result._repr_html_()


def test_runs_that_share_a_folder_are_told_apart_by_date_and_named_after_their_models():
    for date, model in ((DATE, "b"), (LATER, "a")):
        lm_eval("out", "law", [1, 0], date)
        lm_eval("out", "art", [1], date)
        Path(f"out/results_{date}.json").write_text(json.dumps({"model_name": model}))
    assert [(one.model, len(one.samples)) for one in read("out")] == [("b", 3), ("a", 3)]
    for cluster, values in (("subtask", ["art", "law", "law"]), ("doc.about.level", ["0", "0", "1"])):
        assert [one.cluster for one in read("out", cluster=cluster)[0].samples] == values


def test_subtasks_given_as_files_and_an_empty_folder_get_their_cures(tmp_path):
    with pytest.raises(InputError, match="holds no samples"):
        read(tmp_path)
    with pytest.raises(InputError, match="Give each run as its folder"):
        read(lm_eval("out", "law", [1]), lm_eval("out", "art", [1]))


def test_a_list_of_scores_is_averaged_and_the_pairs_behind_an_f1_are_refused():
    [source] = read(lm_eval("out", "ifeval", [[True, False], [True, True]], metric="inst_level_strict_acc"))
    assert ([one.score for one in source.samples], "holds lists" in source.notes[0]) == ([0.5, 1], True)
    with pytest.raises(InputError, match="holds a pair for each item"):
        read(lm_eval("out", "mrpc", [[1, 0], [0, 0]], metric="f1"))


def inspect_log(name, *samples):
    found = [{"id": n, "input": f"Q{n}", "target": "B", "choices": ["y", "x"]} | one for n, one in enumerate(samples)]
    Path(name).write_text(json.dumps({"eval": {"model": "m"}, "samples": found}))
    return name


def test_an_inspect_sample_marked_invalid_is_left_out_and_counted():
    right, wrong = ({"scores": {"match": {"value": value}}, "invalidation": None} for value in "CI")
    marked = wrong | {"input": "garbled", "invalidation": {"author": "me", "reason": "the sandbox broke"}}
    result = equipoise.compare(inspect_log("old.json", right, right), inspect_log("new.json", right, marked))
    assert (means(result), result["contrasts"][0]["bounds"]) == ({"old": 1, "new": 1}, [-0.5, 0])
    assert "new has 1 sample marked invalid, and so left out." in result["flags"]
    assert result["adapter"]["figures"]["arms"][1]["errored"] == 0


def test_an_id_that_was_rewritten_with_a_point_is_the_same_item():
    log = inspect_log("log.json", {"id": 16.0, "scores": {"match": {"value": "C"}}})
    lines = write_lines("lm.jsonl", [{"doc_id": 16.0, "doc": {}, "resps": [], "acc": 1}])
    assert [source.samples[0].item for source in read(log, lines)] == ["16", "16"]


def test_inspect_s_nested_scores_and_metadata_are_read():
    sample = {"scores": {"rubric": {"value": {"style": {"tone": ["C", "P"]}}}}, "metadata": {"from": {"book": 7}}}
    [found] = read(inspect_log("log.json", sample), score="style.tone", cluster="from.book")[0].samples
    assert (found.score, found.cluster, found.targets) == (0.75, "7", ["B) x"])


@pytest.mark.parametrize("given", [pl.DataFrame, pd.DataFrame, lambda rows: write_lines("rows.jsonl", rows)])
def test_a_frame_is_read_as_its_file_is_with_nested_fields(given):
    rows = [
        {"doc": {"id": id}, "arm": "new", "scores": {"checks": checks}, "target": "07"}
        for id, checks in (("007", [1, 0]), ("7", None))
    ]
    [source] = read(given(rows), item="doc.id", score="scores.checks")
    assert [(one.item, one.score, one.targets) for one in source.samples] == [("007", 0.5, ["07"]), ("7", None, ["07"])]


def test_frames_of_either_kind_are_arms_and_nothing_else_is_taken():
    old = pd.DataFrame({"item": [1.0, 2.0, 3.0], "score": [0, 1, float("nan")]}).set_index("item")
    result = equipoise.compare(old, pl.DataFrame({"item": [1, 2, 3], "score": [True, True, True]}))
    assert (means(result), result["files"]) == ({"frame 1": 0.5, "frame 2": 1}, ["frame 1", "frame 2"])
    assert result["contrasts"][0]["items"] == 2
    with pytest.raises(InputError, match="This is a Series"):
        equipoise.compare(old["score"])
