"""Commands from start to exit: `analyze` on a large file, and the quick ones."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.speed import harness, workload
from benchmarks.speed.result import Result
from tests.support.services import STOPLINE, environment


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float
    output: bytes


def analyze(directory: Path, scale: float) -> Iterator[Result]:
    events, path, plan = int(10_000_000 * scale), directory / "events.jsonl", directory / "plan"
    plan.write_text(workload.PLAN_TEXT)
    with path.open("wb") as file:
        file.write(workload.access_events(time.time() - 86_400))
        file.writelines(workload.batches(events, time.time() - 20_000, 10_000))
    ours = run(STOPLINE, "analyze", plan, path, "--json")
    script = Path(__file__).parents[1] / "baselines/pandas_script.py"
    for reader, name in (("chunks", "pandas' own reader"), ("arrow", "pandas with Arrow's reader")):
        theirs = run(sys.executable, script, reader, path)
        check_same_answers(json.loads(ours.output), json.loads(theirs.output))
        speed, memory = theirs.seconds / ours.seconds, ours.gigabytes / theirs.gigabytes
        yield Result(
            f"`analyze` on {events:,} events",
            f"{ours.seconds:.0f} s",
            f"{theirs.seconds:.0f} s, {name}",
            *(f"{speed:.2f}× as fast", "3× as fast", speed >= 3),
        )
        yield Result(
            "Its peak memory",
            f"{ours.gigabytes:.2f} GB",
            f"{theirs.gigabytes:.2f} GB, {name}",
            *(f"{memory:.2f}×", "a third, and under 2 GB", memory <= 1 / 3 and ours.gigabytes < 2),
        )


def quick(directory: Path, scale: float) -> Iterator[Result]:
    def seconds(*command: str, **variables: str) -> float:
        return median(run(*command, **variables).seconds for _ in range(math.ceil(21 * scale)))

    with harness.running(directory) as (_, remote):
        server = {"STOPLINE_URL": remote.url, "STOPLINE_TOKEN": remote.token}
        bare = seconds(sys.executable, "-c", "pass")
        for name, *rest in (["--help"], ["halt", "speed", "--reason", "benchmark"]):
            ours = seconds(STOPLINE, name, *rest, **server)
            yield Result(
                f"`stopline {name}`",
                f"{ours * 1e3:.0f} ms",
                f"{bare * 1e3:.0f} ms, `python -c pass`",
                *(f"+{ours - bare:.2f} s", "within 0.3 s", ours - bare <= 0.3),
            )


def run(*command: str | Path, **variables: str) -> Run:
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(**variables)) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise RuntimeError(f"{command} failed")
    seconds, cpu_seconds = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return Run(seconds, cpu_seconds, usage.ru_maxrss * 1024 / 1e9, output)


def check_same_answers(verdict: dict, answers: dict) -> None:
    overall = {row["metric"]: row for row in verdict["comparisons"] if row["stratum"] is None}
    for metric, (difference, std_error) in answers.items():
        row = overall[metric]["exceedance"] or overall[metric]
        same = math.isclose(row["difference"], difference, abs_tol=std_error / 100)
        if not (same and math.isclose(row["std_error"], std_error, rel_tol=0.02)):
            raise RuntimeError(f"{metric}: the script has {difference} ± {std_error}, not {row}")
