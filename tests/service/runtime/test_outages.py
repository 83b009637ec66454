"""The service on a real ClickHouse server that is killed, frozen or out of space."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from stopline.analysis.errors import UserError
from stopline.collector.store.client import Store, StoreError
from stopline.service.journal import Journal
from stopline.service.runtime import pending, startup
from stopline.service.runtime.lease import LEASE_SECONDS, RECOVERY_SECONDS
from stopline.service.runtime.service import Service
from tests.support.events import T0, event, lines, plan_text, request, rules, traffic, user_in
from tests.support.services import eventually
from tests.support.stores import disk_full, down, hung

pytestmark = pytest.mark.slow
CANARY_USER = user_in(5_000, 10_000)
LEAK = event("violation", "r-1", T0, kind="permission", user=CANARY_USER)


@pytest.fixture
def boot(server_store, server_url, clock, tmp_path):
    """Starts a replica. A second of the same name is the first after a crash."""
    with ExitStack() as stack:

        def start(name="a"):
            store = stack.enter_context(closing(Store.server(server_url)))
            made = Service(store, clock, journal=Journal(tmp_path / name))
            stack.callback(made.writer.close)
            return made

        yield start


@pytest.fixture
def running(boot):
    made = boot()
    made.commands.start(
        plan_text(step_units=5, step_time="1m", window="1m", stale_after="1d"), "sam"
    )
    return made


@pytest.fixture(params=["down", "disk full"])
def outage(request, clickhouse, server_store):
    return down(clickhouse) if request.param == "down" else disk_full(server_store)


def send_in_vain(service, *events):
    with pytest.raises(StoreError):
        service.ingest(lines(events), "test")


def violations(store):
    return store.value("SELECT count() FROM events WHERE type = 'violation'")


def test_the_lease_ends_with_the_store_and_returns_after_it(running, outage, clock):
    with outage:
        send_in_vain(running, request("r-1"))
        assert running.lease.seconds == 0
        with pytest.raises(StoreError):
            running.pipeline.sweep()
        assert running.lease.seconds == 0
    running.pipeline.sweep()
    assert running.lease.seconds == 0  # another replica may still have a halt to store
    clock.now += RECOVERY_SECONDS
    assert running.lease.seconds == LEASE_SECONDS - RECOVERY_SECONDS


def test_a_violation_halts_at_once_and_is_stored_though_never_resent(running, outage, boot):
    with outage:
        for _ in range(2):
            send_in_vain(running, request("r-0"), LEAK)
        assert rules(running.monitor.verdict("exp")) == ["critical.permission"]
    running.pipeline.sweep()
    assert (violations(running.store), running.pending.unstored) == (1, frozenset())
    recorded = boot("another").monitor.verdict("exp")
    assert (recorded.state, recorded.reasons[0].superseded) == ("halted", False)


def test_halts_and_violations_outlast_a_restart_in_the_outage(running, outage, boot, tmp_path):
    running.commands.start(plan_text(id="other"), "sam")
    secret = running.tokens.create("night-shift", "operator", "admin")
    with outage:
        send_in_vain(running, LEAK | {"arms": {"exp": "candidate"}})
        answer = running.commands.run("other", "halt", "sam", "it looks wrong")
        assert (answer.state, answer.warnings[0].code) == ("halted", "halt_unrecorded")
        assert "only in memory" not in answer.warnings[0].message
        restarted = boot()
        assert [each.state for each in restarted.rollouts.all.values()] == ["halted"] * 2
        assert "night-shift" in restarted.tokens.by_name
    restarted.pipeline.sweep()
    assert not restarted.rollouts.notes("other")
    assert violations(restarted.store) == 1
    halt = boot("another").rollouts["other"].log[-1]
    assert (halt.action, halt.actor, halt.reason) == ("halt", "sam", "it looks wrong")
    files = {path.name: path.read_bytes() for path in (tmp_path / "a").iterdir()}
    assert files.keys() == {"log", "tokens", "rows", "reserve"}
    assert secret.encode() not in files["tokens"]


def test_a_start_in_an_outage_does_not_call_stored_evidence_superseded(running, clickhouse, boot):
    running.ingest(lines([LEAK]), "test")
    with down(clickhouse):
        (reason,) = boot().monitor.verdict("exp").reasons
    assert (reason.rule, reason.superseded) == ("critical.permission", False)


def test_a_violation_that_is_nobodys_halts_after_its_minute(running, clickhouse, clock):
    with down(clickhouse):
        send_in_vain(running, event("violation", "r-9", T0, kind="permission"))
        assert running.rollouts["exp"].live
        clock.now += 61
        with pytest.raises(StoreError):
            running.pipeline.sweep()
        assert running.rollouts["exp"].state == "halted"


def test_nothing_that_halts_waits_for_a_store_that_hangs(running, clickhouse):
    running.commands.start(plan_text(id="other", ramp=[0.01]), "sam")
    with ThreadPoolExecutor() as pool, hung(clickhouse):
        sending = pool.submit(running.ingest, lines([LEAK]), "test")
        answer = running.commands.run("other", "halt", "sam", "now")
        assert (answer.state, answer.warnings[0].code) == ("halted", "halt_unrecorded")
        eventually(lambda: running.pending.owes)
        assert (running.rollouts["exp"].state, running.lease.seconds) == ("halted", 0)
        assert not sending.done()
    running.pipeline.sweep()
    assert running.store.value("SELECT uniqExact(experiment) FROM log WHERE slot = ''") == 2


def test_a_flood_of_violations_is_bounded_and_its_last_still_halts(running, outage, monkeypatch):
    monkeypatch.setattr(pending, "MOST_OWED", 5)
    elsewhere = [LEAK | {"request_id": n, "arms": {"other": "candidate"}} for n in range(20)]
    with outage:
        send_in_vain(running, *elsewhere, LEAK)
        assert (len(running.pending.unstored), running.rollouts["exp"].state) == (5, "halted")


def test_with_the_store_down_at_every_look_the_verdict_holds(running, clickhouse, clock):
    running.ingest(lines(traffic(1_200, success=(0.6, 0.9))), "test")
    clock.now += 600
    assert running.monitor.look("exp").decision == "promote"
    with down(clickhouse):
        for _ in range(3):
            clock.now += 600
            assert rules(running.monitor.look("exp")) == ["check.freshness"]
        with pytest.raises(StoreError):
            running.commands.run("exp", "promote", "sam", "it said so before")
    assert running.rollouts["exp"].state == "running"


def test_a_first_start_needs_the_store_and_says_why(clickhouse, server_url, tmp_path, monkeypatch):
    def refusal(url):
        with pytest.raises(UserError) as raised, startup.open_service(tmp_path, url, 1, None):
            pass
        return str(raised.value)

    assert "Authentication failed" in refusal(server_url.replace("s3cret", "wr0ng"))
    monkeypatch.setattr(startup, "FIRST_CONTACT_SECONDS", 0)
    with down(clickhouse):
        assert refusal(server_url).endswith("Connection refused; check --clickhouse")


def test_facts_that_were_saved_for_an_earlier_store_do_not_stay(server_url, tmp_path):
    (tmp_path / "facts").mkdir()
    (copy := tmp_path / "facts" / f"{'a' * 32}-0.facts").touch()
    with startup.open_service(tmp_path, server_url, 1, None) as service:
        service.monitor.begin_looks()
    assert not copy.exists()


def test_a_newer_store_stops_a_start_and_is_an_outage_after_one(
    server_store, server_url, boot, tmp_path
):
    with startup.open_service(tmp_path, server_url, 1, None):
        server_store.insert("migrations", b'{"number": 9000}')
    with pytest.raises(UserError, match="newer"), startup.open_service(tmp_path, server_url, 1, 2):
        pass
    send_in_vain(boot(), request("r-1"))


def test_the_journal_spends_its_reserve_on_a_halt(tmp_path, monkeypatch):
    journal, fsync = Journal(tmp_path), os.fsync

    def fsync_on_a_full_disk(descriptor):
        if (tmp_path / "reserve").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_on_a_full_disk)
    assert not journal.save("log", b"a copy can wait")
    name = journal.add("halt", b"this cannot")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: b"this cannot"}


def test_without_a_journal_the_operator_is_told_to_halt_again(store, clock, tmp_path):
    (tmp_path / "a file").touch()
    with closing(Service(store, clock, journal=Journal(tmp_path / "a file" / "j"))) as service:
        service.commands.start(plan_text(), "sam")
        with disk_full(store):
            assert (
                "halt again"
                in service.commands.run("exp", "halt", "sam", "now").warnings[0].message
            )


def test_a_damaged_journal_does_not_keep_the_service_down(running, boot, tmp_path, caplog):
    for name in ("log", "tokens", "halt-0", "violations-0"):
        (tmp_path / "a" / name).write_bytes(b"\0\0")
    assert boot().rollouts["exp"].state == "running"
    assert caplog.text.count("cannot be read") == 4
