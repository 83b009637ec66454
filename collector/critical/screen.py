"""Picks out the requests whose documents are not all plainly allowed, a column at a time.

Each distinct document is looked up once. Only a request with one that is not open to everyone is
looked at by itself, and only one that is then not allowed goes on to the rules.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.critical.blind_spots import SURELY_MATCHED
from stopline.analysis.critical.failure import (
    MATCHED,
    PERMISSION,
    UNCHECKED,
    Case,
    Failure,
    Version,
)
from stopline.analysis.permissions import plain
from stopline.analysis.permissions.ids import ANY_DOCUMENT
from stopline.analysis.permissions.index import ANYONE, AccessIndex, Changed
from stopline.analysis.permissions.readers import Reader
from stopline.collector.critical.cases import reader_of
from stopline.collector.critical.prefilter_sql import DOCUMENTS, SECONDS
from stopline.collector.events.schema import MAX_SECONDS_AHEAD
from stopline.collector.requests import chunks
from stopline.collector.store.client import Store

Floats = NDArray[np.float64]
_T = TypeVar("_T")

_ROWS_AT_ONCE = 2_000
_MOST_CACHED = 50_000
_MOST_NEEDLES = 200
_FOUND = f"SELECT request_hash FROM findings WHERE rule IN {(PERMISSION, UNCHECKED)}"
_HAS_FINDING = f"request_hash GLOBAL IN ({_FOUND})"


class Screen:
    """One thread at a time. It yields now and then with nothing, so that its caller can pause."""

    def __init__(self, store: Store, index: AccessIndex) -> None:
        self._store, self._index = store, index
        self._open_since: dict[str, float] = {}
        self._listed: dict[str, float] = {}
        self._plain: dict[str, plain.Lists] = {}
        self._plain_lists = self._cached(self._plain, index.plain_lists)
        self._open_from = self._cached(self._open_since, self._opens_at)
        self._matches: Counter[tuple[str, str] | None] = Counter()
        self.matches: list[Failure] = []
        """Signs that ids are spelled alike, for the caller to store."""
        self.rechecked = 0
        """How many versions of requests a change of permissions has sent through it again."""

    def forget(self) -> None:
        """Call when the index has changed."""
        self._open_since.clear()
        self._listed.clear()
        self._plain.clear()

    def of_new(self, condition: str, events: int) -> Iterator[list[int]]:
        """The hashes of the requests that the rules must see, a few at a time."""
        for table in self._tables(condition, events, "false"):
            yield from self._flagged(table)

    def of_changed(self, changed: Changed) -> Iterator[list[int]]:
        """The same among the requests that a change can affect, and those that had a finding."""
        index, condition = self._index, self._narrowed(changed)
        events = self._store.value(f"SELECT count() FROM events WHERE {_since(changed)}")
        for table in self._tables(condition, events, _HAS_FINDING):
            since = _by_row(
                table, lambda id_: index.document_changed_at(id_, changed), np.minimum, math.inf
            )
            if changed.members:
                readers = list(_readers(table))
                of_reader = {each: index.reader_changed_at(each, changed) for each in set(readers)}
                since = np.minimum(since, [of_reader[reader] for reader in readers])
            affected = table.filter(table["seconds"].to_numpy() >= since)
            self.rechecked += len(affected)
            yield from self._flagged(affected)

    def thinned(self, case: Case) -> Case:
        """Every refused line goes on to the rules, but not with the documents that were open."""

        def thin(version: Version) -> Version:
            if not version.refused or "time" in version.unread:
                return version
            rest = (id_ for id_ in version.documents if version.time < self._open_from(id_))
            return version._replace(documents=tuple(rest))

        if not any(version.refused for version in case.versions):
            return case
        return replace(case, versions=list(map(thin, case.versions)))

    def _tables(self, condition: str, events: int, has_finding: str) -> Iterator[pa.Table]:
        requests = f"type = 'request' AND {condition}"
        for chunk in chunks.cut(self._store, requests, events) if events else ():
            yield self._store.arrow(
                f"""SELECT request_hash, {SECONDS} AS seconds, user, org, groups,
                    toJSONString(arms) AS stamps, {DOCUMENTS} AS documents,
                    toBool(salvaged OR {has_finding}) AS flagged
                FROM events WHERE {chunk.condition} AND notEmpty(documents)"""
            ).combine_chunks()

    def _flagged(self, table: pa.Table) -> Iterator[list[int]]:
        self._note_matches(table)
        yield []
        if not len(table):
            return
        open_since = _by_row(table, self._open_from, np.maximum, -math.inf)
        flagged = table["flagged"].to_numpy(zero_copy_only=False)
        table = table.filter(flagged | (table["seconds"].to_numpy() < open_since))
        for first in range(0, len(table), _ROWS_AT_ONCE):
            rows = table.slice(first, _ROWS_AT_ONCE)
            columns = (
                rows[n].to_pylist()
                for n in ("request_hash", "flagged", "seconds", "stamps", "documents")
            )
            yield [
                hash_
                for hash_, is_flagged, *version in zip(*columns, _readers(rows), strict=True)
                if is_flagged or self._needs_rules(*version)
            ]

    def _needs_rules(self, time: float, stamps: str, documents: list[str], reader: Reader) -> bool:
        who = self._index.who(reader, time)
        for document in documents:
            if plain.allow(self._plain_lists(document), who, time):
                continue
            answer = self._index.answer(document, reader, time)
            # Nobody is held for an unstamped request that no entry covers.
            if answer.answer != "allowed" and (answer.cause != "uncovered" or stamps != "{}"):
                return True
        return False

    def _opens_at(self, document: str) -> float:
        """From when everyone may read it."""
        if lists := self._plain_lists(document):
            is_open = plain.allow(lists, self._index.who(ANYONE, math.inf), math.inf)
            return max(entry.time for entry in lists) if is_open else math.inf
        answer = self._index.answer(document, ANYONE, math.inf)
        return answer.since if answer.answer == "allowed" else math.inf

    def _note_matches(self, table: pa.Table) -> None:
        def stamps_of(text: str) -> list[tuple[str, str]]:
            return sorted(json.loads(text).items())

        def is_wanted(text: str) -> bool:
            return any(self._matches[each] < SURELY_MATCHED for each in (None, *stamps_of(text)))

        if not (wanted := list(filter(is_wanted, pc.unique(table["stamps"]).to_pylist()))):
            return
        table = table.filter(pc.is_in(table["stamps"], pa.array(wanted)))
        table = table.filter(
            _by_row(table, self._cached(self._listed, self._index.is_listed), np.maximum, 0) > 0
        )
        for text in pc.unique(table["stamps"]).to_pylist():
            rows = table.filter(pc.equal(table["stamps"], text)).slice(0, SURELY_MATCHED)
            for row in (
                rows.select(["request_hash", "seconds"]).to_pylist() if is_wanted(text) else ()
            ):
                when = row["seconds"], row["seconds"]
                stamps = tuple(stamps_of(text))
                self.matches.append(
                    Failure(MATCHED, "", str(row["request_hash"]), "", *when, stamps=stamps)
                )
                self._matches.update([None, *stamps])

    def _cached(
        self, cache: dict[str, _T], of_document: Callable[[str], _T]
    ) -> Callable[[str], _T]:
        def cached(document: str) -> _T:
            if (value := cache.get(document)) is None:
                if len(cache) > _MOST_CACHED:
                    cache.clear()
                value = cache[document] = of_document(document)
            return value

        return cached

    def _narrowed(self, changed: Changed) -> str:
        """SQL that keeps every request that the change can affect. It folds ASCII alone."""
        keys = [*changed.documents, *changed.members]
        is_plain = all(re.fullmatch(r"[\w #/:.@+=-]+", key, re.ASCII) for key in keys)
        spreads = ANY_DOCUMENT in keys or any(map(self._index.is_parent, changed.documents))
        users = [key.removeprefix("user:") for key in changed.members if key.startswith("user:")]
        if (
            spreads
            or not is_plain
            or len(keys) > _MOST_NEEDLES
            or len(users) < len(changed.members)
        ):
            return _since(changed)
        text = "arrayStringConcat(arrayConcat(context, cited, [user]), ' ')"
        named = f"multiSearchAnyCaseInsensitive({text}, {[*changed.documents, *users]})"
        return f"{_since(changed)} AND ({named} OR lengthUTF8({text}) != length({text}))"


def _since(changed: Changed) -> str:
    # A request cannot arrive much before it begins, which bounds how far back to look.
    earliest = min(max(changed.since - MAX_SECONDS_AHEAD, 0), 9e12)
    return f"type = 'request' AND arrived >= {round(earliest * 1e6)}"


def _by_row(
    table: pa.Table, of_document: Callable[[str], float], combine: Any, start: float
) -> Floats:
    """A figure for each row, from those of its documents."""
    lists = table["documents"].combine_chunks()
    encoded = lists.flatten().dictionary_encode()
    figures = np.array([of_document(id_) for id_ in encoded.dictionary.to_pylist()], np.float64)
    by_row = np.full(len(table), start, np.float64)
    combine.at(
        by_row, pc.list_parent_indices(lists).to_numpy(), figures[encoded.indices.to_numpy()]
    )
    return by_row


def _readers(table: pa.Table) -> Iterator[Reader]:
    columns = (table[name].to_pylist() for name in ("user", "org", "groups"))
    return (reader_of(*row) for row in zip(*columns, strict=True))
