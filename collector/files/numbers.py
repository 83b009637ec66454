"""Numbers as people write them: 1,234.5 and 1.234,5, 12%, $0.02, yes and no."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import median
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from stopline.collector.events.grades import GRADES
from stopline.collector.events.schema import MAX_AMOUNT
from stopline.collector.files.cells import MISSING, NO, YES
from stopline.collector.files.convert import matching, where
from stopline.collector.files.table import BadCell, BadColumn, Table

Kind = Literal["flag", "share", "score", "cost", "count", "latency"]

_RANGES: dict[Kind, tuple[float, float, str]] = {
    "flag": (0, 1, "use 1 or 0, true or false, yes or no"),
    "share": (0, 1, "use 1 or 0, true or false, yes or no, or a share from 0 to 1"),
    "score": (-MAX_AMOUNT, MAX_AMOUNT, "use a number of at most 1e12, or true or false"),
    "cost": (0, MAX_AMOUNT, "use a number from 0 to 1e12"),
    "count": (0, MAX_AMOUNT, "use a number from 0 to 1e12"),
    "latency": (0, MAX_AMOUNT, "use a number of milliseconds from 0 to 1e12"),
}
_IN_WORDS = ("flag", "share", "score")
_WORDS = {"0": 0.0, "1": 1.0} | dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
_PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SYMBOLS = re.compile(r"^([+-]?)[$€£¥₩]\s*|\s*([$€£¥₩%]|ms)$")
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}\s'’]\d{{3}})+)([{mark}]\d+)?(?<=\d)(e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_LONGEST_NUMBER = 400
_ROWS_SAMPLED = 1_000


@dataclass
class NumberColumn:
    kind: Kind
    table: Table
    index: int
    others: Collection[int]
    """The table's number columns, which may show what 1,234 means in this one."""
    graded: bool = False
    unit: int = 1
    """Of a latency, in milliseconds."""

    def __post_init__(self) -> None:
        self._low, self._high, self._remedy = _RANGES[self.kind]
        self._words = (_WORDS | GRADES if self.graded else _WORDS) if self.kind in _IN_WORDS else {}

    def __call__(self, cell: str) -> float | None:
        cell = cell.strip().lower()
        if cell in self._words:
            return self._words[cell]
        if cell in MISSING:
            return None
        if len(cell) > _LONGEST_NUMBER:
            raise BadCell(self._remedy)
        is_plain = _PLAIN.fullmatch(cell) and not _EITHER_WAY.fullmatch(cell)
        value = float(cell) if is_plain else self._formatted(cell)
        if not self._low <= value <= self._high or (self.kind == "flag" and 0 < value < 1):
            raise BadCell(self._remedy)
        return value if self.unit == 1 or cell.endswith("ms") else round(value * self.unit, 6)

    def plain(self, column: pa.Array) -> pa.Array:
        if not pa.types.is_floating(column.type):
            column = self._with_points(column)
        values = column.cast(pa.float64())
        is_high_enough = pc.greater_equal(values, self._low)
        values = where(pc.and_(is_high_enough, pc.less_equal(values, self._high)), values)
        return values if self.unit == 1 else pc.round(pc.multiply(values, self.unit), 6)

    def typical(self) -> float | None:
        """The median of the first values that are above 0, and that give no unit themselves."""
        values = []
        for cell in islice(self.table.cells(self.index), _ROWS_SAMPLED):
            with suppress(BadCell):
                values.append(None if "ms" in cell.lower() else self(cell))
        return median(above) if (above := list(filter(None, values))) else None

    def _with_points(self, column: pa.Array) -> pa.Array:
        """Digits with at most a decimal mark. Before three places, the file must show it to be."""
        numbers = r"-?\d{1,15}([.,](\d\d?|\d{4,20}))?|-?(0|\d{4,15})[.,]\d{3}"
        found = matching(column, numbers)
        for mark in ".," if found.null_count else "":
            either_way = matching(column, rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
            with suppress(BadColumn):
                if either_way.null_count < len(column) and self._decimal_mark(mark) == mark:
                    found = found.fill_null(either_way)
        return pc.replace_substring(found, ",", ".")

    def _formatted(self, cell: str) -> float:
        digits, percent = _digits(cell), cell.endswith("%")
        marks = _possible_marks(digits)
        if not marks or (percent and not self._words):
            raise BadCell(self._remedy)
        mark = marks[0]
        if _EITHER_WAY.fullmatch(digits):
            mark = self._decimal_mark(digits[-4])
        plain = re.sub(rf"[^\de+\-{mark}]", "", digits).replace(",", ".")
        return float(plain) / (100 if percent else 1)

    def _decimal_mark(self, written: str) -> str:
        if self._high == 1:  # no share is in the thousands, whatever its column looks like
            return written
        if self.kind == "count":  # which has no decimals
            return "," if written == "." else "."
        habit = self.table.decimal_habit
        if written == "." and habit == "point":
            return "."
        shown, has_hundreds = self._evidence
        if shown:
            return shown
        # Beside 950, 1.234 may well be a thousand and more.
        if written == "." and habit == "likely_point" and not has_hundreds:
            return "."
        raise BadColumn(
            f'nothing in the file shows whether "{written}" marks thousands or decimals; save '
            "numbers with no thousands separator, and decimals with other than three places"
        )

    @cached_property
    def _evidence(self) -> tuple[str | None, bool]:
        """The decimal mark that this column shows, or else the others; and if it holds hundreds."""
        elsewhere: set[str] = set()
        has_hundreds = False
        for _, cells, problem in self.table.rows(self.others):
            for index in () if problem else self.others:
                digits = _digits(cells[index][:_LONGEST_NUMBER].strip().lower())
                if digits.isdigit():
                    has_hundreds |= index == self.index and len(digits) == 3
                elif len(marks := _possible_marks(digits)) == 1:
                    if index == self.index:
                        return marks[0], has_hundreds
                    elsewhere.add(marks[0])
        return elsewhere.pop() if len(elsewhere) == 1 else None, has_hundreds


def _digits(cell: str) -> str:
    return _SYMBOLS.sub(r"\1", cell.replace("−", "-"))


def _possible_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in _BY_DECIMAL_MARK.items() if pattern.fullmatch(digits)]
