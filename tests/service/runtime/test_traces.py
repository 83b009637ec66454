"""Traces through the store: the order of spans changes no figure and no finding."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import permutations

import pytest

from stopline.analysis.plan.parse import parse_plan
from stopline.collector.requests import export
from stopline.collector.store.client import Store
from stopline.service.runtime.service import Service
from tests.support.events import T0, acl, event, lines, plan_text, request, watching
from tests.support.services import standing_failures
from tests.support.traces import TRACE, call, flag, retriever, root, send, span

PRICES = "[prices.m]\ninput = 1\noutput = 2\n[prices.large]\ninput = 10\noutput = 20\n"


def start(service, **keys):
    tables = watching("cost", "latency.total", "reask") + PRICES
    text = plan_text(tables, assignment="external", permissions="access", window="1m", **keys)
    service.commands.start(text, "sam")
    service.ingest(lines([acl("kb", "everyone"), acl("hr", "user:hana")]), "test")


@pytest.fixture
def running(service):
    start(service)
    return service


def candidate(verdict, metric):
    found = next(each for each in verdict.comparisons if each.metric == metric)
    return found.candidate.n, found.candidate.value


def test_every_order_of_spans_gives_the_same_request(service, clock):
    """The flag has another id for the user, and a child names the request."""
    start(service, access_settle="1h")
    orders = list(permutations(range(4)))
    for turn in (0, 1, 2, 3, 1):
        posts = []
        for number, order in enumerate(orders):
            about = {"trace": f"{number + 1:032x}"}
            spans = [
                root(events=[flag(user="visitor-7")], **about),
                call(2, values={"stopline.context": ["hr/pay"]}, **about),
                span(3, {"user.id": "hana"}, **about),
                span(4, {"stopline.request_id": f"r-{number}"}, **about),
            ]
            posts.append(spans[order[turn]])
        assert send(service, *posts).message == ""
        service.monitor.look("exp")
    service.ingest(lines([event("reask", "r-0")]), "test")
    clock.now += 600
    verdict = service.monitor.look("exp")
    assert (verdict.state, standing_failures(service)) == ("running", [])
    assert (verdict.arms["candidate"].requests, verdict.arms["candidate"].units) == (24, 1)
    assert candidate(verdict, "failure") == (24, 0)
    assert candidate(verdict, "reask") == (24, pytest.approx(1 / 24))
    rows = {(row.rule, row.arm): (row.checked, row.unchecked) for row in verdict.critical}
    assert rows["critical.permission", "candidate"] == (24, 0)
    assert verdict.checks["rejected"].ok


def test_a_retrieved_document_is_no_leak_and_one_in_the_context_is(running):
    send(running, root({"stopline.context": ["kb/1"]}), retriever(2, ["hr/pay", "kb/1"]))
    assert running.monitor.look("exp").state == "running"
    send(running, span(3, {"stopline.context": ["hr/pay"]}))
    assert running.monitor.look("exp").decision == "halt"
    (leak,) = standing_failures(running)
    assert (leak.request_id, leak.trace_id, leak.user, leak.subject) == (
        TRACE,
        TRACE,
        "bo",
        "hr/pay",
    )


@pytest.mark.parametrize(
    ("later", "state"),
    [([], "halted"), ([root()], "halted"), ([root({"stopline.user": "hana"})], "running")],
    ids=["no root", "the same user", "another user"],
)
def test_a_leak_in_a_trace_with_no_root_pauses_and_waits_for_it(running, clock, later, state):
    send(running, span(2, {"stopline.context": ["hr/pay"], "user.id": "bo"}))
    for clock.now in (T0, T0 + 200):
        assert running.monitor.look("exp").state == "paused"
    send(running, *later)
    clock.now += 1 if later else 101
    assert running.monitor.look("exp").state == state


def test_a_trace_that_is_refused_late_counts_as_one_that_was_refused_whole(running):
    send(running, root(), call(2))
    assert running.monitor.look("exp").arms["candidate"].requests == 1
    for number in (3, 4, 5):
        send(running, span(number, {"stopline.cost": "free"}))
    verdict = running.monitor.look("exp")
    assert (verdict.arms["candidate"].requests, verdict.checks["rejected"].lines) == (0, 1)


def test_a_post_that_was_too_large_holds_until_it_is_dismissed(running, clock):
    send(running, root({"stopline.context": ["kb/1"]}))
    for _ in range(2):
        running.traces.note_refusal("too large", "otlp:test", had_spans=True)
    clock.now += 3_600
    verdict = running.monitor.look("exp")
    assert verdict.checks["rejected"].lines == 2
    assert "2 requests may have leaked" in verdict.checks["coverage"].message
    running.appeals.dismiss("exp", "sam", "batches are smaller now")
    assert "may have leaked" not in running.monitor.look("exp").checks["coverage"].message


def test_a_trace_that_first_comes_after_its_users_erasure_is_not_kept(running, clock):
    send(running, retriever(2, ["kb/1"]))
    clock.now += 10
    running.deletions.erase("bo", "sam")
    send(running, root({"user.id": "bo"}, events=[flag(user="anon-1")]), call(3))
    running.deletions.tidy()
    assert running.store.value("SELECT count() FROM events WHERE request_id != ''") == 0


def test_a_leak_counts_once_when_its_request_gets_another_id(running):
    send(running, root({"stopline.context": ["hr/pay"]}))
    running.pipeline.sweep()
    send(running, span(2, {"stopline.request_id": "r-1"}))
    assert running.monitor.look("exp").decision == "halt"
    assert [leak.request_id for leak in standing_failures(running)] == ["r-1"]


@pytest.mark.parametrize(
    "spans",
    [
        [root({"stopline.context": ["kb/1"]}, droppedAttributesCount=3)],
        [root({"stopline.context": ["hr/pay"], "stopline.arms.exp": "candidate"}, events=[])],
        [root({"user.id": "bo"}), span(2, {"user.id": "hana", "stopline.context": ["hr/pay"]})],
    ],
    ids=["lost attributes", "no user", "two users"],
)
def test_what_is_unknown_holds_and_does_not_halt(running, spans):
    outcome = send(running, *spans)
    assert outcome.rejected_spans == len(spans)
    verdict = running.monitor.look("exp")
    assert (verdict.state, verdict.decision) == ("running", "hold")
    assert "may have leaked" in " ".join(reason.message for reason in verdict.reasons)
    reasons = running.store.rows("SELECT reason FROM events WHERE type = 'refusal'")
    assert [outcome.message] == [f"trace {TRACE}: {reason}" for (reason,) in reasons]


def test_a_refusal_for_want_of_a_user_ends_when_the_user_comes(running):
    send(running, root({"stopline.context": ["kb/1"], "stopline.arms.exp": "candidate"}, events=[]))
    assert not running.monitor.look("exp").checks["rejected"].ok
    send(running, span(2, {"user.id": "bo"}))
    verdict = running.monitor.look("exp")
    assert verdict.checks["rejected"].ok
    assert "may have leaked" not in " ".join(reason.message for reason in verdict.reasons)


@pytest.mark.parametrize(
    ("calls", "cost"),
    [
        ([call(2)], 120e-6),
        ([call(2, model="m-2026", values={"gen_ai.request.model": "m"})], 120e-6),
        ([call(2, model="large", values={"gen_ai.request.model": "m"})], 1200e-6),
        ([call(2), call(3, model="large")], 1320e-6),
        ([call(2), call(3, model="unpriced")], None),
        ([call(2, values={"llm.cost.total": 0.5})], 0.5),
    ],
)
def test_each_models_tokens_have_its_own_price(running, clock, calls, cost):
    send(running, root(), *calls)
    clock.now += 600
    assert candidate(running.monitor.look("exp"), "cost")[1] == pytest.approx(cost)


def test_a_requests_own_event_beats_its_trace(running, clock):
    send(running, root(), call(2))
    running.ingest(lines([request(TRACE, "bo", status="rejected")]), "test")
    clock.now += 600
    assert candidate(running.monitor.look("exp"), "failure") == (1, 1)


def test_erasing_a_user_erases_every_part_of_their_traces_for_good(running, clock):
    posts = [retriever(2, ["kb/1"])], [root({"stopline.request_id": "r-1"})]
    for spans in posts:
        send(running, *spans)
    clock.now += 10
    assert running.deletions.erase("bo", "sam").requests == 1
    for spans in posts:
        send(running, *spans)
    assert running.store.rows("SELECT DISTINCT type FROM events WHERE type != 'probe'") == [
        ("acl",)
    ]


def test_an_export_gives_the_same_verdict(running, clock, judge):
    send(running, root(), call(2, (), error="E"))
    send(running, call(3, at=(1, 2)), span(4, {"stopline.request_id": "r-1"}))
    clock.now += 600
    rollout, findings, now = running.monitor.swept("exp")
    plans = running.rollouts.plans
    exported = b"".join(export.event_lines(running.store, rollout, findings, plans))
    plan = parse_plan(export.plan_text(running.store, rollout, plans, now))
    verdict = judge(plan, [json.loads(line) for line in exported.splitlines()])
    assert candidate(verdict, "failure") == candidate(running.monitor.look("exp"), "failure")
    assert candidate(verdict, "failure") == (1, 0)


def test_a_trial_stamps_traces_too(service):
    service.commands.start(plan_text(trial=True), "sam")
    send(service, root(events=[flag("control", reason="static")], at=(1, 2)), call(2))
    assert sum(arm.requests for arm in service.monitor.look("exp").arms.values()) == 1


@pytest.mark.slow
def test_two_replicas_that_each_get_half_of_a_trace_at_once_merge_it(server_url, clock):
    with (
        closing(Store.server(server_url)) as store,
        closing(Service(store, clock)) as one,
        closing(Service(store, clock)) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        start(one)
        other.pipeline.sweep()
        for number in range(1, 11):
            about = {"trace": f"{number:032x}"}
            list(pool.map(send, (one, other), (root(**about), call(2, **about))))
        clock.now += 600
        assert candidate(one.monitor.look("exp"), "cost") == (10, pytest.approx(120e-6))
