"""Shares out the failures between experiments, so that each pages once, and lists all pages."""

from collections import ChainMap
from collections.abc import (
    Callable,
    Collection,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from stopline.analysis.critical.failure import Failure
from stopline.analysis.critical.findings import Findings
from stopline.analysis.rollout import Rollout
from stopline.collector.records.acknowledgements import Acknowledgement
from stopline.collector.requests.recent import LateRequests
from stopline.dashboards.alerts.causes import (
    Answers,
    failure_pages,
    halt_pages,
    regression_pages,
    still_served_pages,
)
from stopline.dashboards.alerts.labels import RuleLabels
from stopline.dashboards.alerts.pages import Page, incident_of

_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Situation:
    """All that pages are made from."""

    rollouts: Sequence[tuple[Rollout, Findings]]
    outside: Findings
    """The failures that no experiment has to answer for."""
    late_requests: Sequence[LateRequests]
    acknowledgements: Sequence[Acknowledgement]


class Snapshot(NamedTuple):
    situation: Situation
    pages: list[Page]
    label: RuleLabels


class _Share(NamedTuple):
    """One rollout's part in the pages."""

    pages: list[Page]
    claimed: Set[object]
    """The incidents that it answers for."""
    strays: Mapping[object, Failure]
    """Those that came after it was archived."""


class Pager:
    """Makes the pages, and works again only on the parts whose inputs have changed."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[object, Any]] = {}

    def snapshot(self, now: Situation) -> Snapshot:
        """Open pages come first, and the oldest first among those. One thread at a time."""
        return self._once("all", self._snapshot, now)

    def _snapshot(self, now: Situation) -> Snapshot:
        label = RuleLabels([now.outside, *(findings for _, findings in now.rollouts)])
        label = self._once("labels", lambda _: label, label.kept)
        answers = self._once("answers", Answers, now.acknowledgements)
        shares = [
            self._once(("share", rollout.plan.id), _share, rollout, findings, label, answers)
            for rollout, findings in now.rollouts
        ]
        strays = [self._once("unowned", _unowned, now.outside), *(s.strays for s in shares)]
        pool = self._once("pool", lambda *each: dict(ChainMap(*each)), *filter(None, strays))
        claimed = {incident for share in shares for incident in _common(pool, share.claimed)}
        found = [page for share in shares for page in share.pages]
        found += self._once("outside", _outside_pages, now.outside, pool, claimed, label, answers)
        for rollout, _ in now.rollouts:
            found += map(answers.settle, still_served_pages(rollout, now.late_requests))
        found.sort(key=lambda page: (not page.open, page.since, page.id))
        return Snapshot(now, found, label)

    def _once(self, key: Hashable, make: Callable[..., _Made], *inputs: object) -> _Made:
        if key not in self._made or self._made[key][0] != inputs:
            self._made[key] = inputs, make(*inputs)
        return cast(_Made, self._made[key][1])


def _share(rollout: Rollout, findings: Findings, label: RuleLabels, answers: Answers) -> _Share:
    if rollout.plan.trial:
        return _Share([], _warned_of(rollout, findings), {})
    owned = _owned(findings)
    failures = [failure for failure, _ in owned]
    if rollout.state == "archived":
        known = set(_known_when_archived(rollout, failures))
        return _Share(
            [], known, _first_of_incidents(f for f in failures if incident_of(f) not in known)
        )
    found = [*failure_pages(rollout, findings, owned, label, answers)]
    found += map(answers.settle, halt_pages(rollout, findings, label))
    found += map(answers.settle, regression_pages(rollout, label))
    return _Share(found, set(map(incident_of, failures)), {})


def _warned_of(trial: Rollout, findings: Findings) -> Set[object]:
    """What is found after a trial has been archived pages, as nobody reads its warnings."""
    failures = [claim.failure for claim in findings.claims if claim.warns]
    incidents: Set[object] = set(map(incident_of, failures))
    if trial.state == "archived":
        return incidents & set(_known_when_archived(trial, failures))
    return incidents


def _common(*sets: Collection[object]) -> Iterator[object]:
    few, many = sorted(sets, key=len)
    return filter(many.__contains__, few)


def _unowned(outside: Findings) -> Mapping[object, Failure]:
    return _first_of_incidents(failure for failure, _ in _owned(outside))


def _first_of_incidents(failures: Iterable[Failure]) -> Mapping[object, Failure]:
    latest_first = sorted(failures, key=lambda f: (f.recorded_at, f.key), reverse=True)
    return {incident_of(failure): failure for failure in latest_first}


def _outside_pages(
    findings: Findings,
    pool: Mapping[object, Failure],
    claimed: Set[object],
    label: RuleLabels,
    answers: Answers,
) -> list[Page]:
    outside = [(failure, None) for incident, failure in pool.items() if incident not in claimed]
    return list(failure_pages(None, findings, outside, label, answers))


def _owned(findings: Findings) -> list[tuple[Failure, str | None]]:
    return [(c.failure, c.arm) for c in findings.claims if c.effect in ("halt", "pause", "alert")]


def _known_when_archived(rollout: Rollout, failures: list[Failure]) -> Iterator[object]:
    """Archiving answers for the failures that it showed as final, and not for later ones."""
    shown = [*rollout.frozen.reasons, *rollout.frozen.alerts] if rollout.frozen else []
    shown = [reason for reason in shown if not (reason.superseded or reason.pending)]
    for rule in {failure.rule for failure in failures}:
        reasons = [reason for reason in shown if reason.rule == rule]
        named = {request for reason in reasons for request in reason.requests}
        unnamed = sum((reason.failures or 0) - len(reason.requests) for reason in reasons)
        yield from ((rule, request) for request in named)
        others = [f for f in failures if f.rule == rule and f.request_id not in named]
        in_order = dict.fromkeys(
            map(incident_of, sorted(others, key=lambda f: (f.recorded_at, f.time, f.key)))
        )
        yield from list(in_order)[:unnamed]
