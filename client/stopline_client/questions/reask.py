"""Tells a re-ask from a follow-up. No text leaves the process."""

import math
import operator
import time
from array import array
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, SupportsFloat

from stopline_client.questions.conversations import LatestTurns
from stopline_client.questions.wording import Wording, conflict, likeness, threshold_for, wording_of

Embedding = Iterable[SupportsFloat]


class _Question(NamedTuple):
    wording: Wording
    direction: "array[float] | None"


class _Asked(NamedTuple):
    request_id: str
    question: _Question


class ReaskDetector:
    """Compares each question with the one before it in its conversation.

    It goes by wording unless both questions have an embedding, from `embed` or from the caller.
    Then their cosine must reach `cosine`, which has no default: it depends on the model. `embed`
    runs in the caller's thread; if it fails, the question is not checked, and the log says so.

    For callers that pass no previous turn, it remembers the terms of one question (its first 500
    characters) for each of the latest `max_conversations`, by user, org and session.
    """

    def __init__(
        self,
        *,
        embed: Callable[[str], Embedding] | None = None,
        cosine: float | None = None,
        within_seconds: float = 1_800,
        max_conversations: int = 10_000,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if cosine is None and embed is not None:
            raise ValueError("embed needs cosine, the least similarity of a re-ask, such as 0.9")
        if cosine is not None and not 0 < cosine <= 1:
            raise ValueError(f"cosine is {cosine}; use a fraction such as 0.9")
        self._embed, self._cosine, self.within_seconds = embed, cosine, within_seconds
        self._latest = LatestTurns[_Asked](within_seconds, max_conversations, clock)

    def __len__(self) -> int:
        return len(self._latest)

    def is_reask(
        self,
        earlier: str,
        later: str,
        earlier_embedding: Embedding | None = None,
        later_embedding: Embedding | None = None,
    ) -> bool:
        """For a caller that keeps the conversation itself. It remembers nothing."""
        return self._same(
            self._read(earlier, earlier_embedding), self._read(later, later_embedding)
        )

    def observe(
        self,
        conversation: Hashable,
        request_id: str,
        question: str,
        embedding: Embedding | None = None,
    ) -> str | None:
        """Remembers the question. If it is a re-ask, gives the request that did not help."""
        # Taken out first: if reading fails, the next question must not be compared across the gap.
        earlier = self._latest.take(conversation)
        asked = _Asked(request_id, self._read(question, embedding))
        self._latest.keep(conversation, asked)
        if earlier is None or earlier.request_id == request_id:
            return None
        return earlier.request_id if self._same(earlier.question, asked.question) else None

    def _read(self, question: str, embedding: Embedding | None = None) -> _Question:
        if embedding is not None and self._cosine is None:
            raise ValueError("an embedding needs ReaskDetector(cosine=...)")
        if embedding is None and self._embed is not None:
            embedding = self._embed(question)
        return _Question(wording_of(question), None if embedding is None else direction(embedding))

    def _same(self, earlier: _Question, later: _Question) -> bool:
        if (settled := ruling(earlier.wording, later.wording)) is not None:
            return settled
        if self._cosine and earlier.direction and later.direction:
            return cosine_of(earlier.direction, later.direction) >= self._cosine
        wordings = earlier.wording, later.wording
        return likeness(*wordings) >= threshold_for(*wordings)


def ruling(earlier: Wording, later: Wording) -> bool | None:
    """Whether it is a re-ask, where that does not depend on how alike the two are."""
    if later.is_complaint:
        return True
    # "yes" or "tell me more" moves a conversation on, however often it is said.
    if not (earlier.terms and later.terms) or conflict(earlier, later):
        return False
    return None


def direction(embedding: Embedding) -> "array[float] | None":
    """The embedding at length one, or None if it points nowhere."""
    numbers = [float(number) for number in embedding]
    length = math.hypot(*numbers)
    return array("f", [number / length for number in numbers]) if 0 < length < math.inf else None


def cosine_of(first: "array[float]", second: "array[float]") -> float:
    if len(first) != len(second):
        raise ValueError(f"embeddings have {len(first)} and {len(second)} numbers; use one model")
    return round(math.fsum(map(operator.mul, first, second)), 6)
