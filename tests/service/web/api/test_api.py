import gzip
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from stopline.service.web.bodies import MAX_BODY_BYTES
from stopline_client.bucket import bucket
from tests.support.events import access, body, event, plan_text, request, traffic, user_in
from tests.support.services import eventually

CANARY_USER = user_in(5_000, 5_500)


@pytest.fixture
def http(live):
    assert live.http.post("/v1/experiments", content=plan_text(ramp=[5, 50])).status_code == 201
    return live.http


def assignment(http, user=CANARY_USER):
    return http.get("/v1/experiments/exp/assignment", params={"user": user}).json()


def verdict(http, fresh=True):
    return http.get("/v1/experiments/exp/verdict", params={"fresh": fresh}).json()


def test_a_plan_is_frozen_when_it_starts(http):
    same = "# only a comment differs\n" + plan_text(ramp=[5, 50])
    assert http.post("/v1/experiments", content=same).status_code == 200
    assert http.post("/v1/experiments", content=plan_text(ramp=[5, 25])).status_code == 409
    invalid = http.post("/v1/experiments", content=plan_text(id="other", alpha=5))
    assert invalid.status_code == 422
    assert "alpha is 5; use a fraction such as 0.05" in invalid.json()["detail"]
    assert [e["experiment"] for e in http.get("/v1/experiments").json()] == ["exp"]


def test_assignment_follows_the_bucket(http):
    expected = {"arm": "candidate", "enrolled": True, "bucket": bucket("exp", CANARY_USER)}
    assert assignment(http) == expected | {"config": {}}
    assert (
        assignment(http, user_in(0, 5_000)).items() >= {"arm": "control", "enrolled": True}.items()
    )
    unopened = assignment(http, user_in(5_500, 10_000))
    assert (unopened["arm"], unopened["enrolled"]) == ("control", False)
    assert http.get("/v1/experiments/exp/assignment").status_code == 422
    missing = http.get("/v1/experiments/epx/assignment?user=u")
    assert missing.status_code == 404
    assert 'did you mean "exp"' in missing.json()["detail"]


def test_a_violation_takes_effect_before_the_reply(http):
    violation = event("violation", "r-1", time.time(), kind="permission", user=CANARY_USER)
    assert http.post("/v1/events", json=violation).json() == {"accepted": 1, "rejected": []}
    assert assignment(http).items() >= {"arm": "control", "enrolled": False}.items()
    halted = verdict(http, fresh=False)
    assert (halted["state"], halted["decision"]) == ("halted", "halt")
    assert [(r["rule"], r["arm"], r["requests"]) for r in halted["reasons"]] == [
        ("critical.permission", "candidate", ["r-1"])
    ]


def test_a_derived_failure_halts_with_nobody_asking_for_a_look(http):
    leak = request("r-1", CANARY_USER, time=time.time(), context=["secret#1"])
    http.post("/v1/events", json=[access("secret", False), leak]).raise_for_status()
    eventually(lambda: assignment(http)["arm"] == "control")


def test_the_monitor_halts_on_harm_by_itself(live):
    live.http.post("/v1/experiments", content=plan_text()).raise_for_status()
    events = traffic(600, time.time() - 3_600, success=(0.9, 0.4))
    live.http.post("/v1/events", content=body(events)).raise_for_status()
    eventually(lambda: assignment(live.http)["arm"] == "control")
    assert verdict(live.http, fresh=False)["reasons"][0]["rule"] == "harm.task_success"


def test_good_lines_are_kept_beside_refused_ones(http):
    now = time.time()
    good, bad = request("r-1", CANARY_USER, time=now, question="?"), request("r-2", 4.5, time=now)
    reply = http.post("/v1/events", content=body([good, b"", bad]))
    assert reply.status_code == 422
    assert reply.json() == {
        "accepted": 1,
        "rejected": [
            {"line": 3, "error": "user is 4.5; use a string of 1 to 512 characters, or an integer"}
        ],
        "unknown_fields": ["question"],
    }
    assert verdict(http)["arms"]["candidate"] == {"units": 1, "requests": 1}


def test_bodies_may_be_gzipped_and_are_bounded_after_unzipping(http):
    def post(content):
        return http.post("/v1/events", content=content, headers={"Content-Encoding": "gzip"})

    assert post(gzip.compress(body([request("r-1")]))).json()["accepted"] == 1
    assert post(gzip.compress(b" " * (MAX_BODY_BYTES + 1))).status_code == 413
    assert post(gzip.compress(body([request("r-2")]))[:-9]).status_code == 400


def test_commands_need_a_reason_and_a_state_that_allows_them(http):
    def command(action):
        return http.post(f"/v1/experiments/exp/{action}", json={"reason": "because"}).status_code

    assert http.post("/v1/experiments/exp/halt", json={"reason": " "}).status_code == 422
    assert [command(a) for a in ("resume", "advance", "promote", "archive")] == [409] * 4
    assert (command("pause"), assignment(http)["arm"]) == (200, "control")
    assert (command("resume"), assignment(http)["arm"]) == (200, "candidate")
    assert [command(a) for a in ("halt", "halt", "resume", "archive")] == [200, 200, 409, 200]
    log = http.get("/v1/experiments/exp").json()["log"]
    assert [e["action"] for e in log] == ["start", "pause", "resume", "halt", "archive"]
    assert {e["actor"] for e in log} == {"admin"}


def test_a_bare_curl_can_halt(http):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = http.post("/v1/experiments/exp/halt", content='{"reason": "now"}', headers=form)
    assert reply.json()["state"] == "halted"


def test_a_long_poll_returns_the_halt(http):
    before = http.get("/v1/config").json()
    assert before["experiments"][0]["enrolled"]["candidate"] == [5_000, 5_500]
    assert 0 < before["lease_seconds"] <= 30
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(http.get, "/v1/config", params={"since": before["version"]})
        http.post("/v1/experiments/exp/halt", json={"reason": "test"})
        assert poll.result().json()["experiments"][0]["enrolled"] == {}


def test_only_the_probes_feedback_and_sign_in_need_no_token(live):
    open_paths = set()
    for path, methods in live.http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            url = path.replace("{id}", "exp")
            reply = live.http.request(method, url, headers={"Authorization": "Bearer wrong"})
            if reply.status_code != 401:
                open_paths.add(path)
    assert open_paths == {"/healthz", "/readyz", "/v1/feedback"}


def test_the_openapi_page_opens_with_a_basic_password_that_no_other_site_can_use(live):
    assert httpx.get(live.url + "/docs").headers["WWW-Authenticate"].startswith("Basic")
    page = httpx.get(live.url + "/docs", auth=("", live.token))
    assert "/docs/assets/swagger-ui-bundle.js" in page.text
    assert "https://" not in page.text
    assert httpx.get(live.url + "/docs/assets/swagger-ui-bundle.js").status_code == 200
    forged = {"auth": ("", live.token), "headers": {"Origin": "https://example.com"}}
    assert httpx.post(live.url + "/v1/events", content="", **forged).status_code == 401


def test_twelve_threads_can_send_look_scrape_and_report_at_once(http):
    def work(thread):
        for batch in range(3):
            events = [request(f"r-{thread}-{batch}-{n}", CANARY_USER) for n in range(10)]
            http.post("/v1/events", content=body(events)).raise_for_status()
            assert verdict(http)["checks"]["freshness"]["ok"]
            http.get("/metrics").raise_for_status()
        http.get("/v1/experiments/exp/report?format=md").raise_for_status()

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(12)))
    assert verdict(http)["arms"]["candidate"]["requests"] == 360
