"""Memory over ten minutes of steady ingest, looks and scrapes. It reads Linux's /proc."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.speed import harness
from benchmarks.speed.result import Result

_EVENTS_PER_SECOND = 5_000
_SAMPLES = 120


def run(directory: Path, scale: float) -> Iterator[Result]:
    seconds, samples = 600 * scale, []
    with (
        harness.running(directory) as (server, remote),
        harness.steady_load(remote, _EVENTS_PER_SECOND),
    ):
        for _ in range(_SAMPLES):
            time.sleep(seconds / _SAMPLES)
            remote.request("GET", "/metrics")
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            samples.append({k: int(v) / 1024 for k, v in re.findall(r"Rss(\w+):\s*(\d+)", status)})
    fifth = _SAMPLES // 5  # the first is the warm-up
    for kind, name in (("Anon", "heap"), ("File", "mapped files, which the kernel can reclaim")):
        early, late = (
            median(sample[kind] for sample in part)
            for part in (samples[fifth : 2 * fifth], samples[-fifth:])
        )
        yield Result(
            f"{seconds / 60:g} minutes at {_EVENTS_PER_SECOND:,} events/s, {name}",
            f"{late:,.0f} MB in the last fifth",
            f"{early:,.0f} MB in the second",
            f"{late / early:.2f}×",
            *(("flat, within 10%", late <= 1.1 * early) if kind == "Anon" else ()),
        )
