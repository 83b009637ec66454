import hashlib
import re
from pathlib import Path

import msgspec
import pytest

from stopline.analysis.errors import UserError
from stopline.analysis.plan.parse import parse_plan
from stopline.collector.events.schema import DECODER
from tests.collector.files.reading import plan, read, read_column

BY_REQUEST = plan('unit = "request"')


def test_every_kind_of_column_lands_in_a_valid_event(tmp_path):
    row = {
        **{"request_id": "r", "user": "u", "org": "NA", "session": "s", "trace_id": "t"},
        **{"status": "timeout", "expected_status": "answered", "failed_stage": "llm"},
        **{"difficulty": "hard", "time": "2026-03-02T09:00:00Z"},
    }
    lists = dict.fromkeys(("groups", "retrieved", "context", "cited", "expected"), "a|b")
    other = {"arm": "control", "cost": "2", "latency.llm": "30", "versions.model": "1.10"}
    other |= {"Hit @ 5": "1", "composite.q": "3.5", "task_success": "", "violation": "Permission"}
    cells = row | lists | other
    reading = read(
        tmp_path, f"{','.join(cells)}\n{','.join(cells.values())}", plan("", "[composite.q]\nx = 1")
    )
    assert reading.values()[0] == row | {name: ["a", "b"] for name in lists} | {
        **{"type": "request", "arms": {"e": "control"}, "cost": 2, "latency_ms": {"llm": 30}},
        "versions": {"model": "1.10"},
        "outcomes": {"hit@5": 1, "composite.q": 3.5, "task_success": None},
    }
    request, violation = (DECODER.decode(line.json) for line in reading.lines)
    assert (violation.kind, violation.org, violation.time) == ("permission", "NA", request.time)
    assert "latency.total is the sum of latency.llm" in reading.notes
    assert 'cited was split into ids at each "|"' in reading.notes


def test_made_ids_name_the_row_and_differ_between_files(tmp_path):
    table = "arm\ncontrol\n\ncontrol\n"
    first = read(tmp_path, table, BY_REQUEST)
    digest = hashlib.sha256(table.encode()).hexdigest()[:8]
    assert first.values("request_id") == [f"t.csv@{digest}:2", f"t.csv@{digest}:4"]
    assert first.values("user") == first.values("request_id")
    assert first.values("outcomes") == [{}, {}]
    other = read(tmp_path, table + "candidate\n", BY_REQUEST)
    assert set(other.values("request_id")).isdisjoint(first.values("request_id"))


@pytest.mark.parametrize(
    ("columns", "cells", "status", "outcomes"),
    [
        ("status", " Timeout", "timeout", {}),
        ("failure", "yes", "error", {"failure": 1}),
        ("failure,abstained", "0,1", "abstained", {"failure": 0, "abstained": 1}),
        ("status,failure", "timeout,1", "timeout", {"failure": 1}),
        ("status,failure", ",1", "error", {"failure": 1}),
        ("status,failure", "timeout,", "timeout", {}),
        ("failure", "0", "answered", {"failure": 0}),
        ("failure", "", "answered", {"failure": None, "task_success": None}),
    ],
)
def test_status(tmp_path, columns, cells, status, outcomes):
    [event] = read(tmp_path, f"user,arm,{columns}\nu,control,{cells}\n").values()
    assert (event["status"], event["outcomes"]) == (status, outcomes)


@pytest.mark.parametrize(
    ("columns", "cells", "error"),
    [
        ("status", "", "status is empty"),
        ("status,failure", "answered,1", 'failure is "1"; the status "answered" says otherwise'),
        ("status,failure", "error,0", 'failure is "0"'),
        ("status,abstained", "answered,true", 'abstained is "true"'),
        ("failure,abstained", "1,1", 'abstained is "1"'),
        ("expected_status,abstained", "abstained,", "abstained is empty"),
    ],
)
def test_unknown_or_contradicted_status_is_refused(tmp_path, columns, cells, error):
    assert read(tmp_path, f"user,arm,{columns}\nu,control,{cells}\n").errors[2].startswith(error)


def test_violation_cells(tmp_path):
    none = ["", "0", "0.0", "FALSE", "no", "None", "NaN"]
    some = ["1", "TRUE", "2", "Duplicate ticket", "critical.permission", "pii"]
    kinds = list(filter(None, read_column(tmp_path, "violation", none + some).values("kind")))
    assert kinds == [*["unknown"] * 3, "duplicate_ticket", "permission", "pii"]


def test_violation_outlives_its_refused_row(tmp_path):
    reading = read(tmp_path, "request_id,user,arm,cost,violation\nr,u,Candidate,lots,permission\n")
    assert [line.number for line in reading.lines] == [2, 2]
    assert reading.events == [
        {"type": "violation", "kind": "permission", "time": 0}
        | {"request_id": "r", "user": "u", "arms": {"e": "candidate"}}
    ]


def test_row_with_no_arm_is_unstamped_and_counted(tmp_path):
    reading = read(tmp_path, "user,arm\nu1,\nu2,NULL\n")
    assert reading.values("arms") == [None, None]
    assert reading.notes == ["2 rows with no arm fed only the critical rules"]


def test_arms_match_in_any_case_unless_that_is_ambiguous(tmp_path):
    table = "user,arm\nu,NONE\nu,1.0\nu,Ab\nu,ab\n"
    reading = read(tmp_path, table, plan(arms=("none", "1", "Ab", "aB")))
    assert [event["arms"]["e"] for event in reading.events] == ["none", "1", "Ab"]
    assert "only in letter case" in reading.errors[5]


def test_unknown_strata_and_columns_show_in_the_notes(tmp_path):
    reading = read(tmp_path, "user,arm,difficulty,score_why\nu,control, HARD,x\nu,control,hrad,x\n")
    assert reading.values("difficulty") == ["hard", "hrad"]
    assert [note.partition(": ")[2] for note in reading.notes] == ['"score_why"', '"hrad"']


def test_a_row_cannot_pass_for_a_trace(tmp_path):
    assert read_column(tmp_path, "trace_spans", ["3"]).values("trace_spans") == [None]


def test_mapping_wins_and_one_column_may_feed_two_fields(tmp_path):
    columns = '[columns]\nuser = "id"\norg = "id"\n"latency.total" = "time"\n"score.r" = "reask"'
    table = "user,ID,arm,time,reask\nAnn,7,control,120,1\n"
    [event] = read(tmp_path, table, plan("", columns)).values()
    assert (event["user"], event["org"], event["time"]) == ("7", "7", 0)
    assert (event["latency_ms"], event["outcomes"]) == ({"total": 120}, {"score.r": 1, "reask": 1})


@pytest.mark.parametrize(
    ("header", "columns", "cause"),
    [
        ("user_id,arm", "", r':1: there is no user column .* user = "user_id"'),
        ("user,group", "", "there is no arm column"),
        ("user,arm,reask,Re-ask", "", 'columns 3 and 4, "reask" and "Re-ask", both give reask'),
        ("id,id,arm", 'user = "id"', "both give user"),
        ("user,arm", 'usr = "user"', 'no field or metric "usr"; did you mean "user"'),
        ("id,arm", 'id = "user"', 'write field = column, as "user" = "id"'),
        ("userid,arm", 'user = "usrid"', 'no such column; did you mean "userid"'),
        ("user,arm,violations", "", 'violation = "violations"'),
        ("user,arm,Latency (ns)", "", "milliseconds or seconds"),
        ("user,arm,latency_total_min", "", "milliseconds or seconds"),
        ("type,user,arm\nrequest,u,control\nreask,,", "", ':3: type is "reask"; .*JSON Lines'),
    ],
)
def test_doubtful_columns_refuse_the_file(tmp_path, header, columns, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, header + "\n", plan("", f"[columns]\n{columns}"))


LIMITED = '[[metric]]\nname = "latency.total"\nover_ms = 3000\nmargin = 0.02\n[columns]\n'


@pytest.mark.parametrize(
    ("column", "mapping", "expected"),
    [
        ("Latency (s)", "", [1_500, 9_500]),
        ("latency_total_seconds", "", [1_500, 9_500]),
        ("took_sec", 'latency = "took_sec"', [1_500, 9_500]),
        ("latency", '"latency.total_s" = "latency"', [1_500, 9_500]),
        ("latency", '"latency.total_ms" = "latency"', [1.5, 9.5]),
        ("latency_ms", "", [1.5, 9.5]),
    ],
)
def test_a_latency_column_or_its_key_gives_its_unit(tmp_path, column, mapping, expected):
    table = f"user,arm,{column}\nu,control,1.5\nv,candidate,9.5\n"
    assert (
        read(tmp_path, table, plan("", LIMITED + mapping)).values("latency_ms", "total") == expected
    )


def test_latency_that_looks_like_seconds_beside_a_fixed_limit_needs_its_unit(tmp_path):
    table = "user,arm,latency\nu,control,1.5\nv,candidate,9.5\nw,candidate,120\n"
    with pytest.raises(UserError, match=r'typically 9.5 .* as "latency.total_s" = "latency" or'):
        read(tmp_path, table, plan("", LIMITED))
    assert read(tmp_path, table).values("latency_ms", "total") == [1.5, 9.5, 120]
    in_milliseconds = table.replace("1.5", "1500").replace("9.5", "950")
    assert len(read(tmp_path, in_milliseconds, plan("", LIMITED)).events) == 3


def test_the_manuals_example(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "tables.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    reading = read(tmp_path, blocks["csv"], parse_plan(blocks["toml"]))
    assert reading.values() == [msgspec.json.decode(line) for line in blocks["json"].splitlines()]


def test_rows_that_share_an_id_are_noted_if_they_differ(tmp_path):
    header = "request_id,user,arm,status\n"
    harmless = (
        "1,a,control,started\n1,a,control,answered\n1,a,Control,answered\n2,b,control,error\n"
    )
    assert read(tmp_path, header + harmless).notes == []
    numbered_afresh = "2,c,candidate,answered\n1,d,candidate,answered\n1,e,candidate,answered\n"
    (note,) = read(tmp_path, header + harmless + numbered_afresh).notes
    assert note.startswith("rows that differ share 2 request_ids, first on lines 5 and 6;")


def test_long_ids_that_end_alike_are_no_repeats(tmp_path):
    rows = [f"{start}{'문' * 30},u{line},control\n" for line, start in enumerate("abca", 2)]
    (note,) = read(tmp_path, "request_id,user,arm\n" + "".join(rows)).notes
    assert note.startswith("rows that differ share 1 request_id, first on lines 2 and 5;")


def test_a_repeated_header_is_no_label(tmp_path):
    reading = read(tmp_path, "user,arm,Difficulty\nu,control,hard\n" * 2)
    assert reading.values("difficulty") == ["hard", "hard"]
    assert "Difficulty" not in str(reading.notes)


def test_difficulty_that_the_plan_does_not_use_is_noted(tmp_path):
    unstratified = plan().model_copy(update={"strata": ()})
    notes = read_column(tmp_path, "difficulty", ["hard"], unstratified).notes
    assert notes == ["difficulty is not used, because the plan lists no strata"]
