"""Everything that a report says, before it is put into any language."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stopline.analysis.critical.failure import Failure
from stopline.analysis.critical.findings import Findings
from stopline.analysis.decision.history import History
from stopline.analysis.decision.segments import Segments
from stopline.analysis.diagnosis.model import Diagnosis
from stopline.analysis.plan.model import Plan, Rule
from stopline.analysis.rollout import Rollout
from stopline.analysis.verdict import Reason, Verdict
from stopline.collector.requests.latency import Latencies
from stopline.dashboards.document.language import Language
from stopline.dashboards.document.text import Name, Words
from stopline.dashboards.tables.failures import way_to_all


@dataclass(frozen=True)
class Source:
    """Where the events came from."""

    plan_text: str
    files: Sequence[tuple[str, str]] = ()
    """Names and SHA-256. Empty for a live experiment."""
    simulated: bool = False


@dataclass(frozen=True)
class Details:
    """What takes the store, or a pass over every request, to find out."""

    history: History
    latencies: Latencies
    diagnosis: Diagnosis
    versions: dict[str, dict[str, list[str]]]
    """By arm and part, the values that requests gave."""
    segments: Segments | None
    """None if the plan lists none."""


@dataclass(frozen=True)
class Links:
    """The console's own pages. A file has none, and links to the user's tracing tool instead."""

    request: Callable[[str], str]
    failures_csv: str
    suspects_csv: str


@dataclass(frozen=True)
class ReportData:
    verdict: Verdict
    rollout: Rollout
    findings: Findings
    source: Source
    details: Details | None = None
    """None while the console waits for them."""
    links: Links | None = None
    still_served: bool = False
    """A candidate was served after it was stopped."""

    @property
    def plan(self) -> Plan:
        return self.rollout.plan

    @property
    def from_files(self) -> bool:
        return not self.rollout.log

    @property
    def failures(self) -> list[tuple[Failure, str | None]]:
        """Every critical failure that concerns the experiment, those that halt it first."""
        return self.findings.listed

    @property
    def failed_since_promotion(self) -> bool:
        rollout = self.rollout
        return bool(rollout.winner and (self.verdict.decision == "halt" or rollout.regressions))

    def way_to_all_failures(self, say: Language) -> Words:
        if self.links:
            return say("failures.download", link=Name("failures.csv", self.links.failures_csv))
        return way_to_all(self.plan.id, say, from_files=self.from_files)

    def figures_of(self, check: str) -> dict[str, Any]:
        found = self.verdict.checks.get(check)
        return (found and found.model_extra) or {}

    def rule_of(self, reason: Reason) -> Rule:
        return next(rule for rule in self.plan.rules if rule.label == reason.metric)

    def request(self, request_id: str, trace_id: str | None) -> Name:
        if self.links:
            return Name(request_id, self.links.request(request_id))
        return Name(request_id, self.plan.trace_link(trace_id or ""))
