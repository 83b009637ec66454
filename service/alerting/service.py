"""All that watches the service from the side: its pages, its recent traffic and its notifiers."""

from functools import partial

from stopline.dashboards.alerts.links import Links
from stopline.service.alerting.channels import NotifySettings
from stopline.service.alerting.notifier import Notifier
from stopline.service.alerting.open_pages import OpenPages
from stopline.service.alerting.recent_traffic import Traffic
from stopline.service.alerting.scrape import Scraper
from stopline.service.loop import Loop
from stopline.service.runtime.service import Service

TRAFFIC_SECONDS = 10.0

_ACKNOWLEDGEMENT_SECONDS = 1.0
_NOTIFY_SECONDS = 0.5


class Alerting:
    def __init__(self, service: Service, settings: NotifySettings | None = None) -> None:
        self._settings = settings or NotifySettings()
        store, rollouts, clock = service.store, service.rollouts, service.clock
        self._rollouts = rollouts
        self.traffic = Traffic(store, rollouts, clock)
        self.pages = OpenPages(
            store=store,
            rollouts=rollouts,
            failures=service.failures,
            pipeline=service.pipeline,
            late_requests=self.traffic.late_requests,
            clock=clock,
        )
        self.notifiers = [
            Notifier(
                channel,
                store=store,
                pages=self.pages,
                monitor=service.monitor,
                integrity=service.integrity,
                clock=clock,
                store_is_up=service.failures.standing.complete,
            )
            for channel in self._settings.channels
        ]
        self.scraper = Scraper(
            rollouts=rollouts,
            monitor=service.monitor,
            lease=service.lease,
            rechecked=lambda: service.pipeline.rechecked,
            feedback=service.feedback.results,
            writer=service.writer,
            integrity=service.integrity,
            pages=self.pages,
            traffic=self.traffic,
            notifiers=self.notifiers,
            clock=clock,
            started_at=clock(),
        )
        self._loops: list[Loop] = []

    def run(self, own_url: str, traffic_seconds: float = TRAFFIC_SECONDS) -> None:
        """Each channel has its own thread, so that a dead one keeps no other waiting."""
        links = Links(self._settings.public_url or own_url, self._settings.runbook_url)
        senders = [
            Loop(f"notifying {n.channel.name}", partial(n.deliver, links), _NOTIFY_SECONDS)
            for n in self.notifiers
        ]
        self._loops = [
            Loop("reading recent traffic", self.traffic.refresh, traffic_seconds),
            Loop("reading acknowledgements", self.pages.sync, _ACKNOWLEDGEMENT_SECONDS),
            *senders,
        ]
        for sender in senders:
            self._rollouts.on_change(sender.wake)
        for loop in self._loops:
            loop.start()

    def close(self) -> None:
        for loop in self._loops:
            loop.stop()
        for notifier in self.notifiers:
            notifier.close()
