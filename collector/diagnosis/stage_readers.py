"""What the failure list takes from a pass: failures and time by stage, and the newest failures."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.collector.diagnosis.scope import Scope
from stopline.collector.diagnosis.tallies import Tallier
from stopline.collector.requests.latency import LATENCY_COLUMNS, timed_stages

# As a WHERE, this would be pushed down to the shards, which have no findings.
ORDINARY = """request_hash NOT IN (
    SELECT request_hash FROM findings FINAL WHERE standing AND startsWith(rule, 'critical.')
)"""


class StageReader:
    """`stage` is the SQL for the one at which a request failed, or else ''."""

    def __init__(self, scope: Scope, stage: str) -> None:
        self.failures, self.times = Tallier(scope.rollout), Tallier(scope.rollout)
        self.columns = {"stage": stage, "settled": f"toBool({scope.settled})"}
        self.columns |= self.failures.columns | LATENCY_COLUMNS

    def add(self, requests: pa.RecordBatch) -> None:
        rows = np.flatnonzero(pc.not_equal(requests["stage"], ""))
        settled, stages = np.asarray(requests["settled"]), requests["stage"].take(rows)
        self.failures.add(requests, settled, rows, stages, np.ones(len(rows)))
        rows, stages, ms = timed_stages(requests)
        self.times.add(requests, np.bincount(rows, minlength=len(requests)) > 0, rows, stages, ms)


class NewestReader:
    """By arm and stage, how many failures are not critical, and the newest of them.

    A request counts as an earlier pass had it.
    """

    def __init__(self, stage: str, limit: int) -> None:
        self.columns = {name: name for name in ("request_hash", "time")}
        self.columns |= {"stage": stage, "ordinary": f"toBool({ORDINARY})"}
        self.counts = Counter[tuple[int, str]]()
        self.newest: dict[tuple[int, str], list[tuple[int, int]]] = defaultdict(list)
        """Minus the time, and the hash."""
        self._limit = limit
        self._read: list[NDArray[np.uint64]] = []
        self._earlier: NDArray[np.uint64] | None = None

    def begin_last_pass(self) -> None:
        self._earlier = np.concatenate([np.empty(0, np.uint64), *self._read])

    def add(self, requests: pa.RecordBatch) -> None:
        hashes, age = np.asarray(requests["request_hash"]), -np.asarray(requests["time"])
        kept = np.asarray(pc.and_(requests["ordinary"], pc.not_equal(requests["stage"], "")))
        if self._earlier is None:
            self._read.append(hashes.copy())
        else:
            kept = kept & ~np.isin(hashes, self._earlier)
        rows = np.flatnonzero(kept)
        rows = rows[np.lexsort((hashes[rows], age[rows]))]
        stages, arms = requests["stage"].take(rows), np.asarray(requests["arm_index"])[rows]
        for stage in stages.unique().to_pylist():
            at_stage = np.asarray(pc.equal(stages, stage))
            for arm in np.unique(arms[at_stage]).tolist():
                its = rows[at_stage & (arms == arm)]
                self.counts[arm, stage] += len(its)
                first = its[: self._limit]
                found = zip(age[first].tolist(), hashes[first].tolist(), strict=True)
                self.newest[arm, stage] = sorted([*self.newest[arm, stage], *found])[: self._limit]
