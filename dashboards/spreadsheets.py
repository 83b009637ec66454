"""Lists as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from pydantic import TypeAdapter

from stopline.analysis.critical.exposures import Exposure, Exposures, Suspect
from stopline.analysis.diagnosis.model import FailedRequest
from stopline.analysis.diagnosis.review import CHECK, LONG_ID, WORD, ReviewSample, check_of, id_cell
from stopline.analysis.text import printable

_FAILURE_COLUMNS = (
    *("request_id", "arm", "time", "difficulty", "status", "expected_status", "expected"),
    *("stage", "critical", "evidence", "trace_id", "trace_url"),
)
_EXPOSURE_COLUMNS = (
    *("user", "document", "request_id", "time", "arms", "status"),
    *("entry_type", "entry_document", "entry_scope", "entry_time", "trace_id"),
)
_TIMES = ("time", "entry_time")
_SURVIVES = re.compile(rf"|0|[1-9][0-9]{{0,10}}|(?:{WORD}|[\\/_]).*|{LONG_ID}", re.IGNORECASE)
_RISKY_STARTS = ("=", "+", "-", "@", "'")
_ROWS_PER_PIECE = 2_000
_TIME = TypeAdapter[datetime | None](datetime | None)


def failures_csv(failures: Iterable[FailedRequest]) -> Iterator[bytes]:
    """In pieces, so that no length of list has to fit in memory."""
    return _pieces(
        _FAILURE_COLUMNS, (_cells(_failure_cells(f), _FAILURE_COLUMNS) for f in failures)
    )


def exposures_csv(exposures: Exposures) -> str:
    rows = (_cells(_exposure_cells(row), _EXPOSURE_COLUMNS) for row in exposures.rows)
    return b"".join(_pieces(_EXPOSURE_COLUMNS, rows)).decode()


def suspects_csv(suspects: Iterable[Suspect]) -> str:
    return b"".join(_pieces(Suspect._fields, ([*map(_inert, s)] for s in suspects))).decode()


def review_csv(sample: ReviewSample) -> str:
    """Its ids have a stricter form of their own, as the sheet is read back."""
    blanks = ("expected", "expected_status", *sample.scores, "rater")
    rows = (
        [id_cell(r.request_id), _inert(r.trace), *[""] * len(blanks), check_of(r.request_id)]
        for r in sample.requests
    )
    return b"".join(_pieces(("request_id", "trace", *blanks, CHECK), rows)).decode()


def _failure_cells(failure: FailedRequest) -> dict[str, Any]:
    return vars(failure) | {
        "time": _TIME.dump_python(failure.time, mode="json"),
        "evidence": failure.evidence,
        "expected": " | ".join(document.document for document in failure.expected or ()),
        "critical": " | ".join(dict.fromkeys(each.rule for each in failure.critical)),
    }


def _exposure_cells(exposure: Exposure) -> dict[str, Any]:
    cells = exposure.model_dump(mode="json")
    cells["arms"] = " | ".join(f"{name}={arm}" for name, arm in exposure.arms.items())
    return cells | {f"entry_{name}": value for name, value in (cells["entry"] or {}).items()}


def _cells(row: Mapping[str, Any], columns: Sequence[str]) -> list[str]:
    return [
        (cell if column in _TIMES else _inert(cell)) if (cell := row.get(column)) else ""
        for column in columns
    ]


def _pieces(columns: Sequence[str], rows: Iterator[Sequence[str]]) -> Iterator[bytes]:
    """The first begins with a byte order mark, without which Excel misreads Korean. The cell
    after the mark is bare, as a reader that keeps the mark would keep the quotes too."""
    start, lines = f"\ufeff{columns[0]},", chain([list(map(_inert, columns[1:]))], rows)
    while some := list(islice(lines, _ROWS_PER_PIECE)):
        out = io.StringIO()
        csv.writer(out, quoting=csv.QUOTE_ALL).writerows(some)
        yield (start + out.getvalue()).encode()
        start = ""


@lru_cache(maxsize=1_024)  # most cells are an arm, a status or a stage
def _inert(cell: str) -> str:
    """Text that no spreadsheet runs or turns into a number or a date, even one that splits lines
    at semicolons. To undo it, drop one apostrophe from the start and from after each semicolon."""
    text = printable(cell)
    pieces = [f"'{piece}" if _is_risky(piece) else piece for piece in text.split(";")]
    is_convertible = not (pieces[0].startswith("'") or _SURVIVES.fullmatch(text.lstrip('"')))
    return "'" * is_convertible + ";".join(pieces)


def _is_risky(piece: str) -> bool:
    return unicodedata.normalize("NFKC", piece).lstrip(' "').startswith(_RISKY_STARTS)
