"""Runs a model's Python code under bubblewrap: no network, none of the user's files, and limits on what it may use."""

import errno
import json
import os
import platform
import secrets
import shutil
import signal
import struct
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal, NamedTuple

from equipoise.errors import CheckFailed

OUTPUT_BYTES, SCRATCH_BYTES = 10_000_000, 64_000_000
CLOCK_FOR_EACH_CPU_S = 3
"""The limit is on processor time, so that a busy machine fails no right answer. This bounds code that only waits."""
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache")
_RUNNER = Path(__file__).with_name("sandbox_runner.py")
Ending = Literal["passed", "failed", "out_of_time", "out_of_memory", "too_much_output", "crashed"]


class Execution(NamedTuple):
    """How a run of the tests ended."""

    ending: Ending
    error: str = ""


class _SystemCalls(NamedTuple):
    """One processor's numbers for the system calls that the sandbox filters."""

    architecture: int
    clone: int
    refused: tuple[int, ...]


# Refused: fork and vfork where they exist; shmget, semget, msgget and memfd_create, whose memory no limit counts;
# add_key, request_key and keyctl, which reach the user's keyring; and unshare.
_PROCESSORS = {
    "x86_64": _SystemCalls(0xC000003E, 56, (57, 58, 29, 64, 68, 319, 248, 249, 250, 272)),
    "aarch64": _SystemCalls(0xC00000B7, 220, (194, 190, 186, 279, 217, 218, 219, 97)),
}
_IO_URING_SETUP, _CLONE3, _FIRST_X32_CALL, _CLONE_THREAD = 425, 435, 0x40000000, 0x10000


def run_tests(setup: str, code: str, tests: str, *, timeout_s: int, memory_mb: int) -> Execution:
    """Run the three sources in order, in one fresh process. Raise `CheckFailed` if no sandbox starts."""
    command, proof = _bubblewrap(), secrets.token_hex(16)
    limits = {"CPU": timeout_s, "AS": memory_mb * 2**20, "FSIZE": OUTPUT_BYTES, "NOFILE": 64, "CORE": 0}
    order = {"sources": [setup, code, tests], "proof": proof, "packages": _package_folders(), "limits": limits}
    with ExitStack() as stack:
        stdin, rules, output = (
            stack.enter_context(_file_of(content)) for content in (json.dumps(order).encode(), _seccomp_filter(), b"")
        )
        reading, writing = os.pipe()
        report = stack.enter_context(os.fdopen(reading, "rb", buffering=0))
        stack.callback(os.close, writing)
        os.set_blocking(reading, False)
        command += ["--seccomp", str(rules.fileno()), _interpreter(), "-SBP", "/runner.py", str(writing)]
        try:
            status = subprocess.run(
                command,
                stdin=stdin,
                stdout=output,
                stderr=output,
                pass_fds=[rules.fileno(), writing],
                env=_environment(),
                start_new_session=True,  # Ctrl-C must not turn a right answer into a crash.
                timeout=CLOCK_FOR_EACH_CPU_S * timeout_s,
            ).returncode
        except subprocess.TimeoutExpired:
            status = 128 + signal.SIGXCPU
        started, _, said = (report.read(4096) or b"").decode(errors="replace").partition("\n")
        if started != "started":
            output.seek(0)
            raise CheckFailed(
                f"the sandbox did not start ({output.read(300).decode(errors='replace').strip() or status}). It needs "
                "user namespaces. On Ubuntu, run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0. In "
                "Docker, add: --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
            )
    return _execution(status, said, proof)


def _execution(status: int, said: str, proof: str) -> Execution:
    """Return how the tests ended. The code can exit with any status, so only the proof shows that they passed."""
    if said == proof:
        return Execution("passed")
    if status == 128 + signal.SIGXCPU:
        return Execution("out_of_time")
    if status == 128 + signal.SIGXFSZ:
        return Execution("too_much_output")
    if said.startswith("MemoryError"):
        return Execution("out_of_memory")
    return Execution("failed", said[:300]) if said else Execution("crashed", f"it ended with the status {status}")


def _bubblewrap() -> list[str]:
    """Return the start of the command. The sandbox sees the interpreter, its libraries and an empty /tmp."""
    if sys.platform != "linux" or platform.machine() not in _PROCESSORS:
        raise CheckFailed("the sandbox needs Linux on x86-64 or Arm64. Run the study on such a machine.")
    program = shutil.which("bwrap") or shutil.which("bwrap", path=Path(sys.prefix, "bin"))
    if program is None:
        raise CheckFailed(
            "the sandbox needs bubblewrap, and there is no bwrap on PATH. Install it, as with: "
            "sudo apt-get install bubblewrap, or: conda install -c conda-forge bubblewrap"
        )
    command = [program, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--dev", "/dev"]
    command += ["--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"]
    own = _interpreter(), f"{sys.base_prefix}/lib", sysconfig.get_path("stdlib"), *_package_folders()
    for path in dict.fromkeys((*_SYSTEM_LIBRARIES, *own)):
        command += ["--ro-bind-try", path, path]
    return [*command, "--ro-bind", str(_RUNNER), "/runner.py", "--remount-ro", "/dev", "--remount-ro", "/"]


def _interpreter() -> str:
    """Return the real path of the Python that the sandbox runs."""
    return os.path.realpath(sys.executable)


def _package_folders() -> list[str]:
    return sorted({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})


def _environment() -> dict[str, str]:
    """Return the environment variables of the sandboxed process."""
    one_thread = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MALLOC_ARENA_MAX"), "1")
    python = {"PYTHONHOME": sys.base_prefix, "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
    return {"HOME": "/tmp", "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib", **python, **one_thread}


def _file_of(content: bytes) -> IO[bytes]:
    """Return a temporary file that holds these bytes, ready to be read."""
    file = TemporaryFile(buffering=0)  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def _seccomp_filter() -> bytes:
    """Return the BPF program that allows threads and no other process, so that one process's limits bound the whole.

    A limit on the number of processes would not do, since Linux exempts root from it.
    """
    calls = _PROCESSORS[platform.machine()]
    load, if_equal, if_at_least, if_bit_set, give = 0x20, 0x15, 0x35, 0x45, 0x06
    number_at, architecture_at, first_argument_at = 0, 4, 16
    allow, refuse, unknown = (
        (give, 0, 0, code) for code in (0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS)
    )
    # Each step is an operation, the steps to skip if it holds, those to skip if not, and its operand.
    steps = [(load, 0, 0, architecture_at), (if_equal, 1, 0, calls.architecture), refuse]
    steps += [(load, 0, 0, number_at), (if_at_least, 0, 1, _FIRST_X32_CALL), refuse]
    steps += [(if_equal, 0, 1, _CLONE3), unknown]  # Its flags cannot be read here, so libc must fall back on clone.
    for number in (*calls.refused, _IO_URING_SETUP):
        steps += [(if_equal, 0, 1, number), refuse]
    steps += [(if_equal, 0, 3, calls.clone), (load, 0, 0, first_argument_at), (if_bit_set, 1, 0, _CLONE_THREAD), refuse]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, allow))
