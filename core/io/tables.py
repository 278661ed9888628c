"""The one reader of tables: CSV, TSV, JSON, JSONL, Parquet and workbooks, as people save them."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from itertools import chain, islice
from pathlib import PurePath
from typing import Any
from weakref import WeakValueDictionary

from equipoise.errors import InputError, suggest
from equipoise.io.cells import mark_cells
from equipoise.io.fields import Fields as Fields
from equipoise.io.fields import field_names, has_field
from equipoise.io.fields import fold as fold
from equipoise.io.files import LARGE_BYTES, MAX_FILE_BYTES, decode, parse_json
from equipoise.io.pictures import with_embedded_files

MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
HEADER_WITHIN = 30
DELIMITERS = ",;\t|"
DECIMAL_COMMA = re.compile(r"[-+]?(\d*|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?")
EITHER_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
THOUSANDS_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
DECIMAL_POINT = re.compile(r"[-+]?\d*\.\d+")
AROUND_A_NUMBER = "−$€£¥₹% \u00a0"

Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    """The columns and rows that were read from a table file."""

    name: str
    columns: list[str]
    rows: list[Fields]
    lines: list[int]
    """Each row's number, as an editor or a spreadsheet shows it."""
    original: "Table | None" = None
    """The table whose texts this one shares."""

    def has(self, column: str) -> bool:
        return fold(column) in map(fold, self.columns) or ("." in column and has_field(self.rows, column))

    def require(self, *columns: str) -> None:
        if missing := [column for column in columns if not self.has(column)]:
            known = dict.fromkeys([*self.columns, *field_names(self.rows[0] if self.rows else {})])
            raise InputError(*(f'{self.name}: there is no column "{name}". {suggest(name, known)}' for name in missing))


def read_table(
    content: bytes, name: str, *, expect: Sequence[str] = (), as_typed: Sequence[str] = (), frozen: bool = False
) -> Table:
    """Read a table, by the ending of its name. Cells of text formats and workbooks stay text.

    `expect` names columns that help to find the header under a title. Columns in `as_typed` keep a decimal comma.
    """
    suffix = PurePath(name.partition("?")[0]).suffix.lower()
    if suffix == ".parquet" or content.startswith(b"PAR1\x15"):
        table = _from_records(name, enumerate(_parquet(content, name), 1))
    elif suffix in (".xlsx", ".xlsm") or content.startswith(b"PK\x03\x04"):
        table = _from_lines(name, _workbook(content, name, expect), expect)
        mark_cells(table.rows, table.columns)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        table = _from_records(name, _json_records(decode(content, name, frozen=frozen), name, frozen=frozen))
    elif suffix in (".csv", ".tsv", ".txt", ".tab"):
        table = _delimited(decode(content, name, frozen=frozen), name, expect, as_typed, frozen=frozen)
        mark_cells(table.rows, table.columns)
    else:
        raise InputError(f"{name}: not a known kind of table. Save it as csv, tsv, json, jsonl, parquet or xlsx.")
    if not table.rows:
        raise InputError(f"{name}: the table has no rows. Give it a header and at least one row.")
    return table


_large: WeakValueDictionary[tuple[str, ...], Table] = WeakValueDictionary()


def read_item_table(
    digest: str, content: Callable[[], bytes], name: str, keys: Sequence[str], *, frozen: bool
) -> Table:
    """Return the table of items, whose `keys` identify them. A large table that is in memory is not read again."""
    known = (digest, name, *keys)
    table = _large.get(known)
    if table is None:
        whole = content()
        table = read_table(whole, name, expect=keys, as_typed=[*keys, "id"], frozen=frozen)
        if len(whole) < LARGE_BYTES:
            return table
        _large[known] = table
    return replace(table, rows=[Fields(row) for row in table.rows], original=table)


def _check_size(name: str, rows: int, columns: int = 0) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(f"{name}: over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns. Use a sample.")


def _from_records(name: str, records: Iterable[tuple[int, object]]) -> Table:
    rows, lines = [], []
    columns: dict[str, str] = {}
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{name}, row {line}: a row must be an object, such as {{"id": "q1"}}.')
        # Every row shares one copy of each column's name.
        rows.append(Fields(zip(map(columns.setdefault, record, record), record.values(), strict=True)))
        lines.append(line)
        _check_size(name, len(rows), len(columns))
    return Table(name, list(columns), rows, lines)


def _lines(text: str) -> Iterator[str]:
    """Yield lines without copying the text. Only a line feed ends a line: splitlines() would also cut at U+2028."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _json_records(text: str, name: str, *, frozen: bool) -> Iterator[tuple[int, object]]:
    """Yield each record of a JSON or JSONL file, with its row number."""
    rest = ((number, line.removesuffix("\n")) for number, line in enumerate(_lines(text), 1) if line.strip())
    lines = list(islice(rest, 2))
    if lines and not lines[0][1].lstrip().startswith(("{", "[")):
        raise InputError(f"{name}, row {lines[0][0]}: this is not a JSON record. Take out any title, comment or fence.")
    if len(lines) > 1 and lines[0][1].lstrip().startswith("{") and lines[0][1].rstrip().endswith("}"):
        for number, line in chain(lines, rest):
            yield number, parse_json(line, f"{name}, row {number}", numbers_as_typed=True)
        return
    whole = parse_json(text, name, numbers_as_typed=True) if lines else []
    if isinstance(whole, dict) and ".jsonl" not in name.lower():
        held = [part for part in whole.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
        if not (held or frozen) and len(whole) > 1 and all(isinstance(part, dict | list) for part in whole.values()):
            raise InputError(f'{name}: this is no list of rows. Save it as one, as pandas does with orient="records".')
        whole = held[0] if len(held) == 1 else whole
    yield from enumerate(whole if isinstance(whole, list) else [whole], 1)


def _parquet(content: bytes, name: str) -> list[dict[str, Any]]:
    """Return the rows of a Parquet file."""
    import polars as pl

    try:
        frame = pl.read_parquet(content, n_rows=MAX_ROWS + 1)
        _check_size(name, frame.height, frame.width)
        rows = frame.with_columns((pl.selectors.temporal() | pl.selectors.decimal()).cast(pl.String)).to_dicts()
        binary = [column for column, kind in frame.schema.items() if "Binary" in str(kind)]
        return (
            [row | {column: with_embedded_files(row[column]) for column in binary} for row in rows] if binary else rows
        )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise InputError(f"{name}: this is not a whole Parquet file ({error}). Write it again.") from None


def _workbook(content: bytes, name: str, expect: Sequence[str]) -> Lines:
    """Return the numbered rows of the one visible sheet of an xlsx workbook that holds the table."""
    from openpyxl import load_workbook

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_FILE_BYTES:
            raise InputError(f"{name}: the workbook unpacks to over 2 GiB. Use a sample of it.")
        sheets = {
            sheet.title: [
                (number, [_shown(cell) for cell in row])
                for number, row in enumerate(sheet.iter_rows(), 1)
                if any(cell.value is not None for cell in row)
            ]
            for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets
            if sheet.sheet_state == "visible"
        }
    except InputError:
        raise
    except Exception as error:  # A damaged workbook fails in zip, XML or openpyxl, with no common class.
        raise InputError(f"{name}: this is not a whole workbook ({error}). Save it again as xlsx.") from None
    tables = [title for title, lines in sheets.items() if len(lines) > 1 and any(len(c) > 1 for _, c in lines)]
    fitting = [title for title in tables if _named_header(sheets[title], expect) is not None]
    choice = fitting or tables or [title for title, lines in sheets.items() if lines]
    if len(choice) > 1:
        raise InputError(f"{name}: the sheets {', '.join(choice)} each hold a table. Save the one to use by itself.")
    return sheets[choice[0]] if choice else []


def _shown(cell: Any) -> str:
    """Return a cell as the spreadsheet shows it, with its format's zeros and percent sign, and never rounded."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        # In a format, what is quoted, escaped or in brackets is shown and does not scale the number.
        shape = re.sub(r'"[^"]*"|[\\_*].|\[[^]]*]', "", cell.number_format or "").partition(";")[0]
        if "%" in shape:
            return _with_zeros(value * 100, re.sub(r"[^0.]", "", shape)) + "%"
        return _with_zeros(value, cell.number_format or "")
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value).replace("_x000D_", "").replace("\r\n", "\n")


def _with_zeros(number: float, number_format: str) -> str:
    """Return a number padded as a format such as "000" or "0.00" says, unless that would round it."""
    plain = f"{number:.15g}"
    if zeros := re.fullmatch(r"(0+)(?:\.(0+))?", number_format):
        padded = f"{number:0{len(zeros[0])}.{len(zeros[2] or '')}f}"
        return padded if float(padded) == float(plain) else plain
    return plain


def _split(text: str, delimiter: str, name: str, *, strict: bool = True) -> Lines:
    """Return the number and the cells of each row of delimited text that is not blank."""
    csv.field_size_limit(MAX_FILE_BYTES - 1)
    reader = csv.reader(_lines(text), delimiter=delimiter, strict=strict, skipinitialspace=True)
    lines: Lines = []
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if any(cell.strip() for cell in cells):
                lines.append((number, cells))
                _check_size(name, len(lines) - 1, len(cells))
    except csv.Error as error:
        raise InputError(
            f"{name}, row {number + 1}: a quotation mark is out of place ({error}). "
            'Put the whole cell in quotes, and double each " inside it.'
        ) from None
    return lines


def _delimited(text: str, name: str, expect: Sequence[str], as_typed: Sequence[str], *, frozen: bool) -> Table:
    """Parse delimited text into a table, detecting its delimiter and checking its decimal marks."""

    def fit(delimiter: str) -> tuple[bool, float, int]:
        sample = _split(text[:200_000], delimiter, name, strict=False)[:200]
        width, rows = Counter(len(cells) for _, cells in sample).most_common(1)[0] if sample else (0, 0)
        header = _named_header(sample, expect)
        # A header that does not split rules a delimiter out, whatever the rows hold.
        splits = width > 1 and (header is None or len(sample[header][1]) > 1)
        return header is not None, rows / len(sample) if splits else 0, width if splits else 0

    if hint := re.match(r'"?sep=(.)"?\n', text):
        delimiter, text = hint[1], text[hint.end() - 1 :]
    else:
        delimiter = max("\t" + DELIMITERS if name.lower().endswith(".tsv") else DELIMITERS, key=fit)
    table = _from_lines(name, _split(text, delimiter, name), expect)
    columns = [column for column in table.columns if fold(column) not in map(fold, as_typed)]
    if delimiter == ";":
        if not frozen:
            _refuse_ambiguous_points(table, columns)
        for column in columns:
            _convert_decimal_commas(table, column)
    if not frozen:
        for column in columns:
            _refuse_ambiguous_commas(table, column, semicolons=delimiter == ";")
        if delimiter == "|" and table.rows and all(re.fullmatch(":?-+:?", cell) for cell in table.rows[0].values()):
            raise InputError(f"{name}, row {table.lines[0]}: this is the rule of a Markdown table. Take the row out.")
    return table


def _refuse_ambiguous_commas(table: Table, column: str, *, semicolons: bool) -> None:
    """Refuse a number such as 1,250 or 1.250 in a column whose commas may be decimal."""
    short = [(row[column], line) for row, line in zip(table.rows, table.lines, strict=True) if len(row[column]) < 20]
    commas = [cell.strip(AROUND_A_NUMBER) for cell, _ in short if "," in cell]
    if not (semicolons or any(DECIMAL_COMMA.fullmatch(cell) and not EITHER_COMMA.fullmatch(cell) for cell in commas)):
        return
    for cell, line in short:
        bare = cell.strip(AROUND_A_NUMBER)
        if EITHER_COMMA.fullmatch(bare) or (not semicolons and THOUSANDS_POINT.fullmatch(bare)):
            raise InputError(
                f'{table.name}, row {line}: "{cell}" in the column "{column}" could have decimals or a thousands '
                "separator. Write the column's numbers with decimal points, and with no separator."
            )


def _refuse_ambiguous_points(table: Table, columns: Sequence[str]) -> None:
    """Refuse a number such as 10.080 between semicolons, unless other numbers show that points are decimal."""

    def cells(within: Sequence[str]) -> Iterator[str]:
        return (row[column].strip(AROUND_A_NUMBER) for row in table.rows for column in within)

    def has_decimal_points(within: Sequence[str]) -> bool:
        plain = any(DECIMAL_POINT.fullmatch(cell) and not THOUSANDS_POINT.fullmatch(cell) for cell in cells(within))
        return plain and not any(map(DECIMAL_COMMA.fullmatch, cells(within)))

    for column in columns:
        at = next((at for at, cell in enumerate(cells([column])) if THOUSANDS_POINT.fullmatch(cell)), None)
        if at is not None and not (has_decimal_points([column]) or has_decimal_points(columns)):
            cell = table.rows[at][column].strip(AROUND_A_NUMBER)
            raise InputError(
                f'{table.name}, row {table.lines[at]}: "{cell}" in the column "{column}" could have a thousands '
                f"separator or a decimal point. Write {cell.replace('.', '')} for the one, or {cell}0 for the other."
            )


def _convert_decimal_commas(table: Table, column: str) -> None:
    """Rewrite the decimal commas of a column as decimal points, in place."""
    commas = [(row, line) for row, line in zip(table.rows, table.lines, strict=True) if "," in row[column]]
    numbers = [(row, line) for row, line in commas if DECIMAL_COMMA.fullmatch(row[column])]
    if numbers and all(EITHER_COMMA.fullmatch(row[column]) for row, _ in numbers):
        row, line = numbers[0]
        raise InputError(
            f'{table.name}, row {line}: "{row[column]}" in the column "{column}" could have a decimal comma or '
            "a thousands separator. Write it with a decimal point, or with no separator."
        )
    for row, _ in numbers:
        row[column] = row[column].replace(".", "").replace(",", ".")


def _named_header(lines: Lines, expect: Sequence[str]) -> int | None:
    """Return the index of the first of the top lines that has all of the expected columns, or None."""
    wanted = set(map(fold, expect))
    headers = (at for at, (_, cells) in enumerate(lines[:HEADER_WITHIN]) if wanted <= set(map(fold, cells)))
    return next(headers, None) if wanted else None


def _from_lines(name: str, lines: Lines, expect: Sequence[str]) -> Table:
    """Build a table from rows of cells, skipping any title above the header."""
    if not lines:
        return Table(name, [], [], [])
    start = _named_header(lines, expect)
    if start is None:
        # A title fills fewer cells than the rows under it do.
        filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in lines[:200]]
        usual = max(Counter(filled).items(), key=lambda pair: pair[::-1])[0]
        start = next(at for at, count in enumerate(filled) if count >= min(usual, 2))
    header_line, header = lines[start][0], [cell.strip() for cell in lines[start][1]]
    columns = [cell for cell in header if cell]
    if twice := [column for column, count in Counter(map(fold, columns)).items() if count > 1]:
        raise InputError(f'{name}, row {header_line}: the column "{twice[0]}" stands twice. Rename one of them.')
    body = lines[start + 1 :]
    for line, cells in body:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{name}, row {line}: {len(cells)} cells under a header of {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
    rows = [
        Fields({column: cells[at].strip() if at < len(cells) else "" for at, column in enumerate(header) if column})
        for _, cells in body
    ]
    return Table(name, columns, rows, [line for line, _ in body])
