"""Tickets, with which a browser can give feedback on one request and do nothing else.

The server checks them with these same functions.
"""

import hashlib
import hmac
import logging
import os
import time

from stopline_client import values
from stopline_client.tally import Tally

LEAST_TOKEN_LENGTH = 32
"""Whoever holds a ticket can test guesses at the token that signed it, with no server to notice."""

_tally = Tally()


def feedback_ticket(request_id: object, token: str | None = None) -> str:
    """What the page that shows this request's answer needs for `POST /v1/feedback`.

    The token is `STOPLINE_TOKEN` unless it is given. Like the client, this never raises: it logs
    the problem and gives "", which the server refuses and counts.
    """
    try:
        token = os.environ.get("STOPLINE_TOKEN", "") if token is None else token
        return make_ticket(key_of(token), _spelled(request_id), time.time())
    except Exception as error:
        _tally.problem("no feedback ticket was made", str(error), logging.ERROR)
        return ""


def make_ticket(key: bytes, request_id: str, now: float) -> str:
    claim = f"{id_of(key)}.{int(now)}.{request_id.encode().hex()}"
    return f"{claim}.{hmac.digest(key, claim.encode(), 'sha256').hex()}"


def key_of(token: str) -> bytes:
    """It gives away neither the token nor its stored hash, and that hash does not give it."""
    if len(token := token.strip()) < LEAST_TOKEN_LENGTH:
        raise ValueError(
            f"the token is missing, or under {LEAST_TOKEN_LENGTH} characters and so too easy to "
            "guess from a ticket; use one from `stopline token create NAME --role ingest`"
        )
    # The token is the message: as a key, a long one would be replaced by that very hash.
    return hmac.digest(b"stopline-feedback", token.encode(errors="replace"), "sha256")


def id_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:16]


def _spelled(request_id: object) -> str:
    # OpenTelemetry gives a trace id as an integer, and in decimal that would name no request.
    if isinstance(request_id, int) and request_id >> 64 > 0:
        raise ValueError('the request id looks like a trace id; pass f"{trace_id:032x}"')
    try:
        return values.identifier(request_id)
    except (TypeError, ValueError):
        raise ValueError(f"the request id is an unusable {type(request_id).__name__}") from None
