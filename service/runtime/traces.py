"""The way in for traces: store a post's spans, merge them with the rest, and admit the requests."""

from typing import NamedTuple

import msgspec

from stopline.analysis.text import count, quote
from stopline.collector.events.lines import Line
from stopline.collector.events.validate import Batch
from stopline.collector.store.client import Store
from stopline.collector.traces import merge
from stopline.collector.traces.otlp import Post
from stopline.collector.traces.spans import Reading
from stopline.collector.traces.stored import Parts
from stopline.service.clock import Clock
from stopline.service.runtime.ingest import Ingest
from stopline.service.runtime.rollouts import Rollouts

CONFIG_FLAG = ":config"
"""After an experiment's id, which has no colon, it names the flag with the arm's config."""

_MOST_NAMED = 5
_encode = msgspec.json.Encoder().encode


class Outcome(NamedTuple):
    rejected_spans: int
    message: str
    """Empty if all is well."""


class Traces:
    def __init__(self, store: Store, rollouts: Rollouts, ingest: Ingest, clock: Clock) -> None:
        self._store, self._rollouts, self._ingest, self._clock = store, rollouts, ingest, clock
        self.document_key: str | None = None
        """The key of a retrieved document's metadata that has its id."""

    def read(self, post: Post) -> Reading:
        flags = {id_ + end: id_ for id_ in self._rollouts.plans for end in ("", CONFIG_FLAG)}
        return Reading(post, flags, self.document_key)

    def keep(self, reading: Reading, source: str) -> Outcome:
        """On return the spans and their requests are durable.

        Raises StoreError or BusyError, after which the same post should be sent again.
        """
        parts = Parts(reading.parts, self._clock())
        self._write(Batch(parts.rows()))
        lines, withdrawals, trace_ids = list[Line](), list[bytes](), list[str]()
        for trace_id, spans in parts.with_stored(self._store).items():
            if version := merge.version_of(trace_id, spans):
                trace_ids.append(trace_id)
                lines.append(Line(len(trace_ids), _encode(version.event), version.problem, True))
                if withdrawal := merge.withdrawal(trace_id, spans, version):
                    withdrawals.append(_encode(withdrawal) + b"\n")
        batch = self._ingest.admit(lines, source, addressed=True)
        batch.rows += b"".join(withdrawals)
        self._write(batch)
        refused = {trace_ids[number - 1]: error for number, error in batch.refusals}
        return _outcome(reading, refused, batch.warnings)

    def note_loss(self, why: str, source: str) -> None:
        """No exporter sends a refused post again, and few people read an exporter's log."""
        self._ingest([Line(1, b"", why, True)], source)

    def _write(self, batch: Batch) -> None:
        if batch.rows:
            self._ingest.keep(batch)


def _outcome(reading: Reading, refused: dict[str, str], warnings: list[str]) -> Outcome:
    said = [f"trace {trace_id}: {error}" for trace_id, error in refused.items()][:_MOST_NAMED]
    if reading.without_ids:
        remedy = "a trace id has 32 hex digits and a span id 16, not all zero"
        said.append(f"{count(reading.without_ids, 'span')} with an id that is not valid; {remedy}")
    if unknown := sorted(reading.unknown_attributes)[:_MOST_NAMED]:
        said.append(f"requests have no field for {', '.join(map(quote, unknown))}")
    spans = reading.without_ids + sum(reading.parts[trace_id].received for trace_id in refused)
    return Outcome(spans, ". ".join([*said, *warnings]))
