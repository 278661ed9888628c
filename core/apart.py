"""Runs users' code in child processes, where a hang or a crash costs one call and no more.

Run as a module, this file is the child.
"""

import copyreg
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from queue import Empty, LifoQueue, SimpleQueue
from time import monotonic
from types import MappingProxyType
from typing import Any

from equipoise.errors import EquipoiseError, InputError, describe

LOADING_S = 600
Load = Callable[[], Callable[..., Any]]
"""Called once in the child, to give the function. It must be picklable."""

copyreg.pickle(MappingProxyType, lambda mapping: (dict, (dict(mapping),)))  # type: ignore[arg-type, return-value]


class ChildError(Exception):
    """The user's code raised, hung, or ended its process."""

    def __init__(self, what: str, began: float) -> None:
        super().__init__(what)
        self.seconds = monotonic() - began


class Child:
    """One function in a process of its own, which is started again after a hang or a crash. Calls take turns."""

    def __init__(self, name: str, load: Load, timeout_s: float, env: Mapping[str, str | None] | None = None) -> None:
        self.timeout_s = timeout_s
        self._name, self._load, self._env, self._turn = name, load, env or {}, threading.Lock()
        self._loaded = False
        self._start()

    def __call__(self, *arguments: Any) -> Any:
        """Raises `InputError` if the function cannot be loaded, and `ChildError` if this call fails."""
        with self._turn:
            if self._process.poll() is not None:
                self._start()
            if not self._loaded:
                try:
                    self._ask((sys.path,), LOADING_S)
                    self._ask((self._load,), LOADING_S)
                except ChildError as error:
                    self.end()
                    raise InputError(str(error)) from None
                self._loaded = True
            return self._ask(arguments, self.timeout_s)

    def end(self) -> None:
        self._end()

    def _start(self) -> None:
        self._line, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "equipoise.apart", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # What the code prints must not spoil our own JSON.
                env={name: value for name, value in {**os.environ, **self._env}.items() if value is not None},
                start_new_session=True,  # Ctrl-C must not make a failure of the call in hand.
            )
        self._loaded, self._end = False, weakref.finalize(self, _end, self._process)

    def _ask(self, arguments: tuple[Any, ...], timeout_s: float) -> Any:
        began = monotonic()
        try:
            self._line.send((timeout_s, arguments))
            if not self._line.poll(timeout_s):
                self.end()
                raise ChildError(f"{self._name} gave no answer in {timeout_s:g} s", began)
            value, fault = self._line.recv()
        except (OSError, EOFError):
            self.end()
            raise ChildError(f"{self._name} ended its process", began) from None
        if fault:
            raise ChildError(fault if not self._loaded else f"{self._name} raised {fault}", began)
        return value


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # With whatever the user's code has started.
    process.wait()


class Pool:
    """Up to `most` children that do the same work. A call waits `patience_s` for a free one before another starts."""

    def __init__(self, start: Callable[[], Child], most: int, patience_s: float = 0) -> None:
        self._start, self._patience_s = start, patience_s
        self._threads = ThreadPoolExecutor(most)
        self._closed = False
        self._children = [start()]
        self._free: LifoQueue[Child] = LifoQueue()
        self._free.put(self._children[0])

    def submit(self, *arguments: Any) -> "Future[Any]":
        return self._threads.submit(self._call, arguments)

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.end()

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        try:
            child = self._free.get(timeout=self._patience_s)
        except Empty:
            self._children.append(child := self._start())
        try:
            return None if self._closed else child(*arguments)
        finally:
            self._free.put(child)


def _serve(line: Connection) -> None:
    asked: SimpleQueue[tuple[float, tuple[Any, ...]]] = SimpleQueue()
    nowhere = os.open(os.devnull, os.O_WRONLY)

    def listen() -> None:
        try:
            while True:
                asked.put(line.recv())
        finally:
            os._exit(0)  # The parent has gone, so end even if the user's code hangs.

    def answer(work: Callable[..., Any], *, send_value: bool = True) -> Any:
        timeout_s, arguments = asked.get()
        # A pattern that backtracks lets no other thread run. This timer needs none, and ends an orphan.
        faulthandler.dump_traceback_later(timeout_s + 5, exit=True, file=nowhere)
        value = None
        try:
            value = work(*arguments)
            line.send((value if send_value else None, None))
        except (Exception, SystemExit) as error:
            line.send((None, str(error) if isinstance(error, EquipoiseError) else describe(error)))
        faulthandler.cancel_dump_traceback_later()
        return value

    os.set_inheritable(line.fileno(), False)
    threading.Thread(target=listen, daemon=True).start()
    answer(lambda paths: sys.path.extend(path for path in paths if path not in sys.path))
    function = answer(lambda load: load(), send_value=False)
    while True:
        answer(function)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: None)  # A service's stop signals every process, and the call must end.
    _serve(Connection(int(sys.argv[1])))
