"""Reads a column at once: Arrow takes its plain cells, and a reader each distinct other one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stopline.collector.files.table import BadCell, texts


class Reader(NamedTuple):
    cell: Callable[[str], object]
    """It says what every cell means."""
    type: pa.DataType = pa.string()
    plain: Callable[[pa.Array], pa.Array] | None = None
    """A short cut. It gives what `cell` would, or null for a cell that it leaves to `cell`."""
    unknown: float | None = None
    """What stands for an empty cell."""


def convert(column: pa.Array, reader: Reader) -> tuple[pa.Array, dict[int, BadCell]]:
    """The values, and what is wrong by row. A bad cell has what is readable of it."""
    plain = reader.plain(column) if reader.plain else pa.nulls(len(column), reader.type)
    if not plain.null_count:
        return plain, {}
    rows = np.flatnonzero(plain.is_null())
    rest = column if len(rows) == len(column) else column.take(rows)
    encoded = (rest if rest.type == pa.string() else pa.array(texts(rest))).dictionary_encode()
    values, bad = list[object](), dict[int, BadCell]()
    for code, cell in enumerate(encoded.dictionary.to_pylist()):
        try:
            value = reader.cell(cell)
        except BadCell as error:
            bad[code], value = error.with_traceback(None), error.readable
        values.append(reader.unknown if value is None else value)
    codes, places = encoded.indices.to_numpy(), np.arange(len(column))
    places[rows] = len(column) + codes
    failed = np.isin(codes, list(bad))
    by_row = dict(zip(rows[failed].tolist(), map(bad.__getitem__, codes[failed]), strict=True))
    return pa.concat_arrays([plain, pa.array(values, reader.type)]).take(places), by_row


def matching(column: pa.Array, pattern: str) -> pa.Array:
    """The cells of text that match as a whole, and null for the others."""
    if column.type != pa.string():
        return pa.nulls(len(column), pa.string())
    return where(pc.match_substring_regex(column, f"^(?:{pattern})$"), column)


def where(kept: object, column: pa.Array) -> pa.Array:
    return column if pc.all(kept, skip_nulls=False).as_py() else pc.if_else(kept, column, None)
