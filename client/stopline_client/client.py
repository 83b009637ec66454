"""What an assistant calls. Nothing raises, and nothing waits unless it is given a time to wait."""

import atexit
import copy
import functools
import logging
import os
import time as clock
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, ParamSpec, Self, SupportsFloat, TypeVar, Unpack

from stopline_client import tickets, values
from stopline_client.difficulty import DifficultyLabeller
from stopline_client.events import EventWriter
from stopline_client.link import Link, Settings
from stopline_client.permissions import PermissionWriter
from stopline_client.pseudonyms import Pseudonyms
from stopline_client.reask import ReaskDetector
from stopline_client.request import Attributes, Details, Id, Request, Time
from stopline_client.routing import Assignment, Audience, attributes_of
from stopline_client.tally import Stats, Tally
from stopline_client.transport import Server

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
    The methods that send an event return whether it was queued.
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
        self._unheard_sources = {"caller", "labeller"} if labeller is None else set()
        key, problem = None, None
        try:
            key = _key(pseudonym_key)
            self._settings = Settings(
                Server.at(
                    os.environ.get("STOPLINE_URL", "") if url is None else str(url),
                    os.environ.get("STOPLINE_TOKEN", "") if token is None else token,
                ),
                _amount("flush_interval_seconds", flush_interval_seconds),
                _amount("max_queue_bytes", max_queue_bytes),
            )
        except Exception as error:
            self._settings, problem = Settings(None, 0, 0), str(error)
        users = Pseudonyms(key, lambda subject, detail: self._tally.problem(subject, detail))
        self._writer = EventWriter(users.of, self._mended)
        self._permissions = PermissionWriter(users.of)
        self._latest = Link(self._settings)
        self._links = {os.getpid(): self._latest}
        self._latest.start()
        if problem is not None:
            self._tally.problem("the client is off", problem, logging.ERROR)
        _follow_process(self)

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
        return self._assign(self._writer.experiment(experiment) or "", ids, fallback)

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
        **details: Unpack[Details],
    ) -> Request:
        """Assigns the arms of the named experiments once, for the whole request.

        `question` goes to `Request.question` at once, so that `started` has its label.
        """
        identity = {"user": user, "org": org, "request_id": request_id, "time": time}
        request = Request(self, experiments, fallback, identity, details)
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
        """The document's whole list, of `everyone`, `user:ID`, `group:ID` and `org:ID`."""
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
        """Reports a critical failure ahead of every queue, and stops serving candidates now."""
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
        return self._link().flush(timeout_seconds)

    def close(self, timeout_seconds: float = 5.0) -> bool:
        """Flushes and stops. It also runs when the interpreter exits."""
        _clients.discard(self)
        return self._link().close(timeout_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _link(self) -> Link:
        # By process id, since servers that fork in C, such as uWSGI, run none of Python's hooks.
        link = self._links.get(pid := os.getpid())
        if link is None:
            fresh = Link(self._settings, parent=self._latest)
            if (link := self._links.setdefault(pid, fresh)) is fresh:
                self._latest = link
                for ancestor in self._links.keys() - {pid}:
                    del self._links[ancestor]  # a later descendant may be given its id
                link.start()
        return link

    @property
    def _tally(self) -> Tally:
        return self._link().tally

    def _assign(self, experiment: str, ids: Mapping[str, Any], fallback: str) -> Assignment:
        link = self._link()
        table = link.feed.table
        route = table.routes.get(experiment)
        if route is None:
            if table.lease_seconds:
                link.tally.problem(f"no experiment is named {experiment!r}", "it gets the fallback")
            return Assignment(fallback, False, None, {})
        try:
            unit = ids.get(route.unit_field)
            leased = link.is_watched(table) and not link.is_stopped(route)
            attributes = _attributes(route.audience, ids, link.tally) if route.audience else ids
            arm, enrolled, bucket, config = route.assign(unit, attributes, leased=leased)
            if unit is None and (route.audience or route).enrolled:
                link.tally.problem(f"{experiment!r} needs the {route.unit}", "it gets the baseline")
            return Assignment(arm, enrolled, bucket, _own_copy(config))
        except Exception as error:
            link.tally.problem(f"the config of {experiment!r} cannot be used", repr(error))
            return Assignment(fallback, False, None, {})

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


def _attributes(audience: Audience, ids: Mapping[str, Any], tally: Tally) -> Mapping[str, object]:
    given = ids.get("attributes") or {}
    found = attributes_of(ids.get("user"), ids.get("org"), given)
    if not given and audience.attributes.keys() - found.keys():
        tally.problem("an audience needs `attributes`", "without them a user gets the baseline")
    return found


def _own_copy(config: Mapping[str, Any]) -> dict[str, Any]:
    """A caller that changes its config must not change everyone's."""
    return {
        key: copy.deepcopy(value) if isinstance(value, dict | list) else value
        for key, value in config.items()
    }


def _key(given: str | bytes | None) -> bytes | None:
    key = os.environ.get("STOPLINE_PSEUDONYM_KEY") if given is None else given
    if key is None:
        return None
    # An empty secret is a secret that failed to load. Going on would send the real ids.
    if not (isinstance(key, str | bytes) and key.strip()):
        raise ValueError("the pseudonym key is empty; set STOPLINE_PSEUDONYM_KEY or unset it")
    return key.strip().encode() if isinstance(key, str) else key


def _amount(setting: str, value: object) -> float:
    try:
        return values.amount(value)
    except (TypeError, ValueError):
        raise ValueError(f"{setting} is {value!r}; use a number from 0 up") from None


_clients: set[Stopline] = set()
_hooked = False


def _follow_process(client: Stopline) -> None:
    global _hooked
    _clients.add(client)
    if not _hooked:
        _hooked = True
        atexit.register(_close_all)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_relink_all)


def _close_all() -> None:
    for client in list(_clients):
        client.close()


def _relink_all() -> None:
    """Now rather than at first use, so that an idle worker still holds a lease."""
    for client in list(_clients):
        client._link()
