"""One row per stamped request: all that the statistics know of the events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

WITHDRAWN = -1
"""The arm of a request that later spans of its trace have unstamped, or given another id."""
UNUSABLE = -2
"""The arm of a request that names an arm the plan lacks, or lacks the plan's unit."""
EXCLUDED = -3
"""Less the index of the arm served, the arm of a request whose unit is under `exclude`."""

REQUESTS_PER_PART = 100_000
_MOST_PARTS = 200  # each part scans a whole column, so their number must not grow with the rows


@dataclass(frozen=True)
class Facts:
    request: NDArray[np.uint64]  # hashes of the ids
    unit: NDArray[np.uint64]
    org: NDArray[np.uint64]  # 0 for none
    session: NDArray[np.uint64]  # 0 for none
    time: Floats  # seconds since the epoch; 0 for a table row without one
    arm: NDArray[np.int8]  # the arm served, as an index into `plan.arm_names`
    stratum: NDArray[np.int8]  # an index into `plan.stratum_names`
    bucket: NDArray[np.int16]  # unused under external assignment
    failed: Mask
    cancelled: Mask
    unfinished: Mask  # still `started`
    complete: Mask  # a table row, which waits for no window
    unpriced: Mask  # it has tokens, and the plan's prices give it no cost
    lines: NDArray[np.uint32]  # distinct events about the request
    merged: NDArray[np.uint32]  # other users' requests that had the same id, and so are lost
    versions: NDArray[np.uint32]  # an index into `Observation.version_sets`
    values: Floats  # a column for each of `plan.metrics`; NaN is outside the denominator
    late: NDArray[np.float32]  # `plan.waiting_metrics`, with outcomes after the window counted too
    scores: Floats  # a column for each of `plan.deciding_scores`
    decided: Mask  # `task_success` is known whatever the scores that it names
    reask_seconds: NDArray[np.float32]  # until the first re-ask; NaN for none
    feeds: Mask  # a column for each of `plan.feed_uses`
    evidence: Mask  # a column for each of EVIDENCE

    def __len__(self) -> int:
        return len(self.request)

    def __getitem__(self, rows: Mask | NDArray[np.intp] | slice) -> "Facts":
        if isinstance(rows, slice):
            return Facts(*(column[rows] for column in self.columns))
        rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
        # `take` is several times as fast, but first copies the whole of a column that has gaps.
        return Facts(*(c.take(rows, 0) if c.flags.c_contiguous else c[rows] for c in self.columns))

    @property
    def counts(self) -> Mask:
        """Whether each is in the metrics."""
        return self.arm >= 0

    @property
    def columns(self) -> list[NDArray[Any]]:
        return [getattr(self, field.name) for field in fields(self)]

    def by_units(self) -> Iterator["Facts"]:
        """Parts of bounded size, each with all the requests of its units."""
        if (parts := parts_for(len(self))) == 1:
            return iter([self])
        part_of = part_of_units(self.unit, parts)
        return (self[np.flatnonzero(part_of == part)] for part in range(parts))

    @staticmethod
    def concatenate(parts: Sequence["Facts"]) -> "Facts":
        by_column = zip(*(part.columns for part in parts), strict=True)
        return Facts(*map(np.concatenate, by_column))


def parts_for(requests: int) -> int:
    return min(1 + requests // REQUESTS_PER_PART, _MOST_PARTS)


def part_of_units(units: NDArray[np.uint64], parts: int) -> NDArray[np.uint8]:
    return (units % np.uint64(parts)).astype(np.uint8)
