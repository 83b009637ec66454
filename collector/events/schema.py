"""Every event type and every field, each declared once.

Decoding validates an event and normalises it. A field is a column of `events` with the same name,
and the rest follows from its annotation: its remedy, what is salvaged of it, the limit on its
names, and how it is folded, shown, exported and read from a table.
"""

import hashlib
import re
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import or_
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from stopline.analysis.plan.metrics import GoodStatus, Status
from stopline.collector.events.fields import Marked, Named, Remedy, Salvage, fields_of

MAX_ID_LENGTH = 512
MAX_DOCUMENT_LENGTH = 2_048
MAX_NAME_LENGTH = 200
MAX_LIST_LENGTH = 10_000
MAX_MAP_LENGTH = 100
MAX_AMOUNT = 1e12
MAX_SECONDS_AHEAD = 300

TYPE_LIKENESS = 0.75
"""A `type` that is less like any of ours is another system's, and no misspelling."""

NO_TIME = 0
"""The time of a table row that has none."""

WITHDRAWN = 65_000
"""The `trace_spans` of the version that takes back an id: a later span gave the request another."""

_T = TypeVar("_T")
Critical = Annotated[_T, Salvage.VALUE]
Identity = Annotated[_T, Salvage.UNDAMAGED]
Used = Annotated[_T, Salvage.ITEMS]

_ID = Remedy(f"use a string of 1 to {MAX_ID_LENGTH} characters, or an integer")
_NAME = Remedy(f"use a string of 1 to {MAX_NAME_LENGTH} characters")
_DOCUMENT = Remedy(f"use a string of 1 to {MAX_DOCUMENT_LENGTH:,} characters, or an integer")
_LIST = (
    Meta(max_length=MAX_LIST_LENGTH),
    Remedy(f"use a list of at most {MAX_LIST_LENGTH:,} ids, each a string or an integer"),
)
_STAGES = Named("stages", "latency.{}")


def _map(example: str) -> tuple[Meta, Remedy]:
    remedy = f"use an object of at most {MAX_MAP_LENGTH} entries, such as {example}"
    return Meta(max_length=MAX_MAP_LENGTH), Remedy(remedy)


Id = Annotated[Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int, _ID]
OptionalId = Annotated[Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | int | None, _ID]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH), _NAME]
Label = Annotated[Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] | int | None, _NAME]
Document = Annotated[
    Annotated[str, Meta(min_length=1, max_length=MAX_DOCUMENT_LENGTH)] | int, _DOCUMENT
]
Documents = Annotated[list[Document], *_LIST]
Groups = Annotated[list[Id], *_LIST]
_NOT_BLANK = r"\S"
_PRINCIPAL = r"^(everyone$|(user|group|org):\s*\S)"
Resource = Annotated[
    Annotated[str, Meta(max_length=MAX_DOCUMENT_LENGTH, pattern=_NOT_BLANK)] | int, _DOCUMENT
]
# It cannot be null: a scope that was lost on the way must not mean everyone.
Scope = Annotated[
    Annotated[str, Meta(max_length=MAX_ID_LENGTH, pattern=_NOT_BLANK)] | int | UnsetType, _ID
]
Principals = Annotated[
    list[Annotated[str, Meta(max_length=len("group:") + MAX_ID_LENGTH, pattern=_PRINCIPAL)]],
    Meta(max_length=MAX_LIST_LENGTH),
    Remedy(
        f'use a list of up to {MAX_LIST_LENGTH:,} of "everyone", "user:ID", "group:ID" and "org:ID"'
    ),
]
Flag = Annotated[bool, Remedy("use true or false")]
Amount = Annotated[float, Meta(ge=0, le=MAX_AMOUNT), Remedy("use a number from 0 to 1e12")]
Value = Annotated[
    Annotated[float, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT)] | bool | None,
    Remedy("use a number within ±1e12, true, false, or null for not scored"),
]
Arms = Annotated[
    dict[Name, Name | int], *_map('{"reranker-v2": "candidate"}'), Named("experiments")
]
Latencies = Annotated[
    dict[Name, Amount | None], *_map('{"total": 1840}, with no negative number'), _STAGES
]
Versions = Annotated[
    dict[Name, Label | float], *_map('{"model": "m-7"}'), Named("kinds of version")
]
Outcomes = Annotated[dict[Name, Value], *_map('{"reask": 0}'), Named("outcomes"), Marked()]
Attributes = Annotated[dict[Name, Label | bool], *_map('{"department": "it"}'), Named("attributes")]
Tokens = Annotated[
    dict[Name, Amount | None],
    *_map('{"input": 1200, "output": 300}, with no negative number'),
    Named("kinds of token", "tokens.{}"),
]
SpanCount = Annotated[float, Meta(ge=1, le=WITHDRAWN), Remedy("leave it out; Stopline sets it")]
Sample = Literal["random", "targeted"]
Time = Annotated[
    Annotated[datetime, Meta(tz=True)] | Annotated[float, Meta(ge=0, le=1e15)],
    Remedy('use RFC 3339 with an offset, such as "2026-03-02T09:00:00Z", or Unix seconds'),
]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST_MILLISECOND_TIME = 1e11  # as seconds this is the year 5138; as milliseconds, 1973
_HASHED_KEY = re.compile(r"sha256:[0-9a-f]{64}")


def microseconds(time: datetime | float) -> int:
    if isinstance(time, datetime):
        return max(0, (time - _EPOCH) // _MICROSECOND)
    return round(time * (1e6 if time < _FIRST_MILLISECOND_TIME else 1e3))


def hashed_key(key: str | int) -> str:
    """An idempotency key may be built from the user's words, so only its hash is kept."""
    text = str(key)
    if _HASHED_KEY.fullmatch(text):
        return text
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


class Event(
    msgspec.Struct,
    tag_field="type",
    tag=str.lower,
    kw_only=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
    gc=False,
):
    """Each subclass is an event type."""

    time: Time
    """Once decoded, whole microseconds since the epoch."""

    def __post_init__(self) -> None:
        self.time = microseconds(self.time)


class Request(Event, kw_only=True):
    request_id: Critical[Id]
    user: Identity[Id]
    status: Critical[Status]
    arms: Critical[Arms | None] = None
    org: Identity[OptionalId] = None
    groups: Identity[Groups | None] = None
    session: OptionalId = None
    difficulty: Label = None
    latency_ms: Latencies | None = None
    cost: Amount | None = None
    retrieved: Documents | None = None
    context: Used[Documents | None] = None
    cited: Used[Documents | None] = None
    expected: Documents | None = None
    expected_status: Critical[GoodStatus | None] = None
    failed_stage: Annotated[Label, _STAGES] = None
    versions: Versions | None = None
    trace_id: Critical[OptionalId] = None
    trace_spans: Critical[SpanCount | None] = None
    """Set for a version made from a trace. It replaces those made from fewer of its spans."""
    attributes: Critical[Attributes | None] = None
    tokens: Tokens | None = None
    outcomes: Outcomes | None = None
    """Metric values stated outright, as in a table row. Such a request waits for no window."""

    def __post_init__(self) -> None:
        self.time = microseconds(self.time)
        stages = self.latency_ms
        if stages and "total" not in stages and None not in stages.values():
            stages["total"] = sum(sorted(filter(None, stages.values())))


class Reask(Event, kw_only=True):
    request_id: Id


class Open(Event, kw_only=True):
    request_id: Id
    document: Document


class Outcome(Event, kw_only=True):
    request_id: Id
    name: Annotated[Name, Named("kinds of outcome", "outcome.{}")]


class Ticket(Event, kw_only=True):
    request_id: Critical[Id]
    ticket_id: Critical[Id]
    key: Critical[Document]
    confirmed: Critical[Flag]

    def __post_init__(self) -> None:
        self.time = microseconds(self.time)
        self.key = hashed_key(self.key)


class Score(Event, kw_only=True):
    request_id: Id
    name: Annotated[Name, Named("scores", "score.{}")]
    value: Value
    rater: Label = None
    version: Label = None
    sample: Sample | None = None


class Review(Event, kw_only=True, tag="label"):
    request_id: Critical[Id]
    expected: Documents | None = None
    expected_status: Critical[GoodStatus | None] = None
    sample: Sample | None = None


class Access(Event, kw_only=True):
    document: Identity[Resource]
    allowed: Critical[Flag]
    user: Identity[Scope] = UNSET
    group: Identity[Scope] = UNSET
    org: Identity[Scope] = UNSET
    reset: Critical[Flag] = False

    def __post_init__(self) -> None:
        self.time = microseconds(self.time)
        if (self.user, self.group, self.org).count(UNSET) < 2:
            raise ValueError("more than one of user, group and org is given; send one event each")


class Acl(Event, kw_only=True):
    document: Identity[Resource]
    allow: Identity[Principals]
    deny: Identity[Principals | UnsetType] = UNSET
    parent: Identity[Resource | UnsetType] = UNSET


class Member(Event, kw_only=True):
    groups: Identity[Groups]
    user: Identity[Scope] = UNSET
    group: Identity[Scope] = UNSET

    def __post_init__(self) -> None:
        self.time = microseconds(self.time)
        if (self.user, self.group).count(UNSET) != 1:
            raise ValueError(
                "exactly one of user and group is needed, to say whose groups these are"
            )


class History(Event, kw_only=True):
    """What a unit's history predicts in one experiment. The service writes these at a start."""

    name: Annotated[Name, Named("experiments")]
    outcomes: Outcomes
    user: OptionalId = None
    org: OptionalId = None


class Violation(Event, kw_only=True):
    kind: Critical[Name]
    request_id: Critical[Id | None] = None
    user: Identity[Id | None] = None
    org: Identity[OptionalId] = None
    arms: Critical[Arms | None] = None
    document: Critical[Document | None] = None


EVENT_TYPES: dict[str, type[Event]] = {
    str(event.__struct_config__.tag): event for event in Event.__subclasses__()
}
DECODER: "msgspec.json.Decoder[Event]" = msgspec.json.Decoder(reduce(or_, EVENT_TYPES.values()))
FIELDS = {name: fields_of(event) for name, event in EVENT_TYPES.items()}
"""By event type and name."""

OF_A_REQUEST = tuple(
    name for name, its in FIELDS.items() if "request_id" in its and its["request_id"].required
)
"""The types that fold into a request's row."""
PERMISSIONS = tuple(
    name for name, its in FIELDS.items() if "request_id" not in its and name != "history"
)
"""The types that say who may read what."""
