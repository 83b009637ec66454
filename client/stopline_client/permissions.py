"""Builds `access`, `acl` and `member` lines. Unlike other events, none is ever sent in part.

With an unusable value, an unknown field, two scopes, or too long a list or line, what is sent names
only the document or member. The server refuses that, and its answer is unknown until a good line
comes. With no usable document or member, or a full queue, nothing is sent, and the server goes on
judging by what it had.
"""

import time
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from stopline_client import values
from stopline_client.events import FIELDS, MAX_LINE_BYTES, Reader, encode

_EVERYONE = "*"
_SCOPES = ("user", "group", "org")
_SUBJECTS = {"access": ["document"], "acl": ["document"], "member": ["user", "group"]}
_RULINGS = {"access": "allowed", "acl": "allow", "member": "groups"}


class Void(bytes):
    """Stands in for a lost permission. The server refuses it, and stops trusting the old one."""


class Permission(NamedTuple):
    line: bytes | None
    fault: str | None
    """With one, the line is void or missing."""


class PermissionWriter:
    def __init__(self, user: Callable[[object], str]) -> None:
        self._scopes: dict[str, Reader] = {
            # A pseudonym of `*` would be nobody.
            "user": _filled(lambda id_: _EVERYONE if id_.strip() == _EVERYONE else user(id_)),
            "group": _filled(values.identifier),
            "org": _filled(values.identifier),
        }
        self._readers: dict[str, Reader] = {
            **self._scopes,
            **dict.fromkeys(["document", "parent"], _filled(values.document)),
            **dict.fromkeys(["allowed", "reset"], values.truth),
            **dict.fromkeys(["allow", "deny"], _whole_list(self._principal)),
            "groups": _whole_list(self._scopes["group"]),
            "time": values.seconds,
        }

    def write(self, kind: str, fields: Mapping[str, object], fault: str | None) -> Permission:
        """`fault` is one that the caller already knows of."""
        given = {field: value for field, value in fields.items() if not _is_absent(field, value)}
        scopes = [field for field in _SCOPES if field in given]
        unknown = fields.keys() - FIELDS[kind]
        if kind == "access" and not scopes and (unknown | {*_SCOPES}) & (fields.keys() - given):
            return Permission(None, "its scope is empty; to mean everyone, give no scope")

        event: dict[str, Any] = {"type": kind, "time": time.time()}
        event |= {field: self._read(field, given[field]) for field in given if field not in unknown}
        if all(event.get(field) is None for field in _SUBJECTS[kind]):
            return Permission(None, f"it has no usable {' or '.join(_SUBJECTS[kind])}")
        event.setdefault(_RULINGS[kind], None)

        faults = [fault] if fault else []
        faults += (f"{kind} events have no field {field}" for field in given if field in unknown)
        faults += (f"its {field} is unusable" for field in event if event[field] is None)
        if len(scopes) > 1:
            faults.append(f"it has both {scopes[0]} and {scopes[1]}")
        if len(line := encode(event)) >= MAX_LINE_BYTES:
            faults.append("it is too long for one event")
        if not faults:
            return Permission(line, None)
        about = {key: event[key] for key in ("type", "time", "document", *_SCOPES) if key in event}
        return Permission(Void(encode({**about, _RULINGS[kind]: None})), faults[0])

    def _read(self, field: str, value: object) -> Any:
        try:
            return self._readers[field](value)
        except Exception:
            return None

    def _principal(self, value: object) -> str:
        if (principal := values.text(value)) == "everyone":
            return principal
        scope, _, id_ = principal.partition(":")
        return f"{scope}:{self._scopes[scope](id_)}"


def _is_absent(field: str, value: object) -> bool:
    """An export has a column for each scope, and leaves the unused ones empty."""
    if field in _SCOPES and isinstance(value, str | bytes):
        return not value.strip()
    return value is None


def _filled(reader: Callable[[str], str]) -> Reader:
    def read(value: object) -> str:
        if not (id_ := values.text(value)).strip():
            raise ValueError("blank")
        return reader(id_)

    return read


def _whole_list(reader: Reader) -> Reader:
    def read(given: Any) -> list[str]:
        if isinstance(given, Mapping):
            raise TypeError("its values may say no")
        items = [reader(item) for item in islice(values.several(given), values.MAX_LIST_LENGTH + 1)]
        if len(items) > values.MAX_LIST_LENGTH:
            raise ValueError("too long")
        return sorted(items) if isinstance(given, set | frozenset) else items

    return read
