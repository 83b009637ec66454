import gzip
import hashlib
import json
import os
import tracemalloc

import pytest

from stopline.analysis.errors import UserError
from stopline.collector.events.lines import MAX_LINE_BYTES, Line
from stopline.collector.files import csv_table, json_lines
from stopline.collector.files.open import EventFile
from tests.collector.files.reading import PLAN, read

FIRST, SECOND = b'{"type":"reask","request_id":"\xc3\xa0"}', b'{"type":"violation"}'
TABLE = "user,arm\n" + "".join(f"u{i},control\n" for i in range(5_000))


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines_keep_their_line_numbers(tmp_path, end, pack):
    data = b"\xef\xbb\xbf" + FIRST + end + b"  " + end + b"\xff" + end + b"\xef\xbb\xbf" + SECOND
    lines = read(tmp_path, pack(data), None, "events").lines
    assert lines == [Line(1, FIRST), Line(3, b"\xff"), Line(4, SECOND)]


def test_array_elements_are_numbered_by_position(tmp_path):
    lines = read(tmp_path, b"\xef\xbb\xbf[\n\n" + FIRST + b",\n\n" + SECOND + b"]", None).lines
    assert [(line.number, json.loads(line.json)["type"]) for line in lines] == [
        (1, "reask"),
        (2, "violation"),
    ]


def test_array_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_ARRAY_BYTES", 20)
    with pytest.raises(UserError, match="one event on each line"):
        read(tmp_path, b"[" + FIRST + b"]", None)


def test_huge_line_is_cut_and_never_held_whole(tmp_path):
    path = tmp_path / "e.jsonl"
    path.write_bytes(b'{"' + b"x" * 30 * MAX_LINE_BYTES + b"\n" + SECOND)
    tracemalloc.start()
    long, after = EventFile(path, None).lines()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(long.json), "is over" in long.error) == (MAX_LINE_BYTES, True)
    assert after == Line(2, SECOND)
    assert peak < 10 * MAX_LINE_BYTES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"user,arm\n,\n", "no events or rows"),
        (TABLE.encode("utf-16"), "UTF-16"),
        (TABLE.encode("utf-16-le"), "not UTF-8"),
        (TABLE.encode() + "André,control\n".encode("cp1252"), "t.csv:5002: byte 0xE9 is not UTF-8"),
        (b"PK\x03\x04rest", "workbook"),
        (gzip.compress(TABLE.encode())[:-200], "cut short"),
        (gzip.compress(gzip.compress(b"x")), "one layer"),
        (b"PAR1 and no more", "Parquet data is cut short"),
        (b'{\n  "type": "reask"\n}\n', "several lines"),
        (b"u1,control\nu2,control\n", "no header names the columns arm and user"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_names_itself_and_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        read(tmp_path, content)
    assert str(refusal.value).startswith(str(tmp_path / "t.csv"))


def test_only_a_regular_file_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("absent", "no such file"), (".", "directory"), ("pipe", "pipe or")):
        with pytest.raises(UserError, match=cause):
            EventFile(tmp_path / name, PLAN)


def test_table_needs_a_plan(tmp_path):
    with pytest.raises(UserError, match=r"only a plan.*--plan"):
        read(tmp_path, TABLE, None)


def test_size_hash_and_progress_are_of_the_bytes_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_table, "BLOCK_CHARACTERS", 50_000)
    data = gzip.compress((TABLE + TABLE[9:] * 4).encode(), compresslevel=0)
    (path := tmp_path / "t.csv.gz").write_bytes(data)
    file = EventFile(path, PLAN)
    positions = [file.position for _ in file.lines()]
    assert (file.size, file.sha256) == (len(data), hashlib.sha256(data).hexdigest())
    assert positions == sorted(positions)
    assert 0 < positions[0] < positions[-1] <= file.position == file.size
