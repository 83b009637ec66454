"""The cache and its indexes answer as a plain dictionary of the latest facts would."""

import gc
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stopline.analysis.stats.facts import Facts
from stopline.analysis.stats.thresholds import freeze_thresholds
from stopline.collector.facts import mapped_array
from stopline.collector.facts.cache import FactCache
from stopline.collector.facts.mapped_array import MappedArray
from tests.support.events import T0
from tests.support.looks import facts_of, group, metric, plan


def hashes(numbers):
    """Three numbers share their high bits, which is all that an index sees."""
    numbers = np.asarray(numbers, np.uint64)
    return (numbers // 3 * 0x9E3779B1 % 2**32) << 32 | numbers


def some_facts(rng, size, its_plan=None):
    return replace(
        facts_of(its_plan or plan(), group(0, size, latency=rng.random(size))),
        request=hashes(rng.choice(3_000, size, replace=False)),
        unit=hashes(rng.integers(300, size=size)),
        time=T0 + rng.integers(200, size=size) / 4,
    )


def by_request(facts):
    units_and_times = zip(facts.unit.tolist(), facts.time.tolist(), strict=True)
    found = dict(zip(facts.request.tolist(), units_and_times, strict=True))
    assert len(found) == len(facts)
    return found


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_rows_are_found_by_request_unit_and_time_however_they_were_replaced(seed):
    rng = np.random.default_rng(seed)
    first = some_facts(rng, rng.choice([0, 2_000]))
    cache, latest = FactCache(first), by_request(first)
    for size in rng.choice([0, 1, 8, 70, 900], 12):
        fresh = some_facts(rng, size)
        replaced = {request: latest[request] for request in by_request(fresh).keys() & latest}
        assert by_request(cache.put(fresh)) == replaced
        latest |= by_request(fresh)
        assert by_request(cache.view) == latest
        if rng.random() < 0.3:
            continue  # so that an index has several changes to catch up with
        asked = hashes(rng.integers(300, size=5))
        found = by_request(cache[cache.of_units(asked)])
        units = set(asked.tolist())
        assert found == {r: fact for r, fact in latest.items() if fact[0] in units}
        after, until = T0 + np.sort(rng.integers(200, size=2)) / 4
        found = by_request(cache[cache.between(after, until)])
        assert found == {r: fact for r, fact in latest.items() if after < fact[1] <= until}


def test_a_pass_in_windows_gives_each_unit_whole_and_the_same_thresholds(monkeypatch):
    monkeypatch.setattr(mapped_array, "_WINDOW_BYTES", 20_000)
    monkeypatch.setattr("stopline.analysis.stats.facts.REQUESTS_PER_PART", 700)
    monkeypatch.setattr("stopline.collector.facts.cache._MOST_PASSES", 3)
    monkeypatch.setattr("stopline.analysis.stats.thresholds.FIRST_REQUESTS", 40)
    rng, timed = np.random.default_rng(0), plan(metric("latency.total", quantile=0.9, margin=0.2))
    facts = some_facts(rng, 2_500, timed)
    cache = FactCache(facts)
    parts = list(cache.by_units())
    assert len(parts) == 4
    assert by_request(Facts.concatenate(parts)) == by_request(facts)
    assert sum(len(set(part.unit)) for part in parts) == len(set(facts.unit))
    assert max(map(len, cache.stretches())) < len(facts) / 4
    assert freeze_thresholds(timed, cache.stretches(), [0]) == freeze_thresholds(
        timed, [facts], [0]
    )


def test_a_full_disk_is_an_error_that_leaves_the_array_as_it_was(monkeypatch):
    array = MappedArray(np.int64)
    array.resize(3)
    array.items[:] = 7
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", partial(open, "/dev/full", "wb"))
        with pytest.raises(OSError, match="No space"):
            array.resize(1_000_000)
    assert array.items.tolist() == [7, 7, 7]
    array.resize(1_000_000)
    assert (array.items[:3].tolist(), array.items[-1]) == ([7, 7, 7], 0)


def test_caches_hold_no_file_descriptors_and_give_their_files_back():
    def descriptors_and_maps():
        gc.collect()
        maps = Path("/proc/self/maps").read_text().count(tempfile.gettempdir())
        return len(list(Path("/proc/self/fd").iterdir())), maps

    facts = some_facts(np.random.default_rng(0), 2_000)
    descriptors, maps = descriptors_and_maps()
    caches = [FactCache(facts[:10]) for _ in range(30)]
    for cache in caches:
        cache.put(facts)
        assert len(cache.of_units(facts.unit)) == len(cache.between(0, 2 * T0)) == len(facts)
    # Other tests' threads may be opening or closing a few.
    assert descriptors_and_maps()[0] < descriptors + len(caches)
    caches.clear()
    assert descriptors_and_maps()[1] < maps + 30
