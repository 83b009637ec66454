"""Merges the spans of one trace into its request, as far as they have come.

The result depends on the set of spans alone, and a version made from more of them replaces one
made from fewer. So spans may come in any order, twice, and to different replicas.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from stopline.collector.events.schema import NO_TIME, WITHDRAWN, microseconds
from stopline.collector.traces import stages
from stopline.collector.traces.conventions import OWN, STOPS
from stopline.collector.traces.spans import Span
from stopline.collector.traces.stated import STATED
from stopline_client.events import FAILED_STATUSES

MOST_SPANS = 2_000
"""Of those that are kept: stages, entries, and spans that state something."""

_USED = ("context", "cited")
_EXACT = ("request_id", "user", "org", "groups")
"""Where spans disagree about one of these, a guess could hide a leak or make one up."""
_UNREADABLE = [None]  # no field takes it, so the critical rules know that it was not read
_ONE_TRACE_EACH = "start a new trace for each question"


class Version(NamedTuple):
    event: dict[str, Any]
    problem: str | None
    """Why it is refused, with none of the sender's words."""


def version_of(trace_id: str, spans: Iterable[Span]) -> Version | None:
    """None while the trace is no request, or shows nothing that can be used yet."""
    ordered = sorted(spans, key=lambda span: (span.start, -span.end, span.id))
    by_stage: dict[str | None, list[Span]] = defaultdict(list)
    for span in ordered:
        by_stage[span.stage].append(span)
    fields, problems = _stated(ordered)
    entries = [span for span in ordered if span.is_entry]
    root, is_several = _root(entries, [span for span in ordered if _has_stamp(span)])
    if is_several:
        problems["request_id"] = f"one trace holds several requests; {_ONE_TRACE_EACH}"
    is_request = (
        "generate" in by_stage
        or "retrieve" in by_stage
        or any(span.fields is not None for span in ordered)
        # A candidate that breaks before its first stage must stay in the denominator.
        or (
            "arms" in fields
            and "user" in fields
            and any(s.ending not in (None, "rejected") for s in entries)
        )
    )
    is_judged = "arms" in fields or any(name in fields for name in _USED)
    # A service that was called may export first, and know no user.
    is_whole = root is not None and ("user" in fields or "arms" in fields or not root.parent)
    # Any two say something: a request to count, one to check, or one to refuse for want of a user.
    if not is_request or ("user" in fields) + is_whole + is_judged < 2:
        return None
    began = (root or ordered[0]).start
    event: dict[str, Any] = {
        "type": "request",
        "time": began / 1e6,
        "request_id": trace_id,
        "trace_id": trace_id,
        "trace_spans": min(len(ordered), MOST_SPANS + 1),
    }
    measured = _measured(by_stage, root) if len(ordered) <= MOST_SPANS else {}
    event |= {name: value for name, value in measured.items() if value not in (None, {})}
    for name, value in fields.items():
        event[name] = event.get(name, {}) | value if isinstance(value, dict) else value
    event["status"] = status = _status(fields.get("status"), root, by_stage)
    if status in FAILED_STATUSES and "failed_stage" not in fields:
        failed = [span for span in ordered if span.stage and span.ending]
        event["failed_stage"] = max(failed, key=lambda s: s.end).stage if failed else None
    if not (problems := problems | _doubts(ordered, fields)):
        return Version(event, None)
    for name in problems.keys() - {"request_id"}:
        event[name] = [*fields.get(name, ()), None] if name in _USED else _UNREADABLE
    if "request_id" in problems:  # they are several requests, so the time is not each one's
        del event["time"]
    return Version(event, next(iter(problems.values())))


def withdrawal(trace_id: str, spans: Sequence[Span], version: Version) -> dict[str, Any] | None:
    """The last word on the trace's id, if it may have named the request before a span did."""
    if version.event["request_id"] == trace_id:
        return None
    unnamed = (span for span in spans if "request_id" not in (span.fields or ()))
    if not (earlier := version_of(trace_id, unnamed)):
        return None
    return _blank(trace_id, trace_id, WITHDRAWN, earlier.event)


def unstamped(version: Version) -> dict[str, Any]:
    """For a version that is refused. It takes those made from fewer spans out of the metrics."""
    event = version.event  # half a span less, so that it ranks between those and the refused one
    return _blank(event["trace_id"], event["request_id"], event["trace_spans"] - 0.5, event)


def _blank(trace_id: str, id_: object, spans: float, earlier: dict[str, Any]) -> dict[str, Any]:
    user = earlier.get("user")
    return {
        "type": "request",
        "time": microseconds(earlier.get("time", NO_TIME)),
        "request_id": id_,
        "trace_id": trace_id,
        "trace_spans": spans,
        "user": user if isinstance(user, str | int) else trace_id,
        "status": "started",
    }


def _root(entries: Sequence[Span], stamped: Sequence[Span]) -> tuple[Span | None, bool]:
    """And whether several requests share the trace.

    If the root is in a service that exports nothing, the entry to ours stands in. The entry to a
    service that ours called does not, or a request that hangs would pass for answered.
    """
    if not entries:
        return None, False
    if root := next((span for span in entries if not span.parent), None):
        return root, False
    if not stamped:
        return entries[0], False
    first, last = stamped[0].start, stamped[-1].start
    if root := next((e for e in entries if e.start <= first and last <= e.end), None):
        return root, False
    root = next((e for e in entries if e.start <= first <= e.end), None)
    is_several = root is not None and any(e.start <= last <= e.end for e in entries)
    return root if is_several else None, is_several


def _has_stamp(span: Span) -> bool:
    return bool(span.flags) or "arms" in (span.fields or ()) or "arms" in (span.of_service or ())


def _stated(spans: Sequence[Span]) -> tuple[dict[str, Any], dict[str, str]]:
    """The fields that spans state or carry, and what is wrong with each that cannot be used."""
    said: dict[str, list[Any]] = defaultdict(list)
    problems: dict[str, str] = {}
    stating = sorted((s for s in spans if s.fields), key=lambda s: (s.end, s.id))
    for its in (*(s.of_service for s in spans if s.of_service), *(s.fields for s in stating)):
        for name, value in (its or {}).items():
            said[name].append(value)
    for name in sorted({name for span in spans for name in span.invalid}):
        remedy = STATED[name].remedy or f"use one of {', '.join(STATED[name].choices)}"
        problems[name] = f"{OWN}{name} is not valid; {remedy}"
    users = [s.user for s in spans if s.user] or [user for s in spans for user in s.flag_users]
    carried = {"user": users, "session": [span.session for span in spans if span.session]}
    said |= {name: values for name, values in carried.items() if values and name not in said}
    fields: dict[str, Any] = dict.fromkeys(problems, ())
    for name, values in said.items():
        if name in _USED:  # a document that any step used is never forgotten
            fields[name] = list(dict.fromkeys(id_ for value in values for id_ in value))
        elif STATED[name].shape == "map":
            fields[name] = {key: each for value in values for key, each in value.items()}
        else:
            fields[name] = values[-1]
        if name in _EXACT and len(values) > 1 and len(set(map(_spelling, values))) > 1:
            remedy = f"set one `{OWN}{name}`, and {_ONE_TRACE_EACH}"
            problems[name] = f"the spans of one trace disagree about {name}; {remedy}"
    if fields.get("request_id") == ():
        del fields["request_id"]
    _add_arms(spans, said.get("arms", ()), fields, problems)
    return fields, problems


def _add_arms(
    spans: Sequence[Span],
    stated: Iterable[dict[str, Any]],
    fields: dict[str, Any],
    problems: dict[str, str],
) -> None:
    stamps = {(experiment, str(arm)) for arms in stated for experiment, arm in arms.items()}
    named = {experiment for experiment, _ in stamps}
    stamps.update(flag for span in spans for flag in span.flags if flag[0] not in named)
    if stamps:
        fields["arms"] = arms = dict(sorted(stamps))
        if len(arms) < len(stamps):
            problems["arms"] = f"one trace is in two arms of an experiment; {_ONE_TRACE_EACH}"
        elif not all(arms.values()):
            problems["arms"] = f"a flag's evaluation names no variant; set `{OWN}arms.<id>`"


def _spelling(value: Any) -> object:
    return frozenset(map(str, value)) if isinstance(value, list) else str(value)


def _measured(by_stage: dict[str | None, list[Span]], root: Span | None) -> dict[str, Any]:
    if root is None:
        return {}
    latency = {stage: stages.busy_ms(its) for stage, its in by_stage.items() if stage}
    latency["total"] = (root.end - root.start) / 1e3
    measured: dict[str, Any] = {"latency_ms": latency}
    if retrievers := by_stage.get("retrieve"):
        measured["retrieved"] = stages.retrieved(retrievers)
    if calls := by_stage.get("generate"):
        measured |= stages.usage(calls)
        # Earlier calls rewrite the question or choose a tool, and the user sees none of that.
        if firsts := [call.first_token for call in calls if call.first_token is not None]:
            latency["first_token"] = max(0, firsts[-1] - root.start) / 1e3
    return measured


def _status(stated: str | None, root: Span | None, by_stage: dict[str | None, list[Span]]) -> str:
    if root is None:
        return "started"
    if stated in (*FAILED_STATUSES, "cancelled"):
        return stated
    # An assistant that catches its model's failure and apologises has not answered.
    stated, calls = None if stated in ("started", "answered") else stated, by_stage.get("generate")
    ending = root.ending or (stages.ending(calls, by_stage[None]) if calls and not stated else None)
    if ending == "interrupted" and all(call.first_token is None for call in calls or ()):
        return "timeout"
    if ending in (None, *STOPS):
        return stated or ("cancelled" if ending else "answered")
    return str(ending)


def _doubts(spans: Sequence[Span], fields: dict[str, Any]) -> dict[str, str]:
    found = {}
    if "user" not in fields:
        found["user"] = f"the trace names no user; set `user.id` or `{OWN}user` on any span"
    if len(spans) > MOST_SPANS:
        found["context"] = f"the trace has over {MOST_SPANS:,} spans; {_ONE_TRACE_EACH}"
    elif any(name in fields for name in _USED) and any(s.may_hide_documents for s in spans):
        found["context"] = (
            "a span lost attributes, so its documents are not all known; raise "
            "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
        )
    return found
