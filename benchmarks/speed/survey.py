"""Every other command, timed from start to exit on a small store and on a large one."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import commands, harness, workload
from benchmarks.speed.result import Result
from tests.support.services import STOPLINE

_COMMANDS = (
    "list",
    "status speed",
    "log speed",
    "pages",
    "refused",
    "store status",
    "access user-0000001 kb/00001",
    "exposures speed",
    "failures speed",
    "failures speed --csv",
    "cases speed",
    "review speed --size 100 -o {out}.csv",
    "size --from speed --daily-requests 50000 {plan}",
    "report speed -o {out}.html",
    "export speed --out {out}",
    "backup {out}.tar",
    "erase --user user-0000001",
)


def run(directory: Path, scale: float) -> Iterator[Result]:
    sizes = 10_000, int(2_000_000 * scale)
    small, large = (_seconds(directory / str(events), events) for events in sizes)
    for command in _COMMANDS:
        yield Result(
            f"`stopline {command.partition(' {')[0].removesuffix(' -o').removesuffix(' --out')}`",
            f"{large[command]:.1f} s with {sizes[1]:,} events",
            f"{small[command]:.1f} s with {sizes[0]:,}",
        )


def _seconds(directory: Path, events: int) -> dict[str, float]:
    with harness.running(directory) as (_, remote):
        for body in workload.batches(events, time.time() - 3_600, 3_000):
            harness.post(remote, body)
        harness.check_counted(remote, events // 2)
        (plan := directory / "plan.toml").write_text(workload.PLAN_TEXT)
        server = {"STOPLINE_URL": remote.url, "STOPLINE_TOKEN": remote.token}
        found = {}
        for number, command in enumerate(_COMMANDS):
            words = (
                word.format(plan=plan, out=directory / str(number)) for word in command.split()
            )
            found[command] = commands.run(STOPLINE, *words, **server).seconds
        return found
