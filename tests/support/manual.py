"""Reads the docs, so that tests can run their examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

_CODE_OR_HEADING = re.compile(r"^```.*?^```|^(#+) ([^\n]*)", re.MULTILINE | re.DOTALL)


def sections(text):
    """Each heading's text, with that of its subheadings, by the anchor that GitHub gives it."""
    headings = [found for found in _CODE_OR_HEADING.finditer(text) if found[1]]
    result = {}
    for at, heading in enumerate(headings):
        ends = (later.start() for later in headings[at + 1 :] if len(later[1]) <= len(heading[1]))
        anchor = re.sub(r"[^\w -]", "", heading[2]).lower().replace(" ", "-")
        result[anchor] = text[heading.start() : next(ends, None)]
    return result


def page(name):
    """A whole page, or with `#anchor` one section of it."""
    path, _, anchor = name.partition("#")
    text = (ROOT / path).read_text()
    return sections(text)[anchor] if anchor else text


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


def transcript(name):
    """Each `$` line of a page, with the exit code in its comment and the lines shown under it."""
    steps = re.split(r"^\$ ", "".join(blocks(name, "console")), flags=re.MULTILINE)[1:]
    assert steps
    for command, *shown in map(str.splitlines, steps):
        status = re.search(r"# exits (\d)", command)
        yield command, int(status[1]) if status else 0, [line.strip("…") for line in shown]


def shape(text):
    """Without its figures, which may differ from the page's where they depend on the clock."""
    return re.sub(r"[+-]?\d[\d,.e+-]*", "9", " ".join(text.split()))
