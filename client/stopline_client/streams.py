"""Passes an answer's pieces on unchanged, and sees when the first comes and how they end."""

import weakref
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
)
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from stopline_client.request import Request

Piece = TypeVar("Piece")


def is_token(piece: object) -> bool:
    """Models often open a stream with an empty piece, long before the first word."""
    return bool(piece) if isinstance(piece, str | bytes | list) else piece is not None


class Relay:
    """One stream of a request. It keeps the request open unless it is read inside the block."""

    def __init__(self, request: "Request", text: Callable[[Any], object] | None) -> None:
        self._request, self._text = request, text
        self._fault: str | None = None
        request._hold(self)

    def of(self, pieces: Iterable[Piece]) -> Generator[Piece, None, None]:
        def relay() -> Generator[Piece, None, None]:
            with self:
                try:
                    for piece in pieces:
                        self._see(piece)
                        yield piece
                finally:
                    if close := getattr(pieces, "close", None):
                        close()

        self._watch(stream := relay())
        return stream

    def of_async(self, pieces: AsyncIterable[Piece]) -> AsyncGenerator[Piece, None]:
        async def relay() -> AsyncGenerator[Piece, None]:
            with self:
                try:
                    async for piece in pieces:
                        self._see(piece)
                        yield piece
                finally:
                    close = getattr(pieces, "aclose", None) or getattr(pieces, "close", None)
                    if close and isinstance(closing := close(), Awaitable):
                        await closing

        self._watch(stream := relay())
        return stream

    def __enter__(self) -> None:
        self._unread.detach()
        if self._request._is_in_block:
            self._request._release(self, None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._fault and not self._request._has_token:
            self._request._client._tally.problem("a stream's text= failed", self._fault)
        self._request._release(self, error)

    def _watch(self, stream: object) -> None:
        # A generator that nobody reads runs none of its code, as when the user has left already.
        self._unread = weakref.finalize(stream, self._request._release, self, GeneratorExit())
        self._unread.atexit = False

    def _see(self, piece: object) -> None:
        if not self._request._has_token:
            try:
                self._request.first_token(self._text(piece) if self._text else piece)
            except Exception as error:
                self._fault = type(error).__name__  # as for a piece that has only metadata
