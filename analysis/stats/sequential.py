"""Bounds and tests that stay valid however often they are looked at."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import betainccinv, betaln

from stopline.analysis.stats.facts import Floats, Ints

LEAST_EFFECTIVE_UNITS = 10
_RATIO_PRIOR_UNITS = 100
_AIM_IN_TAUS = 1.2
_LINE_SHARE = 0.9


def multiplier(r: float, freedom: float, alpha: float) -> float:
    """How many standard errors out a one-sided always-valid bound at level `alpha` lies.

    `r` is (τ / standard error)², where τ is the harm worth detecting. This is the t-mixture of
    Lindon et al. with the one-sided threshold of Waudby-Smith et al.; its level is asymptotic.
    """
    k = (1 + math.sqrt(1 + r) / (2 * alpha)) ** (-2 / (freedom + 1))
    denominator = k - 1 / (1 + r)
    return math.sqrt(freedom * (1 - k) / denominator) if denominator > 0 else math.inf


def halting_multiplier(r: float, freedom: float, alpha: float) -> float:
    """The same for a halt, which matters most for a harm near τ.

    Most of `alpha` goes to Wald's likelihood ratio for a harm of 1.2τ, put on the t scale. The
    rest goes to the mixture, so that a small harm halts in the end.
    """
    aim = _AIM_IN_TAUS * math.sqrt(r)
    z = aim / 2 + math.log(1 / (_LINE_SHARE * alpha)) / aim
    try:
        line = math.sqrt(freedom * math.expm1(z**2 / (freedom - 0.5)))
    except OverflowError:
        line = math.inf
    return min(line, multiplier(r, freedom, (1 - _LINE_SHARE) * alpha))


def half_width(
    std_error: float | None, units: float, tau: float, alpha: float, *, aimed: bool = False
) -> float:
    """The distance from an estimate to its bound, given its effective number of units."""
    if not std_error or units < LEAST_EFFECTIVE_UNITS:
        return math.inf
    errors_out = halting_multiplier if aimed else multiplier
    return errors_out((tau / std_error) ** 2, units - 2, alpha) * std_error


def spike_width(std_error: float, weight: float, reach: float, alpha: float) -> float:
    """How far a mean may be off, if values `reach` away exist and few or none have come yet.

    It adapts the empirical-Bernstein bound of Waudby-Smith and Ramdas, and takes a `weight` of
    about four times `reach` over the margin to come under that margin.
    """
    if not reach:
        return 0.0
    surprise = math.log(1 / alpha)
    bet = min(0.75, reach * math.sqrt(2 * surprise) / (weight * std_error))
    penalty = (-math.log1p(-bet) - bet) / bet
    return surprise * reach / (bet * weight) + penalty * weight * std_error**2 / reach


def log_ratio_evidence(candidate_units: Ints, baseline_units: Ints, share: float) -> Floats:
    """The log e-value against the candidate holding `share` of the units (Lindon and Malek)."""
    a, b = _RATIO_PRIOR_UNITS * share, _RATIO_PRIOR_UNITS * (1 - share)
    mixture = betaln(a + candidate_units, b + baseline_units) - betaln(a, b)
    planned = candidate_units * math.log(share) + baseline_units * math.log1p(-share)
    return np.asarray(mixture - planned)


@lru_cache(maxsize=1_024)
def failure_rate_bound(failures: int, trials: int, alpha: float) -> float:
    """An exact upper bound on a rate that holds at every number of trials.

    Each failure count has its own Clopper–Pearson level, and the levels sum to `alpha`.
    """
    if failures >= trials:
        return 1.0
    level = alpha / ((failures + 1) * (failures + 2))
    return float(betainccinv(failures + 1, trials - failures, level))
