"""Opens the store, runs the service behind HTTP, and shuts both down in order."""

import logging
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from stopline.analysis.errors import UserError
from stopline.collector.kafka.settings import KafkaSettings
from stopline.service.alerting.channels import NotifySettings
from stopline.service.alerting.service import Alerting
from stopline.service.auth.tokens import Tokens
from stopline.service.defaults import ADMIN_TOKEN_FILE, DATA_DIRECTORY, HOST, PORT
from stopline.service.kafka.feed import KafkaFeed
from stopline.service.runtime.service import LOOK_SECONDS
from stopline.service.runtime.startup import open_service
from stopline.service.web.app import create_app
from stopline.service.web.routing_table import RoutingTable

logger = logging.getLogger("stopline")

_DRAIN_SECONDS = 20


@dataclass(frozen=True)
class Settings:
    data: Path = DATA_DIRECTORY
    host: str = HOST
    port: int = PORT
    token: str | None = field(default=None, repr=False)
    clickhouse: str | None = field(default=None, repr=False)
    retention_days: int | None = None
    look_seconds: float = LOOK_SECONDS
    otlp_document_key: str | None = None
    kafka: KafkaSettings | None = None
    notify: NotifySettings | None = None


class HttpServer(uvicorn.Server):
    """Bound when it is built, so that port 0 gives a free port and `url` tells which."""

    def __init__(self, app: FastAPI, host: str, port: int) -> None:
        config = uvicorn.Config(
            app,
            http="h11",  # httptools, which uvicorn would prefer, puts no limit on headers
            ws="none",
            log_level="warning",
            access_log=False,  # an assignment's address holds a user id
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            timeout_keep_alive=30,
        )
        super().__init__(config)
        self.app = app
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=config.backlog)
        except OSError as error:
            raise UserError(
                f"cannot listen on {host} port {port}: {error.strerror}; choose another with --port"
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def serve_until_stopped(self) -> None:
        with self._socket:
            self.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.serve_until_stopped, name="http")
        thread.start()
        try:
            yield
        finally:
            self.should_exit = True
            thread.join()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.app.state.parts[RoutingTable].closing = True
        await super().shutdown(sockets)


@contextmanager
def open_server(settings: Settings) -> Iterator[HttpServer]:
    with ExitStack() as stack:
        service = stack.enter_context(
            open_service(
                settings.data, settings.clickhouse, settings.look_seconds, settings.retention_days
            )
        )
        service.traces.document_key = settings.otlp_document_key
        tokens = Tokens(settings.token or admin_token(settings.data), service.tokens)
        alerting = stack.enter_context(closing(Alerting(service, settings.notify)))
        feed = KafkaFeed(service, settings.kafka) if settings.kafka else None
        app = create_app(service, tokens, alerting, feed)
        server = HttpServer(app, settings.host, settings.port)
        if feed:
            stack.enter_context(closing(feed)).start()
        service.run()
        alerting.run(server.url)
        logger.info("listening on %s, with data in %s", server.url, service.store.where)
        yield server


def admin_token(data: Path) -> str:
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = data / ADMIN_TOKEN_FILE
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(secrets.token_urlsafe(32) + "\n")
    logger.info("the admin token is in %s", path)
    return path.read_text().strip()
