"""The sums of each series that a plan's rules are tested on."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stopline.analysis.plan import metrics
from stopline.analysis.plan.model import Plan, Rule
from stopline.analysis.stats import sampling
from stopline.analysis.stats.facts import Facts, Floats, Mask
from stopline.analysis.stats.moments import Layout, Moments, Terms, Weighting
from stopline.analysis.stats.quantiles import Multiset
from stopline.analysis.stats.series import (
    Presence,
    Series,
    Traffic,
    Values,
    evaluate,
    excess,
    is_counted,
    series_for,
)
from stopline.analysis.stats.thresholds import Thresholds, column, in_sample

Needed = dict[Series, set[Weighting]]


def usual_weighting(plan: Plan) -> Weighting:
    return "capped" if plan.caps_weights else "plain"


def series_terms(
    plan: Plan, facts: Facts, layout: Layout, mature: Mask, series: Series
) -> tuple[Terms, Floats | None]:
    """With, if it is clipped, how many values lie beyond the worst and by how much, by cell."""
    values = evaluate(series, plan, facts, layout.arm)
    if isinstance(series, Values) and plan.metrics[series.metric].is_partly_scored:
        # A late outcome may decide it.
        decided = facts.decided | np.isnan(column(plan, facts, series.metric))
        layout, values = sampling.by_kind(layout, values, decided)
    kept = is_counted(series, plan, facts, mature) & ~np.isnan(values)
    layout, values = layout.where(kept), values[kept]
    if not (isinstance(series, Values) and series.is_clipped):
        return Terms(layout, values), None
    beyond = excess(series, values)
    by_cell = np.array([layout.by_cell(beyond > 0), layout.by_cell(beyond)])
    return Terms(layout, values.clip(series.least, series.most)), by_cell


def moments_of(
    terms: Mapping[Series, Terms], needed: Needed, predicted: Mapping[str, Floats]
) -> dict[tuple[Series, Weighting], Moments]:
    made: dict[tuple[Terms, Weighting], Moments] = {}  # two series may be the same terms
    for series, weightings in needed.items():
        its, x = terms[series], predicted.get(series.metric) if isinstance(series, Values) else None
        made |= {
            (its, w): its.weighted(its.weights(w), x) for w in weightings if (its, w) not in made
        }
    return {
        (s, each): made[terms[s], each] for s, weightings in needed.items() for each in weightings
    }


class SeriesSums:
    def __init__(
        self, plan: Plan, facts: Facts, layout: Layout, mature: Mask, thresholds: Thresholds
    ) -> None:
        self._plan, self._facts, self._layout, self._thresholds = plan, facts, layout, thresholds
        self.terms: dict[Series, Terms] = {}
        self.excess: dict[Values, Floats] = {}
        for series in needed_series(plan, thresholds):
            if isinstance(series, Values) and series.late and self._has_nothing_late(series):
                self.terms[series] = self.terms[replace(series, late=False)]
                continue
            self.terms[series], beyond = series_terms(plan, facts, layout, mature, series)
            if isinstance(series, Values) and beyond is not None:
                self.excess[series] = beyond

    def _has_nothing_late(self, series: Values) -> bool:
        values = evaluate(series, self._plan, self._facts, self._layout.arm)
        return np.array_equal(
            values, column(self._plan, self._facts, series.metric), equal_nan=True
        )

    def tail(self, rule: Rule) -> tuple[Mask, Terms, Terms]:
        """A quantile's baseline requests, and since any restart, those over and at least at it."""
        ms, since, *_ = self._thresholds[rule]
        sampled = in_sample(self._plan, rule, self._facts)
        layout = self._layout.where(kept := sampled & (self._facts.time >= since))
        values = column(self._plan, self._facts, rule.name)[kept]
        over, at_least = values > (ms or 0), values >= (ms or 0)
        return sampled, Terms(layout, over.astype(float)), Terms(layout, at_least.astype(float))

    def latencies(self) -> dict[tuple[str, int, int], Multiset]:
        plan, layout, multisets = self._plan, self._layout, {}
        for metric in {rule.name for rule in plan.rules if rule.quantile is not None}:
            since = max(t.since for rule, t in self._thresholds.items() if rule.name == metric)
            values = evaluate(Values(metric), plan, self._facts, layout.arm)
            values = np.where(self._facts.time >= since, values, np.nan)
            for arm in range(len(plan.arms)):
                in_arm, strata = values[layout.arm == arm], layout.stratum[layout.arm == arm]
                for stratum in range(len(plan.stratum_names)):
                    multisets[metric, arm, stratum] = Multiset.of(in_arm[strata == stratum])
        return multisets


def needed_series(plan: Plan, thresholds: Thresholds) -> Needed:
    needed: Needed = {}

    def need(series: Series | None, weighting: Weighting | None = None) -> None:
        if series is not None:
            needed.setdefault(series, set()).add(weighting or usual_weighting(plan))

    need(Traffic())
    for rule in plan.rules:
        need(series_for(plan, rule, thresholds))
        if not rule.counts_slow:
            need(Values(rule.name))
    for rule in plan.deciding_rules:
        need(series_for(plan, rule, thresholds, to_halt=True))
        if plan.metrics[rule.name].waits:
            need(series_for(plan, rule, thresholds, view="late"))
        need(series_for(plan, rule, thresholds, view="answered"))
        if plan.caps_users:
            need(series_for(plan, rule, thresholds), "plain")
        if plan.caps_users and rule == plan.north_star:
            need(series_for(plan, rule, thresholds, to_halt=True), "busy")
    for use, (metric, feed) in enumerate(plan.feed_uses):
        if metric in plan.deciding_metrics and metrics.is_sampled(feed):
            need(Presence(use))
    return needed
