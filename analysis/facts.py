"""One row per stamped request: all that the statistics know of the events."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

UNUSABLE = -1
"""The arm of a request that names an arm the plan lacks, or lacks the plan's unit."""

EVIDENCE = ("documents", "ticket", "expected_status")
"""What a request must carry for a critical rule to be able to check it."""


@dataclass(frozen=True)
class Facts:
    request: NDArray[np.uint64]  # hashes of the ids
    unit: NDArray[np.uint64]
    org: NDArray[np.uint64]  # 0 for none
    time: Floats  # seconds since the epoch; 0 for a table row without one
    arm: NDArray[np.int8]  # the arm served, as an index into `plan.arm_names`
    stratum: NDArray[np.int8]  # an index into `plan.stratum_names`
    bucket: NDArray[np.int16]  # unused under external assignment
    failed: Mask
    unfinished: Mask  # still `started`
    complete: Mask  # a table row, which waits for no window
    lines: NDArray[np.uint32]  # distinct events about the request
    versions: NDArray[np.uint32]  # an index into `Observation.version_sets`
    values: Floats  # a column for each of `plan.metrics`; NaN is outside the denominator
    feeds: Mask  # a column for each of `plan.feed_uses`
    evidence: Mask  # a column for each of EVIDENCE

    def __len__(self) -> int:
        return len(self.request)

    def __getitem__(self, rows: Mask | NDArray[np.intp] | slice) -> "Facts":
        return Facts(*(column[rows] for column in self.columns))

    @property
    def columns(self) -> list[NDArray[Any]]:
        return [getattr(self, field.name) for field in fields(self)]

    @staticmethod
    def concatenate(parts: Sequence["Facts"]) -> "Facts":
        by_column = zip(*(part.columns for part in parts), strict=True)
        return Facts(*map(np.concatenate, by_column))
