"""Reads requests' attributes as an audience sees them. No look needs them, so no fact has them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stopline.analysis.decision.segments import MISSING, Attributes, Labels
from stopline.analysis.plan.model import Plan
from stopline.analysis.stats.facts import Ints
from stopline.collector.requests import chunks
from stopline.collector.requests.fold_sql import events_of, plan_parameters, requests_sql
from stopline.collector.requests.metric_sql import Compiler
from stopline.collector.store.client import Store
from stopline_client.routing import folded

_FIELDS = ("user", "org")


def read_attributes(
    store: Store, plan: Plan, names: Sequence[str], requests: NDArray[np.uint64]
) -> Attributes:
    """Of these requests of the experiment, in their order. Raises StoreError."""
    compiler, order = Compiler(), requests.argsort()
    columns = ", ".join(f"{_value(compiler, name)} AS value_{i}" for i, name in enumerate(names))
    hashes, users = requests[order], np.zeros(len(requests), np.uint64)
    codes = np.full((len(names), len(requests)), MISSING)
    known = [{"": MISSING} for _ in names]

    def ask(chunk: chunks.Chunk) -> pa.Table:
        return store.arrow(
            f"""SELECT request_hash, cityHash64(user), {columns}
            FROM ({requests_sql(f"type = 'request' AND {events_of(chunk.requests)}")})
            WHERE {chunk.alone}""",
            **plan_parameters(plan),
            **compiler.parameters,
        )

    for table in chunks.in_pairs(ask, chunks.of_experiment(store, plan.id) if len(hashes) else ()):
        read, theirs, *values = table.columns
        at = hashes.searchsorted(np.asarray(read, np.uint64)).clip(max=len(hashes) - 1)
        is_wanted = hashes[at] == np.asarray(read, np.uint64)
        rows = order[at[is_wanted]]
        users[rows] = np.asarray(theirs, np.uint64)[is_wanted]
        for index, column in enumerate(values):
            codes[index, rows] = _coded(column, known[index])[is_wanted]
    return Attributes(users, {n: Labels(codes[i], list(known[i])) for i, n in enumerate(names)})


def _value(compiler: Compiler, name: str) -> str:
    key, otherwise = compiler.text(name), name if name in _FIELDS else "''"
    return f"if(mapContains(attributes, {key}), attributes[{key}], {otherwise})"


def _coded(values: pa.ChunkedArray, known: dict[str, int]) -> Ints:
    """The engine's letter case and white space are not quite Python's, so this folds them here."""
    encoded = values.combine_chunks().dictionary_encode()
    codes = [known.setdefault(folded(each), len(known)) for each in encoded.dictionary.to_pylist()]
    return np.array(codes, np.int64)[np.asarray(encoded.indices, np.intp)]
