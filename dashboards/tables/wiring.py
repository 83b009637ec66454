"""A trial's checklist: what is heard, what can be checked for leaks, and what would have halted."""

from collections.abc import Iterator

from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.verdict import Feed, Verdict
from stopline.dashboards.document.language import Language, capital
from stopline.dashboards.document.model import Badge, Point, Points
from stopline.dashboards.document.text import Name, Words, join
from stopline.dashboards.tables.routing import audience_of


def checklist(verdict: Verdict, say: Language) -> Points:
    return Points(list(_points(verdict, say)))


def summary(verdict: Verdict, say: Language) -> tuple[Words, Badge]:
    tones = [point.badge.tone for point in _points(verdict, say) if point.badge]
    fine, problems = tones.count("good"), tones.count("wait")
    return say("glance.passed", n=fine, total=fine + problems), _result(not problems, fine, say)


def _points(verdict: Verdict, say: Language) -> Iterator[Point]:
    total = sum(size.requests for size in verdict.arms.values())
    heard = say("wiring.requests_heard", requests=say.count(total, "request"))
    if verdict.audience and not total:
        heard = say("wiring.no_audience", audience=audience_of(verdict.audience, say))
    yield Point(say("wiring.requests"), heard, _badge(total > 0, True, say))
    for feed in verdict.feeds:
        text = say("wiring.feed_heard", n=feed.requests, total=total)
        if not feed.requests:
            text = say("wiring.needed" if feed.needed else "wiring.optional")
        yield Point(_title(feed, say), text, _badge(feed.requests > 0, feed.needed, say))
    yield _permissions(verdict, total, say)
    failed = [
        Name(name) if say.terse else say(f"checks.{name}.name")
        for name, c in verdict.checks.items()
        if not c.ok
    ]
    text = say("wiring.checks_failed", checks=say.every(failed))
    if not failed:
        text = join([say("wiring.no_check_failed") if total else ""])
    yield Point(say("checks.title"), text, _result(not failed, total, say))
    halts = [note for note in verdict.warnings if note.code == "would_halt"]
    found = {"halts_now": verdict.would == "halt", "halted_once": halts, "pages": verdict.alerts}
    key = next((key for key, is_so in found.items() if is_so), "no_halt")
    yield Point(say("wiring.halts"), say(f"wiring.{key}"), _result(key == "no_halt", total, say))


def _permissions(verdict: Verdict, total: int, say: Language) -> Point:
    title = say("wiring.permissions")
    if verdict.permissions != "access":
        text = say(f"critical.permissions.{verdict.permissions}")
        return Point(title, text, Badge("unknown", say("checks.not_used")))
    rows = [row for row in verdict.critical if row.rule == PERMISSION]
    checked, unchecked = sum(row.checked for row in rows), sum(row.unchecked for row in rows)
    share = say.level(checked / (checked + unchecked) if checked + unchecked else 0, "share")
    text = say("wiring.checked", share=share, n=checked, unchecked=unchecked)
    is_blind = any(row.status in ("incomplete", "not_monitored") for row in rows)
    return Point(title, text, _result(not is_blind, total, say))


def _title(feed: Feed, say: Language) -> Words:
    key = f"wiring.feed.{feed.name}"
    if say.terse:
        return Name(feed.name)
    return say(key) if say.has(key) else capital(say.metric_name(feed.name))


def _badge(is_heard: bool, is_needed: bool, say: Language) -> Badge:
    if is_heard:
        return Badge("good", say("wiring.heard"))
    return Badge("wait" if is_needed else "unknown", say("wiring.unheard"))


def _result(is_fine: bool, requests: int, say: Language) -> Badge:
    if not is_fine:
        return Badge("wait", say("checks.problem"))
    return (
        Badge("good", say("checks.ok")) if requests else Badge("unknown", say("standing.no_data"))
    )
