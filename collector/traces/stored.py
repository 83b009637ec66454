"""Keeps the spans of each post in `events`, where erasure, retention and backups cover them."""

from collections.abc import Iterator, Mapping

import msgspec

from stopline.collector.store.client import Store
from stopline.collector.traces.spans import Span

LONGEST_TRACE_SECONDS = 3_600

_IDS_AT_ONCE = 3_000  # a server takes 128 KiB in one parameter
_encode = msgspec.json.Encoder().encode
_SPANS = msgspec.json.Decoder(list[Span])
_PARTS = """SELECT DISTINCT request_id, spans FROM events
    PREWHERE type = 'spans' AND arrived >= {since:Int64}
        AND request_hash IN (SELECT cityHash64(arrayJoin(splitByChar(',', {ids:String}))))
    WHERE spans != ''"""

Traces = Mapping[str, list[Span]]
"""Spans by the id of their trace."""


def rows_of(traces: Traces, now: float) -> bytes:
    """A row for each user that the spans name, so that erasing any of them erases the trace."""
    rows, latest = [], round(now * 1e6)
    for trace_id, spans in traces.items():
        time, text = min(latest, *(span.start for span in spans)), _encode(spans).decode()
        for user in sorted(set(_users(spans))) or [""]:
            row = {"type": "spans", "time": time, "request_id": trace_id, "user": user}
            rows.append(_encode(row | {"spans": text}))
            text = ""
    return b"\n".join([*rows, b""])


def users_of(traces: Traces) -> Iterator[tuple[str, str, int]]:
    """Each with the id and the start of their trace."""
    for trace_id, spans in traces.items():
        start = min(span.start for span in spans)
        yield from ((trace_id, user, start) for user in set(_users(spans)))


def with_stored(store: Store, traces: Traces, now: float) -> Traces:
    """All the spans of these traces, each once. Raises StoreError."""
    starts = (span.start for spans in traces.values() for span in spans)
    since = min([round(now * 1e6), *starts]) - LONGEST_TRACE_SECONDS * 1_000_000
    ids, found = list(traces), {trace_id: list(spans) for trace_id, spans in traces.items()}
    for first in range(0, len(ids), _IDS_AT_ONCE):
        some = ",".join(ids[first : first + _IDS_AT_ONCE])
        for trace_id, text in store.rows(_PARTS, since=since, ids=some):
            if trace_id in found:
                found[trace_id] += _SPANS.decode(text)
    return {trace_id: _each_once(spans) for trace_id, spans in found.items()}


def _each_once(spans: list[Span]) -> list[Span]:
    """Two that differ under one id both count, since neither may hide the other's documents."""
    if len({span.id for span in spans}) == len(spans):
        return spans
    return [span for _, span in sorted({_encode(span): span for span in spans}.items())]


def _users(spans: list[Span]) -> Iterator[str]:
    for span in spans:
        yield from span.flag_users
        if span.user:
            yield span.user
        if span.fields and "user" in span.fields:
            yield str(span.fields["user"])
