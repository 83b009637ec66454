"""Receiving feedback from browsers. No other route may be read by a page of another origin."""

from contextlib import suppress

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from stopline.service.auth.tokens import Tokens
from stopline.service.runtime.feedback import REMEDIES, Feedback, Refusal
from stopline.service.web.dependencies import Given, read_body

MAX_BODY_BYTES = 8 << 10

router = APIRouter(prefix="/v1/feedback", tags=["events"])

# The ticket is the only credential, so any origin will do. With `*`, a browser shows no page the
# reply to a request that carried cookies.
_ANY_ORIGIN = {"Access-Control-Allow-Origin": "*"}
_PREFLIGHT = _ANY_ORIGIN | {
    "Access-Control-Allow-Methods": "POST",
    "Access-Control-Allow-Headers": "*",  # a traced page adds its own
    "Access-Control-Max-Age": "86400",
}
_RETRY_SOON = {"Retry-After": "1", "Access-Control-Expose-Headers": "Retry-After"}
_STATUSES: dict[Refusal, int] = {
    "bad_body": 422,
    "bad_document": 422,
    "unknown_outcome": 422,
    "too_many": 409,
    "unavailable": 503,
}
_EXAMPLE = '{"ticket": "...", "type": "outcome", "name": "thumbs_down"}'


@router.post(
    "",
    status_code=204,
    responses={
        403: {"description": "The ticket is not good."},
        409: {"description": "The request has had all the feedback that it may."},
        422: {"description": "The body is not valid."},
        503: {"description": "Not stored. Send it again after `Retry-After`."},
    },
    openapi_extra={
        "requestBody": {
            "content": {"text/plain": {"schema": {"type": "string"}, "example": _EXAMPLE}}
        }
    },
)
async def send_feedback(
    request: Request, feedback: Given[Feedback], tokens: Given[Tokens]
) -> Response:
    """Adds an `open`, `reask` or `outcome` to a ticket's request, and replies once it is durable.

    The body is JSON, whatever its content type says. A refusal has a `code` and a `detail`.
    """
    body = b""  # one that cannot be read is refused and counted like any other bad one
    if "content-encoding" not in request.headers:  # a stranger gets no thread to unzip on
        with suppress(HTTPException):
            body = await read_body(request, MAX_BODY_BYTES)
    result = await feedback.take(body, tokens.ticket_keys)
    if result not in REMEDIES:
        return Response(status_code=204, headers=_ANY_ORIGIN)
    headers = _ANY_ORIGIN | (_RETRY_SOON if result == "unavailable" else {})
    refusal = {"code": result, "detail": REMEDIES[result]}
    return JSONResponse(refusal, _STATUSES.get(result, 403), headers)


@router.options("", include_in_schema=False)
async def preflight() -> Response:
    return Response(status_code=204, headers=_PREFLIGHT)
