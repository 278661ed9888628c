"""Whole commands against lm-eval's, from a small run to a large one, and the memory that long prompts take."""

from pathlib import Path

from benchmarks.harness import EQUIPOISE, laboratory, measure, middle, peer, provider, report, write_study

# The work, its calls, whether Prefect's server is up, and the most that it may take as a multiple of lm-eval's time.
ROWS = [
    ("100 calls, Prefect's server up", 100, True, 1.75),
    ("100 calls, no server", 100, False, 4),
    ("2,000 calls", 2_000, True, 1.15),
    ("20,000 calls", 20_000, True, 1),
]
PAIRS = 3


def main() -> None:
    with laboratory() as (scratch, _), provider(scratch, 0.05) as url:
        # Homes in which no server is known.
        homes = [f"{name}={scratch / 'alone' / name}" for name in ("PREFECT_HOME", "EQUIPOISE_HOME")]
        alone = ["env", "-u", "PREFECT_API_URL", *homes]

        def ours(folder: Path, calls: int, server: bool) -> float:
            command = [*([] if server else alone), *EQUIPOISE, "run", "."]
            return measure(command, write_study(folder, url, calls), url, calls).seconds

        ours(scratch / "warm", 200, server=True)
        first = ours(scratch / "first", 100, server=False)
        print(f"| 100 calls, no server and no database of Prefect's yet | {first:.1f} s | | |", flush=True)
        for row, (work, calls, server, most) in enumerate(ROWS):
            # The machine's speed drifts, so the two tools take turns.
            folders = [scratch / f"row-{row}-{pair}" for pair in range(PAIRS)]
            pairs = [(ours(folder, calls, server), peer("lm_eval", folder, url, calls).seconds) for folder in folders]
            (whole, shown), (other, other_shown) = map(middle, zip(*pairs, strict=True))
            figure = f"{shown} against {other_shown}: {whole / other:.2f} times"
            report(work, figure, f"{most} times", whole <= most * other)
        long = measure(
            [*EQUIPOISE, "run", "."], write_study(scratch / "long", url, 10_000, item_bytes=50_000), url, 10_000
        )
        report("10,000 distinct prompts of 50 kB", f"{long.megabytes:.0f} MB", "900 MB", long.megabytes <= 900)


if __name__ == "__main__":
    main()
