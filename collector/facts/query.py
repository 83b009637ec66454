"""Asks ClickHouse for the facts of some requests."""

import json
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stopline.analysis.plan.metrics import FAILED
from stopline.analysis.plan.model import Plan
from stopline.analysis.plan.needs import EVIDENCE
from stopline.analysis.stats.facts import EXCLUDED, UNUSABLE, WITHDRAWN, Facts
from stopline.collector.facts.buckets import buckets
from stopline.collector.requests.fold_sql import (
    UNIT_COLUMNS,
    events_of,
    plan_parameters,
    requests_sql,
)
from stopline.collector.requests.metric_sql import Compiler, without_window
from stopline.collector.store.client import Store


class FactReader:
    """Several threads may read at once."""

    def __init__(
        self,
        store: Store,
        plan: Plan,
        version_sets: list[dict[str, str]] | None = None,
        last_arrived: float = 0.0,
    ) -> None:
        self._store, self._plan, self._noting = store, plan, threading.Lock()
        self.version_sets = version_sets or [{}]
        """What the codes in `Facts.versions` stand for. It is only ever added to."""
        self._codes = {tuple(each.items()): code for code, each in enumerate(self.version_sets)}
        self.last_arrived = last_arrived
        """Of all the events behind the facts that have been read."""

    def read(self, requests: str, having: str = "true") -> Facts:
        """`requests` is a query for their hashes, and `having` a test of their folded rows."""
        return self._facts(requests_sql(events_of(requests), withdrawn=True), having)

    def read_single(self, events: str) -> Facts:
        """Several times as fast, where each event that meets the test is its request's only one."""
        return self._facts(requests_sql(events, grouped=False, withdrawn=True), "true")

    def _facts(self, folded: str, having: str) -> Facts:
        plan = self._plan
        table = _ask(self._store, plan, folded, having)

        def column(name: str, dtype: type) -> NDArray[Any]:
            return np.array(table[name].to_numpy(), dtype=dtype)

        def matrix(name: str, width: int, dtype: type) -> NDArray[Any]:
            flat = table[name].combine_chunks().flatten().to_numpy()
            return np.array(flat, dtype=dtype).reshape(len(table), width)

        ids = table["unit_id"].combine_chunks()
        newest = float(column("last_arrived", np.int64).max(initial=0)) / 1e6
        with self._noting:
            self.last_arrived = max(self.last_arrived, newest)
            versions = self._coded(table["versions_json"])
        return Facts(
            request=column("request_hash", np.uint64),
            unit=column("unit_hash", np.uint64),
            org=column("org_hash", np.uint64),
            session=column("session_hash", np.uint64),
            time=column("seconds", np.float64),
            arm=column("arm_index", np.int8),
            stratum=column("stratum_index", np.int8) % len(plan.stratum_names),  # -1 is the last
            bucket=buckets(plan.seed, ids) if plan.has_buckets else np.zeros(len(ids), np.int16),
            failed=column("failed", bool),
            cancelled=column("cancelled", bool),
            unfinished=column("unfinished", bool),
            complete=column("complete", bool),
            unpriced=column("unpriced", bool),
            lines=column("line_count", np.uint32),
            merged=column("other_users", np.uint32),
            versions=versions,
            values=matrix("metric_values", len(plan.metrics), np.float64),
            late=matrix("late_values", len(plan.waiting_metrics), np.float32),
            scores=matrix("score_values", len(plan.deciding_scores), np.float64),
            decided=column("decided", bool),
            reask_seconds=column("reask_seconds", np.float32),
            feeds=matrix("feeds", len(plan.feed_uses), bool),
            evidence=matrix("evidence", len(EVIDENCE), bool),
        )

    def _coded(self, texts: pa.ChunkedArray) -> NDArray[np.uint32]:
        encoded = texts.combine_chunks().dictionary_encode()
        distinct = [tuple(json.loads(text).items()) for text in encoded.dictionary.to_pylist()]
        for versions in distinct:
            if versions not in self._codes:
                self._codes[versions] = len(self.version_sets)
                self.version_sets.append(dict(versions))
        codes = np.array([self._codes[versions] for versions in distinct], np.uint32)
        return codes[np.asarray(encoded.indices, np.intp)]


def _ask(store: Store, plan: Plan, folded: str, having: str) -> pa.Table:
    compiler, unit = Compiler(), UNIT_COLUMNS[plan.unit]

    def values(names: Iterable[str]) -> str:
        defined = filter(None, map(plan.define, names))
        numbers = (f"ifNull({compiler.number(metric.value)}, nan)" for metric in defined)
        return f"CAST([{', '.join(numbers)}], 'Array(Float64)')"

    decided = [compiler.is_decided(m) for m in plan.metrics.values() if m.is_partly_scored]
    feeds = [compiler.heard(plan.metrics[metric], feed) for metric, feed in plan.feed_uses]
    unpriced = "false"
    if plan.prices and (cost := plan.metrics.get("cost")):
        unpriced = f"tokens['output'] IS NOT NULL AND NOT {compiler.heard(cost, 'cost')}"
    # Where each request is a unit, sessions span arms by design.
    session = "0" if plan.unit == "request" else "if(session = '', 0, cityHash64(session))"
    return store.arrow(
        f"""
        SELECT
            request_hash,
            cityHash64({unit}) AS unit_hash,
            {unit if plan.has_buckets else "''"} AS unit_id,
            if(org = '', 0, cityHash64(org)) AS org_hash,
            {session} AS session_hash,
            time / 1e6 AS seconds,
            multiIf(
                arm = '', {WITHDRAWN},
                (indexOf({{arms:Array(String)}}, arm) - 1 AS served) < 0 OR {unit} = '', {UNUSABLE},
                is_excluded, {EXCLUDED} - served,
                served
            ) AS arm_index,
            indexOf({{strata:Array(String)}}, difficulty) - 1 AS stratum_index,
            {compiler.truth(FAILED)} AS failed,
            status = 'cancelled' AS cancelled,
            status = 'started' AS unfinished,
            complete,
            {unpriced} AS unpriced,
            lines * (arm != '') AS line_count,
            other_users,
            toJSONString(versions) AS versions_json,
            {values(plan.metrics)} AS metric_values,
            {without_window(values(plan.waiting_metrics))} AS late_values,
            {values(plan.deciding_scores)} AS score_values,
            {next(iter(decided), "false")} AS decided,
            multiIf(
                ever_reasked, greatest(first_reask - time, 0) / 1e6,
                ifNull(outcomes['reask'], 0) >= 0.5, 0, nan
            ) AS reask_seconds,
            CAST([{", ".join(feeds)}], 'Array(UInt8)') AS feeds,
            CAST([{", ".join(f"has_{each}" for each in EVIDENCE)}], 'Array(UInt8)') AS evidence,
            last_arrived
        FROM ({folded})
        WHERE {having}
        """,
        arms=list(plan.arm_names),
        strata=list(plan.strata),
        **plan_parameters(plan),
        **compiler.parameters,
    )
