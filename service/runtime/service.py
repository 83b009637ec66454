"""Builds the runtime from its parts, and runs their workers. It holds no state of its own."""

from contextlib import suppress
from pathlib import Path
from typing import Protocol

from stopline.analysis.stats.observation import FeedHealth
from stopline.collector.critical.scanner import Scanner
from stopline.collector.deletion.erasure import Erasures
from stopline.collector.facts.saved import SavedFacts
from stopline.collector.store.client import Store, StoreError
from stopline.collector.writer import Writer
from stopline.service.auth.token_store import TokenStore
from stopline.service.clock import Clock
from stopline.service.journal import Journal
from stopline.service.loop import Loop
from stopline.service.runtime.access import Access
from stopline.service.runtime.appeals import Appeals
from stopline.service.runtime.commands import Commands
from stopline.service.runtime.deletion import Deletions
from stopline.service.runtime.failures import Failures
from stopline.service.runtime.feedback import Feedback
from stopline.service.runtime.ingest import Ingest
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.lease import LEASE_SECONDS, Lease
from stopline.service.runtime.looks import Monitor
from stopline.service.runtime.pending import Pending
from stopline.service.runtime.pipeline import Pipeline
from stopline.service.runtime.rollouts import Rollouts
from stopline.service.runtime.traces import Traces

LOOK_SECONDS = 2.0
SWEEP_SECONDS = 0.5
LOG_SECONDS = 0.1
TOKEN_SECONDS = 0.5
TIDY_SECONDS = 60.0

_TIDY_PATIENCE_SECONDS = 5.0


class Feed(Protocol):
    """A source that can fall behind, as Kafka can."""

    def lease_seconds(self) -> float:
        """Never blocks."""

    def health(self, last_heard: float | None) -> FeedHealth:
        """Raises StoreError."""


class Service:
    """Once built, it has caught up with the store: a halt that a crash cut short is in force.

    If the store is down it starts from its journal, gives no lease, and catches up when it can.
    """

    def __init__(
        self,
        store: Store,
        clock: Clock | None = None,
        look_seconds: float = LOOK_SECONDS,
        *,
        journal: Journal | None = None,
        saved_facts: Path | None = None,
        retention_days: int | None = None,
    ) -> None:
        clock, journal, erasures = clock or Clock(), journal or Journal(), Erasures(store)
        self.store, self.clock = store, clock
        self.feed: Feed | None = None
        """Set it before `run`."""
        self.tokens = TokenStore(store, journal, clock)
        self.integrity = integrity = Integrity(store, journal, clock)
        self.writer = Writer(store, clock, integrity.counting)
        self.pending = pending = Pending(store, journal, self.writer, erasures)
        self.rollouts = rollouts = Rollouts(store, journal, clock, integrity.report)
        self.failures = failures = Failures(rollouts, pending, clock)
        scanner = Scanner(store, clock, erasures.knows)
        self.pipeline = pipeline = Pipeline(
            pending=pending,
            integrity=integrity,
            rollouts=rollouts,
            scanner=scanner,
            failures=failures,
            clock=clock,
            shared=store.shared,
        )
        self.lease = Lease(
            writer=lambda: self.writer.health,
            rules=lambda: pipeline.health,
            kafka_seconds=lambda: self.feed.lease_seconds() if self.feed else LEASE_SECONDS,
        )
        self.ingest = Ingest(
            store=store,
            rollouts=rollouts,
            pending=pending,
            erasures=erasures,
            pipeline=pipeline,
            clock=clock,
        )
        self.feedback = Feedback(rollouts, pending, erasures, clock)
        self.traces = Traces(store, rollouts, self.ingest, erasures, clock)
        saved = SavedFacts(store, saved_facts)
        self.monitor = Monitor(
            store=store,
            rollouts=rollouts,
            failures=failures,
            pipeline=pipeline,
            lease=self.lease,
            integrity=integrity,
            saved=saved,
            feed_health=lambda heard: self.feed.health(heard) if self.feed else FeedHealth(heard),
            clock=clock,
        )
        self.commands = Commands(store, rollouts, pipeline, self.monitor, clock)
        self.appeals = Appeals(store, rollouts, pipeline, self.monitor, integrity, clock)
        self.access = Access(store, scanner, pipeline, clock)
        self.deletions = Deletions(
            store, rollouts, pipeline, erasures, saved, clock, retention_days
        )
        with suppress(StoreError):
            pipeline.sweep()
            self.tokens.refresh()

        def tidy() -> None:
            self.deletions.tidy()
            journal.reserve_space()

        looks = Loop("monitor", self.monitor.begin_looks, look_seconds)
        rollouts.on_change(looks.wake)
        self._loops = [
            looks,
            Loop("critical rules", pipeline.sweep, SWEEP_SECONDS),
            Loop("reading tokens", self.tokens.sync, TOKEN_SECONDS),
        ]
        if store.shared:  # another replica's halt must not wait for a sweep
            self._loops.append(Loop("reading the log", rollouts.sync, LOG_SECONDS))
        self._tidying = Loop("retention and erasure", tidy, TIDY_SECONDS)

    def run(self) -> None:
        """Starts the background loops."""
        for loop in (*self._loops, self._tidying):
            loop.start()

    def close(self) -> None:
        """Whatever was accepted is written, and has had its effect, unless the store is down."""
        self._tidying.stop(_TIDY_PATIENCE_SECONDS)  # a deletion is taken up again after a restart
        self.monitor.close()
        self.traces.close()
        for loop in self._loops:
            loop.stop()
        with suppress(StoreError):
            self.pipeline.sweep()
        self.writer.close()
