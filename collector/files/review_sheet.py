"""From a sheet of `stopline review`, as people have filled it in, to labels and scores."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

import msgspec

from stopline.analysis.diagnosis.review import CHECK, id_in
from stopline.analysis.plan.metrics import GoodStatus
from stopline.analysis.plan.model import Plan
from stopline.analysis.text import clock_time, count, printable, quote
from stopline.collector.events.grades import GRADES
from stopline.collector.events.lines import Line
from stopline.collector.files import cells as read
from stopline.collector.files.columns import Fields, choose, folded
from stopline.collector.files.convert import BadCell, BadColumn
from stopline.collector.files.csv_table import Layout
from stopline.collector.files.numbers import NumberColumn
from stopline.collector.files.table import Table

UNNAMED_RATER = "reviewer"

_LABELS = ("expected", "expected_status")
_OWN = {folded(name): name for name in ("request_id", "trace", *_LABELS, "rater", CHECK)}
_SCORE = re.compile(r"(score)\s*\.\s*(\S.*)", re.IGNORECASE)
_NO_DOCUMENT = frozenset({"none", "없음"})
_REMARKS = read.YES | read.NO | GRADES.keys() | {"unsure", "unknown", "unclear", "tbd", "모름"}
# An error, a date, or a number that has lost every digit after its fifteenth.
_REWRITTEN = re.compile(r"#[\w/]+[?!]|Err:\d+|\d\d?-[A-Z][a-z]{2}|\d\d?/\d\d?/\d{2,4}|\d{15}0+")
_STRAIGHT_QUOTES = str.maketrans("“”„", '"""')
_LONGEST_RATER, _MOST_WORDS_OF_A_RATER = 60, 4
_encode = msgspec.json.Encoder().encode


def _field(column: str) -> str | None:
    if score := _SCORE.fullmatch(column.strip()):
        # A score's name is exact, unless the whole header has been given other letter case.
        return f"score.{score[2] if score[1] == 'score' else score[2].lower()}"
    return _OWN.get(folded(column))


def _fields_in(cells: Sequence[str]) -> set[str]:
    found = set(filter(None, map(_field, cells)))
    return found if {"request_id", CHECK} <= found else set()


LAYOUT = Layout(
    ("request_id", CHECK), _fields_in, lambda cell: bool(re.fullmatch("k[0-9a-f]{10}", cell))
)


def refuse_damaged_sheet(table: Table, plan: Plan) -> None:
    """A trial's table needs no arm, so what is left of a sheet could pass for answered requests."""
    own = set(map(_field, table.header)) & {"trace", "expected_status", "rater", CHECK}
    if len(own) > 1 and all(map(_field, Fields(plan).found_in(table.header))):
        raise table.refusal(
            "this looks like a sheet from `stopline review`, which must be CSV with its columns "
            f"request_id and {CHECK}; if it is a table of requests, give it a status column"
        )


class SheetReader:
    """A bad cell is listed in `refusals`, and nothing of it is sent: it may be someone's remark.

    Every event has the time `saved_at`, so a sheet sent twice gives the same events, and a
    corrected one wins in whichever order the two are sent.
    """

    def __init__(self, table: Table, saved_at: float, refusals: list[tuple[int, str]]) -> None:
        self._table, self._saved_at, self._refusals = table, saved_at, refusals
        self._columns = _columns(table)
        scores = {name: i for name, i in self._columns.items() if name.startswith("score.")}
        readers: dict[str, Callable[[str], object]] = {
            "expected": _documents,
            "expected_status": read.Choice(get_args(GoodStatus)),
            **{name: NumberColumn(name, table, i, scores.values()) for name, i in scores.items()},
        }
        self._readers = {name: each for name, each in readers.items() if name in self._columns}
        self._answers: dict[tuple[str, str, str], tuple[int, object]] = {}
        self._tally: Counter[str] = Counter()

    def lines(self) -> Iterator[Line]:
        for number, cells, misfit in self._table.rows(self._columns.values()):
            if not "".join(cells).strip() or _fields_in(cells):
                continue
            problems = [misfit] if misfit else []
            for event in () if misfit else self._events(number, cells, problems):
                yield Line(number, _encode(event | {"time": self._saved_at, "sample": "random"}))
            if problems:
                self._refusals.append((number, "; also, ".join(problems)))
        if not (self._tally["reviewed"] or self._refusals):
            raise self._table.source.refusal("no row of this review sheet is filled in yet")
        self._table.source.notes += self._closing_notes()

    def _events(self, number: int, cells: list[str], problems: list[str]) -> list[dict[str, Any]]:
        cell = {name: cells[index].strip() for name, index in self._columns.items()}
        if not any(cell[name] for name in self._readers):
            self._tally["blank"] += bool(cell[CHECK])
            return []
        name = "request_id"
        try:
            request_id = _request_id(cell[name], cell[CHECK])
            rater = _rater(cell.get(name := "rater", ""))
        except BadCell as bad:
            problems.append(bad.message(name, cell[name]))
            return []
        answers = {}
        for name, reader in self._readers.items():
            try:
                if (value := reader(cell[name])) is not None:
                    self._refuse_contradiction(number, request_id, name, rater, value)
                    answers[name] = value
            except BadCell as bad:
                problems.append(bad.message(printable(name), cell[name]))
                if isinstance(bad, BadColumn):
                    raise self._table.source.refusal(problems[-1], number) from None
        self._tally["reviewed"] += bool(answers)
        self._tally["blank"] += not (answers or problems)
        self._tally["abstained"] += answers.get("expected_status") == "abstained"
        return _events_of(request_id, rater, answers) if answers else []

    def _refuse_contradiction(
        self, number: int, request_id: str, name: str, rater: str, value: object
    ) -> None:
        key = request_id, name, "" if name in _LABELS else rater
        line, first = self._answers.setdefault(key, (number, value))
        if first != value:
            raise BadCell(f"line {line} says otherwise of the same request, and stands; keep one")

    def _closing_notes(self) -> Iterator[str]:
        tally = self._tally
        yield (
            f"a review sheet with {count(tally['reviewed'], 'row')} filled in and "
            f"{tally['blank']:,} blank; it was saved at {clock_time(self._saved_at)}, and "
            "corrects any that was saved before"
        )
        yield from self._table.note_on_others(self._columns.values())
        if tally["abstained"]:
            yield (
                f"expected_status is abstained in {count(tally['abstained'], 'row')}; if such a "
                "request was answered, that is a critical failure, which halts the rollout"
            )


def _columns(table: Table) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for index, column in enumerate(table.header):
        if folded(column) in ("arm", "violation"):
            raise table.refusal(
                f"a column is {quote(column)}, as in a table of requests, and another "
                f"{quote(CHECK)}, as in a review sheet; remove the one that does not belong"
            )
        if name := _field(column):
            choose(table, chosen, name, index)
    return chosen


def _events_of(request_id: str, rater: str, answers: dict[str, object]) -> list[dict[str, Any]]:
    """The label goes even if it is empty, since it keeps the request out of later samples."""
    label = {name: answers[name] for name in _LABELS if name in answers}
    scores = (
        {"type": "score", "name": name.removeprefix("score."), "value": value, "rater": rater}
        for name, value in answers.items()
        if name not in _LABELS
    )
    return [each | {"request_id": request_id} for each in ({"type": "label"} | label, *scores)]


def _request_id(cell: str, check: str) -> str:
    if request_id := id_in(cell, check):
        return request_id
    if not check:
        raise BadCell(f"the row has no {CHECK}; only rows that `stopline review` wrote are read")
    raise BadCell(
        f"it does not match the row's {CHECK}, so an edit or the spreadsheet has changed it; copy "
        "it from the sheet as it was written, into a cell that is formatted as text"
    )


def _rater(cell: str) -> str:
    if len(cell) > _LONGEST_RATER or len(cell.split()) > _MOST_WORDS_OF_A_RATER:
        raise BadCell("give a short name, and put remarks in a column of their own")
    return read.Text()(cell) or UNNAMED_RATER


def _documents(cell: str) -> list[str] | None:
    """People write here, so what a table would take for an id may be a remark."""
    if cell.lower() in _NO_DOCUMENT:
        return []
    documents = read.IdList()(cell.translate(_STRAIGHT_QUOTES))
    if documents is None or cell[0] in "[{":
        return documents
    if any(map(_REWRITTEN.fullmatch, documents)):
        raise BadCell("the spreadsheet may have rewritten this id; type it in brackets, as [0042]")
    if not documents or any(
        each.lower() in _REMARKS or re.search(r"\s|^\W+$", each) for each in documents
    ):
        raise BadCell(
            'give the ids of the right documents, as kb/1|kb/2 or ["Leave policy.pdf"], or none '
            "if no document is right; put remarks in a column of their own"
        )
    return documents
