"""One scrape's samples, from memory alone: it never waits for a look or for the store."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from stopline.collector.kafka.health import FeedState
from stopline.collector.writer import Writer
from stopline.dashboards import metrics as m
from stopline.dashboards.alerts.definitions import OLDEST_LOOK_SECONDS
from stopline.dashboards.metrics import Sample
from stopline.dashboards.prometheus import samples
from stopline.service.alerting.notifier import Notifier
from stopline.service.alerting.open_pages import OpenPages
from stopline.service.alerting.recent_traffic import Traffic
from stopline.service.runtime.feedback import Result
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.lease import Lease
from stopline.service.runtime.looks import Monitor
from stopline.service.runtime.rollouts import Rollouts

_VERSION = version("stopline")


@dataclass(frozen=True, kw_only=True)
class Scraper:
    rollouts: Rollouts
    monitor: Monitor
    lease: Lease
    rechecked: Callable[[], int]
    feedback: Mapping[Result, int]
    writer: Writer
    integrity: Integrity
    pages: OpenPages
    traffic: Traffic
    notifiers: Sequence[Notifier]
    clock: Callable[[], float]
    started_at: float

    def samples(self, kafka: FeedState | None) -> Iterator[Sample]:
        now = self.clock()
        _, pages, label = self.pages.snapshot()
        rollouts = {name: r for name, r in self.rollouts.all.items() if r.state != "archived"}
        verdicts = {name: self.monitor.verdict(name) for name in rollouts}
        yield from samples.of_pages(pages, verdicts.values())
        for name, rollout in rollouts.items():
            yield from samples.of_experiment(rollout, verdicts[name], label)
            if rollout.live:
                due_since = max(self.started_at, rollout.promoted_at or rollout.started_at)
                yield m.LOOK_AGE.at(name, value=now - (self.monitor.looked_at(name) or due_since))
            if (late := self.traffic.late.get(name)) is not None:
                served = dict.fromkeys(rollout.plan.candidates, 0) | {
                    r.arm: r.requests for r in late
                }
                yield from (m.SERVED_AFTER_HALT.at(name, arm, value=n) for arm, n in served.items())
        recent = self.traffic.recent
        yield m.TRAFFIC_AGE.at(value=now - recent.read_at)
        if now - recent.read_at <= OLDEST_LOOK_SECONDS:
            yield from (m.INGEST_RATE.at(t, value=r) for t, r in recent.events_per_second.items())
            for name in rollouts.keys() & recent.latencies.keys():
                yield from samples.of_latencies(name, recent.latencies[name])
        yield from self._health(now)
        if kafka is not None:
            yield from _kafka(kafka)

    def _health(self, now: float) -> Iterator[Sample]:
        yield m.INFO.at(_VERSION, value=1)
        yield m.STORE_UP.at(value=not self.lease.problem)
        yield m.STORE_LOSSES.at(value=len(self.integrity.unaccepted))
        yield m.RECHECKED.at(value=self.rechecked())
        yield m.QUEUED.at(value=self.writer.queued_bytes)
        yield from (m.FEEDBACK.at(result, value=n) for result, n in self.feedback.items())
        yield m.LEASE.at(value=self.lease.seconds)
        for notifier in self.notifiers:
            yield m.UNDELIVERED.at(
                notifier.channel.name, value=now - (notifier.failing_since or now)
            )


def _kafka(state: FeedState) -> Iterator[Sample]:
    reachable = state.reachable(time.monotonic())
    yield m.KAFKA_UP.at(value=reachable)
    yield m.KAFKA_GAPS.at(value=len(state.gaps))
    for topic, lag in state.lags.items() if reachable else ():
        yield m.KAFKA_LAG.at(topic, value=lag.seconds)
        yield m.KAFKA_UNREAD.at(topic, value=lag.messages)
