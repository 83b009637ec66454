from contextlib import closing

import pytest

from stopline.analysis.decision import history
from stopline.analysis.decision.history import evidence_at, replay, sample
from tests.support.events import TASK_SUCCESS, row
from tests.support.reports import LATENCY, Story

pytestmark = pytest.mark.slow


@pytest.fixture
def story(store):
    made = Story(store, TASK_SUCCESS + LATENCY, ramp=[20, 50], strata=["easy", "hard"])
    with closing(made.service):
        yield made


def figures(of):
    return pytest.approx((of.difference, of.low, of.high), rel=1e-7)


def test_a_replayed_moment_is_what_the_verdict_said_then(story):
    then = story.ask(2_500).judged().verdict
    judged = story.do("advance", then_hours=0.1).ask(1_000).judged()
    for verdict in (then, judged.verdict):
        (evidence,) = evidence_at(judged, story.plan.metric, [verdict.as_of.timestamp() - 1e-3])
        success, latency = (sample(evidence, rule, "candidate") for rule in story.plan.metric)
        assert success[1:] == figures(row(verdict))
        assert latency[1:] == figures(row(verdict, "latency.total").exceedance)
    assert replay(judged).tracks[0].samples[-1][1:] == figures(row(judged.verdict))


def test_a_promoted_experiment_s_chart_and_tables_stop_at_the_promotion(told):
    data = told("promoted")
    samples = data.details.history.tracks[0].samples
    assert samples[-1].time == data.rollout.promoted_at
    assert samples[-2].difference == pytest.approx(samples[-1].difference, abs=0.01)
    funnel = data.details.diagnosis.funnels["candidate"]
    assert funnel.task_success / funnel.started == pytest.approx(row(data.verdict).candidate.value)


def test_a_halted_experiment_s_chart_does_not_flatten_as_days_pass(story):
    story.ask(600).do("halt", then_hours=240)
    judged = story.judged()
    assert replay(judged).end == judged.rollout.halted_at


def test_a_large_experiment_gets_fewer_moments(story, monkeypatch):
    judged = story.ask(1_500).judged()
    monkeypatch.setattr(history, "REPLAYED_REQUESTS", 5 * len(judged.facts))
    read = [
        (judged.facts.time <= each.time).sum() for each in replay(judged).tracks[0].samples[:-1]
    ]
    assert 4 * len(judged.facts) < sum(read) <= 5 * len(judged.facts)
