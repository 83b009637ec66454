"""Keeps the spans of each post in `events`, where erasure, retention and backups cover them."""

from collections.abc import Iterator, Mapping

import msgspec

from stopline.collector.store.client import Store
from stopline.collector.traces.spans import Part, Span

LONGEST_TRACE_SECONDS = 3_600

_IDS_AT_ONCE = 2_000
_encode = msgspec.json.Encoder().encode
_SPANS = msgspec.json.Decoder(list[Span])
_PARTS = """SELECT DISTINCT request_id, spans FROM events
    PREWHERE type = 'spans' AND arrived >= {since:Int64}
        AND request_hash IN arrayMap(id -> cityHash64(id), {ids:Array(String)})
    WHERE spans != ''"""


class Parts:
    """Those of one post."""

    def __init__(self, parts: Mapping[str, Part], now: float) -> None:
        self._now = round(now * 1e6)
        self._spans = {trace_id: part.spans for trace_id, part in parts.items() if part.spans}
        self._texts = {trace_id: _encode(spans).decode() for trace_id, spans in self._spans.items()}

    def rows(self) -> bytes:
        """A row for each user that a part names, so that erasing any of them erases the trace."""
        rows = []
        for trace_id, spans in self._spans.items():
            time, text = min(self._now, *(span.start for span in spans)), self._texts[trace_id]
            for user in sorted(set(_users(spans))) or [""]:
                row = {"type": "spans", "time": time, "request_id": trace_id, "user": user}
                rows.append(_encode(row | {"spans": text}))
                text = ""
        return b"\n".join([*rows, b""])

    def with_stored(self, store: Store) -> dict[str, list[Span]]:
        """All the spans of each trace, each once. Raises StoreError.

        Call it once the rows are stored. Of two posts that race, one then sees both.
        """
        starts = (span.start for spans in self._spans.values() for span in spans)
        since = min(self._now, min(starts, default=self._now)) - LONGEST_TRACE_SECONDS * 1_000_000
        ids, found = list(self._spans), {id_: list(spans) for id_, spans in self._spans.items()}
        for first in range(0, len(ids), _IDS_AT_ONCE):
            for trace_id, text in store.rows(
                _PARTS, since=since, ids=ids[first : first + _IDS_AT_ONCE]
            ):
                if text != self._texts.get(trace_id, text):
                    found[trace_id] += _SPANS.decode(text)
        return {trace_id: _each_once(spans) for trace_id, spans in found.items()}


def _each_once(spans: list[Span]) -> list[Span]:
    """Two that differ under one id both count, since neither may hide the other's documents."""
    if len({span.id for span in spans}) == len(spans):
        return spans
    return [span for _, span in sorted({_encode(span): span for span in spans}.items())]


def _users(spans: list[Span]) -> Iterator[str]:
    for span in spans:
        stated = (span.fields or {}).get("user")
        yield from (str(user) for user in (span.user, stated, *span.flag_users) if user is not None)
