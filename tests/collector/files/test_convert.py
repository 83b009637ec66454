"""Arrow's short cuts give what the readers of single lines and cells do."""

from functools import partial

import pyarrow as pa
import pytest

from stopline.collector.files import csv_table
from stopline.collector.files.columns import Fields
from stopline.collector.files.convert import Reader, matching
from stopline.collector.files.csv_table import DelimitedTable, Layout
from stopline.collector.files.readers import reader_of
from stopline.collector.files.source import Source
from tests.collector.files.reading import plan, read

BERLIN = plan('timezone = "Europe/Berlin"')
NUMBERS = ["0", "1", "0.5", "12,25", "1.234", "1,234", "0.123", "1234,567", "-1", "2", "9" * 14]
NUMBERS += ["", "1e3", "inf", "5%", ".5", "01.234"]
IDS = ["u1", "042", "alice", "a.b@c.de", "", "null", "Nat", "42.0", "1e5", '="042"', " x1", "김"]
TIMES = [
    ["2026-03-02T09:00:00Z", "2026-03-02 09:00:00.123+01:00", "2026-03-02T09:00-0530", ""],
    ["2026-03-02 09:00", "2026-10-25 02:30:00", "2026-03-29T02:30", "2026-07-01 09:00:00.5"],
    ["1773491400", "1773491400123", "1773491400.123457", "202603142130", "0"],
    ["2026-03-02T09:00:00Z", "1970-01-01T00:00:00Z", "9999-12-31T23:00:00-05:00"],
]


@pytest.mark.parametrize(
    ("field", "cells"),
    [
        *((field, NUMBERS) for field in ("cost", "reask", "failure", "score.x", "latency.a_s")),
        *((field, IDS) for field in ("user", "org", "request_id", "session")),
        *(("time", cells) for cells in TIMES),
        ("context", ["kb/1", "kb/1|kb/2", "kb/1|", "NA|kb/1", "42.0|7", "a1,b2", "[]", ""]),
        ("cited", ['["a1", "b2","c3"]', "['a1']", """['a1"]""", '["a1" "b2"]', '["a1, b2"]']),
    ],
)
def test_plain_cells_read_as_any_other(tmp_path, field, cells):
    (path := tmp_path / "t.csv").write_text(f"arm;{field}\ncontrol;0.5\n")
    table, fields = DelimitedTable(Source(path), Layout.of_requests(BERLIN)), Fields(BERLIN)
    field, column = fields.named(field), pa.array(cells)
    reader = reader_of(field, fields, table, {field: 1})
    assert reader.plain(column).null_count < len(cells)
    # The first reading may teach the reader its decimal mark, so the second takes more as plain.
    readings = reader.convert(column), reader.convert(column)
    reader.plain = partial(Reader.plain, reader)
    slow, also_bad = reader.convert(column)
    for quick, bad in readings:
        assert repr(quick.to_pylist()) == repr(slow.to_pylist())
        assert bad.keys() == also_bad.keys()


@pytest.mark.parametrize(
    "cells", [["a1", "b2"], ["a1", "", "b2", ""], ["a1b2"], ["a1\nb2"], ["a1ÿb2"], ["a1", "b"], []]
)
def test_a_column_matches_as_its_cells_do(cells):
    expected = [cell if cell in ("a1", "b2") else None for cell in cells]
    assert matching(pa.array(["x", *cells])[1:], r"[ab]\d|c").to_pylist() == expected


def test_a_day_that_does_not_exist_costs_only_its_row(tmp_path):
    table = "user,arm,time\nu,control,2026-02-30T09:00:00Z\nv,control,2026-03-02T09:00:00Z\n"
    reading = read(tmp_path, table)
    assert (list(reading.errors), reading.events[0]["time"]) == ([2], "2026-03-02T09:00:00Z")


@pytest.mark.parametrize("block", [1, 1_000])
@pytest.mark.parametrize("first", ["", "a row that is too short\n", 'u0,"open\n'])
def test_byte_order_mark_between_joined_files_splits_no_user(tmp_path, monkeypatch, block, first):
    monkeypatch.setattr(csv_table, "BLOCK_CHARACTERS", block)
    table = "user,arm\n" + first + '\ufeffu1,control\n\ufeff"u1",control\n' * 2
    assert [event["user"] for event in read(tmp_path, table).events] == ["u1"] * 4


@pytest.mark.parametrize("block", [1, 20, 50])
def test_where_a_block_ends_changes_nothing(tmp_path, monkeypatch, block):
    table = (
        'request_id,user,arm,note\n1,a,control,x\n2,b,control,"two\nlines"\n\n3,c,control,"open\n'
        '4, "d,e",control,x\n5,f,control\n1,g,control,"a ""b"""\n6,h,control,"open'
    )
    whole = read(tmp_path, table)
    assert [event["user"] for event in whole.events] == ["a", "b", "d,e", "g"]
    assert list(whole.errors) == [6, 8, 10]
    assert "first on lines 2 and 9" in whole.notes[1]
    monkeypatch.setattr(csv_table, "BLOCK_CHARACTERS", block)
    assert read(tmp_path, table) == whole
