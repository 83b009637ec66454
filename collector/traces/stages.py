"""What a trace's retriever, reranker, model and tool spans say. Each list is in order of start."""

from bisect import bisect
from collections.abc import Sequence
from typing import Any

from stopline.collector.events.schema import MAX_LIST_LENGTH, MAX_MAP_LENGTH, MAX_NAME_LENGTH
from stopline.collector.traces.conventions import STOPS, Ending
from stopline.collector.traces.spans import Span

_NEAR = 32  # two spans of one call begin together, give or take other calls in parallel


def busy_ms(spans: Sequence[Span]) -> float:
    """The time in which any ran, so that nested and parallel spans count once."""
    total = until = 0
    for span in spans:
        if span.end > until:
            total, until = total + span.end - max(span.start, until), span.end
    return total / 1e3


def retrieved(retrievers: Sequence[Span]) -> list[str] | None:
    """Where one retriever wraps another, its own list counts if it has one."""
    listed = {span.id for span in retrievers if span.documents is not None}
    wrappers, found = {span.parent for span in retrievers}, list[str]()
    for span in retrievers:
        if span.parent not in listed:
            if span.documents is None and span.id not in wrappers:
                return None
            found += span.documents or ()
    distinct = list(dict.fromkeys(found))
    return distinct if listed and len(distinct) <= MAX_LIST_LENGTH else None


def ending(calls: Sequence[Span], others: Sequence[Span]) -> Ending | None:
    """How the last call failed, unless another made up for it."""
    last = calls[-1]
    if last.ending:
        is_made_up = any(not call.ending and call.end > last.start for call in calls)
        return None if is_made_up else last.ending
    # OpenLLMetry marks a stop on the chain alone.
    chain = (span for span in others if span.id == last.parent and last.output is None)
    return next((span.ending for span in chain if span.ending in STOPS), None)


def usage(calls: Sequence[Span]) -> dict[str, Any]:
    """A request's `versions`, `tokens` and `cost`. A sum that lacks one call's share is unknown."""
    calls = _each_once(calls) if len(calls) > 1 else calls
    billed = [c for c in calls if c.output is not None or c.ending not in ("error", "timeout")]
    models = sorted({call.model or "" for call in billed or calls})
    versions = {"model": "+".join(filter(None, models))[:MAX_NAME_LENGTH]}
    if len(models) == 1 and (served := {call.served_model for call in billed}):
        versions["served_model"] = (len(served) == 1 and served.pop()) or ""
    tokens: dict[str, float] = {}
    for side in ("input", "output"):
        counts = [getattr(call, side) for call in billed]
        if counts and None not in counts:
            tokens[side] = sum(counts)
            for call in billed if 1 < len(models) < MAX_MAP_LENGTH // 2 else ():
                share = f"{side}:{call.model or ''}"
                tokens[share] = tokens.get(share, 0) + getattr(call, side)
    costs = [call.cost for call in billed if call.cost is not None]
    return {
        "versions": {name: version for name, version in versions.items() if version},
        "tokens": tokens,
        "cost": sum(costs) if costs and len(costs) == len(billed) else None,
    }


def _each_once(calls: Sequence[Span]) -> list[Span]:
    """A framework's span wraps that of its model, and two instrumentations may see one call."""
    parents = {call.parent for call in calls}
    counted_within = {call.parent for call in calls if call.output is not None}
    counting = {c.id for c in calls if c.output is not None and c.id not in counted_within}
    unwrapped = [
        call
        for call in calls
        if call.id in counting or not (call.id in parents or call.parent in counting)
    ]
    if len({call.library for call in unwrapped}) < 2:
        return unwrapped
    kept: list[Span] = []
    for call in sorted(unwrapped, key=lambda call: call.output is None):
        at = bisect(kept, call.start, key=lambda other: other.start)
        if not any(_repeats(call, other) for other in kept[max(0, at - _NEAR) : at + _NEAR]):
            kept.insert(at, call)
    return kept


def _repeats(call: Span, other: Span) -> bool:
    return (
        call.library != other.library
        and call.start < other.end
        and other.start < call.end
        and (call.output is None or (call.input, call.output) == (other.input, other.output))
    )
