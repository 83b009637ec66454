"""What another tool's evaluation says of each case, with none of its text, and the run it makes."""

import hashlib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from stopline.analysis.errors import UserError
from stopline.analysis.gate.cases import PASS, Case
from stopline.analysis.gate.directions import Way, is_expense
from stopline.analysis.gate.model import CaseResult, Criteria, Format, Miss, Place, Run
from stopline.analysis.plan.expressions import Cost, Latency, Score
from stopline.analysis.plan.metrics import ANSWERING, FAILED, Metric
from stopline.analysis.text import count, nearest, quote
from stopline.analysis.verdict import Note

LATENCY = Metric("latency.total", Latency("total"), "lower", "ms")
COST = Metric("cost", Cost(), "lower", "amount")
FAILURE = Metric("failure", FAILED, "lower")
OVERALL = "score.score"
"""What promptfoo makes of all a test's assertions."""
JUDGE = "judge"
"""Among an evaluation's versions, what did the scoring."""

YES = 0.5

_NEEDS = {"expected": "document ids", "expected_status": "status"}
_SHOWN_BY = {"expected": {"retrieved", "context"}, "forbidden": {"context", "cited"}}


def fingerprint(text: str) -> str:
    """The same for text that differs only in spacing, line ends or Unicode form."""
    plain = " ".join(unicodedata.normalize("NFC", text).split())
    return hashlib.sha256(plain.encode(errors="replace")).hexdigest()[:16]


@dataclass(slots=True)
class Row:
    place: Place
    id: str | None
    question: str | None
    """As a fingerprint."""
    values: dict[str, float]
    """By metric. One that the judge did not give is absent."""
    traits: Mapping[str, str] = field(default_factory=dict)
    """Fingerprints of whatever else may tell apart the rows of one question, such as who asks."""
    status: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """The case's own fields, such as `risk`."""
    documents: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Ids, under a request's names for them."""

    @property
    def failed(self) -> bool:
        return self.status in FAILED.statuses


@dataclass(frozen=True)
class Evaluation:
    name: str
    format: Format
    rows: Sequence[Row]
    ways: Mapping[str, Way]
    """For each score that the file names, even one that no row has."""
    verdicts: Sequence[str] = ()
    """The scores that say outright whether a case passed."""
    versions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: Sequence[Note] = ()


def criteria_for(given: Criteria, before: Evaluation, after: Evaluation) -> Criteria:
    """`given`, with each score's direction and pass mark filled in from the files."""
    better = {**before.ways, **after.ways}
    for name in before.ways.keys() & after.ways.keys():
        if len(known := {before.ways[name], after.ways[name]} - {"unknown"}) != 1:
            better[name] = "unknown"
        else:
            better[name] = known.pop()
    for name in sorted(given.pass_marks.keys() - better.keys()):
        hint = nearest(name, sorted(better))
        raise UserError(f"--pass-mark names {quote(name)}, which neither run has; {hint}")
    better |= given.better
    stated = [n for n in before.verdicts if n in after.verdicts and better[n] == "higher"]
    for name in given.pass_marks:
        if better[name] not in ("higher", "lower"):
            remedy = f"say which with --better {name}=higher, or lower"
            raise UserError(f"--pass-mark needs to know which way {name} is better; {remedy}")
    marks = dict.fromkeys(stated, YES) | given.pass_marks
    verdicts = [name for name in stated if name not in given.pass_marks]
    filled = {"better": dict(sorted(better.items())), "pass_marks": marks, "verdicts": verdicts}
    return given.model_copy(update=filled)


def checkable(cases: Sequence[Case], candidate: Evaluation) -> tuple[list[Case], list[Note]]:
    """The cases without what the candidate's file cannot show, since that would fail them unseen.

    What a case forbids stays, so that the gate holds if it cannot be checked.
    """
    unshown = dict.fromkeys(_unshown(candidate))
    asked = {case.id for case in cases if any(getattr(case, name) for name in unshown)}
    if not asked:
        return list(cases), []
    message = (
        f"the files give no document ids or no status, so what {count(len(asked), 'case')} expect "
        "is not checked"
    )
    note = Note(code="unchecked_expectations", message=message, figures={"n": len(asked)})
    return [c.model_copy(update=unshown) if c.id in asked else c for c in cases], [note]


def unlike(cases: Sequence[Case], before: Evaluation, after: Evaluation) -> str | None:
    """A case that fails on the baseline for want of a column could not break."""
    for file, other in ((before, after), (after, before)):
        for name in sorted(_unshown(file) - _unshown(other)):
            if any(getattr(case, name) for case in cases) and not _crashed(other):
                return (
                    f"{file.name} gives no {_NEEDS[name]}, which {other.name} gives and the cases' "
                    f"`{name}` needs; save both runs alike"
                )
    return None


def _unshown(file: Evaluation) -> set[str]:
    """The fields of a case that the file cannot be held to. A crash fails whatever is expected."""
    shown = {
        "expected": any(_SHOWN_BY["expected"] & row.documents.keys() for row in file.rows),
        "expected_status": any(row.status and not row.failed for row in file.rows),
    }
    return set() if _crashed(file) else {name for name in shown if not shown[name]}


def _crashed(file: Evaluation) -> bool:
    return all(row.failed for row in file.rows)


def needs_intake(cases: Sequence[Case]) -> bool:
    """Whether the cases ask for more than scores, which takes the live metrics and rules."""
    return any(case.expected or case.expected_status or case.forbidden for case in cases)


def scored_run(file: Evaluation, rows: Mapping[str, Row], criteria: Criteria) -> Run:
    results = {id_: result_of(row, criteria) for id_, row in rows.items()}
    values: dict[Metric, Mapping[str, float]] = {}
    if criteria.pass_marks:
        values[PASS] = _passes(results)
    if any(row.status for row in rows.values()) or file.format == "promptfoo":
        values[FAILURE] = {id_: float(row.failed) for id_, row in rows.items()}
    scores = [Metric(name, Score(name.partition(".")[2]), "higher", "amount") for name in file.ways]
    for metric in (*scores, LATENCY, COST):
        name = metric.name
        found = {id_: row.values[name] for id_, row in rows.items() if name in row.values}
        if is_expense(name):  # an error must not look fast
            found = {id_: value for id_, value in found.items() if not rows[id_].failed}
        if found or name in file.ways:
            values[metric] = found
    places = {id_: row.place for id_, row in rows.items()}
    return Run(results=results, values=values, versions=file.versions, places=places)


def with_requests(
    scored: Run, requested: Run, cases: Sequence[Case], rows: Mapping[str, Row], *, marked: bool
) -> Run:
    """Joins a run's scores to what the live metrics and rules made of its statuses and documents.

    `marked` is whether any score has a pass mark.
    """
    if requested.problem:
        return requested
    results = {}
    for case in cases:
        by_scores, result = scored.results[case.id], requested.results[case.id]
        # Where the right response was not to answer, that alone decides.
        is_settled = case.expected_status not in (None, "answered") or (
            not marked and bool(case.expected or case.expected_status)
        )
        if result.passed and not by_scores.passed and not is_settled:
            fields = ("passed", "stage", "symptoms", "missed")
            result = result.model_copy(update={name: getattr(by_scores, name) for name in fields})
        results[case.id] = result
    values = {**requested.values, **scored.values, PASS: _passes(results)}
    if not marked and not any(case.expected or case.expected_status for case in cases):
        del values[PASS]
    gaps = list(_unchecked(cases, rows))
    return replace(
        requested,
        results=results,
        values=values,
        versions=scored.versions,
        places=scored.places,
        permission_gaps=gaps,
    )


def _unchecked(cases: Sequence[Case], rows: Mapping[str, Row]) -> Iterator[str]:
    if blind := [
        case.id
        for case in cases
        if case.forbidden and not (row := rows[case.id]).failed
        if not _SHOWN_BY["forbidden"] & row.documents.keys()
    ]:
        yield (
            f"the file does not say which documents were used in {count(len(blind), 'case')} with "
            f"`forbidden` ones, such as {quote(blind[0])}; add a column context_ids, or check "
            "those cases with a run of events"
        )


def result_of(row: Row, criteria: Criteria) -> CaseResult:
    marked = {name: mark for name, mark in criteria.pass_marks.items() if name in row.values}
    result = _by_status(row.status, is_scored=0 < len(marked) == len(criteria.pass_marks))
    missed = [
        Miss(metric=name, value=value, pass_mark=None if name in criteria.verdicts else mark)
        for name, mark in marked.items()
        if (value := row.values[name]) != mark
        if (value < mark) == (criteria.better[name] == "higher")
    ]
    if missed and result.passed is not False:
        return CaseResult(passed=False, status=row.status, stage="unexplained", missed=missed)
    return result


def _passes(results: Mapping[str, CaseResult]) -> dict[str, float]:
    return {id_: float(r.passed) for id_, r in results.items() if r.passed is not None}


@cache
def _by_status(status: str | None, *, is_scored: bool) -> CaseResult:
    if status in FAILED.statuses:
        return CaseResult(passed=False, status=status, stage="unexplained", symptoms=["failed"])
    if status and status not in ANSWERING:
        return CaseResult(
            passed=False, status=status, stage="wrong_status", symptoms=["wrong_status"]
        )
    return CaseResult(passed=is_scored or None, status=status)
