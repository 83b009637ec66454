"""Short ways to write OTLP."""

import base64
import copy
import json

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from stopline.collector.traces import otlp
from tests.support.events import T0

TRACE = "ab" * 16


def _value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_value, value))}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": attributes(value)}}
    kind = {str: "string", bool: "bool", int: "int", float: "double"}[type(value)]
    return {f"{kind}Value": str(value) if kind == "int" else value}


def attributes(values):
    return [{"key": key, "value": _value(value)} for key, value in values.items()]


def _nanoseconds(seconds):
    return str(round(seconds * 1e3) * 1_000_000)


def span(number, values=(), parent=1, at=(0, 1), trace=TRACE, error=None, t0=T0, **more):
    """Span 1 is the root. `error` is the type of its exception."""
    made = {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent != number else "",
        "startTimeUnixNano": _nanoseconds(t0 + at[0]),
        "endTimeUnixNano": _nanoseconds(t0 + at[1]),
        "attributes": attributes(dict(values)),
        "events": [],
    } | more
    if error:
        made["status"] = {"code": 2, "message": "what the user typed"}
        thrown = {"exception.type": error, "exception.message": "what the user typed"}
        made["events"] = [*made["events"], {"name": "exception", "attributes": attributes(thrown)}]
    return made


def flag(variant="candidate", user="bo", reason="split", key="exp"):
    values = {"key": key, "result.variant": variant, "result.reason": reason, "context.id": user}
    named = {f"feature_flag.{name}": value for name, value in values.items()}
    return {"name": "feature_flag.evaluation", "attributes": attributes(named)}


def root(values=(), at=(0, 2), events=None, **more):
    return span(1, values, at=at, events=[flag()] if events is None else events, **more)


def call(number, tokens=(100, 10), model="m", values=(), **more):
    counts = dict(
        zip(("llm.token_count.prompt", "llm.token_count.completion"), tokens, strict=False)
    )
    kind = {"openinference.span.kind": "LLM", "llm.model_name": model}
    return span(number, kind | counts | dict(values), **more)


def retriever(number, ids, **more):
    listed = {f"retrieval.documents.{i}.document.id": id_ for i, id_ in enumerate(ids)}
    return span(number, {"openinference.span.kind": "RETRIEVER"} | listed, **more)


def export(spans, resource=()):
    """A span's `library` names its scope."""
    scopes = [
        {
            "scope": {"name": each.get("library", "app")},
            "spans": [{key: value for key, value in each.items() if key != "library"}],
        }
        for each in spans
    ]
    about = {"attributes": attributes(dict(resource))}
    return {"resourceSpans": [{"resource": about, "scopeSpans": scopes}]}


def spans_in(body):
    return [s for r in body["resourceSpans"] for scope in r["scopeSpans"] for s in scope["spans"]]


def encoded(body, media_type=otlp.PROTOBUF):
    if media_type == otlp.JSON:
        return json.dumps(body).encode()
    body = copy.deepcopy(body)
    for each in spans_in(body):
        for key in each.keys() & {"traceId", "spanId", "parentSpanId"}:
            each[key] = base64.b64encode(bytes.fromhex(each[key])).decode()
    return json_format.ParseDict(body, ExportTraceServiceRequest()).SerializeToString()


def decoded(body, media_type=otlp.PROTOBUF):
    return otlp.decode(encoded(body, media_type), media_type, 10_000)


def send(service, *spans):
    reading = service.traces.read(encoded(export(spans)), otlp.PROTOBUF, 10_000)
    return service.traces.keep(reading, "otlp:test")
