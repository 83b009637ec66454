"""Counts the candidates' requests for which only `*` answered, at the cost of what has changed.

A public `*` also lets through every id that the two feeds spell differently, so it is shown.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.plan.model import Plan
from stopline.analysis.verdict import Unlisted
from stopline.collector.critical.prefilter_sql import DOCUMENTS, SECONDS
from stopline.collector.requests import chunks
from stopline.collector.store.change_cursor import Changes, Cursor
from stopline.collector.store.client import Store

_NAMED_DOCUMENTS = 5


class _Seen:
    """A set of hashes, at eight bytes each."""

    def __init__(self) -> None:
        self.sorted: NDArray[np.uint64] = np.empty(0, np.uint64)

    def add(self, hashes: pa.ChunkedArray) -> NDArray[np.intp]:
        """Gives the position of each that is new."""
        distinct, first = np.unique(hashes.to_numpy(), return_index=True)
        places = np.searchsorted(self.sorted, distinct)
        is_new = places == np.searchsorted(self.sorted, distinct, "right")
        self.sorted = np.insert(self.sorted, places[is_new], distinct[is_new])
        return np.asarray(first[is_new], np.intp)


class _Tally:
    def __init__(self) -> None:
        self.requests, self._uses, self.documents = _Seen(), _Seen(), Counter[str]()

    def add(self, uses: pa.Table) -> None:
        self.requests.add(uses["request_hash"])
        new = uses["id"].take(self._uses.add(uses["use_hash"]))
        ids, counts = (each.to_pylist() for each in new.value_counts().flatten())
        self.documents.update(dict(zip(ids, counts, strict=True)))

    @property
    def summary(self) -> Unlisted:
        commonest = heapq.nsmallest(
            _NAMED_DOCUMENTS, self.documents, key=lambda id_: (-self.documents[id_], id_)
        )
        return Unlisted(requests=len(self.requests.sorted), documents=commonest)


class UnlistedUses:
    """One thread at a time. After a StoreError the next reading covers the same events."""

    def __init__(self, store: Store, plan: Plan, access: Callable[[], AccessIndex]) -> None:
        self._store, self._plan, self._access = store, plan, access
        self._cursor = Cursor(store)
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        self._basis: object = None
        self._listed = 0

    def read(self) -> dict[str, Unlisted]:
        """By candidate."""
        index = self._access()
        since, listed = index.has_default_since, index.listed
        if since == math.inf:
            return {}
        # An index is made anew after each deletion.
        if self._basis != (index, since) or (listed != self._listed and self._is_outdated(index)):
            self._cursor = Cursor(self._store)
            self._tallies.clear()
        self._basis, self._listed = (index, since), listed
        with self._cursor.advance() as changes:
            if changes.spans:
                self._count(changes, index, since)
        return {arm: tally.summary for arm, tally in self._tallies.items()}

    def _is_outdated(self, index: AccessIndex) -> bool:
        return any(index.is_listed(id_) for its in self._tallies.values() for id_ in its.documents)

    def _count(self, changes: Changes, index: AccessIndex, since: float) -> None:
        about = {"experiment": self._plan.id, "candidates": list(self._plan.candidates)}
        requests = f"""type = 'request' AND NOT salvaged AND {changes.condition}
            AND arms[{{experiment:String}}] IN {{candidates:Array(String)}}"""
        is_listed = cache(index.is_listed)  # each chunk has much the same documents
        for chunk in chunks.cut(self._store, requests, changes.rows, **about):
            uses = self._store.arrow(
                f"""SELECT toString(arms[{{experiment:String}}]) AS arm, request_hash,
                    arrayJoin({DOCUMENTS}) AS id, cityHash64(request_hash, id) AS use_hash
                FROM events WHERE {chunk.condition} AND {SECONDS} >= {{since:Float64}}""",
                since=since,
                **about,
            )
            ids = pc.unique(uses["id"]).to_pylist() if len(uses) else []
            if unlisted := [id_ for id_ in ids if not is_listed(id_)]:
                uses = uses.filter(pc.is_in(uses["id"], pa.array(unlisted)))
                for arm in pc.unique(uses["arm"]).to_pylist():
                    self._tallies[arm].add(uses.filter(pc.equal(uses["arm"], arm)))
