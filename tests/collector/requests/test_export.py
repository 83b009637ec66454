"""The engine writes an export's lines, and intake must read each back as the event that it was."""

import json

from stopline.collector.events.schema import FIELDS
from stopline.collector.requests.export import event_lines
from tests.support.events import T0, access, acl, event, lines, member, plan_text, request, ticket

ODD = 'a/"b"\\\n\x00\u2028 연차 😀'
FULL = {
    **dict.fromkeys(("org", "session", "difficulty", "failed_stage", "trace_id"), ODD),
    **{name: [ODD, "7"] for name in ("groups", "retrieved", "context", "cited", "expected")},
    **{name: {"a/b": ODD} for name in ("versions", "attributes")},
    "latency_ms": {"total": 1e12, "retrieve": 0.1 + 0.2, "generate": None},
    "tokens": {"input": 1200},
    "outcomes": {"reask": None},
    "cost": 1.5e-9,
    "expected_status": "abstained",
    "trace_spans": 3,
}
EVENTS = [
    request(ODD, ODD, time=T0 + 0.000_001, **FULL),
    request("empty", time=T0 + 0.25, context=[], outcomes={}, cost=0),
    request("bare"),
    event("reask", "bare"),
    event("open", "bare", document=ODD),
    event("outcome", "bare", name="thumbs_down"),
    event("score", "bare", name="a", value=None),
    event("score", "bare", name="b", value=-0.5, rater="ann", version="2", sample="targeted"),
    event("label", "bare", expected=[], expected_status="answered", sample="random"),
    ticket("bare", "t-1", confirmed=False),
    access("d", False),
    *(access("d", True, reset=True, **{scope: "x"}) for scope in ("user", "group", "org")),
    acl("e"),
    acl("f", "everyone", deny=["user:x"], parent="e"),
    member(user="x"),
    member("g", group="h"),
    event(
        "violation", "bare", kind="pii", user="u", org="o", arms={"exp": "control"}, document="d"
    ),
]


def test_every_field_of_every_event_comes_back_and_no_other(service, store):
    service.commands.start(plan_text(), "sam")
    service.ingest(lines(EVENTS), "test")
    rollout, findings, _ = service.monitor.swept("exp")
    exported = list(map(json.loads, event_lines(store, rollout, findings, service.rollouts.plans)))

    def names(events):
        return sorted((each["type"], sorted(each.keys() - {"type"})) for each in events)

    assert names(exported) == names(EVENTS)
    sent = {(type_, name) for type_, its in names(EVENTS) for name in its}
    declared = {(type_, name) for type_, its in FIELDS.items() for name in its}
    assert {type_ for type_, _ in declared - sent} == {"history"}  # the service writes those
    service.ingest(lines(exported), "test")
    copies = store.rows("SELECT count() FROM events GROUP BY type, digest")
    assert list(map(tuple, copies)) == [(2,)] * len(EVENTS)
