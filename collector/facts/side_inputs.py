"""What a look needs besides the facts. Each part is read again only if it may have changed."""

from collections.abc import Sequence

from stopline.analysis.critical.failure import DUPLICATE_TICKET, MATCHED, UNCHECKED
from stopline.analysis.rollout import Rollout
from stopline.analysis.stats.observation import Permissions, Refused
from stopline.collector.critical import coverage
from stopline.collector.events.schema import PERMISSIONS
from stopline.collector.requests import refusals
from stopline.collector.store.change_cursor import Changes
from stopline.collector.store.client import Store

CLOCK_SKEW_SECONDS = 60
"""An arrival that is further ahead is from a clock that had jumped, and shows nothing."""

_MARKS = f"""
sumIf(written, rule = '{DUPLICATE_TICKET}'), sumIf(written, rule IN {(UNCHECKED, MATCHED)})"""


class SideInputs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._scope: object = None
        self._unchecked_mark = 0
        self._by_request = False
        self._feed: tuple[float | None, int] = None, 0
        self._unchecked = Permissions()
        self.refused_lines: Sequence[Refused] = ()
        self.duplicates_mark = 0
        """Changes whenever a ticket is found to be a duplicate, or found not to be after all."""

    @property
    def permissions(self) -> Permissions:
        return self._unchecked._replace(heard_at=self._feed[0], unreadable=self._feed[1])

    def refresh(self, changes: Changes, rollout: Rollout, now: float | None) -> None:
        """`now` is None for files, whose arrivals mean nothing."""
        store, scope = self._store, (rollout.step_starts, rollout.dismissed)
        is_new = scope != self._scope
        is_ahead = now is not None and (self._feed[0] or 0) > now + CLOCK_SKEW_SECONDS
        if is_new or is_ahead or any(map(changes.may_affect, PERMISSIONS)):
            oldest = refusals.unreadable_since(rollout)
            bounds = (
                (0, 2**62) if now is None else (oldest, round((now + CLOCK_SKEW_SECONDS) * 1e6))
            )
            self._feed = coverage.read_feed(store, *bounds)
        if is_new or changes.may_affect("refusal") or (self._by_request and changes.spans):
            self.refused_lines = self._refused(rollout, is_live=now is not None)
        self.duplicates_mark, mark = store.totals("findings", _MARKS)
        if is_new or mark != self._unchecked_mark:
            self._unchecked = coverage.read_unchecked(store, rollout, is_live=now is not None)
        self._scope, self._unchecked_mark = scope, mark

    def _refused(self, rollout: Rollout, *, is_live: bool) -> list[Refused]:
        if not is_live:
            return refusals.refused_in_files(self._store, rollout.plan)
        plan, since = rollout.plan, refusals.counted_since(rollout)
        self._by_request = refusals.names_requests(self._store, since)
        return refusals.refused_since(self._store, plan, since, by_request=self._by_request)
