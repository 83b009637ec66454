"""What routes need: the parts of the service that they name, and a bounded body."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from stopline.service.web import lanes

_Part = TypeVar("_Part")
_Model = TypeVar("_Model", bound=BaseModel)

BODY_SECONDS = 60

_MAX_JSON_BYTES = 65_536
_UNZIP_BYTES = 1 << 20


def part(request: Request, kind: type[_Part]) -> _Part:
    """The one of this kind that `create_app` was given."""
    found: _Part = request.app.state.parts[kind]
    return found


if TYPE_CHECKING:
    Given = Annotated[_Part, ...]
else:

    class Given:
        """`lease: Given[Lease]` names what a route needs, and gives it nothing else."""

        def __class_getitem__(cls, kind):
            async def find(request: Request):
                return part(request, kind)

            return Annotated[kind, Depends(find)]


async def read_body(
    request: Request, most_bytes: int, make_room: Callable[[int], None] = lambda _: None
) -> bytes:
    """Refuses with 413 as soon as the body, or what it unzips to, is too large.

    `make_room` is told how many bytes the body needs so far, and may raise.
    """
    too_large = HTTPException(413, f"the body is over {most_bytes:,} bytes; send less at a time")
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise HTTPException(415, "use a Content-Encoding of gzip or deflate, or none")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most_bytes:
                    raise too_large
                make_room(len(body))
    except TimeoutError:
        raise HTTPException(408, f"the body took over {BODY_SECONDS} seconds to arrive") from None
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    if encoding == "identity":
        return bytes(body)
    unzipped, pieces = bytearray(), _pieces(bytes(body), encoding)
    try:
        while chunk := await lanes.UNZIPPING.run(request, lambda: next(pieces, b"")):
            unzipped += chunk
            if len(unzipped) > most_bytes:
                raise too_large
            make_room(len(body) + len(unzipped))
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, f"the body is not whole {encoding} data") from None
    return bytes(unzipped)


def _pieces(body: bytes, encoding: str) -> Iterator[bytes]:
    if encoding == "gzip":
        yield from iter(partial(gzip.GzipFile(fileobj=io.BytesIO(body)).read, _UNZIP_BYTES), b"")
        return
    stream = zlib.decompressobj()
    while piece := stream.decompress(body, _UNZIP_BYTES):
        yield piece
        body = stream.unconsumed_tail
    if stream.unused_data or not stream.eof:
        raise EOFError


async def read_json(request: Request, model: type[_Model], example: str) -> _Model:
    """Unlike a declared body, this is bounded, read after the token is checked, and JSON whatever
    its content type says: a bare `curl -d` must be enough to halt.
    """
    try:
        return model.model_validate_json(await read_body(request, _MAX_JSON_BYTES))
    except ValidationError:
        raise HTTPException(422, f"the body is not valid; send {example}") from None


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    """Describes, for the OpenAPI page, a body that `read_json` reads."""
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}
