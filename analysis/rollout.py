"""A rollout's state: the fold of an append-only log of who did what, when and why."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, field_serializer

from stopline.analysis.errors import UserError
from stopline.analysis.plan.model import Plan
from stopline.analysis.plan.parse import parse_plan
from stopline.analysis.verdict import Reason, Routing, State, Verdict

Action = Literal[
    "start", "halt", "pause", "resume", "advance", "promote", "archive", "dismiss", "reopen",
    "attach", "replace", "would_halt", "regress", "recover", "acknowledge",
]  # fmt: skip
"""A controller logs `attach` when it runs the pods, and `replace` once the baseline's are gone.
`would_halt` stands for a halt in a trial. `regress` and `recover` tell of a promoted winner."""

Cause = Literal["operator", "freshness", "unattributed", "settling"]
"""Why a rollout is paused. Each cause ends by itself; traffic resumes when none is left."""

SYSTEM = "stopline"
NO_REASON = "halted in the console, with no reason given"


class RefusedError(UserError):
    """The action does not apply to the rollout as it is."""


class ChangedError(RefusedError):
    """The rollout is no longer as the author of a command saw it."""


Occasion = tuple[str, int]
"""A request's id, and which use of that id it is."""


class Dismissal(BaseModel):
    """What an admin has set aside. Several add up."""

    model_config = ConfigDict(frozen=True)

    reports: frozenset[str] = frozenset()
    """The marks of reported failures and unconfirmed leaks."""
    suspects_until: int = 0
    """Every suspect request that was written to `findings` up to this mark."""
    suspects: dict[str, int] = {}
    """The same, for requests that were named: a later use of such an id still stands."""
    refused_until: int = 0
    """Every refused line that had arrived by this microsecond."""

    @field_serializer("reports")
    def _in_order(self, names: frozenset[str]) -> list[str]:
        return sorted(names)

    def __or__(self, other: "Dismissal") -> "Dismissal":
        return Dismissal(
            reports=self.reports | other.reports,
            suspects_until=max(self.suspects_until, other.suspects_until),
            suspects=self.suspects | other.suspects,
            refused_until=max(self.refused_until, other.refused_until),
        )


NOTHING = Dismissal()


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True)

    experiment: str
    action: Action
    expects: int
    """The version that its author saw. Of several entries that expect one version, one counts."""
    time: float
    actor: str
    reason: str
    cause: Cause = "operator"
    plan: str | None = None
    """The plan's TOML, on `start`."""
    reasons: tuple[Reason, ...] = ()
    """The evidence, on `halt`, `would_halt` and `regress`."""
    verdict: Verdict | None = None
    """The look that is frozen by `promote` or `archive`."""
    dismissed_at_freeze: tuple[Occasion, ...] = ()
    """The suspects that it did not count. Later events can change the findings that show them."""
    dismissed: Dismissal | None = None
    remark: bool = False
    """It changes nothing, and is kept for its reason: an acknowledgement, or a repeated command."""

    @property
    def is_again(self) -> bool:
        return self.remark and self.action != "acknowledge"

    @property
    def takes_a_version(self) -> bool:
        """The others name one only to find their place, and count whatever else has happened."""
        return not (self.action == "halt" or self.remark)


@dataclass(frozen=True)
class Rollout:
    plan: Plan
    step_starts: tuple[float, ...]
    version: int = 1
    paused_by: frozenset[Cause] = frozenset()
    pauses: tuple[tuple[float, float], ...] = ()
    paused_at: float | None = None
    halted_at: float | None = None
    halt_reasons: tuple[Reason, ...] = ()
    winner: str | None = None
    promoted_at: float | None = None
    archived_at: float | None = None
    frozen: Verdict | None = None
    dismissed: Dismissal = NOTHING
    regressions: tuple[Entry, ...] = ()
    """The `regress` entries since the last `recover`."""
    log: tuple[Entry, ...] = ()
    """The entries that took effect."""
    remarks: tuple[Entry, ...] = ()

    @property
    def audit_log(self) -> list[Entry]:
        """Both together, for people to read."""
        remarks = sorted(self.remarks, key=lambda entry: entry.time)
        return [*self.log[:1], *heapq.merge(self.log[1:], remarks, key=lambda entry: entry.time)]

    @property
    def step(self) -> int:
        return len(self.step_starts)

    @property
    def on_last_step(self) -> bool:
        return self.step == len(self.plan.ramp)

    @property
    def started_at(self) -> float:
        return self.step_starts[0]

    @property
    def ended_at(self) -> float | None:
        return min(filter(None, (self.halted_at, self.archived_at)), default=None)

    @property
    def state(self) -> State:
        if self.archived_at is not None:
            return "archived"
        if self.halted_at is not None:
            return "halted"
        if self.paused_by:
            return "paused"
        return "running" if self.winner is None else "promoted"

    @property
    def live(self) -> bool:
        return self.state in ("running", "paused", "promoted")

    @property
    def serves_winner(self) -> bool:
        """Archiving a promoted experiment is tidying up, and leaves its winner in service."""
        return self.winner is not None and self.halted_at is None and not self.paused_by

    @property
    def may_reopen(self) -> bool:
        """Whether it was halted for critical failures, and for nothing else."""
        return self.state == "halted" and _are_critical(self.halt_reasons)

    @property
    def routing(self) -> Routing:
        if self.has_logged("replace"):
            return "replaced"
        if self.plan.assignment == "external":
            return "external"
        return "controller" if self.has_logged("attach") else "stopline"

    def has_logged(self, action: Action) -> bool:
        return any(entry.action == action for entry in self.log)

    def last(self, *actions: Action) -> Entry | None:
        return next((entry for entry in reversed(self.log) if entry.action in actions), None)

    def is_new_halt(self, reasons: Iterable[Reason]) -> bool:
        """For a trial: whether it would halt for a rule that its log does not name yet."""
        known = {
            r.rule for entry in self.log if entry.action == "would_halt" for r in entry.reasons
        }
        return any(reason.rule not in known for reason in reasons)

    def step_at(self, time: float) -> int:
        return 1 + sum(start <= time for start in self.step_starts[1:])

    def running_seconds(self, since: float, until: float) -> float:
        """The time between two moments, less any pause."""
        ongoing = [] if self.paused_at is None else [(self.paused_at, until)]
        overlaps = (min(end, until) - max(start, since) for start, end in [*self.pauses, *ongoing])
        return max(0.0, until - since - sum(max(0.0, overlap) for overlap in overlaps))


def fold(entries: Iterable[Entry]) -> Rollout | None:
    """The same rollout from the same entries, in whatever order they come."""
    rollout = None
    for entry in sorted(entries, key=place):
        if rollout is None:
            if entry.action == "start" and entry.plan is not None:
                rollout = Rollout(parse_plan(entry.plan, frozen=True), (entry.time,), log=(entry,))
        elif not entry.takes_a_version or entry.expects >= rollout.version:
            try:
                rollout = apply(rollout, entry)
            except RefusedError:
                rollout = replace(rollout, version=entry.expects + 1)
    return rollout


def place(entry: Entry) -> tuple[int, bool, float, str, str, str]:
    """Where it stands in the log, which also tells it from every other entry."""
    # A halt raises no version, so the archive that follows it must not depend on anyone's clock.
    last = entry.action == "archive"
    return entry.expects, last, entry.time, entry.action, entry.actor, entry.reason


def apply(rollout: Rollout, entry: Entry) -> Rollout:
    """Raises RefusedError."""
    if _is_remark(rollout, entry):
        if not _says_more(rollout, entry):
            return rollout
        remark = entry.model_copy(update={"remark": True})
        return replace(rollout, remarks=(*rollout.remarks, remark))
    if entry.action == "halt":
        return replace(
            rollout,
            halted_at=entry.time if rollout.halted_at is None else rollout.halted_at,
            halt_reasons=(*rollout.halt_reasons, *entry.reasons),
            log=(*rollout.log, entry),
        )
    if why_not := refusal(rollout, entry.action, entry.cause):
        raise RefusedError(f"cannot {entry.action} {entry.experiment}: {why_not}")
    changed = _transition(rollout, entry)
    return replace(changed, version=entry.expects + 1, log=(*rollout.log, entry))


def halts(rollout: Rollout, entry: Entry) -> bool:
    """Whether a halt changes anything. After a critical one, an operator's makes it final."""
    return rollout.halted_at is None or (rollout.may_reopen and not _are_critical(entry.reasons))


def changes(rollout: Rollout, entry: Entry) -> bool:
    """Whether an entry that may be latched twice has anything left to do."""
    if _is_remark(rollout, entry):
        return _says_more(rollout, entry)
    if entry.action == "halt":
        return True
    is_known = entry.action == "would_halt" and not rollout.is_new_halt(entry.reasons)
    return not is_known and refusal(rollout, entry.action, entry.cause) is None


def is_repeat(rollout: Rollout, asked: Entry) -> bool:
    """Whether what a person asks for has been done already, by anyone, and not undone since."""
    action, state = asked.action, rollout.state
    if action == "dismiss":
        return rollout.dismissed | (asked.dismissed or NOTHING) == rollout.dismissed
    if action == "advance":
        return any(e.action == action and e.expects >= asked.expects for e in rollout.log)
    if action == "pause":
        return state == "paused" and "operator" in rollout.paused_by
    if action in ("resume", "reopen"):
        last = rollout.last("pause", "resume", "reopen")
        return rollout.live and bool(last and (last.action, last.cause) == (action, "operator"))
    return (action, state) in (("promote", "promoted"), ("archive", "archived"))


def has_same_words(entry: Entry, asked: Entry) -> bool:
    # A dismissal's reason ends with what it set aside, in brackets.
    reasons = entry.reason, entry.reason.rpartition(" (")[0] if entry.dismissed else None
    return (entry.action, entry.actor) == (asked.action, asked.actor) and asked.reason in reasons


def _is_remark(rollout: Rollout, entry: Entry) -> bool:
    return entry.remark or (entry.action == "halt" and not halts(rollout, entry))


def _says_more(rollout: Rollout, remark: Entry) -> bool:
    """A second person's reason does. A double tap does not, nor another replica's own halt."""
    if remark.action == "acknowledge":
        return not any(e.time == remark.time and e == remark for e in rollout.remarks)
    done = rollout.last(remark.action) or rollout.log[0]
    said = [done, *(entry for entry in rollout.remarks if entry.expects >= done.expects)]
    return remark.actor != SYSTEM and not any(has_same_words(entry, remark) for entry in said)


def _are_critical(reasons: tuple[Reason, ...]) -> bool:
    return bool(reasons) and all(reason.rule.startswith("critical.") for reason in reasons)


def refusal(rollout: Rollout, action: Action, cause: Cause = "operator") -> str | None:
    """Why the state forbids an action. `advance` and `promote` also need a look that says so."""
    state = rollout.state
    if action in ("attach", "replace"):
        # What a controller deploys after a halt is the way back, and not the candidate.
        is_news = rollout.halted_at is None and not rollout.has_logged(action)
        return None if is_news else "that is known already, or it is halted"
    if state == "archived" or action == "start":
        return f"it is {state}"
    if action == "archive":
        is_serving = state == "running" and not rollout.plan.trial
        return "it is running; halt, pause or promote it first" if is_serving else None
    if action == "dismiss" or (action == "reopen" and rollout.may_reopen):
        return None
    if state == "halted" and rollout.may_reopen:
        return "it is halted; `stopline reopen` it if the failures were false, or start a new one"
    if state == "halted":
        return "it is halted, and a halt is final; start a new experiment"
    return (
        f"it is {state}, not halted"
        if action == "reopen"
        else _refusal_if_live(rollout, action, cause)
    )


def _refusal_if_live(rollout: Rollout, action: Action, cause: Cause) -> str | None:
    state = rollout.state
    if action == "pause":
        return "it is paused already" if cause in rollout.paused_by else None
    if action == "resume" and cause not in rollout.paused_by:
        automatic = "Stopline paused it, and resumes it when the cause clears; see its status"
        return automatic if rollout.paused_by else f"it is {state}, not paused"
    if action in ("advance", "promote") and state != "running":
        return f"it is {state}"
    is_past_the_end = action == "promote" or (action == "advance" and rollout.on_last_step)
    if rollout.plan.trial and is_past_the_end:
        return "it is a trial; archive it, and start its plan with a new id and no `trial`"
    if action == "advance" and rollout.on_last_step:
        return "it is on its last step; promote it instead"
    if action == "promote" and not rollout.on_last_step:
        return f"it is on step {rollout.step} of {len(rollout.plan.ramp)}; advance it first"
    return None


def _transition(rollout: Rollout, entry: Entry) -> Rollout:
    since = rollout.paused_at
    if entry.action in ("attach", "replace"):
        return rollout
    if entry.action == "pause":
        paused_by = rollout.paused_by | {entry.cause}
        return replace(
            rollout, paused_by=paused_by, paused_at=entry.time if since is None else since
        )
    if entry.action == "resume":
        rollout = replace(rollout, paused_by=rollout.paused_by - {entry.cause})
        if rollout.paused_by or since is None:
            return rollout
        return replace(rollout, paused_at=None, pauses=(*rollout.pauses, (since, entry.time)))
    if entry.action == "dismiss":
        return replace(rollout, dismissed=rollout.dismissed | (entry.dismissed or NOTHING))
    if entry.action == "reopen":  # the time that it was halted for becomes part of a pause
        paused_at = rollout.halted_at if since is None else since
        # No failure stands, so nothing is left of a pause that waited for one.
        causes: frozenset[Cause] = rollout.paused_by - {"settling", "unattributed"}
        causes |= {"operator"}
        paused = replace(rollout, paused_by=causes, paused_at=paused_at)
        return replace(paused, halted_at=None, halt_reasons=())
    if entry.action == "advance":
        # Steps stay in order even if this replica's clock is behind the last one's.
        start = max(entry.time, rollout.step_starts[-1])
        return replace(rollout, step_starts=(*rollout.step_starts, start))
    if entry.action == "would_halt":
        return rollout
    if entry.action in ("regress", "recover"):
        standing = (*rollout.regressions, entry) if entry.action == "regress" else ()
        return replace(rollout, regressions=standing)
    if entry.action == "promote" and entry.verdict is not None:
        winner = entry.verdict.winner
        return replace(rollout, winner=winner, promoted_at=entry.time, frozen=entry.verdict)
    return replace(rollout, archived_at=entry.time, frozen=entry.verdict or rollout.frozen)
