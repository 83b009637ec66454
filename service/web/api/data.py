"""The stored data: refused lines, losses, export, erasure and backup."""

import os
import zlib
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Annotated, BinaryIO

from fastapi import APIRouter, Query, Request
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, StrictInt, StringConstraints

from stopline.analysis.text import moment
from stopline.collector.critical.coverage import dismissed_suspects
from stopline.collector.events.schema import MAX_ID_LENGTH
from stopline.collector.requests import export
from stopline.collector.requests.refusals import read_refused
from stopline.collector.store.backup import back_up
from stopline.collector.store.client import Store
from stopline.service.clock import Clock
from stopline.service.runtime.deletion import Deletions
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.looks import Monitor
from stopline.service.runtime.rollouts import Rollouts
from stopline.service.web import lanes
from stopline.service.web.api.experiments import Why
from stopline.service.web.auth import Admin, Operator, Viewer
from stopline.service.web.dependencies import Given, json_body, part, read_json

router = APIRouter(tags=["data"])

_LINES_PER_CHUNK = 2_000
_CHUNK_BYTES = 1 << 20


class Refused(BaseModel):
    time: datetime
    source: str
    line: int
    reason: str


class Loss(BaseModel, from_attributes=True):
    table: str
    rows: int
    part: str
    restored: bool
    found_at: datetime


class StoreStatus(BaseModel):
    losses: list[Loss]
    problem: str | None


class AcceptedLosses(BaseModel):
    accepted: list[Loss]


class Person(BaseModel):
    user: Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH)] | StrictInt


class Erasure(BaseModel):
    events: int
    requests: int
    access_entries: int


@router.get("/v1/refused")
async def refused_lines(
    request: Request,
    store: Given[Store],
    _: Viewer,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> list[Refused]:
    """The latest refused lines, by position and reason. Their text is not kept."""
    rows = await lanes.LOOKS.run(request, lambda: read_refused(store, limit))
    return [
        Refused(time=moment(seconds), source=source, line=line, reason=reason)
        for seconds, source, line, reason in rows
    ]


@router.get("/v1/store")
async def store_status(integrity: Given[Integrity], _: Viewer) -> StoreStatus:
    """The losses of stored rows that nobody has accepted. It answers while the store is down."""
    losses = list(map(Loss.model_validate, integrity.unaccepted))
    return StoreStatus(losses=losses, problem=integrity.problem)


@router.post("/v1/store/accept-loss", openapi_extra=json_body(Why))
async def accept_store_loss(
    request: Request, integrity: Given[Integrity], caller: Operator
) -> AcceptedLosses:
    """Lets verdicts go on without the rows that the store lost."""
    why = await read_json(request, Why, '{"reason": "sent again from the archive"}')
    accepted = await lanes.COMMANDS.run(request, lambda: integrity.accept(caller.name, why.reason))
    return AcceptedLosses(accepted=list(map(Loss.model_validate, accepted)))


@router.get("/v1/experiments/{id}/export/plan.toml", response_class=PlainTextResponse)
async def export_plan(
    id: str, request: Request, rollouts: Given[Rollouts], clock: Given[Clock], _: Operator
) -> PlainTextResponse:
    """The plan, with the times of its steps and pauses, and what was dismissed."""

    def write() -> str:
        store, rollout = part(request, Store), rollouts[id]
        suspects = dismissed_suspects(store, rollout)
        return export.plan_text(store, rollout, rollouts.plans, clock(), suspects)

    text = await lanes.LOOKS.run(request, write)
    return PlainTextResponse(text, media_type="application/toml")


@router.get("/v1/experiments/{id}/export/events.jsonl.gz", response_class=StreamingResponse)
async def export_events(
    id: str, request: Request, store: Given[Store], monitor: Given[Monitor], _: Operator
) -> StreamingResponse:
    """The events from which `stopline analyze` gives the same figures."""

    def begin() -> Iterator[bytes]:
        rollout, findings, _as_of = monitor.swept(id)
        chunks = _gzipped(
            export.event_lines(store, rollout, findings, part(request, Rollouts).plans)
        )
        return chain([next(chunks)], chunks)  # so that a store that is down gives a 503

    return StreamingResponse(await lanes.CHORES.run(request, begin), media_type="application/gzip")


@router.post("/v1/erasures", openapi_extra=json_body(Person))
async def erase(request: Request, deletions: Given[Deletions], caller: Admin) -> Erasure:
    """Deletes a user's events for good. Halts stand."""
    person = await read_json(request, Person, '{"user": "the id, as in events"}')
    erased = await lanes.CHORES.run(request, lambda: deletions.erase(str(person.user), caller.name))
    return Erasure(**erased._asdict())


@router.get("/v1/backup", response_class=StreamingResponse)
async def backup(request: Request, store: Given[Store], _: Admin) -> StreamingResponse:
    """The whole embedded store, as a tar archive for `stopline restore`."""
    file = await lanes.CHORES.run(request, lambda: back_up(store))
    headers = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
    return StreamingResponse(_contents(file), headers=headers, media_type="application/x-tar")


def _gzipped(lines: Iterator[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(level=2, wbits=31)  # as small as at 3, in 3/4 of the time
    while chunk := b"".join(islice(lines, _LINES_PER_CHUNK)):
        yield packer.compress(chunk)
    yield packer.flush()


def _contents(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
