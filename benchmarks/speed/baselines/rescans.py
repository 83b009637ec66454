"""What a look would cost if it read every event: one query, from events to each cell's sums."""

from benchmarks.speed.workload import PLAN
from stopline.collector.requests.fold_sql import plan_parameters, requests_sql
from stopline.collector.requests.metric_sql import Compiler
from stopline.collector.store.client import Store

_STRIPPED = """
SELECT
    sum(n), sum(n * n), sum(won), sum(won * won), sum(won * n), sum(slow), sum(slow * slow),
    sum(slow * n), sum(right), sum(right * right), sum(right * n)
FROM (
    SELECT
        any(stamp) AS arm, label AS difficulty, count() AS n, sum(answered AND NOT reasked) AS won,
        sum(latency > 3500) AS slow, sum(opened = wanted) AS right
    FROM (
        SELECT
            max(if(type = 'request', cityHash64(user), 0)) AS unit,
            max(arms['speed'] = 'candidate') AS stamp,
            max(indexOf(['easy', 'medium', 'hard'], difficulty)) AS label,
            max(status = 'answered') AS answered,
            max(type = 'reask') AS reasked,
            max(latency_ms['total']) AS latency,
            maxIf(cityHash64(document), type = 'open') AS opened,
            maxIf(cityHash64(expected[1]), type = 'request') AS wanted
        FROM events WHERE type NOT IN ('access', 'acl') GROUP BY request_hash
    )
    GROUP BY unit, label
)
GROUP BY arm, difficulty
"""


def full(store: Store) -> int:
    """With a look's own definitions of a request and its metrics. It gives the requests counted."""
    compiler, metrics = Compiler(), range(len(PLAN.metrics))
    values = (compiler.number(metric.value) for metric in PLAN.metrics.values())
    per_unit = ", ".join(f"sum({value}) AS y{n}" for n, value in enumerate(values))
    per_cell = ", ".join(f"sum(y{n}), sum(y{n} * y{n}), sum(y{n} * n)" for n in metrics)
    cells = store.rows(
        f"""
        SELECT sum(n), sum(n * n), {per_cell} FROM (
            SELECT arm, difficulty, count() AS n, {per_unit}
            FROM ({requests_sql(unbounded=True)})
            GROUP BY cityHash64(user), arm, difficulty
        )
        GROUP BY arm, difficulty
        """,
        **plan_parameters(PLAN),
        **compiler.parameters,
    )
    return sum(cell[0] for cell in cells)


def stripped(store: Store) -> int:
    """About the least that any rescan could cost.

    It knows no window, versions, labels or chunks, so it is right only for tidy events.
    """
    return sum(cell[0] for cell in store.rows(_STRIPPED))
