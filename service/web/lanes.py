"""Every limit on the threads that routes use. A flood of one kind leaves room for the others."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Request

from stopline.collector.store.client import StoreError

logger = logging.getLogger("stopline")

_Result = TypeVar("_Result")

_QUIET_SECONDS = 60


class Lane:
    def __init__(self, threads: int) -> None:
        self._threads, self._quiet_until = threads, 0.0

    async def run(self, request: Request, work: Callable[[], _Result]) -> _Result:
        limiters: dict[Lane, CapacityLimiter] = request.app.state.limiters
        if self not in limiters:
            limiters[self] = CapacityLimiter(self._threads)
        try:
            return await to_thread.run_sync(work, limiter=limiters[self])
        except StoreError as error:
            # The reply gives no cause, so the log must, but not once for every request.
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
                logger.error("a request failed: %s", error)
            raise


HALTS = Lane(16)
COMMANDS = Lane(16)
"""Every other change of state, acknowledgements and tokens."""
SMALL_POSTS, LARGE_POSTS, UNZIPPING = Lane(64), Lane(48), Lane(8)
TRACES = Lane(64)
READS = Lane(16)
"""Of memory alone, so no outage fills it. Wording a large incident would stall the event loop."""
SCRAPES = Lane(4)
LOOKS = Lane(8)
"""And short queries."""
REPORTS = Lane(2)
SCANS = Lane(2)
"""Each reads all of an experiment's events."""
CHORES = Lane(2)
"""Exports, erasures and backups."""
