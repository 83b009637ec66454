"""Simulated traffic for the benchmarks: requests of about 440 bytes, each with one outcome."""

import random
from collections.abc import Iterator
from functools import cache

from stopline.analysis.plan.parse import parse_plan
from stopline_client.bucket import bucket

USERS = 1_000_000
BATCH_EVENTS = 5_000

PLAN_TEXT = """
id = "speed"
baseline = "control"
ramp = [50]
strata = ["easy", "medium", "hard"]
window = "1m"

[arms.control]
[arms.candidate]

[[metric]]
name = "task_success"
margin = 0.05

[[metric]]
name = "task_success"
stratum = "hard"
margin = 0.10

[[metric]]
name = "latency.total"
quantile = 0.95
margin = 0.20

[[metric]]
name = "right_document"
goal = "watch"
"""
PLAN = parse_plan(PLAN_TEXT)

_DOCUMENTS = 20_000
_STAFF_ONLY = 200
_REQUEST = (
    '{"type":"request","time":%d,"request_id":"req-%012d","user":"user-%07d",%s'
    '"groups":["staff"],"arms":{"speed":"%s"},"status":"%s","difficulty":"%s",'
    '"latency_ms":{"retrieve":%.1f,"generate":%.1f,"total":%.1f},'
    '"retrieved":["kb/%05d","kb/%05d","kb/%05d","kb/%05d","kb/%05d"],'
    '"context":["kb/%05d","kb/%05d","kb/%05d"],"cited":["kb/%05d"],"expected":["kb/%05d"],'
    '"versions":{"corpus":"c-41","model":"m-7"}}\n'
)
_OUTCOME = '{"type":"%s","time":%d,"request_id":"req-%012d"%s}\n'
_DIFFICULTIES = ["easy"] * 5 + ["medium"] * 3 + ["hard"] * 2


def access_events(time: float) -> bytes:
    """One document in a hundred is for staff only, so that the permission rule has work to do."""
    line = '{"type":"access","time":%.3f,"document":"kb/%05d",%s}\n'
    unlisted = b'{"type":"acl","time":%.3f,"document":"*","allow":["everyone"]}\n' % time
    scopes = ('"allowed":false', '"allowed":true,"group":"staff"')
    listed = "".join(line % (time, n, s) for n in range(_STAFF_ONLY) for s in scopes)
    return listed.encode() + unlisted


def batches(
    events: int,
    start: float,
    seconds: float,
    first: int = 0,
    size: int = BATCH_EVENTS,
    orgs: int = 0,
) -> Iterator[bytes]:
    """JSON Lines, spread evenly over a time. `first` events have gone before, with other ids.

    With `orgs`, the users are in so many organisations, and those are what is assigned.
    """
    chance = random.Random(first)
    for offset in range(0, events, size):
        numbers = range(offset, min(offset + size, events), 2)
        pairs = (_pair(chance, first + n, start + seconds * n / events, orgs) for n in numbers)
        yield "".join(pairs).encode()


def late_outcomes(events: int, time: float) -> bytes:
    """A batch of scores, for requests drawn evenly from the first so many events."""
    numbers = random.Random(time).choices(range(0, events, 2), k=BATCH_EVENTS)
    score = ',"name":"helpful","value":3'
    return "".join(_OUTCOME % ("score", time * 1e3, number, score) for number in numbers).encode()


def _pair(chance: random.Random, number: int, time: float, orgs: int) -> str:
    draw = chance.random
    user, document = int(draw() * USERS), int(draw() * (_DOCUMENTS - 5))
    found = range(document, document + 5)
    retrieve, generate = 60 + 200 * draw() ** 2, 700 + 3_000 * draw() ** 3
    status = "answered" if draw() < 0.98 else "error"
    unit = f"org-{user % orgs}" if orgs else f"user-{user:07}"
    org = f'"org":"{unit}",' if orgs else ""
    request = _REQUEST % (
        *(time * 1e3, number, user, org, _arm_of(unit), status, _DIFFICULTIES[int(draw() * 10)]),
        *(retrieve, generate, retrieve + generate, *found, *found[:3], document, document),
    )
    which = draw()
    if which < 0.2:
        kind, rest = "reask", ""
    elif which < 0.75:
        kind, rest = "open", f',"document":"kb/{document + (which < 0.35):05}"'
    elif which < 0.8:
        kind, rest = "ticket", f',"ticket_id":"t-{number}","key":"k-{number}","confirmed":true'
    else:
        kind, rest = "score", f',"name":"helpful","value":{int(draw() * 5) + 1}'
    return request + _OUTCOME % (kind, time * 1e3 + 500, number, rest)


@cache
def _arm_of(unit: str) -> str:
    return "candidate" if bucket(PLAN.seed, unit) >= 5_000 else "control"
