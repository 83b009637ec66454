"""The one way to ClickHouse, embedded or on a server. Safe to share between threads."""

import logging
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import (
    ClickHouseError,
    DatabaseError,
    OperationalError,
    StreamFailureError,
)
from clickhouse_connect.driver.httputil import get_pool_manager_options
from urllib3 import BaseHTTPResponse, PoolManager
from urllib3.exceptions import HTTPError, ProtocolError

from stopline.analysis.errors import UserError
from stopline.analysis.text import printable
from stopline.collector.store.memo import ANY_TABLE, Memo
from stopline.collector.store.url import DATABASE, Address, parse_address

BACKUPS = "backups"
"""The one folder, within an embedded store's directory, where the engine may write a backup."""

_CONNECT_SECONDS = 3
_RETRY_WAIT_SECONDS = 1
_UNKNOWN_DATABASE = 81
_LONGEST_ERROR = 1_000
_ROWS = "rows"
_KEYS_PER_STATEMENT = 10_000  # the engine takes 256 KiB of SQL
# By default the engine takes up to 90% of the memory, and the process has other uses for it.
_MEMORY_SHARE = 0.5
# Compiling a query stalls its fourth run by up to a third of a second, and saves these no time.
_UNCOMPILED = {
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "compile_regular_expressions": 0,
    "compile_sort_description": 0,
}
_EMBEDDED_SETTINGS = {
    **_UNCOMPILED,
    "output_format_arrow_compression_method": "none",  # the result never leaves the process
    "input_format_parallel_parsing": 0,  # it costs a fifth more CPU, and inserts overlap anyway
}
# Without it, a fold that a request's new version overtakes leaves that request out, for one look.
_ONE_SNAPSHOT = {"enable_shared_storage_snapshot_in_query": 1}
# An idle replica asks 20 times a second, which by default fills the server's own log tables by
# most of a gigabyte a day. With these, only a query that fails is logged.
_QUIET_SETTINGS = {
    "log_queries_min_type": "EXCEPTION_BEFORE_START",
    "log_processors_profiles": 0,
    "log_query_threads": 0,
    "query_metric_log_interval": 0,
    "memory_profiler_step": 0,
    "query_profiler_real_time_period_ns": 0,
    "query_profiler_cpu_time_period_ns": 0,
}

# Every failure becomes a StoreError, which is logged once and not at each retry.
logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL)
logging.getLogger("urllib3").setLevel(logging.ERROR)


class StoreError(Exception):
    """The store could not be read or written. Trying again later may work."""

    def __init__(self, message: str = "", code: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        """ClickHouse's own, if it answered."""


class Store:
    """Every method blocks, and raises StoreError. Values reach SQL only as `{name:Type}`."""

    def __init__(self, connect: Callable[[], Client], place: Path | Address) -> None:
        self._connect, self.place = connect, place
        self._settings: Mapping[str, object] = {}
        # A client runs one query at a time, so a long look would hold up an insert that shared it.
        self._idle: queue.LifoQueue[Client] = queue.LifoQueue()
        self._unreachable: str | None = None
        self._retrying = threading.Lock()
        self._closed = False
        self._memo = Memo()
        self.cluster: str | None = None
        self.shards: Sequence[Store] = (self,)
        """The servers that hold events. This one comes first, and holds all other tables too."""

    @classmethod
    def embedded(cls, directory: Path, database: str = DATABASE) -> "Store":
        """A process can have one directory open, and a directory one process."""
        directory = directory.resolve()
        engine = {
            **_EMBEDDED_SETTINGS,
            "backups.allowed_path": str(directory / BACKUPS),
            "max_server_memory_usage_to_ram_ratio": _MEMORY_SHARE,
        }

        def connect(**options: Any) -> Client:
            return clickhouse_connect.get_client(
                interface="chdb", path=str(directory), chdb_options=engine, **options
            )

        try:
            first = connect()
        except ClickHouseError as error:
            raise UserError(
                f"cannot open the store in {directory}; is another `stopline serve` using it, or "
                "is its disk full?"
            ) from error
        with first:
            first.command("CREATE DATABASE IF NOT EXISTS {name:Identifier}", {"name": database})
            store = cls(lambda: connect(database=database), directory)
            store.value("SELECT 1")  # the engine stops when its last client closes
        return store

    @classmethod
    def server(cls, url: str) -> "Store":
        """Connects when first used, and then creates the URL's database if there is none."""
        address = parse_address(url)
        others = (replace(address, host=host, port=port) for host, port in address.shards)
        store, *shards = map(cls._at, (address, *others))
        store.cluster, store.shards = address.cluster, (store, *shards)
        return store

    @classmethod
    def _at(cls, address: Address) -> "Store":
        store = cls(lambda: _connect_or_create(address), address)
        store._settings = _server_settings(address)
        return store

    @property
    def where(self) -> str:
        """The directory or the address, fit for a log."""
        return str(self.place)

    @property
    def shared(self) -> bool:
        """Whether other replicas may be using it."""
        return isinstance(self.place, Address)

    @property
    def shard_table(self) -> str:
        """Where each shard keeps its events. Only a deletion needs to name it."""
        return "events_shard" if self.cluster else "events"

    def rows(self, sql: str, /, **parameters: object) -> Sequence[Sequence[Any]]:
        with self._client(writes=None) as client:
            return client.query(sql, parameters, dict(self._settings)).result_rows

    def value(self, sql: str, /, **parameters: object) -> Any:
        return self.rows(sql, **parameters)[0][0]

    def count(self, table: str) -> int:
        return self.counts([table])[table]

    def counts(self, tables: Sequence[str]) -> dict[str, int]:
        """Their rows. An embedded store is asked only about those that have been written to."""
        known = {table: self._known_about(table) for table in tables}
        if asked := [f"SELECT '{t}', count() FROM {t}" for t in tables if _ROWS not in known[t]]:
            for table, rows in self.rows(" UNION ALL ".join(asked)):
                known[table][_ROWS] = rows
        return {table: known[table][_ROWS] for table in tables}

    def totals(self, table: str, aggregates: str) -> Sequence[Any]:
        """Over the whole table. An embedded store is asked again only after a write to it."""
        if aggregates not in (known := self._known_about(table)):
            known[aggregates] = self.rows(f"SELECT {aggregates} FROM {table}")[0]
        return tuple(known[aggregates])

    def stream(self, sql: str, /, **parameters: object) -> Iterator[Sequence[Any]]:
        with (
            self._client(writes=None) as client,
            client.query_rows_stream(sql, parameters, dict(self._settings)) as rows,
        ):
            yield from rows

    def arrow(self, sql: str, /, **parameters: object) -> pa.Table:
        with self._client(writes=None) as client:
            return client.query_arrow(sql, parameters, dict(self._settings), use_strings=True)

    def execute(self, sql: str, /, **parameters: object) -> None:
        with self._client() as client:
            client.command(sql, parameters, settings=dict(self._settings))

    def insert(self, table: str, json_lines: bytes, *, once: str | None = None) -> None:
        """Durable on return. Of several inserts with the same `once`, the table keeps the first."""
        token = {} if once is None else {"insert_deduplication_token": once}
        with self._client(writes=table) as client:
            client.raw_insert(table, None, json_lines, {**self._settings, **token}, "JSONEachRow")

    def insert_columns(self, table: str, columns: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, columns.schema) as stream:
            stream.write(columns)
        data, settings = sink.getvalue().to_pybytes(), dict(self._settings)
        with self._client(writes=table) as client:
            client.raw_insert(table, columns.column_names, data, settings, "ArrowStream")

    def close(self) -> None:
        self._closed = True
        while not self._idle.empty():
            self._idle.get().close()
        for shard in self.shards[1:]:
            shard.close()

    def _known_about(self, table: str) -> dict[str, Any]:
        return {} if self.shared or self._closed else self._memo.about(table)

    @contextmanager
    def _client(self, writes: str | None = ANY_TABLE) -> Iterator[Client]:
        if self._closed:
            raise StoreError("the store is closed")
        if self._unreachable:
            self._retry()
        with self._memo.writing(writes) if writes else nullcontext(), self._borrowed() as client:
            yield client

    def _retry(self) -> None:
        """One thread waits for a server that hangs. The others fail soon, and do not pile up."""
        if self._retrying.acquire(timeout=_RETRY_WAIT_SECONDS):
            try:
                if self._unreachable:
                    with self._borrowed() as client:
                        client.command("SELECT 1")
                    self._unreachable = None
            finally:
                self._retrying.release()
        elif why := self._unreachable:
            raise StoreError(why)

    @contextmanager
    def _borrowed(self) -> Iterator[Client]:
        try:
            client = None
            with suppress(queue.Empty):
                client = self._idle.get_nowait()
            client = client or self._connect()
            try:
                yield client
            finally:
                self._idle.put(client)
        except (ClickHouseError, StreamFailureError, HTTPError, OSError) as error:
            code = getattr(error, "code", None)
            if self.shared and not code and isinstance(error, OperationalError | HTTPError):
                # The driver's own message has the query's parameters, which may be ids.
                self._unreachable = why = f"{self.where} does not answer: {_first_cause(error)}"
                raise StoreError(why) from None
            raise StoreError(printable(str(error)[:_LONGEST_ERROR]), code) from error


def among(expression: str, keys: Iterable[int]) -> list[str]:
    """Conditions, each short enough for one statement, that together match the keys."""
    texts = [str(key) for key in sorted(set(keys))]
    return [
        f"{expression} IN ({','.join(texts[first : first + _KEYS_PER_STATEMENT])})"
        for first in range(0, len(texts), _KEYS_PER_STATEMENT)
    ]


def _server_settings(address: Address) -> dict[str, object]:
    settings: dict[str, object] = {
        # A buffered insert would wait for the buffer, and could not be a compare-and-set.
        "async_insert": 0,
        # A cached answer would hide a halt, or the row that has won a slot.
        "use_query_cache": 0,
        # The fold would count a resent request twice, or not find its own subquery.
        "any_join_distinct_right_table_keys": 0,
        "enable_global_with_statement": 1,
        # A sign of life, so that only a server that hangs runs into the timeout.
        "http_headers_progress_interval_ms": address.timeout_seconds * 1_000 // 3,
    }
    if address.cluster:
        settings |= {
            # An insert returns once its shards have it, not once it is queued for them.
            "distributed_foreground_insert": 1,
            # A subquery must see every shard's events, and the tables that only this server has.
            "prefer_global_in_and_join": 1,
            # A figure from some of the shards would be a wrong figure.
            "skip_unavailable_shards": 0,
            "receive_timeout": address.timeout_seconds,
        }
    return settings


class _WholeReplies(PoolManager):
    """A server that dies while it writes its headers leaves what looks like an empty result."""

    def urlopen(self, *arguments: Any, **options: Any) -> BaseHTTPResponse:
        reply = super().urlopen(*arguments, **options)
        chunked = reply.headers.get("transfer-encoding") == "chunked"
        if not (chunked or reply.headers.get("content-length")):
            reply.close()
            raise ProtocolError("the reply was cut off")
        return reply


def _connect_or_create(address: Address) -> Client:
    def connect(database: str | None) -> Client:
        client = clickhouse_connect.get_client(
            interface=address.scheme,
            host=address.host,
            port=address.port,
            username=address.user,
            password=address.password,
            database=database,
            pool_mgr=_WholeReplies(**get_pool_manager_options(ca_cert=address.ca_cert)),
            connect_timeout=min(_CONNECT_SECONDS, address.timeout_seconds),
            send_receive_timeout=address.timeout_seconds,
            query_retries=0,
            autogenerate_session_id=False,
        )
        for name, value in (_QUIET_SETTINGS | _UNCOMPILED | _ONE_SNAPSHOT).items():
            # The server's owner may have fixed one, for an audit, and an older server may lack it.
            if (setting := client.server_settings.get(name)) and not setting.readonly:
                client.set_client_setting(name, value)
        return client

    try:
        return connect(address.database)
    except DatabaseError as error:
        if error.code != _UNKNOWN_DATABASE:
            raise
    with connect(None) as client:
        client.command(f"CREATE DATABASE IF NOT EXISTS {address.database}")
    return connect(address.database)


def _first_cause(error: BaseException) -> str:
    """The operating system's own words, which lie at the bottom of the driver's."""
    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return printable(str(error)[:_LONGEST_ERROR]) or type(error).__name__
