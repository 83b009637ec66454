"""Answers about a table, kept until it is next written to.

Readers ask many times a second whether anything is new, and the least query takes the engine 2 ms.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

ANY_TABLE = "*"


class Memo:
    """It must be told of every write, so it is of no use for a store that replicas share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[str, dict[str, Any]] = {}
        self._writes: Counter[str] = Counter()

    def about(self, table: str) -> dict[str, Any]:
        """Take it before the query. An answer put there is dropped if a write has overlapped."""
        with self._lock:
            if self._writes[table] or self._writes[ANY_TABLE]:
                return {}
            return self._answers.setdefault(table, {})

    @contextmanager
    def writing(self, table: str) -> Iterator[None]:
        # Rows can go with no statement, as when a deletion outlasts a restart. A mark follows.
        table = ANY_TABLE if table == "removals" else table
        with self._lock:
            self._writes[table] += 1
            if table == ANY_TABLE:
                self._answers.clear()
            self._answers.pop(table, None)
        try:
            yield
        finally:
            with self._lock:
                self._writes[table] -= 1
