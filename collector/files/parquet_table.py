"""Parquet. Floats, times and lists of text keep their types, and all else becomes text."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from stopline.analysis.text import printable
from stopline.collector.files.source import Source
from stopline.collector.files.table import Batch, Table, texts

BATCH_ROWS = 50_000

_BUFFER_BYTES = 2**20
_AS_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.bool_(), pa.null())


class ParquetTable(Table):
    def __init__(self, source: Source) -> None:
        self.source = source
        with self._open() as file:
            # A struct is as many columns as it has fields: `latency_ms.total`.
            flat = [(top.name, part.name) for top in file.schema_arrow for part in top.flatten()]
        self._parents = [parent for parent, _ in flat]
        self.header = [name for _, name in flat]

    def batches(self, columns: Collection[int]) -> Iterator[Batch]:
        read, parents = 0, sorted({self._parents[index] for index in columns})
        with self._open() as file:
            for batch in file.iter_batches(BATCH_ROWS, columns=parents, use_threads=False):
                flat, blank = pa.Table.from_batches([batch]).flatten(), pa.repeat("", len(batch))
                cells = [
                    _simplest(flat[name].chunk(0)) if index in columns else blank
                    for index, name in enumerate(self.header)
                ]
                self.source.position = self.source.size * read // file.metadata.num_rows
                yield Batch(read + 1 + np.arange(len(batch)), cells, {})
                read += len(batch)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with ExitStack() as stack:
            stream: pa.NativeFile = stack.enter_context(self.source.open())
            if self.source.gzipped:
                packed, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(packed, stream)
            try:
                yield pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
                raise self.source.refusal(
                    f"the Parquet data is cut short or damaged ({printable(str(error)[:100])}); "
                    "copy or export the file again"
                ) from None


def _simplest(column: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_dictionary(kind):
        return _simplest(column.cast(kind.value_type))
    column.validate(full=True)  # Arrow does not check that text is UTF-8
    if kind in _AS_TEXT or types.is_integer(kind):
        return column.cast(pa.string()).fill_null("")
    if types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", "UTC" if kind.tz else None), safe=False)
    if types.is_floating(kind):
        return column
    if kind in (pa.list_(pa.string()), pa.large_list(pa.large_string())):
        return column.cast(pa.list_(pa.string()))
    if types.is_duration(kind):
        column = column.cast(pa.duration("us"), safe=False)
    return pa.array(texts(column), pa.string())
