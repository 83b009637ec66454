"""Whose evidence a refused line may have been. Its text is read here, and none of it is kept."""

import difflib
import hashlib
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

from stopline.collector.events import schema
from stopline.collector.events.partial_json import UNREADABLE, Object, own_types
from stopline.collector.events.refused import as_type
from stopline.collector.events.schema import EVENT_TYPES, FIELDS, OF_A_REQUEST

OTHER_EXPERIMENTS = ""
"""Stands for stamps that name no plan, since those are a sender's text."""
REPLACEMENT_SQL = "lower(hex(SHA256(concat(type, ':', name))))"

_SEARCHED_BYTES = 1 << 16
_KEY = re.compile(rf"""["']([^"'\\]{{1,{schema.MAX_NAME_LENGTH}}})\\?["']\s*:""".encode())
_QUOTE = re.compile(b"[\"']")
_NAMES_A_REQUEST = re.compile(r"request[\s_-]?id", re.IGNORECASE)


class LostEvidence(NamedTuple):
    experiments: Collection[str] = ()
    """Those that it is stamped with. With none, it may be any experiment's."""
    stray: bool = False
    """Nothing suggests that it was an experiment's, unless its request turns out to be."""
    request_id: str = ""
    replaced_by: str = ""
    """What tells the event that would make up for it from its request's other events."""


_STRAY = LostEvidence(stray=True)


def lost_evidence(line: bytes, found: list[Object], experiments: Collection[str]) -> LostEvidence:
    if not (found or _QUOTE.search(line)):
        return _STRAY
    fields, cut = found[0] if len(found) == 1 else ({}, True)
    type_, request_id = _meant_type(fields.get("type")), _request_id(fields)
    arms = fields.get("arms") if type_ is None or "arms" in FIELDS[type_] else None
    # Where the line ends within its stamp, other experiments may have followed.
    stamps = arms if isinstance(arms, dict) and not (cut and [*fields][-1] == "arms") else {}
    if type_ in OF_A_REQUEST and type_ != "request" and request_id:
        stray = True  # its request says whose it is
    elif type_ in schema.PERMISSIONS and type_ == fields.get("type"):
        return _STRAY  # the answers that it leaves unknown hold by themselves
    elif cut:
        stray = not _resembles_an_event(line, experiments)
    elif type_ is None and fields.get("type") is not None and not arms:
        return _STRAY  # some other system's event
    else:
        stray = type_ in (None, "request") and not arms
    known = {name if name in experiments else OTHER_EXPERIMENTS for name in stamps}
    return LostEvidence(known, stray, request_id, request_id and _replacement(type_, fields))


def _resembles_an_event(line: bytes, experiments: Collection[str]) -> bool:
    _, brace, rest = line.partition(b"{")  # a logger may have put something before an event
    if any(map(_meant_type, own_types(brace + rest))):
        return True
    keys = {key.decode(errors="replace") for key in _KEY.findall(line[:_SEARCHED_BYTES])}
    return any(key in experiments or _NAMES_A_REQUEST.fullmatch(key) for key in keys)


def _meant_type(name: object) -> str | None:
    if not isinstance(name, str):
        return None
    name = name[: schema.MAX_NAME_LENGTH].strip().lower()
    return name if name in EVENT_TYPES else _nearest_type(name)


@lru_cache(maxsize=256)
def _nearest_type(name: str) -> str | None:
    return next(
        iter(difflib.get_close_matches(name, EVENT_TYPES, n=1, cutoff=schema.TYPE_LIKENESS)), None
    )


def _request_id(fields: dict[str, Any]) -> str:
    ids = (as_type(v, schema.Id) for key, v in fields.items() if _NAMES_A_REQUEST.fullmatch(key))
    return next((str(id_) for id_ in ids if id_ is not None and UNREADABLE not in str(id_)), "")


def _replacement(type_: str | None, fields: dict[str, Any]) -> str:
    """What `REPLACEMENT_SQL` gives for the mended event."""
    name = fields.get("name") if "name" in FIELDS.get(type_ or "", ()) else ""
    return hashlib.sha256(f"{type_}:{name}".encode()).hexdigest()


REPLACED_BY_A_REQUEST = _replacement("request", {})
