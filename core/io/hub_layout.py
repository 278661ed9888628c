"""Finds the files of a config and a split in a data set's repository, by the Hugging Face Hub's conventions."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from equipoise.errors import InputError, suggest
from equipoise.io.materials import path_matches

_TABLE = re.compile(r"\.(parquet|jsonl|ndjson|json|csv|tsv)(?:\.gz)?$")
_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "config.json", "state.json")
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|val|dev",
    "test": "test|testing|eval|evaluation",
}


class LayoutError(InputError):
    """The data set lacks what the study asks for. The message starts with the key that is at fault."""


def as_list(value: Any) -> list[Any]:
    """Return a card's entry as a list. A card may give one value bare."""
    return value if isinstance(value, list) else [] if value is None else [value]


def split_files(files: Sequence[str], card: Mapping[str, Any], config: str | None, split: str | None) -> list[str]:
    """Return the files of one split, in order. By default it is the only split, or else "test"."""
    tables = sorted(file for file in files if _TABLE.search(file) and PurePosixPath(file).name not in _METADATA)
    chosen = chosen_config(card, config)
    folder = str(chosen.get("data_dir") or "") if chosen else _config_folder(tables, config)
    tables = [file for file in tables if PurePosixPath(file).is_relative_to(folder)]
    splits = _listed_splits(tables, folder, chosen["data_files"]) if chosen.get("data_files") else _named_splits(tables)
    if not any(splits.values()):
        raise LayoutError('dataset: it has no Parquet, JSON or CSV files. Try revision = "refs/convert/parquet".')
    split = split or (next(iter(splits)) if len(splits) == 1 else "test")
    if not splits.get(split):
        raise LayoutError(f'split: there is no split "{split}". {suggest(split, filter(splits.get, splits))}')
    endings = [match[1] for match in map(_TABLE.search, splits[split]) if match]
    # A repository may hold the same rows in several formats.
    kept = "parquet" if "parquet" in endings else max(endings, key=endings.count)
    return [file for file, ending in zip(splits[split], endings, strict=True) if ending == kept]


def chosen_config(card: Mapping[str, Any], name: str | None) -> Mapping[str, Any]:
    """Return the card's entry for a config. It is empty if the card lists none."""
    configs = {entry.get("config_name", "default"): entry for entry in as_list(card.get("configs"))}
    if not configs:
        return {}
    if name is None:
        flagged = (key for key, entry in configs.items() if entry.get("default") or len(configs) == 1)
        name = next(flagged, "default")
        if name not in configs:
            raise LayoutError(f"config: this data set has several, so name one. {suggest('', configs)}")
    if name not in configs:
        raise LayoutError(f'config: there is no config "{name}". {suggest(name, configs)}')
    return dict(configs[name])


def _config_folder(tables: Sequence[str], config: str | None) -> str:
    """Return a config's folder where no card lists it, as in the Hub's own conversion: CONFIG/SPLIT/0000.parquet."""
    folders = sorted({file.partition("/")[0] for file in tables if "/" in file})
    if (config or "default") in folders:
        return config or "default"
    if config not in (None, "default"):
        raise LayoutError(f'config: there is no config "{config}". {suggest(str(config), folders)}')
    if len(folders) > 1 and all(re.fullmatch(r"[^/]+/[^/]+/\d+\.parquet", file) for file in tables):
        raise LayoutError(f"config: this data set has several, so name one. {suggest('', folders)}")
    return ""


def _listed_splits(tables: Sequence[str], folder: str, data_files: Any) -> dict[str, list[str]]:
    """Return each split's files, as the data set's card lists them."""
    splits: dict[str, list[str]] = defaultdict(list)
    for entry in as_list(data_files):
        split, patterns = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        for pattern in as_list(patterns):
            wanted = PurePosixPath(folder, pattern).parts
            splits[split] += [
                file for file in tables if path_matches(file.split("/"), wanted) and file not in splits[split]
            ]
    return dict(splits)


def _named_splits(tables: Sequence[str]) -> dict[str, list[str]]:
    """Return each split's files, going by the names of the files and folders. By default all are "train"."""
    splits: dict[str, list[str]] = defaultdict(list)
    for file in tables:
        if shard := re.search(r"(?:^|/)data/(\w+)-\d{5}-of-\d{5}", file):
            splits[shard[1]].append(file)
    for part in (0, 2):  # The names of folders count before those of files.
        for split, words in () if splits else _SPLIT_WORDS.items():
            word = re.compile(rf"(?<![a-zA-Z])(?:{words})(?![a-zA-Z])")
            if named := [file for file in tables if word.search(file.rpartition("/")[part])]:
                splits[split] = named
    return dict(splits) or {"train": list(tables)}
