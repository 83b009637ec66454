import math

import numpy as np
import pytest
from scipy.stats import betabinom, binom
from statsmodels.stats.proportion import proportion_confint

from stopline.analysis.stats import alpha_split
from stopline.analysis.stats.sequential import (
    failure_rate_bound,
    half_width,
    halting_multiplier,
    log_ratio_evidence,
    multiplier,
    spike_width,
)
from tests.support.events import TASK_SUCCESS
from tests.support.looks import STRATA, metric, plan


@pytest.mark.parametrize(("freedom", "expected"), [(1_000, 2.7918), (10, 3.2991)])
def test_the_bounds_check_values(freedom, expected):
    assert multiplier(10, freedom, 0.05) == pytest.approx(expected, abs=5e-5)


def test_with_many_units_the_bound_is_the_normal_mixtures():
    r, alpha = 7.0, 0.02
    normal = math.sqrt(2 * (1 + 1 / r) * math.log(1 + math.sqrt(1 + r) / (2 * alpha)))
    assert multiplier(r, 1e8, alpha) == pytest.approx(normal, rel=1e-5)


@pytest.mark.parametrize(("error", "units"), [(0.01, 9.99), (None, 100), (0.0, 100), (5.0, 10)])
def test_too_little_evidence_has_no_bound(error, units):
    assert half_width(error, units, 0.05, 0.05) == math.inf


def test_the_ratio_evidence_is_a_likelihood_ratio():
    (found,) = log_ratio_evidence(np.array([70]), np.array([430]), 0.1)
    assert found == pytest.approx(betabinom.logpmf(70, 500, 10, 90) - binom.logpmf(70, 500, 0.1))


def alarm_rate(true_share, runs=1_000, units=3_000):
    ours = (np.random.default_rng(1).random((runs, units)) < true_share).cumsum(axis=1)[:, ::10]
    evidence = log_ratio_evidence(ours, np.arange(1, units + 1)[::10] - ours, 0.5)
    return (evidence.max(axis=1) >= math.log(100)).mean()


def test_a_watched_ratio_seldom_alarms_falsely_and_catches_a_lost_quarter():
    assert alarm_rate(0.5) <= 0.01
    assert alarm_rate(0.75 / 1.75) > 0.99


def test_certifying_one_in_a_thousand_takes_3688_clean_trials():
    assert failure_rate_bound(0, 3_688, 0.05) < 0.001 < failure_rate_bound(0, 3_687, 0.05)
    assert failure_rate_bound(0, 50, 0.05) == pytest.approx(1 - 0.025 ** (1 / 50))
    assert failure_rate_bound(3, 3, 0.05) == 1


@pytest.mark.parametrize(("failures", "trials"), [(0, 1), (2, 3), (5, 400), (900, 10**8)])
def test_the_bound_is_that_of_statsmodels_at_its_own_level(failures, trials):
    level = 0.05 / ((failures + 1) * (failures + 2))
    _, expected = proportion_confint(failures, trials, alpha=2 * level, method="beta")
    assert failure_rate_bound(failures, trials, 0.05) == pytest.approx(expected, rel=1e-9)


def test_the_failure_bound_holds_at_every_number_of_trials():
    # The exact chance of ever falling below the truth, by following every path of failures.
    rate, paths, missed = 0.05, np.array([1.0]), 0.0
    for trials in range(1, 600):
        paths = np.convolve(paths, [1 - rate, rate])
        for failures in np.flatnonzero(paths).tolist():
            if failure_rate_bound(failures, trials, 0.05) >= rate:
                break
            missed, paths[failures] = missed + paths[failures], 0
    assert 0.025 < missed <= 0.05


GUARDRAILS = metric("cost", margin=1) + metric("reask", margin=0.1) + metric("mrr", goal="watch")


@pytest.mark.parametrize("tables", [TASK_SUCCESS, TASK_SUCCESS + GUARDRAILS, GUARDRAILS])
@pytest.mark.parametrize("keys", [{}, {"ramp": [5, 10, 25]}, {"strata": STRATA, "alpha": 0.01}])
@pytest.mark.parametrize("arms", [("control", "a"), ("control", "a", "b")])
def test_all_harm_tests_of_all_candidates_spend_exactly_alpha(tables, keys, arms):
    made = plan(tables, arms=arms, **{"ramp": [25]} | keys)
    spent = sum(test.alpha for test in alpha_split.harm_tests(made))
    assert spent * len(made.candidates) == pytest.approx(made.alpha)


def test_the_north_star_overall_gets_most_of_alpha():
    tests = alpha_split.harm_tests(plan(TASK_SUCCESS + GUARDRAILS, ramp=[5, 50], strata=STRATA))
    assert (tests[0].rule.name, tests[0].alpha) == ("task_success", pytest.approx(0.03 / 1.09))
    assert all(test.rule.decides for test in tests)


@pytest.mark.parametrize(
    ("r", "freedom", "expected"), [(5, 1_000, 2.5019), (5, 10, 3.0464), (100, 1_000, 3.7484)]
)
def test_the_halting_line_has_its_reference_values(r, freedom, expected):
    assert halting_multiplier(r, freedom, 0.05) == pytest.approx(expected, abs=5e-5)


def test_the_halting_line_is_tighter_near_the_margin_and_never_overflows():
    assert halting_multiplier(8, 1_000, 0.05) < multiplier(8, 1_000, 0.05)
    assert halting_multiplier(1e-9, 8, 0.05) == math.inf
    assert halting_multiplier(1e9, 8, 0.05) == pytest.approx(multiplier(1e9, 8, 0.005))


def test_the_room_for_rare_values_has_its_reference_value():
    assert spike_width(0.01, 1_000, 50, 0.05) == pytest.approx(0.20141, abs=5e-6)
