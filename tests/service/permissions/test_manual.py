"""The page on permissions leads from its export to a pass that means it."""

import json
from typing import get_args

import pytest

from stopline.analysis.critical.blind_spots import Gap
from stopline.analysis.permissions.level import Doubt
from tests.support.events import plan_text
from tests.support.manual import blocks, page, run_line

PAGE = "docs/permissions.md"


def test_it_explains_every_gap_and_cause():
    assert [
        name for name in (*get_args(Gap), *get_args(Doubt)) if f"`{name}`" not in page(PAGE)
    ] == []


@pytest.mark.slow
def test_the_steps_end_in_a_pass_and_the_same_request_by_an_outsider_halts(
    live, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    export, request = blocks(PAGE, "json")
    (tmp_path / "export.json").write_text(export)
    (tmp_path / "convert.py").write_text(*blocks(PAGE, "python"))
    convert, send, *questions = blocks(PAGE, "sh")[0].splitlines()
    assert [run_line(line, live.url, live.token)[0] for line in (convert, send)] == [0, 0]
    asked = (run_line(f"{line} --json", live.url, live.token)[1] for line in questions)
    assert [json.loads(reply)["answer"] for reply in asked] == ["allowed", "denied"]

    plan = plan_text(id="reranker-v2", permissions="access", assignment="external")
    live.service.commands.start(plan, "sam")

    def after(line):
        live.http.post("/v1/events", content=line).raise_for_status()
        verdict = live.service.monitor.look("reranker-v2")
        return verdict.state, verdict.critical[1].status, verdict.critical[1].checked

    assert after(request) == ("running", "passed", 1)
    assert after(request.replace("kim", "lee").replace("r-1", "r-2")) == ("halted", "failed", 2)
