"""Makes a run's lines fit for the usual intake, and checks them against the cases."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from pydantic_core import from_json, to_json

from stopline.analysis.gate.cases import Case
from stopline.analysis.gate.evaluation import Row
from stopline.analysis.gate.model import ARMS
from stopline.analysis.permissions.ids import is_within
from stopline.analysis.plan.model import Plan
from stopline.analysis.text import count, nearest, quote
from stopline.collector.events.grades import score_value
from stopline.collector.events.lines import Line
from stopline.collector.events.schema import MAX_SECONDS_AHEAD, PERMISSIONS

PLAN = Plan.model_validate(
    {
        "id": "gate",
        "unit": "request",
        "baseline": ARMS[0],
        "ramp": [50],
        "arms": {arm: {} for arm in ARMS},
        "metric": [{"name": "failure", "goal": "watch"}],
        "assignment": "external",
        "window": "3650d",  # a run is over, so all that followed a request counts
    }
)

_BEFORE_ANY_REQUEST = 1
_SEARCHED_FOR_A_TYPO = 2_000


def cases_in(runs: Iterable[Iterable[Line]]) -> dict[str, Case]:
    """With no cases file, each request of either run is a case."""
    cases = {}
    for line in (line for lines in runs for line in lines):
        with suppress(ValueError, TypeError, KeyError):  # intake says what is wrong with it
            event = from_json(line.json)
            if event["type"] == "request" and type(id_ := event["request_id"]) in (str, int):
                cases[str(id_)] = Case(id=str(id_))
    return cases


def request_lines(rows: Mapping[str, Row]) -> Iterator[Line]:
    """What an evaluation shows of each case besides its scores."""
    for id_, row in rows.items():
        request = {"type": "request", "request_id": id_, "status": row.status or "answered"}
        yield Line(row.place.number, to_json({**request, **row.documents}))


class RunLines:
    def __init__(self, name: str, arm: str, cases: Mapping[str, Case], now: float) -> None:
        self._name, self._arm, self._cases, self._now = name, arm, cases, now
        self._requested: set[str] = set()
        self._first_seen: dict[tuple[str, ...], tuple[int, bytes]] = {}
        self._problem: str | None = None

    def complete(self, lines: Iterable[Line]) -> Iterator[Line]:
        """The lines with what a run may leave out, then each case's expectations as a label."""
        for line in lines:
            event = None
            with suppress(ValueError):
                event = from_json(line.json)  # NaN survives this, for intake to read
            if isinstance(event, dict) and not line.error:
                events = self._completed(event, line.number)
                yield from (Line(line.number, to_json(each)) for each in events)
            else:
                yield line  # intake says what is wrong with it, and salvages what it can
        latest = self._now + MAX_SECONDS_AHEAD - 1  # so that the case overrides the run's labels
        for case in self._cases.values():
            if labels := case.model_dump(
                include={"expected", "expected_status"}, exclude_none=True
            ):
                label = {"type": "label", "time": latest, "request_id": case.id, **labels}
                yield Line(0, to_json(label))

    @property
    def problem(self) -> str | None:
        """Why the run cannot be scored, once its lines have been read."""
        missing = [id_ for id_ in self._cases if id_ not in self._requested]
        if self._problem or not missing:
            return self._problem
        more = f" and {count(len(missing) - 1, 'other')}" if len(missing) > 1 else ""
        return (
            f"{self._name}: there is no request for case {quote(missing[0])}{more}; run every "
            'case, and give one that crashed the status "error"'
        )

    def _completed(self, event: dict[str, Any], number: int) -> Iterator[dict[str, Any]]:
        kind, case = event.get("type"), self._case_of(event, number)
        if case and kind == "request":
            self._note_request(case, event, number)
        elif case and kind == "score":
            self._note_score(case, event, number)
        if event.get("time") is None:
            event["time"] = _BEFORE_ANY_REQUEST if kind in PERMISSIONS else self._now
        if kind in ("request", "violation"):
            event["arms"] = {PLAN.id: self._arm}
        if kind == "request" and event.get("user") in (None, ""):
            event["user"] = case.id if case else "unknown"
        yield event
        if case and kind == "request":
            for document in _forbidden_among(event, case):
                leak = {"kind": "permission", "request_id": case.id, "document": document}
                yield {"type": "violation", "time": self._now, "arms": event["arms"], **leak}

    def _case_of(self, event: dict[str, Any], number: int) -> Case | None:
        request_id = event.get("request_id")
        if type(request_id) not in (str, int):
            return None
        case = self._cases.get(str(request_id))
        if case is None and self._problem is None:
            remedy = nearest(request_id, list(self._cases)[:_SEARCHED_FOR_A_TYPO])
            hint = f" ({remedy})" if remedy.endswith("?") else ""
            self._refuse(
                number,
                f"request_id {quote(request_id)} is no case's id{hint}; run both sides on this "
                "version of the cases",
            )
        return case

    def _note_request(self, case: Case, event: dict[str, Any], number: int) -> None:
        self._requested.add(case.id)
        result = {k: v for k, v in event.items() if k not in ("time", "request_id")}
        if event.get("status") != "started":
            self._only_one(("result", case.id), result, number)

    def _note_score(self, case: Case, event: dict[str, Any], number: int) -> None:
        value = score_value(event.get("name"), event.get("value"))
        if not isinstance(value, int | float):
            return
        if event.get("name") == "correct" and not 0 <= value <= 1:
            remedy = "use true or false, and give a graded score another name"
            self._refuse(number, f"the `correct` score is {quote(value)}; {remedy}")
        # Only a later time lets a rater take a score back.
        which = (str(event.get(field)) for field in ("rater", "time"))
        self._only_one((f"{quote(event.get('name'))} score", case.id, *which), value + 0.0, number)

    def _only_one(self, key: tuple[str, ...], content: object, number: int) -> None:
        encoded = msgspec.json.encode(content, order="sorted")
        line, first = self._first_seen.setdefault(key, (number, encoded))
        if first != encoded:
            self._refuse(
                number,
                f"case {quote(key[1])} has a different {key[0]} on line {line}; keep one, or make "
                "each repeat a case of its own in one `group`",
            )

    def _refuse(self, number: int, problem: str) -> None:
        self._problem = self._problem or f"{self._name}:{number}: {problem}"


def _forbidden_among(request: Mapping[str, Any], case: Case) -> list[str]:
    lists = (request.get(name) for name in ("context", "cited"))
    used = {str(id_) for ids in lists for id_ in (ids if isinstance(ids, list) else [ids]) if ids}
    return sorted(
        document
        for document in used
        for denied in case.forbidden or ()
        if is_within(document, denied) or (is_within(denied, document) and "#" in denied)
    )
