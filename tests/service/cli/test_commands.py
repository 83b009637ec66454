"""The installed command, against a real `stopline serve`."""

import gzip
import json
import stat
import subprocess
import sys
import time

import pytest

from tests.support.events import access, body, event, plan_text, request, traffic, user_in
from tests.support.services import eventually, run_stopline

pytestmark = pytest.mark.slow

USER = user_in(5_000, 5_100, "my-canary")


def test_from_init_to_a_halt_that_survives_a_kill(serve):
    server = serve(STOPLINE_TOKEN="")
    token = server.directory / "stopline-data/admin-token"
    assert stat.S_IMODE(token.stat().st_mode) == 0o600

    def arm():
        path = f"/v1/experiments/my-canary/assignment?user={USER}"
        headers = {"Authorization": f"Bearer {token.read_text().strip()}"}
        return server.http.get(path, headers=headers).json()["arm"]

    assert "No experiment yet" in server.cli("list").stdout
    assert server.cli("init").returncode == 0
    assert "plan.toml exists" in server.cli("init").stderr
    plan = server.directory / "plan.toml"
    plan.write_text(plan.read_text().replace('access_settle = "30s"', 'access_settle = "2s"'))
    assert "running step 1 of 3, at 10%" in server.cli("start", "plan.toml").stdout
    assert server.cli("status", "my-canary").returncode == 3
    assert 'did you mean "my-canary"?' in server.cli("halt", "mycanary", "--reason", "x").stderr
    assert "it is on step 1 of 3" in server.cli("promote", "my-canary", "--reason", "x").stderr
    server.cli("pause", "my-canary", "--reason", "a look first")
    assert arm() == "control"
    server.cli("resume", "my-canary", "--reason", "fine")
    assert arm() == "candidate"

    leak = request("r-[red]17", USER, time=time.time(), experiment="my-canary", context=["doc"])
    events = body([access("doc", False), b"{oops", leak, request("r", experiment="my-canry")])
    (server.directory / "events.jsonl.gz").write_bytes(gzip.compress(events))
    sent = server.cli("send", "events.jsonl.gz")
    assert (sent.returncode, sent.stdout) == (1, "events.jsonl.gz: 3 events accepted\n")
    assert sent.stderr.startswith("events.jsonl.gz:2: not valid JSON")
    assert sent.stderr.count("has been started") == 1
    assert 'no experiment "my-canry" has been started' in sent.stderr
    eventually(lambda: arm() == "control")
    eventually(lambda: "critical.permission" in server.cli("log", "my-canary").stdout)

    server.kill()
    assert "cannot reach Stopline" in server.cli("list").stderr
    server.start()
    assert arm() == "control"
    status = server.cli("status", "my-canary")
    assert (status.returncode, status.stdout.split()[:2]) == (4, ["HALT", "my-canary"])
    assert 'critical.permission  request "r-[red]17" in candidate' in status.stdout
    log = json.loads(server.cli("log", "my-canary", "--json").stdout)
    assert [entry["action"] for entry in log] == ["start", "pause", "resume", "pause", "halt"]
    assert "halted" in server.cli("list").stdout


def test_analyze_shows_the_decision_then_why_then_the_figures(tmp_path):
    (tmp_path / "plan.toml").write_text(plan_text())
    events = [*traffic(1_000, success=(0.6, 0.9)), event("reask", "none", "2026-01-02T00:00:00Z")]
    (tmp_path / "events.jsonl").write_bytes(body([*events, request("r", status="ok")]))
    done = run_stopline("analyze", "plan.toml", "events.jsonl", cwd=tmp_path)
    headline, why, *rest = done.stdout.split("\n\n")
    assert (done.returncode, headline.split()[0], why.split()[0]) == (0, "PROMOTE", "goals.met")
    assert "task_success" in rest[1]
    assert done.stderr.startswith(f'events.jsonl:{len(events) + 1}: status is "ok"; use one of')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["analyze", "absent.toml", "events.jsonl"], "absent.toml: No such file"),
        (["analyze", "plan.toml", "absent.csv"], "absent.csv"),
        (["analyze", "events.jsonl", "plan.toml"], "events.jsonl:1: "),
        (["analyze", "plan.toml", "."], "."),
    ],
)
def test_a_wrong_path_gets_one_line(tmp_path, arguments, message):
    (tmp_path / "plan.toml").write_text(plan_text())
    (tmp_path / "events.jsonl").write_bytes(body([request("r")]))
    done = run_stopline(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith(f"stopline: {message}")


def test_the_command_line_starts_and_words_a_halt_without_the_heavy_parts():
    reply = {"state": "halted", "decision": "halt", "routing": "external", "step": 1, "ramp": [10]}
    reply |= {"trial": False, "audience": {}}
    code = (
        "import sys; from stopline.service.cli import main, rollout; "
        f"print(rollout.standing({reply}), *sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert loaded.startswith("It is halted.")
    assert not {"numpy", "pydantic", "fastapi", "chdb", "kafka", "jinja2"} & set(loaded.split())


def test_printing_a_verdict_a_list_or_a_csv_needs_none_of_the_heavy_parts():
    printers = (f"terminal.{name}" for name in ("verdict", "experiments", "failures", "render"))
    modules = (f"stopline.dashboards.{name}" for name in (*printers, "spreadsheets"))
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "rich" in loaded.split()
    assert not {"numpy", "matplotlib", "chdb", "jinja2"} & set(loaded.split())


def test_the_service_is_ready_before_it_loads_what_only_a_look_or_a_report_needs():
    modules = "stopline.service.web.server, stopline.service.offline.analyze"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "fastapi" in loaded.split()
    assert not {"statsmodels", "scipy.stats", "matplotlib"} & set(loaded.split())
