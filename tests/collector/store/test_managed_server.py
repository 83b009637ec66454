"""A server as others set it up: replicated, with caches, and with every log that it ships with."""

import shutil
from contextlib import closing

import pytest

from stopline.analysis.errors import UserError
from stopline.collector.store import migrate as schema
from stopline.collector.store.client import Store, StoreError
from stopline.collector.store.migrate import migrate
from stopline.service.runtime.service import Service
from tests.support.clickhouse_server import ClickHouseServer
from tests.support.events import lines, plan_text, request
from tests.support.prometheus import DEPLOY
from tests.support.stores import migrated

pytestmark = pytest.mark.slow

LOGS = ("query_log", "processors_profile_log", "query_thread_log", "part_log", "error_log")
REPLICATION = "<zookeeper><implementation>testkeeper</implementation></zookeeper>"
PROFILES = {
    "cloud": "<cloud_mode>1</cloud_mode>",
    "cached": "<use_query_cache>1</use_query_cache>"
    + "".join(
        f"<query_cache_{what}_handling>ignore</query_cache_{what}_handling>"
        for what in ("system_table", "nondeterministic_function")
    ),
    "old": "<compatibility>25.8</compatibility>"
    "<any_join_distinct_right_table_keys>1</any_join_distinct_right_table_keys>"
    "<enable_global_with_statement>0</enable_global_with_statement>",
    "audited": "<constraints><log_queries_min_type><const/></log_queries_min_type></constraints>",
}


@pytest.fixture(scope="module")
def clickhouse(tmp_path_factory):
    logs = "".join(f"<{n}><database>system</database><table>{n}</table></{n}>" for n in LOGS)
    server = ClickHouseServer(tmp_path_factory.mktemp("managed"), config=logs + REPLICATION)
    server.profiles = PROFILES
    with server:
        yield server


def signed_in(url, user):
    return url.replace("://", f"://{user}@")


def logged(store, table, condition):
    store.execute("SYSTEM FLUSH LOGS")
    return store.value(f"SELECT count() FROM system.{table} WHERE {condition}")


def test_clickhouse_cloud_is_refused_before_any_table_is_made(server_url):
    with closing(Store.server(signed_in(server_url, "cloud"))) as store:
        with pytest.raises(UserError, match="it is ClickHouse Cloud, so a read may miss"):
            migrate(store)
        assert not store.rows("SHOW TABLES")


def test_a_replicated_table_is_refused_if_it_is_one_of_stoplines(server_store):
    store = server_store
    store.execute("CREATE TABLE theirs AS log ENGINE = ReplicatedMergeTree('/t', 'r') ORDER BY ()")
    migrate(store)
    store.execute("RENAME TABLE log TO old_log, theirs TO log")
    with pytest.raises(UserError, match="its table log has the engine ReplicatedMergeTree"):
        migrate(store)


@pytest.mark.parametrize("engine", ["Replicated", "Shared"])
def test_a_replicated_database_is_refused(server_url, monkeypatch, engine):
    """This build cannot create one, so its row of `system.databases` is made up."""
    row = f"(SELECT currentDatabase() AS name, '{engine}' AS engine)"
    monkeypatch.setattr(
        schema, "_REPLICATION", schema._REPLICATION.replace("system.databases", row)
    )
    with (
        closing(Store.server(server_url)) as store,
        pytest.raises(UserError, match=f"its database has the engine {engine}"),
    ):
        migrate(store)


def test_a_profile_that_caches_answers_is_overruled(server_url):
    """This build has no cache to fill, so the setting itself is asked for."""
    with closing(Store.server(signed_in(server_url, "cached"))) as store:
        assert store.value("SELECT getSetting('query_cache_system_table_handling')") == "ignore"
        assert not store.value("SELECT getSetting('use_query_cache')")


def test_a_profile_with_other_rules_for_joins_counts_a_resent_request_once(server_url, clock):
    with migrated(signed_in(server_url, "old")) as store, closing(Service(store, clock)) as service:
        service.commands.start(plan_text(), "sam")
        for _ in range(2):
            service.ingest(lines([request("r", time=clock.now)]), "test")
        assert service.monitor.look("exp").arms["candidate"].requests == 1
        assert store.value("SELECT getSetting('enable_shared_storage_snapshot_in_query')")


def test_of_a_replicas_queries_only_one_that_fails_is_logged(server_store, clock):
    store, ours = server_store, f"current_database = '{server_store.place.database}'"
    # The driver asks a new connection for the server's settings before it can change any.
    ours += " AND NOT match(query, 'version\\(\\)|FROM system.settings LIMIT|AS check')"
    with closing(Service(store, clock)) as service:
        service.commands.start(plan_text(), "sam")
        clock.now += 60
        service.pipeline.sweep()
        service.rollouts.sync()
        service.tokens.refresh()
        service.monitor.look("exp")
    with pytest.raises(StoreError):
        store.value("SELECT mistake")
    assert logged(store, "query_log", f"{ours} AND exception = ''") == 0
    assert logged(store, "query_log", f"{ours} AND query LIKE 'SELECT mistake%'") == 1
    unlogged = "query_id NOT IN (SELECT query_id FROM system.query_log)"
    assert logged(store, "processors_profile_log", unlogged) == 0


def test_a_server_that_insists_on_logging_every_query_gets_its_way(server_url):
    with migrated(signed_in(server_url, "audited")) as store:
        store.value("SELECT 4242")
        assert logged(store, "query_log", "query LIKE 'SELECT 4242%' AND type = 'QueryStart'") == 1


def test_composes_settings_leave_only_logs_that_expire(clickhouse, server_url):
    """Last, since it changes the server."""
    clickhouse.kill()
    shutil.rmtree(clickhouse.directory / "data")
    shutil.copytree(DEPLOY / "clickhouse", clickhouse.directory / "config.d")
    clickhouse.start()
    with migrated(server_url) as store:
        store.execute("SYSTEM FLUSH LOGS")
        kept = store.rows(
            "SELECT name, engine_full LIKE '%TTL event_date + toIntervalDay(7)%' "
            "FROM system.tables WHERE database = 'system' AND engine = 'MergeTree'"
        )
    assert dict(kept) == {"query_log": 1, "error_log": 1}
