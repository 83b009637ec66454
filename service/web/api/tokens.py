"""Managing named tokens."""

from contextlib import suppress
from datetime import datetime

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from stopline.analysis.text import moment
from stopline.collector.store.client import StoreError
from stopline.service.auth.roles import PERMISSIONS, Role
from stopline.service.auth.token_store import Token, TokenStore
from stopline.service.auth.tokens import Tokens
from stopline.service.web import lanes
from stopline.service.web.auth import Admin
from stopline.service.web.dependencies import Given, json_body, read_json

router = APIRouter(prefix="/v1/tokens", tags=["tokens"])


class Wanted(BaseModel):
    name: str
    role: Role


class Created(Wanted):
    token: str


class Listed(Wanted):
    created_at: datetime
    created_by: str
    revoked_at: datetime | None
    revoked_by: str | None


@router.post(
    "",
    status_code=201,
    responses={409: {"description": "A token has this name."}},
    openapi_extra=json_body(Wanted),
)
async def create_token(
    request: Request,
    response: Response,
    tokens: Given[TokenStore],
    known: Given[Tokens],
    caller: Admin,
) -> Created:
    """Makes a token. This reply is the only place where it is ever shown."""
    example = f'{{"name": "assistant-prod", "role": one of {", ".join(PERMISSIONS)}}}'
    wanted = await read_json(request, Wanted, example)

    def create() -> str:
        secret = tokens.create(wanted.name, wanted.role, caller.name)
        known.caller(secret)  # which learns its ticket key now: it may sign tickets and never call
        with suppress(StoreError):  # the secret must not be lost for that
            tokens.sync()
        return secret

    secret = await lanes.COMMANDS.run(request, create)
    response.headers["Cache-Control"] = "no-store"
    return Created(name=wanted.name, role=wanted.role, token=secret)


@router.get("")
async def list_tokens(request: Request, tokens: Given[TokenStore], _: Admin) -> list[Listed]:
    """Every named token that there has been, the oldest first."""
    await lanes.COMMANDS.run(request, tokens.refresh)
    return list(map(_listed, tokens.all))


@router.delete("/{name}")
async def revoke_token(
    name: str, request: Request, tokens: Given[TokenStore], caller: Admin
) -> Listed:
    """In force here at once, and on every other replica within about a second."""
    return _listed(await lanes.COMMANDS.run(request, lambda: tokens.revoke(name, caller.name)))


def _listed(token: Token) -> Listed:
    return Listed(
        name=token.name,
        role=token.role,
        created_at=moment(token.created_at),
        created_by=token.created_by,
        revoked_at=None if token.revoked_at is None else moment(token.revoked_at),
        revoked_by=token.revoked_by,
    )
