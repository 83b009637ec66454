import gzip
import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from benchmarks import reask as benchmark
from stopline_client import ReaskDetector
from stopline_client.questions import wording

PAGE = (Path(__file__).resolve().parents[2] / "docs/client.md").read_text()
VPN = "How do I reset my VPN password?"
DEFAULT = dict.fromkeys(benchmark.LANGUAGES, ReaskDetector())


@pytest.fixture(scope="module")
def pairs(shared):
    return benchmark.read_pairs(shared("data/questions"))


@pytest.fixture(scope="module")
def flags(pairs):
    return benchmark.measure(pairs, DEFAULT)


def test_the_published_figures_are_the_detectors(flags):
    assert [row for row in benchmark.table(flags).splitlines() if row not in PAGE] == []


@pytest.mark.parametrize(
    ("source", "recall"), [(("Question_pair", "Korean"), 1 / 3), (("CAsT", "English"), 0.6)]
)
def test_it_holds_a_floor_on_data_that_it_was_not_tuned_on(flags, source, recall):
    rates = {kind: np.mean(flagged) for kind, flagged in flags[source].items()}
    assert rates.pop(benchmark.REASK) >= recall
    assert max(rates.values()) <= 0.03


def test_follow_ups_in_conversations_with_rag_systems_are_seldom_flagged(shared):
    with gzip.open(shared("data/mtrag/reference_subset_with_human_evaluations.json.gz")) as file:
        tasks = [task for task in json.load(file)["tasks"] if task["Multi-Turn"] == ["Follow-up"]]
    asked = [[t["text"] for t in task["input"] if t["speaker"] == "user"] for task in tasks]
    assert len(asked) == 121
    assert sum(ReaskDetector().is_reask(*questions[-2:]) for questions in asked) <= 1


def test_the_thresholds_come_from_the_tuning_set_alone(pairs):
    tuning = benchmark.read_tuning()
    assert [
        benchmark.choose_threshold(tuning, language, benchmark.by_wording)
        for language in benchmark.LANGUAGES
    ] == [wording.KOREAN_THRESHOLD, wording.OTHER_THRESHOLD]
    assert {pair[-2:] for pair in tuning}.isdisjoint(pair[-2:] for pair in pairs)


def test_graded_pairs_leave_out_the_ungraded_and_the_identical(tmp_path):
    lines = [f"4\t{VPN}\tvpn password reset", f"3\t{VPN}\tWhy?", "\ta\tb", "", "5\ta\ta"]
    (file := tmp_path / "ours.tsv").write_text("\n".join(lines))
    table = benchmark.table(benchmark.measure(benchmark.read_graded(file), DEFAULT))
    assert table.endswith("| ours, English | 1 of 1 | 0 of 1 other questions | 1.00 | 1.00 |")


@pytest.mark.parametrize(
    ("earlier", "later", "is_reask"),
    [
        (VPN, VPN, True),
        (VPN, "VPN passwords: reset??", True),
        ("Is it treatable?", "Is throat cancer treatable?", True),
        ("연차 신청은 어떻게 하나요?", "연차 신청 어떻게 해?", True),
        ("VPN이 안 돼요", unicodedata.normalize("NFD", "vpn 안 돼요"), True),
        (VPN, "How long does that take?", False),
        ("What is throat cancer?", "Is it treatable?", False),
        ("연차 신청은 어떻게 하나요?", "승인은 누가 해?", False),
        (
            "What was the travel expense limit in 2024?",
            "What was the travel expense limit in 2025?",
            False,
        ),
        ("Tell me more", "Tell me more", False),
        ("네", "네", False),
        ("", "", False),
        (VPN, "steps for resetting VPN password", True),
        ("월급날이 언제예요?", "월급날 날짜 알려주세요", True),
        ("Who approves purchase orders?", "When are purchase orders approved?", False),
        ("연차 신청은 어떻게 하나요?", "연차 신청은 누가 하나요?", False),
        ("연차 신청 방법", "병가 신청 방법", False),
        (VPN, "That\u2019s not what I asked", True),
        (VPN, "No, I meant on my phone", True),
        ("연차 신청 방법", "아니 그게 아니라 반차요", True),
        (VPN, "If that doesn't help, who do I call?", False),
        # Its two kinds of mistake: new words, and one more word that changes the question.
        ("I can't log in", "sign-in is broken", False),
        ("What is the API rate limit?", "How do I increase the API rate limit?", True),
    ],
)
def test_wording(earlier, later, is_reask):
    assert ReaskDetector().is_reask(earlier, later) is is_reask


def test_a_reask_names_the_request_just_before_it_in_its_conversation():
    now = [0]
    detector = ReaskDetector(within_seconds=60, clock=lambda: now[0])
    assert detector.observe("ana", "1", VPN) is None
    assert detector.observe("ana", "1", VPN) is None  # the same request, retried
    assert detector.observe("ben", "2", VPN) is None
    assert detector.observe("ana", "3", VPN) == "1"
    assert detector.observe("ana", "4", VPN) == "3"
    now[0] = 61
    assert detector.observe("ana", "5", VPN) is None


def test_memory_is_bounded_and_keeps_the_latest_conversations():
    detector = ReaskDetector(max_conversations=10)
    for number in range(100):
        detector.observe(number, "r", VPN)
        assert detector.observe("busy", str(number), VPN) == (str(number - 1) if number else None)
    assert len(detector) == 10
    assert len(wording.wording_of(" ".join(map(str, range(100_000)))).terms) <= 250


def test_embeddings_decide_when_there_are_some():
    vectors = {"locked out": [3, 0.1], "cannot sign in": [1, 0], "locked out why": [0, 1]}
    detector = ReaskDetector(embed=lambda text: np.array(vectors[text], "f"), cosine=0.9)
    assert detector.is_reask("locked out", "cannot sign in")
    assert not detector.is_reask("locked out", "locked out why")
    detector.observe("ana", "1", "first", [1, 1])
    assert detector.observe("ana", "2", "second", [2, 2]) == "1"


def test_no_embedding_makes_another_year_or_another_ask_the_same():
    detector = ReaskDetector(embed=lambda text: [1], cosine=0.9)
    assert not detector.is_reask("The limit in 2024?", "The limit in 2025?")
    assert not detector.is_reask("Who pays the bonus?", "When is the bonus paid?")


def test_embeddings_need_a_threshold():
    with pytest.raises(ValueError, match="needs cosine"):
        ReaskDetector(embed=lambda text: [1])


def test_the_client_sends_a_reask_and_no_text(client, delivered):
    for request_id, session in [("1", "a"), ("2", "b"), ("3", "a")]:
        with client.request("exp", user="u", request_id=request_id, session=session) as request:
            request.question(VPN)
    assert [event["request_id"] for event in delivered("reask")] == ["1"]
    assert "password" not in str(delivered())


def test_a_failing_model_does_not_fail_the_request(connect, caplog):
    client = connect(reasks=ReaskDetector(embed={}.__getitem__, cosine=0.9))
    with client.request("exp", user="u") as request:
        assert request.question(VPN) is None
    assert "a question was not checked: KeyError" in caplog.text
    assert "password" not in caplog.text
