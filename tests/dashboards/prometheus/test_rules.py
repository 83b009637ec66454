"""Prometheus's own `promtool` shows each alert both firing and silent."""

import re
import subprocess

import pytest
import yaml

from stopline.dashboards import metrics
from stopline.dashboards.alerts.definitions import ALERTS, PAGES
from stopline.service.defaults import URL
from tests.support.prometheus import DEPLOY

# A sample a minute. The rules are read after 10 minutes.
ON, OFF = "1x10", "0x10"
UP = {"info": ON}
RUNNING = {'experiment_state{experiment="exp", state="running"}': ON}
PAGE = {"experiment": "exp", "rule": "critical.permission", "arm": "b", "round": "1"}


def page(kind, instance="a", round_=1):
    labels = PAGE | {"kind": kind, "instance": instance, "round": round_}
    pairs = ", ".join(f'{name}="{value}"' for name, value in labels.items())
    return f"page_unacknowledged{{{pairs}}}"


def check(cause):
    return f'check_failed{{experiment="exp", check="coverage", cause="{cause}"}}'


LEASE, LAG = 'lease_seconds{instance="a"}', 'kafka_lag_seconds{topic="events"}'
LOOK = 'look_age_seconds{instance="a", experiment="exp"}'
TRAFFIC = 'traffic_age_seconds{instance="a"}'
UNDELIVERED = 'undelivered_seconds{channel="slack-1"}'
CRITICAL = "StoplineCriticalFailure"

FIRING = {
    # The series is born at 1, in the last scrape, on two replicas.
    **{
        alert.name: (UP | {page(kind): "_x10 1", page(kind, "b"): "_x10 1"}, PAGE, "1")
        for kind, alert in PAGES.items()
    },
    "StoplineTrialFoundFailure": (
        UP | {'trial_found{experiment="exp", rule="critical.permission"}': ON},
        {"experiment": "exp", "rule": "critical.permission"},
        "",
    ),
    "StoplineCheckFailed": (
        UP | RUNNING | {check("data"): ON},
        {"experiment": "exp", "check": "coverage"},
        "",
    ),
    "StoplineWinnerUnchecked": (
        UP
        | {'experiment_state{experiment="exp", state="promoted"}': ON}
        | {'critical_incomplete{experiment="exp", rule="critical.permission", arm="b"}': ON},
        {"experiment": "exp", "arm": "b"},
        "",
    ),
    "StoplineKafkaBehind": (UP | {LAG: "90x10", LEASE: OFF}, {"topic": "events"}, "1m 30s"),
    "StoplineKafkaUnreachable": (UP | {"kafka_up": OFF, LEASE: OFF}, {}, ""),
    "StoplineKafkaMessagesLost": (UP | {"kafka_gaps": "2x10"}, {}, "2"),
    "StoplineStoreDataLost": (UP | {"store_losses": "2x10"}, {}, "2"),
    "StoplineDown": ({"info": "1x7 stale"}, {}, ""),
    "StoplineCriticalRulesBehind": (UP | {LEASE: OFF, LOOK: "300x10"}, {"instance": "a"}, ""),
    "StoplineMonitorBehind": (
        UP | {LEASE: "30x10", LOOK: "0+60x10", TRAFFIC: "5x10"},
        {"instance": "a"},
        "10m 0s",
    ),
    "StoplineNoticesUndelivered": (UP | {UNDELIVERED: "0+60x10"}, {"channel": "slack-1"}, "10m 0s"),
}
FIRING_TOO = {
    "a restart does not resolve a page": (
        {"info": "1x9 stale", page("candidate"): "1x9 stale"},
        PAGE,
    ),
    "a new failure is a new alert": (
        UP | {page("candidate"): "1x9 stale", page("candidate", round_=2): "_x10 1"},
        PAGE | {"round": "2"},
    ),
}
SILENT = {
    "all is well": {LEASE: "30x10", LOOK: "2x10", TRAFFIC: "9x10", LAG: "5x10", "kafka_up": ON}
    | {"kafka_gaps": OFF, UNDELIVERED: OFF},
    "pages were acknowledged": {page(kind): "1x9 0" for kind in PAGES},
    "the experiment was archived": {page(kind): "1x9 stale" for kind in PAGES},
    "an operator halted it": {'experiment_halted{experiment="exp"}': ON, check("data"): ON}
    | dict.fromkeys(RUNNING, OFF),
    "a quiet night": RUNNING | {check("silence"): ON, check("early"): ON},
    "a check failed for a moment": RUNNING | {check("data"): "_x8 1 1 1"},
    "a moment of trouble": {LEASE: "30x9 0", LAG: "0x9 90", "kafka_up": "1x9 0", LOOK: "2x9 200"},
    "one replica of two is down": {'info{instance="b"}': "1x2 stale"},
    "a restart after an acknowledgement": {"info": "1x9 stale", page("harm"): "1x8 0 stale"},
}


def scenario(name, series, firing=None, labels=None, value="1"):
    """Every alert but the one that is named must be silent."""
    expected = {alert.name: [] for alert in ALERTS}
    for alert in (alert for alert in ALERTS if alert.name == firing):
        about = "/experiments/exp" if "{experiment}" in alert.summary else ""
        annotations = {
            "summary": alert.summary.format(**labels),
            "description": alert.rule_description.format(**labels, value=value),
            "console_url": f"{URL}/console{about}",
            "runbook_url": f"docs/runbook.md#{firing.lower()}",
        }
        routing = {"service": "stopline", "severity": alert.severity}
        expected[firing] = [{"exp_labels": labels | routing, "exp_annotations": annotations}]
    return {
        "name": name,
        "interval": "1m",
        "input_series": [{"series": f"stopline_{s}", "values": v} for s, v in series.items()],
        "alert_rule_test": [
            {"eval_time": "10m", "alertname": alertname, "exp_alerts": alerts}
            for alertname, alerts in expected.items()
        ],
    }


@pytest.mark.slow
def test_each_alert_fires_alone_for_its_cause_and_is_otherwise_silent(program, tmp_path):
    assert set(FIRING) == {alert.name for alert in ALERTS}
    tests = [
        *(scenario(name, series, name, *shown) for name, (series, *shown) in FIRING.items()),
        *(scenario(name, s, CRITICAL, labels) for name, (s, labels) in FIRING_TOO.items()),
        *(scenario(name, UP | series) for name, series in SILENT.items()),
    ]
    path = tmp_path / "tests.yml"
    rule_files = [str(DEPLOY / "prometheus/rules.yml")]
    path.write_text(yaml.safe_dump({"rule_files": rule_files, "tests": tests}))
    done = subprocess.run(
        [program("promtool"), "test", "rules", path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_its_runbook_entry_and_each_metric_is_named():
    manual = (DEPLOY.parent / "docs/runbook.md").read_text()
    headings = re.findall(r"^### (Stopline\w+)$", manual, re.MULTILINE)
    assert headings == [*(alert.name for alert in ALERTS), "StoplineRolloutNews"]
    assert set(re.findall(r"`(stopline_\w+)", manual)) == {metric.name for metric in metrics.ALL}
