"""The `findings` table: what the rules found, and a copy in memory of the failures that stand."""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any

import msgspec

from stopline.analysis.critical.failure import Failure, Key
from stopline.collector.store.client import Store, among

_COLUMNS = (*(field.name for field in fields(Failure)), "standing", "written")
_VALUES = attrgetter(*_COLUMNS[:-2])
IS_FAILURE = "startsWith(rule, 'critical.')"
_TRIES_BEFORE_RELOAD = 3


def record(store: Store, found: list[Failure], earlier: list[Failure], now: float) -> None:
    """Replaces what was found earlier of some requests."""
    # A leak that has just been confirmed has its whole time to settle, as a sync may be under way.
    confirmed = {failure.key for failure in found if not failure.doubt}
    first_found = {f.key: f.found_at for f in earlier if not (f.doubt and f.key in confirmed)}
    found = [
        replace(f, found_at=first)
        if (first := first_found.get(f.key, math.inf)) < f.found_at
        else f
        for f in found
    ]
    keys = {failure.key for failure in found}
    changed = [(failure, True) for failure in set(found) - set(earlier)]
    changed += ((failure, False) for failure in earlier if failure.key not in keys)
    if changed:
        written = max(store.value("SELECT max(written) FROM findings") + 1, round(now * 1e6))
        rows = (dict(zip(_COLUMNS, (*_VALUES(f), it, written), strict=True)) for f, it in changed)
        store.insert("findings", msgspec.json.Encoder().encode_lines(rows))


def of_requests(store: Store, hashes: list[int]) -> Iterator[Failure]:
    for condition in among("request_hash", hashes):
        yield from (failure for failure, *_ in _read(store, f"standing AND {condition}"))


class StandingFailures:
    """One thread at a time. It reads what was written since it last read, on any replica."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._standing: dict[Key, tuple[Failure, int]] = {}
        self._changes: dict[Key, Failure | None] = {}
        self._newest = self._checksum = 0
        self._mark: object = None

    def __iter__(self) -> Iterator[Failure]:
        return (failure for failure, _ in list(self._standing.values()))

    def take_changes(self) -> dict[Key, Failure | None]:
        changes, self._changes = self._changes, {}
        return changes

    def refresh(self) -> None:
        store = self._store
        mark = store.rows(f"SELECT count(), sum(written) FROM findings WHERE {IS_FAILURE}")
        if mark == self._mark:
            return
        # The checksum shows a deletion, or an insert that committed behind a later one.
        standing = f"standing AND {IS_FAILURE}"
        for _ in range(_TRIES_BEFORE_RELOAD):
            for row in list(_read(store, f"written > {self._newest} AND {IS_FAILURE}")):
                self._apply(*row)
            checksum = f"SELECT sum(toInt128(written)) FROM findings FINAL WHERE {standing}"
            if store.value(checksum) == self._checksum:
                break
        else:
            rows = {row[0].key: row for row in _read(store, standing)}
            gone = [(self._standing[key][0], False, 0) for key in self._standing.keys() - rows]
            for row in (*gone, *rows.values()):
                self._apply(*row)
        self._mark = mark

    def _apply(self, failure: Failure, standing: bool, written: int) -> None:
        known, its_written = self._standing.pop(key := failure.key, (None, 0))
        self._checksum += written * standing - its_written
        self._newest = max(self._newest, written)
        if standing:
            self._standing[key] = known if known == failure else failure, written
        if known != (failure if standing else None):
            self._changes[key] = failure if standing else None


def _read(store: Store, condition: str) -> Iterator[tuple[Failure, bool, int]]:
    sql = f"SELECT {', '.join(_COLUMNS)} FROM findings FINAL WHERE {condition}"
    for *row, standing, written in store.stream(f"{sql} SETTINGS max_block_size = 2000"):
        values: list[Any] = [tuple(value) if isinstance(value, list) else value for value in row]
        yield Failure(*values), standing, written
