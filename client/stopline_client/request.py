"""One request of the assistant's, from `started` to its final status."""

import os
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, SupportsFloat, TypedDict, Unpack

from stopline_client.assign import assign
from stopline_client.endings import follows_from, status_of
from stopline_client.events import FAILED_STATUSES, MAPS
from stopline_client.questions.reask import Embedding
from stopline_client.questions.turns import NOT_GIVEN, Asked, Previous, Turn
from stopline_client.routing import Assignment
from stopline_client.streams import Piece, Relay, is_token
from stopline_client.used import UsedDocuments
from stopline_client.values import Id

if TYPE_CHECKING:
    from stopline_client.client import Stopline

Attributes = Mapping[str, str | int | bool | None]

_FIXED = ("request_id", "user", "org", "time")
_FIRST_TOKEN = "first_token"


class Details(TypedDict, total=False):
    """The fields of a request that may be given at any point in it.

    Set `latency_ms` only for stages that you timed yourself, and `arms` only where something else
    routes the request, such as a rollout controller. An unknown `status` is sent as `error`, and a
    failure that you set stands however the request ends. `difficulty=None` leaves it unlabelled.
    """

    status: str
    arms: Mapping[str, str]
    groups: Iterable[Id] | None
    session: Id | None
    difficulty: str | None
    latency_ms: Mapping[str, SupportsFloat]
    cost: SupportsFloat | None
    retrieved: Iterable[Id] | None
    context: Iterable[Id] | None
    cited: Iterable[Id] | None
    expected: Iterable[Id] | None
    expected_status: str | None
    failed_stage: str | None
    versions: Mapping[str, str | float]
    trace_id: Id | None
    attributes: Attributes
    tokens: Mapping[str, SupportsFloat]
    outcomes: Mapping[str, SupportsFloat | None]


class Request:
    """Made by `Stopline.request`. Use it in `with` or `async with`."""

    def __init__(
        self,
        client: "Stopline",
        experiments: Iterable[object],
        fallback: str,
        identity: Mapping[str, object],
        details: Mapping[str, object],
        previous: Previous,
    ) -> None:
        self._client, self._writer = client, client._writer
        self._began = time.perf_counter()
        self._fields = {"time": time.time(), **self._writer.clean("request", identity)}
        self._stage_ms: dict[str, float] = {}
        self._escaped: tuple[BaseException, str] | None = None
        self._started = self._ended = False
        self._holders: set[Request | Relay] = set()
        """Its block, and streams that may outlive it. The last of them to finish ends it."""
        self._asked = Asked(client, self._fields, previous)
        self._used = UsedDocuments(self._writer)

        self.id: str = self._fields.setdefault("request_id", os.urandom(16).hex())
        details = dict(details)
        self._set({"attributes": details.pop("attributes", None)})  # an audience needs them now
        names = [self._writer.experiment(experiment) for experiment in experiments]
        self.assignments: dict[str, Assignment] = {
            name: assign(client._link(), name, self._fields, fallback) for name in names if name
        }
        self.arm: str = next((each.arm for each in self.assignments.values()), fallback)
        """The arm in the first experiment named."""
        self.config: dict[str, Any] = {
            key: value for each in self.assignments.values() for key, value in each.config.items()
        }
        """The configs of all its arms. Live experiments never share a key."""
        if stamps := {name: each.arm for name, each in self.assignments.items() if each.enrolled}:
            self._fields["arms"] = stamps
        self._set(details)

    def set(self, /, **details: Unpack[Details]) -> None:
        """Adds fields. A list replaces the earlier one, and a mapping adds to it.

        Metrics use the last `context` and `cited`. Critical rules see every document that was ever
        in them, through further `started` events. A list is copied, so set it again if it grows.
        """
        self._set(details)
        if self._ended:
            self._client._tally.problem(
                "request.set() came after the request had ended",
                "critical rules see it, but metrics may not; keep the whole answer inside `with`",
            )
            self._send(self._fields["status"])

    def stage(self, name: str) -> "Stage":
        """Times a block as `latency.<name>`. Blocks with one name add up."""
        return Stage(self, self._writer.field("failed_stage", name) or "unnamed")

    def stream(
        self, pieces: Iterable[Piece], text: Callable[[Piece], object] | None = None
    ) -> Generator[Piece, None, None]:
        """The same pieces, with the first that is not empty timed as `latency.first_token`.

        `text` gives a piece's text, where pieces are objects. A stream that is still unread when
        the block ends, as when it is returned to a web framework, keeps the request open until it
        ends, fails or is dropped. Closing it closes `pieces`, but for an unread `astream`.

        If its reader takes no piece for a minute, the client's next stream or flush ends the
        request as stopped.
        """
        return Relay(self, text).of(pieces)

    def astream(
        self, pieces: AsyncIterable[Piece], text: Callable[[Piece], object] | None = None
    ) -> AsyncGenerator[Piece, None]:
        """As `stream`, for `async for`."""
        return Relay(self, text).of_async(pieces)

    def first_token(self, token: object = True, *_: object, **__: object) -> None:
        """Times `latency.first_token`, once. As a callback for each token, it skips empty ones.

        Until some request has marked a token, a generator that is closed at a `yield` counts as
        `cancelled`. So mark it, or use `stream`, if you also yield progress messages.
        """
        if self._has_token or not is_token(token):
            return
        self._stage_ms.setdefault(_FIRST_TOKEN, _ms_since(self._began))
        if self._ended:
            self._client._tally.problem(
                "the first token came after the request had ended",
                "keep the whole answer inside `with`, or pass it through request.stream() there",
            )

    def question(
        self, text: str, embedding: Embedding | None = None, *, previous: Previous = NOT_GIVEN
    ) -> str | None:
        """Labels the request's difficulty, unless you have, and looks for a re-ask.

        If this repeats the previous question, it sends `reask` for that one and gives its id.
        Prefer `Stopline.request(question=)` to a call in the block, which sends `started` again.
        """
        asked, label = self._asked, self._asked.guessed_label
        if previous is not NOT_GIVEN:
            asked.previous = previous
        unhelpful = asked.hear(text, embedding, may_label=not self._ended)
        if unhelpful is not None:
            self._client.reask(unhelpful, time=self._fields["time"])
        if asked.guessed_label != label and self._started:
            self._send("started")  # a request that hangs is a failure of its own stratum
        return unhelpful

    @property
    def turn(self) -> Turn:
        """Plain JSON values to keep in your chat history, for the next request's `previous`."""
        return self._asked.turn

    def violation(self, /, kind: str = "unknown", document: Id | None = None, **more: Any) -> bool:
        """As `Stopline.violation`, with this request's id, user, org and arms."""
        own = {key: self._fields.get(key) for key in ("request_id", "user", "org", "arms")}
        return self._client._violation({"kind": kind, "document": document, **more}, own)

    def __enter__(self) -> Self:
        self._hold(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._release(self, error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    @property
    def _is_in_block(self) -> bool:
        return self in self._holders

    @property
    def _has_token(self) -> bool:
        return _FIRST_TOKEN in self._stage_ms

    def _hold(self, holder: "Request | Relay") -> None:
        self._client._marks_first_tokens |= holder is not self
        if holder is self or not self._started:
            self._started = True
            self._send("started")
        elif self._ended:
            return
        self._holders.add(holder)

    def _release(
        self, holder: "Request | Relay", error: BaseException | None, at: float | None = None
    ) -> None:
        if holder in self._holders:
            self._holders.discard(holder)
            # An error inside the block is the block's to handle.
            if not self._holders or (error is not None and not self._is_in_block):
                self._holders.clear()
                self._end(error, at)
            elif holder is self:  # its documents are checked even if the stream never ends
                self._send("started")

    def _end(self, error: BaseException | None, at: float | None) -> None:
        fields = self._fields
        has_token = self._has_token or _FIRST_TOKEN in fields.get("latency_ms", ())
        self._client._marks_first_tokens |= has_token
        if error is not None:
            # A generator is closed at a `yield`, which is all that shows a start if none is marked.
            has_yielded = isinstance(error, GeneratorExit) and not self._client._marks_first_tokens
            if fields.get("status") not in FAILED_STATUSES:
                status = status_of(error, has_begun=has_token or has_yielded)
                # A refusal that is stopped halfway must not pass for an answer.
                if status != "cancelled" or fields.get("status") in (None, "answered"):
                    fields["status"] = status
            has_failed = fields["status"] in FAILED_STATUSES
            if has_failed and self._escaped and follows_from(error, self._escaped[0]):
                fields.setdefault("failed_stage", self._escaped[1])
        measured = {"total": _ms_since(self._began, at), **self._stage_ms}
        fields["latency_ms"] = self._writer.field(
            "latency_ms", measured | fields.get("latency_ms", {})
        )
        self._escaped, self._ended = None, True
        if self._asked.guessed_label or "difficulty" in fields:
            self._client._labelled_by("labeller" if self._asked.guessed_label else "caller")
        self._send(fields.setdefault("status", "answered"))

    def _set(self, details: Mapping[str, object]) -> None:
        if "difficulty" in details:  # even None, which says that it has no label
            self._asked.has_own_label, self._asked.guessed_label = True, None
        for field in details.keys() & _FIXED:
            self._client._mended(field, "is fixed when the request begins, so the new value")
        free = {field: value for field, value in details.items() if field not in _FIXED}
        cleaned = self._writer.clean("request", free)
        if free.get("status") is not None and "status" not in cleaned:
            cleaned["status"] = "error"  # a misspelt status must not pass for an answer
        for field in cleaned.keys() & MAPS.keys() & self._fields.keys():
            cleaned[field] = self._writer.field(field, self._fields[field] | cleaned[field])
        self._used.note(cleaned)
        self._fields.update(cleaned)

    def _send(self, status: str) -> None:
        # The server needs a user. One who is not known is someone whom no access entry names.
        anonymous = f"anonymous:{self.id}"[:200]
        version = {"user": anonymous, **self._fields, "status": status}
        if self._asked.guessed_label is not None:
            version["difficulty"] = self._asked.guessed_label
        self._used.send(version, self._client._link().send)


class Stage:
    def __init__(self, request: Request, name: str) -> None:
        self._request, self._name, self._began = request, name, time.perf_counter()

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        request, spent = self._request, _ms_since(self._began)
        request._stage_ms[self._name] = request._stage_ms.get(self._name, 0.0) + spent
        # The innermost stage is to blame, not those that the error passes on its way out.
        if error is not None and not (
            request._escaped and follows_from(error, request._escaped[0])
        ):
            request._escaped = error, self._name

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


def _ms_since(began: float, until: float | None = None) -> float:
    return round(((until or time.perf_counter()) - began) * 1_000, 3)
