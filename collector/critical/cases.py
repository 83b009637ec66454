"""Reads all that is known of some requests, for the critical rules."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

from stopline.analysis.critical import rules
from stopline.analysis.critical.failure import Case, Failure, TicketSeen, Version
from stopline.analysis.permissions.readers import Reader
from stopline.collector.critical.prefilter_sql import cases_sql
from stopline.collector.events.schema import WITHDRAWN
from stopline.collector.store.client import Store

_ANY_ARRIVAL = 2**62


class StoredCase(NamedTuple):
    case: Case
    request_hash: int
    contested_keys: set[str]
    """Those of its ticket keys that have several tickets."""


class _Row(NamedTuple):
    request_id: str
    type: str
    time: float
    arrived: float
    user: str
    org: str
    groups: list[str]
    arms: dict[str, str]
    status: str
    expected_status: str
    documents: list[str]
    trace_id: str
    ticket_id: str
    key: str
    contested: bool
    confirmed: bool | None
    kind: str
    document: str
    digest: str
    salvaged: bool
    unread: str
    attributes: dict[str, str]
    trace_spans: float
    request_hash: int


def read_cases(
    store: Store,
    suspects: str,
    contested: str | None = None,
    newest: int = _ANY_ARRIVAL,
    **parameters: object,
) -> Iterator[StoredCase]:
    # In small blocks, so that the first failure of a burst is not kept waiting for the rest.
    sql = f"{cases_sql(suspects, contested, newest)} SETTINGS max_block_size = 2000"
    rows = store.stream(sql, **parameters)
    for (request_id, request_hash), its_rows in groupby(rows, itemgetter(0, -1)):
        case, keys = _case(request_id, map(_Row._make, its_rows))
        yield StoredCase(case, request_hash, keys)


def reader_of(user: str, org: str, groups: list[str]) -> Reader:
    claimed = None if groups == [""] else tuple(groups)
    return Reader(user or None, org if org.strip() else None, claimed)


def latest_reader(store: Store, user: str, time: float) -> Reader:
    """As the user's last request up to that time gave it."""
    rows = store.rows(
        "SELECT org, groups FROM events WHERE type = 'request' AND user = {user:String} "
        "AND time <= {time:Int64} ORDER BY time DESC, groups != [''] DESC, digest LIMIT 1",
        user=user,
        time=round(time * 1e6),
    )
    return reader_of(user, *rows[0]) if rows else Reader(user, None, None)


def case_of(store: Store, request_id: str) -> Case:
    found = read_cases(store, "SELECT cityHash64({id:String})", id=request_id)
    return {each.case.request_id: each.case for each in found}.get(request_id, Case(request_id))


def with_requests(store: Store, violations: list[Failure]) -> list[Failure]:
    """Each with what its stored request says about whose it is."""
    ids = [violation.request_id for violation in violations if violation.request_id]
    named = "SELECT cityHash64(arrayJoin({ids:Array(String)}))"
    cases = {case.request_id: case for case, *_ in read_cases(store, named, ids=ids)} if ids else {}
    return [cases.get(each.request_id, Case("")).owning(each) for each in violations]


def _current(rows: list[_Row]) -> Iterator[_Row]:
    """Part of a trace may have had the wrong user or id. No document is forgotten with it."""
    traced = sorted((row for row in rows if row.trace_spans), key=attrgetter("trace_spans"))
    fullest = {row.trace_id: row for row in traced}
    for row in rows:
        later = fullest[row.trace_id] if row.trace_spans else row
        is_replaced = later.trace_spans > row.trace_spans and (
            later.trace_spans == WITHDRAWN or set(row.documents) <= set(later.documents)
        )
        if not is_replaced:
            yield row


def _case(request_id: str, rows: Iterable[_Row]) -> tuple[Case, set[str]]:
    case, contested = Case(request_id), set()
    traced: list[str] = []
    seen: set[object] = set()
    for row in _current(sorted(rows, key=attrgetter("arrived"))):
        if (sent := (row.digest, row.salvaged, row.unread)) in seen:
            continue  # a duplicate must not pass for a mended version
        seen.add(sent)
        stamps = tuple(sorted(row.arms.items()))
        if row.type == "request":
            reader = reader_of(row.user, row.org, row.groups)
            traced.append(row.status if row.trace_spans else "")
            case.versions.append(
                Version(
                    *(row.time, row.arrived, reader, stamps, row.status, row.expected_status),
                    *(
                        tuple(row.documents),
                        row.trace_id,
                        row.salvaged,
                        frozenset(row.unread.split()),
                        tuple(row.attributes.items()),
                    ),
                )
            )
        elif row.type == "ticket":
            case.tickets.append(
                TicketSeen(row.time, row.arrived, row.ticket_id, row.key, row.confirmed)
            )
            if row.contested:
                contested.add(row.key)
        elif row.type == "label" and row.expected_status:
            case.labels.append((row.time, row.expected_status))
        elif row.type == "violation":
            rule = rules.rule_of_kind(row.kind)
            case.reported.append(
                Failure(
                    *(rule, request_id, row.document, row.digest, row.time, row.arrived),
                    *(row.user, row.org, stamps),
                    reported_at=row.time,
                )
            )
    case.awaits_root = set(traced) == {"started"}
    return case, contested
