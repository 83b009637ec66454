"""The ledger's increments equal an attribution from scratch, whatever happens in between."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stopline.analysis.critical import attribution
from stopline.analysis.critical.attribution import Times, mark_of
from stopline.analysis.critical.failure import PERMISSION, Failure
from stopline.analysis.critical.findings import attribute_among
from stopline.analysis.critical.ledger import Ledger
from stopline.analysis.rollout import Dismissal, Entry, fold
from stopline.analysis.verdict import Reason
from tests.support.events import T0, plan_text, user_in

pytestmark = pytest.mark.slow

NAMES = ("a", "b")
USERS = ["", user_in(0, 5_000), user_in(5_000, 6_000), user_in(6_000, 10_000)]
TIMES = st.integers(-40, 160).map(lambda seconds: T0 + seconds)
FAILURES = st.builds(
    Failure,
    rule=st.just(PERMISSION),
    request_id=st.sampled_from("12345"),
    subject=st.just(""),
    time=TIMES,
    recorded_at=TIMES,
    user=st.sampled_from(USERS),
    stamps=st.sampled_from(
        [
            (),
            (),
            (),
            (("a", "candidate"),),
            (("b", "control"),),
            (("c", "x"),),
            (("a", "control"), ("b", "candidate")),
        ]
    ),
    request_seen=st.booleans(),
    report=st.sampled_from(["", "reported"]),
    found_at=TIMES,
)
ACTIONS = st.sampled_from(
    ["advance", "pause", "resume", "halt", "halt", "archive", "dismiss", "reopen"]
)
STEPS = st.one_of(
    st.tuples(st.just("found"), FAILURES),
    st.tuples(st.just("found"), FAILURES),
    st.tuples(st.just("withdrawn"), FAILURES),
    st.tuples(st.just("logged"), st.tuples(st.sampled_from(NAMES), ACTIONS, TIMES)),
    st.tuples(st.just("waited"), st.integers(1, 70)),
)


def logged(rollout, name, action, time):
    said = {"experiment": name, "time": time, "actor": "sam", "reason": "why"}
    if rollout is None:
        text = plan_text(
            id=name,
            salt="exp",
            ramp=[10, 50],
            baseline_failures="alert",
            access_settle=f"{ord(name) % 3}0s",
        )
        return fold([Entry(**said, action="start", expects=0, plan=text)])
    said["time"] = max(time, rollout.log[-1].time)
    said["reasons"] = [Reason(rule=PERMISSION, message="")]
    said["dismissed"] = Dismissal(reports={mark_of(Failure(PERMISSION, "1", ""))})
    return fold([*rollout.log, Entry(**said, action=action, expects=rollout.version)])


def contents(findings):
    return {name: set(each.claims) for name, each in findings.items() if each.claims}


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=8, max_size=25))
def test_it_always_equals_an_attribution_from_scratch(steps):
    ledger, failures, rollouts, now = Ledger(), {}, {}, T0
    for kind, value in steps:
        changes = {}
        if kind == "logged":
            rollouts = rollouts | {value[0]: logged(rollouts.get(value[0]), *value)}
        elif kind == "waited":
            now += value
        else:
            changes = {value.key: value if kind == "found" else None}
        failures |= changes
        ledger.update(changes, rollouts, times := Times(now, now - 1))
        expected = attribute_among(filter(None, failures.values()), rollouts, times)
        assert contents(ledger.findings) == contents(expected)


def test_a_new_failure_or_a_halt_attributes_no_old_one_again(monkeypatch):
    rollouts = {name: logged(None, name, "start", T0) for name in NAMES}
    old = [
        Failure(PERMISSION, f"r{n}", "", "", T0 + 1, T0 + 1, USERS[1], stamps=stamps)
        for n, stamps in enumerate([(), (("a", "candidate"),)] * 50)
    ]
    ledger, asked, owner_of = Ledger(), [], attribution.owner_of
    ledger.update({failure.key: failure for failure in old}, rollouts, Times(T0 + 60, T0 + 60))
    of_a = ledger.findings["a"]
    monkeypatch.setattr(attribution, "owner_of", lambda f, r: asked.append(f) or owner_of(f, r))
    new = Failure(PERMISSION, "new", "", "", T0 + 60, T0 + 60, stamps=(("b", "candidate"),))
    halted = rollouts | {"b": logged(rollouts["b"], "b", "halt", T0 + 60)}
    ledger.update({new.key: new}, halted, Times(T0 + 60, T0 + 60))
    assert (asked, ledger.findings["a"]) == ([new], of_a)
