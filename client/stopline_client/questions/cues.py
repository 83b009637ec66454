"""What a question's words say of it, without a model. For English and Korean."""

import re
from collections.abc import Iterable

from stopline_client.questions.wording import FILLERS, PRONOUNS, folded, words_of

_LONGEST_FRAGMENT = 4
_LONGEST_LOOKUP = 12
_LONGEST_PLAIN = 30
_MOST_TERMS_BESIDE_A_POINTER = 3


def _cues(english: str, korean: str) -> re.Pattern[str]:
    """English cues are whole words. Korean ones may take any particle or ending."""
    return re.compile(rf"\b(?:{'|'.join(english.split())})\b|{'|'.join(korean.split())}")


_REASONING = _cues(
    r"""why compare[ds]? comparison differences? differs? versus vs recommend troubleshoot
    errors? fail(?:s|ed|ing|ure)? broken cannot can.t won.t doesn.t not\sworking unless
    what\sif exceptions?""",
    r"""\b왜\b 이유 원인 비교 차이 장단점 추천 오류 에러 실패 고장 \b안\s?[돼되됩] 만약 예외""",
)
_PROCEDURE = _cues(
    r"how\s(?:to|do|does|can|should|would) steps procedures? process explain",
    r"어떻게 어떡 방법 절차 과정 설명 려면 는\s?법\b",
)
_FACT = _cues(
    r"""who when where which what whats how\s(?:much|many|long|often|old|far)
    ^(?:is|are|was|were|do|does|did|can|may|will|has|have)""",
    r"누구 누가 언제 어디 얼마 몇 며칠 무엇 무슨 뭐 뭔 어느 (?:나요|가요|까요|니까)\b",
)
_CONTINUATION = re.compile(
    r"(?:and|but|also|then|so|what about|how about|no|actually|i meant?"
    r"|그럼|그러면|그리고|그래서|그런데|근데|그래도|또|아니|아니요)\b"
)
_PLEASANTRY = re.compile(
    r"\W*(?:(?:ok|okay|great|네)\W+)?"
    r"(?:hi|hello|hey|good (?:morning|afternoon|evening)|thanks|thank you|thx|bye|goodbye"
    r"|안녕(?:하세요|하십니까)?|고마워요?|고맙습니다|감사(?:합니다|해요|드립니다))"
    r"(?: there| a lot| so much| very much)?\W*"
)
_KOREAN_POINTER = re.compile(r"\b(?:[그이저](?:거|것|건|걸|게)|거기|그때|그중|그\s|방금|아까)")
_KOREAN_SENTENCE = re.compile(r"[요다까죠줘어해돼야]\W*$")
_READABLE = re.compile("[a-z가-힣]")


def difficulty_of(question: str) -> str | None:
    """`easy`, `medium` or `hard`, or None if it has no English or Korean letter.

    A reason, a comparison, a fault or over 30 words is hard, and a procedure is medium. A fact or
    a yes-or-no question is easy up to 12 words, and so is a greeting. Anything else is medium.
    """
    text = folded(question)
    if not _READABLE.search(text):
        return None
    length = len(text.split())
    if length > _LONGEST_PLAIN or _REASONING.search(text):
        return "hard"
    if _PROCEDURE.search(text):
        return "medium"
    if _FACT.search(text):
        return "easy" if length <= _LONGEST_LOOKUP else "medium"
    return "easy" if is_pleasantry(text) else "medium"


def is_pleasantry(question: str) -> bool:
    """Whether it is only a greeting or thanks, and so asks nothing."""
    return bool(_PLEASANTRY.fullmatch(folded(question)))


def is_follow_up(question: str) -> bool:
    """Whether it leans on the turn before: "go on", "and in Busan?", "how long does it take?"."""
    words = words_of(text := folded(question))
    if not (terms := words - FILLERS) or _CONTINUATION.match(text) or _KOREAN_POINTER.search(text):
        return True
    if _is_fragment(text):
        return True  # such as the reply to a clarifying question, which one arm may ask more often
    # In a longer question, "it" or "that" mostly points at something in the question itself.
    return bool(words & PRONOUNS) and len(terms) <= _MOST_TERMS_BESIDE_A_POINTER


def _is_fragment(text: str) -> bool:
    """A few bare words, which leave the assistant to guess what is asked."""
    signs = (_REASONING, _PROCEDURE, _FACT, _KOREAN_SENTENCE)
    return len(text.split()) <= _LONGEST_FRAGMENT and not any(sign.search(text) for sign in signs)


def any_of(terms: Iterable[str]) -> re.Pattern[str]:
    """An English term must start a word. Any other may be anywhere, as Korean joins its words."""
    patterns = (
        ("(?<![a-z0-9])" if term[0].isascii() else "") + re.escape(term)
        for term in map(folded, terms)
    )
    return re.compile("|".join(patterns))
