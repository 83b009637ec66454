"""A rule's rate, spread and correlation among an earlier experiment's requests."""

import math
from collections.abc import Iterator

import numpy as np

from stopline.analysis.forecast.measurements import (
    Measurement,
    Option,
    rounded,
)
from stopline.analysis.plan.model import Plan, Rule
from stopline.analysis.stats.evidence import Evidence
from stopline.analysis.stats.facts import Facts, Floats, Mask
from stopline.analysis.stats.moments import weight_of
from stopline.analysis.stats.series import Values, evaluate, is_counted
from stopline.analysis.stats.series_sums import usual_weighting
from stopline.analysis.stats.windows import compared
from stopline.analysis.text import count, duration

LEAST_VALUES = 100
_OF_A_RULE: tuple[Option, ...] = ("--rate", "--sd", "--mean", "--correlation", "--p95-over-median")
_NOISIEST_CORRELATION = 0.04
_LEAST_TAIL = 1.01


class Outcomes:
    """Each rule's values, counted, weighted and clipped as a look would."""

    def __init__(self, plan: Plan, facts: Facts, now: float) -> None:
        self._plan, self._facts = plan, facts
        self._evidence: Evidence = compared(plan, facts, facts[:0], now)
        self._mature = facts.complete | (facts.time <= now - plan.window)
        self._units = np.unique(facts.unit, return_inverse=True)[1]

    def of(self, rule: Rule) -> Iterator[Measurement]:
        plan, evidence, facts = self._plan, self._evidence, self._facts
        series, stratum = evidence.series(rule), plan.stratum_index(rule.stratum)
        cells = (0, 0, slice(None) if stratum is None else stratum)
        due = is_counted(series or Values(rule.name), plan, facts, self._mature)
        due = due if stratum is None else due & (facts.stratum == stratum)
        moments = evidence.moments(series)
        values = round(moments.count[cells].sum()) if moments else 0
        why = self._why_not(rule, int(due.sum()), values)
        is_heard = values and not self._silent(rule)
        share = rounded(values / due.sum()) if is_heard else None
        yield Measurement(
            option="--scored-share", value=share, requests=int(due.sum()), why_not=why
        )
        if why or series is None or moments is None:
            yield from (Measurement(option=option, why_not=why) for option in _OF_A_RULE)
            return
        weight = moments.weight[cells].sum()
        mean = moments.raw_total[cells].sum() / weight
        variance = max(moments.raw_squares[cells].sum() / weight - mean**2, 0.0)
        is_yes_no = rule.name.startswith("score.") and evidence.worst(rule) is None
        is_share = not plan.is_amount(rule) or (is_yes_no and not moments.fractions)
        figures: dict[Option, float] = {"--rate": mean}
        if not is_share:
            figures = {"--mean": mean, "--sd": math.sqrt(variance)}
        if rule.quantile is not None:
            latencies = evidence.baseline_latencies(rule, rule.stratum)
            median, p95 = latencies.quantile(0.5), latencies.quantile(0.95)
            tail = p95 / median if p95 and median else None
            figures = {"--p95-over-median": rounded(max(tail, _LEAST_TAIL))} if tail else {}
        for option, value in figures.items():
            yield Measurement(option=option, value=rounded(value, 4), requests=values)
        each = evaluate(series, plan, facts, np.zeros(len(facts), np.int64))
        each = each.clip(series.least, series.most) if isinstance(series, Values) else each
        rarity = 2 * math.sqrt(variance) if is_share else 1.0
        yield self._correlation(each, due & ~np.isnan(each), rarity)

    def _silent(self, rule: Rule) -> list[str]:
        silent = self._evidence.seen.summary.silent_feeds(self._plan)
        return [feed for metric, feed in silent if metric == rule.name]

    def _why_not(self, rule: Rule, due: int, values: int) -> str:
        plan = self._plan
        is_young = plan.metrics[rule.name].waits and 2 * self._mature.sum() < len(self._mature)
        if is_young and values < LEAST_VALUES:
            return f"only {due:,} of its requests are past the window of {duration(plan.window)}"
        if silent := self._silent(rule):
            return f"no request had {' or '.join(silent)}"
        return f"only {count(values, 'request')} had it" if values < LEAST_VALUES else ""

    def _correlation(self, values: Floats, kept: Mask, rarity: float) -> Measurement:
        """Over the pairs of one unit's requests, weighted as they enter an estimate's error.

        Sizing takes a rare event to be less alike than the option says, by `rarity`.
        """
        values, unit, stratum = values[kept], self._units[kept], self._facts.stratum[kept]
        usual = np.bincount(stratum, values) / np.maximum(np.bincount(stratum), 1)
        residuals, sent = values - usual[stratum], np.bincount(unit)
        weights = weight_of(sent, usual_weighting(self._plan)) ** 2
        pairs = weights * sent * (sent - 1)
        scale = rarity * pairs.sum()
        noise = math.sqrt(2 * weights @ pairs) / scale if scale else math.inf
        if noise > _NOISIEST_CORRELATION or not values.var():
            why = "too few came again" if values.var() else "it never varied"
            return Measurement(option="--correlation", why_not=why)
        products = np.bincount(unit, residuals) ** 2 - np.bincount(unit, residuals**2)
        found = np.clip(weights @ products / scale / values.var(), 0, 1)
        return Measurement(option="--correlation", value=round(found, 3), requests=len(values))
