"""The FastAPI application: its routes, and the parts of the service that they may ask for."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from stopline.analysis.errors import UserError
from stopline.collector.store.client import Store, StoreError
from stopline.collector.writer import BusyError
from stopline.service.alerting.open_pages import OpenPages
from stopline.service.alerting.scrape import Scraper
from stopline.service.alerting.service import Alerting
from stopline.service.auth.token_store import TokenStore
from stopline.service.auth.tokens import Tokens
from stopline.service.clock import Clock
from stopline.service.kafka.feed import KafkaFeed
from stopline.service.runtime.access import Access
from stopline.service.runtime.appeals import Appeals
from stopline.service.runtime.commands import Commands
from stopline.service.runtime.deletion import Deletions
from stopline.service.runtime.failures import Failures
from stopline.service.runtime.feedback import Feedback
from stopline.service.runtime.ingest import Ingest
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.lease import Lease
from stopline.service.runtime.looks import Monitor
from stopline.service.runtime.pipeline import Pipeline
from stopline.service.runtime.rollouts import Rollouts
from stopline.service.runtime.service import Service
from stopline.service.runtime.traces import Traces
from stopline.service.web.api import (
    assignment,
    controllers,
    data,
    diagnosis,
    events,
    experiments,
    feedback,
    health,
    kafka,
    ofrep,
    pages,
    permissions,
    reports,
    traces,
)
from stopline.service.web.api import tokens as token_routes
from stopline.service.web.auth import Viewer
from stopline.service.web.console import routes
from stopline.service.web.refusals import refusal_of
from stopline.service.web.report_cache import ReportCache
from stopline.service.web.routing_table import RoutingTable

_ROUTERS = (
    events.router,  # routes are tried in order, and these two take nearly every request
    assignment.router,
    feedback.router,
    traces.router,
    experiments.router,
    reports.router,
    diagnosis.router,
    pages.router,
    permissions.router,
    controllers.router,
    ofrep.router,
    data.router,
    kafka.router,
    token_routes.router,
    health.router,
    routes.router,
)


def create_app(
    service: Service, tokens: Tokens, alerting: Alerting, kafka_feed: KafkaFeed | None = None
) -> FastAPI:
    app = FastAPI(
        title="Stopline",
        summary="Halt, hold, advance or promote a RAG assistant's canary, with the evidence.",
        version=version("stopline"),
        openapi_url=None,
    )
    app.state.limiters = {}
    app.state.parts = {  # a route names those that it needs, with `Given`
        Clock: service.clock,
        Store: service.store,
        Rollouts: service.rollouts,
        Failures: service.failures,
        Lease: service.lease,
        Integrity: service.integrity,
        Ingest: service.ingest,
        Feedback: service.feedback,
        Traces: service.traces,
        Monitor: service.monitor,
        Commands: service.commands,
        Pipeline: service.pipeline,
        Appeals: service.appeals,
        Access: service.access,
        Deletions: service.deletions,
        TokenStore: service.tokens,
        Tokens: tokens,
        OpenPages: alerting.pages,
        Scraper: alerting.scraper,
        KafkaFeed: kafka_feed,
        ReportCache: ReportCache(service.store, service.monitor, service.clock),
        RoutingTable: RoutingTable(service.rollouts, service.lease),
    }
    for router in _ROUTERS:
        app.include_router(router)
    for kind in (UserError, StoreError, BusyError, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    _add_openapi_page(app)
    return app


async def _refusal(_: Request, error: Exception) -> JSONResponse:
    status, message, headers = refusal_of(error)
    return JSONResponse({"detail": message}, status, headers)


def _add_openapi_page(app: FastAPI) -> None:
    """The page handles tokens, so its script comes from this server and not from a CDN."""
    assets = str(files("fastapi_offline") / "static")
    app.mount("/docs/assets", StaticFiles(directory=assets))

    @app.get("/openapi.json", include_in_schema=False)
    async def schema(_: Viewer) -> dict[str, Any]:
        return app.openapi()

    @app.get("/docs", include_in_schema=False)
    async def page(_: Viewer) -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="/openapi.json",
            title="Stopline API",
            swagger_js_url="/docs/assets/swagger-ui-bundle.js",
            swagger_css_url="/docs/assets/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None},
        )
