"""`stopline size`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stopline.analysis.errors import UserError
from stopline.analysis.text import clock_time, duration, printable, quote
from stopline.service.cli.common import AsJson, PlanPath, read_plan, warn

if TYPE_CHECKING:
    from stopline.analysis.forecast.measurements import Measured
    from stopline.analysis.forecast.sizing import Sizing, Span

app = typer.Typer()

_Range = tuple[Callable[[float], bool], str]

_FRACTION: _Range = (lambda x: 0 <= x <= 1, "use a fraction from 0 to 1, such as 0.7 for 70%")
_SHARE: _Range = (lambda x: 0 < x <= 1, "use a fraction above 0 and up to 1, such as 0.2 for 20%")
_POSITIVE: _Range = (lambda x: 1e-12 <= x <= 1e12, "use a positive number, up to 1e12")
_RANGES: dict[str, _Range] = {
    "--daily-requests": _POSITIVE,
    "--base-rate": _FRACTION,
    "--population": _POSITIVE,
    "--rate": _FRACTION,
    "--sd": _POSITIVE,
    "--mean": (lambda x: abs(x) <= 1e12, "use a number within ±1e12"),
    "--stratum-share": _SHARE,
    "--scored-share": _SHARE,
    "--correlation": _FRACTION,
    "--returning": _FRACTION,
    "--busiest-share": (lambda x: 0.1 <= x <= 0.95, "use 0.1 (all are alike) to 0.95"),
    "--visit-requests": (lambda x: 1 <= x <= 1_000, "use 1 or more, such as 3"),
    "--p95-over-median": (lambda x: 1 < x <= 1_000, "use a ratio above 1, such as 3"),
}

_Named = list[str] | None


@app.command()
def size(
    plan_path: PlanPath,
    from_: Annotated[
        str | None,
        typer.Option("--from", metavar="ID", help="Measure what is not given on this experiment."),
    ] = None,
    daily_requests: Annotated[
        float | None, typer.Option(help="Requests a day, from everyone. [required without --from]")
    ] = None,
    base_rate: Annotated[
        float | None, typer.Option(help="The north star today, such as 0.7. [default: 0.5]")
    ] = None,
    population: Annotated[
        int | None,
        typer.Option(help="How many users or organisations there are. [default: the plan's]"),
    ] = None,
    rate: Annotated[
        _Named,
        typer.Option(
            metavar="METRIC[:STRATUM]=X",
            help="Another share today. [default: 0.5; less for rare events]",
        ),
    ] = None,
    sd: Annotated[
        _Named, typer.Option(metavar="METRIC=X", help="An amount's standard deviation.")
    ] = None,
    mean: Annotated[_Named, typer.Option(metavar="METRIC=X", help="An amount's mean.")] = None,
    stratum_share: Annotated[
        _Named, typer.Option(metavar="STRATUM=X", help="Its share of requests. [default: equal]")
    ] = None,
    scored_share: Annotated[
        float | None, typer.Option(help="Of requests, those scored or labelled. [default: 1]")
    ] = None,
    correlation: Annotated[
        float | None, typer.Option(help="Between one unit's outcomes. [default: 0.1; orgs 0.02]")
    ] = None,
    returning: Annotated[
        float | None, typer.Option(help="Of units, those with a history. [default: 0.5]")
    ] = None,
    busiest_share: Annotated[
        float | None, typer.Option(help="Of requests, the busiest tenth's. [default: 0.5]")
    ] = None,
    visit_requests: Annotated[
        float | None, typer.Option(help="Requests in one sitting, on average. [default: 2]")
    ] = None,
    p95_over_median: Annotated[
        float | None, typer.Option(help="How long latency's tail is. [default: 3]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Tell how long a plan takes, and how soon it catches harm.

    Harm here is one margin more than a rule tolerates. --from needs a server and an operator.
    """
    plan, text = read_plan(plan_path)
    numbers: dict[str, Any] = {
        "daily_requests": daily_requests,
        "base_rate": base_rate,
        "population": population,
        "scored_share": scored_share,
        "correlation": correlation,
        "returning": returning,
        "busiest_share": busiest_share,
        "visit_requests": visit_requests,
        "p95_over_median": p95_over_median,
    }
    given = {name: value for name, value in numbers.items() if value is not None}
    for name, value in given.items():
        _check("--" + name.replace("_", "-"), value, value)
    given |= {
        "rates": _by_name("--rate", rate),
        "deviations": _by_name("--sd", sd),
        "means": _by_name("--mean", mean),
        "stratum_shares": _by_name("--stratum-share", stratum_share),
    }

    from stopline.analysis.decision.warnings import config_notes
    from stopline.analysis.forecast import sizing
    from stopline.analysis.forecast.sizing_inputs import Assumptions

    measured = None if from_ is None else _measure(from_, text)
    found = sizing.size(plan, Assumptions(**given, measured=measured))
    for message in (*(note.message for note in config_notes(plan)), *found.notes):
        warn(message)
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        _print(found, measured)


def _measure(experiment: str, plan_text: str) -> "Measured":
    from stopline.analysis.forecast.measurements import Measured
    from stopline.service.remote.api import Remote, experiment_path

    path = experiment_path(experiment, "/measure")
    _, reply = Remote.from_environment().request("POST", path, plan_text.encode())
    return Measured.model_validate_json(reply)


def _check(option: str, number: float, typed: object) -> float:
    fits, remedy = _RANGES[option]
    if not fits(number):
        raise UserError(f"{option} is {quote(typed)}; {remedy}")
    return number


def _by_name(option: str, pairs: _Named) -> dict[str, float]:
    found = {}
    for pair in pairs or ():
        name, _, text = pair.rpartition("=")
        if not name:
            raise UserError(f"{option} is {quote(pair)}; write it as NAME=NUMBER")
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        found[name.strip()] = _check(option, number, pair)
    return found


def _print(found: "Sizing", measured: "Measured | None") -> None:
    from stopline.dashboards.document.model import Cell, Column, Paragraph, Table
    from stopline.dashboards.terminal.render import print_blocks

    steps = [["Step", "Can end after", "Harm halts it after"]]
    for step in found.steps:
        steps.append(
            [f"{step.step}: {step.percent:g}%", _time(step.seconds), _exposure(step.catch)]
        )
    goals = [["Goal, on the last step", "Margin", "Met after", "9 in 10", "Harm halts after"]]
    for goal in found.goals:
        name = goal.metric + (f" ({goal.stratum})" if goal.stratum else "")
        times = (goal.met.seconds, goal.met.most_seconds, goal.catch.seconds)
        goals.append([name, f"{goal.margin:g}", *map(_time, times)])
    tables = (
        Table(list(map(Column, titles)), [list(map(Cell, row)) for row in rows])
        for titles, *rows in (steps, goals)
    )
    legend = (
        "Times are medians from the start of a step. Harm is one margin more than a rule "
        "tolerates, in the north star for the steps. Out of reach is over 90 days."
    )
    print_blocks(Paragraph(_headline(found)), *tables, Paragraph(legend))
    print("\nThis assumes:", *map(printable, found.assumptions), sep="\n  ")
    if measured:
        whose = "the baseline of " * measured.baseline_only + measured.experiment
        since, until = (clock_time(each.timestamp()) for each in (measured.since, measured.until))
        print(f"\nMeasured on {printable(whose)}, from {since} to {until}.")


def _headline(found: "Sizing") -> str:
    if found.seconds is not None:
        most = "more than one in ten may never be"
        if found.most_seconds is not None:
            most = f"nine in ten within {duration(found.most_seconds)}"
        return (
            f"{found.experiment}: a sound candidate can be promoted in about "
            f"{duration(found.seconds)}; {most}."
        )
    remedy = "check the assumptions below, widen a margin, or make a goal a watch"
    if unfilled := [step.step for step in found.steps if step.seconds is None]:
        remedy = f"step {unfilled[0]} never gets its units, so start wider or lower step_units"
    return f"{found.experiment}: promotion is out of reach; {remedy}."


def _time(seconds: int | None) -> str:
    return "out of reach" if seconds is None else duration(seconds)


def _exposure(span: "Span | None") -> str:
    if span is None:
        return ""
    if span.requests is None:
        return _time(None)
    return f"{_time(span.seconds)}, {float(f'{span.requests:.2g}'):,.0f} candidate requests"
