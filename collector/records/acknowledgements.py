"""Who has answered which pages."""

from dataclasses import dataclass

import msgspec

from stopline.collector.store.client import Store


@dataclass(frozen=True)
class Acknowledgement:
    experiment: str
    """Empty for failures outside every experiment."""
    time: float
    actor: str
    reason: str
    marks: list[str]
    """Hashes that stand for the pages and failures that it closed, and for what was shown."""


def append(store: Store, acknowledgements: list[Acknowledgement]) -> None:
    store.insert("acknowledgements", msgspec.json.Encoder().encode_lines(acknowledgements))


def size(store: Store) -> int:
    return store.count("acknowledgements")


def read(store: Store) -> list[Acknowledgement]:
    """The oldest first. A double tap that reached two replicas at once is there once."""
    sql = """SELECT experiment, min(time) AS at, actor, reason, marks FROM acknowledgements
        GROUP BY experiment, actor, reason, marks ORDER BY at, experiment, actor, reason, marks"""
    return [Acknowledgement(*row) for row in store.rows(sql)]
