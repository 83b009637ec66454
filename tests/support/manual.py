"""Reads the docs, so that tests can run their examples."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from stopline.service.cli.main import app
from tests.support.services import environment

ROOT = Path(__file__).parents[2]

_OPEN_A_STORE = ("analyze", "gate", "restore")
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


def run_line(line, url, token=None):
    """Its exit code and output. A command that only calls the server runs in this process, which
    saves its imports."""
    variables = {"STOPLINE_URL": url, "STOPLINE_TOKEN": token or ""}
    command, _, file = line.partition(" > ")
    program, *arguments = shlex.split(command, comments=True)
    if program == "stopline" and arguments[0] not in _OPEN_A_STORE:
        variables["STOPLINE_DATA"] = None
        done = CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False)
        if file:
            Path(file).write_text(done.stdout)
        return done.exit_code, done.output
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = environment(**variables, PATH=path, no_proxy="*")
    done = subprocess.run(line, shell=True, env=variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def shape(text):
    """Without its figures, which may differ from the page's where they depend on the clock."""
    return re.sub(r"[+−-]?\d[\d,.e+-]*", "9", " ".join(text.split()))
