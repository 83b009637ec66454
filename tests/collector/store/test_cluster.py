"""Two ClickHouse processes as shards, against one embedded engine."""

from contextlib import closing

import pytest

from stopline.analysis.errors import UserError
from stopline.collector.requests import export
from stopline.collector.store.client import Store, StoreError
from stopline.collector.store.migrate import migrate
from stopline.service.runtime.service import Service
from tests.support import world
from tests.support.events import T0, access, lines, plan_text, request, rules, traffic
from tests.support.stores import disk_full, down

pytestmark = pytest.mark.slow
DAY = 86_400


@pytest.fixture
def sharded(cluster_store, clock):
    with closing(Service(cluster_store, clock, retention_days=2)) as made:
        yield made


def rows_by_shard(store, condition="true"):
    return [s.value(f"SELECT count() FROM events_shard WHERE {condition}") for s in store.shards]


def test_the_verdict_over_two_shards_is_that_of_one_node(sharded, service, clock):
    def after(action):
        for each in (service, sharded):
            action(each)
            each.pipeline.sweep()
            while each.pipeline.is_rechecking:  # one sweep gives that only a second
                each.pipeline.sweep()
        clock.now += 3_000
        single, spread = (each.monitor.look("exp") for each in (service, sharded))
        assert spread == single
        return spread

    after(lambda each: each.commands.start(world.PLAN, "sam"))
    events = world.ordinary(1) + world.failures(T0 + 3_000)
    after(lambda each: each.ingest(lines(events), "test"))
    verdict = after(lambda each: each.ingest(lines(world.ordinary(2) + events[::3]), "test"))
    assert min(rows_by_shard(sharded.store)) > 300
    assert min(rows_by_shard(sharded.store, "request_id LIKE 'again-%'")) > 0
    assert verdict.arms["candidate"].requests > 50
    assert {alert.rule.partition(".")[2]: alert.failures for alert in verdict.alerts} == {
        "permission": 2,
        "duplicate_ticket": 5,
        "unconfirmed_action": 1,
        "should_have_abstained": 1,
        "pii": 2,
    }
    exports = [
        export.event_lines(s.store, *s.monitor.swept("exp")[:2], s.rollouts.plans)
        for s in (service, sharded)
    ]
    assert sorted(exports[0]) == sorted(exports[1])
    assert not after(lambda each: each.deletions.erase(world.BASELINE_USER, "sam")).alerts
    assert rows_by_shard(sharded.store, "request_id LIKE 'again-%'") == [0, 0]
    revoked_since_before = after(lambda each: each.ingest(lines([access("d0", False)]), "test"))
    assert "critical.permission" in rules(revoked_since_before)


def test_retention_reaches_every_shard(sharded, clock):
    sharded.ingest(lines([*world.ordinary(1), *world.failures()]), "test")
    clock.now += 4 * DAY
    sharded.deletions.tidy()
    assert rows_by_shard(sharded.store, "type != 'access'") == [0, 0]
    assert sharded.store.value("SELECT count() FROM findings") == 0


def test_a_lost_shard_is_an_outage_and_not_half_of_the_events(sharded, shards):
    sharded.commands.start(plan_text(), "sam")
    with down(shards[1]):
        with pytest.raises(StoreError):
            sharded.ingest(lines(request(f"r{number}") for number in range(20)), "test")
        assert rules(sharded.monitor.look("exp")) == ["check.freshness"]
        assert sharded.lease.seconds == 0


def test_a_url_that_does_not_match_the_shards_is_refused(cluster_store, shards):
    database = cluster_store.place.database
    with pytest.raises(UserError, match="was made with `cluster`"):
        migrate(Store.server(shards[0].url(database)))
    with pytest.raises(UserError, match="has 2 servers in 2 shards, and the URL names 1"):
        migrate(Store.server(shards[0].url(database, cluster="pair")))


def test_there_is_no_lease_while_any_shard_cannot_store_events(cluster_store, clock):
    with closing(Service(cluster_store, clock)) as service:
        for shard in cluster_store.shards:
            with disk_full(shard, ["events_shard"]):
                with pytest.raises(StoreError):
                    service.ingest(lines(traffic(50)), "test")
                with pytest.raises(StoreError):
                    service.pipeline.sweep()
            service.pipeline.sweep()
            clock.now += 2
            assert service.lease.seconds == 28
