"""Every command and route that no other part times, on a small store and on a large one.

`survey.txt` has the steps, which take one experiment from its plan to its archive.
"""

import html
import json
import random
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple
from unittest.mock import MagicMock

import typer
from fastapi.routing import iter_route_contexts

from benchmarks.speed import workload
from benchmarks.speed.result import Result
from stopline.service.cli.main import app as command_line
from stopline.service.web.app import create_app
from stopline_client.tickets import feedback_ticket
from tests.support.services import ServiceProcess

ELSEWHERE = {
    "POST /v1/events": "the part `batches`",
    "POST /v1/traces": "the part `traces`",
    "stopline analyze": "the part `analyze`",
    "stopline halt": "the part `commands`",
    "stopline serve": "the part `released`",
}
UNTIMED = {
    "stopline demo": "it paces itself, for a person to follow",
    "stopline demo-replay": "it stands in for the user's own harness",
    "stopline grafana push": "it waits on a Grafana, to which it sends what `grafana write` writes",
    **dict.fromkeys(("stopline kafka status", "GET /v1/kafka"), "it needs a broker"),
    **dict.fromkeys(("stopline kafka accept-loss", "POST /v1/kafka/accept-loss"), "so does this"),
}

_TOKEN = "long-enough-to-sign-tickets-for-feedback"
_PLAN = 'segments = ["topic"]' + workload.PLAN_TEXT
_VALUES = {
    "api": "/v1/experiments/speed",
    "page": "/console/experiments/speed",
    "plan": _PLAN,
    "other_plan": _PLAN.replace('"speed"', '"other"'),
    "why": '{"reason": "survey"}',
    "workload": '{"name": "assistant", "namespace": "default"}',
}
_HIDDEN = re.compile(r'<input type="hidden" name="(\w+)" value="([^"]*)"')
_EVENTS_PER_CASE, _EVENTS_PER_ALARM, _LEAKED_DOCUMENTS = 100, 200, 70


class Step(NamedTuple):
    heading: str
    text: str
    is_refused: bool

    def words(self, **values: object) -> list[str]:
        """A route's body is one word."""
        words = self.text.split(maxsplit=-1 if self.text.startswith("stopline") else 2)
        return [Template(word).safe_substitute(_VALUES, **values) for word in words]

    def __str__(self) -> str:
        words = self.words(files=".", out="out")
        return f"{self.heading}: `{' '.join(words if words[0] == 'stopline' else words[:2])}`"


def run(directory: Path, scale: float) -> Iterator[Result]:
    steps = list(read_steps())
    if missed := left_out(steps):
        raise RuntimeError(f"nothing times {', '.join(sorted(missed))}; add each to survey.txt")
    few, many = 10_000, int(2_000_000 * scale)
    small, large = (list(_seconds(steps, directory / str(n), n)) for n in (few, many))
    for step, little, much in zip(steps, small, large, strict=True):
        yield Result(
            str(step), f"{much:.2f} s with {many:,} events", f"{little:.2f} s with {few:,}"
        )


def read_steps() -> Iterator[Step]:
    heading = ""
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if line.startswith("["):
            heading = line.strip("[]")
        elif line and not line.startswith("#"):
            yield Step(heading, line.removeprefix("! "), line.startswith("!"))


def left_out(steps: Iterable[Step]) -> set[str]:
    """The commands and routes that are neither among the steps nor accounted for above."""
    app = create_app(MagicMock(), MagicMock(), MagicMock())
    patterns = {
        f"{method} {route.path_format}": f"{method} {route.path_regex.pattern.lstrip('^')}"
        for route in iter_route_contexts(app.routes)
        for method in route.methods or ["GET"]
    }
    patterns |= {name: f"{name}( |$)" for name in _commands(typer.main.get_command(command_line))}
    missed = patterns.keys() - ELSEWHERE.keys() - UNTIMED.keys()
    for words in map(Step.words, steps):
        asked = " ".join(words[: 3 if words[0] == "stopline" else 2]).partition("?")[0]
        missed.discard(next(name for name, pattern in patterns.items() if re.match(pattern, asked)))
    return missed


def _commands(command: object, name: str = "stopline") -> Iterator[str]:
    if not (inner := getattr(command, "commands", {})):
        yield name
    for word, each in inner.items():
        yield from _commands(each, f"{name} {word}")


def _seconds(steps: list[Step], directory: Path, events: int) -> Iterator[float]:
    server = ServiceProcess(directory, STOPLINE_TOKEN=_TOKEN)
    _write_files(directory, events)
    operator = _Operator(server.start())
    try:
        for number, step in enumerate(steps):
            words = step.words(
                files=directory,
                out=directory / str(number),
                ticket=feedback_ticket("req-000000000000", _TOKEN),
                shown=operator.shown,
            )
            began = time.perf_counter()
            refusal = operator.run(*words[1:]) if words[0] == "stopline" else operator.ask(*words)
            yield time.perf_counter() - began
            if bool(refusal) != step.is_refused:
                raise RuntimeError(f"{step} with {events:,} events: {refusal or 'it succeeded'}")
    finally:
        server.kill()


class _Operator:
    """Each method gives the refusal, if there was one."""

    def __init__(self, server: ServiceProcess) -> None:
        self._server, self._form = server, {"token": _TOKEN, "reason": "survey"}
        server.http.headers["Authorization"] = f"Bearer {_TOKEN}"
        self.shown = ""
        """The receipt of the first incident, when pages were last listed."""

    def run(self, *arguments: str) -> str | None:
        done = self._server.cli(*arguments)
        return None if done.returncode in (0, 3, 4) else done.stderr  # 3 and 4 are verdicts

    def ask(self, method: str, path: str, body: str | None = None) -> str | None:
        is_console, http = path.startswith("/console"), self._server.http
        form = self._form if is_console and method == "POST" else None
        reply = http.request(method, path, content=body, data=form)
        if is_console:
            self._form |= {name: html.unescape(v) for name, v in _HIDDEN.findall(reply.text)}
        if path == "/v1/pages":
            self.shown = reply.json()[0]["shown"]
        # A confirmation that does not apply leads elsewhere, and then nothing would be timed.
        is_diverted = reply.is_redirect and method == "GET" and path not in ("/", "/console")
        return f"{reply.status_code} {reply.text[:500]}" if reply.is_error or is_diverted else None


def _write_files(directory: Path, events: int) -> None:
    def write(name: str, lines: Iterable[dict[str, object]]) -> None:
        (directory / f"{name}.jsonl").write_text("".join(json.dumps(one) + "\n" for one in lines))

    now, draw = time.time(), random.Random(0).random
    (directory / "plan.toml").write_text(_PLAN)
    with (directory / "events.jsonl").open("wb") as file:
        file.write(workload.access_events(now - 86_400))
        for body in workload.batches(events, now - 3_600, 3_000):
            file.write(re.sub(rb'"difficulty":("\w+")', rb'\g<0>,"attributes":{"topic":\1}', body))
    alarm = {"type": "violation", "time": now, "kind": "permission", "document": "kb/00001"}
    for lot in range(3):
        requests = (f"req-{n:012}" for n in range(100 + 2 * lot, events, _EVENTS_PER_ALARM))
        stamp = {"arms": {"speed": "candidate"}}
        write(f"alarms-{lot}", (alarm | stamp | {"request_id": each} for each in requests))
    denial = {"type": "access", "time": now - 86_000, "allowed": False}
    scopes = [{}, {"org": "contractors"}] * _LEAKED_DOCUMENTS  # no request says what its `org` is
    write(
        "leak", (denial | s | {"document": f"kb/{1_000 + 9 * n:05}"} for n, s in enumerate(scopes))
    )
    cases = range(events // _EVENTS_PER_CASE)
    write("cases", ({"id": f"case-{n}", "expected": [f"kb/{n}"]} for n in cases))
    for run in range(2):
        found = ([f"kb/{n + rank + (draw() < 0.1)}" for rank in range(5)] for n in cases)
        answer = {"type": "request", "status": "answered"}
        lines = (answer | {"request_id": f"case-{n}", "retrieved": f} for n, f in enumerate(found))
        write(f"run-{run}", lines)
        rows = "".join(f"question {n},{draw():.3f},{draw():.3f}\n" for n in cases)
        header = "user_input,faithfulness,answer_relevancy\n"
        (directory / f"scores-{run}.csv").write_text(header + rows)
