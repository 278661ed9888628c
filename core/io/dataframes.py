"""Users' polars and pandas frames, as plain Python values. Neither pandas nor pyarrow is needed for that."""

import sys
from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import PurePath
from typing import Any, Protocol

import numpy as np
import polars as pl

from equipoise.errors import InputError


class Frame(Protocol):
    """A frame of polars or of pandas."""

    @property
    def columns(self) -> Any: ...


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever has a pandas frame has imported it.
    return isinstance(value, pl.DataFrame | pl.LazyFrame) or bool(pandas and isinstance(value, pandas.DataFrame))


def plain(value: Any) -> Any:
    """Return a value as JSON would hold it, where it can. NaN is missing, as None is."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if isinstance(value, float | datetime) and value != value:  # NaN, or pandas' NaT.
        return None
    if isinstance(value, datetime) and value.time() == time() and not value.tzinfo:
        value = value.date()
    return str(value) if isinstance(value, date | time | Decimal | PurePath) else value


def columns_of(frame: Any, name: str) -> dict[str, list[Any]]:
    """Return each column's plain values. A pandas index counts as a column if it has a name."""
    if not is_frame(frame):
        raise InputError(f"{name}: this is a {type(frame).__name__}. Give a DataFrame of polars or pandas.")
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return {column.name: plain(column.to_list()) for column in frame.lazy().collect()}
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    if twice := [column for column, count in Counter(map(str, frame.columns)).items() if count > 1]:
        raise InputError(f'{name}: the column "{twice[0]}" stands twice. Rename one of them.')
    return {str(label): _pandas_values(column) for label, column in frame.items()}


def _pandas_values(column: Any) -> list[Any]:
    """Return a pandas column's values as plain Python, with None for each missing one."""
    values = [None if missing else plain(value) for value, missing in zip(column, column.isna(), strict=True)]
    # One gap makes pandas turn a column of whole numbers into floats, and 3.0 is not the answer or the id 3.
    if column.dtype == np.float64 and None in values and all(value is None or value.is_integer() for value in values):
        return [None if value is None else int(value) for value in values]
    return values


def records_of(frame: Any, name: str) -> list[dict[str, Any]]:
    """Return a data frame's rows as dicts."""
    columns = columns_of(frame, name)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def as_polars(frame: Frame) -> pl.DataFrame:
    """Return a frame as polars has it, for the statistics, which read labels as text and cast `score` themselves."""

    def text(value: Any, column: str) -> str | None:
        return None if value is None else str(int(value) if column == "score" and isinstance(value, bool) else value)

    if isinstance(frame, pl.DataFrame):
        return frame
    columns = columns_of(frame, "frame").items()
    return pl.DataFrame([pl.Series(name, [text(cell, name) for cell in cells], pl.String) for name, cells in columns])
