"""Copies one split of a data set from the Hugging Face Hub into the study's folder, as a table of items.

The copy is named after its commit. From then on it is a material like any other, so nothing more needs the network.
"""

import gzip
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from equipoise.errors import InputError
from equipoise.io.files import canonical, read_bytes, sha256, write_whole
from equipoise.io.hub_layout import LayoutError, as_list, chosen_config, split_files
from equipoise.io.materials import Materials
from equipoise.io.pictures import EmbeddedFile
from equipoise.io.tables import read_table

_PICTURE_FILE = re.compile(r"(?i)\.(png|jpe?g|webp|gif)$")
_HUB_FAULTS = {
    "GatedRepoError": "dataset: it is gated. Accept its terms on the Hub, and set HF_TOKEN.",
    "RepositoryNotFoundError": "dataset: the Hub has no such data set. Check the name, or set HF_TOKEN.",
    "RevisionNotFoundError": "revision: the data set has no such branch, tag or commit. Check it.",
}


class Dataset(NamedTuple):
    """One split of a data set on the Hub, as the study names it."""

    name: str
    config: str | None = None
    split: str | None = None
    revision: str | None = None

    @property
    def folder(self) -> str:
        """The folder of the data set's copy, as a path from the study's folder."""
        return f"runs/datasets/{self.name.replace('/', '--')}-{sha256(canonical(self))[:8]}"


def dataset_file(dataset: Dataset, materials: Materials, place: str) -> str:
    """Return the name of the data set's copy, and make the copy if there is none. A lock's commit outranks the Hub's.

    `place` is the table that names the data set, for messages.
    """
    commit = materials.last_locked(rf"{re.escape(dataset.folder)}/(\w+)\.jsonl")
    if copies := materials.glob(f"{dataset.folder}/{commit or '*'}.jsonl"):
        return copies[0]
    try:
        return _copy(dataset, commit or dataset.revision or "main", materials)
    except LayoutError as error:
        raise InputError(f"{place}.{error}") from None
    except InputError as error:
        raise InputError(f"{place}.dataset: {error}") from None
    except Exception as error:  # The Hub's errors have no common class.
        cause = str(error).strip().partition("\n")[0][:200]
        otherwise = f"dataset: it could not be fetched ({cause}). Check the network and HF_ENDPOINT, or use a file."
        raise InputError(f"{place}.{_HUB_FAULTS.get(type(error).__name__, otherwise)}") from None


def _copy(dataset: Dataset, revision: str, materials: Materials) -> str:
    """Download a data set's split into the study's folder, and return the name of the copy."""
    from huggingface_hub import HfApi

    hub = HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)
    info = hub.dataset_info(dataset.name, revision=revision, timeout=60)
    materials.downloads += 1
    if not re.fullmatch(r"[0-9a-f]{40,64}", info.sha or ""):
        raise ValueError("the Hub named no commit")
    card = info.card_data.to_dict() if info.card_data else {}  # type: ignore[no-untyped-call]
    files = {sibling.rfilename for sibling in info.siblings or ()}

    def download(file: str) -> bytes:
        materials.downloads += 1
        return read_bytes(Path(str(hub.hf_hub_download(dataset.name, file, repo_type="dataset", revision=info.sha))))

    def saved(text: str, beside: str) -> str:
        """Return a cell's text. If it holds or names a picture, save that and return its path."""
        if isinstance(text, EmbeddedFile):
            content = text.content
        elif _PICTURE_FILE.search(text) and (named := files & {text, str(PurePosixPath(beside).parent / text)}):
            content = download(max(named, key=len))
        else:
            return text
        name = f"{dataset.folder}/files/{sha256(content)}"
        if not (materials.folder / name).exists():
            write_whole(materials.folder / name, content)
        return name

    def lines(file: str) -> Iterator[str]:
        content = gzip.decompress(download(file)) if file.endswith(".gz") else download(file)
        rows = read_table(content, file.removesuffix(".gz")).rows
        features = _parquet_features(content) if file.endswith(".parquet") else {}
        features = features or _card_features(card, chosen_config(card, dataset.config).get("config_name"))
        return (json.dumps(_plain(row, features, partial(saved, beside=file)), default=str) + "\n" for row in rows)

    name = f"{dataset.folder}/{info.sha}.jsonl"
    tables = split_files(list(files), card, dataset.config, dataset.split)
    write_whole(materials.folder / name, "".join(line for file in tables for line in lines(file)))
    return name


def _parquet_features(content: bytes) -> Any:
    """Return the Hugging Face column types that a Parquet file's metadata holds."""
    import polars as pl

    return json.loads(pl.read_parquet_metadata(content).get("huggingface", "{}")).get("info", {}).get("features", {})


def _card_features(card: Mapping[str, Any], config: str | None) -> dict[str, Any]:
    """Return the class labels that a card gives its top-level columns, in the form that Parquet files have them."""
    features = {}
    for info in as_list(card.get("dataset_info")):
        for column in info.get("features", ()) if config in (None, info.get("config_name", config)) else ():
            if isinstance(column.get("dtype"), dict) and "class_label" in column["dtype"]:
                names = column["dtype"]["class_label"]["names"]
                names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
                features[column["name"]] = {"_type": "ClassLabel", "names": names}
    return features


def _plain(value: Any, feature: Any, saved: Callable[[str], str]) -> Any:
    """Return a value with each class label as its name, and each picture as a path. An unknown label is None."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    feature = feature if isinstance(feature, dict) else {}
    if feature.get("_type") in ("Sequence", "List", "LargeList"):
        return _plain(value, feature["feature"], saved)
    if isinstance(value, list):
        return [_plain(entry, feature, saved) for entry in value]
    if isinstance(value, dict):
        return {key: _plain(inner, feature.get(key), saved) for key, inner in value.items()}
    if feature.get("_type") == "ClassLabel" and value not in feature["names"] and re.fullmatch(r"-?\d+", str(value)):
        return feature["names"][int(value)] if 0 <= int(value) < len(feature["names"]) else None
    return saved(value) if isinstance(value, str) else value
