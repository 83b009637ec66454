"""Ship, Not yet or No: why, what to do next, and how long it will take."""

import math
from collections.abc import Iterator, Sequence

from stopline.analysis.critical.attribution import incidents
from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.decision.history import row_of
from stopline.analysis.verdict import Decision, Reason, Verdict, Wait
from stopline.dashboards.document.language import Language
from stopline.dashboards.document.model import Answer, Badge, Point, Tone
from stopline.dashboards.document.text import Name, Words, join
from stopline.dashboards.report.data import ReportData
from stopline.dashboards.report.sections.critical_rules import is_anothers, unmonitored
from stopline.dashboards.report.sections.data_checks import has_just_begun, has_requests
from stopline.dashboards.report.sections.reasons import explain, last_by_someone
from stopline.dashboards.report.sections.tiles import glance, leading_arm
from stopline.dashboards.tables import causes
from stopline.dashboards.tables.comparisons import standing_of
from stopline.dashboards.tables.exposures import extent
from stopline.dashboards.tables.harms import harm_sentence, is_harm
from stopline.dashboards.tables.routing import reach, who_gets
from stopline.dashboards.tables.trust import is_trusted
from stopline.dashboards.tables.watch import who_had_it

MOST_REASONS = 6

_WITHOUT_A_WAIT = (
    "archived",
    "archived_regressed",
    "archived_would_halt",
    "would_halt",
    "would_pause",
    "complete",
    "regression",
)
_WORDS: dict[Decision, tuple[Tone, str]] = {
    "promote": ("good", "ship"),
    "advance": ("wait", "not_yet"),
    "hold": ("wait", "not_yet"),
    "halt": ("bad", "no"),
}


def answer_badge(data: ReportData, say: Language) -> Badge:
    tone, word = _WORDS[data.verdict.decision]
    if data.verdict.trial:
        tone, word = _WORDS[data.verdict.would or "hold"][0], "trial"
    elif data.verdict.decision == "hold" and _cause(data) in ("regression", "archived_regressed"):
        tone, word = "bad", "regressed"
    return Badge(tone, say(f"answer.word.{word}"))


def answer(data: ReportData, say: Language) -> Answer:
    decision = data.verdict.decision
    actions = [Point(say("cause.title"), why)] if (why := _stage_at_fault(data, say)) else []
    actions.append(Point(say("answer.next"), _next_action(data, say)))
    if decision in ("hold", "advance") and _cause(data) not in _WITHOUT_A_WAIT:
        actions.append(Point(say("answer.how_long"), _how_long(data, say)))
    reasons = all_reasons(data, say)
    if len(reasons) > MOST_REASONS:
        left_out = len(reasons) - MOST_REASONS + 1
        reasons[MOST_REASONS - 1 :] = [say("answer.more_reasons", n=left_out)]
    return Answer(
        answer_badge(data, say),
        sentence(data, say),
        [*reasons, *_caveats(data, say)],
        actions,
        list(glance(data, say)),
    )


def sentence(data: ReportData, say: Language) -> Words:
    verdict, plan = data.verdict, data.plan
    if verdict.decision == "promote":
        return _why_ship(data, say)
    if verdict.decision == "advance":
        key = "answer.trial_advance" if verdict.trial else "answer.advance"
        return say(key, step=verdict.step, steps=len(plan.ramp))
    key = f"{verdict.decision}.{_cause(data)}"
    stage = "trial" if verdict.trial else "promoted" if verdict.promoted_at else ""
    return say(f"answer.{stage}.{key}" if say.has(f"answer.{stage}.{key}") else f"answer.{key}")


def _cause(data: ReportData) -> str:
    """The one thing that a reader most needs to know about a halt or a hold."""
    verdict = data.verdict
    families = {reason.rule.partition(".")[0] for reason in verdict.reasons}
    if verdict.decision == "halt":
        return _why_halted(verdict, families)
    if verdict.state == "archived" and data.rollout.has_logged("would_halt"):
        return "archived_would_halt"
    if verdict.state == "archived":
        return "archived_regressed" if "regression" in families else "archived"
    if verdict.would == "halt":
        return "would_halt"
    if "state" in families:
        return _why_paused(data)
    if "trial" in families:
        return "complete" if verdict.would == "promote" else "would_pause"
    return "regression" if "regression" in families else _why_held(data)


def _why_halted(verdict: Verdict, families: set[str]) -> str:
    criticals = [r for r in verdict.reasons if r.rule.startswith("critical.")]
    if criticals:
        return "baseline" if all(r.arm == verdict.baseline for r in criticals) else "critical"
    if any(reason.view == "holdback" for reason in verdict.reasons):
        return "holdback"
    return "harm" if "harm" in families else "operator"


def _why_held(data: ReportData) -> str:
    verdict = data.verdict
    if data.figures_of("freshness").get("cause") == "broken":
        return "check"
    if verdict.arms and not has_requests(data):
        return "empty"
    if not is_trusted(verdict):
        return "check"
    if any(reason.wait and reason.wait.out_of_reach for reason in _blocking(data)):
        return "stuck"
    if "check.freshness" in (reason.rule for reason in verdict.reasons):
        return "stale"
    return "begun" if has_just_begun(data) else "evidence"


def _why_paused(data: ReportData) -> str:
    if "operator" in data.rollout.paused_by:
        reopened = last_by_someone(data, "pause", "reopen").action == "reopen"
        return "reopened" if reopened else "paused"
    if data.findings.is_unconfirmed:
        return "unconfirmed"
    return "settling" if data.findings.settling else "suspended"


def _why_ship(data: ReportData, say: Language) -> Words:
    star, arm = data.plan.north_star, leading_arm(data)
    row = row_of(data.verdict, star, arm)
    standing = standing_of(row) if row else "no_worse"
    return say(
        f"answer.ship.{standing}",
        arm=Name(arm),
        baseline=Name(data.plan.baseline),
        metric=say.metric(star, star.stratum),
    )


def all_reasons(data: ReportData, say: Language) -> list[Words]:
    verdict = data.verdict
    if verdict.decision in ("promote", "advance"):
        return list(_north_star(data, say))
    shown = verdict.reasons if verdict.decision == "halt" else _blocking(data)
    shown = [*shown, *_overtaken(data)]
    if _cause(data) == "empty":  # every other reason only says so again
        shown = []
    elif _cause(data) == "begun":  # and so would the signals and results that it lacks
        shown = [r for r in shown if r.rule.startswith("step.") or r.gap]
    return list(dict.fromkeys(filter(None, (_reason(data, r, shown, say) for r in shown))))


def _overtaken(data: ReportData) -> list[Reason]:
    """The harm to a winner that the verdict leaves out, as something else stopped it."""
    verdict = data.verdict
    if verdict.state not in ("halted", "paused"):
        return []
    logged = (reason for entry in data.rollout.regressions for reason in entry.reasons)
    found = {r.rule: r for r in (*logged, *(verdict.watch.reasons if verdict.watch else ()))}
    given = {reason.rule for reason in verdict.reasons}
    return [reason for rule, reason in found.items() if rule not in given]


def _reason(data: ReportData, reason: Reason, shown: Sequence[Reason], say: Language) -> Words:
    """Harm in all the questions speaks for the same harm at each difficulty."""
    if not is_harm(reason):
        return explain(data, reason, say)
    alike = [r for r in shown if is_harm(r) and (r.metric, r.arm) == (reason.metric, reason.arm)]
    strata = [say.stratum(r.stratum) for r in alike if r.stratum is not None]
    if len(strata) in (0, len(alike)):
        return harm_sentence(data.verdict, reason, say)
    if reason.stratum is not None:
        return ""
    also = say("reason.also_in_strata", strata=say.every(strata))
    return join([harm_sentence(data.verdict, reason, say), also], " ")


def _stage_at_fault(data: ReportData, say: Language) -> Words:
    reasons = [reason for reason in causes.setbacks(data.verdict) if reason in _blocking(data)]
    reasons += _overtaken(data)
    if data.details:
        return causes.cause(reasons, data.details.diagnosis, say)
    return say("cause.pending") if causes.need_a_cause(reasons) else ""


def _north_star(data: ReportData, say: Language) -> Iterator[Words]:
    star = data.plan.north_star
    row = row_of(data.verdict, star, leading_arm(data))
    if row is None or row.difference is None:
        return
    said = say(
        "answer.frozen_figures" if data.rollout.winner else "answer.figures",
        metric=say.metric(star, star.stratum),
        arm=Name(row.arm),
        ours=say.level(row.candidate.value, row.scale),
        baseline=Name(data.plan.baseline),
        theirs=say.level(row.baseline.value, row.scale),
    )
    bounds: Words = ""
    worst = row.bound.value if row.bound else row.low if row.better == "higher" else row.high
    if worst is not None and row.quantile is None:
        bounds = say("answer.bound", bound=say.change(worst, row.scale))
    yield join([said, bounds], " ")


def _caveats(data: ReportData, say: Language) -> Iterator[Words]:
    """What a reader might get wrong from the word alone."""
    verdict, star, arm = data.verdict, data.plan.north_star, leading_arm(data)
    row = row_of(verdict, star, arm)
    if verdict.exposures:
        yield extent(verdict.exposures, say)
    if data.failed_since_promotion:  # the rest would be of the frozen figures
        yield from filter(None, [who_had_it(verdict, say), *_alerts(data, say)])
        return
    looks_good = row and row.gain_shown and is_trusted(verdict)
    if verdict.decision == "halt" and _cause(data) == "critical" and looks_good:
        yield say("answer.gain_is_no_excuse", metric=say.metric(star, star.stratum))
    if verdict.decision == "promote" and (blind := unmonitored(data, arm)):
        yield say("answer.unmonitored", rules=say.every(map(say.critical_rule, blind)))
    if verdict.decision == "promote" and data.figures_of("usage").get("sees_leaving") is False:
        yield say("checks.usage.unseen")
    watched = [rule for rule in data.plan.rules if not rule.decides]
    worse = [r for r in watched if (row := row_of(verdict, r, arm)) and row.status == "harm"]
    if worse and verdict.decision != "halt":
        names = say.every(say.metric(rule, rule.stratum) for rule in worse)
        yield say("answer.watched_harm", arm=Name(arm), metrics=names)
    yield from _alerts(data, say)


def _alerts(data: ReportData, say: Language) -> Iterator[Words]:
    """Less the leaks that are settling, which the pause tells of."""
    found = data.findings
    anothers = incidents(claim.failure for claim in found.claims if is_anothers(claim))
    settling = incidents(failure for failure, _ in found.settling)
    alerts = sum(reason.failures or 0 for reason in data.verdict.alerts) - anothers - settling
    for key, number in (("answer.alerts", alerts), ("answer.anothers", anothers)):
        if number > 0:
            yield say(key, failures=say.count(number, "failure"))


def _next_action(data: ReportData, say: Language) -> Words:
    verdict, plan = data.verdict, data.plan
    routing = data.rollout.routing
    stopped = _after_a_stop(data, say)
    if verdict.decision == "halt":
        leaked = any(reason.rule == PERMISSION for reason in verdict.reasons)
        steps = [
            stopped,
            say("next.leak") if leaked else "",
            say(f"next.halt.{_cause(data)}"),
            say("next.reopen") if data.rollout.may_reopen else "",
        ]
        return join(steps, " ")
    if verdict.decision == "promote":
        done = "promoted" if data.rollout.winner else "promote"
        if verdict.state == "archived":
            return say("next.hold.archived")
        winner = Name(leading_arm(data))
        steps = [
            say(f"next.{done}", arm=winner),
            who_gets(winner, plan.audience, plan.holdback, say),
        ]
        left = reach("promote", routing, say, audience=bool(plan.audience))
        return join([*steps, "" if data.from_files else left], " ")
    if verdict.decision == "advance":
        return say("next.advance", step=verdict.step + 1, share=f"{plan.ramp[verdict.step]:g}%")
    cause = _cause(data)
    key = "next.more_rows" if data.from_files and cause == "evidence" else f"next.hold.{cause}"
    if cause == "empty" and (plan.trial or plan.audience):
        key = "next.no_audience" if plan.audience else "next.no_traffic"
    if data.still_served and cause == "archived":
        return stopped
    return join([stopped if verdict.state == "paused" or data.still_served else "", say(key)], " ")


def _after_a_stop(data: ReportData, say: Language) -> Words:
    routing = data.rollout.routing
    if data.from_files:
        return say("next.roll_back", baseline=Name(data.plan.baseline))
    if not data.still_served or routing == "replaced":  # whose own words say so
        return reach("halt", routing, say)
    how = "" if routing == "stopline" else reach("halt", routing, say)
    return join([say("next.still_served"), how], " ")


def _blocking(data: ReportData) -> list[Reason]:
    """One candidate that meets its goals is enough, so the others' goals hold nothing up. Nor do
    any while it is paused."""
    arm, reasons = leading_arm(data), data.verdict.reasons
    if any(reason.rule == "state.paused" for reason in reasons):
        return [r for r in reasons if not r.rule.startswith(("evidence.", "step."))]
    return [r for r in reasons if not r.rule.startswith("evidence.") or r.arm == arm]


def _how_long(data: ReportData, say: Language) -> Words:
    verdict, plan = data.verdict, data.plan
    later_steps = len(plan.ramp) - verdict.step
    then: Words = ""
    if later_steps:
        least = say.duration(later_steps * plan.step_time)
        key = "wait.later_steps" if plan.step_time else "wait.later_untimed"
        then = say(key, steps=say.count(later_steps, "step"), least=least)
    if verdict.decision == "advance":
        return then
    if (cause := _cause(data)) in (
        "paused",
        "reopened",
        "settling",
        "unconfirmed",
        "suspended",
        "empty",
    ):
        return say(f"wait.{cause}", length=say.duration(plan.access_settle))
    waits = [reason.wait or Wait() for reason in _blocking(data)]
    if any(wait.out_of_reach for wait in waits):
        return say("wait.out_of_reach")
    doubt = say("wait.doubtful") if any(wait.doubtful for wait in waits) else ""
    return join([_longest(waits, say), doubt, then], " ")


def _longest(waits: Sequence[Wait], say: Language) -> Words:
    seconds = max(wait.seconds or 0 for wait in waits)
    untimed = [wait for wait in waits if wait.seconds is None]
    if not untimed:
        return say("wait.about", length=say.duration(seconds))
    if all(wait.requests is not None for wait in untimed):
        requests = math.ceil(float(f"{max(wait.requests or 0 for wait in untimed):.2g}"))
        return say("wait.requests", requests=say.count(requests, "request"))
    return say("wait.at_least", length=say.duration(seconds)) if seconds else say("wait.unknown")
