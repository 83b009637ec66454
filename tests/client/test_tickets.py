import hashlib
import time
from uuid import UUID

import pytest

from stopline_client import Stopline, feedback_ticket, tickets, values
from stopline_client.tally import Tally
from tests.support.ports import reserve_port

TOKEN = "stl_" + "t" * 43


@pytest.fixture(autouse=True)
def fresh_log(monkeypatch):
    monkeypatch.setattr(tickets, "_tally", Tally())


def request_of(ticket):
    return bytes.fromhex(ticket.split(".")[2]).decode()


def test_a_ticket_needs_only_the_token_in_the_environment(monkeypatch):
    monkeypatch.setenv("STOPLINE_TOKEN", f"{TOKEN}\n")
    before, ticket = time.time(), feedback_ticket("r-1")
    issued = int(ticket.split(".")[1])
    assert int(before) <= issued <= time.time()
    assert ticket == tickets.make_ticket(tickets.key_of(TOKEN), "r-1", issued)


def test_a_ticket_spells_its_request_as_events_do_and_has_no_user():
    ids = [17, UUID(int=17), "질문.1", "long" * 200, 1 << 100]
    with Stopline(f"http://127.0.0.1:{reserve_port()}", TOKEN, pseudonym_key="k") as client:
        requests = [client.request(user="ari", request_id=id_) for id_ in ids]
        made = [client.feedback_ticket(id_) for id_ in ids]
    assert list(map(request_of, made)) == [request.id for request in requests]
    assert request_of(feedback_ticket(ids[3], TOKEN)) == values.identifier(ids[3])
    for secret in (TOKEN, hashlib.sha256(TOKEN.encode()).hexdigest(), tickets.key_of(TOKEN).hex()):
        assert secret[-16:] not in "".join(made)


@pytest.mark.parametrize(
    ("request_id", "token", "said"),
    [
        ("r-1", "hunter2", "under 32 characters"),
        ("r-1", "", "the token is missing"),
        (None, TOKEN, "unusable NoneType"),
        (0x4BF92F3577B34DA6A3CE929D0E0E4736, TOKEN, "{trace_id:032x}"),
    ],
)
def test_a_mistake_gives_no_ticket_and_never_raises(request_id, token, said, caplog):
    assert [feedback_ticket(request_id, token) for _ in range(2)] == ["", ""]
    (message,) = caplog.messages
    assert said in message
    assert "hunter2" not in message


def test_a_client_that_is_off_gives_no_ticket():
    with Stopline("", TOKEN) as client:
        assert client.feedback_ticket("r-1") == client.feedback_ticket() == ""
