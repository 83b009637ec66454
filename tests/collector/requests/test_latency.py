import time

import numpy as np
import pytest

from stopline.analysis.diagnosis.period import Period
from stopline.analysis.diagnosis.stage_growth import MOST_STAGES
from stopline.analysis.rollout import Rollout
from stopline.collector.diagnosis.scope import Scope
from stopline.collector.requests import latency
from stopline.collector.requests.latency import (
    QUANTILES,
    LatencyReader,
    RecentLatencies,
)
from stopline.service.offline import analyze
from tests.support.events import T0, lines, plan, request

PLAN = plan()


def load(store, events):
    analyze.load(store, PLAN, "events.jsonl", lines(events))


def test_each_finished_request_counts_once_and_failures_are_counted_apart(store):
    times = [3.0, 10.0, 11.0, 50.0, 400.0]
    good = [request(f"r{ms}", latency_ms={"retrieve": ms, "generate": 100}) for ms in times]
    load(store, good * 2)
    load(
        store,
        [
            request("r3.0", status="started", latency_ms={"retrieve": 9_000}),
            request("in flight", status="started", latency_ms={"retrieve": 9_000}),
            request("fast error", status="error", latency_ms={"retrieve": 1}),
            request("bare timeout", status="timeout"),
            request("unknown", arm="control", latency_ms={"retrieve": None, "generate": 7}),
            request("elsewhere", experiment="other", latency_ms={"retrieve": 1}),
        ],
    )
    found = read_stage_latency(store, PLAN)
    assert [(row.stage, row.arm, row.n) for row in found.stages] == [
        ("total", "candidate", 5),
        ("generate", "control", 1),
        ("generate", "candidate", 5),
        ("retrieve", "candidate", 5),
    ]
    assert found.failed == {"control": 0, "candidate": 2}
    expected = dict(zip(QUANTILES, np.quantile(times, QUANTILES), strict=True))
    assert found.stages[-1].quantiles_ms == pytest.approx(expected)


def test_a_window_goes_by_arrival_and_a_cut_off_by_the_request_s_own_time(store):
    load(store, [request("early", latency_ms={"total": 1})])
    between = time.time()
    load(store, [request("late", time=T0 + 60, latency_ms={"total": 2})])

    def medians(read=read_stage_latency, **limits):
        return [row.quantiles_ms[0.5] for row in read(store, PLAN, **limits).stages]

    assert medians() == [1.5]
    assert medians(read_recent_latency, arrived_since=between) == [2]
    assert medians(period=Period(T0)) == [1]
    assert medians(read_recent_latency, arrived_since=time.time()) == []


def test_recent_latency_reads_the_unstamped_versions_of_a_stamped_request(store):
    answer = request("a", arm=None, latency_ms={"total": 900})
    retried = request("b", latency_ms={"total": 5}), request("b", arm=None, status="timeout")
    load(store, [request("a", status="started"), answer, *retried])
    found = read_recent_latency(store, PLAN, 0)
    assert (found.stages[0].quantiles_ms[0.5], found.failed["candidate"]) == (900, 1)


def test_a_busy_arm_is_sampled_and_a_small_canary_beside_it_is_read_whole(store, monkeypatch):
    monkeypatch.setattr(latency, "SAMPLED_REQUESTS", 500)
    busy = [request(f"b{n}", arm="control", latency_ms={"total": n}) for n in range(4_000)]
    failed = [request(f"f{n}", arm="control", status="error") for n in range(900)]
    load(store, [*busy, *failed, *(request(n, latency_ms={"total": n}) for n in range(101))])
    found = read_recent_latency(store, PLAN, 0)
    control, candidate = found.stages
    assert (candidate.n, candidate.quantiles_ms[0.95]) == (101, 95)
    assert control.n % 10 == found.failed["control"] % 10 == 0
    assert control.n != 4_000
    assert (control.n, control.quantiles_ms[0.5]) == pytest.approx((4_000, 2_000), rel=0.15)
    assert found.failed == {"control": pytest.approx(900, rel=0.3), "candidate": 0}


def test_a_sender_that_invents_stages_cannot_flood_the_result(store):
    load(store, [request(f"r{n}", latency_ms={f"call {n}": 1, "zeta": 1}) for n in range(50)])
    stages = [row.stage for row in read_stage_latency(store, PLAN).stages]
    assert len(stages) == MOST_STAGES
    assert read_stage_latency(store, PLAN).total_stages == 52
    assert (stages[0], stages[-1]) == ("total", "zeta")


def read_stage_latency(store, plan, period=None):
    Scope(store, Rollout(plan, (T0,)), period or Period(T0 + 3_600)).read(
        read := LatencyReader(plan)
    )
    return read.latencies()


def read_recent_latency(store, plan, arrived_since):
    return RecentLatencies(store).read([plan], arrived_since)[plan.id]
