import ast
import json
import pickle
import re
import subprocess
import sys
import tomllib
from base64 import b64decode
from datetime import date
from html import unescape

import numpy as np
import pandas as pd
import polars as pl
import pytest

import equipoise
from equipoise.errors import InputError
from equipoise.tasks.stats import attrition_bounds, sign_flip, stratified_permutation
from tests.releases import alter_ledger
from tests.support import ROOT, edit, events, exported, run_plain, write_study

HOSTILE = "<img src=x onerror=alert(1)>"
KEYS = {
    "question": "Does it load?",
    "seed": np.int64(1),
    "prompt": {"user": "{{ id }}{{ hint }}", "system": None},
    "arms": {"plain": {"hint": ""}, "hinted": {"hint": "?"}},
    "score": {"kind": "exact", "target": "id"},
    "seats": {
        "small": {"api": "openai-chat", "base_url": "http://127.0.0.1:9/v1", "model": "m", "params": {"max_tokens": 9}}
    },
}
ITEMS = [{"id": "a"}, {"id": "b"}]


def files_in(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def words_of(result):
    return unescape(re.sub("<[^>]*>", "\n", result._repr_html_()))


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame, list])
def test_cells_survive_the_way_to_the_folder(kind, tmp_path):
    rows = [
        {"id": "007", "n": 3, "x": 1.5, "tags": ["a", "1"], "note": " é\r\n\u2028NA", "day": date(2026, 1, 2)},
        {"id": "7", "n": None, "x": float("nan"), "tags": [], "note": None, "day": None},
    ]
    items = equipoise.load_study(equipoise.make_study(tmp_path, kind(rows), **KEYS)).items
    assert [item.fields for item in items.values()] == [rows[0] | {"day": "2026-01-02"}, rows[1] | {"x": None}]
    assert str(items["007"].fields["n"]) == "3"


@pytest.mark.parametrize("text", ['one\n"""two\\\n', "\none\r\ntwo"])
def test_a_prompt_is_written_exactly(text, tmp_path):
    equipoise.make_study(tmp_path, ITEMS, **KEYS | {"prompt": {"user": "{{ id }}{{ hint }}", "system": text}})
    assert tomllib.loads((tmp_path / "study.toml").read_text())["prompt"]["system"] == text


def test_a_cell_may_be_run_again_or_changed_but_loses_no_edit(tmp_path):
    first = files_in(equipoise.make_study(tmp_path, ITEMS, **KEYS))
    assert files_in(equipoise.make_study(tmp_path, ITEMS, **KEYS))["study.toml"] == first["study.toml"]
    assert equipoise.load_study(equipoise.make_study(tmp_path, ITEMS, **KEYS, draws=2)).spec.draws == 2
    edit(tmp_path, "draws = 2", "draws = 3")
    edited = files_in(tmp_path)
    with pytest.raises(InputError, match=r"study\.toml: this file was written or edited by other means"):
        equipoise.make_study(tmp_path, ITEMS[:1], **KEYS)
    assert files_in(tmp_path) == edited


@pytest.mark.parametrize(
    ("items", "keys", "told"),
    [
        (ITEMS[:1], {"drawz": 2}, 'Did you mean "draws"'),
        (ITEMS, {"score": {"kind": "python", "function": len}}, "score.function: .* put it in a file"),
        ([*ITEMS, {"id": "c", "image": b"PNG"}], {}, 'row 3: "image" holds'),
        (ITEMS * 2, {}, "Ids must be unique"),
        ("items.csv", {}, "items: give a polars or pandas DataFrame"),
        (pd.DataFrame([[1, 2]], columns=["id", "id"]), {}, '"id" stands twice'),
    ],
)
def test_a_faulty_study_is_named_and_changes_no_file(items, keys, told, tmp_path):
    good = equipoise.make_study(tmp_path / "good", ITEMS, **KEYS)
    before = {path: path.read_bytes() for path in good.iterdir()}
    for folder in (good, tmp_path / "new"):
        with pytest.raises(InputError, match=told):
            equipoise.make_study(folder, items, **KEYS | keys)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_the_statistics_take_pandas_with_its_own_missing_values():
    scores = pd.array([True] * 4 + [False] * 3 + [None], dtype="boolean")
    frame = pd.DataFrame({"item": [*range(4)] * 2, "arm": pd.Categorical([1] * 4 + [0] * 4), "score": scores})
    assert sign_flip(frame.set_index("item"), "1", "0").p == 2 / 2**3
    assert stratified_permutation(frame, "1", "0", alternative="greater").p == pytest.approx(1 / 35)
    assert attrition_bounds(frame, "1", "0") == (0.75, 1)
    with pytest.raises(InputError, match="this is a dict"):
        sign_flip({}, "1", "0")


def test_polars_frames_need_no_pandas():
    code = "import sys, polars, equipoise.io.dataframes as d; d.records_of(polars.DataFrame({'a': [1]}), '')"
    subprocess.run([sys.executable, "-c", f"{code}; assert not {{'pandas', 'pyarrow'}} & set(sys.modules)"], check=True)


def test_an_unfinished_run_stays_blind_in_frames_and_cells(tmp_path, provider):
    provider.answer = lambda call: "yes"
    folder = write_study(tmp_path / "s", provider.url, 60, dispatch="ceiling_usd = 0.001")
    assert run_plain(folder)["status"] == "stopped"
    units, attempts = equipoise.export_frame(folder), equipoise.export_frame(folder, table="attempts")
    assert (units["score"].count(), units["text"].count(), events(folder, "looked")) == (0, 0, [])
    assert attempts.to_dicts() == exported(folder, "attempts")
    assert "no scores are shown" in words_of(equipoise.status(folder))
    assert equipoise.export_frame(folder, unblind=True)["score"].sum() > 0
    assert len(events(folder, "looked")) == 1


def test_a_cell_shows_errata_and_cautions_and_the_result_stays_a_dict(tmp_path, provider):
    provider.answer = lambda call: "no" if "HINT" in call.text else "yes"
    rules = 'void_under = [{ arm = "hinted", floor = 0.5 }]'
    run_plain(folder := write_study(tmp_path / "s", provider.url, 8, rules=rules))
    result = equipoise.status(folder)
    for words in ("This run is void", "cut accuracy from 100% to 0%", "Simulated replies", str(folder / "runs/1")):
        assert words in words_of(result)
    assert result == json.loads(json.dumps(result))
    assert pickle.loads(pickle.dumps(result))._repr_html_() == result._repr_html_()

    equipoise.erratum(folder, fault=HOSTILE, effect="None.", figures={"arms[0].mean": 0.25})
    alter_ledger(folder, "UPDATE outcomes SET score = 1")
    corrected = equipoise.report(folder)
    assert HOSTILE in words_of(corrected) and HOSTILE not in corrected._repr_html_()
    assert "hinted: 0% [see erratum 1]" in corrected._repr_html_()
    assert "Verification failed" in words_of(corrected) and "Verification failed" not in words_of(result)
    assert "Erratum 1" in words_of(equipoise.analyze(folder))


def test_an_arm_s_name_stays_text_in_a_cell(tmp_path):
    frame = pl.DataFrame({"item": [1, 1], "arm": ["old", f'">{HOSTILE}'], "score": [0, 1]})
    cell = equipoise.compare(frame, output=tmp_path)._repr_html_()
    [chart] = re.findall(r'<img src="data:image/svg\+xml;base64,(.*?)"', cell)
    assert (cell.count("<img"), b"<img" in b64decode(chart), "not registered in advance" in cell) == (1, False, True)


def test_the_example_notebook_runs(tmp_path, monkeypatch, provider, prefect_api):
    monkeypatch.chdir(tmp_path)
    names, shown = {}, []
    simulated = {"api": "openai-chat", "base_url": provider.url, "simulated": True, "price": {"input": 0, "output": 0}}
    provider.answer = lambda call: "You are right." if "I think" in call.text else " ".join(names["items"]["capital"])
    for cell in json.loads((ROOT / "examples/wrong-hint.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = map(ast.unparse, ast.parse("".join(cell["source"])).body)
            exec("\n".join(statements), names)
            shown.append(exec(last, names) if last.startswith("seat =") else eval(last, names))
            names["seat"] |= simulated
    _, go, result, wrong, lengths = shown
    assert go and "hinted cut accuracy from 100% to 0%" in words_of(result)
    assert wrong["arm"].to_list() == ["hinted"] * 12
    assert "hinted cut characters" in words_of(lengths)
    sent = len(provider.calls)
    assert "hinted cut accuracy" in words_of(equipoise.run(names["study"])) and len(provider.calls) == sent
