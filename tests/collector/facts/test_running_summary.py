"""A summary that is kept in step equals one from scratch, also where units are large."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stopline.analysis.stats import leaving, summary
from stopline.analysis.stats.covariate import Covariate
from stopline.analysis.stats.facts import EXCLUDED, UNUSABLE, Facts
from stopline.analysis.stats.summary import Frame, summarize
from stopline.collector.facts import large_units
from stopline.collector.facts.cache import FactCache
from stopline.collector.facts.running_summary import RunningSummary
from tests.analysis.stats.test_summary import assert_same
from tests.support.events import T0, TASK_SUCCESS
from tests.support.looks import STRATA, facts_of, group, metric, plan

METRICS = (
    TASK_SUCCESS
    + metric("latency.total", quantile=0.9, margin=0.2, baseline_ms=30)
    + metric("score.good", margin=0.2, worst=2)
)
PLAN = plan(METRICS, unit="org", ramp=[20, 50], strata=STRATA, window="40s")
UNITS = np.arange(1, 7, dtype=np.uint64) << np.uint64(40)


def requests(rng, ids, since, until):
    size = len(ids)
    unit = rng.choice(6, size, p=[0.4, 0.3, 0.15, 0.1, 0.04, 0.01])
    columns = {
        "time": rng.integers(2 * since, 2 * until, size) / 2,
        "stratum": rng.integers(4, size=size),
        "latency": rng.integers(1, 40, size),
        "reask_seconds": rng.choice([np.nan, np.nan, np.nan, 0, 0.5, 3, 11, 90, 400], size),
        "late": rng.integers(2, size=size),
        "score": rng.choice([1, 3, 5, np.nan], size),
    }
    arm = np.where(rng.random(size) < 0.9, unit % 2, rng.integers(-4, 2, size))
    return replace(
        facts_of(PLAN, group(arm, size, failure=0.1, **columns)),
        request=np.asarray(ids, np.uint64) << np.uint64(32),
        unit=UNITS[unit],
        cancelled=rng.random(size) < 0.1,
        unfinished=rng.random(size) < 0.1,
    )


def revised(rng, known, now):
    """Some known requests, in each of which one or two facts have changed."""
    old = known[rng.choice(len(known), rng.choice([0, 1, 4]), replace=False)]
    other = requests(rng, np.zeros(len(old)), T0, now)
    names = rng.choice(["values", "values", "reask_seconds", "time", "unit", "arm", "stratum"], 2)
    return replace(old, **{name: getattr(other, name) for name in names[: rng.integers(1, 3)]})


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_it_equals_one_from_scratch_whatever_comes_late_or_changes(monkeypatch, seed):
    monkeypatch.setattr(large_units, "LARGE_REQUESTS", 12)
    monkeypatch.setattr(leaving, "MOST_QUESTIONS", 2)
    monkeypatch.setattr(summary, "BUSY_REQUESTS", 30)
    rng, now = np.random.default_rng(seed), T0 + 200
    frame = Frame((T0,), {}, Covariate(UNITS[:3], {"task_success": rng.normal(size=3) / 10}))
    cache = FactCache(requests(rng, range(150), T0, now))
    running = RunningSummary(PLAN, cache, frame, now)
    for round_ in range(8):
        now += rng.choice([0, 5, 30])
        if round_ == 3 and seed % 2:
            frame = replace(frame, step_starts=(T0, now - 40))
        new = requests(rng, len(cache) + np.arange(rng.choice([0, 1, 15])), now - 20, now)
        fresh = Facts.concatenate([new, revised(rng, cache.view, now)])
        running.update(cache.put(fresh), fresh, frame, now)
        if round_ in (2, 7):  # an error lasts until the next step begins
            assert_same(running.sums, summarize(PLAN, cache.view, running.frame, now))


@pytest.mark.parametrize("arm", [None, UNUSABLE, EXCLUDED], ids=["counted", "unusable", "excluded"])
def test_a_look_reads_little_of_a_large_unit_s_history(monkeypatch, arm):
    def of_two_units(ids, since, until):
        facts = requests(rng, ids, since, until)
        which = np.arange(len(facts)) % 2
        arms = (which if arm is None else 0 * which + arm).astype(np.int8)
        return replace(facts, unit=UNITS[which], arm=arms)

    rng, now, frame = np.random.default_rng(0), T0 + 8_000, Frame((T0,), {})
    cache = FactCache(of_two_units(range(8_000), T0, now))
    running, read, take = RunningSummary(PLAN, cache, frame, now), [], FactCache.__getitem__
    monkeypatch.setattr(FactCache, "__getitem__", lambda c, r: read.append(len(r)) or take(c, r))
    scored = cache.view[rng.choice(8_000, 30, replace=False)]
    scored = replace(scored, values=scored.values[::-1])
    fresh = Facts.concatenate([of_two_units(range(8_000, 8_020), now, now + 20), scored])
    running.update(cache.put(fresh), fresh, frame, now + 20)
    assert sum(read) < 300
    assert_same(running.sums, summarize(PLAN, cache.view, running.frame, now + 20))
