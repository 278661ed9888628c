"""A trainer's own record, read through the study's map of its keys."""

import json
import shutil

import pytest

import equipoise
from tests.adapters.lora_gate.test_gate import TEMPLATE, no_goes
from tests.support import edit

KEYS = 'label = "run", sha256 = "data.files", "counts.train" = "train_pairs", counts.held_out = "val_pairs_n"'


def with_own_record(tmp_path, keys=KEYS, held_out=63):
    folder = shutil.copytree(TEMPLATE, tmp_path / "gate")
    files = json.loads((folder / "provenance.json").read_text())["sha256"]
    record = {"run": "sample", "train_pairs": 27, "val_pairs_n": held_out, "data": {"files": files}}
    (folder / "provenance.json").write_text(json.dumps(record))
    edit(folder, 'label = "sample"', f'label = "sample"\nkeys = {{ {keys} }}')
    return folder


def test_a_sound_record_passes_as_its_trainer_wrote_it(tmp_path):
    assert no_goes(with_own_record(tmp_path)) == {}


def test_a_wrong_count_is_found_under_the_trainers_key(tmp_path):
    assert '"counts.held_out": the record has 64' in no_goes(with_own_record(tmp_path, held_out=64))["provenance"]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [('"counts.train" = "train_pair"', 'Did you mean "train_pairs"'), ('train_pairs = "counts.train"', "on the left")],
)
def test_a_wrong_map_is_named(tmp_path, keys, fault):
    with pytest.raises(equipoise.InputError, match=fault):
        no_goes(with_own_record(tmp_path, keys))
