"""Tells a reader which rows of `events` it has not seen.

A high-water mark would miss an insert that commits late or comes from a replica with a slow
clock. So this counts rows, by insert for the last minute or two and by minute before that, and any
count that has grown shows where to read. An insert could hide a deletion from a count, so each
deletion also leaves a mark in `removals`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from stopline.collector.store.client import Store

_MINUTE = 60_000_000
_MOST_SPANS = 20
_REREAD_AFTER_REMOVAL = 10 * _MINUTE  # a late insert, in a minute that has lost as many rows
_REMOVALS = "countIf(finished), uniqExact(id) > uniqExactIf(id, finished)"

_Insert = Sequence[Any]
"""Its arrival, its number of rows, and their types."""


@dataclass(frozen=True)
class Changes:
    spans: tuple[tuple[int, int], ...] = ()
    """Ranges of `arrived`, both ends included, that hold every unseen row."""
    rows: int = 0
    """In those ranges, seen or not."""
    newest: int = 0
    """The latest arrival in the table."""
    removed: bool = False
    """Rows have been deleted, so whatever was derived from the table may be wrong."""
    everything: bool = False
    """No row has been seen before."""
    types: frozenset[str] | None = frozenset()
    """Those that the unseen rows may have. None if it could be any."""

    @staticmethod
    def whole(store: Store, since: int = 0) -> "Changes":
        """Every row that arrived from then on."""
        rows = store.value(f"SELECT count() FROM events WHERE arrived >= {since}")
        return Changes(((since, 2**62),), rows, types=None) if rows else Changes()

    def may_affect(self, type_: str) -> bool:
        return self.types is None or type_ in self.types

    @property
    def condition(self) -> str:
        ranges = (f"arrived BETWEEN {first} AND {last}" for first, last in self.spans)
        return f"({' OR '.join(ranges) or 'false'})"


class Position(NamedTuple):
    """A reader has seen this many rows that arrived before a moment, and this many deletions."""

    removals: int = 0
    before: int = 0
    rows: int = 0


class Cursor:
    def __init__(self, store: Store, resume: Position | None = None) -> None:
        """Rows before `resume` count as seen, unless any has been added or deleted since."""
        self._store, self._resume = store, resume
        self._horizon: int | None = None
        self._newest = self._removals = 0
        self._minutes: Counter[int] = Counter()
        self._inserts: dict[int, int] = {}

    @property
    def position(self) -> Position:
        return Position(self._removals, self._horizon or 0, self._minutes.total())

    @contextmanager
    def advance(self) -> Iterator[Changes]:
        """The changes count as seen only if the block ends without an exception."""
        store, horizon = self._store, self._horizon
        removals, removing = store.totals("removals", _REMOVALS)
        marked = horizon is not None and removals != self._removals
        if horizon is None:
            horizon = _horizon_for(store.value("SELECT max(arrived) FROM events"))
        elif not (marked or removing) and store.count("events") == self._total():
            yield Changes(newest=self._newest)
            return
        recent, minutes = self._counted(horizon, trusted=not (marked or removing))
        inserts = {arrived: count for arrived, count, _ in recent}
        types = (its for arrived, count, its in recent if count > self._inserts.get(arrived, 0))
        before, now = {**self._minutes, **self._inserts}, {**minutes, **inserts}
        spans = _grown(self._minutes, minutes, _MINUTE) + _grown(self._inserts, inserts, 1)
        seen = self._seen_before(now, removals)
        spans = [(max(first, seen), last) for first, last in spans if last >= seen]
        if removed := marked or any(now.get(at, 0) < count for at, count in before.items()):
            spans = sorted([*spans, (horizon - _REREAD_AFTER_REMOVAL, horizon)])
        if len(spans) > _MOST_SPANS:
            spans = [(spans[0][0], max(last for _, last in spans))]
        newest = max(inserts, default=horizon - 1)
        yield Changes(
            spans=tuple(spans),
            rows=sum(n for first, last in spans for at, n in now.items() if first <= at <= last),
            newest=newest,
            removed=removed,
            everything=not (before or seen),
            types=None if removed or minutes != self._minutes else frozenset().union(*types),
        )
        self._horizon = max(horizon, _horizon_for(newest))
        self._newest, self._removals, self._resume, self._minutes = newest, removals, None, minutes
        for arrived in [arrived for arrived in inserts if arrived < self._horizon]:
            self._minutes[arrived - arrived % _MINUTE] += inserts.pop(arrived)
        self._inserts = inserts

    def _counted(self, horizon: int, *, trusted: bool) -> tuple[Sequence[_Insert], Counter[int]]:
        """The inserts since the horizon, and the counts by minute before it."""
        if trusted and self._horizon is not None:
            # Under load the last two minutes hold millions of rows, and nearly always none is late.
            newer = self._since(self._newest + 1)
            if self._store.count("events") == self._total() + sum(each[1] for each in newer):
                return [*((*seen, ()) for seen in self._inserts.items()), *newer], self._minutes
        recent = self._since(horizon)
        return recent, self._older(horizon, sum(each[1] for each in recent), trusted=trusted)

    def _since(self, first: int) -> Sequence[_Insert]:
        return self._store.rows(
            f"SELECT arrived, count(), groupUniqArray(type) FROM events "
            f"WHERE arrived >= {first} GROUP BY arrived"
        )

    def _older(self, horizon: int, recent: int, *, trusted: bool) -> Counter[int]:
        """The counts by minute, read only if a cheaper count cannot show them to be the same."""
        store, known = self._store, self._minutes.total()
        older = f"FROM events WHERE arrived < {horizon}"
        if trusted and (
            store.count("events") == known + recent
            or store.value(f"SELECT count() {older}") == known
        ):
            return self._minutes
        by_minute = f"SELECT arrived - arrived % {_MINUTE} AS at, count() {older} GROUP BY at"
        return Counter({row[0]: row[1] for row in store.rows(by_minute)})

    def _seen_before(self, counts: Mapping[int, int], removals: int) -> int:
        if self._resume is None:
            return 0
        before = self._resume.before
        rows = sum(count for at, count in counts.items() if at < before)
        return before if self._resume == (removals, before, rows) else 0

    def _total(self) -> int:
        return self._minutes.total() + sum(self._inserts.values())


def _horizon_for(newest: int) -> int:
    return max(0, (newest // _MINUTE - 1) * _MINUTE)


def _grown(before: Mapping[int, int], now: Mapping[int, int], width: int) -> list[tuple[int, int]]:
    """One span for each unbroken run of counts that have grown."""
    spans: list[tuple[int, int]] = []
    in_run = False
    for at in sorted(now):
        grown = now[at] > before.get(at, 0)
        if grown:
            spans.append((spans.pop()[0] if in_run else at, at + width - 1))
        in_run = grown
    return spans
