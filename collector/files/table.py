"""What the table formats have in common: a header, and batches of columns of cells."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stopline.analysis.text import count, quote

Row = tuple[int, list[str], str | None]
"""A row's line, its cells, and why they do not line up with the header if they do not."""

DecimalHabit = Literal["point", "likely_point", "unknown"]

_MOST_NAMES_IN_NOTE = 30
_EXACT_BELOW = {16: 2**11, 32: 2**24, 64: 2**53}


class Batch(NamedTuple):
    numbers: NDArray[np.int64]
    """Each row's line."""
    columns: list[pa.Array]
    """Text with no null, or what Parquet has typed. `texts` gives the text of any."""
    misfits: dict[int, Row]
    """By line. In `columns`, such a row is cut or padded to the header's width."""

    def take(self, rows: NDArray[np.intp]) -> "Batch":
        return Batch(self.numbers[rows], [each.take(rows) for each in self.columns], self.misfits)

    def rows(self) -> Iterator[Row]:
        for number, *cells in zip(self.numbers.tolist(), *map(texts, self.columns), strict=True):
            yield self.misfits.get(number) or (number, cells, None)


class Table(ABC):
    header: list[str]
    header_place: str
    """The file and line to name in a message about the header."""

    decimal_habit: DecimalHabit
    """What the format alone says about a number such as 1.234."""

    @abstractmethod
    def batches(self, columns: Collection[int]) -> Iterator[Batch]:
        """A new pass, which may overlap another. Cells outside `columns` may be left empty."""

    def rows(self, columns: Collection[int]) -> Iterator[Row]:
        for batch in self.batches(columns):
            yield from batch.rows()

    def cells(self, column: int) -> Iterator[str]:
        """Those of the rows that line up with the header."""
        for batch in self.batches([column]):
            fits = ~np.isin(batch.numbers, list(batch.misfits))
            yield from texts(batch.columns[column].filter(fits))

    def note_on_others(self, used: Collection[int]) -> Iterator[str]:
        if names := [name for i, name in enumerate(self.header) if name and i not in used]:
            shown = ", ".join(map(quote, names[:_MOST_NAMES_IN_NOTE]))
            more = ", …" * (len(names) > _MOST_NAMES_IN_NOTE)
            yield f"ignored {count(len(names), 'column')}: {shown}{more}"


class BadCell(Exception):
    """Refuses one row. `readable` is what the critical rules should see of the cell anyway."""

    def __init__(self, remedy: str, readable: object = None) -> None:
        self.remedy = remedy
        self.readable = readable

    def message(self, name: str, cell: str) -> str:
        return f"{name} is {quote(cell) if cell else 'empty'}; {self.remedy}"


class BadColumn(BadCell):
    """Refuses the file, because the rows that could be kept would be a biased sample."""


def texts(column: pa.Array) -> list[str]:
    """What a clean CSV would hold, so that one reader of cells serves both formats."""
    if pa.types.is_floating(column.type):
        exact_below = _EXACT_BELOW[column.type.bit_width]
        return [_float_text(value, exact_below) for value in column.to_pylist()]
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.string())
    return [value if type(value) is str else _text(value) for value in column.to_pylist()]


def _float_text(value: float | None, exact_below: int) -> str:
    """A whole number can be an id, unless digits were lost: then its exponent has it refused."""
    if value is None or math.isnan(value):
        return ""
    if abs(value) >= exact_below:
        return f"{value:.16e}"
    return str(int(value)) if value.is_integer() else repr(value)


def _text(value: object) -> str:
    match value:
        case None:
            return ""
        case bytes():
            return value.decode(errors="backslashreplace")
        case timedelta():
            return f"{value / timedelta(milliseconds=1)} ms"
        case bool() | list() | dict():
            return json.dumps(value, ensure_ascii=False, default=_text)
    return str(value)
