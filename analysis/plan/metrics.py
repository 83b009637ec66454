"""Every metric, defined once for live traffic, files and offline runs alike."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal, Protocol, get_args

from stopline.analysis.plan.expressions import (
    AllOf,
    AnyOf,
    Constant,
    Cost,
    DocumentList,
    ExpectedStatusIn,
    Expression,
    Followed,
    Happened,
    Latency,
    NonEmpty,
    Not,
    Overlap,
    Score,
    Sent,
    Stated,
    StatusAsExpected,
    StatusIn,
    Tokens,
    WeightedMean,
    When,
    Yes,
)
from stopline.analysis.text import Scale

Direction = Literal["higher", "lower"]
GoodStatus = Literal["answered", "abstained", "clarified", "escalated"]
FailedStatus = Literal["rejected", "error", "timeout"]
SoundStatus = Literal[GoodStatus, "cancelled"]
Status = Literal[SoundStatus, FailedStatus, "started"]

ANSWERING = ("answered", "cancelled")
"""The user has seen an answer, or as much of it as they wanted."""

# A request that is still `started` is counted only once its window has passed, as a failure.
FAILED = StatusIn((*get_args(FailedStatus), "started"))
OUTCOMES = ("reask", "right_document", "opened_cited", "ticket")
ABSTENTIONS = ("abstained", "right_abstention", "wrong_abstention")
CONDITIONS = (*OUTCOMES, "cancelled")
"""What `[success]` can name, besides scores and `outcome` events."""
TOKENS = ("tokens.input", "tokens.output")

_NO, _UNKNOWN = Constant(0), Constant(None)
_LIST_FEEDS = {"opened": "open", "expected": "label"}
_HARM = re.compile(
    r"hallucinat|toxic|unsafe|harmful|jailbr|offensive|violat|contradict|incorrect|irrelevan"
    r"|unfaithful|ungrounded|unsupported|unhelpful|refus|complain|malicious|noisesensitiv"
    r"|\b(harm|bias(ed)?|errors?|wrong|leak(s|ed|age)?|pii|risk|fail(ed|ures?)?|thumbsdown)\b"
)
_ABSENCE = re.compile(r"\b(no|non|not|without|free)\b|\bnon[a-z]|free\b|without")
_DECLINED = ("abstained", "clarified", "escalated")


class SuccessCriteria(Protocol):
    @property
    def status(self) -> tuple[str, ...]: ...
    @property
    def any(self) -> tuple[str, ...]: ...
    @property
    def all(self) -> tuple[str, ...]: ...
    @property
    def none(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Metric:
    name: str
    value: Expression
    better: Direction
    scale: Scale = "share"

    @cached_property
    def feeds(self) -> frozenset[str]:
        """The outcomes and fields that must arrive for the value to mean anything."""
        return feeds_of(self.value)

    @property
    def scores(self) -> list[str]:
        return sorted(feed for feed in self.feeds if feed.startswith("score."))

    @property
    def is_partly_scored(self) -> bool:
        """Whether some requests need a score to have a value, and others have one without."""
        return self.name == "task_success" and bool(self.scores)

    @property
    def waits(self) -> bool:
        """Whether a request counts only once its window has passed."""
        return any(map(is_windowed, self.feeds))


def feeds_of(expression: Expression) -> frozenset[str]:
    return frozenset(feed for part in expression.walk() for feed in _feeds(part))


def is_windowed(feed: str) -> bool:
    """Whether it follows a request as an event of its own, within the window."""
    return feed in ("reask", "open", "ticket") or feed.startswith("outcome.")


def is_sampled(feed: str) -> bool:
    """Whether someone chooses which requests get it, and so could favour an arm."""
    return feed == "label" or feed.startswith("score.")


def is_named_for_harm(name: str) -> bool:
    """Whether this score's name suggests that more of it is worse, as `score.toxicity` does."""
    if not name.startswith(("score.", "composite.")):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name.partition(".")[2]).lower()
    # Joined, "noise sensitivity" is found. The "incorrect" in "domain correctness" must not be.
    joined = _HARM.search(words.replace(" ", ""))
    starts = accumulate(map(len, words.split()), initial=0)
    found = _HARM.search(words) or (joined and joined.start() in starts)
    return bool(found) and not _ABSENCE.search(words)


def _feeds(part: Expression) -> tuple[str, ...]:
    match part:
        case Followed(by):
            return (by,)
        case Score(name):
            return (f"score.{name}",)
        case Latency(stage):
            return (f"latency.{stage}",)
        case Happened(name):
            return (f"outcome.{name}",)
        case Tokens(kind):
            return (f"tokens.{kind}",)
        case Cost():
            return ("cost",)
        case Overlap(found=found, wanted=wanted):
            return tuple(_LIST_FEEDS.get(name, name) for name in (found, wanted))
    return ()


def _against_expected(overlap: Overlap) -> Expression:
    """A question with no right document is outside the denominator, so it never scores 1."""
    unsent = When(FAILED, _NO, _UNKNOWN)
    found: DocumentList = overlap.found
    scored = NonEmpty(found) if found == "cited" else Sent(found)
    return When(NonEmpty("expected"), When(scored, overlap, unsent))


_OPENED_EXPECTED = Overlap("any", "opened", "expected")
_ABSTAINED = StatusIn(("abstained",))
# An expected status says outright whether abstaining is right. Without one, the documents do.
_HAS_EXPECTED_STATUS = ExpectedStatusIn(get_args(GoodStatus))
_UNANSWERABLE = When(
    _HAS_EXPECTED_STATUS,
    ExpectedStatusIn(("abstained",)),
    AllOf((Sent("expected"), Not(NonEmpty("expected")))),
)
_ANSWERABLE = AllOf((Not(_UNANSWERABLE), AnyOf((_HAS_EXPECTED_STATUS, NonEmpty("expected")))))

_FIXED: dict[str, tuple[Expression, Direction]] = {
    "reask": (Followed("reask"), "lower"),
    "right_document": (When(NonEmpty("expected"), _OPENED_EXPECTED), "higher"),
    "opened_cited": (Overlap("any", "opened", "cited"), "higher"),
    "ticket": (Followed("ticket"), "higher"),
    "failure": (FAILED, "lower"),
    "abstained": (_ABSTAINED, "lower"),
    "escalated": (StatusIn(("escalated",)), "lower"),
    "cancelled": (StatusIn(("cancelled",)), "lower"),
    "right_abstention": (When(_UNANSWERABLE, _ABSTAINED), "higher"),
    "wrong_abstention": (When(_ANSWERABLE, _ABSTAINED), "lower"),
    "mrr": (_against_expected(Overlap("reciprocal_rank", "retrieved", "expected")), "higher"),
    "context_recall": (_against_expected(Overlap("recall", "context", "expected")), "higher"),
    "citation_precision": (_against_expected(Overlap("precision", "cited", "expected")), "higher"),
}
_AT_K: dict[str, Literal["any", "recall", "all", "precision"]] = {
    "hit": "any",
    "recall": "recall",
    "all_found": "all",
    "precision": "precision",
}

EXAMPLE_NAMES = (
    "task_success",
    *_FIXED,
    "cost",
    "latency.total",
    *TOKENS,
    "score.<name>",
    "outcome.<name>",
    *(f"{family}@5" for family in _AT_K),
)


def document_metrics(k: int) -> tuple[str, ...]:
    """The names of those that compare a request's documents with the right ones."""
    return (*(f"{family}@{k}" for family in _AT_K), "mrr", "context_recall", "citation_precision")


def define(
    name: str,
    success: SuccessCriteria,
    composites: Mapping[str, Mapping[str, float]],
    cost: Cost,
) -> Metric | None:
    """The metric of this name, or None if there is none."""
    family, _, member = name.partition(".")
    at_k = re.fullmatch(r"([a-z_]+)@([1-9][0-9]{0,3})", name)
    if name in _FIXED:
        value, better = _FIXED[name]
        return Metric(name, Stated(name, value), better, "amount" if name == "mrr" else "share")
    if name == "task_success":
        return Metric(name, When(FAILED, _NO, Stated(name, _task_success(success))), "higher")
    if name == "cost" or name in TOKENS:
        return Metric(name, Tokens(member) if member else cost, "lower", "amount")
    if family == "outcome" and member:
        return Metric(name, condition(name), "higher")
    if at_k and at_k[1] in _AT_K:
        overlap = Overlap(_AT_K[at_k[1]], "retrieved", "expected", int(at_k[2]))
        return Metric(name, Stated(name, _against_expected(overlap)), "higher")
    if family == "latency" and member:
        return Metric(name, Latency(member), "lower", "ms")
    if family == "score" and member:
        return Metric(name, _score(member), "higher", "amount")
    if family == "composite" and member in composites:
        parts = composites[member]
        mean = WeightedMean(tuple(map(_score, parts)), tuple(parts.values()))
        return Metric(name, Stated(name, mean), "higher", "amount")
    return None


def _score(name: str) -> Expression:
    return Stated(f"score.{name}", Score(name))


def right_status(success: SuccessCriteria) -> Expression:
    """The part of `task_success` that the status alone decides."""
    return When(ExpectedStatusIn(_DECLINED), StatusAsExpected(), _good_status(success))


def _good_status(success: SuccessCriteria) -> Expression:
    return StatusIn((*success.status, *(ANSWERING if "answered" in success.status else ())))


def _task_success(success: SuccessCriteria) -> Expression:
    needs: list[Expression] = [_good_status(success)]
    needs += map(condition, success.all)
    needs += (Not(condition(name)) for name in success.none)
    if success.any:
        needs.append(AnyOf(tuple(map(condition, success.any))))
    # Where the right response was not to answer, that alone decides.
    return When(ExpectedStatusIn(_DECLINED), StatusAsExpected(), AllOf(tuple(needs)))


def condition(name: str) -> Expression:
    """An outcome or a yes/no score, as `[success]` names it."""
    if name.startswith("score."):
        return Yes(_score(name.removeprefix("score.")))
    if name.startswith("outcome."):
        return Stated(name, Happened(name.removeprefix("outcome.")))
    # Without an expected document `right_document` is not met, rather than unknown.
    return Stated(name, _OPENED_EXPECTED if name == "right_document" else _FIXED[name][0])
