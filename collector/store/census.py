"""Counts the store's rows, and finds the parts that ClickHouse has detached.

ClickHouse sets a damaged part aside and starts without it, and no query then fails.
"""

from typing import NamedTuple

import msgspec

from stopline.collector.store.client import Store

_DELETED_FROM = ("events", "findings")
_RECORDS = ("log", "tokens", "erasures", "acknowledgements", "kafka_gaps", "losses", "removals")
_COUNTED = (*_DELETED_FROM, *_RECORDS)
_REMOVALS = "count(), uniqExact(id) > uniqExactIf(id, finished)"
# The other reasons mark a part that is on its way, or whose rows another part has.
_DETACHED = f"""
SELECT replaceOne(table, '_shard', '') AS kept, name, toUnixTimestamp(modification_time)
FROM system.detached_parts
WHERE database = currentDatabase() AND kept IN {_COUNTED}
    AND ifNull(reason, '') NOT IN ('ignored', 'attaching', 'deleting', 'clone', 'tmp-fetch')"""


class Counts(msgspec.Struct, frozen=True):
    """At least this many rows of each table are there."""

    rows: dict[str, int] = {}

    @property
    def losses(self) -> int:
        return self.rows.get("losses", 0)

    @property
    def of_records(self) -> dict[str, int]:
        return {table: rows for table, rows in self.rows.items() if table in _RECORDS}

    def with_more_events(self, number: int) -> "Counts":
        marks = {table: self.rows.get(table, 0) for table in ("losses", "removals")}
        return Counts(marks | {"events": self.rows.get("events", 0) + number})

    def merge(self, other: "Counts") -> "Counts":
        """All that the two say together."""
        ours, theirs = self._still_true(other), other._still_true(self)
        return Counts({t: max(ours.get(t, 0), theirs.get(t, 0)) for t in ours | theirs})

    def missing_from(self, found: "Counts") -> dict[str, int]:
        gaps = {t: rows - found.rows.get(t, rows) for t, rows in self._still_true(found).items()}
        return {table: rows for table, rows in gaps.items() if rows > 0}

    def _still_true(self, later: "Counts") -> dict[str, int]:
        """A loss that is on record lowers any count, and a deletion those of two tables."""
        if later.losses > self.losses:
            return {}
        is_older = later.losses == self.losses and (
            later.rows.get("removals", 0) > self.rows.get("removals", 0)
        )
        return self.of_records if is_older else self.rows


class DetachedPart(NamedTuple):
    table: str
    name: str
    id: str


class Census:
    """One thread at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._removals = self._findings = (-1, 0)

    def counts(self) -> Counts:
        """During a deletion, the tables that it deletes from are left out."""
        store = self._store
        rows = store.counts(_COUNTED)
        if rows["findings"] != self._findings[0]:  # merges drop the rows that were replaced
            self._findings = rows["findings"], store.value("SELECT count() FROM findings FINAL")
        # A deletion's marks surround it, so the same marks before and after show that none ran.
        before, self._removals = self._removals, tuple(store.totals("removals", _REMOVALS))
        if before != self._removals:
            self._findings = (-1, 0)
            return self.counts()
        counts = Counts(rows | {"findings": self._findings[1]})
        return Counts(counts.of_records) if self._removals[1] else counts

    def detached(self) -> list[DetachedPart]:
        return [
            DetachedPart(table, name, f"{shard}/{table}/{name}/{time}")
            for shard, server in enumerate(self._store.shards)
            for table, name, time in server.rows(_DETACHED)
        ]

    def saved(self) -> Counts:
        """For a replica that has no journal, or an older one."""
        sql = "SELECT substring(name, 6), rows FROM checkpoints FINAL WHERE name LIKE 'rows %'"
        return Counts({row[0]: row[1] for row in self._store.rows(sql)})

    def save(self, counts: Counts) -> None:
        rows = ({"name": f"rows {t}", "rows": counts.rows.get(t, 0)} for t in _COUNTED)
        self._store.insert("checkpoints", msgspec.json.Encoder().encode_lines(rows))
