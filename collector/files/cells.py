"""Ids, labels and lists, from the text of a cell."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from stopline.analysis.critical.rules import RULES
from stopline.analysis.text import nearest, quote
from stopline.collector.events.schema import MAX_NAME_LENGTH
from stopline.collector.files.columns import folded
from stopline.collector.files.convert import BadCell, Reader, matching

MISSING = frozenset(
    {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "(null)", "\\n"}
)
# A spreadsheet saves TRUE and FALSE in the language of its menus.
YES = frozenset({"true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero"})
NO = frozenset({"false", "f", "no", "n", "falsch", "faux", "falso"})

_KINDS = [name.removeprefix("critical.") for name in RULES]
KINDS = {prefix + folded(kind): kind for kind in _KINDS for prefix in ("", "critical")}
_REWRITTEN_NUMBER = re.compile(
    r"-?(\d+[.,]0+|\d([.,]\d+)?[eE]\+\d+|\d[.,]\d+[eE]\d+|\d{1,3}([,\xa0\u202f]\d{3})+(\.0+)?)"
)
# It is no word for a gap and no formatted number, and holds no separator.
_PLAIN_ID = r"(?:[\w/#-]*\d[\w/#-]*|[A-Za-z][\w/#.:@+-]{4,})"
_PLAIN_ARRAY = "|".join(rf"\[{q}{_PLAIN_ID}{q}(, ?{q}{_PLAIN_ID}{q})*\]" for q in "'\"")
_QUOTED = r"""(?:'(?:[^'\\]|\\['"\\])*'|"(?:[^"\\]|\\['"\\])*")"""
_ITEM = re.compile(rf"""{_QUOTED}|[^\s,'"\[\]{{}}]+""")
_BRACKETED = re.compile(rf"[\[{{]\s*+(?:(?:{_ITEM.pattern})(?:[\s,]++|(?=[\]}}])))*+[\]}}]")
# Outside quotes, a space or a bar may be part of an id, and "..." stands for items left out.
_DOUBTFUL = re.compile(r"[^\s,'\[{]\s+[^\s,\]}]|\.\.\.|[|;]")
_LIST_REMEDY = 'write a JSON array of ids, such as ["doc-1", "doc-2"], or put | between ids'
_decode_list = msgspec.json.Decoder(list[str | int]).decode


class Text(Reader):
    def __call__(self, cell: str) -> str | None:
        return None if (cell := cell.strip()).lower() in MISSING else cell

    def plain(self, column: pa.Array) -> pa.Array:
        return matching(column, _PLAIN_ID)


@dataclass
class Id(Text):
    is_needed: bool = False
    names: Collection[str] = ()
    """Words that stand for a gap elsewhere, and are ids here."""

    def __call__(self, cell: str) -> str | None:
        found = cell.strip() if cell.strip() in self.names else super().__call__(cell)
        if found and _REWRITTEN_NUMBER.fullmatch(found):
            raise BadCell(
                "this id was saved as a formatted number, which can merge or split ids; "
                "export the column as text"
            )
        if found and found.startswith('="') and found.endswith('"'):
            found = found[2:-1]  # ="042" keeps a spreadsheet from dropping the zero
        if self.is_needed and not found:
            raise BadCell("every row needs this id; fill it in")
        return found


class Choice(Reader):
    """One of a few names, in any letter case unless that is all that tells two of them apart."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        self._alike: dict[str, list[str]] = {}
        for name in self._names:
            self._alike.setdefault(name.casefold(), []).append(name)

    def __call__(self, cell: str) -> str | None:
        if cell in self._names or (cell := cell.strip()) in self._names:
            return cell
        key = " ".join(cell.casefold().split())
        # pandas writes the label 1 as 1.0 once its column has a gap.
        alike = self._alike.get(key) or self._alike.get(re.sub(r"(?<=\d)[.,]0+$", "", key), [])
        if len(alike) > 1:
            raise BadCell("several names differ from it only in letter case; spell one exactly")
        if alike:
            return alike[0]
        return None if key in MISSING else self._other(cell)

    def _other(self, cell: str) -> str:
        raise BadCell(nearest(cell, self._names))


class Arm(Choice):
    def _other(self, cell: str) -> str:
        raise BadCell(nearest(cell, self._names), cell[:MAX_NAME_LENGTH])


class Stratum(Choice):
    """Any other label is allowed. A few are remembered, so that a typo shows."""

    def __init__(self, names: Iterable[str], header: str) -> None:
        super().__init__(names)
        self._header, self._others = header.strip(), frozenset[str]()

    def _other(self, cell: str) -> str:
        if len(self._others) < 10 and cell != self._header:  # a header may come again
            self._others |= {cell}
        return cell

    def notes(self, field: str) -> Iterator[str]:
        if len(self._names) == 1:  # the one for unlabelled requests
            yield f"{field} is not used, because the plan lists no strata"
        elif labels := ", ".join(map(quote, sorted(self._others))):
            yield f"{field} labels that the plan lacks count as unlabelled: {labels}"


class IdList(Reader):
    type = pa.list_(pa.string())

    def __init__(self, *, may_leak: bool = False) -> None:
        self._may_leak, self._separators = may_leak, set[str]()

    def __call__(self, cell: str) -> list[str] | None:
        cell = cell.strip()
        if cell.lower() in MISSING:
            return None
        try:
            return _bracketed(cell) if cell[0] in "[{" else self._bare(cell)
        except BadCell as bad:
            # Whichever reading was meant, a denied document in it must still halt. The null stands
            # for those that could not be read. A guess at groups could grant access instead.
            bad.readable = [*every_reading(cell), None] if self._may_leak else None
            raise

    def plain(self, column: pa.Array) -> pa.Array:
        if pa.types.is_list(column.type) and not column.flatten().null_count:
            return column
        lists = pc.split_pattern(matching(column, rf"{_PLAIN_ID}(\|{_PLAIN_ID})*"), "|")
        if len(lists.flatten()) > len(lists) - lists.null_count:
            self._separators.add("|")
        if lists.null_count:
            ids = pc.utf8_trim(matching(column, _PLAIN_ARRAY), "[]'\"")
            lists = pc.coalesce(lists, pc.split_pattern_regex(ids, "['\"], ?['\"]"))
        return lists

    def notes(self, field: str) -> Iterable[str]:
        return (f"{field} was split into ids at each {quote(s)}" for s in sorted(self._separators))

    def _bare(self, cell: str) -> list[str]:
        separators = [mark for mark in "|;\n" if mark in cell]
        if len(separators) > 1 or re.search(r"""["\[\]]|^['(]|^c\(""", cell):
            raise BadCell(_LIST_REMEDY)
        if not separators and re.search(r"[,\s]", cell):
            raise BadCell("this could be one id or several; " + _LIST_REMEDY)
        self._separators.update(separators)
        return list(filter(None, map(Id(), re.split(r"[|;\n]", cell))))


def _bracketed(cell: str) -> list[str]:
    """A list as JSON, Python, NumPy, ClickHouse or PostgreSQL prints it."""
    with suppress(msgspec.DecodeError):
        return [str(item) for item in _decode_list(cell)]
    if not _BRACKETED.fullmatch(cell) or _DOUBTFUL.search(re.sub(_QUOTED, "'", cell)):
        raise BadCell(_LIST_REMEDY)
    try:
        return [
            ast.literal_eval(item) if item[0] in "'\"" else str(Id(is_needed=True)(item))
            for item in _ITEM.findall(cell)
        ]
    except (SyntaxError, ValueError, BadCell):
        raise BadCell(_LIST_REMEDY) from None


def every_reading(cell: str) -> list[str]:
    separators = (r"[|;\n]", r"[|;,\n]", r"[|;,\s]", r"""['"]""", r"""[|;,\s'"()\[\]{}]""")
    pieces = [cell, *(piece for mark in separators for piece in re.split(mark, cell))]
    trimmed = [piece.strip(" \t\n\"'[]{},") for piece in pieces]
    whole_numbers = [piece.removesuffix(".0") for piece in trimmed]
    return list(dict.fromkeys(filter(None, [cell, *trimmed, *whole_numbers])))


class Violation(Reader):
    """Its kind. It never refuses: whatever does not say "none" is a violation."""

    def __call__(self, cell: str) -> str | None:
        word = cell.strip().lower()
        if word in MISSING or word in NO or word == "[]" or re.fullmatch(r"0+([.,]0+)?", word):
            return None
        if word in YES or re.fullmatch(r"[\d.,]+", word):
            return "unknown"
        return KINDS.get(folded(word)) or cell.strip()[:MAX_NAME_LENGTH]
