"""Copies of experiments' facts and sums on the replica's disk, which spare a restart every event.

A copy is disposable. It is used only if this very code made it, for this plan, if every byte is as
written, and if the store still has exactly the events that it had then. Otherwise it is deleted.
"""

import hashlib
import logging
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from pickle import PicklingError, UnpicklingError
from typing import BinaryIO, NamedTuple, cast

import msgspec
import numpy as np

import stopline_client
from stopline import analysis, collector
from stopline.analysis.critical.failure import DUPLICATE_TICKET
from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.plan.model import Plan
from stopline.analysis.stats.facts import Facts
from stopline.collector.facts import pickles
from stopline.collector.facts.cache import FactCache
from stopline.collector.store.client import Store, StoreError

logger = logging.getLogger("stopline")

FEWEST_REQUESTS = 20_000
"""Fewer are folded again in a moment."""
UNSAVED_SHARE = 1 / 16
"""A new copy is due after this many events for each request, which is what a restart folds."""
DUPLICATES = f"SELECT DISTINCT request_hash FROM findings WHERE rule = '{DUPLICATE_TICKET}'"

_REST_IN_SAVES = 50
_REST_AFTER_ERROR_SECONDS = 600
_ANY_NAME = "[0-9a-f]" * 32
_LEFT_FREE_BYTES = 256 << 20  # the journal is on the same disk
_IN_FLIGHT = 120_000_000  # an insert may commit this long after its arrival
_LONGEST_HEADER = 64 << 20
_READ_AT_ONCE = 1 << 20

_Contents = dict[int, tuple[int, int]]
"""The number of events and the sum of their digests, by insert, and under 0 for the older ones."""


class _Header(msgspec.Struct, frozen=True):
    made_by: str
    removals: int
    horizon: int
    contents: _Contents
    """It covers every event that the facts can have come from."""
    complete_before: int
    """The facts have had all of those that arrived before this."""
    duplicates: set[int]
    columns: list[tuple[str, list[int]]]
    known_bytes: int
    checksum: int


class Held(NamedTuple):
    """What an observer has read."""

    cache: FactCache
    known: object
    """Whatever else it has, which `pickles` can write."""


class Stock(NamedTuple):
    """What the store had at one moment."""

    removals: int
    removing: bool
    horizon: int
    contents: _Contents
    seconds: float
    """That it took to find out."""


class Restored(NamedTuple):
    held: Held
    unseen_since: int
    """The requests with an event that arrived from then on are to be folded again."""


class SavedFacts:
    """Without a directory it keeps nothing. Only `prune` raises, so no copy can fail a look."""

    def __init__(self, store: Store, directory: Path | None = None) -> None:
        self._store, self._directory = store, directory
        # Read now, since an upgrade replaces the files under a service that is running.
        self._code = _code_digest() if directory else ""
        self._rest_until: dict[str, float] = {}
        self._writing: set[Path] = set()
        self._is_failing = False

    def load(self, plan: Plan, index: AccessIndex) -> Restored | None:
        for path in self._files(f"{_name(plan.id)}-*.facts"):
            try:
                with path.open("rb") as file:
                    return self._read(plan, index, file)
            except (OSError, ValueError, UnpicklingError) as error:
                level = logging.WARNING if isinstance(error, UnpicklingError) else logging.INFO
                logger.log(level, "%s: its saved facts are not used: %s", plan.id, error)
                _delete(path)
            except StoreError as error:
                logger.info("%s: its saved facts cannot be checked: %s", plan.id, error)
        return None

    def is_due(self, plan: Plan, requests: int, unsaved_events: float) -> bool:
        """All experiments together spend a small part of the time on copies."""
        is_worth_it = requests >= FEWEST_REQUESTS and unsaved_events > requests * UNSAVED_SHARE
        return bool(
            self._directory and is_worth_it and time.monotonic() >= self._rest_until.get(plan.id, 0)
        )

    def stock(self, plan: Plan) -> Stock | None:
        with self._putting_off_on_error(plan):
            store, began = self._store, time.monotonic()
            removals = _removals(store)
            horizon = max(1, store.value("SELECT max(arrived) FROM events") - _IN_FLIGHT)
            return Stock(*removals, horizon, _contents(store, horizon), time.monotonic() - began)
        return None

    def save(self, plan: Plan, held: Held, before: Stock) -> bool:
        """The facts were brought up to date after `before`. So they have had all of those events,
        and none but those that are there now."""
        with self._putting_off_on_error(plan):
            return self._save(plan, held, before)
        return False

    @contextmanager
    def _putting_off_on_error(self, plan: Plan) -> Iterator[None]:
        """A copy takes memory and a scan of every event, so it can fail where a look works."""
        try:
            yield
        except (StoreError, MemoryError, PicklingError) as error:
            logger.warning("%s: cannot save its facts for a quick restart: %s", plan.id, error)
            self._rest_until[plan.id] = time.monotonic() + _REST_AFTER_ERROR_SECONDS

    def _save(self, plan: Plan, held: Held, before: Stock) -> bool:
        removals, removing, horizon, contents, spent = before
        store, cache, began = self._store, held.cache, time.monotonic()
        after, known = _contents(store, horizon), pickles.dumps(held.known)
        header = _Header(
            made_by=self._made_by(plan),
            removals=removals,
            horizon=horizon,
            contents=after,
            complete_before=_first_difference(contents, after),
            duplicates=_duplicates(store),
            columns=[(column.dtype.str, list(column.shape[1:])) for column in cache.view.columns],
            known_bytes=len(known),
            checksum=_checksum(chain([known], cache.dump())),
        )
        is_usable = not removing and header.complete_before > 0
        is_saved = is_usable and self._write(plan, header, known, cache)
        now = time.monotonic()
        copies = max(1, len(self._files("*.facts")))
        self._rest_until[plan.id] = now + _REST_IN_SAVES * copies * (spent + now - began)
        self.prune()  # a deletion may have begun meanwhile
        return is_saved

    def prune(self, live: Collection[str] | None = None) -> None:
        """Deletes all that is from before a deletion, unfinished, or of no `live` experiment."""
        if not (files := self._files(f"{_ANY_NAME}-*")):
            return
        removals, names = _removals(self._store)[0], set(map(_name, live or ()))
        for path in files:
            name, _, marks = path.name.partition(".")[0].partition("-")
            is_abandoned = path.suffix != ".facts" and path not in self._writing
            if is_abandoned or marks != str(removals) or not (live is None or name in names):
                _delete(path)

    def _read(self, plan: Plan, index: AccessIndex, file: BufferedReader) -> Restored:
        digest, line = file.readline(100).strip(), file.readline(_LONGEST_HEADER)
        if digest != hashlib.sha256(line).hexdigest().encode():
            raise ValueError("they are damaged")
        header, store = msgspec.json.decode(line, type=_Header), self._store
        if header.made_by != self._made_by(plan):
            raise ValueError("another version made them")
        now = _contents(store, header.horizon, until=max(header.contents))
        if (
            _removals(store) != (header.removals, False)
            or not header.contents.items() <= now.items()
            or not header.duplicates <= _duplicates(store)
        ):
            raise ValueError("the store has changed under them")
        cache = FactCache(Facts(*(np.empty((0, *shape), kind) for kind, shape in header.columns)))
        known = file.read(header.known_bytes)
        cache.load(iter(partial(file.read, _READ_AT_ONCE), b""))
        if _checksum(chain([known], cache.dump())) != header.checksum:
            raise ValueError("they are damaged")
        since = min(header.complete_before, _first_difference(header.contents, now))
        return Restored(Held(cache, pickles.loads(known, (store, plan, cache, index))), since)

    def _write(self, plan: Plan, header: _Header, known: bytes, cache: FactCache) -> bool:
        """It is not synced: a copy that a power cut leaves in part fails its checksum."""
        line, name = msgspec.json.encode(header) + b"\n", f"{_name(plan.id)}-{header.removals}"
        try:
            with self._new_file(name, len(known) + sum(map(len, cache.dump()))) as file:
                file.writelines([hashlib.sha256(line).hexdigest().encode(), b"\n", line, known])
                file.writelines(cache.dump())
        except OSError as error:
            if not self._is_failing:
                logger.warning("%s: cannot save its facts for a quick restart: %s", plan.id, error)
            self._is_failing = True
            return False
        self._is_failing = False
        return True

    @contextmanager
    def _new_file(self, name: str, size: int) -> Iterator[BinaryIO]:
        directory = cast(Path, self._directory)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if shutil.disk_usage(directory).free < size + max(size, _LEFT_FREE_BYTES):
            raise OSError(f"{directory} has too little room")
        self._writing.add(unfinished := directory / f"{name}.{uuid.uuid4().hex}.part")
        try:
            with open(unfinished, "xb", opener=partial(os.open, mode=0o600)) as file:
                yield file
            unfinished.replace(directory / f"{name}.facts")
        finally:
            _delete(unfinished)
            self._writing.discard(unfinished)

    def _files(self, pattern: str) -> list[Path]:
        with suppress(OSError):
            return list(self._directory.glob(pattern)) if self._directory else []
        return []

    def _made_by(self, plan: Plan) -> str:
        makers = self._code, self._store.value("SELECT version()"), plan.model_dump_json()
        return hashlib.sha256(repr(makers).encode()).hexdigest()


def _contents(store: Store, horizon: int, until: int = 2**62) -> _Contents:
    rows = store.rows(
        f"""SELECT if(arrived < {horizon}, 0, arrived) AS at, count(), sum(digest) FROM events
        WHERE arrived <= {max(until, horizon - 1)} GROUP BY at"""
    )
    return {0: (0, 0)} | {at: (events, digests) for at, events, digests in rows}


def _first_difference(earlier: _Contents, later: _Contents) -> int:
    """Or else the first arrival that neither covers."""
    differing = (at for at in earlier.keys() | later.keys() if earlier.get(at) != later.get(at))
    return min(differing, default=max(later) + 1)


def _removals(store: Store) -> tuple[int, bool]:
    """How many marks deletions have left, and whether one is under way."""
    sql = "SELECT count(), uniqExact(id) > uniqExactIf(id, finished) FROM removals"
    marks, removing = store.rows(sql)[0]
    return marks, bool(removing)


def _duplicates(store: Store) -> set[int]:
    """The requests whose facts rest on a finding. One that is withdrawn stays among them."""
    return {request for (request,) in store.rows(DUPLICATES)}


def _checksum(stretches: Iterable[bytes | memoryview]) -> int:
    checksum = 0
    for stretch in stretches:
        checksum = zlib.crc32(stretch, checksum)
    return checksum


def _code_digest() -> str:
    digest = hashlib.sha256()
    for package in (analysis, collector, stopline_client):
        for path in sorted(Path(package.__path__[0]).rglob("*")):
            if path.suffix in (".py", ".sql"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


def _name(experiment: str) -> str:
    return hashlib.sha256(experiment.encode()).hexdigest()[:32]


def _delete(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        logger.error("cannot delete %s, which may hold erased facts: %s", path, error.strerror)
