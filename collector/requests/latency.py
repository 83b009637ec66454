"""How long each stage took in each arm. It describes; only a plan's own rules decide."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.diagnosis.stage_growth import busiest
from stopline.analysis.plan.metrics import FailedStatus
from stopline.analysis.plan.model import Plan
from stopline.analysis.stats.facts import Floats, Ints
from stopline.collector.requests.fold_sql import ARM_INDEX, plan_parameters, requests_sql
from stopline.collector.store.client import Store

QUANTILES = (0.5, 0.95, 0.99)
SAMPLED_REQUESTS = 20_000
LATENCY_COLUMNS = {
    "stage_ms": "CAST(latency_ms, 'Array(Tuple(String, Nullable(Float64)))')",
    "failed": f"toBool(status IN {get_args(FailedStatus)})",
    "finished": f"toBool(status NOT IN {('started', *get_args(FailedStatus))})",
}


@dataclass(frozen=True)
class StageLatency:
    arm: str
    stage: str
    n: int
    quantiles_ms: dict[float, float]


@dataclass(frozen=True)
class Latencies:
    stages: list[StageLatency]
    """`total` and then the other stages by name, each with its arms in the plan's order."""
    failed: dict[str, int]
    """By arm, the requests that are left out because they failed. Every arm has an entry."""
    total_stages: int = 0
    """`stages` holds the busiest of them."""


class LatencyReader:
    """Each finished request once, in the arm that served it."""

    columns = LATENCY_COLUMNS

    def __init__(self, plan: Plan) -> None:
        self._arms = plan.arm_names
        self._failed = np.zeros(len(self._arms), np.int64)
        self._ms: dict[str, list[tuple[NDArray[np.int8], Floats]]] = defaultdict(list)
        """By stage, with the arm of each."""

    def add(self, requests: pa.RecordBatch) -> None:
        arm, (rows, stages, ms) = np.asarray(requests["arm_index"]), timed_stages(requests)
        self._failed += np.bincount(arm[np.asarray(requests["failed"])], minlength=len(self._arms))
        named = stages.dictionary_encode()
        codes = np.asarray(named.indices)
        by_stage = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum())
        for stage, its in zip(named.dictionary.to_pylist(), by_stage, strict=False):
            self._ms[stage].append((arm[rows[its]], ms[its]))

    def latencies(self, strides: Sequence[int] | None = None) -> Latencies:
        """`strides` say, by arm, how many requests each one that was read stands for."""
        each = np.array(strides or [1] * len(self._arms))
        counts = {s: sum(each[arm].sum() for arm, _ in parts) for s, parts in self._ms.items()}
        stages = []
        for stage in busiest(Counter(counts)):
            arm, ms = map(np.concatenate, zip(*self._ms[stage], strict=True))
            for index, name in enumerate(self._arms):
                if len(its := ms[arm == index]):
                    found = dict(zip(QUANTILES, np.quantile(its, QUANTILES).tolist(), strict=True))
                    stages.append(StageLatency(name, stage, len(its) * int(each[index]), found))
        failed = dict(zip(self._arms, (self._failed * each).tolist(), strict=True))
        return Latencies(stages, failed, len(counts))


def timed_stages(requests: pa.RecordBatch) -> tuple[Ints, pa.Array, Floats]:
    """Of those that finished and did not fail, each stage's row, name and milliseconds."""
    rows = np.asarray(pc.list_parent_indices(requests["stage_ms"]))
    stages, ms = requests["stage_ms"].flatten().flatten()
    kept = np.asarray(requests["finished"])[rows] & np.asarray(ms.is_valid())
    return rows[kept], stages.filter(kept), np.asarray(ms.filter(kept), np.float64)


class RecentLatencies:
    """The same for the versions of requests that have arrived lately. One thread at a time.

    This is read every few seconds, so its cost must not grow with the traffic. A busy arm's figures
    come from a sample by request hash, and its counts are scaled up.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, tuple[object, Latencies]] = {}

    def read(self, plans: Sequence[Plan], arrived_since: float) -> dict[str, Latencies]:
        """By experiment. One whose recent rows are the same as last time takes no query."""
        rows = self._store.rows(
            f"""SELECT stamp.1 AS id, sumMap(map(stamp.2, 1)), min(arrived), max(arrived)
            FROM events ARRAY JOIN CAST(arms, 'Array(Tuple(String, String))') AS stamp
            WHERE type = 'request' AND arrived >= {round(arrived_since * 1e6)} GROUP BY id"""
        )
        heard = {experiment: rest for experiment, *rest in rows}
        self._known = {plan.id: self._of(plan, heard.get(plan.id)) for plan in plans}
        return {experiment: latencies for experiment, (_, latencies) in self._known.items()}

    def _of(self, plan: Plan, heard: list[Any] | None) -> tuple[object, Latencies]:
        if heard is None:
            return None, Latencies([], dict.fromkeys(plan.arm_names, 0))
        known = self._known.get(plan.id)
        return (
            known
            if known and known[0] == heard
            else (heard, _read_recent(self._store, plan, *heard))
        )


def _read_recent(
    store: Store, plan: Plan, lines: Mapping[str, int], first: int, last: int
) -> Latencies:
    recent = f"type = 'request' AND arrived BETWEEN {first} AND {last}"
    arm = "indexOf({arms:Array(String)}, arms[{experiment:String}])"
    strides = [1 + lines.get(name, 0) // SAMPLED_REQUESTS for name in plan.arm_names]
    drawn = f"{arm} > 0 AND request_hash % greatest({strides}[{arm}], 1) = 0"
    sample = f"SELECT request_hash FROM events WHERE {recent} AND {drawn}"
    columns = ", ".join(f"{sql} AS {name}" for name, sql in LATENCY_COLUMNS.items())
    requests = store.arrow(
        f"""SELECT {ARM_INDEX}, {columns}
        FROM ({requests_sql(f"{recent} AND request_hash IN ({sample})")})
        WHERE arm IN {{arms:Array(String)}} AND NOT is_excluded""",
        arms=list(plan.arm_names),
        **plan_parameters(plan),
    )
    reader = LatencyReader(plan)
    for batch in requests.to_batches():
        reader.add(batch)
    return reader.latencies(strides)
