"""Documents for a terminal. Everything is `Text`, never markup, so an id like `[red]` stays."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import compress

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table as Grid
from rich.text import Text

from stopline.analysis.text import printable
from stopline.dashboards.document.language import language
from stopline.dashboards.document.model import (
    SIGNS,
    Badge,
    Block,
    Cell,
    Document,
    Paragraph,
    Points,
    Table,
    Tone,
)
from stopline.dashboards.document.text import Words, join

_COLOURS: dict[Tone, str] = {"good": "green", "bad": "bold red", "wait": "yellow", "unknown": "dim"}
_PIPED_WIDTH = 120
_MOST_FITTED_ROWS = 100  # fitting takes a millisecond a row
_MOST_PADDING = 60  # so that one long id does not widen every line


def print_document(document: Document, *, answer_last: bool = False) -> None:
    """An answer that comes last cannot be pushed off the screen by a long table."""
    answer = document.answer
    headline = [
        _text(str(answer.badge.label).upper(), f"bold {_COLOURS[answer.badge.tone]}"),
        _text(document.title, "bold"),
        _text(join(document.facts, " · ")),
    ]
    top: list[RenderableType] = [
        Group(Text("  ").join(headline), *_lines(*document.notices, answer.sentence)),
        *_lines(*answer.reasons),
        _points(Points(answer.points)),
    ]
    body = [
        Group(*_lines("" if index else section.title, style="bold"), _block(block))
        for section in document.sections
        for index, block in enumerate(section.blocks)
    ]
    _print([*body, *top] if answer_last else [*top, *body])


def print_blocks(*blocks: Block) -> None:
    _print(map(_block, blocks))


def _console() -> Console:
    width = None if sys.stdout.isatty() else shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns
    return Console(width=width, highlight=False, markup=False, emoji=False)


def _print(parts: Iterable[RenderableType]) -> None:
    """With a blank line between the parts, and no space at the ends of lines."""
    out = _console()
    with out.capture() as captured:
        for part in parts:
            out.print(part, crop=False)
            out.print()
    print("\n".join(line.rstrip() for line in captured.get().rstrip().split("\n")), flush=True)


def _text(words: Words, style: str = "") -> Text:
    return Text(printable(str(words)), style)


def _lines(*lines: Words, style: str = "") -> Iterator[Text]:
    return (_text(line, style) for line in lines if line)


def _block(block: Block) -> RenderableType:
    match block:
        case Paragraph():
            return _text(block.without_plots or block.text, "dim" if block.quiet else "")
        case Points():
            return Group(*_lines(block.title, style="bold"), _points(block))
        case Table():
            rows = _listed(block) if len(block.rows) > _MOST_FITTED_ROWS else _fitted(block)
            return Group(*_lines(block.title, style="bold"), *_lines(block.lead), rows)
    raise TypeError(f"a terminal cannot show {type(block).__name__}")


def _points(points: Points) -> Grid:
    grid = Grid.grid(padding=(0, 2))
    grid.add_column(overflow="fold", max_width=40)
    grid.add_column(overflow="fold")
    for point in points.points:
        grid.add_row(_text(point.title, "bold"), _cell(Cell(point.text, badge=point.badge)))
    return grid


def _listed(table: Table) -> Segments:
    """A line for each row, however long, as `grep` and `less` want it."""
    columns = []
    for index, column in enumerate(table.columns):
        texts = [_text(column.title).plain, *(_cell(row[index]).plain for row in table.rows)]
        width = min(max(map(cell_len, texts)), _MOST_PADDING)
        pad = str.rjust if column.kind == "number" else str.ljust
        columns.append([pad(text, width + len(text) - cell_len(text)) for text in texts])
    return Segments([Segment("  ".join(row) + "\n") for row in zip(*columns, strict=True)])


def _fitted(table: Table) -> RenderableType:
    """Where the lines would be too long, notes go under their text, and spare columns give way."""
    out, grid = _console(), _grid(table, narrow=False)
    if out.measure(grid, options=out.options.update_width(out.width + 1)).maximum <= out.width:
        return grid
    hints = (language("en")("terminal.narrow", column=c.title) for c in table.columns if c.spare)
    return Group(_grid(table, narrow=True), *_lines(*hints, style="dim"))


def _grid(table: Table, *, narrow: bool) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown = [not (narrow and column.spare) for column in table.columns]
    for column in compress(table.columns, shown):
        side: JustifyMethod = "right" if column.kind == "number" else "left"
        grid.add_column(_text(column.title), justify=side, overflow="fold")
    for row in table.rows:
        grid.add_row(*(_cell(cell, narrow) for cell in compress(row, shown)))
    return grid


def _cell(cell: Cell, narrow: bool = False) -> Text:
    if not (cell.badge or cell.note):
        return _text(cell.text)
    text = Text(": ").join([*_badge(cell.badge), *_lines(cell.text)])
    if text and cell.note and not (narrow and cell.text):
        return Text(" ").join([text, _text(join(["(", cell.note, ")"]), "dim")])
    return Text("\n").join(filter(None, [text, *_lines(cell.note, style="dim")]))


def _badge(badge: Badge | None) -> Iterator[Text]:
    """Only a bad one has its sign, so that it stands out where there is no colour."""
    if badge:
        sign = SIGNS["bad"] if badge.tone == "bad" else ""
        yield _text(join([sign, badge.label], " "), _COLOURS[badge.tone])
