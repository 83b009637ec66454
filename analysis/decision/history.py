"""The deciding differences over time, replayed from the facts with the verdict's own statistics."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stopline.analysis.decision.decide import Judgement
from stopline.analysis.plan.model import Rule
from stopline.analysis.stats.evidence import Evidence
from stopline.analysis.stats.facts import Floats
from stopline.analysis.stats.replay import as_it_was
from stopline.analysis.verdict import Comparison, Verdict

MOST_MOMENTS = 32
MOST_TRACKS = 12
REPLAYED_REQUESTS = 4_000_000
"""The requests that all moments together may read. A larger experiment gets fewer moments."""

_FEWEST_MOMENTS = 4
_SHORTEST_SECONDS = 1.0


class Sample(NamedTuple):
    time: float
    difference: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Track:
    rule: Rule
    row: Comparison
    samples: list[Sample]


@dataclass(frozen=True)
class History:
    start: float = 0.0
    end: float = 0.0
    tracks: tuple[Track, ...] = ()
    """Those that have had bounds at some time, the north star's first."""
    untracked: int = 0
    """Deciding comparisons beyond `MOST_TRACKS`."""


def replay(judged: Judgement) -> History:
    """Each moment sees the requests begun by then, with all that is known of them today."""
    rollout, verdict = judged.rollout, judged.verdict
    as_of = verdict.as_of.timestamp() if verdict.as_of else 0.0
    times = judged.facts.time[(judged.facts.time > 0) & (judged.facts.time <= as_of)]
    if not len(times) or as_of - times.min() < _SHORTEST_SECONDS:
        return History()
    start, end = float(times.min()), as_of
    if rollout.halted_at is not None and rollout.winner is None:
        # Once the last request has matured, nothing moves any more.
        settled = float(times.max()) + rollout.plan.window
        end = min(as_of, max(rollout.halted_at, settled, start + _SHORTEST_SECONDS))
    deciding = _deciding_rows(judged)
    tracks = [Track(rule, row, []) for rule, row in deciding[:MOST_TRACKS]]
    times_shown = _moments(start, end, judged.facts.time)
    for evidence in evidence_at(judged, [track.rule for track in tracks], times_shown):
        for track in tracks:
            track.samples.append(sample(evidence, track.rule, track.row.arm))
    for track in tracks:
        last = track.row.exceedance or track.row
        track.samples.append(Sample(end, last.difference, last.low, last.high))
    drawable = (track for track in tracks if any(s.low is not None for s in track.samples))
    return History(start, end, tuple(drawable), len(deciding) - len(tracks))


def evidence_at(judged: Judgement, rules: list[Rule], times: list[float]) -> list[Evidence]:
    rollout = judged.rollout
    earlier = as_it_was(rollout.plan, judged.facts, judged.seen, rules, times)
    return [Evidence(rollout.plan, rollout.step_at(seen.as_of), seen) for seen in earlier]


def sample(evidence: Evidence, rule: Rule, arm: str) -> Sample:
    reading, time = evidence.read(rule, arm, rule.stratum), evidence.seen.as_of
    if reading.estimate is None:
        return Sample(time, None, None, None)
    difference, width = reading.estimate.difference, reading.half_width(evidence.plan.alpha)
    if math.isinf(width):
        return Sample(time, difference, None, None)
    return Sample(time, difference, difference - width, difference + width)


def row_of(verdict: Verdict, rule: Rule, arm: str) -> Comparison | None:
    place = (rule.label, rule.stratum, arm)
    return next((r for r in verdict.comparisons if (r.label, r.stratum, r.arm) == place), None)


def _deciding_rows(judged: Judgement) -> list[tuple[Rule, Comparison]]:
    plan = judged.rollout.plan
    return [
        (rule, row)
        for rule in plan.rules
        for arm in plan.candidates
        if rule.decides and (row := row_of(judged.verdict, rule, arm))
    ]


def _moments(start: float, end: float, times: Floats) -> list[float]:
    """Evenly spaced, and without the end, which is the verdict."""
    share_read = 1 - np.clip((times - start) / (end - start), 0, 1).mean()  # by an average moment
    affordable = int(REPLAYED_REQUESTS / max(1.0, share_read * len(times)))
    number = min(MOST_MOMENTS, max(_FEWEST_MOMENTS, affordable))
    return list(map(float, np.linspace(start, end, number + 1)[1:-1]))
