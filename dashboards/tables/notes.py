"""A verdict's notes."""

from collections.abc import Iterable
from typing import cast

from stopline.analysis.verdict import Note
from stopline.dashboards.document.language import Language
from stopline.dashboards.document.model import Point
from stopline.dashboards.document.text import Name, Words, join

PROMINENT = (
    *("dismissed", "dismissed_before", "reopened", "would_halt"),
    *("unwatched", "unchecked_winner", "stale_permissions"),
)
"""What every reader must learn first, such as that someone has overruled the evidence."""


def note_notices(notes: Iterable[Note], say: Language) -> list[Words]:
    return [note_point(note, say).text for note in notes if note.code in PROMINENT]


def note_point(note: Note, say: Language) -> Point:
    """A note that the catalogue cannot write from its figures keeps its own message."""
    key = f"note.{note.code}"
    title = say(f"{key}.name") if say.has(f"{key}.name") else Name(note.code)
    if not say.has(f"{key}.text"):
        return Point(title, Name(note.message, prose=True))
    fields: dict[str, Words | int] = {}
    total = note.figures.get("total", 0)  # of its one list, if that is cut
    for name, value in note.figures.items():
        if isinstance(value, list):
            items = [_rule(each, say) if name == "rules" else Name(each) for each in value]
            fields[name] = say.listing(items, len(value), total=cast(int, total))
        elif isinstance(value, int) or name == "time":
            fields[name] = value
        else:
            fields[name] = Name(value, prose=name == "reason")
    return Point(title, join([say(f"{key}.text", **fields), in_events(say) if total else ""], " "))


def _rule(rule: str, say: Language) -> Words:
    family, _, member = rule.partition(".")
    if say.terse or family not in ("critical", "harm"):
        return Name(rule)
    return say.critical_rule(rule) if family == "critical" else say.metric_name(member)


def in_events(say: Language) -> Words:
    """The way to the rest of a list that only the events themselves have."""
    return say("format.in_events", command=Name("stopline export"))
