"""A table's requests, held a column for each field, and their way into the store."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.plan.model import Plan
from stopline.collector.events.lines import Line
from stopline.collector.events.schema import FIELDS, NO_TIME
from stopline.collector.events.validate import admit

Place = tuple[str, str]
"""A field of a request, and the key within it if it is a map, or else ""."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True)
class TableRows:
    """Iterating over it gives the same rows as lines, in the table's order."""

    numbers: NDArray[np.int64]
    columns: Mapping[Place, pa.Array]
    """A null is a field or key that the request lacks, and nan is JSON's null. Times are in µs."""
    others: list[Line] = field(default_factory=list)
    """The refused rows between them, and the violations."""

    def take(self, rows: NDArray[np.intp]) -> "TableRows":
        columns = {place: column.take(rows) for place, column in self.columns.items()}
        return TableRows(self.numbers[rows], columns)

    def events(self) -> Iterator[dict[str, Any]]:
        for values in zip(*(each.to_pylist() for each in self.columns.values()), strict=True):
            event: dict[str, Any] = {"type": "request", "outcomes": {}}
            for (name, key), value in zip(self.columns, values, strict=True):
                if value is not None and key:
                    event.setdefault(name, {})[key] = value
                elif value is not None:
                    event[name] = value
            if event.get("time", NO_TIME) != NO_TIME:
                event["time"] = _EPOCH + timedelta(microseconds=event["time"])
            yield event

    def __iter__(self) -> Iterator[Line]:
        own = map(Line, self.numbers.tolist(), map(_encode, self.events()))
        return heapq.merge(own, self.others, key=attrgetter("number"))

    def are_valid(self, plan: Plan, now: float) -> bool:
        """Whether `admit` would take every request. If not, only their lines can tell which.

        Given the choices and required cells that a reader checks, every rule left is a bound. So
        two requests stand for all: one with the least of each column, and one with the most.
        """
        extremes = {place: _extremes(column) for place, column in self.columns.items()}
        return not admit(TableRows(np.arange(2), extremes), {plan.id: plan}, now, "").refusals

    def stored(self) -> pa.Table:
        """The rows of `events` that `admit` would make of them."""
        size = len(self.numbers)
        table = {"type": pa.repeat("request", size), "outcomes": _map({}, size)}
        for name, places in groupby(sorted(self.columns, key=_name), _name):
            spec, parts = FIELDS["request"][name], {p[1]: self.columns[p] for p in places}
            if spec.shape == "map":
                table[name] = _map(_with_total(parts) if name == "latency_ms" else parts, size)
            else:
                unsent, column = np.nan if spec.unsent is None else spec.unsent, parts[""]
                table[name] = column.fill_null(unsent) if column.null_count else column
        return pa.table(table)


def _name(place: Place) -> str:
    return place[0]


def _extremes(column: pa.Array) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(2, column.type)
    if pa.types.is_list(column.type):
        shortest, longest = _extremes(column.flatten()).to_pylist()
        most = pc.max(pc.list_value_length(column)).as_py()
        # A line is limited in bytes, and no character takes more of them in JSON than this one.
        widest = "\0" * len(longest or "")
        return pa.array([[shortest][:most], [widest] * most], column.type)
    if pa.types.is_string(column.type):
        ends = pc.min_max(lengths := pc.utf8_length(column)).values()
        return column.take([pc.index(lengths, end).as_py() for end in ends])
    return pa.array(pc.min_max(column).values(), column.type)


def _with_total(stages: dict[str, pa.Array]) -> dict[str, pa.Array]:
    if "total" in stages:
        return stages
    total = np.sort([each.to_numpy() for each in stages.values()], axis=0).sum(axis=0)
    return stages | {"total": pa.array(total, mask=np.isnan(total))}


def _map(parts: dict[str, pa.Array], size: int) -> pa.Array:
    items = pa.concat_arrays(list(parts.values()) or [pa.array([], pa.float64())])
    has = items.is_valid().to_numpy(zero_copy_only=False).reshape(len(parts), size)
    rows, keys = np.nonzero(has.T)
    items = items.take(keys * size + rows)
    if pa.types.is_floating(items.type):
        items = pa.array(values := items.to_numpy(), mask=np.isnan(values))
    offsets = np.append(0, has.sum(axis=0).cumsum()).astype(np.int32)
    return pa.MapArray.from_arrays(offsets, pa.array(list(parts), pa.string()).take(keys), items)
