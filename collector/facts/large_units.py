"""Keeps the sums of units that have many requests, such as organisations.

A look redoes each changed unit from all its requests, which for these would be the whole history.
So their `UnitSums` are kept, and only the changed requests are taken out and put in again. What a
unit's first requests in a step decide is not kept: if those change, it is redone like any other.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stopline.analysis.plan.model import Plan
from stopline.analysis.stats.facts import Facts, Floats, Ints, Mask
from stopline.analysis.stats.leaving import beginnings_end
from stopline.analysis.stats.moments import Layout
from stopline.analysis.stats.openings import are_openings, milliseconds
from stopline.analysis.stats.summary import (
    Frame,
    OverRequests,
    OverUnits,
    Placed,
    Summary,
    combine,
    over_units,
    steps_of,
)
from stopline.analysis.stats.unit_sums import Condensed, UnitSums
from stopline.collector.facts.cache import FactCache, Hashes, distinct, is_among
from stopline.collector.facts.row_index import Rows

LARGE_REQUESTS = 200

_MOST_NEIGHBOURS = 500_000  # they are all in memory at once
_KEEPING = threading.Lock()  # not one for each instance, since those are pickled
_PLACE = ("unit", "time", "arm", "stratum")


class Change(NamedTuple):
    units: Hashes
    """Those whose changes it covers."""
    of_requests: OverRequests
    before: OverUnits
    after: OverUnits


class LargeUnits:
    """For one frame, and as of the last look. After any error it is fit for nothing."""

    def __init__(self, plan: Plan, frame: Frame) -> None:
        self._plan, self._frame = plan, frame
        self._ids: Hashes = np.empty(0, np.uint64)
        self._arm: Ints = np.empty(0, np.int64)
        self._begun: Floats = np.empty((0, len(frame.step_starts)))
        """By unit and step, the time of the last request that its beginning rests on."""
        self._sums: Condensed = {}

    def summarize(self, facts: Facts, as_of: float) -> Summary:
        """Of whole units. The large ones among them are kept from now on. Threads may share it."""
        placed = Placed(self._plan, facts, self._frame, as_of)
        summary, is_large = placed.summary(), np.bincount(placed.layout.unit) >= LARGE_REQUESTS
        if is_large.any() and not self._plan.caps_users:  # kept sums cannot give `busy` weights
            if not is_large.all():
                theirs = placed.facts[is_large[placed.layout.unit]]
                placed = Placed(self._plan, theirs, self._frame, as_of)
            with _KEEPING:
                self._keep(placed)
        return summary

    def update(
        self, cache: FactCache, stale: Facts, fresh: Facts, matured: Rows, then: float, now: float
    ) -> Change | None:
        """It forgets the changed units that it does not cover, and they must be summarized anew."""
        if not len(self._ids):
            return None
        view, changed = cache.view, fresh.request
        moved_at = self._earliest_moves(stale[self._holds(stale)], fresh[self._holds(fresh)])
        moved = np.flatnonzero(np.isfinite(moved_at))
        step = np.searchsorted(self._frame.step_starts[1:], moved_at[moved], "right")
        is_early = moved_at[moved] <= self._begun[moved, step]
        near = self._neighbours(cache, moved[~is_early], moved_at)
        if len(near) > _MOST_NEIGHBOURS:
            near, is_early = near[:0], np.ones_like(is_early)
        self._forget(moved[is_early])
        rows = distinct(np.concatenate([near, matured]))
        others = cache[rows[~is_among(view.request[rows], changed)]]
        others = others[self._holds(others)]
        sides = [Facts.concatenate([others, each[self._holds(each)]]) for each in (stale, fresh)]
        opens = [are_openings(side, self._index(side)) for side in sides]
        # A re-ask may reach back into a beginning.
        early = []
        for side, differs in zip(sides, _differing(sides, opens), strict=True):
            unit, step = self._index(side), steps_of(side, self._frame.step_starts)
            early.append(unit[differs & (side.time <= self._begun[unit, step])])
        self._forget(np.concatenate(early))
        matters = is_among(others.request, view.request[matured])
        matters |= opens[0][: len(others)] != opens[1][: len(others)]
        kept = [
            self._holds(s) & np.append(matters, np.ones(len(s) - len(others), bool)) for s in sides
        ]
        before, after = ((s[k], o[k]) for s, o, k in zip(sides, opens, kept, strict=True))
        return self._apply(before, after, then, now)

    def _apply(
        self, before: tuple[Facts, Mask], after: tuple[Facts, Mask], then: float, now: float
    ) -> Change | None:
        """Each side is some requests, and which of them are opening questions."""
        plan, frame = self._plan, self._frame
        ids = distinct(np.concatenate([before[0].unit, after[0].unit]))
        if not len(ids):
            return None
        index = self._ids.searchsorted(ids)
        arm, shape = (
            self._arm[index],
            (len(plan.arms), len(frame.step_starts), len(plan.stratum_names)),
        )

        def placed(facts: Facts, opens: Mask, as_of: float) -> Placed:
            unit, step = ids.searchsorted(facts.unit), steps_of(facts, frame.step_starts)
            layout = Layout(shape, unit, step, facts.stratum.astype(np.int64), arm, opens)
            return Placed(plan, facts, frame, as_of, (ids, layout))

        def finished(sums: Condensed) -> OverUnits:
            return over_units(plan, frame, UnitSums.expanded(ids, arm, len(plan.arms), sums))

        out, in_ = placed(*before, then), placed(*after, now)
        old = {key: sums[index] for key, sums in self._sums.items()}
        new = combine(old, combine(in_.unit_sums.condensed(), out.unit_sums.condensed(), -1))
        for key, sums in new.items():
            self._sums[key][index] = sums
        of_requests = combine(in_.over_requests(), out.over_requests(), -1)
        return Change(ids, of_requests, finished(old), finished(new))

    def _earliest_moves(self, stale: Facts, fresh: Facts) -> Floats:
        """By unit, the first time at which a request or a re-ask has come or gone."""
        earliest, sides = np.full(len(self._ids), np.inf), [stale, fresh]
        moved = _differing(sides)
        reasked = _differing(sides, [np.nan_to_num(each.reask_seconds, nan=-1) for each in sides])
        for side, is_moved, is_reasked in zip(sides, moved, reasked, strict=True):
            time = np.where(is_moved, side.time, side.time + side.reask_seconds - 0.002)
            np.fmin.at(earliest, self._index(side)[is_reasked], time[is_reasked])
        return earliest

    def _neighbours(self, cache: FactCache, units: Ints, moved_at: Floats) -> Rows:
        """All that decides which requests open a question, wherever a move may have changed that.

        A re-ask falls on a request next to it in time. So a move reaches back to the request before
        it, and whether that one opens depends on the re-asks since the one before that.
        """
        if not len(units):
            return np.empty(0, np.intp)
        view, ids, moved_at = cache.view, self._ids[units], moved_at[units]
        since, reach = np.full(len(ids), np.nan), 1.0
        while np.isnan(since).any():
            after = moved_at[np.isnan(since)].min() - reach
            rows, unit = _of(ids, view, cache.between(after, np.inf))
            ms = milliseconds(view.time[rows])
            earlier = ms < milliseconds(moved_at)[unit]
            last, but_one = np.full((2, len(ids)), -1)
            np.maximum.at(last, unit[earlier], ms[earlier])
            earlier &= ms < last[unit]
            np.maximum.at(but_one, unit[earlier], ms[earlier])
            found = (but_one >= 0) | (after < 0)
            since, reach = np.where(found, but_one / 1_000 - 0.002, since), 4 * reach
        reasked, theirs = _of(ids, view, cache.reasked_since(since.min()))
        again = view.time[reasked] + view.reask_seconds[reasked]
        rows, unit = _of(ids, view, cache.between(since.min(), np.inf))
        return np.concatenate([rows[view.time[rows] > since[unit]], reasked[again > since[theirs]]])

    def _keep(self, placed: Placed) -> None:
        self._forget(np.flatnonzero(is_among(self._ids, placed.ids)))
        sums = placed.unit_sums.condensed()
        begun = beginnings_end(placed.layout.where(placed.opens), placed.facts.time[placed.opens])
        self._ids, self._arm = (
            np.append(self._ids, placed.ids),
            np.append(self._arm, placed.layout.arm_of_unit),
        )
        self._begun = np.concatenate([self._begun, begun])
        self._sums = {
            k: np.concatenate([self._sums.get(k, new[:0]), new]) for k, new in sums.items()
        }
        self._select(self._ids.argsort())

    def _forget(self, units: Ints) -> None:
        if len(units):
            self._select(np.delete(np.arange(len(self._ids)), units))

    def _select(self, units: Ints) -> None:
        self._ids, self._arm, self._begun = self._ids[units], self._arm[units], self._begun[units]
        self._sums = {key: sums[units] for key, sums in self._sums.items()}

    def _holds(self, facts: Facts) -> Mask:
        return facts.counts & is_among(facts.unit, self._ids)

    def _index(self, facts: Facts) -> Ints:
        return self._ids.searchsorted(facts.unit)


def _of(ids: Hashes, view: Facts, rows: Rows) -> tuple[Rows, Ints]:
    """Those of the rows that count for these units, and the index of each one's."""
    rows = rows[is_among(view.unit[rows], ids) & (view.arm[rows] >= 0)]
    return rows, ids.searchsorted(view.unit[rows])


def _differing(sides: list[Facts], also: list[NDArray[Any]] | None = None) -> list[Mask]:
    """For each of two sides, the requests that the other lacks, or has in another place."""
    one, other = sides
    _, *pairs = np.intersect1d(one.request, other.request, assume_unique=True, return_indices=True)
    columns = [[getattr(side, name) for side in sides] for name in _PLACE] + (
        [also] if also else []
    )
    same = np.logical_and.reduce([a[pairs[0]] == b[pairs[1]] for a, b in columns])
    differing = [np.ones(len(side), bool) for side in sides]
    for flags, rows in zip(differing, pairs, strict=True):
        flags[rows[same]] = False
    return differing
