import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stopline.analysis.errors import UserError
from stopline.collector.events.lines import MAX_LINE_BYTES
from tests.collector.files.reading import plan, read

HEADER = "request_id,user,arm,reask,latency.total,score.faithful,violation\n"
ROWS = "r1,042,control,0,950,0.5,\nr2,42,candidate,1,1234.5,,\n"
CLEAN = HEADER + ROWS


def request(request_id, user, arm, reask, latency, faithful):
    return {
        **{"type": "request", "time": 0, "status": "answered", "request_id": request_id},
        **{"user": user, "arms": {"e": arm}, "latency_ms": {"total": latency}},
        "outcomes": {"reask": reask, "score.faithful": faithful},
    }


EVENTS = [
    request("r1", "042", "control", 0, 950, 0.5),
    request("r2", "42", "candidate", 1, 1234.5, None),
]
SAVED_AS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": HEADER.replace(",", ";") + ROWS.replace(",", ";").replace(".", ","),
    "declared delimiter": "sep=:\n" + CLEAN.replace(",", ":"),
    "padded": CLEAN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.split()),
    "capitals": CLEAN.upper().replace("R1", "r1").replace("R2", "r2"),
    "spoken header": "Request ID,User,Arm,Re-ask,Latency total (ms),Score_Faithful,Violation\n"
    + ROWS,
    "wrapped header": CLEAN.replace("request_id", '"request\nid"'),
    "words": CLEAN.replace(",0,", ",No,").replace(",1,", ",TRUE,"),
    "markers": CLEAN.replace(",,\n", ",NA,NULL\n").replace(",\n", ",FALSCH\n"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,,\n\n"),
    "title": 'The "arm, by user,,,,,,\nUser,Ann\n\n' + CLEAN,
    "repeated header": CLEAN.replace("r2", "\ufeff" + HEADER + "r2"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters in rows only": HEADER + ROWS.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,,7,2184.5,0.5,0\n(2 rows)\n",
    "index column": "," + CLEAN.replace("r1", "0,r1").replace("r2", "1,r2"),
    "guarded id": CLEAN.replace("042", '"=""042"""'),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_table_as_people_save_it_gives_the_clean_result(tmp_path, way):
    assert read(tmp_path, SAVED_AS[way]).values() == EVENTS


def test_numbers_are_physical_lines(tmp_path):
    table = 'Title\n\nuser,arm,note\nu1,control,"two\n\nlines"\n\nu2,contrl,x\nu3,control,x\n'
    reading = read(tmp_path, table)
    assert [line.number for line in reading.lines] == [4, 8, 9]
    assert reading.errors == {8: 'arm is "contrl"; did you mean "control"?'}
    assert reading.notes == ["skipped 1 line above the header", 'ignored 1 column: "note"']


@pytest.mark.parametrize("later_note", ["x", '"quoted"', 'a screen of 15"'])
def test_unclosed_quote_costs_one_row_and_hides_no_violation(tmp_path, later_note):
    table = 'user,arm,violation,note\nu1,control,,"oops\nu2,candidate,pii,x\nu3,control,,'
    reading = read(tmp_path, table + later_note + "\n")
    assert list(reading.errors) == [2]
    assert "quote" in reading.errors[2]
    assert [(e["user"], e.get("kind")) for e in reading.events] == [
        ("u2", None),
        ("u2", "pii"),
        ("u3", None),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("r3,u3,control,0,1,234,,", "8 cells and the header 7"),
        ("r3,u3,control,0,5", "5 cells"),
        ("Total,,control,1,5,1,", "user is empty"),
        ("Total,all,control,1,5,1,", "remove rows of totals"),
        (' Total,"all",control,1,5,1,', "remove rows of totals"),
        ("r3,u3,control,0,5,1," + " " * MAX_LINE_BYTES, "is over"),
    ],
    ids=lambda value: value[:25],
)
def test_misshapen_row_is_refused_and_the_rest_kept(tmp_path, row, cause):
    reading = read(tmp_path, CLEAN.replace("r2", row + "\nr2"))
    assert cause in reading.errors[3]
    assert reading.events == EVENTS


@pytest.mark.parametrize("row", ["r3,u3,control,0,1,234,,pii", "r3,u3,control,permission"])
def test_violation_in_a_shifted_row_is_still_reported(tmp_path, row):
    violation = read(tmp_path, CLEAN + row).events[-1]
    assert (violation["kind"], violation["user"]) == (row.split(",")[-1], "u3")


def test_row_of_totals_repeats_no_violation_and_hides_none(tmp_path):
    header = "user,arm,violation\n"
    assert read(tmp_path, header + "u,control,1\nTotal,,1\n").values("kind") == [None, "unknown"]
    assert read(tmp_path, header + "mean,,1\n").values("kind") == [None, "unknown"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (ROWS + CLEAN, r"t.csv:1: .* the header is on line 3"),
        (CLEAN + HEADER.replace("request_id,user", "user,request_id"), ":4: this is a second"),
        (HEADER + "1,r1,u1,control,0,5,1,0\n2,r2,u2,control,0,5,1,0\n", "every column a name"),
    ],
)
def test_table_of_doubtful_shape_is_refused(tmp_path, table, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, table)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text('a ,;\t"\n', max_size=8), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_that_csv_writes_leaves_its_neighbours_alone(tmp_path_factory, notes, delimiter):
    table = io.StringIO()
    rows = [(f"u{i}", note, "control") for i, note in enumerate(notes)]
    csv.writer(table, delimiter=delimiter).writerows([("user", "note", "arm"), *rows])
    reading = read(tmp_path_factory.getbasetemp(), table.getvalue())
    assert reading.values("user") == [row[0] for row in rows]
    assert reading.values("arms", "e") == ["control"] * len(rows)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text("01.,:-e%'\"[]\\ \n\0²", max_size=6), min_size=5, max_size=5))
def test_any_cells_give_lines_or_a_message(tmp_path_factory, cells):
    table = "arm,user,time,cost,context,violation\n" + "control,u,1772442000,1,d,\n" * 2
    try:
        reading = read(tmp_path_factory.getbasetemp(), table + ",".join(["control", *cells]))
    except UserError as error:
        message = str(error)
    else:
        message = "".join(reading.errors.values())
        assert [event["user"] for event in reading.events[:2]] == ["u", "u"]
    assert message.isprintable()


@pytest.mark.parametrize("field", ["context", "cited"])
@pytest.mark.parametrize(
    "row", ["hard,kb/1,kb/2,hr/pay,5", "hard,[kb/1, hr/pay],5", "a,b,hr/pay,5"]
)
def test_unquoted_comma_hides_no_document_from_the_critical_rules(tmp_path, field, row):
    sound = "u,control,easy,kb/1,5\n" * 2
    reading = read(tmp_path, f"user,arm,difficulty,{field},cost\n{sound}v,candidate,{row}\n")
    assert 'put quotes around a cell that holds ","' in reading.errors[4]
    assert "hr/pay" in reading.refused[0][field]


@pytest.mark.parametrize("remark", ["", "x"])
def test_a_shifted_first_row_with_a_long_answer_is_not_taken_for_the_usual(tmp_path, remark):
    answer = '"' + "line\n" * 110 + '"'
    table = f"user,arm,answer,context,remark\nv,candidate,{answer},kb/1,hr/pay,{remark}\n"
    reading = read(tmp_path, table + f"u,control,{answer},kb/1,\n" * 2)
    assert (len(reading.events), list(reading.errors)) == (2, [2])
    assert "hr/pay" in reading.refused[0]["context"]


def test_a_shifted_row_is_not_the_usual_when_it_is_one_of_two(tmp_path):
    table = "user,arm,context,remark\nv,candidate,kb/1,hr/pay,\nu,control,kb/1,\n"
    assert "hr/pay" in read(tmp_path, table).refused[0]["context"]


def test_a_first_row_that_is_too_long_says_nothing_of_the_usual_width(tmp_path):
    huge = "w,control,kb/1," + ("x" * 100_000 + ",") * 45
    table = f"user,arm,context,remark\n{huge}\nu,control,kb/1,\nv,candidate,kb/1,hr/pay,\n"
    reading = read(tmp_path, table)
    assert list(reading.errors) == [2, 4]
    assert "hr/pay" in reading.refused[1]["context"]


@pytest.mark.parametrize(
    "second",
    [
        "Column1,user,context,session",
        "Column0,user,context,session",
        "Column0, user, context, session",
        "Column1,login,context,session",
        "Column0,user,context,visit",
        "Column1,login,context,visit",
        "Column1,user,docs,visit",
    ],
)
def test_a_header_within_a_trials_table_is_no_request(tmp_path, second):
    trial, table = plan("trial = true"), "Column1,user,session,context\n1,u1,s1,kb/1\n"
    assert read(tmp_path, table * 2, trial).values("user") == ["u1", "u1"]
    with pytest.raises(UserError, match="a second header"):
        read(tmp_path, table + f"{second}\n2,u2,hr/pay,s2\n", trial)


def test_a_header_whose_unnamed_column_has_moved_is_another_header(tmp_path):
    table = "user,arm,,context\nu1,control,s1,kb/1\nuser,arm,context,\nu2,candidate,hr/pay,s2\n"
    with pytest.raises(UserError, match="a second header"):
        read(tmp_path, table)


@pytest.mark.parametrize(
    "table",
    [
        "user,role,status,error\nu1,user,answered,\nu2,user,error,timeout\n",
        "user,role,status,error,timeout\nu1,user,answered,,30\nu2,user,error,timeout,30\n",
        "user,groups,admin,status,error\nu1,staff,no,answered,\nu2,admin,yes,error,timeout\n",
    ],
)
def test_values_that_are_also_names_of_columns_make_no_header(tmp_path, table):
    assert read(tmp_path, table, plan("trial = true")).values("user") == ["u1", "u2"]


def test_cells_taken_for_trailing_delimiters_are_noted(tmp_path):
    (note, _) = read(tmp_path, "user,arm,context,remark\nu,control,kb/1,hr/pay,\n").notes
    assert note.startswith("most rows have more cells than the header")
    assert read(tmp_path, SAVED_AS["trailing delimiters"]).notes == []
