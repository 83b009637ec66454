"""The page on operations says what the product does."""

import re
from contextlib import closing

import pytest

from stopline.collector import writer
from stopline.collector.events import name_limits, schema
from stopline.collector.events.lines import MAX_LINE_BYTES
from stopline.collector.store.client import Store, StoreError
from stopline.collector.store.url import parse_address
from stopline.service.auth.roles import PERMISSIONS
from stopline.service.auth.token_store import MOST_TOKENS
from stopline.service.runtime.service import Service
from stopline.service.web import bodies, dependencies
from tests.support.clickhouse_server import ClickHouseServer
from tests.support.events import body, lines, plan_text, request
from tests.support.manual import blocks, page, run_line
from tests.test_docs import unmentioned

PAGE = "docs/operations.md"


@pytest.mark.slow
def test_the_commands_work_as_written(serve, monkeypatch):
    server = serve(STOPLINE_TOKEN="", name="manual")
    monkeypatch.chdir(server.directory)
    token = (server.directory / "stopline-data/admin-token").read_text().strip()
    server.http.headers["Authorization"] = f"Bearer {token}"
    server.http.post("/v1/experiments", content=plan_text(id="my-canary")).raise_for_status()
    server.http.post("/v1/events", content=body([request("r", "u-4", experiment="my-canary")]))
    for line in "".join(blocks(PAGE, "sh")).splitlines():
        code, output = run_line(line, server.url)
        assert code == (3 if "analyze" in line else 0), output


@pytest.mark.slow
def test_the_grants_are_enough(tmp_path):
    server = ClickHouseServer(tmp_path, password="p")
    server.grants = blocks(PAGE, "sql")[0].split(" TO stopline;\n")[:-1]
    with server, closing(Store.server(server.url())) as store, closing(Service(store)) as service:
        with pytest.raises(StoreError, match="ACCESS_DENIED"):
            store.execute("DROP TABLE log")
        service.commands.start(plan_text(), "sam")
        service.ingest(lines([request("r-1", "u-1"), request("r-2", "u-2")]), "test")
        service.deletions.erase("u-1", "sam")
        assert service.monitor.look("exp").arms["candidate"].requests == 1


def test_the_limits_are_the_real_ones():
    stated = re.findall(r"^\| [^|]+ \| ([\d,]+)( [KM]iB)?", page(PAGE), re.MULTILINE)
    scale = {"": 1, " KiB": 1 << 10, " MiB": 1 << 20}
    assert [int(number.replace(",", "")) * scale[unit] for number, unit in stated] == [
        *(bodies.MAX_BODY_BYTES, bodies.MAX_BODY_LINES, dependencies._MAX_JSON_BYTES),
        *(dependencies.BODY_SECONDS, MAX_LINE_BYTES, 200, schema.MAX_ID_LENGTH),
        *(schema.MAX_DOCUMENT_LENGTH, schema.MAX_NAME_LENGTH, schema.MAX_LIST_LENGTH),
        *(
            schema.MAX_MAP_LENGTH,
            name_limits.MOST_NAMES,
            name_limits.MOST_KINDS,
            bodies.MAX_HELD_BYTES,
        ),
        *(bodies._ROOM_FOR_SMALL_BYTES, writer.MAX_QUEUED_BYTES, MOST_TOKENS),
    ]


def test_every_table_and_role_is_described_and_the_urls_are_valid(store):
    assert unmentioned([name for (name,) in store.rows("SHOW TABLES")], PAGE) == []
    assert unmentioned(PERMISSIONS, PAGE) == []
    single, sharded = map(parse_address, blocks(PAGE, "text"))
    assert (single.timeout_seconds, sharded.shards) == (15, (("ch-2", 8123),))
