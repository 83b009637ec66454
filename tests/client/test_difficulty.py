import re
import tomllib
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import mannwhitneyu

from benchmarks import difficulty as benchmark
from benchmarks import reask
from stopline_client import DifficultyLabeller, ReaskDetector
from stopline_client.questions import cues
from stopline_client.questions.difficulty import LABELS
from stopline_client.questions.wording import folded
from tests.support import mtrag

ROOT = Path(__file__).resolve().parents[2]
PAGE = " ".join(benchmark.__doc__.split())
EASY, HARD = "When is payday?", "Why was my expense claim refused?"


@pytest.fixture(scope="module")
def halves(shared):
    return benchmark.read_halves(shared(mtrag.FILE))


@pytest.fixture
def labels(stub):
    """Of the final events that a client has sent."""

    def of(client):
        assert client.flush(60)
        requests = stub.of("request")
        return [event.get("difficulty") for event in requests if event["status"] != "started"]

    return of


def ask(client, question, user="u", **fields):
    with client.request("exp", user=user, question=question, **fields):
        pass


def test_the_published_figures_are_the_labellers(halves):
    tuning, held_out = halves
    assert " ".join(benchmark.table(tuning, held_out).split()) in PAGE
    assert f"{sum(map(len, held_out))} turns in {len(held_out)} conversations" in PAGE
    auc = re.search(r"The default .*?\| (0\.\d+ \(.*?\))", PAGE)[1]
    assert f"its AUC is {auc}" in (ROOT / "docs/client.md").read_text()


def test_the_measures_agree_with_other_implementations():
    counts = np.array([[3, 20], [9, 14], [8, 5]])
    label, good = np.repeat(list(np.ndindex(3, 2)), counts.ravel(), axis=0).T
    pairs = mannwhitneyu(label[good == 0], label[good == 1]).statistic
    assert benchmark.auc(counts) == pytest.approx(pairs / counts.sum(axis=0).prod())
    fit = sm.OLS(good, np.eye(3)[label]).fit()
    assert benchmark.variance_removed(counts) == pytest.approx(fit.rsquared_adj)


def test_the_published_follow_ups_are_the_labellers(shared):
    pairs = reask.read_pairs(shared("data/questions"))
    turns = [pair[-2:] for pair in pairs if pair[1:3] == ("English", reask.REASK)]
    typed, rewritten = np.vectorize(cues.is_follow_up)(turns).sum(axis=0)
    assert f"finds {typed} of the {len(turns)} turns" in PAGE
    assert f"takes {rewritten} of their" in PAGE


def test_the_labels_are_the_strata_of_the_starter_plan():
    assert list(LABELS) == tomllib.loads((ROOT / "service/starter.toml").read_text())["strata"]


@pytest.mark.parametrize(
    ("label", "questions"),
    [
        ("easy", [EASY, "Is the VPN down?", "법인카드 한도는 얼마인가요?"]),
        ("medium", ["How do I reset my password?", "연차 신청 방법", "연차 쓰고 싶어요"]),
        ("easy", ["hi", "Thanks!", "OK, thank you so much :)", "안녕하세요~", "네 감사합니다"]),
        ("medium", ["wifi password", "spousal support", "history", "내부 감사", "hi, new laptop"]),
        ("hard", [HARD, "I can\u2019t log in to the portal", "hi, why?", "when " * 31]),
        ("hard", ["연차와 월차의 차이가 뭔가요?", unicodedata.normalize("NFD", "VPN이 안 돼요")]),
        (None, ["", " ?! ", "\ud800\0", "工资什么时候发"]),
    ],
)
def test_default_rules(label, questions):
    assert {DifficultyLabeller().label(question) for question in questions} == {label}


@pytest.mark.parametrize("piece", ["a", "when ", "\ufdfa", "\u0315\u0300", "가 "])
def test_only_the_start_of_a_huge_question_is_read(piece):
    question = "Who " + piece * 1_000_000
    assert len(folded(question)) <= 500
    assert cues.difficulty_of(f"{question} why") == cues.difficulty_of(question[:500])


def test_terms_come_first_and_in_their_order():
    label = DifficultyLabeller(terms={"hard": ["Pay", "연금", "c++"], "easy": ["expense"]}).label
    assert [label(EASY), label(HARD), label("Who pays my expenses?")] == ["hard", "easy", "hard"]
    assert [label("퇴직연금은 언제?"), label("What is C++?")] == ["hard", "hard"]
    assert label("When do I repay?") == "easy"


@pytest.mark.parametrize(
    "settings",
    [
        {"terms": {"hard": "payroll"}},
        {"terms": {"hard": [" "]}},
        {"terms": {"hrad": ["payroll"]}},
        {"labels": ["simple", "complex"]},
    ],
)
def test_a_wrong_setting_is_refused_at_the_start(settings):
    with pytest.raises(ValueError, match=r"^(terms|labels)"):
        DifficultyLabeller(**settings)


@pytest.mark.parametrize(
    "turn",
    ["Who decides that?", "And who is the approver in Busan?", "Tell me more", "그건 누가 승인해?"],
)
def test_a_follow_up_inherits_and_passes_it_on(turn):
    labeller = DifficultyLabeller()
    turns = [HARD, turn, turn, "How long does it take to get a new laptop?", "In Seoul.", "2024"]
    found = [labeller.observe("ana", text, is_reask=False) for text in turns]
    assert found == ["hard"] * 3 + ["easy"] * 3


def test_thanks_take_no_label_and_pass_none_on():
    labeller, turns = (
        DifficultyLabeller(),
        ["hi", "wifi password", HARD, "thanks!", "And in Busan?"],
    )
    found = [labeller.observe("ana", text, is_reask=False) for text in turns]
    assert found == ["easy", "medium", "hard", "easy", "hard"]


def test_nothing_is_inherited_from_an_old_or_forgotten_conversation():
    now = [0]
    labeller = DifficultyLabeller(within_seconds=60, max_conversations=2, clock=lambda: now[0])
    for user in ("ana", "ben", "cho"):
        labeller.observe(user, HARD, is_reask=False)
    assert labeller.observe("cho", EASY, is_reask=True) == "hard"
    assert labeller.observe("ana", EASY, is_reask=True) == "easy"
    now[0] = 61
    assert labeller.observe("cho", EASY, is_reask=True) == "easy"


def test_a_reask_inherits_within_its_own_session(client, labels):
    again = "Why is my VPN password reset?"
    ask(client, "When is my VPN password reset?", session="a")
    ask(client, again, session="b")
    ask(client, again, session="a", user="other")
    ask(client, "When is my VPN password reset? Why?", session="a")
    assert labels(client) == ["easy", "hard", "hard", "easy"]


def test_requests_without_a_user_are_labelled_and_share_nothing(client, labels):
    ask(client, HARD, user=None)
    ask(client, "Who decides that?", user=None)
    assert labels(client) == ["hard", "easy"]


def test_the_callers_label_wins_whenever_it_is_given(client, labels):
    ask(client, EASY, difficulty="legal")
    ask(client, "Who decides that?")
    ask(client, EASY, difficulty=None)
    for late in ("hard", None):
        with client.request("exp", user="u", question=EASY) as request:
            request.set(difficulty=late)
    assert labels(client) == ["legal", "legal", None, "hard", None]


def test_a_rewrite_of_the_question_does_not_change_the_label(client, labels):
    with client.request("exp", user="u", question=EASY) as request:
        request.question(HARD)
    assert labels(client) == ["easy"]


def test_a_request_that_hangs_has_sent_its_label_and_no_text(client, delivered):
    with client.request("exp", user="u", question=HARD):
        assert [event["difficulty"] for event in delivered()] == ["hard"]
        with client.request("exp", user="v") as request:
            request.question(EASY)
            assert (delivered()[-1]["status"], delivered()[-1]["difficulty"]) == ("started", "easy")
    assert "expense" not in str(delivered())


async def coroutine(question):
    return "hard"


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("rule", [{}.__getitem__, str, str.split, len, coroutine, lambda: "hard"])
def test_a_broken_rule_leaves_the_request_unlabelled(connect, labels, stub, caplog, rule):
    client = connect(labeller=DifficultyLabeller(rule=rule))
    ask(client, HARD)
    assert labels(client) == [None]
    assert "a question was not labelled" in caplog.text
    assert "expense" not in caplog.text + str(stub.events)


def test_a_broken_reask_model_does_not_cost_the_label(connect, labels):
    client = connect(reasks=ReaskDetector(embed={}.__getitem__, cosine=0.9))
    ask(client, HARD)
    assert labels(client) == ["hard"]


@pytest.mark.parametrize(
    ("labeller", "second", "warnings"),
    [(None, "hard", 1), (DifficultyLabeller(), "hard", 0), (False, None, 0)],
)
def test_the_default_does_not_join_the_callers_strata_in_silence(
    connect, labels, caplog, labeller, second, warnings
):
    client = connect(labeller=labeller)
    ask(client, EASY, difficulty="hard")
    assert client.stats().last_problem is None
    ask(client, HARD)
    assert labels(client) == ["hard", second]
    assert caplog.text.count("labeller=False") == warnings
