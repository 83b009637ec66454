"""The facts of all an experiment's requests, in pieces of bounded size."""

from collections.abc import Iterator

import numpy as np

from stopline.analysis.stats.facts import Facts
from stopline.collector.events.schema import OF_A_REQUEST
from stopline.collector.facts.query import FactReader
from stopline.collector.requests import chunks
from stopline.collector.store.client import Store

_FOLDED = f"FROM events WHERE type IN {OF_A_REQUEST} AND NOT salvaged"
MOST_LISTED = 4_000  # the fold's SQL names them twice, and the engine takes 256 KiB


def read_all(store: Store, reader: FactReader, experiment: str, *, sealed: bool) -> Iterator[Facts]:
    """Nothing is added to a `sealed` store, so a request with one event there stays so.

    In a table nearly every request has, and those need no grouping.
    """
    if not sealed or (several := _with_several_events(store)) is None:
        # A service has a verdict waiting on this. For files, memory is the scarcer.
        each = map if sealed else chunks.in_pairs
        parts = chunks.of_experiment(store, experiment)
        yield from each(lambda chunk: reader.read(chunk.requests, chunk.alone), parts)
        return
    listed = f"SELECT arrayJoin(CAST({several}, 'Array(UInt64)'))"
    if several:
        yield reader.read(listed)
    requests = store.value("SELECT count() FROM events WHERE type = 'request'")
    # Without grouping, a query takes little memory but for its result.
    parts = chunks.cut(store, "type = 'request'", requests)
    singles = (f"{chunk.condition} AND request_hash NOT IN ({listed})" for chunk in parts)
    yield from chunks.in_pairs(reader.read_single, singles)


def _with_several_events(store: Store) -> list[int] | None:
    """The hashes of such requests, or None if there may be many."""
    if store.value(f"SELECT count() {_FOLDED} AND type != 'request'") > MOST_LISTED:
        return None
    hashes = np.sort(store.arrow(f"SELECT request_hash {_FOLDED}")[0])
    repeated = np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
    return repeated.tolist() if len(repeated) <= MOST_LISTED else None
