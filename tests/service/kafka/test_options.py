"""The Kafka options of `stopline serve`, and the manual's account of them."""

import re
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from stopline.analysis.errors import UserError
from stopline.collector.kafka.settings import KafkaSettings
from stopline.service.cli.kafka import with_kafka_options
from tests.support.events import plan_text

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[3] / "docs" / "events.md"


def invoke(arguments, **variables):
    app, seen = typer.Typer(add_completion=False, rich_markup_mode=None), []

    @app.command()
    @with_kafka_options
    def command(kafka=None):
        seen.append(kafka)

    result = CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False)
    return seen[0] if seen else result.output


def test_options_and_variables_give_the_same_settings():
    expected = KafkaSettings(
        "a:1, [::1]:2", "t", None, "g", 7, True, sasl="PLAIN", user="u", password="p"
    )
    values = {"topic": "t", "urgent-topic": "none", "group": "g", "session-seconds": "7"}
    values |= {"sasl": "PLAIN", "user": "u"}
    options = [f"--kafka-{name}={value}" for name, value in values.items()]
    variables = {f"STOPLINE_KAFKA_{k.upper().replace('-', '_')}": v for k, v in values.items()}
    secret = {"STOPLINE_KAFKA_PASSWORD": "p\n"}

    assert invoke(["--kafka", expected.brokers, "--kafka-tls", *options], **secret) == expected
    variables |= {"STOPLINE_KAFKA": expected.brokers, "STOPLINE_KAFKA_TLS": "true"}
    assert invoke([], **variables, **secret) == expected
    assert expected.client_options()["bootstrap_servers"] == ["a:1", "[::1]:2"]
    assert invoke([]) is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--kafka-topic t", "but no broker; add --kafka"),
        ("--kafka=", "broker 1 is not HOST:PORT"),
        ("--kafka a:1,kafka://me:s3cret@b:2", "broker 2 is not HOST:PORT"),
        ("--kafka a:99999", "broker 1 is not HOST:PORT"),
        ("--kafka a --kafka-topic x,y", '--kafka-topic is "x,y"; use one name'),
        ("--kafka a --kafka-topic t --kafka-urgent-topic t", "name another topic, or `none`"),
        ("--kafka a --kafka-sasl PLAIN --kafka-user u", "needs both --kafka-user and STOPLINE_"),
        ("--kafka a --kafka-user u", "but no mechanism; add --kafka-sasl"),
        ("--kafka a --kafka-key client.key", "add --kafka-cert"),
        ("--kafka a --kafka-ca nothing.pem", "cannot read nothing.pem (no such file"),
        ("--kafka a --kafka-ca client.key", "cannot read client.key (OpenSSL refuses it)"),
        ("--kafka a --kafka-cert client.pem --kafka-key client.key", "KAFKA_KEY_PASSWORD"),
        ("--kafka a --kafka-cert client.pem --kafka-key ca.key", "files that belong together"),
    ],
)
def test_a_mistake_gets_one_message_with_its_remedy(arguments, words, certificates, monkeypatch):
    monkeypatch.chdir(certificates)
    with pytest.raises(UserError) as caught:
        invoke(arguments.split())

    assert words in str(caught.value)
    assert "s3cret" not in str(caught.value)


def test_the_manual_lists_every_option():
    def options(text):
        return set(re.findall(r"--kafka(?:-[a-z]+)*", text))

    assert options(MANUAL.read_text()) == options(invoke(["--help"]))


def test_the_manuals_producer_halts_the_experiment(service, topics, broker):
    service.commands.start(plan_text(id="reranker-v2"), "test")
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    ours = {"localhost:9092": broker.address}
    ours |= {KafkaSettings.topic: topics.main, KafkaSettings.urgent_topic: topics.urgent}
    for theirs, name in ours.items():
        example = example.replace(theirs, name)

    exec(example, {})
    topics.feed(service)
    topics.drain()

    verdict = service.monitor.look("reranker-v2")
    assert (verdict.state, verdict.arms["candidate"].requests) == ("halted", 1)
