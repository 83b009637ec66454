"""Rows that share a request id and differ. They count once, which may not be what was meant."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.text import count
from stopline.collector.events.table_rows import TableRows

_HASHED_BYTES = 64
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=_HASHED_BYTES // 4)


class Repeats:
    """Keeps 16 bytes a row, and has the rows whose ids repeat read again."""

    def __init__(self) -> None:
        self._lines, self._ids = [np.empty(0, np.int64)], [np.empty(0, np.int64)]

    def add(self, rows: TableRows) -> None:
        is_final = np.asarray(pc.not_equal(rows.columns["status", ""], "started"))
        self._ids.append(_hashes(rows.columns["request_id", ""])[is_final])
        self._lines.append(rows.numbers[is_final])

    def notes(self, read: Callable[[NDArray[np.int64]], Iterable[TableRows]]) -> Iterator[str]:
        ordered = np.sort(np.concatenate(self._ids))
        if not len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
            return
        last: dict[str, tuple[int, int]] = {}
        differ: dict[str, str] = {}
        for rows in read(np.concatenate(self._lines)[np.isin(np.concatenate(self._ids), shared)]):
            for id_, line in zip(rows.columns["request_id", ""].to_pylist(), rows, strict=True):
                number, content = last.get(id_) or (0, hash(line.json))
                if content != hash(line.json):
                    differ.setdefault(id_, f"{number} and {line.number}")
                last[id_] = line.number, hash(line.json)
        if differ:
            yield (
                f"rows that differ share {count(len(differ), 'request_id')}, first on lines "
                f"{next(iter(differ.values()))}; each id counts as one request, so if they are "
                "separate requests, rename that column"
            )


def _hashes(ids: pa.Array) -> NDArray[np.int64]:
    """Of their ends. Arrow has no hash, and Python's takes five times as long."""
    ends = pc.binary_slice(ids.view(pa.binary()), -_HASHED_BYTES, 2**31).view(pa.string())
    padded = pc.ascii_rpad(ends, _HASHED_BYTES).buffers()[2]
    words = np.ndarray((len(ids), len(_MULTIPLIERS)), np.uint32, padded)
    return np.asarray(words @ _MULTIPLIERS)
