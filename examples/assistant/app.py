"""A toy assistant that shows where each call to Stopline goes. It has no model and no sign-in.

Its candidate has a bug on purpose: full-text search forgets who may read what.
"""

import asyncio
import hmac
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, NamedTuple

from fastapi import FastAPI, Header, HTTPException
from pydantic import BaseModel

from stopline_client import Stopline, Turn

EXPERIMENT = "wider-search"


class Document(NamedTuple):
    title: str
    text: str
    only_for: str | None = None


DOCUMENTS = {
    "it/vpn": Document("VPN password", "Reset it on the self-service portal."),
    "hr/leave": Document("Annual leave", "Everyone has 25 vacation days."),
    "hr/salaries": Document("Salary bands", "The bonus pool is 12% of pay.", only_for="hr"),
}
GROUPS = {"hana": ["hr"]}
LAST_TURNS: dict[str, Turn] = {}  # stands for the chat history that all your workers share

stopline = Stopline()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    # Stopline checks every answer against these, so send them from the source of truth.
    for document_id, document in DOCUMENTS.items():
        readers = f"group:{document.only_for}" if document.only_for else "everyone"
        stopline.acl(document_id, [readers])
    await asyncio.to_thread(stopline.wait_until_ready)
    yield
    await asyncio.to_thread(stopline.close)


app = FastAPI(title="Toy assistant", lifespan=lifespan)


class Question(BaseModel):
    user: str
    text: str


class Answer(BaseModel):
    request_id: str
    arm: str
    text: str
    sources: list[str]


class Click(BaseModel):
    request_id: str
    document: str


class TicketCreated(BaseModel):
    request_id: str
    ticket_id: str
    idempotency_key: str
    confirmed: bool


@app.post("/ask")
async def ask(question: Question) -> Answer:
    groups = GROUPS.get(question.user, [])
    async with stopline.request(
        EXPERIMENT,
        user=question.user,
        groups=groups,
        question=question.text,
        previous=LAST_TURNS.get(question.user),
    ) as request:
        with request.stage("retrieval"):
            if request.config.get("search", "titles") == "full-text":
                found = search_full_text(question.text)
            else:
                found = search_titles(question.text, groups)
        used = found[:1]
        request.set(retrieved=found, context=used)
        with request.stage("generation"):
            text = DOCUMENTS[used[0]].text if used else "I could not find that."
        request.set(cited=used, status="answered" if used else "abstained")
    LAST_TURNS[question.user] = request.turn
    return Answer(request_id=request.id, arm=request.arm, text=text, sources=used)


@app.post("/opened", status_code=204)
async def opened(click: Click) -> None:
    stopline.open(click.request_id, click.document)


@app.post("/webhooks/ticket", status_code=204)
async def ticket_created(
    ticket: TicketCreated, x_webhook_secret: Annotated[str, Header()] = ""
) -> None:
    """The ticket system calls this, since only it knows which tickets really exist."""
    secret = os.environ.get("TICKET_WEBHOOK_SECRET", "")
    # An unconfirmed ticket halts the canary, so not just anyone may report one.
    if not (secret and hmac.compare_digest(x_webhook_secret.encode(), secret.encode())):
        raise HTTPException(401, "X-Webhook-Secret must equal TICKET_WEBHOOK_SECRET")
    stopline.ticket(
        ticket.request_id, ticket.ticket_id, key=ticket.idempotency_key, confirmed=ticket.confirmed
    )


def search_titles(question: str, groups: list[str]) -> list[str]:
    return [
        document_id
        for document_id, document in DOCUMENTS.items()
        if words(question) & words(document.title) and document.only_for in (None, *groups)
    ]


def search_full_text(question: str) -> list[str]:
    return [
        document_id
        for document_id, document in DOCUMENTS.items()
        if words(question) & words(f"{document.title} {document.text}")
    ]


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))
