"""The stratified difference between two arms, and its error clustered by unit."""

import math
from dataclasses import dataclass

import numpy as np

from stopline.analysis.stats.facts import Floats
from stopline.analysis.stats.moments import LEAST_WEIGHT, Moments
from stopline.analysis.stats.sequential import LEAST_EFFECTIVE_UNITS

SURPRISE_IN_MARGINS = 20
"""An amount has no known range, so allow for rare values this many margins from the rest."""

_ROUNDING_NOISE = 1e-11
_LEAST_VARIANCE_LEFT = 0.5


@dataclass(frozen=True)
class Estimate:
    difference: float
    """Candidate minus baseline."""

    std_error: float | None
    """None with too few units to have one."""

    effective_units: float
    independent_error: float
    """What the error would be if a unit's requests were unrelated to each other."""

    spread: float
    """The standard deviation of one request."""

    limit_error: float
    """The least error to assume when ruling out the `limit`. 0 without one."""

    candidate_weight: float
    baseline_mean: float


def estimate(
    moments: Moments,
    arm: int,
    *,
    step: int | None = None,
    stratum: int | None = None,
    margin: float = 0.0,
    limit: float = 0.0,
) -> Estimate | None:
    """The arm's coefficient in a weighted regression on arm and cell (step × stratum).

    It equals statsmodels' WLS on one row per unit and cell with errors clustered by unit, but
    needs only sums. The error gets a small-sample correction and is never below the error under
    independence. A cell with one arm in it tells nothing; with no other cell the result is None.
    `step` and `stratum` are indexes that narrow the comparison. `limit` is the difference, with
    its sign, that a goal must rule out.
    """
    pair = np.array([0, arm])
    wanted = np.zeros(moments.count.shape[1:], dtype=bool)
    wanted[slice(None) if step is None else step, slice(None) if stratum is None else stratum] = (
        True
    )
    has_values = (moments.count[pair] > 0) & (moments.weight[pair] > LEAST_WEIGHT)
    cells = np.flatnonzero(wanted & has_values.all(axis=0))
    if not len(cells):
        return None

    def of(sums: Floats) -> Floats:
        return np.take(sums[pair].reshape(2, -1), cells, axis=1)

    weight, total = of(moments.weight), of(moments.total)
    cell_weight = weight.sum(axis=0)
    mean = total.sum(axis=0) / cell_weight
    difference = _fit(total / weight, weight)
    centred_arm = np.array([[0.0], [1.0]]) - weight[1] / cell_weight
    information = float((centred_arm**2 * weight).sum())

    # A unit's score and its share of the information are both linear in its vector v.
    positions = np.concatenate([cells, cells + wanted.size])
    gram = moments.gram[np.ix_(pair, positions, positions)]
    share = np.hstack([np.zeros_like(centred_arm), centred_arm**2])
    score = np.hstack([centred_arm, -centred_arm * mean]) - difference * share
    meat = _sum_of_squares(score, gram)
    units = information**2 / _sum_of_squares(share, gram)
    # A unit that makes up most of its arm also sets that arm's mean, so its residual shows nothing.
    swaying = (np.abs(centred_arm) * weight).sum() ** 2 / _sum_of_squares(np.sqrt(share), gram)
    effective = min(units, swaying) if swaying < LEAST_EFFECTIVE_UNITS else units

    raw_total, raw_squares = of(moments.raw_total), of(moments.raw_squares).sum(axis=0)
    raw_mean = raw_total.sum(axis=0) / cell_weight
    if moments.fractions:
        variance = _pooled_variance(raw_squares, raw_mean, cell_weight, margin)
    else:
        smoothed = (raw_total.sum(axis=0) + 1) / (cell_weight + 2)  # positive with no events too
        variance = smoothed * (1 - smoothed)
    left = _variance_left(
        of(moments.squares).sum(axis=0) - cell_weight * mean**2,
        raw_squares - cell_weight * raw_mean**2,
    )
    leverage = centred_arm**2 * of(moments.weight_squares) * left
    floor = float((leverage * variance).sum())
    has_error = units > 2 + 1e-6 and floor > 0
    corrected = max(meat * units / (units - 2), floor) if has_error else floor
    if moments.fractions:
        at_limit = corrected + leverage[1].sum() * surprise_variance(difference, limit)
    else:
        halfway = halfway_variances(smoothed, weight[1] / cell_weight, difference, limit)
        at_limit = (leverage * halfway).sum()
    return Estimate(
        difference=difference,
        std_error=math.sqrt(corrected) / information if has_error else None,
        effective_units=round(float(effective), 6),
        independent_error=math.sqrt(floor) / information,
        spread=math.sqrt(np.average(variance, weights=cell_weight)),
        limit_error=math.sqrt(at_limit) / information if limit else 0.0,
        candidate_weight=float(weight[1].sum()),
        baseline_mean=float(raw_total[0].sum() / weight[0].sum()),
    )


def halfway_variances(
    rate: Floats | float, candidate_share: Floats | float, difference: float, limit: float
) -> Floats:
    """Each arm's variance if the true difference lay halfway from the observed one to the limit.

    A candidate that has been lucky with a rare event shows too little variance just when it looks
    best. Halfway is where, with no events at all, the normal bound meets the likelihood ratio's.
    """
    gap = min(max((difference + limit) / 2, -1.0), 1.0)
    baseline = np.clip(rate - candidate_share * gap, max(0.0, -gap), min(1.0, 1 - gap))
    rates = np.array([baseline, baseline + gap])
    return np.asarray(np.maximum(rates * (1 - rates), 0.0))


def surprise_variance(difference: float, limit: float) -> float:
    """The same for an amount: what rare values would add, were they to take it halfway there."""
    return SURPRISE_IN_MARGINS * max(0.0, limit * (limit - difference)) / 2


def _sum_of_squares(coefficients: Floats, gram: Floats) -> float:
    """Over the units of both arms, of a term that is linear in a unit's vector."""
    return float(np.einsum("ai,aij,aj->", coefficients, gram, coefficients))


def _fit(means: Floats, weight: Floats) -> float:
    # It takes a second to load, which the first look can spare and a restart cannot.
    from statsmodels.regression.linear_model import WLS

    cells = means.shape[1]
    design = np.column_stack([np.repeat([0.0, 1.0], cells), np.vstack([np.eye(cells)] * 2)])
    fit = WLS(means.ravel(), design, weights=weight.ravel(), hasconst=False).fit()
    difference = float(fit.params[0])
    return difference if abs(difference) > _ROUNDING_NOISE * np.abs(means).max() else 0.0


def _variance_left(adjusted: Floats, raw: Floats) -> Floats:
    """The share of each cell's sum of squares that the units' history does not explain."""
    varies = raw > LEAST_WEIGHT
    return np.where(
        varies, np.clip(adjusted / np.where(varies, raw, 1), _LEAST_VARIANCE_LEFT, 1), 1
    )


def _pooled_variance(squares: Floats, mean: Floats, weight: Floats, margin: float) -> Floats:
    deviations = squares - weight * mean**2
    if deviations.sum() > _ROUNDING_NOISE * squares.sum():
        return np.maximum(deviations, 0) / weight
    # An amount that has never varied still might: allow for one surprise, as 0/1 outcomes do.
    return (SURPRISE_IN_MARGINS * margin) ** 2 / (weight + 2)
