"""A review sheet, after people and their spreadsheets have had it."""

import csv
import io
import json
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stopline.analysis.diagnosis.review import ReviewSample, check_of, id_cell, id_in
from stopline.analysis.errors import UserError
from stopline.collector.files.open import EventFile
from stopline.dashboards.spreadsheets import review_csv
from tests.collector.files.reading import plan, read

HEADER = "request_id,expected,expected_status,score.correct,rater,stopline_check"
TRIAL = plan('trial = true\nunit = "request"')
REWRITTEN = {
    "000123": "123",
    "1e5": "1.00E+05",
    "-Nabc": "#NAME?",
    "=1+1": "2",
    "1234567890123456789": "1234567890123450000",
    "12345678901234567890123e4": "1.23457E+26",
    "3-4": "04-Mar",
    "MAR1": "01-Mar",
    "true": "TRUE",
}


def sheet(*rows, header=HEADER):
    """Each row is an id, and the text of the cells between it and its check."""
    return "\n".join([header, *(f"{id_},{cells},{check_of(id_)}" for id_, cells in rows)]) + "\n"


def sent(tmp_path, text, with_plan=None):
    """The events without what they all share, and the refusals."""
    (tmp_path / "sheet.csv").write_bytes(text.encode())
    file = EventFile(tmp_path / "sheet.csv", with_plan)
    events = [json.loads(line.json) for line in file.lines()]
    assert all((e.pop("time"), e.pop("sample")) == (file.reviewed_at, "random") for e in events)
    return events, dict(file.refusals)


def label(request_id, **fields):
    return {"type": "label", "request_id": request_id} | fields


def score(request_id, value, rater="reviewer", name="correct"):
    return {"type": "score", "request_id": request_id, "name": name, "value": value, "rater": rater}


@pytest.mark.parametrize("with_plan", [None, TRIAL])
def test_a_half_filled_sheet_from_a_german_spreadsheet(tmp_path, with_plan):
    a, b, c, d = map(check_of, "abcd")
    text = (
        "\ufeffReview, week 12;;;;;;;\r\n"
        "Notes;Stopline check;Request ID;Expected;Expected status;score.correct;score.F1;Rater\r\n"
        f'"her salary;\r\nis wrong";{c};c;"kb/1; kb/2";Answered;PASS;4,5;Kim\r\n'
        f"skipped;{d};d;;;;;Kim\r\n;;;;;;;\r\n"
        f";{a};a;None;;no;;\r\n"
        f";{b};b;N/A;;;0,25;\r\n"
    )
    assert sent(tmp_path, text, with_plan) == (
        [
            label("c", expected=["kb/1", "kb/2"], expected_status="answered"),
            score("c", 1, "Kim"),
            score("c", 4.5, "Kim", "F1"),
            label("a", expected=[]),
            score("a", 0),
            label("b"),
            score("b", 0.25, name="F1"),
        ],
        {},
    )


@pytest.mark.parametrize("drops_apostrophes", [False, True])
def test_ids_that_a_spreadsheet_would_rewrite_come_back_exact(tmp_path, drops_apostrophes):
    ids = [*REWRITTEN, "'a", " a ", "NA", "a;=1", "a\n=1", "%41", '="1"', "연차", "r-17"]
    requests = [{"request_id": each, "trace": "=1+1"} for each in ids]
    written = review_csv(ReviewSample(scores=["score.a;=1"], requests=requests, notes=[]))
    for delimiter in ",;":
        cells = (c for row in csv.reader(io.StringIO(written), delimiter=delimiter) for c in row)
        assert not [cell for cell in cells if cell.strip(' "').startswith(tuple("=+-@"))]
    header, *rows = csv.reader(io.StringIO(written.removeprefix("\ufeff")))
    assert [row[0] for row in rows[: len(REWRITTEN)]] == [f"'{each}" for each in REWRITTEN]
    for row in rows:
        row[0], row[2] = row[0].removeprefix("'" * drops_apostrophes), "kb/1"
    csv.writer(saved := io.StringIO()).writerows([header, *rows])
    assert sent(tmp_path, saved.getvalue()) == ([label(i, expected=["kb/1"]) for i in ids], {})


@given(st.text(min_size=1))
def test_any_id_comes_back(request_id):
    assert id_in(id_cell(request_id), check_of(request_id)) == request_id


def test_usual_ids_are_written_as_they_are():
    usual = [
        "r-17",
        "req_8f3",
        "01ARZ3NDEKTSV4RRFFQ69G5FAV",
        "550e8400-e29b-41d4-a716-446655440000",
    ]
    assert list(map(id_cell, usual)) == usual


def test_a_changed_id_is_refused_and_labels_no_other_request(tmp_path):
    changed = [*REWRITTEN.items(), ("r-17", "r-18"), ("r-17", "")]
    text = HEADER + "".join(f"\n{now},kb/1,,,,{check_of(was)}" for was, now in changed)
    events, refusals = sent(tmp_path, text + "\nr-19,kb/1,,,,")
    *mismatches, added = refusals.values()
    assert (events, len(mismatches)) == ([], len(changed))
    assert all("the spreadsheet has changed it" in each for each in mismatches)
    assert "has no stopline_check" in added


@pytest.mark.parametrize(
    "cell",
    [
        *("ask Kim", "wrong page; ask Kim", "wrong page\nask Kim", "?", "no", "PASS", "|"),
        *("unsure", "모름"),
        *("kb/1, kb/2", "1.00E+05", "04-Mar", "3/4/2026", "#NAME?", "1234567890123450000"),
    ],
)
def test_what_is_no_list_of_documents_is_never_sent_and_the_rest_of_its_row_is(tmp_path, cell):
    events, refusals = sent(tmp_path, sheet(("a", f'"{cell}",abstained,about right,')))
    assert events == [label("a", expected_status="abstained")]
    assert refusals[2].startswith("expected is ")
    assert 'also, score.correct is "about right"' in refusals[2]


def test_brackets_keep_a_documents_id_as_it_was_typed(tmp_path):
    events, _ = sent(tmp_path, sheet(("a", "[0042],,,"), ("b", "[“Leave policy.pdf”],,,")))
    assert [each["expected"] for each in events] == [["0042"], ["Leave policy.pdf"]]


def test_a_remark_in_place_of_the_rater_and_a_shifted_row_are_refused(tmp_path):
    text = sheet(("a", ",,1,Kim but I am not sure"), ("b", "kb/1,kb/2,,1,Kim"))
    events, refusals = sent(tmp_path, text)
    assert (events, refusals[2][:9], refusals[3][:19]) == ([], "rater is ", "the row has 7 cells")


def test_two_raters_may_share_a_file_but_not_contradict_each_others_labels(tmp_path):
    text = sheet(("a", "kb/1,,1,Kim")) + sheet(("a", "kb/2,,0,Lee"))
    events, refusals = sent(tmp_path, text)
    assert events == [
        label("a", expected=["kb/1"]),
        score("a", 1, "Kim"),
        label("a"),
        score("a", 0, "Lee"),
    ]
    assert list(refusals) == [4]
    assert "line 2 says otherwise" in refusals[4]


def test_a_sheet_from_a_clock_that_is_ahead_is_dated_now(tmp_path):
    (path := tmp_path / "sheet.csv").write_text(sheet(("a", "kb/1,,,")))
    os.utime(path, (4e9, 4e9))
    (line,) = EventFile(path, None).lines()
    assert json.loads(line.json)["time"] <= time.time()


@pytest.mark.parametrize(
    ("text", "with_plan", "cause"),
    [
        (sheet(("a", ",,,Kim")), None, "no row of this review sheet is filled in"),
        (sheet(("a", ',,"1,234",')), None, "thousands or decimals"),
        (sheet(header=f"{HEADER},Expected"), None, "both give expected"),
        (sheet(header=f"{HEADER},arm"), plan(), "as in a table of requests"),
        (sheet(header=f"{HEADER},violation"), TRIAL, "as in a table of requests"),
        ("request_id,expected_status,rater\na,abstained,Kim", None, "must keep its columns"),
        ("request_id,expected_status,rater\na,abstained,Kim", TRIAL, "looks like a sheet"),
        ("id,expected_status,stopline_check\na,abstained,k1", TRIAL, "looks like a sheet"),
    ],
)
def test_a_file_that_cannot_be_read_as_a_sheet_says_why(tmp_path, text, with_plan, cause):
    with pytest.raises(UserError, match=cause):
        sent(tmp_path, text, with_plan)


@pytest.mark.parametrize(
    "text",
    [
        "request_id,expected,expected_status,score.correct\nstopline_check,kb/1,answered,1",
        "request_id,status,trace,expected_status,rater\na,answered,t,answered,Kim",
    ],
)
def test_a_trials_table_is_no_sheet(tmp_path, text):
    assert read(tmp_path, text, TRIAL).values("type") == ["request"]
