"""After a leak: `stopline exposures`, `access`, `dismiss` and `reopen`."""

import sys
from typing import Annotated
from urllib.parse import urlencode

import typer

from stopline.analysis.errors import UserError
from stopline.analysis.text import printable, quote
from stopline.service.cli.common import AsCsv, AsJson, ExperimentId, Reason, refuse_both
from stopline.service.cli.rollout import command_for, standing
from stopline.service.remote.api import Remote, experiment_path

app = typer.Typer()

_MOST_REQUESTS = 100


@app.command()
def exposures(
    experiment: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Only this experiment's.")
    ] = None,
    document: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this document's, or those under it.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's.")] = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """List who saw a document that they may not read. It is never cut short."""
    from stopline.analysis.critical.exposures import Exposures
    from stopline.dashboards.spreadsheets import exposures_csv

    refuse_both(as_json, as_csv)
    remote = Remote.from_environment()
    content = _get(remote, "/v1/exposures", experiment=experiment, document=document, user=user)
    if as_json:
        print(Exposures.model_validate_json(content).model_dump_json(indent=2))
    elif as_csv:
        sys.stdout.buffer.write(exposures_csv(Exposures.model_validate_json(content)).encode())
    else:
        print_exposures(content)


def print_exposures(content: bytes) -> None:
    """The counts come last, where a long list cannot push them off the screen."""
    from stopline.analysis.critical.exposures import Exposures
    from stopline.dashboards.document.language import language
    from stopline.dashboards.document.model import Paragraph
    from stopline.dashboards.tables.access import exposure_table
    from stopline.dashboards.tables.exposures import extent
    from stopline.dashboards.terminal.render import print_blocks

    found, say = Exposures.model_validate_json(content), language("en", terse=True)
    if found.rows:
        print_blocks(exposure_table(found.rows, say), Paragraph(extent(found, say)))
    else:
        print_blocks(Paragraph(say("exposures.none")))


@app.command()
def access(
    user: Annotated[str, typer.Argument(metavar="USER", help="The user's id.")],
    document: Annotated[str, typer.Argument(metavar="DOCUMENT", help="The document's id.")],
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Instead of now. UTC, unless it has a zone.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a user may read a document, and which entries decide that."""
    from stopline.analysis.permissions.explanation import Explanation
    from stopline.collector.events.times import read_typed_time
    from stopline.dashboards.document.language import language
    from stopline.dashboards.tables.access import explanation_blocks
    from stopline.dashboards.terminal.render import print_blocks

    if not (user and document):
        raise UserError("the user and the document must both be given")
    try:
        time = at and read_typed_time(at).isoformat()
    except ValueError:
        raise UserError(f"--at is {quote(at or '')}; write it like 2026-05-28 19:26:40") from None
    content = _get(Remote.from_environment(), "/v1/access", user=user, document=document, at=time)
    explanation = Explanation.model_validate_json(content)
    if as_json:
        print(explanation.model_dump_json(indent=2))
    else:
        print_blocks(*explanation_blocks([explanation], language("en", terse=True)))


@app.command()
def dismiss(
    experiment: ExperimentId,
    reason: Reason,
    requests: Annotated[
        list[str] | None,
        typer.Option("--request", metavar="ID", help="Only this request's. You may repeat it."),
    ] = None,
    refused: Annotated[
        bool, typer.Option("--refused", help="Set aside the refused lines so far instead.")
    ] = False,
) -> None:
    """Set aside reported failures and suspect requests. It undoes no halt."""
    from stopline.dashboards.document.language import language
    from stopline.dashboards.document.model import Block, Paragraph
    from stopline.dashboards.tables.dismissal import dismissed_failures
    from stopline.dashboards.terminal.render import print_blocks

    if requests and refused:
        raise UserError("both --request and --refused are given; choose one")
    if len(requests or ()) > _MOST_REQUESTS:
        raise UserError(f"--request is given over {_MOST_REQUESTS} times; dismiss them in parts")
    asked = {"reason": reason, "requests": requests or None, "refused": refused}
    reply = Remote.from_environment().post(experiment_path(experiment, "/dismiss"), asked)
    say = language("en", terse=True)
    failures = [(f["rule"], f["request_id"], f["document"]) for f in reply["failures"]]
    blocks: list[Block] = [Paragraph(say("dismissal.done"))]
    blocks += dismissed_failures(failures, len(failures), say)
    if reply["suspects"]:
        blocks.append(Paragraph(say("dismissal.suspects", n=reply["suspects"])))
    if refused or not (failures or reply["suspects"]):
        blocks = [Paragraph(say("dismissal.refused" if refused else "console.dismissed_already"))]
    print_blocks(*blocks)
    print("\n" + printable(f"{experiment}: {standing(reply['verdict'])}"))


app.command("reopen", help="Turn a critical halt into a pause, if its failures were false.")(
    command_for("reopen")
)


def _get(remote: Remote, path: str, **given: str | None) -> bytes:
    query = urlencode({name: value for name, value in given.items() if value})
    return remote.request("GET", f"{path}?{query}")[1]
