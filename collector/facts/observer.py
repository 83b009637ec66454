"""Keeps one experiment's summary in step with the store, at the cost of what has changed."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stopline.analysis.critical.rules import DUPLICATE_TICKET
from stopline.analysis.plan.model import Plan
from stopline.analysis.rollout import Rollout
from stopline.analysis.stats.covariate import Covariate
from stopline.analysis.stats.facts import Facts
from stopline.analysis.stats.observation import FeedHealth, Observation
from stopline.analysis.stats.summary import (
    Frame,
    Summary,
    combine,
    summarize,
    summarize_all,
    with_outsized_capped,
)
from stopline.analysis.stats.thresholds import freeze_thresholds, samples
from stopline.collector.facts.cache import FactCache, Hashes
from stopline.collector.facts.every_request import read_all
from stopline.collector.facts.examples import ExampleFinder
from stopline.collector.facts.query import FactReader
from stopline.collector.facts.side_inputs import CLOCK_SKEW_SECONDS, SideInputs
from stopline.collector.facts.split_sessions import SplitSessions
from stopline.collector.requests import chunks
from stopline.collector.requests.unit_history import load_history
from stopline.collector.store.change_cursor import Changes, Cursor
from stopline.collector.store.client import Store

_MOST_LISTED = 5_000  # the fold's SQL names them twice
_QUIET_SHARE = 0.05
_FEW_FACTS = 10_000
_MOST_CANCELLATION = 1e4
_DUPLICATES = f"SELECT request_hash FROM findings WHERE rule = '{DUPLICATE_TICKET}'"


class _Look(NamedTuple):
    frame: Frame
    as_of: float
    summary: Summary
    to_read: Summary
    """With its outsized units capped."""


class Observer:
    """One thread at a time. After a StoreError the next observation covers the same events."""

    def __init__(self, store: Store, plan: Plan, *, sealed: bool = False) -> None:
        """`sealed` says that no event is added to the store while it is read."""
        self._store, self._plan, self._sealed = store, plan, sealed
        self._cursor = Cursor(store)
        self._reader = FactReader(store, plan)
        self._side_inputs = SideInputs(store)
        self._cache: FactCache | None = None
        self._last: _Look | None = None
        self._sessions: SplitSessions | None = None
        self._examples: ExampleFinder | None = None
        self._covariate: Covariate | None = None
        self._settled_at = np.inf
        self._duplicates_mark = 0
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
        side, now = self._side_inputs, as_of if rollout.log else None
        covariate = self._covariate or load_history(self._store, rollout, now)
        with self._cursor.advance() as changes:
            side.refresh(changes, rollout, as_of if health else None)
            last, changed = self._last, None
            if changes.removed:  # an erased user's history goes too
                covariate = load_history(self._store, rollout, now)
            try:
                if self._cache is None or changes.removed:
                    self._cache, self._last, self._sessions = None, None, None
                    self._cache = self._rebuild()
                else:
                    changed = self._refresh(self._cache, changes)
                if not (last and changed and self._examples) or self._sessions is None:
                    self._sessions = SplitSessions(self._cache)
                    self._examples = ExampleFinder(self._store, self._plan, self._cache)
                else:
                    self._sessions.update(*changed)
            except (OSError, MemoryError):  # the cache may be half written
                self._cache = None
                raise
            frame = Frame(rollout.step_starts, {}, covariate)
            look = self._summarize(self._cache, last, changed, frame, as_of)
            examples = self._examples.find(look.summary, changed and changed[1])
        self._last, self._duplicates_mark, self._covariate = look, side.duplicates_mark, covariate
        return Observation(
            as_of=as_of,
            arrived=changes.newest,
            summary=look.to_read,
            frame=look.frame,
            examples=examples,
            version_sets=self._reader.version_sets,
            split_sessions=len(self._sessions),
            refused_lines=side.refused_lines,
            permissions=side.permissions,
            feed=health(self._heard(rollout, as_of)) if health else None,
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

    def _rebuild(self) -> FactCache:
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
            dirty[-1:] = [" UNION ALL ".join([*dirty[-1:], _DUPLICATES])]
        stale = fresh = cache.view[:0]
        for fresh in map(self._reader.read, dirty):
            self._last = None  # it no longer matches the cache, should anything fail from here on
            stale = cache.put(fresh)
        if changes.spans:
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

    def _update(
        self, cache: FactCache, last: _Look, stale: Facts, fresh: Facts, as_of: float
    ) -> Summary | None:
        """The last summary with the changed units redone. None if it is better done afresh."""
        plan = self._plan
        matured = cache.between(*sorted((last.as_of - plan.window, as_of - plan.window)))
        rows = cache.of_units(np.concatenate([stale.unit, fresh.unit, cache.view.unit[matured]]))
        if not len(rows):
            return last.summary
        if 2 * len(rows) > len(cache) > _FEW_FACTS:
            return None
        after = cache[rows]
        before = Facts.concatenate([after[~np.isin(after.request, fresh.request)], stale])
        removed = summarize_all(plan, before.by_units(), last.frame, last.as_of)
        change = combine(summarize_all(plan, after.by_units(), last.frame, as_of), removed, -1)
        summary = combine(last.summary, change)
        return None if _drowned(summary, removed) else summary

    def _summarize(
        self,
        cache: FactCache,
        last: _Look | None,
        changed: tuple[Facts, Facts] | None,
        frame: Frame,
        as_of: float,
    ) -> _Look:
        """`frame` lacks its thresholds."""
        plan, summary = self._plan, None
        if last and changed and replace(frame, thresholds=last.frame.thresholds) == last.frame:
            frame, summary = last.frame, self._update(cache, last, *changed, as_of)
            if summary is last.summary:
                return last._replace(as_of=as_of)
        if not (last and changed and summary) or self._may_move(last.summary, summary, changed):
            found, self._settled_at = freeze_thresholds(plan, cache.stretches(), frame.step_starts)
            if found != frame.thresholds:
                frame, summary = replace(frame, thresholds=found), None
        summary = summary or summarize_all(plan, cache.by_units(), frame, as_of)

        def summarize_units(units: Hashes) -> Summary:
            near = cache[cache.of_units(units)]
            return summarize(plan, near[np.isin(near.unit, units)], frame, as_of)

        return _Look(frame, as_of, summary, with_outsized_capped(plan, summary, summarize_units))

    def _may_move(self, before: Summary, after: Summary, changed: tuple[Facts, Facts]) -> bool:
        """Whether a threshold's check has come due, or a request that one rests on has changed."""
        early = (facts[facts.time <= self._settled_at] for facts in changed)
        was, now = (samples(self._plan, [f[f.request.argsort()]]).values() for f in early)
        columns = zip(chain(*was), chain(*now), strict=True)
        return before.checks != after.checks or not all(starmap(np.array_equal, columns))


def _drowned(summary: Summary, removed: Summary) -> bool:
    """Whether a huge value was taken out again, leaving rounding noise as large as the rest."""
    return any(
        removed.moments[key].squares.sum() > _MOST_CANCELLATION * abs(moments.squares.sum())
        for key, moments in summary.moments.items()
    )
