"""The pages of each cause: failures, a halt, a regression, and a candidate that is still served."""

from collections import Counter, defaultdict
from collections.abc import (
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import replace

from stopline.analysis.critical.failure import Failure
from stopline.analysis.critical.findings import Findings
from stopline.analysis.plan.model import ACCESS_SETTLE_SECONDS
from stopline.analysis.rollout import Rollout
from stopline.analysis.text import clock_time, count
from stopline.collector.records.acknowledgements import Acknowledgement
from stopline.collector.requests.recent import LateRequests
from stopline.dashboards.alerts.definitions import PageKind
from stopline.dashboards.alerts.labels import RuleLabels
from stopline.dashboards.alerts.pages import Page, incident_of, mark, stopped_at

_SUPERSEDED = ". Later events superseded this evidence; the halt stands"
_UNDECIDED = ". A leak is unconfirmed or still settling, and not cleared; the halt stands"


class Answers:
    def __init__(self, acknowledgements: Sequence[Acknowledgement]) -> None:
        in_order = sorted(acknowledgements, key=lambda a: a.time)
        self.latest = {mark: answer for answer in in_order for mark in answer.marks}
        self._times = Counter(mark for answer in in_order for mark in answer.marks)

    def settle(self, page: Page) -> Page:
        """Acknowledging a page records its id too, which is all that a halt's page needs."""
        answers = [self.latest.get(mark) for mark in page.marks or [page.id]]
        rounds = self._times[page.id]
        if None in answers:
            return replace(page, round=rounds + 1)
        last = max(filter(None, answers), key=lambda answer: answer.time)
        return replace(page, round=max(1, rounds), unacknowledged=0, acknowledgement=last)


def _kind(rollout: Rollout | None, arm: str | None) -> PageKind:
    if rollout is None:
        return "outside"
    if arm is None:
        return "unattributed"
    return "baseline" if arm == rollout.plan.baseline else "candidate"


def failure_pages(
    rollout: Rollout | None,
    findings: Findings,
    owned: Iterable[tuple[Failure, str | None]],
    label: RuleLabels,
    answers: Answers,
) -> Iterator[Page]:
    experiment = rollout.plan.id if rollout else None
    groups: Mapping[tuple[str, str | None], dict[str, Failure]] = defaultdict(dict)
    for failure, arm in sorted(owned, key=lambda pair: (pair[0].recorded_at, pair[0].key)):
        # A failure that turns out to be the baseline's is worse news than was acknowledged.
        its_mark = mark(experiment, _kind(rollout, arm) == "baseline", *incident_of(failure))
        groups[label(failure.rule), arm].setdefault(its_mark, failure)
    for (rule, arm), failures in groups.items():
        page = Page(
            *(_kind(rollout, arm), experiment, rule, arm, "", 0),
            routing=rollout.routing if rollout else "stopline",
            findings=findings,
            settle_seconds=rollout.plan.access_settle if rollout else ACCESS_SETTLE_SECONDS,
        )
        yield answers.settle(page.about(failures, answers.latest))


def halt_pages(rollout: Rollout, findings: Findings, label: RuleLabels) -> Iterable[Page]:
    """Harm, and a critical halt whose evidence was withdrawn. Not an operator's halt."""
    # Whoever dismissed a failure has answered for it.
    standing = {
        label(c.failure.rule)
        for c in findings.claims
        if c.effect in ("halt", "pause", "alert", "dismissed")
    }
    undecided = {label(failure.rule) for failure, _ in findings.settling}
    found: dict[str, Page] = {}
    for reason in rollout.halt_reasons:
        kind: PageKind = "harm"
        message, rule = reason.message, label(reason.rule)
        if rule.startswith("critical.") and rule not in standing:
            kind = _kind(rollout, reason.arm)
            message += _UNDECIDED if rule in undecided else _SUPERSEDED
        elif not rule.startswith("harm."):
            continue
        evidence = tuple((request_id, "") for request_id in reason.requests)
        since = rollout.halted_at or 0
        page = Page(kind, rollout.plan.id, rule, reason.arm, message, since, evidence)
        found.setdefault(page.id, replace(page, routing=rollout.routing))
    return found.values()


def regression_pages(rollout: Rollout, label: RuleLabels) -> Iterable[Page]:
    """One that gets much worse, or comes back after a recovery, pages again."""
    found: dict[str, Page] = {}
    for entry in rollout.regressions if rollout.state == "promoted" else ():
        for reason in entry.reasons:
            place = rollout.plan.id, label(reason.rule), reason.arm
            marks = frozenset({mark(*place, entry.time)})
            page = Page("regression", *place, reason.message, entry.time, marks=marks)
            found[page.id] = page
    return found.values()


def still_served_pages(rollout: Rollout, late_requests: Sequence[LateRequests]) -> list[Page]:
    """By the requests' stamps. With no pods for the baseline, a halt need not wait for those."""
    if (since := stopped_at(rollout)) is None:
        return []
    name, routing = rollout.plan.id, rollout.routing
    stop = "pause" if rollout.halted_at is None else "halt"
    pages = [
        Page(
            *("still_served", name, "", late.arm),
            message=(
                f"{count(late.requests, 'request')} got {late.arm} after the {stop}, the latest "
                f"at {clock_time(late.last_began)}"
            ),
            since=late.first_began,
            evidence=((late.last_request_id, late.last_trace_id),),
            unacknowledged=late.requests,
            # Only a request that began later still shows that the cause has not been mended.
            marks=frozenset({mark(name, late.arm, late.last_began)}),
            routing=routing,
        )
        for late in late_requests
        if late.experiment == name and late.first_began > since  # not those of an earlier pause
    ]
    if pages or routing != "replaced" or rollout.halted_at is None:
        return pages
    arm, message = rollout.winner or rollout.plan.candidates[0], "the baseline has no pods left"
    marks = frozenset({mark(name, arm, rollout.halted_at)})
    page = Page("still_served", name, "", arm, message, rollout.halted_at, marks=marks)
    return [replace(page, routing=routing)]
