"""The offline gate. Each run of events goes through the usual intake, into a store of its own."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from stopline.analysis.errors import UserError
from stopline.analysis.gate import evaluation
from stopline.analysis.gate.cases import Case
from stopline.analysis.gate.decide import judge
from stopline.analysis.gate.model import ARMS, Criteria, GateVerdict, Input, Run
from stopline.analysis.gate.pairing import pair
from stopline.analysis.text import count, quote
from stopline.analysis.verdict import Note
from stopline.collector.events.lines import Line, Receipt
from stopline.collector.files.open import EventFile
from stopline.collector.files.source import Source
from stopline.collector.gate.case_file import CaseFile
from stopline.collector.gate.evaluation_file import holds_events, read_evaluation
from stopline.collector.gate.fields import Reading
from stopline.collector.gate.run_file import PLAN, RunLines, cases_in, request_lines
from stopline.collector.gate.run_results import read_run
from stopline.collector.store.client import Store
from stopline.service.offline import analyze
from stopline.service.offline.scratch import scratch_store

NewStore = Callable[[], AbstractContextManager[Store]]


def run_gate(
    cases_path: Path | None,
    run_paths: tuple[Path, Path],
    criteria: Criteria,
    new_store: NewStore = scratch_store,
    picks: Sequence[str | None] = (None, None),
) -> GateVerdict:
    """`run_paths` and `picks` are the baseline's and the candidate's. Raises UserError."""
    case_file = CaseFile(cases_path) if cases_path else None
    sources = [Source(path) for path in run_paths]
    inputs, notes, are_events = {}, [], _are_events(sources)
    if cases_path and case_file:
        inputs["cases"] = Input(file=cases_path.name, sha256=case_file.sha256, format="cases")
        paired_by = set() if are_events else {"question"}
        notes += _left_out(cases_path, case_file.unknown_fields - paired_by)
    for arm, source in zip(ARMS, sources, strict=True):
        inputs[arm] = Input(file=source.path.name, sha256=source.sha256)
    if not are_events:
        verdict = _of_evaluations(case_file, sources, criteria, inputs, new_store, picks)
    elif criteria.pass_marks or any(picks):
        raise UserError("--pass-mark and --pick are for evaluation files, and these hold events")
    else:
        verdict = _of_events(case_file, run_paths, criteria, inputs, new_store)
    return _with_notes(verdict, notes)


def _are_events(sources: Sequence[Source]) -> bool:
    """Beside events, a file that is nothing else is a damaged run, and intake says how."""
    others = [source for source in sources if not holds_events(source)]
    if len(others) != 1:
        return not others
    mixed = None
    with suppress(UserError):
        mixed = read_evaluation(others[0], Reading(others[0].name))
    if mixed:
        raise UserError(
            f"{mixed.name} is an evaluation, and the other run is events; save both alike"
        )
    return True


def _of_events(
    case_file: CaseFile | None,
    paths: tuple[Path, Path],
    criteria: Criteria,
    inputs: Mapping[str, Input],
    new_store: NewStore,
) -> GateVerdict:
    files = [EventFile(path, None) for path in paths]
    cases = case_file.cases if case_file else cases_in(file.lines() for file in files)
    runs, notes = [], []
    for arm, file in zip(ARMS, files, strict=True):
        run, receipt = _take_in(file.path, file.lines(), arm, cases, criteria, new_store)
        runs.append(run)
        notes += _left_out(file.path, receipt.unknown_fields)
    return _with_notes(judge(list(cases.values()), runs[0], runs[1], criteria, inputs), notes)


def _of_evaluations(
    case_file: CaseFile | None,
    sources: Sequence[Source],
    given: Criteria,
    inputs: Mapping[str, Input],
    new_store: NewStore,
    picks: Sequence[str | None],
) -> GateVerdict:
    before, after = files = [
        read_evaluation(source, Reading(source.name, given.better, pick))
        for source, pick in zip(sources, picks, strict=True)
    ]
    criteria = evaluation.criteria_for(given, before, after)
    listed, questions = (case_file.cases, case_file.questions) if case_file else ({}, {})
    paired = pair(before, after, listed, questions, criteria)
    cases, notes = evaluation.checkable(paired.cases, after)
    problem = paired.problem or evaluation.unlike(paired.cases, before, after)
    runs, inputs = [], dict(inputs)
    for arm, source, file, rows, pick in zip(ARMS, sources, files, paired.rows, picks, strict=True):
        inputs[arm] = inputs[arm].model_copy(update={"format": file.format, "pick": pick})
        run = evaluation.scored_run(file, rows, criteria)
        if evaluation.needs_intake(cases):
            its = {case.id: case for case in cases if case.id in rows}
            requests, _ = _take_in(source.path, request_lines(rows), arm, its, criteria, new_store)
            marked = bool(criteria.pass_marks)
            run = evaluation.with_requests(run, requests, list(its.values()), rows, marked=marked)
        runs.append(replace(run, problem=problem or run.problem))
    verdict = judge(cases, runs[0], runs[1], criteria, inputs)
    return _with_notes(verdict, [*paired.notes, *notes, *before.notes, *after.notes])


def _take_in(
    path: Path,
    lines: Iterable[Line],
    arm: str,
    cases: Mapping[str, Case],
    criteria: Criteria,
    new_store: NewStore,
) -> tuple[Run, Receipt]:
    run = RunLines(str(path), arm, cases, time.time())
    with new_store() as store:
        receipt = analyze.load(store, PLAN, path.name, run.complete(lines))
        return read_run(store, cases, criteria.k, _refusal(path, receipt) or run.problem), receipt


def _with_notes(verdict: GateVerdict, notes: Iterable[Note]) -> GateVerdict:
    once = {note.message: note for note in (*verdict.warnings, *notes)}
    return verdict.model_copy(update={"warnings": list(once.values())})


def _left_out(path: Path, fields: set[str]) -> list[Note]:
    message = (
        f"unknown fields in {path.name} were left out: {', '.join(map(quote, sorted(fields)))}"
    )
    return [Note(code="unknown_fields", message=message)] if fields else []


def _refusal(path: Path, receipt: Receipt) -> str | None:
    """A dropped line could be the score that fails a case, so none may be dropped."""
    if not receipt.refused:
        return None
    line, error = receipt.first_refusals[0]
    more = f" ({count(receipt.refused - 1, 'more line')} refused)" if receipt.refused > 1 else ""
    return f"{path}:{line}: {error}{more}"
