"""Keeps `runs/latest`, a link to the folder of a study's newest run."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

LATEST = "latest"


def link_latest(run_folder: Path) -> None:
    """Point the link at this run. A read-only folder, or a file system that has no links, goes without."""
    link, fresh = run_folder.with_name(LATEST), run_folder.with_name(f".{LATEST}.{os.getpid()}")
    with suppress(OSError):
        if _is_copy_of_a_run(link):
            shutil.rmtree(link)
        fresh.symlink_to(run_folder.name, target_is_directory=True)
        fresh.replace(link)
    with suppress(OSError):
        fresh.unlink()


def _is_copy_of_a_run(link: Path) -> bool:
    """Return whether a tool that follows links, such as zip, has put a copy of a run in the link's place."""
    if link.is_symlink() or not (link / "lock.json").is_file():
        return False
    locks = [lock.read_bytes() for lock in link.parent.glob("*/lock.json")]
    return locks.count((link / "lock.json").read_bytes()) > 1
