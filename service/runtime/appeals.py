"""What an admin can do about failures that were false: set them aside, and reopen the rollout."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stopline.analysis.critical.attribution import incidents, mark_of
from stopline.analysis.critical.blind_spots import suspects
from stopline.analysis.critical.failure import PERMISSION, Failure
from stopline.analysis.critical.findings import Findings
from stopline.analysis.rollout import (
    NOTHING,
    Action,
    Dismissal,
    Entry,
    RefusedError,
    Rollout,
    refusal,
)
from stopline.analysis.text import count, quote
from stopline.analysis.verdict import Verdict
from stopline.collector.critical.cases import case_of
from stopline.collector.critical.coverage import read_unchecked, suspects_among
from stopline.collector.store.client import Store
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.looks import Monitor
from stopline.service.runtime.pipeline import Pipeline
from stopline.service.runtime.rollouts import Rollouts

Obstacle = Literal["reported", "unconfirmed", "leak", "derived", "lost", "rechecking", "deleted"]

_REMEDIES: dict[Obstacle, str] = {
    "reported": "dismiss it if it is false",
    "unconfirmed": "it is unconfirmed: mend what leaves it unknown, or dismiss it if it is false",
    "leak": "only later events can supersede it, such as a backdated grant",
    "derived": "only later events can supersede it",
}


class Objection(NamedTuple):
    """Why the evidence does not allow reopening."""

    obstacle: Obstacle
    message: str
    request_id: str = ""
    failures: int = 0


class ObjectionError(RefusedError):
    def __init__(self, experiment: str, objection: Objection) -> None:
        super().__init__(f"cannot reopen {experiment}: {objection.message}")
        self.objection = objection


class Dismissed(NamedTuple):
    failures: list[Failure]
    suspects: int
    verdict: Verdict


@dataclass(frozen=True)
class Appeals:
    """Its commands raise RefusedError and StoreError."""

    store: Store
    rollouts: Rollouts
    pipeline: Pipeline
    monitor: Monitor
    integrity: Integrity
    clock: Callable[[], float]

    def dismiss(
        self,
        experiment: str,
        actor: str,
        reason: str,
        *,
        requests: Collection[str] | None = None,
        refused: bool = False,
        at_most: float = math.inf,
    ) -> Dismissed:
        """Its reported failures, unconfirmed leaks and suspect requests, or those of some requests.

        With `refused`, it is the refused lines so far that are set aside, and nothing else.
        `at_most` is how many the admin was shown, so that none which came since goes with them.
        """
        rollout, findings, _ = self.monitor.swept(experiment)
        failures: list[Failure] = []
        if refused:
            number, dismissal = 0, Dismissal(refused_until=round(self.clock() * 1e6))
        else:
            failures = [
                f for f in findings.dismissible if requests is None or f.request_id in requests
            ]
            number, dismissal = self._suspects(rollout, requests)
            dismissal |= Dismissal(reports=frozenset(map(mark_of, failures)))
            if not (failures or number or _were_dismissed(rollout, findings, requests)):
                raise RefusedError(
                    f"cannot dismiss: {experiment} lists no such reported failure or suspect "
                    "request. Only later events can supersede a failure that Stopline derived"
                )
            if len(failures) + number > at_most:
                raise RefusedError("cannot dismiss: more evidence has just come; look again")
            if not (failures or number):
                dismissal = NOTHING  # so it is a repeat
        what = "refused lines" if refused else _counted(failures, number)
        asked = self._entry(rollout, "dismiss", actor, reason, dismissal)
        counted = asked.model_copy(update={"reason": f"{reason} ({what})"})
        self.rollouts.carry_out(asked, lambda _: counted)
        return Dismissed(failures, number, self.monitor.look(experiment))

    def reopen(
        self, experiment: str, actor: str, reason: str, version: int | None = None
    ) -> Verdict:
        """`version` is what the admin saw."""
        swept, findings, _ = self.monitor.swept(experiment)
        asked = self._entry(swept, "reopen", actor, reason)
        asked = asked.model_copy(update={"expects": version or swept.version})

        def check(rollout: Rollout) -> Entry:
            if why_not := refusal(rollout, "reopen"):
                raise RefusedError(f"cannot reopen {experiment}: {why_not}")
            if objection := self._objection(rollout, findings):
                raise ObjectionError(experiment, objection)
            self.rollouts.refuse_shared_settings(rollout.plan)
            return asked

        self.rollouts.carry_out(asked, check)
        return self.monitor.look(experiment)

    def objection(self, experiment: str) -> Objection | None:
        """What `reopen` would meet now."""
        rollout, findings, _ = self.monitor.swept(experiment)
        return self._objection(rollout, findings)

    def _suspects(
        self, rollout: Rollout, requests: Collection[str] | None
    ) -> tuple[int, Dismissal]:
        if requests is not None:
            named = suspects_among(self.store, rollout, requests)
            return len(named), Dismissal(suspects=dict(named))
        seen = read_unchecked(self.store, rollout, is_live=True)
        newest = max((row.newest for row in seen.unchecked), default=0)
        return suspects(seen, rollout.plan.candidates).total(), Dismissal(suspects_until=newest)

    def _objection(self, rollout: Rollout, findings: Findings) -> Objection | None:
        standing = [*(f for f, _ in (*findings.halting, *findings.settling)), *findings.pausing]
        if standing:
            first, number = standing[0], incidents(standing)
            message = (
                f"it still has {count(number, 'critical failure')}, such as {first.rule} "
                f"in request {quote(first.request_id)}; {_REMEDIES[_obstacle(first)]}"
            )
            return Objection(_obstacle(first), message, first.request_id, number)
        if problem := self.integrity.problem:
            return Objection("lost", problem)
        if self.pipeline.is_rechecking:
            return Objection("rechecking", "earlier requests are still being checked; try again")
        for request_id in (each for reason in rollout.halt_reasons for each in reason.requests):
            case = case_of(self.store, request_id)
            if not (case.versions or case.tickets or case.reported):
                gone = f"the events of request {quote(request_id)} were deleted"
                return Objection("deleted", f"{gone}, which clears nothing", request_id)
        return None

    def _entry(
        self,
        rollout: Rollout,
        action: Action,
        actor: str,
        reason: str,
        dismissed: Dismissal | None = None,
    ) -> Entry:
        where = {"experiment": rollout.plan.id, "expects": rollout.version}
        said = {"action": action, "actor": actor, "reason": reason}
        return Entry(**where, **said, time=self.clock(), dismissed=dismissed)


def _obstacle(failure: Failure) -> Obstacle:
    if failure.is_dismissible:
        return "reported" if failure.report else "unconfirmed"
    return "leak" if failure.rule == PERMISSION else "derived"


def _were_dismissed(rollout: Rollout, findings: Findings, requests: Collection[str] | None) -> bool:
    if requests is None:
        return rollout.has_logged("dismiss")
    failed = {claim.failure.request_id for claim in findings.claims if claim.effect == "dismissed"}
    return bool(requests) and set(requests) <= failed.union(rollout.dismissed.suspects)


def _counted(failures: list[Failure], suspects: int) -> str:
    leaks = sum(bool(failure.doubt) for failure in failures)
    parts = [count(len(failures) - leaks, "reported failure"), count(suspects, "suspect request")]
    return ", ".join(parts + [count(leaks, "unconfirmed leak")] * bool(leaks))
