"""The console's pages on permissions: who saw what, and what an admin is about to set aside."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import urlencode

from stopline.analysis.critical.attribution import mark_of
from stopline.analysis.critical.exposures import Exposure, Exposures
from stopline.analysis.critical.failure import Failure
from stopline.dashboards.alerts.pages import mark
from stopline.dashboards.console.views import ACCESS, EXPOSURES, csv_name, request_url, url_of
from stopline.dashboards.document.language import Language
from stopline.dashboards.document.model import Block, Paragraph, Point, Points
from stopline.dashboards.document.text import Name, Words, join
from stopline.dashboards.report.data import ReportData
from stopline.dashboards.tables.access import exposure_table
from stopline.dashboards.tables.dismissal import dismissed_failures
from stopline.dashboards.tables.exposures import extent

SHOWN_EXPOSURES = 200

_SHOWN_FAILURES = 100
_SHOWN_USERS = 100


def exposure_blocks(found: Exposures, filters: Mapping[str, str], say: Language) -> Iterator[Block]:
    """The counts and the download cover every row, however few the page shows."""
    if not found.rows:
        yield Paragraph(say("exposures.none"))
        return
    yield Paragraph(extent(found, say))
    if found.users:
        yield Paragraph(_users(found, filters, say))
    name = csv_name(filters.get("experiment", ""), "exposures")
    link = Name(name, f"{EXPOSURES}.csv?{urlencode(filters)}")
    offer = say("exposures.download", link=link, n=len(found.rows))
    yield Paragraph(join([offer, say("console.apostrophe")], " "))
    if len(found.rows) > SHOWN_EXPOSURES:
        yield Paragraph(say("exposures.first", n=SHOWN_EXPOSURES, total=len(found.rows)))
    shown = found.rows[:SHOWN_EXPOSURES]
    yield exposure_table(shown, say, lambda row: request_url(row.request_id or ""), _access_url)


def _users(found: Exposures, filters: Mapping[str, str], say: Language) -> Words:
    """The most exposed first, each leading to their own rows."""
    uses = Counter(row.user for row in found.rows if row.user)
    names = [
        Name(user, url_of(EXPOSURES, **{**filters, "user": user}))
        for user, _ in uses.most_common(_SHOWN_USERS)
    ]
    return say("exposures.users", users=say.listing(names, len(names), total=len(uses)))


def _access_url(row: Exposure) -> str | None:
    asked = {"user": row.user, "document": row.document, "at": row.time.isoformat()}
    return f"{ACCESS}?{urlencode(asked)}" if row.user else None


@dataclass(frozen=True)
class Dismissible:
    """What a dismissal would set aside now."""

    failures: list[Failure]
    suspects: int
    first_suspects: list[str]

    @classmethod
    def of(cls, data: ReportData) -> "Dismissible":
        figures = data.figures_of("coverage")
        suspects = figures.get("unchecked", 0), figures.get("suspect_requests", [])
        return cls(data.findings.dismissible, *suspects)

    def __bool__(self) -> bool:
        return bool(self.failures or self.suspects)

    @property
    def mark(self) -> str:
        """It changes whenever what a confirmation showed does."""
        return mark(sorted(map(mark_of, self.failures)), self.suspects, self.first_suspects)

    @property
    def requests(self) -> set[str] | None:
        """None if there are more suspects than a verdict names."""
        named = {*self.first_suspects, *(failure.request_id for failure in self.failures)}
        return named if self.suspects <= len(self.first_suspects) else None

    def blocks(self, say: Language, every_suspect: list[str] | None = None) -> Iterator[Block]:
        """Given every suspect, it cuts nothing short."""
        failures = self.failures[: _SHOWN_FAILURES if every_suspect is None else None]
        shown = [(f.rule, f.request_id, f.subject) for f in failures]
        yield from dismissed_failures(shown, len(self.failures), say)
        suspects = every_suspect or self.first_suspects
        if self.suspects:
            names = [Name(request, request_url(request)) for request in suspects]
            listed = say.listing(names, len(names), total=self.suspects)
            title = say("dismissal.suspects", n=self.suspects)
            yield Points([Point(say("critical.request"), listed)], title)
        if len(failures) < len(self.failures) or len(suspects) < self.suspects:
            yield Paragraph(Name(str(say("console.page.all")), "?whole=1", prose=True))
