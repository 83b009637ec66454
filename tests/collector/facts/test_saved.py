"""A restart takes up saved facts, and only while nothing speaks against them."""

import json
import shutil
from contextlib import closing
from pickle import UnpicklingError
from types import SimpleNamespace
from unittest.mock import DEFAULT, Mock

import pytest

from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.rollout import Rollout
from stopline.analysis.verdict import Unlisted
from stopline.collector.critical.unlisted import UnlistedUses
from stopline.collector.deletion.delete import removal
from stopline.collector.facts import pickles, query, saved
from stopline.collector.facts.cache import FactCache
from stopline.collector.facts.running_summary import RunningSummary
from stopline.collector.facts.saved import SavedFacts
from stopline.collector.store.change_cursor import Changes
from stopline.collector.store.client import StoreError
from stopline.service.journal import Journal
from stopline.service.runtime.service import Service
from tests.collector.facts.test_observer import FAR_FUTURE, Looker, approximately, insert
from tests.support.events import T0, acl, event, lines, plan, plan_text, request, ticket, watching

PLAN = plan(watching("reask", "ticket"))
ROLLOUT = Rollout(PLAN, (T0,))
OLD = [
    request(f"old{n}", f"u{max(n, 1)}", versions={"model": "a"}, context=[f"d{n % 2}"])
    for n in range(6)
]
RECENT = [request(f"new{n}", f"u{n}", "control", versions={"model": "b"}) for n in range(4)]
TICKETS = [ticket("old0", "t0"), ticket("old1", "t1", time=T0 + 5)]  # the second is a duplicate


@pytest.fixture(autouse=True)
def _saved_at_every_change(monkeypatch):
    monkeypatch.setattr(saved, "FEWEST_REQUESTS", 1)
    monkeypatch.setattr(saved, "_REST_IN_SAVES", 0)
    monkeypatch.setattr(saved, "_LEFT_FREE_BYTES", 0)


def loaded(store, directory, its_plan=PLAN):
    return SavedFacts(store, directory).load(its_plan, AccessIndex())


@pytest.fixture
def restart(store, tmp_path, monkeypatch):
    """Saves a copy. A call takes a first look, checks it, and gives how many requests it folded."""
    insert(store, [*OLD, *TICKETS, acl("*", "everyone")], T0)
    insert(store, RECENT, T0 + 1_000)
    looker = Looker(store, PLAN, tmp_path)
    for _ in range(2):
        looker.look(ROLLOUT, FAR_FUTURE)

    def first_look(rollout=ROLLOUT):
        folded, ask = set(), query._ask

        def counting(*arguments):
            folded.update((table := ask(*arguments))["request_hash"].to_pylist())
            return table

        with monkeypatch.context() as patch:
            patch.setattr(query, "_ask", counting)
            verdict = Looker(store, rollout.plan, tmp_path).look(rollout, FAR_FUTURE)
        assert verdict == approximately(Looker(store, rollout.plan).look(rollout, FAR_FUTURE))
        return len(folded)

    (first_look.file,) = tmp_path.iterdir()
    return first_look


def test_a_restart_folds_only_what_came_since_and_what_rests_on_a_finding(restart, store):
    assert restart() == 1
    insert(store, [event("reask", "old2"), request("newer", versions={"model": "c"})], T0 + 1_001)
    assert restart() == 3
    insert(store, [event("reask", "old3")], T0 + 990)  # from a replica that was slow to commit
    assert restart() == 4 + len(RECENT)


def test_a_restart_sums_and_counts_only_what_came_since(restart, store, monkeypatch):
    insert(store, [request("newer", context=["d1", "d2"])], T0 + 1_001)
    afresh, later = Looker(store, PLAN), FAR_FUTURE + 60
    expected = afresh.look(ROLLOUT, later)
    monkeypatch.setattr(RunningSummary, "_afresh", None)
    monkeypatch.setattr(Changes, "whole", whole := Mock(wraps=Changes.whole))
    verdict = Looker(store, PLAN, restart.file.parent).look(ROLLOUT, later)
    assert verdict == approximately(expected)
    assert verdict["unlisted"] == {"candidate": Unlisted(requests=7, documents=["d1", "d0", "d2"])}
    whole.assert_called_once_with(store, round((T0 + 1_000) * 1e6) + 1)


def test_other_steps_and_a_document_listed_meanwhile_are_taken_in(restart, store):
    insert(store, [acl("d0", "everyone")], T0 + 1_001)
    assert restart(Rollout(PLAN, (T0 - 1,))) == 1


@pytest.mark.parametrize("named", [print, Journal, saved._delete])
def test_a_copy_can_call_nothing_but_what_sums_are_made_of(named):
    with pytest.raises(UnpicklingError, match="no part of any sums"):
        pickles.loads(pickles.dumps(named), ())


@pytest.mark.parametrize("failing", [(query, "_ask"), (UnlistedUses, "_count")])
def test_a_look_that_fails_after_taking_up_a_copy_loses_nothing(
    restart, store, monkeypatch, failing
):
    monkeypatch.setattr(SavedFacts, "is_due", lambda *_: False)
    looker = Looker(store, PLAN, restart.file.parent)
    insert(store, [request("seen", status="error", context=["d3"])], T0 + 1_001)
    looker.look(ROLLOUT, FAR_FUTURE)
    insert(store, [request("unseen")], T0 + 1_002)
    for where, error in (((FactCache, "put"), OSError), (failing, StoreError)):
        with monkeypatch.context() as patch:
            patch.setattr(*where, Mock(side_effect=error))
            with pytest.raises(error):
                looker.look(ROLLOUT, FAR_FUTURE)
    expected = Looker(store, PLAN).look(ROLLOUT, FAR_FUTURE)
    assert looker.look(ROLLOUT, FAR_FUTURE) == approximately(expected)


def test_a_finding_that_was_withdrawn_meanwhile_counts_no_more(restart, store):
    insert(store, [ticket("old1", "t1", time=T0)], T0 + 1_001)  # now `old0` has the duplicate
    assert restart() == 2


def test_damage_anywhere_in_the_file_is_noticed(restart, store):
    whole = restart.file.read_bytes()
    places = 3, 200, whole.index(b"RunningSummary"), -40
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in (b"", whole[:100], whole[:-1], *flipped):
        restart.file.write_bytes(damaged)
        assert loaded(store, restart.file.parent) is None
        assert not restart.file.exists()
    restart.file.write_bytes(whole)
    assert len(loaded(store, restart.file.parent).held.cache) == 10


def delete(store, table, condition):
    store.execute(f"ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 1")


def lose_a_row(store):
    delete(store, "events", "request_id = 'old5'")


def restore_a_backup_that_has_as_many_rows(store):
    delete(store, "events", "request_id = 'new0'")
    insert(store, [request("another")], T0 + 1_000)


def receive_an_insert_from_long_ago(store):
    insert(store, [event("reask", "old2")], T0 + 2)


def lose_the_findings(store):
    delete(store, "findings", "true")


def delete_on_another_replica(store):
    with removal(store):
        pass


@pytest.mark.parametrize(
    "change",
    [
        lose_a_row,
        restore_a_backup_that_has_as_many_rows,
        receive_an_insert_from_long_ago,
        lose_the_findings,
        delete_on_another_replica,
    ],
)
def test_a_copy_is_deleted_if_the_store_is_not_what_it_was(restart, store, change):
    change(store)
    assert loaded(store, restart.file.parent) is None
    assert not restart.file.exists()


def test_a_copy_is_only_for_the_plan_and_the_code_that_made_it(restart, monkeypatch):
    whole = restart.file.read_bytes()
    assert restart(Rollout(plan(watching("ticket", "reask")), (T0,))) == 10
    restart.file.write_bytes(whole)
    monkeypatch.setattr(saved, "_code_digest", lambda: "the next release")
    assert restart() == 10


def test_events_that_land_while_a_copy_is_made_are_not_taken_for_seen(restart, store, monkeypatch):
    looker, contents = Looker(store, PLAN, restart.file.parent), saved._contents
    insert(store, [request("newer")], T0 + 1_010)
    looker.look(ROLLOUT, FAR_FUTURE)
    late = iter([event("reask", "old4")])

    def after_an_insert(*arguments):
        insert(store, [next(late)], T0 + 1_005)
        return contents(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(saved, "_contents", after_an_insert)
        looker.look(ROLLOUT, FAR_FUTURE)
    assert next(late, None) is None
    assert restart() == 3


def test_a_disk_with_little_room_gets_no_copy_and_stops_no_look(
    store, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000))
    insert(store, OLD, T0)
    looker = Looker(store, PLAN, tmp_path)
    verdicts = [looker.look(ROLLOUT, FAR_FUTURE) for _ in range(3)]
    assert verdicts[-1]["arms"]["candidate"]["requests"] == len(OLD)
    assert (list(tmp_path.iterdir()), caplog.text.count("too little room")) == ([], 1)


def test_no_copy_outlasts_an_erasure_another_replica_s_deletion_or_its_experiment(
    store, clock, tmp_path
):
    def copied():
        for _ in range(2):
            service.monitor.renew("exp")
        (path,) = tmp_path.iterdir()
        return path

    with closing(Service(store, clock, saved_facts=tmp_path)) as service:
        service.commands.start(plan_text(), "test")
        service.ingest(lines(OLD), "test")
        cut_short = shutil.copy(first := copied(), first.with_suffix(".killed.part"))
        service.monitor.begin_looks()
        assert (first.exists(), cut_short.exists()) == (True, False)
        service.deletions.erase("u2", "test")
        assert not list(tmp_path.iterdir())
        second = copied()
        assert len(loaded(store, tmp_path, plan()).held.cache) == len(OLD) - 1
        delete_on_another_replica(store)
        service.monitor.begin_looks()
        assert not second.exists()
        copied()
        for action in ("halt", "archive"):
            service.commands.run("exp", action, "test", "done")
        service.monitor.begin_looks()
        assert not list(tmp_path.iterdir())


def test_no_copy_outlasts_what_retention_deletes(store, clock, tmp_path):
    with closing(Service(store, clock, saved_facts=tmp_path, retention_days=2)) as service:
        service.ingest(lines([request("expired", arms={})]), "test")
        clock.now += 5 * 86_400
        service.commands.start(plan_text(), "test")
        service.ingest(lines([request("kept", time=clock.now)]), "test")
        for _ in range(2):
            service.monitor.renew("exp")
        assert len(list(tmp_path.iterdir())) == 1
        service.deletions.tidy()
        assert store.rows("SELECT request_id FROM events") == [("kept",)]
        assert not list(tmp_path.iterdir())


def test_a_stamp_that_a_trace_took_back_meanwhile_counts_no_more(restart, store):
    def traced(spans, arms, arrived):
        row = {"type": "request", "request_id": "trace", "user": "u9", "status": "answered"}
        row |= {"time": round(T0 * 1e6), "arrived": round(arrived * 1e6), "arms": arms}
        store.insert("events", json.dumps(row | {"trace_spans": spans}).encode())

    traced(1, {"exp": "candidate"}, T0 + 1_001)
    looker = Looker(store, PLAN, restart.file.parent)
    for _ in range(2):
        looker.look(ROLLOUT, FAR_FUTURE)
    assert len(loaded(store, restart.file.parent).held.cache) == 11
    traced(2, {}, T0 + 1_002)
    assert restart() == 2


@pytest.mark.parametrize("scans_that_work", [0, 1, 2])
def test_a_scan_that_fails_for_a_copy_stops_no_look(restart, store, monkeypatch, scans_that_work):
    """A restart scans every event once, and a save twice. A look needs none of these scans."""
    answers = [*[DEFAULT] * scans_that_work, *[StoreError("too many rows")] * 9]
    monkeypatch.setattr(
        saved, "_contents", scan := Mock(wraps=saved._contents, side_effect=answers)
    )
    insert(store, [request("newer")], T0 + 1_001)
    looker, afresh = Looker(store, PLAN, restart.file.parent), Looker(store, PLAN)
    for _ in range(3):
        assert looker.look(ROLLOUT, FAR_FUTURE) == approximately(afresh.look(ROLLOUT, FAR_FUTURE))
    assert scan.call_count == max(2, scans_that_work + 1)  # it is not tried again at every look


def test_a_copy_is_private_and_the_files_of_others_are_left_alone(restart, store):
    (notes := restart.file.with_name("notes.txt")).touch()
    assert restart.file.stat().st_mode & 0o077 == 0
    SavedFacts(store, notes.parent).prune(live=[])
    assert list(notes.parent.iterdir()) == [notes]
