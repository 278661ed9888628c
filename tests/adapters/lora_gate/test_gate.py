"""The template, through preflight and whole runs. Every reply is simulated."""

import json
import random
import re
import shutil
from collections import Counter
from dataclasses import replace

import pytest

import equipoise
from equipoise.adapters.lora_gate import adapter, audits, axes, findings
from equipoise.adapters.lora_gate.copying import CopyIndex
from equipoise.errors import CheckFailed, InputError
from equipoise.tasks.preflight.rehearsal import synthetic_rows
from equipoise.tasks.preflight.verdict import preflight_study
from equipoise.units.rows import Outcome
from tests.provider import Say, error
from tests.support import ROOT, edit, exported, page_text, point_at, run_plain

TEMPLATE = ROOT / "experiments" / "lora_gate"
CORPUS = (TEMPLATE / "corpus" / "sample_the_ferry.txt").read_text()
MIDDLE, LATE = "checkpoint-275", "checkpoint-400"
OFFICE = "Quarterly synergy objectives require proactive executive visibility across key organizational workflows."


@pytest.fixture
def folder(tmp_path):
    copy = shutil.copytree(TEMPLATE, tmp_path / "gate")
    edit(copy, "beats = 60", "beats = 6")
    edit(copy, "draws = 4", "draws = 2")
    edit(copy, "seeds = [1234, 5678, 9012, 3456]", "# seeds")
    return copy


def checks(folder):
    study = equipoise.load_study(folder)
    return {check.name: check for check in study.adapter.checks(study)}


def no_goes(folder):
    return {name: one.detail for name, one in checks(folder).items() if one.passed is False and not one.warning}


def append(path, text):
    path.write_text(path.read_text() + text)


def written(call, source, length):
    """The beat, and then the source's words in an order that the request's seed draws."""
    beat = call.text.rpartition(": ")[2].split()
    return " ".join(beat + random.Random(f"{beat}{call.body['seed']}").choices(source.split(), k=length - len(beat)))


def plain(call):
    return written(call, OFFICE, 60)


def voiced(call):
    return written(call, CORPUS, 110)


def pasted(call):
    return f"{written(call, CORPUS, 70)} {' '.join(CORPUS.split()[200:240])}"


def serve(folder, provider, base=plain, middle=voiced, late=voiced):
    point_at(folder, provider)
    provider.pages["/v1/models"] = {"data": [{"id": name, "parent": "base"} for name in (MIDDLE, LATE)]}
    provider.answer = lambda call: {MIDDLE: middle, LATE: late}.get(call.body["model"], base)(call)


def run(folder, provider, **writers):
    """The results of a run that verifies, with no figure left unchecked."""
    serve(folder, provider, **writers)
    verification = run_plain(folder)["verification"]
    assert (verification["mismatches"], verification["unchecked"]) == ([], ["adapter.sections"])
    results = json.loads((folder / "runs" / "1" / "results.json").read_text())
    return results, results["adapter"]["figures"]


def test_the_template_passes_preflight_with_240_texts_an_arm_and_controls_on_each_check():
    verdict = preflight_study(equipoise.load_study(TEMPLATE)).verdict
    assert (verdict["go"], verdict["units"], verdict["warnings"]) == (True, 720, [])
    controlled = [one["name"] for one in verdict["checks"] if "control caught, negative control clean" in one["detail"]]
    assert {name.partition(":")[0] for name in controlled} == {"loss curve", "provenance", "leak gate", "contamination"}


def test_the_fixture_is_drawn_by_seed_from_each_work_in_turn_within_the_band(folder):
    edit(folder, "band = [90, 140]", "band = [98, 140]")
    drawn = equipoise.load_study(folder).items
    assert list(Counter(item.fields["work"] for item in drawn.values()).values()) == [2, 2, 2]
    assert all(
        one.fields["split"] == "held_out" and len(one.fields["response"].split()) >= 98 for one in drawn.values()
    )
    edit(folder, "seed = 20260825", "seed = 1")
    assert equipoise.load_study(folder).items.keys() != drawn.keys()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("study.toml", 'default = "middle"', 'default = "checkpoint-100"', 'no gated checkpoint "checkpoint-100"'),
        ("study.toml", 'default = "middle"', 'default = "base"', 'no gated checkpoint "base"'),
        ("study.toml", "[arms.base]", "", 'one arm with no "lora"'),
        ("study.toml", "[arms.late]", '[arms.late]\nsystem = "Be her."', 'no key "system"'),
        ("study.toml", "[arms.late]", "[arms.late]\nparams = { temperature = 1 }", "differ in their LoRA alone"),
        ("study.toml", "[arms.late]", '[arms.late]\nstep = "last"', "as a whole number"),
        ("study.toml", "[rules]", '[seats.other]\nmodel = "m"\n[rules]', "on one seat"),
        ("study.toml", "{{ beat }}", "{{ beat }} {{ response }}", 'no field "response"'),
        ("study.toml", "{{ beat }}", "", 'would not see "beat"'),
        ("study.toml", "temperature = 0.8", "seed = 1", "gives each draw its seed"),
        ("study.toml", "# seeds", "seeds = [1, 1]", "stands twice"),
        ("study.toml", "# seeds", "seeds = [1, -1]", r"seeds\[1\]"),
        ("study.toml", 'rule = "damage-only"', 'rule = "damage"', "damage-only"),
        ("study.toml", "beats = 6", "beats = 64", "63 held-out passages"),
        ("study.toml", "band = [90, 140]", "band = [140, 90]", "band must be"),
        ("study.toml", '"corpus/*.txt"', '"books/*.txt"', "no file matches"),
        ("pairs.jsonl", '"the_ferry.2"', '"the_ferry.1"', "row 2: the id"),
        ("pairs.jsonl", '"held_out"', '"heldout"', 'Did you mean "held_out"'),
        ("pairs.jsonl", '"train"', '"held_out"', 'no pair has the split "train"'),
        ("trainer_state.json", "2.4712", "NaN", "not finite"),
        ("trainer_state.json", "eval_loss", "loss", "three or more evaluations"),
        ("phrases.json", '"Candle Week"', '"..."', "give an object"),
    ],
)
def test_bad_input_is_named(folder, file, old, new, message):
    edit(folder / file, old, new)
    with pytest.raises(InputError, match=message):
        equipoise.load_study(folder)


@pytest.mark.parametrize(
    ("file", "old", "new", "check", "message"),
    [
        ("provenance.json", '"train": 27', '"train": 28', "provenance", '"counts.train": the record has 28'),
        ("provenance.json", '"sample"', '"other"', "provenance", '"label"'),
        ("provenance.json", '"corpus/sample_the_ferry', '"../sample_the_ferry', "provenance", "nothing to compare"),
        ("study.toml", 'commit = "The', '# "The', "provenance", '"commit": the record does not give it (no disp'),
        ("study.toml", '"provenance.json"', '"lost.json"', "provenance", "lost.json is missing"),
        ("corpus/sample_the_ferry.txt", "\n\n", "\n", "provenance", '"sha256.corpus/sample_the_ferry.txt"'),
        ("corpus/sample_the_ferry.txt", "Orla", "H esper", "leak gate", "'H esper'"),
        ("corpus/sample_the_ferry.txt", "Orla", "The Drowned Bell", "leak gate: phrases", "the drowned bell"),
        ("pairs.jsonl", '"beat": "Orla', '"beat": "Lavinia', "contamination: names", "the beat of the_ferry."),
        ("pairs.jsonl", '"response": "Orla', '"response": "Lavinia', "contamination: names", "the response of"),
        ("study.toml", '"corpus/*.txt"', '"corpus/*ferry.txt"', "copying", "of 27 training passages have no hit"),
        ("study.toml", "draws = 2", "draws = 1", "seeds", "spread over seeds"),
        ("study.toml", "chunk_chars = 5000", "chunk_chars = 500000", "voice", "two or more pieces"),
    ],
)
def test_a_planted_fault_is_a_no_go(folder, file, old, new, check, message):
    edit(folder / file, old, new)
    assert message in no_goes(folder)[check]


def test_listed_seeds_must_cover_the_draws_and_spare_ones_are_a_warning(folder):
    edit(folder, "# seeds", "seeds = [1, 2, 3]")
    assert checks(folder)["seeds"].warning
    edit(folder, "draws = 2", "draws = 4")
    with pytest.raises(InputError, match="Set draws = 3"):
        equipoise.load_study(folder)


def test_a_renamed_copy_of_a_fixture_passage_in_training_is_a_no_go(folder):
    pair = next(iter(equipoise.load_study(folder).items.values())).fields
    renamed = pair["response"].replace(pair["beat"].partition(",")[0], "Nobody")
    assert renamed != pair["response"]
    append(folder / "pairs.jsonl", json.dumps(pair | {"id": "copy", "split": "train", "response": renamed}))
    assert f"{pair['id']} (as copy)" in no_goes(folder)["contamination: fixture"]


def test_a_name_that_is_frequent_in_the_source_must_be_gone_unless_it_was_kept_on_purpose(folder):
    (folder / "book.txt").write_text("so Orla went, " * 21)
    edit(folder, '# source = "source/*.txt"', 'source = "book.txt"')
    assert "'Orla'" in no_goes(folder)["leak gate"]
    edit(folder, 'source = "book.txt"', 'source = "book.txt"\nnot_names = ["Orla"]')
    assert no_goes(folder) == {}


def test_what_was_not_audited_is_said(folder):
    edit(folder, 'names = "names.txt"\nphrases = "phrases.json"', "")
    found, study = checks(folder), equipoise.load_study(folder)
    assert [found[name].passed for name in ("leak gate", "leak gate: phrases", "contamination: names")] == [None] * 3
    assert "Phrases were not audited" in study.adapter.findings(study, {}).sections[-1].text


@pytest.mark.parametrize(
    ("instrument", "broken", "check"),
    [
        ("find_leaks", lambda *_: [], "leak gate"),
        ("find_phrases", lambda *_: [], "leak gate: phrases"),
        ("defects", lambda *_: {}, "provenance"),
        ("LossCurve.sudden", lambda *_: {}, "loss curve"),
        ("CopyIndex.overlap", lambda *_: 0, "contamination: fixture"),
    ],
)
def test_a_blind_instrument_fails_its_positive_control(folder, monkeypatch, instrument, broken, check):
    monkeypatch.setattr(f"{audits.__name__}.{instrument}", broken)
    assert "Positive control MISSED" in no_goes(folder)[check]


def test_an_instrument_that_flags_everything_fails_its_negative_control(folder, monkeypatch):
    monkeypatch.setattr(CopyIndex, "overlap", lambda *_: 1)
    assert "negative control FLAGGED" in no_goes(folder)["contamination: fixture"]


def test_a_loss_table_is_read_and_its_sudden_step_is_a_warning(folder):
    (folder / "loss.csv").write_text("step,eval_loss\n100,2.52\n150,\n200,2.51\n275,2.50\n300,2.51\n400,2.60\n")
    edit(folder, 'path = "trainer_state.json"', 'path = "loss.csv"')
    check = checks(folder)["loss curve"]
    assert (check.passed, check.warning) == (False, True)
    assert "+0.09 at step 400" in check.detail
    assert "late is 10.0 jitters away" in check.detail


def files_that_print_the_copy(folder):
    words = r"(?:\W|\\n)+".join(re.findall(r"\w+", " ".join(CORPUS.split()[205:215])))
    return {path.name for path in (folder / "runs/1").iterdir() if re.search(words, page_text(path))}


def test_the_default_ships_and_a_checkpoint_that_pastes_the_corpus_fails_b(folder, provider):
    results, figures = run(folder, provider, late=pasted)
    assert figures["decision"] == {"outcome": "default", "ships": "middle"}
    assert results["headline"].startswith("Ship middle")
    late = figures["copying"]["arms"]["late"]
    assert (late["share"], late["passed"], late["longest"] >= 40) == (1, False, True)
    gap = figures["voice"]["punctuated"]["arms"]["middle"]["gap"]
    for words in (f"a gap of +{gap:.3f}", "hits in 0 of 12 texts (at most 5%)", "in band 100% (base 0%)"):
        assert words in results["headline"]
    assert files_that_print_the_copy(folder) == set()
    sent = Counter((call.body["model"], call.body["seed"]) for call in provider.calls)
    assert (len(sent), set(sent.values()), len({seed for _, seed in sent})) == (6, {6}, 2)
    assert len({json.dumps(call.body["messages"]) for call in provider.calls}) == 6
    assert {(unit["arm"], unit["score"]) for unit in exported(folder)} == {("base", 0), ("middle", 1), ("late", 1)}
    edit(folder / "runs" / "1" / "results.json", '"ships": "middle"', '"ships": "late"')
    assert any("ships" in mismatch for mismatch in equipoise.verify(folder)["mismatches"])


def test_one_long_run_fails_b_though_the_share_is_within_its_margin(folder, provider):
    edit(folder, "share_margin = 0.05", "share_margin = 1\nshow_passages = true")
    edit(folder, 'rule = "damage-only"', 'rule = "all-axes"')
    results, figures = run(folder, provider, middle=pasted)
    assert re.search(r"(?m)^middle .*fails B.* a run of 4\d words \(at most 12\)", results["headline"])
    assert files_that_print_the_copy(folder) == {"report.html", "report.md", "results.json"}
    assert figures["decision"] == {"outcome": "challenger", "ships": "late"}


def quoting(call):
    return re.sub(r"(\S+ \S+) ", r"“\1” ", written(call, CORPUS + OFFICE * 30, 110))


def unquoting(call):
    return re.sub("[“”]", "", quoting(call))


@pytest.mark.parametrize("registered", [True, False])
def test_a_checkpoint_that_only_drops_its_marks_fails_a_once_the_trigger_fires(folder, provider, registered):
    edit(folder, "passage alone.", "passage alone, with no quotation marks.")
    if registered:
        edit(folder, "# quote_trigger", "quote_trigger")
    results, figures = run(folder, provider, base=quoting, middle=unquoting, late=unquoting)
    voice = figures["voice"]
    assert voice["reference_marks"]["quotation_marks"] == 0
    assert voice["punctuated"]["arms"]["middle"]["passed"]
    assert (voice["stripped"]["arms"]["middle"]["gap"], voice["stripped"]["arms"]["middle"]["passed"]) == (0, False)
    assert (voice["trigger_fired"], voice["decides"]) == ((True, "stripped") if registered else (None, "punctuated"))
    assert (figures["decision"]["outcome"] == "negative") == registered
    assert any("trigger fired" in flag for flag in results["flags"]) == registered


def test_the_trigger_holds_for_a_base_with_no_marks_and_a_checkpoint_that_equals_it_is_flagged(folder, provider):
    edit(folder, "# quote_trigger", "quote_trigger")
    assert checks(folder)["quote trigger"].warning
    results, figures = run(folder, provider, late=plain)
    assert (figures["voice"]["trigger_fired"], figures["voice"]["decides"]) == (False, "punctuated")
    assert [flag for flag in results["flags"] if "not have been applied" in flag] == [
        "late may not have been applied: 12 of its 12 texts equal the base's. Check the adapter on the server."
    ]
    assert figures["damage"]["arms"]["late"]["in_band"]["passed"] is False


def test_a_trigger_for_an_author_who_quotes_is_a_no_go(folder):
    edit(folder, "# quote_trigger", "quote_trigger")
    edit(folder, "passage alone.", "passage alone, with no quotation marks.")
    edit(folder / "corpus/sample_the_ferry.txt", " the ", ' "the" ')
    assert "an author who uses none" in no_goes(folder)["quote trigger"]


def test_running_on_and_leaving_the_beat_each_fail_c(folder, provider):
    def off_beat(call):
        return " ".join(random.Random(call.raw).choices(["and", "the", "was", "it", "to", "that"], k=110))

    _, figures = run(folder, provider, middle=lambda call: Say(voiced(call), finish="length"), late=off_beat)
    verdicts = {
        arm: [figures["damage"]["arms"][arm][name]["passed"] for name in ("in_band", "on_beat", "ran_on")]
        for arm in ("middle", "late")
    }
    assert verdicts == {"middle": [True, True, False], "late": [True, False, True]}
    assert figures["decision"] == {"outcome": "disqualified", "ships": None}


def test_the_two_floors_are_flagged_where_they_disagree(folder, provider):
    seeds = {}

    def erratic(call):
        return voiced(call) if seeds.setdefault("first", call.body["seed"]) == call.body["seed"] else "th he e " * 40

    results, _ = run(folder, provider, late=erratic)
    assert any("disagree on middle" in flag for flag in results["flags"])


def test_a_default_whose_calls_died_is_not_gated_and_nothing_is_named(folder, provider):
    results, figures = run(folder, provider, middle=lambda call: error(400, "maximum context length exceeded"))
    assert figures["decision"] == {"outcome": "undecided", "ships": None}
    assert any(flag.startswith("middle was not gated") for flag in results["flags"])


def test_no_texts_give_no_figures(folder):
    study = equipoise.load_study(folder)
    dropped = [replace(row, outcome=Outcome.DROPPED) for row in synthetic_rows(study)["write"]]
    figures = study.adapter.findings(study, {"write": dropped}).figures
    assert (figures["decision"]["outcome"], figures["voice"]["punctuated"]["overall_floor"]) == ("undecided", None)


def test_a_corpus_that_does_not_saturate_voids_the_run(folder, monkeypatch):
    study = equipoise.load_study(folder)
    monkeypatch.setattr(CopyIndex, "longest", lambda *_: None)
    findings = study.adapter.findings(study, synthetic_rows(study))
    assert "does not saturate" in findings.void[0]
    assert findings.figures["decision"] == {"outcome": "void", "ships": None}


def test_nothing_is_sent_to_a_vllm_that_lacks_an_adapter(folder, provider):
    serve(folder, provider)
    provider.pages["/v1/models"]["data"].pop()
    with pytest.raises(CheckFailed, match="the server has"):
        run_plain(folder)
    assert provider.calls == []


def test_llama_cpp_must_list_the_adapters_in_order_and_then_gets_every_scale(folder, provider):
    edit(folder, 'server = "vllm"', 'server = "llama.cpp"')
    serve(folder, provider)
    provider.pages["/lora-adapters"] = [{"path": f"/models/{name}.gguf"} for name in (LATE, MIDDLE)]
    with pytest.raises(CheckFailed, match="the server has"):
        run_plain(folder)
    provider.pages["/lora-adapters"].reverse()
    assert run_plain(folder)["verification"]["mismatches"] == []
    scales = Counter(tuple(one["scale"] for one in call.body["lora"]) for call in provider.calls)
    assert scales == {(0, 0): 12, (1, 0): 12, (0, 1): 12}


@pytest.mark.parametrize(
    ("module", "name", "bug", "place"),
    [
        (axes, "sample", lambda texts, length: " ".join(texts), "by_seed"),
        (findings, "CopyIndex", lambda corpus, n: CopyIndex(corpus, 50), "hits"),
        (adapter, "measure", lambda *_, **__: {"words": 1, "in_band": 1, "on_beat": 1, "ran_on": 0}, "stage write"),
    ],
)
def test_the_verifier_catches_a_bug_in_the_adapter(folder, provider, monkeypatch, module, name, bug, place):
    monkeypatch.setattr(module, name, bug)
    serve(folder, provider, late=pasted)
    assert any(place in mismatch for mismatch in run_plain(folder)["verification"]["mismatches"])
