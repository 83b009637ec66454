"""What reports, terminals and pages say of leaks, of blind spots, and of false alarms."""

import csv
import io
import re
from contextlib import closing
from dataclasses import replace
from typing import get_args

import pytest

from stopline.analysis.critical.blind_spots import Gap
from stopline.analysis.critical.exposures import list_exposures
from stopline.analysis.diagnosis.period import Period
from stopline.analysis.verdict import Check
from stopline.collector.diagnosis.failure_list import list_failures
from stopline.dashboards.alerts.links import Links
from stopline.dashboards.alerts.notices import of_log
from stopline.dashboards.alerts.pager import Pager, Situation
from stopline.dashboards.console.banners import banners
from stopline.dashboards.document.language import language
from stopline.dashboards.prometheus import samples
from stopline.dashboards.report.build import write
from stopline.dashboards.report.data import ReportData, Source
from stopline.dashboards.report.sections.data_checks import explain_check
from stopline.dashboards.spreadsheets import exposures_csv
from stopline.service.cli.common import print_verdict
from tests.support.events import T0, acl, event, lines, plan_text, request
from tests.support.reports import COUNTS, Story, english_in, leak_of_many

EN = language("en")


@pytest.fixture
def story(store):
    made = Story(store, permissions="access", access_settle=None)
    with closing(made.service):
        yield made.send([acl("faq", "everyone"), acl("pay", "group:hr")])


def now(story):
    judged = story.judged()
    return ReportData(judged.verdict, judged.rollout, judged.findings, Source(""))


def said(data, capsys):
    """The English report and the terminal's verdict. The Korean report must be all Korean."""
    assert english_in(write(data, "ko", "md")) == set()
    print_verdict(data.verdict)
    return write(data, "en", "md"), " ".join(capsys.readouterr().out.split())


def snapshot(story):
    standing, rollouts = story.service.failures.standing, story.service.rollouts.all
    owned = [(rollout, standing.of(name)) for name, rollout in rollouts.items()]
    return Pager().snapshot(Situation(owned, standing.of(None), [], []))


def settle(story):
    story.service.pipeline.sweep()
    story.clock.now += 31
    story.service.pipeline.sweep()


def test_a_leak_has_one_set_of_counts_wherever_it_is_read(story, capsys):
    settle(story.send(leak_of_many(T0)))
    data, pages = now(story), snapshot(story).pages
    report, terminal = said(data, capsys)
    (banner,) = banners(pages, EN)
    (notice,) = (n for n in of_log(data.rollout, pages, 0, Links("")) if n.event == "halt")
    texts = [report, terminal, str(banner.text), notice.description, pages[0].advice]
    assert [COUNTS in text for text in texts] == [True] * 5
    assert "stopline exposures exp" in notice.description
    assert texts[2].endswith("and 19 more Show all")  # after five
    assert "These are the first 10 of 24. `stopline failures exp --csv` writes all" in report
    assert "r-19 and 4 more" in terminal
    assert "an admin can reopen" in report
    assert not any("reader-" in text for text in texts)


def test_a_scrape_does_not_count_a_leak_s_users(story):
    settle(story.send(leak_of_many(T0)))
    fresh = replace(now(story).findings)
    situation = Situation([(story.service.rollouts["exp"], fresh)], type(fresh)(), [], [])
    found = list(samples.of_pages(Pager().snapshot(situation).pages, []))
    assert [sample.value for sample in found] == [24, 24]
    assert "exposed" not in vars(fresh)


def test_a_settling_leak_reads_as_a_pause_and_is_listed_until_a_grant_clears_it(story, capsys):
    data = now(story.send([request("r", context=["pay"], groups=[])]))
    report, terminal = said(data, capsys)
    assert re.search("(?s)may have leaked.*30 seconds to clear it.*Pauses it until it has", report)
    assert "Settling (1 in 1 request" in report
    assert "in need of attention" not in report
    assert "critical.permission Settling" in terminal
    rollout, findings, as_of = story.service.monitor.swept("exp")
    listed = list_failures(story.service.store, rollout, findings, Period(as_of))
    assert [(f.request_id, f.stage) for f in listed.failures] == [("r", "permission")]
    report, _ = said(now(story.send([acl("pay", "everyone", time=T0 - 1)])), capsys)
    assert "Later events cleared every leak that was settling" in report


def test_blind_spots_come_with_their_cause_their_commonest_ids_and_a_way_out(story, capsys):
    contexts = {"seen": "faq", "unsure": "pay", "unlisted": "wiki/a"}
    data = now(story.send([request(name, context=[doc]) for name, doc in contexts.items()]))
    report, terminal = said(data, capsys)
    assert "Incomplete (0 in 1 request · 2 unchecked" in report
    assert "Incomplete (0 in 1 request · 2 unchecked)" in terminal
    assert re.search(
        "1 request may have leaked.*groups are not known. Resend.*`pay`.*`unsure`.*"
        "`stopline dismiss exp`.*1 of 3 answered.*Most often: `wiki/a`",
        report,
    )
    found = samples.of_experiment(data.rollout, data.verdict, snapshot(story).label)
    gauges = {(sample.metric.name, *sample.labels): sample.value for sample in found}
    assert (
        gauges["stopline_critical_unchecked_requests", "exp", "critical.permission", "candidate"]
        == 2
    )
    assert gauges["stopline_critical_incomplete", "exp", "critical.permission", "candidate"] == 1
    figures = data.figures_of("coverage") | {"early": False}
    sentences = {
        str(explain_check(data, "coverage", Check(ok=False, message="", **gap), language(lang)))
        for gap in (figures | {"missing": [name]} for name in get_args(Gap))
        for lang in ("en", "ko")
    }
    assert len(sentences) == 2 * len(get_args(Gap))
    assert not any("A deciding metric" in sentence for sentence in sentences)


def test_versions_that_a_table_cuts_short_are_listed_below_it(story):
    story.send([request(f"r{n}", versions={"prompt": f"p{n:03}"}) for n in range(203)])
    cut = "(?s)`p003` and 199 more.*`p199` and 3 more.*`stopline export exp`"
    assert re.search(cut, write(story.data(), "en", "md"))


def test_a_dismissal_and_a_reopening_stand_above_the_answer_s_reasons(story, capsys):
    story.send([event("violation", "r", T0, kind="pii", arms={"exp": "candidate", "typo": "x"})])
    story.service.appeals.dismiss("exp", "ana", "a drill")
    assert "later dismissed or withdrawn" in said(now(story), capsys)[0]
    story.service.appeals.reopen("exp", "bo", "it was false")
    report, terminal = said(now(story), capsys)
    assert re.search("(?s)`ana` set evidence aside.*a drill.*`bo` reopened.*## Critical", report)
    assert re.search("(?s)Reopened by `bo`.*names no experiment .`typo`.*Dismiss.*Reopen", report)
    assert re.search("ana set evidence aside.*bo reopened.*state.paused", terminal)


def test_a_failure_that_another_candidate_answers_for_does_not_read_as_uncontained(story, capsys):
    story.service.commands.start(plan_text(id="other"), "ana")
    arms = {"exp": "control", "other": "candidate"}
    data = now(story.send([event("violation", "r", T0, kind="pii", arms=arms)]))
    report, terminal = said(data, capsys)
    assert "That experiment answers for them" in report
    assert "Another experiment’s candidate answers for it" in report
    assert "in need of attention" not in report
    assert "which answers for it" in terminal
    assert [page.experiment for page in snapshot(story).pages] == ["other"]


def test_no_cell_of_the_exposures_is_a_formula(story):
    leak = request("=1+1", "@kim", context=["pay/a;=b"], groups=[])
    found = list_exposures(now(story.send([leak])).findings.exposures)
    (row,) = csv.DictReader(io.StringIO(exposures_csv(found).removeprefix("\ufeff")))
    assert [row[name] for name in ("user", "document", "request_id", "arms", "entry_document")] == [
        *("'@kim", "pay/a;'=b", "'=1+1", "exp=candidate", "pay")
    ]


def test_an_unconfirmed_leak_reads_as_a_pause_that_waiting_does_not_end(story, capsys):
    story.service.ingest(lines([acl("pay", "domain:x", time=T0 - 1)]), "test")
    report, terminal = said(now(story.send([request("r", context=["pay"], groups=[])])), capsys)
    assert re.search("(?s)neither confirmed nor cleared.*does not clear it", report)
    assert "Until the permissions are mended" in report
    assert "unconfirmed" in terminal
