"""A restart and a live report, each beside the first release on the same events."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import harness, workload
from benchmarks.speed.parts.looks import Growing
from benchmarks.speed.result import Result
from stopline.collector.store.client import Store
from stopline.collector.store.migrate import migrate
from stopline.service.remote.api import Remote
from tests.support.services import TOKEN, ServiceProcess, environment, eventually

COMMIT = "bcf6ca4"

_STORE = "stopline-data/clickhouse"
_PATIENCE_SECONDS = 1_800
_TARGET = 0.2
_MOST_REPORTED = 2_000_000  # events; the release takes minutes for a report on more
# It would refuse the later migrations, which only add columns, and take any finding for a failure.
_UNKNOWN_THEN = {"migrations": "number > 1", "findings": "NOT startsWith(rule, 'critical.')"}


class _Cost(NamedTuple):
    seconds: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU)"


class _Costs(NamedTuple):
    first_start: _Cost
    restart: _Cost
    whole_restart: _Cost
    """From the start of the process, so that no work can hide before it is ready."""
    report: _Cost | None


def run(directory: Path, scale: float) -> Iterator[Result]:
    code = check_out(directory / COMMIT)
    for millions in (1, 2, 10):
        events, place = int(millions * 1_000_000 * scale), directory / "ours"
        with closing(Store.embedded(place / _STORE)) as store:
            migrate(store)
            growing = Growing(store, events)
            with closing(growing.service):
                growing.fill(events)
        yield from compare(place, code, events)
        shutil.rmtree(place)


def check_out(directory: Path) -> str:
    """Gives the path under which Python imports that commit in place of this one."""
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parents[3])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory / "stopline", filter="data")
    # The `stopline` script imports `cli.main`, and there `cli` was a single module.
    (cli := directory / "stopline/service/cli").mkdir()
    cli.with_suffix(".py").rename(cli / "main.py")
    path = os.pathsep.join(map(str, (directory, directory / "stopline/client")))
    where = "import stopline.collector as it; print(it.__file__)"
    found = subprocess.check_output([sys.executable, "-c", where], env=environment(PYTHONPATH=path))
    if not Path(found.decode()).is_relative_to(directory):
        raise RuntimeError(f"{COMMIT} is not what Python imports; it has {found.decode()}")
    return path


def compare(place: Path, code: str, events: int) -> Iterator[Result]:
    copy = shutil.copytree(place / _STORE, place / COMMIT / _STORE, symlinks=True)
    with closing(Store.embedded(copy)) as store:
        for table, later in _UNKNOWN_THEN.items():
            store.execute(f"ALTER TABLE {table} DELETE WHERE {later} SETTINGS mutations_sync = 1")
    theirs = _measure(ServiceProcess(place / COMMIT, PYTHONPATH=code), events, saves=False)
    ours = _measure(ServiceProcess(place), events, saves=True)
    first_verdict = f"From ready to the first verdict after a kill, {events:,} stored"
    yield _beside(first_verdict, ours.restart, theirs.restart, _TARGET)
    yield _beside(
        "The same from the start of the process", ours.whole_restart, theirs.whole_restart
    )
    yield _beside("From ready, with no saved facts", ours.first_start, theirs.restart)
    if ours.report and theirs.report:
        what = f"A live report on {events // 2:,} requests"
        yield _beside(what, ours.report, theirs.report, _TARGET)


def _measure(server: ServiceProcess, events: int, *, saves: bool) -> _Costs:
    """The kill comes just after a batch that no saved copy has."""
    with _started(server, events) as (remote, first_start):
        if saves:
            eventually(lambda: any(server.directory.glob("stopline-data/facts/*.facts")))
        harness.post(remote, next(workload.batches(workload.BATCH_EVENTS, time.time(), 1, events)))
    began = time.perf_counter()
    with _started(server, events + workload.BATCH_EVENTS) as (_, restart):
        whole = _Cost(time.perf_counter() - began, harness.cpu_seconds(server))

        def report() -> None:
            path = "/v1/experiments/speed/report"
            server.http.get(path, timeout=_PATIENCE_SECONDS).raise_for_status()

        reported = _cost(server, report) if events <= _MOST_REPORTED else None
        return _Costs(first_start, restart, whole, reported)


@contextmanager
def _started(server: ServiceProcess, events: int) -> Iterator[tuple[Remote, _Cost]]:
    """With what it took from ready to a verdict on all the events."""
    try:
        remote = Remote(server.start().url, TOKEN)

        def has_verdict() -> bool:
            arms = remote.get("/v1/experiments/speed/verdict")["arms"].values()
            return sum(arm["requests"] for arm in arms) == events // 2

        yield remote, _cost(server, lambda: eventually(has_verdict, _PATIENCE_SECONDS))
    finally:
        server.kill()


def _cost(server: ServiceProcess, work: Callable[[], object]) -> _Cost:
    def now() -> _Cost:
        return _Cost(time.perf_counter(), harness.cpu_seconds(server))

    before = now()
    work()
    return _Cost(*(end - start for start, end in zip(before, now(), strict=True)))


def _beside(what: str, ours: _Cost, theirs: _Cost, target: float | None = None) -> Result:
    ratio, of_cpu = (one / other for one, other in zip(ours, theirs, strict=True))
    return Result(
        *(what, str(ours), f"{theirs}, commit {COMMIT}", f"{ratio:.2f}× ({of_cpu:.2f}×)"),
        f"{target}× or less" if target else "",
        ratio <= target if target else None,
    )
