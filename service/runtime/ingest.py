"""The way in for events, from HTTP and Kafka alike: validate, latch, store, acknowledge."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import wait

from stopline.analysis.critical.failure import Failure
from stopline.analysis.plan.model import Plan
from stopline.analysis.text import count, quote
from stopline.collector.critical.cases import with_requests
from stopline.collector.deletion.erasure import Erasures
from stopline.collector.events.lines import Line
from stopline.collector.events.name_limits import Names
from stopline.collector.events.schema import PERMISSIONS
from stopline.collector.events.trials import Trial
from stopline.collector.events.validate import Batch, admit
from stopline.collector.store.client import Store, StoreError
from stopline.service.clock import Clock
from stopline.service.runtime.pending import Pending, wait_for
from stopline.service.runtime.pipeline import Pipeline
from stopline.service.runtime.rollouts import Rollouts

OVERDUE_SECONDS = 2.0
"""How long a violation or an operator's halt waits for the store before it goes on without."""

_MOST_LOOKED_UP = 100
_LINES_OF_A_SYNC = 100
_SYNC_LEAD_SECONDS = 1.5


class Ingest:
    def __init__(
        self,
        *,
        store: Store,
        rollouts: Rollouts,
        pending: Pending,
        erasures: Erasures,
        pipeline: Pipeline,
        clock: Clock,
    ) -> None:
        self._store, self._rollouts, self._pending = store, rollouts, pending
        self._erasures, self._pipeline, self._clock = erasures, pipeline, clock
        self._names = Names()

    def __call__(self, lines: Iterable[Line], source: str) -> Batch:
        """On return the lines are durable, and any violation among them has had its effect.

        Raises StoreError or BusyError, after which the same lines should be sent again.
        """
        batch = self.admit(lines, source)
        self.keep(batch)
        return batch

    def admit(self, lines: Iterable[Line], source: str, *, addressed: bool = False) -> Batch:
        """Validates lines, with no I/O. A stamped violation among them halts now."""
        # If the system's clock has jumped ahead and is right, no event may be refused as early.
        plans, now = self._rollouts.plans, max(self._clock(), self._clock.system())
        self._names = names = self._names.as_of(self._clock(), plans)
        trials = [
            Trial(each.plan, each.step_starts[1:])
            for each in self._rollouts.all.values()
            if each.plan.trial and each.state == "running"
        ]
        batch = admit(lines, plans, now, source, addressed=addressed, names=names, trials=trials)
        # A known stamp says whose it is. The others need their request, from the store.
        if stamped := [each for each in batch.violations if _is_stamped(each, plans)]:
            self._pipeline.report(stamped)
        batch.warnings += (
            f"no experiment {quote(name)} has been started; check the id in `arms`, or start it"
            for name in sorted(batch.unknown_stamps)
        )
        if erased := self._erasures.screen(batch.rows)[1]:
            batch.warnings.append(
                f"an erased user was left out of {count(erased, 'permission')} dated before the "
                "erasure, so their answer is unknown; send those again with the present time"
            )
        return batch

    def needs_thread(self, batch: Batch) -> bool:
        """If not, `keep_soon` will do."""
        return bool(batch.violations) or not self._pending.ready or self._outruns_rules(batch)

    async def keep_soon(self, batch: Batch) -> None:
        await self._pending.store(batch.rows)

    def keep(self, batch: Batch) -> None:
        """The rest of the way. After an error it may be called again with the same batch."""
        if not batch.violations:
            if self._outruns_rules(batch):
                self._pipeline.sweep()
            return wait_for(self._pending.submit(batch.rows, urgent=False))
        try:
            self._keep_violations(batch)
        except StoreError:
            self._do_without_store(batch)
            raise
        finally:
            self._pending.forget(batch.violations)

    def _outruns_rules(self, batch: Batch) -> bool:
        """Lists are stored faster than they are learnt, so a sync waits, or ends the lease."""
        if time.monotonic() - self._pipeline.swept_until < _SYNC_LEAD_SECONDS:
            return False
        lines = sum(batch.rows.count(f'"type":"{type_}"'.encode()) for type_ in PERMISSIONS)
        return lines >= _LINES_OF_A_SYNC

    def _keep_violations(self, batch: Batch) -> None:
        # No sweep will see an erased user's, since those are not stored.
        if erased := [each for each in batch.violations if self._erasures.knows(each.user)]:
            self._pipeline.report(erased)
        write = self._pending.submit(batch.rows, urgent=True)
        self._rollouts.keep_latched()
        if not wait([write], OVERDUE_SECONDS).done:
            self._do_without_store(batch)
        wait_for(write)
        # The sweep may be busy with an incident, so these do not wait for it to find their owners.
        unstamped = [v for v in batch.violations if not _is_stamped(v, self._rollouts.plans)]
        self._pipeline.latch(with_requests(self._store, unstamped[:_MOST_LOOKED_UP]))
        self._pipeline.sweep()

    def _do_without_store(self, batch: Batch) -> None:
        self._pipeline.report(batch.violations)
        self._rollouts.keep_latched()
        self._pending.owe(batch)


def _is_stamped(violation: Failure, plans: Mapping[str, Plan]) -> bool:
    known = [plans.get(name) for name, _ in violation.stamps]
    return all(known) and any(plan and not plan.trial for plan in known)
