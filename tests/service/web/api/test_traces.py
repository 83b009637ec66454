"""OTLP over HTTP: the protocol, and the real instrumentations through the real exporter."""

import gzip
import json
import os
import re
import subprocess
import sys
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from stopline.collector.requests.lookup import read_request_events
from stopline.collector.traces.otlp import JSON, PROTOBUF
from stopline.service.web.bodies import MAX_BODY_BYTES, MAX_BODY_LINES
from tests.support.canary import Canary
from tests.support.events import user_in
from tests.support.manual import ROOT, blocks, page
from tests.support.services import STOPLINE, environment
from tests.support.traces import call, encoded, export, root, span

pytestmark = pytest.mark.slow


def post(live, content, media_type=PROTOBUF, token="ingest", **headers):
    headers |= {"Content-Type": media_type, "Authorization": f"Bearer {token}"}
    return live.http.post("/v1/traces", content=content, headers=headers)


def trace(number, values=()):
    about = {"trace": f"{number:032X}", "t0": time.time() - 3}
    return export([root(values, **about), call(2, **about)])


def test_each_encoding_is_taken_and_answered_in_kind(live):
    canary = Canary(live)
    replies = [
        post(live, encoded(trace(10))),
        post(live, gzip.compress(encoded(trace(11))), **{"Content-Encoding": "gzip"}),
        post(live, zlib.compress(encoded(trace(12))), **{"Content-Encoding": "deflate"}),
        post(live, b""),
        post(live, encoded(trace(13), JSON), f"{JSON}; charset=utf-8"),
        post(live, b'{"resourceSpans": [{"new": 1}]}', JSON),
    ]
    assert [(r.status_code, r.headers["content-type"], r.content) for r in replies] == [
        *[(200, PROTOBUF, b"")] * 4,
        *[(200, JSON, b"{}")] * 2,
    ]
    assert canary.verdict()["arms"]["candidate"]["requests"] == 4

    mixed = trace(14, {"stopline.status": "fine", "stopline.contxt": ["a"]})
    mixed["resourceSpans"] += export([span(2, trace="00" * 16)])["resourceSpans"]
    partial = ExportTraceServiceResponse.FromString(post(live, encoded(mixed)).content)
    assert partial.partial_success.rejected_spans == 3
    for said in ("stopline.status is not valid", "1 span with an id", '"stopline.contxt"'):
        assert said in partial.partial_success.error_message
    spelled = post(live, encoded(mixed, JSON), JSON).json()["partialSuccess"]
    assert spelled == {"rejectedSpans": "3", "errorMessage": partial.partial_success.error_message}


def test_refusals_have_the_protocols_statuses_and_a_lost_post_holds(live):
    canary, good = Canary(live), encoded(trace(1))
    spans = export([{}])
    spans["resourceSpans"][0]["scopeSpans"][0]["spans"] *= MAX_BODY_LINES + 1
    refused = {
        401: post(live, good, token="wrong"),
        403: post(live, good, token="viewer"),
        400: post(live, good[:-5]),
        413: post(
            live, zlib.compress(bytes(MAX_BODY_BYTES + 1)), **{"Content-Encoding": "deflate"}
        ),
    }
    with canary.store_down():
        refused[503] = post(live, good)
    assert {
        reply.status_code: bool(Status.FromString(reply.content).message)
        for reply in refused.values()
    } == dict.fromkeys(refused, True)
    assert refused[503].headers["Retry-After"] == "1"
    assert (
        post(live, zlib.compress(good)[:-6], **{"Content-Encoding": "deflate"}).status_code == 400
    )
    assert post(live, json.dumps(spans), JSON).status_code == 413
    assert "not OTLP" in post(live, b'{"resourceSpans": 1}', JSON).json()["message"]
    assert post(live, good, "text/plain").status_code == 415
    assert not canary.verdict()["checks"]["rejected"]["ok"]


def test_the_manuals_settings_and_snippet_give_a_request(live, monkeypatch):
    from openfeature import api
    from openfeature.contrib.hook.opentelemetry import TracingHook
    from openfeature.contrib.provider.ofrep import OFREPProvider
    from openfeature.evaluation_context import EvaluationContext
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    Canary(live, "reranker-v2")
    (settings,) = blocks("docs/traces.md", "sh")
    variables = environment(STOPLINE_URL=live.url, STOPLINE_TOKEN="ingest")
    exported = subprocess.check_output(["sh", "-c", f"{settings}env"], env=variables, text=True)
    for name, value in re.findall(r"^(OTEL_\w+)=(.*)", exported, re.MULTILINE):
        monkeypatch.setenv(name, value)
    tracing = TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    api.set_provider_and_wait(
        OFREPProvider(live.url, headers_factory=lambda: dict(live.http.headers), timeout=120)
    )
    (flags := api.get_client()).add_hooks([TracingHook()])
    names = {"tracer": tracing.get_tracer("app"), "flags": flags, "question": "?"}
    names |= {"EvaluationContext": EvaluationContext, "user": user_in(5_000, 10_000, "reranker-v2")}
    names["retrieve"] = lambda *_: [SimpleNamespace(id="kb/1")]
    try:
        with names["tracer"].start_as_current_span("ask") as asked:
            exec(blocks("docs/traces.md", "python")[0], names)
    finally:
        api.clear_providers()
    *_, last = read_request_events(live.service.store, f"{asked.context.trace_id:032x}")
    shown = {name: last.fields[name] for name in ("arms", "context")}
    assert shown == {"arms": {"reranker-v2": "candidate"}, "context": ["kb/1"]}


def test_the_real_instrumentations(live):
    Canary(live)
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{live.url}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS": "Authorization=Bearer%20ingest",
        "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION": "gzip",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
    }
    live.service.traces.document_key = "source"
    script = ROOT / "tests/support/instrumented.py"
    done = subprocess.run(
        [sys.executable, script], env=environment(**variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    seen = {}
    for name in done.stdout.split():
        versions = [each.fields for each in read_request_events(live.service.store, name)]
        last = max(versions, key=lambda fields: fields["trace_spans"])
        assert (last["user"], last["session"], last["status"]) == ("bo", "s-1", "answered")
        tokens = tuple(last.get("tokens", {}).values())
        seen[name] = (
            sorted(last["latency_ms"]),
            last.get("retrieved"),
            tokens,
            last["versions"]["model"],
        )
    stages, found = ["generate", "retrieve", "tool", "total"], ["it/vpn"]
    assert seen == {
        "openinference-langchain": (stages, found, (120, 9), "gpt-4o-mini"),
        "openinference-llamaindex": (["first_token", *stages], found, (), "unknown"),
        "genai": (["first_token", *stages], found, (120, 9), "gpt-4o-mini"),
        "openllmetry": (stages, found, (120, 9), "gpt-4o-mini"),
        "two-at-once": (stages, found, (120, 9), "gpt-4o-mini"),
    }
    assert "VPN" not in str(live.service.store.rows("SELECT * FROM events"))


def test_the_traced_example_is_measured_and_its_planted_leak_halts_it(live):
    path = f"{Path(STOPLINE).parent}{os.pathsep}{os.environ['PATH']}"
    variables = environment(STOPLINE_URL=live.url, STOPLINE_TOKEN=live.token, PATH=path)

    def run(script):
        done = subprocess.run(
            ["bash", "-c", script], cwd=ROOT, env=variables, capture_output=True, text=True
        )
        return done.stdout, live.http.get("/v1/experiments/linked-pages/verdict?fresh=true").json()

    sound, leaking = blocks("examples/traced/README.md", "sh")
    said, verdict = run(sound.replace('forecast?"', f'forecast?" "{"vpn " * 2_000}"'))
    assert "Everyone has 25 vacation days a year." in said
    assert (verdict["state"], verdict["arms"]["candidate"]["requests"]) == ("running", 3)
    figures = {each["metric"]: each["candidate"]["value"] for each in verdict["comparisons"]}
    assert figures["failure"] == pytest.approx(1 / 3)
    assert 0 < figures["cost"] < 1e-4
    assert 0 < figures["latency.retrieve"] < 60_000
    checked = {(row["rule"], row["arm"]): row["checked"] for row in verdict["critical"]}
    assert checked["critical.permission", "candidate"] >= 2

    _, verdict = run(leaking)
    assert (verdict["state"], verdict["reasons"][0]["rule"]) == ("halted", "critical.permission")
    app = page("examples/traced/app.py").splitlines()
    assert sum("stopline" in line.lower() for line in app) == 4
