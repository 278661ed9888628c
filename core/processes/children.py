"""Processes that Equipoise starts, and that end when it does, even by `kill -9`."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


class ChildFailed(Exception):
    """The server did not come up. The message is the end of its log."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def answers(url: str) -> bool:
    """Return whether a server of ours is up. No proxy is asked."""
    from http.client import HTTPException
    from urllib.request import ProxyHandler, build_opener

    try:
        with build_opener(ProxyHandler({})).open(url, timeout=2):
            return True
    except (OSError, HTTPException):
        return False


def start_kept(
    command: Sequence[str],
    *,
    env: Mapping[str, str | None] | None,
    grace_s: float,
    output: int,
    pass_fds: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    """Start a command under a keeper process, and return the keeper.

    `env` is laid over this process's environment, and None there takes a variable out. When the command is ended, it
    has `grace_s` between SIGTERM and SIGKILL.
    """
    return subprocess.Popen(
        [sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py"), str(grace_s), *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        pass_fds=pass_fds,
        env={name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None},
        start_new_session=True,  # Ctrl-C must not reach it while calls are still landing.
    )


def end_kept(keeper: "subprocess.Popen[bytes]") -> None:
    """End a keeper's command and all that the command has started, and wait for that."""
    assert keeper.stdin
    with suppress(BrokenPipeError), keeper.stdin:
        keeper.stdin.write(b".")  # A fork of this process would hold the pipe open, so closing it is not enough.
    keeper.wait()


@contextmanager
def child(
    command: Sequence[str],
    *,
    log: Path,
    ready: Callable[[], bool],
    env: Mapping[str, str | None] | None = None,
    timeout_s: float = 300,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Keep a command running for the length of the block, which starts once `ready` says so. Yield its keeper."""
    with log.open("wb") as output:
        keeper = start_kept(command, env=env, grace_s=10, output=output.fileno())
    try:
        deadline = time.monotonic() + timeout_s
        while not ready():
            if keeper.poll() is not None or time.monotonic() > deadline:
                raise ChildFailed("\n".join(log.read_text(errors="replace").splitlines()[-5:]))
            time.sleep(0.1)
        yield keeper
    finally:
        end_kept(keeper)
