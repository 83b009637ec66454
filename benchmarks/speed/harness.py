"""A real `stopline serve` with the benchmark's plan running, and steady traffic for it."""

import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed import workload
from stopline.service.remote.api import Remote
from tests.support.services import TOKEN, ServiceProcess

FRESH_VERDICT = "/v1/experiments/speed/verdict?fresh=true"


@contextmanager
def running(directory: Path, *options: str) -> Iterator[tuple[ServiceProcess, Remote]]:
    server = ServiceProcess(directory, *options).start()
    try:
        remote = Remote(server.url, TOKEN)
        remote.request("POST", "/v1/experiments", workload.PLAN_TEXT.encode())
        post(remote, workload.access_events(time.time() - 86_400))
        yield server, remote
    finally:
        server.kill()


def post(remote: Remote, body: bytes) -> None:
    remote.request("POST", "/v1/events", body)


def cpu_seconds(server: ServiceProcess) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def check_counted(remote: Remote, requests: int) -> None:
    """A rate means nothing unless every request reached the verdict."""
    verdict = remote.get(FRESH_VERDICT)
    counted = sum(arm["requests"] for arm in verdict["arms"].values())
    if counted != requests:
        raise RuntimeError(f"the verdict has {counted:,} of {requests:,} requests")


@contextmanager
def steady_load(remote: Remote, events_per_second: int) -> Iterator[None]:
    stop, failures = threading.Event(), []
    interval = workload.BATCH_EVENTS / events_per_second
    # Made in another process, so that it does not hold up what this one is timing.
    maker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    maker.submit(_batch, 0, interval).result()

    def send() -> None:
        began, sent = time.monotonic(), 0
        try:
            while not stop.wait(began + sent / events_per_second - time.monotonic()):
                post(remote, maker.submit(_batch, sent, interval).result())
                sent += workload.BATCH_EVENTS
            if sent < 0.95 * events_per_second * (time.monotonic() - began):
                raise RuntimeError("the load fell behind its rate")
        except Exception as error:
            failures.append(error)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()
        maker.shutdown()
    if failures:
        raise failures[0]


def _batch(first: int, seconds: float) -> bytes:
    return next(workload.batches(workload.BATCH_EVENTS, time.time() - seconds, seconds, first))
