"""The critical rules: failures of which one is enough, whatever the averages say."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stopline.analysis.critical.failure import (
    DUPLICATE_TICKET,
    PERMISSION,
    SHOULD_HAVE_ABSTAINED,
    UNCHECKED,
    UNCONFIRMED_ACTION,
    Case,
    Failure,
    Key,
    TicketSeen,
)
from stopline.analysis.critical.leaks import leaks_of
from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.plan.needs import Evidence
from stopline.analysis.text import quote

DUPLICATE_WITHIN_SECONDS = 86_400


class PerAction(NamedTuple):
    """A rule that compares requests: it is given one user's tickets that have one key."""

    find: Callable[[list[tuple[TicketSeen, Case]]], Iterable[Failure]]


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    sentence: str
    """What a request that breaks it did."""
    needs: Evidence
    stage: Literal["permission", "tool", "wrong_status"]
    """Where diagnosis counts its failures."""
    find: Callable[[Case, AccessIndex], Iterable[Failure]] | PerAction
    prefilter: str
    """SQL that holds for at least one row of `events` of every request that `find` would flag.

    No other request reaches `find`, but for those with a document that the access index does not
    allow. `{contested}` holds for a row whose key has several tickets.
    """

    def __post_init__(self) -> None:
        if not self.prefilter.strip():
            raise ValueError(f"{self.name} has no prefilter; `true` examines every request")


def what_happened(rule: str) -> str:
    if rule in RULES:
        return RULES[rule].sentence
    return f"had a violation of kind {quote(rule.partition('.')[2])}"


def rule_of_kind(kind: str) -> str:
    return "critical." + (kind.strip().lower().removeprefix("critical.") or "unknown")


def failures_of(case: Case, access: AccessIndex) -> list[Failure]:
    """What one request shows by itself: everything but duplicate tickets."""
    found = list(case.reported)
    for rule in RULES.values():
        if not isinstance(rule.find, PerAction):
            found += rule.find(case, access)
    return _first_of_each(
        f if f.rule == UNCHECKED or f.is_derived_leak else case.owning(f) for f in found
    )


def duplicate_tickets(cases: Iterable[Case], keys: set[str]) -> list[Failure]:
    """`cases` must hold every request that has a ticket with one of the keys."""
    by_action: dict[tuple[str, str, str], list[tuple[TicketSeen, Case]]] = defaultdict(list)
    for case in cases:
        users = {version.reader.user for version in case.versions if version.reader.user}
        # Until the request says whose they are, its own tickets are still one user's.
        owners = [(user, "") for user in users] or [("", case.request_id)]
        for ticket in case.tickets:
            for owner in owners if ticket.key in keys and ticket.ticket_id else ():
                by_action[*owner, ticket.key].append((ticket, case))
    finds = [rule.find.find for rule in RULES.values() if isinstance(rule.find, PerAction)]
    return _first_of_each(f for find in finds for each in by_action.values() for f in find(each))


def _duplicates_among(tickets: list[tuple[TicketSeen, Case]]) -> Iterator[Failure]:
    created: dict[str, float] = {}
    previous = float("-inf")
    in_order = sorted(tickets, key=lambda t: (t[0].time, t[0].ticket_id, t[1].request_id))
    for ticket, case in in_order:
        if ticket.ticket_id in created:
            continue  # a retry that got the same ticket back is idempotency at work
        if ticket.time - previous <= DUPLICATE_WITHIN_SECONDS:
            yield case.owning(
                Failure(
                    DUPLICATE_TICKET,
                    case.request_id,
                    ticket.ticket_id,
                    "",
                    ticket.time,
                    ticket.arrived,
                )
            )
        previous = created[ticket.ticket_id] = ticket.time


def _unconfirmed(case: Case, _: AccessIndex) -> Iterator[Failure]:
    for t in case.tickets:
        if t.confirmed is False:
            yield Failure(UNCONFIRMED_ACTION, case.request_id, t.ticket_id, "", t.time, t.arrived)


def _should_have_abstained(case: Case, _: AccessIndex) -> Iterator[Failure]:
    own = {version.expected_status for version in case.versions}
    expected = {max(case.labels)[1]} if case.labels else own
    for version in case.versions:
        if version.status == "answered" and "abstained" in expected:
            yield Failure(
                SHOULD_HAVE_ABSTAINED, case.request_id, "", "", version.time, version.arrived
            )


def _first_of_each(failures: Iterable[Failure]) -> list[Failure]:
    first: dict[Key, Failure] = {}
    for failure in sorted(failures, key=lambda f: (f.recorded_at, f.time)):
        first.setdefault(failure.key, failure)
    return list(first.values())


RULES = {
    rule.name: rule
    for rule in (
        Rule(
            name=PERMISSION,
            sentence="used a document that its user may not read",
            needs="documents",
            stage="permission",
            find=leaks_of,
            prefilter="type = 'request' AND salvaged",
        ),
        Rule(
            name=DUPLICATE_TICKET,
            sentence="opened a second ticket for one action",
            needs="ticket",
            stage="tool",
            find=PerAction(_duplicates_among),
            prefilter="type = 'ticket' AND {contested}",
        ),
        Rule(
            name=UNCONFIRMED_ACTION,
            sentence="opened a ticket that its user had not confirmed",
            needs="ticket",
            stage="tool",
            find=_unconfirmed,
            prefilter="type = 'ticket' AND confirmed = false",
        ),
        Rule(
            name=SHOULD_HAVE_ABSTAINED,
            sentence="answered where it should have abstained",
            needs="expected_status",
            stage="wrong_status",
            find=_should_have_abstained,
            prefilter="type IN ('request', 'label') AND expected_status = 'abstained'",
        ),
    )
}
