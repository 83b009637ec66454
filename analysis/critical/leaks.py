"""The permission rule: the leaks of one request, and what of it could not be checked."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stopline.analysis.critical.failure import (
    PERMISSION,
    UNANSWERED,
    UNCHECKED,
    Case,
    Failure,
    Version,
    whose,
)
from stopline.analysis.permissions.explanation import deciding
from stopline.analysis.permissions.index import AccessIndex, Answer
from stopline.analysis.permissions.readers import Reader
from stopline.analysis.plan.metrics import ANSWERING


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


def leaks_of(case: Case, access: AccessIndex) -> Iterator[Failure]:
    for occasion, versions in enumerate(case.occasions()):
        blank = Failure(PERMISSION, case.request_id, "")
        blank = replace(blank, occasion=occasion, **whose(versions, blank))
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
        yield replace(
            blank,
            rule=UNCHECKED,
            subject=document,
            report=cause,
            request_seen=is_counted,
            time=version.time,
            recorded_at=min(v.arrived for v in versions),
        )
