"""What the critical rules get to see of a refused line, and what they must not."""

import json

import pytest

from stopline.collector.events import name_limits, refused
from stopline.collector.events.lines import Line
from stopline.collector.events.partial_json import objects_in
from stopline.collector.events.schema import FIELDS
from stopline.collector.events.validate import admit
from tests.support.events import T0, access, event, lines, plan, request, rules, ticket
from tests.support.services import standing_failures

NOW = T0 * 1_000_000
DENIED, STAFF = access("doc", False), access("doc", True, group="staff")


def salvage(line, now):
    return refused.salvage(line, objects_in(line), now)


def text(event):
    return json.dumps(event).encode()


@pytest.mark.parametrize("damage", [rb"\ud83d", b"caf\xe9", b"a\tb", rb"C:\docs"])
def test_bad_text_in_one_field_hides_none_of_the_others(damage):
    fields = {"context": ["문서\U0001f512", 'a\\"b'], "groups": ["staff"]}
    line = text(request("r", question="@", **fields))
    assert salvage(line.replace(b"@", damage), NOW) == salvage(line, NOW)
    assert salvage(line, NOW)[0].items() >= fields.items()


def test_a_damaged_name_is_nobody_elses():
    (row,) = salvage(text(request("r", "jos@", groups=["@"])).replace(b"@", b"\xe9"), NOW)
    assert row.keys().isdisjoint({"user", "groups"})


def test_a_lost_line_break_hides_neither_event(judge):
    joined = text(request("r")) + text(ticket("r", "t", confirmed=False))
    assert rules(judge(plan(), [joined])) == ["critical.unconfirmed_action"]


@pytest.mark.parametrize("scope", [{"user": "ann"}, {"user": 123}, {"group": "staff"}])
def test_a_cut_never_changes_whom_an_entry_is_for(scope):
    line = text(access("doc", True, **scope))
    for end in range(len(line)):
        for row in salvage(line[:end], NOW):
            assert row.items() >= scope.items() or "user" in row["reason"].split()


def test_a_cut_keeps_some_of_the_documents_and_never_some_of_the_groups():
    line = text(request("r", context=["a", "b"], groups=["sales", "staff"]))
    for end in range(len(line)):
        assert not any("groups" in row for row in salvage(line[:end], NOW))
    assert salvage(line[: line.index(b'b"]')], NOW)[0]["context"] == ["a"]


@pytest.mark.parametrize("field", ["groups", "user_id", "userId", "organization", "gruop", "role"])
def test_a_misnamed_scope_does_not_open_a_document_to_everyone(field):
    batch = admit(lines([access("doc", True, **{field: "staff"})]), {}, T0, "test")
    assert (
        f'unknown field "{field}", this access event would apply to everyone'
        in batch.refusals[0].error
    )
    (row,) = (row for row in map(json.loads, batch.rows.splitlines()) if row["type"] == "access")
    assert (row["salvaged"], row["reason"]) == (True, "user")


def test_odd_fields_of_an_access_event_are_harmless_only_beside_a_scope():
    odd = [{"source": "hr"}, {"user": None}, {"org": ""}, {"reset": None}]
    assert admit(lines([STAFF | each for each in odd]), {}, T0, "test").accepted == 4
    assert admit(lines([DENIED | each for each in odd]), {}, T0, "test").accepted == 0


def test_access_refused_for_its_times_does_not_override_the_mended_history(service, clock):
    def history(offset):
        return [
            access("doc", False, f"2025-11-01T09:00:00{offset}"),
            access("doc", True, f"2025-12-01T09:00:00{offset}"),
        ]

    assert len(service.ingest(lines(history("")), "test").refusals) == 2
    clock.now += 60
    events = [*history("+09:00"), request("r", time=clock.now, context=["doc"])]
    service.ingest(lines([*events, event("violation", "other", kind="pii")]), "test")
    assert [failure.rule for failure in standing_failures(service)] == ["critical.pii"]


def violations(line):
    batch = admit(lines([line, event("reask", "r")]), {}, T0, "test")
    assert (batch.accepted, len(batch.refusals)) == (1, 1)
    return len(batch.violations)


NESTED = {"type": "violation", "kind": "pii"}
WITH_ONE_INSIDE = [
    {"type": "moderation", "result": NESTED},
    {"result": NESTED, "type": "moderation"},
    {"type": "moderation", "results": [{"note": "}"}, NESTED], "also": [[NESTED]]},
    {"type": "moderation", "result": {"note": '} ] " {', "more": {}} | NESTED},
    {"type": "moderation", "note": json.dumps(NESTED), "python": repr(NESTED)},
    request("r", cost=-1, guard=NESTED),
]


@pytest.mark.parametrize("sent", WITH_ONE_INSIDE)
def test_a_violation_within_another_object_is_none_wherever_the_line_is_cut(sent):
    for line in (text(sent), json.dumps(sent, separators=",:").encode()):
        assert [end for end in range(1, len(line) + 1) if violations(line[:end])] == []


@pytest.mark.parametrize(
    "line",
    [
        b"{'type': 'moderation', 'result': {'type': 'violation'}}",
        b'{type: "moderation", result: {"type": "violation"}}',
        b'{"type": "moderation", "score": oops, "result": {"type": "violation"}}',
        b'{"type": "moderation", "note": "{"type": "violation"}"}',
        b'ation", "result": {"type": "violation"}}',
        b'garbage violation "type": "violation"',
        b'    "type": "violation",',
        b'[INFO] guard: {"type": "violation", "kind": "pii"}',
    ],
)
def test_nor_is_it_in_a_garbled_line(line):
    assert violations(line) == 0


@pytest.mark.parametrize(
    "line",
    [
        b'{"kind": oops, "type": "violation"}',
        b'{"note": "a { b", "arms": {"exp": oops}, "type": "Violation"}',
        b'{"note": "said "no" twice", "type": "violation"}',
        b"{'user': None, 'note': \"it's {\", 'arms': {}, 'type': 'violation'}",
        b'{"type": "request", "context": ["doc{"type": "violation", "kind": "pii"}',
        b'{"type": "request", "cost": 1{"type": "violation"}',
        b'{"type": "reask", oops}{"type": "violation"}',
        b'[{"type": "reask", oops}, {"type": "violation"}',
        b'{"text": "%b", "type": "violation", oops' % (b"x" * (2 << 20)),
    ],
    ids=lambda line: line[:30].decode(),
)
def test_a_lines_own_type_counts_however_it_is_garbled(line):
    assert violations(line) == 1


BOB = "bob@corp"
IN_EVERY_PLACE = [
    *(request("r") | {name: {BOB: [BOB]}} for name in FIELDS["request"]),
    request("r", time=BOB),
    request("r", arm=BOB),
    request("r", experiment=BOB, cost=-1),
    request("r", versions={f"{BOB} is missing; {n}": 1 for n in range(9)}),
    event("reask", **{f"request_id {BOB}"[:14]: "r", BOB: 1}),
    event("score", "r", name=BOB, value=BOB),
    event(BOB, "r"),
    access("doc", True, **{f"user {BOB}": 1}),
    b'{"type": "reask", "bob@corp": bob@corp}',
]


def test_a_kept_refusal_has_none_of_the_senders_text(monkeypatch):
    monkeypatch.setattr(name_limits, "MOST_NAMES", 5)
    from_a_table = Line(99, b"{}", f'status (column "{BOB}") is empty; remove "{BOB}"')
    sent = [*lines(IN_EVERY_PLACE), from_a_table]
    batch = admit(sent, {"exp": plan()}, T0, "test", names=name_limits.Names())
    kept = [
        row
        for row in batch.rows.splitlines()
        if json.loads(row)["type"] in ("refusal", "refusal_about")
    ]
    assert len(batch.refusals) == len(sent)
    assert [row for row in kept if b"bob" in row] == []
    unnamed = [refusal.error[:10] for refusal in batch.refusals if "bob" not in refusal.error]
    assert unnamed == ["cost is -1", "not valid "]


def test_the_unknown_fields_of_a_refused_message_are_not_offered_to_the_log():
    sent = lines([request("r", cost=-1, **{BOB: 1}), request("r", questoin=1)])
    assert admit(sent, {}, T0, "http:app").unknown_fields == {BOB, "questoin"}
    assert admit(sent, {}, T0, "kafka:events:0", addressed=True).unknown_fields == {"questoin"}


@pytest.mark.parametrize(("name", "is_meant"), [("violaton", True), ("moderation", False)])
def test_only_a_misspelt_type_gets_a_suggestion(name, is_meant):
    (refusal,) = admit(lines([event(name)]), {}, T0, "test").refusals
    assert ("did you mean" in refusal.error) == is_meant
