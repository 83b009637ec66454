"""Time to first token, and how a streamed request ends, in the ways that assistants stream."""

import asyncio
import io
import time
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route
from starlette.testclient import TestClient

PIECES = ["", "Use", " the portal."]


@pytest.fixture
def model(monkeypatch):
    """Each piece takes a second. An exception among them is raised."""
    state = SimpleNamespace(now=0.0, closed=0)
    monkeypatch.setattr(time, "perf_counter", lambda: state.now)

    def generate(pieces=PIECES):
        try:
            for piece in pieces:
                state.now += 1
                if isinstance(piece, BaseException):
                    raise piece
                yield piece
        finally:
            state.closed += 1

    async def agenerate(pieces=PIECES):
        for piece in generate(pieces):
            yield piece

    state.generate, state.agenerate = generate, agenerate
    return state


@pytest.fixture
def ends(delivered):
    """The status, first token and total of each final event."""
    return lambda: [
        (event["status"], event["latency_ms"].get("first_token"), event["latency_ms"]["total"])
        for event in delivered("request")
        if event["status"] != "started"
    ]


@pytest.fixture(params=["stream", "astream"])
def way(request, model):
    """`read` takes so many pieces, or all, and closes the stream."""

    def read(stream, count=None):
        pieces = list(islice(stream, count))
        stream.close()
        return pieces

    async def aread(stream, count=None):
        pieces = []
        async for piece in stream:
            pieces.append(piece)
            if len(pieces) == count:
                break
        await stream.aclose()
        return pieces

    if request.param == "stream":
        return SimpleNamespace(
            wrap=lambda request, *pieces, **how: request.stream(model.generate(*pieces), **how),
            read=read,
        )
    return SimpleNamespace(
        wrap=lambda request, *pieces, **how: request.astream(model.agenerate(*pieces), **how),
        read=lambda *arguments: asyncio.run(aread(*arguments)),
    )


def test_the_first_piece_that_is_not_empty_is_timed(client, way, ends, delivered):
    with client.request("exp", user="u") as request:
        assert way.read(way.wrap(request)) == PIECES
        assert ends() == []
    assert ends() == [("answered", 2_000, 3_000)]
    assert "portal" not in str(delivered())


def test_a_second_stream_does_not_move_the_first_token(client, way, ends):
    with client.request("exp", user="u") as request:
        way.read(way.wrap(request))
        way.read(way.wrap(request))
        request.first_token()
    assert ends() == [("answered", 2_000, 6_000)]


@pytest.mark.parametrize(
    ("count", "end"),
    [
        (None, ("answered", 2_000, 3_000)),
        (2, ("cancelled", 2_000, 2_000)),
        (1, ("timeout", None, 1_000)),
    ],
)
def test_a_stream_that_outlives_the_block_ends_the_request(client, way, model, ends, count, end):
    with client.request("exp", user="u") as request:
        stream = way.wrap(request)
    assert ends() == []
    way.read(stream, count)
    assert (ends(), model.closed) == ([end], 1)


@pytest.mark.parametrize(
    ("error", "status"),
    [(KeyError(), "error"), (TimeoutError(), "timeout"), (asyncio.CancelledError(), "cancelled")],
)
def test_an_error_after_the_block_is_recorded_and_raised(client, way, ends, error, status):
    with client.request("exp", user="u") as request:
        stream = way.wrap(request, ["Use", error])
    with pytest.raises(type(error)):
        way.read(stream)
    assert ends() == [(status, 1_000, 2_000)]


def test_a_stream_that_nobody_reads_is_a_timeout(client, way, ends):
    with client.request("exp", user="u") as request:
        stream = way.wrap(request)
    del stream
    assert ends() == [("timeout", None, 0)]


def test_a_block_that_fails_does_not_wait_for_its_stream(client, way, ends):
    with suppress(KeyError), client.request("exp", user="u") as request:
        stream = way.wrap(request)
        raise KeyError
    way.read(stream)
    assert ends() == [("error", None, 0)]


def test_the_block_may_recover_from_a_stream_that_failed_or_went_unused(client, way, ends):
    with client.request("exp", user="u") as request:
        way.wrap(request)
        with suppress(KeyError):
            way.read(way.wrap(request, [KeyError()]))
        way.read(way.wrap(request, ["Use"]))
    assert ends() == [("answered", 2_000, 2_000)]


def test_a_stream_that_was_begun_in_the_block_ends_with_it(client, model, ends):
    with client.request("exp", user="u") as request:
        stream = request.stream(model.generate(["Use", "[DONE]", "never read"]))
        assert "[DONE]" in stream
    assert ends() == [("answered", 1_000, 2_000)]


def test_a_stream_needs_no_block(client, way, ends, delivered):
    stream = way.wrap(client.request("exp", user="u"))
    assert [event["status"] for event in delivered()] == ["started"]
    way.read(stream)
    assert ends() == [("answered", 2_000, 3_000)]


def test_a_stop_at_a_progress_message_is_before_the_first_token(client, model, ends):
    def answer():
        with client.request("exp", user="u") as request:
            stream = request.stream(model.generate())
            yield "Searching"
            yield from stream

    next(answer())
    assert ends() == [("timeout", None, 0)]


def test_text_says_which_objects_are_tokens(client, way, ends):
    chunks = [{"choices": []}, {"choices": [None]}, {"choices": ["Use"]}]
    with client.request("exp", user="u") as request:
        assert way.read(way.wrap(request, chunks, text=lambda c: c["choices"][0])) == chunks
    assert (ends(), client.stats().last_problem) == ([("answered", 3_000, 3_000)], None)


def test_a_text_that_never_works_is_logged_and_costs_no_piece(client, way, ends, caplog):
    with client.request("exp", user="u") as request:
        assert way.read(way.wrap(request, text={}.__getitem__)) == PIECES
    assert ends() == [("answered", None, 3_000)]
    assert "text= failed: KeyError" in caplog.text
    assert "portal" not in caplog.text


def test_first_token_is_a_callback(client, model, ends):
    with client.request("exp", user="u") as request:
        for token in model.generate():
            request.first_token(token, chunk=object(), run_id=1)  # as LangChain calls a handler
    assert ends() == [("answered", 2_000, 3_000)]


def test_a_token_after_the_end_is_logged_and_ends_nothing_twice(client, way, ends, caplog):
    with client.request("exp", user="u") as request:
        pass
    assert way.read(way.wrap(request)) == PIECES
    assert ends() == [("answered", None, 0)]
    assert "the first token came after the request had ended" in caplog.text


@pytest.mark.filterwarnings("ignore:.*testclient")
def test_a_web_framework_reads_the_stream_after_the_handler_returns(client, way, ends):
    async def ask(_):
        async with client.request("exp", user="u") as request:
            return StreamingResponse(way.wrap(request))

    assert TestClient(Starlette(routes=[Route("/", ask)])).get("/").text == "Use the portal."
    assert ends() == [("answered", 2_000, 3_000)]


def test_closing_an_unread_stream_ends_its_request_and_closes_its_source(client, ends):
    source = io.StringIO("a\nb")
    with client.request(user="u") as request:
        stream = request.stream(source)
    assert not source.closed
    stream.close()
    assert source.closed
    assert len(ends()) == 1


def test_a_stream_that_is_dropped_but_not_closed_ends_as_cancelled(client, ends, monkeypatch):
    with client.request(user="u") as request:
        stream = request.stream(iter("ab"))
    next(stream)
    client._streams.sweep()
    assert not request._ended
    monkeypatch.setattr("stopline_client.streams.ABANDONED_SECONDS", -1)
    client._streams.sweep()
    assert request._fields["status"] == "cancelled"
    stream.close()
    assert len(ends()) == 1
