"""What the readers of evaluations share. No message here quotes a value, which could be text."""

import ast
import json
import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args

from stopline.analysis.errors import UserError
from stopline.analysis.gate.cases import Risk, Split
from stopline.analysis.gate.directions import Way
from stopline.analysis.gate.evaluation import fingerprint
from stopline.analysis.gate.model import Place
from stopline.analysis.text import count, printable, quote
from stopline.collector.events.grades import GRADES
from stopline.collector.events.schema import MAX_AMOUNT, MAX_NAME_LENGTH
from stopline.collector.files.cells import MISSING, NO, YES

QUESTIONS = ("user_input", "question", "query", "input", "inquiry", "turns", "prompt", "질문")
LABELS = ("risk", "group", "split", "difficulty")

_CHOICES = {"risk": get_args(Risk), "split": get_args(Split)}
_WORDS = GRADES | dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
_DECIMAL_COMMA = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+(e[+-]?\d+)?")
_DECIMAL_POINT = re.compile(r"[+-]?(?![1-9]\d{0,2}\.\d{3}$)\d+\.\d+(e[+-]?\d+)?")
_EUROPEAN = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})*(,\d+)?")
_DECIMALS = 9  # Ragas adds 1e-10 to its divisors, and that is no change
_MOST_LISTED = 10


@dataclass(frozen=True)
class Reading:
    """One file, and what the command line says of it."""

    name: str
    said: Mapping[str, Way] = field(default_factory=dict)
    pick: str | None = None

    def refusal(self, place: Place | None, problem: str) -> UserError:
        return UserError(f"{place.of(self.name) if place else self.name}: {problem}")

    def score(self, metric: str, value: object, place: Place) -> float | None:
        try:
            return number(value)
        except ValueError:
            if self.said.get(metric) == "neither":
                return None
            raise self.refusal(
                place,
                f"{printable(metric)} is not a number, true or false, pass or fail; write numbers "
                "with no thousands separator, leave it empty where the judge failed, or set it "
                f"aside with --better {printable(metric)}=neither",
            ) from None

    def labels(self, fields: Mapping[str, Any], place: Place) -> dict[str, str]:
        found = {name: text for name in LABELS if (text := label(fields.get(name)))}
        for name in found.keys() & _CHOICES.keys():
            found[name] = found[name].lower()
        if found.get("risk", "high") not in _CHOICES["risk"]:
            raise self.refusal(place, f"risk is none of {', '.join(_CHOICES['risk'])}; use one")
        if found.get("split", "dev") not in _CHOICES["split"]:
            del found["split"]  # data sets say `train` and `test`
        return found

    def refuse_pick(self) -> None:
        """Ignored, it would have one file compared with itself."""
        if self.pick is not None:
            raise self.refusal(None, "it does not tell systems apart, so --pick has no choice")

    def picked(self, systems: Mapping[str, Collection[str]], legend: str = "") -> str:
        """`systems` gives each one's title with its other names. Only one will ship, so the
        gains of one must not offset the losses of another."""
        found = [t for t, names in systems.items() if self.pick in (None, t, *names)]
        if len(found) == 1:
            return found[0]
        problem = f"it has results of {count(len(systems), 'system')}"
        if self.pick is not None:
            problem = f"--pick {quote(self.pick)} names {len(found)} of its systems"
        titles = ", ".join(map(quote, list(systems)[:_MOST_LISTED]))
        raise self.refusal(None, f"{problem}; choose with --pick among {titles}{legend}")


def number(value: object) -> float | None:
    """None for a score that was not given. Raises ValueError."""
    if isinstance(value, str):
        text = value
        try:
            value = float(text)
        except ValueError:
            return _written(text.strip().lower())
    if value is None or value != value:
        return None
    if not isinstance(value, int | float) or abs(value) > MAX_AMOUNT:
        raise ValueError
    return round(float(value), _DECIMALS)


def _written(text: str) -> float | None:
    if text in MISSING:
        return None
    if text in _WORDS:
        return _WORDS[text]
    digits = text.removesuffix("%").removeprefix("$").strip().replace("−", "-")
    value = float(digits.replace(",", ".") if _DECIMAL_COMMA.fullmatch(digits) else digits)
    return number(value / 100 if text.endswith("%") else value)


def with_decimal_points(rows: list[list[str]]) -> list[list[str]]:
    """If more cells show a decimal comma than a point, that settles 4,333 and 1.050 as well."""
    commas, points = (
        sum(bool(sure.fullmatch(cell)) for row in rows for cell in row)
        for sure in (_DECIMAL_COMMA, _DECIMAL_POINT)
    )
    if commas <= points:
        return rows
    return [
        [c.replace(".", "").replace(",", ".") if _EUROPEAN.fullmatch(c) else c for c in row]
        for row in rows
    ]


def is_grade(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in GRADES


def label(value: object) -> str | None:
    """An id or a name. One too long for that is text, and is kept only as a fingerprint."""
    if isinstance(value, float) and math.isfinite(value) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int) or (text := str(value).strip()).lower() in MISSING:
        return None
    text = text.encode(errors="replace").decode()  # JSON can hold half a character
    return text if len(text) <= MAX_NAME_LENGTH else f"q-{fingerprint(text)}"


def question(value: object) -> str | None:
    """The fingerprint of a question, or of what the user says in a conversation."""
    if isinstance(value, str) and value.startswith(("[{", '["', "['")):
        value = _conversation(value)
    if isinstance(value, list):
        value = " ".join(map(_said, value))
    if value is None or value != value:
        return None
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return fingerprint(text) if text.strip() else None


def digest(*values: object) -> str:
    return fingerprint(json.dumps(values, sort_keys=True))


def _conversation(cell: str) -> object:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(turns := parse(cell), list):
                return turns
    return cell


def _said(turn: object) -> str:
    """The assistant's turns are what differs between the runs, so they are left out."""
    if not isinstance(turn, dict):
        return str(turn)
    is_users = (turn.get("role") or turn.get("type") or "user") in ("user", "human")
    return str(turn.get("content", turn.get("text", turn))) if is_users else ""
