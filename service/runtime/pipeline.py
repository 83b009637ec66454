"""From a critical failure to a halt. Each stage has one owner, and none waits for a look.

A failure comes in by `report`, if a sender tells of it, or by `sweep`, if Stopline derives it.
Either way its first effect is `latch`, which needs that failure alone and does no I/O.
"""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from stopline.analysis.critical.attribution import Times
from stopline.analysis.critical.failure import Failure
from stopline.analysis.critical.findings import Findings, attribute_among
from stopline.analysis.critical.outage import Outage, before_start
from stopline.analysis.decision import auto_actions
from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.rollout import RefusedError, Rollout
from stopline.collector.critical.scanner import Scanner
from stopline.service.clock import Clock
from stopline.service.runtime.failures import Failures
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.lease import RulesHealth
from stopline.service.runtime.pending import Pending
from stopline.service.runtime.rollouts import Rollouts

_FAILURES_AT_ONCE = 100
_RECHECK_SECONDS = 1.0


class Pipeline:
    def __init__(
        self,
        *,
        pending: Pending,
        integrity: Integrity,
        rollouts: Rollouts,
        scanner: Scanner,
        failures: Failures,
        clock: Clock,
        shared: bool,
    ) -> None:
        self._pending, self._integrity, self._rollouts = pending, integrity, rollouts
        self._scanner, self._failures, self._clock = scanner, failures, clock
        self._shared = shared
        self._sweeping = threading.Lock()
        self._sweeps_begun = 0
        self._found_again: set[str] = set()
        self._swept_at: float | None = None
        self._recovered_at, self._failed = -math.inf, False
        self._outage = Outage()
        self.swept_until = -math.inf
        """By `time.monotonic`. Every event stored before it has had its effect."""

    def report(self, violations: Sequence[Failure]) -> None:
        """For violations that are not stored yet. It may be called on the event loop."""
        self._pending.note(violations)
        self.latch(violations)

    def latch(self, failures: Sequence[Failure]) -> None:
        """Stops the experiments that these failures stop. A burst stops them on its first few."""
        for first in range(0, len(failures), _FAILURES_AT_ONCE):
            rollouts, now = self._rollouts.all, self._clock()
            found = attribute_among(
                failures[first : first + _FAILURES_AT_ONCE], rollouts, Times(now, -math.inf)
            )
            for name, findings in found.items():
                if name:
                    self._stop(rollouts[name], findings)

    def _sweep(self, began: float) -> None:
        self._pending.prepare()  # migrate the store, and learn of erasures
        self._check_integrity()  # lost rows show before anything is concluded without them
        self._rollouts.sync()  # learn what other replicas have started or stopped
        before = self._rollouts.all
        with self._pending.paying():  # store the violations that an outage held back
            self._scanner.sweep(self.latch, _RECHECK_SECONDS)  # run the rules over new events
            self._failures.update(self._scanner.failures.take_changes(), self._settled(began))
        self._stop_for_standing_failures()  # such as a leak that has settled
        self._rollouts.sync()  # store the halts and pauses
        self._resume(before)  # end the pauses whose cause has gone
        self._pending.prove_writable()  # a lease is worth nothing if events cannot come in

    def sweep(self) -> None:
        """On return, every event stored before the call has had its effect, and that is stored."""
        asked_at = self._sweeps_begun
        with self._sweeping:
            if self._sweeps_begun > asked_at and not self._failed:
                return  # a whole sweep has run while this one waited
            self._sweeps_begun += 1
            began, covers = self._clock.monotonic(), time.monotonic()
            now = self._clock()
            try:
                self._sweep(now)
            except BaseException:
                self._outage = self._outage.failed(now)
                self._swept_at, self._failed = None, True
                self._go_on_without_store()
                raise
            if self._failed and self._shared:
                self._recovered_at = self._clock.monotonic()
            self._swept_at, self._failed, self.swept_until = began, False, covers

    @property
    def access(self) -> AccessIndex:
        return self._scanner.access

    @property
    def is_rechecking(self) -> bool:
        return self._scanner.rechecking_since is not None

    @property
    def settling(self) -> list[Failure]:
        """The derived leaks for which a live experiment is paused."""
        standing = self._failures.standing
        return [leak for name in self._live() for leak, _ in standing.of(name).settling]

    @property
    def rechecked(self) -> int:
        return self._scanner.screen.rechecked

    @property
    def health(self) -> RulesHealth:
        swept_at, now = self._swept_at, self._clock.monotonic()
        age = None if swept_at is None else now - swept_at
        doubts = self._pending.owes, bool(self._integrity.lost("log"))
        return RulesHealth(age, now - self._recovered_at, *doubts)

    def _check_integrity(self) -> None:
        self._integrity.check()
        if (lost := self._integrity.lost("findings")) - self._found_again:
            self._scanner.start_over()
            self._found_again = lost

    def _stop_for_standing_failures(self) -> None:
        standing = self._failures.standing
        for name, rollout in self._live().items():
            self._stop(rollout, standing.of(name))

    def _stop(self, rollout: Rollout, findings: Findings) -> None:
        for stop in auto_actions.stops_for(rollout, findings) if rollout.live else ():
            self._rollouts.latch(stop.entry(rollout, self._clock()))

    def _settled(self, began: float) -> float:
        """A leak is not final while a grant that could clear it may be unread, unsent or lost."""
        if self.swept_until == -math.inf:
            self._outage = self._outage.failed(before_start(self._live().values(), began))
        self._outage = self._outage.working(began)
        lost = (loss.found_at for loss in self._integrity.unaccepted if loss.table == "events")
        return min(began, self._outage.since, self._scanner.rechecking_since or math.inf, *lost)

    def _resume(self, before: Mapping[str, Rollout]) -> None:
        standing = self._failures.standing
        for name, rollout in self._live().items():
            # It may just have been paused for an event that this sweep has not read.
            if rollout is before.get(name) and (
                action := auto_actions.resume_for(rollout, standing.of(name))
            ):
                with suppress(RefusedError):  # someone else acted first; the next sweep looks again
                    self._rollouts.record(action.entry(rollout, self._clock()))

    def _go_on_without_store(self) -> None:
        self._failures.update({}, None)
        self._stop_for_standing_failures()
        self._rollouts.keep_latched()

    def _live(self) -> dict[str, Rollout]:
        return {name: rollout for name, rollout in self._rollouts.all.items() if rollout.live}
