"""A halt on a server with many experiments and a long history, beside one on an empty server."""

import logging
import math
import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.speed import harness
from benchmarks.speed.parts import halt
from benchmarks.speed.result import Result
from stopline.service.remote.api import Remote, experiment_path
from stopline_client import Stopline
from tests.support.events import access, body, plan_text, request, traffic
from tests.support.prometheus import Receiver
from tests.support.services import eventually

_EXPERIMENTS = 200
_FAILURES = {"halted": 60_000, "archived": 20_000, None: 20_000}
_ROUNDS = 2  # in turn, so that a slow spell of the machine hits both
_SCRAPE_SECONDS = 10  # as in the shipped configuration


def run(directory: Path, scale: float) -> Iterator[Result]:
    logging.getLogger("stopline_client").setLevel(logging.ERROR)
    chance, seconds, leases, bursts = random.Random(0), ([], []), [], []
    for number in range(2 * _ROUNDS):
        with ExitStack() as stack:
            webhook = ("--webhook", stack.enter_context(Receiver()).url)
            _, remote = stack.enter_context(harness.running(directory / str(number), *webhook))
            stack.enter_context(watched(remote, leases))
            if crowded := number % 2:
                bursts.append(_fill(remote, scale))
            clients = [
                stack.enter_context(Stopline(remote.url, remote.token)) for _ in range(halt.CLIENTS)
            ]
            stack.enter_context(harness.steady_load(remote, halt.EVENTS_PER_SECOND))
            for trial in range(math.ceil(25 * scale)):
                sent, stopped = halt.halt_once(f"trial-{trial}", remote, clients, chance.random())
                seconds[crowded].append(stopped - sent)
                halt.archive(remote, f"trial-{trial}")
    (empty, empty_p95), (ours, ours_p95) = (np.quantile(s, [0.5, 0.95]) * 1e3 for s in seconds)
    yield Result(
        f"Violation → the last of {halt.CLIENTS} clients, with {round(_EXPERIMENTS * scale)} live "
        f"experiments and {round(sum(_FAILURES.values()) * scale):,} standing failures, "
        f"median of {len(seconds[1])}",
        f"{ours:,.0f} ms (p95 {ours_p95:,.0f})",
        f"{empty:,.0f} ms (p95 {empty_p95:,.0f}), an empty server",
        *(f"{ours / empty:.2f}×", "1.5× or less", ours <= 1.5 * empty),
    )
    yield Result(
        "The shortest lease meanwhile, also while those failures came",
        *(f"{min(leases):.0f} s", "", "", "never 0", min(leases) > 0),
    )
    yield Result(
        f"A post of {round(_FAILURES['halted'] * scale):,} leaks → the canary stops",
        f"{max(bursts):.1f} s after the reply",
    )


def _fill(remote: Remote, scale: float) -> float:
    """Gives the seconds from storing the largest burst of leaks to its halt."""

    def start(name: str) -> None:
        remote.request("POST", "/v1/experiments", plan_text(id=name).encode())

    def leak(name: str | None, when: float) -> None:
        fields = {"time": when, "experiment": name, "context": ["secret"]}
        numbers = range(round(_FAILURES[name] * scale))
        leaks = (request(f"{name}-{n}", f"u{n}", name and "candidate", **fields) for n in numbers)
        harness.post(remote, body(leaks))

    harness.post(remote, body([access("secret", False, time=time.time() - 7_200)]))
    for number in range(round(_EXPERIMENTS * scale)):
        start(name := f"live-{number}")
        harness.post(remote, body(traffic(100, time.time(), prefix=name, experiment=name)))
    for name in ("archived", "halted"):
        start(name)
        leak(name, time.time())
        stored, route = time.monotonic(), experiment_path(name, "/assignment?user=u")
        eventually(lambda route=route: not remote.get(route)["enrolled"])
        seconds = time.monotonic() - stored
    leak(None, time.time() - 3_600)
    halt.archive(remote, "archived")
    standing = sum(_FAILURES[name] for name in ("halted", None)) * scale

    def paging() -> float:
        time.sleep(1)
        counted = (
            line for line in scrape(remote) if line.startswith("stopline_critical_failures{")
        )
        return sum(float(line.split()[-1]) for line in counted)

    eventually(lambda: paging() == round(standing))  # those outside any experiment settle first
    return seconds


def scrape(remote: Remote) -> list[str]:
    return remote.request("GET", "/metrics")[1].decode().splitlines()


@contextmanager
def watched(remote: Remote, leases: list[float]) -> Iterator[None]:
    """Notes the lease four times a second, and scrapes as Prometheus would."""
    stop = threading.Event()

    def lease() -> None:
        version = ""
        while not stop.wait(0.25):
            reply = remote.get(f"/v1/config?have={version}")
            version = reply["version"]
            leases.append(reply["lease_seconds"])

    def scraping() -> None:
        while not stop.wait(_SCRAPE_SECONDS):
            scrape(remote)

    threads = [threading.Thread(target=work) for work in (lease, scraping)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
