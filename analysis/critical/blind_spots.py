"""Where the permission rule could not see, and what would let it."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from stopline.analysis.critical.failure import UNANSWERED
from stopline.analysis.stats.observation import Permissions
from stopline.analysis.text import count, duration, quote

Gap = Literal[
    "access", "context", "suspect", "uncovered", "unmatched", "unreadable", "stale", "rechecking"
]

MOST_UNCOVERED = 0.01
SURELY_MATCHED = 20
"""If the baseline has had so many matches and a candidate none, it may spell ids another way."""

_WAYS_OUT = {
    "groups": "the request lacks the groups: resend it with `groups`, or send `member` events",
    "org": "the request lacks the organisation: resend it with `org`",
    "allow_list": "the entries allow others and say nothing of everyone: send a backdated `acl`",
    "conflict": "entries of one rank disagree: send a backdated `acl`",
    "spelling": "a later entry in another letter case denies: resend it, spelled as requests do",
    "parent": "the document's parent has no entry: send it a backdated `acl`",
    "refused": "a line about the document or the user's groups was refused: resend it, mended",
    "erased": "the user's entries were erased: send them again with a time after the erasure",
    "unreadable": "the request was refused, and not all of it was readable: send a mended line in "
    "its place, which cannot help if Stopline already has that line or could not read the id",
}


class Sight(NamedTuple):
    """One arm's requests."""

    with_documents: int
    answered_in_step: int
    blind_in_step: int
    """Answered with neither `context` nor `cited`."""


def suspects(seen: Permissions, arms: Iterable[str]) -> Counter[str]:
    """By cause. A request that does not show its arm may be any's."""
    causes, wanted = Counter[str](), {*arms, ""}
    for row in seen.unchecked:
        if row.arm in wanted and row.cause not in ("uncovered", UNANSWERED):
            causes[row.cause or "groups"] += row.standing
    return +causes


def uncovered(seen: Permissions, arm: str, sight: Sight) -> int:
    rows = (row for row in seen.unchecked if (row.arm, row.cause) == (arm, "uncovered"))
    return sight.blind_in_step + sum(row.in_step for row in rows)


def gaps(seen: Permissions, sights: dict[str, Sight], baseline: str) -> dict[Gap, str]:
    """Why "no leak was found" would say too little of these arms."""
    if seen.heard_at is None:
        return {"access": "leaks cannot be seen without `acl` or `access` events: send them"}
    found: dict[Gap, str] = {}
    if causes := suspects(seen, sights):
        ((commonest, _),) = Counter(dict(sorted(causes.items()))).most_common(1)
        found["suspect"] = (
            f"{count(causes.total(), 'request')} may have leaked{_such_as(seen, False)}, "
            f"{'mostly ' * (len(causes) > 1)}because {_WAYS_OUT[commonest]}"
        )
    for arm, sight in sights.items():
        if not sight.with_documents:
            found["context"] = f"leaks cannot be seen until the requests of {arm} carry `context`"
            continue
        if (missed := uncovered(seen, arm, sight)) > MOST_UNCOVERED * sight.answered_in_step:
            found["uncovered"] = (
                f"{missed:,} of {count(sight.answered_in_step, 'answered request')} in {arm} gave "
                f"no `context`, or had a document that no entry covers{_such_as(seen, True)}; "
                f"the limit is {MOST_UNCOVERED:.0%}. Send backdated entries, or one for `*` to "
                "say what unlisted documents are"
            )
        is_alone = not seen.matched.get(arm) and seen.matched.get(baseline, 0) >= SURELY_MATCHED
        if is_alone or not seen.matched.get(None):
            whose = f"the requests of {arm}" if is_alone else "any request"
            found["unmatched"] = (
                f"no id in {whose} has matched an entry other than `*`, so the two feeds may spell "
                "ids differently: spell them alike, and list at least one document that is used"
            )
    if seen.unreadable:
        found["unreadable"] = (
            f"{count(seen.unreadable, 'permission line')} refused with no readable document or "
            "member: mend what sends them, and send every list again"
        )
    return found


def live_gaps(seen: Permissions, now: float, max_age: float) -> dict[Gap, str]:
    found: dict[Gap, str] = {}
    if seen.heard_at is not None and now - seen.heard_at > max_age:
        silence = f"for over {duration(max_age)}" if seen.heard_at else "but refused ones"
        found["stale"] = (
            f"no permission event has come {silence}: see that the sync runs. Sending an unchanged "
            "one again is enough"
        )
    if seen.rechecking:
        found["rechecking"] = "earlier requests are being checked against changed permissions"
    return found


def _such_as(seen: Permissions, only_uncovered: bool) -> str:
    documents = seen.documents.get(only_uncovered)
    return f" (most often {', '.join(map(quote, documents))})" if documents else ""
