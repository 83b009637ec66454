"""`analyze` on a simulated table of 8 columns, as CSV and as Parquet, beside a polars script."""

import json
import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.speed.parts.commands import check_same_answers, run
from benchmarks.speed.result import Result
from tests.support.services import STOPLINE

PLAN_TEXT = """
id = "speed"
baseline = "control"
assignment = "external"
ramp = [50]
strata = ["easy", "medium", "hard"]

[arms.control]
[arms.candidate]

[[metric]]
name = "task_success"
margin = 0.05

[[metric]]
name = "latency.total"
quantile = 0.95
margin = 0.20
"""
FORMATS = {"CSV": "table.csv", "Parquet": "table.parquet"}
_ROWS_PER_USER = 5


def million(directory: Path, scale: float) -> Iterator[Result]:
    return _compare(directory, int(1_000_000 * scale), runs=3)


def ten_million(directory: Path, scale: float) -> Iterator[Result]:
    return _compare(directory, int(10_000_000 * scale), runs=1)


def _compare(directory: Path, rows: int, runs: int) -> Iterator[Result]:
    (plan := directory / "plan.toml").write_text(PLAN_TEXT)
    # In another process, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(write_tables, directory, rows).result()
    script = Path(__file__).parents[1] / "baselines/polars_script.py"
    for name, file in FORMATS.items():
        path = directory / file
        pairs = [
            (run(STOPLINE, "analyze", plan, path, "--json"), run(sys.executable, script, path))
            for _ in range(runs)
        ]
        ours, theirs = (sorted(each)[runs // 2] for each in zip(*pairs, strict=True))
        check_same_answers(json.loads(ours.output), json.loads(theirs.output))
        time, memory = ours.seconds / theirs.seconds, ours.gigabytes / theirs.gigabytes
        yield Result(
            f"`analyze` on {rows:,} rows of {name}",
            f"{ours.seconds:.1f} s ({ours.cpu_seconds:.1f} s of CPU)",
            f"{theirs.seconds:.1f} s ({theirs.cpu_seconds:.1f} s), polars and statsmodels",
            *(f"{time:.2f}×", "1× or less", time <= 1),
        )
        yield Result(
            "Its peak memory",
            *(f"{ours.gigabytes:.2f} GB", f"{theirs.gigabytes:.2f} GB"),
            *(f"{memory:.2f}×", "1× or less", memory <= 1),
        )


def write_tables(directory: Path, rows: int) -> None:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    users = random.integers(rows // _ROWS_PER_USER, size=rows)
    is_candidate = random.random(rows // _ROWS_PER_USER) < 0.5
    milliseconds = 1_772_442_000_000 + np.sort(random.integers(14 * 86_400_000, size=rows))

    def ids(prefix: str, numbers: np.ndarray, digits: int) -> pl.Series:
        return prefix + pl.Series(numbers).cast(pl.String).str.zfill(digits)

    def labels(**shares: float) -> pl.Series:
        return pl.Series(list(shares))[random.choice(len(shares), rows, p=list(shares.values()))]

    table = pl.DataFrame(
        {
            "request_id": ids("req-", np.arange(rows), 12),
            "user": ids("user-", users, 7),
            "arm": pl.Series(["control", "candidate"])[is_candidate[users].astype(int)],
            "time": pl.from_epoch(pl.Series(milliseconds), "ms").dt.replace_time_zone("UTC"),
            "status": labels(answered=0.97, abstained=0.02, error=0.01),
            "difficulty": labels(easy=0.5, medium=0.3, hard=0.2),
            "latency_ms": random.lognormal(7.3, 0.4, rows).round(1),
            "reask": (random.random(rows) < 0.2).astype(np.int8),
        }
    )
    table.write_csv(directory / FORMATS["CSV"], datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")
    table.write_parquet(directory / FORMATS["Parquet"])
