"""What a summary needs to know of each unit, in a form that adds over the unit's requests."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stopline.analysis.stats.facts import Ints
from stopline.analysis.stats.moments import Terms

Condensed = dict[tuple[str, Any], NDArray[Any]]
"""Arrays with a row for each unit, however many requests it has."""


class UnitSums(NamedTuple):
    ids: NDArray[np.uint64]
    arm: Ints
    terms: dict[Any, Terms]
    counts: dict[object, Ints]
    """Of requests, with a row for each unit."""

    def condensed(self) -> Condensed:
        """They no longer say which requests open a question, which `busy` weights go by."""
        terms = {("terms", key): its.by_unit() for key, its in self.terms.items()}
        return terms | {("counts", key): its for key, its in self.counts.items()}

    @staticmethod
    def expanded(ids: NDArray[np.uint64], arm: Ints, arms: int, sums: Condensed) -> "UnitSums":
        terms = {
            k: Terms.of_units(its, arms, arm) for (kind, k), its in sums.items() if kind == "terms"
        }
        return UnitSums(
            ids, arm, terms, {k: its for (kind, k), its in sums.items() if kind == "counts"}
        )
