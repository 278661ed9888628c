"""How soon `view` shows a large run in a real browser, and how soon it answers a search or a filter.

`python -m benchmarks.view FOLDER` keeps the simulated run in that folder, and uses it again the next time.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
from playwright.sync_api import Page

from benchmarks.harness import EQUIPOISE, provider, report, write_study
from equipoise.design.loading import load_study
from equipoise.flows.protocol import Steps, run_study
from equipoise.tasks.dispatch.control import Control
from tests.servers import chromium

UNITS = 200_000
SEARCHES = ("Is 87654 a number?", "number", "numb", "little 4321 says", "absent")


def seconds_until(page: Page, action: Callable[[], object], selector: str) -> float:
    began = time.monotonic()
    action()
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector, timeout=300_000)
    return time.monotonic() - began


def measure(folder: Path) -> None:
    began, done = time.monotonic(), '#found[aria-busy="false"]'
    with subprocess.Popen([*EQUIPOISE, "view", folder], stdout=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().split()[1]
            print(f"| The command prints its link | {time.monotonic() - began:.1f} s | | |")
            with chromium() as browser:
                page = browser.new_page(bypass_csp=True)  # Playwright waits by evaluating text, which the page forbids.
                first = seconds_until(page, partial(page.goto, link), "#found article")
                report(f"The first page of {UNITS:,} units, with items", f"{first:.2f} s", "2 s", first <= 2)
                print(f"| All items are in the browser | {first + seconds_until(page, int, done):.1f} s | | |")
                assert page.inner_text("#count").startswith(f"{UNITS:,} units")
                actions = {f'A search for "{words}"': partial(page.fill, "#search", words) for words in SEARCHES}
                actions["Clearing the search"] = partial(page.fill, "#search", "")
                for name, choice in (("arm", "hinted"), ("outcome", "wrong")):
                    actions[f"A filter by {name}"] = partial(page.select_option, f"[name={name}]", choice)
                for work, action in actions.items():
                    seconds = seconds_until(page, action, done)
                    report(
                        work, f"{seconds:.2f} s for {page.inner_text('#count').split('.')[0]}", "0.5 s", seconds <= 0.5
                    )
            print(f"| The server's memory | {psutil.Process(process.pid).memory_info().rss / 1e6:.0f} MB | | |")
        finally:
            process.terminate()


def main(folder: Path) -> None:
    if not (folder / "runs/1/report.html").exists():
        with provider(folder.parent, 0) as url:
            study = load_study(write_study(folder, url, UNITS, item_bytes=200))
            asyncio.run(run_study(study, Steps(Control())))
    measure(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/large").absolute())
