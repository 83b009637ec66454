"""The failure list. Every failure is counted, and only those that are listed are read in full."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stopline.analysis.critical.failure import Failure
from stopline.analysis.critical.findings import Findings
from stopline.analysis.diagnosis import stage_growth, stages
from stopline.analysis.diagnosis.model import (
    BEFORE,
    FailedRequest,
    FailureList,
    StageCount,
    critical_fields,
)
from stopline.analysis.diagnosis.period import Period, last_step
from stopline.analysis.diagnosis.stage_growth import Tallies, Tally
from stopline.analysis.diagnosis.stages import Stage, Symptom
from stopline.analysis.plan.expressions import AllOf, AnyOf, Not
from stopline.analysis.plan.metrics import condition, feeds_of, is_windowed, right_status
from stopline.analysis.plan.model import Plan
from stopline.analysis.rollout import Rollout
from stopline.analysis.text import moment
from stopline.collector.diagnosis.scope import Reader, Scope
from stopline.collector.diagnosis.stage_readers import ORDINARY, NewestReader, StageReader
from stopline.collector.diagnosis.stage_sql import outcome_fields, outcome_sql, stage_sql
from stopline.collector.store.client import Store

LISTED = 50
MOST_LISTED = 10_000

# A server limits the length of a query, and of each of its parameters.
_HASHES_PER_QUERY, _IDS_PER_QUERY = 2_000, 50


def list_failures(
    store: Store,
    rollout: Rollout,
    findings: Findings,
    period: Period,
    *,
    limit: int = LISTED,
    arm: str | None = None,
    stage: Stage | None = None,
) -> FailureList:
    """Critical failures first, then the candidates' from the stage that grew most, newest first.

    `arm` and `stage` narrow the list, and never the figures by stage. Raises StoreError.
    """
    return read_failures(Scope(store, rollout, period), findings, limit=limit, arm=arm, stage=stage)


def read_failures(
    scope: Scope,
    findings: Findings,
    *others: Reader,
    limit: int,
    arm: str | None = None,
    stage: Stage | None = None,
) -> FailureList:
    """The same, in a pass that `others` share."""
    rollout, period, queries = scope.rollout, scope.period, _Queries(scope)
    newest, tallied, past = NewestReader(queries.stage, limit), queries.stage_reader(), None
    # The list goes by targeted reviews too, which would bias the figures.
    scope.read(newest, targeted=True, with_event="sample = 'targeted'")
    newest.begin_last_pass()
    scope.read(newest, tallied, *others)
    if period.against_past:
        earlier = Scope(scope.store, rollout, last_step(rollout))
        earlier.read(past := _Queries(earlier).stage_reader())
    counts = stage_growth.stage_counts(
        _sides(rollout, tallied.failures, past.failures if past else None)
    )
    times = stage_growth.stage_times(_sides(rollout, tallied.times, past.times if past else None))
    critical = _incidents(findings, arm, stage)
    total, hashes = _ranked(rollout.plan, newest, counts, arm, stage)
    return FailureList(
        experiment=rollout.plan.id,
        baseline=rollout.plan.baseline,
        as_of=moment(period.as_of) if period.as_of else None,
        since=moment(period.since) if period.since else None,
        stages=counts,
        grew_most=stage_growth.grew_most(counts),
        times=times,
        slowed_most=stage_growth.slowed_most(times),
        total=len(critical) + total,
        failures=queries.requests(critical[:limit], hashes[: max(0, limit - len(critical))]),
    )


def every_failure(
    store: Store,
    rollout: Rollout,
    findings: Findings,
    period: Period,
    *,
    arm: str | None = None,
    stage: Stage | None = None,
) -> Iterator[FailedRequest]:
    """The whole list, of which only a part is ever in memory. So the critical failures come first,
    and the rest about as they arrived. Raises StoreError, also part of the way through."""
    queries, critical = _Queries(Scope(store, rollout, period)), _incidents(findings, arm, stage)
    for start in range(0, len(critical), _HASHES_PER_QUERY):
        yield from queries.requests(critical[start : start + _HASHES_PER_QUERY], ())
    for failure in queries.ordinary():
        if arm in (None, failure.arm) and stage in (None, failure.stage):
            yield failure


def _sides(rollout: Rollout, tallies: Iterable[Tally], past: Iterable[Tally] | None) -> Tallies:
    arms = rollout.plan.arm_names
    if past is None or rollout.winner is None:
        return Tallies(tallies, arms)
    winner = arms.index(rollout.winner)
    sides = enumerate((past, tallies))
    its_own = (t._replace(arm=side) for side, some in sides for t in some if t.arm == winner)
    return Tallies(its_own, (BEFORE, rollout.winner))


def _ranked(
    plan: Plan,
    found: NewestReader,
    counts: Sequence[StageCount],
    arm: str | None,
    stage: Stage | None,
) -> tuple[int, list[int]]:
    """How many failures that are not critical match, and the hashes of the first."""
    grown: dict[tuple[str, str], float] = {(row.arm, row.stage): row.growth or 0 for row in counts}
    total, order = 0, list[tuple[Any, ...]]()
    for (index, its_stage), failures in found.counts.items():
        if arm in (None, its_arm := plan.arm_names[index]) and stage in (None, its_stage):
            total += failures
            growth = grown.get((its_arm, its_stage), 0)
            place = its_arm == plan.baseline, its_stage == "unexplained", -growth
            order += ((*place, *request) for request in found.newest[index, its_stage])
    return total, [request[-1] for request in sorted(order)]


_Incident = tuple[str | None, list[Failure]]


def _incidents(findings: Findings, arm: str | None, stage: Stage | None) -> list[_Incident]:
    """The critical failures of each request with its arm, those that halt first."""
    by_request: dict[object, _Incident] = {}
    for failure, its_arm in findings.listed:
        by_request.setdefault(failure.request_id or failure.key, (its_arm, []))[1].append(failure)
    return [
        (its_arm, failures)
        for its_arm, failures in by_request.values()
        if arm in (None, its_arm) and stage in (None, critical_fields(failures)["stage"])
    ]


def _without_request(failure: Failure) -> dict[str, Any]:
    """A critical failure is listed even if its request is unstamped, refused or yet to arrive."""
    return {
        "request_id": failure.request_id,
        "time": moment(failure.time) if failure.time else None,
        "trace_id": failure.trace_id or None,
    }


def _fields(row: Sequence[Any]) -> dict[str, Any]:
    request_id, arm, time, difficulty, *outcome = row
    return outcome_fields(outcome) | {
        "request_id": request_id,
        "arm": arm,
        "time": moment(time / 1e6) if time else None,
        "difficulty": difficulty or None,
    }


class _Queries:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        compiler, success = scope.compiler, scope.plan.success
        unsuccessful = Not(scope.metric("task_success").value)
        at_once = stages.symptoms(right_status(success))
        at_once["reask"] = AllOf((condition("reask"), unsuccessful))
        self._symptoms: dict[Symptom, str] = {
            name: f"({scope.ended} AND {compiler.holds(test)})" for name, test in at_once.items()
        }
        explained = compiler.holds(AnyOf(tuple(at_once.values())))
        unmet = f"{scope.settled} AND {compiler.holds(unsuccessful)}"
        # If success needs something to happen and it never has, the feed is what failed.
        needed = (feeds_of(condition(name)) for name in (*success.any, *success.all))
        if any(is_windowed(feed) and scope.is_silent(feed) for feeds in needed for feed in feeds):
            unmet = "false"
        self._symptoms["no_success"] = f"({unmet} AND NOT {explained})"
        tripped = compiler.holds(AnyOf((stages.LEAKED, stages.MISUSED_TOOL)))
        first = stage_sql(compiler, stages.stage_tests(right_status(success)))
        self.stage = f"if(({scope.ended} AND {explained}) OR ({unmet}) OR {tripped}, {first}, '')"
        self._columns = (
            f"request_id, arm, time, difficulty, {outcome_sql(self._symptoms, self.stage)}"
        )

    def stage_reader(self) -> StageReader:
        return StageReader(self._scope, self.stage)

    def ordinary(self) -> Iterator[FailedRequest]:
        for row in self._scope.rows(
            f"WITH {ORDINARY} AS ordinary SELECT {self._columns}",
            f"""ARRAY JOIN range(toUInt8(ordinary AND {self.stage} != '')) AS kept
            ORDER BY time, request_id""",
            targeted=True,
        ):
            yield self._linked(_fields(row))

    def requests(self, critical: Sequence[_Incident], others: Sequence[int]) -> list[FailedRequest]:
        hashes = self._hashes([failures[0].request_id for _, failures in critical])
        found = self._details([*hashes, *others])
        listed = [
            (found.get(request_hash) or _without_request(failures[0]))
            | critical_fields(failures)
            | {"arm": arm}
            for request_hash, (arm, failures) in zip(hashes, critical, strict=True)
        ]
        # An event that came since the list was drawn up may have mended a request.
        listed += (found[each] for each in others if found.get(each, {}).get("stage"))
        return list(map(self._linked, listed))

    def _linked(self, fields: dict[str, Any]) -> FailedRequest:
        url = self._scope.plan.trace_link(fields["trace_id"] or "")
        return FailedRequest(**fields, trace_url=url)

    def _hashes(self, ids: Sequence[str]) -> list[int]:
        sql = "SELECT arrayMap(id -> cityHash64(id), {ids:Array(String)})"
        batches = (ids[at : at + _IDS_PER_QUERY] for at in range(0, len(ids), _IDS_PER_QUERY))
        return [each for batch in batches for each in self._scope.store.value(sql, ids=batch)]

    def _details(self, hashes: Sequence[int]) -> dict[int, dict[str, Any]]:
        found: dict[int, dict[str, Any]] = {}
        for start in range(0, len(hashes), _HASHES_PER_QUERY):
            some = f"request_hash IN {list(hashes[start : start + _HASHES_PER_QUERY])}"
            requests = self._scope.folded(some, targeted=True)
            rows = self._scope.query(f"SELECT request_hash, {self._columns} FROM ({requests})")
            found |= {request_hash: _fields(row) for request_hash, *row in rows}
        return found
