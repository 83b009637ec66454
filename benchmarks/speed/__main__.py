"""Measures each line of docs/performance.md beside its baseline: `python -m benchmarks.speed`."""

import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from typing import Annotated

import typer

from benchmarks.speed.result import HEADER
from benchmarks.speed.runner import PARTS, measure


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None,
    scale: Annotated[float, typer.Option(min=0.01, max=1, help="A share of the full size.")] = 1,
) -> None:
    if unknown := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"{', '.join(unknown)}; choose from {', '.join(PARTS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(HEADER, flush=True)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does
    # A process for each part, so that none inherits another's engine or heap.
    context = multiprocessing.get_context("spawn")
    for part in parts or PARTS:
        with ProcessPoolExecutor(1, context) as pool:
            print(*pool.submit(measure, part, scale).result(), sep="\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
