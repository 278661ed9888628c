"""Writes each generated page into docs/generated, or into the folder that is given. Then the editor's schema."""

import sys
from pathlib import Path

from equipoise.design.loading import BUILT_IN, study_schema
from equipoise.io.files import write_json
from scripts.references import commands, environment, python_api, results, study_keys

NOTICE = "<!-- Generated from the code by `make references`. Edit the docstrings, not this page. -->"
PAGES = {
    "study-keys.md": study_keys.page,
    "python.md": python_api.page,
    "results.md": results.page,
    "environment.md": environment.page,
    "commands.md": commands.page,
}

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "docs" / "generated"
for name, page in PAGES.items():
    title, *paragraphs = page()
    (folder / name).write_text("\n\n".join([title, NOTICE, *paragraphs]) + "\n", encoding="utf-8")
if not sys.argv[1:]:
    write_json(Path(__file__).parents[2] / "experiments" / "study.schema.json", study_schema(*BUILT_IN))
