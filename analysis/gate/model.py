"""What a run did, and the public shape of the gate's verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stopline.analysis.critical.rules import Failure
from stopline.analysis.diagnosis.model import Outcome
from stopline.analysis.gate.cases import PASS, Split
from stopline.analysis.gate.directions import Way
from stopline.analysis.plan.metrics import Direction, Metric, is_named_for_harm
from stopline.analysis.verdict import Comparison, Figure, Part, Verdict

BASELINE, CANDIDATE = ARMS = ("baseline", "candidate")

Change = Literal["broke", "mended", "still_fails", "still_passes", "unjudged"]
Format = Literal["cases", "events", "table", "bedrock", "promptfoo"]


class CaseResult(Outcome):
    passed: bool | None
    """None if an evaluation file has nothing that says so."""


@dataclass(frozen=True)
class Run:
    results: Mapping[str, CaseResult] = field(default_factory=dict)
    """By case id."""
    values: Mapping[Metric, Mapping[str, float]] = field(default_factory=dict)
    """Each metric that the run carries, for each case that is in its denominator."""
    uncompared: Sequence[str] = ()
    """The scores and latencies beyond those that a run may have."""
    versions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    failures: Sequence[Failure] = ()
    checked: Mapping[str, int] = field(default_factory=dict)
    """By critical rule, the cases that it could check."""
    unchecked: int = 0
    permission_gaps: Sequence[str] = ()
    """Cases whose permission depends on groups that they do not give."""
    problem: str | None = None
    """Why the run cannot be scored. Its critical failures count all the same."""
    places: Mapping[str, int] = field(default_factory=dict)
    """Where each case is in an evaluation file, which is the way back to its question."""

    def by_name(self, name: str) -> Mapping[str, float]:
        return next((values for m, values in self.values.items() if m.name == name), {})


class Paired(Comparison):
    """Both sides cover the same cases: those that have the metric in both runs."""

    groups: int
    unpaired: int
    """Cases left out because only one run has the metric for them."""
    groups_worse: int
    groups_better: int
    p_value: Figure
    """Two-sided, of the exact sign test on those two counts."""


def pass_row(rows: Iterable[Paired]) -> Paired | None:
    """None where no case has a pass or fail."""
    return next((row for row in rows if row.metric == PASS.name and row.stratum is None), None)


class Slip(Part):
    """A right document in the baseline's top k that the candidate ranks lower."""

    document: str
    baseline: int
    candidate: int | None
    """None if it is no longer retrieved."""
    inside_k: bool


class Fall(Part):
    """An evaluation's score that got worse by more than the margin, or that was lost."""

    metric: str
    baseline: float
    candidate: float | None


class CaseChange(Part):
    id: str
    change: Change
    difficulty: str | None
    high_risk: bool
    group: str | None
    split: Split | None
    baseline: CaseResult
    candidate: CaseResult
    slips: list[Slip]
    falls: Sequence[Fall] = ()
    line: int | None = None
    """In the candidate's evaluation file. In one JSON document, it is the result's number."""

    @property
    def is_at_risk(self) -> bool:
        """Whether it matters, and got worse, and nothing says that it passes all the same."""
        return self.high_risk and self.change == "unjudged" and bool(self.falls)


class Version(Part):
    name: str
    baseline: list[str]
    candidate: list[str]
    differs: bool


class Input(Part):
    file: str
    sha256: str
    format: Format = "events"
    pick: str | None = None
    """Which of the file's prompts and providers was read."""


class Criteria(Part):
    k: int = 5
    margin: float = 0.05
    """A set is too small to tell if it cannot rule out a fall in `pass` beyond this."""
    better: dict[str, Way] = {}  # noqa: RUF012
    """By score. Without it, lower for one that is named for a harm, and otherwise higher.

    Evaluation files give every score an entry, since theirs are never taken to be higher.
    """
    pass_marks: dict[str, float] = {}  # noqa: RUF012
    """By score, the worst value with which a case of an evaluation file passes."""

    def direction(self, metric: Metric) -> Direction:
        said = self.better.get(metric.name)
        if said is None or said == "neither" or said == "unknown":
            return "lower" if is_named_for_harm(metric.name) else metric.better
        return said

    def holds_on(self, metric: str) -> bool:
        """Whether it is a score whose shown harm holds."""
        return metric.startswith("score.") and self.better.get(metric) not in ("neither", "unknown")


class GateVerdict(Verdict):
    comparisons: list[Paired] = []  # type: ignore[assignment]  # noqa: RUF012
    criteria: Criteria
    inputs: dict[str, Input]
    """`baseline`, `candidate` and, if there is such a file, `cases`."""
    changes: dict[Change, int]
    splits: dict[Split, list[Paired]]
    versions: list[Version]
    cases: list[CaseChange]

    @property
    def deciding_scores(self) -> list[str]:
        overall = (row.metric for row in self.comparisons if row.stratum is None)
        return list(filter(self.criteria.holds_on, overall))

    @property
    def of_evaluations(self) -> bool:
        return self.inputs[CANDIDATE].format != "events"
