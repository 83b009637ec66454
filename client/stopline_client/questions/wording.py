"""How alike two questions are in their wording, without a model. For Korean and English."""

import re
import unicodedata
from typing import NamedTuple

from stopline_client.questions import english, korean

KOREAN_THRESHOLD = 0.7
OTHER_THRESHOLD = 0.75
"""Both come from the tuning set of benchmarks/reask.py, and a test keeps them so."""

# A user who asks again often drops words. One who adds some, or swaps them, has moved on.
_DROPPED, _ADDED, _SWAPPED = 0.3, 0.7, 0.5
_SAME_ASK, _NEW_ASK = 0.5, 1.0
_SYLLABLE = 0.5
_WORDS_IN_A_PRONOUN = 3
_LONGEST_QUESTION = 500

_ASKS = {ask: re.compile(f"{english.ASKS[ask]}|{korean.ASKS[ask]}") for ask in english.ASKS}
_COMPLAINT = re.compile(f"{english.COMPLAINT}|{korean.COMPLAINT}")
_WORD = re.compile(r"[가-힣]+|\d+|[^\W\d_가-힣]+")
_HANGUL = re.compile(r"[가-힣]")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PRONOUNS = _words("it its they them their he him his she her this that these those one ones")
FILLERS = PRONOUNS | _words(
    """
    a an the is are was were be been am do does did have has had get can could would should will
    of in on at to for from by with about and or as so there some any i me my we our you your s t
    please tell more continue next go yes no ok okay thanks thank hi hello
    네 예 응 아니 아니요 아니오 계속 다음 더 좀 혹시 고마워 고마워요 감사합니다 안녕 안녕하세요
    알려줘 알려줘요 알려주세요 알려 줘 주세요 설명해줘 설명해주세요 궁금해요 궁금합니다
    """
)


class Wording(NamedTuple):
    terms: frozenset[str]
    """What it is about: syllables in Korean, where spacing varies, and otherwise stems."""
    asks: frozenset[str]
    """What it wants to know of that, such as a time or a reason."""
    numbers: frozenset[str]
    has_pronoun: bool
    is_korean: bool
    is_complaint: bool
    """It says outright that the last answer missed the question."""


def folded(question: str) -> str:
    """Its start, in one Unicode form and letter case, with single spaces."""
    # Cut again, since one character can unfold into eighteen.
    text = unicodedata.normalize("NFKC", question[:_LONGEST_QUESTION])[:_LONGEST_QUESTION]
    return " ".join(text.casefold().split())


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text))


def wording_of(question: str) -> Wording:
    rest = text = folded(question)
    asks = set()
    for ask, pattern in _ASKS.items():
        rest, found = pattern.subn(" ", rest)
        if found:
            asks.add(ask)
    words = words_of(rest)
    numbers = frozenset(word for word in words if word.isdecimal())
    terms = set(numbers)
    for word in words - FILLERS - numbers:
        terms.update(korean.stem(word) if _HANGUL.match(word) else [english.stem(word)])
    return Wording(
        frozenset(terms - {""}),
        frozenset(asks),
        numbers,
        has_pronoun=not PRONOUNS.isdisjoint(words),
        is_korean=any(map(_HANGUL.match, terms)),
        is_complaint=bool(_COMPLAINT.search(text)),
    )


def conflict(earlier: Wording, later: Wording) -> bool:
    """Whether they differ however alike they look: in year or version, or as "who" and "when"."""
    if earlier.numbers - later.numbers and later.numbers - earlier.numbers:
        return True
    return bool(earlier.asks and later.asks and earlier.asks.isdisjoint(later.asks))


def likeness(earlier: Wording, later: Wording) -> float:
    """Tversky's index of the two sets of terms, from 0 to 1."""
    if not (shared := _weight(earlier.terms & later.terms)):
        return 0.0
    dropped, added = _weight(earlier.terms - later.terms), _weight(later.terms - earlier.terms)
    if earlier.has_pronoun and not dropped:
        added = max(0, added - _WORDS_IN_A_PRONOUN)  # the user has spelled out what "it" meant
    apart = _DROPPED * dropped + _ADDED * added + _SWAPPED * min(dropped, added)
    if earlier.asks & later.asks:
        shared += _SAME_ASK
    elif later.asks - {"method"}:  # a statement of a need already asks how
        apart += _NEW_ASK
    return shared / (shared + apart)


def _weight(terms: frozenset[str]) -> float:
    return sum(_SYLLABLE if _HANGUL.match(term) else 1 for term in terms)


def threshold_for(earlier: Wording, later: Wording) -> float:
    return KOREAN_THRESHOLD if earlier.is_korean and later.is_korean else OTHER_THRESHOLD
