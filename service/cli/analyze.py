"""`stopline analyze`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stopline.analysis.errors import UserError
from stopline.analysis.text import quote
from stopline.service.cli.common import (
    AsJson,
    EventPaths,
    PlanPath,
    exit_with,
    read_plan,
    report_receipt,
    warn,
    with_progress,
)
from stopline.service.cli.report import ReportLang, format_of, save_report

if TYPE_CHECKING:
    from stopline.analysis.critical.findings import Findings
    from stopline.analysis.decision.decide import Judgement
    from stopline.analysis.diagnosis.model import FailureList
    from stopline.analysis.diagnosis.period import Period
    from stopline.analysis.rollout import Rollout
    from stopline.collector.store.client import Store

app = typer.Typer()


@app.command()
def analyze(
    plan_path: PlanPath,
    paths: EventPaths,
    as_json: AsJson = False,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Also write a report: .html or .md.")
    ] = None,
    lang: ReportLang = "en",
    failures: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Also write every failed request: .csv.")
    ] = None,
    suspects: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="Also write every request that may have leaked: .csv."),
    ] = None,
) -> None:
    """Judge files of events against a plan, with no server.

    Exits 0 on advance or promote, 3 on hold and 4 on halt.
    """
    from stopline.collector.files.open import EventFile

    report_format = report and format_of(report, "--report")
    for option, out in (("--failures", failures), ("--suspects", suspects)):
        if out:
            _check_csv_path(option, out, paths)
    plan, plan_text = read_plan(plan_path)
    files = {path: EventFile(path, plan) for path in paths}

    from stopline.service.offline.scratch import scratch_store
    from stopline.service.preload import STATSMODELS, preload

    preload("stopline.service.offline.analyze", STATSMODELS)
    with scratch_store() as store:
        from stopline.service.offline.analyze import judge, load

        accepted = 0
        for path, file in files.items():
            receipt = load(store, plan, path.name, with_progress(path.name, file))
            receipt.add(0, file.refusals, ())
            report_receipt(path, receipt, file.notes)
            accepted += receipt.accepted
        judged = judge(store, plan, [f.reviewed_at for f in files.values() if f.reviewed_at])
        verdict = judged.verdict
        if not accepted and verdict.decision != "halt":
            raise UserError("no line could be read, so there is nothing to judge")
        if report and report_format:
            from stopline.dashboards.report.build import gather, write
            from stopline.dashboards.report.data import Source

            source = Source(plan_text, [(path.name, file.sha256) for path, file in files.items()])
            save_report(report, write(gather(store, judged, source), lang, report_format).encode())
        if failures:
            _save_failures(failures, store, judged)
        if suspects:
            _save_suspects(suspects, store, judged)
        found = None if as_json else _stages(store, judged)
    if not len(judged.facts):
        warn(f'no request is stamped for this plan; each needs "arms": {{"{plan.id}": …}}')
    exit_with(verdict, as_json, found=found, from_files=True)


def _check_csv_path(option: str, path: Path, inputs: list[Path]) -> None:
    """Before the work begins, so that a slip costs no wait and overwrites no input."""
    given = f"{option} is {quote(str(path))}"
    if path.suffix.lower() != ".csv":
        raise UserError(f"{given}; give a name that ends in .csv")
    if not path.parent.is_dir():
        raise UserError(f"{given}; make its directory first")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"{given}, which is one of the files to judge; give another name")


def _save_failures(path: Path, store: "Store", judged: "Judgement") -> None:
    from stopline.collector.diagnosis.failure_list import every_failure
    from stopline.dashboards.spreadsheets import failures_csv

    with path.open("wb") as file:
        file.writelines(failures_csv(every_failure(store, *_subject(judged))))
    warn(f"The failures are in {path}")


def _save_suspects(path: Path, store: "Store", judged: "Judgement") -> None:
    from stopline.collector.critical.coverage import all_suspects
    from stopline.dashboards.spreadsheets import suspects_csv

    path.write_bytes(suspects_csv(all_suspects(store, judged.rollout)).encode())
    warn(f"The suspect requests are in {path}")


def _stages(store: "Store", judged: "Judgement") -> "FailureList | None":
    """It reads every request again, so only where the verdict has a fault to explain."""
    from stopline.collector.diagnosis.failure_list import list_failures
    from stopline.dashboards.tables.causes import need_a_cause, setbacks

    if not need_a_cause(setbacks(judged.verdict)):
        return None
    return list_failures(store, *_subject(judged), limit=0)


def _subject(judged: "Judgement") -> tuple["Rollout", "Findings", "Period"]:
    from stopline.analysis.diagnosis.period import period_of_look

    period = period_of_look(judged.rollout, judged.verdict, judged.seen.arrived)
    return judged.rollout, judged.findings, period
