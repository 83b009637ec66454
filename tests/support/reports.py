"""Experiments in every state that a report must read well in, and a browser to read them with."""

import json
import random
import re
import shutil
from contextlib import closing
from functools import partial
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from stopline.analysis.plan.allocation import enrolled_arm
from stopline.dashboards.report.build import gather
from stopline.dashboards.report.data import Source
from stopline.service.offline import analyze
from stopline.service.runtime.service import Service
from stopline_client.bucket import bucket
from tests.support.events import (
    T0,
    TASK_SUCCESS,
    access,
    acl,
    event,
    lines,
    member,
    plan,
    plan_text,
    request,
)
from tests.support.services import PATIENCE_SECONDS, Clock
from tests.support.stores import discard

HOUR = 3_600
LATENCY = '[[metric]]\nname = "latency.total"\nquantile = 0.95\nmargin = 0.5\n'
HOSTILE = "<img src=x onerror=alert(1)>|`$\\frac$`[a](//e.invalid) @all *\"'"
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1200, "height": 800}
COUNTS = "24 requests, 7 users, 5 documents"


class Story:
    """One live experiment on a clock that moves as its simulated users ask."""

    def __init__(self, store, tables=TASK_SUCCESS, **keys):
        self.clock, self._random = Clock(), random.Random(1)
        self.service = Service(store, self.clock)
        rollout, _ = self.service.commands.start(
            plan_text(tables, **{"window": "1m"} | keys), "ana"
        )
        self.plan, self._asked = rollout.plan, 0

    def ask(self, users, hours=2, success=(0.8, 0.8), **fields):
        """`success` is the baseline's and then every candidate's."""
        events, step, chance = [], self.service.rollouts[self.plan.id].step, self._random
        for number in range(users):
            self._asked += 1
            name, time = f"u{self._asked}", self.clock.now + hours * HOUR * number / users
            if arm := enrolled_arm(self.plan, step, bucket(self.plan.seed, name)):
                own = {"latency_ms": {"retrieve": 100 * chance.lognormvariate(0, 0.3)}} | fields
                if self.plan.strata:
                    own["difficulty"] = chance.choice(self.plan.strata)
                events.append(request(f"r-{name}", name, arm, time, self.plan.id, **own))
                if chance.random() > success[arm != self.plan.baseline]:
                    events.append(event("reask", f"r-{name}", time))
        self.clock.now += hours * HOUR + 60
        return self.send(events)

    def send(self, events):
        assert not self.service.ingest(lines(events), "test").refusals
        return self

    def do(self, action, reason="as planned", actor="ana", then_hours=0):
        self.service.commands.run(self.plan.id, action, actor, reason)
        self.clock.now += then_hours * HOUR
        return self

    def judged(self):
        return self.service.monitor.judgement(self.plan.id)

    def data(self):
        with closing(self.service):
            judged = self.judged()
            return gather(self.service.store, judged, Source(judged.rollout.log[0].plan))


def from_rows(store, rows, tables, **keys):
    analyze.load(store, plan(tables, **keys), "rows.csv", lines(rows))
    source = Source(plan_text(tables, **keys), [("rows.csv", "0" * 64)])
    return gather(store, analyze.judge(store, plan(tables, **keys)), source)


def promoted(store):
    story = Story(store, TASK_SUCCESS + LATENCY, ramp=[20, 50], strata=["easy", "hard"])
    story.ask(2_000).do("pause", then_hours=1).do("resume").ask(500).do("advance")
    return story.ask(6_000, hours=4).do("promote").ask(500, success=(0, 0))


def leaking(store):
    story = Story(store, permissions="access", trace_url="https://traces.invalid/t/{trace_id}")
    story.send([access("salaries", False), acl("faq", "everyone")]).ask(
        1_500, success=(0.6, 0.9), context=["faq"]
    )
    leak = request("r-leak", "u", time=story.clock.now, context=["salaries#2"], trace_id="t/1")
    return story.send([leak])


def leak_of_many(time):
    """It has COUNTS, in 38 uses."""
    return [
        acl("hr", "everyone", deny=["group:staff"]),
        member("staff", group="sales"),
        *(member("sales", user=f"reader-{n}") for n in range(7)),
        *(
            request(f"r-{n:02}", f"reader-{n % 7}", time=time, context=documents[: 1 + (n < 14)])
            for n in range(24)
            for documents in [[f"hr/{n % 5}", f"hr/{(n + 1) % 5}"]]
        ),
    ]


def hostile(store):
    tables = f"[[metric]]\nname = {json.dumps('score.' + HOSTILE)}\nmargin = 0.5\n# </pre>```\n"
    story = Story(store, tables, arms=("control", HOSTILE), strata=[HOSTILE], id="_a_.한")
    fields = {"latency_ms": {HOSTILE: 5}, "versions": {HOSTILE: HOSTILE}, "expected": [HOSTILE]}
    story.ask(100, retrieved=["x"], failed_stage=HOSTILE, **fields).do("pause", HOSTILE, HOSTILE)
    now, stamp = story.clock.now, {"arms": {story.plan.id: HOSTILE}}
    scores = [
        event("score", f"r-u{n}", T0, name=HOSTILE, value=n % 3, rater=rater)
        for n in range(100)
        for rater in (HOSTILE, f"judge {HOSTILE}")
    ]
    report = event("violation", HOSTILE + "\n# x\u202e", now, kind=HOSTILE, document=HOSTILE)
    return story.send([*scores, report | stamp])


def untimed(store):
    rows = [
        request(
            f"r{n}", f"u{n}", ("control", "candidate")[n % 2], 0, outcomes={"score.kept": n % 7 < 3}
        )
        for n in range(300)
    ]
    tables = '[[metric]]\nname = "score.kept"\nmargin = 0.05\n'
    return from_rows(store, rows, tables, assignment="external")


TWELVE_ARMS = ("control", *(f"prompt-{letter}" for letter in "abcdefghijk"))
STORIES = {
    "empty": lambda store: Story(store, TASK_SUCCESS + LATENCY, permissions="access"),
    "tiny": lambda store: Story(store, TASK_SUCCESS + LATENCY, strata=["hard"]).ask(3),
    "waiting": lambda store: Story(store).ask(400),
    "advancing": lambda store: Story(store, ramp=[20, 50]).ask(1_000),
    "paused": lambda store: Story(store).ask(400).do("pause", "checking a complaint", then_hours=1),
    "promoted": promoted,
    "better": lambda store: Story(store).ask(1_500, success=(0.6, 0.9)),
    "harmful": lambda store: Story(store).ask(1_000, success=(0.9, 0.5)),
    "leaking": leaking,
    "stopped": lambda store: Story(store).ask(50).do("halt", "the vendor is down"),
    "no re-asks": lambda store: Story(store).ask(800, success=(1, 1)),
    "many arms": lambda store: Story(store, arms=TWELVE_ARMS, ramp=[8]).ask(3_000),
    "hostile": hostile,
    "untimed": untimed,
}


@pytest.fixture(scope="session")
def told(new_store):
    """The data of one of STORIES, which is made once."""
    made = {}

    def data(name):
        if name not in made:
            store = new_store()
            story = STORIES[name](store)
            made[name] = story.data() if isinstance(story, Story) else story
            discard(store)
        return made[name]

    return data


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright

    # The shell opens a page for a quarter of the CPU time that the whole browser takes.
    executable = shutil.which("chromium-headless-shell") or program("chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=executable)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """Fails the test if a page breaks its own policy, or opens a dialog."""
    complaints = []
    with closing(browser.new_context(viewport=DESKTOP)) as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1_000)
        opened = context.new_page()
        opened.goto = partial(_past_a_reload, opened.goto)
        opened.on("console", lambda message: complaints.append(message.text))
        opened.on("dialog", lambda dialog: (complaints.append("a dialog"), dialog.dismiss()))
        yield opened
    complaints = [text for text in complaints if "the server responded with" not in text]
    assert not complaints, complaints


def _past_a_reload(goto, url, **options):
    """A console page reloads itself, and that cancels a navigation that is under way."""
    from playwright.sync_api import Error

    try:
        return goto(url, **options)
    except Error as error:
        if not re.search("ERR_ABORTED|interrupted by another navigation", error.message):
            raise
    return goto(url, **options)


class Parsed(HTMLParser):
    """A page's tags, attributes and text, apart from its stylesheet."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.tags[-1:] != ["style"]:
            self.text += data


def english_in(markdown):
    """Words outside code, apart from names and units that Korean keeps."""
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    prose = Parsed(re.sub("(?s)<code>.*?</code>", "", html)).text
    return set(re.findall("[A-Za-z]{2,}", prose)) - {"Stopline", "UTC", "SHA", "ms", "MRR", "exp"}
