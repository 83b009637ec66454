"""The critical rules, which stand apart from every average."""

from collections.abc import Iterator
from itertools import islice

from stopline.analysis.critical import rules as critical
from stopline.analysis.critical.attribution import Claim
from stopline.analysis.critical.failure import PERMISSION, Failure
from stopline.analysis.text import clock_time
from stopline.dashboards.document.language import UNKNOWN, Language, capital
from stopline.dashboards.document.model import Block, Cell, Paragraph, Section, Table
from stopline.dashboards.document.text import Name, join
from stopline.dashboards.report.data import ReportData
from stopline.dashboards.tables.critical_rules import critical_table
from stopline.dashboards.tables.exposures import exposed_table, pointer

LISTED_FAILURES = 10

_NAMED_SUBJECTS = 5
_EFFECTS = {"halt": "halts", "pause": "pauses", "settle": "settles", "wait": "waits"}


def critical_section(data: ReportData, say: Language) -> Section:
    notes = [say(f"critical.permissions.{data.plan.permissions}"), say("critical.always_armed")]
    if any(row.status == "passed" for row in data.verdict.critical):
        notes.insert(0, say("critical.bound_means"))
    if data.rollout.winner:
        notes.insert(0, say("critical.after_promotion"))
    blocks: list[Block] = [
        critical_table(data.verdict, data.plan.arm_names, say, always=critical.RULES),
        Paragraph(join(notes, " "), quiet=True),
        *_exposed(data, say),
        *_evidence(data, say),
    ]
    return Section("critical", say("critical.title"), blocks, say("critical.lead"))


def unmonitored(data: ReportData, arm: str) -> list[str]:
    """The rules that could check none of an arm's requests, and that the plan has a use for."""
    seen = {r.rule for r in data.verdict.critical if r.arm == arm and r.status != "not_monitored"}
    unused = {PERMISSION} if data.plan.permissions == "none" else set()
    return [rule for rule in critical.RULES if rule not in seen | unused]


def _exposed(data: ReportData, say: Language) -> Iterator[Block]:
    if exposed := data.verdict.exposures:
        more = data.way_to_all_failures(say) if data.from_files else pointer(data.plan.id, say)
        yield exposed_table(exposed, say, more)


def _evidence(data: ReportData, say: Language) -> Iterator[Block]:
    """A row for each request and rule, so that it counts as every other figure does."""
    incidents: dict[object, list[tuple[Failure, str | None]]] = {}
    for failure, arm in data.failures:
        incident = failure.rule, failure.request_id or failure.key
        incidents.setdefault(incident, []).append((failure, arm))
    shown = list(islice(incidents.values(), LISTED_FAILURES))
    firsts = {id(its[0][0]) for its in shown}
    claims = {id(c.failure): c for c in data.findings.claims if id(c.failure) in firsts}
    rows = [_row(data, claims[id(its[0][0])], [f for f, _ in its], say) for its in shown]
    if rows:
        titles = ("critical.request", "critical.rule", "metrics.arm", "critical.subject")
        columns = say.columns(*titles, "record.time")
        yield Table(columns, rows, say("critical.evidence"), style="even")
    if len(incidents) > len(rows) or any(len(its) > _NAMED_SUBJECTS for its in shown):
        first = say("critical.first", n=len(rows), total=len(incidents))
        cut = first if len(incidents) > len(rows) else ""
        said = [cut, data.way_to_all_failures(say), say("critical.in_file")]
        yield Paragraph(join(said, " "), quiet=True)


def _row(data: ReportData, first: Claim, failures: list[Failure], say: Language) -> list[Cell]:
    failure, arm = first.failure, first.arm
    request = failure.request_id and data.request(failure.request_id, failure.trace_id)
    trace = failure.trace_id and Name(failure.trace_id, data.plan.trace_link(failure.trace_id))
    effect = "anothers" if is_anothers(first) else _EFFECTS.get(first.effect, "alerts")
    effect = "warns" if data.plan.trial else effect
    subjects = dict.fromkeys(each.subject for each in failures if each.subject)
    return [
        Cell(request or UNKNOWN, trace and say("critical.trace", trace=trace)),
        Cell(capital(say.critical_rule(failure.rule)), say(f"critical.effect.{effect}")),
        Cell(Name(arm) if arm else UNKNOWN),
        Cell(say.listing([Name(subject) for subject in subjects], _NAMED_SUBJECTS) or UNKNOWN),
        Cell(clock_time(failure.time) if failure.time else UNKNOWN),
    ]


def is_anothers(claim: Claim) -> bool:
    """It is in this baseline, and another experiment's halt contains it."""
    return claim.effect == "list" and claim.arm is not None
