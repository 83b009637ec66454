"""Takes looks, acts on them, and keeps the latest."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from stopline.analysis.critical.coverage import with_unlisted
from stopline.analysis.critical.findings import Findings
from stopline.analysis.decision import auto_actions
from stopline.analysis.decision.decide import Judgement, assess, distrust, settle, unlooked
from stopline.analysis.decision.warnings import salt_notes
from stopline.analysis.rollout import RefusedError, Rollout
from stopline.analysis.stats.facts import Facts
from stopline.analysis.stats.observation import FeedHealth, Observation
from stopline.analysis.text import duration
from stopline.analysis.verdict import Verdict
from stopline.collector.facts.observer import Observer
from stopline.collector.facts.saved import SavedFacts
from stopline.collector.store.client import Store, StoreError
from stopline.service.runtime.failures import Failures
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.lease import Lease
from stopline.service.runtime.pipeline import Pipeline
from stopline.service.runtime.promoted import WinnerWatch
from stopline.service.runtime.rollouts import Rollouts
from stopline.service.turns import Turns

OLDEST_TRUSTED_LOOK_SECONDS = 120


@dataclass
class _Watch:
    observer: Observer
    lock: threading.Lock = field(default_factory=threading.Lock)
    look: Verdict | None = None
    seen: Observation | None = None
    looked_at: float | None = None
    problem: str | None = None


class Monitor:
    def __init__(
        self,
        *,
        store: Store,
        rollouts: Rollouts,
        failures: Failures,
        pipeline: Pipeline,
        lease: Lease,
        integrity: Integrity,
        saved: SavedFacts,
        feed_health: Callable[[float | None], FeedHealth],
        clock: Callable[[], float],
    ) -> None:
        self._store, self._rollouts, self._failures = store, rollouts, failures
        self._pipeline, self._lease, self._integrity = pipeline, lease, integrity
        self._saved, self._feed_health, self._clock = saved, feed_health, clock
        self._watches: dict[str, _Watch] = {}
        self._winners: dict[str, WinnerWatch] = {}
        self._turns = Turns("look", self.renew)
        rollouts.on_change(self._turns.give_way)

    def verdict(self, experiment: str) -> Verdict:
        """The latest look, with the present state and critical failures. It takes no I/O."""
        return self.present(experiment)[0]

    def present(self, experiment: str) -> tuple[Verdict, Rollout, Findings]:
        """The verdict, with what it was settled on."""
        rollout, findings = self._rollouts[experiment], self._failures.standing.of(experiment)
        verdict = settle(self._latest_look(rollout), rollout, findings)
        if notes := self._rollouts.notes(experiment):
            verdict = verdict.model_copy(update={"warnings": [*notes, *verdict.warnings]})
        return verdict, rollout, findings

    def swept(self, experiment: str) -> tuple[Rollout, Findings, float]:
        """Its state and failures after a fresh sweep, and the time that its figures stop at."""
        self._pipeline.sweep()
        rollout = self._rollouts[experiment]
        as_of = rollout.promoted_at or rollout.archived_at or self._clock()
        return rollout, self._failures.standing.of(experiment), as_of

    def may_go_on(self, experiment: str) -> bool:
        """Whether the last look says advance or promote. It is far cheaper than a verdict."""
        watch = self._watches.get(experiment)
        return bool(watch and watch.look and watch.look.decision in ("advance", "promote"))

    def looked_at(self, experiment: str) -> float | None:
        """When the last look that succeeded began."""
        watch = self._winners.get(experiment) or self._watches.get(experiment)
        return watch.looked_at if watch else None

    def look(self, experiment: str) -> Verdict:
        """A verdict that covers every event accepted so far. It holds if the store fails."""
        with suppress(StoreError):
            self._look(experiment, sweep_first=True)
        return self.verdict(experiment)

    def judgement(self, experiment: str) -> Judgement:
        """A fresh verdict with a copy of the facts behind it. Raises StoreError."""
        self._look(experiment, sweep_first=True)
        rollout, watch = self._rollouts[experiment], self._watches.get(experiment)
        if watch and watch.seen:
            with watch.lock:
                seen, facts = watch.seen, Facts.concatenate([watch.observer.facts])
                verdict, _, findings = self.present(experiment)
        else:
            observer = Observer(self._store, rollout.plan)
            frozen_at = rollout.promoted_at or rollout.archived_at or self._clock()
            seen, facts = observer.observe(rollout, frozen_at), observer.facts
            verdict, _, findings = self.present(experiment)
        return Judgement(verdict, rollout, seen, findings, facts)

    def renew(self, experiment: str) -> None:
        """One background look. Raises StoreError."""
        self._look(experiment, sweep_first=False)

    def begin_looks(self) -> None:
        """One round of the background looks. A slow or failing one holds up no other."""
        try:
            self._turns.run(self._rollouts.all)
        finally:
            rollouts = self._rollouts.all
            self._saved.prune([name for name in rollouts if rollouts[name].frozen is None])

    def close(self) -> None:
        self._turns.close()

    def _look(self, experiment: str, *, sweep_first: bool) -> None:
        if sweep_first and experiment not in self._rollouts.all:
            self._rollouts.sync()  # another replica may have just started it
        rollout = self._rollouts[experiment]
        if rollout.frozen is not None:
            self._watches.pop(experiment, None)
            if sweep_first:
                self._pipeline.sweep()
            self._watch_winner(rollout, rollout.frozen, fresh=sweep_first)
            return
        watch = self._watches.get(experiment) or self._watches.setdefault(
            experiment, self._new_watch(rollout)
        )
        with watch.lock:
            try:
                if sweep_first:
                    self._pipeline.sweep()
                # An automatic advance begins a step that the look must then describe.
                if self._assess_and_act(experiment, watch) == "advance":
                    self._assess_and_act(experiment, watch)
            except Exception as error:
                cause = "the store cannot be read" if isinstance(error, StoreError) else "it failed"
                watch.problem = f"there is no new look, because {cause}; see the service's log"
                raise
            if not sweep_first:  # nobody waits for a background look, and it has acted by now
                watch.observer.save_if_due()

    def _watch_winner(self, rollout: Rollout, frozen: Verdict, *, fresh: bool) -> None:
        name, winners = rollout.plan.id, self._winners
        if rollout.archived_at is not None:
            winners.pop(name, None)
            return
        if name not in winners:
            made = WinnerWatch(self._store, self._rollouts, frozen, self._health, self._clock)
            winners.setdefault(name, made)
        winners[name].look(fresh=fresh)

    def _new_watch(self, rollout: Rollout) -> _Watch:
        plan, pipeline = rollout.plan, self._pipeline
        return _Watch(Observer(self._store, plan, self._saved, lambda: pipeline.access))

    def _assess_and_act(self, experiment: str, watch: _Watch) -> str | None:
        rollout, now = self._rollouts[experiment], self._clock()
        is_rechecking = self._pipeline.is_rechecking  # before the findings are read
        seen = watch.observer.observe(rollout, now, self._health)
        permissions = seen.permissions._replace(rechecking=is_rechecking)
        watch.seen = replace(seen, permissions=permissions)
        look = with_unlisted(assess(rollout, watch.seen), watch.observer.unlisted)
        if reused := list(salt_notes(rollout, self._rollouts.all.values())):
            look = look.model_copy(update={"warnings": [*reused, *look.warnings]})
        action = auto_actions.on_look(rollout, look)
        if action is not None:
            if action.action == "advance":
                self._pipeline.sweep()  # never widen a canary ahead of the critical rules
            with suppress(RefusedError):
                self._rollouts.record(action.entry(rollout, self._clock()))
        watch.look, watch.looked_at, watch.problem = look, now, None
        return action.action if action else None

    def _health(self, last_heard: float | None) -> FeedHealth:
        health = self._feed_health(last_heard)
        return replace(health, problem=self._integrity.problem or health.problem)

    def _latest_look(self, rollout: Rollout) -> Verdict:
        if rollout.frozen is not None:
            winner = self._winners.get(rollout.plan.id) if rollout.archived_at is None else None
            return winner.latest if winner else rollout.frozen
        watch = self._watches.get(rollout.plan.id)
        look = watch.look if watch and watch.look else unlooked(rollout)
        if watch and watch.problem:
            return distrust(look, watch.problem)
        age = self._clock() - watch.looked_at if watch and watch.looked_at else 0
        if age > OLDEST_TRUSTED_LOOK_SECONDS:
            return distrust(look, f"the last look is {duration(age)} old; the monitor is behind")
        problem = self._integrity.problem or self._lease.problem
        return distrust(look, problem) if problem else look
