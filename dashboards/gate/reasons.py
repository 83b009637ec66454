"""The gate's reasons as sentences, written from its verdict's fields."""

from stopline.analysis.gate.model import GateVerdict, Paired, pass_row
from stopline.analysis.verdict import Reason
from stopline.dashboards.document.language import Language
from stopline.dashboards.document.model import Point
from stopline.dashboards.document.text import Name, Words, join
from stopline.dashboards.tables.comparisons import difference
from stopline.dashboards.tables.failures import evidence


def reason_point(verdict: GateVerdict, reason: Reason, say: Language) -> Point:
    return Point(Name(reason.rule), _sentence(verdict, reason, say))


def _sentence(verdict: GateVerdict, reason: Reason, say: Language) -> Words:
    if case := next((case for case in verdict.cases if [case.id] == reason.requests[:1]), None):
        others = (reason.failures or 1) - 1
        more = say("gate.reason.others", n=others) if others else ""
        if case.is_at_risk and not reason.rule.startswith("critical."):
            names = {"case": Name(case.id), "score": Name(case.falls[0].metric)}
            return join([say("gate.reason.at_risk", **names), more], " ")
        result = case.baseline if reason.arm == verdict.baseline else case.candidate
        key = (
            "gate.reason.critical"
            if reason.rule.startswith("critical.")
            else "gate.reason.high_risk"
        )
        return join([say(key, case=Name(case.id)), evidence(result, say), more], " ")
    if reason.rule.startswith("harm.score."):
        return _worse_score(verdict, reason, say)
    if reason.rule.startswith("evidence.score."):
        return _doubtful_score(verdict, reason, say)
    if not reason.rule.endswith((".pass", ".passed")):
        return Name(reason.message, prose=True)
    cases, changes = say.count(len(verdict.cases), "case"), verdict.changes
    scores = say("gate.reason.no_harm", n=len(verdict.deciding_scores), cases=cases)
    if (row := pass_row(verdict.comparisons)) is None:
        return join([scores, say("gate.reason.no_pass")], " ")
    if reason.rule == "harm.pass":
        where = "" if row.status == "harm" else say("gate.reason.in_holdout")
        row = verdict.splits["holdout"][0] if where else row
        groups = {"worse": row.groups_worse, "better": row.groups_better}
        said = say("gate.reason.harm", where=where, p=f"{row.p_value:.2g}", **groups)
        return join([said, _difference(row, say)], " ")
    tally = say("gate.reason.tally", cases=cases, broke=changes["broke"], mended=changes["mended"])
    if reason.rule == "evidence.pass":
        margin, size = say.size(row.margin or 0, "share"), say.count(row.groups, "group")
        too_few = say("gate.reason.too_few", groups=size, margin=margin)
        return join([tally, _difference(row, say), too_few], " ")
    return join([tally, scores if verdict.of_evaluations else say("gate.reason.passed")], " ")


def _worse_score(verdict: GateVerdict, reason: Reason, say: Language) -> Words:
    row, where = next(
        (row, where)
        for rows, where in (
            (verdict.comparisons, ""),
            (verdict.splits.get("holdout", []), say("gate.reason.in_holdout")),
        )
        for row in rows
        if (row.metric, row.stratum, row.status) == (reason.metric, None, "harm")
    )
    cell = difference(say, row, row.scale)
    figures = {"where": where, "difference": cell.text, "bounds": cell.note}
    said = say("gate.reason.worse_score", score=Name(row.metric), **figures)
    return join([said, say(f"goal.{row.better}_is_better"), say("gate.reason.other_way")], " ")


def _doubtful_score(verdict: GateVerdict, reason: Reason, say: Language) -> Words:
    row = next(row for row in verdict.comparisons if row.metric == reason.metric)
    cell, groups = difference(say, row, row.scale), say.count(row.groups, "group")
    figures = {"difference": cell.text, "bounds": cell.note, "groups": groups}
    return say("gate.reason.doubtful_score", score=Name(row.metric), **figures)


def _difference(row: Paired, say: Language) -> Words:
    cell = difference(say, row, row.scale)
    return say("gate.reason.difference", difference=cell.text, bounds=cell.note)
