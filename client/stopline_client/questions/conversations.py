"""A bounded memory of the latest turn of each conversation."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

_Turn = TypeVar("_Turn")


class LatestTurns(Generic[_Turn]):
    def __init__(self, within_seconds: float, most: int, clock: Callable[[], float]) -> None:
        self._within_seconds, self._most, self._clock = within_seconds, most, clock
        # Each use is one atomic call, so there is no lock for a fork to leave held.
        self._turns: OrderedDict[Hashable, tuple[float, _Turn]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._turns)

    def take(self, conversation: Hashable) -> _Turn | None:
        """Forgets the conversation's turn, and gives it if it is recent."""
        kept = self._turns.pop(conversation, None)
        return kept[1] if kept and self._clock() - kept[0] <= self._within_seconds else None

    def keep(self, conversation: Hashable, turn: _Turn) -> None:
        self._turns[conversation] = self._clock(), turn
        with suppress(KeyError):
            while len(self._turns) > self._most:
                self._turns.popitem(last=False)
