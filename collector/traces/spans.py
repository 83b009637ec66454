"""Reads out of a post's spans what a request can use. No text gets past this file."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec
from opentelemetry.proto.trace.v1 import trace_pb2

from stopline.collector.events import schema
from stopline.collector.events.fields import Field
from stopline.collector.events.partial_json import UNREADABLE
from stopline.collector.traces import conventions, stated
from stopline.collector.traces.conventions import STOPS, Ending, Stage
from stopline.collector.traces.otlp import Post, Wire

_ENTRIES = (trace_pb2.Span.SPAN_KIND_SERVER, trace_pb2.Span.SPAN_KIND_CONSUMER)
_REMOTE_PARENT = trace_pb2.SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_FAILED = trace_pb2.Status.STATUS_CODE_ERROR
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_MOST_OF_A_SERVICE_BYTES = 1_000  # it is kept with many spans
_LONGEST_MODEL = schema.MAX_NAME_LENGTH - len("output:")
_FACTS = {
    name: (rank, fact)
    for fact, names in conventions.ATTRIBUTES.items()
    for rank, name in enumerate(names)
}


class Span(msgspec.Struct, omit_defaults=True, gc=False):
    """Times are in microseconds."""

    id: str
    parent: str
    start: int
    end: int
    is_entry: bool = False
    """The trace began with it, or came into its service by it."""
    stage: Stage | None = None
    ending: Ending | None = None
    user: str | None = None
    session: str | None = None
    flag_users: tuple[str, ...] = ()
    flags: tuple[tuple[str, str], ...] = ()
    """Experiment and arm, for each flag that enrolled its user."""
    fields: dict[str, Any] | None = None
    """Those that it states."""
    of_service: dict[str, Any] | None = None
    """Those that its resource states, which alone make no request of a trace."""
    invalid: tuple[str, ...] = ()
    may_hide_documents: bool = False
    """It lost attributes, and is a span on which the application may have stated some."""
    documents: list[str] | None = None
    library: str = ""
    model: str | None = None
    served_model: str | None = None
    input: float | None = None
    output: float | None = None
    cost: float | None = None
    first_token: int | None = None


class Part(msgspec.Struct, gc=False):
    """What one post has of one trace."""

    spans: list[Span] = []
    received: int = 0


class Reading(msgspec.Struct):
    parts: dict[str, Part]
    """By trace id."""
    unknown_attributes: set[str]
    without_ids: int
    """How many spans had an id that is not valid."""


class _Layout(NamedTuple):
    """Where a set of attributes has what. A post has few different ones."""

    keys: dict[str, str]
    """By fact."""
    fields: list[tuple[str, Field, str]]
    documents: list[dict[str, str]]


class _Stated(NamedTuple):
    fields: dict[str, Any] | None
    invalid: tuple[str, ...]


class _Parameters(msgspec.Struct, gc=False):
    model: Any = None


_PARAMETERS = msgspec.json.Decoder(_Parameters)


def read_spans(post: Post, experiments: Mapping[str, str], document_key: str | None) -> Reading:
    """`experiments` are the flags that count, with the experiment of each."""
    return _Reader(post, experiments, document_key).read()


class _Reader:
    def __init__(self, post: Post, experiments: Mapping[str, str], document_key: str | None):
        self._resources, self._value = post
        self._experiments, self._document_key = experiments, document_key
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._askers: set[tuple[int, str | None, str | None]] = set()
        self._unknown_attributes: set[str] = set()
        self._without_ids = 0

    def read(self) -> Reading:
        by_id: dict[bytes, Part] = defaultdict(Part)
        for resource in self._resources:
            of_service = self._of_service(resource.resource.attributes)
            for scope in resource.scope_spans:
                library = _id(scope.scope.name, schema.MAX_NAME_LENGTH) or ""
                for wire in scope.spans:
                    self._add(by_id[wire.trace_id], wire, library, of_service)
        parts = {i.hex(): part for i, part in by_id.items() if len(i) == 16 and i != _NO_TRACE}
        lost = sum(part.received for i, part in by_id.items() if i.hex() not in parts)
        return Reading(parts, self._unknown_attributes, self._without_ids + lost)

    def _add(self, part: Part, wire: Wire, library: str, of_service: _Stated) -> None:
        attributes, value = wire.attributes, self._value
        layout = self._layout(attributes)
        keys, parent = layout.keys, wire.parent_span_id
        kind = "kind" in keys and value(attributes[keys["kind"]])
        stage = conventions.STAGES.get(kind) if type(kind) is str else None
        user = _id(value(attributes[keys["user"]])) if "user" in keys else None
        session = _id(value(attributes[keys["session"]])) if "session" in keys else None
        is_root = not parent or parent == _NO_SPAN
        is_entry = is_root or bool(wire.flags & _REMOTE_PARENT) or wire.kind in _ENTRIES
        part.received += 1
        is_whole = not wire.dropped_attributes_count
        may_hide = not is_whole and bool(is_root or layout.fields or not kind)
        is_new = (user or session) and (id(part), user, session) not in self._askers
        is_telling = stage or is_entry or layout.fields or may_hide or is_new
        if not (is_telling or wire.events):
            return
        if len(id_ := wire.span_id) != 8 or id_ == _NO_SPAN or not (is_root or len(parent) == 8):
            part.received, self._without_ids = part.received - 1, self._without_ids + 1
            return
        start, end = wire.start_time_unix_nano // 1_000, wire.end_time_unix_nano // 1_000
        span = Span(id_.hex(), "" if is_root else parent.hex(), start, max(start, end), is_entry)
        span.stage, span.user, span.session = stage, user, session
        span.may_hide_documents = may_hide
        if layout.fields:
            span.fields, span.invalid = self._fields(attributes, layout)
        if stage or is_entry or layout.fields:
            span.of_service, span.invalid = of_service.fields, span.invalid + of_service.invalid
        error_type = self._add_events(span, wire.events)
        if wire.status.code == _FAILED:
            span.ending = _ending(self._fact(attributes, "error_type") or error_type)
        elif "http_status" in keys and (_amount(self._fact(attributes, "http_status")) or 0) >= 400:
            span.ending = "rejected"
        if stage == "generate":
            self._add_call(span, attributes, library)
        elif stage == "retrieve" and is_whole:
            span.documents = self._documents(attributes, layout)
        if is_telling or span.flags or span.flag_users or span.ending in STOPS:
            part.spans.append(span)
            self._askers.add((id(part), user, session))

    def _layout(self, attributes: Iterable[str]) -> _Layout:
        if (layout := self._layouts.get(names := tuple(attributes))) is None:
            texts = sorted(name for name in names if isinstance(name, str))
            ranked = sorted(((*_FACTS[n], n) for n in texts if n in _FACTS), reverse=True)
            own = {n: stated.field_of(n) for n in texts if n.startswith(conventions.OWN)}
            self._unknown_attributes.update(name for name, found in own.items() if not found)
            documents: dict[int, dict[str, str]] = defaultdict(dict)
            for found in filter(None, map(conventions.DOCUMENT.fullmatch, texts)):
                documents[int(found[1])][found[2]] = found[0]
            layout = self._layouts[names] = _Layout(
                {fact: name for _, fact, name in ranked},
                [(name, *found) for name, found in own.items() if found],
                [documents.get(index, {}) for index in range(len(documents))],
            )
        return layout

    def _fact(self, attributes: Mapping[str, Any], fact: str) -> Any:
        for name in conventions.ATTRIBUTES[fact]:
            if name in attributes:
                return self._value(attributes[name])
        return None

    def _of_service(self, attributes: Mapping[str, Any]) -> _Stated:
        fields, invalid = self._fields(attributes, self._layout(attributes))
        if fields and len(msgspec.json.encode(fields)) > _MOST_OF_A_SERVICE_BYTES:
            return _Stated(None, tuple(fields))
        return _Stated(fields, invalid)

    def _fields(self, attributes: Mapping[str, Any], layout: _Layout) -> _Stated:
        fields, invalid = dict[str, Any](), dict[str, None]()
        for name, its, key in layout.fields:
            if (sent := self._value(attributes[name])) in (None, ""):
                continue
            value, is_whole = stated.checked(its, key, sent)
            if value is not None and its.shape == "map":
                fields.setdefault(its.name, {}).update(value)
            elif value is not None:
                fields[its.name] = value
            if not is_whole:
                invalid[its.name] = None
        return _Stated(fields if fields or invalid else None, tuple(invalid))

    def _add_events(self, span: Span, events: Iterable[Wire]) -> object:
        """Gives the type of its last exception."""
        error_type = None
        for event in events:
            if (name := event.name) in conventions.FLAG_EVENTS:
                self._add_flag(span, event.attributes)
            elif name == conventions.EXCEPTION_EVENT:
                error_type = self._fact(event.attributes, "error_type")
            elif name in conventions.FIRST_TOKEN_EVENTS and span.first_token is None:
                span.first_token = event.time_unix_nano // 1_000
        return error_type

    def _add_flag(self, span: Span, attributes: Mapping[str, Any]) -> None:
        if not (experiment := self._experiments.get(str(self._fact(attributes, "flag")))):
            return
        if user := _id(self._fact(attributes, "flag_user")):
            span.flag_users += (user,)
        if str(self._fact(attributes, "flag_reason")).lower() == "split":
            arm = _id(self._fact(attributes, "flag_variant"), schema.MAX_NAME_LENGTH)
            span.flags += ((experiment, arm or ""),)

    def _add_call(self, span: Span, attributes: Mapping[str, Any], library: str) -> None:
        fact = partial(self._fact, attributes)
        span.library, served = library, _id(fact("served_model"), _LONGEST_MODEL)
        # The name that was asked for comes first: a stream's span often has no other.
        span.model = _id(fact("model") or _model_in(fact("parameters")), _LONGEST_MODEL) or served
        span.served_model = served if served != span.model else None
        span.input, span.output, span.cost = map(_amount, map(fact, ("input", "output", "cost")))
        if span.ending == "interrupted" and fact("wrote"):
            span.ending = "closed"
        if (seconds := _amount(fact("first_token_seconds"))) is not None:
            span.first_token = span.start + round(seconds * 1e6)

    def _documents(self, attributes: Mapping[str, Any], layout: _Layout) -> list[str] | None:
        """None unless every one has an id: a shorter list would pass for a miss."""
        key = self._document_key
        part = "metadata" if key else "id"
        if layout.documents:
            found = [
                self._value(attributes[d[part]]) if part in d else None for d in layout.documents
            ]
        else:
            listed = stated.unwrapped(self._fact(attributes, "documents"))
            listed = listed.get("documents") if isinstance(listed, dict) else listed
            if not isinstance(listed, list):
                return None
            if not any(_entry(document, "metadata") for document in listed):
                key, part = None, "id"  # as under the GenAI conventions, which have none
            found = [_entry(document, part) for document in listed]
        if key:
            found = [_entry(metadata, key) for metadata in found]
        ids = [id_ for each in found if (id_ := _id(each, schema.MAX_DOCUMENT_LENGTH))]
        return ids if len(ids) == len(found) <= schema.MAX_LIST_LENGTH else None


def _id(value: object, longest: int = schema.MAX_ID_LENGTH) -> str | None:
    if type(value) is str:
        is_usable = value != conventions.HIDDEN and UNREADABLE not in value
        return value if is_usable and 0 < len(value) <= longest else None
    return str(value) if type(value) is int else None


def _amount(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and 0 <= number <= schema.MAX_AMOUNT else None


def _entry(mapping: object, key: str) -> object:
    mapping = stated.unwrapped(mapping)
    return mapping.get(key) if isinstance(mapping, dict) else None


def _model_in(parameters: object) -> object:
    try:
        return _PARAMETERS.decode(parameters).model if isinstance(parameters, str) else None
    except (msgspec.DecodeError, RecursionError):
        return None


def _ending(error_type: object) -> Ending:
    name = str(error_type).rpartition(".")[2].lower()
    return next((ending for part, ending in conventions.ENDINGS.items() if part in name), "error")
