"""Where a file seat's tables lie on the disk."""

from pathlib import Path, PurePosixPath

from equipoise.design.study import Study
from equipoise.io.files import read_bytes


def stages_of(study: Study, seat: str) -> list[str]:
    """Return the names of the stages in which a seat answers."""
    return [stage.name for stage in study.stages if seat in (*stage.seats, *(need.seat for need in stage.needs))]


def is_folder(path: str) -> bool:
    """Say whether a seat's `path` names a folder with a table for each reader, and not one table."""
    return not PurePosixPath(path).suffix


def round_path(study: Study, seat: str, stage: str, wave: int | None) -> str:
    """Return where the sheet of one stage and wave goes. Only the first takes the seat's own path."""
    path = PurePosixPath(study.spec.seats[seat].path or "")
    parts = [stage] * (stage != stages_of(study, seat)[0]) + [f"wave-{wave}"] * ((wave or 1) > 1)
    if parts and is_folder(str(path)):
        return str(path / "-".join(parts))
    return str(path.with_stem("-".join([path.stem, *parts])) if parts else path)


def read_files(folder: Path, *paths: str) -> dict[str, bytes]:
    """Return the tables that are at these paths, by name. A spreadsheet's lock files and hidden files are left out."""
    names = []
    for path in paths:
        if (folder / path).is_dir():
            inside = sorted(file.name for file in (folder / path).iterdir() if file.is_file())
            names += [str(PurePosixPath(path, name)) for name in inside if not name.startswith((".", "~$"))]
        elif (folder / path).exists():
            names.append(str(PurePosixPath(path)))
    return {name: read_bytes(folder / name, name) for name in names}
