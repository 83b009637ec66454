"""Runs the critical rules over each event as it is stored, apart from any look."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import msgspec

from stopline.analysis.critical import rules
from stopline.analysis.critical.failure import DUPLICATE_TICKET, MATCHED, UNCHECKED, Case, Failure
from stopline.analysis.critical.leaks import left_unknown
from stopline.analysis.permissions.ids import ANY_DOCUMENT
from stopline.analysis.permissions.index import AccessIndex, Changed
from stopline.collector.critical import findings_table, prefilter_sql
from stopline.collector.critical.cases import StoredCase, read_cases
from stopline.collector.critical.findings_table import StandingFailures
from stopline.collector.critical.permissions import count_permissions, learn
from stopline.collector.critical.screen import Screen
from stopline.collector.events.schema import PERMISSIONS
from stopline.collector.store.change_cursor import Changes, Cursor, Position
from stopline.collector.store.client import Store

OnFound = Callable[[list[Failure]], None]

ROOT_SECONDS = 300
"""How much longer a leak only pauses while its trace lacks the root, as in a long stream."""

# The name changes with the permission rule, so that an upgrade checks old requests again.
_CHECKPOINT = "critical 2"
_CHECKPOINTS = """SELECT name, removals, before, rows FROM checkpoints
    WHERE startsWith(name, 'critical') ORDER BY ALL DESC LIMIT 1"""
_UNTIMED_REPORTS = f"""SELECT request_hash FROM findings FINAL
    WHERE standing AND {findings_table.IS_FAILURE} AND report != '' AND reported_at = 0"""
_CASES_AT_ONCE = 500
_MOST_LISTED = 2_000


@dataclass
class _Recheck:
    """The earlier requests that some changes of permissions can affect."""

    changed: Changed = field(default_factory=Changed)
    arrived: float = math.inf
    """When the first of those changes did."""
    work: Iterator[list[int]] | None = None


class Scanner:
    """One thread at a time sweeps. After a StoreError the next sweep covers the same events."""

    def __init__(
        self,
        store: Store,
        clock: Callable[[], float],
        was_erased: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._store, self._clock, self._was_erased = store, clock, was_erased
        self._checkpoint: Position | None = None
        self._cursor: Cursor | None = None
        self._rechecks = [_Recheck()]
        """Only the first is worked on, and only the last takes new changes."""
        self._must_load = self._must_read_failures = True
        self._must_time_reports = False
        self._permissions_read: int | None = None
        self.access = AccessIndex()
        self.screen = Screen(store, self.access)
        self.failures = StandingFailures(store)

    @property
    def rechecking_since(self) -> float | None:
        """When the oldest change arrived that has not had its whole effect yet."""
        return min((each.arrived for each in self._rechecks if each.changed), default=None)

    def sweep(self, on_found: OnFound = lambda _: None, recheck_seconds: float = math.inf) -> None:
        """On return, `failures` covers every event stored before the call, unless it is rechecking.

        `on_found` hears of failures as they are found, before the rest are, or any is stored.
        Earlier requests are checked again only for so long, so that new ones never wait for them.
        """
        self._cursor = self._cursor or self._resumed()
        with self._cursor.advance() as changes:
            self._must_load |= changes.removed
            self._must_read_failures |= changes.removed
            self._update_access(changes)
            # There are no earlier requests yet. A change that is learnt from here on has some.
            if changes.everything:
                self._rechecks = [_Recheck()]
            if changes.spans:
                self._examine(changes, on_found)
                self._store_matches()
        if self._must_time_reports:  # an older release kept no time, which a dismissal needs
            untimed = read_cases(self._store, _UNTIMED_REPORTS, None, changes.newest)
            self._judge(untimed, changes, on_found)
            self._must_time_reports = False
        self._recheck(changes, on_found, time.monotonic() + recheck_seconds)
        self._store_matches()
        # Another replica may write or withdraw a finding after this one has read its events.
        if self._must_read_failures or self._store.shared:
            self.failures.refresh()
            self._must_read_failures = False
        # A restart learns what is left to recheck from the events since the checkpoint.
        if (
            self.rechecking_since is None
            and (position := self._cursor.position) != self._checkpoint
        ):
            row = {"name": _CHECKPOINT, **position._asdict()}
            self._store.insert("checkpoints", msgspec.json.encode(row))
            self._checkpoint = position

    def start_over(self) -> None:
        """The next sweep examines every event."""
        self._cursor, self._must_read_failures = Cursor(self._store), True

    def _resumed(self) -> Cursor:
        name, *position = next(iter(self._store.rows(_CHECKPOINTS)), (_CHECKPOINT,))
        if name == _CHECKPOINT:
            self._checkpoint = Position(*position)
        else:
            self._rechecks = [_Recheck(Changed({ANY_DOCUMENT: -math.inf})), _Recheck()]
            self._must_time_reports = True
        return Cursor(self._store, Position(*position))

    def _update_access(self, changes: Changes) -> None:
        first = changes.spans[0][0] if changes.spans else changes.newest + 1
        self._permissions_read = None
        if self._must_load:
            access = AccessIndex(self._was_erased)
            learn(self._store, access, f"arrived < {first}", Changed())
            self._learn(access, first)
            self.access, self.screen, self._must_load = access, Screen(self._store, access), False
            for recheck in self._rechecks:
                recheck.work = None
        elif any(map(changes.may_affect, PERMISSIONS)):
            self._learn(self.access, first)

    def _learn(self, access: AccessIndex, first: int) -> None:
        """Reads the permissions since an arrival, unless they are those that it has just read."""
        recent = f"arrived >= {first}"
        if (rows := count_permissions(self._store, recent)) in (0, self._permissions_read):
            return
        if self._rechecks[-1].work:
            self._rechecks.append(_Recheck())
        recheck = self._rechecks[-1]
        recheck.arrived = min(recheck.arrived if recheck.changed else math.inf, first / 1e6)
        if not access:  # until now no request was looked at, not even for being uncovered
            recheck.changed.note("document", ANY_DOCUMENT, -math.inf)
        self.screen.forget()
        learn(self._store, access, recent, recheck.changed)
        self._permissions_read = rows

    def _examine(self, changes: Changes, on_found: OnFound) -> None:
        new = None if changes.everything else changes.condition
        # Nearly always there is none, and asking once is then cheaper than asking in each query.
        in_doubt = prefilter_sql.contested_keys_sql(new)
        contested = in_doubt if self._store.rows(f"{in_doubt} LIMIT 1") else None
        suspects = prefilter_sql.suspects_sql(new, contested)
        judged = self._judge(
            read_cases(self._store, suspects, contested, changes.newest), changes, on_found
        )
        for hashes in self.screen.of_new(changes.condition, changes.rows) if self.access else ():
            self._judge_listed([each for each in hashes if each not in judged], changes, on_found)

    def _recheck(self, changes: Changes, on_found: OnFound, deadline: float) -> None:
        while (recheck := self._rechecks[0]).changed:
            recheck.work = work = recheck.work or self.screen.of_changed(recheck.changed)
            try:
                for hashes in work:
                    self._judge_listed(hashes, changes, on_found)
                    if time.monotonic() > deadline:
                        return
            except BaseException:
                recheck.work = None
                raise
            self._rechecks = self._rechecks[1:] or [_Recheck()]

    def _judge_listed(self, hashes: list[int], changes: Changes, on_found: OnFound) -> None:
        if hashes:
            self._judge(self._listed(hashes, changes), changes, on_found)

    def _store_matches(self) -> None:
        """Last, so that no leak waits for this write."""
        if self.screen.matches:
            findings_table.record(self._store, self.screen.matches, [], self._clock())
            self.screen.matches.clear()

    def _judge(self, cases: Iterator[StoredCase], changes: Changes, on_found: OnFound) -> set[int]:
        """Brings these requests' findings up to date, and gives their hashes."""
        found: list[Failure] = []
        examined: dict[str, int] = {}
        contested: list[Case] = []
        keys: set[str] = set()
        while chunk := list(islice(cases, _CASES_AT_ONCE)):
            failures = self._failures_of(chunk)
            if changes.spans and any(failure.is_derived_leak for failure in failures):
                read = self._permissions_read  # another replica may just have stored its grant
                self._learn(self.access, changes.spans[0][0])
                failures = failures if read == self._permissions_read else self._failures_of(chunk)
            on_found([failure for failure in failures if failure.rule != UNCHECKED])
            found += failures
            for case, request_hash, its_keys in chunk:
                examined[case.request_id] = request_hash
                if its_keys:
                    contested.append(case)
                    keys |= its_keys
        on_found(duplicates := rules.duplicate_tickets(contested, keys))
        tickets = {
            (c.request_id, t.ticket_id) for c in contested for t in c.tickets if t.key in keys
        }
        earlier = [
            failure
            for failure in findings_table.of_requests(self._store, list(examined.values()))
            if failure.request_id in examined
            and failure.rule != MATCHED
            and (
                failure.rule != DUPLICATE_TICKET
                or failure.report
                or (failure.request_id, failure.subject) in tickets
            )
        ]
        found += (*duplicates, *self._left_unknown(earlier, found, examined, changes))
        self._must_read_failures |= any(f.rule != UNCHECKED for f in (*found, *earlier))
        findings_table.record(self._store, found, earlier, self._clock())
        return set(examined.values())

    def _left_unknown(
        self, earlier: list[Failure], found: list[Failure], hashes: dict[str, int], changes: Changes
    ) -> list[Failure]:
        # One with no entry was found by the rules of an older release.
        gone = {(f.request_id, f.subject): f for f in earlier if f.is_derived_leak and f.entry}
        for failure in found if gone else ():
            if failure.is_derived_leak:
                gone.pop((failure.request_id, failure.subject), None)
        requests = sorted({hashes[request_id] for request_id, _ in gone})
        cases = {each.case.request_id: each.case for each in self._listed(requests, changes)}
        left = (
            left_unknown(leak, cases[leak.request_id], self.access)
            for leak in gone.values()
            if leak.request_id in cases
        )
        return list(filter(None, left))

    def _listed(self, hashes: list[int], changes: Changes) -> Iterator[StoredCase]:
        for first in range(0, len(hashes), _MOST_LISTED):
            some = hashes[first : first + _MOST_LISTED]
            listed = f"SELECT arrayJoin(CAST({some}, 'Array(UInt64)'))"
            yield from read_cases(self._store, listed, None, changes.newest)

    def _failures_of(self, chunk: list[StoredCase]) -> list[Failure]:
        now = self._clock()
        return [
            replace(f, found_at=now + ROOT_SECONDS * case.awaits_root) if f.is_derived_leak else f
            for case, *_ in chunk
            for f in rules.failures_of(self.screen.thinned(case), self.access)
        ]
