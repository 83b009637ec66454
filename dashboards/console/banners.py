"""One banner for one incident, and the pages that hold what a banner leaves out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stopline.analysis.critical.failure import Failure
from stopline.analysis.rollout import Entry
from stopline.analysis.text import clock_time
from stopline.analysis.verdict import Verdict
from stopline.dashboards.alerts.incidents import Incident, gravity, incidents
from stopline.dashboards.alerts.pages import Page
from stopline.dashboards.console.views import (
    ACKNOWLEDGE,
    INCIDENT,
    experiment_url,
    paging,
    request_url,
    url_of,
)
from stopline.dashboards.document.language import UNKNOWN, Language, capital
from stopline.dashboards.document.model import Block, Cell, Paragraph, Point, Table
from stopline.dashboards.document.text import Name, Words, join
from stopline.dashboards.report.data import ReportData
from stopline.dashboards.tables.exposures import extent
from stopline.dashboards.tables.routing import reach
from stopline.dashboards.tables.watch import who_had_it

LISTED_FAILURES = 200

_NAMED = 5


@dataclass(frozen=True)
class Banner:
    points: list[Point]
    """What has happened, each with the experiments that it has happened in."""
    reach: Words
    """Who had it or still has, where that is more than a step's share. Even a phone shows it."""
    text: Words
    acknowledge_url: str | None
    """None once it is acknowledged."""


def banners(
    pages: Iterable[Page],
    say: Language,
    experiment: str | None = None,
    reports: Sequence[ReportData] = (),
) -> list[Banner]:
    """The open incidents: those outside experiments, and then in the order of `reports`, with the
    worst first. For an experiment, its acknowledged ones too."""
    wanted = (p for p in pages if p.open or (experiment and p.experiment == experiment))
    found = [i for i in incidents(wanted) if not experiment or experiment in i.experiments]
    places = {data.plan.id: place for place, data in enumerate(reports)}

    def order(incident: Incident) -> tuple[bool, int, int]:
        place = min((places.get(name, 0) for name in incident.experiments), default=-1)
        return not incident.open, place, -incident.gravity

    return [banner(each, say, reports, here=experiment) for each in sorted(found, key=order)]


def banner(
    incident: Incident,
    say: Language,
    reports: Iterable[ReportData] = (),
    *,
    here: str | None = None,
    whole: bool = False,
) -> Banner:
    """`whole` names every experiment, and leaves the requests to a table."""
    receipts, failures = incident.receipts, incident.failures
    alike: dict[Words, list[Page]] = defaultdict(list)
    places = {(page.experiment, page.arm) for page in incident.pages}
    winners = {
        d.plan.id: d.verdict
        for d in reports
        if d.rollout.winner and (d.plan.id, d.rollout.winner) in places
    }
    for page in sorted(incident.pages, key=gravity, reverse=True):
        alike[_title(page, say, is_winner=page.experiment in winners)].append(page)
    points, is_cut = [], len(failures) > _NAMED
    for title, pages in alike.items():
        names = [] if incident.experiments == [here] else Incident(pages).experiments
        links = [Name(name, experiment_url(name)) for name in names]
        listed = say.listing(links, len(links) if whole else _NAMED)
        points.append(Point(title, listed and say("console.page.where", experiments=listed)))
        is_cut |= len(names) > _NAMED
    sentences = [*_facts(incident, failures, say, requests=not (whole and failures))]
    if is_cut and not whole:
        everything = str(say("console.page.all"))
        sentences.append(Name(everything, url_of(INCIDENT, shown=receipts), prose=True))
    url = url_of(ACKNOWLEDGE, shown=receipts, experiment=here) if incident.open else None
    return Banner(points, _reach(incident, [*winners.values()], say), join(sentences, " "), url)


def failure_blocks(incident: Incident, skip: int, say: Language) -> Iterator[Block]:
    failures = incident.failures
    rows = [
        [
            Cell(Name(f.request_id, request_url(f.request_id)) if f.request_id else UNKNOWN),
            Cell(capital(say.critical_rule(f.rule))),
            Cell(Name(f.subject) if f.subject else UNKNOWN),
            Cell(clock_time(f.recorded_at)),
        ]
        for f in failures[skip : skip + LISTED_FAILURES]
    ]
    if rows:
        keys = "critical.request", "critical.rule", "critical.subject", "record.time"
        yield Table(say.columns(*keys), rows, style="even")
        url = url_of(INCIDENT, shown=incident.receipts)
        yield from paging(url, skip, LISTED_FAILURES, len(failures), say)


def outside_log(entries: Sequence[Entry], say: Language) -> Block:
    rows = [
        [Cell(clock_time(e.time)), Cell(Name(e.actor)), Cell(Name(e.reason, prose=True))]
        for e in reversed(entries)
    ]
    columns = say.columns("record.time", "record.actor", "record.why")
    return (
        Table(columns, rows, style="even log") if rows else Paragraph(say("console.outside.none"))
    )


def _reach(incident: Incident, winners: Sequence[Verdict], say: Language) -> Words:
    page = incident.pages[0]
    if not incident.open:
        return ""
    if page.kind == "still_served":
        is_own = page.routing == "stopline"
        return say("console.page.stop_it") if is_own else reach("halt", page.routing, say)
    are_several = len(incident.experiments) > 1
    return join(
        (
            join([Name(v.experiment) if are_several else "", who], ": ")
            for v in winners
            if (who := who_had_it(v, say))
        ),
        " ",
    )


def _title(page: Page, say: Language, *, is_winner: bool) -> Words:
    kind = "winner" if is_winner and page.kind == "candidate" else page.kind
    about: Words = Name(page.arm) if page.kind == "still_served" and page.arm else ""
    if page.rule.startswith("critical."):
        about = capital(say.critical_rule(page.rule))
    elif page.rule.startswith(("harm.", "regression.")):
        about = capital(say.metric_name(page.rule.partition(".")[2]))
    return join([say(f"console.page.kind.{kind}"), about], " · ")


def _facts(
    incident: Incident, failures: Sequence[Failure], say: Language, *, requests: bool
) -> Iterator[Words]:
    pages, since = incident.pages, clock_time(incident.since)
    if not incident.open and (given := pages[0].acknowledgement):
        who, why = Name(given.actor), Name(given.reason, prose=True)
        yield say("console.page.acknowledged", actor=who, time=clock_time(given.time), why=why)
        return
    if not failures:
        yield say("console.page.since", time=since)
    else:
        is_more = any(0 < page.unacknowledged < page.failures for page in pages)
        number = say.count(len(failures), "failure")
        yield say(f"console.page.{'more' if is_more else 'failures'}", failures=number, time=since)
    # Each experiment counts its own exposures, and the counts of two cannot be added.
    exposed = pages[0].exposed
    if exposed and exposed.documents and all(page.exposed == exposed for page in pages):
        is_wider = exposed.requests > len(failures)
        yield extent(exposed, say, "exposures.in_all" if is_wider else "exposures.extent")
    ids = [f.request_id for f in failures] or [r for page in pages for r in page.requests]
    if requests and (ids := [*dict.fromkeys(filter(None, ids))]):
        most = _NAMED if failures else len(ids)
        named = [Name(request, request_url(request)) for request in ids[:most]]
        yield say("console.page.requests", requests=say.listing(named, most, total=len(ids)))
