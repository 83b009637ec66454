"""From spans to a request, with no store."""

import json

import msgspec
import pytest

from stopline.collector.traces import merge, otlp
from stopline.collector.traces.spans import read_spans
from tests.support.events import T0
from tests.support.traces import TRACE, call, decoded, encoded, export, flag, retriever, root, span

FLAGS = {"exp": "exp", "otlp-demo": "otlp-demo", "otlp-demo2": "otlp-demo2"}
FIRST_TOKEN = {"gen_ai.response.time_to_first_chunk": 0.25}
WROTE = {"llm.output_messages.0.message.content": "Hello"}
RETRIEVAL = {"gen_ai.operation.name": "retrieval"}


def versions(body, key=None):
    """By the start of the trace's id. Both encodings must agree."""

    def read(media_type):
        parts = read_spans(decoded(body, media_type), FLAGS, key).parts
        return {id_[:4]: merge.version_of(id_, part.spans) for id_, part in parts.items()}

    found = read(otlp.PROTOBUF)
    assert read(otlp.JSON) == found
    return found


def version(*spans, key=None, resource=()):
    return versions(export(spans, resource), key)[TRACE[:4]]


def request(*spans, **options):
    event, problem = version(*spans, **options)
    assert problem is None
    return event


@pytest.fixture
def capture(shared):
    def read(name):
        posts = map(json.loads, shared(f"data/otlp/{name}.jsonl").read_text().splitlines())
        return {"resourceSpans": [each for post in posts for each in post["resourceSpans"]]}

    return read


def test_the_captured_traces_give_their_requests(capture):
    found = versions(capture("langchain"))
    assert found.pop("fd3e") is None  # no user and no flag
    shown = {
        id_: (e["user"], e["session"], e.get("arms"), e["status"], *e.get("tokens", {}).values())
        for id_, (e, _) in found.items()
    }
    assert shown == {
        "6f48": ("bo", "s-bo", {"otlp-demo": "candidate"}, "answered", 120, 9),
        "0c2c": ("bo", "s-bo", {"otlp-demo": "candidate"}, "answered", 240, 18),
        "871a": ("ari", "s-ari", {"otlp-demo": "control"}, "answered"),
        "dadd": ("ed", "s-ed", None, "error"),
    }
    plain = found["6f48"].event
    assert plain["retrieved"] == ["it/vpn#1", "hr/salaries#1", "hr/leave#1"]
    assert plain["versions"] == {"model": "gpt-4o-mini", "served_model": "gpt-4o-mini-2024-07-18"}
    assert found["0c2c"].event["latency_ms"].keys() == {"generate", "tool", "total"}
    assert found["dadd"].event["failed_stage"] == "generate"
    assert not any("context" in each.event for each in found.values())


@pytest.mark.parametrize(
    ("name", "key", "retrieved"),
    [
        ("langchain-50-documents", None, None),
        ("langchain-no-ids", None, None),
        ("langchain-no-ids", "source", ["it/vpn", "hr/salaries", "hr/leave"]),
        ("langchain-no-ids", "url", None),
        ("langchain-text-hidden", None, ["it/vpn#1", "hr/salaries#1", "hr/leave#1"]),
    ],
)
def test_a_retrieved_list_is_whole_or_unknown(capture, name, key, retrieved):
    (found,) = versions(capture(name), key).values()
    assert (found.event.get("retrieved"), found.problem) == (retrieved, None)


@pytest.mark.parametrize("name", ["langchain", "langchain-text-hidden", "langchain-no-ids"])
def test_no_text_is_kept(capture, name):
    body = capture(name)
    assert "Reset the VPN" in json.dumps(body)
    parts = read_spans(decoded(body), FLAGS, "source").parts
    assert b" " not in msgspec.json.encode([part.spans for part in parts.values()])


def test_a_value_that_is_not_valid_is_not_kept_and_refuses_the_request():
    said = {"stopline.status": "my salary", "stopline.question": "my salary"}
    reading = read_spans(decoded(export([root(said)])), FLAGS, None)
    assert b"salary" not in msgspec.json.encode(reading.parts[TRACE].spans)
    assert reading.unknown_attributes == {"stopline.question"}
    assert version(root(said)).problem.startswith("stopline.status is not valid; use one of answ")


def test_any_span_may_state_a_field_and_no_document_is_forgotten():
    first = {"stopline.context": ["a", "b"], "stopline.difficulty": "easy", "stopline.groups": []}
    second = {"stopline.context": '["c", "a"]', "stopline.difficulty": "hard"}
    maps = {"stopline.attributes.team": "it", "stopline.tokens.output": 7}
    event = request(root(maps), span(2, first), span(3, second, at=(1, 2)), call(4))
    assert (event["context"], event["groups"], event["difficulty"]) == (["a", "b", "c"], [], "hard")
    assert (event["attributes"], event["tokens"]) == ({"team": "it"}, {"input": 100, "output": 7})
    assert (event["time"], event["latency_ms"]) == (T0, {"generate": 1000, "total": 2000})


def test_the_user_is_the_stated_one_then_the_traced_one_then_the_flags():
    assert request(root(), call(2))["user"] == "bo"
    assert request(root(), call(2, values={"user.id": 42}))["user"] == "42"
    assert request(root({"stopline.user": "al"}), call(2, values={"user.id": 42}))["user"] == "al"
    hidden = call(2, values={"user.id": "__REDACTED__"})
    assert "names no user" in version(root({"stopline.arms.exp": "a"}, events=[]), hidden).problem


def test_only_an_experiments_flag_that_split_is_a_stamp():
    others = [flag(reason="static"), flag("on", "acme", key="dark-mode")]
    assert "arms" not in (event := request(root(events=others), call(2)))
    assert event["user"] == "bo"
    enrolled = root(events=[*others, flag(reason="SPLIT")])
    assert request(enrolled, call(2))["arms"] == {"exp": "candidate"}


def test_a_trace_with_no_stage_is_no_request_unless_an_enrolled_users_failed():
    assert version(root()) is None
    assert version(root(), resource={"stopline.arms.exp": "control"}) is None
    assert version(root(events=[flag(reason="static")], error="KeyError")) is None
    assert request(root(error="KeyError"))["status"] == "error"


def test_a_whole_service_may_state_its_arm():
    spans = root(events=[]), call(2, values={"user.id": "bo"})
    assert request(*spans, resource={"stopline.arms.x": "b"})["arms"] == {"x": "b"}


def test_without_its_root_a_request_has_only_started():
    assert version(call(2, values={"user.id": "bo"})) is None
    assert version(span(2, {"stopline.context": ["a"]}, kind=2)) is None  # and is not refused
    assert request(span(2, {"user.id": "bo", "stopline.context": ["a"]}))["status"] == "started"


@pytest.mark.parametrize("mark", [{"flags": 0x300}, {"kind": 2}, {"kind": "SPAN_KIND_SERVER"}])
def test_a_span_whose_parent_is_in_another_service_stands_in_for_the_root(mark):
    entry = span(5, parent=99, at=(0, 3), events=[flag()], **mark)
    assert request(entry, call(2, parent=5))["latency_ms"]["total"] == 3000


@pytest.mark.parametrize(
    ("spans", "status"),
    [
        ([root(error="ValueError"), call(2)], "error"),
        ([root({"stopline.status": "answered"}, error="ValueError")], "error"),
        ([root({"stopline.status": "rejected"}, error="ValueError")], "rejected"),
        ([root(error="openai.APITimeoutError"), call(2)], "timeout"),
        ([root(), call(2, (), error="RateLimitError")], "error"),
        ([root({"stopline.status": "escalated"}), call(2, (), error="E")], "escalated"),
        ([root(), call(2, (), error="RateLimitError"), call(3, at=(1, 2))], "answered"),
        ([root(), call(2), call(3, (), at=(1, 2), error="RateLimitError")], "error"),
        ([root(), call(2), call(3, (), at=(0.5, 1.1), error="CancelledError")], "answered"),
        ([root(), retriever(2, [], error="E"), call(3)], "answered"),
        ([root(), call(2, (), error="GeneratorExit")], "cancelled"),
        ([root(), call(2, (), values=WROTE, error="CancelledError")], "cancelled"),
        (
            [
                root(),
                span(2, {"user.id": "bo"}),
                span(3, error="GeneratorExit"),
                call(4, (), parent=3),
            ],
            "cancelled",
        ),
        ([root({"stopline.status": "answered"}), call(2, (), error="E")], "error"),
        ([root({"stopline.context": [], "http.response.status_code": 403})], "rejected"),
        ([root(), call(2, (), error="asyncio.CancelledError")], "timeout"),
        ([root(), call(2, (), values=FIRST_TOKEN, error="asyncio.CancelledError")], "cancelled"),
    ],
)
def test_the_status(spans, status):
    assert request(*spans)["status"] == status


def test_stages_count_overlaps_once_and_the_first_token_is_the_answers():
    spans = [retriever(2, ["a"], at=(0, 0.3)), retriever(3, ["b"], at=(0.1, 0.5))]
    spans += [call(4, values=FIRST_TOKEN, at=(0.5, 1)), call(5, values=FIRST_TOKEN, at=(1.2, 2))]
    spans += [span(6, {"openinference.span.kind": "RERANKER"}, at=(0.5, 0.6))]
    assert request(root(), *spans)["latency_ms"] == {
        "retrieve": 500,
        "rerank": 100,
        "generate": 1300,
        "first_token": 1450,
        "total": 2000,
    }


@pytest.mark.parametrize(
    ("spans", "retrieved"),
    [
        ([retriever(2, list("abcdefghijkl"))], list("abcdefghijkl")),
        ([retriever(2, ["a", 7]), retriever(3, ["b", "a"], at=(1, 2))], ["a", "7", "b"]),
        ([retriever(2, ["b"]), retriever(3, ["a", "b"], parent=2)], ["b"]),
        ([retriever(2, ["b"]), retriever(3, [], parent=2)], ["b"]),
        ([retriever(2, ["a"]), retriever(3, ["b"], droppedAttributesCount=1)], None),
        ([span(2, RETRIEVAL)], None),
        ([span(2, RETRIEVAL | {"gen_ai.retrieval.documents": "[]"})], []),
        ([span(2, RETRIEVAL | {"gen_ai.retrieval.documents": [{"id": "a", "score": 0.5}]})], ["a"]),
    ],
)
def test_what_was_retrieved(spans, retrieved):
    assert request(root(), *spans).get("retrieved") == retrieved


@pytest.mark.parametrize(
    ("calls", "tokens"),
    [
        ([call(2), call(3)], (200, 20)),
        ([call(2), call(3, parent=2)], (100, 10)),
        ([call(2, ()), call(3, (), parent=2), call(4, parent=3)], (100, 10)),
        ([call(2), call(3, (), parent=2)], (100, 10)),
        ([call(2, (200, 20)), call(3, parent=2), call(4, parent=2)], (200, 20)),
        ([call(2), call(3, library="other", at=(0.1, 1.1))], (100, 10)),
        ([call(2), call(3, library="other", at=(1, 2))], (200, 20)),
        ([call(2, (), error="E"), call(3, at=(1, 2))], (100, 10)),
        ([call(2), call(3, (), at=(1, 2))], ()),
    ],
)
def test_each_call_is_counted_once_and_a_sum_with_a_gap_is_unknown(calls, tokens):
    assert tuple(request(root(), *calls).get("tokens", {}).values()) == tokens


@pytest.mark.parametrize(
    ("spans", "said"),
    [
        ([root({"user.id": "al"}), call(2, values={"user.id": "bo"})], "disagree about user"),
        ([root({"stopline.groups": ["a"]}), span(2, {"stopline.groups": []})], "about groups"),
        ([root(events=[flag(), flag("control")]), call(2)], "in two arms"),
        ([root({"stopline.context": ["a"]}, droppedAttributesCount=1)], "lost attributes"),
        ([root({"stopline.cited": ["a"]}), span(2, droppedAttributesCount=1)], "lost attributes"),
        ([root({"stopline.context": "a, b"})], "stopline.context is not valid"),
        ([root(), *(call(n) for n in range(2, merge.MOST_SPANS + 2))], "over 2,000 spans"),
    ],
)
def test_what_cannot_be_known_is_refused(spans, said):
    assert said in version(*spans).problem


def test_a_retrievers_lost_attributes_leave_the_stated_context_whole():
    spans = root({"stopline.context": ["a"]}), retriever(2, ["a"], droppedAttributesCount=29)
    assert request(*spans)["context"] == ["a"]


@pytest.mark.parametrize("more", [{"error": "KeyError"}, {"values": {"stopline.status": "error"}}])
def test_a_services_arm_covers_a_request_that_fails_before_any_stage(more):
    spans = root(events=[], **more), span(2, {"user.id": "bo"})
    event = request(*spans, resource={"stopline.arms.x": "b"})
    assert (event["arms"], event["status"]) == ({"x": "b"}, "error")
    assert version(root(events=[], error="KeyError"), resource={"stopline.arms.x": "b"}) is None


def test_what_a_service_states_has_a_limit():
    many = {f"stopline.attributes.a{n}": "x" * 100 for n in range(20)}
    assert "attributes is not valid" in version(root(), call(2), resource=many).problem


def test_the_entry_to_a_service_that_was_called_is_no_root_of_a_request_that_hangs():
    flagged, called = span(2, events=[flag()], at=(0, 0.1)), span(3, kind=2, at=(1, 2), parent=9)
    assert request(flagged, called, retriever(4, ["a"], parent=3, at=(1, 2)))["status"] == "started"


def test_two_questions_under_a_callers_trace_id_are_not_taken_for_one():
    entries = [span(n, kind=2, parent=9, at=(n, n + 0.5), events=[flag()]) for n in (2, 3)]
    assert "several requests" in version(*entries, call(4, parent=2, at=(2, 2.5))).problem


def test_text_cut_within_a_character_loses_nothing_else():
    body = export([root({"input.value": "@@@@@@", "stopline.user": "bo"}, status=None), call(2)])
    for media_type, cut in ((otlp.JSON, rb"\ud83d"), (otlp.PROTOBUF, b"@@@@\xf0\x9f")):
        post = otlp.decode(encoded(body, media_type).replace(b"@" * 6, cut), media_type, 100)
        spans = read_spans(post, FLAGS, None).parts[TRACE].spans
        assert merge.version_of(TRACE, spans) == version(root({"stopline.user": "bo"}), call(2))
        named = export([root({"stopline.user": "@@@@@@"})])
        post = otlp.decode(encoded(named, media_type).replace(b"@" * 6, cut), media_type, 100)
        spans = read_spans(post, FLAGS, None).parts[TRACE].spans
        assert "user is not valid" in merge.version_of(TRACE, spans).problem
