"""The funnel, the abstentions and the stage metrics of each arm."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from stopline.analysis.diagnosis.model import Abstentions, Funnel, StageMetric
from stopline.analysis.plan.metrics import ABSTENTIONS, FAILED, document_metrics, right_status
from stopline.analysis.verdict import Observed
from stopline.collector.diagnosis.scope import Scope

_STAGE_METRICS = document_metrics(k=5)


class FunnelReader:
    def __init__(self, scope: Scope) -> None:
        compiler, success = scope.compiler, scope.metric("task_success")
        steps = {
            "started": "true",
            "completed": "status NOT IN ('started', 'error', 'timeout')",
            "accepted": f"status NOT IN {FAILED.statuses}",
            "right_status": compiler.holds(right_status(scope.plan.success)),
            "task_success": compiler.holds(success.value),
            "unscored": f"{compiler.number(success.value)} IS NULL",
        }
        counted = {name: f"{scope.settled} AND {test}" for name, test in steps.items()}
        counted["waiting"] = f"NOT {scope.settled}"
        counted |= {f"heard {feed}": compiler.heard(success, feed) for feed in success.feeds}
        self._terms = {name: f"toUInt8({test})" for name, test in counted.items()}
        for name in (*ABSTENTIONS, *_STAGE_METRICS):
            self._terms[name] = f"ifNull({compiler.number(scope.metric(name).value)}, nan)"
        self.columns = {f"funnel {name}": sql for name, sql in self._terms.items()}
        self.columns["ended"] = f"toBool({scope.ended})"
        self._scope = scope
        self._sums = {arm: defaultdict[str, float](float) for arm in scope.plan.arm_names}

    def add(self, requests: pa.RecordBatch) -> None:
        arm, ended = np.asarray(requests["arm_index"]), np.asarray(requests["ended"])
        for name in self._terms:
            values = np.asarray(requests[f"funnel {name}"])
            known = ended & ~np.isnan(values) if values.dtype.kind == "f" else values > 0
            for index, sums in enumerate(self._sums.values()):
                its = values[known & (arm == index)]
                sums[name] += float(its.sum())
                sums[f"n {name}"] += len(its)

    def funnels(self) -> dict[str, Funnel]:
        feeds, sums = self._scope.metric("task_success").feeds, self._sums
        heard = all(any(its[f"heard {feed}"] for its in sums.values()) for feed in feeds)
        return {arm: _funnel(its, heard) for arm, its in sums.items()}

    def abstentions(self) -> dict[str, Abstentions]:
        return {arm: _abstentions(sums) for arm, sums in self._sums.items()}

    def stage_metrics(self) -> list[StageMetric]:
        metrics = (
            StageMetric(
                metric=name,
                scale=self._scope.metric(name).scale,
                arms={arm: observed(s[f"n {name}"], s[name]) for arm, s in self._sums.items()},
            )
            for name in _STAGE_METRICS
        )
        return [metric for metric in metrics if any(side.n for side in metric.arms.values())]


def observed(n: float, total: float) -> Observed:
    return Observed(n=int(n), value=total / n if n else None)


def _funnel(sums: dict[str, float], heard: bool) -> Funnel:
    counts = {name: int(sums[name]) for name in Funnel.model_fields}
    return Funnel.model_validate(counts if heard else counts | {"task_success": None})


def _abstentions(sums: dict[str, float]) -> Abstentions:
    abstained, right, wrong = (int(sums[name]) for name in ABSTENTIONS)
    return Abstentions(
        unanswerable=int(sums["n right_abstention"]),
        right=right,
        answerable=int(sums["n wrong_abstention"]),
        wrong=wrong,
        unlabelled=max(0, abstained - right - wrong),
    )
