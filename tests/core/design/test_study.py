import hashlib
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import equipoise
from equipoise.design.loading import study_schema
from equipoise.errors import InputError
from equipoise.io.materials import Materials
from equipoise.io.study_file import read_study_file
from tests.support import edit, write_study


def problems(folder):
    with pytest.raises(InputError) as caught:
        equipoise.preflight(folder)
    return caught.value.problems


def test_all_faults_come_at_once_with_their_places(tmp_path):
    folder = write_study(tmp_path, top="drawz = 2", dispatch="concurrency = 0")
    edit(folder, 'treatment = "hinted"', 'treatment = "hintd"')
    edit(folder, "{{ question }}", "{{ qestion }}")
    edit(folder, 'target = "answer"', 'target = "anser"')
    assert sorted(problems(folder)) == [
        'study.toml: contrasts[0].treatment: there is no arm "hintd". Did you mean "hinted"?',
        "study.toml: dispatch.concurrency: this should be greater than or equal to 1.",
        'study.toml: drawz: unknown key. Did you mean "draws"?',
        'study.toml: prompt.user: there is no field "qestion". Did you mean "question"?',
        'study.toml: score.target: the items have no "anser". Did you mean "answer"?',
    ]


def test_faults_of_the_items_come_with_those_of_the_file(tmp_path):
    folder = write_study(tmp_path, seat="modle = 1")
    edit(folder / "items.csv", "q7,", "q2,")
    assert problems(folder) == [
        'study.toml: seats.small.modle: unknown key. Did you mean "model"?',
        'items.csv, rows 4 and 9: both have the id "q2". Ids must be unique.',
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('hint = ""', 'hnt = ""', 'arms.plain.hnt: unknown key, which no template uses. Did you mean "hint"?'),
        ("{{ question }}", "{{ question.__class__.__mro__ }}", "SecurityError"),
        ("{{ question }}", "{{ question }", "prompt.user: the template is broken"),
        ("{{ question }}", "{{ my question }}", "write an underscore for each space"),
        ('name = "trial"', 'adapter = "promt"', 'Did you mean "prompt"?'),
        ("simulated = true", 'api_key = "sk-secret-123"', "a key is never in the file"),
        ("simulated = true", 'api_key_env = "sk-secret-123"', "never the key"),
        ("[dispatch]", '[dispatch]\nledger = "postgresql://me:sk-secret-123@127.0.0.1/db"', "never in the file"),
        ("seed = 7", "draws = 5000000", "would plan 100,000,000 units"),
        ("[[contrasts]]", "[contrasts]", "[[contrasts]]"),
        ("seed = 7", "seed = = 7", "line 4"),
        ('"items.csv"', '"http://127.0.0.1:9/items.csv"', "must be pinned"),
    ],
)
def test_a_fault_names_its_cure_and_never_a_key(tmp_path, old, new, words):
    edit(write_study(tmp_path), old, new)
    found = "\n".join(problems(tmp_path))
    assert words in found
    assert "sk-secret" not in found


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("items.csv", "Question 3?", "", '"question" is empty in 1 of them, such as "q3"'),
        ("study.toml", "{{ question }}", "{question}", "9 repeat the request of another"),
        ("study.toml", "max_tokens = 20", "max_tokens = 20, temprature = 1", 'Did you mean "temperature"?'),
    ],
)
def test_a_likely_slip_gets_a_warning(tmp_path, file, old, new, words):
    assert equipoise.preflight(write_study(tmp_path, dispatch="ceiling_usd = 1"))["warnings"] == []
    edit(tmp_path / file, old, new)
    assert words in equipoise.preflight(tmp_path)["warnings"][0]


def test_items_come_from_a_url_that_matches_its_hash(tmp_path, provider):
    content = (write_study(tmp_path) / "items.csv").read_bytes() + b"url,From the web?,yes\n"
    provider.pages["/items.csv"] = content + b"x,Changed?,no\n"
    address = provider.url.replace("/v1", "/items.csv")
    edit(tmp_path, '"items.csv"', f'"{address}"\nsha256 = "{hashlib.sha256(content).hexdigest()}"')
    assert "not the one registered" in problems(tmp_path)[0]
    provider.pages["/items.csv"] = content
    assert [equipoise.preflight(tmp_path)[key] for key in ("units", "network_calls")] == [22, 0]


def test_the_schema_takes_the_template_and_refuses_an_unknown_key(tmp_path):
    equipoise.init("prompt", tmp_path)
    raw, schema = read_study_file(Materials(tmp_path)), study_schema("prompt")
    jsonschema.validate(raw, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(raw | {"prompt": {"usr": "x"}}, schema)


VALUES = [
    "1",
    "-1",
    "1e400",
    '""',
    '"x"',
    "[]",
    "[1]",
    '["x"]',
    "{}",
    "{ a = 1 }",
    "true",
    "nan",
    "2026-01-01",
    '"{{"',
    '"\\u0000"',
]


@settings(max_examples=300)
@given(st.data())
@pytest.mark.slow
def test_a_mangled_study_gives_a_verdict_or_our_own_error(tmp_path, data):
    file = write_study(tmp_path, items=6) / "study.toml"
    lines = [line for line in file.read_text().splitlines() if line]
    for at in data.draw(st.lists(st.integers(0, len(lines) - 1), min_size=1, max_size=2)):
        key = lines[at].partition("=")[0].strip("[] ")
        lines[at] = data.draw(st.sampled_from(["", f"[[{key}]]", *(f"{key} = {value}" for value in VALUES)]))
    file.write_text("\n".join(lines))
    with suppress(InputError):
        assert "go" in equipoise.preflight(tmp_path)


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"more": 'breakdown = ["topic"]'}, "contrasts[0].breakdown: this key belongs at the top of the file"),
        ({"top": "looks = 5"}, "looks: this key belongs under [stopping]."),
        ({"seat": "poll_s = 5"}, "seats.small.poll_s: this key belongs under [dispatch]."),
        ({"seat": "query = { api-version = 2024-10-21 }"}, "seats.small.query.api-version: this is a date"),
        ({"more": "margin = nan"}, "contrasts[0].margin: this is a date, nan or inf"),
    ],
)
def test_a_key_in_the_wrong_table_and_a_bare_date_are_told_by_their_place(tmp_path, parts, said):
    [problem] = problems(write_study(tmp_path, **parts))
    assert said in problem


def test_latency_in_a_batch_cannot_rank_the_arms(tmp_path):
    folder = write_study(tmp_path, seat="batch = true", more='[ranking]\nmeasure = "latency_s"')
    assert "ranking: a batched call's latency is unknown" in equipoise.preflight(folder)["problems"][0]
