"""The critical rules, from events in the real store to a halt."""

from contextlib import closing

import pytest

from stopline.service.runtime.service import Service
from stopline.service.web.routing_table import route_of
from tests.support.events import (
    T0,
    access,
    event,
    lines,
    plan,
    plan_text,
    request,
    row,
    rules,
    ticket,
    traffic,
    user_in,
)

CANDIDATE_USER, OUTSIDER = user_in(5_000, 5_500), user_in(9_000, 10_000)
STAMP = {"exp": "candidate"}
LEAK = [access("doc", False), request("bad", context=["doc#2"])]
FAILURES = {
    "a denied document in the context": ("permission", LEAK),
    "a denied document cited": ("permission", [access("d", False), request("bad", cited=["d"])]),
    "a leak in a superseded version": (
        "permission",
        [LEAK[0], request("bad", status="started", context=["doc"]), request("bad", context=[])],
    ),
    "a leak that only another version's org shows": (
        "permission",
        [
            access("doc", False, org="acme"),
            request("bad", context=["doc"]),
            request("bad", status="started", org="acme"),
        ],
    ),
    "a leak in a refused line": ("permission", [LEAK[0], request("bad", context=["doc"], cost=-1)]),
    "a leak in a refused line, of a document that was opened later": (
        "permission",
        [LEAK[0], access("doc", True, T0 + 5), request("bad", context=["doc"], cost=-1)],
    ),
    "a second ticket for one key": (
        "duplicate_ticket",
        [request("ok"), ticket("ok", "t1"), request("bad"), ticket("bad", "t2", time=T0 + 2)],
    ),
    "an unconfirmed ticket": (
        "unconfirmed_action",
        [request("bad"), ticket("bad", "t", confirmed=False)],
    ),
    "an answer that was not due": (
        "should_have_abstained",
        [request("bad", expected_status="abstained")],
    ),
    "an answer that a targeted review faults": (
        "should_have_abstained",
        [request("bad"), event("label", "bad", expected_status="abstained", sample="targeted")],
    ),
    "a report": ("permission", [event("violation", "bad", kind="permission", arms=STAMP)]),
    "a report of another kind": ("pii", [request("bad"), event("violation", "bad", kind="pii")]),
}


def send(service, *events):
    service.ingest(lines(events), "test")
    return service.monitor.look("exp")


def served(service, user=CANDIDATE_USER):
    return route_of(service.rollouts["exp"]).assign(user)[:2]


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(("rule", "events"), FAILURES.values(), ids=FAILURES)
def test_one_failure_halts_whichever_event_comes_last(service, rule, events, order):
    service.commands.start(plan_text(), "test")
    for one in order(events):
        service.ingest(lines([one]), "test")
        service.pipeline.sweep()
    (reason,) = service.monitor.verdict("exp").reasons
    assert (reason.rule, reason.arm, reason.requests) == (f"critical.{rule}", "candidate", ["bad"])
    assert served(service) == ("control", False)


def test_near_misses_do_not_halt(judge):
    day = 86_400
    verdict = judge(
        plan(),
        [
            *(access("retrieved-only", False), request("a", retrieved=["retrieved-only"])),
            *(request("b", context=["later"]), access("later", False, time=T0 + 1)),
            *(
                request("c"),
                ticket("c", "t1", "retried"),
                ticket("c", "t1", "retried", time=T0 + 9),
            ),
            *(request("d", "ann"), ticket("d", "t2", "shared")),
            *(request("e", "bob"), ticket("e", "t3", "shared")),
            *(
                request("f"),
                ticket("f", "t4", "daily"),
                ticket("f", "t5", "daily", time=T0 + day + 2),
            ),
            request("g", status="clarified", expected_status="abstained"),
        ],
    )
    assert (verdict.decision, verdict.alerts) == ("hold", [])


def test_a_far_better_candidate_is_halted_by_one_leak(judge):
    events = [*traffic(2_000, success=(0.6, 0.95)), event("reask", "none", T0 + 7_200)]
    assert judge(plan(), events).decision == "promote"
    verdict = judge(plan(), [*events, LEAK[0], request("bad", CANDIDATE_USER, context=["doc"])])
    assert (verdict.decision, rules(verdict)) == ("halt", ["critical.permission"])
    assert row(verdict).low > 0.25


def test_a_failure_in_a_unit_that_crossed_arms_halts(judge):
    events = traffic(1_000)
    crossing = [e["user"] for e in events if e.get("arms") == {"exp": "control"}][:20]
    events += [request(f"x-{user}", user, time=T0 + 5) for user in crossing]
    verdict = judge(plan(), [*events, event("violation", f"x-{crossing[0]}", kind="permission")])
    assert (verdict.decision, verdict.checks["contamination"].units) == ("halt", 20)
    assert not verdict.checks["contamination"].ok


@pytest.mark.parametrize("state", ["paused", "waiting", "promoted"])
def test_a_failure_halts_in_every_live_state(service, clock, state):
    service.commands.start(plan_text(stale_after="1d"), "test")
    send(service, *traffic(1_000, success=(0.6, 0.9)))
    clock.now += 3_601
    assert service.monitor.look("exp").decision == "promote"
    if state != "waiting":
        service.commands.run("exp", state.removesuffix("d"), "test", "why")
    assert send(service, *LEAK).state == "halted"
    assert served(service) == ("control", False)


def test_a_failure_in_the_baseline_halts_unless_the_candidate_is_the_fix(judge):
    events = [request("bad", arm="control", expected_status="abstained")]
    assert judge(plan(), events).reasons[0].arm == "control"
    verdict = judge(plan(baseline_failures="alert"), events)
    assert (verdict.decision, [alert.arm for alert in verdict.alerts]) == ("hold", ["control"])


def test_an_unstamped_failure_belongs_where_its_bucket_was_enrolled(service):
    service.commands.start(plan_text(ramp=[5]), "test")
    verdict = send(service, event("violation", kind="permission", user=OUTSIDER))
    assert (verdict.state, len(verdict.alerts)) == ("running", 1)
    verdict = send(service, event("violation", kind="permission", user=CANDIDATE_USER))
    assert (verdict.state, verdict.reasons[0].arm) == ("halted", "candidate")


@pytest.mark.parametrize(
    ("seconds", "state", "arm"), [(10, "halted", "candidate"), (600, "paused", "control")]
)
def test_the_candidate_is_not_blamed_for_a_request_well_into_a_pause(
    service, clock, seconds, state, arm
):
    service.commands.start(plan_text(baseline_failures="alert"), "test")
    service.commands.run("exp", "pause", "test", "looking")
    clock.now += seconds
    verdict = send(
        service, LEAK[0], request("bad", CANDIDATE_USER, None, clock.now, context=["doc"])
    )
    (failure,) = [reason for reason in (*verdict.reasons, *verdict.alerts) if reason.requests]
    assert (verdict.state, failure.arm) == (state, arm)


def test_a_failure_that_comes_after_the_archive_is_an_alert(service):
    service.commands.start(plan_text(), "test")
    service.commands.run("exp", "pause", "test", "looking")
    service.commands.run("exp", "archive", "test", "done")
    verdict = send(service, *LEAK)
    assert [(alert.rule, alert.arm) for alert in verdict.alerts] == [
        ("critical.permission", "candidate")
    ]
    assert (verdict.state, rules(verdict).count("state.paused")) == ("archived", 1)


def test_a_failure_that_is_nobodys_pauses_and_halts_a_minute_later(service, clock):
    service.commands.start(plan_text(), "test")
    service.ingest(lines([event("violation", "lost", kind="permission")]), "test")
    assert (service.rollouts["exp"].state, served(service)) == ("paused", ("control", False))
    clock.now += 61
    assert service.monitor.look("exp").state == "halted"


def test_its_request_can_clear_a_failure_that_was_nobodys(service, clock):
    service.commands.start(plan_text(), "test")
    service.commands.start(plan_text(id="other"), "test")
    send(service, event("violation", "lost", kind="permission"))
    send(service, request("lost", experiment="other"))
    clock.now += 61
    assert service.monitor.look("exp").state == "running"


def test_a_replica_does_not_end_a_pause_whose_cause_it_has_not_read(
    service, store, clock, monkeypatch
):
    service.commands.start(plan_text(), "test")
    with closing(Service(store, clock)) as other:
        read_events = other.pipeline._scanner.sweep

        def overtaken(*arguments):
            read_events(*arguments)
            service.ingest(lines([event("violation", "lost", kind="permission")]), "test")
            other.rollouts.sync()

        with monkeypatch.context() as patch:
            patch.setattr(other.pipeline._scanner, "sweep", overtaken)
            other.pipeline.sweep()
        assert other.rollouts["exp"].state == "paused"


def test_in_files_a_failure_that_is_nobodys_halts(judge):
    assert judge(plan(), [request("r"), event("violation", kind="permission")]).decision == "halt"


def test_a_halt_stands_when_later_events_supersede_its_evidence(service):
    service.commands.start(plan_text(), "test")
    send(service, *LEAK)
    verdict = send(service, access("doc", True, user="u"))
    assert (verdict.state, verdict.reasons[0].superseded) == ("halted", True)


def test_a_halt_that_a_crash_kept_from_the_log_is_derived_again(service, store, clock):
    service.commands.start(plan_text(), "test")
    service.ingest(lines(LEAK), "test")  # stored, and no sweep has run
    assert service.rollouts["exp"].state == "running"
    with closing(Service(store, clock)) as restarted:
        assert restarted.rollouts["exp"].state == "halted"
