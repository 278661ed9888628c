"""Inspect AI's logs."""

import io
import sys
from collections.abc import Mapping
from typing import Any

from equipoise.errors import InputError, describe
from equipoise.files import MAX_FILE_BYTES, parse_json
from equipoise.tasks.compare.samples import (
    Columns,
    Sample,
    Source,
    choose_metric,
    flattened,
    item_id,
    label_of,
    list_notes,
    read_scores,
    spelled,
    targets_of,
)

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # Inspect AI packs its newer logs with Zstandard.


def unpacked(content: bytes, name: str) -> Mapping[str, Any]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 4 * MAX_FILE_BYTES:
                raise InputError(f"{name}: the log unpacks to over 8 GiB. Use a part of it.")
            # A retried sample is packed again under its name, and the last stands.
            names = list(dict.fromkeys(archive.namelist()))
            header = parse_json(
                archive.read("header.json" if "header.json" in names else "_journal/start.json").decode(), name
            )
            samples = (
                parse_json(archive.read(entry).decode(), f"{name}, {entry}")
                for entry in names
                if entry.startswith("samples/")
            )
            return {
                **header,
                "samples": [{key: value for key, value in one.items() if key != "events"} for one in samples],
            }
    except InputError:
        raise
    except Exception as error:  # A damaged archive fails in zip, zlib or zstd, with no common class.
        raise InputError(f"{name}: this is not a whole Inspect AI log ({describe(error)}). Copy it again.") from None


def read_log(name: str, log: Mapping[str, Any], columns: Columns) -> Source:
    if not (found := log.get("samples")):
        raise InputError(f"{name}: the log holds no samples. Run the evaluation with its samples logged.")
    metrics = [
        dict(flattened({scorer: score["value"] for scorer, score in (sample.get("scores") or {}).items()}))
        for sample in found
    ]
    metric = choose_metric(name, metrics, columns.score)
    values = [None if _fault(sample) else one.get(metric) for sample, one in zip(found, metrics, strict=True)]
    scores = read_scores(name, metric, zip((f"sample {sample['id']}" for sample in found), values, strict=True))
    samples = [
        Sample(
            item_id(sample["id"]),
            score,
            cluster=label_of(name, columns.cluster, "cluster", metadata=sample.get("metadata")),
            # Choices may be shuffled between runs, so their order does not count.
            question="\n".join(
                [_text(sample["input"]), *sorted(sample.get("choices") or [spelled(sample.get("target"))])]
            ),
            text="".join(
                _text(choice["message"]["content"]) for choice in (sample.get("output") or {}).get("choices", [])[:1]
            ),
            error=_fault(sample),
            targets=[_with_choice(target, sample.get("choices") or []) for target in targets_of(sample.get("target"))],
            invalid=sample.get("invalidation") is not None,
        )
        for sample, score in zip(found, scores, strict=True)
    ]
    return Source(name, samples, metric, str(log["eval"]["model"]), list_notes(metric, values))


def _fault(sample: Mapping[str, Any]) -> str | None:
    """Why the sample's score does not count, if it does not."""
    if (mark := sample.get("invalidation")) is not None:
        return f"marked invalid: {mark.get('reason') or 'no reason was given'}"
    return str(sample["error"].get("message") or "an error") if sample.get("error") else None


def _with_choice(target: Any, choices: list[str]) -> Any:
    """A letter alone says nothing beside choices that are shown sorted."""
    lettered = {chr(ord("A") + at): choice for at, choice in enumerate(choices)}
    return f"{target}) {lettered[target]}" if isinstance(target, str) and target in lettered else target


def _text(content: Any) -> str:
    """The words of Inspect's text, parts or messages. A system message is a treatment, and no part of the question."""
    if isinstance(content, list):
        return "\n".join(_text(one.get("content", one.get("text"))) for one in content if one.get("role") != "system")
    return str(content or "")
