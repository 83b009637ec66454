"""The way in for traces: merge a post's spans with those stored, and admit the requests."""

import logging
import threading
import uuid
from collections import deque
from concurrent.futures import Future
from typing import NamedTuple

import msgspec

from stopline.analysis.text import count, nearest, quote
from stopline.collector.deletion.erasure import Erasures
from stopline.collector.events.lines import Line
from stopline.collector.events.validate import Batch
from stopline.collector.store.client import Store
from stopline.collector.traces import merge, stored
from stopline.collector.traces.conventions import OWN
from stopline.collector.traces.reader import Job, Reader, ReaderDiedError
from stopline.collector.traces.spans import Reading, Span
from stopline.collector.traces.stated import STATED
from stopline.collector.writer import BusyError
from stopline.service.clock import Clock
from stopline.service.runtime.ingest import Ingest
from stopline.service.runtime.rollouts import Rollouts

logger = logging.getLogger("stopline")

CONFIG_FLAG = ":config"
"""After an experiment's id, which has no colon, it names the flag with the arm's config."""

_MOST_NAMED = 5
_ENCODER = msgspec.json.Encoder()
_encode = _ENCODER.encode


class Outcome(NamedTuple):
    rejected_spans: int
    message: str
    """Empty if all is well."""


class _Waiting(NamedTuple):
    reading: Reading
    source: str
    done: "Future[Outcome]"


class Traces:
    def __init__(
        self, store: Store, rollouts: Rollouts, ingest: Ingest, erasures: Erasures, clock: Clock
    ) -> None:
        self._store, self._rollouts, self._ingest = store, rollouts, ingest
        self._erasures, self._clock = erasures, clock
        self._waiting, self._turn = deque[_Waiting](), threading.Lock()
        self._reader = Reader()
        self.document_key: str | None = None
        """The key of a retrieved document's metadata that has its id."""

    def read(self, body: bytes, media_type: str, most_spans: int) -> Reading:
        """Raises UserError, or BusyError if the same post should be sent again."""
        flags = {id_ + end: id_ for id_ in self._rollouts.plans for end in ("", CONFIG_FLAG)}
        try:
            return self._reader.read(Job(body, media_type, most_spans, flags, self.document_key))
        except ReaderDiedError:
            logger.error("the process that reads traces has ended; the next post starts another")
            raise BusyError from None

    def close(self) -> None:
        self._reader.close()

    def keep(self, reading: Reading, source: str) -> Outcome:
        """On return the spans and their requests are durable.

        Raises StoreError or BusyError, after which the same post should be sent again.
        """
        self._waiting.append(post := _Waiting(reading, source, Future()))
        # Whoever has the turn takes every waiting post, so that they share a query and an insert.
        with self._turn:
            if not post.done.done():
                group = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    for each, outcome in zip(group, self._keep_all(group), strict=True):
                        each.done.set_result(outcome)
                except Exception as error:
                    for each in group:
                        each.done.set_exception(error)
        return post.done.result()

    def note_refusal(self, why: str, source: str, *, had_spans: bool) -> None:
        """No exporter sends a refused post again, and few people read an exporter's log.

        One that had spans may have had a leak, so it is kept as a request that could not be read.
        """
        name = f"lost-traces-{uuid.uuid4().hex[:12]}"
        unread = {"request_id": name, "time": self._clock(), "arms": [None], "context": [None]}
        text = _encode({"type": "request", **unread}) if had_spans else b""
        self._ingest([Line(1, text, why, name)], source)

    def _keep_all(self, posts: list[_Waiting]) -> list[Outcome]:
        now, new = self._clock(), dict[str, list[Span]]()
        for post in posts:
            for trace_id, part in post.reading.parts.items():
                if part.spans:
                    new[trace_id] = new.get(trace_id, []) + part.spans
        self._erasures.bury_traces(stored.users_of(new))
        rows = [stored.rows_of(new, now)]
        if self._store.shared:  # stored first, so that of two replicas that race, one sees both
            self._write(rows.pop())
        traces, outcomes = stored.with_stored(self._store, new, now), []
        for post in posts:
            its = {id_: traces[id_] for id_ in post.reading.parts if id_ in traces}
            batch, refused = self._admit(its, post.source)
            rows.append(batch.rows)
            outcomes.append(_outcome(post.reading, refused, batch.warnings))
        self._write(b"".join(rows))
        return outcomes

    def _admit(self, traces: stored.Traces, source: str) -> tuple[Batch, dict[str, str]]:
        """With the reason for each trace that is refused."""
        found = (
            (trace_id, merge.version_of(trace_id, spans)) for trace_id, spans in traces.items()
        )
        versions = [(trace_id, version) for trace_id, version in found if version]
        lines = (
            Line(number, _encode(version.event), version.problem, trace_id)
            for number, (trace_id, version) in enumerate(versions, 1)
        )
        batch = self._ingest.admit(lines, source, addressed=True)
        refused = [(*versions[number - 1], error) for number, error in batch.refusals]
        blanks = [merge.withdrawal(id_, traces[id_], version) for id_, version in versions]
        blanks += (merge.unstamped(version) for id_, version, _ in refused if len(traces[id_]) > 1)
        batch.rows += _ENCODER.encode_lines(list(filter(None, blanks)))
        return batch, {trace_id: error for trace_id, _, error in refused}

    def _write(self, rows: bytes) -> None:
        if rows:
            self._ingest.keep(Batch(rows))


def _outcome(reading: Reading, refused: dict[str, str], warnings: list[str]) -> Outcome:
    said = [f"trace {trace_id}: {error}" for trace_id, error in refused.items()][:_MOST_NAMED]
    if reading.without_ids:
        remedy = "a trace id has 32 hex digits and a span id 16, not all zero"
        said.append(f"{count(reading.without_ids, 'span')} with an id that is not valid; {remedy}")
    for name in sorted(reading.unknown_attributes)[:_MOST_NAMED]:
        remedy = nearest(name.removeprefix(OWN).partition(".")[0], STATED)
        said.append(f"requests have no field for {quote(name)}; {remedy}")
    spans = reading.without_ids + sum(reading.parts[trace_id].received for trace_id in refused)
    return Outcome(spans, ". ".join([*said, *warnings]))
