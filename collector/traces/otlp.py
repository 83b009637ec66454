"""OTLP's two encodings. Either gives spans of one shape, whose attributes are read on demand."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Annotated, Any, NamedTuple

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service_pb2
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from stopline.analysis.errors import UserError
from stopline.collector.events.partial_json import with_readable_escapes

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_OBJECTS_PER_SPAN = 6  # real JSON reaches the limit on bytes first

Wire = Any
"""A span, event, scope or resource with the protocol's field names. `attributes` is a mapping."""


class Post(NamedTuple):
    resources: Sequence[Wire]
    value_of: Callable[[Any], Any]
    """Turns an attribute's value into Python's."""


class TooManyError(UserError):
    pass


def decode(body: bytes, media_type: str, most_spans: int) -> Post:
    """Raises UserError."""
    too_many = TooManyError(f"the body has over {most_spans:,} spans or parts of spans; send fewer")
    try:
        if media_type == PROTOBUF:
            post = Post(_Traces.FromString(body).resource_spans, _protobuf_value)
        elif body.count(b"{") > most_spans * _OBJECTS_PER_SPAN:
            raise too_many
        else:
            post = Post(_from_json(body).resource_spans, _json_value)
    except (DecodeError, ValueError, RecursionError) as error:
        raise UserError(f"the body is not OTLP traces as {media_type}: {error}") from None
    if any(total > most_spans for total in accumulate(_sizes(post))):
        raise too_many
    return post


def _sizes(post: Post) -> Iterator[int]:
    """What is empty counts too, since it takes time to read."""
    for resource in post.resources:
        yield from (len(scope.spans) or 1 for scope in resource.scope_spans)
        yield not resource.scope_spans


def encode_reply(media_type: str, rejected_spans: int, message: str) -> bytes:
    if not message:
        return b"" if media_type == PROTOBUF else b"{}"
    if media_type == JSON:
        spelled = {"rejectedSpans": str(rejected_spans), "errorMessage": message}
        return msgspec.json.encode({"partialSuccess": spelled})
    reply = service_pb2.ExportTraceServiceResponse()
    reply.partial_success.rejected_spans = rejected_spans
    reply.partial_success.error_message = message
    return reply.SerializeToString()


def encode_status(media_type: str, message: str) -> bytes:
    """A `google.rpc.Status`, which on the wire is the same as a partial success."""
    if media_type == PROTOBUF:
        return service_pb2.ExportTracePartialSuccess(error_message=message).SerializeToString()
    return msgspec.json.encode({"message": message})


def _with_maps() -> Any:
    """The protocol's own messages, with each list of attributes declared as a map.

    Both are the same on the wire. A map's keys are read with no object made for each pair, which
    takes under half the time.
    """
    pool, pair = descriptor_pool.DescriptorPool(), descriptor_pb2.DescriptorProto()
    common_pb2.KeyValue.DESCRIPTOR.CopyToProto(pair)
    for module in (common_pb2, resource_pb2, trace_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        file.syntax = "proto2"  # text that was cut within a character must not lose its whole post
        for message in [m for top in file.message_type for m in (top, *top.nested_type)]:
            for field in (field for field in message.field if field.name == "attributes"):
                entry = message.nested_type.add(name="AttributesEntry", field=pair.field[:2])
                entry.options.map_entry, field.type_name = True, entry.name
        pool.Add(file)
    name = trace_pb2.TracesData.DESCRIPTOR.full_name
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


_Traces = _with_maps()


def _protobuf_value(value: Any) -> Any:
    if text := value.string_value:
        return text
    match kind := value.WhichOneof("value"):
        case "array_value":
            return list(map(_protobuf_value, value.array_value.values))
        case "kvlist_value":
            return {pair.key: _protobuf_value(pair.value) for pair in value.kvlist_value.values}
    return kind and getattr(value, kind)


class _Json(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    """Protobuf's own reader of JSON takes hex ids for base64, and is forty times as slow."""


class _Pair(_Json):
    key: str = ""
    value: "_Value | None" = None


class _Array(_Json):
    values: "list[_Value]" = []


class _Pairs(_Json):
    values: list[_Pair] = []


class _Value(_Json):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None


def _json_value(value: _Value | None) -> Any:
    if value is None:
        return None
    if value.array_value:
        return list(map(_json_value, value.array_value.values))
    if value.kvlist_value:
        return {pair.key: _json_value(pair.value) for pair in value.kvlist_value.values}
    return next((each for each in msgspec.structs.astuple(value) if each is not None), None)


_Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Attributed(_Json):
    pairs: list[_Pair] = msgspec.field(default=[], name="attributes")

    @property
    def attributes(self) -> Mapping[str, _Value | None]:
        return {pair.key: pair.value for pair in self.pairs}


class _Event(_Attributed):
    name: str = ""
    time_unix_nano: _Nanoseconds = 0


class _Status(_Json):
    code: int | str = 0


class _Span(_Attributed):
    trace_id: Any = ""
    span_id: Any = ""
    parent_span_id: Any = ""
    flags: int = 0
    kind: int | str = 0
    start_time_unix_nano: _Nanoseconds = 0
    end_time_unix_nano: _Nanoseconds = 0
    dropped_attributes_count: int = 0
    events: list[_Event] = []
    status: _Status = msgspec.field(default_factory=_Status)

    def __post_init__(self) -> None:
        ids = map(_from_hex, (self.trace_id, self.span_id, self.parent_span_id))
        self.trace_id, self.span_id, self.parent_span_id = ids
        self.kind = _number(self.kind, trace_pb2.Span.SpanKind)
        self.status.code = _number(self.status.code, trace_pb2.Status.StatusCode)


def _from_hex(text: Any) -> bytes:
    with suppress(ValueError, TypeError):
        return bytes.fromhex(text or "")
    return b"?"  # of no valid length, so only its own span is refused


def _number(value: int | str, enum: Any) -> int:
    """Some exporters send an enum's name, and an error must not pass for a success."""
    return value if isinstance(value, int) else int(enum.Value(value))


class _Scope(_Json):
    name: str = ""


class _ScopeSpans(_Json):
    scope: _Scope = msgspec.field(default_factory=_Scope)
    spans: list[_Span] = []


class _ResourceSpans(_Json):
    resource: _Attributed = msgspec.field(default_factory=_Attributed)
    scope_spans: list[_ScopeSpans] = []


class _Body(_Json):
    resource_spans: list[_ResourceSpans] = []


_JSON = msgspec.json.Decoder(_Body, strict=False)  # a 64-bit integer may be a string


def _from_json(body: bytes) -> _Body:
    try:
        return _JSON.decode(body or b"{}")
    except ValueError:
        # A length limit cuts text within a character, and the protocol allows null for any field.
        text = with_readable_escapes(body.decode("utf-8-sig", "replace"))
        given = json.loads(
            text, object_hook=lambda o: {k: v for k, v in o.items() if v is not None}
        )
        return msgspec.convert(given, _Body, strict=False)
