"""The critical failures that concern a rollout, and what a verdict says of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stopline.analysis.critical.attribution import (
    FILES,
    Attributor,
    Claim,
    Effect,
    Times,
    describe,
    incidents,
)
from stopline.analysis.critical.exposures import summarize
from stopline.analysis.critical.failure import PERMISSION, Failure
from stopline.analysis.rollout import Rollout
from stopline.analysis.verdict import Exposed, Reason

_STOPPING = ("halt", "settle", "pause")
_UNKNOWN_ARM = "of unknown arm"
_ANOTHERS = "; it was served by another experiment's candidate, which answers for it"
_SETTLING = "; late permissions may yet clear it"


class Extent(NamedTuple):
    """How many of each unit met a failure. One without that id counts by its request."""

    request: int
    user: int
    org: int
    is_settled: bool


@dataclass(frozen=True, eq=False)
class Findings:
    """Making one costs nothing. Each view is worked out once, by the first reader who wants it."""

    claims: tuple[Claim, ...] = ()
    complete: bool = True
    """False while the stored failures cannot be read."""

    @cached_property
    def halting(self) -> list[tuple[Failure, str | None]]:
        """Each with its arm if that is known, the earliest first."""
        return self._having("halt")

    @cached_property
    def alerting(self) -> list[tuple[Failure, str | None]]:
        return self._having("alert", "wait", "list")

    @cached_property
    def settling(self) -> list[tuple[Failure, str | None]]:
        return self._having("settle")

    @cached_property
    def is_unconfirmed(self) -> bool:
        """Whether leaks pause it of which none will settle by waiting."""
        return bool(self.settling) and all(failure.doubt for failure, _ in self.settling)

    @cached_property
    def pausing(self) -> list[Failure]:
        return [failure for failure, _ in self._having("pause")]

    @cached_property
    def listed(self) -> list[tuple[Failure, str | None]]:
        """Every failure that stands, those that halt first."""
        return [*self.halting, *self.settling, *self.alerting, *((f, None) for f in self.pausing)]

    @cached_property
    def dismissible(self) -> list[Failure]:
        """Those that were reported or are unconfirmed, and are not dismissed yet."""
        standing = (claim.failure for claim in self.claims if claim.effect != "dismissed")
        return [failure for failure in standing if failure.is_dismissible]

    @cached_property
    def reasons(self) -> list[Reason]:
        """Why it halts."""
        return describe(self.halting, armless=_UNKNOWN_ARM)

    @cached_property
    def alerts(self) -> list[Reason]:
        listed = describe(self._having("list"), armless="outside the experiment")
        waiting = describe(self._having("wait"), armless="outside the experiment")
        settling = [*waiting, *describe(self.settling, armless=_UNKNOWN_ARM)]
        pausing = describe(((f, None) for f in self.pausing), armless="that has not arrived")
        return [
            *describe(self._having("alert"), armless="outside the experiment"),
            *(_adding(each, _ANOTHERS) if each.arm else each for each in listed),
            *(_adding(each, "", "unattributed") for each in pausing),
            *(_adding(each, _SETTLING, "settling") for each in settling),
        ]

    @cached_property
    def exposures(self) -> list[Claim]:
        """Its uses of denied documents, whether or not they count as failures."""
        return [
            claim
            for claim in self.claims
            if claim.failure.rule == PERMISSION
            and claim.effect != "dismissed"
            and (claim.arm or claim.effect not in ("list", "expose"))
        ]

    @cached_property
    def exposed(self) -> Exposed | None:
        return summarize(self.exposures)

    @cached_property
    def unknown_stamps(self) -> list[str]:
        return sorted({name for claim in self.claims for name in claim.unknown_stamps})

    @cached_property
    def halting_requests(self) -> set[tuple[str, str]]:
        """Each with its rule."""
        standing = (c.failure for c in self.claims if c.effect in _STOPPING)
        return {(failure.rule, failure.request_id) for failure in standing}

    @cached_property
    def rules_of_unknown_arm(self) -> set[str]:
        return {c.failure.rule for c in self.claims if c.effect in _STOPPING and c.arm is None}

    @cached_property
    def extents(self) -> dict[tuple[str, str], Extent]:
        """By rule and arm."""
        groups: dict[tuple[str, str], list[Failure]] = defaultdict(list)
        for failure, arm in (*self.halting, *self.settling, *self.alerting):
            if arm is not None:
                groups[failure.rule, arm].append(failure)
        settled = {
            (c.failure.rule, c.arm)
            for c in self.claims
            if c.is_final and c.effect in ("halt", "alert", "list")
        }
        return {
            place: Extent(
                is_settled=place in settled,
                request=incidents(group),
                user=len({f.user or f.request_id or f.key for f in group}),
                org=len({f.org or f.request_id or f.key for f in group}),
            )
            for place, group in groups.items()
        }

    @cached_property
    def first_recorded(self) -> dict[str, float]:
        """By rule."""
        first: dict[str, float] = {}
        for failure, *_ in self.claims:
            first[failure.rule] = min(first.get(failure.rule, math.inf), failure.recorded_at)
        return first

    def _having(self, *effects: Effect) -> list[tuple[Failure, str | None]]:
        found = [(claim.failure, claim.arm) for claim in self.claims if claim.effect in effects]
        return sorted(found, key=lambda pair: (pair[0].time, pair[0].key))


def _adding(reason: Reason, remark: str, pending: str | None = None) -> Reason:
    return reason.model_copy(update={"message": f"{reason.message}{remark}", "pending": pending})


def attribute_among(
    failures: Iterable[Failure], rollouts: Mapping[str, Rollout], times: Times
) -> dict[str | None, Findings]:
    """For each experiment that they concern, and under None those that are nobody's."""
    attributor = Attributor(rollouts, times)
    found: dict[str | None, list[Claim]] = defaultdict(list)
    for failure in failures:
        for name, claim in attributor.claims(failure).items():
            found[name].append(claim)
    return {name: Findings(tuple(claims)) for name, claims in found.items()}


def attribute(failures: Iterable[Failure], rollout: Rollout) -> Findings:
    """For files."""
    name = rollout.plan.id
    return attribute_among(failures, {name: rollout}, FILES).get(name, Findings())
