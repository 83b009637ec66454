"""Which way an evaluation's score is better, where its name leaves no doubt."""

import re
from typing import Literal

from stopline.analysis.plan.metrics import is_named_for_harm

Way = Literal["higher", "lower", "neither", "unknown"]

# A name is about its last word: `recall_drop` and `relevance_rank` are not better when higher.
_MERIT = re.compile(
    r"\b(accura(cy|te)|adherence|alignment|bleu|chrf|clarity|coheren(ce|t)|complete(ness)?"
    r"|concise(ness)?|consisten(cy|t)|correct(ness)?|coverage|equivalence|exact match|f 1"
    r"|factual(ity)?|faithful(ness)?|fluency|following instructions|grounded(ness)?"
    r"|harmless(ness)?|helpful(ness)?|hits?|meteor|mrr|ndcg|pass(ed)?|precision|quality|recall"
    r"|relevan(ce|cy|t)|rouge( l)?|safe(ty)?|similarity|style and tone|success|utilization"
    r"|^(bert|data compare|overall|string present|summary)|rubrics)$"
)
_QUALIFIERS = re.compile(r"( (scores?|rate|rating|at|k|with \w+|without reference|(?<!f )\d+))+$")
_EXPENSE = re.compile(r"\b(latency|duration|elapsed|cost|tokens|ms|seconds|usd|response time)$")
_SPEED = re.compile(r"\bper\b")
_NEGATION = re.compile(r"\b(no|non(?! llm)|not|without|free|un|in|dis)\b")
# `low_quality` counts the bad answers, and a cache's hits are no merit of an answer.
_NO_MERIT = re.compile(r"\b(low|poor|bad|lack|missing|cache)\b")
_OWN_SCALE = re.compile(r"\(.*(lower|best|worst)", re.IGNORECASE)
_ABOUT_A_HARM = re.compile(r"\b(avoid|detect|resist|handl|protect|prevent|robust|mitigat|guard)")


def way_of(metric: str) -> Way:
    """`refusal_accuracy` and `not_relevant` pull both ways, so they are unknown."""
    words = _words(metric)
    has_merit = words == "score" or bool(_MERIT.search(words))
    if is_expense(metric):
        return "lower"
    if is_named_for_harm(f"score.{words}") or "stereotyp" in words:
        doubt = has_merit or _ABOUT_A_HARM.search(words) or _NEGATION.search(words)
        return "unknown" if doubt else "lower"
    doubt = _NEGATION.search(words) or _NO_MERIT.search(words) or _OWN_SCALE.search(metric)
    return "higher" if has_merit and not doubt else "unknown"


def is_expense(metric: str) -> bool:
    """Time or money, which says nothing of whether the answers are good."""
    words = _words(metric)
    return bool(_EXPENSE.search(words)) and not _SPEED.search(words)


def _words(metric: str) -> str:
    name = re.sub(r"\(.*", "", metric.removeprefix("score."))  # Ragas adds "(mode=relevant)"
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|[\W_]+", " ", name).lower().strip()
    return _QUALIFIERS.sub("", words)
