"""Keeps one experiment's summary in step with the store, at the cost of what has changed."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stopline.analysis.plan.model import Plan
from stopline.analysis.rollout import Rollout
from stopline.analysis.stats.covariate import Covariate
from stopline.analysis.stats.facts import Facts
from stopline.analysis.stats.observation import FeedHealth, Observation
from stopline.analysis.stats.summary import Frame
from stopline.collector.facts.cache import FactCache
from stopline.collector.facts.every_request import read_all
from stopline.collector.facts.examples import ExampleFinder
from stopline.collector.facts.query import FactReader
from stopline.collector.facts.running_summary import RunningSummary
from stopline.collector.facts.saved import DUPLICATES, Held, SavedFacts
from stopline.collector.facts.side_inputs import CLOCK_SKEW_SECONDS, SideInputs
from stopline.collector.facts.split_sessions import SplitSessions
from stopline.collector.requests import chunks
from stopline.collector.requests.unit_history import load_history
from stopline.collector.store.change_cursor import Changes, Cursor
from stopline.collector.store.client import Store

_MOST_LISTED = 5_000  # the fold's SQL names them twice
_QUIET_SHARE = 0.05


class _Derived(NamedTuple):
    """What is kept in step with the cache."""

    summary: RunningSummary
    sessions: SplitSessions
    examples: ExampleFinder


class Observer:
    """One thread at a time. After a StoreError the next observation covers the same events."""

    def __init__(
        self, store: Store, plan: Plan, saved: SavedFacts | None = None, *, sealed: bool = False
    ) -> None:
        """`sealed` says that no event is added to the store while it is read."""
        self._store, self._plan, self._sealed = store, plan, sealed
        self._saved = saved or SavedFacts(store)
        self._cursor = Cursor(store)
        self._reader = FactReader(store, plan)
        self._side_inputs = SideInputs(store)
        self._cache: FactCache | None = None
        self._derived: _Derived | None = None
        self._covariate: Covariate | None = None
        self._duplicates_mark = 0
        self._unsaved_events = math.inf
        self._is_quiet = True

    @property
    def facts(self) -> Facts:
        """As of the last observation, and valid until the next."""
        if self._cache is None:
            raise RuntimeError("there has been no observation yet")
        return self._cache.view

    def observe(
        self,
        rollout: Rollout,
        as_of: float,
        health: Callable[[float | None], FeedHealth] | None = None,
    ) -> Observation:
        """`health` turns the last arrival into the feed's health; files have none."""
        plan, saved = self._plan, self._saved
        is_due = saved.is_due(plan, len(self._cache or ()), self._unsaved_events)
        before = saved.stock(plan) if is_due else None
        seen, cache = self._observe(rollout, as_of, health)
        held = Held(cache, self._reader.version_sets, self._reader.last_arrived)
        if before and saved.save(plan, held, before):
            self._unsaved_events = 0
        return seen

    def _observe(
        self, rollout: Rollout, as_of: float, health: Callable[[float | None], FeedHealth] | None
    ) -> tuple[Observation, FactCache]:
        side, now = self._side_inputs, as_of if rollout.log else None
        covariate = self._covariate or load_history(self._store, rollout, now)
        with self._cursor.advance() as changes:
            side.refresh(changes, rollout, as_of if health else None)
            if changes.removed:  # an erased user's history goes too
                covariate = load_history(self._store, rollout, now)
            frame, derived, changed = Frame(rollout.step_starts, {}, covariate), self._derived, None
            try:
                if self._cache is None or changes.removed:
                    self._cache = self._derived = derived = None
                    self._cache = self._restore() or self._rebuild()
                else:
                    changed = self._refresh(self._cache, changes)
                cache, self._derived = self._cache, None  # should anything fail from here on
                if derived and changed:
                    derived.summary.update(*changed, frame, as_of)
                    derived.sessions.update(*changed)
                else:
                    changed, derived = None, self._derive(cache, frame, as_of)
            except (OSError, MemoryError):  # the cache may be half written
                self._cache = None
                raise
            examples = derived.examples.find(derived.summary.sums, changed and changed[1])
        self._derived, self._covariate = derived, covariate
        self._duplicates_mark = side.duplicates_mark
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
        ), cache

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

    def _restore(self) -> FactCache | None:
        if not (restored := self._saved.load(self._plan)):
            return None
        (cache, version_sets, last_arrived), since = restored
        self._reader = FactReader(self._store, self._plan, version_sets, last_arrived)
        unseen = Changes(((since, 2**62),))
        rows = self._store.value(f"SELECT count() FROM events WHERE {unseen.condition}")
        # It may have been saved with any findings, and the events since may be very many.
        self._duplicates_mark, self._unsaved_events, self._is_quiet = 0, 0, False
        self._refresh(cache, replace(unseen, rows=rows) if rows else Changes())
        return cache

    def _rebuild(self) -> FactCache:
        self._unsaved_events = math.inf
        self._reader = FactReader(self._store, self._plan)  # without the versions of deleted rows
        pieces = read_all(self._store, self._reader, self._plan.id, sealed=self._sealed)
        cache = FactCache(next(pieces))
        for fresh in pieces:
            cache.extend(fresh)
        return cache

    def _refresh(self, cache: FactCache, changes: Changes) -> tuple[Facts, Facts] | None:
        """Brings the cache up to date. Gives the facts replaced and their replacements, if few."""
        dirty = self._dirty(cache, changes) if changes.spans else []
        # A ticket stops counting when an earlier one arrives late.
        if self._side_inputs.duplicates_mark != self._duplicates_mark:
            dirty[-1:] = [" UNION ALL ".join([*dirty[-1:], DUPLICATES])]
        stale = fresh = cache.view[:0]
        for fresh in map(self._reader.read, dirty):
            self._derived = (
                None  # it no longer matches the cache, should anything fail from here on
            )
            stale = cache.put(fresh)
        if changes.spans:
            self._unsaved_events += changes.rows
            self._is_quiet = len(fresh) < min(_MOST_LISTED, changes.rows * _QUIET_SHARE)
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
            if len(own) <= _MOST_LISTED:
                return [f"SELECT arrayJoin(CAST({own}, 'Array(UInt64)'))"] if own else []
        return [each.requests for each in chunks.cut(self._store, changes.condition, changes.rows)]
