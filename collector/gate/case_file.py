"""Reads the gate's CASES file. Any doubt about a case stops the gate, so none is dropped."""

import difflib
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import pydantic_core
from pydantic import ValidationError

from stopline.analysis.errors import UserError
from stopline.analysis.gate.cases import Case, Risk, Split
from stopline.analysis.plan.metrics import GoodStatus
from stopline.analysis.text import nearest, quote
from stopline.collector.events.lines import Line
from stopline.collector.files import json_lines
from stopline.collector.files.source import Source
from stopline.collector.gate.fields import question

MOST_CASES = 100_000

_FIELDS = (*Case.model_fields, "turns")
_MOST_UNKNOWN_FIELDS = 20
_EXAMPLE = '{"id": "c-1", "expected": ["kb/17"]}'
_CHOICES = {"expected_status": GoodStatus, "risk": Risk, "split": Split}
_LIST = 'use a list of at most 10,000 document ids, such as ["kb/17"]'
_TEXT = "use a string of 1 to 512 characters, or an integer"


class CaseFile:
    """Raises UserError with the place, the value and the remedy."""

    def __init__(self, path: Path) -> None:
        self._source = Source(path)
        self.sha256 = self._source.sha256
        self.cases: dict[str, Case] = {}
        self.questions: dict[str, str] = {}
        """By id, the fingerprint by which an evaluation with no ids knows the case."""
        self.unknown_fields: set[str] = set()
        places: dict[str, int] = {}
        for line in self._lines():
            where = f"{self._source.name}:{line.number}"
            case = self._case(line, where)
            if case.id in places:
                raise UserError(
                    f"{where}: id {quote(case.id)} is also on line {places[case.id]}; give each "
                    "case its own id, and repeats of one question the same `group`"
                )
            if len(places) == MOST_CASES:
                raise UserError(f"{where}: there are over {MOST_CASES:,} cases; split the set")
            places[case.id], self.cases[case.id] = line.number, case
        if not self.cases:
            raise UserError(f"{self._source.name}: it holds no cases; write one a line: {_EXAMPLE}")

    def _lines(self) -> Iterable[Line]:
        with self._source.open() as stream:
            head = stream.read(4_096)
        if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" in head:
            raise UserError(f"{self._source.name}: this is not UTF-8 text; save it as UTF-8")
        # An array, or one indented object, is read whole.
        if re.match(rb"\s*(\[|\{[ \t]*\r?\n)", head.removeprefix(BOM_UTF8)):
            return json_lines.read_array(self._source)
        return json_lines.read_lines(self._source)

    def _case(self, line: Line, where: str) -> Case:
        if line.error:
            raise UserError(f"{where}: the line is over 1 MiB; shorten its `turns`")
        try:
            fields = pydantic_core.from_json(line.json)
        except ValueError as error:
            cause = str(error).replace("at line 1 column", "at column")
            raise UserError(
                f"{where}: not valid JSON ({cause}); write one case a line, in UTF-8: {_EXAMPLE}"
            ) from None
        if not isinstance(fields, dict):
            raise UserError(f"{where}: not a JSON object; write one case a line: {_EXAMPLE}")
        if "id" not in fields and {"type", "request_id"} <= fields.keys():
            raise UserError(f"{where}: this is an event; the order is CASES BASELINE CANDIDATE")
        for name in sorted(fields.keys() - {*_FIELDS, *self.unknown_fields}):
            self._note_unknown(name, where)
        try:
            # An empty cell of a spreadsheet becomes an empty string.
            case = Case.model_validate({k: v for k, v in fields.items() if v != ""})
        except ValidationError as error:
            raise UserError(
                f"{where}: {_explain(str(error.errors()[0]['loc'][0]), fields)}"
            ) from None
        if asked := question(fields.get("turns") or fields.get("question")):
            self.questions[case.id] = asked
        return case

    def _note_unknown(self, name: str, where: str) -> None:
        """A misspelt `risk` or `expected` would switch a rule off, so a near miss is refused."""
        close = difflib.get_close_matches(name[:200].strip().lower(), _FIELDS, n=1, cutoff=0.85)
        if close and name != "groups":  # a harness may keep its user's groups with the case
            raise UserError(
                f"{where}: a case has no {quote(name)}; did you mean {quote(close[0])}?"
            )
        if len(self.unknown_fields) < _MOST_UNKNOWN_FIELDS:
            self.unknown_fields.add(name)


def _explain(field: str, fields: dict[str, Any]) -> str:
    if fields.get(field) in (None, ""):
        return f"{field} is missing; every case needs one, which its runs give as request_id"
    if field in _CHOICES:
        remedy = nearest(fields[field], get_args(_CHOICES[field]))
    else:
        remedy = _LIST if field in ("expected", "forbidden") else _TEXT
    return f"{field} is {quote(fields[field])}; {remedy}"
