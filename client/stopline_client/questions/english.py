"""What the re-ask detector knows of English. Patterns match folded text."""

import re

ASKS = {
    "time": r"\b(?:when(?! (?:i|we|you|it|my|\w+ing)\b)|(?:what|which) (?:time|day|date|year)"
    r"|dates?)\b",
    "place": r"\bwhere\b",
    "person": r"\bwhom?\b",
    "reason": r"\b(?:why|reasons?|how come)\b",
    "amount": r"\b(?:how (?:much|many|long|often)|amount|number of)\b",
    "outcome": r"\bwhat (?:if|happens)\b",
    "method": r"\b(?:how (?:to|do|does|can|could|should|would)|steps|procedure|process|way)\b",
}
COMPLAINT = (
    r"^no\W+i meant?\b|(?:\bnot|n.t) (?:what i (?:asked|meant|was asking)|my question)\b"
    r"|\b(?:that|this|you) (?:did|does)(?: not|n.?t) (?:answer|help\W*$)"
)

_FRAMING = frozenset(
    """
    what whats which how when if not but just really exactly again still actually also then now here
    need want wanted like know looking find explain help possible able allowed trying try wondering
    question information info details m d ll ve re don doesn didn isn won cannot unable may might
    must being doing got getting into up out us per than all keep keeps
    """.split()  # noqa: SIM905
)
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|e)$")
_DOUBLED = re.compile(r"(.)\1$")
_STEM_LETTERS = 5


def stem(word: str) -> str:
    """Empty for a word that only frames a question."""
    return "" if word in _FRAMING else _DOUBLED.sub(r"\1", _ENDING.sub("", word))[:_STEM_LETTERS]
