"""The share of a candidate's answers after which the user leaves, beyond the baseline's.

If that is p, then of the units that have asked k opening questions by some time, the share that
go on to another is 1 − p times the baseline's, whatever the users' habits. It shows best where
nearly all would go on, so like questions are put in bands, and those bands weigh most.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stopline.analysis.stats.facts import Floats, Ints, Mask
from stopline.analysis.stats.moments import Layout
from stopline.analysis.stats.openings import timeline

MOST_QUESTIONS = 20
"""Of one unit in a step. A bot that never leaves must not speak for everyone."""
FEWEST_RETURNS = 0.1
"""Where a smaller share of the baseline's questions have a next one, there is little to see."""

_AGES = 160
_AGES_PER_DOUBLING = 8
_FIRST_AGE_SECONDS = 60
_BANDS = np.array([0.05, 0.1, 0.2, 0.35, 0.6, 1, 1.5, 2.2, 3.2, 5])


class Leaving(NamedTuple):
    share: float
    error: float


def count_returns(layout: Layout, time: Floats, step_starts: Sequence[float]) -> Ints:
    """Of opening questions: by arm, step, their number within the unit's step, how far into the
    step they came, and whether the unit has asked another."""
    arms, steps, _ = layout.shape
    order, nth, has_next = _in_turn(layout, time)
    step, arm = layout.step[order], layout.arm[order]
    age = _age(time[order] - np.asarray(step_starts)[step]).astype(np.int64).clip(0, _AGES - 1)
    kept, shape = nth < MOST_QUESTIONS, (arms, steps, MOST_QUESTIONS, _AGES, 2)
    slots = np.ravel_multi_index([each[kept] for each in (arm, step, nth, age, has_next)], shape)
    return np.bincount(slots, minlength=math.prod(shape)).reshape(shape)


def beginnings_end(layout: Layout, time: Floats) -> Floats:
    """By unit and step, a time after which no opening question changes `count_returns`."""
    order, nth, _ = _in_turn(layout, time)
    last = order[nth == MOST_QUESTIONS]
    ends = np.full((len(layout.arm_of_unit), layout.shape[1]), np.inf)
    ends[layout.unit[last], layout.step[last]] = time[last] + 0.002  # the order is by milliseconds
    return ends


def _in_turn(layout: Layout, time: Floats) -> tuple[Ints, Ints, Mask]:
    """Their order by unit and time, and in it each one's number in its step, and if one follows."""
    order = timeline(layout.unit, time).argsort()
    run, places = (layout.unit * layout.shape[1] + layout.step)[order], np.arange(len(order))
    has_next = np.append(run[1:] == run[:-1], False)[: len(run)]
    return order, places - np.maximum.accumulate(places * ~np.roll(has_next, 1)), has_next


def leaving_in(returns: Ints, arm: int, lengths: Floats, margin: float) -> Leaving | None:
    """`lengths` are the steps', in seconds. None where units hardly ever come back."""
    last, back = np.moveaxis(_in_bands(returns[[0, arm]], lengths), -1, 0)
    both = (last + back > 0).all(axis=0)
    asked, back = (last + back)[:, both], back[:, both]
    if back[0].sum() <= FEWEST_RETURNS * asked[0].sum():
        return None
    rates, usual = back / asked, (back.sum(axis=0) + 0.5) / (asked.sum(axis=0) + 1)
    weight = 1 / (1 / asked).sum(axis=0) / (1 - usual + margin / 4)
    scale = weight @ usual
    share = float(weight @ (rates[0] - rates[1]) / scale)
    # As for any goal, the candidate's variance is that of a share halfway to the margin.
    assumed = usual * np.array([[1], [1 - min(margin, 1) / 2]])
    variance = weight**2 @ (assumed * (1 - assumed) / asked).sum(axis=0)
    return Leaving(share, math.sqrt(variance) / float(scale))


def _age(seconds: Floats) -> Floats:
    return _AGES_PER_DOUBLING * np.log2(1 + np.maximum(seconds, 0) / _FIRST_AGE_SECONDS)


def _in_bands(returns: Ints, lengths: Floats) -> Floats:
    """By arm, band and whether another came. A band is a step, and how surely one was due."""
    arm, step, nth, age, has_next = filled = np.nonzero(returns)
    doublings = (_age(lengths)[step] - age - 0.5) / _AGES_PER_DOUBLING
    band = _BANDS.searchsorted((nth + 0.5) * doublings * math.log(2))
    banded = np.zeros((len(returns), len(lengths), len(_BANDS) + 1, 2))
    np.add.at(banded, (arm, step, band, has_next), returns[filled])
    return banded.reshape(len(returns), -1, 2)
