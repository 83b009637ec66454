"""Which column of a table feeds which field of a request, or which metric."""

import re
from collections.abc import Iterator, Sequence

from stopline.analysis.plan import metrics
from stopline.analysis.plan.model import Plan
from stopline.analysis.text import nearest, printable, quote
from stopline.collector.events.schema import FIELDS, MAX_NAME_LENGTH
from stopline.collector.files.table import Table

IN_ONE_CELL = {
    name: field
    for name, field in FIELDS["request"].items()
    if field.shape != "map" and name != "trace_spans"  # which only Stopline sets
}
REQUEST_FIELDS = ("arm", *IN_ONE_CELL)
_KNOWN = (*REQUEST_FIELDS, "violation", *metrics.EXAMPLE_NAMES, "versions.<name>")
_ONLY_IF_NEEDED = re.compile(r"escalated|cancelled|(outcome|tokens)\..*")
"""Columns of these names may mean anything else, so only a plan that uses them reads them."""
_FAMILY = re.compile(r"(latency(?:[\s_]ms)?|score|composite|versions)\s*([\s_.:-])\s*(.+)", re.I)
_UNIT = re.compile(r"[\s_.(\[-]+(?:(ms)|s|secs?|seconds)[)\]]?$", re.I)
_TOKENS = {"input": "prompt", "output": "completion"}
# "us" may be a region, and "min" a minimum.
_IN_OTHER_UNIT = re.compile(r"[\s_.(\[-](us|µs|ns|min|minutes)[)\]]?$", re.I)


def folded(name: str) -> str:
    """A name without the letter case and separators that differ from one export to the next."""
    return re.sub(r"[\s_.\-\ufeff\u200b]+", "", name).casefold()


class Fields:
    """The names that a table's columns may have under one plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        success = plan.success
        named = (
            *(name for name in _KNOWN if "<" not in name and not _ONLY_IF_NEEDED.fullmatch(name)),
            *(metrics.TOKENS if plan.prices else ()),
            *(f"attributes.{name}" for name in (*plan.audience, *plan.segments)),
            *plan.metrics,
            *(*success.any, *success.all, *success.none),
            *(f"composite.{name}" for name in plan.composite),
            *(f"score.{part}" for parts in plan.composite.values() for part in parts),
        )
        self._exact = set(named)
        self._by_folded = {folded(name): name for name in named}
        self._by_folded |= {"latency": "latency.total", folded(f"arms.{plan.id}"): "arm"}
        self._by_folded = dict(_other_spellings(plan, self._exact)) | self._by_folded
        self._mapped = {folded(column): field for field, column in plan.columns.items()}
        needed = {"arm": not plan.trial, plan.unit: plan.unit != "request"}
        self.needed = tuple(field for field, is_needed in needed.items() if is_needed)

    def named(self, column: str) -> str | None:
        """The field that a column of this name feeds with no mapping."""
        name = column.strip()
        if name in self._exact:
            return name
        if len(name) > MAX_NAME_LENGTH:
            return None
        if name.casefold().startswith("latency"):
            name = _UNIT.sub("", name)
        if known := self._by_folded.get(folded(name)):
            return known
        if match := _FAMILY.fullmatch(name):
            family, member = match[1].casefold(), match[3]
            if family.startswith("latency"):
                stage = f"latency.{member.casefold()}"
                return self._by_folded.get(folded(stage), stage)
            # `score_reason` is as likely prose as a score, unless the plan names it.
            if family == "versions" or (family == "score" and match[2] == "."):
                return f"{family}.{member.casefold()}"
        metric = re.sub(r"[\s-]+", "_", re.sub(r"\s*@\s*", "@", name)).casefold()
        is_read = self.plan.define(metric) and not _ONLY_IF_NEEDED.fullmatch(metric)
        return metric if is_read else None

    def milliseconds_in(self, field: str, column: str) -> int | None:
        """The unit of a latency column, if its key under `[columns]` or its own name gives one."""
        for name in (*(key for key in self.plan.columns if self.named(key) == field), column):
            if unit := _UNIT.search(name.strip()):
                return 1 if unit[1] else 1_000
        return 1 if folded(column).startswith("latencyms") else None

    def found_in(self, cells: Sequence[str]) -> set[str]:
        """The fields that these cells would name, were they the header."""
        found = (self._mapped.get(folded(cell)) or self.named(cell) for cell in set(cells))
        return set(filter(None, found))

    def columns(self, table: Table) -> dict[str, int]:
        """Each field's column."""
        chosen = self._mapped_columns(table)
        mapped = dict(chosen)
        for index, column in enumerate(table.header):
            if (field := self.named(column)) is None or field in mapped:
                continue
            # A `time` column that the plan reads as latency is no time of day as well.
            is_latency = field.startswith("latency.")
            if (is_latency or field in ("time", "status")) and index in mapped.values():
                continue
            choose(table, chosen, field, index)
            if is_latency and _IN_OTHER_UNIT.search(column.strip()):
                remedy = "latency is in milliseconds or seconds, so convert and rename the column"
                raise table.refusal(f"a column is {quote(column)}; {remedy}")
        self._check_complete(table, chosen)
        return chosen

    def _mapped_columns(self, table: Table) -> dict[str, int]:
        chosen, header = dict[str, int](), table.header
        for key, column in self.plan.columns.items():
            said = f"the plan's columns.{printable(key[:200])} is {quote(column)}"
            if (field := self.named(key)) is None:
                hint = nearest(key, _KNOWN)
                if self.named(column) and key in header:
                    hint = f"write field = column, as {quote(column)} = {quote(key)}"
                raise table.refusal(f"{said}; there is no field or metric {quote(key)}; {hint}")
            if field in chosen:
                raise table.refusal(f"{said}; an earlier key already maps {field}, so keep one")
            exact = [i for i, name in enumerate(header) if name.strip() == column]
            for index in exact or (i for i, n in enumerate(header) if folded(n) == folded(column)):
                choose(table, chosen, field, index)
            if field not in chosen:
                hint = nearest(column, filter(None, header[:50]))
                raise table.refusal(f"{said}; the file has no such column; {hint}")
        return chosen

    def _check_complete(self, table: Table, chosen: dict[str, int]) -> None:
        unused = table.other_columns(chosen.values())
        for field in (field for field in self.needed if field not in chosen):
            alike = [name for name in unused if field in folded(name)]
            example = quote(alike[0] if len(alike) == 1 else "<column>")
            remedy = f"name it in the plan, under [columns], as {field} = {example}"
            if field != "arm":
                remedy += ', or set unit = "request" if each row is its own unit'
            elif "type" in map(folded, table.header):
                remedy += "; if this is an export of events, save it as JSON Lines instead"
            listed = ", ".join(map(quote, filter(None, table.header[:20])))
            raise table.refusal(f"there is no {field} column among {listed}; {remedy}")
        # Any other misspelt column leaves a figure unknown. This one would hide a halt.
        for name in unused:
            if "violation" not in chosen and "violat" in folded(name):
                raise table.refusal(
                    f"a column is {quote(name)}; if it holds critical failures, put "
                    f"violation = {quote(name)} under the plan's [columns], or else rename it"
                )


def _other_spellings(plan: Plan, fields: set[str]) -> Iterator[tuple[str, str]]:
    for field in sorted(fields):
        family, _, member = field.partition(".")
        if family in ("attributes", "outcome"):
            yield folded(member), field
        elif family == "tokens":
            yield from ((folded(f"{name} tokens"), field) for name in (member, _TOKENS[member]))
    if plan.prices:
        yield "model", "versions.model"


def choose(table: Table, chosen: dict[str, int], field: str, index: int) -> None:
    if (first := chosen.setdefault(field, index)) != index:
        raise table.refusal(
            f"columns {first + 1} and {index + 1}, {quote(table.header[first])} and "
            f"{quote(table.header[index])}, both give {printable(field)}; remove or rename one"
        )
