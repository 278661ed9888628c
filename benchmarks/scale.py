"""Large runs: how near they come to the provider's limit, how their time grows, and their memory."""

from benchmarks.harness import EQUIPOISE, Measured, laboratory, measure, provider, report, write_study

LATENCY_S, AT_ONCE = 0.05, 64


def main() -> None:
    with laboratory() as (scratch, _), provider(scratch, LATENCY_S) as url:

        def ours(name: str, calls: int, prompt_bytes: int = 4_000, item_bytes: int = 0) -> Measured:
            folder = write_study(scratch / name, url, calls, prompt_bytes=prompt_bytes, item_bytes=item_bytes)
            return measure([*EQUIPOISE, "run", "."], folder, url, calls)

        # The machine's speed drifts, so the smaller run stands before and after the large one.
        ours("warm", 200)
        before, large, after = ours("before", 20_000), ours("large", 200_000), ours("after", 20_000)
        long = ours("long", 10_000, prompt_bytes=0, item_bytes=50_000)

    span_s, limit_s = (before.span_s + after.span_s) / 2, 20_000 * LATENCY_S / AT_ONCE
    figure = f"{span_s:.1f} s, {limit_s / span_s:.0%} of the limit"
    report("20,000 calls, first request to last", figure, "80%", limit_s / span_s >= 0.8)
    growth = large.seconds / ((before.seconds + after.seconds) / 2)
    figure = f"{large.seconds:.0f} s, against {before.seconds:.1f} s and {after.seconds:.1f} s: {growth:.1f} times"
    report("200,000 calls against 20,000", figure, "10 times", growth <= 10)
    report("Memory for 200,000 calls", f"{large.megabytes:.0f} MB", "400 MB", large.megabytes < 400)
    report("Memory for 10,000 distinct prompts of 50 kB", f"{long.megabytes:.0f} MB", "900 MB", long.megabytes <= 900)


if __name__ == "__main__":
    main()
