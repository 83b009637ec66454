"""How much each critical rule could see, and what "none found" is worth."""

from collections.abc import Iterable, Iterator, Mapping

from stopline.analysis.critical import blind_spots, rules
from stopline.analysis.critical.blind_spots import Sight
from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.critical.findings import Findings
from stopline.analysis.plan.model import Plan
from stopline.analysis.plan.needs import EVIDENCE
from stopline.analysis.stats.observation import Observation
from stopline.analysis.stats.sequential import failure_rate_bound
from stopline.analysis.verdict import CriticalRow, RuleStatus, Unlisted, Verdict


def rule_status(failures: int, checked: int, *, is_blind: bool = False) -> RuleStatus:
    if failures:
        return "failed"
    return "not_monitored" if not checked else "incomplete" if is_blind else "passed"


def sights(plan: Plan, seen: Observation, arms: Iterable[str]) -> dict[str, Sight]:
    documents, answer, both = map(EVIDENCE.index, ("documents", "answer", "answer_with_documents"))
    return {
        arm: Sight(
            int(its[:, documents].sum()), int(its[-1, answer]), int(its[-1, answer] - its[-1, both])
        )
        for arm in arms
        for its in [seen.summary.evidence_requests[plan.arm_names.index(arm)]]
    }


def reach(plan: Plan, seen: Observation) -> Iterator[CriticalRow]:
    """The rows as they stand if no failure has been found."""
    summary = seen.summary
    for rule, declared in rules.RULES.items():
        needs = EVIDENCE.index(declared.needs)
        for index, arm in enumerate(plan.arm_names):
            checked = int(summary.evidence_requests[index, :, needs].sum())
            units = int(summary.evidence_units[index, needs])
            if rule == PERMISSION and plan.permissions == "reported":
                checked, units = int(seen.traffic.count[index].sum()), int(summary.units[index])
            row = _row(plan, rule, arm, checked, units)
            is_derived = rule == PERMISSION and plan.permissions != "reported"
            yield _less_the_unchecked(plan, seen, row) if is_derived else row


def with_failures(plan: Plan, rows: list[CriticalRow], findings: Findings) -> list[CriticalRow]:
    by_place = {(row.rule, row.arm): row for row in rows}
    for place, row in by_place.items():  # a failure of unknown arm may be any arm's
        if row.status == "passed" and row.rule in findings.rules_of_unknown_arm:
            by_place[place] = row.model_copy(update={"status": "incomplete"})
    for (rule, arm), extent in findings.extents.items():
        row = by_place.get((rule, arm)) or _row(plan, rule, arm, 0, 0)
        by_place[rule, arm] = row.model_copy(
            update={
                "status": "failed" if extent.is_settled else "settling",
                "failures": extent.request,
                "upper_bound": _bound(plan, getattr(extent, plan.unit), row.units),
            }
        )
    return list(by_place.values())


def with_unlisted(look: Verdict, by_arm: Mapping[str, Unlisted]) -> Verdict:
    rows = [
        row.model_copy(update={"unlisted": by_arm.get(row.arm)}) if row.rule == PERMISSION else row
        for row in look.critical
    ]
    return look.model_copy(update={"critical": rows})


def _less_the_unchecked(plan: Plan, seen: Observation, row: CriticalRow) -> CriticalRow:
    """A unit counts only if each of its requests had an answer."""
    permissions = seen.permissions
    totals = seen.summary.evidence_requests[plan.arm_names.index(row.arm)].sum(axis=0)
    blind = int(totals[EVIDENCE.index("answer")] - totals[EVIDENCE.index("answer_with_documents")])
    if permissions.heard_at is None:
        return _row(plan, row.rule, row.arm, 0, 0, row.checked + blind)
    its = [each for each in permissions.unchecked if each.arm == row.arm]
    gaps = blind_spots.gaps(permissions, sights(plan, seen, [row.arm]), plan.baseline)
    if seen.feed is not None:
        gaps |= blind_spots.live_gaps(permissions, seen.as_of, plan.access_max_age)
    return _row(
        *(plan, row.rule, row.arm),
        checked=max(0, row.checked - sum(each.counted for each in its)),
        units=max(0, row.units - sum(each.units for each in its)),
        unchecked=blind + sum(each.requests for each in its),
        is_blind=bool(gaps),
    )


def _row(
    plan: Plan,
    rule: str,
    arm: str,
    checked: int,
    units: int,
    unchecked: int = 0,
    *,
    is_blind: bool = False,
) -> CriticalRow:
    return CriticalRow(
        rule=rule,
        arm=arm,
        status=rule_status(0, checked, is_blind=is_blind),
        failures=0,
        checked=checked,
        unchecked=unchecked,
        units=units,
        upper_bound=_bound(plan, 0, units),
    )


def _bound(plan: Plan, failed_units: int, units: int) -> float | None:
    # One unit is one trial: its requests are too alike to count as independent chances to fail.
    return float(f"{failure_rate_bound(failed_units, units, plan.alpha):.9g}") if units else None
