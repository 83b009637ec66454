"""From a table's columns to requests. Only a row that is not plainly one is looked at by itself."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stopline.analysis.errors import UserError
from stopline.analysis.plan.model import Plan
from stopline.analysis.text import count, printable, quote
from stopline.collector.events.lines import Line
from stopline.collector.events.schema import EVENT_TYPES, NO_TIME
from stopline.collector.events.table_rows import TableRows
from stopline.collector.files import cells as read
from stopline.collector.files import statuses
from stopline.collector.files.columns import IN_ONE_CELL, Fields, folded
from stopline.collector.files.convert import Reader, convert, matching
from stopline.collector.files.readers import MAY_LEAK, place_of, reader_of
from stopline.collector.files.repeats import Repeats
from stopline.collector.files.source import Source
from stopline.collector.files.table import BadCell, BadColumn, Batch, Row, Table

Event = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_TOTALS = ("total", "totals", "subtotal", "grand total")
_SUMMARY = re.compile(r"(.* )?(sub)?totals?:?|(sum|average|mean|count):?", re.I)
_REMARK = re.compile(r"#.*|\(\d+ rows?\)|[-+=| ]+|\x1a")
_STARTS_A_REQUEST = r"[\w.:-]*\d[\w.:+-]*"  # and no total or remark


class _Problem(NamedTuple):
    field: str
    column: int
    bad: BadCell


class RowReader:
    def __init__(self, source: Source, table: Table, plan: Plan, notes: list[str]) -> None:
        self._source, self._table, self._plan, self._notes = source, table, plan, notes
        fields = Fields(plan)
        self._columns = columns = fields.columns(table.header, table.header_place)
        self._readers = {field: reader_of(field, fields, table, columns) for field in columns}
        self._type_columns = [
            index
            for index, name in enumerate(table.header)
            if folded(name) in ("type", "event", "eventtype") and index not in columns.values()
        ]
        self._used = {*columns.values(), *self._type_columns}
        self._skipped = self._first_skipped = self._unstamped = 0
        self._seen_violation = False
        self._repeats = Repeats()

    def batches(self) -> Iterator[TableRows]:
        for batch in self._table.batches(self._used):
            requests, problems, violations = self._requests(batch)
            is_kept, lines = np.ones(len(batch.numbers), bool), list[Line]()
            odd = self._odd_rows(batch, requests, [*problems, *violations])
            for row, cells, event in zip(
                odd.tolist(), batch.take(odd).rows(), requests.take(odd).events(), strict=True
            ):
                is_kept[row] = self._examine(cells, event, problems.get(row), lines)
            if not is_kept.all():
                requests = requests.take(np.flatnonzero(is_kept))
            if "request_id" in self._columns:
                self._repeats.add(requests)
            if not self._plan.trial:
                self._unstamped += requests.columns["arms", self._plan.id].null_count
            if lines or is_kept.any():
                yield replace(requests, others=lines)
        self._notes += self._closing_notes()

    def _requests(self, batch: Batch) -> tuple[TableRows, dict[int, _Problem], list[int]]:
        """As much as can be read; each row's first problem; and the rows with a violation."""
        size, values, found = len(batch.numbers), {}, list[tuple[int, _Problem]]()
        for index in self._type_columns:
            name, by_row = self._table.header[index], convert(batch.columns[index], _TYPE)[1]
            found += ((row, _Problem(name, index, bad)) for row, bad in by_row.items())
        for field, index in self._columns.items():
            values[field], by_row = convert(batch.columns[index], self._readers[field])
            found += ((row, _Problem(field, index, bad)) for row, bad in by_row.items())
        for row, (field, remedy) in statuses.settle(values, size).items():
            found.append((row, _Problem(field, self._columns[field], BadCell(remedy))))
        found.sort(key=lambda each: not isinstance(each[1].bad, BadColumn))
        if (ids := values.get("request_id", pa.nulls(size, pa.string()))).null_count:
            lines = pa.array(batch.numbers).cast(pa.string())
            ids = ids.fill_null(pc.binary_join_element_wise(self._made_id(""), lines, ""))
        values = {"user": ids, "time": pa.repeat(NO_TIME, size), **values, "request_id": ids}
        kinds = values.pop("violation", pa.nulls(0))
        columns = {place_of(field, self._plan.id): each for field, each in values.items()}
        violations = np.flatnonzero(kinds.is_valid()).tolist()
        return TableRows(batch.numbers, columns), dict(reversed(found)), violations

    def _made_id(self, line: object) -> str:
        return f"{printable(self._source.path.name)[:200]}@{self._source.sha256[:8]}:{line}"

    def _odd_rows(self, batch: Batch, requests: TableRows, known: list[int]) -> NDArray[np.intp]:
        is_odd, first = np.isin(batch.numbers, list(batch.misfits)), batch.columns[0]
        is_odd[known] = True
        if first.type == pa.string():
            names = pa.array([*_TOTALS, *(name.lower() for name in self._table.header)])
            is_odd |= np.asarray(pc.is_in(pc.ascii_lower(pc.ascii_ltrim(first, " ")), names))
        arms = requests.columns.get(("arms", self._plan.id), pa.nulls(len(first)))
        if arms.null_count:
            is_odd |= np.asarray(
                pc.and_(arms.is_null(), matching(first, _STARTS_A_REQUEST).is_null())
            )
        return np.flatnonzero(is_odd)

    def _examine(self, row: Row, event: Event, problem: _Problem | None, lines: list[Line]) -> bool:
        """Whether it is a sound request. Its refusal and its violation go to `lines`."""
        number, cells, misfit = row
        error = misfit or (self._message(problem, cells) if problem else None)
        if problem and isinstance(problem.bad, BadColumn):
            if not misfit:
                raise UserError(f"{self._source.name}:{number}: {error}")
            # Cells that may have shifted say nothing about the whole file.
            event = {"type": "request", "request_id": self._made_id(number)}
        if misfit:
            self._add_spilled(cells, event)
        is_total = (first := cells[0].lstrip(" ")).lower() in _TOTALS
        if (error or is_total or "arms" not in event) and self._is_no_request(number, cells, event):
            return False
        if is_total and not error:
            error = f"the row starts with {quote(first)}; remove rows of totals"
        if error:
            lines.append(Line(number, _encode(event), error))
        if "violation" in self._columns and (kind := self._violation_kind(cells, bool(misfit))):
            self._seen_violation = True
            lines.append(Line(number, _encode(_violation(kind, event))))
        return not error

    def _add_spilled(self, cells: list[str], event: Event) -> None:
        """A list with no quotes around it spills over as many cells as are too many."""
        surplus = len(cells) - len(self._table.header)
        for field in MAY_LEAK:
            if (index := self._columns.get(field)) is not None:
                spill = "\n".join(cells[index : index + surplus + 1])
                readable = read.every_reading(spill) if surplus > 0 else event.get(field) or []
                event[field] = [*readable, None]

    def _message(self, problem: _Problem, cells: list[str]) -> str:
        field, index, bad = problem
        column, cell = self._table.header[index], cells[index].strip()
        mapped = "" if folded(column) == folded(field) else f" (column {quote(column)})"
        return bad.message(printable(field) + mapped, cell)

    def _again(self, lines: NDArray[np.int64]) -> Iterator[TableRows]:
        for batch in self._table.batches(self._used):
            if len(rows := np.flatnonzero(np.isin(batch.numbers, lines))):
                yield self._requests(batch.take(rows))[0]

    def _is_no_request(self, number: int, cells: list[str], event: Event) -> bool:
        """Whether the row is empty, the header again, a remark or a total."""
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled or self._is_header(number, filled):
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
        kind = self._violation_kind(cells, True) if "violation" in self._columns else None
        counts_earlier_ones = kind == "unknown" and self._seen_violation
        return bool(_SUMMARY.fullmatch(filled[0])) and (kind is None or counts_earlier_ones)

    def _is_header(self, number: int, filled: list[str]) -> bool:
        header = self._table.header
        known = folded(header[self._columns.get("arm", min(self._columns.values()))])
        if not any(folded(cell) == known for cell in filled):
            return False
        found = [name for cell in filled if (name := folded(cell).strip('"'))]
        names = [name for column in header if (name := folded(column))]
        if found != names and len(set(found) & set(names)) > 1:
            raise UserError(
                f"{self._source.name}:{number}: this is a second header, with other columns than "
                "the first; put each table in a file of its own"
            )
        return found == names

    def _violation_kind(self, cells: list[str], shifted: bool) -> str | None:
        index = self._columns["violation"]
        if not shifted:
            return read.violation_kind(cells[index])
        # The cell is in its place counted from one end of the row or from the other.
        surplus = len(cells) - len(self._table.header)
        places = (index, index + surplus) if surplus > 0 else (index,)
        kinds = (
            *map(read.named_kind, cells),
            *(read.violation_kind(cells[place]) for place in places if place < len(cells)),
        )
        return next(filter(None, kinds), None)

    def _closing_notes(self) -> Iterator[str]:
        columns = self._columns
        yield from self._table.note_on_others(columns.values())
        if self._skipped:
            rows = count(self._skipped, "row")
            yield f"skipped {rows} of totals or remarks, from line {self._first_skipped}"
        if repeats := self._repeats.note(self._again):
            yield repeats
        if self._unstamped:
            yield f"{count(self._unstamped, 'row')} with no arm fed only the critical rules"
        readers = {field: reader.cell for field, reader in self._readers.items()}
        strata = readers.get("difficulty")
        if self._plan.strata and isinstance(strata, read.Stratum) and strata.others:
            labels = ", ".join(map(quote, sorted(strata.others)))
            yield f"difficulty labels that the plan lacks count as unlabelled: {labels}"
        if "difficulty" in columns and not self._plan.strata:
            yield "difficulty is not used, because the plan lists no strata"
        stages = [printable(field) for field in columns if field.startswith("latency.")]
        if stages and "latency.total" not in stages:
            yield f"latency.total is the sum of {', '.join(stages)}"
        for field in IN_ONE_CELL:
            if isinstance(ids := readers.get(field), read.IdList):
                for separator in sorted(ids.separators):
                    yield f"{field} was split into ids at each {quote(separator)}"


def _refuse_other_event(cell: str) -> None:
    if cell.strip().lower() in EVENT_TYPES.keys() - {"request"}:
        raise BadColumn(
            "a table holds one request a row, so save an export of events as JSON Lines, or "
            "rename this column if it means something else"
        )


_TYPE = Reader(_refuse_other_event)


def _violation(kind: str, request: Event) -> Event:
    shared = ("time", "request_id", "user", "org", "arms")
    return {"type": "violation", "kind": kind} | {k: request[k] for k in shared if k in request}
