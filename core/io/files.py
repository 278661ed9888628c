"""Reading text and JSON as people save them, and writing files whole or not at all."""

import errno
import hashlib
import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from equipoise.errors import InputError

MAX_FILE_BYTES = 2 * 1024**3
LARGE_BYTES = 16_000_000
"""A file above this size is worth some trouble, to keep copies of it out of memory."""
MAX_NESTING = 100


def read_bytes(path: Path, name: str | None = None) -> bytes:
    name = name or str(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{name}: this is not a file. Give the path of a file.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{name}: the file is over the limit of 2 GiB. Use a sample of it.")
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file. Check the path.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot be read ({error}). Check the path and its permissions.") from None


def decode(content: bytes, name: str, *, frozen: bool = False) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, with every line end as a line feed.

    No bytes can say which code page they are in, so others are refused, unless a run has `frozen` the file.
    """
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        if not frozen:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{name}, line {line}: this is not text in UTF-8 or UTF-16, and may be in an encoding such as "
                'Windows-1252. Save it as UTF-8, which Excel calls "CSV UTF-8".'
            ) from None
        text = content.decode("cp1252", "replace")  # As the release that froze it read it.
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def parse_json(text: str, place: str, *, numbers_as_typed: bool = False) -> Any:
    """Parse one JSON value. With `numbers_as_typed`, a number such as 1.10 prints as it was written."""
    try:
        value = json.loads(text, parse_float=TypedFloat if numbers_as_typed else None)
    except RecursionError:
        raise InputError(f"{place}: nested over {MAX_NESTING} levels deep. Flatten it.") from None
    except ValueError as error:
        raise InputError(f"{place}: this is not valid JSON ({error}). Fix it there.") from None
    if text.count("[") + text.count("{") > MAX_NESTING:
        check_nesting(value, place)
    return value


def check_nesting(value: object, place: str) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        holders = [part.values() if isinstance(part, dict) else part for part in level if isinstance(part, dict | list)]
        if not holders:
            return
        level = [inner for holder in holders for inner in holder]
    raise InputError(f"{place}: nested over {MAX_NESTING} levels deep. Flatten it.")


class TypedFloat(float):
    """A number that keeps its spelling."""

    __slots__ = ("spelling",)
    spelling: str

    def __new__(cls, spelling: str) -> "TypedFloat":
        number = super().__new__(cls, spelling)
        number.spelling = str(spelling)
        return number

    def __str__(self) -> str:
        return self.spelling


# ASCII alone, so that lone surrogates and NUL survive any database.
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def sha256(content: bytes | str) -> str:
    return hashlib.sha256(content.encode("utf-8", "surrogatepass") if isinstance(content, str) else content).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def now() -> str:
    """Return the current time in UTC as ISO text, to the second."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def write_whole(path: Path, content: bytes | str) -> None:
    """Write through a temporary file, so that a crash or a full disk leaves no half."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        raise InputError(f"{path}: {error.strerror}. Use a folder that you can write to.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_json(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value, indent=1, allow_nan=False) + "\n")
