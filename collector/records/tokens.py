"""The named tokens' hashes: a row for each creation, revocation and sealed ticket key."""

from typing import Any, NamedTuple

from stopline.collector.store.client import Store
from stopline.collector.store.compare_and_set import claim


class Entry(NamedTuple):
    name: str
    role: Any
    """Only the service knows the roles."""
    digest: str
    time: float
    actor: str
    revokes: bool
    sealed_key: str = ""


def append(store: Store, slot: str, entry: Entry) -> None:
    """Of the entries for one slot, only the first is kept: read back to see which."""
    if not store.value("SELECT count() FROM tokens WHERE slot = {slot:String}", slot=slot):
        claim(store, "tokens", slot, entry._asdict())


def size(store: Store) -> int:
    return store.count("tokens")


def read(store: Store) -> list[Entry]:
    """Creations, and then revocations, each oldest first."""
    sql = f"SELECT {', '.join(Entry._fields)} FROM tokens ORDER BY revokes, time"
    return [Entry(*row) for row in store.rows(sql)]
