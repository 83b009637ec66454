"""Arguments and output that several commands share."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from stopline.analysis.errors import UserError
from stopline.analysis.text import count, printable, quote

if TYPE_CHECKING:
    from stopline.analysis.plan.model import Plan
    from stopline.analysis.verdict import Verdict
    from stopline.collector.events.lines import Piece, Receipt
    from stopline.collector.files.open import EventFile

PlanPath = Annotated[Path, typer.Argument(metavar="PLAN", help="The plan, in TOML.")]
ExperimentId = Annotated[str, typer.Argument(metavar="ID", help="The experiment's id.")]
EventPaths = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="JSON Lines, CSV, TSV or Parquet; gzip too.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why; it goes in the audit log.")]

_LINES_PER_UPDATE = 4_096


def read_plan(path: Path, *, to_start: bool = False) -> tuple["Plan", str]:
    """The plan, and its text."""
    from stopline.analysis.plan.parse import MAX_EXPORTED_PLAN_BYTES, decode_plan, parse_plan

    with path.open("rb") as file:
        text = decode_plan(file.read(MAX_EXPORTED_PLAN_BYTES + 1), str(path))
    return parse_plan(text, str(path), to_start=to_start), text


def refuse_both(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise UserError("both --json and --csv are given; choose one")


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def with_progress(name: str, file: "EventFile") -> Iterator["Piece"]:
    """The file's pieces, with a progress bar if someone is at a terminal to see it."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from stopline.collector.events.lines import Line

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(f"Reading {escape(printable(name))}", total=file.size)
        for index, piece in enumerate(file.pieces()):
            if not index % _LINES_PER_UPDATE or type(piece) is not Line:
                progress.update(task, completed=file.position)
            yield piece


def report_receipt(path: Path, receipt: "Receipt", notes: Iterable[str]) -> None:
    for line, error in receipt.first_refusals:
        warn(f"{path}:{line}: {error}")
    if receipt.refused:
        unlisted = receipt.refused - len(receipt.first_refusals)
        more = f" ({unlisted:,} not listed)" if unlisted else ""
        warn(f"{path}: {count(receipt.refused, 'line')} refused{more}, {receipt.accepted:,} kept")
    if receipt.unknown_fields:
        names = ", ".join(map(quote, sorted(receipt.unknown_fields)))
        warn(f"{path}: unknown fields were left out: {names}")
    for note in notes:
        warn(f"{path}: {note}")


def print_verdict(verdict: "Verdict", **context: Any) -> None:
    """`context` is for `verdict_document`."""
    from stopline.dashboards.document.language import language
    from stopline.dashboards.terminal.render import print_document
    from stopline.dashboards.terminal.verdict import verdict_document

    print_document(verdict_document(verdict, language("en", terse=True), **context))


def exit_with(verdict: "Verdict", as_json: bool, **context: Any) -> NoReturn:
    """Prints a verdict, and exits 0 on advance or promote, 3 on hold and 4 on halt."""
    from stopline.analysis.verdict import EXIT_CODES

    if as_json:
        print(verdict.model_dump_json(indent=2))
    else:
        print_verdict(verdict, **context)
    raise typer.Exit(EXIT_CODES[verdict.decision])


def _option(name: str, help: str) -> Any:
    return typer.Option(envvar=f"STOPLINE_{name}", metavar="URL", help=help)


_SECRET = "It is a secret, so prefer the variable."

Alertmanager = Annotated[
    list[str] | None, _option("ALERTMANAGER", "Send pages here. Repeat it for each replica.")
]
Webhook = Annotated[
    list[str] | None, _option("WEBHOOK", f"Post halts and decisions here, as JSON. {_SECRET}")
]
SlackWebhook = Annotated[
    list[str] | None, _option("SLACK_WEBHOOK", f"The same, in Slack's format. {_SECRET}")
]
PublicUrl = Annotated[
    str | None, _option("PUBLIC_URL", "Stopline as a browser reaches it, for links in alerts.")
]
RunbookUrl = Annotated[
    str | None, _option("RUNBOOK_URL", "Where you publish docs/runbook.md, for links in alerts.")
]
