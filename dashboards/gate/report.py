"""The gate's verdict as a document, for HTML, Markdown and the terminal alike."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from heapq import nsmallest
from itertools import islice

from stopline.analysis.diagnosis.stages import STAGES
from stopline.analysis.gate.model import (
    ARMS,
    CANDIDATE,
    CaseChange,
    CaseResult,
    Fall,
    GateVerdict,
    Input,
    Paired,
    pass_row,
)
from stopline.analysis.text import printable
from stopline.dashboards.document.language import UNKNOWN, Language, capital
from stopline.dashboards.document.model import (
    Answer,
    Badge,
    Block,
    Cell,
    Column,
    Document,
    Paragraph,
    Points,
    Section,
    Table,
    Tone,
)
from stopline.dashboards.document.text import Name, Words, join
from stopline.dashboards.gate.phrases import difference, evidence, place
from stopline.dashboards.gate.reasons import reason_point
from stopline.dashboards.tables.comparisons import badge_of, decision_badge, observed
from stopline.dashboards.tables.critical_rules import critical_table
from stopline.dashboards.tables.failures import expected
from stopline.dashboards.tables.notes import note_point

_LISTED, _LISTED_BRIEFLY = 100, 5
_NAMED_VERSIONS = 5
_CHANGES: dict[str, Tone] = {
    "broke": "bad",
    "mended": "good",
    "still_fails": "wait",
    "still_passes": "unknown",
    "unjudged": "unknown",
}
_ARM_TITLES = ("record.baseline", "record.candidate")


def gate_document(verdict: GateVerdict, say: Language) -> Document:
    """In a terse language it lists fewer cases, and leaves out what did not change."""
    broken, others = _notable(verdict, say)
    sections: dict[str, list[Block]] = {
        "allowed" if verdict.decision == "advance" else "broke": list(_cases(broken, say)),
        "summary": [*_tallies(verdict, say), *_versions(verdict, say)],
        "critical": list(_critical(verdict, say)),
        "metrics": list(_metrics(verdict, say)),
        "cases": list(_cases(others, say)),
        "falls": list(_falls(verdict, say)),
        "ranks": list(_slips(verdict, say)),
        "inputs": [] if say.terse else [_inputs(verdict, say)],
    }
    if listing := [key for key in ("allowed", "broke", "cases", "falls") if sections.get(key)]:
        sections[listing[0]] += _legend(verdict, say)
    size, files = verdict.arms[verdict.baseline], {a: _title(verdict.inputs[a]) for a in ARMS}
    cases, groups = say.count(size.requests, "case"), say.count(size.units, "group")
    points = [reason_point(verdict, reason, say) for reason in verdict.reasons]
    points += (note_point(note, say) for note in verdict.warnings)
    sentence = say(f"gate.answer.{verdict.decision}")
    return Document(
        lang=say.code,
        kind=say("gate.kind"),
        title=printable(str(say("gate.against", **files))),
        facts=[
            say("gate.size", cases=cases, groups=groups),
            *([] if verdict.of_evaluations else [f"k = {verdict.criteria.k}"]),
            say("gate.margin", margin=say.size(verdict.criteria.margin, "share")),
            *_pass_marks(verdict, say),
        ],
        answer=Answer(decision_badge(verdict.decision, say), sentence, points=points),
        sections=[
            Section(name, say(f"gate.title.{name}"), blocks)
            for name, blocks in sections.items()
            if blocks
        ],
    )


def _title(given: Input) -> str:
    return f"{given.file} ({given.pick})" if given.pick else given.file


def _pass_marks(verdict: GateVerdict, say: Language) -> Iterator[Words]:
    criteria = verdict.criteria
    for name, mark in criteria.pass_marks.items():
        if name not in criteria.verdicts:
            sign = "≥" if criteria.better[name] == "higher" else "≤"
            yield say("gate.pass_mark", score=Name(name), mark=f"{sign} {mark:.12g}")


def _legend(verdict: GateVerdict, say: Language) -> Iterator[Paragraph]:
    if verdict.of_evaluations:
        places = say("gate.places", file=Name(verdict.inputs[CANDIDATE].file))
        is_hashed = any(re.match(r"q-[0-9a-f]{16}", case.id) for case in verdict.cases)
        hashes = say("gate.hashes", prefix=Name("q-")) if is_hashed else ""
        yield Paragraph(join([places, hashes], " "), quiet=True)


def _tallies(verdict: GateVerdict, say: Language) -> Iterator[Table]:
    if all(case.change == "unjudged" for case in verdict.cases):
        return
    kinds = [kind for kind in _CHANGES if kind != "unjudged" or verdict.changes.get("unjudged")]
    sets: dict[Words, list[CaseChange]] = {say("metrics.all"): verdict.cases}
    sets |= {Name(s): [case for case in verdict.cases if case.split == s] for s in verdict.splits}
    changes = say.columns(*(f"gate.change.{kind}" for kind in kinds), kind="number")
    rows = [
        [Cell(name), *(Cell(f"{sum(c.change == kind for c in some):,}") for kind in kinds)]
        for name, some in sets.items()
    ]
    yield Table([Column(say("gate.cases")), *changes], rows)
    before = Counter(case.baseline.stage for case in verdict.cases)
    after = Counter(case.candidate.stage for case in verdict.cases)
    if verdict.of_evaluations and {*before, *after} <= {None, "unexplained"}:
        return  # scores do not show where an answer went wrong
    if rows := [
        [Cell(say.term("stage.name", stage)), Cell(f"{before[stage]:,}"), Cell(f"{after[stage]:,}")]
        for stage in STAGES
        if before[stage] or after[stage]
    ]:
        yield Table([Column(say("gate.stage")), *say.columns(*_ARM_TITLES, kind="number")], rows)


def _versions(verdict: GateVerdict, say: Language) -> Iterator[Block]:
    differs, same = Cell(badge=Badge("wait", say("gate.differs"))), Cell(say("record.same"))
    if rows := [
        [
            Cell(Name(version.name)),
            *(
                Cell(say.listing(list(map(Name, values)), _NAMED_VERSIONS) or UNKNOWN)
                for values in (version.baseline, version.candidate)
            ),
            differs if version.differs else same,
        ]
        for version in verdict.versions
        if version.differs or not say.terse
    ]:
        yield Table(say.columns("gate.version", *_ARM_TITLES, "gate.changed"), rows)
    if any(max(len(v.baseline), len(v.candidate)) > _NAMED_VERSIONS for v in verdict.versions):
        yield Paragraph(say("gate.all_versions"), quiet=True)


def _critical(verdict: GateVerdict, say: Language) -> Iterator[Block]:
    is_idle = all(row.status == "not_monitored" for row in verdict.critical)
    if not (verdict.of_evaluations and is_idle):  # a note says so
        yield critical_table(verdict, ARMS, say, "case")
    if alerts := [reason_point(verdict, alert, say) for alert in verdict.alerts]:
        yield Points(alerts, say("gate.alerts"))


def _metrics(verdict: GateVerdict, say: Language) -> Iterator[Block]:
    def by_metric(rows: Iterable[Paired]) -> list[tuple[Words, Paired]]:
        own = (row for row in rows if row.stratum is None and not row.repeats_pass)
        return [(say.metric_name(row.metric), row) for row in own]

    parts: list[tuple[Words, Paired]] = [
        (Name(split), row) for split, rows in verdict.splits.items() if (row := pass_row(rows))
    ]
    parts += (
        (say.stratum(r.stratum), r) for r in verdict.comparisons if r.stratum and r.metric == "pass"
    )
    holdout = verdict.splits["holdout"] if len(verdict.splits) > 1 and not say.terse else []
    figures = say.columns(*_ARM_TITLES, "gate.groups", "metrics.difference", kind="number")
    for title, first, rows in (
        ("", say("metrics.metric"), by_metric(verdict.comparisons)),
        (say("gate.by_part"), say("gate.cases"), parts),
        (say("gate.holdout"), say("metrics.metric"), by_metric(holdout)),
    ):
        if rows:
            columns = [Column(first), *figures, Column(say("metrics.result"))]
            lead = "" if title else say.gloss("gate.paired")
            yield Table(columns, [_metric_row(*row, verdict, say) for row in rows], title, lead)


def _metric_row(name: Words, row: Paired, verdict: GateVerdict, say: Language) -> list[Cell]:
    badge, way = badge_of(row, say), verdict.criteria.better.get(row.metric, "higher")
    repeats = list(map(Name, _repeats_of_pass(verdict))) if row.metric == "pass" else []
    notes = [
        say("gate.same_as", scores=say.every(repeats)) if repeats and not row.stratum else "",
        "" if way == "higher" else say(f"gate.way.{way}"),
        say("gate.unpaired", n=row.unpaired) if row.unpaired else "",
    ]
    return [
        Cell(capital(name), join(notes, " · ")),
        *(observed(say, side, row.scale) for side in (row.baseline, row.candidate)),
        Cell(f"{row.groups:,}"),
        difference(row, say),
        Cell(badge=badge if badge.tone in ("good", "bad") else None),
    ]


def _repeats_of_pass(verdict: GateVerdict) -> list[str]:
    return [row.metric for row in verdict.comparisons if row.repeats_pass and not row.stratum]


def _notable(verdict: GateVerdict, say: Language) -> tuple[list[CaseChange], list[CaseChange]]:
    """The cases that count against the candidate, and the others that are worth a row."""
    shown = ("broke", "mended") if say.terse else ("broke", "mended", "still_fails")
    notable = [
        c
        for c in verdict.cases
        if c.change in shown or c.fails_unmatched or c.baseline.critical or c.candidate.critical
    ]
    order = list(_CHANGES)
    notable.sort(key=lambda c: (not c.candidate.critical, order.index(c.change), not c.high_risk))
    against = sum(bool(c.candidate.critical) or c.change == "broke" for c in notable)
    return notable[:against], notable[against:]


def _cases(cases: Sequence[CaseChange], say: Language) -> Iterator[Block]:
    expects = any(c.candidate.expected is not None or c.candidate.expected_status for c in cases)
    titles = ("gate.case", "gate.changed", *["failures.expected"] * expects, *_ARM_TITLES)
    rows = (_case_row(case, say, expects=expects) for case in cases)
    return _first_rows(titles, rows, len(cases), say)


def _case_row(case: CaseChange, say: Language, *, expects: bool) -> list[Cell]:
    labels = (Name(label) for label in (case.split, case.difficulty) if label)
    about = join([_about(case, say), *labels], ", ")
    critical = case.candidate.critical
    return [
        Cell(Name(case.id), about),
        Cell(badge=Badge("bad", say("gate.critical")), note=_change(case, say).label)
        if critical
        else Cell(badge=_change(case, say)),
        *[Cell(expected(case.candidate, say))] * expects,
        _result(case.baseline, say),
        _result(case.candidate, say),
    ]


def _about(case: CaseChange, say: Language) -> Words:
    return join([say("gate.high_risk") if case.high_risk else "", place(case, say)], ", ")


def _change(case: CaseChange, say: Language) -> Badge:
    return Badge(_CHANGES[case.change], say(f"gate.change.{case.change}"))


def _result(result: CaseResult, say: Language) -> Cell:
    if result.passed is None:
        return Cell(UNKNOWN)
    if result.stage is None:
        return Cell(say("critical.passed"))
    if result.missed:
        return Cell(evidence(result, say))
    return Cell(say.term("stage.name", result.stage), evidence(result, say))


def _falls(verdict: GateVerdict, say: Language) -> Iterator[Block]:
    def order(case: CaseChange, fall: Fall) -> tuple[bool, bool, float]:
        lost = fall.candidate is None
        return not case.high_risk, not lost, -abs(fall.baseline - (fall.candidate or 0))

    repeats = _repeats_of_pass(verdict)  # whose falls are the cases that broke
    falls = [
        (case, fall)
        for case in verdict.cases
        for fall in case.falls
        if fall.metric not in repeats or fall.candidate is None
    ]
    rows = (
        [
            Cell(Name(case.id), _about(case, say)),
            Cell(Name(fall.metric)),
            *(Cell(say.level(value, "amount")) for value in (fall.baseline, fall.candidate)),
        ]
        for case, fall in nsmallest(_LISTED, falls, key=lambda pair: order(*pair))
    )
    return _first_rows(("gate.case", "metrics.metric", *_ARM_TITLES), rows, len(falls), say)


def _slips(verdict: GateVerdict, say: Language) -> Iterator[Block]:
    # A slip that broke nothing shows nowhere else, so those come first.
    slips = sorted(
        ((case, slip) for case in verdict.cases for slip in case.slips),
        key=lambda pair: (not pair[1].inside_k, pair[1].baseline - (pair[1].candidate or 0)),
    )
    rows = (
        [
            Cell(Name(case.id)),
            Cell(Name(slip.document)),
            Cell(
                f"{slip.baseline} → {slip.candidate or say('stage.name.not_retrieved')}",
                say("gate.inside_k" if slip.inside_k else "gate.outside_k", k=verdict.criteria.k),
            ),
            Cell(badge=_change(case, say)),
        ]
        for case, slip in slips
    )
    titles = ("gate.case", "gate.document", "gate.rank", "gate.changed")
    return _first_rows(titles, rows, len(slips), say)


def _first_rows(
    titles: Iterable[str], rows: Iterable[list[Cell]], total: int, say: Language
) -> Iterator[Block]:
    most = _LISTED_BRIEFLY if say.terse else _LISTED
    if total:
        yield Table(say.columns(*titles), list(islice(rows, most)))
    if total > most:
        yield Paragraph(say("gate.first", n=most, total=total), quiet=True)


def _inputs(verdict: GateVerdict, say: Language) -> Table:
    rows = [
        [Cell(Name(text)) for text in (role, given.file, given.sha256)]
        for role, given in verdict.inputs.items()
    ]
    return Table([*say.columns("gate.input", "gate.file"), Column("SHA-256")], rows)
