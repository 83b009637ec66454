"""What every source hands to intake: numbered lines, each one event as JSON."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

MAX_LINE_BYTES = 1 << 20

MARKED_REFUSED = (
    "it was refused earlier, by the sender's file reader or by the service that exported it"
)
"""The reason that is kept of a line with `REFUSED_MARK`."""
REFUSED_MARK = b"refused:"
"""Put before a line that its reader refused, so that a server refuses it too, and salvages it."""

_WHOLE = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw])


class Line(msgspec.Struct, frozen=True, gc=False):
    number: int
    """Where the user finds it: the line of a file or body, or the position in an array."""

    json: bytes

    error: str | None = None
    """Set by a reader that has already refused the line, as "field is value; remedy".

    `json` then holds whatever could be read, because that still goes through the critical rules.
    """

    made_from: str = ""
    """If Stopline made the line, of what. Its `error` then has none of the sender's text.

    Lines that are made from the same, and refused for the same, count as one.
    """


Piece = Line | Iterable[Line]
"""A reader may hand over many lines together, in a form that is quicker to store."""


def each_line(pieces: Iterable[Piece]) -> Iterator[Line]:
    for piece in pieces:
        if isinstance(piece, Line):
            yield piece
        else:
            yield from piece


def sender_of(source: str) -> str:
    """A token or a topic, whichever partition the line was in."""
    return source.rpartition(":")[0] if source.startswith("kafka:") else source


def split_body(data: bytes) -> list[Line]:
    """The lines of JSON Lines text, the elements of a JSON array, or one indented object."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        whole = _WHOLE.decode(data)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        rows = data.split(b"\n")
    else:
        rows = [bytes(element) for element in whole] if isinstance(whole, list) else [data]
    return [Line(number, row) for number, row in enumerate(rows, 1) if row and not row.isspace()]


def batched(lines: Iterable[Line], most_lines: int, most_bytes: int) -> Iterator[list[Line]]:
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        size += len(line.json)
        if len(batch) >= most_lines or size >= most_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


LISTED_REFUSALS = 20


@dataclass
class Receipt:
    accepted: int = 0
    refused: int = 0
    first_refusals: list[tuple[int, str]] = field(default_factory=list)
    unknown_fields: set[str] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)

    def add(
        self, accepted: int, refusals: Sequence[tuple[int, str]], unknown_fields: Iterable[str]
    ) -> None:
        self.accepted += accepted
        self.refused += len(refusals)
        self.first_refusals += refusals[: LISTED_REFUSALS - len(self.first_refusals)]
        self.unknown_fields.update(unknown_fields)
