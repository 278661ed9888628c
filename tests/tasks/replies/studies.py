"""A study whose readers are a file seat, and ways to answer its sheet. No person gave these replies."""

import csv
import io

from equipoise.io.tables import read_table

STUDY = """
name = "readers"
seed = 3
{top}
[items]
path = "items.csv"
cluster = "passage"
[prompt]
user = "{{{{ question }}}}{{{{ hint }}}}"
{prompt}
[arms.plain]
hint = ""
{plain}
[arms.hinted]
hint = " Look closely."
{hinted}
[score]
{score}
[seats.readers]
api = "file"
path = "{path}"
{seat}
[[contrasts]]
name = "hint"
treatment = "hinted"
control = "plain"
{more}
"""
AWKWARD = ["007", "=1+1", "1/2", "12345678901234567890", "3.10", "TRUE", "-5 °C", "März 3"]
"""Texts that a spreadsheet would change, if it were let."""


def write_study(folder, path="replies.csv", *, items=8, per_passage=1, texts=None, **parts):
    """Each item's right answer is "yes", or with `texts`, its own question."""
    folder.mkdir(parents=True, exist_ok=True)
    blanks = dict.fromkeys(["top", "prompt", "plain", "hinted", "seat", "more"], "")
    blanks["score"] = 'kind = "exact"\ntarget = "answer"'
    (folder / "study.toml").write_text(STUDY.format(path=path, **blanks | parts))
    pairs = [(text, text) for text in texts] if texts else [(f"Question {n}?", "yes") for n in range(items)]
    rows = [(f"q{n}", f"p{n // per_passage}", *pair) for n, pair in enumerate(pairs)]
    write_csv(
        folder / "items.csv", [dict(zip(("id", "passage", "question", "answer"), row, strict=True)) for row in rows]
    )
    return folder


def write_csv(path, rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    path.write_text(text.getvalue(), newline="")


def rows_of(path):
    return read_table(path.read_bytes(), path.name).rows


def fill(path, answer):
    write_csv(path, [row | {"reply": answer(row)} for row in rows_of(path)])


def records(items=8, **more):
    """The hinted arm is always right, and the plain arm on the first two items alone."""
    return [
        {"item": f"q{n}", "arm": arm, "reply": "yes" if arm == "hinted" or n < 2 else "no"}
        | {name: value(arm) for name, value in more.items()}
        for n in range(items)
        for arm in ("plain", "hinted")
    ]
