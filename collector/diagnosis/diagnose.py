"""Asks the store where an experiment's requests fail."""

from stopline.analysis.critical.findings import Findings
from stopline.analysis.diagnosis.model import Diagnosis
from stopline.analysis.diagnosis.period import Period
from stopline.analysis.rollout import Rollout
from stopline.collector.diagnosis.failure_list import LISTED, read_failures
from stopline.collector.diagnosis.funnel import FunnelReader
from stopline.collector.diagnosis.scope import Reader, Scope
from stopline.collector.diagnosis.scores import CoverageReader, read_agreement
from stopline.collector.store.client import Store


def diagnose(
    store: Store,
    rollout: Rollout,
    findings: Findings,
    period: Period,
    *others: Reader,
    limit: int = LISTED,
) -> Diagnosis:
    """The failure list with the figures around it. `others` share its pass. Raises StoreError."""
    scope = Scope(store, rollout, period)
    funnel, coverage = FunnelReader(scope), CoverageReader(scope)
    failures = read_failures(scope, findings, funnel, coverage, *others, limit=limit)
    funnels, scores = funnel.funnels(), coverage.most_used()
    return Diagnosis(
        **dict(failures),
        requests={arm: each.started + each.waiting for arm, each in funnels.items()},
        funnels=funnels,
        abstentions=funnel.abstentions(),
        stage_metrics=funnel.stage_metrics(),
        scores=scores,
        total_scores=coverage.total,
        agreement=read_agreement(scope, scores),
    )
