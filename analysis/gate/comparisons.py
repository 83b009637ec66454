"""Two runs side by side: by case, by metric and by version."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from stopline.analysis.gate.cases import PASS, Case
from stopline.analysis.gate.evaluation import OVERALL
from stopline.analysis.gate.model import (
    CaseChange,
    Change,
    Criteria,
    Fall,
    Paired,
    Run,
    Slip,
    Version,
)
from stopline.analysis.gate.paired import ALPHA, compare
from stopline.analysis.plan.metrics import Metric
from stopline.analysis.plan.model import UNLABELLED

MOST_STRATA = 20

_NO_JUDGEMENT = {"status": "inconclusive", "gain_shown": False}
_CHANGES: dict[tuple[bool | None, bool | None], Change] = {
    (True, False): "broke",
    (False, True): "mended",
    (False, False): "still_fails",
    (True, True): "still_passes",
}


def case_change(
    case: Case, baseline: Run, candidate: Run, k: int, falls: Sequence[Fall] = ()
) -> CaseChange:
    before, after = baseline.results[case.id], candidate.results[case.id]
    ranks = {document.document: document.rank for document in after.expected or ()}
    slips = [
        Slip(document=was.document, baseline=was.rank, candidate=now, inside_k=0 < (now or 0) <= k)
        for was in before.expected or ()
        if was.rank and was.rank <= k and was.document in ranks and after.retrieved is not None
        if (now := ranks[was.document]) is None or now > was.rank
    ]
    return CaseChange(
        id=case.id,
        change=_CHANGES.get((before.passed, after.passed), "unjudged"),
        difficulty=case.difficulty,
        high_risk=case.risk == "high",
        group=case.group,
        split=case.split,
        baseline=before,
        candidate=after,
        slips=slips,
        falls=falls,
        place=candidate.places.get(case.id),
    )


def paired_rows(
    cases: Sequence[Case], baseline: Run, candidate: Run, criteria: Criteria, *, by_stratum: bool
) -> Iterator[Paired]:
    """For each metric that both runs carry, one row for all the cases and one per difficulty."""
    strata: dict[str, list[Case]] = {}
    for case in cases:
        strata.setdefault(case.difficulty or UNLABELLED, []).append(case)
    if not by_stratum or strata.keys() == {UNLABELLED} or len(strata) > MOST_STRATA:
        strata = {}
    scores = {m for m in baseline.values if m in candidate.values and criteria.holds_on(m.name)}
    repeats = {m for m in scores if _repeats_pass(m, (baseline, candidate), criteria)}
    scores -= repeats
    clusters = {case.id: case.cluster for case in cases}
    for metric, before in baseline.values.items():
        directed = replace(metric, better=criteria.direction(metric))
        # Any of the scores can hold, so they share α.
        alpha = ALPHA / len(scores) if metric in scores else ALPHA
        after = candidate.values.get(metric, {})
        for stratum, some in [(None, cases), *sorted(strata.items())]:
            scored = [case.id for case in some if case.id in before or case.id in after]
            pairs = [
                (clusters[id_], before[id_], after[id_])
                for id_ in scored
                if id_ in before and id_ in after
            ]
            margin = criteria.margin if metric == PASS and stratum is None else None
            if pairs:
                unpaired = len(scored) - len(pairs)
                row = compare(
                    directed, pairs, unpaired=unpaired, stratum=stratum, margin=margin, alpha=alpha
                )
                update: dict[str, object] = {"repeats_pass": metric in repeats}
                if criteria.better.get(metric.name) == "unknown":
                    update |= _NO_JUDGEMENT
                # A graded score is no percentage, even in a run in which each is 0 or 1.
                if candidate.places and metric.name not in criteria.verdicts:
                    update["scale"] = metric.scale
                yield row.model_copy(update=update)


def _repeats_pass(score: Metric, runs: Sequence[Run], criteria: Criteria) -> bool:
    may = score.name in criteria.pass_marks or (score.name == OVERALL and bool(criteria.verdicts))
    return may and all(run.values[score] == run.values.get(PASS) for run in runs)


def versions(baseline: Run, candidate: Run) -> Iterator[Version]:
    for name in sorted({*baseline.versions, *candidate.versions}):
        before, after = (sorted(run.versions.get(name, ())) for run in (baseline, candidate))
        yield Version(name=name, baseline=before, candidate=after, differs=before != after)
