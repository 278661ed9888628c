"""Faults planted in the rerolls adapter, and in its results. The replies are simulated."""

import json
from dataclasses import replace

import pytest

import equipoise
from equipoise.adapters.rerolls import asymmetry, cases, stages
from equipoise.scoring.scorers import Choice
from equipoise.tasks.render.rerolls import Wordings
from tests.adapters.rerolls.simulated import results, script, write
from tests.support import run_plain


@pytest.fixture
def folder(tmp_path, provider):
    provider.answer = script(lambda condition, item, wording, fresh: [2, item, 3, 1, 2][wording])
    return write(tmp_path, provider.url, options="extremes = 1\nsample = 1")


def mismatches(folder):
    return "\n".join(equipoise.verify(folder)["mismatches"])


def test_an_edited_figure_is_caught(folder):
    run_plain(folder)
    assert mismatches(folder) == ""
    edited = results(folder)
    edited["adapter"]["figures"]["fresh"]["helped"]["flipped"]["count"] = 0
    (folder / "runs/1/results.json").write_text(json.dumps(edited))
    assert "helped.flipped.count" in mismatches(folder)


asking, translation = Wordings.asking, stages.Design._translation


@pytest.mark.parametrize(
    ("owner", "name", "bug", "told"),
    [
        (cases.Case, "_flips", lambda self, wordings: False, "flipped"),
        (asymmetry, "LEVEL", 0.9, "interval"),
        (stages, "pick", lambda *_: {("c0", "i1"): ["hurt"]}, "picks"),
        (Wordings, "asking", lambda self, item, wording=None: asking(self, item), "does not hold the wording"),
        (stages.Design, "_translation", lambda *a: replace(translation(*a), params={"temperature": 0}), "temperature"),
        (Choice, "data", lambda *_: {"targets": ["Bob"], "choices": ["Ann", "Bob"]}, "another key"),
    ],
)
def test_a_bug_in_the_adapter_is_caught(folder, monkeypatch, owner, name, bug, told):
    monkeypatch.setattr(owner, name, bug)
    run_plain(folder)
    assert told in mismatches(folder)
