"""Lists and memberships through erasure, export and retention."""

from contextlib import closing

import pytest

from stopline.analysis.plan.parse import decode_plan, parse_plan
from stopline.collector.critical.coverage import dismissed_suspects
from stopline.collector.requests import export
from stopline.service.runtime.service import Service
from tests.support.events import T0, access, acl, event, member, rules
from tests.support.permissions import (
    READER,
    begin,
    harmless,
    outcome,
    permission_row,
    send,
    use,
    usual,
)

pytestmark = pytest.mark.slow

DAY = 86_400


def live_and_filed(service, judge):
    """The service's verdict, and that of `analyze` on its export."""
    live, rollout = service.monitor.look("exp"), service.rollouts["exp"]
    plans, findings = service.rollouts.plans, service.failures.standing.of("exp")
    lines = export.event_lines(service.store, rollout, findings, plans)
    suspects = dismissed_suspects(service.store, rollout)
    text = export.plan_text(service.store, rollout, plans, service.clock(), suspects)
    plan = parse_plan(decode_plan(text.encode(), "plan.toml"))
    return live, judge(plan, [line.rstrip() for line in lines])


def everything(store):
    tables = store.rows("SELECT name FROM system.tables WHERE database = currentDatabase()")
    commands = store.rows("SELECT command FROM system.mutations")
    return repr([commands, *(store.rows(f"SELECT * FROM {name}") for (name,) in tables)])


def naming(user, time=T0 - 60):
    return [
        acl("theirs", f"user:{user}", "user:omar", time=time),
        acl("not theirs", "everyone", deny=[f"user:{user}"], time=time),
        *(acl("their group's", "group:law", time=time), member("law", user=user, time=time)),
        *(access("note", False, time), access("note", True, time, user=user)),
    ]


def answers(service, user):
    documents = "theirs", "not theirs", "their group's", "note"
    return [service.access.explain(user, document).answer for document in documents]


@pytest.mark.parametrize("spelled", [READER, " Noor@Example.ORG"])
def test_an_erased_user_is_in_no_list_and_unknown_until_the_next_sync(service, clock, spelled):
    refused = [each | {"time": "soon", "document": "draft"} for each in naming(spelled)[:2]]
    begin(service, clock, *usual(), *naming(spelled), *refused, member(user="omar"), use("theirs"))
    known, others = answers(service, READER), answers(service, "omar")
    assert known == ["allowed", "denied", "allowed", "allowed"]
    service.deletions.erase(READER, "ana")
    clock.now += 10
    (warning,) = send(service, *naming(spelled)).warnings
    assert "erased" in warning
    assert READER not in everything(service.store).lower()
    assert (answers(service, READER), answers(service, "omar")) == (["unknown"] * 4, others)
    send(service, use("theirs", "not theirs", request_id="new", time=clock.now))
    assert outcome(service.monitor.look("exp")) == "blind"
    send(service, *naming(spelled, clock.now))
    assert answers(service, READER) == known


def test_erasing_the_only_member_does_not_bring_back_their_stale_claim(service, clock):
    begin(service, clock, *usual(), acl("plans", "group:support"), member(user=READER))
    service.deletions.erase(READER, "ana")
    clock.now += 10
    send(service, use("plans", time=clock.now))
    assert outcome(service.monitor.look("exp")) == "blind"


def test_an_export_is_judged_as_the_service_judged_it(service, clock, judge):
    begin(service, clock, *usual(8_000), *naming(READER), use("theirs", "their group's"))
    for right, events in (
        ("promote", [acl("child", parent="theirs"), use("child", request_id="inherits")]),
        ("blind", [member(user=READER, time=T0 - 9) | {"groups": "law"}]),
        ("promote", [member("law", user=READER, time=T0 - 9)]),
        ("blind", [acl("theirs", "everyone", time="soon")]),
        ("promote", [acl("theirs", "everyone", time=T0 - 5)]),
        ("blind", [use(request_id="garbled", context="see above")]),
        ("promote", [use("theirs", request_id="garbled")]),
        ("halt", [use("not theirs", request_id="leak")]),
    ):
        clock.now += 1
        send(service, *events)
        live, filed = live_and_filed(service, judge)
        assert (outcome(live), outcome(filed)) == (right, right), events
        assert permission_row(filed) == permission_row(live)


def test_retention_keeps_lists_memberships_and_refused_ones(store, clock):
    with closing(Service(store, clock, retention_days=2)) as service:
        send(service, *naming(READER), access("note", "maybe", T0 - 9), use("theirs", arm=None))
        clock.now += 30 * DAY
        service.deletions.tidy()
    assert store.value("SELECT count() FROM events WHERE type = 'request'") == 0
    with closing(Service(store, clock)) as restarted:
        assert answers(restarted, READER) == ["allowed", "denied", "allowed", "unknown"]


def test_an_export_counts_what_the_service_counts_and_not_what_was_dismissed(service, clock, judge):
    def both():
        live, filed = live_and_filed(service, judge)
        assert (rules(filed), permission_row(filed)) == (rules(live), permission_row(live))
        codes = [note.code for note in filed.warnings]
        assert ("dismissed_before" in codes) == service.rollouts["exp"].has_logged("dismiss")
        return rules(live)

    scopeless = access("handbook", False, T0 - 30, team="law")
    send(service, acl("old", "domain:x"), scopeless)
    clock.now += 1
    send(service, access("handbook", False, T0 - 30, group="law", source="mended"))
    staff = (each | {"groups": []} for each in harmless())
    odd = acl("plans", "org:acme"), use("plans"), b'{"type": "acl", "time": 17'
    begin(service, clock, access("handbook", True), *staff, *odd, b'{"type": "request", "time": 17')
    assert both() == ["check.coverage", "check.rejected"]
    service.appeals.dismiss("exp", "ana", "a test")
    service.appeals.dismiss("exp", "ana", "resent", refused=True)
    assert both() == ["goals.met"]


def test_an_export_says_that_refused_lines_were_dismissed(service, clock, judge):
    begin(service, clock, *usual(), b'{"type": "acl", "time": 17')
    service.appeals.dismiss("exp", "ana", "resent", refused=True)
    _, filed = live_and_filed(service, judge)
    assert filed.warnings[0].code == "dismissed_before"


@pytest.mark.parametrize(
    ("arm", "is_promoted", "right", "suspects"),
    [
        ("candidate", False, "blind", ["1 request"]),
        ("control", False, "hold", []),  # for the id, which two users had
        ("candidate", True, "promote", []),
    ],
)
def test_an_exported_dismissal_covers_only_the_use_of_an_id_that_was_dismissed(
    service, clock, judge, arm, is_promoted, right, suspects
):
    begin(service, clock, *usual(), acl("plans", "org:acme"), use("plans"))
    assert service.appeals.dismiss("exp", "ana", "a test").suspects == 1
    if is_promoted:
        service.commands.run("exp", "promote", "ana", "ship it")
    clock.now += 5
    send(service, use("plans", user="kim@example.org", time=clock.now, arm=arm))
    live, filed = live_and_filed(service, judge)
    for verdict in live, filed:
        said = (reason.message.partition(" may have leaked") for reason in verdict.reasons)
        assert (outcome(verdict), [who for who, found, _ in said if found]) == (right, suspects)
    assert filed.warnings[0].code == "dismissed_before"


def test_a_dismissal_by_id_does_not_cover_a_later_use_of_the_id(service, clock, judge):
    begin(service, clock, *usual(), acl("plans", "org:acme"), use("plans"))
    service.appeals.dismiss("exp", "ana", "a test", requests=["odd"])
    assert [outcome(each) for each in live_and_filed(service, judge)] == ["promote", "promote"]
    clock.now += 5
    send(service, use("plans", user="kim@example.org", time=clock.now))
    assert [outcome(each) for each in live_and_filed(service, judge)] == ["blind", "blind"]
    assert service.appeals.dismiss("exp", "ana", "another", requests=["odd"]).suspects == 1
    assert [outcome(each) for each in live_and_filed(service, judge)] == ["hold", "hold"]


@pytest.mark.parametrize(
    "later",
    [
        use("plans", org="acme"),
        acl("plans", "everyone", time=T0 - 1),
        use("plans", user="kim@example.org", time=T0 - 1),
    ],
    ids=["resent", "backdated", "an earlier use of the id"],
)
@pytest.mark.parametrize(("command", "right"), [("promote", "promote"), ("archive", "blind")])
def test_what_comes_after_a_freeze_changes_no_suspect_of_an_export(
    service, clock, judge, later, command, right
):
    begin(service, clock, *usual(), acl("plans", "org:acme"), use("plans"))
    service.appeals.dismiss("exp", "ana", "a test")
    if command == "archive":
        send(service, use("plans", request_id="second"))
        service.commands.run("exp", "halt", "ana", "a doubt")
    service.commands.run("exp", command, "ana", "it is over")
    _, before = live_and_filed(service, judge)
    clock.now += 5
    send(service, later, use("plans", request_id="second", org="acme"))
    _, after = live_and_filed(service, judge)
    assert outcome(after) == right
    assert after.reasons == before.reasons


def test_a_suspect_first_found_after_a_freeze_is_not_exported_as_dismissed(service, clock):
    begin(service, clock, *usual(), acl("plans", "org:acme"), use("plans"))
    send(service, acl("wiki", "everyone"), use("wiki", request_id="sound"))
    service.appeals.dismiss("exp", "ana", "a test")
    service.commands.run("exp", "promote", "ana", "ship it")
    clock.now += 5
    send(service, acl("wiki", "org:acme", time=T0 - 1))
    service.commands.run("exp", "archive", "ana", "it is over")
    with closing(Service(service.store, clock)) as restarted:
        restarted.rollouts.sync()
        assert dismissed_suspects(service.store, restarted.rollouts["exp"]) == (("odd", 0),)


def test_an_export_with_thousands_of_dismissed_suspects_is_read(service, clock, judge):
    many = (use("plans", request_id=f"{number:036}'\x7f") for number in range(2_000))
    begin(service, clock, *usual(), acl("plans", "org:acme"), *many)
    assert service.appeals.dismiss("exp", "ana", "a test").suspects == 2_000
    live, filed = live_and_filed(service, judge)
    assert permission_row(filed) == permission_row(live)
    assert not any("may have leaked" in reason.message for reason in filed.reasons)


def test_an_exported_dismissal_does_not_cover_a_winners_derived_leak(service, clock, judge):
    begin(service, clock, *usual(), access("pay", False), access_settle="0s")
    service.commands.run("exp", "promote", "ana", "ship it")
    clock.now += 1
    report = event("violation", "odd", time=clock.now, kind="permission", document="pay")
    send(service, use("pay", time=clock.now), report)
    assert len(service.appeals.dismiss("exp", "ana", "a test").failures) == 1
    live, filed = live_and_filed(service, judge)
    assert (live.decision, filed.decision) == ("halt", "halt")
