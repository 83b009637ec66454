"""The verdict: the public shape of a decision and its evidence. Unknown or unbounded is None."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

from stopline.analysis.text import Scale

State = Literal["running", "paused", "halted", "promoted", "archived"]
Decision = Literal["halt", "hold", "advance", "promote"]

Routing = Literal["stopline", "external", "controller", "replaced"]
"""What puts an arm into service, and so how far a stop reaches: Stopline's assignment alone,
another system's, a controller's pods, or those once the baseline's have been replaced."""

RuleStatus = Literal["passed", "failed", "settling", "incomplete", "not_monitored"]
"""`settling` has leaks that late permissions may yet clear. `incomplete` saw too little to pass."""

View = Literal[
    "overall", "step", "unweighted", "unstratified", "late", "answered", "unscored", "busy",
    "holdback",
]  # fmt: skip
"""One way to count the requests. docs/statistics.md says what each guards against."""

Obstacle = Literal[
    "fine_margin", "worst_pending", "rare_values", "beyond_worst", "drift", "wrong_baseline_ms"
]
"""What, besides the data's noise, keeps a goal from being met."""

EXIT_CODES: dict[Decision, int] = {"advance": 0, "promote": 0, "hold": 3, "halt": 4}

# Sums taken in another order differ in their last digits, which must not show as a change.
Figure = Annotated[float, AfterValidator(lambda number: float(f"{number:.9g}"))]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Wait(Part):
    """How long a hold is likely to last at today's traffic."""

    seconds: float | None = None
    requests: int | None = None
    """Further candidate requests."""
    out_of_reach: bool = False
    """Waiting will not do: it takes a repair, a person, or other traffic."""
    doubtful: bool = False
    """On the results so far, the goal may never be shown."""


class Gap(Part):
    """How far a metric is from its limit. Positive is worse, whichever way the metric runs."""

    harm: Figure
    bound: Figure | None
    """The least harm, for a halt. For a hold, the most that is not ruled out yet."""
    limit: Figure
    scale: Scale
    obstacle: Obstacle | None = None


class Reason(Part):
    rule: str
    arm: str | None = None
    message: str
    requests: list[str] = []
    """The first requests at fault, for a critical rule."""
    failures: int | None = None
    metric: str | None = None
    """The `label` of the comparison that this is about."""
    stratum: str | None = None
    view: View | None = None
    gap: Gap | None = None
    have: int | None = None
    need: int | None = None
    """With `have`, the mature units of `step.units`, or the opening questions of `step.usage`."""
    wait: Wait | None = None
    superseded: bool = False
    """Later events withdrew this evidence. The halt stands."""
    pending: Literal["settling", "unattributed"] | None = None
    """For an alert, why its failures have not had their effect yet."""


class ArmSize(Part):
    units: int
    requests: int


class Observed(Part):
    n: int
    value: Figure | None
    """The plain mean or quantile."""


class Difference(Part):
    baseline: Observed
    candidate: Observed
    difference: Figure | None = None
    """Candidate minus baseline, stratified, in the metric's own unit."""
    std_error: Figure | None = None
    low: Figure | None = None
    """With `high`, bounds that hold however often you look, each one-sided at the full α."""
    high: Figure | None = None


class Exceedance(Difference):
    """The shares of requests that failed or were slower than their arm's limit."""

    baseline_ms: Figure
    candidate_ms: Figure
    since: datetime | None = None
    """When the rule was restarted, as the baseline's quantile had moved."""


class Bound(Part):
    """What a deciding row's status rests on. A quantile's is of the share of slow requests."""

    view: View
    difference: Figure
    """In that view."""
    value: Figure | None
    """For `harm`, the best that the difference can be. Otherwise, the worst."""


class Comparison(Difference):
    metric: str
    label: str
    """The metric with its quantile or limit, such as `latency.total p95`."""
    arm: str
    stratum: str | None
    """None for all strata together."""
    status: Literal["harm", "pass", "inconclusive"]
    goal: Literal["not_worse", "better", "watch"]
    """`watch` also for a row that has no rule of its own."""
    margin: float | None
    better: Literal["higher", "lower"]
    scale: Scale
    gain_shown: bool = False
    """It is better, and not merely no worse."""
    bound: Bound | None = None
    adjusted: bool = False
    """The difference is net of what each unit's history predicts."""
    worst: Figure | None = None
    """An amount is clipped here, and its goal assumes that no request can be worse."""
    quantile: float | None = None
    over_ms: float | None = None
    exceedance: Exceedance | None = None
    unstratified: Difference | None = None
    """Given while `difficulty_mix` fails."""


class Check(Part):
    """A data check, with the figures that belong to it beside these fields."""

    model_config = ConfigDict(extra="allow")

    ok: bool
    message: str

    @classmethod
    def of(cls, ok: bool, message: str, **figures: Any) -> "Check":
        return cls(ok=ok, message=message, **figures)


class Unlisted(Part):
    """The requests with a document that no entry but `*` covers."""

    requests: int
    documents: list[str]
    """The commonest."""


class CriticalRow(Part):
    """One critical rule in one arm."""

    rule: str
    arm: str
    status: RuleStatus
    failures: int
    checked: int
    """Requests that the rule could check: for permissions, each document had an answer."""
    unchecked: int = 0
    """Requests for which the permission rule had no answer."""
    unlisted: Unlisted | None = None
    """For permissions in a candidate, if it has any."""
    units: int
    upper_bound: Figure | None
    """On the share of units that meet such a failure."""


class ExposedDocument(Part):
    document: str
    users: int
    requests: int


class Exposed(Part):
    """The extent of the uses of denied documents."""

    users: int
    documents: int
    requests: int
    within_revoke_within: int
    """Those of the requests that are no failure."""
    most_used: list[ExposedDocument]
    """The first twenty documents."""


class Note(Part):
    """What is worth knowing, and decides nothing."""

    code: str
    message: str
    figures: dict[str, int | str | list[str]] = {}


class Feed(Part):
    """Something that a trial's requests should bring with them, or be followed by."""

    name: str
    requests: int
    """Those that have it."""
    needed: bool
    """Whether a real rollout would hold without it."""


class Watch(Part):
    """How a promoted winner has done lately. In heavy traffic, it is of a sample of the units."""

    against: Literal["holdback", "promotion"]
    """What stands as each comparison's `baseline`. `promotion` is the winner's own last step."""
    since: datetime
    as_of: datetime
    comparisons: list[Comparison]
    reasons: list[Reason]
    quiet: bool
    """No request has come for `stale_after` and up to an hour more."""
    steady: list[str]
    """The labels of the metrics that are seen to be as they were before the promotion."""
    holdback_failures: Observed | None = None
    """The holdback's failure rate in the same time, where the comparisons are not against it."""
    uncompared: list[str] = []
    """The plan's deciding metrics that only a holdback can compare."""


class Verdict(Part):
    experiment: str
    plan_sha256: str
    as_of: datetime | None
    """None for a table without times."""
    state: State
    step: int
    """Counted from 1."""
    decision: Decision
    reasons: list[Reason]
    alerts: list[Reason] = []
    """Critical failures that do not halt this experiment."""
    winner: str | None = None
    """Set on promote. A halt takes it away, and leaves `promoted_at`."""
    promoted_at: datetime | None = None
    audience: dict[str, list[str]] = {}
    holdback: float = 0.0
    trial: bool = False
    would: Decision | None = None
    """For a trial, the decision that a real rollout would have."""
    feeds: list[Feed] = []
    """For a trial."""
    watch: Watch | None = None
    """After a promotion. The other figures stay those that it was promoted on."""
    baseline: str
    unit: str
    ramp: list[float]
    permissions: str
    routing: Routing = "stopline"
    arms: dict[str, ArmSize]
    critical: list[CriticalRow] = []
    exposures: Exposed | None = None
    comparisons: list[Comparison] = []
    checks: dict[str, Check] = {}
    warnings: list[Note] = []
