"""The SQL that folds all the events about a request into one row.

Every aggregate here gives the same answer for its rows in any order and any number of times.
They choose one version of the request, whose row is joined on. That is all the deduplication there
is, and it does not depend on merges.
"""

from typing import get_args

from stopline.analysis.critical.failure import DUPLICATE_TICKET
from stopline.analysis.diagnosis.period import Period
from stopline.analysis.plan.metrics import ANSWERING, FailedStatus
from stopline.analysis.plan.model import Plan
from stopline.collector.events.schema import FIELDS, OF_A_REQUEST

NOT_SENT = "['']"
"""The value of a list column when the event had no such field."""

IS_EXCLUDED = "user IN {excluded_users:Array(String)} OR org IN {excluded_orgs:Array(String)}"

ARM_INDEX = "toInt8(indexOf({arms:Array(String)}, arm) - 1) AS arm_index"

UNIT_COLUMNS = {"user": "user", "org": "org", "request": "request_id"}

_LABELLED = ("expected", "expected_status")  # a label may replace the request's own
_OWN_FIELDS = ", ".join(
    f"e.{name} AS own_{name}" if name in _LABELLED else name for name in FIELDS["request"]
)
# A failure beats any other final version, which beats `started`; then content decides. A request
# that hangs must stay in its stratum, so a label counts for a little.
_FINALITY = f"if(status = 'started', difficulty != '', 2 + (status IN {get_args(FailedStatus)}))"
# Before that, a request's own events beat its trace, and more of a trace beats less.
_PRECEDENCE = f"""bitShiftLeft(toUInt64(ifNotFinite(trace_spans, 65535)), 48)
    + bitShiftLeft(toUInt64({_FINALITY}), 46) + bitShiftRight(digest, 18) AS precedence"""
# Two levels give 256 small blocks, each paying for every expression. Only they can spill to disk.
_ONE_LEVEL = "SETTINGS group_by_two_level_threshold = 0, group_by_two_level_threshold_bytes = 0"
# What each aggregate of the fold gives for a single event. In a WITH clause, these take its place.
_OF_ONE_EVENT = """
    (x -> x) AS max, (x -> [x]) AS groupArray, (ok -> toUInt64(ok)) AS countIf,
    ((x, ok) -> if(ok, x, 0)) AS minIf, ((x, ok) -> if(ok, x, 0)) AS maxIf,
    ((x, ok) -> arrayResize([x], ok)) AS groupArrayIf,
    ((x, by, ok) -> if(ok, x, defaultValueOfArgumentType(x))) AS argMaxIf"""


def events_of(requests: str) -> str:
    """A condition for `requests_sql`, from a query for the requests' hashes.

    Finding the arrivals first scans two columns, and lets the table's order skip the thirty others.
    They are one value, which the engine works out once however often a query names it.
    """
    theirs = f"request_hash GLOBAL IN ({requests})"  # a shard has no table but its events
    arrivals = f"SELECT groupUniqArray(arrived) FROM events WHERE {theirs}"
    return f"arrived IN (SELECT arrayJoin(({arrivals}))) AND {theirs}"


def within(period: Period) -> tuple[str, str]:
    """A test of events, to add to the condition of `requests_sql`, and a test of its rows."""
    if period.arrived is not None:
        return f"arrived <= {period.arrived}", "true"
    return "true", f"time BETWEEN {round(period.since * 1e6)} AND {round(period.as_of * 1e6)}"


def requests_sql(
    condition: str = "true",
    *,
    grouped: bool = True,
    targeted: bool = False,
    unbounded: bool = False,
    stamped: bool = True,
    withdrawn: bool = False,
) -> str:
    """One row for each request stamped with `{experiment:String}`, given `plan_parameters`.

    With `stamped` false, it is one for each of the other requests. With `withdrawn`, a request
    whose trace has taken its stamp back is there too, with no arm, so that a cache can forget it.

    `condition` must keep all of a request's events or none, so it tests `request_hash`. Targeted
    reviews are left out unless asked for, since they would bias a rate. The engine drops the
    columns that the caller does not select, and does not read what they need. It takes up to
    1 KB a request, so a caller that does not bound their number must say so.

    Requests with one event each need not be `grouped`, which is most of the cost.
    """
    wanted = "is_request AND stamp != ''" if stamped else "is_request"
    kept = "arm != ''" if stamped else "arm = '' AND max(is_request)"
    kept = f"max({wanted})" if withdrawn else kept
    events, aggregates = _events(condition, targeted), _aggregates(wanted)
    # The winning version's row is joined on, since to aggregate lists and maps costs far more.
    joined = f"""
        WITH e AS ({events})
        SELECT *
        FROM (SELECT request_hash, precedence, {_OWN_FIELDS} FROM e WHERE is_request) AS own
        ANY INNER JOIN (
            SELECT request_hash, maxIf(e.precedence, is_request) AS precedence, {aggregates}
            FROM e GROUP BY request_hash HAVING {kept}
            {"" if unbounded else _ONE_LEVEL}
        ) AS totals USING (request_hash, precedence)"""
    single = f"""
        WITH {_OF_ONE_EVENT}
        SELECT request_hash, precedence, {_OWN_FIELDS}, {aggregates}
        FROM ({events}) AS e HAVING {kept}"""
    return f"""
    SELECT
        *,
        NOT mapContains(outcomes, '') AS complete,
        status IN {ANSWERING} AS has_answer,
        {IS_EXCLUDED} AS is_excluded,
        -- Nothing shows whether an answer that was stopped would have been a refusal.
        expects_status AND status != 'cancelled' AS has_expected_status,
        has_answer AND has_lists AS has_answer_with_documents,
        if(time = 0, toInt64(9e18), time + {{window:Int64}}) AS deadline,
        reasks > 0 AS ever_reasked,
        new_tickets > 0 AS ever_ticketed,
        arrayMap(o -> o.2, opens) AS ever_opened,
        arrayMap(o -> o.2, outcome_events) AS ever_happened,
        arrayMap(o -> o.2, arrayFilter(o -> o.1 <= deadline, outcome_events)) AS happened,
        ever_reasked AND first_reask <= deadline AS reasked,
        ever_ticketed AND first_new_ticket <= deadline AS ticketed,
        arrayMap(o -> o.2, arrayFilter(o -> o.1 <= deadline, opens)) AS opened,
        if(list_labels > 0, labelled_expected, own_expected) AS expected,
        if(labelled_status != '', labelled_status, own_expected_status) AS expected_status
    FROM ({joined if grouped else single})"""


def _events(condition: str, targeted: bool) -> str:
    return f"""
    SELECT
        *, request_hash, digest, {_PRECEDENCE},
        type = 'request' AS is_request,
        NOT isNaN(trace_spans) AS is_traced,
        arms[{{experiment:String}}] AS stamp,
        {"true" if targeted else "sample != 'targeted'"} AS sampled,
        type = 'label' AND sampled AND expected != {NOT_SENT} AS labels_list,
        type = 'ticket' AND ifNull(confirmed, false) AND (request_id, ticket_id) GLOBAL NOT IN (
            SELECT request_id, subject FROM findings FINAL
            WHERE rule = '{DUPLICATE_TICKET}' AND standing
        ) AS is_new_ticket
    FROM events PREWHERE {condition} WHERE type IN {OF_A_REQUEST} AND NOT salvaged"""


def _aggregates(wanted: str) -> str:
    return f"""
    argMaxIf(stamp, e.precedence, is_request AND (stamp != '' OR is_traced)) AS arm,
    countIf(labels_list) AS list_labels,
    argMaxIf(expected, (time, digest), labels_list) AS labelled_expected,
    argMaxIf(expected_status, (time, toString(expected_status)),
        type = 'label' AND sampled AND expected_status != '') AS labelled_status,
    countIf(type = 'reask') AS reasks,
    minIf(time, type = 'reask') AS first_reask,
    countIf(type = 'ticket') AS tickets,
    countIf(is_new_ticket) AS new_tickets,
    minIf(time, is_new_ticket) AS first_new_ticket,
    groupArrayIf((time, document), type = 'open') AS opens,
    groupArrayIf((time, toString(name)), type = 'outcome') AS outcome_events,
    groupArrayIf((time, digest, name, rater, value, version), type = 'score' AND sampled) AS scores,
    max(is_request AND (context != {NOT_SENT} OR cited != {NOT_SENT})) AS has_lists,
    max(is_request AND (context[1] != '' OR cited[1] != '')) AS has_documents,
    tickets > 0 AS has_ticket,
    max(expected_status != '') AS expects_status,
    length(arrayDistinct(groupArray(if(is_traced, 0, digest)))) AS lines,
    greatest(length(arrayDistinct(
        groupArrayIf(cityHash64(user), is_request AND stamp != '' AND NOT is_traced)
    )) - 1, 0) AS other_users,
    minIf(arrived, {wanted}) AS first_arrived,
    max(arrived) AS last_arrived"""


def plan_parameters(plan: Plan) -> dict[str, object]:
    """What `requests_sql` needs to know of a plan."""
    orgs = plan.exclude if plan.unit == "org" else ()
    return {
        "experiment": plan.id,
        "window": round(plan.window * 1e6),
        "excluded_users": [] if orgs else list(plan.exclude),
        "excluded_orgs": list(orgs),
    }
