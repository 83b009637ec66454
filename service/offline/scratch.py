"""A store that is thrown away."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stopline.collector.store.client import Store
from stopline.collector.store.migrate import migrate

# It is written once and read in bulk, so merges, a file a column and a fine index only cost time.
_WRITTEN_ONCE = """
    parts_to_delay_insert = 0, parts_to_throw_insert = 100000, index_granularity = 8192,
    min_bytes_for_wide_part = 1000000000, ratio_of_defaults_for_sparse_serialization = 1"""


@contextmanager
def scratch_store() -> Iterator[Store]:
    with (
        tempfile.TemporaryDirectory(prefix="stopline-") as directory,
        closing(Store.embedded(Path(directory))) as store,
    ):
        migrate(store, durable=False)
        store.execute(f"CREATE TABLE scratch AS events SETTINGS {_WRITTEN_ONCE}")
        store.execute("DROP TABLE events")
        store.execute("RENAME TABLE scratch TO events")
        store.execute("SYSTEM STOP MERGES events")
        yield store
