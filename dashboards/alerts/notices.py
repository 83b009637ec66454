"""What goes straight to Alertmanager or a webhook: pages, changes of state, and decisions.

Notices are derived from the state, not queued. So none is lost in a crash, and each has the same
id on every replica and after every restart.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stopline.analysis.rollout import SYSTEM, Action, Entry, Rollout
from stopline.analysis.verdict import Reason, Verdict
from stopline.collector.records.losses import Loss
from stopline.dashboards.alerts.definitions import DATA_LOST, TRIAL_FAILED, Severity
from stopline.dashboards.alerts.links import Links
from stopline.dashboards.alerts.pager import Snapshot
from stopline.dashboards.alerts.pages import Page, mark
from stopline.dashboards.document.language import language

NEWS = "StoplineRolloutNews"
"""The alert name of a notice that wakes nobody."""

_LINKED_REQUESTS = 5
_DONE: dict[Action, str] = {
    "start": "has started",
    "halt": "is halted",
    "pause": "is paused",
    "resume": "is resumed",
    "advance": "has taken its next step",
    "promote": "is promoted",
    "archive": "is archived",
    "dismiss": "has had failures dismissed",
    "reopen": "is reopened, and paused",
    "attach": "has its pods run by a rollout controller",
    "replace": "has no pods left for its baseline",
    "recover": "has recovered",
}


@dataclass(frozen=True)
class Evidence:
    request_id: str
    url: str
    trace_url: str | None


@dataclass(frozen=True)
class Notice:
    """Its fields are the JSON webhook's."""

    id: str
    event: str
    """`page`, `data_lost`, `trial_found`, an action of the log, or `ready_to_<action>`."""
    severity: Severity
    experiment: str | None
    time: float
    summary: str
    description: str
    url: str
    runbook_url: str
    rules: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()


def open_pages(snapshot: Snapshot, links: Links) -> list[tuple[Page, Notice]]:
    rollouts = {rollout.plan.id: rollout for rollout, _ in snapshot.situation.rollouts}
    return [
        (page, _of_page(page, rollouts.get(page.experiment or ""), links))
        for page in snapshot.pages
        if page.open
    ]


def untold_pages(snapshot: Snapshot, since: float, links: Links) -> Iterator[Notice]:
    """Less those that the notice of a halt tells of, to a channel that has listened `since`."""
    stopping = {
        rollout.plan.id
        for rollout, found in snapshot.situation.rollouts
        if rollout.live and found.halting and not rollout.plan.trial
    }  # their halts are an instant away
    halted = {r.plan.id: r for r, _ in snapshot.situation.rollouts if (r.halted_at or 0) >= since}
    told = {
        page.id
        for page in snapshot.pages
        if page.experiment in stopping
        or (page.experiment in halted and _told_by_halt(page, halted[page.experiment]))
    }
    return (notice for page, notice in open_pages(snapshot, links) if page.id not in told)


def of_log(rollout: Rollout, pages: Sequence[Page], since: float, links: Links) -> Iterator[Notice]:
    for entry in (entry for entry in rollout.log if entry.time >= since):
        if entry.action == "halt" and entry.actor == SYSTEM:
            yield _of_automatic_halt(rollout, entry, pages, links)
        elif entry.action == "would_halt":
            yield from of_trial(rollout.plan.id, entry.reasons, entry.time, links)
        elif entry.action != "regress":  # which has its page
            yield _of_entry(rollout, entry, links)


def of_trial(name: str, found: Iterable[Reason], now: float, links: Links) -> Iterator[Notice]:
    """Once for each rule."""
    for rule, reason in {reason.rule: reason for reason in found}.items():
        yield Notice(
            id=mark(name, "trial", rule),
            event="trial_found",
            severity="warning",
            experiment=name,
            time=now,
            summary=TRIAL_FAILED.summary.format(experiment=name, rule=rule),
            description=f"{reason.message}.\n{TRIAL_FAILED.description}",
            url=links.experiment(name),
            runbook_url=links.runbook(TRIAL_FAILED.name),
            rules=(rule,),
            evidence=tuple(_evidence(((each, "") for each in reason.requests), None, links)),
        )


def of_verdict(rollout: Rollout, verdict: Verdict, now: float, links: Links) -> Iterator[Notice]:
    """Once a step, when the rollout waits only for an operator."""
    name, decision = verdict.experiment, verdict.decision
    waiting = decision == "promote" or (decision == "advance" and not rollout.plan.auto_advance)
    if waiting and verdict.state == "running":
        yield Notice(
            id=mark(name, "ready", verdict.step),
            event=f"ready_to_{decision}",
            severity="info",
            experiment=name,
            time=now,
            summary=f"{name} is ready to {decision}",
            description=f"{verdict.reasons[0].message}.\nRun `stopline {decision} {name}`.",
            url=links.experiment(name),
            runbook_url=links.runbook(NEWS),
            rules=(verdict.reasons[0].rule,),
        )


def of_losses(losses: Sequence[Loss], links: Links) -> Iterator[Notice]:
    """One for all that nobody has accepted, and another whenever there are more."""
    if losses:
        advice = DATA_LOST.description.format(value=len(losses))
        yield Notice(
            id=mark("loss", losses[-1].id),
            event="data_lost",
            severity="critical",
            experiment=None,
            time=losses[-1].found_at,
            summary=DATA_LOST.summary,
            description=f"{'; '.join(map(str, losses[-_LINKED_REQUESTS:]))}.\n{advice}",
            url=links.experiment(None),
            runbook_url=links.runbook(DATA_LOST.name),
        )


def _of_page(page: Page, rollout: Rollout | None, links: Links) -> Notice:
    return Notice(
        id=mark(page.id, page.round, page.trigger, page.reminders),
        event="page",
        severity="critical",
        experiment=page.experiment,
        time=page.since,
        summary=page.summary,
        description=f"{page.message}.\n{page.advice}",
        url=links.experiment(page.experiment),
        runbook_url=links.runbook(page.alert.name),
        rules=(page.rule,) if page.rule else (),
        evidence=tuple(_evidence(page.evidence, rollout, links)),
    )


def _of_entry(rollout: Rollout, entry: Entry, links: Links) -> Notice:
    name, description = entry.experiment, f"{entry.actor}: {entry.reason}"
    if entry.action in ("halt", "pause") and rollout.routing != "stopline":
        description += f"\n{language('en')(f'routing.stop.{rollout.routing}')}"
    return Notice(
        id=mark(
            name,
            entry.action,
            _nth_halt(rollout, entry) if entry.action == "halt" else entry.expects,
        ),
        event=entry.action,
        severity="info",
        experiment=name,
        time=entry.time,
        summary=f"{name} {_DONE[entry.action]}",
        description=description,
        url=links.experiment(name),
        runbook_url=links.runbook(NEWS),
        rules=tuple(reason.rule for reason in entry.reasons),
    )


def _nth_halt(rollout: Rollout, entry: Entry) -> int:
    """Replicas that halt at once agree on this. One that follows a reopening is news again."""
    return sum(each.action == "reopen" for each in rollout.log[: rollout.log.index(entry)])


def _told_by_halt(page: Page, rollout: Rollout) -> bool:
    """Whether the notice of the halt says what this page's would."""
    first = page.round == 1 and not page.reminders
    return first and any((r.rule, r.arm) == (page.rule, page.arm) for r in rollout.halt_reasons)


def _of_automatic_halt(
    rollout: Rollout, entry: Entry, pages: Sequence[Page], links: Links
) -> Notice:
    name = rollout.plan.id
    told = [page for page in pages if page.experiment == name and _told_by_halt(page, rollout)]
    # The worst news leads, and an outage before what it does to other metrics.
    told.sort(key=lambda page: (page.kind != "baseline", page.rule != "harm.failure"))
    traces = dict(pair for page in told for pair in page.evidence)
    requests = dict.fromkeys(request for reason in entry.reasons for request in reason.requests)
    lines = [*(f"{reason.message}." for reason in entry.reasons), *(page.advice for page in told)]
    return Notice(
        id=mark(name, "halt", _nth_halt(rollout, entry)),
        event="halt",
        severity="critical",
        experiment=name,
        time=entry.time,
        summary=told[0].summary if told else f"{name} is halted",
        description="\n".join(dict.fromkeys(lines)),
        url=links.experiment(name),
        runbook_url=links.runbook(told[0].alert.name) if told else links.runbook_url,
        rules=tuple(dict.fromkeys(reason.rule for reason in entry.reasons)),
        evidence=tuple(_evidence(((r, traces.get(r, "")) for r in requests), rollout, links)),
    )


def _evidence(
    requests: Iterable[tuple[str, str]], rollout: Rollout | None, links: Links
) -> Iterator[Evidence]:
    for request_id, trace_id in list(requests)[:_LINKED_REQUESTS]:
        trace_url = rollout.plan.trace_link(trace_id) if rollout else None
        yield Evidence(request_id, links.request(request_id), trace_url)
