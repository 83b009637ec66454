"""Turns the sums that were derived from facts into bytes, and back."""

import io
import pickle
from collections.abc import Iterable
from functools import cache
from typing import Any

from stopline.analysis.permissions.index import AccessIndex
from stopline.analysis.plan.model import Plan
from stopline.collector.facts.cache import FactCache
from stopline.collector.store.client import Store

_SHARED: tuple[type, ...] = Store, Plan, FactCache, AccessIndex
"""These are left out, and the reader gives its own."""

# A pickle can call whatever it names, so it may name only what the sums are made of.
_OWN = ("stopline.analysis.", "stopline.collector.facts.", "stopline.collector.critical.unlisted")
_OTHERS = {
    ("collections", "Counter"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


@cache
def _shared_kind(kind: type) -> str | None:
    return next((each.__name__ for each in _SHARED if issubclass(kind, each)), None)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return _shared_kind(value.__class__)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: Iterable[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = {_shared_kind(each.__class__): each for each in shared}

    def persistent_load(self, name: str) -> object:
        return self._shared[name]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _OTHERS:
            return super().find_class(module, name)
        found = module.startswith(_OWN) and super().find_class(module, name)
        if isinstance(found, type) and found.__module__ == module:
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of any sums")


def dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def loads(data: bytes, shared: Iterable[object]) -> object:
    """Raises UnpicklingError."""
    try:
        return _Unpickler(data, shared).load()
    except Exception as error:  # a pickle that is not what it should be can raise anything
        raise pickle.UnpicklingError(f"the sums cannot be read: {error}") from error
