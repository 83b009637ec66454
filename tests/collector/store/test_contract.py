"""What the store, the log and the cursor promise, on the embedded engine and on a server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stopline.analysis.rollout import Entry
from stopline.collector.deletion.delete import delete_events, removal
from stopline.collector.records import rollout_log
from stopline.collector.store.change_cursor import Cursor
from stopline.collector.store.client import StoreError
from stopline.collector.store.compare_and_set import claim
from stopline.collector.writer import Writer
from tests.support.events import T0
from tests.support.stores import disk_full

MINUTE = 60_000_000
NOW = T0 * 1_000_000


@pytest.fixture
def any_cursor(any_store):
    return Cursor(any_store)


def put(store, request_id, arrived):
    row = b'{"type": "reask", "request_id": "%s", "arrived": %d}' % (request_id.encode(), arrived)
    store.insert("events", row)


def unseen(store, cursor):
    with cursor.advance() as changes:
        rows = store.rows(f"SELECT request_id FROM events WHERE {changes.condition}")
    return sorted(id_ for (id_,) in rows), changes.removed


def entry(action, expects, actor="a"):
    return Entry(experiment="exp", action=action, expects=expects, time=T0, actor=actor, reason="r")


def test_every_way_of_reading_returns_text_as_it_was_given(any_store):
    text = "'; DROP TABLE events; -- \\N \t\n {x:String} %s 한글 \U0001f600"
    sql = "SELECT {text:String} AS a, {list:Array(String)} AS b"
    given = {"text": text, "list": [text, ""]}
    assert [tuple(row) for row in any_store.rows(sql, **given)] == [(text, [text, ""])]
    assert [tuple(row) for row in any_store.stream(sql, **given)] == [(text, [text, ""])]
    assert any_store.arrow(sql, **given).to_pylist() == [{"a": text, "b": [text, ""]}]


def test_an_empty_result_keeps_its_columns(any_store):
    assert any_store.arrow("SELECT user FROM events").column_names == ["user"]
    assert list(any_store.stream("SELECT user FROM events")) == []


def test_every_failure_is_a_store_error_and_the_store_works_after_it(any_store):
    late = "SELECT number, throwIf(number = 900000) FROM numbers(1000000)"
    for attempt in (
        lambda: any_store.rows("SELECT * FROM nowhere"),
        lambda: any_store.arrow(late),
        lambda: list(any_store.stream(late)),
        lambda: any_store.insert("events", b'{"type": "reask"}\n{"time": "never"}'),
    ):
        with pytest.raises(StoreError):
            attempt()
    assert any_store.value("SELECT count() FROM events") == 0


def test_a_stream_that_is_dropped_early_holds_nothing_up(any_store):
    rows = any_store.stream("SELECT number FROM numbers(10000000)")
    assert next(rows)[0] == 0
    rows.close()
    assert any_store.value("SELECT 2") == 2


def test_twelve_threads_can_insert_and_read_at_once(any_store):
    def work(thread):
        for number in range(4):
            put(any_store, f"{thread}-{number}", NOW)
            sql = "SELECT count() FROM events WHERE startsWith(request_id, {mine:String})"
            assert any_store.value(sql, mine=f"{thread}-") == number + 1

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(12)))


def test_a_full_disk_fails_the_write_and_the_proof_until_there_is_room(any_store):
    writer = Writer(any_store, lambda: T0)
    with disk_full(any_store, ["events"]):
        with pytest.raises(StoreError, match="NOT_ENOUGH_SPACE"):
            writer.submit(b'{"type":"reask"}\n').result()
        with pytest.raises(StoreError):
            writer.probe().result()
    writer.probe().result()
    with disk_full(any_store), pytest.raises(StoreError):
        Writer(any_store, lambda: T0).probe().result()  # a replica that nobody sends to
    writer.close()


def test_of_racing_entries_the_log_keeps_one_and_every_halt(any_store):
    entries = [entry(action, 1, actor) for action in ("advance", "halt") for actor in "abcdef"]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda each: rollout_log.append(any_store, each), entries))
    assert (
        sorted(each.action for each in rollout_log.read(any_store)["exp"])
        == ["advance"] + ["halt"] * 6
    )
    assert rollout_log.size(any_store) == 7


def test_a_token_that_was_spent_on_nothing_does_not_block_its_slot(any_store):
    any_store.insert("log", b'{"slot": "lost in a crash"}', once="s#0")
    for experiment in ("first", "second"):
        claim(any_store, "log", "s", {"experiment": experiment})
    assert any_store.value("SELECT groupArray(experiment) FROM log WHERE slot = 's'") == ["first"]


def test_the_cursor_shows_each_row_also_one_that_commits_late(any_store, any_cursor):
    put(any_store, "first", NOW)
    assert unseen(any_store, any_cursor) == (["first"], False)
    assert unseen(any_store, any_cursor) == ([], False)
    put(any_store, "next", NOW + 5 * MINUTE)
    assert unseen(any_store, any_cursor) == (["next"], False)
    put(any_store, "slow clock", NOW - 60 * MINUTE)
    with pytest.raises(StoreError), any_cursor.advance():
        raise StoreError
    assert unseen(any_store, any_cursor) == (["slow clock"], False)
    put(any_store, "behind", NOW + 5 * MINUTE - 1)
    put(any_store, "newest", NOW + 6 * MINUTE)
    assert unseen(any_store, any_cursor) == (["behind", "newest"], False)


def test_the_cursor_sees_a_deletion_that_an_insert_makes_up_for(any_store, any_cursor):
    put(any_store, "gone", NOW)
    put(any_store, "newest", NOW + 5 * MINUTE)
    unseen(any_store, any_cursor)
    with removal(any_store):
        delete_events(any_store, ["request_id = 'gone'"])
        put(any_store, "in its place", NOW + 1)
    assert unseen(any_store, any_cursor) == (["in its place"], True)
    assert unseen(any_store, any_cursor) == ([], False)


def test_a_resumed_cursor_skips_old_rows_only_if_they_are_the_same(any_store, any_cursor):
    put(any_store, "old", NOW)
    put(any_store, "recent", NOW + 60 * MINUTE)
    unseen(any_store, any_cursor)
    position = any_cursor.position
    assert unseen(any_store, Cursor(any_store, position))[0] == ["recent"]
    put(any_store, "slow clock", NOW + MINUTE)
    assert "slow clock" in unseen(any_store, Cursor(any_store, position))[0]
    with removal(any_store):
        delete_events(any_store, ["request_id = 'old'"])
    assert "slow clock" in unseen(any_store, Cursor(any_store, position))[0]
