"""One experiment's requests as of one moment. Folding them is the cost, so readers share a pass."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Protocol

import pyarrow as pa

from stopline.analysis.diagnosis.period import Period
from stopline.analysis.plan.metrics import Metric
from stopline.analysis.rollout import Rollout
from stopline.collector.requests import chunks
from stopline.collector.requests.fold_sql import (
    ARM_INDEX,
    events_of,
    plan_parameters,
    requests_sql,
    within,
)
from stopline.collector.requests.metric_sql import Compiler, with_missing
from stopline.collector.store.client import Store

# Evaluating a branch for some rows only copies their lists, and shares no work between metrics.
# Small blocks keep those lists in the processor's cache.
_EAGER = "SETTINGS short_circuit_function_evaluation = 'disable', max_block_size = 4096"


class Reader(Protocol):
    @property
    def columns(self) -> Mapping[str, str]:
        """SQL over folded requests, by a name that means the same to every reader."""

    def add(self, requests: pa.RecordBatch) -> None:
        """Each request comes once, with those columns and `arm_index`."""


class Scope:
    def __init__(self, store: Store, rollout: Rollout, period: Period) -> None:
        self.store, self.rollout, self.plan, self.period = store, rollout, rollout.plan, period
        self.compiler = Compiler()
        self._as_of = round(period.as_of * 1e6)
        self._events, self._requests = within(period)
        self._chunks = chunks.of_experiment(store, self.plan.id)

    def metric(self, name: str) -> Metric:
        metric = self.plan.define(name)
        if metric is None:
            raise KeyError(name)
        return metric

    @property
    def mature(self) -> str:
        """Whether a request's window has passed."""
        return f"(complete OR time + {{window:Int64}} <= {self._as_of})"

    @property
    def ended(self) -> str:
        """Whether it has a final status, or has had its window to get one."""
        return f"({self.mature} OR status != 'started')"

    @property
    def settled(self) -> str:
        """Whether it counts towards `task_success` yet."""
        return self.mature if self.metric("task_success").waits else self.ended

    def is_silent(self, feed: str) -> bool:
        """Whether no request has ever had this feed of `task_success`."""
        heard = self.compiler.heard(self.metric("task_success"), feed)
        first = (f"SELECT 1 FROM ({each}) WHERE {heard} LIMIT 1" for each in self._chunked())
        return not any(map(self.query, first))

    def folded(self, events: str, *, targeted: bool) -> str:
        """A query for the requests that those events are about, as the period has them."""
        return with_missing(requests_sql(f"{events} AND {self._events}", targeted=targeted))

    def read(self, *readers: Reader, targeted: bool = False, with_event: str | None = None) -> None:
        """One pass, a chunk at a time to bound memory. Raises StoreError."""
        columns = {name: sql for reader in readers for name, sql in reader.columns.items()}
        select = ", ".join([ARM_INDEX, *(f"{sql} AS `{name}`" for name, sql in columns.items())])

        def ask(requests: str) -> pa.Table:
            sql = f"SELECT {select} FROM ({requests}) {_EAGER}"
            return self.store.arrow(sql, **self._parameters)

        for table in chunks.in_pairs(ask, self._chunked(targeted, with_event)):
            for batch in table.combine_chunks().to_batches():
                for reader in readers:
                    reader.add(batch)

    def rows(
        self, select: str, rest: str = "", *, targeted: bool = False, with_event: str | None = None
    ) -> Iterator[Sequence[Any]]:
        """Runs `select FROM requests rest` over each chunk, a little ahead of the caller."""
        each = self._chunked(targeted, with_event)
        queries = (f"{select} FROM ({requests}) {rest} {_EAGER}" for requests in each)
        return chain.from_iterable(chunks.in_pairs(self.query, queries))

    def query(self, sql: str) -> Sequence[Sequence[Any]]:
        return self.store.rows(sql, **self._parameters)

    def _chunked(self, targeted: bool = False, with_event: str | None = None) -> Iterator[str]:
        """`with_event` leaves out the requests that have no event which meets it."""
        if with_event and not self.store.rows(f"SELECT 1 FROM events WHERE {with_event} LIMIT 1"):
            return
        for chunk in self._chunks:
            some = chunk.requests
            if with_event:
                theirs = f"request_hash IN ({some})"
                some = f"SELECT request_hash FROM events PREWHERE {theirs} WHERE {with_event}"
            yield f"""
                {self.folded(events_of(some), targeted=targeted)}
                WHERE {chunk.alone} AND NOT is_excluded
                    AND has({{arms:Array(String)}}, arm) AND {self._requests}"""

    @property
    def _parameters(self) -> dict[str, object]:
        names = {"arms": list(self.plan.arm_names), "strata": list(self.plan.strata)}
        return {**names, **plan_parameters(self.plan), **self.compiler.parameters}
