"""The way in for what browsers report, which anyone on a network may send.

The server writes each event itself, from a ticket and one checked value. So nothing here becomes
a refused line, brings in a name, or is of a type that a critical rule reads.
"""

import asyncio
import logging
import math
import re
from array import array
from collections import OrderedDict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Literal, get_args

import msgspec

from stopline.analysis.plan.model import Plan
from stopline.collector.deletion.erasure import Erasures
from stopline.collector.events import schema
from stopline.collector.store.client import StoreError
from stopline.collector.writer import BusyError
from stopline.service.auth.ticket_keys import TicketKeys
from stopline.service.auth.tickets import LIFE_SECONDS, Fault, Ticket, read_ticket
from stopline.service.clock import Clock
from stopline.service.runtime.pending import Pending
from stopline.service.runtime.rollouts import Rollouts

logger = logging.getLogger("stopline")

MOST_PER_REQUEST = 32
MOST_REQUESTS = 100_000
"""Past this many, the count of the request that was first heard of is forgotten."""
MAX_DOCUMENT_LENGTH = 512
THUMBS = ("thumbs_up", "thumbs_down")

Refusal = Literal[Fault, "bad_body", "bad_document", "unknown_outcome", "too_many", "unavailable"]
Result = Literal["accepted", "repeated", Refusal]

REMEDIES: dict[Refusal, str] = {
    "no_ticket": "the ticket is missing or damaged; pass on what feedback_ticket() gives",
    "unknown_key": "no known token signed the ticket; sign with one that has sent events here",
    "bad_signature": "the ticket's signature is wrong; check how the ticket is made",
    "revoked": "the token that signed the ticket is revoked; sign with another",
    "early": "the ticket is from the future; check the signer's clock, and use Unix seconds",
    "expired": f"the ticket is over {LIFE_SECONDS // 3_600} hours old",
    "bad_body": (
        'the body is not valid; send a JSON object of just "ticket" and "type": "reask", '
        '"open" with a "document", or "outcome" with a "name"'
    ),
    "bad_document": f"a document is an id of 1 to {MAX_DOCUMENT_LENGTH} characters, on one line",
    "unknown_outcome": f"an outcome's name is {', '.join(THUMBS)}, or one that a plan uses",
    "too_many": f"this request has had its {MOST_PER_REQUEST} different events",
    "unavailable": "the store is busy or unavailable; try again",
}
"""None repeats what was sent, so a stranger cannot write to the log."""

_DOCUMENT = re.compile(rf"[^\x00-\x1f\x7f-\x9f\u2028\u2029]{{1,{MAX_DOCUMENT_LENGTH}}}")
_QUIET_SECONDS = 60


class _Post(msgspec.Struct, tag_field="type", kw_only=True, forbid_unknown_fields=True):
    ticket: str | None = None


class _Reask(_Post, tag="reask"):
    pass


class _Open(_Post, tag="open"):
    document: str | int


class _Outcome(_Post, tag="outcome"):
    name: str


_POST: "msgspec.json.Decoder[_Post]" = msgspec.json.Decoder(_Reask | _Open | _Outcome)


class Feedback:
    """Only the event loop changes it, so there is no lock."""

    def __init__(
        self, rollouts: Rollouts, pending: Pending, erasures: Erasures, clock: Clock
    ) -> None:
        self._rollouts, self._pending = rollouts, pending
        self._erasures, self._clock = erasures, clock
        self._outcomes: tuple[Mapping[str, Plan], Collection[str]] = ({}, THUMBS)
        self._marks: OrderedDict[int, array[int]] = OrderedDict()
        """The events of each request that are stored or being written. All of it is hashes."""
        self._writes: dict[int, asyncio.Task[bool]] = {}
        self._logged_at: dict[Refusal, float] = {}
        self.results: dict[Result, int] = dict.fromkeys(get_args(Result), 0)

    async def take(self, body: bytes, keys: TicketKeys) -> Result:
        """Unless it gives a refusal, the event is durable."""
        result = await self._take(body, keys)
        self.results[result] += 1
        if result in REMEDIES:
            self._log(result)
        return result

    async def _take(self, body: bytes, keys: TicketKeys) -> Result:
        try:
            post = _POST.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return "bad_body"
        now = self._clock()
        if not isinstance(ticket := read_ticket(post.ticket or "", keys.signer, now), Ticket):
            return ticket
        if not self._pending.ready:  # it knows neither the plans nor the erasures yet
            return "unavailable"
        if isinstance(event := _event(post, ticket.request_id, now, self._outcome_names()), str):
            return event
        # The click comes after the erasure, but the page that was clicked came before.
        if self._erasures.has_request(ticket.request_id, ticket.made_at - schema.MAX_SECONDS_AHEAD):
            return "accepted"
        mark = hash(msgspec.json.encode(msgspec.structs.replace(event, time=0)))
        return await self._store_once(event, mark, self._marks_of(ticket.request_id))

    async def _store_once(self, event: schema.Event, mark: int, marks: "array[int]") -> Result:
        """Metrics go by a request's first such event, so a second would only take up room."""
        is_repeat = mark in marks or mark in self._writes
        if not is_repeat:
            if len(marks) >= MOST_PER_REQUEST:
                return "too_many"
            marks.append(mark)
            self._writes[mark] = asyncio.create_task(self._write(event, mark, marks))
        # A repeat waits too, since the first may yet fail.
        if (write := self._writes.get(mark)) and not await asyncio.shield(write):
            return "unavailable"
        return "repeated" if is_repeat else "accepted"

    async def _write(self, event: schema.Event, mark: int, marks: "array[int]") -> bool:
        is_stored = False
        try:
            with suppress(StoreError, BusyError):
                await self._pending.store(msgspec.json.encode(event) + b"\n")
                is_stored = True
        finally:
            del self._writes[mark]
            if not is_stored:
                marks.remove(mark)
        return is_stored

    def _marks_of(self, request_id: str) -> "array[int]":
        marks = self._marks.setdefault(hash(request_id), array("q"))
        if len(self._marks) > MOST_REQUESTS:
            self._marks.popitem(last=False)
        return marks

    def _outcome_names(self) -> Collection[str]:
        if (plans := self._rollouts.plans) is not self._outcomes[0]:
            feeds = (feed.partition(".") for plan in plans.values() for _, feed in plan.feed_uses)
            self._outcomes = plans, {*THUMBS, *(it[2] for it in feeds if it[0] == "outcome")}
        return self._outcomes[1]

    def _log(self, refusal: Refusal) -> None:
        """A beacon's sender never sees the reply, so this is where broken wiring shows."""
        now = self._clock.monotonic()
        if now - self._logged_at.get(refusal, -math.inf) >= _QUIET_SECONDS:
            self._logged_at[refusal] = now
            so_far = f"{self.results[refusal]:,}"
            logger.warning(
                "feedback refused (%s, %s so far): %s", refusal, so_far, REMEDIES[refusal]
            )


def _event(
    post: _Post, request_id: str, now: float, outcomes: Collection[str]
) -> schema.Event | Refusal:
    match post:
        case _Open(document=document):
            if not _DOCUMENT.fullmatch(str(document)):
                return "bad_document"
            return schema.Open(time=now, request_id=request_id, document=str(document))
        case _Outcome(name=name):
            if name not in outcomes:
                return "unknown_outcome"
            return schema.Outcome(time=now, request_id=request_id, name=name)
    return schema.Reask(time=now, request_id=request_id)
