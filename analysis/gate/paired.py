"""The mean difference over cases that both runs have, with cases of one group as one draw."""

from collections.abc import Hashable, Sequence
from typing import Literal

import numpy as np
from scipy.stats import t
from statsmodels.regression.linear_model import WLS
from statsmodels.stats.contingency_tables import mcnemar

from stopline.analysis.gate.model import CANDIDATE, Paired
from stopline.analysis.plan.metrics import Metric
from stopline.analysis.stats.facts import Floats
from stopline.analysis.verdict import Observed

ALPHA = 0.05

_LEAST_EFFECTIVE_GROUPS = 3
_ROUNDING_NOISE = 1e-12


def compare(
    metric: Metric,
    pairs: Sequence[tuple[Hashable, float, float]],
    *,
    unpaired: int = 0,
    stratum: str | None = None,
    margin: float | None = None,
    alpha: float = ALPHA,
) -> Paired:
    """`pairs` holds each case's cluster, baseline value and candidate value.

    The interval is two-sided, for this one look, and clustered. With a `margin`, harm rests on
    McNemar's exact test over groups, which holds at any size and gives repeats no extra say.
    `alpha` is for showing harm or gain; the interval that is reported is always at 95%.
    """
    numbers: dict[Hashable, int] = {}
    cluster = [numbers.setdefault(pair[0], len(numbers)) for pair in pairs]
    values = np.array([pair[1:] for pair in pairs])
    sizes = np.bincount(cluster).astype(float)
    means = np.bincount(cluster, values[:, 1] - values[:, 0]) / sizes
    noise = _ROUNDING_NOISE * np.abs(values).max()
    means[np.abs(means) <= noise] = 0
    yes_no = bool(np.isin(values, (0, 1)).all())
    difference, std_error = _mean_and_error(means, sizes, noise)
    low, high = tested = _bounds(means, sizes, noise, ALPHA, yes_no=yes_no)
    if alpha != ALPHA:
        tested = _bounds(means, sizes, noise, alpha, yes_no=yes_no)
    gains = means if metric.better == "higher" else -means
    worse, better = int((gains < 0).sum()), int((gains > 0).sum())
    p_value = float(mcnemar([[0, worse], [better, 0]], exact=True).pvalue)
    if margin is None and tested[0] is not None:
        least, most = tested if metric.better == "higher" else (-tested[1], -tested[0])
        harm, gain = most < 0, least > 0
    else:
        harm, gain = p_value <= alpha and worse > better, p_value <= alpha and better > worse
    within_margin = margin is not None and low is not None and low >= -margin
    status: Literal["pass", "inconclusive"] = "pass" if gain or within_margin else "inconclusive"
    baseline, candidate = (Observed(n=len(pairs), value=side.mean()) for side in values.T)
    return Paired(
        metric=metric.name,
        label=metric.name,
        arm=CANDIDATE,
        stratum=stratum,
        baseline=baseline,
        candidate=candidate,
        difference=difference,
        std_error=std_error,
        low=low,
        high=high,
        status="harm" if harm else status,
        goal="watch" if margin is None else "not_worse",
        margin=margin,
        better=metric.better,
        scale="share" if yes_no and metric.name.startswith("score.") else metric.scale,
        gain_shown=gain,
        groups=len(sizes),
        unpaired=unpaired,
        groups_worse=worse,
        groups_better=better,
        p_value=p_value,
    )


def _mean_and_error(means: Floats, sizes: Floats, noise: float) -> tuple[float, float | None]:
    """The fit on group means equals one on cases with errors clustered by group."""
    if np.ptp(means) <= noise:
        return float(means[0]), None  # no spread was seen, which does not show that there is none
    fit = WLS(means, np.ones(len(means)), weights=sizes).fit(cov_type="HC1")
    mean = float(fit.params[0])
    return mean if abs(mean) > noise else 0.0, float(fit.bse[0])


def _bounds(
    means: Floats, sizes: Floats, noise: float, alpha: float, *, yes_no: bool
) -> tuple[float, float] | tuple[None, None]:
    # One large group among small ones leaves fewer degrees of freedom than their number says.
    effective = round(sizes.sum() ** 2 / (sizes**2).sum(), 9)
    if effective < _LEAST_EFFECTIVE_GROUPS:
        return None, None
    if yes_no:
        # Bonett and Price add a change each way, or few changes would look like certainty.
        means, sizes = np.append(means, [-1, 1]), np.append(sizes, [sizes.mean()] * 2)
    centre, error = _mean_and_error(means, sizes, noise)
    if error is None:
        return None, None
    width = float(t.ppf(1 - alpha / 2, effective - 1)) * error
    if not yes_no:
        return centre - width, centre + width
    return max(-1.0, centre - width), min(1.0, centre + width)
