"""Large runs against one loopback provider: how near its limit they come, how they scale, and Inspect AI's time."""

import time
from pathlib import Path

from benchmarks.harness import EQUIPOISE, Measured, laboratory, measure, middle, peer, provider, report, write_study
from tests.servers import chromium


def opening_times(path: Path) -> tuple[float, float]:
    with chromium() as browser:
        page, began = browser.new_page(), time.monotonic()
        page.goto(path.as_uri())
        page.locator("#found article").first.wait_for()
        opened = time.monotonic() - began
        page.get_by_text("200,000 units in 100,000 items").wait_for()
        return opened, time.monotonic() - began


def main() -> None:
    with laboratory() as (scratch, _), provider(scratch, 0.05) as url:

        def ours(name: str, calls: int, prompt_bytes: int = 0) -> Measured:
            folder = write_study(scratch / name, url, calls, prompt_bytes=prompt_bytes)
            return measure([*EQUIPOISE, "run", "."], folder, url, calls)

        # The machine's speed drifts, so the base runs stand before, between and after the long ones.
        ours("warm", 200)
        bases = [ours("before", 20_000)]
        small, inspect = ours("small", 5_000), peer("inspect", scratch, url, 5_000)
        bases.append(ours("between", 20_000))
        large = ours("large", 200_000, 4_000)
        bases.append(ours("after", 20_000))
        page = scratch / "large/runs/1/report.html"
        size, (opened, searched) = page.stat().st_size / 1e6, opening_times(page)

    (span, shown), limit = middle(base.span_s for base in bases), 20_000 * 0.05 / 64
    figure = f"{shown}, {limit / span:.0%} of the limit"
    report("20,000 calls, first request to last", figure, "80%; aim 95%", limit / span >= 0.8)
    whole, _ = middle(base.seconds for base in bases)
    ratio = inspect.seconds / small.seconds
    figure = f"{small.seconds:.1f} s against {inspect.seconds:.1f} s: {ratio:.1f} times as fast"
    report("5,000 calls, against Inspect AI", figure, "8 times", ratio >= 8)
    figure = f"{large.seconds:.0f} s, {large.seconds / whole:.1f} times; {large.megabytes:.0f} MB"
    met = large.seconds <= 11 * whole and large.megabytes < 600
    report("200,000 calls with 4 kB prompts", figure, "11 times; 600 MB", met)
    figure = f"{size:.1f} MB; its first items show in {opened:.1f} s, and all are counted in {searched:.1f} s"
    report("Its report, in Chromium", figure, "opens in 3 s", opened < 3)


if __name__ == "__main__":
    main()
