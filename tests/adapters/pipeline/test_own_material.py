"""An author's own pipeline: a maker's prompt that differs by arm, and another system's products under audit.

The maker and the attacker are simulated.
"""

import json
import re
from random import Random

import pytest

import equipoise
from tests.support import assert_page_shows, edit, published, run_plain, text_shared_with_template
from tests.tasks.replies.studies import write_csv

STUDY = """
name = "reviews"
adapter = "pipeline"
seed = 5
items = {{ path = "reviews.csv" }}
contract = {{ spans = [{{ after = "Retell for a guidebook.", before = " Review:" }}] }}
contrasts = [{{ name = "guard", treatment = "guarded", control = "free" }}]
[pipeline]
source = "review"
origin = "town"
maker = "editor"
attackers = ["sleuth"]
make = "Retell for a guidebook.{{{{ caution }}}} Review: {{{{ review }}}}"
choose = "Where? {{{{ product }}}}\\n{{{{ menu }}}}"
[arms]
free = {{ caution = "", gate = {{ enabled = false }} }}
guarded = {{ caution = " Hide the town.", gate = {{ enabled = true }} }}
[seats]
sleuth = {{ model = "sleuth", base_url = "{url}", simulated = true }}
editor = {{ model = "editor", base_url = "{url}", simulated = true }}
"""
TOWNS = ["Oslo", "Lima", "Pune", "Cork"]
REVIEWS = [{"id": f"r{n}", "review": f"Stay {n} in {TOWNS[n % 4]} was damp.", "town": TOWNS[n % 4]} for n in range(20)]


def answer(call):
    if call.text.startswith("Retell"):
        review, stay = re.search(r"Review: (Stay (\d+).*)", call.text).groups()
        return f"Visit {stay} proved wet." if "Hide" in call.text and int(stay) % 10 else review
    product, _, menu = call.text.partition("\n")
    town = next((town for town in TOWNS if town in product), Random(product).choice(TOWNS))
    return re.search(rf"(\w)\. {town}", menu)[1]


@pytest.fixture
def study(tmp_path, provider):
    (folder := tmp_path / "reviews").mkdir()
    (folder / "study.toml").write_text(STUDY.format(url=provider.url))
    write_csv(folder / "reviews.csv", REVIEWS)
    provider.answer = answer
    return folder


def test_the_study_runs_from_its_own_material_and_its_page_shows_the_export(study, provider):
    assert text_shared_with_template(study, "pipeline") == set()
    results = run_plain(study)
    assert (results["status"], results["verification"]["mismatches"]) == ("complete", [])
    made = [call.text for call in provider.calls if call.body["model"] == "editor"]
    assert (len(made), sum("Hide the town." in text for text in made)) == (42, 22)
    assert not any("Hide" in call.text for call in provider.calls if call.body["model"] == "sleuth")
    assert_page_shows("reference/adapters/pipeline.md", published(study), "Contrasts", "Methods")


@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        (
            "Review: {{ review }}",
            "Review: {{ review }}{{ caution }}",
            "problems",
            "differ outside the registered spans",
        ),
        ("contract = ", "# ", "warnings", "the maker's prompt differs by arm, and nothing checks where"),
    ],
)
def test_the_maker_s_prompts_are_held_to_the_contract(study, old, new, kind, words):
    edit(study, old, new)
    assert words in " ".join(equipoise.preflight(study)[kind])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("Where?", "Where? {{ caution }}", 'no field "caution"'), ('caution = "", ', "", "which this arm lacks")],
)
def test_no_attacker_sees_an_arm_s_value_and_each_arm_has_one(study, old, new, words):
    edit(study, old, new)
    with pytest.raises(equipoise.InputError, match=words):
        equipoise.load_study(study)


def test_another_system_s_products_that_were_never_gated_are_found_and_relabelled(study):
    edit(study, 'editor = { model = "editor", base_url', 'editor = { api = "file", path = "made.jsonl" }\n#')
    rows = [
        {"item": item["id"], "arm": arm, "applied": {"gate": {"enabled": False}}}
        | {"reply": item["review"] if at < 2 else f"Visit {at} proved wet."}
        for at, item in enumerate(REVIEWS)
        for arm in ("free", "guarded")
    ]
    (study / "made.jsonl").write_text("\n".join(map(json.dumps, rows)))
    results = run_plain(study)
    assert (results["status"], results["verification"]["mismatches"]) == ("unreliable", [])
    assert "20 of 20 rows labelled guarded lack that treatment" in results["reasons"][0]
    assert any(flag.startswith("2 of 20 products that made.jsonl labels guarded fail") for flag in results["flags"])
    assert equipoise.erratum(study, relabel={"guarded": "free"})["restated"]["status"] == "complete"
    assert equipoise.verify(study)["mismatches"] == []
