"""Erases a user's events, and keeps a replay from bringing them back.

What remains is a hash of the user's id and of each request's, with a time. An event about either,
up to that time, is erased. What the person does later is new data.
"""

import hashlib
import threading
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from stopline.analysis.permissions.ids import ERASED_USERS, fold
from stopline.collector.deletion.delete import FINDING_KEY, delete, delete_events, removal
from stopline.collector.events.schema import EVENT_TYPES, PERMISSIONS
from stopline.collector.store.client import Store, among

_IN_FLIGHT = 600_000_000  # covers an insert that commits late, and clock skew
_MAY_BE_ERASED = " OR ".join(
    f"CRC32({column}) IN (SELECT crc FROM erasures WHERE kind = '{kind}')"
    for kind, column in (("user", "user"), ("request", "request_id"))
)
_CRCS = "SELECT crc FROM erasures WHERE kind != 'request'"
# SQL folds only printable ASCII as `fold` does, so every other id is looked at.
_MAY_LIST_ERASED = f"""type IN {PERMISSIONS} AND arrayExists(
    id -> match(id, '[^ -~]') OR CRC32(id) IN ({_CRCS}) OR CRC32(lower(trimBoth(id))) IN ({_CRCS}),
    arrayPushBack(arrayMap(line -> substring(line, 6), arrayConcat(allow, deny)), user)
)"""


class Erased(NamedTuple):
    events: int = 0
    requests: int = 0
    access_entries: int = 0


class _About(msgspec.Struct, gc=False):
    time: int = 0
    user: str | int | None = None
    request_id: str | int | None = None
    type: str = ""
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()


class _Row(NamedTuple):
    digest: int
    type: str
    time: int
    user: str
    request_id: str
    document: str
    allowed: bool
    reset: bool
    allow: Sequence[str]
    deny: Sequence[str]
    parent: str
    salvaged: bool
    reason: str


@dataclass(frozen=True)
class _Tombstones:
    """Digests, each with the time up to which it is erased."""

    users: Mapping[str, int] = field(default_factory=dict)
    requests: Mapping[str, int] = field(default_factory=dict)
    readers: Mapping[str, int] = field(default_factory=dict)
    """Of folded ids, since a permission names a user in any spelling."""
    latest: int = -1
    rows: int = 0

    def cover(self, time: int, user: object, request_id: object) -> bool:
        return time <= self.latest and time <= max(
            self.users.get(_digest(user), -1), self.requests.get(_digest(request_id), -1)
        )

    def touch(self, row: _About | _Row) -> bool:
        own = [f"user:{row.user}"] if row.user and row.type in PERMISSIONS else []
        lines = (line for line in (*own, *row.allow, *row.deny) if self._names(line, row.time))
        return row.time <= self.latest and (
            self.cover(row.time, row.user, row.request_id) or any(lines)
        )

    def remains_of(self, row: dict[str, Any]) -> dict[str, Any] | None:
        """An entry keeps a stand-in for the user, so that their answer is unknown, not wrong."""
        if row["type"] == "access":
            return row | {"user": ERASED_USERS[bool(row.get("allowed"))]}
        if row["type"] == "member":  # it shows that the directory may have overridden their claims
            return row | {"user": ERASED_USERS[True], "groups": []}
        if row["type"] != "acl":
            return None
        return row | {
            name: [
                f"user:{stand_in}" if self._names(line, row["time"]) else line for line in row[name]
            ]
            for name, stand_in in (("allow", ERASED_USERS[True]), ("deny", ERASED_USERS[False]))
            if name in row
        }

    def _names(self, line: str, time: int) -> bool:
        kind, _, user = line.partition(":")
        return kind == "user" and (
            self.cover(time, user, None) or time <= self.readers.get(_digest(fold(user)), -1)
        )


_ABOUT = msgspec.json.Decoder(_About)


class Erasures:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known = _Tombstones()
        self._checked = (0, 0)
        """How many tombstones were known at the last purge, and when it began."""
        self._reading, self._purging = threading.Lock(), threading.Lock()

    def refresh(self) -> None:
        """Learns of what other replicas have erased."""
        with self._reading:
            if self._store.count("erasures") == self._known.rows:
                return
            rows = self._store.rows("SELECT kind, digest, until FROM erasures ORDER BY until")
            users, requests, readers = (
                {digest: until for its_kind, digest, until in rows if its_kind == kind}
                for kind in ("user", "request", "reader")
            )
            latest = rows[-1][2] if rows else -1
            self._known = _Tombstones(users, requests, readers, latest, len(rows))

    def knows(self, user: str) -> bool:
        known = self._known
        return bool(known.rows) and (
            _digest(user) in known.users or _digest(fold(user)) in known.readers
        )

    def has_request(self, request_id: str, time: float) -> bool:
        return self._known.cover(round(time * 1e6), None, request_id)

    def screen(self, rows: bytes) -> tuple[bytes, int]:
        """Rows for the store, less what is erased, and how many permissions that touched."""
        known = self._known
        if not known.rows:
            return rows, 0
        abouts = _ABOUT.decode_lines(rows)
        if not (touched := [index for index, row in enumerate(abouts) if known.touch(row)]):
            return rows, 0
        lines = rows.splitlines(keepends=True)
        for index in touched:
            remains = known.remains_of(msgspec.json.decode(lines[index]))
            lines[index] = msgspec.json.encode(remains) + b"\n" if remains else b""
        return b"".join(lines), sum(abouts[index].type in PERMISSIONS for index in touched)

    def bury_traces(self, users: Iterable[tuple[str, str, int]]) -> None:
        """Given trace ids with a user and a time, erases the traces that came after an erasure."""
        known = self._known
        untils = {
            ("request", trace_id): known.users[_digest(user)]
            for trace_id, user, time in (users if known.rows else ())
            if known.cover(time, user, None) and not known.cover(time, None, trace_id)
        }
        if untils:
            self._add(untils, "")

    def bury(self, user: str, actor: str, now: float) -> None:
        """From here on the user counts as erased, though it takes `purge` to delete the rows."""
        # The id itself stays out of the query, and so out of the server's logs.
        theirs = f"CRC32(user) = {_crc(user)} AND lower(hex(SHA256(user))) = '{_digest(user)}'"
        newest = self._store.value(
            f"SELECT max(time) FROM events WHERE {theirs} OR request_hash IN "
            f"(SELECT request_hash FROM events WHERE type = 'request' AND {theirs})"
        )
        until = max(newest, round(now * 1e6))
        self._add({("user", user): until, ("reader", fold(user)): until}, actor)

    def purge(self, now: float) -> Erased:
        """Deletes every erased row that is in the store, however it got there."""
        with self._purging:
            self.refresh()
            tombstones, began = self._checked
            since = began - _IN_FLIGHT if tombstones == self._known.rows else 0
            erased = self._purge(since) if self._known.rows else Erased()
            self._checked = (self._known.rows, round(now * 1e6))
            return erased

    def _purge(self, since: int) -> Erased:
        store, rows = self._store, self._erased_rows(since)
        # An outcome names only its request, and a span its trace, so each needs its own tombstone.
        known = self._known.users
        requests = {
            row.request_id: until
            for row in rows
            if row.type in ("request", "spans") and (until := known.get(_digest(row.user), 0))
        }
        buried = self._known.requests
        if new := {id_: t for id_, t in requests.items() if buried.get(_digest(id_), -1) < t}:
            self._add({("request", id_): until for id_, until in new.items()}, "")
            rows = self._erased_rows(0)
        if rows or self._erased_findings():
            with removal(store):
                self._keep_remains(rows)
                delete_events(store, among("digest", (row.digest for row in rows)))
                delete(store, "findings", among(FINDING_KEY, self._erased_findings()))
        types = [row.type for row in rows if row.type in EVENT_TYPES]
        theirs = {row.request_id for row in rows if row.type == "request"} & requests.keys()
        return Erased(len(types), len(theirs), sum(type_ in PERMISSIONS for type_ in types))

    def _erased_rows(self, since: int) -> list[_Row]:
        known = self._known
        found = self._store.rows(
            f"SELECT DISTINCT {', '.join(_Row._fields)} FROM events "
            f"WHERE arrived >= {since} AND time <= {known.latest} "
            f"AND ({_MAY_BE_ERASED} OR {_MAY_LIST_ERASED})"
        )
        return list(filter(known.touch, map(_Row._make, found)))

    def _erased_findings(self) -> list[int]:
        found = self._store.rows(
            f"SELECT {FINDING_KEY}, time, user, request_id FROM findings WHERE {_MAY_BE_ERASED}"
        )
        return [key for key, time, *ids in found if self._known.cover(round(time * 1e6), *ids)]

    def _keep_remains(self, rows: list[_Row]) -> None:
        known = self._known
        columns = (dict(zip(_Row._fields[1:], row[1:], strict=True)) for row in rows)
        remains = filter(None, map(known.remains_of, columns))
        if kept := [row | {"arrived": known.latest} for row in remains]:
            self._store.insert("events", msgspec.json.Encoder().encode_lines(kept))

    def _add(self, untils: Mapping[tuple[str, str], int], actor: str) -> None:
        """By kind and id."""
        rows = [
            {"kind": kind, "digest": _digest(id_), "crc": _crc(id_), "until": until, "actor": actor}
            for (kind, id_), until in untils.items()
        ]
        self._store.insert("erasures", msgspec.json.Encoder().encode_lines(rows))
        self.refresh()


def _crc(id_: str) -> int:
    return zlib.crc32(id_.encode())


def _digest(id_: object) -> str:
    return "" if id_ in (None, "") else hashlib.sha256(str(id_).encode()).hexdigest()
