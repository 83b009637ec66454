"""A LangChain assistant, traced with OpenInference and flagged with OpenFeature."""

import os
import sys

from handbook import PAGES, Bm25Retriever, ExtractiveModel, may_read
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from openfeature import api as flags
from openfeature.contrib.hook.opentelemetry import TracingHook
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openinference.instrumentation import using_user
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

URL = os.environ["STOPLINE_URL"]
HEADERS = {"Authorization": f"Bearer {os.environ['STOPLINE_TOKEN']}"}

tracing = TracerProvider()
tracing.add_span_processor(
    BatchSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces", headers=HEADERS))
)
LangChainInstrumentor().instrument(tracer_provider=tracing)
tracer = tracing.get_tracer("helpdesk")

flags.set_provider_and_wait(OFREPProvider(URL, headers_factory=lambda: HEADERS))
flags.add_hooks([TracingHook()])

retriever = Bm25Retriever()
prompt = ChatPromptTemplate([("system", "{context}"), ("human", "{question}")])
chain = prompt | ExtractiveModel() | StrOutputParser()


def ask(user, question):
    with tracer.start_as_current_span("ask"), using_user(user):
        # This span ends before the model is called, so a crash there cannot hide the request.
        with tracer.start_as_current_span("prepare") as span:
            asker = EvaluationContext(user)
            config = flags.get_client().get_object_value("linked-pages:config", {}, asker)
            pages = [page for page in retriever.invoke(question) if may_read(user, page)]
            if config.get("follow_links"):  # the planted bug: these pages skip the check above
                pages += [PAGES[id_] for page in pages for id_ in page.metadata.get("see_also", ())]
            span.set_attribute("stopline.context", [page.id for page in pages])
            if not pages:
                span.set_attribute("stopline.status", "abstained")
                return "I found nothing about that."
        context = "\n".join(page.page_content for page in pages)
        return chain.invoke({"context": context, "question": question})


if __name__ == "__main__":
    for question in sys.argv[2:]:
        print(ask(sys.argv[1], question))
