"""The manual's examples run, and its lists match the product."""

import json
import re

import pytest
import typer

from stopline.analysis.plan.model import Plan, Rule
from stopline.analysis.plan.parse import PlanError, parse_plan
from stopline.analysis.verdict import Verdict
from stopline.collector.events.schema import EVENT_TYPES
from stopline.collector.events.validate import admit
from stopline.service.cli.main import app
from tests.support.events import lines, plan_text, request, rules
from tests.support.manual import ROOT, blocks, page, sections

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTES = [ROOT / "CHANGELOG.md", ROOT / "client/README.md", ROOT / "deploy/README.md"]
NOTES += sorted([*ROOT.glob("benchmarks/*/README.md"), *ROOT.glob("examples/*/README.md")])
EXAMPLE_PLAN = blocks("docs/plan.md", "toml")[0]


def leads_somewhere(path, anchor):
    return path.exists() and (not anchor or anchor in sections(path.read_text()))


def events_in(block):
    return [json.loads(line) for line in block.splitlines()]


def unmentioned(names, name):
    return [word for word in names if f"`{word}`" not in page(name)]


@pytest.mark.parametrize("path", PAGES + NOTES, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_link_leads_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", path.read_text()):
        assert leads_somewhere(path.parent / target if target else path, anchor), (target, anchor)


def test_every_page_that_the_code_names_exists():
    named = {
        found
        for folder in ("analysis", "client", "collector", "dashboards", "deploy", "service")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".toml", ".html", ".yml", ".yaml", ".json")
        for found in re.findall(r"((?:docs|deploy)/\w+\.md)#?([\w-]*)", path.read_text())
    }
    assert ("docs/runbook.md", "stoplinedown") in named
    assert [(name, at) for name, at in named if not leads_somewhere(ROOT / name, at)] == []


def test_the_readme_leads_to_every_page():
    assert [path.name for path in PAGES[1:] if f"(docs/{path.name})" not in page("README.md")] == []


def test_the_manual_stays_short():
    manual = PAGES[1:]
    assert len(manual) <= 16
    assert sum(len(path.read_text().split()) for path in manual) <= 25_000


def test_the_references_leave_nothing_out():
    fields = [field for type_ in EVENT_TYPES.values() for field in type_.__struct_fields__]
    assert unmentioned([*Plan.model_fields, *Rule.model_fields], "docs/plan.md") == []
    elsewhere = unmentioned([*EVENT_TYPES, *fields], "docs/events.md")
    assert unmentioned(elsewhere, "docs/permissions.md#permission-events") == []
    assert unmentioned(Verdict.model_fields, "docs/api.md#the-verdict") == []
    assert unmentioned(typer.main.get_command(app).commands, "docs/api.md") == []


def test_the_example_events_halt_the_example_plan(judge):
    plan = parse_plan(EXAMPLE_PLAN)
    for block in blocks("docs/events.md", "json"):
        assert admit(lines(events_in(block)), {plan.id: plan}, 2e9, "docs").refusals == []
        verdict = judge(plan, events_in(block))
        assert (rules(verdict), verdict.reasons[0].requests) == (["critical.permission"], ["r-17"])


def test_the_messages_shown_are_the_real_ones():
    with pytest.raises(PlanError) as caught:
        parse_plan(EXAMPLE_PLAN.replace("task_success", "task_sucess", 1), "plan.toml")
    assert blocks("docs/plan.md", "text") == [f"{caught.value}\n"]
    (refusal,) = admit(lines([request("r", status="anwsered")]), {}, 2e9, "docs").refusals
    assert blocks("docs/events.md", "text") == [f"events.jsonl:7: {refusal.error}\n"]


def test_the_rollout_guides_audience_is_valid():
    plan = parse_plan(plan_text() + "".join(blocks("docs/rollout.md", "toml")))
    assert [plan.admits("u", None, {"department": name}) for name in ("IT", "hr")] == [True, False]
