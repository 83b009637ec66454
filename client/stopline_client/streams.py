"""Passes an answer's pieces on unchanged, and sees when the first comes and how they end."""

import time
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

ABANDONED_SECONDS = 60


def is_token(piece: object) -> bool:
    """Models often open a stream with an empty piece, long before the first word."""
    return bool(piece) if isinstance(piece, str | bytes | list) else piece is not None


class Relay:
    """One stream of a request. It keeps the request open unless it is read inside the block."""

    def __init__(self, request: "Request", text: Callable[[Any], object] | None) -> None:
        self._request, self._text = request, text
        self._fault: str | None = None
        self._offered_at: float | None = None
        """While its reader has not asked for the next piece."""
        request._hold(self)

    def of(self, pieces: Iterable[Piece]) -> Generator[Piece, None, None]:
        def relay(_: object) -> Generator[Piece, None, None]:
            with self:
                try:
                    for piece in pieces:
                        self._see(piece)
                        self._offered_at = time.perf_counter()
                        yield piece
                        self._offered_at = None
                finally:
                    close()

        close = getattr(pieces, "close", lambda: None)
        self._request._client._streams.watch(self)
        return relay(self._while_unread(close))

    def of_async(self, pieces: AsyncIterable[Piece]) -> AsyncGenerator[Piece, None]:
        async def relay(_: object) -> AsyncGenerator[Piece, None]:
            with self:
                try:
                    async for piece in pieces:
                        self._see(piece)
                        yield piece
                finally:
                    close = getattr(pieces, "aclose", None) or getattr(pieces, "close", None)
                    if close and isinstance(closing := close(), Awaitable):
                        await closing

        return relay(self._while_unread(lambda: None))  # nothing can be awaited there

    def end_if_abandoned(self, now: float) -> None:
        """ASGI servers drop a plain generator without closing it when the user has left."""
        if (since := self._offered_at) is not None and now - since > ABANDONED_SECONDS:
            self._request._release(self, GeneratorExit(), since)

    def __enter__(self) -> None:
        self._unread.detach()
        if self._request._is_in_block:
            self._request._release(self, None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._fault and not self._request._has_token:
            self._request._client._tally.problem("a stream's text= failed", self._fault)
        self._request._release(self, error)

    def _while_unread(self, close: Callable[[], object]) -> object:
        """A mark for the generator to hold, which goes when it is closed or dropped.

        One that nobody has read runs none of its code then, as when the user has left already.
        """

        def mark() -> None: ...

        def abandon() -> None:
            self._request._release(self, GeneratorExit())
            close()

        self._unread = weakref.finalize(mark, abandon)
        self._unread.atexit = False
        return mark

    def _see(self, piece: object) -> None:
        if self._request._ended and self._request._has_token:
            self._request._client._tally.problem(
                "a stream went on after its request had ended, so its end is not recorded",
                "read it wholly inside `with`, or return it unread",
            )
        elif not self._request._has_token:
            try:
                self._request.first_token(self._text(piece) if self._text else piece)
            except Exception as error:
                self._fault = type(error).__name__  # as for a piece that has only metadata


class Streams:
    """One client's. It has no thread: each new stream, and each flush, ends the abandoned ones."""

    def __init__(self) -> None:
        self._open: dict[int, weakref.ref[Relay]] = {}
        self._swept_at = 0.0

    def watch(self, relay: Relay) -> None:
        if time.perf_counter() > self._swept_at + 1:
            self.sweep()
        self._open[id(relay)] = weakref.ref(relay)

    def sweep(self) -> None:
        self._swept_at = now = time.perf_counter()
        for key, reference in self._open.copy().items():
            if (relay := reference()) and not relay._request._ended:
                relay.end_if_abandoned(now)
            elif self._open.get(key) is reference:
                self._open.pop(key, None)
