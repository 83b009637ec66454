"""Reads one run from a store that holds nothing else, with the live metrics' own SQL."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from stopline.analysis.critical import blind_spots, rules
from stopline.analysis.critical.blind_spots import Sight
from stopline.analysis.critical.failure import Failure
from stopline.analysis.diagnosis.model import critical_fields
from stopline.analysis.gate.cases import PASS, STAGE_TESTS, SYMPTOMS, Case
from stopline.analysis.gate.model import CaseResult, Run
from stopline.analysis.plan.expressions import Constant, When
from stopline.analysis.plan.metrics import ABSTENTIONS, FAILED, OUTCOMES, Metric, document_metrics
from stopline.analysis.rollout import Rollout
from stopline.collector.critical.coverage import read_permissions
from stopline.collector.critical.scanner import Scanner
from stopline.collector.diagnosis.scores import MOST_SCORES
from stopline.collector.diagnosis.stage_sql import outcome_fields, outcome_sql, stage_sql
from stopline.collector.gate.run_file import PLAN
from stopline.collector.requests.fold_sql import plan_parameters, requests_sql
from stopline.collector.requests.metric_sql import Compiler, with_missing
from stopline.collector.store.client import Store


def read_run(store: Store, cases: Mapping[str, Case], k: int, problem: str | None) -> Run:
    """A run with a `problem` is not scored, but the critical rules still read it."""
    scanner = Scanner(store, time.time)
    scanner.sweep()
    # An unconfirmed leak's request is suspect, which holds.
    failures = sorted((f for f in scanner.failures if not f.doubt), key=lambda f: f.key)
    if problem:
        return Run(failures=failures, problem=problem)
    versions, checked, unchecked, gaps = _totals(
        store, [case.id for case in cases.values() if case.forbidden]
    )
    results, (metrics, uncompared) = _results(store, failures), _metrics(store, k)
    passes = {id_: float(bool(result.passed)) for id_, result in results.items()}
    return Run(
        results=results,
        values={PASS: passes} | _values(store, metrics),
        uncompared=uncompared,
        versions=versions,
        failures=failures,
        checked=checked,
        unchecked=unchecked,
        permission_gaps=gaps,
    )


def _select(store: Store, compiler: Compiler, columns: str) -> Sequence[Sequence[Any]]:
    sql = f"SELECT {columns} FROM ({with_missing(requests_sql())})"
    return store.rows(sql, **plan_parameters(PLAN), **compiler.parameters)


def _results(store: Store, failures: Sequence[Failure]) -> dict[str, CaseResult]:
    compiler = Compiler()
    passed = compiler.holds(PASS.value)
    symptoms = {name: compiler.holds(test) for name, test in SYMPTOMS.items()}
    stage = f"if({passed}, '', {stage_sql(compiler, STAGE_TESTS)})"
    by_case: dict[str, list[Failure]] = {}
    for failure in failures:
        by_case.setdefault(failure.request_id, []).append(failure)
    rows = _select(store, compiler, f"request_id, {passed}, {outcome_sql(symptoms, stage)}")
    return {
        id_: CaseResult(
            passed=passes and id_ not in by_case,
            **outcome_fields(outcome) | (critical_fields(by_case[id_]) if id_ in by_case else {}),
        )
        for id_, passes, *outcome in rows
    }


def _metrics(store: Store, k: int) -> tuple[list[Metric], list[str]]:
    """Every metric that the run could carry besides `pass`, and those that are too many."""
    scores, stages = store.rows(
        """SELECT
            arraySort(name -> (name != 'correct', name), groupUniqArrayIf(name, type = 'score')),
            arraySort(groupUniqArrayArray(mapKeys(latency_ms)))
        FROM events"""
    )[0]
    scores, stages = [f"score.{name}" for name in scores], [f"latency.{name}" for name in stages]
    names = (
        *("failure", *ABSTENTIONS, *document_metrics(k), "task_success", *OUTCOMES),
        *(*scores[:MOST_SCORES], *stages[:MOST_SCORES], "cost"),
    )
    return list(filter(None, map(PLAN.define, names))), scores[MOST_SCORES:] + stages[MOST_SCORES:]


def _values(store: Store, metrics: Sequence[Metric]) -> dict[Metric, dict[str, float]]:
    compiler = Compiler()
    # A failed request has no latency here, so that an error never looks fast.
    numbers = [
        compiler.number(When(FAILED, Constant(None), m.value) if m.scale == "ms" else m.value)
        for m in metrics
    ]
    uses = [(metric, feed) for metric in metrics for feed in metric.feeds]
    heard = [compiler.heard(metric, feed) for metric, feed in uses]
    rows = _select(store, compiler, f"request_id, [{', '.join(heard)}], {', '.join(numbers)}")
    silent = {use[0] for index, use in enumerate(uses) if not any(row[1][index] for row in rows)}
    values = {
        metric: {row[0]: row[index] for row in rows if row[index] is not None}
        for index, metric in enumerate(metrics, 2)
        if metric not in silent
    }
    return {metric: by_case for metric, by_case in values.items() if by_case}


def _totals(
    store: Store, forbidding: Collection[str]
) -> tuple[dict[str, list[str]], dict[str, int], int, list[str]]:
    """The versions, the cases that each rule could check, and where permissions could not be."""
    versions, arm, saying, with_documents, tickets, labelled, answered, blind = store.rows(
        f"""SELECT groupUniqArrayMap(versions), any(arm), groupArrayIf(request_id, has_lists),
            countIf(has_documents), countIf(tickets > 0),
            countIf(expected_status = 'abstained'), countIf(has_answer),
            countIf(has_answer AND NOT has_lists)
        FROM ({requests_sql()})""",
        **plan_parameters(PLAN),
    )[0]
    seen = read_permissions(store, Rollout(PLAN, (0,)))
    watched, unchecked, gaps = len({*forbidding} & {*saying}), 0, []
    if seen.heard_at is not None:
        watched = with_documents - sum(each.counted for each in seen.unchecked)
        unchecked = blind + sum(each.requests for each in seen.unchecked)
        sights = {arm: Sight(with_documents, answered, blind)}
        gaps = list(blind_spots.gaps(seen, sights, PLAN.baseline).values())
    having = {"documents": watched, "ticket": tickets, "expected_status": labelled}
    checked = {name: having[rule.needs] for name, rule in rules.RULES.items()}
    return versions, checked, unchecked, gaps
