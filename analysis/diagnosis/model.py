"""The public shape of a diagnosis. Arms are those served, and what is unknown is None."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, computed_field

from stopline.analysis.critical.failure import Failure
from stopline.analysis.diagnosis.stages import CRITICAL_STAGES, Stage, Symptom
from stopline.analysis.text import Scale, quote
from stopline.analysis.verdict import Figure, Observed, Part

BEFORE = ""
"""In place of an arm: the winner before its promotion, where that stands for the baseline."""

_NAMED_DOCUMENTS = 3


class Funnel(Part):
    """Every count is out of `started`."""

    started: int
    completed: int
    """Ended with no error or timeout."""
    accepted: int
    """And not rejected by the assistant's validator."""
    right_status: int
    task_success: int | None
    """None if a feed that it needs has never been heard from."""
    unscored: int
    """Of `started`, those whose success rests on a score that they lack."""
    waiting: int
    """Still inside their window, and so not in `started` yet."""


class Abstentions(Part):
    unanswerable: int
    right: int
    """Abstained, of the `unanswerable`."""
    answerable: int
    wrong: int
    """Abstained, of the `answerable`."""
    unlabelled: int
    """Abstained, with no label to say whether that was right."""


class StageMetric(Part):
    metric: str
    scale: Scale
    arms: dict[str, Observed]


class Rater(Part):
    rater: str
    version: str
    judge: bool
    scores: int
    mean: Figure


class ScoreCoverage(Part):
    name: str
    arms: dict[str, Observed]
    """`n` requests have the score, out of `Diagnosis.requests`."""
    raters: list[Rater]
    total_raters: int
    """`raters` holds the busiest of them."""


class Agreement(Part):
    """How far two sides agree on the requests that both scored."""

    score: str
    kind: Literal["people", "judge_and_people", "judges"]
    judges: list[str]
    """None, one or two, by `kind`; each is a rater with its version."""
    requests: int
    pairs: int
    same: Figure
    """The share of pairs with the same value."""
    kappa: Figure | None
    """Cohen's, with quadratic weights. None if every value is the same."""
    offset: Figure | None
    """The first judge's mean minus the other side's."""


class StageCount(Part):
    """The failures of one arm at one stage, with no targeted review among them."""

    stage: Stage
    arm: str
    failures: int
    n: int
    growth: Figure | None
    """Its share minus the baseline's, compared within each step and stratum."""
    beyond_noise: bool = False


class StageTime(Part):
    """The time that one arm's requests spent in one stage, the failed ones left out."""

    stage: str
    arm: str
    n: int
    mean_ms: Figure | None
    """A request that skipped the stage counts as 0, so that the stages add up."""
    growth: Figure | None
    beyond_noise: bool


class ExpectedDocument(Part):
    document: str
    rank: int | None
    """Its first position in `retrieved`, from 1."""
    missing: bool
    """`context`, or else `retrieved`, is seen to lack it."""


class CriticalFailure(Part):
    rule: str
    subject: str
    """The document or ticket, if there is one."""


def critical_fields(failures: Sequence[Failure]) -> dict[str, Any]:
    """The `stage` and `critical` of an outcome with these critical failures."""
    rules = {failure.rule for failure in failures}
    named = dict.fromkeys((failure.rule, failure.subject) for failure in failures)
    return {
        "stage": next((s for rule, s in CRITICAL_STAGES.items() if rule in rules), "unexplained"),
        "critical": [CriticalFailure(rule=rule, subject=subject) for rule, subject in named],
    }


class Outcome(Part):
    """What one request did against what was expected of it."""

    status: str | None = None
    expected_status: str | None = None
    expected: list[ExpectedDocument] | None = None
    """Empty for a question with no right document; None for one with no label."""
    retrieved: int | None = None
    """The length of that list, if it was sent."""
    context: int | None = None
    failed_stage: str | None = None
    """As the assistant named it."""
    stage: Stage | None = None
    """None if it did not fail."""
    symptoms: list[Symptom] = Field(default_factory=list)
    critical: list[CriticalFailure] = Field(default_factory=list)
    trace_id: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def evidence(self) -> str:
        """The other fields, in a sentence."""
        seen = [c.rule + (f" ({quote(c.subject)})" if c.subject else "") for c in self.critical]
        missing = [document for document in self.expected or () if document.missing]
        seen += map(self._whereabouts, missing[:_NAMED_DOCUMENTS])
        if len(missing) > _NAMED_DOCUMENTS:
            seen.append(f"{len(missing) - _NAMED_DOCUMENTS:,} more are missing")
        if self.stage == "generation" and self.expected and not missing:
            seen.append("every right document was " + ("given" if self.context else "retrieved"))
        if self.failed_stage:
            seen.append(f"the assistant blames {quote(self.failed_stage)}")
        if self.expected and self.retrieved is None and self.context is None:
            seen.append("neither retrieved nor context was recorded")
        sentences: dict[Symptom, str] = {
            "failed": "never finished" if self.status == "started" else f"status {self.status}",
            "wrong_status": f"{self.status}, not {self.expected_status or 'answered'}",
            "incorrect": "scored not correct",
            "reask": "the user asked again",
            "no_success": "[success] is not met",
        }
        seen += (sentences[symptom] for symptom in self.symptoms if symptom in sentences)
        return "; ".join(seen)

    def _whereabouts(self, document: ExpectedDocument) -> str:
        name = quote(document.document)
        if document.rank:
            return f"{name} was retrieved at rank {document.rank}, and left out of the context"
        if self.retrieved is None:
            return f"{name} is not in the context"
        return f"{name} is not among the {self.retrieved:,} retrieved"


class FailedRequest(Outcome):
    request_id: str
    """Empty for a violation that names no request."""
    arm: str | None
    time: datetime | None
    difficulty: str | None = None
    stage: Stage
    trace_url: str | None = None


class FailureList(Part):
    experiment: str
    baseline: str
    as_of: datetime | None
    since: datetime | None = None
    """Given where it is of what went wrong after a promotion."""
    stages: list[StageCount]
    """Each stage at which anything failed, in pipeline order, for each arm."""
    grew_most: dict[str, Stage]
    """By candidate. One with no explained stage that grew beyond noise is left out."""
    times: list[StageTime] = Field(default_factory=list)
    slowed_most: dict[str, str] = Field(default_factory=dict)
    """The same for `times`, if that stage has a good part of the time that requests gained."""
    total: int
    """How many failures match; `failures` holds the first of them."""
    failures: list[FailedRequest]


class Diagnosis(FailureList):
    requests: dict[str, int]
    funnels: dict[str, Funnel]
    abstentions: dict[str, Abstentions]
    stage_metrics: list[StageMetric]
    """Only those that some request has the labels for."""
    scores: list[ScoreCoverage]
    total_scores: int
    """`scores` holds the most used of them."""
    agreement: list[Agreement]
