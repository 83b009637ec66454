"""A look after 5,000 new events as the store grows, and a restart on the largest store."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.speed import harness, workload
from benchmarks.speed.baselines import rescans
from benchmarks.speed.result import Result
from stopline.collector.events.lines import split_body
from stopline.collector.store.client import Store
from stopline.collector.store.migrate import migrate
from stopline.service.remote.api import Remote
from stopline.service.runtime.service import Service
from tests.support.services import TOKEN, Clock, ServiceProcess, eventually

_EVENTS_PER_SECOND = 1_000
_FILL_EVENTS = 50_000
_LOOKS = 11
_ORGANISATIONS = 40
_RESCANS = {"one full rescan": rescans.full, "a stripped-down rescan": rescans.stripped}


class _Times(NamedTuple):
    """Seconds: the median sweep of the critical rules and look, and the best of each rescan."""

    sweep: float
    look: float
    scattered: float
    """A look after late outcomes."""
    rescans: dict[str, float]


class Growing:
    """A service whose clock follows its simulated traffic, which ends at the present."""

    def __init__(self, store: Store, final_events: int, orgs: int = 0) -> None:
        self._clock = Clock(time.time() - (final_events + 200_000) / _EVENTS_PER_SECOND)
        self.service, self.events, self._orgs = Service(store, self._clock), 0, orgs
        unit = 'unit = "org"' if orgs else ""
        self.service.commands.start(unit + workload.PLAN_TEXT, "benchmark")
        self.service.ingest(split_body(workload.access_events(self._clock.now)), "benchmark")

    def add(self, events: int) -> None:
        seconds = events / _EVENTS_PER_SECOND
        (body,) = workload.batches(
            events, self._clock.now, seconds, self.events, events, self._orgs
        )
        self._clock.now += seconds
        self.service.ingest(split_body(body), "benchmark")
        self.events += events

    def add_late(self) -> None:
        self._clock.now += 1
        body = workload.late_outcomes(self.events, self._clock.now)
        self.service.ingest(split_body(body), "benchmark")

    def fill(self, size: int) -> None:
        while self.events < size:
            self.add(min(_FILL_EVENTS, size - self.events))
            self.service.pipeline.sweep()
        eventually(lambda: not self.service.store.value("SELECT count() FROM system.merges"), 600)

    def measure(self, size: int) -> _Times:
        self.fill(size)
        self.service.monitor.renew("speed")
        sweep, look = self.after(lambda: self.add(workload.BATCH_EVENTS))
        best = {name: self._best(query) for name, query in _RESCANS.items()}
        return _Times(sweep, look, self.after(self.add_late)[1], best)

    def after(self, change: Callable[[], None]) -> tuple[float, float]:
        sweeps, looks = [], []
        for _ in range(_LOOKS):
            change()
            sweeps.append(_seconds(self.service.pipeline.sweep))
            looks.append(_seconds(lambda: self.service.monitor.renew("speed")))
        return median(sweeps), median(looks)

    def _best(self, rescan: Callable[[Store], int]) -> float:
        def counting() -> None:
            if (counted := rescan(self.service.store)) != self.events // 2:
                raise RuntimeError(f"a rescan has {counted:,} of {self.events // 2:,} requests")

        return min(_seconds(counting) for _ in range(3))


def run(directory: Path, scale: float) -> Iterator[Result]:
    small, middle, large = (int(millions * 1_000_000 * scale) for millions in (1, 2, 10))
    with closing(Store.embedded(directory / "stopline-data/clickhouse")) as store:
        migrate(store)
        growing = Growing(store, large)
        with closing(growing.service):
            times = {size: growing.measure(size) for size in (small, middle, large)}
    with closing(Store.embedded(directory / "by-organisation")) as store:
        migrate(store)
        by_org = Growing(store, middle, _ORGANISATIONS)
        with closing(by_org.service):
            by_org.fill(middle)
            by_org.service.monitor.renew("speed")
            _, of_orgs = by_org.after(lambda: by_org.add(workload.BATCH_EVENTS))
    for size, target in ((middle, 0.25), (large, 0.1)):
        look = times[size].look
        for name, rescan in times[size].rescans.items():
            yield Result(
                f"A look after 5,000 new events, {size:,} stored",
                f"{look * 1e3:,.0f} ms",
                f"{rescan * 1e3:,.0f} ms, {name}",
                *(f"{look / rescan:.2f}×", f"{target}× or less", look / rescan <= target),
            )
    (small_sweep, small_look, *_), (sweep, look, *_) = times[small], times[large]
    yield Result(
        f"The same look, {large:,} stored",
        f"{look * 1e3:,.0f} ms",
        f"{small_look * 1e3:,.0f} ms with {small:,}",
        *(f"{look / small_look:.2f}×", "2× or less", look <= 2 * small_look),
    )
    late = "A look after 5,000 late outcomes from all over the store"
    for what, size, seconds, target in (
        (f"A look with {_ORGANISATIONS} organisations as units", middle, of_orgs, 2),
        (late, middle, times[middle].scattered, 3),
        (late, large, times[large].scattered, 3),
    ):
        usual = times[size].look
        yield Result(
            f"{what}, {size:,} stored",
            f"{seconds * 1e3:,.0f} ms",
            f"{usual * 1e3:,.0f} ms, a look on users after new events",
            *(f"{seconds / usual:.1f}×", f"{target}× or less", seconds <= target * usual),
        )
    yield Result(
        f"Critical rules on 5,000 new events, {large:,} stored",
        f"{sweep * 1e3:,.0f} ms",
        f"{small_sweep * 1e3:,.0f} ms with {small:,}",
        *(f"{sweep / small_sweep:.2f}×", "within 2 s", sweep <= 2),
    )
    yield from _restart(directory, growing.events)


def _restart(directory: Path, events: int) -> Iterator[Result]:
    began, server = time.perf_counter(), ServiceProcess(directory)
    try:
        remote = Remote(server.start().url, TOKEN)
        assignment = "/v1/experiments/speed/assignment?user=user-1"
        eventually(lambda: remote.get(assignment)["enrolled"])
        serving = time.perf_counter() - began
        calls = {
            "an assignment": lambda: remote.get(assignment),
            "a scrape": lambda: remote.request("GET", "/metrics"),
            "a halt": lambda: remote.post("/v1/experiments/speed/halt", {"reason": "benchmark"}),
        }
        time.sleep(1)  # into the first look, which reads every event
        slowest = {name: max(_seconds(call) for _ in range(20)) for name, call in calls.items()}
        overlapped = not remote.get("/v1/experiments/speed/verdict")["arms"]
        harness.check_counted(remote, events // 2)
        looked = time.perf_counter() - began
    finally:
        server.kill()
    yield Result(
        f"Restart with {events:,} stored, to the right assignment",
        f"{serving:.1f} s",
        f"{looked:.0f} s to the first verdict",
        *("", "within seconds", serving < 10),
    )
    if overlapped:
        delays = ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in slowest.items())
        yield Result("During that first look, the slowest of 20", delays)


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
