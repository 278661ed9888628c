"""How often each reader agrees with the published reading of real replies, and how its time grows with length."""

import json
import subprocess
import time
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from benchmarks.harness import HERE, peer_python, report
from equipoise.scoring.reading.choices import read_choice
from equipoise.scoring.reading.grades import read_grade
from equipoise.scoring.reading.numbers import read_number

REPLIES = HERE.parent.parent / "shared" / "data" / "replies"
SETS = (
    ("mathvista_bard", "number", 0.95),
    ("mathvista_bard", "choice", 0.95),
    ("zeroeval", "number", 0.998),
    ("mtbench_judge", "judge", 1),
)
REPEATED = ("1 ", "1,", "A\n", "**1** ", '{"a":', "[1", "\\boxed{", "Answer: ", "Score: 1\n", "so 1 = 2. ", "one ", "$")


def reading(row: dict[str, Any]) -> Any:
    if row["kind"] == "choice":
        answer = read_choice(row["reply"], row["choices"])
    else:
        answer = read_number(row["reply"]) if row["kind"] == "number" else read_grade(row["reply"], *row["range"])
    return answer and answer.value


def agrees(row: dict[str, Any]) -> bool:
    return bool(reading(row) == (row["reading"] if row["kind"] == "choice" else Fraction(row["reading"])))


def rows_of(name: str, kind: str) -> dict[int, dict[str, Any]]:
    """Return a file's cases of one kind, by line number."""
    lines = (REPLIES / f"{name}.jsonl").read_text().splitlines()
    return {line: row for line, row in enumerate(map(json.loads, lines), 1) if row["kind"] == kind}


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def compare(name: str, kind: str, target: float) -> None:
    rows = rows_of(name, kind)
    command = [peer_python("readers"), "-P", HERE / "peers" / "read_answers.py"]
    peers = subprocess.run(command, input=json.dumps(list(rows.values())), text=True, capture_output=True, check=True)
    missed = [line for line, row in rows.items() if not agrees(row)]
    ours = [len(rows) - len(missed), seconds(lambda: list(map(reading, rows.values())))]
    figures = "; ".join(
        f"{reader} {right / len(rows):.1%} ({right}), {1000 * took / len(rows):.2f} ms a reply"
        for reader, (right, took) in ({"Equipoise": ours} | json.loads(peers.stdout)).items()
    )
    report(f"{name}: {len(rows)} of kind {kind}", figures, f"{target:.1%}", ours[0] >= target * len(rows))
    for line in missed:
        print(f"    line {line}: read {reading(rows[line])}, published {rows[line]['reading']}")


def growth() -> None:
    readers = (read_number, partial(read_choice, options="ABCD"), partial(read_grade, low=0, high=1))
    short, long = (
        max(seconds(partial(read, piece * (size // len(piece)))) for read in readers for piece in REPEATED)
        for size in (10_000, 100_000)
    )
    figure = f"{short:.2f} s at 10,000 characters and {long:.2f} s at 100,000"
    report("The slowest reply that repeats itself", figure, "under 20 times as long", long < 20 * short)


if __name__ == "__main__":
    for reply_set in SETS if REPLIES.exists() else ():
        compare(*reply_set)
    if not REPLIES.exists():
        print("../shared/data/replies is absent, so agreement is not measured.")
    growth()
