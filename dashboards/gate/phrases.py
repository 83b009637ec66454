"""What the gate's reasons and its tables say alike."""

from stopline.analysis.gate.model import CaseChange, CaseResult, Paired
from stopline.dashboards.document.language import Language
from stopline.dashboards.document.model import Cell
from stopline.dashboards.document.text import Name, Words, join
from stopline.dashboards.tables import comparisons, failures


def place(case: CaseChange, say: Language) -> Words:
    return say(f"gate.place.{case.place.unit}", n=str(case.place.number)) if case.place else ""


def evidence(result: CaseResult, say: Language) -> Words:
    misses = (say(f"gate.miss.{m.side}", score=Name(m.metric), **m.figures) for m in result.missed)
    return join([failures.evidence(result, say), *misses], " ")


def difference(row: Paired, say: Language) -> Cell:
    """No more data will come, so a row without an interval says why it has none."""
    cell = comparisons.difference(say, row, row.scale)
    is_unchanged = not row.groups_worse and not row.groups_better
    if is_unchanged and (row.low is None or row.metric != "pass"):
        return Cell(cell.text, say("gate.unbounded.unchanged"))
    if row.low is not None:
        return cell
    is_even = row.std_error is None and row.groups > 1
    return Cell(cell.text, say("gate.unbounded.even" if is_even else "gate.unbounded.few"))
