"""The bill for one decision, four ways: whole runs against a simulated provider, at simulated prices."""

import os
import random
import re
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import mean, stdev

from benchmarks.harness import report
from tests.batch_provider import BatchProvider
from tests.provider import Call
from tests.support import run_plain, write_study

# Both sizes have 80% power for this effect: a gain of 0.05, with a fifth of the items changing.
FIXED_ITEMS, ITEMS_WITH_LOOKS, GAIN, LOSS = 658, 723, 0.125, 0.075
STUDIES = 20


def bill(folder: Path, seed: int, *, looks: bool, batch: bool) -> float:
    def answer(call: Call) -> str:
        luck = random.Random(f"{seed} {re.search(r'[0-9]+', call.text)[0]}").random()
        wrong = GAIN <= luck < GAIN + LOSS if "HINT" in call.text else luck < GAIN
        return "no" if wrong else "yes"

    with closing(BatchProvider()) as provider:
        provider.answer = answer
        write_study(
            folder,
            provider.url,
            items=ITEMS_WITH_LOOKS if looks else FIXED_ITEMS,
            seat="batch = true" * batch,
            dispatch="concurrency = 64\npoll_s = 0.01",
            more="[stopping]\nlooks = 5\nfutility = true" * looks,
        )
        results = run_plain(folder)
        assert results["verification"]["verified"] and bool(provider.batches) == batch != bool(provider.calls)
        return results["spend_usd"]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EQUIPOISE_HOME"] = f"{scratch}/home"
        plain = bill(Path(scratch, "plain"), 0, looks=False, batch=False)
        print(f"| Plain | ${plain:.4f} |")
        print(f"| In batches | {bill(Path(scratch, 'batch'), 0, looks=False, batch=True) / plain:.3f} of plain |")
        for name, batch in (("With looks", False), ("With both", True)):
            shares = [bill(Path(scratch, f"{name} {n}"), n, looks=True, batch=batch) / plain for n in range(STUDIES)]
            figure = f"{mean(shares):.3f} of plain, with a standard error of {stdev(shares) / STUDIES**0.5:.3f}"
            if batch:
                report(name, figure, "at most 0.45", mean(shares) <= 0.45)
            else:
                print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
