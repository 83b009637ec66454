"""From what a caller passes to what the server accepts.

Each reader raises if it cannot use the value. An unknown object is never turned into text, since
the text of a retrieved document or of a user record is just what must not be sent.
"""

import hashlib
import math
import os
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

Id = str | int | UUID
Time = datetime | float | str

MAX_ID_LENGTH = 512
MAX_DOCUMENT_LENGTH = 2_048
MAX_NAME_LENGTH = 200
MAX_LIST_LENGTH = 10_000
MAX_MAP_LENGTH = 100
MAX_AMOUNT = 1e12

_MAX_CHUNK_LENGTH = 100
_FIRST_MILLISECOND_TIME = 1e11
_TRUTHS = {True: True, False: False, "true": True, "false": False}


def identifier(value: object) -> str:
    return _shortened(text(value), MAX_ID_LENGTH)


def name(value: object) -> str:
    return _shortened(text(value), MAX_NAME_LENGTH)


def version(value: object) -> str:
    value = _plain(value)
    return repr(value) if isinstance(value, float) and math.isfinite(value) else name(value)


def attribute(value: object) -> str:
    if type(value) is not str and isinstance(flag := _plain(value), bool):
        return str(flag).lower()
    return name(value)


def document(value: object) -> str:
    # The two parts are shortened apart, so that an id still covers its chunks.
    whole, mark, chunk = text(value).partition("#")
    whole = _shortened(whole, MAX_DOCUMENT_LENGTH - _MAX_CHUNK_LENGTH - 1) + mark
    return whole + _shortened(chunk, MAX_DOCUMENT_LENGTH - len(whole))


def hashed_key(value: object) -> str:
    """The server would hash it the same way. It may be made of the user's words, so do it here."""
    key = text(value)
    digest = key.removeprefix("sha256:")
    if digest != key and len(digest) == 64 and not digest.strip("0123456789abcdef"):
        return key
    return "sha256:" + hashlib.sha256(key.encode()).hexdigest()


def text(value: object) -> str:
    if type(value) is not str:
        value = _spelled(_plain(value))
    if not value:
        raise ValueError("empty")
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def several(value: Any) -> Iterable[Any]:
    """One id by itself is a list of one."""
    return [value] if isinstance(value, str | bytes) or not isinstance(value, Iterable) else value


def truth(value: object) -> bool:
    value = _plain(value)
    return _TRUTHS[value.strip().lower() if isinstance(value, str) else value]


def amount(value: object) -> float:
    if not 0 <= (number := float(_plain(value))) <= MAX_AMOUNT:
        raise ValueError("out of range")
    return number


def milliseconds(value: object) -> float:
    value = _plain(value)
    return amount(value.total_seconds() * 1_000 if isinstance(value, timedelta) else value)


def score(value: object) -> float | bool:
    if isinstance(plain := _plain(value), bool):
        return plain
    if not abs(number := float(plain)) <= MAX_AMOUNT:
        raise ValueError("out of range")
    return number


def seconds(value: object) -> float:
    """A datetime with no zone is local time, as it is everywhere in Python."""
    plain = _plain(value)
    if isinstance(plain, str):
        plain = datetime.fromisoformat(plain)
    number = plain.timestamp() if isinstance(plain, datetime) else float(plain)
    if not 0 < number < _FIRST_MILLISECOND_TIME * 1_000:
        raise ValueError("out of range")
    return number if number < _FIRST_MILLISECOND_TIME else number / 1_000


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    return value.item() if hasattr(value, "dtype") else value  # a scalar of NumPy or PyTorch


def _spelled(value: object) -> str:
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    # Never a float: a long id that has been through a data frame is someone else's by now.
    if isinstance(value, int | UUID | Decimal) and not isinstance(value, bool):
        return str(value)
    raise TypeError("not an id")


def _shortened(value: str, limit: int) -> str:
    if len(value) <= limit:
        return value
    return f"{value[: limit - 33]}~{hashlib.sha256(value.encode()).hexdigest()[:32]}"
