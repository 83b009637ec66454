"""The public shape of what was measured on an earlier experiment, to size a plan."""

from datetime import datetime
from typing import Literal

from stopline.analysis.plan.model import Rule
from stopline.analysis.verdict import Part

Option = Literal[
    "--daily-requests", "--population", "--busiest-share", "--visit-requests", "--returning",
    "--rate", "--sd", "--mean", "--correlation", "--stratum-share", "--scored-share",
    "--p95-over-median",
]  # fmt: skip


class Measurement(Part):
    option: Option
    of: str = ""
    """The rule or the stratum. Empty if it is of them all."""
    value: float | None = None
    requests: int = 0
    why_not: str = ""


class Caveat(Part):
    """What makes a figure rough, or says how it was corrected."""

    message: str
    option: Option | None = None
    """The one that makes it moot."""


class Measured(Part):
    experiment: str
    baseline_only: bool
    since: datetime
    until: datetime
    requests: int
    measurements: list[Measurement]
    notes: list[Caveat]

    def find(self, option: Option, of: str = "") -> Measurement | None:
        return next((m for m in self.measurements if m.option == option and m.of in (of, "")), None)


def place_of(rule: Rule) -> str:
    return f"{rule.label}:{rule.stratum}" if rule.stratum else rule.label


def rounded(number: float, digits: int = 3) -> float:
    return float(f"{number:.{digits}g}")
