"""The critical failures as readers see them: by experiment, whether they are stored yet or not."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from stopline.analysis.critical.attribution import Claim, Times
from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.critical.findings import Findings, attribute_among
from stopline.analysis.critical.ledger import Changes, Ledger
from stopline.service.runtime.pending import Pending
from stopline.service.runtime.rollouts import Rollouts

_NONE = {complete: Findings(complete=complete) for complete in (True, False)}


class Standing(NamedTuple):
    """One moment's failures. An experiment's `Findings` is the same object until they change."""

    findings: Mapping[str | None, Findings]
    complete: bool
    """False after a start in an outage, when the stored failures are not known yet."""

    def of(self, experiment: str | None) -> Findings:
        """With None, those that no experiment has to answer for."""
        return self.findings.get(experiment) or _NONE[self.complete]

    def exposures(self, experiment: str | None = None) -> list[Claim]:
        """One experiment's, or with None all of them, inside experiments or not."""
        if experiment is not None:
            return self.of(experiment).exposures
        claims = (claim for each in self.findings.values() for claim in each.claims)
        return [
            c
            for c in claims
            if c.failure.rule == PERMISSION and c.effect not in ("dismissed", "list")
        ]

    def of_request(self, request_id: str) -> list[Claim]:
        claims = (claim for each in self.findings.values() for claim in each.claims)
        return [claim for claim in claims if claim.failure.request_id == request_id]


class Failures:
    """Only the sweep calls `update`. Reading takes no lock, and no work that grows with history."""

    def __init__(self, rollouts: Rollouts, pending: Pending, clock: Callable[[], float]) -> None:
        self._rollouts, self._pending, self._clock = rollouts, pending, clock
        self._ledger, self._complete_until = Ledger(), -math.inf
        self._stored = Standing({}, complete=False)
        self._merged: tuple[tuple[object, ...], Standing] = (), self._stored

    def update(self, changes: Changes, complete_until: float | None) -> None:
        """With None the store could not be read, and no leak settles."""
        complete = complete_until is not None
        self._complete_until = self._complete_until if complete_until is None else complete_until
        self._ledger.update(changes, self._rollouts.all, self._times)
        if self._ledger.findings is not self._stored.findings or complete > self._stored.complete:
            self._stored = Standing(self._ledger.findings, complete or self._stored.complete)
        self._merged = (), self._stored  # the time has moved too

    @property
    def _times(self) -> Times:
        return Times(self._clock(), self._complete_until)

    @property
    def standing(self) -> Standing:
        # In this order: a violation is let go only after the stored ones have come to include it.
        inputs = unstored, stored, rollouts = (
            self._pending.unstored,
            self._stored,
            self._rollouts.all,
        )
        if not unstored:
            return stored
        made_of, merged = self._merged
        if not made_of or any(a is not b for a, b in zip(made_of, inputs, strict=True)):
            more = {
                name: Findings(stored.of(name).claims + findings.claims, stored.complete)
                for name, findings in attribute_among(unstored, rollouts, self._times).items()
            }
            merged = Standing({**stored.findings, **more}, stored.complete)
            self._merged = inputs, merged
        return merged
