"""Whatever the caller passes, the line is one that the server's own decoder accepts."""

import enum
import hashlib
import hmac
import itertools
import json
import pathlib
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stopline.collector.events import schema as server
from stopline.collector.events.lines import MAX_LINE_BYTES
from stopline_client import events, values
from stopline_client.bucket import bucket
from stopline_client.permissions import PermissionWriter
from stopline_client.request import Details

decode = server.DECODER.decode
WRITER = events.EventWriter(values.identifier, lambda field, why: None)


class Level(enum.Enum):
    HARD = "hard"


class Passage:
    def __str__(self):
        return "confidential text"


class Explosive:
    def __getattr__(self, name):
        raise RuntimeError

    def __iter__(self):
        raise RuntimeError


ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.binary()
    | st.uuids()
    | st.decimals()
    | st.datetimes()
    | st.timedeltas()
    | st.builds(Explosive)
    | st.sampled_from(
        ["x" * 5_000, "\ud800", "#", 10**5_000 // 10**4_000, np.float32("nan"), np.ones((2, 2))]
    ),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers() | st.none(), inner),
    max_leaves=6,
)
REQUIRED = {"request_id": "r", "user": "u", "status": "answered"}


def test_the_client_knows_every_field_and_limit_of_the_server():
    fields = {kind: set(each.__struct_fields__) for kind, each in server.EVENT_TYPES.items()}
    del fields["history"]  # only the service writes it
    fields["request"].remove("trace_spans")  # and this
    assert fields == events.FIELDS
    assert fields["request"] == {*Details.__annotations__, "request_id", "user", "org", "time"}
    limits = {name: limit for name, limit in vars(values).items() if name.startswith("MAX_")}
    assert limits == {name: getattr(server, name) for name in limits}
    assert events.MAX_LINE_BYTES == MAX_LINE_BYTES


@pytest.mark.parametrize("field", sorted(events.FIELDS["request"] - {*events.USED}))
@given(value=ANYTHING)
def test_no_value_costs_a_request_its_line(field, value):
    line = WRITER.line("request", REQUIRED | WRITER.clean("request", {field: value}))
    assert isinstance(decode(line), server.Request)


@pytest.mark.parametrize("field", events.USED)
@given(value=ANYTHING)
def test_used_documents_cost_a_request_its_line_only_if_one_is_left_out(field, value):
    mended = []
    writer = events.EventWriter(values.identifier, lambda *why: mended.append(why))
    line = writer.line("request", REQUIRED | writer.clean("request", {field: value}))
    if mended:
        with pytest.raises(msgspec.ValidationError, match=field):
            decode(line)
    else:
        assert isinstance(decode(line), server.Request)


PERMISSIONS = {
    "access": {"document": "d", "allowed": True, "user": "u"},
    "acl": {"document": "d", "allow": ["everyone"]},
    "member": {"user": "u", "groups": ["g"]},
}
PRINCIPALS = st.lists(st.builds("{}:{}".format, st.sampled_from(["user", "org"]), st.text()))


@pytest.mark.parametrize("kind", PERMISSIONS)
@given(data=st.data(), value=ANYTHING | PRINCIPALS)
def test_the_server_takes_a_permission_unless_the_client_found_a_fault(kind, data, value):
    fields = PERMISSIONS[kind] | {data.draw(st.sampled_from(sorted(events.FIELDS[kind]))): value}
    line, fault = PermissionWriter(values.identifier).write(kind, fields, None)
    if fault is None:
        assert isinstance(decode(line), server.EVENT_TYPES[kind])
    elif line is not None:
        with pytest.raises(msgspec.ValidationError, match=r"got `null`"):
            decode(line)


@pytest.mark.parametrize(
    "value", [None, Explosive(), float("nan"), {1: []}, "\ud800", [[]]], ids=lambda _: "bad"
)
def test_no_method_raises(client, value):
    everything = dict.fromkeys(Details.__annotations__, value)
    with client.request(value, user=value, org=value, time=value, **everything) as request:
        with request.stage(value):
            request.set(**everything)
        request.question(value, value)
        assert request.violation(value, value)
    for send in (client.reask, client.open, client.ticket, client.score, client.label):
        for number in range(5):
            assert send(*[value] * number, surprise=value) in (True, False)
    assert client.violation(value, value, value, arms=value)
    assert not client.access(value, allowed=value)
    assert not client.acl(value, value, value, value, value, wait_seconds=value)
    assert not client.member(value, group=value, groups=value)
    assert client.flush(60)


def test_everyday_python_values_are_converted(client, delivered):
    with client.request(
        user=uuid.UUID(int=1),
        request_id=np.int64(7),
        time=datetime(2026, 1, 1, tzinfo=UTC),
        groups={"b", "a"},
        difficulty=Level.HARD,
        cost=Decimal("0.25"),
        retrieved=np.array([3, 1]),
        context=(name for name in [pathlib.PurePosixPath("a/b.pdf")]),
        cited="only one",
        latency_ms={"total": timedelta(seconds=2), "rerank": np.float32(1.5)},
        outcomes={"reask": np.bool_(False)},
        status=" Abstained",
    ):
        pass
    assert delivered()[-1] == {
        "type": "request",
        "time": 1_767_225_600,
        "user": "00000000-0000-0000-0000-000000000001",
        "request_id": "7",
        "groups": ["a", "b"],
        "difficulty": "hard",
        "cost": 0.25,
        "retrieved": ["3", "1"],
        "context": ["a/b.pdf"],
        "cited": ["only one"],
        "latency_ms": {"total": 2_000, "rerank": 1.5},
        "outcomes": {"reask": False},
        "status": "abstained",
    }
    assert client.stats().mended == 0


def test_nan_costs_only_its_own_value_and_is_counted(client, delivered):
    with client.request(user="u", cost=float("nan"), latency_ms={"a": np.nan, "b": 1}):
        pass
    client.score("r", "correct", np.nan)
    _, request, score = delivered()
    assert "cost" not in request
    assert request["latency_ms"].keys() == {"b", "total"}
    assert score["value"] is None
    assert client.stats().mended == 3


def test_text_is_neither_sent_nor_logged_by_accident(client, delivered, caplog):
    with client.request(user="u", question="confidential text") as request:
        request.set(context=[Passage()], cited=[Passage(), "d"], groups=[Passage(), "g"])
    client.ticket("r", "t", key="confidential text", confirmed=True)
    *_, request, ticket = delivered()
    assert "confidential" not in json.dumps(delivered()) + caplog.text
    assert (request["context"], request["cited"]) == ([None], [None, "d"])
    assert "groups" not in request
    assert ticket["key"] == server.hashed_key("confidential text")
    assert values.hashed_key(ticket["key"]) == ticket["key"]


def test_long_ids_stay_distinct_and_still_cover_their_chunks():
    long = "d" * 3_000
    assert values.identifier(long + "a") != values.identifier(long + "b")
    assert values.document(long + "#" + long).startswith(values.document(long) + "#")


def test_an_endless_list_of_long_ids_fits_one_line():
    endless = (f"{number}{'x' * 500}" for number in itertools.count())
    cleaned = WRITER.clean("request", {"retrieved": endless, "context": ["kept"]})
    line = WRITER.line("request", REQUIRED | cleaned)
    assert len(line) < MAX_LINE_BYTES
    assert decode(line).context == ["kept"]


def test_the_word_false_is_false(client, delivered):
    client.access("d", allowed="false")
    assert delivered()[0]["allowed"] is False


def test_one_pseudonym_stands_for_the_user_everywhere(connect, stub):
    client = connect(pseudonym_key="key\n")
    pseudonym = hmac.new(b"key", b"42", hashlib.sha256).hexdigest()[:32]
    assert client.pseudonym(42) == pseudonym
    assert client.assign("exp", 42).bucket == bucket("exp", pseudonym)
    client.access("d", allowed=False, user="42")
    with client.request("exp", user=42) as request:
        assert request.assignments["exp"].bucket == bucket("exp", pseudonym)
        request.violation("permission")
    client.violation("permission", user=42)
    assert client.flush(60)
    assert [event["user"] for event in stub.events] == [pseudonym] * 5
