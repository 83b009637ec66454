"""Reads a column at once: Arrow takes its plain cells, and Python each distinct other one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stopline.analysis.text import quote
from stopline.collector.files.table import texts


class BadCell(Exception):
    """Refuses one row. `readable` is what the critical rules should see of the cell anyway."""

    def __init__(self, remedy: str, readable: object = None) -> None:
        self.remedy, self.readable = remedy, readable

    def message(self, name: str, cell: str) -> str:
        return f"{name} is {quote(cell) if cell else 'empty'}; {self.remedy}"


class BadColumn(BadCell):
    """Refuses the file, because the rows that could be kept would be a biased sample."""


class Reader(ABC):
    type = pa.string()
    unknown: float | None = None
    """What stands for an empty cell."""

    @abstractmethod
    def __call__(self, cell: str) -> object:
        """What the cell means, or None if that is unknown."""

    def plain(self, column: pa.Array) -> pa.Array:
        """A short cut. It gives what a call would, or null for a cell that it leaves to a call."""
        return pa.nulls(len(column), self.type)

    def notes(self, field: str) -> Iterable[str]:
        return ()

    def convert(self, column: pa.Array) -> tuple[pa.Array, dict[int, BadCell]]:
        """The values, and what is wrong by row. A bad cell has what is readable of it."""
        if not (plain := self.plain(column)).null_count:
            return plain, {}
        rows = np.flatnonzero(plain.is_null())
        rest = column if len(rows) == len(column) else column.take(rows)
        encoded = (rest if rest.type == pa.string() else pa.array(texts(rest))).dictionary_encode()
        values, bad = list[object](), dict[int, BadCell]()
        for code, cell in enumerate(encoded.dictionary.to_pylist()):
            try:
                value = self(cell)
            except BadCell as error:
                bad[code], value = error.with_traceback(None), error.readable
            values.append(self.unknown if value is None else value)
        codes, places = encoded.indices.to_numpy(), np.arange(len(column))
        places[rows] = len(column) + codes
        failed = np.isin(codes, list(bad))
        by_row = dict(zip(rows[failed].tolist(), map(bad.__getitem__, codes[failed]), strict=True))
        return pa.concat_arrays([plain, pa.array(values, self.type)]).take(places), by_row


def matching(column: pa.Array, pattern: str) -> pa.Array:
    """The cells of text that match as a whole, and null for the others."""
    if column.type != pa.string():
        return pa.nulls(len(column), pa.string())
    # Mostly all match, and to see that in one search is four times as fast. UTF-8 has no byte FF.
    cells = pa.ListArray.from_arrays([0, len(column)], column.view(pa.binary()))
    joined = pc.binary_join(cells, pa.scalar(b"\xff"))
    if pc.match_substring_regex(joined, rf"^(?:(?:{pattern})?(?:\xff|$))*$").true_count:
        return where(pc.greater(pc.binary_length(column), 0), column)
    return where(pc.match_substring_regex(column, f"^(?:{pattern})$"), column)


def where(kept: pa.Array, column: pa.Array) -> pa.Array:
    return column if kept.true_count == len(kept) else pc.if_else(kept, column, None)
