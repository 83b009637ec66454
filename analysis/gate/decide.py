"""From two runs to halt, hold or advance."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from statsmodels.stats.contingency_tables import mcnemar

from stopline.analysis.critical import rules
from stopline.analysis.critical.attribution import NAMED_REQUESTS, describe, incidents
from stopline.analysis.critical.coverage import rule_status
from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.errors import UserError
from stopline.analysis.gate import comparisons
from stopline.analysis.gate.cases import Case, Split
from stopline.analysis.gate.model import (
    BASELINE,
    CANDIDATE,
    CaseChange,
    Change,
    Criteria,
    GateVerdict,
    Input,
    Paired,
    Run,
    deciding_scores,
    pass_row,
)
from stopline.analysis.gate.paired import ALPHA
from stopline.analysis.gate.scores import Scores
from stopline.analysis.text import change, count, nearest, printable, quote
from stopline.analysis.verdict import ArmSize, Check, CriticalRow, Decision, Note, Reason


def judge(
    cases: Sequence[Case],
    baseline: Run,
    candidate: Run,
    criteria: Criteria,
    inputs: Mapping[str, Input],
) -> GateVerdict:
    """Raises UserError if a run cannot be scored, unless a critical failure halts regardless."""
    problem = baseline.problem or candidate.problem
    if problem and not candidate.failures:
        raise UserError(problem)
    named = {metric.name for run in (baseline, candidate) for metric in run.values}
    for name in () if problem else criteria.better.keys() - named:
        hint = nearest(name, sorted(each for each in named if each.startswith("score.")))
        raise UserError(f"--better names {quote(name)}, which neither run has; {hint}")
    runs, scored = {BASELINE: baseline, CANDIDATE: candidate}, [] if problem else cases
    of_events = inputs[CANDIDATE].format == "events"
    scores = None if of_events else Scores(baseline, candidate, criteria)
    changes = [
        comparisons.case_change(
            c, baseline, candidate, criteria.k, scores.falls(c) if scores else ()
        )
        for c in scored
    ]
    rows = list(comparisons.paired_rows(scored, baseline, candidate, criteria, by_stratum=True))
    splits = {
        split: list(comparisons.paired_rows(some, baseline, candidate, criteria, by_stratum=False))
        for split in get_args(Split)
        if (some := [case for case in scored if case.split == split])
    }
    tally = Counter(case.change for case in changes)
    halts = [*_critical(candidate, CANDIDATE), *_high_risk(changes, candidate)]
    warnings: list[Note] = []
    if problem:
        checks, holds = {"inputs": Check(ok=False, message=f"nothing was scored: {problem}")}, []
    else:
        unscored = scores.gap(changes) if scores else None
        checks = {"coverage": _coverage(baseline, candidate, unscored)}
        holds = list(_harm(rows, splits.get("holdout", []), tally))
        holds += _harm_in_scores([*rows, *splits.get("holdout", [])], criteria)
        warnings = list(_warnings(cases, changes, runs, inputs))
        if scores:
            checks["direction"] = scores.direction(rows)
            holds += scores.holds(changes, rows)
            warnings += scores.notes(changes, rows)
    holds += (Reason(rule=f"check.{n}", message=c.message) for n, c in checks.items() if not c.ok)
    decision: Decision = "halt" if halts else "hold" if holds else "advance"
    size = ArmSize(units=len({case.cluster for case in cases}), requests=len(cases))
    return GateVerdict(
        experiment="gate",
        plan_sha256=_digest(cases, criteria, inputs),
        as_of=None,
        state="halted" if halts else "running",
        step=1,
        decision=decision,
        reasons=[*halts, *holds]
        or [_passed(tally, rows, criteria) if scores else _nothing_broke(tally)],
        alerts=_critical(baseline, BASELINE),
        baseline=BASELINE,
        unit="group",
        ramp=[0],
        permissions="access" if candidate.checked.get(PERMISSION) else "reported",
        arms=dict.fromkeys(runs, size),
        critical=list(_critical_rows(runs)),
        comparisons=rows,
        checks=checks,
        warnings=warnings,
        criteria=criteria,
        inputs=dict(inputs),
        changes={kind: tally[kind] for kind in get_args(Change) if scores or kind != "unjudged"},
        splits=splits,
        versions=list(comparisons.versions(baseline, candidate)),
        cases=changes,
    )


def _digest(cases: Sequence[Case], criteria: Criteria, inputs: Mapping[str, Input]) -> str:
    which = inputs["cases"].sha256 if "cases" in inputs else sorted(case.id for case in cases)
    unsaid = {name for name in ("better", "pass_marks", "verdicts") if not getattr(criteria, name)}
    return hashlib.sha256(
        f"{which} {criteria.model_dump_json(exclude=unsaid)}".encode()
    ).hexdigest()


def _critical(run: Run, arm: str) -> list[Reason]:
    return describe(((failure, arm) for failure in run.failures), armless="")


def _high_risk(changes: Sequence[CaseChange], candidate: Run) -> Iterator[Reason]:
    risky = (case for case in changes if case.high_risk and not case.candidate.critical)
    if broke := [case for case in risky if case.change == "broke"]:  # the others halt already
        more = f"; {count(len(broke) - 1, 'other')} broke too" if len(broke) > 1 else ""
        yield Reason(
            rule="gate.high_risk",
            arm=CANDIDATE,
            message=(
                f"high-risk case {candidate.case_name(broke[0].id)} passed on the baseline and "
                f"fails on the candidate: {broke[0].candidate.evidence}{more}"
            ),
            requests=[case.id for case in broke[:NAMED_REQUESTS]],
            failures=len(broke),
        )


def _harm(
    rows: Sequence[Paired], holdout: Sequence[Paired], tally: Counter[Change]
) -> Iterator[Reason]:
    if (overall := pass_row(rows)) is None:
        return
    # Gains on the cases that a candidate was tuned on must not hide harm on the others.
    for row, where in ((overall, ""), (pass_row(holdout), " in the holdout")):
        if row and row.status == "harm":
            message = (
                f"pass{where} is worse in {count(row.groups_worse, 'group')} and better in "
                f"{row.groups_better:,} (p = {row.p_value:.2g}); {_difference(row)}"
            )
            yield Reason(rule="harm.pass", arm=CANDIDATE, metric="pass", message=message)
            return
    if tally["broke"] > tally["mended"] and overall.status != "pass":
        message = (
            f"{_tally(tally)}, and with {count(overall.groups, 'group')} the set is too small to "
            f"rule out a fall of {change(overall.margin or 0, 'share', signed=False)}; "
            f"{_difference(overall)}. Mend those cases, or add cases from other groups"
        )
        yield Reason(rule="evidence.pass", arm=CANDIDATE, metric="pass", message=message)


def _harm_in_scores(rows: Sequence[Paired], criteria: Criteria) -> Iterator[Reason]:
    """`rows` are those of all the cases, and then those of the holdout."""
    worse: dict[str, Paired] = {}
    for row in deciding_scores(rows, criteria):
        if row.status == "harm":
            worse.setdefault(row.metric, row)
    for name, row in worse.items():
        way, other = ("down", "lower") if row.better == "higher" else ("up", "higher")
        size = change(abs(row.difference or 0), row.scale, signed=False)
        message = (
            f"{printable(name)} is {way} {size} over {count(row.candidate.n, 'case')}. If {other} "
            "is better for it, or neither, say so with --better"
        )
        yield Reason(rule=f"harm.{name}", arm=CANDIDATE, metric=name, message=message)


def _coverage(baseline: Run, candidate: Run, unscored: str | None) -> Check:
    """A candidate must not pass because its run shows less than the baseline's does."""
    before, after = (run.by_name("score.correct").keys() for run in (baseline, candidate))
    lost = [id_ for id_ in before - after if candidate.results[id_].passed]
    gained = [id_ for id_ in after - before if baseline.results[id_].passed]
    watched = [run.checked.get(PERMISSION, 0) for run in (baseline, candidate)]
    if all(r.stage == "harness" or "failed" in r.symptoms for r in candidate.results.values()):
        problem = "no case of the candidate's run has a result that can be judged; mend the run"
    elif len(lost) > len(gained) and mcnemar([[0, len(lost)], [len(gained), 0]]).pvalue <= ALPHA:
        problem = (
            f"{count(len(lost), 'case')}, such as {quote(min(lost))}, pass without the `correct` "
            "score that the baseline has for them; score both runs alike"
        )
    elif candidate.permission_gaps:
        problem = "; ".join(candidate.permission_gaps)
    elif unscored:
        problem = unscored
    elif watched[0] and not watched[1]:
        problem = (
            "permission can be checked in the baseline's run and not in the candidate's; add the "
            "same permission events, and `context` on its requests"
        )
    else:
        return Check(ok=True, message="the candidate's run shows as much as the baseline's")
    return Check(ok=False, message=problem)


def _critical_rows(runs: Mapping[str, Run]) -> Iterator[CriticalRow]:
    reported = sorted({failure.rule for run in runs.values() for failure in run.failures})
    for rule in dict.fromkeys([*rules.RULES, *reported]):
        for arm, run in runs.items():
            failures = incidents(failure for failure in run.failures if failure.rule == rule)
            checked, is_permission = run.checked.get(rule, 0), rule == PERMISSION
            yield CriticalRow(
                rule=rule,
                arm=arm,
                status=rule_status(
                    failures, checked, is_blind=is_permission and bool(run.permission_gaps)
                ),
                unchecked=run.unchecked * is_permission,
                failures=failures,
                checked=checked,
                units=checked,
                upper_bound=None,  # cases are chosen, not drawn, so they bound no live rate
            )


def _passed(tally: Counter[Change], rows: Sequence[Paired], criteria: Criteria) -> Reason:
    """Of evaluation files, it says only what they could show."""
    message = _tally(tally) if pass_row(rows) else "no case has a pass or fail"
    if scores := len(deciding_scores(rows, criteria)):
        message += f"; no harm is shown in {count(scores, 'score')}"
    return Reason(rule="gate.passed", arm=CANDIDATE, message=message)


def _nothing_broke(tally: Counter[Change]) -> Reason:
    message = f"{_tally(tally)}; no high-risk case broke, and no critical failure or harm is shown"
    return Reason(rule="gate.passed", arm=CANDIDATE, message=message)


def _tally(tally: Counter[Change]) -> str:
    cases = count(tally.total(), "case")
    return f"of {cases}, {tally['broke']:,} broke and {tally['mended']:,} mended"


def _difference(row: Paired) -> str:
    text = f"the difference is {change(row.difference or 0, 'share')}"
    if row.low is None or row.high is None:
        return text
    low, high = (change(bound, "share", unit=False) for bound in (row.low, row.high))
    return f"{text} (95% interval {low} to {high})"


def _warnings(
    cases: Sequence[Case],
    changes: Sequence[CaseChange],
    runs: Mapping[str, Run],
    inputs: Mapping[str, Input],
) -> Iterator[Note]:
    if len({(inputs[arm].sha256, inputs[arm].pick) for arm in runs}) == 1:
        yield Note(code="same_run", message="the two runs are the same file, byte for byte")
    yield from _about_cases(cases)
    held_out = [case.change for case in changes if case.split == "holdout"]
    broke, mended = held_out.count("broke"), held_out.count("mended")
    if broke > mended:
        message = f"in the holdout, {count(broke, 'case')} broke and {mended:,} mended"
        yield Note(
            code="holdout_worse", message=message, figures={"broke": broke, "mended": mended}
        )
    if slipped := sum(any(slip.inside_k for slip in case.slips) for case in changes):
        message = f"in {count(slipped, 'case')} a right document slipped, though it is inside k"
        yield Note(code="rank_slip", message=message, figures={"n": slipped})
    before, after = ({metric.name for metric in run.values} for run in runs.values())
    for arm, only in ((BASELINE, before - after), (CANDIDATE, after - before)):
        if only:
            message = f"only the {arm} has {', '.join(map(quote, sorted(only)))}; not compared"
            yield Note(
                code="one_sided_metric",
                message=message,
                figures={"arm": arm, "metrics": sorted(only)},
            )
    if names := sorted({name for run in runs.values() for name in run.uncompared}):
        message = (
            f"there are too many metrics, so these are not compared: {', '.join(map(quote, names))}"
        )
        yield Note(code="uncompared", message=message, figures={"metrics": names})


def _about_cases(cases: Sequence[Case]) -> Iterator[Note]:
    if sampled := sum(case.sampled_from == "failures" for case in cases):
        message = (
            f"{sampled:,} of {count(len(cases), 'case')} came from failures, so these rates are "
            "not those of live traffic"
        )
        yield Note(
            code="sampled_from_failures",
            message=message,
            figures={"n": sampled, "cases": len(cases)},
        )
    dev, holdout = ({c.group for c in cases if c.split == split} for split in ("dev", "holdout"))
    if shared := sorted(filter(None, dev & holdout)):
        message = (
            f"dev and holdout share {count(len(shared), 'group')}, such as {quote(shared[0])}, so "
            "tuning on one leaks into the other; keep each group on one side"
        )
        yield Note(
            code="split_leak", message=message, figures={"n": len(shared), "group": shared[0]}
        )
    if unsaid := [case.id for case in cases if case.expected == [] and not case.expected_status]:
        message = (
            f"with no right document and no expected_status, an answer passes in "
            f"{count(len(unsaid), 'case')}, such as {quote(unsaid[0])}; if it should not, add "
            '"expected_status": "abstained"'
        )
        yield Note(
            code="no_right_document", message=message, figures={"n": len(unsaid), "case": unsaid[0]}
        )
    if (labels := len({case.difficulty for case in cases})) > (most := comparisons.MOST_STRATA):
        message = (
            f"there are {labels:,} difficulties, so none has its own results; use at most {most}"
        )
        yield Note(code="many_difficulties", message=message, figures={"n": labels, "most": most})
