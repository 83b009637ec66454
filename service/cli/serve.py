"""`stopline serve`."""

import logging
import os
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from stopline.collector.kafka.settings import KafkaSettings
from stopline.service.cli import common
from stopline.service.cli.kafka import with_kafka_options
from stopline.service.defaults import DATA_DIRECTORY, HOST, PORT

app = typer.Typer()


@app.command()
@with_kafka_options
def serve(
    data: Annotated[
        Path,
        typer.Option(
            envvar="STOPLINE_DATA",
            help="Holds the embedded store, and halts that wait while a store is down.",
        ),
    ] = DATA_DIRECTORY,
    clickhouse: Annotated[
        str | None,
        typer.Option(
            envvar="STOPLINE_CLICKHOUSE",
            metavar="URL",
            help="A ClickHouse server to use instead: https://user:password@host:8443/database.",
        ),
    ] = None,
    retention_days: Annotated[
        int | None,
        typer.Option(
            envvar="STOPLINE_RETENTION_DAYS",
            min=2,
            help="Delete older events, unless an experiment needs them. By default all are kept.",
        ),
    ] = None,
    host: Annotated[str, typer.Option(envvar="STOPLINE_HOST", help="Where to listen.")] = HOST,
    port: Annotated[
        int, typer.Option(envvar="STOPLINE_PORT", min=0, max=65535, help="0 takes a free one.")
    ] = PORT,
    look_seconds: Annotated[
        float,
        typer.Option(envvar="STOPLINE_LOOK_SECONDS", min=0.1, max=60, help="Time between looks."),
    ] = 2.0,
    otlp_document_key: Annotated[
        str | None,
        typer.Option(
            envvar="STOPLINE_OTLP_DOCUMENT_KEY",
            metavar="KEY",
            help="In traces, take a retrieved document's id from this key of its metadata.",
        ),
    ] = None,
    alertmanager: common.Alertmanager = None,
    webhook: common.Webhook = None,
    slack_webhook: common.SlackWebhook = None,
    public_url: common.PublicUrl = None,
    runbook_url: common.RunbookUrl = None,
    kafka: KafkaSettings | None = None,
) -> None:
    """Run the HTTP API, the critical rules and the monitor.

    STOPLINE_TOKEN is the admin token. Without it, one is made in the data directory.
    """
    from stopline.service.alerting.channels import NotifySettings
    from stopline.service.preload import STATSMODELS, preload
    from stopline.service.runtime.startup import tune_interpreter
    from stopline.service.web.server import Settings, open_server

    _log_to_stderr()
    token = os.environ.get("STOPLINE_TOKEN", "").strip() or None
    settings = Settings(
        data=data,
        host=host,
        port=port,
        token=token,
        clickhouse=clickhouse,
        kafka=kafka,
        notify=NotifySettings.from_options(
            alertmanager, webhook, slack_webhook, public_url, runbook_url
        ),
        retention_days=retention_days,
        look_seconds=look_seconds,
        otlp_document_key=otlp_document_key,
    )
    preload(STATSMODELS)
    with open_server(settings) as server:
        # uvicorn raises the signal again after draining, which must not cut the clean-up short.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, server.handle_exit)
        tune_interpreter()
        server.serve_until_stopped()


def _log_to_stderr() -> None:
    formatter = logging.Formatter("%(asctime)sZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logger = logging.getLogger("stopline")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
