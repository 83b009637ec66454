"""The alerts, each defined once. Prometheus, Grafana and the notifier all write them from here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from stopline.analysis.decision.data_checks import MOST_LAG_SECONDS
from stopline.dashboards import metrics as m

Severity = Literal["critical", "warning", "info"]
"""Critical wakes someone, warning waits for the morning, and info is news."""

PageKind = Literal[
    "candidate", "baseline", "unattributed", "outside", "harm", "regression", "still_served"
]

OLDEST_LOOK_SECONDS = 120


@dataclass(frozen=True)
class Alert:
    """In `summary` and `description`, `{value}` is the query's value and any other name a label."""

    name: str
    query: str
    summary: str
    description: str
    severity: Severity = "critical"
    pending: str = "0s"
    value_is_seconds: bool = False
    is_stop: bool = False
    """It tells of a stop, so a sentence on how far that reaches follows the description."""

    @property
    def rule_description(self) -> str:
        """A rule in Prometheus or Grafana does not know what routes the experiment's requests."""
        return f"{self.description} {_ANY_STOP}" if self.is_stop else self.description


_ANY_STOP = (
    "Stopline assigns everyone the baseline. If something else assigns the arms or runs the pods, "
    "that may not be enough: the console says what is left to do."
)
_OTHERS_RUN_ON = "A candidate that something else assigns is still served."


def _page(
    kind: PageKind, name: str, summary: str, description: str, *, is_stop: bool = True
) -> Alert:
    """It fires until someone acknowledges it, or archives the experiment."""
    series = f'{m.UNACKNOWLEDGED}{{kind="{kind}"}}'
    # While no replica answers, the last value stands. Or a restart would resolve every page.
    bridged = f"{series} or (last_over_time({series}[3m]) unless on () {m.INFO})"
    query = f"max by (experiment, rule, arm, round) ({bridged}) > 0"
    return Alert(name, query, summary, description, is_stop=is_stop)


PAGES: Mapping[PageKind, Alert] = {
    "candidate": _page(
        "candidate",
        "StoplineCriticalFailure",
        "{experiment} is halted: {rule} in {arm}",
        "The candidate had a critical failure ({value} unacknowledged). What those users were "
        "shown, or what was done for them, is not undone.",
    ),
    "baseline": _page(
        "baseline",
        "StoplineBaselineCriticalFailure",
        "NOT CONTAINED: {rule} in the baseline of {experiment}",
        "The baseline, {arm}, had a critical failure ({value} unacknowledged). A halt only "
        "takes candidates away, so it does not contain this. Users are still exposed.",
        is_stop=False,
    ),
    "unattributed": _page(
        "unattributed",
        "StoplineUnattributedCriticalFailure",
        "{experiment} is stopped: {rule} in an unknown arm",
        "Nothing shows which arm had this critical failure ({value} unacknowledged). If the fault "
        "is the baseline's, users are still exposed.",
    ),
    "outside": _page(
        "outside",
        "StoplineCriticalFailureOutsideExperiments",
        "NOT CONTAINED: {rule} outside every experiment",
        "No watched experiment owns this critical failure ({value} unacknowledged), so there is "
        "nothing to halt. Users are still exposed.",
        is_stop=False,
    ),
    "harm": _page(
        "harm",
        "StoplineHarmHalt",
        "{experiment} is halted: {rule} in {arm}",
        "The candidate was shown to be worse than the plan allows.",
    ),
    "regression": _page(
        "regression",
        "StoplineWinnerRegressed",
        "{experiment} has regressed since its promotion: {rule} in {arm}",
        "The winner fails more, or is slower, than before it was promoted. It is still served, "
        "since nothing shows that the baseline would do better.",
        is_stop=False,
    ),
    "still_served": _page(
        "still_served",
        "StoplineCandidateStillServed",
        "NOT CONTAINED: {experiment} is stopped, but {arm} is still served",
        "Requests got the candidate well after the halt or pause, or the baseline has no pods "
        "left. Take the candidate out of service without Stopline.",
    ),
}

DATA_LOST = Alert(
    "StoplineStoreDataLost",
    f"max({m.STORE_LOSSES}) > 0",
    "The store has lost data that it had acknowledged",
    "A critical failure or a permission may have been among it (losses: {value}). Every verdict "
    "holds until an operator accepts the loss. Candidates are still served, unless the log "
    "is what was damaged.",
)

TRIAL_FAILED = Alert(
    "StoplineTrialFoundFailure",
    f"max by (experiment, rule) ({m.TRIAL_FOUND}) > 0",
    "The trial {experiment} found {rule}",
    "A real rollout would have halted or paged. A trial serves no candidate, so this is a fault of "
    "the wiring or of the baseline, which users do get.",
    severity="warning",
)

ALERTS = (
    *PAGES.values(),
    TRIAL_FAILED,
    Alert(
        "StoplineCheckFailed",
        # Silence is a quiet night, `early` is a young step, and Kafka has its own alerts.
        f'max by (experiment, check) ({m.CHECK_FAILED}{{cause="data"}}) '
        f'and on (experiment) {m.STATE}{{state="running"}} == 1',
        "{experiment} holds: the {check} check fails",
        "Its data cannot be trusted, so it will not advance. Unless it is a trial, the candidate "
        "is still served, and the critical rules still halt it.",
        severity="warning",
        pending="5m",
    ),
    Alert(
        "StoplineWinnerUnchecked",
        f"max by (experiment, arm) ({m.CRITICAL_INCOMPLETE}) == 1 "
        f'and on (experiment) {m.STATE}{{state="promoted"}} == 1',
        "{experiment} is promoted, and a leak in {arm} could go unseen",
        "Its answers no longer say which documents they used, or the permissions no longer cover "
        "them or have stopped coming.",
        severity="warning",
        pending="5m",
    ),
    Alert(
        "StoplineKafkaBehind",
        f"max by (topic) ({m.KAFKA_LAG}) > {MOST_LAG_SECONDS}",
        "Stopline is behind on the Kafka topic {topic}",
        "The oldest unread event has waited {value}. The freshness check fails, and assistants "
        "are told to serve the baseline, since a critical failure may be among those events. "
        + _OTHERS_RUN_ON,
        pending="2m",
        value_is_seconds=True,
    ),
    Alert(
        "StoplineKafkaUnreachable",
        f"max({m.KAFKA_UP}) == 0",
        "Stopline cannot reach Kafka",
        "No event is read, so no critical failure is noticed. The freshness check fails, and "
        f"assistants are told to serve the baseline. {_OTHERS_RUN_ON}",
        pending="2m",
    ),
    Alert(
        "StoplineKafkaMessagesLost",
        f"max({m.KAFKA_GAPS}) > 0",
        "Kafka deleted messages before Stopline read them",
        "A critical failure may have been among them (gaps: {value}). Candidates are still "
        "served, and every verdict holds until an operator accepts the loss.",
    ),
    DATA_LOST,
    Alert(
        "StoplineDown",
        f"absent({m.INFO})",
        "No Stopline replica can be scraped",
        "If it is down, no critical failure is noticed, and assistants that ask it for arms go "
        f"back to the baseline. {_OTHERS_RUN_ON} If only the scrape fails, canaries run on and no "
        "other Stopline rule can fire.",
        pending="1m",
    ),
    Alert(
        "StoplineCriticalRulesBehind",
        f"max by (instance) ({m.LEASE}) == 0 "
        f"unless on () (max({m.KAFKA_UP}) == 0 or max({m.KAFKA_LAG}) > {MOST_LAG_SECONDS})",
        "The critical rules on {instance} are not current",
        "It cannot use the store, or cannot take in what Kafka holds. It tells assistants to "
        "serve the baseline, and may miss new critical failures until it catches up. "
        + _OTHERS_RUN_ON,
        pending="1m",
    ),
    Alert(
        "StoplineMonitorBehind",
        # Without a lease the store is the likely cause, and that has paged already.
        f'max by (instance) ({{__name__=~"{m.LOOK_AGE}|{m.TRAFFIC_AGE}"}}) '
        f"> {OLDEST_LOOK_SECONDS} unless on (instance) {m.LEASE} == 0",
        "The monitor on {instance} is behind",
        "Its oldest figures are {value} old. Candidates are still served and critical rules still "
        "halt them, but harm, or a candidate served after a halt, may go unseen.",
        pending="3m",
        value_is_seconds=True,
    ),
    Alert(
        "StoplineNoticesUndelivered",
        f"max by (channel) ({m.UNDELIVERED}) > 300",
        "Stopline cannot reach {channel}",
        "Sending has failed for {value}. Halts and decisions wait, and go out when it is back.",
        severity="warning",
        value_is_seconds=True,
    ),
)


def routing_labels(severity: Severity) -> dict[str, str]:
    return {"service": "stopline", "severity": severity}
