"""Whether a feedback ticket is good, and for which request. The client makes them."""

import hmac
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from stopline.collector.events.schema import MAX_ID_LENGTH, MAX_SECONDS_AHEAD
from stopline.service.auth.ticket_keys import Signer
from stopline_client.tickets import make_ticket

LIFE_SECONDS = 86_400

Fault = Literal["no_ticket", "unknown_key", "bad_signature", "revoked", "early", "expired"]

_TICKET = re.compile(r"([0-9a-f]{16})\.([0-9]{1,15})\.([0-9a-f]+)\.[0-9a-f]{64}")


class Ticket(NamedTuple):
    request_id: str
    made_at: int


def read_ticket(text: str, signer_of: Callable[[str], Signer | None], now: float) -> Ticket | Fault:
    if not (parts := _TICKET.fullmatch(text)):
        return "no_ticket"
    try:
        ticket = Ticket(bytes.fromhex(parts[3]).decode(), int(parts[2]))
    except ValueError:
        return "no_ticket"
    if len(ticket.request_id) > MAX_ID_LENGTH:
        return "no_ticket"
    if (signer := signer_of(parts[1])) is None:
        return "unknown_key"
    if not hmac.compare_digest(text, make_ticket(signer.key, *ticket)):
        return "bad_signature"
    if signer.is_revoked:
        return "revoked"
    if ticket.made_at > now + MAX_SECONDS_AHEAD:
        return "early"
    return "expired" if now >= ticket.made_at + LIFE_SECONDS else ticket
