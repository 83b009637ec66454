"""A column of times, whose zone and order of day may show only in the plan or in other rows."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from stopline.collector.events.schema import microseconds
from stopline.collector.events.times import AmbiguousDateError, read_time
from stopline.collector.files.cells import MISSING
from stopline.collector.files.convert import BadCell, BadColumn, Reader, matching, where
from stopline.collector.files.table import Table

_REMEDY = "use a time such as 2026-03-02T09:00:00Z, or Unix seconds or milliseconds"
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[-/.\s]\s?(\d\d?)[-/.\s]")
_HOUR = 3_600_000_000
_IN_2001, _IN_2286, _LAST_TIME = 10**15, 10**16, 253_402_300_799_999_999


class TimeColumn(Reader):
    type = pa.int64()

    def __init__(self, timezone: str | None, table: Table, index: int) -> None:
        self._zone = ZoneInfo(timezone) if timezone else None
        self._table, self._index = table, index

    def __call__(self, cell: str) -> int:
        """In microseconds."""
        try:
            time = read_time(cell, lambda: self._orders)
        except AmbiguousDateError:
            raise BadColumn(
                "the column does not show the order of day, month and year; "
                "save dates with the full year first, as 2026-03-02"
            ) from None
        except ValueError:
            if cell.strip().lower() in MISSING:
                raise BadCell("in a table with times every row needs one; fill it in") from None
            raise BadCell(_REMEDY) from None
        return min(microseconds(time if time.tzinfo else self._in_zone(time)), _LAST_TIME)

    def plain(self, column: pa.Array) -> pa.Array:
        """Timestamps, ISO 8601, and Unix seconds or milliseconds, in the form that a batch has."""
        times = column if pa.types.is_timestamp(column.type) else _timestamps(column)
        counted = times.cast(pa.int64())
        counted = where(pc.and_(pc.greater(counted, _IN_2001), pc.less(counted, _IN_2286)), counted)
        if times.type.tz:
            return counted
        hours = pc.divide(counted, _HOUR).dictionary_encode()
        offsets = pa.array(map(self._offset_during, hours.dictionary.to_pylist()), pa.int64())
        return pc.subtract(counted, offsets.take(hours.indices))

    def _offset_during(self, hour: int) -> int | None:
        """In microseconds. None if the zone is not known, or its clocks change then."""
        start = datetime.fromisoformat("1970-01-01") + timedelta(hours=hour)
        with suppress(BadCell):
            first, last = (self._in_zone(start + timedelta(seconds=s)) for s in (0, 3_599))
            if first.utcoffset() == last.utcoffset():
                return hour * _HOUR - microseconds(first)
        return None

    @cached_property
    def _orders(self) -> set[str]:
        """What comes first in those of the column's dates that can be read only one way."""
        dates = filter(None, map(_DAY_AND_MONTH.match, self._table.cells([self._index])))
        past_twelve = {(int(date[1]) > 12, int(date[2]) > 12) for date in dates}
        return {"day" if first else "month" for first, second in past_twelve if first != second}

    def _in_zone(self, time: datetime) -> datetime:
        if (zone := self._zone) is None:
            raise BadColumn(
                "it has no offset, so name its zone at the top of the plan, "
                'such as timezone = "UTC"'
            )
        local = datetime.combine(time, time.time(), zone)  # several times faster than replace
        if zone.key != "UTC" and local.utcoffset() != local.replace(fold=1).utcoffset():
            raise BadCell(f"clocks in {zone.key} repeat or skip this time; give it an offset")
        return local


def _timestamps(column: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):  # such as the 30th of February
        for pattern, zone in ((_ISO + r"(Z|[+-]\d\d(:?\d\d)?)", "UTC"), (_ISO, None)):
            if (found := matching(column, pattern)).null_count < len(found):
                return found.cast(pa.timestamp("us", zone))
    unix = matching(column, r"1\d{9}(\d{3}|\.\d{1,6})?").cast(pa.float64())
    counted = pc.multiply(unix, pc.if_else(pc.less(unix, 1e11), 1e6, 1e3))
    return pc.round(counted).cast(pa.int64()).cast(pa.timestamp("us", "UTC"))
