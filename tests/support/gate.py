"""Short ways to write the gate's files, and the gate without its process."""

from contextlib import contextmanager

import pytest

from stopline.analysis.gate.model import Criteria
from stopline.service.offline.gate import run_gate
from tests.support.events import body
from tests.support.stores import discard


def result(case_id, status="answered", **fields):
    return {"type": "request", "request_id": case_id, "status": status} | fields


def scored(case_id, value, name="correct", **fields):
    return {"type": "score", "request_id": case_id, "name": name, "value": value} | fields


def write_files(directory, cases, baseline, candidate):
    paths = [directory / f"{name}.jsonl" for name in ("cases", "baseline", "candidate")]
    for path, lines in zip(paths, (cases, baseline, candidate), strict=True):
        path.write_bytes(body(lines))
    return paths


@contextmanager
def emptied(new_store):
    store = new_store()
    try:
        yield store
    finally:
        discard(store)


@pytest.fixture(scope="session")
def gate(new_store, tmp_path_factory):
    def run(cases, baseline, candidate, **criteria):
        first, *runs = write_files(tmp_path_factory.mktemp("gate"), cases, baseline, candidate)
        return run_gate(first, tuple(runs), Criteria(**criteria), lambda: emptied(new_store))

    return run
