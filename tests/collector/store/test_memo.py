"""An embedded store keeps its counts between writes, and never gives an old one."""

from unittest.mock import patch

import pytest

from stopline.collector.deletion.delete import removal
from stopline.collector.store.client import StoreError
from stopline.collector.store.memo import ANY_TABLE, Memo


def test_only_a_table_that_was_written_to_is_counted_again(store):
    assert store.counts(["events", "log"]) == {"events": 0, "log": 0}
    store.insert("events", b'{"type": "request", "line": 7}')

    with patch.object(store, "rows", wraps=store.rows) as rows:
        for _ in range(2):
            assert store.counts(["events", "log"]) == {"events": 1, "log": 0}
            assert store.totals("events", "sum(line)") == (7,)
    assert [call.args[0].count("FROM") for call in rows.call_args_list] == [1, 1]


def test_a_statement_may_have_changed_any_count(store):
    store.insert("events", b'{"type": "request"}')
    assert store.count("events") == 1
    store.execute("TRUNCATE TABLE events")
    assert store.count("events") == 0
    store.execute("RENAME TABLE events TO away")
    with pytest.raises(StoreError):
        store.count("events")


def test_a_count_from_the_middle_of_a_deletion_is_not_kept(store):
    store.insert("events", b'{"type": "request"}')
    with removal(store):
        assert store.count("events") == 1
        with store._borrowed() as engine:  # as it does by itself for a deletion that was cut short
            engine.command("TRUNCATE TABLE events")
    assert store.count("events") == 0


@pytest.mark.parametrize("written", ["events", ANY_TABLE])
def test_an_answer_that_overlaps_a_write_is_not_kept(written):
    memo = Memo()
    asked_before = memo.about("events")
    with memo.writing(written):
        asked_during = memo.about("events")
    asked_before["rows"] = asked_during["rows"] = 0
    assert memo.about("events") == {}
