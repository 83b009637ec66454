"""Everything a verdict needs from the facts, as sums over units.

Summaries of disjoint sets of units add. So a look takes out what the changed units had
contributed and puts in what they contribute now, and a first look is the same with nothing to
take out.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from stopline.analysis.plan import allocation
from stopline.analysis.plan.model import Plan, Rule
from stopline.analysis.stats.covariate import NO_HISTORY, Covariate
from stopline.analysis.stats.facts import EXCLUDED, UNUSABLE, Facts, Floats, Ints, Mask
from stopline.analysis.stats.leaving import count_returns
from stopline.analysis.stats.moments import Layout, Moments, Terms, Weighting, weight_of, weighted
from stopline.analysis.stats.openings import are_openings
from stopline.analysis.stats.quantiles import Multiset
from stopline.analysis.stats.series import Series, Traffic, Values
from stopline.analysis.stats.series_sums import (
    SeriesSums,
    moments_of,
    needed_series,
    usual_weighting,
)
from stopline.analysis.stats.thresholds import Thresholds, checks_among
from stopline.analysis.stats.unit_sums import UnitSums

HOUR = 3_600
BUSY_REQUESTS = 100
OUTSIZED_SHARE = 0.05
"""Of its arm's requests in a step. A unit with more, if they are `BUSY_REQUESTS`, is outsized."""

_Sums = TypeVar("_Sums")


@dataclass(frozen=True)
class Frame:
    """What a summary depends on besides the facts and the time."""

    step_starts: tuple[float, ...]
    """When each step so far began, the first included."""

    thresholds: Thresholds
    covariate: Covariate = NO_HISTORY


@dataclass(frozen=True)
class OverRequests:
    """Sums that also add over one unit's requests, once its arm is known."""

    excess: dict[Values, Floats]  # how many lie beyond the worst, then by how much; each by cell
    scores: dict[str, Multiset]  # of `plan.deciding_scores`
    latencies: dict[tuple[str, int, int], Multiset]  # by metric, arm and stratum
    requests: dict[tuple[int, int, int], int]  # by arm, step and hour
    feeds: Ints  # requests by arm, step and `plan.feed_uses`
    evidence_requests: Ints  # by arm served, step and kind of evidence
    merged_requests: int
    orgs: dict[tuple[int, int], int]  # requests by organisation and arm served
    versions: dict[tuple[int, int], int]  # requests by versions and arm served
    unpriced: dict[tuple[int, int], int]  # likewise
    lines: Ints  # by step
    unusable_requests: Ints  # by step
    excluded_requests: int
    early_requests: int  # from before the start


@dataclass(frozen=True)
class OverUnits:
    """Sums that follow from each unit's `UnitSums`."""

    moments: dict[tuple[Series, Weighting], Moments]
    tails: dict[Rule, Floats]  # by step: a quantile's `Tail`, then all its baseline requests
    openings: Moments  # 1 for every opening question
    cancelled: Moments
    usage: Moments  # for each unit and step, its opening questions, under the cap
    busy_units: dict[tuple[int, int, int], int]  # their requests, by unit, arm and step
    units: Ints  # by arm
    mature_units: Ints  # by arm and step
    one_request_units: Ints  # by arm and step
    evidence_units: Ints  # by arm and kind
    crossed_units: int  # served two arms
    contaminated_units: int  # that, or an arm that their bucket does not give


@dataclass(frozen=True)
class OverBeginnings:
    """Sums that follow from each unit's first requests in each step."""

    returns: Ints  # as `count_returns` gives them
    new_units: dict[tuple[int, int, int], int]  # by arm, step and the hour they entered it


@dataclass(frozen=True)
class Summary(OverRequests, OverUnits, OverBeginnings):
    """Arms, steps and strata are indexes from 0. A unit is in the arm of its first request."""

    def latencies_of(self, metric: str, arm: int, stratum: int | None) -> Multiset:
        """Of a quantile rule, in one stratum or in all."""
        return Multiset.union(
            multiset
            for key, multiset in self.latencies.items()
            if key[:2] == (metric, arm) and stratum in (None, key[2])
        )

    @property
    def traffic(self) -> Moments:
        return next(m for (series, _), m in self.moments.items() if series == Traffic())

    @property
    def checks(self) -> list[int]:
        """How often each quantile's threshold has been checked in each step."""
        return [len(checks_among(round(n))) for tail in self.tails.values() for n in tail[:, -1]]

    def outsized(self) -> dict[tuple[int, int, int], float]:
        """Each such unit's share of its arm's requests, by unit, arm and step.

        Only an arm's largest can be one: harm to several large accounts must not be muted.
        """
        requests, busy = self.traffic.count.sum(axis=2), self.busy_units
        largest = {key[1:]: key for key in sorted(busy, key=lambda key: (busy[key], key))}
        shares = {key: busy[key] / requests[place] for place, key in largest.items()}
        return {key: float(share) for key, share in shares.items() if share > OUTSIZED_SHARE}

    def silent_feeds(self, plan: Plan) -> list[tuple[str, str]]:
        """Each metric with each of its feeds that has never been heard from."""
        return [use for index, use in enumerate(plan.feed_uses) if not self.feeds[..., index].any()]


def combine(sums: _Sums, other: object, sign: int = 1) -> _Sums:
    """Adds or subtracts a summary or some of its sums, or any two matching parts of them."""
    left, right = cast(Any, sums), cast(Any, other)
    if isinstance(left, Multiset):
        return cast(_Sums, left.plus(right, sign))
    if is_dataclass(left):
        parts = {
            f.name: combine(getattr(left, f.name), getattr(right, f.name), sign)
            for f in fields(right)
        }
        return cast(_Sums, replace(cast(Any, left), **parts))
    if isinstance(left, dict):
        merged = dict(left)
        for key, value in right.items():
            merged[key] = combine(left.get(key, 0), value, sign)
            if isinstance(value, int) and not merged[key]:
                del merged[key]
        return cast(_Sums, merged)
    return cast(_Sums, left + sign * right)


def summarize_all(plan: Plan, parts: Iterable[Facts], frame: Frame, as_of: float) -> Summary:
    return reduce(combine, (summarize(plan, part, frame, as_of) for part in parts))


def with_outsized_capped(
    plan: Plan, summary: Summary, summarize_units: Callable[[NDArray[np.uint64]], Summary]
) -> Summary:
    """To read from, not to add to. Outsized users keep their capped weight in the unweighted view.

    One account is too little to bound, so at full weight it would hold every candidate for good.
    """
    units = sorted({unit for unit, _, _ in summary.outsized()})
    if not (units and plan.caps_users):
        return summary
    theirs, moments = summarize_units(np.array(units, np.uint64)).moments, dict(summary.moments)
    for series in (series for series, weighting in theirs if weighting == "plain"):
        change = combine(theirs[series, "capped"], theirs[series, "plain"], -1)
        moments[series, "plain"] = combine(moments[series, "plain"], change)
    return replace(summary, moments=moments)


def summarize(plan: Plan, facts: Facts, frame: Frame, as_of: float) -> Summary:
    """`facts` must hold all the requests of each unit in it."""
    return Placed(plan, facts, frame, as_of).summary()


class Placed:
    """Requests, each with its unit's arm, its cell, and whether it is an opening question.

    That takes all of a unit's requests, unless `known` gives the hashes of the units, and the
    layout of the requests that count.
    """

    def __init__(
        self,
        plan: Plan,
        facts: Facts,
        frame: Frame,
        as_of: float,
        known: tuple[NDArray[np.uint64], Layout] | None = None,
    ) -> None:
        self._plan, self._all, self._frame = plan, facts, frame
        self.facts = facts = facts if facts.counts.all() else facts[facts.counts]
        self.ids, self.layout = known or lay_out(plan, facts, frame.step_starts)
        if self.layout.opens is None:
            self.layout = replace(self.layout, opens=are_openings(facts, self.layout.unit))
        self.opens = cast(Mask, self.layout.opens)
        self._mature = are_mature(plan, facts, as_of)
        self._hour = (facts.time / HOUR).astype(np.int64)
        self._series = SeriesSums(plan, facts, self.layout, self._mature, frame.thresholds)

    def summary(self) -> Summary:
        of_units = over_units(self._plan, self._frame, self.unit_sums)
        return Summary(**vars(self.over_requests()), **vars(of_units), **vars(self._beginnings()))

    def over_requests(self) -> OverRequests:
        plan, facts, everything, layout = self._plan, self.facts, self._all, self.layout
        starts, shape = self._frame.step_starts, layout.shape[:2]
        step, is_excluded = steps_of(everything, starts), everything.arm <= EXCLUDED
        # The critical rules check excluded requests too, so their evidence counts.
        known = everything.counts | is_excluded
        arm = np.where(is_excluded, EXCLUDED - everything.arm, everything.arm).astype(np.int64)
        served, has_org = facts.arm, facts.org != 0
        return OverRequests(
            excess=self._series.excess,
            scores={s: Multiset.of(facts.scores[:, i]) for i, s in enumerate(plan.deciding_scores)},
            latencies=self._series.latencies(),
            requests=_count_hourly(layout.arm, layout.step, self._hour, len(starts)),
            feeds=by_arm_and_step(shape, layout.arm, layout.step, facts.feeds),
            evidence_requests=by_arm_and_step(
                shape, arm[known], step[known], everything.evidence.compress(known, 0)
            ),
            merged_requests=int(facts.merged.sum()),
            orgs=_count_by_arm(plan, facts.org[has_org], served[has_org]),
            versions=_count_by_arm(plan, facts.versions, served),
            unpriced=_count_by_arm(plan, facts.versions[facts.unpriced], served[facts.unpriced]),
            lines=np.bincount(step, everything.lines, len(starts)).astype(np.int64),
            unusable_requests=np.bincount(step[everything.arm == UNUSABLE], minlength=len(starts)),
            excluded_requests=int(is_excluded.sum()),
            early_requests=int(((facts.time > 0) & (facts.time < starts[0])).sum()),
        )

    @cached_property
    def unit_sums(self) -> UnitSums:
        plan, facts, layout, opens = self._plan, self.facts, self.layout, self.opens
        (_, steps, _), units = layout.shape, len(self.ids)
        slots = layout.unit * steps + layout.step

        def by_step(flags: Mask | None) -> Ints:
            return np.bincount(slots, flags, units * steps).astype(np.int64).reshape(units, steps)

        counted = self._mature if plan.waits else self._mature | ~facts.unfinished
        counts: dict[object, Ints] = {
            "requests": by_step(None),
            "counted": by_step(counted),
            "openings": by_step(opens),
            "crossed": by_step(facts.arm != layout.arm),
            "strayed": by_step(_strayed(plan, facts, steps)),
            "evidence": np.stack([by_step(each).sum(axis=1) for each in facts.evidence.T], axis=1),
        }
        terms: dict[Any, Terms] = dict(self._series.terms)
        terms["cancelled"] = Terms(layout, facts.cancelled.astype(np.float64))
        terms["openings"] = Terms(layout.where(opens), np.ones(int(opens.sum())))
        for rule in (rule for rule in plan.rules if rule.quantile is not None):
            sampled, terms[rule, "over"], terms[rule, "at least"] = self._series.tail(rule)
            counts[rule] = by_step(sampled)
        return UnitSums(self.ids, layout.arm_of_unit, terms, counts)

    def _beginnings(self) -> OverBeginnings:
        sums, starts = self.unit_sums, self._frame.step_starts
        return OverBeginnings(
            count_returns(sums.terms["openings"].layout, self.facts.time[self.opens], starts),
            _new_units(self.layout, self._hour, sums.counts["requests"] > 0),
        )


def over_units(plan: Plan, frame: Frame, sums: UnitSums) -> OverUnits:
    ids, arm, terms, counts = sums
    usual, in_step = usual_weighting(plan), counts["requests"]
    moments = moments_of(terms, needed_series(plan, frame.thresholds), frame.covariate.of(ids))
    traffic, crossed = moments[Traffic(), usual], counts["crossed"].any(axis=1)
    openings, cancelled = traffic, traffic.of_flags(np.zeros(traffic.count.shape[2], bool))
    if (counts["openings"] != in_step).any():
        openings = terms["openings"].weighted(terms["openings"].weights(usual))
    if terms["cancelled"].y.any():
        cancelled = terms["cancelled"].weighted(terms["cancelled"].weights(usual))

    def tail(rule: Rule) -> Floats:
        over, at_least = terms[rule, "over"], terms[rule, "at least"]
        layout, w = over.layout, over.weights(usual)
        each = 1 if layout.requests is None else layout.requests
        by_step = (layout.by_cell(w * y).sum(axis=(0, 2)) for y in (each, over.y, at_least.y))
        return np.column_stack([*by_step, counts[rule].sum(axis=0)])

    return OverUnits(
        moments=moments,
        tails={rule: tail(rule) for rule in plan.rules if rule.quantile is not None},
        openings=openings,
        cancelled=cancelled,
        usage=_usage(len(plan.arms), arm, counts["openings"]),
        busy_units={
            (int(ids[unit]), int(arm[unit]), step): int(in_step[unit, step])
            for unit, step in np.argwhere(in_step >= BUSY_REQUESTS).tolist()
        },
        units=np.bincount(arm, minlength=len(plan.arms)),
        mature_units=_by_arm(plan, arm, counts["counted"] > 0),
        one_request_units=_by_arm(plan, arm, in_step == 1),
        evidence_units=_by_arm(plan, arm, counts["evidence"] > 0),
        crossed_units=int(crossed.sum()),
        contaminated_units=int((crossed | counts["strayed"].any(axis=1)).sum()),
    )


def are_mature(plan: Plan, facts: Facts, as_of: float) -> Mask:
    return facts.complete | (facts.time <= as_of - plan.window)


def steps_of(facts: Facts, step_starts: Sequence[float]) -> Ints:
    return np.searchsorted(step_starts[1:], facts.time, side="right")


def usage_of(openings: Ints) -> Floats:
    return openings * weight_of(openings, "capped")


def _usage(arms: int, arm_of_unit: Ints, openings: Ints) -> Moments:
    unit, step = np.nonzero(openings)
    by_unit = Layout((arms, openings.shape[1], 1), unit, step, 0 * step, arm_of_unit)
    return weighted(by_unit, usage_of(openings[unit, step]), np.ones(len(unit)))


def lay_out(plan: Plan, facts: Facts, starts: Sequence[float]) -> tuple[NDArray[np.uint64], Layout]:
    """Of requests that count, with the hash of each unit."""
    ids, unit = np.unique(facts.unit, return_inverse=True)
    arms = len(plan.arms)
    first_time = np.full(len(ids), np.inf)
    np.minimum.at(first_time, unit, facts.time)
    first = facts.time == first_time[unit]
    # A tie for first goes by the unit's hash, which favours no arm and ignores the order of rows.
    turn = (ids % np.uint64(arms)).astype(np.int64)
    rank = np.full(len(ids), arms)
    np.minimum.at(rank, unit[first], (facts.arm[first] + turn[unit[first]]) % arms)
    shape, step = (arms, len(starts), len(plan.stratum_names)), steps_of(facts, starts)
    return ids, Layout(shape, unit, step, facts.stratum.astype(np.int64), (rank - turn) % arms)


def _strayed(plan: Plan, facts: Facts, step: int) -> Mask:
    if not plan.has_buckets:
        return np.zeros(len(facts), dtype=bool)
    owned = np.array([(r.start, r.stop) for r in allocation.open_buckets(plan, step).values()])
    return cast(Mask, (facts.bucket < owned[facts.arm, 0]) | (facts.bucket >= owned[facts.arm, 1]))


def _by_arm(plan: Plan, arm: Ints, flags: Mask) -> Ints:
    return np.array(
        [flags.compress(arm == index, 0).sum(axis=0) for index in range(len(plan.arms))]
    )


def by_arm_and_step(shape: tuple[int, int], arm: Ints, step: Ints, flags: Mask) -> Ints:
    arms, steps = shape
    slot = arm * steps + step
    counts = [np.bincount(slot[column], minlength=arms * steps) for column in flags.T]
    return np.array(counts, dtype=np.int64).T.reshape(arms, steps, len(counts))


def _new_units(layout: Layout, hour: Ints, present: Mask) -> dict[tuple[int, int, int], int]:
    first_hour = np.full(present.size, np.iinfo(np.int64).max)
    np.minimum.at(first_hour, layout.unit * layout.shape[1] + layout.step, hour)
    unit, step = np.nonzero(present)
    return _count_hourly(
        layout.arm_of_unit[unit], step, first_hour[present.ravel()], present.shape[1]
    )


def _count_hourly(arm: Ints, step: Ints, hour: Ints, steps: int) -> dict[tuple[int, int, int], int]:
    shape = (int(arm.max(initial=0)) + 1, steps, int(hour.max(initial=0)) + 1)
    slots, counts = np.unique(np.ravel_multi_index((arm, step, hour), shape), return_counts=True)
    keys = zip(*(index.tolist() for index in np.unravel_index(slots, shape)), strict=True)
    return dict(zip(keys, counts.tolist(), strict=True))


def _count_by_arm(plan: Plan, keys: NDArray[Any], arm: NDArray[Any]) -> dict[tuple[int, int], int]:
    found: dict[tuple[int, int], int] = {}
    for index in range(len(plan.arms)):
        distinct, counts = np.unique(keys[arm == index], return_counts=True)
        found |= {(k, index): n for k, n in zip(distinct.tolist(), counts.tolist(), strict=True)}
    return found
