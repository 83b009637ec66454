"""Opens the store that `serve` was given, and the service on top of it."""

import gc
import hashlib
import logging
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from stopline.analysis.errors import UserError
from stopline.collector.store.client import BACKUPS, Store, StoreError
from stopline.collector.store.migrate import migrate
from stopline.service.journal import Journal
from stopline.service.runtime.rollouts import LOG_COPY
from stopline.service.runtime.service import Service

logger = logging.getLogger("stopline")

EMBEDDED = "clickhouse"
FIRST_CONTACT_SECONDS = 15


@contextmanager
def open_service(
    data: Path, clickhouse: str | None, look_seconds: float, retention_days: int | None
) -> Iterator[Service]:
    with ExitStack() as stack:
        if clickhouse:
            store = stack.enter_context(closing(Store.server(clickhouse)))
            # What waits for one store must never be written to another.
            journal = data / f"journal-{hashlib.sha256(store.where.encode()).hexdigest()[:12]}"
        else:
            store, journal = stack.enter_context(embedded_store(data)), data / "journal"
        kept = Journal(journal)
        if kept.has(LOG_COPY):
            with suppress(StoreError):
                migrate(store)
        else:
            _make_first_contact(store)
        service = Service(
            store,
            look_seconds=look_seconds,
            journal=kept,
            saved_facts=data / "facts",  # for any store, so that an earlier one's get deleted
            retention_days=retention_days,
        )
        stack.callback(service.close)
        if service.lease.problem:
            logger.warning("starting without the store: everyone is assigned the baseline for now")
        yield service


@contextmanager
def embedded_store(data: Path) -> Iterator[Store]:
    """Inserts pass through temporary files. Those that a kill leaves hold events, so they go."""
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(Store.embedded(data / EMBEDDED)) as store:  # from here no other process has it
        temporary = data.resolve() / "tmp-inserts"
        for leftovers in (temporary, data / EMBEDDED / BACKUPS):
            shutil.rmtree(leftovers, ignore_errors=True)
        temporary.mkdir(mode=0o700, exist_ok=True)
        usual, tempfile.tempdir = tempfile.tempdir, str(temporary)
        try:
            yield store
        finally:
            tempfile.tempdir = usual


def tune_interpreter() -> None:
    """For a process that does nothing but serve, once it has started."""
    gc.freeze()  # a full collection would walk every library's objects while a halt waits
    gc.set_threshold(50_000)  # a poll of Kafka makes thousands of objects that die together
    sys.setswitchinterval(0.001)  # a halt or an insert must not wait long behind a batch


def _make_first_contact(store: Store) -> None:
    """With no copy of the log there is nothing to serve, and the likeliest cause is a wrong URL."""
    deadline = time.monotonic() + FIRST_CONTACT_SECONDS
    waiting = False
    while True:
        try:
            return migrate(store)
        except StoreError as error:
            if error.code or not store.shared or time.monotonic() > deadline:
                remedy = "check --clickhouse" if store.shared else "check its disk"
                raise UserError(f"cannot use the store: {error}; {remedy}") from None
            if not waiting:
                logger.warning("waiting for the store: %s", error)
            waiting = True
        time.sleep(0.5)
