"""The audit log in the store."""

import uuid
from collections import defaultdict
from collections.abc import Collection

import msgspec

from stopline.analysis.rollout import Entry
from stopline.collector.store.client import Store
from stopline.collector.store.compare_and_set import claim

Log = dict[str, list[Entry]]


def append(store: Store, entry: Entry) -> None:
    """Of the entries that expect one version, only the first is kept: read back to see which."""
    if entry.takes_a_version:
        claim(store, "log", _slot(entry), _row(entry))
    else:
        insert(store, [entry])


def append_start(store: Store, entry: Entry, seen: Log) -> None:
    """Kept only if nothing has started since `seen` was read, so the checks made on it hold."""
    starts = sum(each.action == "start" for entries in seen.values() for each in entries)
    claim(store, "log", f"start {starts}", _row(entry))


def insert(store: Store, entries: list[Entry]) -> None:
    """Wins against anything. The table would drop a repeat of rows that it has since lost."""
    rows = msgspec.json.Encoder().encode_lines(_row(e) | {"slot": _slot(e)} for e in entries)
    store.insert("log", rows, once=uuid.uuid4().hex)


def size(store: Store) -> int:
    return store.count("log")


def fingerprints(store: Store) -> dict[str, int]:
    """For each experiment, a number that changes with its entries."""
    rows = store.rows("SELECT experiment, sum(cityHash64(entry)) FROM log GROUP BY experiment")
    return {row[0]: row[1] for row in rows}


def read(store: Store, experiments: Collection[str] | None = None) -> Log:
    wanted = "true" if experiments is None else "experiment IN {experiments:Array(String)}"
    rows = store.rows(
        f"SELECT DISTINCT experiment, entry FROM log WHERE {wanted} ORDER BY ALL",
        experiments=list(experiments or ()),
    )
    entries = defaultdict(list)
    for experiment, text in rows:
        entries[experiment].append(Entry.model_validate_json(text))
    return dict(entries)


def _slot(entry: Entry) -> str:
    return f"{entry.experiment}:{entry.expects}" if entry.takes_a_version else ""


def _row(entry: Entry) -> dict[str, object]:
    text = entry.model_dump_json(exclude_defaults=True)
    return {"experiment": entry.experiment, "expects": entry.expects, "entry": text}
