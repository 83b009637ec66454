"""One process's link to the server: its table, its queues, and the threads that serve them."""

import logging
import math
import threading
import time
from collections.abc import Iterable

from stopline_client.lease import NO_TABLE, Table, TableFeed
from stopline_client.outbox import Lane, Outbox
from stopline_client.permissions import Void
from stopline_client.routing import Route
from stopline_client.settings import Settings
from stopline_client.tally import Stats, Tally, log
from stopline_client.transport import Channel


class Link:
    """A forked child makes its own from its parent's, whose locks and threads it cannot use."""

    def __init__(self, settings: Settings, parent: "Link | None" = None) -> None:
        self.tally = Tally()
        self._settings = settings
        self._closed: bool = parent is not None and parent._closed
        self._blamed: frozenset[tuple[str, str]] = parent._blamed if parent else frozenset()
        self._blaming = threading.RLock()
        self._reported_at: float = parent._reported_at if parent else -math.inf
        self.feed: TableFeed = TableFeed(self.tally, parent.feed.table if parent else NO_TABLE)
        # Access goes first: a request that overtook the grant it relied on would look like a leak.
        self._access = Lane(settings.max_queue_bytes, self._lose_access)
        self._events = Lane(settings.max_queue_bytes, self._lose_events)
        self._outbox = Outbox(
            [self._access, self._events],
            self.tally,
            linger_seconds=settings.flush_interval_seconds,
            longest_wait_seconds=30.0,
        )
        self._violations: Lane = Lane(math.inf, self._lose_violations)
        self._urgent = Outbox(
            [self._violations],
            self.tally,
            linger_seconds=0.0,
            longest_wait_seconds=2.0,
            answered=self._violation_reported,
        )
        # The parent sends its own events. Its violations go twice, so that they bind here too.
        for line in list(parent._violations.lines) if parent else ():
            self._urgent.put(self._violations, line)

    def start(self) -> None:
        server = self._settings.server
        if server is None or self._closed:
            self._shut("the client is closed" if server else "the client is off")
            return
        jobs = {"config": self.feed.run, "events": self._outbox.run, "violations": self._urgent.run}
        try:
            for name, job in jobs.items():
                channel = Channel(server)
                threading.Thread(None, job, f"stopline-{name}", [channel], daemon=True).start()
        except RuntimeError as error:
            self.tally.problem("the client is off", str(error), logging.ERROR)
            self._shut("the client could not start its threads")

    def is_watched(self, table: Table) -> bool:
        """Whether the server's word still stands, and the server hears what happens here."""
        now = time.monotonic()
        return (
            now - table.asked_at < table.lease_seconds
            and now - self._outbox.failing_since < table.lease_seconds
            and not self._closed
            # After a violation, only a table asked for once the server knew of it will do.
            and not self._violations.lines
            and table.asked_at > self._reported_at
        )

    def is_stopped(self, route: Route) -> bool:
        """A candidate's violation always halts, so no table may bring that candidate back."""
        return bool(self._blamed) and any(
            experiment == route.experiment and arm != route.baseline
            for experiment, arm in self._blamed
        )

    def send(self, line: bytes) -> bool:
        return self._outbox.put(self._events, line)

    def send_access(self, line: bytes, wait_seconds: float) -> bool:
        return self._outbox.put(self._access, line, wait_seconds)

    def send_violation(self, line: bytes, stamps: Iterable[tuple[str, str]]) -> bool:
        with self._blaming:
            self._blamed = self._blamed.union(stamps)
        queued = self._urgent.put(self._violations, line)
        self._outbox.hurry()  # its request may be what tells the server whose failure it is
        return queued

    def flush(self, timeout_seconds: float) -> bool:
        deadline = time.monotonic() + timeout_seconds
        self._outbox.hurry()
        return all([self._urgent.flush(deadline), self._outbox.flush(deadline)])

    def close(self, timeout_seconds: float) -> bool:
        self._closed = True
        self.feed.stop()
        try:
            return self.flush(timeout_seconds)
        finally:
            self._shut("the client is closed")

    def stats(self) -> Stats:
        counts = self.tally.counts
        return Stats(
            leased=self.is_watched(self.feed.table),
            waiting=self._outbox.waiting + self._urgent.waiting,
            sent=counts["sent"],
            dropped=counts["dropped"],
            refused=counts["refused"],
            mended=counts["mended"],
            access_lost=counts["access_lost"],
            retries=counts["retries"],
            last_problem=self.tally.last_problem,
        )

    def _shut(self, why: str) -> None:
        self._closed = True
        self.feed.stop()
        self._outbox.shut(why)
        self._urgent.shut(why)

    def _violation_reported(self) -> None:
        self._reported_at = time.monotonic()
        self.feed.refresh()

    def _lose_events(self, why: str, lines: list[bytes]) -> None:
        counts = self.tally.counts
        so_far = f"{counts['dropped']:,} dropped and {counts['refused']:,} refused so far"
        self.tally.problem("an event was lost", f"{why} ({so_far})")

    def _lose_access(self, why: str, lines: list[bytes]) -> None:
        # A void line was counted when it was made.
        if uncounted := sum(not isinstance(line, Void) for line in lines):
            self.tally.lose_access(why, uncounted)

    def _lose_violations(self, why: str, lines: list[bytes]) -> None:
        self.tally.last_problem = f"a violation was not stored: {why}"
        for line in lines:
            log.critical("a violation was not stored (%s): %s", why, line.decode())
