"""Tells an evaluation's format from its content, and reads it."""

import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import TextIOWrapper
from itertools import chain
from typing import Any

from stopline.analysis.errors import UserError
from stopline.analysis.gate.directions import way_of
from stopline.analysis.gate.evaluation import Evaluation
from stopline.analysis.gate.model import Place
from stopline.collector.events.lines import MAX_LINE_BYTES
from stopline.collector.events.schema import EVENT_TYPES, PERMISSIONS
from stopline.collector.files.csv_table import DelimitedTable, Layout, NoHeaderError
from stopline.collector.files.parquet_table import ParquetTable
from stopline.collector.files.source import Source
from stopline.collector.files.table import Table
from stopline.collector.gate.bedrock import is_bedrock, read_bedrock
from stopline.collector.gate.case_file import MOST_CASES
from stopline.collector.gate.fields import QUESTIONS, Reading, with_decimal_points
from stopline.collector.gate.promptfoo import is_promptfoo, read_promptfoo
from stopline.collector.gate.score_table import IDS, NO_KEY, folded, read_table

Record = dict[str, Any]

_HEAD_BYTES = 65_536
_EVENT_TYPE = re.compile(rf'"type"\s*:\s*"({"|".join(EVENT_TYPES)})"')
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_WRAPPERS = ("results", "data", "rows", "cases", "samples")
_SCORE_GROUPS = ("scores", "metrics")
_EMPTY = "it holds no results; check the export that made it"


def holds_events(source: Source) -> bool:
    """By any line near the top, since a run whose first line is damaged can still halt."""
    head = _head(source, 2 * MAX_LINE_BYTES).decode(errors="replace")
    types = set(_EVENT_TYPE.findall(head))
    is_event = types & {"request", *PERMISSIONS} or (types and '"request_id"' in head)
    if not is_event or head.startswith("PAR1"):
        return False
    with suppress(UserError, StopIteration):
        _, first = next(_records(source, Reading(source.name)))
        # A table may have a column `type` of its own.
        is_row = "request_id" not in first and bool(_keys_in(first) & {*QUESTIONS})
        return not (is_row or is_bedrock(first) or is_promptfoo(first))
    return True


def read_evaluation(source: Source, reading: Reading) -> Evaluation:
    """Raises UserError with the place and the remedy, and never with a question or an answer."""
    found = _read(source, reading)
    if len(found.rows) > MOST_CASES:
        raise reading.refusal(None, f"there are over {MOST_CASES:,} cases; split the set")
    return found


def _read(source: Source, reading: Reading) -> Evaluation:
    head = _head(source)
    if head.startswith(b"PAR1"):
        return _read_cells(ParquetTable(source), reading)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise reading.refusal(None, "this is a workbook or a zip archive; save it as CSV UTF-8")
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" in head[:4]:
        raise reading.refusal(None, "this is not UTF-8 text; save it as UTF-8")
    text = head.removeprefix(BOM_UTF8).decode(errors="replace")
    if not text.strip():
        raise reading.refusal(None, _EMPTY)
    if not _JSON.match(text) and not {".json", ".jsonl"} & {*source.path.suffixes}:
        try:
            layout = Layout(("id", "question"), _fields_in, marks_a_row=lambda cell: False)
            return _read_cells(DelimitedTable(source, layout), reading)
        except NoHeaderError:  # which quotes the file's first line
            raise reading.refusal(None, NO_KEY) from None
    records = _records(source, reading)
    if (first := next(records, None)) is None:
        raise reading.refusal(None, _EMPTY)
    if is_bedrock(first[1]):
        return read_bedrock(chain([first], records), reading)
    if is_promptfoo(first[1]):
        return read_promptfoo(chain([first], records), reading)
    places, rows = zip(*((n, _flat(record)) for n, record in chain([first], records)), strict=True)
    names = dict.fromkeys(chain.from_iterable(rows))
    return read_table([(name, [row.get(name) for row in rows]) for name in names], places, reading)


def _head(source: Source, size: int = _HEAD_BYTES) -> bytes:
    with source.open() as stream:
        return stream.read(size)


def _keys_in(names: Iterable[str]) -> set[str]:
    return {folded(name[:100]) for name in names} & {*IDS, *QUESTIONS}


def _scores_in(names: Iterable[str]) -> set[str]:
    return {name for name in names if way_of(f"score.{name[:100]}") != "unknown"}


def _fields_in(cells: Sequence[str]) -> set[str]:
    """Scores count too, or a table inside an answer could outdo the header."""
    keys = _keys_in(cells)
    return keys and keys | _scores_in(cells)


def _read_cells(table: Table, reading: Reading) -> Evaluation:
    places, rows = [], []
    inner_lines = "".join(table.header).count("\n") * isinstance(table, DelimitedTable)
    for number, cells, problem in table.rows(range(len(table.header))):
        place = Place("row", number - inner_lines)
        if isinstance(table, DelimitedTable):  # which counts lines, and a cell may hold many
            inner_lines += sum(cell.count("\n") for cell in cells)
        if any(map(str.strip, cells)):
            if problem:
                raise reading.refusal(place, problem)
            places.append(place)
            rows.append(cells)
    if not rows:
        raise reading.refusal(None, _EMPTY)
    if table.decimal_habit == "unknown":
        rows = with_decimal_points(rows)
    columns = list(zip(table.header, zip(*rows, strict=False), strict=False))
    return read_table(columns, places, reading)


def _records(source: Source, reading: Reading) -> Iterator[tuple[Place, Record]]:
    for place, record in _values(source, reading):
        if not isinstance(record, dict):
            raise reading.refusal(place, "this is not a JSON object; write one for each case")
        yield place, record


def _values(source: Source, reading: Reading) -> Iterator[tuple[Place, object]]:
    """Each line of JSON Lines, or each result in one document."""
    with source.open() as stream:
        text = TextIOWrapper(stream, encoding="utf-8-sig")
        try:
            # Files joined with `cat` have a byte order mark at each joint.
            lines = ((n, s.lstrip("\ufeff")) for n, s in enumerate(text, 1) if not s.isspace())
            number, line = next(lines)
            first = None
            with suppress(ValueError, RecursionError):
                first = json.loads(line)
            if first is None:
                yield from _numbered(_parsed(line + text.read(), number, reading))
            elif (second := next(lines, None)) is None:
                yield from _numbered(first)
            else:
                yield Place("line", number), first
                for number, line in chain([second], lines):
                    yield Place("line", number), _parsed(line, number, reading)
        except UnicodeDecodeError:
            raise reading.refusal(None, "this is not UTF-8 text; save it as UTF-8") from None


def _numbered(document: object) -> Iterator[tuple[Place, object]]:
    return ((Place("result", n), result) for n, result in enumerate(_results(document), 1))


def _parsed(text: str, line: int, reading: Reading) -> object:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        line, cause = (
            line + error.lineno - 1,
            f"{error.msg.removesuffix(' at')} at column {error.colno}",
        )
    except (ValueError, RecursionError):
        cause = "it is nested too deeply, or a number is too long"
    raise reading.refusal(
        Place("line", line), f"not valid JSON ({cause}); if it was cut short, save it again"
    )


def _results(document: Any) -> Iterable[object]:
    """The rows of a document as promptfoo wraps them, and in each of pandas' orientations."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if isinstance(names := document.get("columns"), list) and _all(document.get("data"), list):
        return (dict(zip(map(str, names), row, strict=False)) for row in document["data"])
    is_row = any(isinstance(document.get(key), str | int) for key in (*IDS, *QUESTIONS))
    for key in () if is_row else _WRAPPERS:
        if isinstance(document.get(key), list | dict):
            return _results(document[key])
    parts = list(document.values())
    if _all(parts, list) and not is_bedrock(document) and len(set(map(len, parts))) == 1:
        return (dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True))
    if not _all(parts, dict) or is_bedrock(document):
        return [document]
    rows = dict.fromkeys(chain.from_iterable(parts))
    by_column = ({name: column.get(row) for name, column in document.items()} for row in rows)
    if _keys_in(document):
        return by_column
    if all(map(_keys_in, parts)):
        return parts
    # What is left to tell a case by is the frame's index, unless that only numbers the rows.
    # The columns are the axis on which the larger share of names are those of scores.
    if len(_scores_in(document)) * len(rows) <= len(_scores_in(rows)) * len(document):
        return [{"id": key, **part} for key, part in document.items()]
    if list(rows) == list(map(str, range(len(rows)))):
        return by_column
    return [{"id": key, **row} for key, row in zip(rows, by_column, strict=True)]


def _all(values: object, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)


def _flat(record: Record) -> Record:
    for group in _SCORE_GROUPS:
        if isinstance(record.get(group), dict):
            record |= {f"{group}.{name}": value for name, value in record.pop(group).items()}
    return record
