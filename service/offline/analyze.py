"""Judges files with no server: the same intake, SQL and rules, in a store that is thrown away."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import cast

import pyarrow as pa

from stopline.analysis.critical.coverage import with_unlisted
from stopline.analysis.critical.findings import attribute
from stopline.analysis.decision.decide import Judgement, assess, settle
from stopline.analysis.errors import UserError
from stopline.analysis.plan.model import Plan
from stopline.analysis.rollout import Dismissal, Rollout
from stopline.analysis.verdict import Note
from stopline.collector.critical.scanner import Scanner
from stopline.collector.events.lines import Line, Piece, Receipt, batched
from stopline.collector.events.schema import microseconds
from stopline.collector.events.table_rows import TableRows
from stopline.collector.events.trials import Trial
from stopline.collector.events.validate import admit, stamp_arrival
from stopline.collector.facts.observer import Observer
from stopline.collector.requests.chunks import STAMPED
from stopline.collector.store.client import Store

_LINES_AT_ONCE = 2_000  # they then stay in the processor's cache
_INSERT_BYTES = 16 << 20


def load(store: Store, plan: Plan, source: str, pieces: Iterable[Piece]) -> Receipt:
    """The next batch is read and validated while the engine inserts the last two."""
    receipt, writing, arrived = Receipt(), deque[Future[None]](), 0
    with ThreadPoolExecutor(2) as pool:
        for rows in _joined(_admitted(plan, source, pieces, receipt)):
            if len(writing) == 2:
                writing.popleft().result()
            arrived = max(arrived + 1, round(time.time() * 1e6))
            writing.append(pool.submit(_insert, store, rows, arrived))
        for write in writing:
            write.result()
    pa.default_memory_pool().release_unused()  # some 100 MB, which the fold cannot reuse
    return receipt


def _admitted(
    plan: Plan, source: str, pieces: Iterable[Piece], receipt: Receipt
) -> Iterator[bytes | TableRows]:
    later_steps = [start.timestamp() for start in plan.step_starts]
    trials = [Trial(plan, later_steps)] if plan.trial and not plan.recorded else []

    def of_lines(lines: Iterable[Line]) -> Iterator[bytes]:
        for chunk in batched(lines, _LINES_AT_ONCE, _INSERT_BYTES):
            batch = admit(chunk, {plan.id: plan}, time.time(), source, trials=trials)
            receipt.add(batch.accepted, batch.refusals, batch.unknown_fields)
            yield batch.rows

    for kind, run in groupby(pieces, type):
        if kind is Line:
            yield from of_lines(cast(Iterator[Line], run))
            continue
        for rows in cast(Iterator[TableRows], run):
            # A trial's requests are stamped one by one.
            if trials or not rows.are_valid(plan, time.time()):
                yield from of_lines(rows)
            else:
                receipt.accepted += len(rows.numbers)
                yield rows
                yield from of_lines(rows.others)


def _insert(store: Store, rows: bytes | TableRows, arrived: int) -> None:
    if isinstance(rows, bytes):
        store.insert("events", stamp_arrival(rows, arrived))
    else:
        table = rows.stored()
        store.insert_columns(
            "events", table.append_column("arrived", pa.repeat(arrived, len(table)))
        )


def _joined(blocks: Iterable[bytes | TableRows]) -> Iterator[bytes | TableRows]:
    waiting: list[bytes] = []
    for block in blocks:
        if isinstance(block, TableRows):
            yield block
            continue
        waiting.append(block)
        if sum(map(len, waiting)) >= _INSERT_BYTES:
            yield b"".join(waiting)
            waiting.clear()
    if any(waiting):
        yield b"".join(waiting)


def judge(store: Store, plan: Plan, reviewed_at: Iterable[float] = ()) -> Judgement:
    """The verdict on everything in the store, as of its newest event.

    `reviewed_at` are the times of review sheets, which do not show how long the feeds went on.
    """
    first, newest = store.rows(
        f"""
        SELECT minIf(time, {STAMPED}) / 1e6, max(time) / 1e6
        FROM events WHERE time > 0 AND NOT salvaged
            AND NOT (sample = 'random' AND time IN {{reviews:Array(Int64)}})
        """,
        experiment=plan.id,
        reviews=list(map(microseconds, reviewed_at)),
    )[0]
    later_steps = [start.timestamp() for start in plan.step_starts]
    if later_steps and not newest:
        raise UserError("the plan has step_starts, but no row has a time; map `time` in [columns]")
    rollout = Rollout(plan, (min([first, *later_steps]), *later_steps))
    if recorded := plan.recorded:
        pauses = tuple((start.timestamp(), end.timestamp()) for start, end in recorded.pauses)
        starts = tuple(start.timestamp() for start in recorded.step_starts)
        dismissed = Dismissal(reports=frozenset(recorded.dismissed))
        rollout = Rollout(plan, starts, pauses=pauses, dismissed=dismissed)
        newest = recorded.as_of.timestamp()
    scanner = Scanner(store, time.time)
    observer = Observer(store, plan, access=lambda: scanner.access, sealed=True)
    scanner.sweep()
    seen = observer.observe(rollout, newest)
    findings = attribute(scanner.failures, rollout)
    verdict = settle(with_unlisted(assess(rollout, seen), observer.unlisted), rollout, findings)
    if recorded and recorded.has_dismissals:
        note = Note(code="dismissed_before", message="evidence was dismissed before the export")
        verdict = verdict.model_copy(update={"warnings": [note, *verdict.warnings]})
    return Judgement(verdict, rollout, seen, findings, observer.facts)
