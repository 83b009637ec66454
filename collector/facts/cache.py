"""An experiment's facts, one row a request. It is only a cache: the store can always rebuild it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.stats.facts import Facts, Mask, part_of_units, parts_for
from stopline.collector.facts.mapped_array import MappedArray
from stopline.collector.facts.row_index import KEY_BITS, Keys, RowIndex, Rows, high_bits

Hashes = NDArray[np.uint64]

_COLUMNS = [field.name for field in fields(Facts)]
_ROWS_INDEXED_AT_ONCE = 1 << 20
_MOST_PASSES = 12  # a part has rows on nearly every page, so each pass maps them all again

_Key = Callable[[Callable[[str], NDArray[Any]]], Keys]
"""Of some rows, given a way to their columns."""
_KEYS: dict[str, _Key] = {
    "request": lambda of: high_bits(of("request")),
    # No sum groups the requests that do not count, and a load test may have millions.
    "unit": lambda of: high_bits(np.where(of("arm") >= 0, of("unit"), of("request"))),
    "session": lambda of: high_bits(of("session")),
    "time": lambda of: _second(of("time")),
    "reask": lambda of: _second(np.nan_to_num(of("time") + of("reask_seconds"))),
}


class FactCache:
    """After an OSError, which means a full disk, or a MemoryError, it is fit for nothing."""

    def __init__(self, first: Facts, others: Iterable[Facts] = ()) -> None:
        """No request may be in two of them."""
        # A look takes rows from all over, so each row's columns lie together.
        shapes = [(n, c.dtype, c.shape[1:]) for n, c in zip(_COLUMNS, first.columns, strict=True)]
        shapes.sort(key=lambda shape: -shape[1].itemsize)
        self._records = MappedArray(np.dtype(shapes, align=True))
        self._lookups = {name: _Lookup(self._records, key) for name, key in _KEYS.items()}
        self.load(self._packed(each).view(np.uint8).data for each in chain([first], others))

    def __len__(self) -> int:
        return len(self._records.items)

    def __getitem__(self, rows: Rows) -> Facts:
        return _copied(self._records.items.take(rows))

    @property
    def view(self) -> Facts:
        """Every row, with no copy made. It is valid until the next `put`."""
        return _viewed(self._records.items)

    def stretches(self) -> Iterator[Facts]:
        """Every row, with no copy made and little of the cache in memory at once."""
        return (_viewed(window) for _, window in self._records.windows())

    def by_units(self) -> Iterator[Facts]:
        """As `Facts.by_units`, with little of the cache in memory at once."""
        return self._parts("unit")

    def by_sessions(self) -> Iterator[Facts]:
        """The same for the requests that have a session."""
        has_any = any(window["session"].any() for _, window in self._records.windows())
        return self._parts("session", skip_none=True) if has_any else iter(())

    def _parts(self, column: str, *, skip_none: bool = False) -> Iterator[Facts]:
        windows, parts = self._records.windows, parts_for(len(self))
        part_of = {}
        for start, window in windows():
            part_of[start] = part_of_units(window[column], parts)
            if skip_none:
                part_of[start][window[column] == 0] = parts
        for some in np.array_split(np.arange(parts, dtype=np.uint8), min(parts, _MOST_PASSES)):
            found = [[its.compress(part_of[at] == part) for part in some] for at, its in windows()]
            for pieces in zip(*found, strict=True):
                yield _copied(np.concatenate(pieces))

    def of_units(self, units: Hashes) -> Rows:
        """Those that count."""
        rows, view = self._lookups["unit"].near(units), self.view
        return rows[is_among(view.unit[rows], units) & (view.arm[rows] >= 0)]

    def of_requests(self, requests: Hashes) -> Rows:
        rows = self._lookups["request"].near(requests)
        return rows[is_among(self.view.request[rows], requests)]

    def of_sessions(self, sessions: Hashes) -> Rows:
        rows = self._lookups["session"].near(sessions)
        return rows[is_among(self.view.session[rows], sessions)]

    def between(self, after: float, until: float) -> Rows:
        first, last = _second(np.array([[after], [until]]))
        rows = self._lookups["time"].within(first, last)
        times = self.view.time[rows]
        return rows[(times > after) & (times <= until)]

    def reasked_since(self, time: float) -> Rows:
        """The requests that were asked again from about then on, none of them left out."""
        first, last = _second(np.array([[max(time - 1, 1)], [np.inf]]))
        return self._lookups["reask"].within(first, last)

    def put(self, fresh: Facts) -> Facts:
        """Gives the facts that it replaced."""
        rows = self.of_requests(fresh.request)
        stale = self[rows]
        fresh = fresh[_led_by(stale.request, fresh.request)]
        replacements = self._packed(fresh[: len(rows)])
        self._extend(fresh[len(rows) :])
        self._records.items[rows] = replacements
        for name, key in _KEYS.items():
            moved = key(partial(getattr, stale)) != key(replacements.__getitem__)
            self._lookups[name].moved(rows[moved])
        return stale

    def dump(self) -> Iterator[memoryview]:
        return self._records.dump()

    def load(self, dumped: Iterable[bytes | memoryview]) -> None:
        """For a cache that is empty."""
        self._records.fill(dumped)

    def _extend(self, new: Facts) -> None:
        records, known = self._packed(new), len(self)
        self._records.resize(known + len(new))
        self._records.items[known:] = records

    def _packed(self, facts: Facts) -> NDArray[Any]:
        records = np.zeros(len(facts), self._records.items.dtype)
        for name, column in zip(_COLUMNS, facts.columns, strict=True):
            records[name] = column
        return records


class _Lookup:
    """An index on one key. It catches up when asked, so until then it costs nothing."""

    def __init__(self, records: MappedArray, key: _Key) -> None:
        self._records, self._key = records, key
        self._index, self._indexed = RowIndex(), 0

    def moved(self, rows: Rows) -> None:
        """Call when these rows have new values."""
        self._add(rows[rows < self._indexed])

    def near(self, hashes: Hashes) -> Rows:
        """The rows that share a key with any of them, in order."""
        keys = distinct(high_bits(hashes))
        return self.within(keys, keys)

    def within(self, firsts: Keys, lasts: Keys) -> Rows:
        while self._indexed < (size := len(self._records.items)):
            end = min(self._indexed + _ROWS_INDEXED_AT_ONCE, size)
            self._add(np.arange(self._indexed, end))
            self._indexed = end
        keys, rows = self._index.find(firsts, lasts)
        return distinct(rows[self._keys(rows) == keys])  # a row that moved left its old entry

    def _add(self, rows: Rows) -> None:
        self._index.add(self._keys(rows), rows)

    def _keys(self, rows: Rows) -> Keys:
        return self._key(lambda column: self._records.items[column][rows])


def _viewed(records: NDArray[Any]) -> Facts:
    return Facts(*(records[name] for name in _COLUMNS))


def _copied(records: NDArray[Any]) -> Facts:
    """With each column in one piece, which sums are much faster over."""
    return Facts(*(records[name].copy() for name in _COLUMNS))


def _second(times: NDArray[Any]) -> Keys:
    return times.clip(0, (1 << KEY_BITS) - 1).astype(np.uint64)


def distinct(numbers: NDArray[Any]) -> NDArray[Any]:
    """As np.unique, whose hash table takes ten times as long."""
    ordered = np.sort(numbers)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def is_among(hashes: Hashes, wanted: Hashes) -> Mask:
    """As np.isin, in a fraction of its time."""
    return np.asarray(pc.is_in(pa.array(hashes), pa.array(wanted)))


def _led_by(leaders: Hashes, requests: Hashes) -> Rows:
    """The order of the requests that puts the leaders first, as they stand."""
    by_hash = requests.argsort()
    leading = requests.searchsorted(leaders, sorter=by_hash)
    return np.concatenate([by_hash[leading], np.sort(np.delete(by_hash, leading))])
