"""Who scored what, and how far they agree. Targeted reviews are left out."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stopline.analysis.diagnosis.model import Agreement, Rater, ScoreCoverage
from stopline.analysis.diagnosis.rater_agreement import JUDGE, agreement
from stopline.collector.diagnosis.funnel import observed
from stopline.collector.diagnosis.scope import Scope
from stopline.collector.requests.metric_sql import latest_scores

MOST_SCORES = 50
MOST_RATERS = 50

_SCORED = "type = 'score' OR arrayExists(key -> startsWith(key, 'score.'), mapKeys(outcomes))"
# Name, rater, version and value. A table's cell has no rater, and stands for all of them.
_RATINGS = f"""arrayConcat(
    arrayMap(
        s -> (toString(s.3), s.4, s.6, s.5),
        arrayFilter(s -> NOT mapContains(outcomes, concat('score.', s.3)), {latest_scores()})
    ),
    arrayMap(
        key -> (substring(key, 7), '', '', assumeNotNull(outcomes[key])),
        arrayFilter(
            key -> startsWith(key, 'score.') AND outcomes[key] IS NOT NULL, mapKeys(outcomes)
        )
    )
)"""


class CoverageReader:
    def __init__(self, scope: Scope) -> None:
        judge = f"match(r.2, {scope.compiler.text(JUDGE)})"
        self.columns = {"ratings": f"arrayMap(r -> (r.1, r.2, r.3, {judge}, r.4), {_RATINGS})"}
        self._arms = scope.plan.arm_names
        self._requests: dict[tuple[str, int], float] = defaultdict(float)
        self._totals: dict[tuple[str, int], float] = defaultdict(float)
        self._given: dict[str, Counter[tuple[str, str, bool]]] = defaultdict(Counter)
        self._sums: dict[tuple[str, str, str], float] = defaultdict(float)

    def add(self, requests: pa.RecordBatch) -> None:
        rows = np.asarray(pc.list_parent_indices(requests["ratings"]))
        *keys, value = requests["ratings"].flatten().flatten()
        # A request's score is the mean over its raters, so each of its k ratings weighs 1/k.
        score = np.asarray(keys[0].dictionary_encode().indices, np.int64) * len(requests) + rows
        _, which, raters = np.unique(score, return_inverse=True, return_counts=True)
        weight = 1 / raters[which]
        by = ["name", "rater", "version", "judge", "arm"]
        terms = {"n": np.ones(len(rows)), "y": value, "w": weight, "wy": weight * np.asarray(value)}
        ratings = dict(zip(by, [*keys, requests["arm_index"].take(rows)], strict=True)) | terms
        grouped = pa.table(ratings).group_by(by, use_threads=False)
        for row in grouped.aggregate([(term, "sum") for term in terms]).to_pylist():
            name, rater, version, judge, arm = map(row.get, by)
            self._requests[name, arm] += row["w_sum"]
            self._totals[name, arm] += row["wy_sum"]
            self._given[name][rater, version, bool(judge)] += round(row["n_sum"])
            self._sums[name, rater, version] += row["y_sum"]

    @property
    def total(self) -> int:
        return len(self._given)

    def most_used(self) -> list[ScoreCoverage]:
        given = self._given
        names = sorted(given, key=lambda name: (-given[name].total(), name))[:MOST_SCORES]
        return list(map(self._coverage, sorted(names)))

    def _coverage(self, name: str) -> ScoreCoverage:
        busiest = Counter(dict(sorted(self._given[name].items()))).most_common(MOST_RATERS)
        return ScoreCoverage(
            name=name,
            arms={
                arm: observed(round(self._requests[name, index]), self._totals[name, index])
                for index, arm in enumerate(self._arms)
            },
            raters=[
                Rater(
                    rater=who, version=v, judge=judge, scores=n, mean=self._sums[name, who, v] / n
                )
                for (who, v, judge), n in busiest
            ],
            total_raters=len(self._given[name]),
        )


def read_agreement(scope: Scope, coverage: Sequence[ScoreCoverage]) -> list[Agreement]:
    names = {score.name for score in coverage if len({r.rater for r in score.raters}) > 1}
    if not names:
        return []
    side = f"if(match(r.2, {scope.compiler.text(JUDGE)}), trimRight(concat(r.2, ' ', r.3)), '')"
    # Values keep two digits of their score's largest, so that a table of pairs stays small.
    largest = """(
        SELECT maxMap(map(toString(name), abs(value))) FROM events
        WHERE type = 'score' AND NOT isNaN(value) AND sample != 'targeted' AND NOT salvaged
    )"""
    digits = f"toInt32(2 - ceil(log10(greatest({largest}[r.1], 1e-9))))"
    pairs: dict[tuple[str, str, str], Counter[tuple[float, float]]] = defaultdict(Counter)
    requests: Counter[tuple[str, str, str]] = Counter()
    for name, first, second, one, other, number, firsts in scope.rows(
        f"""WITH
            arrayMap(r -> (r.1, {side}, r.2, round(r.4, {digits})), {_RATINGS}) AS ratings,
            arrayFlatten(arrayMap(
                a -> arrayMap(
                    b -> (a.1, a.2, b.2, a.4, b.4),
                    arrayFilter(b -> a.1 = b.1 AND (a.2, a.3) > (b.2, b.3), ratings)
                ),
                ratings
            )) AS pairs
        SELECT p.1, p.2, p.3, p.4, p.5, count(), countIf(turn = 1)""",
        """ARRAY JOIN pairs AS p, arrayEnumerateUniq(arrayMap(q -> (q.1, q.2, q.3), pairs)) AS turn
        GROUP BY p""",
        with_event=_SCORED,
    ):
        pairs[name, first, second][one, other] += number
        requests[name, first, second] += firsts
    return [
        agreement(key[0], [judge for judge in key[1:] if judge], requests[key], pairs[key])
        for key in sorted(pairs)
        if key[0] in names
    ]
