"""What a run did, and the public shape of the gate's verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import computed_field

from stopline.analysis.critical.failure import Failure
from stopline.analysis.diagnosis.model import Outcome
from stopline.analysis.gate.cases import PASS, Split
from stopline.analysis.gate.directions import Way
from stopline.analysis.plan.metrics import Direction, Metric, is_named_for_harm
from stopline.analysis.text import printable, quote
from stopline.analysis.verdict import Comparison, Figure, Part, Verdict

BASELINE, CANDIDATE = ARMS = ("baseline", "candidate")

Change = Literal["broke", "mended", "still_fails", "still_passes", "unjudged"]
Format = Literal["cases", "events", "table", "bedrock", "promptfoo"]


@dataclass(frozen=True, order=True, slots=True)
class Place:
    """Where a case is in an evaluation file, which is the way back to its question."""

    unit: Literal["line", "row", "result"]
    """A row is numbered as a spreadsheet shows it, and a result within one JSON document."""
    number: int

    def __str__(self) -> str:
        return f"{self.unit} {self.number}"

    def of(self, file: str) -> str:
        return f"{file}:{self.number}" if self.unit == "line" else f"{file}, {self}"


class Miss(Part):
    """A score by which a case of an evaluation file fails."""

    metric: str
    value: float
    pass_mark: float | None
    """None where the score is the file's own pass or fail."""

    @property
    def side(self) -> Literal["below", "above", "failed"]:
        if self.pass_mark is None:
            return "failed"
        return "below" if self.value < self.pass_mark else "above"

    @property
    def figures(self) -> dict[str, str]:
        """With all its digits if rounding would put the value on the mark."""
        mark, short = self.pass_mark or 0, round(self.value, 3)
        is_clear = (short - mark) * (self.value - mark) > 0
        return {"value": f"{short if is_clear else self.value:.12g}", "mark": f"{mark:.12g}"}

    def __str__(self) -> str:
        if self.pass_mark is None:
            return f"{printable(self.metric)} says that it failed"
        value, mark = self.figures.values()
        return f"{printable(self.metric)} {value} is {self.side} the pass mark {mark}"


class CaseResult(Outcome):
    passed: bool | None
    """None if an evaluation file has nothing that says so."""
    missed: Sequence[Miss] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def evidence(self) -> str:
        """The other fields, in a sentence."""
        return "; ".join(filter(None, [super().evidence, *map(str, self.missed)]))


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
    places: Mapping[str, Place] = field(default_factory=dict)

    def case_name(self, id_: str) -> str:
        """For a message. A hash alone would not lead anyone to the question."""
        place = self.places.get(id_)
        return f"{quote(id_)} ({place})" if place else quote(id_)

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
    repeats_pass: bool = False
    """The score is the cases' pass or fail over again, so `pass` decides for it."""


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
    has_pass_mark: bool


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
    place: Place | None = None
    """In the candidate's evaluation file."""

    @property
    def fails_unmatched(self) -> bool:
        """It may have broken, but the baseline has no pass or fail to show that."""
        fails = self.candidate.passed is False and not self.candidate.critical
        return fails and self.baseline.passed is None

    @property
    def risky_falls(self) -> list[Fall]:
        """The falls of a high-risk case, where nothing says that the score is still good enough."""
        # Where the right response was not to answer, that alone decides.
        rightly_unanswered = self.candidate.passed and self.candidate.expected_status not in (
            None,
            "answered",
        )
        if not self.high_risk or self.change == "broke" or rightly_unanswered:
            return []
        return [fall for fall in self.falls if self.change == "unjudged" or not fall.has_pass_mark]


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
    verdicts: list[str] = []  # noqa: RUF012
    """Of those scores, the ones that are the files' own pass or fail."""

    def direction(self, metric: Metric) -> Direction:
        said = self.better.get(metric.name)
        if said is None or said == "neither" or said == "unknown":
            return "lower" if is_named_for_harm(metric.name) else metric.better
        return said

    def holds_on(self, metric: str) -> bool:
        """Whether it is a score whose shown harm holds."""
        return metric.startswith("score.") and self.better.get(metric) not in ("neither", "unknown")


def deciding_scores(rows: Iterable[Paired], criteria: Criteria) -> list[Paired]:
    return [
        row
        for row in rows
        if row.stratum is None and criteria.holds_on(row.metric) and not row.repeats_pass
    ]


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
    def of_evaluations(self) -> bool:
        return self.inputs[CANDIDATE].format != "events"
