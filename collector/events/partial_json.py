"""Reads what it can of JSON that is broken, and says which parts cannot be trusted."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import pydantic_core

from stopline.collector.events.fields import Salvage
from stopline.collector.events.lines import MAX_LINE_BYTES
from stopline.collector.events.schema import FIELDS

UNREADABLE = "\N{REPLACEMENT CHARACTER}"
"""Stands in a text for a byte or an escape that could not be read."""

_MOST_VALUES = 200_000
_IN_PART = {f.name for its in FIELDS.values() for f in its.values() if f.salvage is Salvage.ITEMS}
_ESCAPE = re.compile(
    r"""( \\["\\/bfnrt]
        | \\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}
        | \\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}
        ) | \\""",
    re.VERBOSE,
)
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)
_LOST_LINE_BREAK = re.compile(r"\}\s*\{")
# A quote opens a string only where one can stand, so reading finds its way back after damage.
_TOKEN = re.compile(
    rb"""  ["']type["']\s*+:\s*+["']\s*+(?P<type>[\w-]++)\s*+["']
         | (?P<before>["']?\s?[:,\[])?\s*+(?P<open>\{) | (?P<close>\})
         | (?<=[\s:,\[{]) (?: "(?:[^"\\]|\\.)*+ (?:"(?=\s*+[,\]}]|\s*+$)|$|(?="\s*+:))
                            | '(?:[^'\\]|\\.)*+ (?:'(?=\s*+[,\]}]|\s*+$)|$|(?='\s*+:)) )
         | \s++""",
    re.VERBOSE | re.IGNORECASE,
)
_BEGINNING = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\[?\s*+\{")
_AFTER_A_KEY = re.compile(rb"""["']\s?:""")


class Object(NamedTuple):
    fields: dict[str, Any]
    cut: bool
    """Reading stopped within it, so any field may be missing."""


def begins_as_object(line: bytes) -> bool:
    """Or as an array of them. No other line has a `type` of its own, whatever words are in it."""
    return bool(_BEGINNING.match(line))


def objects_in(line: bytes) -> list[Object]:
    """The line's object, or those of an array, or those that a lost line break has joined."""
    values, whole = _values(line) if b"{" in line else ([], False)
    found = [Object(value, cut=False) for value in values if isinstance(value, dict)]
    if found and not whole:
        fields = found.pop().fields
        # Half a string is left out by the parser, but half a list or a number looks whole.
        if fields and isinstance(fields[last := next(reversed(fields))], int | list):
            fields[last] = _first_part(last, fields[last])
        found.append(Object(fields, cut=True))
    return found


def own_types(line: bytes) -> set[str]:
    """The `type` of the line's own objects, and never of one within them, however garbled it is."""
    if (last := line.lower().rfind(b"type")) < 0:
        return set()
    types: set[str] = set()
    torn: dict[str, int] = {}  # by depth: own, unless an outer object turns out to close around it
    is_own: list[bool] = []  # for each open object
    for token in islice(_TOKEN.finditer(line), _MOST_VALUES):
        if token["open"]:
            before = token["before"] or b""
            # Where no value can stand, an object is a new line that was written into a cut one.
            is_own.append(not (before if is_own else _AFTER_A_KEY.match(before)))
        elif token["close"] and is_own:
            is_own.pop()
            torn = {name: depth for name, depth in torn.items() if len(is_own) >= depth}
        elif token["type"] and is_own[-1:] != [False]:
            name = token["type"].decode().lower()
            if len(is_own) <= 1:
                types.add(name)
            elif name in FIELDS:
                torn[name] = len(is_own) - 1
        if token.end() > last and not torn:
            break
    return types | torn.keys()


def with_readable_escapes(text: str) -> str:
    return _ESCAPE.sub(lambda found: found[1] or UNREADABLE, text) if "\\" in text else text


def _first_part(name: str, value: object) -> object:
    """Some of a request's documents were still used. Some of a user's groups would mislead."""
    return value if name in _IN_PART or isinstance(value, bool) else None


def _values(line: bytes) -> tuple[list[Any], bool]:
    # A long text costs little to read, but millions of tiny values take a gigabyte.
    if len(line) <= MAX_LINE_BYTES or line.count(b",") <= _MOST_VALUES:
        with suppress(ValueError):
            value = pydantic_core.from_json(line, allow_inf_nan=True)
            return value if isinstance(value, list) else [value], True
    text = line[:MAX_LINE_BYTES].translate(_CONTROLS_TO_SPACES).decode(errors="replace").strip()
    text = _LOST_LINE_BREAK.sub("},{", with_readable_escapes(text))
    opened, closed = (text, text) if text.startswith("[") else (f"[{text}", f"[{text}]")
    for attempt, whole in ((closed, True), (opened, False)):
        with suppress(ValueError):
            values = pydantic_core.from_json(attempt, allow_inf_nan=True, allow_partial=not whole)
            return values, whole
    return [], False
