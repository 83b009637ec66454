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

from stopline.analysis.errors import UserError
from stopline.analysis.text import count, quote
from stopline.collector.files.source import Source

Row = tuple[int, list[str], str | None]
"""A row's line, its cells, and why they do not line up with the header if they do not."""

_MOST_NAMES_IN_NOTE = 30
_EXACT_BELOW = {pa.float16(): 2**11, pa.float32(): 2**24}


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
    source: Source
    header: list[str]
    header_line: int | None = None
    decimal_habit: Literal["point", "likely_point", "unknown"] = "point"
    """What the format alone says about a number such as 1.234."""

    @abstractmethod
    def batches(self, columns: Collection[int]) -> Iterator[Batch]:
        """A new pass, which may overlap another. Cells outside `columns` may be left empty."""

    def refusal(self, problem: str) -> UserError:
        """For a fault of the header."""
        return self.source.refusal(problem, self.header_line)

    def rows(self, columns: Collection[int]) -> Iterator[Row]:
        for batch in self.batches(columns):
            yield from batch.rows()

    def cells(self, columns: Collection[int]) -> Iterator[str]:
        """Those of the rows that line up with the header."""
        for batch in self.batches(columns):
            fits = ~np.isin(batch.numbers, list(batch.misfits))
            for index in columns:
                yield from texts(batch.columns[index].filter(fits))

    def other_columns(self, used: Collection[int]) -> list[str]:
        return [name for index, name in enumerate(self.header) if name and index not in used]

    def note_on_others(self, used: Collection[int]) -> Iterator[str]:
        if names := self.other_columns(used):
            shown = ", ".join(map(quote, names[:_MOST_NAMES_IN_NOTE]))
            more = ", …" * (len(names) > _MOST_NAMES_IN_NOTE)
            yield f"ignored {count(len(names), 'column')}: {shown}{more}"


def texts(column: pa.Array) -> list[str]:
    """What a clean CSV would hold, so that one reader of cells serves both formats."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.string())
    exact_below = _EXACT_BELOW.get(column.type, 2**53)

    def text(value: object) -> str:
        match value:
            case str():
                return value
            case float() if abs(value) >= exact_below:
                return f"{value:.16e}"  # digits were lost, and the exponent has an id refused
            case float() if not math.isnan(value):
                return str(int(value) if value.is_integer() else value)
            case float() | None:
                return ""
            case bytes():
                return value.decode(errors="backslashreplace")
            case timedelta():
                return f"{value / timedelta(milliseconds=1)} ms"
            case bool() | list() | dict():
                return json.dumps(value, ensure_ascii=False, default=text)
        return str(value)

    return list(map(text, column.to_pylist()))
