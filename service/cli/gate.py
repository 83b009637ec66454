"""`stopline gate`, and the demo's stand-in for a test harness."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from stopline.analysis.errors import UserError
from stopline.analysis.text import quote
from stopline.service.cli.common import AsJson
from stopline.service.cli.report import ReportLang, format_of

app = typer.Typer()

_Cases = Annotated[Path, typer.Argument(metavar="CASES", help="JSON Lines, one case a line.")]


@app.command()
def gate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[CASES] BASELINE CANDIDATE",
            help="Two runs: results of Ragas, Bedrock or promptfoo, tables of scores, or events. "
            "CASES is JSON Lines, one case a line.",
        ),
    ],
    as_json: AsJson = False,
    report: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Write a report, .html or .md. May be repeated."),
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    k: Annotated[int, typer.Option("--k", min=1, max=9_999, help="For hit@k and its kin.")] = 5,
    margin: Annotated[
        float,
        typer.Option(
            help="The fall in `pass`, or in an evaluation's score as a share of its range, that a "
            "set must be able to rule out."
        ),
    ] = 0.05,
    better: Annotated[
        list[str] | None,
        typer.Option(metavar="SCORE=WAY", help="higher, lower or neither. May be repeated."),
    ] = None,
    pass_mark: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SCORE=VALUE",
            help="The worst score with which an evaluation's case passes. May be repeated.",
        ),
    ] = None,
    pick: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SYSTEM",
            help="Which provider or model to read from an evaluation of several, or the number of "
            "a promptfoo prompt. Give it once for both runs, or once for each.",
        ),
    ] = None,
    lang: ReportLang = "en",
) -> None:
    """Compare two runs of fixed cases, before any traffic.

    Exits 0 on advance, 3 on hold and 4 on halt. Exits 1 if the files cannot be read or paired.
    """
    if len(files) not in (2, 3):
        raise UserError("give BASELINE CANDIDATE, or CASES BASELINE CANDIDATE")
    if pick and len(pick) > 2:
        raise UserError("give --pick once for both runs, or once for each")
    if not 0 <= margin < 1:
        raise UserError(f"--margin is {margin:g}; use a fraction such as 0.05")
    ways = dict(map(_way, better or ()))
    marks = dict(map(_mark, pass_mark or ()))
    _check_outputs([*(report or ()), junit], files)
    reports = {path: format_of(path, "--report") for path in report or ()}

    from stopline.analysis.gate.model import Criteria
    from stopline.analysis.verdict import EXIT_CODES
    from stopline.dashboards.document.language import language
    from stopline.dashboards.document.render import to_file
    from stopline.dashboards.gate.junit import gate_junit
    from stopline.dashboards.gate.report import gate_document
    from stopline.dashboards.terminal.render import print_document
    from stopline.service.offline.gate import run_gate

    verdict = run_gate(
        files[0] if len(files) == 3 else None,
        (files[-2], files[-1]),
        Criteria(k=k, margin=margin, better=ways, pass_marks=marks),
        picks=(pick[0], pick[-1]) if pick else (None, None),
    )
    if as_json:
        print(verdict.model_dump_json(indent=2))
    else:
        print_document(gate_document(verdict, language(lang, terse=True)), answer_last=True)
    for path, format_ in reports.items():
        path.write_text(to_file(gate_document(verdict, language(lang)), format_), "utf-8")
    if junit:
        junit.write_text(gate_junit(verdict), "utf-8")
    raise typer.Exit(EXIT_CODES[verdict.decision])


def _way(given: str) -> tuple[str, Any]:
    name, _, way = given.rpartition("=")
    if not name or way not in ("higher", "lower", "neither"):
        remedy = "name a score and higher, lower or neither, as in score.length=neither"
        raise UserError(f"--better is {quote(given)}; {remedy}")
    return "score." + name.removeprefix("score."), way


def _mark(given: str) -> tuple[str, float]:
    name, _, value = given.rpartition("=")
    with suppress(ValueError):
        if name and math.isfinite(float(value)):
            return "score." + name.removeprefix("score."), float(value)
    remedy = "name a score and a number, as in faithfulness=0.8"
    raise UserError(f"--pass-mark is {quote(given)}; {remedy}")


def _check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    for path in filter(None, outputs):
        if path.resolve() in {given.resolve() for given in inputs}:
            raise UserError(f"{path} is one of the gate's inputs; write to another file")
        if not path.parent.is_dir():
            raise UserError(f"{path}: there is no directory {path.parent}; create it first")


@app.command("demo-replay")
def demo_replay(
    cases: _Cases,
    pipeline: Annotated[
        str, typer.Argument(metavar="PIPELINE", help="`baseline`, or a demo canary's id.")
    ],
) -> None:
    """Print a simulated pipeline's run of cases from the demo."""
    from stopline.collector.gate.case_file import CaseFile
    from stopline.service.demo.replay import replay

    for event in replay(list(CaseFile(cases).cases.values()), pipeline):
        print(json.dumps(event))
