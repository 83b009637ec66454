import gzip
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stopline.analysis.errors import UserError
from stopline.collector.files import parquet_table
from stopline.collector.files.open import EventFile
from tests.collector.files.reading import PLAN, plan, read

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def parquet(columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, row_group_size=5_000)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_typed_columns_give_the_same_events_as_csv(tmp_path, pack):
    columns = {
        "request_id": [b"r1", b"r2"],
        "user": [2**53 + 1, 42],
        "arm": pa.array(["control", "Candidate"]).dictionary_encode(),
        "time": pa.array([NOON, NOON], pa.timestamp("ns", "Asia/Seoul")),
        "reask": [True, None],
        "score.faithful": [1.234, float("nan")],
        "cost": [Decimal("1.234"), Decimal("950")],
        "latency_ms": [{"llm": 1.234}, {"llm": 950.0}],
        "latency.total": [timedelta(seconds=2), None],
        "context": [["a, b", "c"], []],
        "violation": [False, True],
        "embedding": [[0.1], [0.2]],
    }
    table = (
        "request_id,user,arm,time,reask,score.faithful,cost,latency.llm,latency,context,violation\n"
        f'r1,{2**53 + 1},control,{NOON},1,1.2340,1.2340,1.2340,2000,"a, b|c",\n'
        f"r2,42,candidate,{NOON},,,950,950,,[],1\n"
    )
    reading = read(tmp_path, pack(parquet(columns)), name="t.parquet")
    assert reading.values() == read(tmp_path, table).values()
    assert [line.number for line in reading.lines] == [1, 2, 2]
    assert reading.notes == ['ignored 1 column: "embedding"']


@pytest.mark.parametrize(("kind", "rounded"), [(pa.float64(), 2.0**53), (pa.float32(), 2.0**24)])
def test_float_ids_are_whole_numbers_only_while_exact(tmp_path, kind, rounded):
    users = pa.array([42.0, rounded - 1, rounded, None], kind)
    reading = read(tmp_path, parquet({"user": users, "arm": ["control"] * 4}))
    assert [event["user"] for event in reading.events] == ["42", str(int(rounded) - 1)]
    assert list(reading.errors) == [3, 4]


def test_timestamps_with_no_zone_need_the_plans(tmp_path):
    data = parquet({"user": ["u"], "arm": ["control"], "time": [NOON.replace(tzinfo=None)]})
    assert read(tmp_path, data).values("time") == ["2026-03-02T12:00:00Z"]
    with pytest.raises(UserError, match="timezone"):
        read(tmp_path, data, plan())


def test_rows_are_numbered_across_batches_as_progress_rises(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_table, "BATCH_ROWS", 4_000)
    (path := tmp_path / "t").write_bytes(
        parquet({"user": range(9_000), "arm": ["control"] * 9_000})
    )
    file = EventFile(path, PLAN)
    numbers, positions = zip(*((line.number, file.position) for line in file.lines()), strict=True)
    assert numbers == tuple(range(1, 9_001))
    assert positions[0] < positions[-1] < file.position == file.size
