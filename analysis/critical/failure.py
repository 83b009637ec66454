"""A critical failure, and the case that the rules find it in: all that is known of one request."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from stopline.analysis.permissions.readers import Reader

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
        return replace(failure, time=min(v.time for v in versions), **whose(versions, failure))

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


def whose(versions: list[Version], failure: Failure) -> dict[str, Any]:
    return {
        "user": failure.user or max(version.reader.user or "" for version in versions),
        "org": failure.org or max(version.reader.org or "" for version in versions),
        "stamps": tuple(sorted({*failure.stamps, *(s for v in versions for s in v.stamps)})),
        "request_seen": True,
        "attributes": tuple(sorted({pair for v in versions for pair in v.attributes if pair[1]})),
        "trace_id": max(version.trace_id for version in versions),
    }
