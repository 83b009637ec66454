"""Who saw what. Every count of a leak's extent comes from here."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple

from stopline.analysis.critical.attribution import Claim, incidents
from stopline.analysis.critical.failure import Key
from stopline.analysis.permissions.explanation import Deciding
from stopline.analysis.permissions.ids import fold
from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.text import moment
from stopline.analysis.verdict import Exposed, ExposedDocument, Part

Status = Literal["failure", "settling", "unconfirmed", "within_revoke_within"]

NAMED_DOCUMENTS = 20

_GRAVEST_LAST = ("list", "expose", "wait", "settle", "pause", "alert", "halt")
_CHUNK = re.compile(r"(?<=[^/])#[^#/]+$")


class Exposure(Part):
    """What a reported violation does not say is None."""

    user: str | None
    document: str | None
    request_id: str | None
    time: datetime
    arms: dict[str, str]
    entry: Deciding | None
    """None if the assistant reported it."""
    status: Status
    trace_id: str | None


class Exposures(Part):
    users: int
    documents: int
    requests: int
    rows: list[Exposure]
    """Every one, the earliest first."""


class Suspect(NamedTuple):
    """A request that may have leaked."""

    request_id: str
    arm: str
    cause: str
    document: str


def list_exposures(
    claims: Iterable[Claim],
    document: str | None = None,
    user: str | None = None,
    access: AccessIndex | None = None,
) -> Exposures:
    """A document stands for its chunks too, and a folder or a parent for what is in it."""
    is_within = cache((access or AccessIndex()).is_within)
    found = [
        claim
        for claim in _distinct(claims)
        if (document is None or is_within(claim.failure.subject, document))
        and (user is None or fold(claim.failure.user) == fold(user))
    ]
    found.sort(key=lambda claim: (claim.failure.time, claim.failure.key))
    return Exposures(**_counts(found), rows=list(map(_row, found)))


def summarize(claims: Iterable[Claim]) -> Exposed | None:
    """For readers who may not see who the users are."""
    if not (found := _distinct(claims)):
        return None
    by_document = defaultdict(list)
    for claim in found:
        by_document[_document_of(claim.failure.subject)].append(claim)
    by_document.pop("", None)
    requests = {name: incidents(c.failure for c in its) for name, its in by_document.items()}
    most_used = sorted(requests, key=lambda name: (-requests[name], name))
    failing = _counts([claim for claim in found if claim.effect != "expose"])["requests"]
    return Exposed(
        **(counts := _counts(found)),
        within_revoke_within=counts["requests"] - failing,
        most_used=[
            ExposedDocument(document=name, users=its["users"], requests=its["requests"])
            for name in most_used[:NAMED_DOCUMENTS]
            for its in [_counts(by_document[name])]
        ],
    )


def _distinct(claims: Iterable[Claim]) -> list[Claim]:
    """Each use once, though several experiments list it, or it was both derived and reported."""
    uses: dict[tuple[str | Key, str, str], Claim] = {}
    for claim in sorted(
        claims, key=lambda c: (not c.failure.report, _GRAVEST_LAST.index(c.effect))
    ):
        failure = claim.failure
        uses[failure.request_id or failure.key, failure.user, failure.subject] = claim
    named = {request for request, _, document in uses if document}
    return [
        claim for (request, _, document), claim in uses.items() if document or request not in named
    ]


def _counts(claims: list[Claim]) -> dict[str, int]:
    failures = [claim.failure for claim in claims]
    return {
        "users": len({failure.user for failure in failures} - {""}),
        "documents": len({_document_of(failure.subject) for failure in failures} - {""}),
        "requests": incidents(failures),
    }


def _document_of(id_: str) -> str:
    """`hr/pay#2` is a chunk of `hr/pay`. `C#/intro` and `chat/#hr` are documents of their own."""
    return _CHUNK.sub("", id_)


def _row(claim: Claim) -> Exposure:
    failure = claim.failure
    return Exposure(
        user=failure.user or None,
        document=failure.subject or None,
        request_id=failure.request_id or None,
        time=moment(failure.time),
        arms=dict(failure.stamps),
        entry=Deciding.model_validate_json(failure.entry) if failure.entry else None,
        status=_status(claim),
        trace_id=failure.trace_id or None,
    )


def _status(claim: Claim) -> Status:
    if claim.effect == "expose":
        return "within_revoke_within"
    if claim.failure.doubt:
        return "unconfirmed"
    return "failure" if claim.is_final else "settling"
