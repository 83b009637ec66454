"""The SQL that narrows new events to the few requests that a critical rule could trip on."""

from stopline.analysis.critical.failure import MATCHED
from stopline.analysis.critical.rules import RULES, PerAction

_IN_A_CASE = "type IN ('request', 'ticket', 'label', 'violation')"

# A row without a readable time is taken to have happened when it arrived.
SECONDS = "if(time = 0, arrived, time) / 1e6"
DOCUMENTS = "arrayDistinct(arrayFilter(id -> id != '', arrayConcat(context, cited)))"


def contested_keys_sql(new: str | None) -> str:
    """Keys with several ticket ids, of which the new rows say something. None means all rows."""
    touched = _about(new, "type IN ('request', 'ticket')")
    mentioned = f"key IN (SELECT key FROM events WHERE type = 'ticket' AND {touched})"
    return f"""
    SELECT key FROM events WHERE type = 'ticket' AND key != '' AND {mentioned if new else "true"}
    GROUP BY key HAVING uniqExact(ticket_id) > 1"""


def suspects_sql(new: str | None, contested: str | None) -> str:
    """Request hashes. The rules themselves decide; this only has to leave none out."""
    touched = _about(new, _IN_A_CASE)
    terms = {"contested": f"key IN ({contested})" if contested else "false"}
    alone, compared = ["type = 'violation'"], ["false"]
    for rule in RULES.values():
        its_kind = compared if isinstance(rule.find, PerAction) else alone
        its_kind.append(f"({rule.prefilter.format_map(terms)})")
    # Any row of a touched request counts: a new one may only say when it began, or whose it is.
    # Such rows are rare, so they are picked out before any hash is read.
    suspicious = " OR ".join(alone)
    parts = [
        f"SELECT request_hash FROM events PREWHERE {suspicious} WHERE {_IN_A_CASE} AND {touched}",
        f"SELECT request_hash FROM findings WHERE rule != '{MATCHED}' AND {touched}",
    ]
    if new:
        # No finding is kept of a request with no stamp, and a later version may bring one.
        parts.append(
            f"""SELECT request_hash FROM events PREWHERE type = 'request' AND {touched}
            GROUP BY request_hash
            HAVING max(notEmpty(arms)) AND max(empty(arms) AND notEmpty({DOCUMENTS}))"""
        )
    if contested:
        # A new ticket can make a duplicate of an untouched request's.
        parts.append(f"SELECT request_hash FROM events WHERE {' OR '.join(compared)}")
    return " UNION ALL ".join(parts)


def cases_sql(suspects: str, contested: str | None, newest: int) -> str:
    """The suspects' events, a request's together.

    Rows after `newest` wait for the next sweep, which also has the grants that came with them.
    """
    return f"""
    SELECT
        request_id, type, {SECONDS}, arrived / 1e6, user, org, groups, arms, status,
        expected_status, {DOCUMENTS},
        trace_id, ticket_id, key, {f"key IN ({contested})" if contested else "false"}, confirmed,
        kind, document, hex(digest), salvaged, reason, attributes, ifNotFinite(trace_spans, 0),
        request_hash
    FROM events
    PREWHERE request_hash GLOBAL IN ({suspects})
    WHERE {_IN_A_CASE} AND arrived <= {newest}
    ORDER BY request_id"""


def _about(new: str | None, types: str) -> str:
    """A set of every request would narrow nothing, and take memory for each."""
    if new is None:
        return "true"
    return f"request_hash IN (SELECT request_hash FROM events WHERE {types} AND {new})"
