"""Which reader each field's column gets, and where in a request its values go."""

import math
from collections.abc import Mapping

from stopline.analysis.text import quote
from stopline.collector.events.table_rows import Place
from stopline.collector.files import cells
from stopline.collector.files.columns import IN_ONE_CELL, REQUEST_FIELDS, Fields
from stopline.collector.files.convert import Reader
from stopline.collector.files.numbers import NumberColumn
from stopline.collector.files.table import Table
from stopline.collector.files.times import TimeColumn

MAY_LEAK = ("context", "cited")

_FAR_BELOW = 100


def reader_of(field: str, fields: Fields, table: Table, columns: Mapping[str, int]) -> Reader:
    plan, index, declared = fields.plan, columns[field], IN_ONE_CELL.get(field)
    if _is_number(field):
        number = NumberColumn(field, table, index, [columns[f] for f in columns if _is_number(f)])
        if place_of(field)[0] in ("outcomes", "latency_ms"):
            number.unknown = math.nan  # an empty cell of these must not be worked out
        if field.startswith("latency."):
            number.unit = _latency_unit(field, fields, table, table.header[index], number)
        return number
    if declared and declared.choices:
        return cells.Choice(declared.choices)
    if declared and declared.shape == "list":
        return cells.IdList(may_leak=field in MAY_LEAK)
    return {
        "time": TimeColumn(plan.timezone, table, index),
        "arm": cells.Arm(plan.arms),
        "difficulty": cells.Stratum(plan.stratum_names, table.header[index]),
        "violation": cells.Violation(),
        "request_id": cells.Id(),
        # People are called this, and tools write NaN, NaT and NA.
        "user": cells.Id(True, ("nan", "Nan", "nat", "Nat", "na", "Na")),
        # NA is a region as often as a gap, and may have been denied a document.
        "org": cells.Id(True) if plan.unit == "org" else cells.Id(False, ("NA",)),
    }.get(field, cells.Text())


def place_of(field: str, experiment: str = "") -> Place:
    family, _, member = field.partition(".")
    if field == "arm":
        return "arms", experiment
    if field in (*REQUEST_FIELDS, "violation"):
        return field, ""
    if family in ("latency", "versions", "attributes", "tokens"):
        return "latency_ms" if family == "latency" else family, member
    return "outcomes", field


def _is_number(field: str) -> bool:
    return place_of(field)[0] in ("cost", "tokens", "latency_ms", "outcomes")


def _latency_unit(field: str, fields: Fields, table: Table, column: str, read: NumberColumn) -> int:
    """Seconds that are read as milliseconds would pass any fixed limit."""
    unit = fields.milliseconds_in(field, column)
    limits = [r.over_ms or r.baseline_ms for r in fields.plan.rules if r.name == field]
    limit = min(filter(None, limits), default=0)
    if limit and not unit and (typical := read.typical()) and typical < limit / _FAR_BELOW:
        keys = " or ".join(f"{quote(field + end)} = {quote(column)}" for end in ("_s", "_ms"))
        raise table.refusal(
            f"{quote(column)} is typically {typical:g} beside a limit of {limit:,g} ms, so it may "
            f"be in seconds; give its unit under the plan's [columns], as {keys}"
        )
    return unit or 1
