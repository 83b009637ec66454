"""Pages as people meet them: one incident at a time, and acknowledged as far as they were shown.

A receipt stands for what a page held when it was shown: its id, the number of its marks, and their
hash. Marks keep the order in which they began to page, so any replica can tell later which those
were, however many have come since. If they cannot be told, the receipt covers nothing.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stopline.analysis.critical.failure import Failure
from stopline.dashboards.alerts.pages import Page, incident_of, mark

_RECEIPT = re.compile(r"([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]{8}")
_GRAVEST_LAST = (
    "harm",
    "candidate",
    "unattributed",
    "regression",
    "still_served",
    "outside",
    "baseline",
)


class Shown(NamedTuple):
    page: Page
    """As it was shown, or as it is now if that cannot be told."""
    is_known: bool


@dataclass(frozen=True)
class Incident:
    """Pages that share a failure, in however many experiments, or that one halt has opened."""

    pages: Sequence[Page]

    @property
    def open(self) -> bool:
        return any(page.open for page in self.pages)

    @property
    def gravity(self) -> int:
        return max(map(gravity, self.pages))

    @property
    def since(self) -> float:
        return min(page.since for page in self.pages)

    @property
    def experiments(self) -> list[str]:
        return sorted({page.experiment for page in self.pages if page.experiment})

    @property
    def failures(self) -> list[Failure]:
        """Each once, and the earliest first."""
        found = {incident_of(f): f for page in self.pages for f in page.told}
        return sorted(found.values(), key=lambda failure: (failure.recorded_at, failure.key))

    @property
    def receipts(self) -> str:
        return ",".join(map(receipt, self.pages))


def incidents(pages: Iterable[Page]) -> list[Incident]:
    """In the order of their first pages. An open page never joins an acknowledged one."""
    groups: list[tuple[set[object], list[Page]]] = []
    for page in pages:
        subjects = _subjects(page)
        same = [g for g in groups if g[1][0].open == page.open and not g[0].isdisjoint(subjects)]
        if not same:
            groups.append((subjects, [page]))
            continue
        for other in (*same[1:], (subjects, [page])):
            same[0][0].update(other[0])
            same[0][1].extend(other[1])
        groups = [group for group in groups if not any(group is other for other in same[1:])]
    return [Incident(members) for _, members in groups]


def gravity(page: Page) -> int:
    """What users still get is graver than what is stopped, and a critical failure than harm."""
    return _GRAVEST_LAST.index(page.kind)


def receipt(page: Page) -> str:
    return _receipt(page, page.marks)


def as_shown(receipts: str, pages: Collection[Page]) -> list[Shown]:
    """A page that is gone is left out."""
    given = {found[1]: found for found in _RECEIPT.finditer(receipts)}
    shown = []
    for page in pages:
        if found := given.get(page.id[:8]):
            marks = page.in_order[: int(found[2]) or None]  # a halt's page has none
            is_known = _receipt(page, marks) == found[0]
            shown.append(Shown(page.only(marks) if is_known else page, is_known))
    return shown


def _receipt(page: Page, marks: Collection[str]) -> str:
    return f"{page.id[:8]}-{len(marks)}-{mark(page.id, *sorted(marks))[:8]}"


def _subjects(page: Page) -> set[object]:
    if page.told:
        return set(map(incident_of, page.told))
    if page.rule.startswith("critical.") and page.requests:  # a halt whose evidence is withdrawn
        return {(page.rule, request) for request in page.requests}
    return {(page.kind, page.experiment)}
