"""Which requests are opening questions. A re-ask follows from an answer, so from the arm."""

import numpy as np

from stopline.analysis.stats.facts import Facts, Floats, Ints, Mask

_SLACK_MS = 300_000
"""A re-ask that is reported by a button comes before the request that repeats the question."""
_TIME_BITS = 42


def timeline(unit: Ints, time: Floats) -> Ints:
    """Keys that sort requests by unit and then by time. Within a unit they count milliseconds."""
    return np.asarray((unit << _TIME_BITS) + milliseconds(time))


def milliseconds(time: Floats) -> Ints:
    return (time * 1_000).astype(np.int64)


def are_openings(facts: Facts, unit: Ints) -> Mask:
    """A re-ask names the request that did not help. The unit's nearest request repeats that."""
    opens, was_reasked = np.ones(len(facts), bool), ~np.isnan(facts.reask_seconds)
    if not was_reasked.any():
        return opens
    keys = timeline(unit, facts.time)
    rows = np.flatnonzero(np.bincount(unit, was_reasked)[unit])
    rows = rows[np.lexsort((facts.request[rows], keys[rows]))]
    ordered, asked = keys[rows], keys[was_reasked]
    again = asked + (facts.reask_seconds[was_reasked] * 1_000).astype(np.int64)
    around = (ordered.searchsorted(again, "right") + np.array([[-1], [0]])).clip(0, len(rows) - 1)
    fits = (ordered[around] > asked) & (ordered[around] <= again + _SLACK_MS)
    nearest = np.where(fits, np.abs(ordered[around] - again), np.inf).argmin(axis=0)
    opens[rows[np.choose(nearest, around)[fits.any(axis=0)]]] = False
    return opens
