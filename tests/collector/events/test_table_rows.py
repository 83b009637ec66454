"""A table's columns reach the store as its lines would have."""

import pytest

from stopline.collector.files.open import EventFile
from stopline.service.offline.analyze import load
from tests.collector.files.reading import plan

PLAN = plan('segments = ["team"]', "[prices.m]\ninput = 1\noutput = 2")
FULL = {
    **{"request_id": "r1", "user": "u1", "arm": "control", "time": "2026-03-02T09:00:00.5Z"},
    **{"org": "o1", "session": "s1", "trace_id": "t1", "difficulty": "hard", "failed_stage": "x"},
    **{"expected_status": "answered", "failure": "1", "cost": "0.5", "reask": "1", "team": "it"},
    **{"latency.a": "0.1", "latency.b": "20.2", "model": "m", "input_tokens": "7", "violation": ""},
    **dict.fromkeys(("groups", "retrieved", "context", "cited", "expected"), "kb/1|kb/2"),
}
EMPTY = dict.fromkeys(FULL, "") | {"user": "u2", "time": FULL["time"]}


def both_ways(tmp_path, store, rows):
    """The receipt and the stored rows, and whether the columns went in whole."""
    lines = (",".join(row) + "\n" for row in (rows[0], *(row.values() for row in rows)))
    (path := tmp_path / "t.csv").write_text("".join(lines))
    file, found = EventFile(path, PLAN), []
    for pieces in (file.pieces(), file.lines()):
        receipt = load(store, PLAN, "t.csv", pieces)
        sql = "SELECT digest, * EXCEPT arrived FROM events WHERE type != 'refusal'"
        found.append((receipt, sorted(map(repr, store.rows(sql + " AND key = ''")))))
        store.execute("TRUNCATE events")
    assert found[0] == found[1]
    return *found[0], all(rows.are_valid(PLAN, 1.8e9) for rows in file.pieces())


@pytest.mark.parametrize(
    "rows",
    [
        [FULL, EMPTY, FULL | {"latency.a": "", "context": "[]", "failure": "0", "violation": "1"}],
        [{"user": "u1", "arm": "control"}, {"user": "u2", "arm": ""}],
    ],
)
def test_columns_and_lines_store_the_same_rows(tmp_path, store, rows):
    receipt, stored, whole = both_ways(tmp_path, store, rows)
    assert whole
    assert len(stored) == receipt.accepted >= len(rows)


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        ({"time": "2200-01-01T00:00:00Z"}, "time is 2200"),
        ({"session": "s" * 513}, "session is"),
        ({"team": "t" * 201}, "attributes is"),
        ({"retrieved": "a1|" + "d" * 2_049}, "retrieved is"),
        ({"retrieved": "|".join(["a1"] * 10_001)}, "retrieved is"),
        ({"retrieved": "['']"}, "retrieved is"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_row_past_a_fields_limit_is_refused_alone(tmp_path, store, cells, error):
    receipt, _, whole = both_ways(tmp_path, store, [FULL, FULL | cells, EMPTY])
    [(line, said)] = receipt.first_refusals
    assert (whole, receipt.accepted, line) == (False, 2, 3)
    assert said.startswith(error)


def test_a_row_that_is_too_long_in_bytes_alone_is_refused(tmp_path, store):
    wide, longest = "|".join(["문" * 1_000] * 400), "d" * 1_001
    rows = [FULL | {"retrieved": longest}, FULL | {"retrieved": wide}]
    receipt, *_ = both_ways(tmp_path, store, rows)
    assert [line for line, _ in receipt.first_refusals] == [3]
