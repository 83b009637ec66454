"""Compiles metric definitions to SQL over the rows of `requests_sql`."""

import re
from collections.abc import Sequence

from stopline.analysis.plan import expressions as ex
from stopline.analysis.plan.metrics import Metric, feeds_of
from stopline.collector.requests.fold_sql import NOT_SENT

_UNKNOWN = "CAST(NULL, 'Nullable(Float64)')"
_FEED_EVENTS = {"reask": "reasks > 0", "open": "notEmpty(opens)", "ticket": "tickets > 0"}
# An id covers its chunks, whichever list it is in.
_SAME_DOCUMENT = "(f = w OR startsWith(f, concat(w, '#')) OR startsWith(w, concat(f, '#')))"


class Compiler:
    """Names from a plan never enter the SQL; pass `parameters` with the query."""

    def __init__(self) -> None:
        self.parameters: dict[str, object] = {}
        self._is_unscored = False

    def is_decided(self, metric: Metric) -> str:
        """Whether it would have a value with no scores at all. A table's own cell may be one."""
        self._is_unscored = True
        value, self._is_unscored = self.number(metric.value), False
        return f"({value} IS NOT NULL AND NOT mapContains(outcomes, {self.text(metric.name)}))"

    def number(self, expression: ex.Expression) -> str:
        """A nullable Float64."""
        match expression:
            case ex.Stated(_, ex.Score()) if self._is_unscored:
                return _UNKNOWN
            case ex.Constant(value):
                return _UNKNOWN if value is None else f"toFloat64({value!r})"
            case ex.Cost(prices):
                return f"if(isNaN(cost), {self._priced(prices)}, cost)"
            case ex.Latency(name) | ex.Tokens(name):
                column = "tokens" if isinstance(expression, ex.Tokens) else "latency_ms"
                return f"{column}[{self.text(name)}]"
            case ex.Score(name):
                latest = latest_scores(f"arrayFilter(s -> s.3 = {self.text(name)}, scores)")
                return f"arrayReduce('avgOrNull', arraySort(arrayMap(s -> s.5, {latest})))"
            case ex.Overlap():
                return f"toFloat64({_overlap(expression)})"
            case ex.When(condition, then, otherwise):
                return f"if({self.truth(condition)}, {self.number(then)}, {self.number(otherwise)})"
            case ex.WeightedMean(parts, weights):
                terms = (f"{w!r} * {self.number(p)}" for p, w in zip(parts, weights, strict=True))
                return f"(({' + '.join(terms)}) / {sum(weights)!r})"
            case ex.Stated(metric, otherwise):
                name = self.text(metric)
                return (
                    f"if(mapContains(outcomes, {name}), outcomes[{name}], {self.number(otherwise)})"
                )
        return f"toFloat64({self.truth(expression)})"

    def _priced(self, prices: Sequence[tuple[str, float, float]]) -> str:
        """A request that names no model has the only one, if the plan prices just one."""
        if not prices:
            return _UNKNOWN
        named = [(self.text(model), input_, output) for model, input_, output in prices]
        unnamed = [("''", *prices[0][1:])] if len(prices) == 1 else []
        branches = [
            f"versions['{key}'] = {model}, "
            f"({input_!r} * tokens['input'] + {output!r} * tokens['output']) / 1e6, "
            for key, models in (("served_model", named), ("model", [*named, *unnamed]))
            for model, input_, output in models
        ]
        # A request that used several models has each one's share, as `input:<model>`.
        ins, outs = (
            [f"ifNull(tokens[{self.text(f'{side}:{model}')}], 0)" for model, *_ in prices]
            for side in ("input", "output")
        )
        costs = (
            f"{input_!r} * {its_in} + {output!r} * {its_out}"
            for (_, input_, output), its_in, its_out in zip(prices, ins, outs, strict=True)
        )
        is_whole = f"{' + '.join((*ins, *outs))} = tokens['input'] + tokens['output']"
        return f"multiIf({''.join(branches)}{is_whole}, ({' + '.join(costs)}) / 1e6, {_UNKNOWN})"

    def truth(self, expression: ex.Expression) -> str:
        """A nullable boolean."""
        match expression:
            case ex.Not(part):
                return f"(NOT {self.truth(part)})"
            case ex.AllOf(parts) | ex.AnyOf(parts):
                joint = " AND " if isinstance(expression, ex.AllOf) else " OR "
                return f"({joint.join(map(self.truth, parts))})"
            case ex.Yes(part):
                score = self.number(part)
                return f"if({score} <= {ex.HIGHEST_YES}, {score} >= 0.5, NULL)"
        return self._fact(expression)

    def holds(self, expression: ex.Expression) -> str:
        """True only for what is known to be true."""
        return f"ifNull({self.truth(expression)}, false)"

    def _fact(self, expression: ex.Expression) -> str:
        match expression:
            case ex.StatusIn(statuses):
                return f"(status IN {self._texts(statuses)})"
            case ex.ExpectedStatusIn(statuses):
                return f"(expected_status IN {self._texts(statuses)})"
            case ex.StatusAsExpected():
                return "(status = expected_status)"
            case ex.FailedStageLike(pattern):
                return f"match(lower(failed_stage), {self.text(pattern)})"
            case ex.Tripped(rules):
                standing = f"findings FINAL WHERE standing AND rule IN {self._texts(rules)}"
                return f"(request_hash IN (SELECT request_hash FROM {standing}))"
            case ex.Followed(by):
                return {"reask": "reasked", "ticket": "ticketed"}[by]
            case ex.Happened(name):
                return f"has(happened, {self.text(name)})"
            case ex.Sent(name):
                return f"({name} != {NOT_SENT})"
            case ex.NonEmpty(name):
                return f"notEmpty({documents(name)})"
        return f"({self.number(expression)} >= 0.5)"

    def heard(self, metric: Metric, feed: str) -> str:
        """Whether a request has this feed of the metric, as an event or as a table's cell."""
        stating = (
            p for p in metric.value.walk() if isinstance(p, ex.Stated) and feed in feeds_of(p)
        )
        cells = [f"outcomes[{self.text(part.metric)}] IS NOT NULL" for part in stating]
        family, _, name = feed.partition(".")
        if family == "outcome":
            event = f"has(ever_happened, {self.text(name)})"
        elif family in ("score", "latency", "tokens", "cost"):
            amount = ex.Score(name) if family == "score" else metric.value
            event = f"{self.number(amount)} IS NOT NULL"
        else:
            event = _FEED_EVENTS.get(
                feed, f"{'expected' if feed == 'label' else feed} != {NOT_SENT}"
            )
        return f"({' OR '.join([event, *cells])})"

    def text(self, value: str) -> str:
        known = next((name for name, bound in self.parameters.items() if bound == value), None)
        name = known or f"text_{len(self.parameters)}"
        self.parameters[name] = value
        return f"{{{name}:String}}"

    def _texts(self, values: tuple[str, ...]) -> str:
        return f"({', '.join(map(self.text, values))})"


def latest_scores(scores: str = "scores") -> str:
    """Each rater's latest score of each name, less those withdrawn with a null."""
    newest_first = f"arrayReverseSort({scores})"
    turns = f"arrayEnumerateUniq(arrayMap(s -> (s.3, s.4), {newest_first}))"
    return f"arrayFilter((s, turn) -> turn = 1 AND NOT isNaN(s.5), {newest_first}, {turns})"


def documents(name: ex.DocumentList) -> str:
    """The ids in a list, and none if it was not sent. `missing` needs `with_missing`."""
    return name if name in ("opened", "missing") else f"if({name} = {NOT_SENT}, [], {name})"


def with_missing(requests: str) -> str:
    """Adds that list as a column. The engine is slow to plan a query that repeats it."""
    given = f"if(context != {NOT_SENT}, context, retrieved)"
    lacks = f"w -> given != {NOT_SENT} AND NOT arrayExists(f -> {_SAME_DOCUMENT}, given)"
    return f"""
    WITH {given} AS given
    SELECT *, arrayFilter({lacks}, {documents("expected")}) AS missing FROM ({requests})"""


def ranks(name: ex.DocumentList) -> str:
    """The first position of each expected document in a list, from 1; 0 where it is absent."""
    first = f"arrayFirstIndex(f -> {_SAME_DOCUMENT}, {documents(name)})"
    return f"arrayMap(w -> {first}, {documents('expected')})"


def _overlap(overlap: ex.Overlap) -> str:
    """Most measures follow from the same ranks, which the engine then works out once."""
    found, wanted = documents(overlap.found), f"arrayDistinct({documents(overlap.wanted)})"
    if overlap.measure == "precision":
        first = found if overlap.k is None else f"arraySlice({found}, 1, {overlap.k})"
        is_wanted = f"f -> arrayExists(w -> {_SAME_DOCUMENT}, {wanted})"
        return f"arrayCount({is_wanted}, {first}) / {overlap.k or f'length({found})'}"
    its_ranks = f"arrayMap(w -> arrayFirstIndex(f -> {_SAME_DOCUMENT}, {found}), {wanted})"
    is_found = "r -> r > 0" if overlap.k is None else f"r -> r BETWEEN 1 AND {overlap.k}"
    return {
        "any": f"arrayExists({is_found}, {its_ranks})",
        "all": f"arrayAll({is_found}, {its_ranks})",
        "recall": f"arrayCount({is_found}, {its_ranks}) / length({wanted})",
        "reciprocal_rank": f"arrayMax(r -> 1 / r, arrayFilter({is_found}, {its_ranks}))",
    }[overlap.measure]


def without_window(sql: str) -> str:
    """A compiled metric, with the outcomes that came after the window too."""
    return re.sub(r"\b(reasked|ticketed|opened|happened)\b", r"ever_\1", sql)
