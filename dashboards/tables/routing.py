"""How far a command reaches. Stopline changes its own assignment, and sees nothing else change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from stopline.dashboards.document.language import Language
from stopline.dashboards.document.text import Name, Words, join

if TYPE_CHECKING:  # `stopline halt` comes here, and the verdict's model is slow to load
    from stopline.analysis.verdict import Routing, State

_STOPS = ("halt", "pause")
_LAST_ACTIONS: dict[State, str] = {"halted": "halt", "paused": "pause", "promoted": "promote"}


def reach(action: str, routing: Routing, say: Language, *, audience: bool = False) -> Words:
    """What a stop does, and what any command leaves to the operator. It may be empty."""
    key = f"routing.{'stop' if action in _STOPS else action}.{routing}"
    if audience and say.has(f"{key}_audience"):
        return say(f"{key}_audience")
    return say(key) if say.has(key) else ""


def left_to_do(
    state: State, decision: str, routing: Routing, say: Language, *, audience: bool = False
) -> Words:
    """The same for a verdict, and empty where Stopline's assignment is all there is."""
    action = "halt" if decision == "halt" else _LAST_ACTIONS.get(state)
    return (
        reach(action, routing, say, audience=audience) if action and routing != "stopline" else ""
    )


def audience_of(audience: Mapping[str, Sequence[str]], say: Language) -> Words:
    conditions = (
        join([Name(name), say.every(map(Name, values))], " = ") for name, values in audience.items()
    )
    return join(conditions, "; ")


def who_gets(
    winner: Words, audience: Mapping[str, Sequence[str]], holdback: float, say: Language
) -> Words:
    """Once it is promoted."""
    who = say("routing.winner.everyone", arm=winner)
    if audience:
        who = say("routing.winner.audience", arm=winner, audience=audience_of(audience, say))
    elif holdback:
        who = say("routing.winner.others", arm=winner)
    return join([say("routing.holdback", share=f"{holdback:g}%") if holdback else "", who], " ")
