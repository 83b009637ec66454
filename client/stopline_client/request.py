"""One request of the assistant's, from `started` to its final status."""

import os
import time
from collections.abc import Hashable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, SupportsFloat, TypedDict, Unpack
from uuid import UUID

from stopline_client.assign import assign
from stopline_client.events import FAILED_STATUSES, MAPS
from stopline_client.reask import Embedding
from stopline_client.routing import Assignment
from stopline_client.used import UsedDocuments

if TYPE_CHECKING:
    from stopline_client.client import Stopline

Id = str | int | UUID
Time = datetime | float | str
Attributes = Mapping[str, str | int | bool | None]

_FIXED = ("request_id", "user", "org", "time")
_GAVE_UP = ("Timeout", "TimedOut", "DeadlineExceeded", "Cancelled", "GeneratorExit")
_STOPS = ("CancelledError", "Cancelled", "GeneratorExit", "ClientDisconnect")
_FIRST_TOKEN = "first_token"


class Details(TypedDict, total=False):
    """The fields of a request that may be given at any point in it."""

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
    ) -> None:
        self._client, self._writer = client, client._writer
        self._began = time.perf_counter()
        self._fields = {"time": time.time(), **self._writer.clean("request", identity)}
        self._stage_ms: dict[str, float] = {}
        self._escaped: tuple[BaseException, str] | None = None
        self._started = self._ended = False
        self._was_asked = self._has_own_label = False
        self._guessed_label: str | None = None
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

        Critical rules still see every document that was ever in `context` or `cited`.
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

    def first_token(self) -> None:
        """Call it with each piece of the answer. The first is timed as `latency.first_token`."""
        if _FIRST_TOKEN not in self._stage_ms:
            self._stage_ms[_FIRST_TOKEN] = _ms_since(self._began)

    def question(self, text: str, embedding: Embedding | None = None) -> str | None:
        """Labels the request's difficulty, unless you have, and looks for a re-ask.

        If this repeats the user's last question, it sends `reask` for that one and gives its id.
        """
        conversation = earlier = None
        if "user" in self._fields:
            conversation = tuple(map(self._fields.get, ("user", "org", "session")))
            earlier = self._find_reask(conversation, text, embedding)
        self._label(conversation, text, is_reask=earlier is not None)
        return earlier

    def violation(self, /, kind: str = "unknown", document: Id | None = None, **more: Any) -> bool:
        """As `Stopline.violation`, with this request's id, user, org and arms."""
        own = {key: self._fields.get(key) for key in ("request_id", "user", "org", "arms")}
        return self._client._violation({"kind": kind, "document": document, **more}, own)

    def __enter__(self) -> Self:
        self._started = True
        self._send("started")
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        fields = self._fields
        has_token = _FIRST_TOKEN in self._stage_ms or _FIRST_TOKEN in fields.get("latency_ms", ())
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
            if has_failed and self._escaped and _follows_from(error, self._escaped[0]):
                fields.setdefault("failed_stage", self._escaped[1])
        measured = {"total": _ms_since(self._began), **self._stage_ms}
        fields["latency_ms"] = self._writer.field(
            "latency_ms", measured | fields.get("latency_ms", {})
        )
        self._escaped, self._ended = None, True
        if self._guessed_label or "difficulty" in fields:
            self._client._labelled_by("labeller" if self._guessed_label else "caller")
        self._send(fields.setdefault("status", "answered"))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _find_reask(
        self, conversation: Hashable, text: str, embedding: Embedding | None
    ) -> str | None:
        try:
            earlier = self._client.reasks.observe(conversation, self.id, text, embedding)
        except Exception as error:
            # Another's message may quote the question.
            self._client._tally.problem("a question was not checked", type(error).__name__)
            return None
        if earlier is not None:
            self._client.reask(earlier, time=self._fields["time"])
        return earlier

    def _label(self, conversation: Hashable | None, text: str, is_reask: bool) -> None:
        labeller = self._client.labeller
        # A second text may be the arm's rewrite of the first.
        if labeller is None or self._was_asked or self._ended:
            return
        self._was_asked = True
        try:
            if self._has_own_label:
                labeller.remember(conversation, self._fields.get("difficulty"))
            else:
                self._guessed_label = labeller.observe(conversation, text, is_reask)
        except Exception as error:
            self._client._tally.problem("a question was not labelled", type(error).__name__)
        if self._guessed_label is not None and self._started:
            self._send("started")  # a request that hangs is a failure of its own stratum

    def _set(self, details: Mapping[str, object]) -> None:
        if "difficulty" in details:  # even None, which says that it has no label
            self._has_own_label, self._guessed_label = True, None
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
        if self._guessed_label is not None:
            version["difficulty"] = self._guessed_label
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
            request._escaped and _follows_from(error, request._escaped[0])
        ):
            request._escaped = error, self._name

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


def status_of(error: BaseException, *, has_begun: bool) -> str:
    """To stop an answer that has begun is no failure. To give up waiting for one is a `timeout`.

    It goes by class names, since few libraries derive their timeouts from `TimeoutError`.
    """
    if isinstance(error, BaseExceptionGroup):
        found = {status_of(each, has_begun=has_begun) for each in error.exceptions}
        return min(found, key=("error", "timeout", "cancelled").index)
    if type(error).__name__ in _STOPS:
        return "cancelled" if has_begun else "timeout"
    names = (kind.__name__ for cause in (error, error.__cause__) for kind in type(cause).__mro__)
    return "timeout" if any(word in name for name in names for word in _GAVE_UP) else "error"


def _follows_from(error: BaseException, origin: BaseException) -> bool:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return any(each is origin for each in (error, error.__cause__, error.__context__, *members))


def _ms_since(began: float) -> float:
    return round((time.perf_counter() - began) * 1_000, 3)
