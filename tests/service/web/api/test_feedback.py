"""`POST /v1/feedback`, on replicas whose clock the test moves."""

import asyncio
import gzip
import json
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from stopline.collector.events import name_limits
from stopline.collector.store.client import StoreError
from stopline.service.auth.ticket_keys import TicketKeys
from stopline.service.auth.tickets import LIFE_SECONDS
from stopline.service.auth.token_store import digest_of
from stopline.service.auth.tokens import Tokens
from stopline.service.runtime import feedback
from stopline.service.runtime.feedback import MOST_PER_REQUEST, REMEDIES
from stopline.service.web.app import create_app
from stopline.service.web.server import HttpServer
from stopline_client import tickets
from stopline_client.tickets import id_of, key_of, make_ticket
from tests.support.alerting import replica
from tests.support.events import T0, access, event, request, row, user_in, watching
from tests.support.manual import blocks
from tests.support.reports import browser, page
from tests.support.services import eventually, http_client
from tests.support.stores import disk_full

__all__ = ["browser", "page", "replica"]

ADMIN = "an-admin-token-that-is-long-enough"
CANARY_USER = user_in(5_000, 10_000)
REASK = {"type": "reask"}


def opened(document):
    return {"type": "open", "document": document}


def outcome(name):
    return {"type": "outcome", "name": name}


class Site:
    """One replica, as a browser and an assistant see it."""

    def __init__(self, one, url, admin, stranger):
        self.replica, self.service, self.url = one, one.service, url
        self.admin, self.stranger = admin, stranger

    def token(self, name="assistant", role="ingest"):
        return self.admin.post("/v1/tokens", json={"name": name, "role": role}).json()["token"]

    def ticket(self, request_id="r-1", token=ADMIN, ahead=0):
        return make_ticket(key_of(token), request_id, self.service.clock() + ahead)

    def post(self, ticket, what=REASK):
        return self.stranger.post("/v1/feedback", content=json.dumps({"ticket": ticket, **what}))

    def result(self, ticket, what=REASK):
        reply = self.post(ticket, what)
        return "ok" if reply.status_code == 204 else reply.json()["code"]

    def stored(self):
        rows = self.service.store.rows(
            "SELECT type, request_id, concat(document, name) FROM events "
            "WHERE type NOT IN ('request', 'access')"
        )
        return sorted(map(tuple, rows))


@pytest.fixture
def new_site(replica):
    with ExitStack() as stack:

        def make(admin=ADMIN):
            one = replica()
            app = create_app(one.service, Tokens(admin, one.service.tokens), one.alerting)
            server = HttpServer(app, "127.0.0.1", 0)
            stack.enter_context(server.in_background())
            own, stranger = (stack.enter_context(http_client(server.url, admin)) for _ in range(2))
            del stranger.headers["Authorization"]
            stranger.headers["Origin"] = "https://assistant.example"
            return Site(one, server.url, own, stranger)

        yield make


@pytest.fixture
def site(new_site):
    return new_site()


def test_feedback_moves_metrics_at_the_servers_time_and_a_repeat_moves_none(new_site, clock):
    one, other = new_site(), new_site()
    names = ("reask", "opened_cited", "outcome.copied")
    one.replica.start(tables=watching(*names) + 'better = "higher"\n', window="10m")
    one.replica.send(*(request(id_, CANARY_USER, cited=["it/vpn"]) for id_ in ("r-1", "r-2")))
    other.replica.catch_up()
    clicks, prompt, late = (
        [REASK, opened("it/vpn"), outcome("copied")],
        *map(one.ticket, ("r-1", "r-2")),
    )

    def figures():
        verdict = one.service.monitor.look("exp")
        return [row(verdict, name).candidate.value for name in names]

    clock.now += 30
    assert [one.result(prompt, click) for click in clicks] == ["ok"] * 3
    times = "SELECT groupUniqArray(time) FROM events WHERE type != 'request'"
    assert one.service.store.value(times) == [(T0 + 30) * 1_000_000]
    clock.now += 900
    assert [one.result(late, click) for click in clicks] == ["ok"] * 3
    assert figures() == [0.5] * 3
    assert [site.result(prompt, click) for site in (one, other) for click in clicks] == ["ok"] * 6
    assert (figures(), len(one.stored())) == ([0.5] * 3, 9)


def test_a_ticket_is_good_for_its_own_request_and_time_alone(site, clock):
    ticket = site.ticket()
    key_id, made_at, request_id, signature = ticket.split(".")
    altered = {
        f"{key_id}.{made_at}.{b'r-2'.hex()}.{signature}": "bad_signature",
        f"{key_id}.{int(made_at) + 1}.{request_id}.{signature}": "bad_signature",
        f"{key_id}.0{made_at}.{request_id}.{signature}": "bad_signature",
        f"{key_id}.{made_at}.ff.{signature}": "no_ticket",
        site.ticket("r" * 513): "no_ticket",
        site.ticket(token="the-token-of-another-installation"): "unknown_key",
        site.ticket(ahead=301): "early",
        site.ticket(ahead=999 * T0): "early",
        **dict.fromkeys([ticket[:-1], f"{ticket}\n", "", None, "표", ADMIN], "no_ticket"),
    }
    assert {each: site.result(each) for each in altered} == altered
    assert site.stored() == []
    assert site.result(site.ticket(ahead=300)) == "ok"
    with http_client(site.url, ticket) as http:
        assert http.post("/v1/events", content="").status_code == 401
    clock.now += LIFE_SECONDS - 1
    assert site.result(ticket) == "ok"
    clock.now += 1
    assert (site.result(ticket), site.post(ticket).status_code) == ("expired", 403)


def test_a_senders_tickets_work_on_every_replica_until_it_is_revoked(new_site):
    one, other = new_site(), new_site()
    secret, viewer = one.token(), one.token("sam", "viewer")
    ticket = one.ticket(token=secret)
    other.service.tokens.sync()
    assert [site.result(ticket) for site in (one, other, new_site())] == ["ok"] * 3
    assert one.result(one.ticket(token=viewer)) == "unknown_key"
    one.admin.delete("/v1/tokens/assistant").raise_for_status()
    one.token()
    other.service.tokens.sync()
    assert [site.result(ticket) for site in (one, other)] == ["revoked"] * 2


def test_a_key_is_learnt_at_a_tokens_next_use_also_under_a_new_admin_token(new_site, store):
    first = new_site()
    secret = first.service.tokens.create("older", "ingest", "admin")
    ticket = first.ticket(token=secret)

    def use(site):
        with http_client(site.url, secret) as http:
            http.post("/v1/events", content="").raise_for_status()

    for site in (first, new_site(admin="short")):
        assert site.result(ticket) == "unknown_key"
        use(site)
        with disk_full(store, ["tokens"]), pytest.raises(StoreError):
            site.service.tokens.sync()
        site.service.tokens.sync()
        assert site.result(ticket) == "ok"
    use(restarted := new_site())
    restarted.service.tokens.sync()
    assert (restarted.result(ticket), store.value("SELECT count() FROM tokens")) == ("ok", 3)
    assert [token["name"] for token in restarted.admin.get("/v1/tokens").json()] == ["older"]


def test_nothing_in_the_store_signs_a_ticket(site, store):
    secret = site.token()
    ((digest, sealed),) = store.rows("SELECT digest, sealed_key FROM tokens WHERE sealed_key != ''")
    assert digest == digest_of(secret)
    keys = [key_of(digest), key_of(sealed), bytes.fromhex(digest), bytes.fromhex(sealed)]
    assert {site.result(make_ticket(key, "r-1", T0)) for key in keys} == {"unknown_key"}
    assert TicketKeys("a guess", site.service.tokens).signer(id_of(key_of(secret))) is None
    assert id_of(key_of(secret)) not in repr(store.rows("SELECT * FROM tokens"))


def test_a_bad_post_stores_nothing_and_shows_in_the_log_and_the_metric(site, caplog):
    ticket, words = site.ticket(), "my own words"
    refusals = {
        "bad_body": [
            {"type": "violation", "kind": "permission"},
            {"type": "ticket", "ticket_id": "t", "key": "k", "confirmed": False},
            {"type": "score", "name": "thumbs_up", "value": 1},
            REASK | {"request_id": "r-2"},
            REASK | {"time": T0},
            REASK | {words: 1},
            {"type": "open"},
            {},
            *map(opened, [None, ["a"], "\ud800", "a" * 9_000]),
        ],
        "bad_document": list(map(opened, ["", "a" * 513, f"{words}\n", "a\0"])),
        "unknown_outcome": list(map(outcome, [words, "", "Thumbs_up"])),
    }
    for code, posts in refusals.items():
        for reply in (site.post(ticket, post) for post in posts):
            assert reply.json() == {"code": code, "detail": REMEDIES[code]}
            assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (422, "*")
    zipped = gzip.compress(json.dumps({"ticket": ticket, **REASK}).encode())
    junk = [b"", b"\xff", b"[]", b'{"a":' + b"[" * 8_000]
    replies = [site.stranger.post("/v1/feedback", content=each) for each in junk]
    replies += [
        site.stranger.post("/v1/feedback", content=zipped, headers={"Content-Encoding": "gzip"})
    ]
    assert {reply.json()["code"] for reply in replies} == {"bad_body"}

    assert site.stored() == []
    counted = {s.labels["result"]: s.value for s in site.replica.scrape().all("feedback_posts")}
    expected = {"bad_body": 17, "bad_document": 4, "unknown_outcome": 3}
    assert counted == dict.fromkeys(["accepted", "repeated", *REMEDIES], 0) | expected
    said = [message for message in caplog.messages if "feedback refused" in message]
    assert said == [f"feedback refused ({code}, 1 so far): {REMEDIES[code]}" for code in refusals]


def test_a_browser_uses_up_no_names(new_site, monkeypatch):
    monkeypatch.setattr(name_limits, "MOST_NAMES", 1)
    site = new_site()
    results = [site.result(site.ticket(), outcome(name)) for name in ("thumbs_up", "thumbs_down")]
    assert results == ["ok"] * 2
    assert {site.result(site.ticket(), outcome(f"n-{n}")) for n in range(12)} == {"unknown_outcome"}
    assert (
        site.admin.post("/v1/events", json=event("outcome", "r-1", name="own")).status_code == 200
    )


def test_opening_a_denied_document_neither_halts_nor_holds(site):
    site.replica.start(permissions="access")
    asked = request("r-1", CANARY_USER, context=["it/vpn"], cited=["it/vpn"])
    site.replica.send(access("it/vpn", True), access("hr/pay", False), asked)
    before = site.service.monitor.look("exp")
    assert [site.result(site.ticket(), opened(id_)) for id_ in ("hr/pay", "unlisted")] == ["ok"] * 2
    site.replica.catch_up()
    after = site.service.monitor.look("exp")
    assert (after.state, after.critical, after.reasons) == (
        "running",
        before.critical,
        before.reasons,
    )
    assert site.admin.get("/v1/exposures").json()["rows"] == []
    site.replica.send(asked | {"cited": ["hr/pay"]})
    assert site.service.monitor.look("exp").state == "halted"


def take_at_once(site, posts):
    """On an event loop of the test's own, so that all are in hand before any is stored."""
    keys = TicketKeys(ADMIN, None)
    bodies = [json.dumps({"ticket": ticket, **what}).encode() for ticket, what in posts]

    async def take():
        return await asyncio.gather(*(site.service.feedback.take(body, keys) for body in bodies))

    return asyncio.run(take())


def test_the_count_is_the_requests_own_and_repeats_are_free(site):
    posts = [(site.ticket(ahead=n), opened(n // 2)) for n in range(2 * MOST_PER_REQUEST + 2)]
    assert (
        take_at_once(site, posts) == ["accepted", "repeated"] * MOST_PER_REQUEST + ["too_many"] * 2
    )
    assert site.post(site.ticket()).status_code == 409
    assert [site.result(site.ticket(), opened("0")), site.result(site.ticket("r-2"))] == ["ok"] * 2
    assert len(site.stored()) == MOST_PER_REQUEST + 1


def test_only_so_many_requests_are_remembered(site, monkeypatch):
    monkeypatch.setattr(feedback, "MOST_REQUESTS", 2)
    results = [take_at_once(site, [(site.ticket(id_), REASK)])[0] for id_ in "abcbca"]
    assert results == ["accepted"] * 3 + ["repeated"] * 2 + ["accepted"]


def test_what_was_not_stored_is_not_acknowledged_and_can_be_sent_again(site, store):
    with disk_full(store, ["events"]):
        assert take_at_once(site, [(site.ticket(), REASK)] * 2) == ["unavailable"] * 2
        reply = site.post(site.ticket())
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert reply.headers["Access-Control-Allow-Origin"] == "*"
    assert (site.result(site.ticket()), site.stored()) == ("ok", [("reask", "r-1", "")])


def test_a_page_from_before_an_erasure_stores_nothing_after_it(site, clock):
    site.replica.send(request("r-1", "ana"), request("r-2", "bo"))
    hers, his = site.ticket("r-1"), site.ticket("r-2")
    assert site.result(hers) == "ok"
    clock.now += 60
    site.service.deletions.erase("ana", "admin")
    clock.now += 3_600
    assert [site.result(ticket, opened("hr/leave")) for ticket in (hers, his)] == ["ok"] * 2
    assert site.stored() == [("open", "r-2", "hr/leave")]


@pytest.mark.slow
def test_the_manuals_javascript_makes_the_same_ticket(program):
    (script,) = blocks("docs/traces.md", "js")
    script += f"Date.now = () => {T0}999; console.log(feedbackTicket('질문.1', '{ADMIN}'))"
    made = subprocess.check_output([program("node"), "-e", script], text=True)
    assert made == make_ticket(key_of(ADMIN), "질문.1", T0) + "\n"


@pytest.fixture
def assistant():
    """Another origin, which serves `.pages` by path."""
    pages = {}

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(pages.get(self.path, "A document").encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(url=f"http://localhost:{server.server_port}", pages=pages)
        server.shutdown()


@pytest.mark.slow
def test_the_manuals_snippet_reports_clicks_from_another_origin(site, assistant, page, monkeypatch):
    monkeypatch.setenv("STOPLINE_TOKEN", site.token())
    monkeypatch.setattr(tickets, "time", SimpleNamespace(time=site.service.clock))
    (*_, python), (html,) = (blocks("docs/traces.md", kind) for kind in ("python", "html"))

    def show(trace_id):
        context = SimpleNamespace(trace_id=trace_id)
        exec(python, names := {"span": SimpleNamespace(get_span_context=lambda: context)})
        snippet = html.replace("TICKET", names["ticket"])
        assistant.pages["/"] = snippet.replace("https://stopline.example", site.url) + "<p>Else</p>"
        page.goto(assistant.url)
        return f"{trace_id:032x}"

    first = show(0xA << 100)
    page.get_by_text("Else").click()
    page.get_by_role("link").click(button="right")
    page.get_by_role("button").click()
    second = show(0xB << 100)
    page.get_by_role("button").click(button="middle")
    page.get_by_role("link").click(button="middle")
    third = show(0xC << 100)
    page.get_by_role("link").click()
    page.wait_for_url("**/kb/vpn")
    eventually(lambda: sum(site.service.feedback.results.values()) >= 3)
    assert site.stored() == [
        ("open", second, "it/vpn"),
        ("open", third, "it/vpn"),
        ("outcome", first, "thumbs_down"),
    ]


@pytest.mark.slow
def test_a_page_can_read_this_routes_replies_and_no_others(site, assistant, browser):
    script = """async ([url, options]) => {
        const headers = {"Content-Type": "application/json", traceparent: "00"};
        const reply = await fetch(url, {method: "POST", headers, ...options}).catch(() => null);
        return reply && [reply.status, reply.status == 204 ? null : (await reply.json()).code];
    }"""
    good, bad = (json.dumps({"ticket": ticket, **REASK}) for ticket in (site.ticket(), ""))
    with browser.new_context() as context:
        (tab := context.new_page()).goto(assistant.url)

        def fetch(path, **options):
            return tab.evaluate(script, [site.url + path, options])

        assert fetch("/v1/feedback", body=good) == [204, None]
        assert fetch("/v1/feedback", body=bad) == [403, "no_ticket"]
        assert fetch("/v1/feedback", body=good, credentials="include") is None
        assert fetch("/v1/events", headers={"Authorization": f"Bearer {ADMIN}"}) is None
        assert fetch("/healthz", method="GET", headers={}) is None
