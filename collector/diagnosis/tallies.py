"""Sums amounts by stage, in the cells and groups of units that `Tallies` compares."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from stopline.analysis.diagnosis.stage_growth import GROUPS, Tally
from stopline.analysis.rollout import Rollout
from stopline.analysis.stats.facts import Floats, Ints, Mask
from stopline.collector.requests.fold_sql import UNIT_COLUMNS


class Tallier:
    def __init__(self, rollout: Rollout) -> None:
        plan = rollout.plan
        self.columns = {
            "time": "time",
            "stratum": "indexOf({strata:Array(String)}, difficulty)",
            "unit_group": f"cityHash64({UNIT_COLUMNS[plan.unit]}) % {GROUPS}",
        }
        self._starts = np.array([round(at * 1e6) for at in rollout.step_starts[1:]], np.int64)
        self._shape = (len(plan.arms), len(rollout.step_starts), len(plan.strata) + 1, GROUPS)
        self._sums: dict[tuple[str, int], Floats] = defaultdict(lambda: np.zeros(3))

    def add(
        self, requests: pa.RecordBatch, kept: Mask, rows: Ints, stages: pa.Array, amounts: Floats
    ) -> None:
        """Each amount has a stage and its request's row. Only the requests `kept` count."""
        step = self._starts.searchsorted(requests["time"], "right")
        place = requests["arm_index"], step, requests["stratum"], requests["unit_group"]
        slots = np.ravel_multi_index([np.asarray(each, np.int64) for each in place], self._shape)
        self._add([""], slots[kept], np.zeros(kept.sum()))
        named, counts = stages.dictionary_encode(), kept[rows]
        keys = np.asarray(named.indices, np.int64) * np.prod(self._shape) + slots[rows]
        self._add(named.dictionary.to_pylist(), keys[counts], amounts[counts])

    def __iter__(self) -> Iterator[Tally]:
        for (stage, slot), (requests, total, squares) in self._sums.items():
            arm, step, stratum, group = map(int, np.unravel_index(slot, self._shape))
            yield Tally(stage, arm, step, stratum, group, int(requests), total, squares)

    def _add(self, stages: list[str], keys: Ints, amounts: Floats) -> None:
        coded = pa.array(keys).dictionary_encode()
        index, slots = np.asarray(coded.indices), int(np.prod(self._shape))
        sums = np.column_stack([np.bincount(index, each) for each in (None, amounts, amounts**2)])
        for key, row in zip(coded.dictionary.to_pylist(), sums, strict=True):
            self._sums[stages[key // slots], key % slots] += row
