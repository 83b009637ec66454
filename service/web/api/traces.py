"""Receiving OpenTelemetry traces, as OTLP over HTTP."""

from contextlib import suppress
from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response

from stopline.analysis.errors import UserError
from stopline.collector.store.client import StoreError
from stopline.collector.traces import otlp
from stopline.collector.traces.spans import Reading
from stopline.collector.writer import BusyError
from stopline.service.runtime.traces import Outcome, Traces
from stopline.service.web import lanes
from stopline.service.web.auth import Allowed
from stopline.service.web.bodies import MAX_BODY_BYTES, MAX_BODY_LINES, room
from stopline.service.web.dependencies import part, read_body
from stopline.service.web.refusals import refusal_of

router = APIRouter(tags=["events"])

_SENDER = Allowed("send")
_TYPES = (otlp.PROTOBUF, otlp.JSON)
_LOSSES = {
    400: "a post of traces could not be decoded; export OTLP over HTTP",
    408: "a post of traces took too long to arrive; export smaller batches",
    413: "a post of traces was too large; lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE, or send no text",
    415: "a post of traces had an unknown type or encoding; export OTLP over HTTP",
}


@router.post(
    "/v1/traces",
    responses={
        200: {"description": "Stored. `partialSuccess` names any trace that was refused."},
        400: {"description": "The body is not OTLP. Nothing was stored."},
        413: {"description": "The body is too large. Nothing was stored."},
        429: {"description": "Too busy. Send the same body again after `Retry-After`."},
        503: {"description": "The store is down. Send the same body again after `Retry-After`."},
    },
    openapi_extra={
        "security": [{Allowed.scheme_name: []}],
        "requestBody": {"content": {name: {"schema": {"type": "object"}} for name in _TYPES}},
    },
)
async def send_traces(request: Request) -> Response:
    """Takes OTLP as protobuf or JSON, and replies once the requests in it are durable."""
    sent_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    media_type = sent_type if sent_type in _TYPES else otlp.JSON
    try:
        outcome = await _receive(request, sent_type)
    except (HTTPException, StoreError, BusyError) as error:
        status, message, headers = refusal_of(error)
        return Response(otlp.encode_status(media_type, message), status, headers, media_type)
    return Response(otlp.encode_reply(media_type, *outcome), media_type=media_type)


async def _receive(request: Request, media_type: str) -> Outcome:
    source, traces = f"otlp:{(await _SENDER(request)).name}", part(request, Traces)
    try:
        if media_type not in _TYPES:
            raise HTTPException(415, f"send a Content-Type of {' or '.join(_TYPES)}")
        with room(request) as make_room:
            body = await read_body(request, MAX_BODY_BYTES, make_room)
            return await lanes.TRACES.run(
                request, lambda: traces.keep(_read(traces, body, media_type), source)
            )
    except HTTPException as error:
        why, had_spans = _LOSSES[error.status_code], error.status_code == 413
        note = partial(traces.note_refusal, why, source, had_spans=had_spans)
        with suppress(StoreError, BusyError):
            await lanes.SMALL_POSTS.run(request, note)
        raise


def _read(traces: Traces, body: bytes, media_type: str) -> Reading:
    try:
        return traces.read(body, media_type, MAX_BODY_LINES)
    except UserError as error:
        status = 413 if isinstance(error, otlp.TooManyError) else 400
        raise HTTPException(status, str(error)) from None
