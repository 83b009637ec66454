"""Cuts a reading of many requests into queries of bounded memory.

The cuts go by arrival, which is the table's order, so each query reads little but its own rows.
"""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple, TypeVar

from stopline.collector.store.client import Store

EVENTS_PER_CHUNK = 120_000
STAMPED = "type = 'request' AND mapContains(arms, {experiment:String})"

_MOST_CHUNKS = 200  # each scans a whole column, so their number must not grow with the store
_EVENTS_PER_REQUEST = 2  # roughly; it only sizes the chunks

_Part = TypeVar("_Part")
_Answer = TypeVar("_Answer")


class Chunk(NamedTuple):
    """The requests that some events are about. One request may be in several chunks."""

    events: str
    after: int = -1
    until: int = 2**62

    @property
    def requests(self) -> str:
        return f"SELECT request_hash FROM events WHERE {self.condition}"

    @property
    def condition(self) -> str:
        return f"{self.events} AND {self._covers('arrived')}"

    @property
    def alone(self) -> str:
        """A test that each row of `requests_sql` meets in one chunk of its requests only."""
        return self._covers("first_arrived")

    def _covers(self, arrival: str) -> str:
        return f"{arrival} > {self.after} AND {arrival} <= {self.until}"


def cut(store: Store, condition: str, events: int, **parameters: object) -> list[Chunk]:
    parts = min(1 + events // EVENTS_PER_CHUNK, _MOST_CHUNKS)
    whole = Chunk(condition)
    if parts == 1:
        return [whole]
    levels = ", ".join(str(part / parts) for part in range(1, parts))
    cuts = store.value(
        f"SELECT quantiles({levels})(arrived) FROM events WHERE {condition}", **parameters
    )
    # They are not numbers if the rows have been deleted since they were counted.
    edges = sorted({whole.after, *map(int, filter(math.isfinite, cuts)), whole.until})
    return [Chunk(condition, after, until) for after, until in pairwise(edges)]


def of_experiment(store: Store, experiment: str) -> list[Chunk]:
    """Their queries need `{experiment:String}`."""
    requests = store.value(f"SELECT count() FROM events WHERE {STAMPED}", experiment=experiment)
    return cut(store, STAMPED, requests * _EVENTS_PER_REQUEST, experiment=experiment)


def in_pairs(ask: Callable[[_Part], _Answer], parts: Iterable[_Part]) -> Iterator[_Answer]:
    """The answers in order. The engine gives a chunk's query one thread, so two run at once."""
    threads, asked = ThreadPoolExecutor(2, "chunks"), deque[Future[_Answer]]()
    try:
        for part in parts:  # `threads.map` would run ahead, and keep every answer in memory
            asked.append(threads.submit(ask, part))
            if len(asked) > 2:
                yield asked.popleft().result()
        while asked:
            yield asked.popleft().result()
    finally:
        # A download that is given up is closed on the event loop, which must wait for no query.
        threads.shutdown(wait=not isinstance(sys.exception(), GeneratorExit), cancel_futures=True)
