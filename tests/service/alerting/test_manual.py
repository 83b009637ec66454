"""The commands and examples of docs/runbook.md do what they say."""

import json
import subprocess
import time
from dataclasses import fields
from pathlib import Path

import pytest

from stopline.dashboards.alerts.notices import Evidence, Notice
from tests.support.alerting import violation
from tests.support.events import body, plan_text
from tests.support.manual import blocks, run_line

PAGE = "docs/runbook.md"


def follow(live, *sections):
    """Runs each line of the sections' shell blocks, and gives all that they printed."""
    said = ""
    scripts = (block for name in sections for block in blocks(f"{PAGE}#{name}", "sh"))
    for line in "".join(scripts).splitlines():
        code, output = run_line(line, live.url, live.token)
        assert code == (3 if line.startswith("stopline status") else 0), (line, output)
        said += output
    return said


@pytest.mark.slow
def test_the_runbooks_commands(live, program):
    program("curl")
    plan = plan_text(id="reranker-v2", baseline_failures="alert")
    live.http.post("/v1/experiments", content=plan).raise_for_status()
    events = [
        violation("on the baseline", None, time=time.time(), arms={"reranker-v2": "control"}),
        violation("before the start", None, time=time.time() - 3_600, user="ana"),
    ]
    live.http.post("/v1/events", content=body(events)).raise_for_status()
    said = follow(live, "if-you-have-been-paged", "stop-a-canary", "alerts")
    assert (said.count("OPEN  NOT CONTAINED"), said.count("Acknowledged 1 page")) == (2, 2)
    log = live.http.get("/v1/experiments/reranker-v2").json()["log"]
    assert [entry["action"] for entry in log] == [
        *("start", "acknowledge", "pause", "resume", "halt", "halt", "archive")
    ]
    assert "document withdrawn from the index" in said.rpartition("Acknowledged 1 page")[2]


@pytest.mark.slow
def test_the_set_up_of_prometheus_and_grafana(live, program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(live, "set-up-prometheus", "set-up-grafana")
    Path("prometheus.yml").write_text(*blocks(PAGE, "yaml"))
    subprocess.run([program("promtool"), "check", "config", "prometheus.yml"], check=True)
    assert "prometheus-uid" in Path("grafana/provisioning/alerting/stopline.yml").read_text()

    viewer = {"Authorization": f"Bearer {Path('stopline-token').read_text().strip()}"}
    assert "stopline_info" in live.http.get("/metrics", headers=viewer).text
    answer = {"experiment": None, "reason": "a viewer may not"}
    assert live.http.post("/v1/pages/ack", json=answer, headers=viewer).status_code == 403


def test_the_webhooks_example_has_the_real_fields():
    example = json.loads(*blocks(PAGE, "json"))
    assert list(example) == [field.name for field in fields(Notice)]
    assert list(example["evidence"][0]) == [field.name for field in fields(Evidence)]
