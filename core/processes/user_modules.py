"""Imports a user's code in a child process, as a program of its own would."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

from equipoise.errors import STUDY_CODE, InputError, describe, suggest
from equipoise.io.files import read_bytes, sha256


def require_unchanged(folder: Path, digests: Mapping[str, str], cure: str = "Put it back.") -> None:
    """Refuse to run files on disk that are not those that the study has read."""
    for file, digest in digests.items():
        if sha256(read_bytes(folder / file, file)) != digest:
            raise InputError(f"{file}: it has changed since the run began. {cure}")


def import_callable(folder: Path, reference: str) -> Any:
    """Return what "file.py:name" names. It is imported from the folder, and as part of its package if it has one."""
    file, _, attribute = reference.rpartition(":")
    path = PurePosixPath(file).with_suffix("")
    os.chdir(folder)
    sys.path[:0] = [str(folder), str(folder / path.parent)]
    sys.dont_write_bytecode = True  # A stale .pyc could run other code than the frozen source.
    in_package = all(part.isidentifier() for part in path.parts)
    try:
        module = import_module(".".join(path.parts) if in_package else path.name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{file}: importing it raised {describe(error).rstrip('.')}. Fix the file.") from None
    if not (folder / file).samefile(getattr(module, "__file__", None) or folder):
        raise InputError(f"{file}: Python has another module of that name. Rename the file.")
    setattr(module, STUDY_CODE, True)
    callables = {name: value for name, value in vars(module).items() if callable(value)}
    if attribute not in callables:
        raise InputError(f'{file}: there is no "{attribute}". {suggest(attribute, callables)}')
    return callables[attribute]
