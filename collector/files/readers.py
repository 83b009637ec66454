"""Which reader each field's column gets, and where in a request its values go."""

import math
from collections.abc import Mapping

import pyarrow as pa

from stopline.analysis.errors import UserError
from stopline.analysis.text import quote
from stopline.collector.events.grades import is_graded
from stopline.collector.events.table_rows import Place
from stopline.collector.files import cells as read
from stopline.collector.files.columns import IN_ONE_CELL, REQUEST_FIELDS, Fields
from stopline.collector.files.convert import Reader
from stopline.collector.files.numbers import Kind, NumberColumn
from stopline.collector.files.table import Table
from stopline.collector.files.times import TimeColumn

MAY_LEAK = ("context", "cited")

_FAR_BELOW = 100
_UNITS = ("_s", "_ms")


def reader_of(field: str, fields: Fields, table: Table, columns: Mapping[str, int]) -> Reader:
    plan, index, declared = fields.plan, columns[field], IN_ONE_CELL.get(field)
    if kind := _number_kind(field):
        numeric = {index for name, index in columns.items() if _number_kind(name)}
        number = NumberColumn(kind, table, index, numeric, is_graded(field))
        if kind == "latency":
            number.unit = _latency_unit(field, fields, number)
        # An empty cell of these says that the value is unknown, and must not be worked out.
        unknown = math.nan if place_of(field, plan.id)[0] in ("outcomes", "latency_ms") else None
        return Reader(number, pa.float64(), None if kind == "flag" else number.plain, unknown)
    if field == "time":
        times = TimeColumn(plan.timezone, table, index)
        return Reader(times, pa.int64(), times.plain)
    if field == "arm":
        return Reader(read.Arm(plan.arms))
    if field == "difficulty":
        return Reader(read.Stratum(plan.stratum_names))
    if declared and declared.choices:
        return Reader(read.Choice(declared.choices))
    if declared and declared.shape == "list":
        ids = read.IdList(may_leak=field in MAY_LEAK)
        return Reader(ids, pa.list_(pa.string()), ids.plain)
    cell = {
        "request_id": read.identifier,
        "user": read.user,
        "org": read.required_identifier if plan.unit == "org" else read.organisation,
        "violation": read.violation_kind,
    }.get(field, read.text)
    return Reader(cell, plain=None if field == "violation" else read.plain_ids)


def place_of(field: str, experiment: str) -> Place:
    family, _, member = field.partition(".")
    if field == "arm":
        return "arms", experiment
    if field in REQUEST_FIELDS:
        return field, ""
    if family in ("latency", "versions", "attributes", "tokens"):
        return "latency_ms" if family == "latency" else family, member
    return "outcomes", field


def _latency_unit(field: str, fields: Fields, reader: NumberColumn) -> int:
    """Seconds that are read as milliseconds would pass any fixed limit."""
    table, column = reader.table, reader.table.header[reader.index]
    unit = fields.milliseconds_in(field, column)
    limits = [r.over_ms or r.baseline_ms for r in fields.plan.rules if r.name == field]
    limit = min(filter(None, limits), default=0)
    if limit and not unit and (typical := reader.typical()) and typical < limit / _FAR_BELOW:
        seconds, milliseconds = (f"{quote(field + end)} = {quote(column)}" for end in _UNITS)
        raise UserError(
            f"{table.header_place}: {quote(column)} is typically {typical:g} beside a "
            f"limit of {limit:,g} ms, so it may be in seconds; give its unit under the plan's "
            f"[columns], as {seconds} or {milliseconds}"
        )
    return unit or 1


def _number_kind(field: str) -> Kind | None:
    family = field.partition(".")[0]
    if field in IN_ONE_CELL and IN_ONE_CELL[field].shape == "number" and field != "time":
        return "cost"
    if field in REQUEST_FIELDS or family in ("violation", "versions", "attributes"):
        return None
    if family == "tokens":
        return "count"
    if family == "latency":
        return "latency"
    if family in ("score", "composite"):
        return "score"
    return "flag" if field in ("failure", "abstained") else "share"
