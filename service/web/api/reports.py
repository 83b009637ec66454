"""An experiment's report, as one file, and what else reads all of its requests."""

from dataclasses import replace
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Request, Response

from stopline.analysis.decision.segments import Segments
from stopline.analysis.forecast.measurements import Measured
from stopline.analysis.plan.parse import MAX_PLAN_BYTES, decode_plan, parse_plan
from stopline.collector.facts.measure import measure_for
from stopline.collector.store.client import Store
from stopline.dashboards.document.formats import Format, Lang
from stopline.service.alerting.open_pages import OpenPages
from stopline.service.clock import Clock
from stopline.service.runtime.rollouts import Rollouts
from stopline.service.web import lanes
from stopline.service.web.auth import Operator, Viewer
from stopline.service.web.dependencies import Given, part, read_body
from stopline.service.web.report_cache import ReportCache

router = APIRouter(prefix="/v1/experiments", tags=["reports"])

_MEDIA_TYPES: dict[Format, str] = {"html": "text/html", "md": "text/markdown"}


@router.get(
    "/{id}/report",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
async def report(
    id: str,
    request: Request,
    _: Viewer,
    format: Format = "html",
    lang: Lang = "en",
    fresh: bool = False,
) -> Response:
    """The report as it was lately. `fresh` waits for one that covers every event."""
    return await report_file(request, id, lang, format, fresh=fresh)


@router.get("/{id}/segments", responses={404: {"description": "The plan lists no `segments`."}})
async def segments(
    id: str,
    request: Request,
    rollouts: Given[Rollouts],
    reports: Given[ReportCache],
    _: Viewer,
    fresh: bool = False,
) -> Segments:
    """The report's figures by each of the plan's `segments`. They describe, and decide nothing."""

    def gathered() -> Segments | None:
        _, details = reports.make(id, "details", lambda data: data.details, fresh=fresh)
        return details.segments if details else None

    found = await lanes.REPORTS.run(request, gathered) if rollouts[id].plan.segments else None
    if found is None:
        raise HTTPException(404, "its plan lists no `segments`; add them to the next plan")
    return found


@router.post(
    "/{id}/measure",
    responses={422: {"description": "The plan is not valid, or there is too little to measure."}},
    openapi_extra={
        "requestBody": {"content": {"application/toml": {"schema": {"type": "string"}}}}
    },
)
async def measure(
    id: str,
    request: Request,
    store: Given[Store],
    rollouts: Given[Rollouts],
    clock: Given[Clock],
    _: Operator,  # a plan's audience and `exclude` can narrow the figures to a few people
) -> Measured:
    """This experiment's traffic and rates, to size the plan that is sent. It changes nothing."""
    text = decode_plan(await read_body(request, MAX_PLAN_BYTES), "plan")
    return await lanes.SCANS.run(
        request, lambda: measure_for(store, parse_plan(text), rollouts[id], clock())
    )


async def report_file(
    request: Request, experiment: str, lang: Lang, format_: Format, *, fresh: bool = False
) -> Response:
    reports, pages = part(request, ReportCache), part(request, OpenPages)

    def written() -> str:
        from stopline.dashboards.report.build import write

        is_served = pages.is_still_served(experiment)  # it may change with no new look
        _, text = reports.make(
            experiment,
            (lang, format_, is_served),
            lambda data: write(replace(data, still_served=is_served), lang, format_),
            fresh=fresh,
        )
        return text

    text = await lanes.REPORTS.run(request, written)
    name = quote(experiment) + ("" if lang == "en" else f".{lang}")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}.{format_}",
        "Cache-Control": "no-store",
    }
    return Response(text, media_type=_MEDIA_TYPES[format_], headers=headers)
