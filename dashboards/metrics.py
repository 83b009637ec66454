"""Every metric that `GET /metrics` serves, beside prometheus-client's own `process_*`.

All are gauges, worked out from what is stored. So replicas and restarts agree, and an alert sees
the very first failure, which `increase()` of a counter born at 1 would miss. An archived
experiment has no series.
"""

from dataclasses import dataclass
from typing import NamedTuple

ALL: list["Metric"] = []


class Sample(NamedTuple):
    metric: "Metric"
    labels: tuple[str, ...]
    value: float | None
    """What is unknown has no series; it is never 0."""


@dataclass(frozen=True)
class Metric:
    name: str
    labels: tuple[str, ...]
    help: str

    def __str__(self) -> str:
        return self.name

    def at(self, *labels: object, value: float | None) -> Sample:
        return Sample(self, tuple("" if label is None else str(label) for label in labels), value)


def _gauge(name: str, labels: str, help: str) -> Metric:
    ALL.append(Metric(f"stopline_{name}", tuple(labels.split()), help))
    return ALL[-1]


# The rollout
HALTED = _gauge("experiment_halted", "experiment", "1 if it is halted, else 0.")
STATE = _gauge("experiment_state", "experiment state", "1 for the present state, else 0.")
DECISION = _gauge("experiment_decision", "experiment decision", "1 for the decision, else 0.")
REASON = _gauge("experiment_reason", "experiment rule", "1 for each rule behind the decision.")
TRIAL = _gauge("experiment_trial", "experiment", "1 if it is a trial, else 0.")
STEP = _gauge("experiment_step", "experiment", "The present step, from 1.")
EXPOSURE = _gauge(
    "experiment_exposure_ratio", "experiment", "The share of its audience that gets a candidate."
)
STEP_STARTED = _gauge(
    "step_start_timestamp_seconds", "experiment step percent", "When each step began."
)
HALTED_AT = _gauge("halt_timestamp_seconds", "experiment rule", "When it was halted, and by what.")
UNITS = _gauge("arm_units", "experiment arm", "Units analysed in the arm.")
REQUESTS = _gauge("arm_requests", "experiment arm", "Requests analysed in the arm.")

# Critical rules and pages
CRITICAL_FAILURES = _gauge(
    "critical_failures",
    "experiment rule arm",
    "Requests with a critical failure. A label is empty if there is none or it is unknown.",
)
CRITICAL_CHECKED = _gauge(
    "critical_checked_requests",
    "experiment rule arm",
    "Requests that the rule could check. At 0 it is not monitored.",
)
CRITICAL_UNCHECKED = _gauge(
    "critical_unchecked_requests",
    "experiment rule arm",
    "Requests for which the rule had no answer. Only the permission rule has any.",
)
CRITICAL_INCOMPLETE = _gauge(
    "critical_incomplete",
    "experiment rule arm",
    "1 if the rule found nothing, but saw too little for that to be a pass.",
)
TRIAL_FOUND = _gauge(
    "trial_found", "experiment rule", "1 for a rule on which a real rollout would halt or page."
)
SERVED_AFTER_HALT = _gauge(
    "candidate_requests_after_halt",
    "experiment arm",
    "Candidate requests that began after a halt or a pause had had time to reach everyone.",
)
UNACKNOWLEDGED = _gauge(
    "page_unacknowledged",
    "kind experiment rule arm round",
    "How much of a page nobody has acknowledged. `round` goes up when it pages again.",
)

# Comparisons. The stratum is empty for the overall figure.
_ROW = "experiment metric stratum arm"
VALUE = _gauge("metric_value", _ROW, "The observed mean or quantile, in the metric's own unit.")
OBSERVATIONS = _gauge("metric_observations", _ROW, "The n behind that value.")
DIFFERENCE = _gauge("difference", _ROW, "Candidate minus baseline, stratified.")
DIFFERENCE_LOW = _gauge("difference_low", _ROW, "Its lower bound, valid at every look.")
DIFFERENCE_HIGH = _gauge("difference_high", _ROW, "Its upper bound, valid at every look.")
DIFFERENCE_LIMIT = _gauge(
    "difference_limit", _ROW, "The difference that the worse bound must clear for promotion."
)
STATUS = _gauge(
    "comparison_status", f"{_ROW} status", "1 for its status: pass, inconclusive or harm."
)

WATCHED = _gauge(
    "watch_difference",
    f"{_ROW} against",
    "After a promotion, the winner minus its `holdback`, or minus itself at `promotion`.",
)
WATCHED_REQUESTS = _gauge("watch_observations", f"{_ROW} against", "The winner's n behind that.")

# Checks
CHECK_OK = _gauge("check_ok", "experiment check", "1 if the data check passes, else 0.")
CHECK_FAILED = _gauge(
    "check_failed",
    "experiment check cause",
    "1 for a failed check. The cause is `silence`, `early`, `lag`, `broken` or `data`.",
)

# Recent traffic
STAGE_LATENCY = _gauge(
    "stage_latency_seconds",
    "experiment arm stage percentile",
    "Latency of the last 5 minutes' requests, without the failed ones.",
)
STAGE_REQUESTS = _gauge("stage_requests", "experiment arm stage", "The n behind that latency.")
FAILED_REQUESTS = _gauge(
    "recent_failed_requests", "experiment arm", "The last 5 minutes' requests that failed."
)
INGEST_RATE = _gauge(
    "ingest_events_per_second",
    "type",
    "Events that all replicas stored in the last minute. Refused lines have the type `refusal`.",
)

# This replica's health
INFO = _gauge("info", "version", "Always 1.")
STORE_UP = _gauge("store_up", "", "1 if it can read and write the store, else 0.")
STORE_LOSSES = _gauge("store_losses", "", "Losses of stored rows that nobody has accepted.")
LEASE = _gauge(
    "lease_seconds", "", "How long it vouches for a candidate. 0 if critical rules are behind."
)
RECHECKED = _gauge(
    "rechecked_requests", "", "Requests that it has checked again for changed permissions."
)
QUEUED = _gauge("ingest_queued_bytes", "", "Events that wait to be written to the store.")
FEEDBACK = _gauge(
    "feedback_posts",
    "result",
    "Browsers' posts since it began: `accepted`, `repeated` or a refusal.",
)
LOOK_AGE = _gauge("look_age_seconds", "experiment", "Time since its last look began.")
TRAFFIC_AGE = _gauge("traffic_age_seconds", "", "Time since it last read the recent traffic.")
UNDELIVERED = _gauge(
    "undelivered_seconds", "channel", "How long its notices have failed to reach the channel."
)

# Kafka, if it is used. The figures are the whole group's, so take their maximum, never their sum.
KAFKA_UP = _gauge("kafka_up", "", "1 if the brokers answer, else 0.")
KAFKA_LAG = _gauge("kafka_lag_seconds", "topic", "How long the oldest unread message has waited.")
KAFKA_UNREAD = _gauge("kafka_lag_messages", "topic", "Messages that are not read yet.")
KAFKA_GAPS = _gauge("kafka_gaps", "", "Runs of messages that were deleted before they were read.")
