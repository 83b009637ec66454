"""The limits on posts of events and of traces, which share one budget of memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastapi import Request

from stopline.collector.writer import BusyError

MAX_BODY_BYTES = 16 << 20
MAX_BODY_LINES = 200_000
MAX_HELD_BYTES = 128 << 20
"""For all the bodies that are being read, validated or written."""
SMALL_BODY_BYTES = 64 << 10
"""A violation is sent by itself. Such a body has room of its own, and waits behind no batch."""

_ROOM_FOR_SMALL_BYTES = 32 << 20
_LEAST_HELD_BYTES = 4 << 10


@contextmanager
def room(request: Request) -> Iterator[Callable[[int], None]]:
    """One body's share of the memory for bodies. Only the event loop counts, so no lock."""
    state, held = request.app.state, 0

    def hold(size: int) -> None:
        nonlocal held
        state.held_bytes = getattr(state, "held_bytes", 0) + size - held
        held = size

    def make_room(size: int) -> None:
        hold(max(size, _LEAST_HELD_BYTES))
        if state.held_bytes > MAX_HELD_BYTES + _ROOM_FOR_SMALL_BYTES * (size <= SMALL_BODY_BYTES):
            raise BusyError

    try:
        yield make_room
    finally:
        hold(0)
