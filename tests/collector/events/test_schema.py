"""The declarations, held against the table that the migrations make."""

import re
from typing import Annotated

import msgspec
import pytest

from stopline.collector.events import schema
from stopline.collector.events.fields import Salvage, fields_of
from stopline.collector.events.schema import FIELDS

DECLARED = [field for its in FIELDS.values() for field in its.values() if field.name != "time"]
NOT_FROM_SENDERS = {"arrived", "salvaged", "source", "line", "reason", "request_hash", "digest"}
NOT_FROM_SENDERS |= {"spans"}
COLUMN_TYPES = {
    "text": r"String|LowCardinality\(String\)",
    "number": "Float64",
    "flag": r"Bool|Nullable\(Bool\)",
    "list": r"Array\(String\)",
    "map": r"Map\(String, .*",
}


def columns(store, what):
    sql = "FROM system.columns WHERE database = database() AND table = 'events'"
    return dict(map(tuple, store.rows(f"SELECT name, {what} {sql}")))


def test_every_field_has_a_column_of_its_shape_and_every_column_a_field(store):
    types = columns(store, "type")
    assert types.keys() - NOT_FROM_SENDERS == {"type", "time", *(f.name for f in DECLARED)}
    assert [
        f.name for f in DECLARED if not re.fullmatch(COLUMN_TYPES[f.shape], types[f.name])
    ] == []


def test_a_columns_default_reads_as_not_sent(store):
    store.insert("events", b'{"type":"request"}')
    (row,) = store.rows(f"SELECT {', '.join(field.name for field in DECLARED)} FROM events")
    seem_sent = {f.name for f, value in zip(DECLARED, row, strict=True) if f.was_sent(value)}
    assert seem_sent == {"allowed", "value"}  # no row of their types is stored without them


def test_the_digest_covers_every_field(store):
    """Else two events that differ only in that field would count as one, and either could win."""
    hashed = set(re.findall(r"\w+", columns(store, "default_expression")["digest"]))
    assert {"type", "time", *(field.name for field in DECLARED)} - hashed == set()


def test_one_line_declares_all_that_is_known_of_a_field():
    class Acl(msgspec.Struct):
        allow: schema.Identity[schema.Groups]
        tokens: schema.Latencies | None = None

    _, tokens = fields = fields_of(Acl).values()
    assert [(f.shape, f.required, f.salvage, f.unsent) for f in fields] == [
        ("list", True, Salvage.UNDAMAGED, [""]),
        ("map", False, None, {}),
    ]
    assert (tokens.named.plural, tokens.remedy[:13]) == ("stages", "use an object")


def test_a_field_cannot_be_declared_without_a_remedy():
    class Careless(msgspec.Struct):
        note: Annotated[str, Salvage.VALUE]

    with pytest.raises(TypeError, match="note has no remedy"):
        fields_of(Careless)
