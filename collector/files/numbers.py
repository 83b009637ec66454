"""Numbers as people write them: 1,234.5 and 1.234,5, 12%, $0.02, yes and no."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc

from stopline.collector.events.grades import GRADES, is_graded
from stopline.collector.events.schema import MAX_AMOUNT
from stopline.collector.files.cells import MISSING, NO, YES
from stopline.collector.files.convert import BadCell, BadColumn, Reader, matching, where
from stopline.collector.files.table import Table

_FLAG = 0, 1, "use 1 or 0, true or false, yes or no"
_SHARE = 0, 1, "use 1 or 0, true or false, yes or no, or a share from 0 to 1"
_SCORE = -MAX_AMOUNT, MAX_AMOUNT, "use a number of at most 1e12, or true or false"
_AMOUNT = 0, MAX_AMOUNT, "use a number from 0 to 1e12"
_LATENCY = 0, MAX_AMOUNT, "use a number of milliseconds from 0 to 1e12"
_RANGES = {
    **{"failure": _FLAG, "abstained": _FLAG, "score": _SCORE, "composite": _SCORE},
    **{"cost": _AMOUNT, "tokens": _AMOUNT, "latency": _LATENCY},
}
_WORDS = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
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


class NumberColumn(Reader):
    type = pa.float64()
    unit = 1
    """Of a latency, in milliseconds."""
    _plain = r"-?\d{1,15}([.,](\d\d?|\d{4,20}))?|-?(0|\d{4,15})[.,]\d{3}"

    def __init__(self, field: str, table: Table, index: int, others: Collection[int]) -> None:
        """`others` are the table's number columns, which may show what 1,234 means in this one."""
        self._table, self._index, self._others = table, index, others
        self._family = field.partition(".")[0]
        self._low, self._high, self._remedy = kind = _RANGES.get(self._family, _SHARE)
        self._is_flag = kind is _FLAG
        words = _WORDS | GRADES if is_graded(field) else _WORDS
        self._words = {} if kind in (_AMOUNT, _LATENCY) else words

    def __call__(self, cell: str) -> float | None:
        cell = cell.strip().lower()
        if cell in self._words or cell in MISSING:
            return self._words.get(cell)
        if len(cell) > _LONGEST_NUMBER:
            raise BadCell(self._remedy)
        is_plain = _PLAIN.fullmatch(cell) and not _EITHER_WAY.fullmatch(cell)
        value = float(cell) if is_plain else self._formatted(cell)
        if not self._low <= value <= self._high or (self._is_flag and 0 < value < 1):
            raise BadCell(self._remedy)
        return value if self.unit == 1 or cell.endswith("ms") else round(value * self.unit, 6)

    def plain(self, column: pa.Array) -> pa.Array:
        if not pa.types.is_floating(column.type):
            column = pc.replace_substring(matching(column, self._plain), ",", ".")
        number = (values := column.cast(pa.float64())).to_numpy(zero_copy_only=False)
        allowed = (number.round() if self._is_flag else number).clip(self._low, self._high)
        values = where(pa.array(number == allowed), values)
        return values if self.unit == 1 else pc.round(pc.multiply(values, self.unit), 6)

    def typical(self) -> float | None:
        """The median of the first values that are above 0, and that give no unit themselves."""
        values = []
        for cell in islice(self._table.cells([self._index]), _ROWS_SAMPLED):
            with suppress(BadCell):
                values.append(None if "ms" in cell.lower() else self(cell))
        return median(above) if (above := list(filter(None, values))) else None

    def _formatted(self, cell: str) -> float:
        digits, percent = _digits(cell), cell.endswith("%")
        marks = _possible_marks(digits)
        if not marks or (percent and not self._words):
            raise BadCell(self._remedy)
        mark = marks[0]
        if _EITHER_WAY.fullmatch(digits) and (mark := self._decimal_mark(digits[-4])) == digits[-4]:
            self._plain = rf"{NumberColumn._plain}|-?\d{{1,3}}[{mark}]\d{{3}}"  # from now on
        plain = re.sub(rf"[^\de+\-{mark}]", "", digits).replace(",", ".")
        return float(plain) / (100 if percent else 1)

    def _decimal_mark(self, written: str) -> str:
        if self._high == 1:  # no share is in the thousands, whatever its column looks like
            return written
        if self._family == "tokens":  # which has no decimals
            return "," if written == "." else "."
        habit = self._table.decimal_habit
        if written == "." and habit == "point":
            return "."
        if len(self._marks_shown) == 1:
            return self._marks_shown[0]
        if written == "." and habit == "likely_point" and not self._has_hundreds:
            return "."
        raise BadColumn(
            f'nothing in the file shows whether "{written}" marks thousands or decimals; save '
            "numbers with no thousands separator, and decimals with other than three places"
        )

    @cached_property
    def _marks_shown(self) -> list[str]:
        """The first decimal mark that this column leaves in no doubt, or else all the others'."""
        own = next(self._marks_in([self._index]), None)
        return [own] if own else list(set(self._marks_in(self._others)))

    def _marks_in(self, columns: Collection[int]) -> Iterator[str]:
        found = map(_possible_marks, map(_digits, self._table.cells(columns)))
        return (marks[0] for marks in found if len(marks) == 1)

    @cached_property
    def _has_hundreds(self) -> bool:
        """Beside 950, 1.234 may well be a thousand and more."""
        return any(re.fullmatch(r"\d{3}", _digits(c)) for c in self._table.cells([self._index]))


def _digits(cell: str) -> str:
    return _SYMBOLS.sub(r"\1", cell[:_LONGEST_NUMBER].strip().lower().replace("−", "-"))


def _possible_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in _BY_DECIMAL_MARK.items() if pattern.fullmatch(digits)]
