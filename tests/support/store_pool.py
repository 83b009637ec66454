"""Empty embedded stores without a migration for each, which would be most of a short test."""

import itertools
import re
from contextlib import contextmanager
from copy import deepcopy

from stopline.collector.store.client import Store
from stopline.collector.store.memo import ANY_TABLE
from stopline.collector.store.migrate import migrate

_EMPTY_TABLES = """SELECT name FROM system.tables
    WHERE database = currentDatabase() AND total_rows = 0"""
_BEYOND_THE_TABLES = re.compile(r"(?i)\b(system\.|now|today|rand|generate|current|sleep|throwIf)")

_answers_when_new = {}


class _Watched(Store):
    """Knows all that was done to its database."""

    def __init__(self, connect, place):
        super().__init__(connect, place)
        self.empty, self.written, self.calls = set(), set(), []

    def rows(self, sql, /, **parameters):
        """The engine answers a query of untouched tables once, since it has only one answer.

        Each new service asks some twenty of them, which would be a third of a short test.
        """
        words, key = set(re.findall(r"\w+", sql)), (sql, repr(parameters))

        def is_as_new():
            return not (self._closed or self.written & {ANY_TABLE, *words})

        if not (words & self.empty and is_as_new()) or _BEYOND_THE_TABLES.search(sql):
            return super().rows(sql, **parameters)
        if key in _answers_when_new:
            return deepcopy(_answers_when_new[key])
        answer = super().rows(sql, **parameters)
        if is_as_new():  # or else a write has overlapped
            _answers_when_new[key] = deepcopy(answer)
        return answer

    @contextmanager
    def _client(self, writes=ANY_TABLE):
        self.written.update([writes] if writes else [])
        self.calls.append(None)
        try:
            with super()._client(writes) as client:
                yield client
        finally:
            self.calls.pop()

    def successor(self):
        """Takes over the connections. This store is closed to whoever still holds it."""
        self._closed = True
        heir = _Watched(self._connect, self.place)
        heir.empty = self.empty
        heir._idle, self._idle = self._idle, heir._idle
        return heir


class StorePool:
    """Nothing passes from one test to the next.

    A database is used again only if it has had inserts and reads alone, none is still under way,
    and each table with an insert has been emptied. Any other is dropped whole.
    """

    def __init__(self, directory):
        self._directory, self._numbers, self._spare = directory, itertools.count(), []
        self._keeps_the_engine_up = Store.embedded(directory)

    def take(self):
        store = (self._spare.pop() if self._spare else self._migrated()).successor()
        store.pool = self
        return store

    def give_back(self, used):
        store = used.successor()
        if used.calls or not used.written <= store.empty:
            store.execute(f"DROP DATABASE {store.value('SELECT database()')} SYNC")
            store.close()
            return
        for table in used.written:
            store.execute(f"TRUNCATE TABLE {table} SYNC")
        self._spare.append(store)

    def close(self):
        for store in (*self._spare, self._keeps_the_engine_up):
            store.close()

    def _migrated(self):
        store = _Watched.embedded(self._directory, f"test_{next(self._numbers)}")
        migrate(store, durable=False)
        store.empty = {name for (name,) in store.rows(_EMPTY_TABLES)}
        return store
