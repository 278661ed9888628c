"""A study's files. Whatever is read through here is frozen with the study."""

import re
import sys
import threading
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from equipoise.errors import STUDY_CODE, InputError, describe, suggest
from equipoise.io import git
from equipoise.io.files import LARGE_BYTES, MAX_FILE_BYTES, decode, parse_json, read_bytes, sha256, write_whole
from equipoise.io.home import home
from equipoise.io.tables import Table, read_table

_IMPORTING = threading.RLock()


class _Files(UserDict[str, Any]):
    """Each file's bytes. An entry may be a function that fetches them."""

    def __getitem__(self, name: str) -> bytes:
        held = self.data[name]
        return held if isinstance(held, bytes) else bytes(held())


class Materials:
    """A study's files, read from its folder or from a run's frozen copies."""

    def __init__(self, folder: Path, frozen: Mapping[str, bytes] | None = None) -> None:
        self.folder = folder
        self.files = _Files()
        """The files that have been read, by name."""
        self.downloads = 0
        self.item_table: Table | None = None
        """A large table of items is held, so that verifying the run need not read a second copy into memory."""
        self._frozen = frozen
        self._modules: dict[str, ModuleType] = {}

    def content(self, name: str, pinned: str | None = None) -> bytes:
        """Return the bytes of a file, by its path from the study's folder, or of a URL `pinned` by its SHA-256."""
        if name not in self.files:
            if self._frozen is not None and name in self._frozen:
                content = self._frozen[name]
            elif name.startswith(git.SCHEME):
                content = git.read_committed(self.folder, name)
            elif name.startswith(("http://", "https://")):
                content = self._download(name, pinned)
            else:
                content = read_bytes(self.folder / name, name)
            if pinned and sha256(content) != pinned.lower():
                raise InputError(f"{name}: its SHA-256 is {sha256(content)}, not the one registered. Check the source.")
            self.files[name] = content
        return self.files[name]

    def has(self, name: str) -> bool:
        if self._frozen is not None:
            return name in self._frozen
        if name.startswith(git.SCHEME):
            return name in self.files or git.committed(self.folder, name) is not None
        return (self.folder / name).is_file()

    def let_go(self, digests: Mapping[str, str], fetch: Callable[[str], bytes]) -> None:
        """Free the memory of each large file that is stored under one of these digests. `fetch` gets it back."""
        for name, held in self.files.data.items():
            if isinstance(held, bytes) and len(held) > LARGE_BYTES and sha256(held) == digests.get(name):
                self.files[name] = partial(fetch, digests[name])

    def is_frozen(self, name: str) -> bool:
        """Return whether a run holds this file as it is, and so must go on reading it as it did."""
        return self._frozen is not None or sha256(self.content(name)) in self._locked

    @cached_property
    def _locked(self) -> set[str]:
        """The digests that appear in the locks of this folder's runs."""
        locks = self.folder.glob("runs/*/lock.json")
        return {digest.decode() for lock in locks for digest in re.findall(rb"[0-9a-f]{64}", read_bytes(lock))}

    def last_locked(self, pattern: str) -> str | None:
        """Return the pattern's group in the newest lock that has a file of that name, or None."""
        locks = self.folder.glob("runs/*/lock.json") if self._frozen is None else ()
        for lock in sorted(locks, key=lambda lock: lock.stat().st_mtime, reverse=True):
            if match := re.search(f'"{pattern}"', read_bytes(lock).decode(errors="replace")):
                return match[1]
        return None

    def text(self, name: str) -> str:
        """Return the decoded text of one of the study's files."""
        return decode(self.content(name), name, frozen=self.is_frozen(name))

    def json(self, name: str) -> Any:
        """Return the parsed JSON of one of the study's files."""
        return parse_json(self.text(name), name)

    def table(self, name: str, *columns: str) -> Table:
        """Return a file as a table, which must have the given columns."""
        table = read_table(self.content(name), name, expect=columns, frozen=self.is_frozen(name))
        table.require(*columns)
        return table

    def glob(self, pattern: str) -> Sequence[str]:
        """Return the names of the files that match, in order."""
        if self._frozen is not None:
            wanted = PurePosixPath(pattern).parts
            return sorted(name for name in self._frozen if path_matches(PurePosixPath(name).parts, wanted))
        root = Path(Path(pattern).anchor) if Path(pattern).is_absolute() else self.folder
        paths = [path for path in root.glob(pattern.removeprefix(Path(pattern).anchor)) if path.is_file()]
        return sorted((path if root != self.folder else path.relative_to(root)).as_posix() for path in paths)

    def code(self, reference: str) -> Any:
        """Return the object that "file.py:name" names. Files of the study that it imports are frozen too."""
        file, _, attribute = reference.rpartition(":")
        if not file.endswith(".py"):
            raise InputError(f'"{reference}" does not name code. Write it as "my_file.py:name".')
        if file not in self._modules:
            self._modules[file] = self._import(file)
        names = vars(self._modules[file])
        if attribute not in names:
            public = [name for name, value in names.items() if callable(value)]
            raise InputError(f'{file}: there is no "{attribute}". {suggest(attribute, public)}')
        return names[attribute]

    def _import(self, file: str) -> ModuleType:
        source = self.text(file)
        module = ModuleType(f"equipoise_study_{sha256(f'{self.folder}/{file}')[:12]}")
        module.__file__ = str(self.folder / file)
        setattr(module, STUDY_CODE, True)
        with _IMPORTING:
            known, writes = set(sys.modules), sys.dont_write_bytecode
            sys.modules[module.__name__] = module
            sys.path.append(str(self.folder))
            sys.dont_write_bytecode = True  # A stale .pyc could run other code than the frozen source.
            try:
                exec(compile(source, module.__file__, "exec"), vars(module))
            except Exception as error:
                raise InputError(f"{file}: importing it raised {describe(error)}. Fix the file.") from None
            finally:
                sys.path.remove(str(self.folder))
                sys.dont_write_bytecode = writes
                self._freeze_imports(set(sys.modules) - known - {module.__name__})
        return module

    def _freeze_imports(self, names: set[str]) -> None:
        for name in names:
            path = Path(getattr(sys.modules[name], "__file__", None) or "")
            if path.is_relative_to(self.folder) and "site-packages" not in path.relative_to(self.folder).parts:
                self.content(path.relative_to(self.folder).as_posix())
                del sys.modules[name]  # Another study may have a file of the same name.

    def _download(self, url: str, pinned: str | None) -> bytes:
        import httpx

        from equipoise.io.network import proxy_for, trusted_certificates

        if not pinned:
            raise InputError(f'{url}: a URL must be pinned. Add sha256 = "..." with the hash of the file.')
        cached = home("downloads") / pinned.lower()
        if cached.exists():
            return read_bytes(cached)
        self.downloads += 1
        content = bytearray()
        try:
            way = httpx.HTTPTransport(verify=trusted_certificates(), proxy=proxy_for(url))
            with (
                httpx.Client(transport=way, timeout=60) as web,
                web.stream("GET", url, follow_redirects=True) as response,
            ):
                for chunk in response.raise_for_status().iter_bytes():
                    content += chunk
                    if len(content) > MAX_FILE_BYTES:
                        raise InputError(f"{url}: the file is over the limit of 2 GiB. Use a sample of it.")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{url}: the download failed ({cause}). Check the address, or use a copy.") from None
        if sha256(bytes(content)) == pinned.lower():
            write_whole(cached, bytes(content))
        return bytes(content)


def path_matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether a path matches as it would for `Path.glob`, which cannot see files that are not on a disk."""
    if not (parts and pattern):
        return not (parts or pattern)
    if pattern[0] == "**":
        return path_matches(parts, pattern[1:]) or path_matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and path_matches(parts[1:], pattern[1:])
