"""Whether the permission rule can still check a promoted winner's requests."""

from typing import NamedTuple

from stopline.analysis.critical.blind_spots import MOST_UNCOVERED
from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.plan.model import Plan
from stopline.analysis.text import count, duration
from stopline.analysis.verdict import Note, Verdict


class Checked(NamedTuple):
    """Of the winner's answers in the last day."""

    answered: int
    unchecked: int
    heard_at: float | None
    """When a permission event last arrived."""


def with_blind_spots(look: Verdict, plan: Plan, lately: Checked, now: float) -> Verdict:
    """The rule's row was frozen as passed, and must not say so of requests that it cannot check."""
    if lately.unchecked > MOST_UNCOVERED * lately.answered:
        figures = {"n": lately.unchecked, "total": lately.answered}
        message = (
            f"{lately.unchecked:,} of the winner's last {count(lately.answered, 'answer')} could "
            "not be checked for leaks; send their `context`, and permissions that cover it"
        )
        note = Note(code="unchecked_winner", message=message, figures={**figures})
    elif now - (lately.heard_at or 0) > plan.access_max_age:
        message = f"no permission event has come for {duration(plan.access_max_age)}"
        note = Note(code="stale_permissions", message=message)
    else:
        return look
    rows = [
        row.model_copy(
            update={"status": "incomplete", "unchecked": row.unchecked + lately.unchecked}
        )
        if (row.rule, row.arm) == (PERMISSION, look.winner)
        else row
        for row in look.critical
    ]
    return look.model_copy(update={"critical": rows, "warnings": [note, *look.warnings]})
