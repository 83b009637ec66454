"""The tutorial leads from a new server through a trial, a ramp and a leak to a promotion."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stopline.service.cli.main import app
from tests.support.manual import ROOT, blocks, page, shape, transcript
from tests.support.services import environment

PAGE = "docs/tutorial.md"


def run(line, url):
    """The exit code and the output. `stopline` runs in this process, which saves its imports."""
    if not line.startswith("stopline "):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
        variables = environment(STOPLINE_URL=url, PATH=path)
        done = subprocess.run(line, shell=True, env=variables, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr
    command, _, file = line.partition(" > ")
    variables = {"STOPLINE_URL": url, "STOPLINE_TOKEN": None, "STOPLINE_DATA": None}
    arguments = shlex.split(command, comments=True)[1:]
    done = CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False)
    if file:
        Path(file).write_text(done.stdout)
    return done.exit_code, done.output


def test_the_plan_shown_is_the_one_that_runs():
    assert blocks(PAGE, "toml") == [page("examples/tutorial/plan.toml")]


@pytest.mark.slow
def test_each_command_does_what_the_page_shows(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial"))
    server, said = serve(name="tutorial", STOPLINE_TOKEN=""), {}
    for command, status, shown in transcript(PAGE):
        code, said[command] = run(command, server.url)
        assert code == status, said[command]
        for line in shown:
            assert shape(line) in shape(said[command]), command
    assert "Ship" in Path("report.html").read_text()

    ((command, _, shown),) = transcript("README.md")
    assert [line for line in shown if shape(line) not in shape(said[command])] == []

    Path("plan.toml").unlink()
    assert [run(f"stopline {each}", server.url)[0] for each in ("init", "start plan.toml")] == [
        0,
        0,
    ]
