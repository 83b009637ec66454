from datetime import datetime

import pytest

from stopline.analysis.errors import UserError
from tests.collector.files.reading import plan, read, read_column


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ["1.234", "0.5", "1e-3", "−2", "", "n/a"], [1.234, 0.5, 0.001, -2, None, None]),
        (",", ["1.234", "2"], [1.234, 2]),
        (",", ["1,234", "1,234,567"], [1234, 1234567]),
        (",", ["1,234", "0,5"], [1.234, 0.5]),
        (";", ["1.234", "1.234,5"], [1234, 1234.5]),
        (";", ["1.234", "12.25"], [1.234, 12.25]),
        ("\t", ["1.234", "0,25"], [1234, 0.25]),
        (",", ["1\xa0234,5", "1'234.5", "-$2.50", "2,50 €"], [1234.5, 1234.5, -2.5, 2.5]),
        (",", ["12.5%", "Yes", "FALSE"], [0.125, 1, 0]),
        (",", ["PASS", "Fail", "correct", "incorrect"], [1, 0, 1, 0]),
    ],
)
def test_numbers(tmp_path, delimiter, cells, expected):
    reading = read_column(tmp_path, "score.x", cells, delimiter=delimiter)
    assert reading.values("outcomes", "score.x") == expected


def test_another_column_can_show_the_decimal_mark(tmp_path):
    reading = read(tmp_path, "user;arm;latency;cost\nu;control;1.234;0,02\n")
    assert reading.values("latency_ms", "total") == [1234]


@pytest.mark.parametrize(
    ("delimiter", "cells"), [(",", ["1,234"]), (";", ["1.234"]), ("\t", ["1.234", "950"])]
)
def test_number_that_reads_two_ways_refuses_the_file(tmp_path, delimiter, cells):
    with pytest.raises(UserError, match=r':2: cost is "1.234"; .*thousands or decimals'):
        read_column(tmp_path, "cost", cells, delimiter=delimiter)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *[("score.x", cell) for cell in ("inf", "1e999", "1_000", "1,23,4", "#DIV/0!", "(5)")],
        *[("reask", "2"), ("hit@5", "-0.1"), ("mrr", "75"), ("failure", "0.5"), ("ticket", "x")],
        *[("latency.total", cell) for cell in ("-1", "1.2 s", "yes", "5%")],
        *[("time", cell) for cell in ("0", "46086.5", "202613020900", "1.77E+09", "1970-01-01")],
        *[("failure", "FAIL"), ("reask", "pass"), ("score.hallucination", "PASS")],
        *[("time", cell) for cell in ("2026-02-30", "09:00", "2026-03-02 09:00 EST", "NULL")],
        *[("request_id", cell) for cell in ("42.0", "1.2E+17", "1,2E+17", "1,234")],
        *[("status", "ok"), ("expected_status", "error")],
    ],
)
def test_bad_cell_refuses_its_row_by_field_and_value(tmp_path, name, cell):
    assert read_column(tmp_path, name, [cell]).errors[2].startswith(f'{name} is "{cell}"; ')


def test_ids_stay_text(tmp_path):
    ids = ["042", "42", "0", str(2**53 + 1), "12e345", "10.0.0.100", "김", "Ann", "ann"]
    assert read_column(tmp_path, "request_id", ids).values("request_id") == ids


def test_a_name_that_reads_like_a_gap_is_a_user(tmp_path):
    assert read(tmp_path, "user,arm\nNat,control\nnan,control\n").values("user") == ["Nat", "nan"]


@pytest.mark.parametrize("user", ["", "NULL", "NaN", "NaT", "NA"])
def test_missing_users_are_not_merged_into_one(tmp_path, user):
    assert "needs this id" in read(tmp_path, f"user,arm\n{user},control\n").errors[2]


@pytest.mark.parametrize(
    "cell",
    [
        *("2026-03-14T12:30:00Z", "2026-03-14 07:30:00-05", "2026-03-14 21:30", "1773491400"),
        *("1773491400000", "1773491400000000000", "1773491400,0", "2026/3/14 21:30:00"),
        *("2026-03-14 12:30:00.000 UTC", "2026-03-14 13:30:00 +0100", "14.03.2026 21:30"),
        *("14/03/2026 21:30", "3/14/26 9:30 PM", "Mar 14, 2026, 9:30:00 pm", "14-Mar-26 21:30"),
        *("Sat, 14 Mar 2026 12:30:00 GMT", "202603142130", "20260314213000"),
    ],
)
def test_one_instant_however_it_is_written(tmp_path, cell):
    [time] = read_column(tmp_path, "time", [cell], plan('timezone = "Asia/Seoul"')).values("time")
    assert datetime.fromisoformat(time).timestamp() == 1773491400


@pytest.mark.parametrize(("later", "day"), [("13/02/2026", "02-01"), ("02/13/2026", "01-02")])
def test_a_later_row_settles_the_order_of_day_and_month(tmp_path, later, day):
    times = read_column(tmp_path, "time", ["01/02/2026 12:05 am", later]).values("time")
    assert times == [f"2026-{day}T00:05:00Z", "2026-02-13T00:00:00Z"]


@pytest.mark.parametrize("cells", [["01/02/2026"], ["13/02/2026", "02/13/2026"], ["26/03/02"]])
def test_ambiguous_dates_refuse_the_file(tmp_path, cells):
    with pytest.raises(UserError, match="order of day, month and year"):
        read_column(tmp_path, "time", cells)


def test_time_with_no_offset_needs_the_plans_zone(tmp_path):
    with pytest.raises(UserError, match=r':2: time is "2026-03-02 09:00"; .*timezone = "UTC"'):
        read_column(tmp_path, "time", ["2026-03-02 09:00"], plan())


def test_time_that_the_clock_repeats_or_skips_is_refused(tmp_path):
    cells = ["2026-10-25 02:30", "2026-03-29 02:30", "2026-10-25 03:30"]
    reading = read_column(tmp_path, "time", cells, plan('timezone = "Europe/Berlin"'))
    assert list(reading.errors) == [2, 3]
    assert reading.events[0]["time"] == "2026-10-25T02:30:00Z"


def test_empty_time_never_becomes_the_time_of_an_untimed_row(tmp_path):
    assert "time" not in read_column(tmp_path, "time", [""]).refused[0]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('["a, b", 7, "c|d"]', ["a, b", "7", "c|d"]),
        ("['a b', \"it's\"]", ["a b", "it's"]),
        ("['a' 'b'\n 'c']", ["a", "b", "c"]),
        ('{a,"b c"}', ["a", "b c"]),
        ("[a, 042]", ["a", "042"]),
        ("a b | c", ["a b", "c"]),
        ("a;b;", ["a", "b"]),
        ("wiki/a#2", ["wiki/a#2"]),
        ("[]", []),
        ("", None),
    ],
)
def test_lists(tmp_path, cell, expected):
    assert read_column(tmp_path, "context", [cell]).values("context") == [expected]


@pytest.mark.parametrize(
    ("cell", "denied"),
    [
        ("a,pay", "pay"),
        ("a pay", "pay"),
        ("Pay, 2026.pdf", "Pay, 2026.pdf"),
        ("[a, pay scale]", "pay scale"),
        ('["a", "pay"', "pay"),
        ('[{"id": "pay"}]', "pay"),
        ("['a' ... 'pay']", "pay"),
        ("('a','pay')", "pay"),
        ("a|b;pay", "pay"),
        ("[7.0, 8.0]", "7"),
    ],
)
def test_doubtful_list_is_refused_but_still_shows_a_leak(tmp_path, cell, denied):
    assert denied in read_column(tmp_path, "context", [cell]).refused[0]["context"]


def test_doubtful_groups_grant_nothing(tmp_path):
    assert "groups" not in read_column(tmp_path, "groups", ["former admins"]).refused[0]
