"""A line that is not a clean event: what is wrong with it, and what can still be read."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import pydantic_core

from stopline.analysis.text import nearest, quote
from stopline.collector.events import schema
from stopline.collector.events.fields import Field, Salvage
from stopline.collector.events.grades import score_value
from stopline.collector.events.partial_json import (
    UNREADABLE,
    Object,
    begins_as_object,
    own_types,
)
from stopline.collector.events.schema import EVENT_TYPES, FIELDS, Event
from stopline.collector.events.times import read_time

_BOXES: dict[int, Any] = {}
"""By the id of a type, which its box keeps alive. Hashing an annotated one is slow."""
_SCOPES = ("user", "group", "org")
_CRITICAL = {type_: [f for f in its.values() if f.salvage] for type_, its in FIELDS.items()}
_LIKE_A_DENIAL = re.compile("den[yi]|parent|inherit", re.IGNORECASE)
_NO_SCOPE = (
    "the scope is missing; with {} this access event would apply to everyone: give one user, group "
    "or org, or for everyone send only the fields that access events have"
)


class Problem(NamedTuple):
    """Why a line is refused, in two wordings."""

    kept: str
    """Viewers read it, so it is made of Stopline's own words and a plan's, and no sender's."""
    told: str
    """For the sender, who may see their own text."""

    @classmethod
    def plain(cls, text: str) -> "Problem":
        return cls(text, text)

    @classmethod
    def of_value(cls, field: str, value: object, remedy: str) -> "Problem":
        return cls(f"{field} is not valid; {remedy}", f"{field} is {quote(value)}; {remedy}")


Inspection = tuple[Event | Problem, Sequence[str]]
"""The event, if its only oddity was fields that its type lacks, and the names of those fields."""


def inspect(line: bytes) -> Inspection:
    try:
        fields = pydantic_core.from_json(line, allow_inf_nan=True)
    except ValueError as error:
        return _not_json(str(error)), ()
    if not isinstance(fields, dict):
        return Problem.plain("not a JSON object; send one event a line, with a `type`"), ()
    if (name := fields.pop("type", None)) is None:
        return Problem.plain(f"type is missing; {nearest('', EVENT_TYPES)}"), ()
    if not isinstance(name, str) or name not in EVENT_TYPES:
        return Problem.of_value("type", name, nearest(name, EVENT_TYPES, schema.TYPE_LIKENESS)), ()
    specs = FIELDS[name]
    unknown = [key for key in fields if key not in specs]
    if problem := _would_widen(name, fields):
        return problem, unknown
    fields = _tidied(name, fields)
    try:
        known = {key: value for key, value in fields.items() if key in specs}
        return msgspec.convert(known, EVENT_TYPES[name]), unknown
    except msgspec.ValidationError as error:
        # The cause is what an event type raises of fields that are each valid.
        together = Problem(str(error.__cause__ or "not a valid event"), str(error))
        return _first_problem(name, fields, unknown) or together, unknown


@lru_cache(maxsize=256)
def _not_json(cause: str) -> Problem:
    said = "not valid JSON{}; send one JSON object a line, in UTF-8".format
    return Problem(said(""), said(f" ({cause.replace('at line 1 column', 'at column')})"))


def salvage(line: bytes, objects: list[Object], latest_time: int) -> list[dict[str, Any]]:
    """The rows that critical rules should see, though the line is refused.

    Reading is as lenient as it can be here, because a garbled report of a leak is still one. A
    row's `reason` names the fields that could not be read, so that nothing is guessed from them.
    """
    if not begins_as_object(line):
        return []
    rows = [row for found in objects if (row := _readable_row(*found, latest_time))]
    if not objects or objects[-1].cut:
        unread = own_types(line) & {"violation", "request", *schema.PERMISSIONS}
        for type_ in sorted(unread - {row["type"] for row in rows}):
            rows += filter(None, [_readable_row({"type": type_}, True, latest_time)])
    return rows


def _readable_row(sent: dict[str, Any], cut: bool, latest_time: int) -> dict[str, Any] | None:
    name = str(sent.get("type")).strip().lower()
    if not (critical := _CRITICAL.get(name)):
        return None
    fields, row = _tidied(name, sent), dict[str, Any](type=name)
    unread = {"user"} if name == "access" and _would_widen(name, sent) else set()
    for spec in critical:
        value = _readable(spec, given := fields.get(spec.name))
        if value is not None:
            row[spec.name] = value
        if _is_unread(spec, given, value, cut=cut):
            unread.add(spec.name)
    if name == "access":  # beside one scope, no other can have been cut off
        scopes = [key for key in _SCOPES if key in fields]
        is_scoped = len(scopes) == 1 and scopes[0] in row
        unread = unread - set(_SCOPES) if is_scoped else unread | {"user"} if scopes else unread
    time = _readable(FIELDS[name]["time"], fields.get("time"))
    row["time"] = schema.NO_TIME if time is None else schema.microseconds(time)
    # A permission that is dated ahead leaves the answer unknown from then, and not before.
    if row["time"] > latest_time and name not in schema.PERMISSIONS:
        row["time"] = schema.NO_TIME
    if row["time"] == schema.NO_TIME and time != schema.NO_TIME:  # a table's row may have none
        unread.add("time")
    if "key" in row:
        row["key"] = schema.hashed_key(row["key"])
    return row | {"reason": " ".join(sorted(unread))}


def _is_unread(spec: Field, given: object, value: Any, *, cut: bool) -> bool:
    if given is None:
        return cut or spec.required
    if spec.salvage is Salvage.ITEMS:
        is_whole = isinstance(given, list) and len(given) == len(value or ())
        return cut or not is_whole or UNREADABLE in str(given)
    return value is None and given != {}


def _would_widen(name: str, fields: dict[str, Any]) -> Problem | None:
    """A permission line whose odd field may have been meant to narrow it."""
    if name not in schema.PERMISSIONS:
        return None
    unknown = [key for key in fields if key != "type" and key not in FIELDS[name]]
    if name == "acl" and (meant := next(filter(_LIKE_A_DENIAL.search, unknown), None)):
        said = "acl events have no field {}; use `deny` and `parent`, or drop the field".format
        return Problem(said("of the name that was sent"), said(quote(meant)))
    if name != "access" or not all(_is_blank(fields.get(key)) for key in _SCOPES):
        return None
    blank = (key for key, value in fields.items() if _is_blank(value) and key in FIELDS[name])
    if odd := next((key for key in blank if not FIELDS[name][key].required), None):
        return Problem.plain(_NO_SCOPE.format(f"{odd} empty,"))
    if unknown:
        told = _NO_SCOPE.format(f"the unknown field {quote(unknown[0])},")
        return Problem(_NO_SCOPE.format("an unknown field,"), told)
    return None


def _tidied(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """As a warehouse exports it: with its own spelling of a time, and every column in each row."""
    if name == "score" and "value" in fields:
        fields = fields | {"value": score_value(fields.get("name"), fields["value"])}
    if name in schema.PERMISSIONS:
        optional = {key for key, spec in FIELDS[name].items() if not spec.required}
        fields = {k: v for k, v in fields.items() if not (k in optional and _is_blank(v))}
    if (
        type(time := fields.get("time")) in (str, int)
        and as_type(time, schema.Time, strict=True) is None
    ):
        with suppress(ValueError):
            fields = fields | {"time": read} if (read := read_time(str(time))).tzinfo else fields
    return fields


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _readable(spec: Field, value: object) -> Any:
    if value is None:
        return None
    if spec.salvage is Salvage.ITEMS:
        items = value if isinstance(value, list) else [value]
        ids = (as_type(item, schema.Document) for item in items)
        return [id_ for id_ in ids if id_ is not None] or None
    if spec.name == "arms" and isinstance(value, dict):
        arms = {experiment: as_type(arm, schema.Id) for experiment, arm in value.items()}
        return {k: str(arm) for k, arm in arms.items() if k and arm is not None} or None
    if spec.salvage is Salvage.UNDAMAGED and UNREADABLE in str(value):
        return None
    if spec.choices and isinstance(value, str):
        value = value.strip().lower()
    return as_type(value, spec.type)


def as_type(value: object, expected: Any, *, strict: bool = False) -> Any:
    try:
        return _convert(value, expected, strict=strict)
    except msgspec.ValidationError:
        return None


def _convert(value: object, expected: Any, *, strict: bool) -> Any:
    """msgspec works a bare type out again at each call, and a struct's only once."""
    if (box := _BOXES.get(id(expected))) is None:
        box = _BOXES[id(expected)] = msgspec.defstruct("Box", [("it", expected)], array_like=True)
    boxed: Any = msgspec.convert((value,), box, strict=strict)
    return boxed.it


def _first_problem(name: str, fields: dict[str, Any], unknown: list[str]) -> Problem | None:
    for key, spec in FIELDS[name].items():
        if key not in fields:
            if spec.required:
                typos = difflib.get_close_matches(key, unknown[: schema.MAX_MAP_LENGTH], n=1)
                hint = f" (is {quote(typos[0])} meant to be it?)" if typos else ""
                missing = f"{key} is missing; every {name} event needs it"
                return Problem(missing, missing + hint)
            continue
        try:
            _convert(fields[key], spec.type, strict=True)
        except msgspec.ValidationError:
            remedy = spec.remedy or nearest(fields[key], spec.choices)
            return Problem.of_value(key, fields[key], remedy)
    return None
