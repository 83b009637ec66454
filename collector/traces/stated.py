"""The `stopline.<field>` attributes, by which any span states a field of its request."""

from contextlib import suppress
from typing import Any

import msgspec

from stopline.collector.events.fields import Field, Salvage
from stopline.collector.events.partial_json import UNREADABLE
from stopline.collector.events.refused import as_type
from stopline.collector.events.schema import FIELDS, MAX_LIST_LENGTH, Document
from stopline.collector.traces.conventions import OWN

STATED = {
    name: field
    for name, field in FIELDS["request"].items()
    if name not in ("time", "trace_id", "trace_spans")
}


def field_of(attribute: str) -> tuple[Field, str] | None:
    """With the key, for an entry of a map such as `stopline.arms.reranker-v2`."""
    name, dot, key = attribute.removeprefix(OWN).partition(".")
    field = STATED.get(name)
    return (field, key) if field and (not dot or (key and field.shape == "map")) else None


def checked(field: Field, key: str, value: Any) -> tuple[Any, bool]:
    """What may be kept of a value, and whether that is all of it. An invalid one may be text."""
    if key:
        value = {key: value}
    elif field.shape in ("list", "map"):
        value = unwrapped(value)
    valid = as_type(value, field.type, strict=True)
    if valid is not None and UNREADABLE not in str(valid):
        return valid, True
    if field.salvage is not Salvage.ITEMS:
        return None, False
    items = value[:MAX_LIST_LENGTH] if isinstance(value, list) else [value]
    ids = (as_type(item, Document, strict=True) for item in items)
    return [id_ for id_ in ids if id_ is not None and UNREADABLE not in str(id_)], False


def unwrapped(value: Any) -> Any:
    """Exporters send as JSON in a string what their attributes cannot hold."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
    return value
