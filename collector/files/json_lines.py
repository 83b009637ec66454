"""Splitting JSON files into events. Intake validates them."""

from collections.abc import Iterator

from stopline.collector.events.lines import MAX_LINE_BYTES, Line, split_body
from stopline.collector.files.source import Source

MAX_ARRAY_BYTES = 64 * 2**20

_BLOCK_BYTES = 1 << 19
_TOO_LONG = f"the line is over {MAX_LINE_BYTES:,} bytes; put one event on each line"


def read_lines(source: Source) -> Iterator[Line]:
    number = 0
    with source.text("latin-1") as read:  # which hands every byte back unchanged
        while block := read(_BLOCK_BYTES):
            for text in block.encode("latin-1").split(b"\n")[:-1]:
                number += 1
                if len(text) > MAX_LINE_BYTES:
                    yield Line(number, text[:MAX_LINE_BYTES], _TOO_LONG)
                elif text := text.strip():
                    yield Line(number, text)


def read_array(source: Source) -> list[Line]:
    with source.open() as stream:
        data = stream.read(MAX_ARRAY_BYTES + 1)
    if len(data) > MAX_ARRAY_BYTES:
        raise source.refusal(
            f"a JSON array is at most {MAX_ARRAY_BYTES // 2**20} MiB; "
            "write one event on each line instead, as `jq -c '.[]'` does"
        )
    return split_body(data)
