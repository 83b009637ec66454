"""A request's place in its conversation: whether it is a re-ask, and which label it takes.

The turn before comes from the caller's chat history, or else from this process's memory.
"""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from stopline_client.questions import cues
from stopline_client.questions.reask import Embedding
from stopline_client.values import Id, Time

if TYPE_CHECKING:
    from stopline_client.client import Stopline


class Turn(TypedDict):
    """A question in the caller's chat history. Only its id and its label are ever sent."""

    request_id: Id
    question: str | None
    time: NotRequired[Time | None]
    """Without it, the turn counts as recent. A time with no zone is local time."""
    difficulty: NotRequired[str | None]
    """What a follow-up inherits. Without the key, it is the label of `question`."""
    embedding: NotRequired[Embedding | None]


Previous = Turn | Mapping[str, Any] | None
"""None opens a conversation."""

NOT_GIVEN: Any = object()


class Asked:
    """A request's question. `fields` are the request's own, as they are to be sent."""

    def __init__(self, client: "Stopline", fields: Mapping[str, Any], previous: Previous) -> None:
        self._client, self._fields, self.previous = client, fields, previous
        self._text: str | None = None
        self._embedding: list[float] | None = None
        self._passes_on: str | None = None
        self.has_own_label = False
        self.guessed_label: str | None = None

    @property
    def turn(self) -> Turn:
        turn = Turn(
            request_id=self._fields["request_id"],
            question=self._text,
            time=self._fields["time"],
            difficulty=self._fields.get("difficulty") if self.has_own_label else self._passes_on,
        )
        if self._embedding is not None:
            turn["embedding"] = self._embedding
        return turn

    def hear(self, text: str, embedding: Embedding | None, *, may_label: bool) -> str | None:
        """Gives the request that did not help, if this is a re-ask."""
        # A second text may be the arm's rewrite of the first.
        if is_first := self._text is None:
            self._text = text
        earlier = self._earlier() if is_first else None
        unhelpful = None
        with self._or_log("a question was not checked"):
            if embedding is not None:
                self._embedding = embedding = [float(number) for number in embedding]
            unhelpful = self._unhelpful(earlier, text, embedding)
        if is_first and may_label:
            with self._or_log("a question was not labelled"):
                self._label(earlier, text, is_reask=unhelpful is not None)
        return unhelpful

    @property
    def _conversation(self) -> Hashable | None:
        """Its key in this process's memory, if that is used."""
        if self.previous is NOT_GIVEN and "user" in self._fields:
            return tuple(map(self._fields.get, ("user", "org", "session")))
        return None

    def _earlier(self) -> dict[str, Any] | None:
        """The caller's turn, with a clean id and its `age` in seconds."""
        given: Any = self.previous
        if given is None or given is NOT_GIVEN:
            return None
        read = self._client._writer.field
        with contextlib.suppress(Exception):
            turn = dict(given)  # a database's row will do
            question, request_id = turn["question"], read("request_id", turn["request_id"])
            if question is None:
                return None  # that request asked nothing
            if request_id and isinstance(question, str):
                now, then = self._fields["time"], read("time", turn.get("time"))
                return turn | {"request_id": request_id, "age": now - then if then else 0}
        self._client._mended("previous", "is no mapping with a request_id and a question, so it")
        return None

    def _unhelpful(
        self, earlier: Mapping[str, Any] | None, text: str, embedding: Embedding | None
    ) -> str | None:
        reasks, own_id = self._client.reasks, self._fields["request_id"]
        if (conversation := self._conversation) is not None:
            return reasks.observe(conversation, own_id, text, embedding)
        # A request that is tried again finds itself at the end of the history.
        if not earlier or earlier["request_id"] == own_id or earlier["age"] > reasks.within_seconds:
            return None
        is_reask = reasks.is_reask(earlier["question"], text, earlier.get("embedding"), embedding)
        return earlier["request_id"] if is_reask else None

    def _label(self, earlier: Mapping[str, Any] | None, text: str, is_reask: bool) -> None:
        if (labeller := self._client.labeller) is None:
            return
        if self.has_own_label:
            labeller.remember(self._conversation, self._fields.get("difficulty"))
        elif not earlier or earlier["age"] > labeller.within_seconds:
            label = self.guessed_label = labeller.observe(self._conversation, text, is_reask)
            self._passes_on = None if cues.is_pleasantry(text) else label
        else:
            if "difficulty" in earlier:
                before = self._client._writer.field("difficulty", earlier["difficulty"])
            else:
                _, before = labeller.follow(None, earlier["question"], is_reask=False)
            self.guessed_label, self._passes_on = labeller.follow(before, text, is_reask)

    @contextlib.contextmanager
    def _or_log(self, problem: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Another's message may quote the question.
            self._client._tally.problem(problem, type(error).__name__)
