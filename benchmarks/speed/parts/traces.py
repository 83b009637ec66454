"""Durable OTLP ingest, with critical rules and looks running, beside decoding alone.

The traces are simulated, like OpenInference's for LangChain: ten spans of about 850 bytes.
"""

import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.speed import harness
from benchmarks.speed.result import Result
from stopline.collector.traces.otlp import PROTOBUF
from stopline_client.bucket import bucket
from tests.support.services import http_client

_SPANS = 10
_TEXT = "Reset the VPN password in the portal. " * 6


def run(directory: Path, scale: float) -> Iterator[Result]:
    for size, senders, whose in ((512, 32, "32 SDKs"), (8_192, 10, "a Collector")):
        traces = int(100_000 * scale)
        bodies = list(posts(traces, size))
        with (
            harness.running(directory / str(size)) as (server, remote),
            http_client(server.url) as http,
            ThreadPoolExecutor(senders) as pool,
        ):
            post = partial(http.post, "/v1/traces", headers={"Content-Type": PROTOBUF})
            began = time.perf_counter()
            list(pool.map(lambda body, post=post: post(content=body).raise_for_status(), bodies))
            ours = traces * _SPANS / (time.perf_counter() - began)
            harness.check_counted(remote, traces)
        for decode, what in (
            (_to_values, "decoding the protobuf to Python's values"),
            (ExportTraceServiceRequest.FromString, "parsing it in C, with nothing read"),
        ):
            alone = traces * _SPANS / _seconds(decode, bodies)
            yield Result(
                f"OTLP ingest from {whose}, in batches of {size:,} spans",
                f"{ours:,.0f} spans/s",
                f"{alone:,.0f}/s, {what}",
                *(f"{ours / alone:.2f}×", "0.5× or more", ours / alone >= 0.5),
            )


def _seconds(decode: Callable[[bytes], object], bodies: list[bytes]) -> float:
    began = time.perf_counter()
    for body in bodies:
        decode(body)
    return time.perf_counter() - began


def _to_values(body: bytes) -> object:
    return [
        {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def posts(traces: int, size: int) -> Iterator[bytes]:
    """A batch is cut wherever it is full, so some traces span two."""
    chance, start, spans = random.Random(0), time.time() - 600, None
    for number in range(traces):
        for fields, values, flag in _trace(chance, start + 300 * number / traces):
            if spans is None:
                post = ExportTraceServiceRequest()
                spans = post.resource_spans.add().scope_spans.add().spans
            _fill((span := spans.add(**fields)).attributes, values)
            if flag:
                _fill(span.events.add(name="feature_flag.evaluation").attributes, flag)
            if len(spans) == size:
                spans = None
                yield post.SerializeToString()
    if spans:
        yield post.SerializeToString()


def _trace(chance: random.Random, start: float) -> Iterator[tuple[dict[str, Any], ...]]:
    user, trace_id = f"user-{chance.randrange(1_000_000):07d}", chance.randbytes(16)
    root, documents = (
        chance.randbytes(8),
        [f"kb/{chance.randrange(200, 20_000):05d}" for _ in "abc"],
    )
    times = {"start_time_unix_nano": round(start * 1e9), "trace_id": trace_id}
    shared = {"user.id": user, "session.id": f"s-{user}", "metadata": '{"tier": "staff"}'}
    shared |= {"input.value": _TEXT, "output.value": _TEXT, "output.mime_type": "text/plain"}
    retriever = {
        f"retrieval.documents.{index}.document.{part}": value
        for index, id_ in enumerate(documents)
        for part, value in (("id", id_), ("content", _TEXT), ("metadata", '{"source": "kb"}'))
    }
    call = {"llm.model_name": "m-7", "llm.invocation_parameters": '{"model": "m-7", "n": 1}'}
    call |= {"llm.token_count.prompt": 1_200, "llm.token_count.completion": 90}
    call |= {"llm.input_messages.0.message.content": _TEXT, "llm.provider": "made-up"}
    for kind, own in (("RETRIEVER", retriever), *[("CHAIN", {})] * (_SPANS - 3), ("LLM", call)):
        end = {"end_time_unix_nano": round((start + chance.random()) * 1e9)}
        ids = {"span_id": chance.randbytes(8), "parent_span_id": root, "name": kind.lower()}
        yield times | end | ids, shared | own | {"openinference.span.kind": kind}, {}
    arm = "control" if bucket("speed", user) < 5_000 else "candidate"
    flag = {"key": "speed", "result.variant": arm, "result.reason": "split", "context.id": user}
    yield (
        times | {"end_time_unix_nano": round((start + 1 + chance.random()) * 1e9), "span_id": root},
        {"stopline.context": documents, "stopline.difficulty": "easy"},
        {f"feature_flag.{name}": value for name, value in flag.items()},
    )


def _fill(attributes: Any, values: dict[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, list):
            listed = {"values": [{"string_value": each} for each in value]}
            attributes.add(key=key, value={"array_value": listed})
        else:
            attributes.add(
                key=key, value={f"{'int' if type(value) is int else 'string'}_value": value}
            )
