"""What an assistant calls. Nothing raises, and nothing waits unless it is given a time to wait."""

import functools
import logging
import time as clock
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, ParamSpec, Self, SupportsFloat, TypeVar, Unpack

from stopline_client import tickets
from stopline_client.assign import assign
from stopline_client.events import EventWriter
from stopline_client.link import Link
from stopline_client.permissions import PermissionWriter
from stopline_client.process import CLOSE_SECONDS, Links
from stopline_client.pseudonyms import Pseudonyms
from stopline_client.questions.difficulty import DifficultyLabeller
from stopline_client.questions.reask import ReaskDetector
from stopline_client.questions.turns import NOT_GIVEN, Previous
from stopline_client.request import Attributes, Details, Request
from stopline_client.routing import Assignment
from stopline_client.settings import OFF, read_pseudonym_key, read_settings
from stopline_client.streams import Streams
from stopline_client.tally import Stats, Tally
from stopline_client.values import Id, Time

_READY_POLL_SECONDS = 0.01
_FALLBACK = "control"

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _or_else(
    instead: Callable[["Stopline", Mapping[str, Any]], _Result],
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Even a call with the wrong arguments must not fail the request that makes it."""

    def guard(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(method)
        def guarded(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            try:
                return method(*arguments, **keywords)
            except Exception as error:
                client: Any = arguments[0]
                client._tally.problem(f"{method.__name__}() failed", repr(error), logging.ERROR)
                names = method.__code__.co_varnames[1 : method.__code__.co_argcount]
                return instead(client, dict(zip(names, arguments[1:], strict=False)) | keywords)

        return guarded

    return guard


def _unassigned(client: "Stopline", keywords: Mapping[str, Any]) -> Assignment:
    return Assignment(keywords.get("fallback", _FALLBACK), False, None, {})


def _dropped(client: "Stopline", keywords: Mapping[str, Any]) -> bool:
    client._tally.add("dropped")
    return False


def _miscalled(kind: str) -> Callable[["Stopline", Mapping[str, Any]], bool]:
    return lambda client, keywords: client._permission(
        kind, keywords, 0, f"{kind}() was called wrongly"
    )


def _bare_violation(client: "Stopline", keywords: Mapping[str, Any]) -> bool:
    return client._violation(keywords, {})


class Stopline:
    """Make one for the life of the process. It is safe to share between threads and to fork.

    With a setting missing or wrong it logs an error and stays off: everyone gets the fallback.
    The methods that send an event return whether it was queued. Each takes `time=`: a datetime, an
    ISO 8601 string, or Unix seconds or milliseconds. Ids may be strings, integers (NumPy's too),
    UUIDs, enums or paths, but not floats, and lists may be any iterable.

    `url`, `token` and `pseudonym_key` default to STOPLINE_URL, STOPLINE_TOKEN and
    STOPLINE_PSEUDONYM_KEY. The connection is direct, with no proxy or redirect; for a private CA,
    set SSL_CERT_FILE. An event waits at most `flush_interval_seconds` for others to share its
    gzipped batch. Past `max_queue_bytes` new events are dropped. Permissions have as much again,
    which by default is about 300,000 short lists. A killed process loses what was queued.

    Any failure is retried with backoff, and Retry-After is obeyed for up to 30 s, or 2 s for a
    violation. Lines that the server refuses are not retried. Each kind of problem, and of warning
    in the server's replies, is logged at most once a minute.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        pseudonym_key: str | bytes | None = None,
        reasks: ReaskDetector | None = None,
        labeller: DifficultyLabeller | Literal[False] | None = None,
        flush_interval_seconds: float = 0.5,
        max_queue_bytes: int = 32 << 20,
    ) -> None:
        self.reasks = ReaskDetector() if reasks is None else reasks
        self.labeller = DifficultyLabeller() if labeller is None else labeller or None
        self._marks_first_tokens = False
        self._streams = Streams()
        self._unheard_sources = {"caller", "labeller"} if labeller is None else set()
        key, problem = None, None
        try:
            key = read_pseudonym_key(pseudonym_key)
            self._settings = read_settings(url, token, flush_interval_seconds, max_queue_bytes)
        except Exception as error:
            self._settings, problem = OFF, str(error)
        users = Pseudonyms(key, lambda subject, detail: self._tally.problem(subject, detail))
        self._writer = EventWriter(users.of, self._mended)
        self._permissions = PermissionWriter(users.of)
        self._links = Links(self._settings)
        if problem is not None:
            self._tally.problem("the client is off", problem, logging.ERROR)

    @_or_else(_unassigned)
    def assign(
        self,
        experiment: str,
        user: Id | None = None,
        *,
        org: Id | None = None,
        request_id: Id | None = None,
        attributes: Attributes | None = None,
        fallback: str = _FALLBACK,
    ) -> Assignment:
        """`fallback` is the arm while the experiment is unknown. Its config is empty."""
        read = self._writer.field
        ids = {
            "user": read("user", user),
            "org": org if org is None else read("org", org),
            "request_id": request_id if request_id is None else read("request_id", request_id),
            "attributes": attributes and read("attributes", attributes),
        }
        return assign(self._link(), self._writer.experiment(experiment) or "", ids, fallback)

    def request(
        self,
        /,
        *experiments: str,
        user: Id | None = None,
        org: Id | None = None,
        request_id: Id | None = None,
        time: Time | None = None,
        fallback: str = _FALLBACK,
        question: str | None = None,
        previous: Previous = NOT_GIVEN,
        **details: Unpack[Details],
    ) -> Request:
        """Assigns the arms of the named experiments once, for the whole request.

        It stamps an arm only where the unit is enrolled. Without `request_id` it has a random one,
        and without `user` it is sent as `anonymous:<request id>`.

        `question` goes to `Request.question` at once, so that `started` has its label. `previous`
        is the `Turn` before it, or None if it opens a conversation. Without `previous`, that turn
        comes from this process's memory, which other workers do not share.
        """
        identity = {"user": user, "org": org, "request_id": request_id, "time": time}
        request = Request(self, experiments, fallback, identity, details, previous)
        if question is not None:
            request.question(question)
        return request

    @_or_else(_dropped)
    def reask(self, request_id: Id, **more: Any) -> bool:
        """`request_id` is the answer that did not help."""
        return self._event("reask", {"request_id": request_id, **more})

    @_or_else(_dropped)
    def open(self, request_id: Id, document: Id, **more: Any) -> bool:
        return self._event("open", {"request_id": request_id, "document": document, **more})

    @_or_else(_dropped)
    def outcome(self, request_id: Id, name: str, **more: Any) -> bool:
        """Something happened after the answer, such as `thumbs_down`."""
        return self._event("outcome", {"request_id": request_id, "name": name, **more})

    @_or_else(_dropped)
    def ticket(
        self, request_id: Id, ticket_id: Id, *, key: Id, confirmed: bool, **more: Any
    ) -> bool:
        """`key` is the idempotency key of the action. Only its hash is sent."""
        ticket = {"ticket_id": ticket_id, "key": key, "confirmed": confirmed}
        return self._event("ticket", {"request_id": request_id, **ticket, **more})

    @_or_else(_dropped)
    def score(self, request_id: Id, name: str, value: SupportsFloat | None, **more: Any) -> bool:
        """None, and NaN, mean not scored."""
        fields = {"request_id": request_id, "name": name, "value": value, **more}
        return self._send("score", {"value": None, **self._writer.clean("score", fields)})

    @_or_else(_dropped)
    def label(
        self,
        request_id: Id,
        *,
        expected: Iterable[Id] | None = None,
        expected_status: str | None = None,
        **more: Any,
    ) -> bool:
        review = {"expected": expected, "expected_status": expected_status}
        return self._event("label", {"request_id": request_id, **review, **more})

    @_or_else(_miscalled("access"))
    def access(self, document: Id, *, allowed: bool, wait_seconds: float = 0, **more: Any) -> bool:
        """For one `user`, `group` or `org`; with none of them passed, for everyone.

        Beside a usable scope, those that are None or blank are ignored. Alone, as in `user=None`,
        they do not mean everyone, and nothing is sent. The user `*` does, and has no pseudonym.

        Here, as in `acl` and `member`, `wait_seconds` is how long to wait for room in the queue.
        """
        fields = {"document": document, "allowed": allowed, **more}
        return self._permission("access", fields, wait_seconds)

    @_or_else(_miscalled("acl"))
    def acl(
        self,
        document: Id,
        allow: Iterable[str],
        deny: Iterable[str] | None = None,
        parent: Id | None = None,
        *,
        wait_seconds: float = 0,
        **more: Any,
    ) -> bool:
        """The document's whole list, of `everyone`, `user:ID`, `group:ID` and `org:ID`.

        It replaces all earlier entries. A list holds up to 10,000, with prefixes in lower case.
        """
        fields = {"document": document, "allow": allow, "deny": deny, "parent": parent, **more}
        return self._permission("acl", fields, wait_seconds)

    @_or_else(_miscalled("member"))
    def member(
        self,
        user: Id | None = None,
        *,
        group: Id | None = None,
        groups: Iterable[Id],
        wait_seconds: float = 0,
        **more: Any,
    ) -> bool:
        """All the groups that one user, or one group, is directly in."""
        fields = {"user": user, "group": group, "groups": groups, **more}
        return self._permission("member", fields, wait_seconds)

    @_or_else(_bare_violation)
    def violation(self, /, kind: str = "unknown", **fields: Any) -> bool:
        """Reports a critical failure ahead of every queue, and stops serving candidates now.

        A candidate that is stamped on it never comes back in this process. If it cannot be
        delivered, it is logged whole, at CRITICAL.
        """
        return self._violation({"kind": kind, **fields}, {})

    def pseudonym(self, user: Id) -> str | None:
        """The id by which the server knows this user."""
        known_as: str | None = self._writer.field("user", user)
        return known_as

    @_or_else(lambda client, keywords: "")
    def feedback_ticket(self, request_id: Id) -> str:
        """Lets the page that shows this request's answer report clicks on it."""
        server, id_ = self._settings.server, self._writer.field("request_id", request_id)
        return tickets.feedback_ticket(id_, server.token) if server else ""

    def stats(self) -> Stats:
        return self._link().stats()

    def wait_until_ready(self, timeout_seconds: float = 5.0) -> bool:
        """For start-up: waits until there is a lease, so that the first requests are enrolled."""
        deadline = clock.monotonic() + timeout_seconds
        while not (ready := self.stats().leased) and self._settings.server is not None:
            if clock.monotonic() >= deadline:
                break
            clock.sleep(_READY_POLL_SECONDS)
        return ready

    def flush(self, timeout_seconds: float = 5.0) -> bool:
        """Waits until the server has answered for every event queued so far."""
        self._streams.sweep()
        return self._link().flush(timeout_seconds)

    def close(self, timeout_seconds: float = CLOSE_SECONDS) -> bool:
        """Flushes and stops. It also runs when the interpreter exits.

        uvicorn ends by a signal, so a lifespan must `await asyncio.to_thread(stopline.close)`.
        """
        return self._links.close(timeout_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _link(self) -> Link:
        return self._links.own()

    @property
    def _tally(self) -> Tally:
        return self._link().tally

    def _event(self, kind: str, fields: Mapping[str, object]) -> bool:
        return self._send(kind, self._writer.clean(kind, fields))

    def _send(self, kind: str, cleaned: Mapping[str, Any]) -> bool:
        return self._link().send(self._writer.line(kind, cleaned))

    def _permission(
        self, kind: str, fields: Mapping[str, object], wait_seconds: float, fault: str | None = None
    ) -> bool:
        link, wait_seconds = self._link(), float(wait_seconds)
        line, fault = self._permissions.write(kind, fields, fault)
        if fault is not None:
            link.tally.lose_access(fault)
        if line is None:
            return _dropped(self, fields)
        return link.send_access(line, wait_seconds) and fault is None

    def _violation(self, fields: Mapping[str, object], cleaned: Mapping[str, Any]) -> bool:
        known = {field: value for field, value in cleaned.items() if value is not None}
        event = {"kind": "unknown", **known, **self._writer.clean("violation", fields)}
        line = self._writer.line("violation", event)
        return self._link().send_violation(line, event.get("arms", {}).items())

    def _labelled_by(self, source: Literal["caller", "labeller"]) -> None:
        """Warns once if a labeller that nobody asked for adds to the caller's own strata."""
        last = self._unheard_sources == {source}
        self._unheard_sources.discard(source)
        if last:
            self._tally.problem(
                "some requests have your `difficulty`, and others the default labeller's",
                "pass labeller=False to leave those unlabelled, or a DifficultyLabeller to keep it",
            )

    def _mended(self, field: str, why: str) -> None:
        self._tally.add("mended")
        self._tally.problem(f"bad {field}", f"{field} {why} was left out")
