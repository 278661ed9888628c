"""Reads a file as git holds it at some revision. A study's materials name one as `git://REVISION:PATH`."""

import os
import subprocess
from pathlib import Path

from equipoise.errors import InputError

SCHEME = "git://"


def material_name(file: str, revision: str | None) -> str:
    """Return the name under which a file is frozen. With no revision, it is the file on disk."""
    return file if revision is None else f"{SCHEME}{revision}:{file}"


def committed(folder: Path, name: str) -> bytes | None:
    """Return the bytes of a material that git holds, or None if its revision has no such file."""
    revision, _, file = name.removeprefix(SCHEME).partition(":")
    asked = f"{revision}^{{tree}}\n{revision}:./{os.path.relpath(folder / file, folder)}\n"
    try:
        # The names go in on standard input, where none can be taken for an option.
        words = ["git", "cat-file", "--batch=%(objecttype) %(objectsize)", "--follow-symlinks"]
        done = subprocess.run(words, cwd=folder, input=asked.encode(), capture_output=True, check=False)
    except OSError as error:
        raise InputError(f"{file}: git could not be started ({error.strerror}). Install it.") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
        raise InputError(f"{file}: git cannot read it ({cause}). Keep the study and the file in one git repository.")
    head, _, rest = done.stdout.partition(b"\n")
    if not head.startswith(b"tree ") or not head[5:].isdigit():
        raise InputError(
            f'{file}: git has no revision "{revision}" here. Check its name, or fetch it. '
            "In GitHub Actions, give the checkout fetch-depth: 0."
        )
    head, _, content = rest[int(head[5:]) + 1 :].partition(b"\n")
    return content[:-1] if head.startswith(b"blob ") and content else None


def read_committed(folder: Path, name: str) -> bytes:
    """Return the bytes of a material that git must hold."""
    content = committed(folder, name)
    if content is None:
        revision, _, file = name.removeprefix(SCHEME).partition(":")
        raise InputError(f"{file}: {revision} has no such file. Give its path from the study's folder, or commit it.")
    return content
