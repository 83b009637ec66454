import gzip
import json
import socket
import threading
import tracemalloc
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stopline.collector import writer
from stopline.collector.events import json_size, name_limits
from stopline.collector.events import schema as event_types
from stopline.collector.events.lines import MAX_LINE_BYTES
from stopline.service.web import bodies, dependencies
from stopline.service.web.bodies import MAX_BODY_BYTES, MAX_BODY_LINES
from tests.support.events import T0, body, event, lines, plan_text, request, rules, watching
from tests.support.services import TOKEN, eventually, run_stopline

pytestmark = pytest.mark.slow

VIOLATION = event("violation", "r-1", kind="pii", arms={"exp": "candidate"})
JSON = st.recursive(
    st.none() | st.text('[]{},"\\a', max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('],"\\'), inner),
    max_leaves=15,
)


def begin_post(live, length, first_bytes):
    sender = socket.create_connection(("127.0.0.1", urlsplit(live.url).port), 120)
    head = f"Host: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}\r\n\r\n"
    sender.sendall(f"POST /v1/events HTTP/1.1\r\n{head}".encode() + first_bytes)
    return sender


@given(JSON.filter(lambda value: isinstance(value, list | dict)), st.integers(1, 4))
def test_members_are_counted_as_a_parser_would(monkeypatch, value, most):
    monkeypatch.setattr(json_size, "_CHUNK", 7)
    text = json.dumps(value).encode() + b"\n[1,2,3,4,5,6]"
    assert json_size.has_more_members(text, most) == (len(value) > most)


def test_bodies_that_would_swell_are_refused_in_little_memory(live):
    zeros = b"0," * (MAX_BODY_BYTES // 2 - 20) + b"0]"
    keys = b"{%s}" % b",".join(b'"%d":0' % n for n in range(MAX_BODY_LINES + 1))
    cases = [
        (413, gzip.compress(b" " * (1 << 20)) * 2_000, {"Content-Encoding": "gzip"}),
        (413, iter([b" " * (1 << 20)] * 17), {}),
        (413, b"[" + zeros, {}),
        (413, keys, {}),
        (413, b"0\n" * (MAX_BODY_LINES + 1), {}),
        (422, b"[[" + zeros.replace(b"0,0,", b"[0],") + b"]", {}),
        (422, b"[" * MAX_BODY_BYTES, {}),
    ]
    tracemalloc.start()
    try:
        for status, content, headers in cases:
            reply = live.http.post("/v1/events", content=content, headers=headers)
            assert reply.status_code == status
        assert tracemalloc.get_traced_memory()[1] < 8 * MAX_BODY_BYTES
    finally:
        tracemalloc.stop()
    with begin_post(live, MAX_BODY_BYTES + 1, b"") as sender:
        assert sender.recv(100).startswith(b"HTTP/1.1 413")


def test_each_limit_on_a_line_takes_its_value_and_refuses_the_next(service):
    def nested(depth):
        return b'%s, "x": %s}' % (
            json.dumps(request("r")).encode()[:-1],
            b"[" * depth + b"]" * depth,
        )

    def padded(size):
        return json.dumps(request("r")).encode().ljust(size)

    limits = {
        event_types.MAX_ID_LENGTH: lambda n: request("r" * n),
        event_types.MAX_NAME_LENGTH: lambda n: event("score", "r", name="n" * n, value=1),
        event_types.MAX_DOCUMENT_LENGTH: lambda n: event("open", "r", document="d" * n),
        event_types.MAX_LIST_LENGTH: lambda n: request("r", context=list(range(n))),
        event_types.MAX_MAP_LENGTH: lambda n: request("r", versions=dict.fromkeys(range(1, n + 1))),
        MAX_LINE_BYTES: padded,
    }
    sent = [make(most + extra) for most, make in limits.items() for extra in (0, 1)]
    batch = service.ingest(lines([*sent, nested(200), nested(201), nested(100_000)]), "test")
    assert [refusal.line for refusal in batch.refusals] == [2, 4, 6, 8, 10, 12, 14, 15]


@pytest.mark.parametrize(
    ("named", "planned"),
    [
        (lambda name: event("score", "r", name=name, value=1), "good"),
        (lambda name: request("r", latency_ms={name: None}), "search"),
        (lambda name: request("r", failed_stage=name), "search"),
        (lambda name: request("r", experiment=name), "exp"),
        (lambda name: request("r", versions={name: 1}), "n0"),
        (lambda name: request("r", outcomes={name: 1}), "score.good"),
    ],
)
def test_distinct_names_are_limited_across_requests_but_a_plans_always_pass(
    service, clock, named, planned
):
    def refusals(*sent):
        return service.ingest.admit(lines(map(named, sent)), "test").refusals

    for first in range(0, name_limits.MOST_NAMES, 250):
        assert not refusals(*(f"n{n}" for n in range(first, first + 250)))
    service.commands.start(plan_text(watching("score.good", "latency.search")), "sam")
    (refusal,) = refusals("n7", planned, "one too many")
    assert refusal.line == 3
    assert '"one too many"; it would make over 1,000 different' in refusal.error
    clock.now += 86_400
    assert not refusals("one too many")


def test_a_violation_of_one_kind_too_many_still_halts(service):
    service.commands.start(plan_text(), "sam")
    others = [
        VIOLATION | {"kind": f"k{n}", "request_id": n, "arms": {"x": "y"}} for n in range(100)
    ]
    leak = VIOLATION | {"kind": "permission"}
    assert [r.line for r in service.ingest(lines([*others, VIOLATION, leak]), "t").refusals] == [
        101
    ]
    assert set(rules(service.monitor.verdict("exp"))) == {"critical.unknown", "critical.permission"}


def test_bodies_being_read_are_bounded_and_leave_room_for_a_violation(live, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 1 << 20)
    live.http.post("/v1/experiments", content=plan_text())
    batch = body([request("r-1")]).ljust(100_000)
    with begin_post(live, 2 << 20, b" " * (1 << 20)):
        eventually(lambda: getattr(live.app.state, "held_bytes", 0) == 1 << 20)
        busy = live.http.post("/v1/events", content=batch)
        assert (busy.status_code, busy.headers["Retry-After"]) == (429, "1")
        assert live.http.post("/v1/events", content=b"x\n" * 1_000).status_code == 429
        assert live.http.post("/v1/events", json=VIOLATION).status_code == 200
    eventually(lambda: live.http.post("/v1/events", content=batch).status_code == 200)
    assert live.app.state.held_bytes == 0


def test_a_body_that_stalls_gives_its_room_back(live, monkeypatch):
    monkeypatch.setattr(dependencies, "BODY_SECONDS", 0.2)
    with begin_post(live, 100, b"{") as sender:
        assert sender.recv(100).startswith(b"HTTP/1.1 408")


def test_a_full_queue_turns_batches_away_but_not_urgent_ones(store, monkeypatch):
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 10)
    release, insert, row = threading.Event(), store.insert, b'{"type":"reask"}\n'
    monkeypatch.setattr(store, "insert", lambda *given: release.wait() and insert(*given))
    queue = writer.Writer(store, lambda: T0)
    queue.submit(row)
    with pytest.raises(writer.BusyError):
        queue.submit(row)
    queue.submit(row, urgent=True)
    release.set()
    queue.close()
    assert store.value("SELECT count() FROM events") == 2


def test_refused_lines_are_listed_by_position_and_reason_without_their_text(live, store):
    text = "my salary is 90000; why?"
    sent = [
        request("r-0"),
        text.encode(),
        request("r-2", status=text),
        {"type": text},
        request("r-4", latency_ms={"total": text}),
        request("r-5", context={"question": f"what is missing; {text}"}),
        b'{"type": "reask", "question": "%s' % text.encode(),
    ]
    for _ in range(2):
        assert live.http.post("/v1/events", content=body(sent)).status_code == 422
    listed = live.http.get("/v1/refused").json()
    assert [(r["source"], r["line"]) for r in listed] == [("http:admin", n) for n in range(2, 8)]
    assert "salary" not in repr(store.rows("SELECT * FROM events"))
    shown = run_stopline("refused", "--limit", 2, STOPLINE_URL=live.url, STOPLINE_TOKEN=TOKEN)
    assert "http:admin:3: status is not valid; use one of" in shown.stdout.splitlines()[1]
