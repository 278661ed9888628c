"""The blind sheet on which people answer: who reads what, in which order, and as which kind of file."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import PurePosixPath

from equipoise.design.adapter import Stage
from equipoise.design.study import Study
from equipoise.tasks.replies.files import is_folder
from equipoise.tasks.replies.table import Asked
from equipoise.units.episode import Ask
from equipoise.units.messages import Message, Prompt, Reply
from equipoise.units.rows import Row, Unit

SheetRow = dict[str, str]
CELL_CHARACTERS = 16_000
"""Excel holds 32,767 units of UTF-16 in a cell, and a character can take two."""
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FIGURES = r"[\d\s.,:/%$€£()+-]*+"
# A formula, a truth value, or figures with at most one word, which may be a month in any language.
_NOT_KEPT_AS_TEXT = re.compile(
    rf"\s*[=+\-@]|(?:true|false|(?=.*\d){_FIGURES}[^\W\d]{{0,10}}{_FIGURES}(?:[ap]m)?)\Z", re.IGNORECASE
)


def turns_of(stage: Stage, row: Row, request: bytes) -> list[str]:
    """Return what a reader is shown in each of a unit's turns."""
    opening = [Message(said["role"], said["content"]) for said in json.loads(request)["messages"]]
    if stage.episodes is None:
        return [_shown(opening)]
    episode = stage.episodes.start(
        Unit(row.item, row.arm, row.seat, row.draw, row.variant, data=row.data, stratum=row.stratum)
    )
    turns, seen, reply = list[str](), 0, None
    with suppress(StopIteration):
        while True:
            wanted = episode.send(reply)
            prompt = wanted.prompt if isinstance(wanted, Ask) else wanted
            messages = prompt.messages if isinstance(prompt, Prompt) else opening
            turns.append(_shown(messages[seen:] or messages))
            seen, reply = len(messages) + 1, Reply("(your reply)")
    return turns


def _shown(messages: Sequence[Message]) -> str:
    """Return messages as one text for a reader, with the roles named only in a dialogue."""
    is_dialogue = any(message.role == "assistant" for message in messages)
    return "\n\n".join(f"{said.role.capitalize()}: " * is_dialogue + said.content for said in messages)


def reader_of(study: Study, seat: str, rows: Sequence[Row]) -> Callable[[Row], str]:
    """Return the function that deals units to readers, so that nobody gets two arms or two draws of one cluster.

    It is a Latin square: over as many clusters as there are readers, each reader has each arm equally often.
    """
    own = {name for name, arm in study.arms.items() if arm.seat == seat}
    used = {row.arm for row in rows}
    arms = sorted(own if used <= own else {*study.arms, *used}, key=lambda arm: study.rank("sheet", arm))
    places = len(arms) * study.spec.draws
    readers = max(study.spec.seats[seat].readers or 0, places)
    clusters = {item.cluster for item in study.items.values()} | {row.cluster for row in rows}
    order = {name: at for at, name in enumerate(sorted(clusters, key=lambda name: study.rank("sheet", name)))}
    cycle = readers // math.gcd(readers, places)

    def reader(row: Row) -> str:
        at, place = order[row.cluster], (row.draw - 1) * len(arms) + arms.index(row.arm)
        return f"reader-{(at * places + at // cycle + place) % readers + 1:0{len(str(readers))}}"

    return reader


def sheet_rows(study: Study, seat: str, units: Sequence[Asked], turns: Mapping[str, Sequence[str]]) -> list[SheetRow]:
    """Return a row for each turn of each unit, reader by reader, with each reader's clusters shuffled."""
    reader = reader_of(study, seat, [unit.row for unit in units])
    has_turns = any(len(texts) > 1 for texts in turns.values())
    cells = math.ceil(max(len(text) for texts in turns.values() for text in texts) / CELL_CHARACTERS) or 1

    def order(unit: Asked) -> tuple[str, str, str]:
        return reader(unit.row), study.rank("sheet", reader(unit.row), unit.row.cluster), unit.id

    def prompt(text: str) -> Iterator[tuple[str, str]]:
        for at in range(cells):
            yield "prompt" + f" part {at + 1}" * (at > 0), text[at * CELL_CHARACTERS : (at + 1) * CELL_CHARACTERS]

    return [
        {"id": unit.id, "reader": reader(unit.row)}
        | ({"turn": str(turn)} if has_turns else {})
        | dict(prompt(text))
        | {"reply": ""}
        for unit in sorted(units, key=order)
        for turn, text in enumerate(turns[unit.row.unit], 1)
    ]


def sheet_files(path: str, rows: Sequence[SheetRow]) -> dict[str, bytes]:
    """Return the sheet as one file, or if the path is a folder, as a workbook for each reader."""
    if not is_folder(path):
        return {path: _content(PurePosixPath(path).suffix.lower(), rows)}
    by_reader: dict[str, list[SheetRow]] = {}
    for row in rows:
        by_reader.setdefault(row["reader"], []).append(row)
    return {f"{path}/{reader}.xlsx": _workbook(own) for reader, own in by_reader.items()}


def _content(suffix: str, rows: Sequence[SheetRow]) -> bytes:
    """Return a sheet's bytes, in the format that its file's suffix names."""
    if suffix == ".xlsx":
        return _workbook(rows)
    if suffix == ".json":
        return json.dumps(rows, indent=1).encode()
    if suffix == ".jsonl":
        return "".join(f"{json.dumps(row)}\n" for row in rows).encode()
    if suffix == ".parquet":
        import polars as pl

        pl.DataFrame([{name: _legal(cell) for name, cell in row.items()} for row in rows]).write_parquet(
            file := io.BytesIO()
        )
        return file.getvalue()
    writer = csv.writer(text := io.StringIO(), delimiter="\t" if suffix == ".tsv" else ",")
    writer.writerow(rows[0])
    writer.writerows([_as_text(cell) if "prompt" in name else cell for name, cell in row.items()] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel misreads UTF-8.


def _as_text(cell: str) -> str:
    """Return a cell of CSV, after an apostrophe if a spreadsheet would take it for a formula, a number or a date."""
    return "'" * bool(_NOT_KEPT_AS_TEXT.match(cell)) + _legal(cell)


def _legal(cell: str) -> str:
    """Return a cell with each character that a workbook cannot hold replaced."""
    return _NOT_IN_XML.sub("\ufffd", cell)


def _workbook(rows: Sequence[SheetRow]) -> bytes:
    """Return a workbook whose cells are all formatted as text, so that what is typed in them stays as it is typed."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter

    book = Workbook()
    sheet, wrapped = book.worksheets[0], Alignment(wrap_text=True, vertical="top")
    for line, texts in enumerate([list(rows[0]), *(list(row.values()) for row in rows)], 1):
        for column, text in enumerate(texts, 1):
            cell = sheet.cell(line, column, _legal(text) or None)
            cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped
    for letter, name in zip(map(get_column_letter, count(1)), rows[0], strict=False):
        sheet[f"{letter}1"].font = Font(bold=True)
        sheet.column_dimensions[letter].width = 100 if "prompt" in name else 50 if name == "reply" else 16
    sheet.freeze_panes = "A2"
    book.save(file := io.BytesIO())
    return file.getvalue()
