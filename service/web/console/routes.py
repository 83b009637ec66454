"""The console: pages for people, with a cookie in place of the API's bearer token."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.datastructures import QueryParams

from stopline.analysis.permissions.explanation import Explanation
from stopline.collector.requests.lookup import (
    MOST_EVENTS,
    count_request_events,
    read_request_events,
)
from stopline.collector.store.client import Store
from stopline.dashboards.alerts.pages import Page
from stopline.dashboards.console import views
from stopline.dashboards.console.banners import banners
from stopline.dashboards.console.experiment_list import experiment_groups, worst_first
from stopline.dashboards.console.permission_views import Dismissible
from stopline.dashboards.console.request_view import Events, access_sections, request_sections
from stopline.dashboards.console.views import HOME, REQUESTS, SIGN_IN, experiment_url
from stopline.dashboards.document.formats import Format
from stopline.dashboards.document.language import Language
from stopline.dashboards.document.model import Point
from stopline.dashboards.document.text import Name, Words
from stopline.dashboards.report.data import ReportData
from stopline.dashboards.spreadsheets import review_csv
from stopline.service.alerting.open_pages import OpenPages
from stopline.service.auth.tokens import Tokens
from stopline.service.clock import Clock
from stopline.service.runtime.access import Access
from stopline.service.runtime.failures import Failures
from stopline.service.runtime.integrity import Integrity
from stopline.service.runtime.lease import Lease
from stopline.service.runtime.rollouts import Rollouts
from stopline.service.web import lanes
from stopline.service.web.api.diagnosis import Drawn, failures_file, suspects_file
from stopline.service.web.api.reports import report_file
from stopline.service.web.console import actions, incidents, permissions
from stopline.service.web.console.chart_cache import ChartCache
from stopline.service.web.console.request import (
    SESSION_COOKIE,
    Anyone,
    ConsoleRoute,
    SignedIn,
    Skip,
    Visit,
    action_of,
    csv_file,
    go_to,
    saved_as,
    within_console,
)
from stopline.service.web.console.sessions import open_session
from stopline.service.web.dependencies import Given, part

logger = logging.getLogger("stopline")

_REFRESH_SECONDS = 60
_RETRY_SECONDS = {"preparing": 3, "unavailable": 15}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.figures = ChartCache()
    yield
    await app.state.figures.finish()


router = APIRouter(route_class=ConsoleRoute, include_in_schema=False, lifespan=_lifespan)
router.include_router(permissions.router)
router.include_router(incidents.router)


@router.get("/")
@router.get("/console")
async def root() -> Response:
    return go_to(HOME)


@router.get(SIGN_IN)
async def sign_in_page(visit: Anyone, next: str = HOME) -> Response:
    return _sign_in_page(visit, next)


@router.post(SIGN_IN)
async def sign_in(visit: Anyone, tokens: Given[Tokens], clock: Given[Clock]) -> Response:
    form = await visit.form(signed_in=False)
    cookie = open_session(tokens, form.get("token", "").strip(), clock())
    if cookie is None:
        return _sign_in_page(visit, form.get("next", ""), 401, visit.say("console.error.bad_token"))
    response = go_to(within_console(form.get("next", "")))
    visit.set_cookie(response, SESSION_COOKIE, cookie)
    return response


@router.post("/console/sign-out")
async def sign_out(visit: SignedIn) -> Response:
    await visit.form()
    response = go_to(SIGN_IN)
    visit.set_cookie(response, SESSION_COOKIE, "")
    return response


@router.get(HOME)
async def experiments(request: Request, visit: SignedIn, rollouts: Given[Rollouts]) -> Response:
    def page() -> Response:
        reports = [visit.present(experiment) for experiment in rollouts.all]
        pages = _pages(request)
        reports = worst_first(reports, pages)
        return visit.page(
            "experiments",
            refresh=_REFRESH_SECONDS,
            groups=experiment_groups(reports, pages, visit.say),
            banners=banners(pages, visit.say, reports=reports),
            own_trouble=_own_trouble(request, visit.say),
        )

    return await lanes.READS.run(request, page)


@router.get("/console/experiments/{id}")
async def experiment(
    id: str, request: Request, visit: SignedIn, rollouts: Given[Rollouts]
) -> Response:
    rollouts[id]  # an unknown id starts no work
    drawn, failed = await request.app.state.figures.latest(request, id, visit.say.code)

    def page() -> Response:
        pages = _pages(request)
        is_served = part(request, OpenPages).is_still_served(id)
        data = replace(visit.present(id), still_served=is_served)
        document, trouble = views.live_document(data, drawn, failed, visit.say)
        return visit.page(
            "experiment",
            refresh=_RETRY_SECONDS[trouble] if trouble else _REFRESH_SECONDS,
            document=document,
            url=experiment_url(id),
            buttons={**(_appeals(data) if visit.may("administer") else {}), **views.buttons(data)},
            exposures_url=data.verdict.exposures and views.exposures_url(id),
            banners=banners(pages, visit.say, id, [data]),
        )

    return await lanes.READS.run(request, page)


@router.get("/console/experiments/{id}/report.{format}")
async def download(id: str, format: Format, request: Request, visit: SignedIn) -> Response:
    return await report_file(request, id, visit.say.code, format)


@router.get("/console/experiments/{id}/failures.csv")
async def failures(id: str, request: Request, _: SignedIn) -> Response:
    return saved_as(views.csv_name(id, "failures"), await failures_file(request, id))


@router.get("/console/experiments/{id}/suspects.csv")
async def suspects(id: str, request: Request, _: SignedIn) -> Response:
    return saved_as(views.csv_name(id, "suspects"), await suspects_file(request, id))


@router.get("/console/experiments/{id}/review.csv")
def review(id: str, _: SignedIn, sample: Drawn) -> Response:
    return csv_file(views.csv_name(id, "review"), review_csv(sample))


@router.get(REQUESTS)
async def one_request(
    request: Request,
    visit: SignedIn,
    store: Given[Store],
    rollouts: Given[Rollouts],
    failures: Given[Failures],
    id: str = "",
    skip: Skip = 0,
    whole: bool = False,
) -> Response:
    if not id.strip():
        return visit.page("request", id="", sections=[])

    def page() -> Response:
        total = count_request_events(store, id)
        if not total and id != id.strip():  # it was pasted with spaces
            return go_to(views.request_url(id.strip()))
        events = read_request_events(store, id, skip, 1 if whole else MOST_EVENTS)
        answers = _answers(part(request, Access), id) if events else []  # it sweeps, so it is first
        tripped, shown = failures.standing.of_request(id), Events(id, events, skip, total, whole)
        sections = request_sections(shown, tripped, rollouts.plans, visit.say)
        sections[1:1] = access_sections(answers, visit.say, operator=visit.may("operate"))
        return visit.page("request", 200 if sections else 404, id=id, sections=sections)

    return await lanes.LOOKS.run(request, page)


router.include_router(actions.router)  # after every other path of an experiment


@router.api_route("/console/{rest:path}", methods=["GET", "POST"])
async def no_such_page(rest: str, visit: Anyone) -> Response:
    if rest.endswith("/"):
        return go_to(HOME + quote(rest.rstrip("/")))
    raise visit.error(404, "no_page")


def _sign_in_page(visit: Visit, next: str, status: int = 200, problem: Words = "") -> Response:
    """Whoever comes from a form must not believe that it went through."""
    path, _, query = next.partition("?")
    undone = "again" in QueryParams(query) and action_of(path, visit.say)
    return visit.page("sign_in", status, next=next, problem=problem, undone=undone)


def _own_trouble(request: Request, say: Language) -> list[Point]:
    """What holds every experiment at once."""
    problems = {"lost": part(request, Integrity).problem, "no_lease": part(request, Lease).problem}
    return [
        Point(say(f"console.service.{kind}"), Name(problem, prose=True))
        for kind, problem in problems.items()
        if problem
    ]


def _answers(access: Access, request_id: str) -> list[Explanation] | None:
    try:
        return access.of_request(request_id)
    except Exception:  # the events are what a reader needs most, and they are at hand
        logger.exception("could not explain a request's permissions")
        return None


def _appeals(data: ReportData) -> dict[str, bool]:
    """As `views.buttons`. No verdict ever calls for one."""
    offered = {
        "dismiss": data.verdict.state != "archived" and Dismissible.of(data),
        "reopen": data.rollout.may_reopen,
    }
    return {action: False for action, applies in offered.items() if applies}


def _pages(request: Request) -> list[Page]:
    return part(request, OpenPages).current()
