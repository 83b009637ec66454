"""Keeps a summary in step with a cache of facts, by redoing only what has changed."""

from dataclasses import replace
from functools import partial, reduce
from itertools import chain, starmap

import numpy as np

from stopline.analysis.plan.model import Plan
from stopline.analysis.stats.facts import Facts
from stopline.analysis.stats.summary import (
    Frame,
    OverUnits,
    Summary,
    combine,
    summarize,
    summarize_all,
    with_outsized_capped,
)
from stopline.analysis.stats.thresholds import freeze_thresholds, samples
from stopline.collector.facts.cache import FactCache, Hashes, distinct, is_among
from stopline.collector.facts.large_units import LargeUnits
from stopline.collector.requests.chunks import in_pairs

_FEW_FACTS = 10_000
_MOST_CANCELLATION = 1e4


class RunningSummary:
    """After any error it is fit for nothing. A `frame` that it is given lacks its thresholds."""

    def __init__(self, plan: Plan, cache: FactCache, frame: Frame, as_of: float) -> None:
        self._plan, self._cache, self._as_of = plan, cache, as_of
        self.frame = self._with_thresholds(frame)
        self.sums = self._afresh()
        self.to_read = self._capped()
        """With its outsized units capped."""

    def update(self, stale: Facts, fresh: Facts, frame: Frame, as_of: float) -> None:
        """The cache has had `stale` replaced by `fresh`."""
        then, self._as_of, sums = self._as_of, as_of, None
        if replace(frame, thresholds=self.frame.thresholds) == self.frame:
            frame, sums = self.frame, self._updated(stale, fresh, then)
            if sums is self.sums:
                return
        if sums is None or self._may_move(sums, stale, fresh):
            frame = self._with_thresholds(frame)
        is_same, self.frame = frame == self.frame, frame
        self.sums = sums if sums and is_same else self._afresh()
        self.to_read = self._capped()

    def _with_thresholds(self, frame: Frame) -> Frame:
        found = freeze_thresholds(self._plan, self._cache.stretches(), frame.step_starts)
        thresholds, self._settled_at = found
        return replace(frame, thresholds=thresholds)

    def _afresh(self) -> Summary:
        self._large = large = LargeUnits(self._plan, self.frame)
        summarize_part = partial(large.summarize, as_of=self._as_of)
        return reduce(combine, in_pairs(summarize_part, self._cache.by_units()))

    def _capped(self) -> Summary:
        def summarize_units(units: Hashes) -> Summary:
            theirs = self._cache[self._cache.of_units(units)]
            return summarize(self._plan, theirs, self.frame, self._as_of)

        return with_outsized_capped(self._plan, self.sums, summarize_units)

    def _updated(self, stale: Facts, fresh: Facts, then: float) -> Summary | None:
        """With the changed units redone. None if it is better done afresh."""
        plan, cache, now, sums = self._plan, self._cache, self._as_of, self.sums
        matured = cache.between(*sorted((then - plan.window, now - plan.window)))
        if 2 * len(matured) > len(cache) > _FEW_FACTS:
            return None
        view, changed = cache.view, fresh.request
        counted = matured[view.arm[matured] >= 0]
        units = [stale.unit[stale.counts], fresh.unit[fresh.counts], view.unit[counted]]
        left, taken_out = distinct(np.concatenate(units)), list[OverUnits]()
        if large := self._large.update(cache, stale, fresh, counted, then, now):
            sums = combine(combine(sums, large.of_requests), combine(large.after, large.before, -1))
            left, taken_out = left[~is_among(left, large.units)], [large.before]
            stale, fresh = (f[~(f.counts & is_among(f.unit, large.units))] for f in (stale, fresh))
        if len(left) or len(stale) or len(fresh):
            rows = cache.of_units(left)
            if 2 * len(rows) > len(cache) > _FEW_FACTS:
                return None
            others = cache[rows[~is_among(view.request[rows], changed)]]
            before, after = (Facts.concatenate([others, each]) for each in (stale, fresh))
            taken_out.append(removed := summarize_all(plan, before.by_units(), self.frame, then))
            added = reduce(combine, (self._large.summarize(part, now) for part in after.by_units()))
            sums = combine(sums, combine(added, removed, -1))
        return None if any(_drowned(sums, each) for each in taken_out) else sums

    def _may_move(self, after: Summary, *changed: Facts) -> bool:
        """Whether a threshold's check has come due, or a request that one rests on has changed."""
        early = (facts[facts.time <= self._settled_at] for facts in changed)
        was, now = (samples(self._plan, [f[f.request.argsort()]]).values() for f in early)
        columns = zip(chain(*was), chain(*now), strict=True)
        return self.sums.checks != after.checks or not all(starmap(np.array_equal, columns))


def _drowned(summary: Summary, removed: OverUnits) -> bool:
    """Whether a huge value was taken out again, leaving rounding noise as large as the rest."""
    return any(
        removed.moments[key].squares.sum() > _MOST_CANCELLATION * abs(moments.squares.sum())
        for key, moments in summary.moments.items()
    )
