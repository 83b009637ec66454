"""Looks cost only what changed, and must equal a computation from scratch."""

from dataclasses import replace
from random import Random
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stopline.analysis.critical.findings import attribute
from stopline.analysis.decision.decide import assess, settle
from stopline.analysis.rollout import Rollout
from stopline.analysis.stats import facts, leaving, summary, thresholds
from stopline.collector.critical.scanner import Scanner
from stopline.collector.events.validate import admit, stamp_arrival
from stopline.collector.facts import large_units, mapped_array, query
from stopline.collector.facts.cache import FactCache
from stopline.collector.facts.every_request import MOST_LISTED
from stopline.collector.facts.observer import Observer
from stopline.collector.facts.saved import SavedFacts
from stopline.collector.requests import chunks
from stopline.collector.store.client import StoreError
from tests.support.events import (
    T0,
    access,
    acl,
    event,
    lines,
    plan,
    request,
    row,
    ticket,
    traffic,
    watching,
)
from tests.support.stores import discard

TABLES = """
[success]
all = ["score.good"]
[[metric]]
name = "task_success"
margin = 0.05
[[metric]]
name = "latency.total"
quantile = 0.9
margin = 0.2
[[metric]]
name = "score.good"
margin = 0.5
worst = 0.5
[[metric]]
name = "ticket"
goal = "watch"
[[metric]]
name = "right_document"
goal = "watch"
"""
PLAN = plan(TABLES, ramp=[25, 50], strata=["easy", "hard"], window="100s")
BY_ORG = plan(TABLES, ramp=[25, 50], strata=["easy", "hard"], window="100s", unit="org")
FAR_FUTURE = T0 + 10_000


def some_events(random):
    """A small world in which versions conflict, units cross arms and outcomes come late."""
    events = [access("d0", False, T0 + random.randrange(600)), acl("d1", "everyone")]
    events += [acl("*", "everyone", time=T0 + random.randrange(-50, 100)) for _ in range(3)]
    for _ in range(60):
        name, time = f"r{random.randrange(45)}", T0 + random.randrange(400)
        user, later = random.randrange(14), time + random.randrange(150)
        fields = {
            "status": random.choice(["answered"] * 5 + ["started", "error", "abstained"]),
            "difficulty": random.choice(["easy", "hard", "odd"]),
            "latency_ms": {"total": random.randrange(100, 130)},
            "context": [f"d{random.randrange(25)}"],
            "versions": {"model": random.choice("ab")},
            "session": f"s{random.randrange(40)}",
            "org": f"o{user % 4}",
        }
        arm = ("control", "candidate")[(user + (random.random() < 0.05)) % 2]
        outcomes = [
            event("reask", name, later),
            event("open", name, later, document=random.choice(["d1", "d2"])),
            event("label", name, later, expected=[random.choice(["d1", "d2"])]),
            event("score", name, later, name="good", value=random.randrange(5), rater=user % 2),
            ticket(name, random.randrange(9), random.choice("kl"), time=later),
        ]
        events += [request(name, user, arm, time, **fields), *random.sample(outcomes, 2)]
    return events


class Looker:
    def __init__(self, store, its_plan=PLAN, directory=None):
        self.scanner, saved = Scanner(store, lambda: T0), SavedFacts(store, directory)
        self.observer = Observer(store, its_plan, saved, lambda: self.scanner.access)

    def look(self, rollout, now):
        self.scanner.sweep()
        look = assess(rollout, self.observer.observe(rollout, now))
        self.observer.save_if_due()
        verdict = settle(look, rollout, attribute(self.scanner.failures, rollout))
        return verdict.model_dump() | {"unlisted": self.observer.unlisted}


def insert(store, events, arrived):
    rows = admit(lines(events), {"exp": PLAN}, FAR_FUTURE, "test").rows
    store.insert("events", stamp_arrival(rows, round(arrived * 1e6)))


def approximately(value):
    """Sums that were added to and taken from differ from fresh ones in their last bits."""
    if isinstance(value, dict):
        return {key: approximately(part) for key, part in value.items()}
    if isinstance(value, list):
        return [approximately(part) for part in value]
    return pytest.approx(value, rel=1e-6, abs=1e-6) if isinstance(value, float) else value


@pytest.mark.slow
@settings(max_examples=6)
@given(st.randoms(use_true_random=True))
def test_looks_equal_one_from_scratch_under_late_repeated_and_reordered_events(
    new_store, monkeypatch, tmp_path_factory, random
):
    monkeypatch.setattr(thresholds, "FIRST_REQUESTS", 4)
    monkeypatch.setattr(thresholds, "FIRST_CHECK", 6)
    monkeypatch.setattr(thresholds.Tail, "misses", lambda tail, _: tail.over > tail.weight / 5)
    monkeypatch.setattr(summary, "BUSY_REQUESTS", 4)
    monkeypatch.setattr(chunks, "EVENTS_PER_CHUNK", 84)  # so that the largest are split
    monkeypatch.setattr("stopline.collector.facts.observer.MOST_LISTED", 0)
    monkeypatch.setattr(facts, "REQUESTS_PER_PART", 25)
    monkeypatch.setattr(mapped_array, "_WINDOW_BYTES", 2_000)
    monkeypatch.setattr(large_units, "LARGE_REQUESTS", 4)
    monkeypatch.setattr(leaving, "MOST_QUESTIONS", 1)
    monkeypatch.setattr(
        SavedFacts, "is_due", lambda it, *_: it._directory and random.random() < 0.6
    )
    its_plan, directory = random.choice([PLAN, BY_ORG]), tmp_path_factory.mktemp("facts")
    waiting, sent, now = some_events(random), [], T0
    random.shuffle(waiting)
    store, rollout = new_store(), Rollout(its_plan, (T0,))
    looker = Looker(store, its_plan, directory)
    for round_ in range(6):
        now += random.randrange(10, 160)
        size = random.choice([0, 2, 60, 80])
        batch, waiting = waiting[:size] + random.sample(sent, min(5, len(sent))), waiting[size:]
        sent += batch
        if batch:  # some inserts commit late, or come from a replica with a slow clock
            insert(store, batch, T0 + 1_000 + round_ * 90 - random.choice([0, 0, 300]))
        if rollout.step == 1 and random.random() < 0.3:
            rollout = Rollout(its_plan, (T0, now - random.choice([0, 9])))
        if random.random() < 0.3:  # a restart
            looker = Looker(store, its_plan, directory)
        incremental = looker.look(rollout, now)
        if round_ % 2 and sent:
            scratch = new_store()
            insert(scratch, list({repr(e): e for e in sorted(sent, key=repr)}.values()), T0 + 1_000)
            assert incremental == approximately(Looker(scratch, its_plan).look(rollout, now))
            discard(scratch)
    discard(store)


def test_a_request_with_one_event_has_the_same_facts_without_grouping(store, monkeypatch):
    events = some_events(Random(0))
    alone = [each | {"request_id": f"one{n}"} for n, each in enumerate(events[1:])]
    insert(store, [*events, *alone, request("row", 1, "control", outcomes={"reask": None})], T0)
    monkeypatch.setattr(query, "requests_sql", folds := Mock(wraps=query.requests_sql))
    found = []
    for sealed in (False, True):
        observer = Observer(store, PLAN, sealed=sealed)
        seen = observer.observe(Rollout(PLAN, (T0,)), FAR_FUTURE)
        its = observer.facts[observer.facts.request.argsort()]
        versions = [seen.version_sets[code] for code in its.versions]
        found.append(replace(its, versions=np.array(list(map(str, versions)))).columns)
    np.testing.assert_equal(*found)
    assert folds.call_args.kwargs["grouped"] is False


def test_the_longest_list_of_requests_fits_in_the_query_of_a_large_plan(store):
    names = [*(f"composite.c{n}" for n in range(6)), *(f"score.s{n}" for n in range(30))]
    parts = "".join(f"s{n} = 1\n" for n in range(8))
    large = plan(watching(*names) + "".join(f"[composite.c{n}]\n{parts}" for n in range(6)))
    insert(store, [request(f"r{n}") for n in range(MOST_LISTED)] * 2, T0)
    observer = Observer(store, large, sealed=True)
    observer.observe(Rollout(large, (T0,)), FAR_FUTURE)
    assert len(observer.facts) == MOST_LISTED


def test_a_cache_that_memory_ran_out_on_is_not_used_again(store, monkeypatch):
    rollout, observer = Rollout(PLAN, (T0,)), Observer(store, PLAN)
    insert(store, [request("a")], T0)
    observer.observe(rollout, FAR_FUTURE)
    insert(store, [request("b")], T0 + 1)

    def failing(cache, new, extend=FactCache._extend):
        extend(cache, new[[0, 0]])  # as if half written
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(FactCache, "_extend", failing)
        with pytest.raises(MemoryError):
            observer.observe(rollout, FAR_FUTURE)
    observer.observe(rollout, FAR_FUTURE)
    assert len(observer.facts) == 2


def test_a_look_that_fails_halfway_is_made_good_by_the_next(store, monkeypatch):
    rollout, looker, events = Rollout(PLAN, (T0,)), Looker(store), some_events(Random(1))
    insert(store, events[:60], T0)
    looker.look(rollout, FAR_FUTURE)
    for second in (1, 2, 3):
        insert(store, events[20 + 40 * second :][:41], T0 + second)
    reads = iter([query._ask, Mock(side_effect=StoreError)])
    with monkeypatch.context() as patch:
        patch.setattr(chunks, "EVENTS_PER_CHUNK", 45)
        patch.setattr("stopline.collector.facts.observer.MOST_LISTED", 0)
        patch.setattr(query, "_ask", lambda *arguments: next(reads)(*arguments))
        with pytest.raises(StoreError):
            looker.look(rollout, FAR_FUTURE)
    afresh = Looker(store).look(rollout, FAR_FUTURE)
    assert looker.look(rollout, FAR_FUTURE) == approximately(afresh)


@pytest.mark.parametrize("late_by", [0, 600])
def test_a_later_look_sees_access_refusals_and_unchecked_requests(store, late_by):
    rollout, looker = Rollout(PLAN, (T0,)), Looker(store)

    def after(events, arrived):
        insert(store, events, arrived)
        looker.scanner.sweep()
        seen = looker.observer.observe(rollout, FAR_FUTURE)
        refused = sum(each.lines for each in seen.refused_lines)
        unchecked = {each.arm: each.requests for each in seen.permissions.unchecked}
        return seen.permissions.heard_at is not None, refused, unchecked

    assert after([request("a")], T0 + 1_000) == (False, 0, {})
    then = T0 + 1_001 - late_by
    assert after([access("team", False, group="guests")], then) == (True, 0, {})
    assert after([request("b", status="lost")], then + 1) == (True, 1, {})
    assert after([request("c", context=["team"])], then + 2) == (True, 1, {"candidate": 1})
    assert after([request("d")], then + 3) == (True, 1, {"candidate": 1})


def test_a_grant_that_lands_with_its_request_during_a_sweep_is_no_leak(store, monkeypatch):
    scanner, stream = Scanner(store, lambda: T0), store.stream
    insert(store, [access("d", False, T0 - 100)], T0)
    scanner.sweep()
    for second in (1, 3):
        insert(store, [request(second)], T0 + second)
    late = [access("d", True, user="u"), *(request(u, u, context=["d"]) for u in ("u", "other"))]

    def after_another_replica(sql):
        if "ORDER BY request_id" in sql:
            insert(store, late, T0 + 2)
        return stream(sql)

    monkeypatch.setattr(store, "stream", after_another_replica)
    scanner.sweep()
    assert [failure.request_id for failure in scanner.failures] == ["other"]


def test_one_late_row_does_not_put_its_whole_minute_in_one_query(store, monkeypatch):
    monkeypatch.setattr(chunks, "EVENTS_PER_CHUNK", 40)
    monkeypatch.setattr("stopline.collector.facts.observer.MOST_LISTED", 0)
    rollout, observer = Rollout(PLAN, (T0,)), Observer(store, PLAN)
    for second in (*range(6), 300):
        insert(store, [request(f"{second}-{n}") for n in range(20)], T0 + second)
    observer.observe(rollout, FAR_FUTURE)
    insert(store, [request("late")], T0 + 30)
    sizes, ask = [], query._ask
    monkeypatch.setattr(query, "_ask", lambda *a: sizes.append(len(table := ask(*a))) or table)
    observer.observe(rollout, FAR_FUTURE)
    assert sum(sizes) == 121
    assert max(sizes) <= 41


def test_rows_that_are_deleted_before_they_are_cut_make_one_share(store):
    assert len(chunks.cut(store, "type = 'request'", 10 * chunks.EVENTS_PER_CHUNK)) == 1


def test_an_absurd_value_that_is_corrected_leaves_no_trace(store):
    rollout, looker = Rollout(PLAN, (T0,)), Looker(store)
    requests = [e for e in traffic(200, percent=25) if e["type"] == "request"]
    scores = [
        event("score", e["request_id"], name="good", value=number % 5 / 7)
        for number, e in enumerate(requests)
    ]
    insert(store, requests + scores, T0)
    before = looker.look(rollout, FAR_FUTURE)["comparisons"]
    for second, value in ((2, 1e12), (3, scores[0]["value"])):
        insert(store, [scores[0] | {"time": T0 + second, "value": value}], T0 + second)
        after = looker.look(rollout, FAR_FUTURE)["comparisons"]
    assert after == approximately(before)


def test_ids_are_text(judge):
    users = [42, "42", "042", 0, 2**53 + 1, 2**53, 2**70, str(2**70)]
    verdict = judge(plan(), [request(number, user) for number, user in enumerate(users)])
    assert (verdict.arms["candidate"].units, verdict.arms["candidate"].requests) == (6, 8)


def test_a_failure_outranks_any_other_version_and_an_unfinished_request_fails(judge):
    events = [
        *(request("a", status="started"), request("a")),
        *(request("b"), request("b", status="timeout")),
        request("c", status="started"),
        request("d", status="started", time=T0 + 1_800),
    ]
    for order in (events, events[::-1]):
        found = row(judge(plan('[[metric]]\nname = "failure"\nmargin = 0.1'), order), "failure")
        assert (found.candidate.n, found.candidate.value) == (3, pytest.approx(2 / 3))
