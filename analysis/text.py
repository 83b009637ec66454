"""How figures, times and mistakes are put into words, the same way everywhere."""

import difflib
import json
import math
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

Scale = Literal["share", "ms", "amount"]

_LONGEST_QUOTE = 60
_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode
_TIME_UNITS = [("day", 86_400), ("hour", 3_600), ("minute", 60)]


def quote(value: object) -> str:
    """A user's value on one short line, with control characters escaped."""
    text = _to_json(value)
    return printable(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…")


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or forge a line of a log."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def nearest(name: object, valid: Iterable[str], likeness: float = 0.6) -> str:
    """The remedy for an unknown name: the closest valid one, or else all of them."""
    return _nearest(str(name)[:200].casefold(), tuple(valid), likeness)


@lru_cache(maxsize=256)  # a sender makes the same mistake in every line
def _nearest(name: str, valid: tuple[str, ...], likeness: float) -> str:
    by_folded = {option.casefold(): option for option in valid}
    close = difflib.get_close_matches(name, by_folded, n=1, cutoff=likeness)
    if close:
        return f"did you mean {quote(by_folded[close[0]])}?"
    return "use one of " + ", ".join(map(quote, by_folded.values()))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def duration(seconds: float) -> str:
    for name, length in _TIME_UNITS:
        if seconds >= 2 * length or seconds == length:
            return count(round(seconds / length), name)
    return count(math.ceil(seconds), "second")


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def clock_time(seconds: float) -> str:
    return f"{moment(seconds):%Y-%m-%d %H:%M:%S} UTC"


def level(value: float, scale: Scale) -> str:
    """A metric's value: 71.2%, 1,840 ms or 0.00213."""
    if scale == "share":
        return f"{value:.1%}" if value == 0 or value >= 0.01 else f"{value:.2%}"
    return _digits(value) + (" ms" if scale == "ms" else "")


def change(value: float, scale: Scale, *, signed: bool = True, unit: bool = True) -> str:
    """A difference: +2.8 points, -120 ms or +0.0004."""
    sign = "-" if value < 0 else "+" if signed else ""
    if scale == "share":
        points = abs(value) * 100
        text = f"{points:.1f}" if points == 0 or points >= 1 else f"{points:.2f}"
        return sign + text + (" points" if unit else "")
    return sign + _digits(abs(value)) + (" ms" if unit and scale == "ms" else "")


def _digits(value: float) -> str:
    """Three significant digits or the whole number, and never an exponent."""
    if value == 0:
        return "0"
    decimals = min(max(0, 2 - math.floor(math.log10(abs(value)))), 12)
    return f"{value:,.{decimals}f}"
