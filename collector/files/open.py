"""One file of events, of table rows or of reviews, whose format is told from its first bytes."""

import re
import time
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from stopline.analysis.diagnosis.review import CHECK
from stopline.analysis.errors import UserError
from stopline.analysis.plan.model import Plan
from stopline.collector.events.lines import Line, Piece, each_line
from stopline.collector.files import json_lines
from stopline.collector.files.source import Source

if TYPE_CHECKING:
    from stopline.collector.files.table import Table

_HEAD_BYTES = 65_536
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_OTHER_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): (
        "this is a workbook or a zip archive; save the sheet as CSV UTF-8, or unpack the archive"
    ),
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x1f\x8b"): (
        "only one layer of gzip compression is read; unpack the file first"
    ),
    (BOM_UTF16_LE, BOM_UTF16_BE): "this is UTF-16 text; save the file as UTF-8",
}


class EventFile:
    """Raises UserError, here or from `lines`, for a problem with the file as a whole."""

    def __init__(self, path: Path, plan: Plan | None) -> None:
        self.path = path
        self.notes: list[str] = []
        """What was left out or assumed. Complete once `lines` is exhausted."""
        self.refusals: list[tuple[int, str]] = []
        """The lines of a review sheet that were refused, and so are not among `lines`."""
        self.reviewed_at: float | None = None
        """The time of all its events, once it has been read as a review sheet."""
        self._plan = plan
        self._source = Source(path)
        self.size = self._source.size
        self._finished = False

    @property
    def position(self) -> int:
        return self.size if self._finished else self._source.position

    @property
    def sha256(self) -> str:
        return self._source.sha256

    def lines(self) -> Iterator[Line]:
        return each_line(self.pieces())

    def pieces(self) -> Iterator[Piece]:
        """Its lines, or a table's batches of rows."""
        self.notes.clear()
        self.refusals.clear()
        self._finished = False
        pieces = iter(self._read())
        first = next(pieces, None)
        if first is not None:
            yield first
        elif not self.refusals:
            raise self._refusal("it holds no events or rows; check the export that made it")
        yield from pieces
        self._finished = True

    def _read(self) -> Iterable[Piece]:
        with self._source.open() as stream:
            head = stream.read(_HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return self._table(is_parquet=True)
        text = self._text(head)
        if re.match(rb"\[\s*[{\]]", text):
            return json_lines.read_array(self._source)
        if re.match(rb"\{[ \t]*\r?\n\s*\"", text):
            raise self._refusal(
                "its JSON is spread over several lines; put one event on each line, "
                "as `jq -c .` does, or make the file one array of events"
            )
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if not text or suffix in _JSON_SUFFIXES or re.match(rb'\{\s*"', text):
            return json_lines.read_lines(self._source)
        return self._table(is_parquet=False)

    def _table(self, *, is_parquet: bool) -> Iterable[Piece]:
        # Imported late, as JSON needs no Arrow.
        from stopline.collector.files import review_sheet
        from stopline.collector.files.csv_table import DelimitedTable, Layout, NoHeaderError
        from stopline.collector.files.parquet_table import ParquetTable
        from stopline.collector.files.rows import RowReader

        source, notes = self._source, self.notes
        if is_parquet:
            plan = self._table_plan()
            table: Table = ParquetTable(source)
        else:
            with suppress(NoHeaderError):
                table = DelimitedTable(source, review_sheet.LAYOUT, notes)
                # The clock of the machine that saved it may be ahead.
                self.reviewed_at = saved = max(0, min(self.path.stat().st_mtime, time.time()))
                return review_sheet.SheetReader(source, table, saved, notes, self.refusals).lines()
            plan = self._table_plan()
            table = DelimitedTable(source, Layout.of_requests(plan), notes)
        review_sheet.refuse_damaged_sheet(table, plan)
        return RowReader(source, table, plan, notes).batches()

    def _text(self, head: bytes) -> bytes:
        for signatures, problem in _OTHER_FORMATS.items():
            if head.startswith(signatures):
                raise self._refusal(problem)
        if b"\0" in head[:4]:
            raise self._refusal("this is not UTF-8 text; save the file as UTF-8")
        text = head.removeprefix(BOM_UTF8).lstrip()
        if not text and len(head) < _HEAD_BYTES:
            raise self._refusal("the file is empty; check the export that made it")
        return text

    def _table_plan(self) -> Plan:
        if self._plan is None:
            raise self._refusal(
                "this is a table, which only a plan can explain; "
                "give `stopline send` the plan with --plan, or use events as JSON Lines. "
                f"A review sheet needs no plan, but must keep its columns request_id and {CHECK}"
            )
        return self._plan

    def _refusal(self, problem: str) -> UserError:
        return UserError(f"{self._source.name}: {problem}")
