"""What an earlier experiment's requests say of the figures that sizing needs for a plan."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stopline.analysis.errors import UserError
from stopline.analysis.forecast import population
from stopline.analysis.forecast.bound_crossing import DAY
from stopline.analysis.forecast.measured_outcomes import Outcomes
from stopline.analysis.forecast.measurements import (
    Caveat,
    Measured,
    Measurement,
    Option,
    place_of,
    rounded,
)
from stopline.analysis.forecast.population import Arrivals
from stopline.analysis.forecast.traffic_rate import HANDFUL, enrolled_share
from stopline.analysis.plan import allocation
from stopline.analysis.plan.model import Plan
from stopline.analysis.rollout import Rollout
from stopline.analysis.stats.facts import Facts, Floats, Mask
from stopline.analysis.stats.sequential import LEAST_EFFECTIVE_UNITS
from stopline.analysis.text import clock_time, count, duration, moment, quote

Hashes = NDArray[np.uint64]
UnitsBetween = Callable[[float, float], Hashes]
"""Those with a request stored from between two times, in any experiment or in none. Each once."""

MOST_DAYS = 28

_OF_UNITS: tuple[Option, ...] = (
    "--population", "--busiest-share", "--visit-requests", "--returning", "--correlation",
)  # fmt: skip
_NESTED = ("request", "user", "org")
_STRAGGLERS = 0.01
_ROUGH_TRAFFIC = 0.1
_ROUGH_POPULATION = 0.5
"""With less than this share of it seen, its size is mostly the model's."""
_MOST_UNITS = 1e9
_SURELY_MISSED = 20
"""So many events are not all absent by chance."""
_UNWIRED = 0.1
"""Under this share of a feed's later rate, its events were only tests."""


def as_read_for(plan: Plan, earlier: Plan) -> Plan:
    """The plan's own unit, metrics, strata and window, over the other experiment's requests."""
    arms = {"baseline": earlier.baseline, "arms": earlier.arms}
    return plan.but(id=earlier.id, **arms, assignment="external", trial=False)


def narrowed(plan: Plan, earlier: Plan) -> dict[str, frozenset[str]]:
    """The part of the plan's audience that the other's requests are not known to be in."""
    return _stricter(plan, earlier)


def _stricter(one: Plan, other: Plan) -> dict[str, frozenset[str]]:
    theirs = other.admitted
    return {n: ours for n, ours in one.admitted.items() if n not in theirs or theirs[n] - ours}


def measure(
    plan: Plan,
    earlier: Rollout,
    facts: Facts,
    admitted: Mask,
    units_between: UnitsBetween,
    now: float,
) -> Measured:
    """`facts` are read with `as_read_for`, and `admitted` are those that pass `narrowed`."""
    source = earlier.plan
    ended = min(filter(None, (earlier.promoted_at, earlier.ended_at, now)))
    has_run = (facts.time > 0) & (facts.time <= ended)
    share = _shares(earlier, facts, has_run)
    is_alike = has_run & (facts.counts if source.trial else facts.arm == 0)
    _refuse_too_few(plan, source, facts, is_alike, admitted)
    period = _period(earlier, facts.time[is_alike], ended)
    is_alike &= period.holds(facts.time)
    _refuse_too_few(plan, source, facts, is_alike, admitted)
    sample = _Sample(plan, earlier, facts[is_alike & admitted], share[is_alike & admitted], period)
    if narrowed(plan, source):
        sample.note(
            f"only the plan's audience is counted: {len(sample.facts):,} of "
            f"{count(int(is_alike.sum()), 'request')} had its attributes"
        )
    found = [*sample.traffic(units_between), *sample.strata(), *sample.outcomes(now)]
    return Measured(
        experiment=source.id,
        baseline_only=not source.trial,
        since=moment(period.since),
        until=moment(period.until),
        requests=len(sample.facts),
        measurements=found,
        notes=sample.notes,
    )


def _shares(earlier: Rollout, facts: Facts, has_run: Mask) -> Floats:
    """For each request, the share of all traffic that was measured in its step."""
    step, steps = np.searchsorted(earlier.step_starts[1:], facts.time, "right"), earlier.step
    if earlier.plan.trial:
        return np.array([enrolled_share(earlier, each + 1) for each in range(steps)])[step]
    if earlier.plan.has_buckets:
        return np.full(len(facts), allocation.shares(earlier.plan, 1)[0])
    # Another router enrols everyone, and need not have kept to the ramp.
    ours, every = (np.bincount(step, has_run & m, steps) for m in (facts.arm == 0, facts.counts))
    return np.asarray(ours / np.maximum(every, 1))[step]


def _refuse_too_few(plan: Plan, source: Plan, facts: Facts, is_alike: Mask, admitted: Mask) -> None:
    requests = int((is_alike & admitted).sum())
    units = len(_distinct(facts.unit[is_alike & admitted]))
    if requests >= HANDFUL and units >= LEAST_EFFECTIVE_UNITS:
        return
    whose = source.id if source.trial else f"the baseline of {source.id}"
    which, remedy = "", "let it run for longer, or leave out --from"
    if is_alike.sum() >= HANDFUL and not admitted[is_alike].all():
        which = " in the plan's audience"
        names = ", ".join(narrowed(plan, source))
        remedy = f"they must carry the plan's values for {names} in their `attributes`"
    elif plan.unit == "org" and len(facts) and not facts.counts.any():
        which, remedy = " with an `org`", "the plan's unit needs one in every request"
    have, need = count(requests, "request"), HANDFUL
    if requests >= HANDFUL:
        have, need = count(units, plan.unit), LEAST_EFFECTIVE_UNITS
    raise UserError(f"{whose} has {have}{which}, and measuring takes {need}; {remedy}")


def _distinct(hashes: Hashes) -> Hashes:
    """This sorts them. Plain `np.unique` fills a hash table, and takes ten times as long."""
    return np.unique_counts(hashes).values


class _Period(NamedTuple):
    since: float
    until: float

    def holds(self, times: Floats) -> Mask:
        return (times >= self.since) & (times <= self.until)

    def in_whole(self, length: float) -> "_Period":
        """Its end, cut to whole days or weeks if it has one, so that each hour counts alike."""
        whole = (self.until - self.since) // length * length
        return _Period(self.until - whole, self.until) if whole else self


def _period(earlier: Rollout, times: Floats, ended: float) -> _Period:
    """When it ran, unless its requests began or ended over a day from that.

    They do if the assistant was wired late or unplugged early, or if old logs were sent.
    """
    first, last = np.quantile(times, [_STRAGGLERS, 1 - _STRAGGLERS]).tolist()
    since, until = earlier.started_at, ended
    if not first - DAY <= since <= first:
        since = float(times[times >= first - DAY].min())
    if until > last + DAY or last < earlier.started_at:
        until = float(times[times <= last + DAY].max())
    return _Period(max(since, until - MOST_DAYS * DAY), until)


def _wired_at(times: Floats, heard: Mask) -> float | None:
    """When a feed began, if the requests before then plainly lack it."""
    order = times.argsort(kind="stable")
    times, heard = times[order], heard[order]
    # The count falls furthest behind an even pace just before the feed begins.
    first = int(np.cumsum(heard.mean() - heard).argmax()) + 1
    missed = first * heard[first:].mean() if first < len(heard) else 0
    is_late = missed >= _SURELY_MISSED and heard[:first].sum() < _UNWIRED * missed
    return float(times[first]) if is_late else None


class _Sample:
    """Who sent the requests, and how fast. `share` is as `_shares` gives it."""

    def __init__(
        self, plan: Plan, earlier: Rollout, facts: Facts, share: Floats, period: _Period
    ) -> None:
        self._plan, self._earlier, self._period = plan, earlier, period
        self.facts, self._share = facts, share
        self.notes: list[Caveat] = []

    def note(self, message: str, option: Option | None = None) -> None:
        self.notes.append(Caveat(message=message, option=option))

    def traffic(self, units_between: UnitsBetween) -> Iterator[Measurement]:
        plan, source = self._plan, self._earlier.plan
        if _NESTED.index(source.unit) < _NESTED.index(plan.unit) and self._share.min() < 1:
            why = f"{source.id} enrolled by {source.unit}, so it saw only part of each {plan.unit}"
            yield from (Measurement(option=option, why_not=why) for option in _OF_UNITS)
            yield from self._totals(has_units=False)
            return
        yield from self._totals(has_units=plan.unit != "request")
        if plan.adjusted_metrics:
            yield self._returning(units_between)

    def _totals(self, *, has_units: bool) -> Iterator[Measurement]:
        source = self._earlier.plan
        if wider := _stricter(source, self._plan):
            why = f"{source.id} saw a narrower audience, by {', '.join(wider)}"
            self.note(f"{why}; its rates may not hold for everyone in the plan's")
            yield Measurement(option="--daily-requests", why_not=why)
            yield Measurement(option="--population", why_not=why)
        else:
            yield self._daily_requests()
        if has_units:
            yield from self._population(is_whole=not wider)

    def _daily_requests(self) -> Measurement:
        period = self._period.in_whole(DAY).in_whole(7 * DAY)
        seconds, inside = self._earlier.running_seconds(*period), period.holds(self.facts.time)
        if not (seconds and inside.any()):
            return Measurement(option="--daily-requests", why_not="its requests span no time")
        share, unit = self._share[inside], self._earlier.plan.unit
        enrolled = {"org": self.facts.org, "request": self.facts.request}.get(unit, self.facts.unit)
        sent = np.bincount(np.unique(enrolled[inside], return_inverse=True)[1], 1 / share)
        doubts = list(self._doubts(period, self.facts.time[inside]))
        error = 2 * math.sqrt((1 - share.mean()) * (sent @ sent)) / sent.sum()
        if error > _ROUGH_TRAFFIC:
            doubts.append(
                f"the daily requests are scaled up from {share.mean():.0%} of all {unit}s, and may "
                f"be {error:.0%} off by chance"
            )
        for doubt in doubts:
            self.note(doubt, "--daily-requests")
        daily = rounded(sent.sum() * DAY / seconds)
        return Measurement(option="--daily-requests", value=daily, requests=len(share))

    def _doubts(self, period: _Period, times: Floats) -> Iterator[str]:
        """Why the period may not have been a usual one."""
        running, times = self._earlier.running_seconds, np.sort(np.append(times, period))
        if (seconds := running(*period)) < DAY:
            yield (
                f"under a day was seen, so the daily requests are scaled up from "
                f"{duration(seconds)} and the hour may put them far off; give --daily-requests"
            )
        elif seconds < 7 * DAY:
            yield "under a week was seen, so other days may be busier or quieter"
        gaps = (running(*times[at : at + 2]) for at in np.flatnonzero(np.diff(times) > DAY))
        if (silence := max(gaps, default=0)) > DAY:
            yield (
                f"no request came for {duration(silence)}; if that was an outage, the daily "
                "requests are too few"
            )

    def _population(self, *, is_whole: bool) -> Iterator[Measurement]:
        """From the steps that had the commonest share, in which the same units were enrolled."""
        shares, counts = np.unique(self._share, return_counts=True)
        share = float(shares[counts.argmax()])
        rows = np.flatnonzero(self._share == share)
        units = self.facts.unit[rows[self.facts.time[rows].argsort(kind="stable")]]
        _, firsts, sent = np.unique(units, return_index=True, return_counts=True)
        third = len(units) // 3
        earlier = Arrivals(third, int((firsts < third).sum()))
        fitted = population.fit(earlier, Arrivals(len(units), len(sent)), int((sent == 1).sum()))
        figures: dict[Option, float] = {
            "--busiest-share": rounded(population.busiest_share_of(fitted.spread), 2),
            "--visit-requests": fitted.visit,
        }
        if is_whole:
            figures["--population"] = rounded(min(fitted.units / share, _MOST_UNITS))
        if is_whole and len(sent) < _ROUGH_POPULATION * fitted.units:
            self.note(
                f"new {self._plan.unit}s were still coming fast, so their number and habits are "
                f"rough: at least {len(sent) / share:,.0f} exist; give --population if you know it",
                "--population",
            )
        for option, value in figures.items():
            yield Measurement(option=option, value=value, requests=len(units))

    def _returning(self, units_between: UnitsBetween) -> Measurement:
        """As if the plan had started a day before the end, or halfway if that is later."""
        plan, time = self._plan, self.facts.time
        start = max(float(np.median(time)), float(time.max()) - DAY)
        units = self.facts.unit[time >= start]
        known = units_between(start - plan.history, start - plan.window)
        share = rounded(float(np.isin(_distinct(units), known, assume_unique=True).mean()), 2)
        return Measurement(option="--returning", value=share, requests=len(units))

    def strata(self) -> Iterator[Measurement]:
        plan, requests = self._plan, len(self.facts)
        counts = np.bincount(self.facts.stratum, minlength=len(plan.stratum_names))
        for stratum, theirs in zip(plan.stratum_names, counts.tolist(), strict=True):
            if not theirs and any(rule.stratum == stratum for rule in plan.deciding_rules):
                self.note(
                    f"no request had the `difficulty` {quote(stratum)}, and no goal on it can be "
                    "met until some do"
                )
            share = rounded(theirs / requests)
            yield Measurement(option="--stratum-share", of=stratum, value=share, requests=requests)

    def outcomes(self, now: float) -> Iterator[Measurement]:
        """Each rule's, from when all of its feeds were wired."""
        plan, facts = as_read_for(self._plan, self._earlier.plan), self.facts
        failure = next(rule for rule in plan.rules if place_of(rule) == "failure")
        since = dict.fromkeys((*plan.deciding_metrics, failure.name), 0.0)
        for (metric, feed), heard in zip(plan.feed_uses, facts.feeds.T, strict=True):
            if metric in since and (wired := _wired_at(facts.time, heard)):
                since[metric] = max(since[metric], wired)
                self.note(
                    f"requests began to have {feed} only at {clock_time(wired)}, so {metric} is "
                    f"measured without the {int((facts.time < wired).sum()):,} before then"
                )
        after = cache(lambda start: Outcomes(plan, facts[facts.time >= start], now))
        for rule in dict.fromkeys((*plan.deciding_rules, failure)):
            for found in after(since[rule.name]).of(rule):
                yield found.model_copy(update={"of": place_of(rule)})
