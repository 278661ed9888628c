"""Finds a local seat's files: on disk or on Hugging Face, converted once and cached."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from equipoise.errors import InputError, describe
from equipoise.io.files import file_sha256, sha256
from equipoise.io.home import home
from equipoise.io.study_file import STUDY_FILE
from equipoise.ledger import events
from equipoise.spec.seats import Seat
from equipoise.tasks.local.convert import convert_lora, convert_model
from equipoise.tasks.local.server import PROGRAM

# Raise this when a converter's output changes, so that cached files are made again.
CONVERTER = 2
DEFAULT_WEIGHTS = "q8_0"
Say = Callable[[str], None]


@dataclass(frozen=True)
class LocalFiles:
    """The GGUF files that a local seat serves: a model and its LoRA adapters."""

    model: Path
    loras: Sequence[Path] = ()
    weights: str | None = None
    """What the model was converted to, unless it came as a GGUF file."""

    def digests(self) -> list[str]:
        """Return the model file's hash, then each adapter's."""
        return [file_sha256(path) for path in (self.model, *self.loras)]


def local_files(
    name: str, seat: Seat, folder: Path, say: Say = lambda text: None, earlier: events.Model | None = None
) -> LocalFiles:
    """Return a seat's GGUF files, downloading and converting them if need be.

    `earlier` is the model that a run began on. It is converted as it was then, whatever the default is now.
    """
    place = f"{STUDY_FILE}: seats.{name}"
    source = folder / Path(seat.model).expanduser()
    source = source if source.exists() else _download(seat.model, place, say)
    model, weights = source, None
    if source.is_dir():
        weights = _weights_of(earlier, source) if earlier else seat.weights or DEFAULT_WEIGHTS
        model = _converted(
            source, partial(convert_model, weights=weights), say, "" if weights == "f16" else f"-{weights}"
        )
    loras = []
    for lora in seat.loras:
        path = folder / Path(lora).expanduser()
        if not path.exists():
            raise InputError(f'{place}.loras: there is no "{lora}". Give a PEFT folder or a GGUF file.')
        convert = partial(lambda base, source, target: convert_lora(source, base, target), model)
        loras.append(_converted(path, convert, say) if path.is_dir() else path)
    return LocalFiles(model, loras, weights)


def _weights_of(earlier: events.Model, source: Path) -> str:
    """Return the weights that a run began on. The first release recorded none, and chose by server and model size."""
    small = sum(file.stat().st_size for file in source.glob("*.safetensors")) <= 2**30
    return earlier.get("weights") or ("f32" if small and earlier["server"] == PROGRAM else "f16")


def _download(model: str, place: str, say: Say) -> Path:
    """Download a model from Hugging Face, and return its path on the disk."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    match = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?", model)
    if not match or match[1].endswith(".gguf"):
        raise InputError(
            f'{place}.model: there is no file "{model}". Give a path, "owner/model" or "owner/model/file.gguf".'
        )
    repository, file = match.groups()

    def fetch(*, cached: bool) -> Path:
        if file:
            return Path(hf_hub_download(repository, file, local_files_only=cached))
        wanted = [
            "config.json",
            "tokenizer.json",
            "tokenizer_config.json",
            "chat_template.jinja",
            "model*.safetensors",
        ]
        path = Path(snapshot_download(repository, allow_patterns=wanted, local_files_only=cached))
        if not (any(path.glob("*.safetensors")) and all((path / name).exists() for name in wanted[:3])):
            raise FileNotFoundError("it lacks safetensors weights or a tokenizer")
        return path

    disable_progress_bars()
    try:
        return fetch(cached=True)
    except Exception:  # The hub's errors have no common class.
        say(f"Downloading {model}")
    try:
        return fetch(cached=False)
    except Exception as error:
        cause = describe(error).partition("\n")[0][:200]
        raise InputError(
            f'{place}.model: "{model}" is not on disk, and its download failed ({cause}). Check its name.'
        ) from None


def _converted(folder: Path, convert: Callable[[Path, Path], None], say: Say, suffix: str = "") -> Path:
    """Return the cached GGUF file for a folder of weights, and convert the weights if there is none."""
    sources = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix in (".safetensors", ".jinja") or re.search(r"(config|tokenizer)\.json$", path.name)
    ]
    target = home("models") / f"{sha256(f'{CONVERTER} {[file_sha256(path) for path in sources]}')[:32]}{suffix}.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            say("Converting to GGUF, once")
            unfinished = target.with_suffix(".partial")
            try:
                convert(folder, unfinished)
            except (LookupError, ValueError, OSError) as error:
                raise InputError(f"{folder}: converting it failed ({describe(error)}). Name a GGUF file.") from None
            unfinished.replace(target)
    return target
