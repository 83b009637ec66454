"""What operators and controllers can do to a rollout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from stopline.analysis.rollout import Action, Entry, RefusedError, Rollout, has_same_words, refusal
from stopline.analysis.verdict import Reason, Verdict
from stopline.collector.critical.coverage import dismissed_suspects
from stopline.collector.store.client import Store
from stopline.service.runtime.ingest import OVERDUE_SECONDS
from stopline.service.runtime.looks import Monitor
from stopline.service.runtime.pipeline import Pipeline
from stopline.service.runtime.rollouts import Rollouts, changed_meanwhile

Command = Literal["halt", "pause", "resume", "advance", "promote", "archive"]

_RESENT_WITHIN_SECONDS = 60


@dataclass(frozen=True)
class Commands:
    store: Store
    rollouts: Rollouts
    pipeline: Pipeline
    monitor: Monitor
    clock: Callable[[], float]

    def start(self, plan_text: str, actor: str) -> tuple[Rollout, bool]:
        """The rollout, and whether this call started it."""
        rollout, started = self.rollouts.start(plan_text, actor)
        self.pipeline.sweep()  # a failure stamped with it may be stored already
        return self.rollouts[rollout.plan.id], started

    def run(
        self,
        experiment: str,
        action: Command,
        actor: str,
        reason: str,
        *,
        version: int | None = None,
        from_step: int | None = None,
        winner: str | None = None,
    ) -> Verdict:
        """Raises RefusedError if the state says no, or a fresh look does for a step forward.

        `version`, an advance's `from_step` and a promotion's `winner` are what the actor saw.
        A halt needs no store. The verdict's warnings say if it is not recorded yet.
        """
        if action != "halt" or experiment not in self.rollouts.all:
            self.rollouts.sync()
        rollout = self.rollouts[experiment]
        said = {"action": action, "actor": actor, "reason": reason}
        asked = Entry(experiment=experiment, expects=rollout.version, time=self.clock(), **said)
        if action == "halt":
            evidence = Reason(rule="operator", message=f"halted by {actor}: {reason}")
            self.rollouts.latch(asked.model_copy(update={"reasons": (evidence,)}))
            self.rollouts.sync_briefly(OVERDUE_SECONDS)
        else:
            if action == "advance":
                version = version or _version_to_advance(rollout, asked, from_step)
            asked = asked.model_copy(update={"expects": version or rollout.version})
            _refuse_another(rollout.winner, winner, asked)
            self.rollouts.carry_out(asked, lambda present: self._checked(present, asked, winner))
        return self.monitor.verdict(experiment)

    def _checked(self, rollout: Rollout, asked: Entry, winner: str | None) -> Entry:
        action = asked.action
        if asked.expects != rollout.version and action != "pause":  # which is never unsafe
            raise changed_meanwhile(asked)
        look = None if action in ("pause", "resume") else self._look_before(action, rollout)
        _refuse_another(look.winner if look else None, winner, asked)
        entry = asked.model_copy(update={"expects": rollout.version, "time": self.clock()})
        if action not in ("promote", "archive"):
            return entry
        dismissed = dismissed_suspects(self.store, rollout)
        return entry.model_copy(update={"verdict": look, "dismissed_at_freeze": dismissed})

    def _look_before(self, action: Action, rollout: Rollout) -> Verdict:
        experiment = rollout.plan.id
        why_not = refusal(rollout, action)
        if why_not is None:
            look = self.monitor.look(experiment)
            is_deciding = any(alert.pending for alert in look.alerts) and look.state == "paused"
            if action == "archive" and is_deciding:
                # Its verdict would be frozen on a pause that neither halts nor ends.
                raise RefusedError(
                    f"cannot archive {experiment}: a critical failure is not decided yet; see its "
                    "status, and wait, or halt it first"
                )
            if action in ("archive", look.decision):
                return look
            because = "; ".join(f"{reason.rule}: {reason.message}" for reason in look.reasons)
            why_not = f"the verdict is {look.decision}. {because}"
        raise RefusedError(f"cannot {action} {experiment}: {why_not}")


def _refuse_another(winner: str | None, shown: str | None, asked: Entry) -> None:
    """Which candidate leads can change with no new version."""
    if asked.action == "promote" and winner and shown and winner != shown:
        raise changed_meanwhile(asked)


def _version_to_advance(rollout: Rollout, asked: Entry, from_step: int | None) -> int:
    """The last that it had on the step that is meant. With none named, that is the present one,
    unless the same words have only just advanced it.
    """
    advances = [entry for entry in rollout.log if entry.action == "advance"]
    if from_step is None:
        is_resent = any(
            has_same_words(last, asked) and asked.time - last.time < _RESENT_WITHIN_SECONDS
            for last in advances[-1:]
        )
        from_step = rollout.step - is_resent
    if from_step > rollout.step:
        raise RefusedError(f"cannot advance {asked.experiment}: it is only on step {rollout.step}")
    return rollout.version if from_step == rollout.step else advances[from_step - 1].expects
