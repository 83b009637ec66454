"""An action covers what was shown, may be repeated, and keeps its reason."""

import re
from contextlib import nullcontext
from unittest.mock import patch

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from stopline.collector.records import acknowledgements
from stopline.collector.records.acknowledgements import Acknowledgement
from stopline.collector.store.client import StoreError
from stopline.dashboards.console import banners
from stopline.service.cli.main import app
from stopline.service.offline import scratch
from tests.support.alerting import violation
from tests.support.console import confirm, fleet, give_token, log, press, sign_in, start
from tests.support.events import T0, access, acl, body, event, plan_text, request, traffic
from tests.support.reports import PHONE, Parsed
from tests.support.services import TOKEN, http_client
from tests.support.stores import discard

pytestmark = pytest.mark.slow

EXPERIMENT = "/console/experiments/exp"


def cli(one, *arguments):
    variables = {"STOPLINE_URL": one.url, "STOPLINE_TOKEN": TOKEN, "COLUMNS": "200"}
    done = CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def send_twice(page, first, second):
    """The next form reaches one replica and then another, as a double tap through a balancer."""

    second.service.tokens.refresh()

    def both(route):
        path = route.request.url.removeprefix(first.url)
        for replica in (first, second):
            reply = route.fetch(url=replica.url + path, max_redirects=0)
            assert reply.status == 303, Parsed(reply.text()).text
        route.fulfill(response=reply)

    page.route(page.url.partition("?")[0] + "*", both, times=1)


def test_an_acknowledgement_covers_what_was_shown_on_any_replica(page, served, clock):
    one, other = served().start(), served()
    one.send(request("old", context=["secret"]), violation("first"))
    sign_in(page, one, path="/console/")
    expect(page.get_by_role("alert")).to_contain_text("Requests: first")
    clock.now += 10
    other.send(violation("second"), access("secret", False))
    one.catch_up()

    page.get_by_role("link", name="Acknowledge", exact=True).click()
    expect(page.locator(".banner")).to_contain_text(re.compile(r"1 failure .* Requests: first\s*$"))
    send_twice(page, one, other)
    confirm(page, "Acknowledge", "on it")
    expect(page.get_by_role("status")).to_contain_text("it still pages")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("2 failures .* besides those"))
    for replica in (one, other):
        (left,) = replica.catch_up().paging()
        assert (sorted(left.requests), left.round) == (["old", "second"], 2)

    press(page, "Acknowledge", "the same cause")
    expect(page.get_by_role("status")).to_contain_text("Acknowledged.")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert [why for _, _, why in log(one)[1:]] == ["on it", "the same cause"]
    assert "the same cause" in one.http.get("/v1/experiments/exp/report?format=md").text


def test_one_incident_has_one_banner_and_its_acknowledgement_covers_no_other(
    page, served, monkeypatch
):
    monkeypatch.setattr(banners, "LISTED_FAILURES", 4)
    one = served()
    for number in range(10):
        one.start(id=f"e{number}")
    one.send(*(violation(f"nobody's {n}", None) for n in range(7)))
    one.send(violation("stray", None, kind="pii", time=T0 - 3_600, user="ana"))
    assert len(one.paging()) == 11
    assert cli(one, "pages").count("OPEN") == 2
    sign_in(page, one, path="/console/")
    expect(page.get_by_role("alert")).to_have_count(2)
    wide = page.get_by_role("alert").filter(has_text="unknown arm")
    expect(wide).to_contain_text(re.compile("e4 and 5 more.*7 failures.*4 and 2 more", re.S))

    wide.get_by_role("link", name="Show all").click()
    expect(page.locator(".where a")).to_have_count(10)
    page.get_by_role("link", name="Later").click()
    expect(page.locator("#found")).to_contain_text("5 to 7 of 7")
    expect(page.locator("tbody th")).to_have_text([f"nobody's {n}" for n in (4, 5, 6)])
    press(page, "Acknowledge", "a drill")
    assert one.kinds() == ["outside"]
    assert {log(one, f"e{n}")[-1] for n in range(10)} == {("acknowledge", "a-operator", "a drill")}

    (receipt,) = re.findall(r"--shown (\S+)", cli(one, "pages"))
    press(page, "Acknowledge", "index withdrawn")
    one.service.clock.now += 1
    assert "in the log" in cli(one, "ack", "--shown", receipt, "--reason", "told security")
    page.get_by_role("link", name="Acknowledgements outside experiments").click()
    expect(page.locator("tbody td:last-child")).to_have_text(["told security", "index withdrawn"])
    assert re.search("index withdrawn\n.*admin: told security", cli(one, "log", "--outside"))


def test_every_command_may_be_sent_twice_and_to_two_replicas(page, served, clock):
    one, other = served(), served()
    start(one, "exp", 1_200, (0.6, 0.9), ramp=[25, 50], holdback=5)
    sign_in(page, one)
    for action, who_gets_what, state in [
        ("Pause", "Stopline assigns everyone the baseline", "Paused"),
        ("Resume", "step 1 of 2, 25% of users are to get candidate", "Running"),
        ("Advance", "step 2 of 2, 50% of users are to get candidate.*up from 25%", "Step 2"),
        ("Promote", "holdback of 5% is to stay.*Everyone else is to get candidate", "Promoted"),
        ("Pause", "takes the promoted winner, candidate, out of service", "Paused"),
        ("Resume", "holdback of 5% is to stay.*Everyone else is to get candidate", "Promoted"),
        ("Archive", "holdback of 5% ends. Everyone is to get candidate", "Archived"),
        ("Halt", "takes the promoted winner, candidate, out of service", "Archived"),
    ]:
        if action == "Promote":
            one.send(*traffic(600, clock.now, (0.6, 0.9), "later"))
        clock.now += 5
        one.catch_up()
        page.get_by_role("link", name=action, exact=True).click()
        expect(page.locator("#reach")).to_contain_text(re.compile(who_gets_what))
        send_twice(page, one, other)
        confirm(page, action, "why")
        expect(page.locator("header")).to_contain_text(state)
    assert " ".join(action for action, _, _ in log(other)) == (
        "pause resume advance promote pause resume archive halt"
    )
    assert one.http.get("/v1/experiments/exp/assignment?user=u").json()["arm"] == "control"


def test_a_refusal_gives_the_experiment_the_reason_the_wait_and_the_way_back(page, served):
    one = served()
    start(one, "exp", 600, ramp=[25, 50], step_time="3h")
    sign_in(page, one)
    page.get_by_role("link", name="Advance").click()
    expect(page.locator("#caution")).to_contain_text("will probably be refused")
    confirm(page, "Advance", "in a hurry")
    expect(page.locator("header")).to_have_text(re.compile(r"exp\s+Not advanced"))
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile("has not yet run for its 3 hours.*How long.*About 3 hours more", re.S)
    )
    page.get_by_role("link", name="Back to the experiment").click()

    press(page, "Pause", "a complaint")
    page.get_by_role("link", name="Archive").click()
    one.send(violation("unseen"))
    confirm(page, "Archive", "done with it")
    expect(page.locator("h1")).to_have_text("Not archived")
    assert one.kinds() == ["candidate"]
    assert page.goto(one.url + EXPERIMENT).headers["refresh"]
    page.get_by_role("link", name="Archive").click()
    expect(page.locator("aside.banner")).to_contain_text("unseen")
    confirm(page, "Archive", "seen it now")
    expect(page.locator("header")).to_contain_text("Archived")


def test_neither_an_ended_session_nor_a_failing_store_passes_for_success(page, served):
    one = served().start()
    page.set_viewport_size(PHONE)
    sign_in(page, one, path=f"{EXPERIMENT}/pause")
    with patch.object(one.service.store, "rows", side_effect=StoreError):
        with pytest.raises(StoreError):
            one.service.pipeline.sweep()
        confirm(page, "Pause", "a complaint")
        expect(page.locator("h1")).to_have_text("Not confirmed")
        expect(page.get_by_role("link", name="Halt")).to_be_visible()
        page.get_by_role("link", name="Back to the confirmation").click()
        expect(page.get_by_label("Reason")).to_have_value("a complaint")
        page.get_by_role("link", name="Stopline").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot watch its experiments")

        page.get_by_role("link", name="Halt").click()
        page.context.clear_cookies()
        confirm(page, "Halt", "잘못된 정책 & more")
        expect(page.get_by_role("alert")).to_contain_text("Not halted.")
        give_token(page, TOKEN)
        expect(page.get_by_role("alert")).to_contain_text("Not halted yet.")
        assert one.service.rollouts["exp"].state == "running"
        page.get_by_role("button", name="Halt").click()
        expect(page.locator("#answer")).to_contain_text("Halted by admin: 잘못된 정책 & more")


def test_the_list_has_trouble_first_and_each_rows_north_star(page, served):
    one = fleet(served())
    page.set_viewport_size(PHONE)
    sign_in(page, one, path="/console/")
    worst_first = ["still-served", "leaky", "paused", "no-reasks", "slipping"]
    rest = ["ready", "waiting", "rehearsal", "halted"]
    expect(page.locator(".name")).to_have_text(worst_first + rest)
    expect(page.locator("#trouble .standing .tag")).to_have_text(
        [
            *("Paging", "Not contained", "Paging", "Paused", "Failed check: Needed signals"),
            "Harm looming: task success",
        ]
    )
    slipping = page.locator("li", has_text="slipping")
    expect(slipping).to_contain_text(re.compile(r"Step 1 of 1 .*Task success −1\d\.\d pt", re.S))
    expect(page.locator("li", has_text="rehearsal").locator(".which")).to_contain_text("Trial")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    for target in page.locator(".bar :is(a, button)").all():
        assert min(target.bounding_box()[side] for side in ("width", "height")) >= 44
    expect(page.locator("input:visible")).to_have_count(0)  # which its reload would wipe

    listed = re.findall(r"^\W*([a-z-]+) .* of \d", cli(one, "list"), re.M)
    assert listed[:5] == worst_first
    one.acknowledge("still-served")
    page.reload()
    expect(page.locator("#trouble")).to_contain_text("Served after it was stopped")


@pytest.fixture
def plain(served):
    """A replica, and a way to read its pages as an admin with no browser."""
    one = served()
    with http_client(one.url, None, follow_redirects=True) as client:
        client.post("/console/sign-in", data={"token": TOKEN})
        yield one, client


def test_a_second_persons_reason_is_kept_and_a_repeat_takes_no_second_step(served, clock):
    one = served()
    start(one, "exp", 600, ramp=[25, 30, 50])
    cli(one, "advance", "exp", "--reason", "go")
    one.send(*traffic(600, clock.now, prefix="later", percent=30))
    clock.now += 5
    assert one.service.monitor.look("exp").decision == "advance"
    assert "step 2 of 3" in cli(one, "advance", "exp", "--reason", "go")
    assert "step 2 of 3" in cli(one, "advance", "exp", "--reason", "me too", "--from-step", "1")
    ahead = {"reason": "go", "from_step": 3}
    assert one.http.post("/v1/experiments/exp/advance", json=ahead).status_code == 409
    for action in ("pause", "halt"):
        for reason in ("first", "first", "second", "second"):
            clock.now += 1
            cli(one, action, "exp", "--reason", reason)
    assert re.findall(r"UTC  (.*?) +admin: (.*)", cli(one, "log", "exp")) == [
        *(("advance", "go"), ("advance again", "me too")),
        *(("pause", "first"), ("pause again", "second")),
        *(("halt", "first"), ("halt again", "second")),
    ]
    assert log(served()) == log(one)


def form_of(client, action):
    html = client.get(f"{EXPERIMENT}/{action}").text
    return dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', html)) | {"reason": "why"}


def test_a_form_that_is_sent_again_after_it_was_undone_does_not_pass_for_done(plain):
    one, client = plain
    one.start()
    pause = form_of(client, "pause")
    client.post(f"{EXPERIMENT}/pause", data=pause)
    resume = form_of(client, "resume")
    client.post(f"{EXPERIMENT}/resume", data=resume)
    assert client.post(f"{EXPERIMENT}/pause", data=pause).status_code == 200
    assert client.post(f"{EXPERIMENT}/resume", data=resume).status_code == 409
    assert one.service.rollouts["exp"].state == "paused"


def test_only_the_winner_that_was_shown_is_promoted(plain):
    one, client = plain
    start(one, "exp", 1_200, (0.6, 0.9))
    shown = form_of(client, "promote")
    assert shown["winner"] == "candidate"
    forms = [shown | {"winner": "another"}, shown] * 2
    replies = [client.post(f"{EXPERIMENT}/promote", data=form) for form in forms]
    assert [reply.status_code for reply in replies] == [409, 200, 409, 200]


def test_a_receipt_with_a_list_of_pages_closes_none(served):
    one = served().start()
    one.send(violation("leak"))
    (page,) = one.http.get("/v1/pages").json()
    asked = {"shown": page["shown"], "pages": [], "reason": "why"}
    assert one.http.post("/v1/pages/ack", json=asked).status_code == 422
    assert one.kinds() == ["candidate"]


def test_every_suspect_request_can_be_had_live_and_from_files(plain, tmp_path, new_store):
    one, client = plain
    one.start(permissions="access")
    events = [acl("pay", "group:hr"), *(request(f"-{n:02}", context=["pay"]) for n in range(25))]
    one.send(*events)
    one.service.monitor.look("exp")
    sheet = f"{EXPERIMENT}/suspects.csv"
    assert ("href", sheet) in Parsed(client.get(EXPERIMENT).text).attributes
    rows = client.get(sheet).text.splitlines()
    assert rows[1:] == [f'"\'-{n:02}","candidate","groups","pay"' for n in range(25)]
    assert cli(one, "failures", "exp", "--suspects").splitlines() == rows
    assert "-24" in client.get(f"{EXPERIMENT}/dismiss?whole=1").text

    plan, lines, out = (tmp_path / name for name in ("plan.toml", "events.jsonl", "out.csv"))
    plan.write_text(plan_text(permissions="access"))
    lines.write_bytes(body(events))
    store = new_store()  # a process can have only one directory open
    with patch.object(scratch, "scratch_store", lambda: nullcontext(store)):
        CliRunner().invoke(app, ["analyze", str(plan), str(lines), "--suspects", str(out)])
    discard(store)
    assert out.read_text("utf-8").splitlines() == rows


def test_an_acknowledgement_that_the_log_lacks_is_put_there_once(served, store):
    one = served().start()
    acknowledgements.append(store, [Acknowledgement("exp", T0 + 0.1, "sam", "on it", ["0" * 20])])
    restarted = served()
    assert log(one.catch_up()) == log(restarted) == [("acknowledge", "sam", "on it")]
    assert store.value("SELECT count() FROM log") == 2


AUDIENCE = '[[metric]]\nname = "task_success"\nmargin = 0.05\n[audience]\nteam = ["it"]\n'


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"trial": True}, "nobody’s traffic changes"),
        ({"tables": AUDIENCE}, "20% of the audience’s users (team = it) are to get candidate"),
        ({"arms": ("control", "a", "b")}, "each of a, b is to go to 20% of users"),
        ({"assignment": "external"}, "raise the candidate’s share in whatever assigns them"),
    ],
)
def test_a_confirmation_says_who_will_get_what(plain, keys, said):
    one, client = plain
    one.start(ramp=[10, 20], **keys)
    assert said in Parsed(client.get(f"{EXPERIMENT}/advance").text).text


def test_small_things(plain):
    one, client = plain
    one.start()
    scores = (event("score", "r 1", T0 + 1 + n, name="s", value=n) for n in range(204))
    one.send(request("r 1", retrieved=[f"d{n}" for n in range(60)]), *scores)
    first = client.get("/console/requests", params={"id": " r 1\t"})
    assert re.search("d49 and 10 more Show all.*1 to 200 of 205", Parsed(first.text).text, re.S)
    whole, later = (v for k, v in Parsed(first.text).attributes if k == "href" and "skip" in v)
    assert "d59" in client.get(whole).text
    assert "201 to 205 of 205" in client.get(later).text
    assert "refresh" not in client.get("/console/requests").headers

    missing = client.get("/console/nope")
    assert (missing.status_code, "There is no such page" in missing.text) == (404, True)
    assert client.get(f"{EXPERIMENT}/").url.path == EXPERIMENT
    token = re.search('name="form_token" value="(.*?)"', missing.text)[1]
    client.post(f"{EXPERIMENT}/halt", data={"form_token": token})
    en, ko = (client.get(f"{EXPERIMENT}/report.md?lang={code}") for code in ("en", "ko"))
    names = [each.headers["content-disposition"].rpartition("'")[2] for each in (en, ko)]
    assert (names, "no reason" in ko.text) == (["exp.md", "exp.ko.md"], False)
