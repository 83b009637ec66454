from stopline.dashboards.document.model import Badge, Cell, Column, Paragraph, Point, Points, Table
from stopline.dashboards.document.text import Name
from stopline.dashboards.terminal.render import print_blocks

ODD = "[red]:smile:\x1b[2J\n"


def test_text_stays_text_wherever_it_stands(capsys):
    cell = Cell(ODD, Name(ODD), Badge("good", ODD))
    table = Table([Column(ODD)], [[cell]], ODD, ODD)
    print_blocks(table, Points([Point(ODD, ODD)], ODD), Paragraph(ODD))
    printed = capsys.readouterr().out
    assert printed.count(r"[red]:smile:\x1b[2J\n") == 10
    assert "\x1b" not in printed


def test_a_narrow_terminal_moves_notes_down_and_names_the_column_that_it_drops(capsys, monkeypatch):
    columns = [Column("name"), Column("share", "number"), Column("extra", spare=True)]
    table = Table(columns, [[Cell("a"), Cell("5%", "n = 1,000"), Cell("x" * 50)]])

    def rows(width):
        monkeypatch.setenv("COLUMNS", width)
        print_blocks(table)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:]]

    assert rows("80") == ["a 5% (n = 1,000) " + "x" * 50]
    assert rows("60") == ["a 5%", "n = 1,000", "A wider terminal, or --json, also shows: extra."]


def test_a_long_table_has_one_whole_line_for_each_row(capsys):
    rows = [[Cell(f"r{n}"), Cell(str(n), "a note")] for n in range(100)]
    odd = [[Cell("문서"), Cell("7")], [Cell("x" * 200), Cell("[red]\n\x1b")]]
    print_blocks(Table([Column("id"), Column("n", "number")], [*rows, *odd]))
    title, first, *_, wide, long = shown = capsys.readouterr().out.splitlines()
    assert len(shown) == 103
    assert (first.split(maxsplit=1), len(title)) == (["r0", "0 (a note)"], len(first))
    assert len(wide) == len(first) - 2  # each of its two letters takes two places
    assert long == "x" * 200 + "  [red]\\n\\x1b"
