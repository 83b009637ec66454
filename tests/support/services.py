"""The real service at three distances: called directly, over HTTP, and as its own process."""

import os
import re
import ssl
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from stopline.service import clock as clocks
from tests.support.events import T0, lines
from tests.support.ports import reserve_port

TOKEN = "test-admin-token"
STOPLINE = str(Path(sys.executable).with_name("stopline"))
PATIENCE_SECONDS = 120

_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # plain HTTP need not load them


class Clock(clocks.Clock):
    """Time passes as `now` is moved. `jump` moves the system's clock alone."""

    def __init__(self, now=T0):
        self.now, self.jump = now, 0
        super().__init__(lambda: self.now + self.jump, lambda: self.now)


def standing_failures(service):
    findings = service.failures.standing.findings.values()
    return list(dict.fromkeys(claim.failure for each in findings for claim in each.claims))


def eventually(condition, seconds=PATIENCE_SECONDS):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def http_client(url, token=TOKEN, **options):
    """With None for the token, it sends none."""
    headers = {} if token is None else {"Authorization": f"Bearer {token}"}
    options |= {"timeout": PATIENCE_SECONDS, "trust_env": False, "verify": _NO_AUTHORITIES}
    return httpx.Client(base_url=url, headers=headers, **options)


def environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("STOPLINE_")}
    return inherited | {name: str(value) for name, value in variables.items()}


def run_stopline(*arguments, cwd=None, **variables):
    """Runs the installed command. Keywords are environment variables."""
    done = subprocess.run(
        [STOPLINE, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


class ServiceProcess:
    """`stopline serve` on a free loopback port. After `kill`, `start` takes the same one."""

    def __init__(self, directory, *arguments, **variables):
        self.directory, self._arguments = Path(directory), arguments
        self._variables = {"STOPLINE_TOKEN": TOKEN} | variables
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log_path = self.directory / "serve.log"
        self.process = self.http = self.url = None
        self._port = reserve_port()

    def start(self):
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [STOPLINE, "serve", "--port", str(self._port), *map(str, self._arguments)],
                cwd=self.directory,
                env=environment(**self._variables),
                stdout=log,
                stderr=log,
            )
        self.url = eventually(self._announced_url)
        self.http = http_client(self.url)
        assert self.http.get("/healthz").status_code == 200
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        if self.http:
            self.http.close()

    def cli(self, *arguments):
        variables = {"STOPLINE_URL": self.url} | self._variables
        return run_stopline(*arguments, cwd=self.directory, **variables)

    def _announced_url(self):
        assert self.process.poll() is None, self.log_path.read_text()
        found = re.search(r"listening on (http://[\d.:]+)", self.log_path.read_text())
        return found and found[1]


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def service(store, clock):
    """On a clock that the test moves, with no loop running: it looks and sweeps when asked."""
    from stopline.service.runtime.service import Service

    with closing(Service(store, clock)) as made:
        yield made


@pytest.fixture
def live(store):
    """With the real clock and its loops, behind HTTP: `.url`, `.token`, `.http`, `.service`."""
    from stopline.service.alerting.service import Alerting
    from stopline.service.auth.tokens import Tokens
    from stopline.service.runtime.service import Service
    from stopline.service.web.app import create_app
    from stopline.service.web.server import HttpServer

    with closing(Service(store, look_seconds=0.5)) as made, closing(Alerting(made)) as alerting:
        app = create_app(made, Tokens(TOKEN, made.tokens), alerting)
        server = HttpServer(app, "127.0.0.1", 0)
        made.run()
        alerting.run(server.url, traffic_seconds=2)
        with server.in_background(), http_client(server.url) as http:
            yield SimpleNamespace(
                url=server.url,
                token=TOKEN,
                http=http,
                service=made,
                app=server.app,
                alerting=alerting,
            )


@pytest.fixture
def serve(tmp_path):
    """Starts `stopline serve` processes, and kills those that the test leaves."""
    started = []

    def start(*arguments, name="server", **variables):
        started.append(ServiceProcess(tmp_path / name, *arguments, **variables))
        return started[-1].start()

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def judge(new_store):
    """The verdict of `stopline analyze` on a plan and a list of events, without the process."""
    from stopline.service.offline import analyze
    from tests.support.stores import discard

    def run(plan, events):
        store = new_store()
        try:
            analyze.load(store, plan, "events.jsonl", lines(events))
            return analyze.judge(store, plan).verdict
        finally:
            discard(store)

    return run
