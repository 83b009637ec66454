"""Which experiments need a person, and why."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from stopline.analysis.decision.history import row_of
from stopline.analysis.verdict import Comparison
from stopline.dashboards.alerts.definitions import PageKind
from stopline.dashboards.alerts.incidents import gravity
from stopline.dashboards.alerts.pages import Page, stopped_at
from stopline.dashboards.report.data import ReportData
from stopline.dashboards.report.sections.data_checks import has_requests
from stopline.dashboards.report.sections.tiles import leading_arm
from stopline.dashboards.tables.comparisons import harm_side, limit_of

TroubleKind = Literal[
    "paging", "not_contained", "served_late", "stop_elsewhere", "regression", "paused",
    "unwatched", "check", "would_halt", "harm_looming",
]  # fmt: skip
"""The worst first. `not_contained` is stopped and still served, and `served_late` is the same once
acknowledged. `stop_elsewhere` is stopped, but its arms are assigned elsewhere. `unwatched` is a
winner whose looks fail or whose leaks could go unseen. `harm_looming` is a hint, and no test."""

_GRAVITIES = 2 * len(get_args(PageKind))

_BEYOND_NOISE = 2
"""In standard errors. It only orders a list, so it need not hold under repeated looks."""


class Trouble(NamedTuple):
    kind: TroubleKind
    check: str = ""
    row: Comparison | None = None
    gravity: int = 0
    """Of `paging`: twice its gravest page's, and one more for a winner, which most users had."""


def troubles(data: ReportData, pages: Iterable[Page]) -> list[Trouble]:
    """The worst first."""
    own = [page for page in pages if page.experiment == data.plan.id]
    paging = [2 * gravity(page) + bool(data.rollout.winner) for page in own if page.open]
    found = [Trouble("paging", gravity=max(paging))] if paging else []
    found += map(Trouble, _of_a_stop(data, own))
    return [*found, *_while_live(data)] if data.rollout.live else found


def urgency(found: Sequence[Trouble]) -> int:
    """Each kind outweighs all lesser ones together. Among equals, the graver page decides."""
    kinds = {trouble.kind for trouble in found}
    weight = sum(1 << n for n, kind in enumerate(reversed(get_args(TroubleKind))) if kind in kinds)
    return weight * _GRAVITIES + sum(trouble.gravity for trouble in found)


def north_star(data: ReportData) -> Comparison | None:
    return row_of(data.verdict, data.plan.north_star, leading_arm(data))


def _of_a_stop(data: ReportData, pages: Sequence[Page]) -> Iterator[TroubleKind]:
    """An acknowledgement does not show that it is contained, so these outlast one."""
    if stopped_at(data.rollout) is None:
        return
    served = [page for page in pages if page.kind == "still_served"]
    if data.rollout.routing == "replaced" or any(page.open for page in served):
        yield "not_contained"
    elif served:
        yield "served_late"
    elif data.rollout.routing == "external":
        yield "stop_elsewhere"


def _while_live(data: ReportData) -> Iterator[Trouble]:
    verdict, is_promoted = data.verdict, data.rollout.winner is not None
    if has_regressed := bool(data.rollout.regressions) and verdict.state == "promoted":
        yield Trouble("regression")
    if verdict.state == "paused":
        yield Trouble("paused")
    is_blind = any(
        r.status == "incomplete" for r in verdict.critical if r.arm == data.rollout.winner
    )
    if is_blind or any(note.code == "unwatched" for note in verdict.warnings):
        yield Trouble("unwatched")
    for name, check in () if is_promoted else verdict.checks.items():
        figures = data.figures_of(name)
        is_due = has_requests(data) and not figures.get("early")
        if not check.ok and (is_due or figures.get("cause") == "broken"):
            yield Trouble("check", check=name)
    if verdict.would == "halt":
        yield Trouble("would_halt")
    rows = verdict.watch.comparisons if verdict.watch else []
    looming = [*filter(_looms, rows if is_promoted else verdict.comparisons)]
    if looming and not has_regressed:
        yield Trouble("harm_looming", row=looming[0])


def _looms(row: Comparison) -> bool:
    """Whether a deciding row's best estimate is beyond its limit, by more than usual noise."""
    figures, limit = row.exceedance or row, limit_of(row)
    if limit is None or figures.difference is None or not figures.std_error:
        return False
    return harm_side(row) * figures.difference > max(abs(limit), _BEYOND_NOISE * figures.std_error)
