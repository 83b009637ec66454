"""The one door for events from HTTP, Kafka and files: lines in, rows for the store out."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from stopline.analysis.critical import rules
from stopline.analysis.critical.failure import Failure
from stopline.analysis.plan.model import Plan
from stopline.analysis.text import clock_time, nearest, printable
from stopline.collector.events import refused
from stopline.collector.events.lines import (
    MARKED_REFUSED,
    MAX_LINE_BYTES,
    REFUSED_MARK,
    Line,
    sender_of,
)
from stopline.collector.events.lost_evidence import LostEvidence, lost_evidence
from stopline.collector.events.name_limits import Names
from stopline.collector.events.partial_json import objects_in
from stopline.collector.events.refused import Problem
from stopline.collector.events.schema import (
    DECODER,
    MAX_NAME_LENGTH,
    MAX_SECONDS_AHEAD,
    Event,
    Request,
    Violation,
)
from stopline.collector.events.trials import Trial

MOST_UNKNOWN_FIELDS = 20

_MOST_UNKNOWN_STAMPS = 5
_encode = msgspec.json.Encoder().encode
_decode_event = DECODER.decode
_ROW_END = re.compile(b"}\n")  # about twice as fast as bytes.replace
_LAST_PRINTABLE_TIME = 253_402_300_799
_BY_A_READER = "the file's reader refused this row, and told the sender why"


class Refusal(NamedTuple):
    line: int
    error: str


@dataclass
class Batch:
    rows: bytes = b""
    """JSON Lines for the `events` table: the events, the refusals and what they salvaged."""
    accepted: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    unknown_fields: set[str] = field(default_factory=set)
    violations: list[Failure] = field(default_factory=list)
    """From accepted and refused lines alike, so that they can act before they are stored."""
    unknown_stamps: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)


def admit(
    lines: Iterable[Line],
    plans: Mapping[str, Plan],
    now: float,
    source: str,
    *,
    addressed: bool = False,
    names: Names | None = None,
    trials: Sequence[Trial] = (),
) -> Batch:
    """Validates lines against the event types and the plans that they are stamped with.

    `addressed` says that the source and a line's number name it for good, as a Kafka offset does.
    Such a sender gets no reply and its unknown fields are logged, so a refused line's are left out.
    """
    batch, latest = Batch(), round((now + MAX_SECONDS_AHEAD) * 1e6)
    # Encoded at once: thousands of live events would keep the garbage collector busy.
    rows: list[bytes] = []
    accepted, previous, sender = 0, b"", sender_of(source)
    for line in lines:
        outcome, unknown = _decode(line)
        if isinstance(outcome, Problem):
            error: Problem | None = outcome
        elif (error := _misfit(outcome, plans, latest, batch.unknown_stamps)) is None and names:
            error = names.refusal(outcome, sender)
        if unknown and not (error and addressed):
            _note(unknown, batch.unknown_fields)
        if error is None:
            if trials and type(outcome) is Request:
                for trial in trials:
                    trial.stamp(outcome)
            # What is stored is what was validated, never the sender's own bytes.
            rows.append(previous := _encode(outcome))
            accepted += 1
            if type(outcome) is Violation:
                batch.violations.append(_reported(msgspec.to_builtins(outcome), now))
            continue
        batch.refusals.append(Refusal(line.number, error.told))
        text = line.json.removeprefix(REFUSED_MARK)
        salvaged = refused.salvage(text, objects := objects_in(text), latest)
        # A resent body refuses the same keys again, so its lines count once. The same junk in
        # another body follows other lines, and counts too.
        place = source.encode(errors="replace") if addressed else previous
        known_by = b"%b:%d:%b" % (place, line.number, line.json.strip())
        made = line.made_from and f"{line.made_from}:{error.kept}".encode()
        previous = hashlib.sha256(made or known_by).digest()
        key = previous.hex()[:32]
        lost = lost_evidence(text, objects, plans)
        rows += _refusal_rows(source, line.number, error.kept, key, lost)
        for row in salvaged:
            if names:
                names.trim(row, sender)
            rows.append(_encode({"request_id": _stand_in(row, key), **row, "salvaged": True}))
        batch.violations += [_reported(row, now) for row in salvaged if row["type"] == "violation"]
    batch.rows, batch.accepted = b"\n".join([*rows, b""]), accepted
    return batch


def stamp_arrival(rows: bytes, arrived: int) -> bytes:
    # JSON escapes line breaks within strings, so this matches the ends of rows and nothing else.
    return _ROW_END.sub(b',"arrived":%d}\n' % arrived, rows)


def _decode(line: Line) -> refused.Inspection:
    if line.error:
        return Problem(line.error if line.made_from else _BY_A_READER, line.error), ()
    if len(line.json) > MAX_LINE_BYTES:
        remedy = "send ids, not text, one event a line"
        return Problem.plain(f"the line is over {MAX_LINE_BYTES:,} bytes; {remedy}"), ()
    try:
        return _decode_event(line.json), ()
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if line.json.startswith(REFUSED_MARK):
            return Problem.plain(MARKED_REFUSED), ()
    return refused.inspect(line.json)


def _note(unknown: Sequence[str], noted: set[str]) -> None:
    new = [name[:MAX_NAME_LENGTH] for name in unknown if name not in noted]
    noted.update(new[: max(0, MOST_UNKNOWN_FIELDS - len(noted))])


def _misfit(
    event: Event, plans: Mapping[str, Plan], latest: int, unknown_stamps: set[str]
) -> Problem | None:
    time: int = event.time  # type: ignore[assignment]
    if time > latest:
        shown = clock_time(min(time / 1e6, _LAST_PRINTABLE_TIME))
        ahead = (
            f"over {MAX_SECONDS_AHEAD // 60} minutes ahead of the clock; check the sender's clock "
            "and its time zone"
        )
        return Problem(f"time is {ahead}", f"time is {shown}, {ahead}")
    if (type(event) is not Request and type(event) is not Violation) or not event.arms:
        return None
    for experiment, arm in event.arms.items():
        if (plan := plans.get(experiment)) is None:
            if len(unknown_stamps) < _MOST_UNKNOWN_STAMPS:
                unknown_stamps.add(experiment)
            continue
        if str(arm) not in plan.arms:
            remedy = f"the plan has no such arm, {nearest(arm, plan.arms)}"
            return Problem.of_value(f"arms.{printable(plan.id)}", arm, remedy)
        if plan.unit == "org" and isinstance(event, Request) and event.org in (None, ""):
            remedy = f"{plan.id} assigns by organisation, so its requests need it"
            return Problem.plain(f"org is missing; {remedy}")
    return None


def _stand_in(row: Mapping[str, Any], key: str) -> str:
    """Keeps apart refused requests that have no readable id."""
    return f"refused-{key}" if row["type"] == "request" else ""


def _refusal_rows(source: str, line: int, reason: str, key: str, lost: LostEvidence) -> list[bytes]:
    row = {"type": "refusal", "source": source, "line": line, "reason": reason, "key": key}
    if lost.experiments:
        row["arms"] = dict.fromkeys(sorted(lost.experiments), "")
    if lost.stray:
        row["kind"] = "stray"
    if not lost.request_id:
        return [_encode(row)]
    # The id has a row of its own, which no viewer reads and which goes with an erased request.
    about = {"request_id": lost.request_id, "reason": lost.replaced_by, "key": key}
    return [_encode(row), _encode({"type": "refusal_about", **about, "salvaged": True})]


def _reported(row: Mapping[str, Any], now: float) -> Failure:
    def text(name: str) -> str:
        return "" if row.get(name) is None else str(row[name])

    return Failure(
        rule=rules.rule_of_kind(text("kind")),
        request_id=text("request_id"),
        subject=text("document"),
        report="unstored",
        time=row.get("time", 0) / 1e6 or now,
        recorded_at=now,
        reported_at=row.get("time", 0) / 1e6 or now,
        user=text("user"),
        org=text("org"),
        stamps=tuple(sorted((name, str(arm)) for name, arm in (row.get("arms") or {}).items())),
    )
