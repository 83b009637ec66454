"""What the re-ask detector knows of Korean. Patterns match folded text."""

import re

ASKS = {
    "time": r"(?:언[제젠]|몇 ?(?:시(?!간)|월)|날짜)\w*",
    "place": r"(?:어[디딨]|장소|위치)\w*",
    "person": r"\b누[구가군]\w*",
    "reason": r"\b(?:왜\b|(?:이유|원인|사유)\w*)",
    "amount": r"(?:얼마|\b몇 ?|금액)\w*",
    "outcome": r"(?<=[^려]면 )어떻게 ?[되돼됩]\w*",
    "method": r"어떻게(?! ?[되돼됩])|(?:어떡|방법|절차)\w*|\b법\b",
}
COMPLAINT = (
    r"^(?:아니\w*\W+)?그(?:게|거|것이) ?(?:아니라|아니고)|\b[제내] 질문은 그게"
    r"|물어본 ?(?:게|건|거) (?:그게 )?아니|^\W*(?:전혀 )?도움이 안 ?[돼되됐됩]"
)

_FRAMING = re.compile(
    r"""(?:알려|알고|알아|아시|아세|아니|궁금|설명|말해|말씀|가르쳐|싶|주세|주실|주시|가능|있
        |뭐|뭔|뭘|뭡|무엇|무슨|어떤|어느|어떻|며칠|대해|대한$|관해|관한|관련)\w*
    |[하해했합할되돼됐됩될](?:[나는려고면야요죠니까기어도서세]\w*)?
    |[수거것게건걸때좀제저나내난전그이중너]|[제내]가|[저나]는|저희|우리|계속|자꾸|다시|그냥|정확히""",
    re.VERBOSE,
)
# Most nouns have two syllables, and many end as a particle does: 휴가, 회의, 한도.
_ENDING = re.compile(
    r"""(?<=\w\w)(?:[하해했합되돼됐됩된될받]\w*|할(?:[까지래]\w*)?|인[가지데]\w*|입니\w*|이?[에예]요
        |이?[야죠지랑]|에서?[는도]?|에게|한테|으?로|까지|부터|[은는이가을를의와과도만]요?)$
    |(?<=\w)(?:[나가까데]요|습?니[다까]|[어아]?요|[는은]데|는지|으?려[면고]요?|으?면요?|[죠을를는])$""",
    re.VERBOSE,
)


def stem(word: str) -> str:
    """Without its particle or ending. Empty for a word that only frames a question."""
    return "" if _FRAMING.fullmatch(word) else _ENDING.sub("", word, count=1)
