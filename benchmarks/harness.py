"""What the benchmarks of dispatch share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median

import httpx
import psutil

from equipoise.flows.runtime.server import Server, lasting_server
from equipoise.processes.children import answers, child, free_port

HERE = Path(__file__).parent
EQUIPOISE = [str(Path(sys.executable).with_name("equipoise"))]
PEERS = {
    "lm_eval": ["lm-eval[api]==0.4.13"],
    "inspect": ["inspect-ai==0.3.298", "openai"],
    "readers": ["lm-eval==0.4.13", "math-verify==0.9.0"],
}
STUDY = """
name = "{name}"
[items]
path = "items.jsonl"
[prompt]
system = "{system}"
user = "{{{{ question }}}}{{{{ hint }}}}"
[arms.plain]
hint = ""
[arms.hinted]
hint = " Think."
[score]
target = "answer"
[seats.one]
base_url = "{url}/v1"
model = "simulated"
simulated = true
params = {{ max_tokens = 16 }}
price = {{ input = 1, output = 2 }}
[[contrasts]]
name = "hint"
treatment = "hinted"
control = "plain"
[dispatch]
{dispatch}
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    """The peak memory of the command and the processes that it starts, together."""
    span_s: float
    """The seconds from the first request to the last reply, by the provider's log."""
    throttled: int
    largest_megabytes: float
    """The peak memory of the largest process. A sum would count the pages that forks share once for each fork."""


@cache
def peer_python(name: str) -> Path:
    """Return the interpreter of a peer's own environment, which is installed on first use."""
    environment, uv = HERE.parent / ".tools" / name, os.environ.get("UV", "uv")
    if not environment.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    subprocess.run(
        [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", environment, *PEERS[name]], check=True
    )
    return environment / "bin" / "python"


@contextmanager
def laboratory() -> Iterator[tuple[Path, Server]]:
    """Yield a scratch folder with homes of its own, and a Prefect server that is already up."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(PREFECT_HOME=f"{scratch}/prefect", EQUIPOISE_HOME=f"{scratch}/equipoise")
        with lasting_server() as server:
            os.environ["PREFECT_API_URL"] = server.api
            yield Path(scratch), server


@contextmanager
def provider(scratch: Path, latency_s: float, limit: int = 0) -> Iterator[str]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-P", str(HERE / "provider.py"), str(port), str(latency_s), str(limit)]
    with child(command, log=scratch / "provider.log", ready=lambda: answers(f"{url}/count")):
        yield url


def write_items(folder: Path, count: int, item_bytes: int = 0) -> Path:
    folder.mkdir()
    with (folder / "items.jsonl").open("w") as file:
        for n in range(count):
            passage = (f"Passage {n} says little. " * (item_bytes // 20))[:item_bytes]
            print(json.dumps({"id": f"q{n}", "question": f"{passage}Is {n} a number?", "answer": "yes"}), file=file)
    return folder


def write_study(
    folder: Path, url: str, calls: int, dispatch: str = "concurrency = 64", prompt_bytes: int = 0, item_bytes: int = 0
) -> Path:
    """Write a study. `prompt_bytes` is the size of the shared system prompt, and `item_bytes` that of each item."""
    system = ("Answer yes or no. " * prompt_bytes)[:prompt_bytes]
    (write_items(folder, calls // 2, item_bytes) / "study.toml").write_text(
        STUDY.format(name=folder.name, url=url, system=system, dispatch=dispatch)
    )
    return folder


def measure(command: Sequence[str | Path], folder: Path, url: str, calls: int) -> Measured:
    """Time a whole command, and check by the provider's count that it made each call once."""
    began = time.monotonic()
    with (folder / "output.log").open("w") as log, ThreadPoolExecutor(1) as watcher:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        together = watcher.submit(_most_bytes, psutil.Process(process.pid))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
    counted = httpx.get(f"{url}/count").json()
    if status or counted["calls"] != calls:
        raise SystemExit(
            f"{command} gave {status} after {counted['calls']} calls:\n{(folder / 'output.log').read_text()[-2000:]}"
        )
    alone = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    megabytes = max(alone, together.result()) / 1e6
    return Measured(seconds, megabytes, counted["span_s"], counted["throttled"], alone / 1e6)


def peer(name: str, folder: Path, url: str, items: int, steps: int = 1) -> Measured:
    """Measure a peer tool in a new folder, as an agent if an item takes several steps."""
    command = [peer_python(name), "-P", HERE / "peers" / f"run_{name}{'_agent' if steps > 1 else ''}.py", url]
    return measure(command, write_items(folder, items), url, items * steps)


def middle(figures: Iterable[float]) -> tuple[float, str]:
    """Return the median, and its text with the range."""
    least, *_, most = ordered = sorted(figures)
    return median(ordered), f"{median(ordered):.1f} s ({least:.1f} to {most:.1f})"


def _most_bytes(process: psutil.Process) -> int:
    """Return the peak memory of a process and its children. It is sampled: the system keeps only each one's peak."""
    most = 0
    while process.is_running():
        with suppress(psutil.NoSuchProcess):
            most = max(most, sum(member.memory_info().rss for member in (process, *process.children(recursive=True))))
        time.sleep(0.5)
    return most


def report(work: str, figure: str, target: str, met: bool) -> None:
    print(f"| {work} | {figure} | {target} | {'met' if met else 'MISSED'} |", flush=True)
