"""From a violation to the last client's baseline, beside the same signal through Prometheus."""

import logging
import math
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.speed import harness
from benchmarks.speed.result import Result
from stopline.service.remote.api import Remote, experiment_path
from stopline_client import Stopline
from tests.support.events import body, event, plan_text, user_in
from tests.support.prometheus import Alertmanager, Prometheus, Receiver
from tests.support.services import eventually

CLIENTS = 50
_SERVERS = 6
EVENTS_PER_SECOND = 10_000
_USER = user_in(5_000, 10_000)


def run(directory: Path, scale: float) -> Iterator[Result]:
    logging.getLogger("stopline_client").setLevel(logging.ERROR)  # each trial is new to a client
    chance, trials = random.Random(0), []
    for server in range(_SERVERS):
        trials += _trials(directory / str(server), math.ceil(20 * scale), chance)
    (ours_p50, paged_p50), (ours, paged) = np.quantile(trials, [0.5, 0.99], axis=0) * 1e3
    yield Result(
        f"Violation sent → the last of {CLIENTS} clients stops, p99 of {len(trials)}",
        f"{ours:,.0f} ms (median {ours_p50:,.0f})",
        f"{paged:,.0f} ms (median {paged_p50:,.0f}), Prometheus and Alertmanager",
        f"{paged / ours:.1f}× sooner",
        *("10× sooner, and 250 ms", paged / ours >= 10 and ours <= 250),
    )


def _trials(directory: Path, trials: int, chance: random.Random) -> list[tuple[float, float]]:
    with ExitStack() as stack:
        _, remote = stack.enter_context(harness.running(directory / "serve"))
        receiver = stack.enter_context(Receiver())
        alertmanager = stack.enter_context(
            Alertmanager(directory / "alertmanager", receiver.url, group_interval="1s")
        )
        stack.enter_context(
            Prometheus(directory / "prometheus", [remote.url], remote.token, alertmanager)
        )
        clients = [stack.enter_context(Stopline(remote.url, remote.token)) for _ in range(CLIENTS)]
        stack.enter_context(harness.steady_load(remote, EVENTS_PER_SECOND))
        _trial("warm-up", remote, clients, receiver, 0)  # Prometheus takes seconds to find targets
        return [
            _trial(f"trial-{number:03}", remote, clients, receiver, chance.random())
            for number in range(trials)
        ]


def _trial(
    experiment: str, remote: Remote, clients: Sequence[Stopline], receiver: Receiver, phase: float
) -> tuple[float, float]:
    """Seconds until the last client stops, and until the page arrives."""

    def paged_at() -> float | None:
        firing = (call for call in list(receiver.calls) if "[FIRING]" in str(call.body))
        return next((call.time for call in firing if experiment in str(call.body)), None)

    sent, stopped = halt_once(experiment, remote, clients, phase)
    paged = eventually(paged_at)
    archive(remote, experiment)
    return stopped - sent, paged - sent


def halt_once(
    experiment: str, remote: Remote, clients: Sequence[Stopline], phase: float
) -> tuple[float, float]:
    """When a new experiment's violation was sent, and when the last client stopped."""

    def serves_candidate(client: Stopline) -> bool:
        return client.assign(experiment, _USER).arm == "candidate"

    remote.request("POST", "/v1/experiments", plan_text(id=experiment, salt="exp").encode())
    eventually(lambda: all(map(serves_candidate, clients)))
    time.sleep(phase)  # anywhere in the cycle of scrapes and batches
    sent = time.time()
    violation = event("violation", time=sent, kind="permission", arms={experiment: "candidate"})
    with ThreadPoolExecutor(1) as sender:  # the reply comes later than the halt
        reply = sender.submit(harness.post, remote, body([violation]))
        for client in clients:
            while serves_candidate(client) and not (reply.done() and reply.exception()):
                time.sleep(0.001)
        stopped = time.time()
    reply.result()
    return sent, stopped


def archive(remote: Remote, experiment: str) -> None:
    remote.post(experiment_path(experiment, "/archive"), {"reason": "the trial is over"})
