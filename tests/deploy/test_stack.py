"""The image, Compose and Kubernetes files, as far as they can be tested with no engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import typer

from stopline.collector.store.url import parse_address
from stopline.dashboards.alerts.definitions import ALERTS, DATA_LOST, PAGES
from stopline.service.cli.main import app
from tests.deploy.controllers import DEPLOY, IN_CLUSTER, manifests
from tests.support.canary import Canary
from tests.support.manual import page
from tests.support.services import STOPLINE, environment, http_client

ROOT = DEPLOY.parent
COMPOSE_NOTES, KUBERNETES_NOTES = (
    page(f"deploy/README.md#{at}") for at in ("compose", "kubernetes")
)
SECRETS = ("ADMIN_TOKEN", "CLICKHOUSE_PASSWORD", "GRAFANA_PASSWORD")
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
IMAGE = dict(re.findall(r"^([A-Z]+) (.*)", DOCKERFILE, re.MULTILINE))  # the last of each
IMAGE_VARIABLES = dict(pair.split("=", 1) for pair in IMAGE["ENV"].split())
KUBERNETES = manifests("kubernetes/stopline.yaml")
POD = KUBERNETES[0]["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]


def serve_options(variables, monkeypatch):
    """What `stopline serve` makes of these variables. It must know every one."""
    command = typer.main.get_command(app).commands["serve"]
    known = {option.envvar for option in command.params} | {"STOPLINE_TOKEN"}
    own = {name: value for name, value in variables.items() if name.startswith("STOPLINE_")}
    assert own.keys() <= known
    monkeypatch.setattr(os, "environ", environment(**own))
    return command.make_context("serve", []).params


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of deploy/, with the .env that the page's own command makes."""
    top = tmp_path_factory.mktemp("checkout")
    shutil.copytree(DEPLOY, top / "deploy", ignore=shutil.ignore_patterns(".env"))
    script = re.search(r"```sh\n(cd deploy\n.*?)```", COMPOSE_NOTES, re.DOTALL)[1]
    subprocess.run(["sh", "-ec", script], cwd=top, check=True)
    assert (top / "deploy/.env").stat().st_mode & 0o777 == 0o600
    assert subprocess.run(["sh", "-ec", script], cwd=top, capture_output=True).returncode
    return top


@pytest.fixture(scope="module")
def compose(program, checkout):
    def config(**variables):
        command = [program("docker-compose"), "config", "--format", "json"]
        variables["HOME"] = str(checkout)
        return subprocess.run(
            command, cwd=checkout / "deploy", env=variables, capture_output=True, text=True
        )

    return config


@pytest.fixture(scope="module")
def services(compose):
    done = compose()
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_compose_has_no_default_password_and_publishes_only_on_loopback(compose, services):
    for name in SECRETS:
        refused = compose(**{name: ""})
        assert refused.returncode
        assert f"{name} is missing a value: set it in deploy/.env" in refused.stderr
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert {port["published"] for port in ports} == set(
        re.findall(r"127.0.0.1:(\d+)", COMPOSE_NOTES)
    )
    assert not any("." in service["image"].rpartition("/")[0] for service in services.values())


def test_composes_stopline_finds_the_other_services(services, monkeypatch):
    options = serve_options(IMAGE_VARIABLES | services["stopline"]["environment"], monkeypatch)
    store, clickhouse = parse_address(options["clickhouse"]), services["clickhouse"]["environment"]
    assert {store.host, urlsplit(options["alertmanager"][0]).hostname} <= services.keys()
    assert store.user == clickhouse["CLICKHOUSE_USER"]
    assert store.password == clickhouse["CLICKHOUSE_PASSWORD"]
    listeners = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert options["brokers"] in re.findall(r"://([^,]+)", listeners)
    created = re.findall(r"--topic (\S+)", services["kafka-topics"]["command"][0])
    assert created == [options["topic"], options["urgent_topic"]]
    assert Path(options["data"]).is_relative_to(services["stopline"]["volumes"][0]["target"])
    assert options["port"] == services["stopline"]["ports"][0]["target"]


def test_compose_mounts_what_the_monitoring_files_refer_to(services):
    def mounted(name):
        binds = [each for each in services[name]["volumes"] if each["type"] == "bind"]
        assert all(list(Path(each["source"]).iterdir()) for each in binds)
        return {each["target"] for each in services[name]["volumes"]}

    provider = manifests("grafana/provisioning/dashboards/stopline.yml")[0]["providers"][0]
    assert {provider["options"]["path"], "/etc/grafana/provisioning"} <= mounted("grafana")
    scrape = manifests("prometheus/prometheus.yml")[0]["scrape_configs"][0]
    token = Path(scrape["authorization"]["credentials_file"])
    assert {str(token.parent), "/etc/prometheus"} <= mounted("prometheus")
    assert services["metrics-token"]["command"][0].endswith(f">{token.name}")
    assert "/etc/alertmanager" in mounted("alertmanager")
    logs = services["clickhouse"]["volumes"][0]
    assert Path(logs["source"]).is_file()
    assert logs["target"].startswith("/etc/clickhouse-server/config.d/")
    slack = manifests("alertmanager/alertmanager.yml")[0]["global"]["slack_api_url_file"]
    assert slack in [secret["target"] for secret in services["alertmanager"]["secrets"]]


def test_in_compose_each_alert_has_one_way_to_alertmanager(services):
    assert "--config.file=/etc/prometheus/without-pages.yml" in services["prometheus"]["command"]
    (ours,) = manifests("prometheus/without-pages.yml")
    by_round, by_name = ours["alerting"].pop("alert_relabel_configs")
    assert [ours] == manifests("prometheus/prometheus.yml")
    (label,) = by_round["source_labels"]
    dropped = {
        a for a in ALERTS if re.search(rf"\b{label}\)", a.query) or a.name == by_name["regex"]
    }
    assert dropped == {*PAGES.values(), DATA_LOST}


@pytest.mark.slow
def test_composes_token_step_gives_prometheus_a_token_that_only_reads(services, live, tmp_path):
    step = services["metrics-token"]
    assert step["environment"].keys() == {"STOPLINE_URL", "STOPLINE_TOKEN"}
    path = f"{Path(STOPLINE).parent}{os.pathsep}{os.defpath}"
    variables = environment(STOPLINE_URL=live.url, STOPLINE_TOKEN=live.token, PATH=path)
    for _ in range(2):  # it runs again at every `up`
        command = step["entrypoint"] + step["command"]
        subprocess.run(command, cwd=tmp_path, env=variables, check=True, capture_output=True)
    with http_client(live.url, (tmp_path / "stopline_metrics_token").read_text().strip()) as http:
        assert http.get("/metrics").status_code == 200
        refusal = http.post("/v1/events", content="")
        assert refusal.status_code == 403
        assert refusal.json()["detail"].endswith("may not send; that takes ingest or admin")


def test_the_build_context_is_the_package_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    needed |= {"pyproject.toml", "LICENSE", re.search(r"--constraint (\S+)", DOCKERFILE)[1]}
    rules = (ROOT / ".dockerignore").read_text().splitlines()[1:]
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed


def test_the_image_serves_as_a_user_who_is_not_root(live, monkeypatch):
    assert json.loads(IMAGE["ENTRYPOINT"]) + json.loads(IMAGE["CMD"]) == ["stopline", "serve"]
    assert IMAGE["USER"].split(":")[0] == str(POD["securityContext"]["runAsUser"]) != "0"
    _, *check = json.loads(IMAGE["HEALTHCHECK"].partition("CMD")[2])
    variables = environment(STOPLINE_PORT=urlsplit(live.url).port)
    subprocess.run([sys.executable, *check], env=variables, check=True)


@pytest.mark.parametrize("manifest", KUBERNETES + manifests("argo/rollout.yaml")[1:3])
def test_kubernetes_objects_fit_the_strict_schemas(manifest):
    kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_the_pod_gets_what_the_page_creates_and_is_where_the_controllers_look(monkeypatch):
    secrets = {each["name"]: each["valueFrom"]["secretKeyRef"]["key"] for each in CONTAINER["env"]}
    assert set(secrets.values()) == set(re.findall(r"--from-literal=([\w-]+)=", KUBERNETES_NOTES))
    options = serve_options(IMAGE_VARIABLES | secrets, monkeypatch)
    assert Path(options["data"]).is_relative_to(CONTAINER["volumeMounts"][0]["mountPath"])
    assert options["port"] == CONTAINER["ports"][0]["containerPort"]
    assert POD["enableServiceLinks"] is False
    service = KUBERNETES[1]
    address = "{name}.{namespace}:{port}".format(
        **service["spec"]["ports"][0] | service["metadata"]
    )
    assert address == IN_CLUSTER


def test_no_probe_takes_a_pod_away_from_a_halt_while_the_store_is_down(live):
    canary = Canary(live)
    with canary.store_down():
        assert live.http.get("/readyz").status_code == 503
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert live.http.get(CONTAINER[probe]["httpGet"]["path"]).status_code == 200
        live.http.post(f"{canary.path}/halt", json={"reason": "in an outage"})
        assert live.http.get("/v1/config").json()["experiments"][0]["state"] == "halted"
