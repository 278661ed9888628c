"""Inspect AI's logs."""

import io
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from equipoise.errors import InputError, describe
from equipoise.io.files import MAX_FILE_BYTES, parse_json
from equipoise.tasks.compare.samples import (
    Columns,
    Sample,
    Source,
    choose_metric,
    flattened,
    item_id,
    label_of,
    spelled,
    targets_of,
)
from equipoise.tasks.compare.scores import list_notes, read_scores

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # Inspect AI packs its newer logs with Zstandard.

Json = Mapping[str, Any]
MEAN = "mean"
_CHUNKED_PART = re.compile(r"(?P<folder>samples/.*_epoch_\d+/)(?P<part>.+)")
_ATTACHMENTS = re.compile(r"attachments/(?P<start>\d+)\.json")


def unpacked(content: bytes, name: str) -> Mapping[str, Any]:
    """Return the log in an .eval archive, in the shape of a JSON log."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 4 * MAX_FILE_BYTES:
                raise InputError(f"{name}: the log unpacks to over 8 GiB. Use a part of it.")
            # A retried sample is packed again under its name, and the last copy counts.
            names = list(dict.fromkeys(archive.namelist()))

            def read(entry: str) -> Any:
                return parse_json(archive.read(entry).decode(), f"{name}, {entry}")

            header = read("header.json" if "header.json" in names else "_journal/start.json")
            reductions = {"reductions": read("reductions.json")} if "reductions.json" in names else {}
            return {**header, **reductions, "samples": list(_packed_samples(names, read))}
    except InputError:
        raise
    except Exception as error:  # A damaged archive fails in zip, zlib or zstd, with no common class.
        raise InputError(f"{name}: this is not a whole Inspect AI log ({describe(error)}). Copy it again.") from None


def _packed_samples(entries: Sequence[str], read: Callable[[str], Any]) -> Iterator[Json]:
    """Yield an archive's samples, without their events. Each is one entry, or a folder of parts if it is chunked."""
    folders: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        if chunked := _CHUNKED_PART.fullmatch(entry):
            folders[chunked["folder"]].append(chunked["part"])
        elif entry.startswith("samples/") and not entry.endswith("/"):
            yield {key: value for key, value in read(entry).items() if key != "events"}
    for folder, parts in folders.items():
        attachments = {
            str(number): content
            for chunk in filter(None, map(_ATTACHMENTS.fullmatch, parts))
            for number, content in enumerate(read(folder + chunk[0]), int(chunk["start"]))
        }
        metadata = read(f"{folder}metadata.json") if "metadata.json" in parts else {}
        sample = read(f"{folder}sample.json")
        yield sample | {"metadata": metadata, "input": _attached(sample["input"], attachments)}


def _attached(content: Any, attachments: Mapping[str, str]) -> Any:
    """Return the content with its attachments in place. Their numbers differ between logs of the same question."""
    if isinstance(content, list):
        return [_attached(part, attachments) for part in content]
    if isinstance(content, dict):
        return {key: _attached(part, attachments) for key, part in content.items()}
    is_reference = isinstance(content, str) and content.startswith("attachment://")
    return attachments.get(content.removeprefix("attachment://"), content) if is_reference else content


def read_log(name: str, log: Json, columns: Columns) -> Source:
    logged = log.get("samples")
    if not logged:
        raise InputError(f"{name}: the log holds no samples. Run the evaluation with its samples logged.")
    scored = [
        dict(flattened({scorer: score["value"] for scorer, score in (sample.get("scores") or {}).items()}))
        for sample in logged
    ]
    # Older logs keep the reductions among their results.
    reductions = log.get("reductions") or (log.get("results") or {}).get("sample_reductions") or []
    metric, reducer = _choose(name, log, scored, reductions, columns.score)
    samples = [_sample(name, sample, columns) for sample in logged]
    notes = []
    if reducer == MEAN:  # The epochs are averaged later, as any repeats are, and those that are missing are counted.
        values = [metrics.get(metric) for metrics in scored]
    else:
        reduced = _reduced(name, reductions, metric, reducer)
        samples = _one_for_each_item(samples)
        values = [reduced.get(sample.item) for sample in samples]
        notes.append(f"Each item has one score, which Inspect's reducer {reducer} made from its epochs.")
        metric = f"{metric},{reducer}"
    placed = [
        (f"sample {sample.item}", None if sample.invalid else value)
        for sample, value in zip(samples, values, strict=True)
    ]
    scores = read_scores(name, metric, placed, from_inspect=True)
    samples = [replace(sample, score=score) for sample, score in zip(samples, scores, strict=True)]
    return Source(name, samples, metric, str(log["eval"]["model"]), notes + list_notes(metric, values))


def _choose(
    name: str, log: Json, scored: Sequence[Json], reductions: Sequence[Json], wanted: str | None
) -> tuple[str, str]:
    """Return the metric and the reducer that `wanted` names, as in "match,max"."""
    configured = (log["eval"].get("config") or {}).get("epochs_reducer") or [MEAN]
    reducers = [reduction["reducer"] for reduction in reductions if reduction.get("reducer")] or configured
    choices = {
        metric if set(reducers) == {MEAN} else f"{metric},{reducer}": (metric, reducer)
        for metric in dict.fromkeys(metric for metrics in scored for metric in metrics)
        for reducer in reducers
    }
    if wanted and set(reducers) == {MEAN}:  # The other log may have several reducers.
        wanted = None if wanted == MEAN and MEAN not in choices else wanted.removesuffix(f",{MEAN}")
    return choices[choose_metric(name, [choices], wanted)]


def _reduced(name: str, reductions: Sequence[Json], metric: str, reducer: str) -> dict[str, Any]:
    """Return the value that the reducer gave each item."""
    values = {
        item_id(sample["sample_id"]): value
        for reduction in reductions
        if reduction.get("reducer") in (reducer, None)
        for sample in reduction["samples"]
        for key, value in flattened({reduction["scorer"]: sample["value"]})
        if key == metric
    }
    if not values:
        raise InputError(
            f"{name}: its epochs are to be reduced by {reducer}, but it holds no such reductions of {metric}. "
            "Let the evaluation finish, or score the log again with `inspect score`."
        )
    return values


def _one_for_each_item(samples: Sequence[Sample]) -> list[Sample]:
    """Return an epoch for each item: an invalid one, which spoils the reduction, or else one with an error."""
    epochs = defaultdict(list)
    for sample in samples:
        epochs[sample.item].append(sample)
    return [max(of_item, key=lambda sample: (sample.invalid, bool(sample.error))) for of_item in epochs.values()]


def _sample(name: str, sample: Json, columns: Columns) -> Sample:
    """Return all of a sample but its score."""
    choices, replies = sample.get("choices") or [], (sample.get("output") or {}).get("choices", [])
    return Sample(
        item_id(sample["id"]),
        None,
        cluster=label_of(name, columns.cluster, "cluster", metadata=sample.get("metadata")),
        # Choices may be shuffled between runs, so their order does not count.
        question="\n".join([_text(sample["input"]), *sorted(choices or [spelled(sample.get("target"))])]),
        text=_text(replies[0]["message"]["content"]) if replies else "",
        error=_fault(sample),
        targets=[_with_choice(target, choices) for target in targets_of(sample.get("target"))],
        invalid=sample.get("invalidation") is not None,
    )


def _fault(sample: Json) -> str | None:
    """Return what went wrong with a sample. Under `score_on_error`, one with an error still has a score that counts."""
    if (mark := sample.get("invalidation")) is not None:
        return f"marked invalid: {mark.get('reason') or 'no reason was given'}"
    return str(sample["error"].get("message") or "an error") if sample.get("error") else None


def _with_choice(target: Any, choices: list[str]) -> Any:
    """Return a target letter with its choice, since a letter alone says nothing beside choices that are sorted."""
    lettered = {chr(ord("A") + at): choice for at, choice in enumerate(choices)}
    return f"{target}) {lettered[target]}" if isinstance(target, str) and target in lettered else target


def _text(content: Any) -> str:
    """Return the words of a text, parts or messages, without the system message, which is a treatment."""
    if isinstance(content, list):
        return "\n".join(
            _text(part.get("content", part.get("text"))) for part in content if part.get("role") != "system"
        )
    return str(content or "")
