"""The tutorial leads from a new server through a trial, a ramp and a leak to a promotion."""

import shutil
from pathlib import Path

import pytest

from stopline.service.defaults import HOST, PORT
from tests.support.manual import ROOT, blocks, page, run_line, shape, transcript

PAGE = "docs/tutorial.md"


def test_the_files_shown_are_the_ones_that_run():
    assert blocks(PAGE, "toml") == [page("examples/tutorial/plan.toml")]
    assert blocks(PAGE, "python")[0] in page("examples/tutorial/assistant.py")


def test_the_page_sets_the_address_that_the_run_below_supplies():
    assert f"export STOPLINE_URL=http://{HOST}:{PORT}\n" in blocks(PAGE, "sh")[1]


@pytest.mark.slow
def test_each_command_does_what_the_page_shows(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/tutorial", tmp_path / "tutorial"))
    server, said = serve(name="tutorial", STOPLINE_TOKEN=""), {}
    for command, status, shown in transcript(PAGE):
        code, said[command] = run_line(command, server.url)
        assert code == status, said[command]
        for line in shown:
            assert shape(line) in shape(said[command]), command
    assert "Ship" in Path("report.html").read_text()

    ((command, _, shown),) = transcript("README.md")
    assert [line for line in shown if shape(line) not in shape(said[command])] == []

    Path("plan.toml").unlink()
    for command in ("stopline init", "stopline start plan.toml"):
        assert run_line(command, server.url)[0] == 0
