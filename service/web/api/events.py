"""Receiving events."""

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel

from stopline.collector.events.json_size import has_more_members
from stopline.collector.events.lines import Line, split_body
from stopline.collector.events.validate import Batch
from stopline.service.runtime.ingest import Ingest
from stopline.service.web import lanes
from stopline.service.web.auth import Allowed
from stopline.service.web.bodies import MAX_BODY_BYTES, MAX_BODY_LINES, SMALL_BODY_BYTES, room
from stopline.service.web.dependencies import part, read_body

router = APIRouter(tags=["events"])

_SENDER = Allowed("send")
_BYTES_PER_LINE = 512  # a line of two bytes still becomes a refusal, with its reason and its row
_EXAMPLE = '{"type": "reask", "time": "2026-03-02T09:00:41Z", "request_id": "r-17"}'


class RefusedLine(BaseModel):
    line: int
    error: str


class Receipt(BaseModel):
    accepted: int
    rejected: list[RefusedLine]
    unknown_fields: list[str] | None = None
    warnings: list[str] | None = None


@router.post(
    "/v1/events",
    response_model=Receipt,
    responses={
        413: {"description": "The body is too large. Nothing was stored."},
        422: {"model": Receipt, "description": "Some lines were refused. The rest are stored."},
        429: {"description": "Too busy. Send the same body again after `Retry-After`."},
        503: {"description": "The store is down. Send the same body again after `Retry-After`."},
    },
    openapi_extra={
        "security": [{Allowed.scheme_name: []}],
        "requestBody": {
            "content": {"application/x-ndjson": {"schema": {"type": "string"}, "example": _EXAMPLE}}
        },
    },
)
async def send_events(request: Request) -> Response:
    """Takes JSON Lines or a JSON array, and replies once the events are durable."""
    # As dependencies, these two would add about a tenth to a small post's time.
    caller = await _SENDER(request)
    ingest = part(request, Ingest)
    with room(request) as make_room:
        body = await read_body(request, MAX_BODY_BYTES, make_room)
        if len(body) <= SMALL_BODY_BYTES:
            lines = _split(body)
        else:
            lines = await lanes.LARGE_POSTS.run(request, lambda: _split(body))
        make_room(size := len(body) + _BYTES_PER_LINE * len(lines))
        source = f"http:{caller.name}"
        if size > SMALL_BODY_BYTES:
            # The reply too is encoded there: a flood of refusals would hold up the event loop.
            return await lanes.LARGE_POSTS.run(request, lambda: _reply(ingest(lines, source)))
        # A thread costs more than a few lines do, and a violation must not wait for one.
        batch = ingest.admit(lines, source)
        if ingest.needs_thread(batch):
            await lanes.SMALL_POSTS.run(request, lambda: ingest.keep(batch))
        else:
            await ingest.keep_soon(batch)
        return _reply(batch)


def _split(body: bytes) -> list[Line]:
    too_many = body.count(b"\n") > MAX_BODY_LINES or has_more_members(body, MAX_BODY_LINES)
    if too_many or len(lines := split_body(body)) > MAX_BODY_LINES:
        raise HTTPException(413, f"the body has over {MAX_BODY_LINES:,} lines; send fewer")
    return lines


def _reply(batch: Batch) -> Response:
    rejected = [{"line": line, "error": error} for line, error in batch.refusals]
    receipt: dict[str, object] = {"accepted": batch.accepted, "rejected": rejected}
    if batch.unknown_fields:
        receipt["unknown_fields"] = sorted(batch.unknown_fields)
    if batch.warnings:
        receipt["warnings"] = batch.warnings
    status = 422 if rejected else 200
    return Response(msgspec.json.encode(receipt), status, media_type="application/json")
