"""Traffic through a rollout's own routing, on a clock that the test moves."""

import itertools
import random

from stopline.dashboards.alerts.pager import Pager, Situation
from stopline.dashboards.document.language import language
from stopline.dashboards.document.render import to_file
from stopline.dashboards.report.data import ReportData, Source
from stopline.dashboards.report.layout import outline
from stopline.service.web.routing_table import route_of
from tests.support.events import TASK_SUCCESS, event, lines, plan_text, request

_numbers = itertools.count()


def serve(service, clock, requests, seconds=60, *, errors=0.0, slower=1.0, reasks=0.2, both=False):
    """From new users. The keywords are of the candidate, or with `both`, of the baseline too."""
    route, events = route_of(service.rollouts["exp"]), []
    rng = random.Random(clock.now)
    for nth in range(requests):
        user, time = f"v{clock.now}-{nth}", clock.now + seconds * (nth + 1) / requests
        arm, enrolled, *_ = route.assign(user)
        error_rate, pace, reask_rate = (
            (errors, slower, reasks) if both or arm != "control" else (0, 1, 0.2)
        )
        fields = {
            "status": "error" if rng.random() < error_rate else "answered",
            "latency_ms": {"total": pace * rng.lognormvariate(7, 0.4)},
        }
        events.append(request(id_ := f"s{next(_numbers)}", user, enrolled and arm, time, **fields))
        events += [event("reask", id_, time)] * (rng.random() < reask_rate)
    clock.now += seconds
    service.ingest(lines(events), "test")
    return service.monitor.look("exp")


def promote(service, clock, tables=TASK_SUCCESS, **keys):
    service.commands.start(
        plan_text(tables, **{"step_time": "0s", "window": "0s", "stale_after": "1h"} | keys), "ann"
    )
    serve(service, clock, 2_400, reasks=0.1)
    clock.now += 1 + service.rollouts["exp"].plan.window
    return service.commands.run("exp", "promote", "ann", "ship it")


def pages(service):
    standing = service.failures.standing
    rollouts = [(rollout, standing.of(name)) for name, rollout in service.rollouts.all.items()]
    return Pager().snapshot(Situation(rollouts, standing.of(None), [], [])).pages


def report(service, lang="en"):
    data = ReportData(*service.monitor.present("exp"), Source(""))
    return to_file(outline(data, language(lang)), "md")
