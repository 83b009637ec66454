"""The demo's story: what each canary changes, and how it is driven over HTTP."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from importlib.resources import files
from string import Template

from stopline.analysis.verdict import State, Verdict
from stopline.service.demo.helpdesk import (
    REVOKED_DOCUMENT,
    SHARED_DOCUMENT,
    Event,
    HelpDesk,
    Pipeline,
    acl,
)
from stopline.service.remote.api import Remote, experiment_path
from stopline_client.routing import Route

SEED = 7
CORPUS = "simulated-1"

_VISITS_PER_POST = 500
_POSTS_PER_ROUND = 10
_MOST_ROUNDS = 12
_WINDOW_SECONDS = 1.0
_POLL_SECONDS, _MOST_POLLS = 0.1, 600


@dataclass(frozen=True)
class Canary:
    id: str
    story: str
    setting: str
    before: str
    after: str
    pipeline: Pipeline
    leaks_in_step: int | None = None
    syncs_late: bool = False
    """A document is shared and used, and only then does the sync tell Stopline."""
    access_settle: str = "30s"

    @property
    def plan(self) -> str:
        template = files("stopline.service.demo").joinpath("plan.toml").read_text("utf-8")
        return Template(template).substitute(asdict(self))


CANARIES = (
    Canary(
        id="simulated-answer-cache",
        story="A cache makes answers better and faster. Once, it serves a revoked document.",
        setting="cache",
        before="off",
        after="semantic",
        pipeline=Pipeline(retrieval_misses=0.3, retrieval_time=0.5, generation_time=0.85),
        leaks_in_step=2,
        access_settle="1s",
    ),
    Canary(
        id="simulated-short-context",
        story="A shorter context saves time, and often leaves out the right document.",
        setting="context",
        before="long",
        after="short",
        pipeline=Pipeline(context_cuts=5.0, generation_time=0.9),
    ),
    Canary(
        id="simulated-reranker",
        story="A reranker finds the right document more often, and costs a little time.",
        setting="reranker",
        before="none",
        after="cross-encoder",
        pipeline=Pipeline(retrieval_misses=0.6, retrieval_time=1.4),
        syncs_late=True,
    ),
)


class Driver:
    """Plays the assistant and the operator. It knows the service only through its API."""

    def __init__(self, remote: Remote, say: Callable[[str], None]) -> None:
        self._remote, self._say = remote, say
        self._desk = HelpDesk(SEED)
        self._post(self._desk.permissions(time.time()))

    def run(self, canary: Canary) -> Verdict:
        """Sends traffic and follows the verdicts until the canary is halted or promoted."""
        self._remote.request("POST", "/v1/experiments", canary.plan.encode())
        verdict = self._look(canary)
        for round_ in range(_MOST_ROUNDS):
            for _ in range(_POSTS_PER_ROUND - 1):
                self._post(self._traffic(canary))
            if verdict.step == canary.leaks_in_step:
                self._leak(canary)
            elif canary.syncs_late and not round_:
                self._sync_late(canary)
            else:
                self._post(self._traffic(canary))
            time.sleep(_WINDOW_SECONDS)
            verdict = self._look(canary, until=lambda state: state != "paused")
            self._say(
                f"step {verdict.step} at {verdict.ramp[verdict.step - 1]:g}%: "
                f"{verdict.arms['candidate'].requests:,} candidate requests, {verdict.decision}"
            )
            if verdict.decision in ("advance", "promote"):
                path = experiment_path(canary.id, f"/{verdict.decision}")
                why = {"reason": "the verdict says so", "from_step": verdict.step}
                verdict = Verdict.model_validate(self._remote.post(path, why))
            if verdict.state != "running":
                break
        return verdict

    def served_arms(self, canary: Canary) -> set[str]:
        """The arms that a sample of users would get now."""
        route = self._route(canary)
        return {route.assign(user).arm for user in self._desk.visitors(_VISITS_PER_POST)}

    def _leak(self, canary: Canary) -> None:
        self._post(self._traffic(canary, REVOKED_DOCUMENT))
        self._look(canary, until=lambda state: state != "running")
        self._say(f"a request used {REVOKED_DOCUMENT}: paused at once, and no grant follows")

    def _sync_late(self, canary: Canary) -> None:
        shared_at = time.time()
        self._post(self._traffic(canary, SHARED_DOCUMENT))
        state = self._look(canary, until=lambda state: state != "running").state
        self._say(f"a request used {SHARED_DOCUMENT} before the sync said it was shared: {state}")
        self._post([acl(SHARED_DOCUMENT, "group:staff", shared_at)])
        state = self._look(canary, until=lambda state: state != "paused").state
        self._say(f"the sync arrives and clears it: {state} again, and nobody was paged")

    def _traffic(self, canary: Canary, extra: str | None = None) -> Iterable[Event]:
        """One of the candidate's answers also uses the `extra` document."""
        route = self._route(canary)
        for user in self._desk.visitors(_VISITS_PER_POST):
            arm, enrolled, _, config = route.assign(user)
            pipeline = canary.pipeline if arm == "candidate" else Pipeline()
            request, *reactions = self._desk.ask(user, pipeline, time.time())
            request["versions"] = {"corpus": CORPUS, **config}
            if enrolled:
                request["arms"] = {canary.id: arm}
            if extra and arm == "candidate" and request["status"] == "answered":
                # The assistant does not notice. Stopline works it out from the permissions.
                request["context"], extra = [*request["context"], f"{extra}#2"], None
            yield from (request, *reactions)

    def _route(self, canary: Canary) -> Route:
        routes = (Route.read(route) for route in self._remote.get("/v1/config")["experiments"])
        return next(route for route in routes if route.experiment == canary.id)

    def _look(self, canary: Canary, until: Callable[[State], bool] = lambda _: True) -> Verdict:
        path = experiment_path(canary.id, "/verdict?fresh=true")
        for _ in range(_MOST_POLLS):
            verdict = Verdict.model_validate(self._remote.get(path))
            if until(verdict.state):
                break
            time.sleep(_POLL_SECONDS)
        return verdict

    def _post(self, events: Iterable[Event]) -> None:
        self._remote.request("POST", "/v1/events", "\n".join(map(json.dumps, events)).encode())
