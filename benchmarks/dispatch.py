"""Equipoise, lm-eval and Inspect AI against one loopback provider, in one run."""

from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks.harness import (
    EQUIPOISE,
    HERE,
    Measured,
    laboratory,
    measure,
    peer_python,
    provider,
    report,
    write_items,
    write_study,
)


def peer(name: str, folder: Path, url: str, calls: int) -> Measured:
    """A small run comes first, so that the peer's caches are warm."""
    command = [peer_python(name), "-P", HERE / "peers" / f"run_{name}.py", url]
    measure(command, write_items(folder / f"{name}-warm", 10), url, 10)
    return measure(command, write_items(folder / name, calls), url, calls)


def middle(figures: Iterable[float]) -> tuple[float, str]:
    """The median, and how it is printed with its range."""
    least, *_, most = ordered = sorted(figures)
    return median(ordered), f"{median(ordered):.1f} s ({least:.1f} to {most:.1f})"


def main() -> None:
    with laboratory() as (scratch, _), provider(scratch, 0.05) as url:
        pairs: list[tuple[Measured, Measured]] = []

        def ours(name: str, calls: int, prompt_bytes: int = 0) -> Measured:
            folder = write_study(scratch / name, url, calls, prompt_bytes=prompt_bytes)
            return measure([*EQUIPOISE, "run", "."], folder, url, calls)

        def take_a_pair() -> None:
            base = ours(name := f"base-{len(pairs)}", 20_000)
            pairs.append((base, peer("lm_eval", scratch / name, url, 20_000)))

        # The machine's speed drifts, so the pairs stand before, between and after the long runs.
        ours("warm", 200)
        take_a_pair()
        small, inspect = ours("small", 5_000), peer("inspect", scratch, url, 5_000)
        take_a_pair()
        large = ours("large", 200_000, 4_000)
        take_a_pair()
        size = (scratch / "large/runs/1/report.html").stat().st_size / 1e6

    (span, shown), limit = middle(base.span_s for base, _ in pairs), 20_000 * 0.05 / 64
    figure = f"{shown}, {limit / span:.0%} of the limit"
    report("20,000 calls, first request to last", figure, "80%; aim 95%", limit / span >= 0.8)
    (whole, shown), (other, other_shown) = (middle(one.seconds for one in side) for side in zip(*pairs, strict=True))
    figure = f"{shown} against {other_shown}: {whole / other:.2f} times"
    report("The same, whole command, against lm-eval", figure, "1.2 times; aim under 1", whole <= 1.2 * other)
    ratio = inspect.seconds / small.seconds
    figure = f"{small.seconds:.1f} s against {inspect.seconds:.1f} s: {ratio:.1f} times as fast"
    report("5,000 calls, against Inspect AI", figure, "8 times", ratio >= 8)
    figure = f"{large.seconds:.0f} s, {large.seconds / whole:.1f} times; {large.megabytes:.0f} MB"
    met = large.seconds <= 11 * whole and large.megabytes < 600
    report("200,000 calls with 4 kB prompts", figure, "11 times; 600 MB", met)
    report("Its report", f"{size:.1f} MB", "10 MB", size < 10)


if __name__ == "__main__":
    main()
