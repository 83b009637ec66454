"""Reads what the permission rule had to go on, for one experiment."""

from collections.abc import Collection
from dataclasses import replace

from stopline.analysis.critical.exposures import Suspect
from stopline.analysis.critical.failure import MATCHED, UNANSWERED, UNCHECKED
from stopline.analysis.critical.promoted import Checked
from stopline.analysis.plan.metrics import ANSWERING
from stopline.analysis.rollout import Occasion, Rollout
from stopline.analysis.stats.observation import Permissions, Unchecked
from stopline.collector.events.schema import MAX_SECONDS_AHEAD, PERMISSIONS, WITHDRAWN
from stopline.collector.requests.refusals import ABOUT_NOTHING
from stopline.collector.store.client import Store

_NAMED_DOCUMENTS = 5
_NAMED_REQUESTS = 20
_UNITS = {"user": "user", "org": "org", "request": "request_id"}

_HEARD = f"""
SELECT
    count() > 0,
    maxIf(arrived, NOT salvaged AND arrived <= {{latest:Int64}}) / 1e6,
    uniqExactIf(digest, {ABOUT_NOTHING} AND arrived > {{since:Int64}})
FROM events WHERE type IN {PERMISSIONS}"""
# A stamp that names no experiment excuses nothing, so a suspect with one may be any's.
_STARTED = "SELECT groupUniqArray(toString(experiment)) FROM log"
_IS_ANYS = f"""NOT has(stamps.1, {{experiment:String}})
    AND report NOT IN ('uncovered', '{UNANSWERED}') AND recorded_at >= {{started:Float64}}
    AND (empty(stamps) OR NOT hasAll(arrayConcat({{others:Array(String)}}, ({_STARTED})), stamps.1))
"""
# Where versions disagree about the arm, the request counts in each.
_UNCHECKED = f"""
FROM (
    SELECT *, arrayJoin(if({_IS_ANYS}, [({{experiment:String}}, '')], stamps)) AS stamp
    FROM findings FINAL WHERE rule = '{UNCHECKED}' AND standing
        AND (revoked_at = 0 OR time - revoked_at < {{revoke_within:Float64}})
)
WHERE stamp.1 = {{experiment:String}}"""
# A refused line's stamp may name an arm that the plan lacks, and so shows none.
_ARM = "if(stamp.2 IN {arms:Array(String)}, stamp.2, '')"
_STANDS = """written > {until:Int64}
    AND written > transform(request_id, {named:Array(String)}, {marks:Array(Int64)}, toInt64(0))
    AND (request_id, occasion) NOT IN {exported:Array(Tuple(String, UInt16))}"""
_AT_FAULT = f"""{_UNCHECKED} AND stamp.2 != {{baseline:String}} AND report != '{UNANSWERED}'
    AND if(report = 'uncovered', time >= {{step:Float64}}, {_STANDS})"""
_SUSPECTS = f"{_AT_FAULT} AND report != 'uncovered'"
_MATCHED = f"""
SELECT count(), sumMap(mapFromArrays(
    arrayMap(s -> s.2, arrayFilter(s -> s.1 = {{experiment:String}}, stamps) AS its),
    arrayMap(s -> 1, its)
))
FROM findings FINAL WHERE rule = '{MATCHED}' AND standing"""


def read_feed(store: Store, since: int, latest: int) -> tuple[float | None, int]:
    """When a permission last came, and how many lines since a time were about nothing readable."""
    exists, heard_at, unreadable = store.rows(_HEARD, since=since, latest=latest)[0]
    return heard_at if exists else None, unreadable


def _parameters(rollout: Rollout, *, is_live: bool) -> dict[str, object]:
    recorded = rollout.plan.recorded
    return {
        "experiment": rollout.plan.id,
        "others": list(recorded.baselines if recorded else ()),
        "arms": list(rollout.plan.arm_names),
        "revoke_within": rollout.plan.revoke_within,
        "baseline": rollout.plan.baseline,
        "started": rollout.started_at * is_live,
        "step": rollout.step_starts[-1] if rollout.step > 1 else 0,
        "until": rollout.dismissed.suspects_until,
        "named": list(rollout.dismissed.suspects),
        "marks": list(rollout.dismissed.suspects.values()),
        "exported": list(recorded.dismissed_suspects if recorded else ()),
    }


def suspects_among(
    store: Store, rollout: Rollout, requests: Collection[str]
) -> list[tuple[str, int]]:
    """Each one's id and when it was written, the newest last."""
    sql = f"""SELECT request_id, written {_SUSPECTS}
        AND request_id IN {{requests:Array(String)}} ORDER BY written"""
    rows = store.rows(sql, requests=list(requests), **_parameters(rollout, is_live=True))
    return [(request_id, written) for request_id, written in rows]


def all_suspects(store: Store, rollout: Rollout) -> list[Suspect]:
    rows = store.rows(
        f"SELECT request_id, {_ARM}, report, subject {_SUSPECTS} ORDER BY time, request_id",
        **_parameters(rollout, is_live=bool(rollout.log)),
    )
    return list(map(Suspect._make, rows))


def dismissed_suspects(store: Store, rollout: Rollout) -> tuple[Occasion, ...]:
    """As of the freeze, if there was one. A later request may have the same id and still stand."""
    if freeze := next((entry for entry in rollout.log if entry.verdict), None):
        return freeze.dismissed_at_freeze
    sql = f"""SELECT request_id, occasion {_UNCHECKED}
        AND report NOT IN ('uncovered', '{UNANSWERED}')
        GROUP BY request_id, occasion HAVING countIf({_STANDS}) = 0 ORDER BY ALL"""
    rows = store.rows(sql, **_parameters(rollout, is_live=True))
    return tuple((request_id, occasion) for request_id, occasion in rows)


def read_unchecked(store: Store, rollout: Rollout, *, is_live: bool) -> Permissions:
    plan, about = rollout.plan, _parameters(rollout, is_live=is_live)
    total, by_arm = store.rows(_MATCHED, **about)[0]
    rows = store.rows(
        f"""SELECT {_ARM}, report, count(), countIf(request_seen),
            uniqExactIf({_UNITS[plan.unit]}, request_seen), countIf(time >= {{step:Float64}}),
            countIf({_STANDS}), max(written)
        {_UNCHECKED} GROUP BY ALL ORDER BY 1, 2""",
        **about,
    )
    seen = Permissions(unchecked=[Unchecked(*row) for row in rows], matched={None: total, **by_arm})
    if not rows:
        return seen
    documents = store.rows(
        f"""SELECT report = 'uncovered' AS kind, subject {_AT_FAULT} AND subject != ''
        GROUP BY kind, subject ORDER BY count() DESC, subject LIMIT {_NAMED_DOCUMENTS} BY kind""",
        **about,
    )
    suspects = store.rows(
        f"SELECT request_id {_SUSPECTS} ORDER BY time, request_id LIMIT {_NAMED_REQUESTS}", **about
    )
    return seen._replace(
        documents={kind: [row[1] for row in documents if row[0] == kind] for kind in (False, True)},
        suspects=[request_id for (request_id,) in suspects],
    )


def read_checked(store: Store, rollout: Rollout, since: float, now: float) -> Checked:
    """Of a promoted winner."""
    first, latest = round(since * 1e6), round((now + MAX_SECONDS_AHEAD) * 1e6)
    answered, blind = store.rows(
        f"""SELECT countIf(has_answer), countIf(has_answer AND NOT has_lists) FROM (
            SELECT max(status IN {ANSWERING}) AS has_answer,
                max(context != [''] OR cited != ['']) AS has_lists
            FROM events WHERE type = 'request' AND NOT salvaged AND arrived >= {first}
                AND arms[{{experiment:String}}] = {{winner:String}} AND time >= {first}
                AND request_hash NOT IN (
                    SELECT request_hash FROM events
                    WHERE type = 'request' AND arrived >= {first} AND trace_spans = {WITHDRAWN}
                )
            GROUP BY request_hash
        )""",
        experiment=rollout.plan.id,
        winner=rollout.winner,
    )[0]
    found = read_unchecked(
        store, replace(rollout, step_starts=(rollout.started_at, since)), is_live=True
    )
    its = (u for u in found.unchecked if u.arm == rollout.winner and u.cause != UNANSWERED)
    return Checked(
        answered, blind + sum(u.in_step for u in its), read_feed(store, latest, latest)[0]
    )


def read_permissions(store: Store, rollout: Rollout) -> Permissions:
    """For files."""
    heard_at, unreadable = read_feed(store, 0, 2**62)
    return read_unchecked(store, rollout, is_live=False)._replace(
        heard_at=heard_at, unreadable=unreadable
    )
