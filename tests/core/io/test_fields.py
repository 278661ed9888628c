import json
import re

import pytest

import equipoise
from equipoise.io.cells import NestedCell
from equipoise.io.fields import Fields
from tests.support import edit, run_plain, write_study

ROW = Fields({"Answers": [{"text": "a"}, {"text": "b"}], "a.b": {"c": 1}, "cell": NestedCell('{"k": [5, 6]}')})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("answers.text", ["a", "b"]),
        ("answers.1.TEXT", "b"),
        ("a.b.c", 1),
        ("cell.k.0", 5),
        ("answers.2", None),
        ("a.b.c.d", None),
    ],
)
def test_a_dotted_name_reaches_a_nested_field(name, value):
    assert ROW.get(name) == value


@pytest.mark.parametrize("choices", [{"text": ["right", "no", "nor"]}, [{"text": t} for t in ("right", "no", "nor")]])
def test_dotted_names_serve_as_ids_clusters_options_targets_history_and_breakdown(tmp_path, provider, choices):
    folder = write_study(tmp_path / "study", provider.url, top='breakdown = ["meta.topic"]')
    meta = {"key": "A", "chat": [{"role": "system", "content": "Earlier."}]}
    rows = [
        {"question": f"Q{n}", "choices": choices, "meta": meta | {"id": f"i{n}", "topic": n % 2, "group": n // 2}}
        for n in range(12)
    ]
    (folder / "items.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    edit(folder, '"items.csv"', '"items.jsonl"\nid = "meta.id"\ncluster = "meta.group"')
    edit(
        folder,
        '{{ hint }}"',
        '{{ hint }}\\n{{ choices.text | lettered }}"\nshuffle = "choices.text"\nhistory = "meta.chat"',
    )
    edit(folder, '"exact"\ntarget = "answer"', '"choice"\ntarget = "meta.key"\nchoices = "choices.text"')
    provider.answer = lambda call: re.search(r"(\w)\. right", call.text)[1]
    results = run_plain(folder)
    assert {call.answer for call in provider.calls} == {"A", "B", "C"}
    assert all(call.text.startswith("Earlier.") for call in provider.calls)
    assert [arm["mean"] for arm in results["arms"] if arm["measure"] == "score"] == [1, 1]
    assert [category["value"] for category in results["breakdown"]] == ["0", "1"]
    assert equipoise.verify(folder)["verified"]


def test_a_sample_follows_the_seed_and_grows_by_adding_items(tmp_path):
    folder = write_study(tmp_path / "study", items=100)
    edit(folder, '"items.csv"', '"items.csv"\nsample = 10')
    ten = set(equipoise.load_study(folder).items)
    assert len(ten) == 10 and ten != {f"q{n}" for n in range(10)}
    edit(folder, "sample = 10", "sample = 20")
    twenty = set(equipoise.load_study(folder).items)
    assert ten < twenty
    edit(folder, "seed = 7", "seed = 8")
    assert set(equipoise.load_study(folder).items) != twenty
