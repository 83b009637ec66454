"""The gate's rules and its paired statistics, on runs given as passes and fails."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import binomtest

from stopline.analysis.critical.failure import PERMISSION, Failure
from stopline.analysis.errors import UserError
from stopline.analysis.gate.cases import PASS, Case
from stopline.analysis.gate.decide import judge
from stopline.analysis.gate.model import CaseResult, Criteria, Input, Run
from stopline.analysis.gate.paired import compare
from tests.support.events import plan, rules

INPUTS = {name: Input(file=name, sha256=name) for name in ("cases", "baseline", "candidate")}
CORRECT, COST = plan().define("score.correct"), plan().define("cost")
LEAK = Failure(PERMISSION, "0", "secret")


def block(broke=0, mended=0, passing=0, failing=0, **fields):
    kinds = [(1, 0)] * broke + [(0, 1)] * mended + [(1, 1)] * passing + [(0, 0)] * failing
    return [(before, after, fields) for before, after in kinds]


def decide(rows, baseline=None, candidate=None, **criteria):
    cases = [Case(id=str(number), **row[2]) for number, row in enumerate(rows)]

    def run(side, values=None, **extras):
        passes = {str(number): float(row[side]) for number, row in enumerate(rows)}
        results = {id_: CaseResult(passed=bool(passed)) for id_, passed in passes.items()}
        return Run(results, {PASS: passes} | (values or {}), **extras)

    runs = run(0, **baseline or {}), run(1, **candidate or {})
    return judge(cases, *runs, Criteria(**criteria), INPUTS)


@pytest.mark.parametrize(
    ("rows", "decision", "why"),
    [
        (block(passing=1), "advance", "gate.passed"),
        (block(broke=1, mended=1, passing=3), "advance", "gate.passed"),
        (block(broke=1), "hold", "evidence.pass"),
        (block(broke=2, mended=1, passing=17), "hold", "evidence.pass"),
        (block(broke=6, mended=5, passing=289), "advance", "gate.passed"),
        (block(broke=5, passing=995), "advance", "gate.passed"),
        (block(broke=6, passing=994), "hold", "harm.pass"),
        (block(broke=30, mended=3, passing=67), "hold", "harm.pass"),
        (block(broke=1, risk="high") + block(mended=99), "halt", "gate.high_risk"),
        (block(failing=1, mended=1, risk="high"), "advance", "gate.passed"),
        (block(broke=50, group="one") + block(passing=30), "hold", "evidence.pass"),
        (block(mended=100, group="one") + block(broke=20), "hold", "harm.pass"),
        (block(mended=40, split="dev") + block(broke=8, split="holdout"), "hold", "harm.pass"),
    ],
)
def test_decision(rows, decision, why):
    verdict = decide(rows)
    assert (verdict.decision, rules(verdict)) == (decision, [why])


def test_margin_sets_what_is_too_small_to_tell():
    assert decide(block(broke=6, mended=5, passing=289), margin=0.01).decision == "hold"


def test_one_critical_failure_halts_a_far_better_candidate_and_the_baselines_only_alerts():
    assert rules(decide(block(mended=99), candidate={"failures": [LEAK]})) == [PERMISSION]
    verdict = decide(block(mended=99), baseline={"failures": [LEAK]})
    assert (verdict.decision, [alert.rule for alert in verdict.alerts]) == ("advance", [PERMISSION])


def test_a_run_that_cannot_be_scored_is_an_error_unless_the_candidate_leaked():
    with pytest.raises(UserError, match="a case is missing"):
        decide(block(passing=2), baseline={"problem": "a case is missing", "failures": [LEAK]})
    verdict = decide(block(passing=2), candidate={"problem": "bad line", "failures": [LEAK]})
    assert (verdict.decision, rules(verdict)) == ("halt", [PERMISSION, "check.inputs"])
    assert verdict.comparisons == []


@pytest.mark.parametrize(
    ("baseline", "candidate", "says"),
    [
        ({"values": {CORRECT: {str(n): 1.0 for n in range(9)}}}, {}, "score both runs alike"),
        ({"checked": {PERMISSION: 9}}, {}, "same permission events"),
        ({}, {"permission_gaps": ["resend it with `groups`"]}, "resend it with `groups`"),
    ],
)
def test_candidate_cannot_pass_by_showing_less(baseline, candidate, says):
    verdict = decide(block(passing=9), baseline, candidate)
    assert (verdict.decision, rules(verdict)) == ("hold", ["check.coverage"])
    assert says in verdict.reasons[0].message


def test_splits_and_difficulties_stand_apart_with_what_could_mislead():
    verdict = decide(
        block(mended=3, split="dev", group="g", difficulty="hard", sampled_from="failures")
        + block(broke=1, passing=1, split="holdout", group="g", expected=[])
    )
    assert {split: rows[0].difference for split, rows in verdict.splits.items()} == {
        "dev": 1,
        "holdout": -0.5,
    }
    assert [(row.stratum, row.baseline.n) for row in verdict.comparisons] == [
        (None, 5),
        ("hard", 3),
        ("unlabelled", 2),
    ]
    assert {note.code for note in verdict.warnings} == {
        *("sampled_from_failures", "split_leak", "no_right_document", "holdout_worse")
    }


def test_repeating_every_case_within_its_group_adds_no_certainty():
    pairs = [(number, *row[:2]) for number, row in enumerate(block(4, 1, 20))]
    once, often = compare(PASS, pairs), compare(PASS, pairs * 25)
    figures = {"difference", "std_error", "low", "high", "p_value", "groups"}
    assert often.model_dump(include=figures) == pytest.approx(once.model_dump(include=figures))
    assert once.p_value == pytest.approx(binomtest(4, 5).pvalue)


def test_error_is_that_of_a_regression_clustered_by_group():
    chance = np.random.default_rng(5)
    groups = chance.integers(0, 25, 200)
    before = chance.normal(size=200)
    after = before + chance.normal(size=25)[groups] + chance.normal(size=200)
    fit = sm.OLS(after - before, np.ones(200)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    found = compare(COST, list(zip(groups, before, after, strict=True)))
    assert (found.difference, found.std_error) == pytest.approx((fit.params[0], fit.bse[0]))


def test_no_change_is_not_shown_as_certainty():
    passes = compare(PASS, [(number, 1, 1) for number in range(20)])
    assert passes.low < -0.1 < passes.difference == 0 < 0.1 < passes.high
    costs = compare(COST, [(number, number + 0.1, number + 0.1) for number in range(20)])
    assert (costs.difference, costs.low, costs.status) == (0, None, "inconclusive")


def test_lower_is_better_keeps_its_sign():
    dearer = compare(COST, [(n, 0.2, 0.4 + n / 100) for n in range(9)])
    assert (dearer.status, dearer.difference) == ("harm", pytest.approx(0.24))
    assert compare(COST, [(n, 0.4, 0.2) for n in range(9)]).gain_shown


def test_interval_covers_and_harm_is_rare_when_whole_groups_flip_by_chance():
    chance, trials, covered, harms = np.random.default_rng(6), 300, 0, 0
    for _ in range(trials):
        groups = np.repeat(np.arange(30), chance.integers(1, 12, 30))
        before, after = (chance.random((2, 30)) < 0.8)[:, groups].astype(float)
        found = compare(PASS, list(zip(groups, before, after, strict=True)), margin=0.05)
        covered += found.low <= 0 <= found.high
        harms += found.status == "harm"
    assert covered / trials >= 0.93
    assert harms / trials <= 0.025


def with_scores(changes, **criteria):
    """Forty cases that pass in both runs, with each score changed by about so much."""
    noise = np.random.default_rng(1).normal(0, 0.1, 40)
    noise = (noise - noise.mean()) / noise.std(ddof=1) * 0.1

    def run(side):
        return {
            "values": {
                plan().define(f"score.{name}"): {
                    str(case): 0.5 + side * (by + noise[case]) for case in range(40)
                }
                for name, by in changes.items()
            }
        }

    return rules(decide(block(passing=40), run(0), run(1), **criteria))


@pytest.mark.parametrize(
    ("changes", "better", "why"),
    [
        ({"answer_correctness": -0.4}, {}, "harm.score.answer_correctness"),
        ({"Correct": -0.4, "tone": 0.4}, {}, "harm.score.Correct"),
        ({"hallucination": 0.4}, {}, "harm.score.hallucination"),
        ({"hallucination": -0.4}, {}, "gate.passed"),
        ({"length": -0.4}, {"score.length": "neither"}, "gate.passed"),
        ({"edits": 0.4}, {"score.edits": "lower"}, "harm.score.edits"),
        ({"tone": -0.036}, {}, "harm.score.tone"),
        ({"tone": -0.036, "a": 0, "b": 0, "c": 0}, {}, "gate.passed"),
    ],
)
def test_shown_harm_in_any_score_holds_corrected_for_their_number(changes, better, why):
    assert with_scores(changes, better=better) == [why]


def test_a_direction_for_a_score_that_no_run_has_is_refused():
    with pytest.raises(UserError, match=r'did you mean "score.length"'):
        with_scores({"length": 0}, better={"score.lenght": "lower"})
