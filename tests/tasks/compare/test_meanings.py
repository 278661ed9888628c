"""What other tools' logs mean beyond their numbers: directions, filters, reducers, errors, caches and assertions."""

import json
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import equipoise
from equipoise.cli.review import compare as compare_command
from equipoise.errors import InputError
from equipoise.tasks.compare.inspect_ai import zipfile
from tests.tasks.compare.test_readers import DATE, lm_eval, means, promptfoo_rows, read, write_lines


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("equipoise.flows.api.compare.write_report", lambda *given: None)


def scores(*given, **columns):
    return [sample.score for sample in read(*given, **columns)[0].samples]


def write_averages(folder, **fields):
    Path(f"{folder}/results_{DATE}.json").write_text(json.dumps(fields))


@pytest.mark.parametrize(
    "averages",
    [
        {"higher_is_better": {"crows": {"pct_stereotype": False}}},
        {"configs": {"crows": {"metric_list": [{"metric": "pct_stereotype", "higher_is_better": False}]}}},
    ],
)
def test_lm_eval_s_direction_stands_for_folders_and_files(averages):
    files = [lm_eval(arm, "crows", [value] * 8, metric="pct_stereotype") for arm, value in (("old", 0), ("new", 1))]
    with pytest.raises(InputError, match="nothing says whether a higher pct_stereotype"):
        equipoise.compare("old", "new")
    assert equipoise.compare("old", "new", better="lower")["worse"] == ["new"]
    write_averages("new", **averages)
    assert (equipoise.compare("old", "new")["worse"], equipoise.compare(*files)["worse"]) == (["new"], [files[1]])
    with pytest.raises(InputError, match="a lower pct_stereotype,none is better"):
        equipoise.compare("old", "new", better="higher")


def test_runs_or_subtasks_of_opposite_directions_are_refused():
    for arm in ("old", "new"):
        lm_eval(arm, "law", [1])
        write_averages(arm, higher_is_better={"law": {"acc": arm == "old"}, "art": {"acc": False}})
    with pytest.raises(InputError, match="better in old, and a lower one in new"):
        equipoise.compare("old", "new")
    lm_eval("old", "art", [1])
    with pytest.raises(InputError, match="better in law, and a lower one in art"):
        equipoise.compare("old", "new")


@pytest.mark.parametrize("options", [{}, {"better": "lower", "score": "perplexity"}, {"score": "log-perplexity"}])
def test_log_likelihoods_are_shown_as_log_perplexity_and_a_rise_is_worse(options):
    for arm, likelihood in (("old", -1.5), ("new", -2.5)):
        lm_eval(arm, "lambada", [likelihood] * 8, metric="perplexity")
        write_averages(arm, higher_is_better={"lambada": {"perplexity": False}})
    result = equipoise.compare("old", "new", **options)
    assert (means(result), result["worse"]) == ({"old": 1.5, "new": 2.5}, ["new"])
    assert result["measure_words"][0]["words"] == "log-perplexity"


def test_filters_that_an_older_lm_eval_does_not_name_are_kept_apart():
    rows = [{"doc_id": n, "doc": {}, "resps": [], "exact_match": value} for value in (0, 1) for n in range(2)]
    samples = write_lines(f"run/samples_gsm8k_{DATE}.jsonl", rows)
    with pytest.raises(InputError, match="exact_match,filter-1 or exact_match,filter-2"):
        read(samples)
    write_averages("run", configs={"gsm8k": {"filter_list": [{"name": "strict"}, {"name": "flexible"}]}})
    with pytest.raises(InputError, match="exact_match,strict or exact_match,flexible"):
        read("run", score="exact_match")
    assert (scores(samples, score="strict"), scores("run", score="flexible")) == ([0, 0], [1, 1])


@pytest.mark.parametrize("column", ["filter", "Metric"])
def test_a_table_s_filters_are_not_averaged_as_repeats(column):
    frame = pl.DataFrame({"item": [1, 1], column: ["strict", "flexible"], "score": [0, 1]})
    with pytest.raises(InputError, match=r'row 2: the item "1" has a score for the .* "strict"'):
        read(frame)
    assert scores(frame, arm=column) == [0, 1]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["PASS", "FAIL", " Passed", "failed", "ERROR", "skipped"], [1, 0, 1, 0, None, None]),
        (["Correct", "incorrect", "right", "wrong", "partial"], [1, 0, 1, 0, 0.5]),
        (["Y", "N", "✔️", "❌"], [1, 0, 1, 0]),
        (["P", "F"], [1, 0]),
        (["Pass.", "\uff26\uff21\uff29\uff2c"], [1, 0]),
        (["C", "P", "I"], [1, 0.5, 0]),
    ],
)
def test_scores_may_be_words(cells, expected):
    assert scores(pl.DataFrame({"item": range(len(cells)), "score": cells})) == expected


@pytest.mark.parametrize("cells", [["P", "P"], ["C", "F"], ["1", "10²"], ["PASS", "not passed"]])
def test_words_that_could_mean_two_things_are_refused(cells):
    with pytest.raises(InputError, match=f'row 2: score is "{cells[1]}"'):
        read(pl.DataFrame({"item": [1, 2], "score": cells}))


def epochs_log(name, epochs, reducers, reduced):
    """Write a log in which each of 8 items has the same epochs. `reduced` gives each reducer's value."""
    samples = [
        {"id": id, "epoch": epoch, "input": f"Q{id}", "scores": {"match": {"value": value}}}
        for id in range(8)
        for epoch, value in enumerate(epochs, 1)
    ]
    reductions = [
        {"scorer": "match", "reducer": reducer, "samples": [{"sample_id": id, "value": value} for id in range(8)]}
        for reducer, value in reduced.items()
    ]
    header = {"eval": {"model": "m", "config": {"epochs_reducer": reducers}}}
    if name.endswith(".json"):
        Path(name).write_text(json.dumps(header | {"samples": samples, "reductions": reductions}))
        return name
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("reductions.json", json.dumps(reductions))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
    return name


def test_inspect_s_reducer_gives_each_item_s_score():
    old = epochs_log("old.eval", "CCI", ["at_least_2"], {"at_least_2": 1})
    new = epochs_log("new.json", "CPP", ["at_least_2"], {"at_least_2": 0})
    result = equipoise.compare(old, new)
    assert (means(result), result["worse"], result["units"]["scored"]) == ({"old": 1, "new": 0}, ["new"], 16)


def test_one_of_several_reducers_must_be_chosen_and_be_the_same_in_each_log():
    both, plain = (
        epochs_log("a.eval", "CI", ["mean", "max"], {"mean": 0.5, "max": "C"}),
        epochs_log("b.eval", "CI", [], {}),
    )
    with pytest.raises(InputError, match="--metric: match,mean or match,max"):
        read(both)
    assert scores(both, score="max") == [1] * 8
    assert means(equipoise.compare(both, plain, score="match,mean")) == {"a": 0.5, "b": 0.5}
    with pytest.raises(InputError, match="different metrics"):
        equipoise.compare(epochs_log("c.eval", "CI", ["max"], {"max": "C"}), plain)


def test_a_reducer_whose_reductions_are_missing_is_refused():
    with pytest.raises(InputError, match="reduced by max, but it holds no such reductions"):
        read(epochs_log("log.eval", "CI", ["max"], {}))


def test_a_sample_that_was_scored_despite_its_error_counts_and_is_flagged():
    log = json.loads(Path(old := epochs_log("old.json", "C", None, {})).read_text())
    for sample in log["samples"][:2]:
        sample |= {"error": {"message": "the tool crashed"}, "scores": {"match": {"value": "I"}}}
    Path("new.json").write_text(json.dumps(log))
    result = equipoise.compare(old, "new.json")
    assert (means(result), result["units"]["dropped"]) == ({"old": 1, "new": 0.75}, 0)
    assert "new has 2 samples that had an error and a score, which counts." in result["flags"]


def test_a_chunked_sample_is_read_with_its_metadata_and_attachments():
    asked = [{"role": "user", "content": "attachment://3"}]
    parts = {
        "sample.json": {"id": "a/b", "input": asked, "target": "4", "scores": {"match": {"value": "C"}}},
        "metadata.json": {"topic": "sums"},
        "skeleton.json": {},
        "events/0.json": [{}],
        "attachments/2.json": ["other", "A long question"],
    }
    with zipfile.ZipFile("log.eval", "w") as archive:
        archive.writestr("header.json", json.dumps({"eval": {"model": "m"}}))
        for part, content in parts.items():
            archive.writestr(f"samples/a/b_epoch_1/{part}", json.dumps(content))
    [sample] = read("log.eval", cluster="topic")[0].samples
    assert (sample.score, sample.cluster, sample.question) == (1, "sums", "A long question\n4")


def promptfoo_run(name, cached=False, **first_test):
    """Write a run of 100 tests that all pass. The keywords change the first test."""
    model = promptfoo_rows()[0]
    rows = [model | {"testIdx": n, "testCase": model["testCase"] | {"vars": {"n": n}}} for n in range(100)]
    rows[0] |= {"testCase": rows[0]["testCase"] | first_test, "response": model["response"] | {"cached": cached}}
    return write_lines(name, rows)


@pytest.mark.parametrize(
    "change",
    [
        {"assert": [{"type": "contains", "value": ""}]},
        {"assert": []},
        {"threshold": 0},
        {"options": {"provider": "a-kinder-grader"}},
    ],
)
def test_promptfoo_s_tests_must_have_the_same_assertions(change):
    with pytest.raises(InputError, match="has other assertions in old than in new"):
        equipoise.compare(promptfoo_run("old.jsonl"), promptfoo_run("new.jsonl", **change))


def test_the_order_of_assertions_does_not_matter_and_a_test_with_none_is_left_out():
    turned = {"assert": promptfoo_rows()[0]["testCase"]["assert"][::-1]}
    result = equipoise.compare(promptfoo_run("old.jsonl"), promptfoo_run("new.jsonl", **turned))
    assert result["contrasts"][0]["items"] == 100
    result = equipoise.compare(*(promptfoo_run(name, **{"assert": []}) for name in ("old.jsonl", "new.jsonl")))
    assert (result["contrasts"][0]["items"], result["units"]["planned"]) == (99, 198)


GATE = ["--claim=no-worse", "--margin=0.05", "--gate"]


@pytest.mark.parametrize(
    ("cached", "options", "code"),
    [("new", GATE, 6), ("new", [*GATE, "--allow-cached"], 0), ("old", GATE, 0), ("new", ["--fail-if-worse"], 3)],
)
def test_a_treatment_with_cached_replies_passes_no_gate(cached, options, code):
    files = [promptfoo_run(f"{arm}.jsonl", cached=arm == cached) for arm in ("old", "new")]
    ran = CliRunner().invoke(compare_command, [*files, *options, "--json"])
    result = json.loads(ran.stdout)
    assert (ran.exit_code, "--no-cache" in result["headline"]) == (code, code != 0)
    assert {row["arm"]: row["cached"] for row in result["adapter"]["figures"]["arms"]} == {
        "old": 0,
        "new": 0,
        cached: 1,
    }
