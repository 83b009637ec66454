"""A large simulated company: what its lists cost to hold, and what a change to them rechecks."""

import json
import random
import re
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from benchmarks.speed import harness
from benchmarks.speed.parts.crowded import scrape, watched
from benchmarks.speed.result import Result
from stopline.service.remote.api import Remote
from tests.support.events import acl, body, member, plan_text, request
from tests.support.services import TOKEN, ServiceProcess, eventually

Event = dict[str, Any]

_DOCUMENTS, _USERS, _REQUESTS = 1_000_000, 100_000, 100_000
_USERS_IN_A_TEAM, _TEAMS_IN_A_DEPARTMENT = 20, 10
_LINES_IN_A_POST, _REQUESTS_IN_A_BURST = 5_000, 10_000
_MOST_GB = 1
_PLAN = plan_text(permissions="access", assignment="external")


class _Company:
    """Users are in teams, in departments, in `staff`. Each team has a folder of documents."""

    def __init__(self, scale: float) -> None:
        self.documents, self.users = round(_DOCUMENTS * scale), round(_USERS * scale)
        self.teams = self.users // _USERS_IN_A_TEAM

    def export(self, when: float) -> Iterator[Event]:
        for team in range(self.teams):
            department = f"department-{team // _TEAMS_IN_A_DEPARTMENT}"
            if not team % _TEAMS_IN_A_DEPARTMENT:
                yield member("staff", group=department, time=when)
            yield member(department, group=f"team-{team}", time=when)
            yield acl(f"folder-{team}", f"group:{department}", time=when)
        for user in range(self.users):
            yield member(f"team-{user % self.teams}", user=self._user(user), time=when)
        chance = random.Random(0)
        for number in range(self.documents):
            team, guests = number % self.teams, chance.sample(range(self.users), 2)
            readers = f"group:team-{team}", *(f"user:{self._user(each)}" for each in guests)
            yield acl(self._document(number), *readers, parent=f"folder-{team}", time=when)

    def requests(self, number: int, when: float) -> Iterator[Event]:
        """Each has five documents of its user's team, and the teams take turns."""
        chance = random.Random(1)
        for each in range(number):
            own = range(each % self.teams, self.documents, self.teams)
            context = [f"{self._document(document)}#1" for document in chance.sample(own, 5)]
            user, arm = each % self.users, ("control", "candidate")[each % self.users % 2]
            yield request(f"r{each}", self._user(user), arm, when, context=context)

    def _user(self, number: int) -> str:
        return f"person{number}@example.com"

    def _document(self, number: int) -> str:
        return f"1Bx{number * 2_654_435_761:029X}"  # as long as a drive's ids, in mixed case


def run(directory: Path, scale: float) -> Iterator[Result]:
    company, leases, day_ago = _Company(scale), list[float](), time.time() - 86_400
    requests, server = round(_REQUESTS * scale), ServiceProcess(directory).start()
    try:
        remote = Remote(server.url, TOKEN)
        remote.request("POST", "/v1/experiments", _PLAN.encode())
        _catch_up(remote)
        empty = _memory(server)[0]
        with watched(remote, leases):
            seconds, _ = _send(remote, company.export(day_ago))
            what = f"{company.documents:,} lists and {company.users:,} users in nested groups"
            yield _memory_row(f"{what}, loaded in {seconds:.0f} s", server, empty)
            # A burst at a time: a longer one than the rules can check in a lease rightly ends it.
            bursts = _in_lists(company.requests(requests, time.time()), _REQUESTS_IN_A_BURST)
            seconds = sum(_send(remote, burst)[0] for burst in bursts)
            _check_passed(remote, requests)
            yield Result(
                f"Requests with five listed documents each, in bursts of {_REQUESTS_IN_A_BURST:,}, "
                "stored, checked and looked at",
                f"{requests / seconds:,.0f} events/s",
            )
            yield from _changes(remote, company, requests, day_ago)
            yield _memory_row("The same server after all that", server, empty)
        yield Result(
            "The shortest lease meanwhile",
            *(f"{min(leases):.0f} s", "", "", "never 0", min(leases) > 0),
        )
        server.kill()
        began = time.monotonic()
        server.start()
        eventually(lambda: remote.get("/v1/config")["lease_seconds"])
        yield _memory_row(f"A restart, {time.monotonic() - began:.0f} s to a lease", server, empty)
        _check_passed(remote, requests)
    finally:
        server.kill()


def _changes(remote: Remote, company: _Company, requests: int, since: float) -> Iterator[Result]:
    """The first two are backdated, since a change from now on can affect no stored request."""
    of_a_team = requests // company.teams
    group = [member("department-0", "on-call", group="team-0", time=since + 1)]
    folder = [acl("folder-1", "group:staff", time=since + 1)]
    for what, events, most in (
        ("A change to one group", group, of_a_team),
        ("A change to one folder", folder, of_a_team),
        ("A full resync with nothing changed", _resync(company, [*group, *folder], since + 2), 0),
    ):
        seconds, rechecked = _send(remote, events)
        yield Result(
            f"{what}: requests rechecked, of {requests:,}",
            *(f"{rechecked:,}, in {seconds:.1f} s", "", ""),
            *(f"the {most:,} that it can affect" if most else "none", rechecked == most),
        )


def _resync(company: _Company, changes: list[Event], when: float) -> Iterator[Event]:
    def subject(event: Event) -> object:
        return event.get("document") or event.get("group") or event["user"]

    changed = set(map(subject, changes))
    unchanged = (event for event in company.export(when) if subject(event) not in changed)
    return chain(unchanged, (event | {"time": when} for event in changes))


def _send(remote: Remote, events: Iterable[Event]) -> tuple[float, int]:
    """The seconds until they have had their whole effect, and how many requests were rechecked."""
    posts = list(map(body, _in_lists(iter(events), _LINES_IN_A_POST)))
    before, began = _rechecked(remote), time.monotonic()
    for post in posts:
        harness.post(remote, post)
    _catch_up(remote)
    return time.monotonic() - began, _rechecked(remote) - before


def _in_lists(events: Iterator[Event], length: int) -> Iterator[list[Event]]:
    return iter(lambda: list(islice(events, length)), [])


def _catch_up(remote: Remote) -> Any:
    def verdict() -> Any:
        found = remote.get("/v1/experiments/exp/verdict?fresh=true")
        return "rechecking" not in json.dumps(found["checks"]) and found

    return eventually(verdict)


def _check_passed(remote: Remote, requests: int) -> None:
    """The figures mean nothing unless every request had an answer."""
    rows = [row for row in _catch_up(remote)["critical"] if row["rule"] == "critical.permission"]
    if sum(row["checked"] for row in rows if row["status"] == "passed") != requests:
        raise RuntimeError(f"not all {requests:,} requests passed: {rows}")


def _rechecked(remote: Remote) -> int:
    (line,) = (line for line in scrape(remote) if line.startswith("stopline_rechecked_requests "))
    return round(float(line.split()[1]))


def _memory(server: ServiceProcess) -> tuple[float, float]:
    """Resident now, and at the most, in GB."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    sizes = {name: int(kb) * 1024 / 1e9 for name, kb in re.findall(r"Vm(\w+):\s*(\d+)", status)}
    return sizes["RSS"], sizes["HWM"]


def _memory_row(what: str, server: ServiceProcess, empty: float) -> Result:
    now, peak = (size - empty for size in _memory(server))
    return Result(
        f"{what}: memory beyond the empty server",
        *(f"{now:.2f} GB (peak {peak:.2f})", f"{empty:.2f} GB, the empty server", ""),
        *(f"under {_MOST_GB} GB", peak < _MOST_GB),
    )
