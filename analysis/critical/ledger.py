"""Every standing failure's attribution, kept up to date at the cost of what has changed."""

import math
from collections import defaultdict
from collections.abc import Mapping

from stopline.analysis.critical.attribution import (
    CLOCK_SKEW_SECONDS,
    GRACE_SECONDS,
    Attributor,
    Claim,
    Times,
)
from stopline.analysis.critical.failure import Failure, Key
from stopline.analysis.critical.findings import Findings
from stopline.analysis.plan.model import ACCESS_SETTLE_SECONDS
from stopline.analysis.rollout import Rollout

Changes = Mapping[Key, Failure | None]
"""By `Failure.key`. None withdraws a failure."""


class Ledger:
    """One thread at a time. `findings` always equals `attribute_among` on all the failures."""

    def __init__(self) -> None:
        self._rollouts: Mapping[str, Rollout] = {}
        self._entries: dict[Key, tuple[Failure, tuple[str | None, ...]]] = {}
        self._claims: dict[str | None, dict[Key, Claim]] = defaultdict(dict)
        self._inferred: dict[Key, float] = {}
        """Those whose owner follows from a rollout's history, with the last moment that matters."""
        self._pausing: dict[Key, float] = {}
        self._settling: dict[Key, float] = {}
        """Each with the earliest time at which its effect may change."""
        self.findings: Mapping[str | None, Findings] = {}
        """Replaced on change. An experiment's entry stays the same object until its own change."""

    def update(self, changes: Changes, rollouts: Mapping[str, Rollout], times: Times) -> None:
        stale = self._affected_by(rollouts)
        stale.update(key for key, due in self._pausing.items() if due <= times.now)
        stale.update(key for key, due in self._settling.items() if due <= times.complete_until)
        self._rollouts = rollouts
        again = {key: self._entries[key][0] for key in stale if key in self._entries}
        if not (changes or again):
            return
        attributor = Attributor(rollouts, times)
        touched: set[str | None] = set()
        for key, failure in {**again, **changes}.items():
            before = self._remove(key)
            after = attributor.claims(failure) if failure else {}
            if failure:
                self._add(key, failure, after, times)
            if before != after:
                touched.update(n for n in (*before, *after) if before.get(n) != after.get(n))
        if touched:
            fresh = {name: Findings(tuple(self._claims[name].values())) for name in touched}
            self.findings = {**self.findings, **fresh}

    def _affected_by(self, rollouts: Mapping[str, Rollout]) -> set[Key]:
        """An entry of the log says nothing of the time before it, but for three kinds."""
        keys: set[Key] = set()
        times: list[float] = []
        for name, rollout in rollouts.items() if rollouts is not self._rollouts else ():
            known = self._rollouts.get(name)
            if known is rollout:
                continue
            old, new = known.log if known else (), rollout.log
            same = next(
                (i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b),
                min(len(old), len(new)),
            )
            times += (entry.time for entry in (*old[same:], *new[same:]))
            if known is None:
                keys.update(
                    key for key in self._inferred if name in dict(self._entries[key][0].stamps)
                )
            elif known.dismissed != rollout.dismissed:
                keys.update(self._claims[name])
            elif known.state != rollout.state:
                keys.update(key for key, claim in self._claims[name].items() if not claim.is_final)
            if known and known.ended_at != rollout.ended_at:  # as when it is reopened
                times += filter(None, [known.ended_at])
        if times:
            since = min(times) - CLOCK_SKEW_SECONDS
            keys.update(key for key, last in self._inferred.items() if last >= since)
        return keys

    def _add(
        self, key: Key, failure: Failure, claims: Mapping[str | None, Claim], times: Times
    ) -> None:
        self._entries[key] = failure, tuple(claims)
        for name, claim in claims.items():
            self._claims[name][key] = claim
            if claim.effect == "pause":
                self._pausing[key] = failure.recorded_at + GRACE_SECONDS
            if not claim.is_final:
                plans = [self._rollouts[each].plan for each in ([name] if name else claims) if each]
                plans = [plan for plan in plans if name or not plan.trial]
                seconds = max((p.access_settle for p in plans), default=ACCESS_SETTLE_SECONDS)
                if (due := failure.found_at + seconds) > times.complete_until:
                    self._settling[key] = min(self._settling.get(key, math.inf), due)
        only = self._rollouts.get(failure.stamps[0][0]) if len(failure.stamps) == 1 else None
        if only is None or only.plan.trial:
            self._inferred[key] = max(failure.time, failure.recorded_at)

    def _remove(self, key: Key) -> dict[str | None, Claim]:
        _, names = self._entries.pop(key, (None, ()))
        for waiting in (self._inferred, self._pausing, self._settling):
            waiting.pop(key, None)
        return {name: self._claims[name].pop(key) for name in names}
