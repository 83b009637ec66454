"""One file of events, of table rows or of reviews, whose format is told from its first bytes."""

import re
import time
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from stopline.analysis.diagnosis.review import CHECK
from stopline.analysis.plan.model import Plan
from stopline.collector.events.lines import Line, Piece, each_line
from stopline.collector.files import json_lines
from stopline.collector.files.source import GZIP, Source

_HEAD_BYTES = 65_536
_NOT_READ = {
    b"PK\x03\x04|\xd0\xcf\x11\xe0": (
        "this is a workbook or a zip archive; save the sheet as CSV UTF-8, or unpack the archive"
    ),
    b"BZh9|\xfd7zXZ|\\(\xb5/\xfd|" + GZIP: (
        "only one layer of gzip compression is read; unpack the file first"
    ),
    BOM_UTF16_LE + b"|" + BOM_UTF16_BE: "this is UTF-16 text; save the file as UTF-8",
    rb"(?s).{,3}\0": "this is not UTF-8 text; save the file as UTF-8",
    rb"\s{,%d}\Z" % (_HEAD_BYTES // 2): "the file is empty; check the export that made it",
    rb'\s*\{[ \t]*\r?\n\s*"': (
        "its JSON is spread over several lines; put one event on each line, "
        "as `jq -c .` does, or make the file one array of events"
    ),
}


class EventFile(Source):
    """Raises UserError, here or from `lines`, for a problem with the file as a whole."""

    def __init__(self, path: Path, plan: Plan | None) -> None:
        super().__init__(path)
        self._plan = plan
        self.refusals: list[tuple[int, str]] = []
        """The lines of a review sheet that were refused, and so are not among `lines`."""
        self.reviewed_at: float | None = None
        """The time of all its events, once it has been read as a review sheet."""

    def lines(self) -> Iterator[Line]:
        return each_line(self.pieces())

    def pieces(self) -> Iterator[Piece]:
        """Its lines, or a table's batches of rows. After the last, `notes` is complete."""
        self.notes, self.refusals, piece = [], [], None
        for piece in self._read():
            yield piece
        if piece is None and not self.refusals:
            raise self.refusal("it holds no events or rows; check the export that made it")
        self.position = self.size

    def _read(self) -> Iterable[Piece]:
        with self.open() as stream:
            head = stream.read(_HEAD_BYTES).removeprefix(BOM_UTF8)
        if head.startswith(b"PAR1"):
            return self._table(is_parquet=True)
        for start, problem in _NOT_READ.items():
            if re.match(start, head):
                raise self.refusal(problem)
        if re.match(rb"\s*\[\s*[{\]]", head):
            return json_lines.read_array(self)
        is_named_json = re.search(r"\.(nd)?jsonl?(\.gz)?$", self.path.name.lower())
        if is_named_json or re.match(rb'\s*(\{\s*"|\Z)', head):
            return json_lines.read_lines(self)
        return self._table(is_parquet=False)

    def _table(self, *, is_parquet: bool) -> Iterable[Piece]:
        # Imported late, as JSON needs no Arrow.
        from stopline.collector.files import review_sheet
        from stopline.collector.files.csv_table import DelimitedTable, Layout, NoHeaderError
        from stopline.collector.files.parquet_table import ParquetTable
        from stopline.collector.files.rows import RowReader

        if not is_parquet:
            with suppress(NoHeaderError):
                sheet = DelimitedTable(self, review_sheet.LAYOUT)
                # The clock of the machine that saved it may be ahead.
                self.reviewed_at = max(0, min(self.path.stat().st_mtime, time.time()))
                return review_sheet.SheetReader(sheet, self.reviewed_at, self.refusals).lines()
        if (plan := self._plan) is None:
            raise self.refusal(
                "this is a table, which only a plan can explain; "
                "give `stopline send` the plan with --plan, or use events as JSON Lines. "
                f"A review sheet needs no plan, but must keep its columns request_id and {CHECK}"
            )
        table = ParquetTable(self) if is_parquet else DelimitedTable(self, Layout.of_requests(plan))
        review_sheet.refuse_damaged_sheet(table, plan)
        return RowReader(table, plan).batches()
