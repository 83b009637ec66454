"""Everything that deletes: erasing a user, and the rounds that apply retention."""

import logging
import time
from collections.abc import Callable

from stopline.analysis.permissions.ids import fold
from stopline.analysis.rollout import RefusedError
from stopline.analysis.text import count
from stopline.collector.deletion import retention
from stopline.collector.deletion.delete import finishing_others
from stopline.collector.deletion.erasure import Erased, Erasures
from stopline.collector.facts.saved import SavedFacts
from stopline.collector.store.client import Store
from stopline.service.runtime.pipeline import Pipeline
from stopline.service.runtime.rollouts import Rollouts

logger = logging.getLogger("stopline")

_RETENTION_EVERY_SECONDS = 3_600
_REPLICAS_LEARN_SECONDS = 1


class Deletions:
    def __init__(
        self,
        store: Store,
        rollouts: Rollouts,
        pipeline: Pipeline,
        erasures: Erasures,
        saved: SavedFacts,
        clock: Callable[[], float],
        retention_days: int | None,
    ) -> None:
        self._store, self._rollouts, self._pipeline = store, rollouts, pipeline
        self._erasures, self._clock, self._retention_days = erasures, clock, retention_days
        self._saved, self._expired_at = saved, float("-inf")

    def erase(self, user: str, actor: str) -> Erased:
        """Raises RefusedError and StoreError. Once it is recorded, a later round finishes it."""
        self._pipeline.sweep()
        if fold(user) in (fold(leak.user) for leak in self._pipeline.settling):
            # Without its evidence, the pause would end as if a grant had cleared it.
            raise RefusedError(
                "cannot erase yet: a leak to this user is settling; try again once it has halted "
                "the experiment, or has been cleared or dismissed"
            )
        self._erasures.bury(user, actor, self._clock())
        if self._store.shared:
            time.sleep(_REPLICAS_LEARN_SECONDS)
        self._pipeline.sweep()  # a failure has its effect before its evidence goes
        erased = self._erasures.purge(self._clock())
        self._saved.prune()
        self._pipeline.sweep()
        logger.info("a user erased by %s: %s", actor, count(erased.events, "event"))
        return erased

    def tidy(self) -> None:
        """Also deletes what a replica let in before it had learnt of an erasure."""
        self._pipeline.sweep()
        now, days = self._clock(), self._retention_days
        with finishing_others(self._store):
            self._erasures.purge(now)
            if days and now >= self._expired_at + _RETENTION_EVERY_SECONDS:
                if rows := retention.expire(self._store, self._rollouts.all.values(), now, days):
                    logger.info("retention deleted %s", count(rows, "event"))
                self._expired_at = now
        self._saved.prune()
