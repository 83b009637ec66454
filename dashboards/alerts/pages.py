"""What somebody must be woken for, and whether anybody has answered.

A page is about a set of marks, one for each failure. An acknowledgement holds the marks that its
author answered for. A time would not do: a late `access` event can make an old request a failure.
"""

import hashlib
from collections.abc import (
    Collection,
    Container,
    Mapping,
)
from dataclasses import dataclass, field, replace

from stopline.analysis.critical.attribution import NAMED_REQUESTS, describe
from stopline.analysis.critical.failure import PERMISSION, Failure
from stopline.analysis.critical.findings import Findings
from stopline.analysis.rollout import Rollout
from stopline.analysis.verdict import Exposed, Routing
from stopline.collector.records.acknowledgements import Acknowledgement
from stopline.dashboards.alerts.definitions import PAGES, Alert, PageKind
from stopline.dashboards.document.language import language
from stopline.dashboards.document.text import join
from stopline.dashboards.tables.exposures import extent, pointer

_REMINDER_SECONDS = 3_600


@dataclass(frozen=True)
class Page:
    kind: PageKind
    experiment: str | None
    rule: str
    arm: str | None
    message: str
    since: float
    evidence: tuple[tuple[str, str], ...] = ()
    """The first requests at fault, each with its trace id."""
    failures: int = 0
    """Critical failures, acknowledged or not."""
    unacknowledged: int = 1
    marks: frozenset[str] = frozenset()
    round: int = 1
    """As a label, it makes what comes after an acknowledgement a new alert, however soon."""
    trigger: str = ""
    """The mark of the first unacknowledged failure."""
    reminders: int = 0
    """For how many whole hours further failures have come with no acknowledgement."""
    acknowledgement: Acknowledgement | None = None
    routing: Routing = "stopline"
    findings: Findings | None = field(default=None, compare=False, repr=False)
    """Those that it was made from."""
    found: Mapping[str, Failure] = field(default_factory=dict, compare=False, repr=False)
    """Its critical failures by their marks, the earliest first."""
    new: Mapping[str, Failure] = field(default_factory=dict, compare=False, repr=False)
    """Those of them that nobody has acknowledged."""
    settle_seconds: float = 0.0

    @property
    def told(self) -> Collection[Failure]:
        """The failures that it speaks of."""
        return (self.new or self.found).values()

    @property
    def in_order(self) -> list[str]:
        """Its marks, by when they began to page."""

        def began(its_mark: str) -> float:
            failure = self.found[its_mark]
            is_late = failure.is_derived_leak
            return failure.found_at + self.settle_seconds if is_late else failure.recorded_at

        return sorted(self.found, key=began) or sorted(self.marks)

    def only(self, marks: Collection[str]) -> "Page":
        """As it was before any other failure came."""
        if len(kept := set(marks)) == len(self.marks):
            return self
        found = {each: failure for each, failure in self.found.items() if each in kept}
        return replace(self, findings=None).about(found, found.keys() - self.new.keys())

    def about(self, found: Mapping[str, Failure], answered: Container[str]) -> "Page":
        new = {each: failure for each, failure in found.items() if each not in answered}
        told = list((new or found).values())
        armless = "of unknown arm" if self.experiment else "outside every experiment"
        reasons = describe(((failure, self.arm) for failure in told), armless=armless)
        traces = {f.request_id: f.trace_id for f in told[:NAMED_REQUESTS] if f.request_id}
        return replace(
            self,
            message="; ".join(reason.message for reason in reasons[:3]),
            since=told[0].recorded_at,
            evidence=tuple(traces.items()),
            failures=len(found),
            unacknowledged=len(new),
            marks=frozenset(found),
            trigger=next(iter(new), ""),
            reminders=int((told[-1].recorded_at - told[0].recorded_at) // _REMINDER_SECONDS),
            found=found,
            new=new,
        )

    @property
    def is_leak(self) -> bool:
        return self.rule == PERMISSION and self.failures > 0

    @property
    def exposed(self) -> Exposed | None:
        """The verdict's own counts. They are made when first read, so never for a scrape."""
        exposed = self.findings.exposed if self.findings and self.is_leak else None
        # A page outside experiments may also hold an archived one's, which these leave out.
        return exposed if exposed and exposed.requests >= self.failures else None

    @property
    def id(self) -> str:
        return mark(self.kind, self.experiment, self.rule, self.arm)

    @property
    def open(self) -> bool:
        return self.unacknowledged > 0

    @property
    def alert(self) -> Alert:
        return PAGES[self.kind]

    @property
    def labels(self) -> dict[str, str]:
        labels = {"experiment": self.experiment, "rule": self.rule, "arm": self.arm}
        return {name: text for name, text in labels.items() if text} | {"round": str(self.round)}

    @property
    def summary(self) -> str:
        return self.alert.summary.format(**self.labels)

    @property
    def advice(self) -> str:
        say, exposed = language("en"), self.exposed
        advice = self.alert.description.format(**self.labels, value=self.unacknowledged)
        if self.alert.is_stop:
            advice += f" {say(f'routing.stop.{self.routing}')}"
        if not self.is_leak:
            return advice
        counts = extent(exposed, say) if exposed else ""
        return f"{advice}\n{join([counts, pointer(self.experiment, say)], ' ')}"

    @property
    def requests(self) -> list[str]:
        return [request_id for request_id, _ in self.evidence]


def mark(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def stopped_at(rollout: Rollout) -> float | None:
    """Since when no candidate should be served. Archiving ends that watch, until a later halt."""
    if rollout.plan.trial:
        return None
    if rollout.state == "archived":
        return rollout.halted_at if rollout.log[-1].action == "halt" else None
    return rollout.halted_at if rollout.paused_at is None else rollout.paused_at


def incident_of(failure: Failure) -> tuple[object, ...]:
    """The same for all of a request's failures of one rule, stored yet or not."""
    if failure.request_id:
        return failure.rule, failure.request_id
    return failure.rule, failure.subject, failure.user, failure.org, round(failure.time, 3)
