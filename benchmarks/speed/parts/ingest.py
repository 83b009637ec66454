"""Durable HTTP ingest, with critical rules and looks running, beside the engine alone."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from benchmarks.speed import harness, kafka, workload
from benchmarks.speed.result import Result
from stopline.collector.store.client import Store
from stopline.collector.store.migrate import migrate
from stopline.service.remote.api import Remote

_SENDERS = 4
_CONNECTIONS = 64
_lines = msgspec.json.Decoder().decode_lines


def batches(directory: Path, scale: float) -> Iterator[Result]:
    events = int(2_000_000 * scale)
    bodies = list(workload.batches(events, time.time() - 3_600, 3_000))
    with harness.running(directory / "serve") as (_, remote), ThreadPoolExecutor(_SENDERS) as pool:
        began = time.perf_counter()
        list(pool.map(partial(harness.post, remote), bodies))
        ours = events / (time.perf_counter() - began)
        harness.check_counted(remote, events // 2)
    raw = events / _raw_seconds(directory / "raw", bodies, threads=1)
    yield Result(
        "HTTP ingest, 5,000-event batches",
        f"{ours:,.0f} events/s",
        f"{raw:,.0f}/s, the engine inserting the same bytes",
        *(f"{ours / raw:.2f}×", "0.5× or more", ours / raw >= 0.5),
    )


def junk(directory: Path, scale: float) -> Iterator[Result]:
    """By the server's processor time, until a look has covered the lines."""
    lines = int(100_000 * scale)
    good = list(workload.batches(lines, time.time() - 3_600, 3_000))
    warming = list(workload.batches(lines // 2, time.time() - 3_700, 100, lines))
    log = b"2026-03-02 09:00:00 INFO worker-3 handled GET /kb/%d in 41 ms\n"
    foreign = b'{"type":"page_view","at":1772442000,"path":"/kb/%d","visitor":"v-7"}\n'
    batches = [range(n, n + workload.BATCH_EVENTS) for n in range(0, lines, workload.BATCH_EVENTS)]
    kinds = {
        "good events": good,
        "a log's text": [b"".join(log % n for n in batch) for batch in batches],
        "another system's JSON": [b"".join(foreign % n for n in batch) for batch in batches],
        "events cut short": [re.sub(rb".{30}\n", b"\n", body) for body in good],
    }
    microseconds = {}
    for number, (kind, bodies) in enumerate(kinds.items()):
        with harness.running(directory / str(number)) as (server, remote):
            for body in warming:  # the first events pay for imports and for each new document
                harness.post(remote, body)
            remote.get(harness.FRESH_VERDICT)
            began = harness.cpu_seconds(server)
            for body in bodies:
                remote.request("POST", "/v1/events", body, allow=(422,))
            remote.get(harness.FRESH_VERDICT)
            microseconds[kind] = (harness.cpu_seconds(server) - began) / lines * 1e6
    usual = microseconds.pop("good events")
    for kind, ours in microseconds.items():
        yield Result(
            f"Refusing {kind}",
            f"{ours:.0f} µs a line",
            f"{usual:.0f} µs for a good event",
            *(f"{ours / usual:.1f}×", "2× or less", ours <= 2 * usual),
        )


def from_kafka(directory: Path, scale: float) -> Iterator[Result]:
    bare, ours = kafka.measure(directory, int(kafka.EVENTS * scale))
    yield Result(
        "The same from a Kafka broker",
        f"{ours:,.0f} events/s",
        f"{bare:,.0f}/s, a kafka-python loop that only reads",
        *(f"{ours / bare:.2f}×", "0.5× or more", ours / bare >= 0.5),
    )


def singles(directory: Path, scale: float) -> Iterator[Result]:
    events = int(40_000 * scale)
    bodies = b"".join(workload.batches(events, time.time() - 60, 30)).splitlines(keepends=True)
    with harness.running(directory / "serve") as (_, remote):
        began = time.perf_counter()
        asyncio.run(_post_singly(remote, iter(bodies)))
        ours = events / (time.perf_counter() - began)
        harness.check_counted(remote, events // 2)
    few = bodies[: events // 40]
    # The engine gets its best chance: one insert at a time, or as many as there are connections.
    seconds = (_raw_seconds(directory / f"raw-{n}", few, threads=n) for n in (1, _CONNECTIONS))
    raw = len(few) / min(seconds)
    yield Result(
        "Single-event posts, 64 connections",
        f"{ours:,.0f} posts/s",
        f"{raw:,.0f}/s, one durable insert each",
        *(f"{ours / raw:.1f}×", "10× or more", ours / raw >= 10),
    )


def _raw_seconds(directory: Path, bodies: Sequence[bytes], threads: int) -> float:
    """Durably, into a table of only the columns that the events have."""
    with closing(Store.embedded(directory)) as store, ThreadPoolExecutor(threads) as pool:
        migrate(store)
        names = {name for body in bodies[:100] for row in _lines(body) for name in row}
        types = [row[:2] for row in store.rows("DESCRIBE events")]
        columns = ", ".join(f"{name} {type_}" for name, type_ in types if name in names)
        store.execute(
            f"CREATE TABLE bare ({columns}) ENGINE = MergeTree ORDER BY (type, time) "
            "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        )
        began = time.perf_counter()
        list(pool.map(partial(store.insert, "bare"), bodies))
        return time.perf_counter() - began


async def _post_singly(remote: Remote, bodies: Iterator[bytes]) -> None:
    """Written on bare sockets, since an HTTP library would take the cores from the service."""
    address = urlsplit(remote.url)
    head = (
        f"POST /v1/events HTTP/1.1\r\nHost: {address.netloc}\r\n"
        f"Authorization: Bearer {remote.token}\r\nContent-Length: %d\r\n\r\n"
    ).encode()

    async def connection() -> None:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        with closing(writer):
            for body in bodies:
                writer.write(head % len(body) + body)
                if not (reply := await reader.readuntil(b"}")).startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(reply.decode())

    await asyncio.gather(*(connection() for _ in range(_CONNECTIONS)))
