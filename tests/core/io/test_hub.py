import io
import json
import shutil

import polars as pl
import pytest
from PIL import Image

import equipoise
from equipoise.errors import InputError
from equipoise.io.hub_layout import split_files
from tests.hub import NAME, Hub
from tests.support import edit, run_plain, write_study

COLOURS = ["red", "blue"]


def picture(colour, size):
    Image.new("RGB", (size, size), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def shard(numbers):
    rows = [
        {
            "meta": {"key": f"q{n}", "question": f"Question {n}?", "tags": [1, -1]},
            "answer": n % 2,
            "picture": {"bytes": picture(COLOURS[n % 2], 8 + n), "path": None},
        }
        for n in numbers
    ]
    label = {"_type": "ClassLabel", "names": COLOURS}
    features = {"answer": label, "picture": {"_type": "Image"}, "meta": {"tags": {"_type": "List", "feature": label}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pl.DataFrame(rows).write_parquet(file := io.BytesIO(), metadata=metadata)
    return file.getvalue()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    shards = {"data/test-00000-of-00002.parquet": range(6), "data/test-00001-of-00002.parquet": range(6, 12)}
    hub.first = hub.commit({name: shard(numbers) for name, numbers in shards.items()} | {"train.csv": b"a\n1\n"})
    yield hub
    hub.close()


@pytest.fixture
def folder(tmp_path, provider, hub):
    folder = write_study(tmp_path / "study", provider.url)
    edit(folder, 'path = "items.csv"', f'dataset = "{NAME}"\nid = "meta.key"\nsample = 8')
    edit(folder, "{{ question }}", "{{ meta.question }}")
    return folder


def test_a_data_set_runs_and_verifies_after_the_hub_has_gone(folder, hub, provider, tmp_path):
    items = equipoise.load_study(folder).items
    assert len(items) == 8
    for name, item in items.items():
        n = int(name[1:])
        assert (item.fields["answer"], item.fields["meta.tags"]) == (COLOURS[n % 2], ["blue", None])
        assert (folder / item.fields["picture"]).read_bytes() == picture(COLOURS[n % 2], 8 + n)
    hub.close()
    shutil.rmtree(tmp_path / "cache")
    edit(folder, "[prompt]", '[prompt]\nimages = ["{{ picture }}"]')
    provider.answer = lambda call: "red" if b"data:image/png;base64,iVBOR" in call.raw else ""
    run_plain(folder)
    assert [call.answer for call in provider.calls] == ["red"] * 16
    assert hub.first in (folder / "runs/1/lock.json").read_text()
    shutil.rmtree(folder / "runs/datasets")
    verification = equipoise.verify(folder)
    assert verification["verified"] and not verification["unchecked"]


def test_the_lock_keeps_its_commit_when_the_branch_moves_on(folder, hub):
    before = equipoise.load_study(folder).items
    equipoise.freeze(folder)
    later = hub.commit({"test.parquet": shard(range(20, 30))})
    shutil.rmtree(folder / "runs/datasets")
    assert equipoise.load_study(folder).items == before
    edit(folder, "sample = 8", f'revision = "{later}"')
    assert list(equipoise.load_study(folder).items) == [f"q{n}" for n in range(20, 30)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (NAME, "owner/absent", "items.dataset: the Hub has no such data set"),
        ("sample = 8", 'revision = "v9"', "items.revision: "),
        ("sample = 8", 'split = "tset"', 'items.split: .* Did you mean "test"'),
        ("sample = 8", 'config = "hard"', 'items.config: there is no config "hard"'),
        ("sample = 8", 'path = "items.csv"', "give either"),
        ("meta.key", "meta.kye", 'Did you mean "meta.key"'),
    ],
)
def test_a_wrong_name_is_refused_with_its_cure(folder, old, new, message):
    edit(folder, old, new)
    with pytest.raises(InputError, match=message):
        equipoise.load_study(folder)


CARD = {
    "configs": [
        {"config_name": "easy", "data_files": [{"split": "test", "path": "easy/t*"}], "default": True},
        {"config_name": "hard", "data_dir": "hard"},
    ]
}


@pytest.mark.parametrize(
    ("files", "card", "config", "split", "found"),
    [
        ("easy/t1.csv easy/x.csv hard/dev.jsonl", CARD, None, None, "easy/t1.csv"),
        ("easy/dev.csv hard/dev.jsonl hard/train.jsonl", CARD, "hard", "validation", "hard/dev.jsonl"),
        ("a/test/0000.parquet b/test/0000.parquet b/train/0000.parquet", {}, "b", None, "b/test/0000.parquet"),
        ("latest.csv README.md dataset_infos.json", {}, None, "train", "latest.csv"),
        ("my_eval.csv my_eval.parquet train.csv", {}, None, None, "my_eval.parquet"),
    ],
)
def test_a_split_is_found_by_the_conventions_of_the_hub(files, card, config, split, found):
    assert split_files(files.split(), card, config, split) == [found]
