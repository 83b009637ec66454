"""Whose a critical failure is, and what that means for one rollout."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Literal, NamedTuple

from stopline.analysis.critical import rules
from stopline.analysis.critical.failure import Failure
from stopline.analysis.plan import allocation
from stopline.analysis.plan.model import ACCESS_SETTLE_SECONDS
from stopline.analysis.rollout import Rollout
from stopline.analysis.text import count, quote
from stopline.analysis.verdict import Reason
from stopline_client.bucket import bucket
from stopline_client.routing import admits, attributes_of

GRACE_SECONDS = 60
"""How long a failure that is nobody's yet only pauses, while its request may be on its way."""

NAMED_REQUESTS = 20
CLOCK_SKEW_SECONDS = 5
UNCONFIRMED = "this is unconfirmed, and not cleared: another line leaves the answer unknown"

Effect = Literal["halt", "pause", "settle", "alert", "wait", "list", "expose", "dismissed"]
"""`pause` is for a failure that is nobody's yet. A derived leak is `settle` until it may halt, or
`wait` until it may `alert`, which pages. `list` is another's to answer for. `expose` is a use
within `revoke_within`, and no failure.
"""

_MEANWHILE: dict[Effect, Effect] = {"halt": "settle", "alert": "wait"}
_PAUSE_SPREADS_SECONDS = 30  # a client that has not heard of it keeps its lease


class Owner(Enum):
    ELSEWHERE = "another experiment's, or from another time"
    OUTSIDE = "from a unit that this experiment had not enrolled"
    UNKNOWN = "nothing yet shows whose it is"
    SOME_ARM = "this experiment's, though nothing shows which arm's"


class Claim(NamedTuple):
    """What one failure does to one rollout."""

    failure: Failure
    arm: str | None
    effect: Effect
    unknown_stamps: tuple[str, ...] = ()
    is_final: bool = True
    """False for a derived leak that has not settled, or is unconfirmed."""
    warns: bool = False
    """A trial's warning stands in for the page on a failure outside every experiment."""


class Times(NamedTuple):
    """Both are infinite for files, where nothing is still on its way."""

    now: float
    complete_until: float
    """Every event that had arrived by then has had its whole effect."""


FILES = Times(math.inf, math.inf)


def owner_of(failure: Failure, rollout: Rollout) -> str | Owner:
    """Its arm by its stamp for this rollout, or else by its unit and time, or why there is none."""
    plan = rollout.plan
    if arms := [arm for experiment, arm in failure.stamps if experiment == plan.id]:
        # Where versions disagree, suspect the candidate.
        return max(arms, key=lambda arm: arm != plan.baseline)
    ended = rollout.ended_at or float("inf")
    arrived_while_live = rollout.started_at <= failure.recorded_at <= ended
    time = failure.time + CLOCK_SKEW_SECONDS * arrived_while_live
    while_live = rollout.started_at <= time and failure.time <= ended
    unit = {"user": failure.user, "org": failure.org, "request": failure.request_id}[plan.unit]
    if not (unit or failure.request_seen):
        return Owner.UNKNOWN if while_live or arrived_while_live else Owner.ELSEWHERE
    if not while_live:
        return Owner.ELSEWHERE
    arm = _arm_by_unit(rollout, unit, time)
    if isinstance(arm, Owner):
        return arm
    known = attributes_of(failure.user, failure.org, dict(failure.attributes))
    if not admits(plan.admitted, known):
        as_far_as_known = {name: values for name, values in plan.admitted.items() if name in known}
        if failure.request_seen or not admits(as_far_as_known, known):
            return Owner.OUTSIDE
        if failure.request_id:  # its request will show whether it is of the audience
            return Owner.UNKNOWN
    # Only its request shows when a failure happened; a report may come long after.
    paused = not rollout.running_seconds(failure.time - _PAUSE_SPREADS_SECONDS, time)
    return plan.baseline if paused and failure.request_seen and plan.assignment == "bucket" else arm


def _arm_by_unit(rollout: Rollout, unit: str, time: float) -> str | Owner:
    plan = rollout.plan
    place = bucket(plan.seed, unit) if unit and plan.has_buckets else -1
    if rollout.winner is not None and time >= (rollout.promoted_at or 0):
        return plan.baseline if place in allocation.held_back(plan) else rollout.winner
    if not plan.has_buckets:
        return Owner.SOME_ARM
    return allocation.enrolled_arm(plan, rollout.step_at(time), place) or Owner.OUTSIDE


def mark_of(failure: Failure) -> str:
    """What a dismissal knows a failure by, whether it is stored yet or not."""
    parts = failure.rule, failure.request_id, failure.subject, round(failure.reported_at, 3)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


class Attributor:
    """Attributes failures among rollouts, and spends little on those that they cannot concern."""

    def __init__(self, rollouts: Mapping[str, Rollout], times: Times) -> None:
        self._rollouts, self._times = rollouts, times
        self._lives = [
            (rollout.started_at - CLOCK_SKEW_SECONDS, rollout.ended_at or math.inf, name)
            for name, rollout in rollouts.items()
        ]
        self._trials = {name for name, rollout in rollouts.items() if rollout.plan.trial}
        # An export says what the service knew of the experiments beside it.
        records = (rollout.plan.recorded for rollout in rollouts.values())
        self._others = {k: v for each in records if each for k, v in each.baselines.items()}

    def claims(self, failure: Failure) -> dict[str | None, Claim]:
        """By experiment, and under None if it is nobody's to answer for."""
        stamped = dict.fromkeys(name for name, _ in failure.stamps)
        names = [name for name in stamped if name in self._rollouts]
        unknown = tuple(n for n in stamped if n not in self._rollouts and n not in self._others)
        # A trial's stamp excuses nothing, and neither does one that names no experiment.
        if unknown or self._trials.issuperset(stamped):
            # Its arrival matters only while nothing shows when it happened.
            first, last = sorted(
                (failure.time, failure.time if failure.request_seen else failure.recorded_at)
            )
            names += [
                name for began, ended, name in self._lives if began <= last and first <= ended
            ]
        claims = {name: claim for name in names if (claim := self._claim(failure, name, unknown))}
        rehearsed = {name: claims.pop(name) for name in self._trials.intersection(claims)}
        if self._is_a_candidates(failure, claims):
            for name, claim in claims.items():
                if claim.effect in ("halt", "alert") and self._is_baseline(name, claim.arm):
                    claims[name] = claim._replace(effect="list")
        for name, claim in rehearsed.items():
            is_new = failure.recorded_at >= self._rollouts[name].started_at
            rehearsed[name] = claim._replace(warns=is_new and not claims)
        found: dict[str | None, Claim] = {
            name: self._settled(claim, self._rollouts[name].plan.access_settle, name)
            for name, claim in (claims | rehearsed).items()
        }
        if all(claim.effect == "list" for claim in claims.values()):
            plans = [self._rollouts[name].plan for name in claims]
            seconds = max((plan.access_settle for plan in plans), default=ACCESS_SETTLE_SECONDS)
            found[None] = self._settled(Claim(failure, None, "alert", unknown), seconds)
        return found

    def _claim(self, failure: Failure, name: str, unknown: tuple[str, ...]) -> Claim | None:
        rollout = self._rollouts[name]
        plan, owner = rollout.plan, owner_of(failure, rollout)
        if owner is Owner.ELSEWHERE:
            return None
        effect: Effect = "halt"
        if (
            failure.is_dismissible
            and rollout.dismissed.reports
            and mark_of(failure) in rollout.dismissed.reports
        ):
            effect = "dismissed"
        elif failure.time - failure.revoked_at < plan.revoke_within and failure.revoked_at:
            effect = "expose"
        elif owner is Owner.UNKNOWN and self._times.now < failure.recorded_at + GRACE_SECONDS:
            effect = "pause"
        elif owner is Owner.OUTSIDE:
            effect = "list"
        elif owner == plan.baseline and plan.baseline_failures == "alert":
            effect = "alert"
        return Claim(failure, owner if isinstance(owner, str) else None, effect, unknown)

    def _is_baseline(self, name: str, arm: str | None) -> bool:
        return arm == self._rollouts[name].plan.baseline

    def _is_a_candidates(self, failure: Failure, claims: Mapping[str, Claim]) -> bool:
        """Whether it was served by a candidate whose halt contains it."""
        return any(self._others.get(name, arm) != arm for name, arm in failure.stamps) or any(
            claim.effect in ("halt", "dismissed")
            and claim.arm is not None
            and not self._is_baseline(name, claim.arm)
            and failure.recorded_at <= (self._rollouts[name].archived_at or math.inf)
            for name, claim in claims.items()
        )

    def _settled(self, claim: Claim, seconds: float, name: str | None = None) -> Claim:
        """A late grant, or the rest of a sync, may yet clear a leak that Stopline derived."""
        failure = claim.failure
        waits = seconds > 0 or failure.found_at > self._times.now
        is_young = waits and failure.found_at + seconds > self._times.complete_until
        if not (failure.is_derived_leak and (is_young or failure.doubt)):
            return claim
        rollout, effect = self._rollouts[name] if name else None, claim.effect
        if effect == "halt" and rollout and _has_halted_for(rollout, failure):
            pass  # its page and its reason stand
        elif is_young:
            effect = _MEANWHILE.get(effect, effect)
        elif effect == "halt" and rollout and rollout.archived_at is None:
            effect = "settle"  # an unconfirmed leak never halts; where it cannot pause, it pages
        return claim._replace(effect=effect, is_final=False)


def _has_halted_for(rollout: Rollout, leak: Failure) -> bool:
    return any(r.rule == leak.rule and leak.request_id in r.requests for r in rollout.halt_reasons)


def describe(failures: Iterable[tuple[Failure, str | None]], *, armless: str) -> list[Reason]:
    """One reason for each rule and arm. `armless` says where a failure with no arm happened."""
    groups: dict[tuple[str, str | None], list[Failure]] = defaultdict(list)
    for failure, arm in failures:
        groups[failure.rule, arm].append(failure)
    return [_reason(rule, arm, group, armless) for (rule, arm), group in groups.items()]


def incidents(failures: Iterable[Failure]) -> int:
    """A request that leaks three documents, and is reported too, has failed once."""
    return len({failure.request_id or failure.key for failure in failures})


def _reason(rule: str, arm: str | None, failures: list[Failure], armless: str) -> Reason:
    first, number = failures[0], incidents(failures)
    requests = list(dict.fromkeys(f.request_id for f in failures if f.request_id))
    who = f"request {quote(first.request_id)}" if first.request_id else "a request"
    what = rules.what_happened(rule)
    subject = f" ({quote(first.subject)})" if first.subject else ""
    where = armless if arm is None else f"in {arm}"
    more = f", and so did {count(number - 1, 'other')}" if number > 1 else ""
    more += f"; {UNCONFIRMED}" if all(failure.doubt for failure in failures) else ""
    return Reason(
        rule=rule,
        arm=arm,
        message=f"{who} {where} {what}{subject}{more}",
        requests=requests[:NAMED_REQUESTS],
        failures=number,
    )
