"""The list and its banners say who got what, and a leak has one count wherever it is read."""

import re

import pytest
from playwright.sync_api import expect

from stopline.service.alerting.recent_traffic import HALT_GRACE_SECONDS
from tests.support.alerting import violation
from tests.support.console import sign_in, start
from tests.support.events import TASK_SUCCESS, acl, plan_text, request
from tests.support.life import promote, serve
from tests.support.reports import LATENCY, PHONE, Parsed
from tests.support.services import TOKEN, http_client

pytestmark = pytest.mark.slow

EXPERIMENT = "/console/experiments/exp"


@pytest.fixture
def one(served):
    """A replica, with an admin's way to read its pages without a browser."""
    made = served()
    with http_client(made.url, None, follow_redirects=True) as made.console:
        made.console.post("/console/sign-in", data={"token": TOKEN})
        yield made


def words(html):
    return " ".join(Parsed(html).text.split())


def parts(one, tag, lang="en"):
    html = one.console.get(f"/console/?lang={lang}").text
    return [words(each) for each in re.findall(f"(?s)<{tag}[ >].*?</{tag}>", html)]


def leak(one, name, user, *documents):
    one.send(request(name, user, time=one.service.clock.now, groups=[], context=documents))
    one.catch_up()


def test_a_leak_counts_requests_and_whole_documents_and_says_what_would_clear_it(one):
    one.start(permissions="access", access_settle="0s").send(acl("hr", "group:hr"))
    leak(one, "first", "ana", "hr/pay#1", "hr/pay#2", "hr/C#/a", "hr/C#/b")
    one.acknowledge()
    one.service.clock.now += 1
    leak(one, "second", "bo", "hr/pay#2")
    exposed = one.service.monitor.look("exp").exposures
    assert [(each.document, each.users) for each in exposed.most_used] == [
        *(("hr/pay", 2), ("hr/C#/a", 1), ("hr/C#/b", 1))
    ]
    (banner,) = parts(one, "aside")
    assert re.search("1 failure .* whole leak so far: 2 requests, 2 users, 3 documents", banner)

    who_saw = "/console/exposures?experiment=exp&document=hr%2Fpay"
    page = Parsed(one.console.get(EXPERIMENT).text)
    assert ("href", who_saw) in page.attributes
    assert "stopline exposures" not in page.text
    assert re.search(
        "2 users, 1 document. Users: ana, bo .* 3 in all.*apostrophe.*hr/pay#1",
        words(one.console.get(who_saw).text),
    )
    files = {"exposures": "/console/exposures.csv?experiment=exp"}
    files |= {name: f"{EXPERIMENT}/{name}.csv" for name in ("failures", "suspects", "review")}
    for name, path in files.items():
        reply = one.console.get(path)
        assert reply.headers["content-disposition"].endswith(f"'exp-{name}.csv")
        assert re.match('\ufeff[a-z_]+,"', reply.text)

    for lang, said in {
        "en": "2 critical failures.*backdated grant",
        "ko": "오류 2건.*소급",
    }.items():
        url = f"{EXPERIMENT}/reopen?lang={lang}"
        warning = one.console.get(url).text
        form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', warning))
        refusal = one.console.post(url, data=form | {"reason": "please"})
        assert refusal.status_code == 409
        for text in map(words, (warning, refusal.text)):
            assert re.search(said, text)
            assert "cannot reopen" not in text

    one.console.post(
        "/console/sign-in", data={"token": one.service.tokens.create("v", "viewer", "admin")}
    )
    assert "/console/exposures" not in one.console.get(EXPERIMENT).text


def test_a_winner_is_told_by_its_share_and_its_leak_comes_before_harm(one, clock):
    promote(one.service, clock, holdback=10)
    (row,) = parts(one, "li")
    assert "Promoted · Winner for 90% of traffic" in row
    baseline, candidate = (arm.requests for arm in one.service.rollouts["exp"].frozen.arms.values())
    assert f"n = {baseline:,} / {candidate:,}" in row
    assert baseline != candidate

    serve(one.service, clock, 3_000, 86_400)
    clock.now += 600
    serve(one.service, clock, 100, errors=1)
    (row,) = parts(one.catch_up(), "li")
    assert re.search(r"Regressed.*Failure rate \+[\d.]+ pt ✕ Worse.*at the promotion", row)
    assert "looming" not in row

    start(one, "worse", 600, (0.9, 0.3))
    one.send(violation("leak", time=clock.now))
    first, second = parts(one.catch_up(), "aside")
    assert re.search("in a promoted winner.*Everyone outside the holdback had the winner", first)
    assert "Halted for harm" in second
    assert parts(one, "li")[0].startswith("exp Halted · Was the winner for 90% of traffic")
    assert "in a promoted winner" in one.console.get(EXPERIMENT).text
    assert "대조군을 뺀 모든 사용자" in parts(one, "aside", "ko")[0]


def test_a_row_names_the_guardrail_that_halted_it(one, clock):
    one.service.commands.start(plan_text(TASK_SUCCESS + LATENCY, window="0s"), "ana")
    serve(one.service, clock, 1_000, slower=5)
    (row,) = parts(one.catch_up(), "li")
    assert re.search(r"Halted.*[Rr]esponse time.* \+.* ✕ Worse Task success", row)


def test_the_page_and_the_reports_say_that_a_stopped_candidate_is_still_served(one, clock):
    for name in ("exp", "contained"):
        start(one, name)
        one.service.commands.run(name, "halt", "ana", "wrong policy")
    clock.now += HALT_GRACE_SECONDS + 10

    def say_so(name):
        replies = (
            one.console.get(f"/console/experiments/{name}"),
            one.console.get(f"/console/experiments/{name}/report.html"),
            one.http.get(f"/v1/experiments/{name}/report?format=md"),
        )
        sentence = "the candidate has been served since it was stopped"
        return [sentence in words(reply.raise_for_status().text) for reply in replies]

    assert say_so("exp") == [False] * 3
    one.send(request("late", time=clock.now))
    one.catch_up()
    assert say_so("exp") == [True] * 3  # though the reports that were kept are not old yet
    assert say_so("contained") == [False] * 3
    one.acknowledge()
    assert say_so("exp") == [True] * 3


def test_a_trial_is_never_green(one):
    start(one, "exp", 3_000, (0.95, 0.95), trial=True)
    one.command("archive")
    assert parts(one, "li")[0].count("– No worse") == 1


def test_an_experiments_banners_stay_together_and_are_brief_on_a_phone(page, one, clock):
    for name in ("exp", "b", "c", "d"):
        one.start(id=name)
        clock.now += 120
        one.send(violation(f"r-{name}", None, time=clock.now, arms={name: "candidate"}))
    one.send(request("late", time=clock.now))
    one.catch_up()
    page.set_viewport_size(PHONE)
    sign_in(page, one, path="/console/")
    expect(page.locator(".name")).to_have_text(["exp", "d", "c", "b"])
    expect(page.locator(".where a")).to_have_text(["exp", "exp", "d", "c", "b"])
    assert page.locator(".name").first.bounding_box()["y"] < PHONE["height"]
