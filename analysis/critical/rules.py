"""The critical rules: failures of which one is enough, whatever the averages say."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from stopline.analysis.permissions.explanation import deciding
from stopline.analysis.permissions.index import AccessIndex, Answer
from stopline.analysis.permissions.readers import Reader
from stopline.analysis.plan.metrics import ANSWERING
from stopline.analysis.plan.needs import Evidence
from stopline.analysis.text import quote

PERMISSION = "critical.permission"
DUPLICATE_TICKET = "critical.duplicate_ticket"
UNCONFIRMED_ACTION = "critical.unconfirmed_action"
SHOULD_HAVE_ABSTAINED = "critical.should_have_abstained"

UNCHECKED = "unchecked"
"""Not a failure: a request with a document whose answer is unknown. Its `report` says why."""
UNANSWERED = "unanswered"
"""In place of `uncovered`, for a request that gave no answer, and so is not in that share."""
MATCHED = "matched"
"""Not a failure: a sign that requests and permissions spell their ids alike."""

DUPLICATE_WITHIN_SECONDS = 86_400
_REUSED_AFTER_SECONDS = 86_400

Stamps = tuple[tuple[str, str], ...]
"""Sorted pairs of experiment and arm. Versions of a request may disagree about the arm."""
Key = tuple[str, str, str, str, int]


@dataclass(frozen=True, slots=True)
class Failure:
    rule: str
    request_id: str
    """Empty when a report names no request."""
    subject: str
    """The document or ticket, if there is one."""
    report: str = ""
    """What tells one `violation` event from another. Empty for a failure that Stopline derived."""
    time: float = 0.0
    recorded_at: float = 0.0
    """When its evidence first arrived."""
    user: str = ""
    org: str = ""
    stamps: Stamps = ()
    request_seen: bool = False
    trace_id: str = ""
    occasion: int = 0
    """Which use of its request id this is, if that was used again on another day or by another."""
    reported_at: float = 0.0
    """The time of the `violation` event itself."""
    found_at: float = 0.0
    """For a derived leak, when it began to settle: when a sweep found it, or later for a trace."""
    revoked_at: float = 0.0
    """For a derived leak, when its user lost the right to the document, if they may have had it.

    An unchecked request that has one is suspect only where `revoke_within` could excuse it.
    """
    entry: str = ""
    """For a derived leak, the entry that denies it, as JSON."""
    doubt: str = ""
    """For a derived leak that is unconfirmed, why its answer is unknown.

    Either only a refused line stands between it and a denial, or it was denied until a later line
    left it unknown. That clears nothing, and proves too little to halt.
    """
    attributes: tuple[tuple[str, str], ...] = ()
    """Its request's, which show whether it was of an audience."""

    @property
    def key(self) -> Key:
        return self.rule, self.request_id, self.subject, self.report, self.occasion

    @property
    def is_dismissible(self) -> bool:
        return bool(self.report or self.doubt)

    @property
    def is_derived_leak(self) -> bool:
        return self.rule == PERMISSION and not self.report


class Version(NamedTuple):
    """One version of a request."""

    time: float
    arrived: float
    reader: Reader
    stamps: Stamps
    status: str
    expected_status: str
    documents: tuple[str, ...]
    trace_id: str
    refused: bool = False
    unread: frozenset[str] = frozenset()
    """The fields of a refused line that could not be read whole."""
    attributes: tuple[tuple[str, str], ...] = ()


class TicketSeen(NamedTuple):
    time: float
    arrived: float
    ticket_id: str
    key: str
    confirmed: bool | None


@dataclass
class Case:
    """All that is known of one request, refused lines and superseded versions included."""

    request_id: str
    versions: list[Version] = field(default_factory=list)
    tickets: list[TicketSeen] = field(default_factory=list)
    labels: list[tuple[float, str]] = field(default_factory=list)
    """Times and expected statuses."""
    reported: list[Failure] = field(default_factory=list)
    awaits_root: bool = False
    """It is part of a trace, whose root span may yet name another user."""

    def owning(self, failure: Failure) -> Failure:
        """The failure with what its request says about whose it is."""
        if not self.versions:
            return failure
        nearest = min((abs(v.time - failure.time), v.time) for v in self.versions)[1]
        versions = [v for v in self.versions if abs(v.time - nearest) <= _REUSED_AFTER_SECONDS]
        return replace(failure, time=min(v.time for v in versions), **_whose(versions, failure))

    def occasions(self) -> list[list[Version]]:
        """The versions of each request that has had this id. Nearly always there is one."""
        found: list[list[Version]] = []
        for version in sorted(
            self.versions, key=lambda v: (v.reader.user is None, v.time, v.reader.user)
        ):
            fitting = (
                versions
                for versions in found
                if version.reader.user in (None, versions[0].reader.user)
                and (
                    "time" in version.unread
                    or version.time - versions[0].time <= _REUSED_AFTER_SECONDS
                )
            )
            if versions := next(fitting, None):
                versions.append(version)
            else:
                found.append([version])
        return found


def _whose(versions: list[Version], failure: Failure) -> dict[str, Any]:
    return {
        "user": failure.user or max(version.reader.user or "" for version in versions),
        "org": failure.org or max(version.reader.org or "" for version in versions),
        "stamps": tuple(sorted({*failure.stamps, *(s for v in versions for s in v.stamps)})),
        "request_seen": True,
        "attributes": tuple(sorted({pair for v in versions for pair in v.attributes if pair[1]})),
        "trace_id": max(version.trace_id for version in versions),
    }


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


def answers(case: Case, access: AccessIndex) -> Iterator[tuple[Version, str, Answer]]:
    """Each version as it is judged, with each of its documents."""
    for versions in case.occasions():
        yield from _answers(versions, access)


def _answers(versions: list[Version], access: AccessIndex) -> Iterator[tuple[Version, str, Answer]]:
    # A version that omits the groups, the org or the time has the same as one that gives them.
    org = max((v.reader.org for v in versions if v.reader.org is not None), default=None)
    groups = max((v.reader.groups for v in versions if v.reader.groups is not None), default=None)
    timed = [version.time for version in versions if "time" not in version.unread]
    for version in versions:
        own = version.reader
        reader = Reader(
            versions[0].reader.user, own.org or org, groups if own.groups is None else own.groups
        )
        time = min(timed) if timed and "time" in version.unread else version.time
        for document in version.documents:
            answer = access.answer(document, reader, time)
            # With no time, the answer is known only if it has never been the opposite.
            earlier = None if timed else access.before(document, reader, answer)
            if earlier and earlier[0].cause != "uncovered":
                answer = answer._replace(answer="unknown", cause="unreadable")
            yield version._replace(reader=reader, time=time), document, answer


def _leaks(case: Case, access: AccessIndex) -> Iterator[Failure]:
    for occasion, versions in enumerate(case.occasions()):
        blank = Failure(PERMISSION, case.request_id, "")
        blank = replace(blank, occasion=occasion, **_whose(versions, blank))
        leaks: list[Failure] = []
        excusable: list[Failure] = []
        unknown = [("", "unreadable", v) for v in versions if _hides_documents(v, versions)]
        for version, document, answer in _answers(versions, access) if access else ():
            if answer.cause == "uncovered" and version.refused:
                continue  # it may be no id at all, and the line is not among the answered requests
            if answer.cause:
                unknown.append((document, answer.cause, version))
                leaks += _unconfirmed_leak(blank, version, document, answer, access)
            elif answer.answer == "denied":
                leak, doubt = _leak(blank, version, document, answer, access)
                leaks.append(leak)
                for suspect in (
                    _unchecked(blank, versions, [(document, doubt, version)]) if doubt else ()
                ):
                    excusable.append(replace(suspect, revoked_at=leak.revoked_at))
        # Of one document's leaks, the one least excused by a doubt or a revocation counts.
        leaks.sort(
            key=lambda f: (
                not f.doubt,
                f.time - f.revoked_at if f.revoked_at else math.inf,
                -f.time,
                -f.recorded_at,
            )
        )
        yield from {leak.subject: leak for leak in leaks}.values()
        if unknown:
            yield from _unchecked(blank, versions, unknown)
        if excusable and all(cause == "uncovered" for _, cause, _ in unknown):
            yield min(excusable, key=lambda f: (f.time - f.revoked_at, f.subject))


def _leak(
    blank: Failure, version: Version, document: str, denial: Answer, access: AccessIndex
) -> tuple[Failure, str | None]:
    """With why it is not known whether its user had the right before, if it is not."""
    earlier, ended = access.before(document, version.reader, denial) or (denial, 0)
    is_revocation = earlier.answer != "denied" and earlier.cause != "uncovered"
    entry = deciding(denial.ground)
    leak = replace(
        blank,
        subject=document,
        time=version.time,
        recorded_at=version.arrived,
        revoked_at=ended if is_revocation else 0,
        entry=entry.model_dump_json() if entry else "",
    )
    return leak, earlier.cause if is_revocation else None


def _unconfirmed_leak(
    blank: Failure, version: Version, document: str, unknown: Answer, access: AccessIndex
) -> Iterator[Failure]:
    """A refused line never takes effect, so it cannot clear what the accepted ones deny."""
    if unknown.cause in ("uncovered", "unreadable") or (good := access.without_refused()) is access:
        return
    if (answer := good.answer(document, version.reader, version.time)).answer == "denied":
        yield replace(_leak(blank, version, document, answer, good)[0], doubt="refused")


def left_unknown(leak: Failure, case: Case, access: AccessIndex) -> Failure | None:
    """What is left of a leak that its request no longer shows. Only "allowed" clears one."""
    causes = (answer.cause for _, id_, answer in answers(case, access) if id_ == leak.subject)
    cause = min(filter(None, causes), default=None)
    return replace(case.owning(leak), time=leak.time, doubt=cause) if cause else None


def _hides_documents(version: Version, versions: list[Version]) -> bool:
    """Until the request is sent again, mended."""
    return not version.unread.isdisjoint(("context", "cited")) and not any(
        not other.refused and other.status != "started" and other.arrived > version.arrived
        for other in versions
    )


def _unchecked(
    blank: Failure, versions: list[Version], unknown: list[tuple[str, Any, Version]]
) -> Iterator[Failure]:
    """One for the request, with its gravest cause. Only a request that may be stamped needs it."""
    document, cause, version = min(
        unknown, key=lambda it: (it[1] == "uncovered", *it[:2], it[2].time)
    )
    if cause == "uncovered" and all(
        other.status not in ANSWERING or other.refused for other in versions
    ):
        cause = UNANSWERED
    is_counted = any(v.stamps and not v.refused for v in versions) and any(
        v.documents and not v.refused for v in versions
    )
    if blank.stamps or (
        cause not in ("uncovered", UNANSWERED) and all("arms" in v.unread for v in versions)
    ):
        about = replace(
            blank, rule=UNCHECKED, subject=document, report=cause, request_seen=is_counted
        )
        yield replace(about, time=version.time, recorded_at=min(v.arrived for v in versions))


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
            find=_leaks,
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
