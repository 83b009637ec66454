"""Keeps one experiment's summary in step with the store, at the cost of what has changed."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.plan.model import Plan
from stopline.analysis.rollout import Rollout
from stopline.analysis.stats.covariate import Covariate
from stopline.analysis.stats.facts import Facts
from stopline.analysis.stats.observation import Examples, FeedHealth, Observation
from stopline.analysis.stats.summary import Frame
from stopline.analysis.verdict import Unlisted
from stopline.collector.critical.unlisted import UnlistedUses
from stopline.collector.facts.cache import FactCache
from stopline.collector.facts.every_request import MOST_LISTED, read_all
from stopline.collector.facts.examples import ExampleFinder
from stopline.collector.facts.query import FactReader
from stopline.collector.facts.running_summary import RunningSummary
from stopline.collector.facts.saved import DUPLICATES, Held, Restored, SavedFacts, Stock
from stopline.collector.facts.side_inputs import CLOCK_SKEW_SECONDS, SideInputs
from stopline.collector.facts.split_sessions import SplitSessions
from stopline.collector.requests import chunks
from stopline.collector.requests.unit_history import load_history
from stopline.collector.store.change_cursor import Changes, Cursor
from stopline.collector.store.client import Store

_QUIET_SHARE = 0.05


class _Derived(NamedTuple):
    """What is kept in step with the cache."""

    summary: RunningSummary
    sessions: SplitSessions
    examples: ExampleFinder


class _Known(NamedTuple):
    """What a saved copy has besides the cache."""

    derived: _Derived
    unlisted: UnlistedUses
    version_sets: list[dict[str, str]]
    last_arrived: float


class Observer:
    """One thread at a time. After a StoreError the next observation covers the same events."""

    def __init__(
        self,
        store: Store,
        plan: Plan,
        saved: SavedFacts | None = None,
        access: Callable[[], AccessIndex] = AccessIndex,
        *,
        sealed: bool = False,
    ) -> None:
        """`sealed` says that no event is added to the store while it is read."""
        self._store, self._plan, self._access, self._sealed = store, plan, access, sealed
        self._saved = saved or SavedFacts(store)
        self._cursor = Cursor(store)
        self._reader = FactReader(store, plan)
        self._side_inputs = SideInputs(store)
        self._unlisted = UnlistedUses(store, plan)
        self._cache: FactCache | None = None
        self._derived: _Derived | None = None
        self._covariate: Covariate | None = None
        self._duplicates_mark = 0
        self._unsaved_events = math.inf
        self._stock: Stock | None = None
        self._is_quiet = True
        self.unlisted: dict[str, Unlisted] = {}
        """By candidate, as of the last observation."""

    @property
    def facts(self) -> Facts:
        """As of the last observation, and valid until the next."""
        if self._cache is None:
            raise RuntimeError("there has been no observation yet")
        return self._cache.view

    def save_if_due(self) -> None:
        """Call it after an observation. One call takes stock, and the next makes the copy."""
        plan, cache, derived, reader = self._plan, self._cache, self._derived, self._reader
        before, self._stock = self._stock, None
        if cache is None or derived is None:
            return
        if before:
            known = _Known(derived, self._unlisted, reader.version_sets, reader.last_arrived)
            if self._saved.save(plan, Held(cache, known), before):
                self._unsaved_events = 0
        elif self._saved.is_due(plan, len(cache), self._unsaved_events):
            self._stock = self._saved.stock(plan)

    def observe(
        self,
        rollout: Rollout,
        as_of: float,
        health: Callable[[float | None], FeedHealth] | None = None,
    ) -> Observation:
        """`health` turns the last arrival into the feed's health; files have none."""
        side = self._side_inputs
        with self._cursor.advance() as changes:
            side.refresh(changes, rollout, as_of if health else None)
            if changes.removed:
                self._forget()
            is_first = self._cache is None
            try:
                derived, examples = self._catch_up(changes, rollout, as_of)
            except Exception as error:
                # The cursor would not give again what a copy lacks, and a full disk may leave the
                # cache half written.
                if is_first or isinstance(error, OSError | MemoryError):
                    self._forget()
                raise
        self._derived, self._duplicates_mark = derived, side.duplicates_mark
        return Observation(
            as_of=as_of,
            arrived=changes.newest,
            summary=derived.summary.to_read,
            frame=derived.summary.frame,
            examples=examples,
            version_sets=self._reader.version_sets,
            split_sessions=len(derived.sessions),
            refused_lines=side.refused_lines,
            permissions=side.permissions,
            feed=health(self._heard(rollout, as_of)) if health else None,
        )

    def _forget(self) -> None:
        self._cache = self._derived = self._covariate = None  # an erased user's history goes too
        self._unlisted = UnlistedUses(self._store, self._plan)

    def _catch_up(
        self, changes: Changes, rollout: Rollout, as_of: float
    ) -> tuple[_Derived, Examples]:
        store, index = self._store, self._access()
        if self._cache is None and (restored := self._saved.load(self._plan, index)):
            changes = self._take_up(restored)
        now = as_of if rollout.log else None
        self._covariate = self._covariate or load_history(store, rollout, now)
        with ThreadPoolExecutor(1, "unlisted") as beside:  # each mostly waits for the engine
            unlisted = beside.submit(self._unlisted.read, index, changes)
            found = self._sum(changes, Frame(rollout.step_starts, {}, self._covariate), as_of)
        self.unlisted = unlisted.result()
        return found

    def _sum(self, changes: Changes, frame: Frame, as_of: float) -> tuple[_Derived, Examples]:
        derived, changed = self._derived, None
        if self._cache is None:
            self._cache = self._rebuild()
        else:
            changed = self._refresh(self._cache, changes)
        self._derived = None  # until the look has succeeded
        if derived and changed:
            derived.summary.update(*changed, frame, as_of)
            derived.sessions.update(*changed)
            return derived, derived.examples.find(derived.summary.sums, changed[1])
        derived = self._derive(self._cache, frame, as_of)
        return derived, derived.examples.find(derived.summary.sums, None)

    def _derive(self, cache: FactCache, frame: Frame, as_of: float) -> _Derived:
        summary = RunningSummary(self._plan, cache, frame, as_of)
        return _Derived(
            summary, SplitSessions(cache), ExampleFinder(self._store, self._plan, cache)
        )

    def _heard(self, rollout: Rollout, as_of: float) -> float | None:
        reader, latest = self._reader, as_of + CLOCK_SKEW_SECONDS
        if reader.last_arrived > latest:
            reader.last_arrived = self._newest(chunks.STAMPED, latest)
        if rollout.state == "running":
            return reader.last_arrived or None
        # Nothing is stamped now, so any request shows that the feed is alive.
        return max(reader.last_arrived, self._newest("type = 'request'", latest)) or None

    def _newest(self, events: str, latest: float) -> float:
        sql = f"SELECT max(arrived) FROM events WHERE {events} AND arrived <= {round(latest * 1e6)}"
        return float(self._store.value(sql, experiment=self._plan.id) / 1e6)

    def _take_up(self, restored: Restored) -> Changes:
        """Gives the events that the copy has not had."""
        (cache, known), since = restored
        derived, self._unlisted, version_sets, last_arrived = cast(_Known, known)
        self._cache, self._derived = cache, derived
        self._covariate = derived.summary.frame.covariate
        self._reader = FactReader(self._store, self._plan, version_sets, last_arrived)
        # Any duplicate ticket may have been withdrawn since, and the events since may be very many.
        self._duplicates_mark, self._unsaved_events, self._is_quiet = 0, 0, False
        return Changes.whole(self._store, since)

    def _rebuild(self) -> FactCache:
        self._unsaved_events = math.inf
        self._reader = FactReader(self._store, self._plan)  # without the versions of deleted rows
        pieces = read_all(self._store, self._reader, self._plan.id, sealed=self._sealed)
        return FactCache(next(pieces), pieces)

    def _refresh(self, cache: FactCache, changes: Changes) -> tuple[Facts, Facts] | None:
        """Brings the cache up to date. Gives the facts replaced and their replacements, if few."""
        dirty = self._dirty(cache, changes) if changes.spans else []
        # A ticket stops counting when an earlier one arrives late.
        if self._side_inputs.duplicates_mark != self._duplicates_mark:
            dirty[-1:] = [" UNION ALL ".join([*dirty[-1:], DUPLICATES])]
        stale = fresh = cache.view[:0]
        for fresh in map(self._reader.read, dirty):
            self._derived = None  # it no longer matches the cache, should anything fail
            stale = cache.put(fresh)
        if changes.spans:
            self._unsaved_events += changes.rows
            self._is_quiet = len(fresh) < min(MOST_LISTED, changes.rows * _QUIET_SHARE)
        return (stale, fresh) if len(dirty) <= 1 else None

    def _dirty(self, cache: FactCache, changes: Changes) -> list[str]:
        """Queries for the requests to fold again. A quiet experiment first picks out its own."""
        if self._is_quiet:
            columns = f"request_hash, toBool({chunks.STAMPED})"
            sql = f"SELECT {columns} FROM events WHERE {changes.condition}"
            hashes, stamped = self._store.arrow(sql, experiment=self._plan.id).columns
            mentioned = hashes
            if len(cache) < len(hashes):  # Arrow does this without holding the interpreter
                mentioned = hashes.filter(pc.is_in(hashes, pa.array(cache.view.request)))
            known = cache.view.request[cache.of_requests(np.asarray(mentioned, np.uint64))]
            own = np.union1d(known, np.asarray(hashes.filter(stamped), np.uint64)).tolist()
            if len(own) <= MOST_LISTED:
                return [f"SELECT arrayJoin(CAST({own}, 'Array(UInt64)'))"] if own else []
        return [each.requests for each in chunks.cut(self._store, changes.condition, changes.rows)]
