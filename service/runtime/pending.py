"""The way into the store for events, and the violations that have not got through it yet."""

import asyncio
import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import msgspec

from stopline.analysis.critical.failure import Failure
from stopline.analysis.errors import UserError
from stopline.analysis.text import count
from stopline.collector.deletion.erasure import Erasures
from stopline.collector.events.validate import Batch
from stopline.collector.store.client import Store, StoreError
from stopline.collector.store.migrate import migrate
from stopline.collector.writer import Writer, split_by_type
from stopline.service.journal import Journal
from stopline.service.runtime.lease import LEASE_SECONDS

logger = logging.getLogger("stopline")

MOST_OWED = 1_000
WRITE_SECONDS = 60

_OVERDUE = f"a write has taken over {WRITE_SECONDS} seconds"

_Owed = dict[bytes, Failure]
"""Violations by their rows."""
_OWED = msgspec.msgpack.Decoder(_Owed)


class Pending:
    def __init__(self, store: Store, journal: Journal, writer: Writer, erasures: Erasures) -> None:
        self._store, self._journal = store, journal
        self._writer, self._erasures = writer, erasures
        self.ready = False
        """Once it is, `submit` does not block."""
        self._memory = threading.Lock()
        self._in_flight: frozenset[Failure] = frozenset()
        self._owed: _Owed = {}
        self._files: list[str | None] = []
        self._awaited: tuple[Future[None], asyncio.Task[None]] | None = None
        self.unstored: frozenset[Failure] = frozenset()
        """Violations that are in force, though the store may not have them. Replaced on change."""
        for name, owed in journal.read("violations-*", _OWED.decode).items():
            self._owed |= owed
            self._files.append(name)
        self._publish()

    @property
    def owes(self) -> bool:
        return bool(self._owed)

    def prepare(self) -> None:
        """Migrates the store when it first answers, and learns of erasures."""
        if not self.ready:
            try:
                migrate(self._store)
            except UserError as error:  # no fault of a sender, who must keep its events
                raise StoreError(str(error)) from None
        self._erasures.refresh()
        self.ready = True

    def submit(self, rows: bytes, *, urgent: bool) -> Future[None]:
        if not self.ready:
            self.prepare()
        return self._writer.submit(self._erasures.screen(rows)[0], urgent=urgent)

    async def store(self, rows: bytes) -> None:
        """For the event loop, which the posts of one insert then wake once and not once each."""
        write = self.submit(rows, urgent=False)
        if self._awaited is None or self._awaited[0] is not write or self._awaited[1].done():
            self._awaited = write, asyncio.create_task(_await_write(write))
        await asyncio.shield(self._awaited[1])

    def prove_writable(self) -> None:
        """Raises StoreError if events cannot be stored. It waits only if that is in doubt."""
        probe, health = self._writer.probe(), self._writer.health
        if health.waiting_seconds >= LEASE_SECONDS:
            raise StoreError(f"a write has taken over {LEASE_SECONDS:g} seconds")
        if probe and health.failed:
            wait_for(probe)

    def note(self, violations: Iterable[Failure]) -> None:
        with self._memory:
            self._in_flight |= frozenset(violations)
            self._publish()

    def forget(self, violations: Iterable[Failure]) -> None:
        """Call once they are owed, or a sweep has read them from the store."""
        with self._memory:
            self._in_flight -= frozenset(violations)
            self._publish()

    def owe(self, batch: Batch) -> None:
        """Its violations will be stored when that is possible, whether or not they come again."""
        rows = split_by_type(batch.rows, "violation")[0].splitlines(keepends=True)
        with self._memory:
            new: _Owed = {}
            for row, violation in zip(rows, batch.violations, strict=True):
                if len(self._owed) + len(new) >= MOST_OWED:
                    break
                if row not in self._owed and self._erasures.screen(row)[0]:
                    new[row] = violation
            if not new:
                return
            self._owed |= new
            self._publish()
        name = self._journal.add("violations", msgspec.msgpack.encode(new))
        with self._memory:
            self._files.append(name)

    @contextmanager
    def paying(self) -> Iterator[None]:
        """Stores what is owed. It stays in force until the block, which should read it, ends."""
        with self._memory:
            rows, files = list(self._owed), list(self._files)
        if rows:
            wait_for(self.submit(b"".join(rows), urgent=True))
        yield
        if not (rows or files):
            return
        with self._memory:
            for row in rows:
                del self._owed[row]
            del self._files[: len(files)]
            self._publish()
        for name in files:
            self._journal.discard(name)
        if rows:
            logger.info("stored %s that had waited for the store", count(len(rows), "violation"))

    def _publish(self) -> None:
        self.unstored = self._in_flight | frozenset(self._owed.values())


def wait_for(write: Future[None]) -> None:
    """The embedded engine has no timeout of its own."""
    try:
        write.result(WRITE_SECONDS)
    except TimeoutError:
        raise StoreError(_OVERDUE) from None


async def _await_write(write: Future[None]) -> None:
    try:
        async with asyncio.timeout(WRITE_SECONDS):
            await asyncio.wrap_future(write)
    except TimeoutError:
        raise StoreError(_OVERDUE) from None
