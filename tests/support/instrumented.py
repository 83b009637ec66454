"""A script: one request through each real instrumentation. It prints the id of each.

Instrumentations patch libraries for good, so they get a process of their own. The model is a stub
of OpenAI's API on loopback.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from llama_index.core import Settings, retrievers
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool
from openinference.instrumentation import using_attributes
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.instrumentation.langchain import LangchainInstrumentor as OpenLlmetry
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.util.genai.handler import TelemetryHandler

TEXT, METADATA, QUESTION = "Reset the VPN password.", {"source": "it/vpn"}, "My VPN is down"


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = {"role": "assistant", "content": TEXT}
        reply = json.dumps(
            {
                "id": "c-1",
                "model": f"{asked['model']}-2024-07-18",
                "choices": [{"index": 0, "message": said, "delta": said, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 120, "completion_tokens": 9, "total_tokens": 129},
            }
        )
        is_stream = asked.get("stream")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {reply}\n\ndata: [DONE]\n\n" if is_stream else reply).encode())


class Pages(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(TEXT, metadata=METADATA)]


class Nodes(retrievers.BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=TEXT, metadata=METADATA), score=1)]


def open_ticket(subject: str):
    """Opens a ticket."""
    return "T-1"


@contextmanager
def request(name):
    with trace.get_tracer("app").start_as_current_span("ask") as span:
        span.set_attribute("stopline.request_id", name)
        yield span
    print(name)


def langchain(url, metadata):
    model = ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key="none")
    (Pages() | str | model).invoke(QUESTION, {"metadata": metadata})
    tool(open_ticket).invoke(QUESTION)


def llamaindex():
    Settings.tokenizer = str.split
    engine = RetrieverQueryEngine.from_args(Nodes(), llm=MockLLM(max_tokens=3), streaming=True)
    list(engine.query(QUESTION).response_gen)
    FunctionTool.from_defaults(open_ticket).call(QUESTION)


def genai(url):
    handler = TelemetryHandler()
    with handler.retrieval(data_source_id="handbook") as retrieval:
        retrieval.documents = [{"id": "it/vpn", "score": 1.0}]
    messages = [{"role": "user", "content": QUESTION}]
    chat = openai.OpenAI(base_url=url, api_key="none").chat.completions
    list(chat.create(model="gpt-4o-mini", messages=messages, stream=True))
    with handler.tool("open_ticket"):
        pass


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, provider = f"http://127.0.0.1:{server.server_port}/v1", TracerProvider()
    # Small batches cut each trace across posts.
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_export_batch_size=4))
    trace.set_tracer_provider(provider)
    asker = {"user_id": "bo", "session_id": "s-1"}

    LlamaIndexInstrumentor().instrument()
    with request("openinference-llamaindex"), using_attributes(**asker):
        llamaindex()
    LangChainInstrumentor().instrument()
    with request("openinference-langchain"), using_attributes(**asker):
        langchain(url, {})
    LangChainInstrumentor().uninstrument()
    OpenAIInstrumentor().instrument()
    with request("genai") as span:
        span.set_attributes({"user.id": "bo", "gen_ai.conversation.id": "s-1"})
        genai(url)
    OpenAIInstrumentor().uninstrument()
    OpenLlmetry().instrument()
    with request("openllmetry"):
        langchain(url, asker)
    LangChainInstrumentor().instrument()
    with request("two-at-once"):
        langchain(url, asker)
    provider.shutdown()


if __name__ == "__main__":
    main()
