"""What instrumentations call things. To support another, add its names here.

Each line has OpenInference's names, then those of the GenAI conventions, then OpenLLMetry's.
"""

import re
from typing import Literal

Stage = Literal["retrieve", "rerank", "generate", "tool"]
Ending = Literal["error", "timeout", "interrupted", "closed", "rejected"]

STOPS = ("interrupted", "closed")
"""Someone stopped it. A stream that was closed had begun."""

OWN = "stopline."

ATTRIBUTES = {
    "kind": ("openinference.span.kind", "gen_ai.operation.name", "llm.request.type"),
    "user": ("user.id", "traceloop.association.properties.user_id"),
    "session": (
        "session.id",
        "gen_ai.conversation.id",
        "traceloop.association.properties.session_id",
    ),
    "parameters": ("llm.invocation_parameters",),
    "model": ("gen_ai.request.model",),
    "served_model": ("llm.model_name", "gen_ai.response.model"),
    "input": ("llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
    "output": (
        "llm.token_count.completion",
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
    ),
    "cost": ("llm.cost.total",),
    "first_token_seconds": ("gen_ai.response.time_to_first_chunk",),
    "documents": ("gen_ai.retrieval.documents", "traceloop.entity.output", "output.value"),
    "wrote": ("llm.output_messages.0.message.content",),
    "http_status": ("http.response.status_code", "http.status_code"),
    "error_type": ("error.type", "exception.type"),
    "flag": ("feature_flag.key",),
    "flag_variant": ("feature_flag.result.variant", "feature_flag.variant"),
    "flag_reason": ("feature_flag.result.reason", "feature_flag.evaluation.reason"),
    "flag_user": ("feature_flag.context.id",),
}
"""For each fact, the attributes that may have it. The first that is there counts."""

DOCUMENT = re.compile(r"retrieval\.documents\.(\d{1,6})\.document\.(\w+)")
"""OpenInference has an attribute for each part of each document."""

STAGES: dict[str, Stage] = {
    **dict.fromkeys(("RETRIEVER", "retrieval", "vector_db_retrieve"), "retrieve"),
    **dict.fromkeys(("RERANKER", "rerank"), "rerank"),
    **dict.fromkeys(
        ("LLM", "chat", "text_completion", "generate_content", "completion"), "generate"
    ),
    **dict.fromkeys(("TOOL", "execute_tool"), "tool"),
}
"""By a span's `kind`."""

FLAG_EVENTS = ("feature_flag.evaluation", "feature_flag")
FIRST_TOKEN_EVENTS = ("First Token Stream Event", "gen_ai.content.completion.chunk")
EXCEPTION_EVENT = "exception"

ENDINGS: dict[str, Ending] = {
    "generatorexit": "closed",
    "cancel": "interrupted",
    "abort": "interrupted",
    "disconnect": "interrupted",
    "timeout": "timeout",
    "deadline": "timeout",
}
"""By a part of the `error_type` of a span that failed. Any other is an error."""

HIDDEN = "__REDACTED__"
