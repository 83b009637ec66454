"""A request's stratum, from its question alone. No text leaves the process.

A label that the arm can sway biases the comparison. The wording of a re-ask or a follow-up
depends on the answer before it, so those take the label of the question that they go back to.
"""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping

from stopline_client import values
from stopline_client.questions import cues
from stopline_client.questions.conversations import LatestTurns
from stopline_client.questions.wording import folded

LABELS = ("easy", "medium", "hard")


class DifficultyLabeller:
    """`terms` maps labels to words and phrases, and the first label with one in a question wins.

    `rule` labels the other questions. It returns one of `labels`, or None for no label. It gets
    the whole text, in the caller's thread. If it raises or returns anything else, the request goes
    on unlabelled, and the log says so.

    Terms match in any letter case, and an English one must start a word. They and the default rule
    read the first 500 characters, which takes about 20 µs, and under 2 ms for the worst text tried.

    A follow-up inherits within `within_seconds`. It is a re-ask, or a turn that cannot stand alone,
    such as "and in Busan?" or a few bare words. A greeting or thanks starts no label of its own.
    """

    def __init__(
        self,
        *,
        terms: Mapping[str, Iterable[str]] | None = None,
        rule: Callable[[str], str | None] = cues.difficulty_of,
        labels: Iterable[str] = LABELS,
        within_seconds: float = 1_800,
        max_conversations: int = 10_000,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._rule, self._labels = rule, _texts("labels", labels)
        if rule is cues.difficulty_of and not set(LABELS) <= set(self._labels):
            raise ValueError(f"labels is {self._labels}; other labels than {LABELS} need a rule")
        self._terms = {}
        for label, given in (terms or {}).items():
            if label not in self._labels:
                raise ValueError(
                    f"terms has {label!r}; use one of {self._labels}, or add to labels"
                )
            if own := _texts(f"terms[{label!r}]", given):
                self._terms[label] = cues.any_of(own)
        self.within_seconds = within_seconds
        self._latest = LatestTurns[str](within_seconds, max_conversations, clock)

    def label(self, question: str) -> str | None:
        """For a caller that keeps the conversation itself. It remembers nothing."""
        if self._terms:
            text = folded(question)
            for label, terms in self._terms.items():
                if terms.search(text):
                    return label
        if (found := self._rule(question)) is None:
            return None
        # Only a declared label may be sent: anything else might be the question's own words.
        if (label := values.name(found)) not in self._labels:
            raise UnknownLabelError(f"the rule must return one of {self._labels}, or None")
        return label

    def follow(
        self, earlier: str | None, question: str, is_reask: bool
    ) -> tuple[str | None, str | None]:
        """Given what the turn before passed on: this turn's label, and what it passes on."""
        if cues.is_pleasantry(question):  # thanks for a hard answer are no hard question
            return self.label(question), earlier
        inherits = earlier is not None and (is_reask or cues.is_follow_up(question))
        label = earlier if inherits else self.label(question)
        return label, label

    def observe(self, conversation: Hashable | None, question: str, is_reask: bool) -> str | None:
        """The label of a conversation's next turn. None stands for one that cannot be followed."""
        if cues.is_pleasantry(question):  # the memory stays as it is, and grows no younger
            return self.label(question)
        label, passed_on = self.follow(self._latest.take(conversation), question, is_reask)
        self.remember(conversation, passed_on)
        return label

    def remember(self, conversation: Hashable | None, label: str | None) -> None:
        """Makes this the label that the conversation's next turn may inherit."""
        self._latest.take(conversation)
        if conversation is not None and label is not None:
            self._latest.keep(conversation, label)


class UnknownLabelError(ValueError):
    """The log names only an error's type, so this one has a type that says what is wrong."""


def _texts(setting: str, given: Iterable[str]) -> tuple[str, ...]:
    texts = () if isinstance(given, str) else tuple(given)
    if isinstance(given, str) or not all(isinstance(text, str) and text.strip() for text in texts):
        raise ValueError(f"{setting} is {given!r}; use a list of strings, none of them blank")
    return texts
