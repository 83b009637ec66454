"""CSV and TSV: finding the header and the delimiter, and cutting lines into columns."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from statistics import multimode
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from stopline.analysis.errors import UserError
from stopline.analysis.plan.model import Plan
from stopline.analysis.text import count, quote
from stopline.collector.events.lines import MAX_LINE_BYTES
from stopline.collector.files.columns import Fields
from stopline.collector.files.source import Source
from stopline.collector.files.table import Batch, Row, Table

MAX_HEADER_LINE = 50
MAX_ROW_LINES = 1_000
BLOCK_CHARACTERS = 4 << 20

_DELIMITERS = ",\t;|"
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 4 << 20  # not a number of lines, since one answer may have hundreds
_MOST_NAMES_TRIED = 5_000
_UNCLOSED = 'a quote opens and does not close; close it, and write a quote inside a cell as ""'
_TOO_LONG = f"the line is over {MAX_LINE_BYTES:,} characters; export only the columns in use"

csv.field_size_limit(max(csv.field_size_limit(), 5 * MAX_LINE_BYTES))


class Layout(NamedTuple):
    """How to know the header, and a row, of one kind of table."""

    needed: Sequence[str]
    fields_in: Callable[[Sequence[str]], Collection[str]]
    """The fields that these cells would name, were they the header."""
    marks_a_row: Callable[[str], bool]
    """Whether only a row has such a cell. It is given in lower case."""

    @classmethod
    def of_requests(cls, plan: Plan) -> "Layout":
        fields, arms = Fields(plan), {arm.casefold() for arm in plan.arms}
        return cls(fields.needed, fields.found_in, arms.__contains__)


class NoHeaderError(UserError):
    pass


class DelimitedTable(Table):
    def __init__(self, source: Source, layout: Layout) -> None:
        self.source, self._layout = source, layout
        with self._text() as read:
            top = [read(0) for _ in range(MAX_HEADER_LINE)]
        start, self._delimiter, cells = self._find_header(top)
        self.header, self.header_line = [cell.strip() for cell in cells], start + 1
        while not self.header[-1]:
            self.header.pop()
        self.decimal_habit = "unknown" if self._delimiter == ";" else "likely_point"
        self._header_end = _last_line(start + 1, cells)
        self._check_preamble(top[:start])
        self._most_cells = self._usual_width(len(cells))

    def batches(self, columns: Collection[int]) -> Iterator[Batch]:
        number = self._header_end
        with self._text(number) as read:
            while block := read(BLOCK_CHARACTERS):
                if batch := self._regular(number, block):
                    number += len(batch.numbers)
                else:
                    rows = list(self._rows(number, block, read))
                    batch, number = self._batch_of(rows), _last_line(*rows[-1][:2])
                yield batch

    def _regular(self, number: int, block: str) -> Batch | None:
        """Arrow's reading, if each line is a row of the usual width and no quote is in doubt."""
        names, width = list(map(str, range(self._most_cells))), len(self.header)
        # A quote that the last line leaves open swallows this row, and so shows.
        data = f"{block}{self._delimiter.join(names)}\n".encode()
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        as_text = dict.fromkeys(names, pa.string())
        try:
            table = read_csv(
                pa.BufferReader(data),
                ReadOptions(use_threads=False, block_size=len(data), column_names=names),
                ParseOptions(delimiter=self._delimiter, ignore_empty_lines=False),
                ConvertOptions(check_utf8=False, column_types=as_text),
            )
        except ValueError:
            return None
        columns = [each.chunk(0)[:-1] for each in table.columns]
        is_regular = (
            len(table) == len(ends)
            and np.diff(ends, prepend=0).max() < MAX_LINE_BYTES
            # Arrow takes a quote after a space for a character of the cell.
            and not ('"' in block and ' "' in block and _has(columns, '^ +"'))
            and not _has(columns[width:], "(?s).")
        )
        return Batch(number + np.arange(1, len(ends)), columns[:width], {}) if is_regular else None

    def _batch_of(self, rows: list[Row]) -> Batch:
        width, misfits = len(self.header), dict[int, Row]()
        for number, cells, problem in rows:
            if problem or not width <= len(cells) <= self._most_cells or _any(cells[width:]):
                misfits[number] = number, cells[:], problem or self._misfit(len(cells))
                cells += [""] * width
        columns = islice(zip(*(row[1] for row in rows), strict=False), width)
        numbers = np.array([row[0] for row in rows])
        return Batch(numbers, [pa.array(each, pa.string()) for each in columns], misfits)

    def _misfit(self, found: int) -> str:
        remedy = "give each column a cell, even an empty one, and close every quote"
        if found > len(self.header):
            remedy = f"put quotes around a cell that holds {quote(self._delimiter)}"
        return f"the row has {count(found, 'cell')} and the header {len(self.header)}; {remedy}"

    @contextmanager
    def _text(self, skipped_lines: int = 0) -> Iterator[Callable[[int], str]]:
        try:
            with self.source.text("utf-8") as read:
                for _ in range(skipped_lines):
                    read(0)
                yield read
        except UnicodeDecodeError as error:
            with self.source.open() as stream:
                lines = enumerate(io.TextIOWrapper(stream, "utf-8", "surrogateescape"), 1)
                number = next(n for n, line in lines if re.search("[\udc80-\udcff]", line))
            remedy = 'save the file as UTF-8 (in Excel, "CSV UTF-8")'
            problem = f"byte 0x{error.object[error.start]:02X} is not UTF-8; {remedy}"
            raise self.source.refusal(problem, number) from None

    def _find_header(self, top: list[str]) -> tuple[int, str, list[str]]:
        """The line, and the delimiter, that name the most fields."""
        declared = re.fullmatch(r'"?sep=([^"\n ])"?\W*', top[0], re.I)
        best, most = None, 0
        for start in range(len(top)):
            for delimiter in declared[1] if declared else _DELIMITERS:
                cells = next(_reader(iter(top[start : start + 4]), delimiter), [])
                named = len(self._layout.fields_in(cells[:_MOST_NAMES_TRIED]))
                if named > most:
                    best, most = (start, delimiter, cells), named
        if best is None:
            first = next((line for line in top if line.strip()), "").strip()
            raise NoHeaderError(
                f"{self.source.name}:1: no header names the columns "
                f"{' and '.join(self._layout.needed)}; the file starts {quote(first)}; "
                f"put a header in the first {MAX_HEADER_LINE} lines, with commas, semicolons or "
                'tabs between names, or map yours under the plan\'s [columns], as arm = "<column>"'
            )
        return best

    def _check_preamble(self, lines: list[str]) -> None:
        for number, line in enumerate(lines, 1):
            if self._looks_like_row(line) and not line.startswith("#"):
                said = f"{quote(line.strip())} looks like a row, but the header is on line"
                remedy = "move the header above every row"
                raise self.source.refusal(f"{said} {self.header_line}; {remedy}", number)
        if titles := sum(bool(re.search(r"\w", line)) and "sep=" not in line for line in lines):
            self.source.notes.append(f"skipped {count(titles, 'line')} above the header")

    def _looks_like_row(self, line: str) -> bool:
        cells = self._split_blindly(line)
        return len(cells) >= len(self.header) and any(
            self._layout.marks_a_row(cell.strip().casefold()) for cell in cells
        )

    def _split_blindly(self, line: str) -> list[str]:
        return line.rstrip("\n").replace('"', "").split(self._delimiter)

    def _usual_width(self, header_cells: int) -> int:
        """More cells than the header has are a trailing delimiter only if rows usually have it.

        In a lone row, an extra empty cell means that an unquoted delimiter shifted the others.
        """
        with self._text(self._header_end) as read:
            rows = self._rows(self._header_end, read(_SAMPLE_CHARACTERS), read)
            first = islice(rows, _SAMPLE_ROWS)
            sample = [row for row in first if _any(row[1]) and row[2] != _TOO_LONG]
        usual = min(multimode(len(row[1]) for row in sample), default=0)
        if usual <= header_cells:
            return header_cells
        for number, cells, problem in sample:
            if len(cells) == usual and not problem and _any(cells[header_cells:]):
                remedy = "or give every column a name; most rows are like this"
                raise self.source.refusal(f"{self._misfit(usual)}, {remedy}", number)
        self.source.notes.append(
            "most rows have more cells than the header, and the last are empty, so they were "
            f"dropped; if a cell holds {quote(self._delimiter)}, put quotes around it"
        )
        return usual

    def _rows(self, number: int, block: str, read: Callable[[int], str]) -> Iterator[Row]:
        """Those that follow line `number`. A quoted cell may go on beyond the block."""
        lines, start = list(io.StringIO(block)), 0
        while start < len(lines):
            line, cells = lines[start][: MAX_LINE_BYTES + 1], None
            problem = None if line.endswith("\n") else _TOO_LONG
            if '"' in line and not problem and not (cells := self._quoted(lines, start, read)):
                problem = _UNCLOSED
            yield number + start + 1, cells or self._split_blindly(line), problem
            start = _last_line(start + 1, cells or ())

    def _quoted(self, lines: list[str], start: int, read: Callable[[int], str]) -> list[str] | None:
        """The cells of a row with quotes, unless one is left open. It may add to `lines`."""

        def further() -> Iterator[str]:
            size = 0
            for index in range(start, start + MAX_ROW_LINES):
                if index == len(lines) and (line := read(0)):
                    lines.append(line)
                if index == len(lines) or (size := size + len(lines[index])) > MAX_LINE_BYTES + 1:
                    break
                yield lines[index]
            raise csv.Error

        with suppress(csv.Error):
            cells = next(_reader(further(), self._delimiter))
            if "\n" not in "".join(cells):
                return cells
            # A stray quote runs on to the next one, and would swallow the rows in between.
            next(_reader(further(), self._delimiter, strict=True))
            inside = (part for cell in cells for part in cell.split("\n")[1:])
            if len(cells) >= len(self.header) and not any(map(self._looks_like_row, inside)):
                return cells
        return None


def _last_line(first: int, cells: Sequence[str]) -> int:
    return first + "".join(cells).count("\n")


def _reader(lines: Iterator[str], delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _has(columns: list[pa.Array], pattern: str) -> bool:
    return any(pc.match_substring_regex(each, pattern).true_count for each in columns)


def _any(cells: list[str]) -> bool:
    return bool("".join(cells).strip())
