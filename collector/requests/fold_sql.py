"""The SQL that folds all the events about a request into one row.

Every aggregate here gives the same answer for its rows in any order and any number of times.
That is all the deduplication there is, and it does not depend on merges.
"""

from typing import get_args

from stopline.analysis.critical.failure import DUPLICATE_TICKET
from stopline.analysis.diagnosis.period import Period
from stopline.analysis.plan.metrics import ANSWERING, FailedStatus
from stopline.analysis.plan.model import Plan
from stopline.collector.events.fields import Field
from stopline.collector.events.schema import FIELDS, OF_A_REQUEST

NOT_SENT = "['']"
"""The value of a list column when the event had no such field."""

IS_EXCLUDED = "user IN {excluded_users:Array(String)} OR org IN {excluded_orgs:Array(String)}"

ARM_INDEX = "toInt8(indexOf({arms:Array(String)}, arm) - 1) AS arm_index"

UNIT_COLUMNS = {"user": "user", "org": "org", "request": "request_id"}

_NOT_UTF8 = r"'\xff'"
_LABELLED = ("expected", "expected_status")
# Two levels give 256 small blocks, each paying for every expression. Only they can spill to disk.
_ONE_LEVEL = "SETTINGS group_by_two_level_threshold = 0, group_by_two_level_threshold_bytes = 0"
# What each aggregate of the fold gives for a single event. In a WITH clause, these take its place.
_OF_ONE_EVENT = """
    (x -> x) AS max, (x -> [x]) AS groupArray, (ok -> toUInt64(ok)) AS countIf,
    ((x, ok) -> if(ok, x, 0)) AS minIf, ((x, ok) -> if(ok, x, 0)) AS maxIf,
    ((x, ok) -> arrayResize([x], ok)) AS groupArrayIf,
    ((x, by, ok) -> if(ok, x, defaultValueOfArgumentType(x))) AS argMaxIf,"""


def events_of(requests: str) -> str:
    """A condition for `requests_sql`, from a query for the requests' hashes.

    Finding the arrivals first scans two columns, and lets the table's order skip the thirty others.
    """
    theirs = f"request_hash GLOBAL IN ({requests})"  # a shard has no table but its events
    return f"arrived IN (SELECT DISTINCT arrived FROM events WHERE {theirs}) AND {theirs}"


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
    2 KB a request, so a caller that does not bound their number must say so.

    Requests with one event each need not be `grouped`, which is most of the cost.
    """
    wanted = "is_request AND stamp != ''" if stamped else "is_request"
    kept = "arm != ''" if stamped else "arm = '' AND max(is_request)"
    kept = f"max({wanted})" if withdrawn else kept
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
    FROM (
        WITH {"" if grouped else _OF_ONE_EVENT}
            e.type = 'request' AS is_request,
            -- A failure beats any other final version, which beats `started`; then content decides.
            -- A request that hangs must stay in its stratum, so a label counts for a little.
            if(e.status = 'started', e.difficulty != '', 2 + (e.status IN {get_args(FailedStatus)}))
                AS finality,
            -- Before that, a request's own events beat its trace, and more of a trace beats less.
            NOT isNaN(e.trace_spans) AS is_traced,
            bitShiftLeft(toUInt64(if(is_traced, e.trace_spans, 65535)), 48)
                + bitShiftLeft(toUInt64(finality), 46) + bitShiftRight(e.digest, 18) AS precedence,
            indexOf(groupArrayIf(precedence, is_request), maxIf(precedence, is_request)) AS winner,
            e.arms[{{experiment:String}}] AS stamp,
            {"true" if targeted else "e.sample != 'targeted'"} AS sampled,
            e.type = 'label' AND sampled AS is_label,
            e.type = 'ticket' AND ifNull(e.confirmed, false)
                AND (e.request_id, e.ticket_id) NOT IN (
                    SELECT request_id, subject FROM findings FINAL
                    WHERE rule = '{DUPLICATE_TICKET}' AND standing
                ) AS is_new_ticket
        SELECT
            e.request_hash AS request_hash,
            {", ".join(_winning(field, grouped) for field in FIELDS["request"].values())},
            argMaxIf(stamp, precedence, is_request AND (stamp != '' OR is_traced)) AS arm,
            countIf(is_label AND e.expected != {NOT_SENT}) AS list_labels,
            argMaxIf(e.expected, (e.time, e.digest), is_label AND e.expected != {NOT_SENT})
                AS labelled_expected,
            argMaxIf(e.expected_status, (e.time, toString(e.expected_status)),
                is_label AND e.expected_status != '') AS labelled_status,
            countIf(e.type = 'reask') AS reasks,
            minIf(e.time, e.type = 'reask') AS first_reask,
            countIf(e.type = 'ticket') AS tickets,
            countIf(is_new_ticket) AS new_tickets,
            minIf(e.time, is_new_ticket) AS first_new_ticket,
            groupArrayIf((e.time, e.document), e.type = 'open') AS opens,
            groupArrayIf((e.time, toString(e.name)), e.type = 'outcome') AS outcome_events,
            groupArrayIf((e.time, e.digest, e.name, e.rater, e.value, e.version),
                e.type = 'score' AND sampled) AS scores,
            max(is_request AND (e.context != {NOT_SENT} OR e.cited != {NOT_SENT})) AS has_lists,
            max(is_request AND (e.context[1] != '' OR e.cited[1] != '')) AS has_documents,
            tickets > 0 AS has_ticket,
            max(e.expected_status != '') AS expects_status,
            length(arrayDistinct(groupArray(if(is_traced, 0, e.digest)))) AS lines,
            greatest(length(arrayDistinct(
                groupArrayIf(cityHash64(e.user), is_request AND stamp != '' AND NOT is_traced)
            )) - 1, 0) AS other_users,
            minIf(e.arrived, {wanted}) AS first_arrived,
            max(e.arrived) AS last_arrived
        FROM (
            SELECT *, request_hash, digest FROM events
            PREWHERE {condition}
            WHERE type IN {OF_A_REQUEST} AND NOT salvaged
        ) AS e
        {"GROUP BY e.request_hash" if grouped else ""}
        HAVING {kept}
        {"" if unbounded else _ONE_LEVEL}
    )"""


def _winning(field: Field, grouped: bool) -> str:
    """The field as the request's winning version has it. A label may replace the request's own."""
    alias = f"own_{field.name}" if field.name in _LABELLED else field.name
    if not grouped:
        return f"e.{field.name} AS {alias}"
    if field.shape == "list":  # as one text, it takes a fraction of the memory
        text = f"arrayStringConcat(arrayPushFront(e.{field.name}, ''), {_NOT_UTF8})"
        winning = f"argMaxIf({text}, precedence, is_request)"
        return f"arrayPopFront(splitByChar({_NOT_UTF8}, {winning})) AS {alias}"
    if field.shape == "map":  # for these, this is twice as fast as argMax
        return f"groupArrayIf(e.{field.name}, is_request)[winner] AS {alias}"
    return f"argMaxIf(e.{field.name}, precedence, is_request) AS {alias}"


def plan_parameters(plan: Plan) -> dict[str, object]:
    """What `requests_sql` needs to know of a plan."""
    orgs = plan.exclude if plan.unit == "org" else ()
    return {
        "experiment": plan.id,
        "window": round(plan.window * 1e6),
        "excluded_users": [] if orgs else list(plan.exclude),
        "excluded_orgs": list(orgs),
    }
