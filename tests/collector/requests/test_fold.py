"""The fold of requests with one event each, which skips the grouping."""

from stopline.collector.events.schema import FIELDS
from stopline.collector.events.validate import admit, stamp_arrival
from stopline.collector.requests.fold_sql import plan_parameters, requests_sql
from tests.support.events import T0, lines, plan, request

PLAN = plan()
EVERY_FIELD = {
    **dict.fromkeys(("org", "session", "difficulty", "failed_stage", "trace_id"), "x"),
    **dict.fromkeys(("groups", "retrieved", "context", "cited", "expected"), ("a", "b")),
    **{name: {"a": 1, "b": None} for name in ("latency_ms", "tokens", "outcomes")},
    **{"versions": {"model": "m"}, "attributes": {"team": "it"}},
    **{"status": "error", "expected_status": "abstained", "cost": 0.5, "trace_spans": 2},
}


def test_every_column_is_the_same_without_grouping(store):
    """An aggregate that `_OF_ONE_EVENT` lacks or gets wrong fails here, whoever reads it."""
    events = [
        request("full", **EVERY_FIELD),
        request("bare"),
        request("begun", status="started", context=[], outcomes={}),
    ]
    assert events[0].keys() >= FIELDS["request"].keys()
    store.insert("events", stamp_arrival(admit(lines(events), {}, T0, "").rows, 1))
    grouped, single = (
        store.rows(f"{requests_sql(grouped=each)} ORDER BY request_id", **plan_parameters(PLAN))
        for each in (True, False)
    )
    assert len(single) == len(events)
    assert repr(single) == repr(grouped)  # as text, since nan equals nothing
