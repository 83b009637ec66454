"""The copy of the standing failures follows the table, and reads only what is new."""

import pytest

from stopline.analysis.critical.failure import PERMISSION, Failure
from stopline.collector.critical import findings_table
from stopline.collector.critical.findings_table import StandingFailures, record
from stopline.collector.deletion.delete import delete
from tests.support.events import T0

A, B, C = (Failure(PERMISSION, name, "doc", stamps=(("exp", "candidate"),)) for name in "abc")


@pytest.fixture
def copy(store):
    record(store, [A, B], [], T0)
    made = StandingFailures(store)
    assert changes(made) == {A.key: A, B.key: B}
    return made


def changes(copy):
    copy.refresh()
    return copy.take_changes()


def test_only_new_rows_are_read(store, copy, monkeypatch):
    built = []
    monkeypatch.setattr(findings_table, "Failure", lambda *v: built.append(v) or Failure(*v))
    record(store, [C], [B], T0)
    assert (changes(copy), len(built)) == ({C.key: C, B.key: None}, 2)
    store.execute("OPTIMIZE TABLE findings FINAL")
    assert (changes(copy), len(built), set(copy)) == ({}, 2, {A, C})


def test_an_insert_that_commits_behind_a_later_one_is_found(store, copy):
    store.insert("findings", b'{"rule":"critical.x","request_id":"z","standing":true,"written":5}')
    assert [failure.request_id for failure in changes(copy).values()] == ["z"]


def test_a_deleted_row_is_withdrawn(store, copy):
    delete(store, "findings", ["request_id = 'a'"])
    assert (changes(copy), list(copy)) == ({A.key: None}, [B])
