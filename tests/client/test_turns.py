"""The caller passes the previous turn, so it does not matter which worker gets the next."""

import json
import random
import sqlite3
from datetime import UTC, datetime

import numpy as np
import pytest

from stopline_client import ReaskDetector

VPN, AGAIN = "How do I reset my VPN password?", "vpn password reset"
EASY, HARD = "When is payday?", "Why was my expense claim refused?"


def ask(client, question, user="u", **fields):
    """The turn, as it comes back from a chat history that is kept as JSON."""
    with client.request("exp", user=user, question=question, **fields) as request:
        return json.loads(json.dumps(request.turn))


def reasked(events):
    return [event["request_id"] for event in events if event["type"] == "reask"]


def labels(events):
    return [event.get("difficulty") for event in events if event.get("status") == "answered"]


@pytest.mark.parametrize("passes_previous", [True, False])
def test_four_workers(connect, stub, passes_previous):
    """Workers share nothing, and nor do clients."""
    workers, balancer = [connect() for _ in range(4)], random.Random(0)
    unhelpful, on_one_worker = [], []
    for user in range(400):
        first, second, third = balancer.choices(workers, k=3)
        turn = ask(first, VPN, user, **{"previous": None} if passes_previous else {})
        unhelpful.append(turn["request_id"])
        if first is second:
            on_one_worker.append(turn["request_id"])
        for worker, text in [(second, AGAIN), (third, "How long does that take?")]:
            turn = ask(worker, text, user, **{"previous": turn} if passes_previous else {})
    assert all(worker.flush(60) for worker in workers)
    assert sorted(reasked(stub.events)) == sorted(unhelpful if passes_previous else on_one_worker)
    assert "password" not in str(stub.events)
    if passes_previous:
        assert {(len(each.reasks), len(each.labeller._latest)) for each in workers} == {(0, 0)}
    else:
        assert 70 < len(on_one_worker) < 130


def test_labels_are_inherited_as_in_one_process(client, delivered):
    texts = ["hi", "wifi password", HARD, "Who decides that?", "thanks!", "And in Busan?", EASY]
    turn = None
    for text in texts:
        turn = ask(client, text, previous=turn)
    for text in texts:
        ask(client, text)
    assert labels(delivered()) == ["easy", "medium", "hard", "hard", "easy", "hard", "easy"] * 2


def test_the_callers_label_is_passed_on_and_a_missing_one_is_worked_out(client, delivered):
    ask(client, "Who decides that?", previous=ask(client, EASY, difficulty="legal"))
    ask(client, "Who decides that?", previous={"request_id": "1", "question": HARD})
    assert labels(delivered()) == ["legal", "legal", "hard"]


def test_a_row_of_the_callers_own_will_do_and_needs_no_user(client, delivered):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    query = "SELECT 7 AS request_id, ? AS question, 'Use the portal.' AS answer"
    row = database.execute(query, [VPN]).fetchone()
    database.close()
    with client.request("exp") as request:
        assert request.question(AGAIN, previous=row) == "7"
    assert (reasked(delivered()), client.stats().mended) == (["7"], 0)
    assert "portal" not in str(delivered())


def test_no_previous_turn_opens_a_conversation_whatever_the_process_remembers(client, delivered):
    ask(client, VPN)
    ask(client, VPN, previous=None)
    ask(client, VPN, previous=ask(client, None))
    assert (reasked(delivered()), client.stats().mended) == ([], 0)


@pytest.mark.parametrize(("seconds", "found"), [(1_800, ["1"]), (1_801, []), (-5, ["1"])])
def test_an_old_turn_is_not_compared(client, delivered, seconds, found):
    previous = {"request_id": "1", "question": VPN, "difficulty": "hard"}
    previous["time"] = datetime.fromtimestamp(1e9, UTC)
    ask(client, AGAIN, previous=previous, time=1e9 + seconds)
    assert (reasked(delivered()), labels(delivered())) == (found, ["hard" if found else "medium"])


def test_a_retry_and_the_arms_rewrite_are_no_reasks(client, delivered):
    turn = ask(client, VPN, request_id="1")
    ask(client, VPN, request_id="1", previous=turn)
    with client.request("exp", user="u", question="And on a Mac?", previous=turn) as request:
        assert request.question(VPN) is None
    assert (reasked(delivered()), request.turn["question"]) == ([], "And on a Mac?")


@pytest.mark.parametrize(
    "previous",
    [VPN, ("1", VPN), {"question": VPN}, {"request_id": None, "question": VPN}, {"content": VPN}],
)
def test_an_unusable_turn_is_counted_and_the_request_goes_on(client, delivered, caplog, previous):
    ask(client, AGAIN, previous=previous)
    assert (reasked(delivered()), labels(delivered())) == ([], ["medium"])
    assert client.stats().mended == 1
    assert "a request_id and a question" in caplog.text
    assert "password" not in caplog.text


def test_an_embedding_travels_with_its_turn(connect):
    first, second = (connect(reasks=ReaskDetector(cosine=0.9)) for _ in range(2))
    with first.request("exp", user="u", previous=None) as earlier:
        earlier.question("locked out", np.array([3, 0.1], "f"))
    with second.request("exp", user="u", previous=json.loads(json.dumps(earlier.turn))) as later:
        assert later.question("cannot sign in", [1, 0]) == earlier.id
