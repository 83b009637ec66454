"""Assignment through OpenFeature's Remote Evaluation Protocol, for assistants in any language.

Each experiment is two flags: `<id>`, whose value is the arm, and `<id>:config`.
"""

import hashlib
from typing import Annotated, Any, NamedTuple

import msgspec
from fastapi import APIRouter, Header, HTTPException, Request, Response
from msgspec import Meta

from stopline.analysis.text import nearest, quote
from stopline.collector.events.schema import MAX_ID_LENGTH
from stopline.service.runtime.lease import Lease
from stopline.service.runtime.traces import CONFIG_FLAG
from stopline.service.web.auth import Assigner
from stopline.service.web.dependencies import Given, read_body
from stopline.service.web.routing_table import RoutingTable
from stopline_client.routing import Route, attributes_of

router = APIRouter(prefix="/ofrep/v1/evaluate/flags", tags=["OpenFeature"])

_MAX_BODY_BYTES = 65_536
_EXAMPLE = {"context": {"targetingKey": "ana"}}
_BODY = {"requestBody": {"content": {"application/json": {"example": _EXAMPLE}}}}

_Id = Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | int | None
_Json = dict[str, Any]


class _Context(msgspec.Struct):
    user: _Id = msgspec.field(default=None, name="targetingKey")
    org: _Id = None
    request_id: _Id = None


class _Asker(NamedTuple):
    ids: _Context
    attributes: _Json


class _Question(msgspec.Struct):
    context: _Json = {}


@router.post("/{key}", openapi_extra=_BODY)
async def evaluate_flag(
    key: str, request: Request, table: Given[RoutingTable], lease: Given[Lease], _: Assigner
) -> Response:
    """One flag. Its `variant` is the arm, and `metadata.enrolled` says whether to stamp it."""
    context = await _read_context(request)
    if isinstance(context, dict):
        return _reply({"key": key} | context, 400)
    routes = table.routes
    route = routes.get(key.removesuffix(CONFIG_FLAG))
    if route is None:
        remedy = nearest(key, routes) if routes else "no experiment has been started"
        problem = _problem("FLAG_NOT_FOUND", f"there is no flag {quote(key)}; {remedy}")
        return _reply({"key": key} | problem, 404)
    flag = _evaluate(key, route, context, leased=lease.seconds > 0)
    return _reply(flag, 400 if "errorCode" in flag else 200)


@router.post("", openapi_extra=_BODY, responses={304: {"description": "The ETag still holds."}})
async def evaluate_flags(
    request: Request,
    table: Given[RoutingTable],
    lease: Given[Lease],
    _: Assigner,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """Every flag. The ETag covers the answers, so it changes with the context and the lease."""
    context = await _read_context(request)
    if isinstance(context, dict):
        return _reply(context, 400)
    leased = lease.seconds > 0
    flags = [
        _evaluate(key, route, context, leased=leased)
        for experiment, route in table.routes.items()
        for key in (experiment, experiment + CONFIG_FLAG)
    ]
    reply = _reply({"flags": flags}, 200)
    digest = hashlib.sha256(reply.body).hexdigest()[:32]
    if digest in (tag.strip().removeprefix("W/").strip('"') for tag in if_none_match.split(",")):
        reply = Response(status_code=304)
    reply.headers["ETag"] = f'"{digest}"'
    return reply


def _evaluate(key: str, route: Route, context: _Asker, *, leased: bool) -> _Json:
    unit = getattr(context.ids, route.unit_field)
    if unit in (None, ""):
        by_user = route.unit == "user"
        code = "TARGETING_KEY_MISSING" if by_user else "INVALID_CONTEXT"
        field = "targetingKey" if by_user else route.unit_field
        why = f"context.{field} is missing; {route.experiment} assigns by {route.unit}"
        return {"key": key} | _problem(code, why)
    arm, enrolled, bucket, config = route.assign(unit, context.attributes, leased=leased)
    return {
        "key": key,
        "value": config if key.endswith(CONFIG_FLAG) else arm,
        "variant": arm,
        # Never DISABLED, on which some providers drop the value: the baseline has a config too.
        "reason": "SPLIT" if enrolled else "STATIC",
        "metadata": {"enrolled": enrolled, "bucket": bucket, "state": route.state},
    }


async def _read_context(request: Request) -> _Asker | _Json:
    """The context, or why there is none. The protocol has its own shape for every refusal."""
    try:
        body = await read_body(request, _MAX_BODY_BYTES)
        given = msgspec.json.decode(body, type=_Question).context
        ids = msgspec.convert(given, _Context)
        return _Asker(ids, attributes_of(ids.user, ids.org, given))
    except HTTPException as error:
        return _problem("GENERAL", error.detail)
    except msgspec.ValidationError as error:
        remedy = f"an id is a string of up to {MAX_ID_LENGTH} characters, or an integer"
        return _problem("INVALID_CONTEXT", f"{error}; {remedy}")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        example = msgspec.json.encode(_EXAMPLE).decode()
        return _problem("PARSE_ERROR", f"the body is not JSON; send {example}")


def _problem(code: str, details: str) -> _Json:
    return {"errorCode": code, "errorDetails": details}


def _reply(body: _Json, status: int) -> Response:
    return Response(msgspec.json.encode(body), status, media_type="application/json")
