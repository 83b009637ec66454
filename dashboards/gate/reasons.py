"""The gate's reasons as sentences, written from its verdict's fields."""

from stopline.analysis.gate.model import GateVerdict, Paired, deciding_scores, pass_row
from stopline.analysis.verdict import Reason
from stopline.dashboards.document.language import Language
from stopline.dashboards.document.model import Point
from stopline.dashboards.document.text import Name, Words, join
from stopline.dashboards.gate.phrases import difference, evidence, place


def reason_point(verdict: GateVerdict, reason: Reason, say: Language) -> Point:
    return Point(Name(reason.rule), _sentence(verdict, reason, say))


def _sentence(verdict: GateVerdict, reason: Reason, say: Language) -> Words:
    if case := next((case for case in verdict.cases if [case.id] == reason.requests[:1]), None):
        others = (reason.failures or 1) - 1
        more = say("gate.reason.others", n=others) if others else ""
        name = join([Name(case.id), *([" (", place(case, say), ")"] if case.place else [])])
        if case.risky_falls and not reason.rule.startswith("critical."):
            score = Name(case.risky_falls[0].metric)
            return join([say("gate.reason.at_risk", case=name, score=score), more], " ")
        result = case.baseline if reason.arm == verdict.baseline else case.candidate
        key = (
            "gate.reason.critical"
            if reason.rule.startswith("critical.")
            else "gate.reason.high_risk"
        )
        return join([say(key, case=name), evidence(result, say), more], " ")
    if reason.rule.startswith("harm.score."):
        return _worse_score(verdict, reason, say)
    if reason.rule.startswith("evidence.score."):
        return _doubtful_score(verdict, reason, say)
    if not reason.rule.endswith((".pass", ".passed")):
        return Name(reason.message, prose=True)
    cases, changes = say.count(len(verdict.cases), "case"), verdict.changes
    names = [Name(row.metric) for row in deciding_scores(verdict.comparisons, verdict.criteria)]
    scores = say("gate.reason.no_harm", scores=say.listing(names)) if names else ""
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
    why = "offset" if changes["mended"] >= changes["broke"] else "within_margin"
    allowed = say(f"gate.reason.{why}") if changes["broke"] else ""
    rest = scores if verdict.of_evaluations else say("gate.reason.passed")
    return join([tally, allowed, rest], " ")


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
    cell = difference(row, say)
    figures = {"where": where, "difference": cell.text, "bounds": cell.note}
    said = say("gate.reason.worse_score", score=Name(row.metric), **figures)
    return join([said, say(f"goal.{row.better}_is_better"), say("gate.reason.other_way")], " ")


def _doubtful_score(verdict: GateVerdict, reason: Reason, say: Language) -> Words:
    row = next(row for row in verdict.comparisons if row.metric == reason.metric)
    cell, groups = difference(row, say), say.count(row.groups, "group")
    figures = {"difference": cell.text, "bounds": cell.note, "groups": groups}
    return say("gate.reason.doubtful_score", score=Name(row.metric), **figures)


def _difference(row: Paired, say: Language) -> Words:
    cell = difference(row, say)
    return say("gate.reason.difference", difference=cell.text, bounds=cell.note)
