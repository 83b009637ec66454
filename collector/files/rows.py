"""From a table's columns to requests. Only a row that is not plainly one is looked at by itself."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.plan.model import Plan
from stopline.analysis.text import count, printable, quote
from stopline.collector.events.lines import Line
from stopline.collector.events.schema import EVENT_TYPES, NO_TIME
from stopline.collector.events.table_rows import TableRows
from stopline.collector.files import statuses
from stopline.collector.files.cells import KINDS, Violation, every_reading
from stopline.collector.files.columns import Fields, folded
from stopline.collector.files.convert import BadCell, BadColumn, Reader, matching
from stopline.collector.files.readers import MAY_LEAK, place_of, reader_of
from stopline.collector.files.repeats import Repeats
from stopline.collector.files.table import Batch, Row, Table

Event = dict[str, Any]
Faults = list[tuple[str, BadCell]]
"""Of one row, each with its field."""

_encode = msgspec.json.Encoder().encode
_SECOND_HEADER = (
    "this is a second header, with other columns than the first; "
    "put each table in a file of its own"
)
_TYPE_COLUMNS = ("type", "event", "eventtype")
_OF_A_VIOLATION = ("time", "request_id", "user", "org", "arms")
_TOTALS = ("total", "totals", "subtotal", "grand total")
_SUMMARY = re.compile(r"(.* )?(sub)?totals?:?|(sum|average|mean|count):?", re.I)
_REMARK = re.compile(r"#.*|\(\d+ rows?\)|[-+=| ]+|\x1a")
_STARTS_A_REQUEST = r"[\w.:-]*\d[\w.:+-]*"  # and no total or remark


class _EventType(Reader):
    def __call__(self, cell: str) -> None:
        if cell.strip().lower() in EVENT_TYPES.keys() - {"request"}:
            raise BadColumn(
                "a table holds one request a row, so save an export of events as JSON Lines, or "
                "rename this column if it means something else"
            )


class RowReader:
    def __init__(self, table: Table, plan: Plan) -> None:
        self._table, self._plan, self._source, fields = table, plan, table.source, Fields(plan)
        self._fields = columns = fields.columns(table)
        types = [n for n in table.other_columns(columns.values()) if folded(n) in _TYPE_COLUMNS]
        self._columns = {name: table.header.index(name) for name in types} | columns
        self._readers: dict[str, Reader] = dict.fromkeys(types, _EventType())
        self._readers |= {field: reader_of(field, fields, table, columns) for field in columns}
        self._names = [folded(column) for column in table.header]
        self._skipped = self._first_skipped = self._unstamped = 0
        self._seen_violation, self._repeats = False, Repeats()

    def batches(self) -> Iterator[TableRows]:
        for batch in self._table.batches(self._columns.values()):
            requests, faults = self._requests(batch)
            is_kept, lines = np.ones(len(batch.numbers), bool), list[Line]()
            odd = self._odd_rows(batch, requests, list(faults))
            for row, cells, event in zip(
                odd.tolist(), batch.take(odd).rows(), requests.take(odd).events(), strict=True
            ):
                is_kept[row] = self._examine(cells, event, faults[row], lines)
            if not is_kept.all():
                requests = requests.take(np.flatnonzero(is_kept))
            if "request_id" in self._fields:
                self._repeats.add(requests)
            if not self._plan.trial:
                self._unstamped += requests.columns["arms", self._plan.id].null_count
            if lines or is_kept.any():
                yield replace(requests, others=lines)
        self._source.notes += self._closing_notes()

    def _requests(self, batch: Batch) -> tuple[TableRows, dict[int, Faults]]:
        """As much as can be read, and the faults of each row that has one or has a violation."""
        size, values, faults = len(batch.numbers), {}, defaultdict[int, Faults](list)
        for field, index in self._columns.items():
            values[field], by_row = self._readers[field].convert(batch.columns[index])
            for row, bad in by_row.items():
                faults[row].append((field, bad))
        values = {field: values[field] for field in self._fields}
        for row, (field, remedy) in statuses.settle(values, size).items():
            faults[row].append((field, BadCell(remedy)))
        for row in np.flatnonzero(values.pop("violation", pa.nulls(0)).is_valid()).tolist():
            faults.setdefault(row, [])
        if (ids := values.get("request_id", pa.nulls(size, pa.string()))).null_count:
            lines = pa.array(batch.numbers).cast(pa.string())
            ids = ids.fill_null(pc.binary_join_element_wise(self._made_id(""), lines, ""))
        values = {"user": ids, "time": pa.repeat(NO_TIME, size), **values, "request_id": ids}
        columns = {place_of(field, self._plan.id): each for field, each in values.items()}
        return TableRows(batch.numbers, columns), faults

    def _made_id(self, line: object) -> str:
        return f"{printable(self._source.path.name)[:200]}@{self._source.sha256[:8]}:{line}"

    def _odd_rows(self, batch: Batch, requests: TableRows, known: list[int]) -> NDArray[np.intp]:
        is_odd, first = np.isin(batch.numbers, list(batch.misfits)), batch.columns[0]
        is_odd[known] = True
        arms = requests.columns.get(("arms", self._plan.id), pa.nulls(len(first)))
        # In a trial's table no arm gives a header away, and a name with a digit looks like an id.
        if arms.null_count:
            names = pa.array([name.strip().lower() for name in self._table.header if name])
            for index in {0, *self._columns.values()}:
                if (column := batch.columns[index]).type == pa.string():
                    cells = pc.ascii_lower(pc.ascii_trim_whitespace(column))
                    is_odd |= np.asarray(pc.is_in(cells, names))
        if (has_no_id := matching(first, _STARTS_A_REQUEST).is_null()).true_count:
            is_total = matching(first, f"(?i: *({'|'.join(_TOTALS)}))").is_valid()
            is_odd |= np.asarray(pc.and_(has_no_id, pc.or_(arms.is_null(), is_total)))
        return np.flatnonzero(is_odd)

    def _examine(self, row: Row, event: Event, faults: Faults, lines: list[Line]) -> bool:
        """Whether it is a sound request. Its refusal and its violation go to `lines`."""
        number, cells, misfit = row
        fatal = [fault for fault in faults if isinstance(fault[1], BadColumn)]
        if fatal and not misfit:
            raise self._source.refusal(self._message(*fatal[0], cells), number)
        if fatal:  # cells that may have shifted say nothing about the whole file
            event = {"type": "request", "request_id": self._made_id(number)}
        if misfit:
            self._add_spilled(cells, event)
        error = misfit or (self._message(*faults[0], cells) if faults else None)
        if not error and (first := cells[0].lstrip(" ")).lower() in _TOTALS:
            error = f"the row starts with {quote(first)}; remove rows of totals"
        if (error or "arms" not in event) and self._is_no_request(number, cells, event):
            return False
        if error:
            lines.append(Line(number, _encode(event), error))
        if kind := self._violation_kind(cells, bool(misfit)):
            self._seen_violation = True
            shared = {key: event[key] for key in _OF_A_VIOLATION if key in event}
            lines.append(Line(number, _encode({"type": "violation", "kind": kind} | shared)))
        return not error

    def _add_spilled(self, cells: list[str], event: Event) -> None:
        """A list with no quotes around it spills over as many cells as are too many."""
        surplus = len(cells) - len(self._table.header)
        for field in MAY_LEAK:
            if (index := self._fields.get(field)) is not None:
                spill = "\n".join(cells[index : index + surplus + 1])
                readable = every_reading(spill) if surplus > 0 else event.get(field) or []
                event[field] = [*readable, None]

    def _message(self, field: str, bad: BadCell, cells: list[str]) -> str:
        column = self._table.header[index := self._columns[field]]
        mapped = "" if folded(column) == folded(field) else f" (column {quote(column)})"
        return bad.message(printable(field) + mapped, cells[index].strip())

    def _again(self, lines: NDArray[np.int64]) -> Iterator[TableRows]:
        for batch in self._table.batches(self._columns.values()):
            if len(rows := np.flatnonzero(np.isin(batch.numbers, lines))):
                yield self._requests(batch.take(rows))[0]

    def _is_no_request(self, number: int, cells: list[str], event: Event) -> bool:
        """Whether the row is empty, the header again, a remark or a total."""
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled or self._is_header(number, cells):
            return True
        is_remark = len(filled) == 1 and _REMARK.fullmatch(filled[0])
        if not (is_remark or self._is_total(filled, cells, event)):
            return False
        self._skipped += 1
        self._first_skipped = self._first_skipped or number
        return True

    def _is_total(self, filled: list[str], cells: list[str], event: Event) -> bool:
        """A request with no arm may look like one, so a row that could halt never is."""
        has_arm = event.get("arms", {}).get(self._plan.id) in self._plan.arms
        if has_arm or event.keys() & {"context", "cited", "expected_status"}:
            return False
        kind = self._violation_kind(cells, True)
        counts_earlier_ones = kind == "unknown" and self._seen_violation
        return bool(_SUMMARY.fullmatch(filled[0])) and (kind is None or counts_earlier_ones)

    def _is_header(self, number: int, cells: list[str]) -> bool:
        header = self._names
        pairs = [*zip_longest((folded(cell).strip('"') for cell in cells), header, fillvalue="")]
        if all(cell == name for cell, name in pairs):
            return True
        shared = {cell for cell, _ in pairs if cell}.intersection(header)
        # A value may be the name of some ignored column, as the status "error" often is.
        telling = {header[index] for index in self._fields.values()}
        telling.update(name for cell, name in pairs if cell == name)
        names_the_arm = "arm" in self._fields and header[self._fields["arm"]] in shared
        if len(shared if names_the_arm else shared & telling) > 1:
            raise self._source.refusal(_SECOND_HEADER, number)
        return False

    def _violation_kind(self, cells: list[str], shifted: bool) -> str | None:
        if (index := self._fields.get("violation")) is None:
            return None
        # In a shifted row, the cell is in its place counted from one end or from the other.
        from_end = index + max(len(cells) - len(self._table.header), 0) * shifted
        named = (KINDS.get(folded(cell)) for cell in cells if shifted)
        placed = (Violation()(cells[place]) for place in (index, from_end) if place < len(cells))
        return next(filter(None, (*named, *placed)), None)

    def _closing_notes(self) -> Iterator[str]:
        yield from self._table.note_on_others(self._fields.values())
        if self._skipped:
            rows = count(self._skipped, "row")
            yield f"skipped {rows} of totals or remarks, from line {self._first_skipped}"
        yield from self._repeats.notes(self._again)
        if self._unstamped:
            yield f"{count(self._unstamped, 'row')} with no arm fed only the critical rules"
        stages = [printable(field) for field in self._fields if field.startswith("latency.")]
        if stages and "latency.total" not in stages:
            yield f"latency.total is the sum of {', '.join(stages)}"
        for field, reader in self._readers.items():
            yield from reader.notes(field)
