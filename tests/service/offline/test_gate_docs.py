"""Runs the examples of docs/gate.md, and those of the manual on diagnosis and metrics."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from stopline.analysis.diagnosis.stages import STAGES
from stopline.analysis.errors import UserError
from stopline.analysis.gate.cases import Case
from stopline.analysis.plan.metrics import EXAMPLE_NAMES
from stopline.service.demo.canaries import CANARIES, SEED
from stopline.service.demo.helpdesk import HelpDesk
from stopline.service.demo.replay import replay
from tests.support import manual
from tests.support.events import plan, watching
from tests.support.manual import blocks, shape
from tests.support.services import STOPLINE, TOKEN, environment, eventually


def follow(page, directory, compared_as=lambda text: " ".join(text.split()), **variables):
    """Runs each `$` line, which must exit as its comment says and print what follows it."""
    variables["PATH"] = f"{Path(STOPLINE).parent}{os.pathsep}{os.environ['PATH']}"
    for command, status, shown in manual.transcript(page):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=directory,
            env=environment(**variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout
        for line in shown:
            assert compared_as(line) in compared_as(done.stdout), command


@pytest.mark.slow
def test_gate_page(tmp_path):
    for name, text in zip(("baseline", "candidate"), blocks("docs/gate.md", "csv"), strict=True):
        (tmp_path / f"{name}.csv").write_text(text)
    follow("docs/gate.md", tmp_path)
    assert all((tmp_path / name).stat().st_size for name in ("gate.html", "gate.xml"))


def test_the_pages_run_of_events_passes_its_case(gate):
    cases, run = ([*map(json.loads, b.splitlines())] for b in blocks("docs/gate.md", "json"))
    assert gate(cases, run, run).changes["still_passes"] == 1


@pytest.mark.slow
def test_the_demo_and_the_loop_from_its_halt_to_the_next_canary(tmp_path):
    log = tmp_path / "demo.log"
    with log.open("w") as out:
        variables = environment(STOPLINE_TOKEN=TOKEN)
        command = [STOPLINE, "demo", "--keep"]
        demo = subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=out, stderr=out)

    def announced():
        assert demo.poll() is None, log.read_text()
        return re.search(r"STOPLINE_URL=(\S+)\s", log.read_text())

    try:
        url = eventually(announced, 600)[1]
        follow("docs/reports.md", tmp_path, shape, STOPLINE_URL=url, STOPLINE_TOKEN=TOKEN)
    finally:
        demo.terminate()
        demo.wait()
    assert demo.returncode == 0
    assert re.findall(r"^simulated-\S+ (\w+ \(.*)", log.read_text(), re.MULTILINE) == [
        "halted (critical.permission); users now get control",
        "halted (harm.task_success); users now get control",
        "promoted (goals.met); users now get candidate",
    ]
    assert re.search(r"(?s)Who saw what.*user-\d+ +hr/salary.*1 request, 1 user", log.read_text())
    assert re.search(r"was shared: paused\n.*running again", log.read_text())
    reports = re.findall(r"stopline-demo/\S+", log.read_text())
    assert ["Simulated data" in (tmp_path / name).read_text() for name in reports] == [True] * 3
    verdict = json.loads((tmp_path / "gate.json").read_text())
    assert (verdict["decision"], verdict["changes"]["broke"]) == ("advance", 0)


def test_a_replayed_request_goes_as_it_went_live():
    desk, canary = HelpDesk(SEED), CANARIES[1]
    served = [desk.ask("user", canary.pipeline, 0)[0] for _ in range(200)]
    run = replay([Case(id=request["request_id"]) for request in served], canary.id)
    fields = ("request_id", "status", "retrieved", "context", "cited", "latency_ms")
    assert [list(map(event.get, fields)) for event in run if event["type"] == "request"] == [
        list(map(request.get, fields)) for request in served
    ]
    with pytest.raises(UserError, match="not from the demo"):
        list(replay([Case(id="mine")], "baseline"))


def test_references_name_every_metric_and_stage():
    page = manual.page("docs/plan.md#metrics")
    assert [name for name in EXAMPLE_NAMES if f"`{name.replace('@5', '@k')}`" not in page] == []
    tables = "".join(blocks("docs/plan.md#metrics", "toml"))
    assert plan(watching() + tables).define("composite.quality")
    page = manual.page("docs/reports.md")
    assert [stage for stage in STAGES if f"| `{stage}` |" not in page] == []
