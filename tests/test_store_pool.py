"""A test's store shows nothing of the test that had its database before."""

import pytest

from stopline.collector.store.client import StoreError
from tests.support.stores import discard

TABLES = """SELECT name, replaceOne(create_table_query, database, ''), total_rows, active_parts
    FROM system.tables WHERE database = currentDatabase() ORDER BY name"""


def claim(store):
    store.insert("log", b'{"slot": "first"}', once="first")
    return store.value("SELECT count() FROM log")


@pytest.mark.parametrize(
    "use",
    [
        claim,
        lambda store: store.insert("migrations", b'{"number": 99}'),
        lambda store: store.execute("RENAME TABLE events TO away"),
    ],
    ids=["an insert", "a newer schema", "a statement"],
)
def test_the_next_store_is_as_new_and_the_last_one_is_closed(new_store, use):
    used = new_store()
    as_new = used.rows(TABLES)
    use(used)
    discard(used)

    following = new_store()
    assert following.rows(TABLES) == as_new
    assert claim(following) == 1
    with pytest.raises(StoreError, match="closed"):
        claim(used)
    discard(following)


def test_a_database_with_a_call_under_way_is_not_used_again(new_store):
    used = new_store()
    reading = used.stream("SELECT currentDatabase()")
    (name,) = next(reading)
    discard(used)
    reading.close()
    used.close()

    following = new_store()
    assert following.value("SELECT currentDatabase()") != name
    discard(following)


def test_a_table_that_has_been_written_to_is_always_read(store):
    both = "SELECT (SELECT count() FROM tokens), count() FROM log"
    assert store.rows(both) == store.rows(both) == [(0, 0)]
    store.insert("tokens", b'{"slot": "first"}')
    assert store.rows(both) == [(1, 0)]
    store.execute("INSERT INTO log (slot) VALUES ('first')")
    assert store.rows(both) == [(1, 1)]
