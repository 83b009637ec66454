"""Counts the candidates' requests for which only `*` answered, at the cost of what has changed.

A public `*` also lets through every id that the two feeds spell differently, so it is shown.
"""

import heapq
import math
from collections import Counter
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.plan.model import Plan
from stopline.analysis.verdict import Unlisted
from stopline.collector.critical.prefilter_sql import SECONDS
from stopline.collector.requests import chunks
from stopline.collector.store.change_cursor import Changes
from stopline.collector.store.client import Store

_NAMED_DOCUMENTS = 5
_RUN_RATIO = 8


class _Seen:
    """A set of hashes, at eight bytes each, in sorted runs of quickly falling length."""

    def __init__(self) -> None:
        self._runs: list[NDArray[np.uint64]] = []

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def add(self, hashes: pa.ChunkedArray) -> NDArray[np.intp]:
        """Gives a position of each that is new."""
        new = (column := np.asarray(hashes, np.uint64)).argsort()
        new = np.delete(new, np.flatnonzero(np.diff(column[new]) == 0))
        for run in self._runs:
            new = new[run.take(run.searchsorted(column[new]), mode="clip") != column[new]]
        run = column[new]
        while self._runs and len(self._runs[-1]) <= _RUN_RATIO * len(run):
            run = np.concatenate([self._runs.pop(), run])
            run.sort(kind="stable")  # which only merges two sorted halves
        self._runs += [run] if len(run) else []
        return new


class _Tally:
    def __init__(self) -> None:
        self._requests, self._uses, self.documents = _Seen(), _Seen(), Counter[str]()
        self._commonest: list[str] = []

    def add(self, uses: pa.Table) -> None:
        self._requests.add(uses["request_hash"])
        new = uses["id"].take(self._uses.add(uses["use_hash"]))
        ids, counts = (each.to_pylist() for each in new.value_counts().flatten())
        self.documents.update(dict(zip(ids, counts, strict=True)))
        # Counts only grow, so no other document can have come to the top.
        self._commonest = heapq.nsmallest(
            _NAMED_DOCUMENTS, {*self._commonest, *ids}, key=lambda id_: (-self.documents[id_], id_)
        )

    @property
    def summary(self) -> Unlisted:
        return Unlisted(requests=len(self._requests), documents=self._commonest)


class UnlistedUses:
    """One thread at a time. Events may be given twice, as they must be after a StoreError."""

    def __init__(self, store: Store, plan: Plan) -> None:
        self._store, self._plan = store, plan
        self._tallies: dict[str, _Tally] = {}
        self._basis: object = None
        self._listed = 0

    def read(self, index: AccessIndex, changes: Changes) -> dict[str, Unlisted]:
        """By candidate. `changes` has all the events since the last reading, if there was one."""
        since, listed = index.has_default_since, index.listed
        # An index is made anew after each deletion. A saved copy is given the present one, and
        # then only the number listed can show a change.
        is_current = self._basis == (index, since) and not self._is_outdated(index, listed)
        if not is_current:
            self._basis, self._tallies = None, {}
        if since < math.inf:
            changes = changes if is_current else Changes.whole(self._store)
            if changes.spans:
                self._count(changes, index, since)
        self._basis, self._listed = (index, since), listed
        return {arm: tally.summary for arm, tally in self._tallies.items()}

    def _is_outdated(self, index: AccessIndex, listed: int) -> bool:
        if listed <= self._listed:
            return listed < self._listed
        return any(index.is_listed(id_) for its in self._tallies.values() for id_ in its.documents)

    def _count(self, changes: Changes, index: AccessIndex, since: float) -> None:
        candidates = list(self._plan.candidates)
        about = {"experiment": self._plan.id, "candidates": candidates}
        arm = "indexOf({candidates:Array(String)}, arms[{experiment:String}])"
        requests = f"type = 'request' AND NOT salvaged AND {changes.condition} AND {arm} > 0"
        is_listed = cache(index.is_listed)  # each chunk has much the same documents
        for chunk in chunks.cut(self._store, requests, changes.rows // 2, **about):
            uses = self._store.arrow(
                f"""SELECT toUInt8({arm}) AS arm, request_hash,
                    arrayJoin(arrayConcat(context, cited)) AS id,
                    cityHash64(request_hash, id) AS use_hash
                FROM events
                WHERE {chunk.condition} AND {SECONDS} >= {{since:Float64}} AND id != ''""",
                since=since,
                **about,
            )
            ids = pc.unique(uses["id"]).to_pylist() if len(uses) else []
            for tally in self._tallies.values():  # what they have is known to be unlisted
                ids = [id_ for id_ in ids if id_ not in tally.documents]
            if listed := list(filter(is_listed, ids)):
                uses = uses.filter(pc.invert(pc.is_in(uses["id"], pa.array(listed))))
            for number in pc.unique(uses["arm"]).to_pylist() if len(uses) else ():
                tally = self._tallies.setdefault(candidates[number - 1], _Tally())
                tally.add(uses.filter(pc.equal(uses["arm"], number)))
