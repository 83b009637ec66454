"""An experiment as files, from which `stopline analyze` gives the figures that the service does."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from stopline.analysis.critical.attribution import CLOCK_SKEW_SECONDS, mark_of
from stopline.analysis.critical.failure import DUPLICATE_TICKET, UNANSWERED, UNCHECKED
from stopline.analysis.critical.findings import Findings
from stopline.analysis.decision import refused_lines
from stopline.analysis.plan.model import Plan
from stopline.analysis.rollout import Occasion, Rollout
from stopline.analysis.text import moment
from stopline.collector.events.fields import Field
from stopline.collector.events.lines import REFUSED_MARK
from stopline.collector.events.schema import FIELDS, NO_TIME, OF_A_REQUEST, PERMISSIONS
from stopline.collector.requests import refusals
from stopline.collector.requests.unit_history import OWN_HISTORY
from stopline.collector.store.client import Store

_NEVER = 9e12
_encode = msgspec.json.Encoder().encode

_UNSTAMPED_FAILURES = """
    SELECT {} FROM findings FINAL
    WHERE standing AND rule != 'matched' AND time <= {{ended:Float64}}
        AND (hasAll({{trials:Array(String)}}, stamps.1)
            OR NOT hasAll({{known:Array(String)}}, stamps.1))
        AND greatest(time, recorded_at) >= {{started:Float64}}"""
_ITS_REQUESTS = f"""
    SELECT request_hash FROM events
    WHERE type IN ('request', 'violation') AND mapContains(arms, {{experiment:String}})
    UNION ALL {_UNSTAMPED_FAILURES.format("request_hash")}"""
# A duplicate ticket shows only beside the first one, which may be of any other request.
_FIRST_TICKETS = f"""
    SELECT request_hash FROM events WHERE type = 'ticket' AND key IN (
        SELECT key FROM events WHERE type = 'ticket' AND request_hash IN (
            SELECT request_hash FROM findings FINAL
            WHERE standing AND rule = '{DUPLICATE_TICKET}'
                AND (empty(stamps) OR has(stamps.1, {{experiment:String}}))
        )
    )"""
_ABOUT_ITS_REQUESTS = (
    f"request_id != '' AND request_hash IN ({_ITS_REQUESTS} UNION ALL {_FIRST_TICKETS})"
)
# A file does not say what arrived when, so there a line with no time would never count as mended.
_MENDED = f"""
SELECT arrayJoin(groupArrayIf(digest, salvaged)) FROM events
WHERE type IN {PERMISSIONS} AND (NOT salvaged OR reason = 'time') AND time <= arrived
GROUP BY cityHash64(type, document, user, group, org, ifNull(toInt8(allowed), -1), reset,
    arraySort(allow), arraySort(deny), parent, arraySort(groups))
HAVING maxIf(arrived, NOT salvaged) > maxIf(arrived, salvaged)"""
# Nor would a request whose documents were unreadable, though the service has found it mended.
_STILL_UNREAD = f"""if(
    type = 'request' AND salvaged AND request_hash GLOBAL NOT IN (
        SELECT request_hash FROM findings FINAL
        WHERE standing AND rule = '{UNCHECKED}' AND report NOT IN ('uncovered', '{UNANSWERED}')
            AND revoked_at = 0
    ),
    replaceRegexpAll(reason, 'context|cited', ''),
    reason
)"""
# Nor would an `access` line whose scope was unreadable.
_SCOPED = """
SELECT arrayJoin(groupArrayIf(digest, salvaged)) FROM (
    SELECT digest, salvaged, document, time, allowed, min(arrived) AS first FROM events
    WHERE type = 'access' AND (NOT salvaged OR reason = 'user') GROUP BY ALL
)
GROUP BY document, time, allowed HAVING maxIf(first, NOT salvaged) > maxIf(first, salvaged)"""
_STILL_COUNTS = f"""digest GLOBAL NOT IN ({_MENDED} UNION ALL {_SCOPED})
    AND NOT ({refusals.ABOUT_NOTHING} AND arrived <= {{unreadable_since:Int64}})"""
_WANTED = {
    **dict.fromkeys(PERMISSIONS, f"NOT salvaged OR ({_STILL_COUNTS})"),
    **dict.fromkeys(OF_A_REQUEST, _ABOUT_ITS_REQUESTS),
    "history": f"{OWN_HISTORY} AND (user != '' OR org != '')",
    "violation": f"""{_ABOUT_ITS_REQUESTS} OR mapContains(arms, {{experiment:String}})
        OR hex(digest) IN ({_UNSTAMPED_FAILURES.format("report")})""",
}
_TIME = f"""if(time = {NO_TIME}, '{NO_TIME}', concat(
    '"', replaceOne(replaceOne(toString(fromUnixTimestamp64Micro(time, 'UTC')), ' ', 'T'),
    '.000000', ''), 'Z"'))"""
# In a file, a trial's stamp would pass for a real experiment's.
_REAL_STAMPS = "mapFilter((id, arm) -> NOT has({trials:Array(String)}, id), arms)"
_AS_SENT = "output_format_json_escape_forward_slashes = 0, max_block_size = 4096"


def frozen_at(rollout: Rollout) -> float | None:
    """When the look was taken that promotion or archiving made final."""
    frozen = rollout.frozen
    return frozen.as_of.timestamp() if frozen and frozen.as_of else None


def plan_text(
    store: Store,
    rollout: Rollout,
    plans: Mapping[str, Plan],
    now: float,
    suspects: Sequence[Occasion] = (),
) -> str:
    """The plan as it was started, and what the log knows that events do not show.

    `suspects` are the suspect requests that were dismissed.
    """
    as_of = frozen_at(rollout) or now
    ongoing = [] if rollout.paused_at is None else [(rollout.paused_at, as_of)]
    pauses = [_times(pause) for pause in (*rollout.pauses, *ongoing)]
    others = (
        f"{_toml(p.id)} = {_toml(p.baseline)}"
        for p in plans.values()
        if p.id != rollout.plan.id and not p.trial
    )
    return (
        f"{(rollout.log[0].plan or '').rstrip()}\n\n"
        "[recorded]\n"
        "# Added by `stopline export`. The plan's hash does not cover it.\n"
        f"as_of = {moment(as_of).isoformat()}\n"
        f"step_starts = {_times(rollout.step_starts)}\n"
        f"pauses = [{', '.join(pauses)}]\n"
        f"baselines = {{{', '.join(others)}}}\n"
        f"dismissed = {_toml(sorted(rollout.dismissed.reports))}\n"
        f"dismissed_suspects = {_toml(suspects)}\n"
        f"has_dismissals = {_toml(rollout.has_logged('dismiss'))}\n"
        f"refused_lines = {_refused_lines(store, rollout, now)}\n"
    )


def _refused_lines(store: Store, rollout: Rollout, now: float) -> int:
    if rollout.frozen and (check := rollout.frozen.checks.get("rejected")):
        return int(check.model_dump().get("lines", 0))
    since = refusals.counted_since(rollout)
    refused = refusals.refused_since(store, rollout.plan, since, by_request=True)
    return refused_lines.standing(refused, now).by_sender.total()


def event_lines(
    store: Store, rollout: Rollout, findings: Findings, plans: Mapping[str, Plan]
) -> Iterator[bytes]:
    """Its requests and their outcomes, the failures that concern it, and every permission."""
    trials = [plan.id for plan in plans.values() if plan.trial and plan.id != rollout.plan.id]
    for type_, its in FIELDS.items():
        rows = store.stream(
            f"""SELECT {_line(type_, its.values())}, salvaged, {_STILL_UNREAD} FROM events
            WHERE type = '{type_}' AND arrived <= {{until:Int64}}
                AND ({_WANTED.get(type_, "true")})
            SETTINGS {_AS_SENT}""",
            experiment=rollout.plan.id,
            known=list(plans),
            trials=trials,
            unreadable_since=refusals.unreadable_since(rollout),
            started=rollout.started_at - CLOCK_SKEW_SECONDS,
            ended=rollout.ended_at or _NEVER,
            until=round((frozen_at(rollout) or _NEVER) * 1e6),
        )
        for line, salvaged, unread in rows:
            yield _as_refused(line, unread) if salvaged else line.encode()
    if rollout.promoted_at is not None and rollout.halted_at is not None:
        yield from _as_violations(rollout, findings)


def _line(type_: str, fields: Iterable[Field]) -> str:
    """The SQL for an event's line, with the fields that were sent."""
    members = (
        f"""if({_was_sent(field)}, concat(',"{field.name}":', {_as_json(field)}), '')"""
        for field in fields
        if field.name != "time"
    )
    return f"""concat('{{"type":"{type_}","time":', {_TIME}, {", ".join(members)}, '}}\\n')"""


def _was_sent(field: Field) -> str:
    """`Field.was_sent`, as SQL."""
    if field.unsent is None:
        is_optional = field.shape == "number" and not field.required
        return f"NOT isNaN({field.name})" if is_optional else f"{field.name} IS NOT NULL"
    if field.unsent == {"": None}:
        return f"NOT mapContains({field.name}, '')"
    return f"notEmpty({field.name})" if field.unsent == {} else f"{field.name} != {field.unsent!r}"


def _as_json(field: Field) -> str:
    return f"toJSONString({_REAL_STAMPS if field.name == 'arms' else field.name})"


def _as_refused(line: str, unread: str) -> bytes:
    fields = msgspec.json.decode(line)
    # A request whose id was unreadable keeps its stand-in, by which a dismissal names it.
    for name in sorted({*unread.split()} - ({"request_id"} & fields.keys())):
        # No field takes a list with a null, so it stays unread.
        fields[name] = [*fields.get(name, ()), None] if name in ("context", "cited") else [None]
    return REFUSED_MARK + _encode(fields) + b"\n"


def _as_violations(rollout: Rollout, findings: Findings) -> Iterator[bytes]:
    """The failures since a promotion. Their own events would move the figures that it froze."""
    for failure, arm in findings.halting:
        time = failure.time
        while mark_of(replace(failure, reported_at=time)) in rollout.dismissed.reports:
            time += 0.001  # or it would pass for a report of the same leak that was dismissed
        fields = {
            "type": "violation",
            "time": moment(time),
            "kind": failure.rule,
            "request_id": failure.request_id,
            "document": failure.subject,
            "arms": arm and {rollout.plan.id: arm},
        }
        yield _encode({name: value for name, value in fields.items() if value}) + b"\n"


def _times(seconds: Sequence[float]) -> str:
    return f"[{', '.join(moment(each).isoformat() for each in seconds)}]"


def _toml(value: object) -> str:
    """Text, numbers and their lists are as in JSON, but for one character that TOML forbids."""
    return _encode(value).decode().replace("\x7f", "\\u007f")
