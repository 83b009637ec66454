"""The benchmark's parts, each of which runs in a directory of its own."""

import tempfile
from pathlib import Path

from benchmarks.speed.parts import (
    commands,
    crowded,
    halt,
    ingest,
    looks,
    permissions,
    released,
    soak,
    survey,
    tables,
    traces,
)
from benchmarks.speed.result import Result

PARTS = {
    "batches": ingest.batches,
    "kafka": ingest.from_kafka,
    "traces": traces.run,
    "junk": ingest.junk,
    "singles": ingest.singles,
    "looks": looks.run,
    "released": released.run,
    "halt": halt.run,
    "crowded": crowded.run,
    "permissions": permissions.run,
    "analyze": commands.analyze,
    "tables": tables.million,
    "large-tables": tables.ten_million,
    "commands": commands.quick,
    "survey": survey.run,
    "soak": soak.run,
}


def measure(part: str, scale: float) -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="stopline-speed-") as directory:
        return list(PARTS[part](Path(directory), scale))
