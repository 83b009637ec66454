"""Sends one channel its notices, until each has arrived."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from stopline.analysis.rollout import Rollout
from stopline.collector.records.deliveries import Deliveries
from stopline.collector.store.client import Store, StoreError
from stopline.dashboards.alerts import notices, payloads
from stopline.dashboards.alerts.definitions import DATA_LOST
from stopline.dashboards.alerts.links import Links
from stopline.dashboards.alerts.notices import Notice
from stopline.dashboards.alerts.pager import Snapshot
from stopline.service.alerting.channels import Channel, DeliveryError
from stopline.service.alerting.open_pages import OpenPages
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.looks import Monitor

logger = logging.getLogger("stopline")

_Result = TypeVar("_Result")
_Alert = tuple[Mapping[str, str], Notice]
"""With its labels."""

_RESEND_PAGES_SECONDS = payloads.PAGE_LIFE_SECONDS / 6
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_WAIT_SECONDS = 300
"""Whatever a receiver asks for, one wrong header must not keep a halt quiet for longer."""
_LONGEST_ALERTMANAGER_WAIT_SECONDS = payloads.PAGE_LIFE_SECONDS / 2  # or open pages would lapse
_STORE_PATIENCE_SECONDS = 5


class Notifier:
    """A notice is sent and then recorded, so a crash between the two repeats it, with its id."""

    def __init__(
        self,
        channel: Channel,
        *,
        store: Store,
        pages: OpenPages,
        monitor: Monitor,
        integrity: Integrity,
        clock: Callable[[], float],
        store_is_up: bool,
    ) -> None:
        self.channel, self._pages, self._monitor = channel, pages, monitor
        self._integrity, self._clock = integrity, clock
        self._deliveries = Deliveries(store, channel.name, clock)
        self._bookkeeper = ThreadPoolExecutor(1, f"{channel.name} deliveries")
        self._told: dict[str, Rollout] = {}
        """Those whose whole log the channel has had."""
        self._tried: set[str] = set()
        self._retry_at = self._resend_at = self._quiet_until = 0.0
        self._firing: set[str] = set()
        self.failing_since: float | None = None
        if store_is_up:
            self._in_store(self._deliveries.sync, None)

    def deliver(self, links: Links) -> None:
        """One round. Something new cuts a backoff short, but not a wait that was asked for."""
        snapshot, now = self._pages.snapshot(), self._clock()
        firing = self._alerts(snapshot, links) if self.channel.format == "alertmanager" else []
        due = self._waiting(self._notices(snapshot, links))
        ids = {notice.id for notice in (*due, *(notice for _, notice in firing))}
        worth_trying = _has_come(self._retry_at, now) or not ids <= self._tried
        if worth_trying and _has_come(self._quiet_until, now):
            self._tried = ids
            self._attempt(firing, due, now)
        if not self._deliveries.in_step:
            self._in_store(self._deliveries.sync, None)

    def close(self) -> None:
        self._bookkeeper.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, firing: list[_Alert], due: list[Notice], now: float) -> None:
        try:
            self._keep_firing(firing, now)
            self._send(sorted(due, key=lambda notice: (notice.severity == "info", notice.time)))
        except DeliveryError as error:
            self._back_off(error)
        else:
            if self.failing_since is not None and not self._waiting(due):
                logger.info("%s takes notices again", self.channel.name)
                self.failing_since = None

    def _alerts(self, snapshot: Snapshot, links: Links) -> list[_Alert]:
        pages = notices.open_pages(snapshot, links)
        losses = notices.of_losses(self._integrity.unaccepted, links)
        return [
            *(({"alertname": page.alert.name} | page.labels, notice) for page, notice in pages),
            *(({"alertname": DATA_LOST.name}, notice) for notice in losses),
        ]

    def _notices(self, snapshot: Snapshot, links: Links) -> Iterator[Notice]:
        since = self._deliveries.opened_at
        for rollout, findings in snapshot.situation.rollouts:
            name = rollout.plan.id
            if self._told.get(name) is not rollout:
                logged = list(notices.of_log(rollout, snapshot.pages, since, links))
                yield from logged
                if not self._waiting(logged):
                    self._told[name] = rollout
            if rollout.plan.trial and rollout.state != "archived":
                final = [*findings.reasons, *(each for each in findings.alerts if not each.pending)]
                yield from notices.of_trial(name, final, self._clock(), links)
            if rollout.state == "running" and self._monitor.may_go_on(name):
                verdict = self._monitor.verdict(name)
                yield from notices.of_verdict(rollout, verdict, self._clock(), links)
        if self.channel.format != "alertmanager":
            yield from notices.untold_pages(snapshot, since, links)
            yield from notices.of_losses(self._integrity.unaccepted, links)

    def _keep_firing(self, firing: list[_Alert], now: float) -> None:
        """A closed page is left to lapse. Resolving it at once could page again, because another
        replica, or a Prometheus that sends pages too, may not know yet.
        """
        ids = {notice.id for _, notice in firing}
        if ids and (_has_come(self._resend_at, now) or not ids <= self._firing):
            self.channel.post([payloads.page_alert(*alert, now) for alert in firing])
            self._firing, self._resend_at = ids, now + _RESEND_PAGES_SECONDS

    def _send(self, due: list[Notice]) -> None:
        refusal = None
        for notice in due:
            if not self._in_store(partial(self._deliveries.claim, notice.id), True):
                continue
            try:
                self.channel.post(self._message(notice))
            except DeliveryError as error:
                if not error.refused:
                    raise
                refusal = error
            else:
                self._deliveries.record(notice.id)
                self._in_store(self._deliveries.sync, None)
        if refusal:
            raise refusal

    def _message(self, notice: Notice) -> object:
        if self.channel.format == "alertmanager":
            return [payloads.news_alert(notice, self._clock())]
        return (payloads.slack if self.channel.format == "slack" else payloads.webhook)(notice)

    def _waiting(self, found: Iterable[Notice]) -> list[Notice]:
        return [*{n.id: n for n in found if n.id not in self._deliveries.sent}.values()]

    def _back_off(self, error: DeliveryError) -> None:
        now = self._clock()
        if self.failing_since is None:
            logger.error("cannot notify %s: %s; trying until it works", self.channel.name, error)
            self.failing_since = now
        if error.wait_seconds is None:
            self._retry_at = now + min(max(1, now - self.failing_since), _LONGEST_BACKOFF_SECONDS)
        else:
            lapses = self.channel.format == "alertmanager"
            longest = _LONGEST_ALERTMANAGER_WAIT_SECONDS if lapses else _LONGEST_WAIT_SECONDS
            self._retry_at = self._quiet_until = now + min(max(1, error.wait_seconds), longest)

    def _in_store(self, work: Callable[[], _Result], otherwise: _Result) -> _Result:
        """A store that is down or hangs may cause a repeat. It must not keep a halt quiet."""
        future = self._bookkeeper.submit(work)
        try:
            return future.result(_STORE_PATIENCE_SECONDS)
        except (StoreError, TimeoutError):
            future.cancel()
            return otherwise


def _has_come(time: float, now: float) -> bool:
    """One that is further off than any wait was set before the clock went back."""
    return not now < time <= now + _LONGEST_WAIT_SECONDS
