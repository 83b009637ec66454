"""The examples in the pages for an assistant's engineer, against the real service."""

import asyncio
import json
import subprocess
from types import SimpleNamespace

import pytest
from openfeature import api

from stopline_client import Stopline
from tests.client.test_bucket import JAVASCRIPT
from tests.support.canary import Canary
from tests.support.events import plan_text, user_in
from tests.support.services import environment, eventually
from tests.test_docs import blocks, page

pytestmark = pytest.mark.slow


@pytest.fixture
def canary(live, monkeypatch):
    monkeypatch.setenv("STOPLINE_URL", live.url)
    monkeypatch.setenv("STOPLINE_TOKEN", "ingest")
    return Canary(live, "reranker-v2", *blocks("docs/client.md", "toml"))


@pytest.fixture
def run(canary):
    """Runs blocks of Python in one namespace, which it gives back."""
    names, clients = {}, set()

    def execute(*examples, **given):
        names.update(given)
        for example in examples:
            exec(example, names)
            if isinstance(client := names.get("stopline"), Stopline):
                clients.add(client)
                assert client.wait_until_ready(120)
        return names

    yield execute
    for client in clients:
        client.close(120)
        stats = client.stats()
        assert (stats.dropped, stats.refused, stats.mended) == (0, 0, 0), stats


async def generate_tokens(question):
    for token in question.split():
        yield token


def test_the_clients_guide(canary, run):
    *guide, violations = blocks("docs/client.md", "python")
    rerankers = []
    names = run(
        *(example.replace("flush()", "flush(120)") for example in guide),
        search=lambda question, reranker: rerankers.append(reranker) or ["it/vpn", "it/wifi"],
        generate=lambda question, documents: ("Use the portal.", documents[:1]),
        generate_tokens=generate_tokens,
        model=SimpleNamespace(encode=lambda text: [len(text), 1.0]),
    )

    async def read_stream():
        return [token async for token in names["stream"]("ari", "two words")]

    assert asyncio.run(read_stream()) == ["two", "words"]
    assert (rerankers, names["stopline"].assign("reranker-v2", "ari").arm) == (
        ["bge-v2"] * 2,
        "candidate",
    )
    assert names["stopline"].flush(120)
    verdict = canary.verdict()
    assert (verdict["state"], verdict["arms"]["candidate"]["requests"]) == ("running", 3)
    reasks = "SELECT groupArray(request_id) FROM events WHERE type = 'reask'"
    assert canary.live.service.store.value(reasks) == [names["request_id"]]
    timed = "SELECT count() FROM events WHERE mapContains(latency_ms, 'first_token')"
    assert canary.live.service.store.value(timed) == 1
    run(violations)
    assert names["stopline"].flush(120)
    rules = {reason["rule"] for reason in canary.verdict()["reasons"]}
    assert rules == {"critical.permission", "critical.pii_leak"}


def test_the_page_for_other_languages(canary, run, program):
    assignment = json.loads(*blocks("docs/client.md", "json"))
    table = json.loads(*blocks("client/README.md", "json"))
    _, curl = blocks("docs/client.md", "sh")
    variables = environment(STOPLINE_URL=canary.live.url, STOPLINE_TOKEN="ingest")
    assert json.loads(subprocess.check_output(curl, shell=True, env=variables)) == assignment
    assert canary.live.http.get("/v1/config").json()["experiments"] == table["experiments"]
    run(*blocks("client/README.md", "python"))
    api.clear_providers()

    (script,) = blocks("client/README.md", "js")
    script += f"console.log(...{json.dumps(list(JAVASCRIPT))}.map((id) => bucket('exp', id)))"
    printed = subprocess.check_output([program("node"), "-e", script], text=True).split()
    assert printed == list(map(str, JAVASCRIPT.values()))
    assert f"| Bucket | {' | '.join(printed)} |" in page("client/README.md")


def test_a_gateway_whose_route_is_broken_shows_as_contamination(canary, run, monkeypatch):
    names = run(*blocks("docs/api.md", "python"))
    users = [user_in(*buckets, "reranker-v2") for buckets in [(0, 5_000), (5_500, 10_000)]]
    headers = [list(names["arm_headers"](user).values()) for user in ("ari", *users)]
    assert headers == [
        ["reranker-v2=candidate", "yes"],
        ["reranker-v2=control", "yes"],
        ["reranker-v2=control", "no"],
    ]

    def contaminated_after(user, pod_of):
        monkeypatch.setenv("CANDIDATE_IN", pod_of)
        names["answer"](user, names["arm_headers"](user))
        assert names["stopline"].flush(120)
        return canary.verdict()["checks"]["contamination"]["units"]

    assert [contaminated_after(user, "an-earlier-one") for user in users] == [0, 0]
    assert contaminated_after("ari", "reranker-v2") == 0
    assert contaminated_after(user_in(5_000, 5_500, "reranker-v2"), "an-earlier-one") == 1


def test_the_gateway_and_the_pod_serve_an_audience_while_a_trial_runs(canary, run, monkeypatch):
    narrow = plan_text(id="narrow", ramp=[50]) + '[audience]\ndepartment = ["it"]\n'
    Canary(canary.live, "narrow", narrow)
    Canary(canary.live, "rehearsal", trial=True, ramp=[50])
    names, user = run(*blocks("docs/api.md", "python")), user_in(5_000, 10_000, "narrow")

    def served(department, pod_of):
        monkeypatch.setenv("CANDIDATE_IN", pod_of)
        given = {"attributes": {"department": department}}
        request_id = names["answer"](user, names["arm_headers"](user, "narrow", **given), **given)
        assert names["stopline"].flush(120)
        query = """SELECT DISTINCT arms['narrow'], arms['rehearsal'] != '', attributes['department']
            FROM events WHERE request_id = {id:String}"""
        (row,) = canary.live.service.store.rows(query, id=request_id)
        return tuple(row)

    assert served("it", pod_of="narrow") == ("candidate", True, "it")
    assert served("hr", pod_of="no-experiment") == ("", True, "hr")


def test_a_candidates_pod_stamps_what_it_serves_after_a_halt(canary, run, monkeypatch):
    canary = Canary(canary.live, "winner")
    canary.promote()
    canary.command("archive")
    names = run(*blocks("docs/api.md", "python"))
    monkeypatch.setenv("CANDIDATE_IN", "winner")

    def served():
        headers = names["arm_headers"]("ari", "winner")
        request_id = names["answer"]("ari", headers)
        assert names["stopline"].flush(120)
        query = "SELECT DISTINCT arms['winner'] FROM events WHERE request_id = {id:String}"
        ((stamp,),) = canary.live.service.store.rows(query, id=request_id)
        return headers["x-stopline-arm"], stamp

    assert served() == ("winner=candidate", "")
    canary.command("halt")
    eventually(lambda: names["stopline"].assign("winner", "ari").arm == "control")
    assert served() == ("winner=control", "candidate")
