"""Builds event lines. A bad value costs its own field, unless it may hide a leak.

- An unusable value, such as NaN or a retrieved passage, or an unknown field, is left out.
- An id over the server's limit is shortened with a hash, and a list loses its end. Critical rules
  still see all of `context` and `cited`, and `groups` goes whole or not at all.
- `context` or `cited` with an unusable id, or over 100,000 at once, goes with a null, whatever is
  set later. The server refuses the event, checks the other ids, and holds the request as suspect.
- An event that is left without a required field is refused, and critical rules still read it.
"""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from stopline_client import values

GOOD_STATUSES = ("answered", "abstained", "clarified", "escalated")
FAILED_STATUSES = ("rejected", "error", "timeout")
MAX_LINE_BYTES = 1 << 20
USED = ("context", "cited")
"""The lists that critical rules read."""
DOCUMENT_LISTS = ("retrieved", *USED, "expected")

_MOST_USED = 100_000  # an iterable may be endless

Reader = Callable[[Any], Any]

FIELDS = {
    kind: frozenset(["time", *names.split()])
    for kind, names in {
        "request": """request_id user status arms org groups session difficulty latency_ms cost
            retrieved context cited expected expected_status failed_stage versions trace_id
            attributes tokens outcomes""",
        "reask": "request_id",
        "open": "request_id document",
        "outcome": "request_id name",
        "ticket": "request_id ticket_id key confirmed",
        "score": "request_id name value rater version sample",
        "label": "request_id expected expected_status sample",
        "access": "document allowed user group org reset",
        "acl": "document allow deny parent",
        "member": "user group groups",
        "violation": "kind request_id user org arms document",
    }.items()
}

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encode(event: Mapping[str, Any]) -> bytes:
    return _encode(event).encode()


def _one_of(*choices: str) -> Reader:
    return lambda value: choices[choices.index(values.text(value).strip().lower())]


_SINGLE: dict[str, Reader] = {
    **dict.fromkeys(["request_id", "ticket_id", "org", "session", "trace_id"], values.identifier),
    **dict.fromkeys(["kind", "name", "difficulty", "failed_stage", "rater"], values.name),
    "confirmed": values.truth,
    "time": values.seconds,
    "document": values.document,
    "key": values.hashed_key,
    "cost": values.amount,
    "value": values.score,
    "version": values.version,
    "status": _one_of(*GOOD_STATUSES, *FAILED_STATUSES, "cancelled", "started"),
    "expected_status": _one_of(*GOOD_STATUSES),
    "sample": _one_of("random", "targeted"),
}
_LISTS: dict[str, Reader] = {
    **dict.fromkeys(DOCUMENT_LISTS, values.document),
    "groups": values.identifier,
}
MAPS: dict[str, Reader] = {
    "arms": values.name,
    "latency_ms": values.milliseconds,
    "versions": values.version,
    "attributes": values.attribute,
    "tokens": values.amount,
    "outcomes": values.score,
}


class EventWriter:
    """`mended` hears the name of each field that could not be sent as given, and why."""

    def __init__(self, user: Reader, mended: Callable[[str, str], None]) -> None:
        self._mended = mended
        self._single = {**_SINGLE, "user": user}

    def clean(self, kind: str, fields: Mapping[str, object]) -> dict[str, Any]:
        """A copy of the fields that can be sent, with the user's pseudonym in place of their id."""
        cleaned = {}
        for field, value in fields.items():
            if field not in FIELDS[kind]:
                self._mended(field, f"is not a field of {kind} events, so it")
            elif (usable := self.field(field, value)) is not None:
                cleaned[field] = usable
        return cleaned

    def field(self, field: str, value: object) -> Any:
        if field in USED:
            return None if value is None else self._used(field, value)
        if field in _LISTS:
            return self._read(field, lambda given: self._list(field, given), value)
        if field in MAPS:
            return self._read(field, lambda given: self._map(field, given), value)
        return self._read(field, self._single[field], value)

    def experiment(self, value: object) -> str | None:
        name: str | None = self._read("experiment", values.name, value)
        return name

    def line(self, kind: str, cleaned: Mapping[str, Any]) -> bytes:
        return self.fit(kind, cleaned)[0]

    def fit(self, kind: str, cleaned: Mapping[str, Any]) -> tuple[bytes, dict[str, Any]]:
        """The line, and what it holds once its lists are cut to the server's limits."""
        event = {"type": kind, "time": time.time(), **cleaned}
        for field in _LISTS:
            if len(event.get(field, ())) > values.MAX_LIST_LENGTH:
                self._cut(event, field, values.MAX_LIST_LENGTH)
        while len(line := encode(event)) >= MAX_LINE_BYTES:
            longest = max(_LISTS, key=lambda field: len(_encode(event.get(field, ()))))
            self._cut(event, longest, len(event[longest]) // 2)
        return line, event

    def _cut(self, event: dict[str, Any], field: str, length: int) -> None:
        if field == "groups":
            del event[field]  # the missing group may be the one that allows the document
            self._mended(field, "is too long for one event, so it")
        else:
            event[field] = event[field][:length]
            self._mended(field, "is too long for one event, so its end")

    def _read(self, field: str, reader: Reader, value: object) -> Any:
        if value is None:
            return None
        try:
            return reader(value)
        except Exception:
            # Only the type is named: the value may be a user's words.
            self._mended(field, f"has an unusable {type(value).__name__}, which")
            return None

    def _used(self, field: str, given: Any) -> list[str | None]:
        """It begins with None unless it is whole. The server refuses that, and reads the rest."""
        items, whole = [], False
        with suppress(Exception):
            for item in islice(values.several(given), _MOST_USED + 1):
                items.append(item)
            whole = len(items) <= _MOST_USED
        if not whole or any(item is None for item in items):
            self._mended(field, "has a part that cannot be read, which")
        usable = [read for item in items if (read := self._read(field, values.document, item))]
        if isinstance(given, set | frozenset):
            usable.sort()
        return usable if whole and len(usable) == len(items) else [None, *usable]

    def _list(self, field: str, given: Any) -> list[str] | None:
        # One too many, for `fit` to find.
        items = list(islice(values.several(given), values.MAX_LIST_LENGTH + 1))
        usable = [read for item in items if (read := self._read(field, _LISTS[field], item))]
        if isinstance(given, set | frozenset):
            usable.sort()
        if field == "groups" and len(usable) < len(items):
            return None  # the missing group may be the one that allows the document
        # An empty list is a claim: "nothing was retrieved", "in no group". Unreadable is not that.
        return None if items and not usable else usable

    def _map(self, field: str, given: Any) -> dict[str, Any]:
        entries = (
            (self._read(field, values.name, key), self._read(field, MAPS[field], value))
            for key, value in self._at_most(values.MAX_MAP_LENGTH, field, given.items())
        )
        return {key: value for key, value in entries if key is not None and value is not None}

    def _at_most(self, limit: int, field: str, given: Iterable[Any]) -> list[Any]:
        items = list(islice(given, limit + 1))
        if len(items) > limit:
            self._mended(field, f"has over {limit:,} entries, so its end")
        return items[:limit]
