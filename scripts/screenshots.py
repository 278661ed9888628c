"""Takes the manual's screenshots. After `make demo` and `make test`: .venv/bin/python -m scripts.screenshots

The Prefect UI shows a simulated provider's replies, and the report is the demonstration's.
"""

import sys
import tempfile
from pathlib import Path

from tests import servers
from tests.provider import Provider
from tests.support import ROOT, final_state, write_study
from tests.ui import Walk, one_dead_call, sign_in

IMAGES = ROOT / "docs" / "images"


def main(report: Path) -> None:
    provider = Provider()
    provider.answer = one_dead_call
    with tempfile.TemporaryDirectory() as scratch, servers.chromium() as browser:
        page = browser.new_page(viewport={"width": 960, "height": 455})
        page.goto(report.resolve().as_uri())
        page.screenshot(path=IMAGES / "report.png")
        with servers.serving(Path(scratch), write_study(Path(scratch) / "trial", provider.url, 6)) as served:
            api, walk = served.api, Walk(sign_in(browser, served.link), served.api)
            walk.open_form()
            walk.page.screenshot(
                path=IMAGES / "form.png",
                mask=[walk.page.get_by_role("textbox", name="folder")],
                mask_color="#dde3e8",
            )
            run = walk.submit_form()
            final_state(api, run)
            walk.open_task_run(run, "answer · q3 · hinted · small · draw 1")
            walk.page.screenshot(path=IMAGES / "retry.png")
            walk.open_attrition(run)
            walk.page.screenshot(path=IMAGES / "attrition.png")
    provider.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "demo/runs/1/report.html")
