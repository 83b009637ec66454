"""The prefilter only saves work: sweeps find what the rules find when they are shown everything."""

import json
import random
from collections import defaultdict
from dataclasses import replace

import pytest

from stopline.analysis.critical import rules
from stopline.analysis.critical.failure import PERMISSION, Case, Failure, TicketSeen, Version
from stopline.analysis.critical.rules import RULES
from stopline.analysis.permissions.index import AccessIndex, Changed
from stopline.analysis.permissions.readers import Reader
from stopline.collector.critical.permissions import learn
from stopline.collector.critical.scanner import Scanner
from stopline.collector.critical.screen import Screen
from stopline.collector.events.schema import EVENT_TYPES
from stopline.collector.events.validate import admit, stamp_arrival
from tests.support.events import T0, access, acl, event, lines, member, request, ticket
from tests.support.stores import discard

pytestmark = pytest.mark.slow

SEEDS = range(6)
BATCHES, WORLDS = 5, 60


def world(draw, name):
    """A few events of any type, about so few requests, documents and keys that they meet."""

    def one(*options):
        return draw.choice(options)

    def id_():
        return f"{name}-r{draw.randrange(3)}"

    def time():
        return T0 + draw.randrange(-3, 3) * one(1, 1_000, 50_000) - 200_000

    def document():
        return f"{name}-{one('a', 'a#1', 'a#1#x', 'A/1', 'b', 'é')}"

    def documents():
        return one(None, [], [document()], [document(), document()])

    def expected_status():
        return one(None, None, "abstained", "answered")

    makers = {
        "request": lambda: request(
            *(
                id_(),
                one("ann", "ann", "bob", f"{name}-cy"),
                one("control", "candidate", None),
                time(),
            ),
            **{"status": one("answered", "answered", "started", "abstained")},
            **{"org": one(None, "acme"), "groups": one(None, [], ["staff"])},
            **{"context": documents(), "cited": documents(), "expected_status": expected_status()},
        ),
        "reask": lambda: event("reask", id_(), time()),
        "open": lambda: event("open", id_(), time(), document=document()),
        "ticket": lambda: ticket(id_(), one("t1", "t2", "t3"), name, draw.random() > 0.2, time()),
        "outcome": lambda: event("outcome", id_(), time(), name="thumbs_down"),
        "score": lambda: event("score", id_(), time(), name="good", value=1),
        "label": lambda: event("label", id_(), time(), expected_status=expected_status()),
        "access": lambda: access(
            *(document(), one(False, False, True), time()),
            **one({}, {}, {"user": "ann"}, {"group": "staff"}, {"org": "acme"}, {"reset": True}),
        ),
        "acl": lambda: acl(
            *(document(), one("everyone", f"group:{name}", "group:staff", "user:Ann")),
            **{"time": time(), "parent": one(None, None, document())},
        ),
        "member": lambda: member(
            one(name, "staff"), time=time(), **one({"user": f"{name}-cy"}, {"group": name})
        ),
        "history": lambda: event("history", None, time(), name="exp", user="ann", outcomes={}),
        "violation": lambda: event("violation", one(None, id_()), time(), kind="pii"),
    }
    assert makers.keys() == EVENT_TYPES.keys()
    common = ("request", "request", "request", "access", "ticket")
    for _ in range(draw.randrange(2, 12)):
        made = makers[one(*makers, *common)]()
        text = json.dumps(made).encode()
        refused = (made | {"time": "noon"}, text[: draw.randrange(len(text) // 2, len(text))])
        yield made if draw.random() > 0.15 else one(*refused)


def unfiltered(store, rows):
    """The rules on every request, from the rows as they were written, with none left out."""
    cases, keys = {}, set()
    for row in (defaultdict(lambda: None, row) for row in rows):
        arrived, id_ = row["arrived"] / 1e6, row["request_id"] or ""
        time, case = (row["time"] or 0) / 1e6 or arrived, cases.setdefault(id_, Case(id_))
        match row["type"]:
            case "request":
                groups = None if row["groups"] is None else tuple(row["groups"])
                reader = Reader(row["user"], row["org"], groups)
                used = (*(row["context"] or ()), *(row["cited"] or ()))
                statuses = (row["status"] or "", row["expected_status"] or "")
                stamps = tuple(sorted((row["arms"] or {}).items()))
                refused = bool(row["salvaged"]), frozenset((row["reason"] or "").split())
                case.versions.append(
                    Version(time, arrived, reader, stamps, *statuses, used, "", *refused)
                )
            case "ticket":
                ids = (row["ticket_id"] or "", row["key"] or "")
                case.tickets.append(TicketSeen(time, arrived, *ids, row["confirmed"]))
                keys.add(row["key"])
            case "label" if row["expected_status"]:
                case.labels.append((time, row["expected_status"]))
            case "violation":
                case.reported.append(Failure(rules.rule_of_kind(row["kind"] or ""), id_, ""))
    learn(store, index := AccessIndex(), "true", Changed())
    found = [failure for case in cases.values() for failure in rules.failures_of(case, index)]
    found += rules.duplicate_tickets(cases.values(), keys)
    return {failure.key[:3] for failure in found}


def sweeps(store, seed):
    """After each batch, what the sweeps have found and what there is to find."""
    draw = random.Random(seed)
    events = [made for number in range(WORLDS) for made in world(draw, f"w{number}")]
    draw.shuffle(events)
    scanner, written = Scanner(store, lambda: T0), []
    for number in range(BATCHES):
        now = T0 + 1_000 * number
        admitted = admit(lines(events[number::BATCHES]), {}, now, "test")
        rows = stamp_arrival(admitted.rows, now * 1_000_000)
        store.insert("events", rows)
        written += map(json.loads, rows.splitlines())
        scanner.sweep()
        stored = "SELECT rule, request_id, subject FROM findings FINAL"
        stored += " WHERE standing AND rule != 'matched'"
        yield set(map(tuple, store.rows(stored))), unfiltered(store, written)


@pytest.mark.parametrize("seed", SEEDS)
def test_sweeps_find_exactly_what_the_rules_find_with_no_prefilter(store, seed):
    for found, there in sweeps(store, seed):
        assert found == there
    assert {rule for rule, _, _ in there} >= RULES.keys(), "the events must break every rule"


@pytest.mark.parametrize("name", RULES)
def test_a_prefilter_that_drops_some_requests_is_noticed(new_store, monkeypatch, name):
    narrowed = f"({RULES[name].prefilter}) AND request_hash % 2 = 0"
    monkeypatch.setitem(RULES, name, replace(RULES[name], prefilter=narrowed))
    if name == PERMISSION:
        monkeypatch.setattr(Screen, "_opens_at", lambda _, document: T0 - 200_000)

    def missed(seed):
        store = new_store()
        gaps = [there - found for found, there in sweeps(store, seed)]
        discard(store)
        return {rule for gap in gaps for rule, _, _ in gap}

    assert any(name in missed(seed) for seed in SEEDS)


def test_a_rule_cannot_be_declared_without_a_prefilter():
    with pytest.raises(ValueError, match="has no prefilter"):
        replace(RULES[PERMISSION], prefilter=" ")
