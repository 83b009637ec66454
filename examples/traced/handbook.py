"""The corpus, a BM25 retriever over it, and a stand-in for a chat model that needs no download."""

import re
import tomllib
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.retrievers import BaseRetriever
from rank_bm25 import BM25Okapi

_CORPUS = tomllib.loads(Path(__file__).with_name("corpus.toml").read_text("utf-8"))
GROUPS = _CORPUS["groups"]
PAGES = {
    id_: Document(page.pop("text"), id=id_, metadata=page)
    for id_, page in _CORPUS["documents"].items()
}
_MOST_WORDS = 2_000
_STOP_WORDS = {"a", "and", "at", "do", "how", "i", "in", "is", "it", "of", "on", "the", "what"}


def words(text):
    return [word for word in re.findall(r"\w+", text.lower()) if word not in _STOP_WORDS]


_INDEX = BM25Okapi([words(page.page_content) for page in PAGES.values()])


def may_read(user, page):
    roles = {"everyone", *(f"group:{group}" for group in GROUPS.get(user, ()))}
    return not roles.isdisjoint(page.metadata["readers"])


class Bm25Retriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        scored = zip(_INDEX.get_scores(words(query)), PAGES.values(), strict=True)
        return [page for score, page in sorted(scored, key=lambda it: -it[0])[:2] if score > 0]


class ExtractiveModel(BaseChatModel):
    """Answers with the sentence that shares most words with the question. A word is a token."""

    model: str = "extractive"

    @property
    def _llm_type(self):
        return self.model

    @property
    def _identifying_params(self):
        return {"model": self.model}

    def _generate(self, messages, stop=None, run_manager=None, **options):
        context, question = (message.text for message in messages)
        if (read := len(words(f"{context} {question}"))) > _MOST_WORDS:
            raise ValueError("the prompt is too long")
        sentences = re.findall(r"[^.\n]+\.", context)
        best = max(sentences, key=lambda each: len({*words(each)} & {*words(question)})).strip()
        usage = {"input_tokens": read, "output_tokens": len(words(best))}
        reply = AIMessage(best, usage_metadata=usage | {"total_tokens": sum(usage.values())})
        return ChatResult(generations=[ChatGeneration(message=reply)])
