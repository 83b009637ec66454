"""The present pages, and acknowledging them."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from stopline.analysis.rollout import Entry, RefusedError
from stopline.analysis.text import printable
from stopline.collector.records import acknowledgements
from stopline.collector.records.acknowledgements import Acknowledgement
from stopline.collector.requests.recent import LateRequests
from stopline.collector.store.client import Store, StoreError
from stopline.dashboards.alerts.incidents import Shown, as_shown, receipt
from stopline.dashboards.alerts.pager import Pager, Situation, Snapshot
from stopline.dashboards.alerts.pages import Page
from stopline.service.runtime.failures import Failures
from stopline.service.runtime.pipeline import Pipeline
from stopline.service.runtime.rollouts import Rollouts

logger = logging.getLogger("stopline")


class OpenPages:
    """It knows every acknowledgement before it shows an old page, so a restart wakes nobody."""

    def __init__(
        self,
        *,
        store: Store,
        rollouts: Rollouts,
        failures: Failures,
        pipeline: Pipeline,
        late_requests: Callable[[], Sequence[LateRequests]],
        clock: Callable[[], float],
    ) -> None:
        self._store, self._rollouts, self._failures = store, rollouts, failures
        self._pipeline, self._late_requests, self._clock = pipeline, late_requests, clock
        self._started_at = clock()
        self._acknowledgements: Sequence[Acknowledgement] = ()
        self._synced = False
        self._size: int | None = None
        self._paging, self._io = threading.Lock(), threading.RLock()
        self._pager = Pager()
        if failures.standing.complete:
            with suppress(StoreError):
                self.sync()

    def current(self) -> list[Page]:
        """Open and acknowledged ones. It never touches the store."""
        return self.snapshot().pages

    def is_still_served(self, experiment: str) -> bool:
        """Whether a candidate was served after its stop. An acknowledgement does not undo that."""
        return any((p.kind, p.experiment) == ("still_served", experiment) for p in self.current())

    @property
    def are_known(self) -> bool:
        """False while the store may hold a failure that has not been read."""
        is_swept = self._pipeline.health.swept_seconds_ago is not None
        return is_swept and self._synced and self._failures.standing.complete

    def snapshot(self) -> Snapshot:
        with self._paging:
            standing = self._failures.standing
            informed = self._synced and standing.complete
            rollouts = [(r, standing.of(name)) for name, r in self._rollouts.all.items()]
            known = self._pager.snapshot(
                Situation(
                    rollouts, standing.of(None), self._late_requests(), self._acknowledgements
                )
            )
        if informed:
            return known
        return known._replace(pages=[p for p in known.pages if p.since >= self._started_at])

    def sync(self) -> None:
        """Reads what other replicas have acknowledged, and sees that the logs have it too."""
        with self._io:
            if (size := acknowledgements.size(self._store)) != self._size:
                self._acknowledgements, self._synced = acknowledgements.read(self._store), True
                self._rollouts.remark(map(_entry, self._acknowledgements))
                self._size = size

    def log_outside(self) -> list[Entry]:
        """The acknowledgements that no experiment's log has. Raises StoreError."""
        self.sync()
        return [_entry(each) for each in self._acknowledgements if not each.experiment]

    def acknowledge(
        self, experiment: str | None, actor: str, reason: str, only: Collection[str] | None = None
    ) -> list[Page]:
        """Closes an experiment's open pages, or with None those outside every experiment.

        Returns them as they were. Raises StoreError, and UserError for an unknown experiment.
        """
        with self._answering():
            name = None if experiment is None else self._rollouts[experiment].plan.id
            its = [p for p in self.current() if p.experiment == name]
            its = [page for page in its if only is None or page.id in only]
            chosen = [page for page in its if page.open] or its
            return self._answer([Shown(page, True) for page in chosen], actor, reason)

    def acknowledge_shown(self, receipts: str, actor: str, reason: str) -> list[Page]:
        """The same for what these receipts stand for, and for no failure that has come since."""
        with self._answering():
            if not (shown := as_shown(receipts, self.current())):
                raise RefusedError("cannot acknowledge: no such page is left; run `stopline pages`")
            return self._answer(shown, actor, reason)

    @contextmanager
    def _answering(self) -> Iterator[None]:
        """One at a time, so that the second of two taps finds the first."""
        self._pipeline.sweep()
        with self._io:
            self.sync()
            yield

    def _answer(self, shown: Sequence[Shown], actor: str, reason: str) -> list[Page]:
        """A reason is kept even if it closes nothing, unless its author has given it already."""
        closed = [page for page, is_known in shown if is_known and page.open]
        same = (a for a in self._acknowledgements if (a.actor, a.reason) == (actor, reason))
        said = {mark for earlier in same for mark in earlier.marks}
        now, answers = self._clock(), []
        for name in dict.fromkeys(page.experiment for page, _ in shown):
            receipts = {receipt(page) for page, _ in shown if page.experiment == name}
            its = (page for page in closed if page.experiment == name)
            marks = {mark for page in its for mark in (page.id, *(page.new or page.marks))}
            if marks or said.isdisjoint(receipts):
                marks |= receipts
                answers.append(Acknowledgement(name or "", now, actor, reason, sorted(marks)))
        if answers:
            acknowledgements.append(self._store, answers)
            self.sync()
        if not all(answer.experiment for answer in answers):
            logger.info("outside experiments: acknowledge by %s: %s", actor, printable(reason))
        return closed


def _entry(given: Acknowledgement) -> Entry:
    """The same on every replica, so that the log takes it once."""
    said = {"time": given.time, "actor": given.actor, "reason": given.reason}
    return Entry(experiment=given.experiment, action="acknowledge", expects=1, remark=True, **said)
