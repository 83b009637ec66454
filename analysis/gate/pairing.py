"""Which row of one evaluation is the same case as which row of the other."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from typing import Any

from stopline.analysis.errors import UserError
from stopline.analysis.gate.cases import Case
from stopline.analysis.gate.directions import is_expense
from stopline.analysis.gate.evaluation import Evaluation, Row, fingerprint, result_of
from stopline.analysis.gate.model import Criteria, Place
from stopline.analysis.text import count, quote
from stopline.analysis.verdict import Note

_FEW, _SMALL_SHARE = 3, 0.2
_MOST_PLACES = 10


@dataclass
class Pairing:
    cases: list[Case] = field(default_factory=list)
    rows: tuple[dict[str, Row], dict[str, Row]] = field(default_factory=lambda: ({}, {}))
    """The baseline's and the candidate's, by case id."""
    notes: list[Note] = field(default_factory=list)
    problem: str | None = None
    """Why they cannot be scored. The candidate's rows are all there, for the critical rules."""


def pair(
    before: Evaluation,
    after: Evaluation,
    listed: Mapping[str, Case],
    questions: Mapping[str, str],
    criteria: Criteria,
) -> Pairing:
    """`listed` are those of a cases file, and `questions` the fingerprints of their questions.

    Each repeat of a question is a case of its own, and all of them are one group.
    """
    by_id = _share_ids(before, after)
    old, new = (_by_key(file, by_id=by_id) for file in (before, after))
    found = Pairing()
    if lone := [*_one_sided(before, old, after, new), *_one_sided(after, new, before, old)]:
        remedy = "run both sides on the same questions, and keep the row of one that crashed"
        found.problem = "; ".join([*lone, remedy])
    elif by_id:
        reworded = _reworded(old, new)
        found.problem = _crossed(before, old, after, new) or _unrelated(before, after, reworded)
        found.notes += _rewording_note(reworded)
    named = _Listed(listed, questions, taken={*old, *new} if by_id else ())
    ids_of = Counter(rows[0].question for rows in new.values())
    for key in dict.fromkeys([*(key for key in old if key in new), *new]):
        first, olds, news = new[key][0], old.get(key, []), new[key]
        its = named.of(key, first, by_id=by_id)
        name = key if by_id or not its else named.title(its[0], key)
        group = min(filter(None, (row.labels.get("group") for row in olds + news)), default=None)
        if first.question and ids_of[first.question] > 1:
            group = group or f"q-{first.question}"
        if len(news) > 1:
            group = group or name
            _line_up(olds, news, criteria)
        for number, (was, row) in enumerate(zip_longest(olds[: len(news)], news)):
            id_ = name
            while id_ in found.rows[1] or (id_ != key and id_ in new):
                number += 1
                id_ = f"{name}#{number}"
            found.cases.append(_case(id_, group, [was, row] if was else [row], its))
            found.rows[1][id_] = row
            if was:
                found.rows[0][id_] = was
    found.problem = found.problem or named.problem(before, after)
    return found


def _case(id_: str, group: str | None, rows: Sequence[Row], listed: Sequence[Case]) -> Case:
    """The cases file overrides the runs' labels, but nothing lowers a high risk."""
    sources: list[Mapping[str, Any]] = [*(row.labels for row in rows), {"group": group}]
    sources += (case.model_dump(exclude_none=True) for case in reversed(listed))
    fields = {name: value for source in sources for name, value in source.items()}
    if any(source.get("risk") == "high" for source in sources):
        fields["risk"] = "high"
    return Case(**fields | {"id": id_})


def _line_up(olds: list[Row], news: list[Row], criteria: Criteria) -> None:
    """Sorts the rows of one question, so that the order in which they were saved breaks none.

    What both runs say alike of them comes first. Rows that it leaves equal are repeats, which
    have no order, so the best is set against the best.
    """
    traits = {id(row): {**row.traits, **row.labels} for row in olds + news}

    def seen(rows: Sequence[Row], trait: str) -> list[str]:
        return sorted(traits[id(row)].get(trait, "") for row in rows)

    named = sorted({trait for each in traits.values() for trait in each})
    shared = [trait for trait in named if seen(olds, trait) == seen(news, trait)]
    scored = [{name for row in rows for name in row.values} for rows in (olds, news)]
    scores = [
        n for n in sorted(scored[0] & scored[1]) if criteria.holds_on(n) and not is_expense(n)
    ]

    def alike(row: Row) -> list[str]:
        return [traits[id(row)].get(trait, "") for trait in shared]

    def rank(row: Row) -> tuple[object, ...]:
        passed = result_of(row, criteria).passed
        values = [(name not in row.values, -row.values.get(name, 0)) for name in scores]
        return alike(row), (True, None, False).index(passed), row.failed, values

    olds.sort(key=rank)
    news.sort(key=rank)
    for _, pairs in groupby(zip(olds, news, strict=False), lambda pair: [*map(alike, pair)]):
        repeats = list(pairs)
        for name in scores:
            if name not in criteria.pass_marks:
                _match_ranks(name, repeats)


def _match_ranks(score: str, repeats: Sequence[tuple[Row, Row]]) -> None:
    """No one order suits every score, so the baseline's values are dealt out again by rank."""
    both = [(old, new) for old, new in repeats if score in old.values and score in new.values]
    both.sort(key=lambda pair: pair[1].values[score])
    values = sorted(old.values[score] for old, _ in both)
    for (old, _), value in zip(both, values, strict=True):
        old.values[score] = value


class _Listed:
    def __init__(
        self, cases: Mapping[str, Case], questions: Mapping[str, str], taken: Collection[str]
    ) -> None:
        """A case whose id is `taken` is that row's alone: others may ask it with other rights."""
        self._cases, self._used = cases, set[str]()
        self._asking: dict[str, list[Case]] = {}
        for case in cases.values():
            # With nothing else to call a case by, people write its question as its id.
            asks = questions.get(case.id) or fingerprint(case.id)
            if case.id not in taken:
                self._asking.setdefault(asks, []).append(case)

    def of(self, key: str, row: Row, *, by_id: bool) -> list[Case]:
        if key in self._cases and by_id:
            found = [self._cases[key]]
        else:
            found = [self._cases[name] for name in (key, row.id) if name and name in self._cases]
            found += self._asking.get(row.question or "", ())
        if other := next((case for case in found if _demands(case) != _demands(found[0])), None):
            one, two = sorted(list(self._cases).index(case.id) + 1 for case in (found[0], other))
            raise UserError(
                f"cases {one:,} and {two:,} of the cases file ask the same question, and expect or "
                "forbid different things; give each row of both runs the `id` of its case"
            )
        self._used.update(case.id for case in found)
        return found

    def title(self, case: Case, key: str) -> str:
        return key if key == f"q-{fingerprint(case.id)}" else case.id

    def problem(self, before: Evaluation, after: Evaluation) -> str | None:
        """A high-risk case that matched nothing would switch its rule off."""
        unused = [number for number, id_ in enumerate(self._cases, 1) if id_ not in self._used]
        if not unused:
            return None
        return (
            f"case {unused[0]:,} of the cases file is in neither {before.name} nor {after.name}"
            f"{_others(len(unused))}; give it the `id` that they or the report give, or its "
            "question as `turns`"
        )


def _demands(case: Case) -> tuple[object, ...]:
    return {*(case.expected or ())}, case.expected_status, {*(case.forbidden or ())}


def _share_ids(before: Evaluation, after: Evaluation) -> bool:
    """Ids that no two rows share were made for the run, and the questions are what is left."""
    files = (before, after)
    has_ids = all(row.id for file in files for row in file.rows)
    if has_ids and {row.id for row in before.rows} & {row.id for row in after.rows}:
        return True
    unasked = next(((f, row) for f in files for row in f.rows if not row.question), None)
    if unasked and not has_ids:
        raise UserError(
            f"{unasked[1].place.of(unasked[0].name)}: this row has no question, and not every row "
            "of both files has an id; give both files an `id` or a `question` in every row"
        )
    return bool(unasked)


def _by_key(file: Evaluation, *, by_id: bool) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for row in file.rows:
        rows.setdefault(str(row.id) if by_id else f"q-{row.question}", []).append(row)
    for key, repeats in rows.items():
        if other := next((row for row in repeats if row.question != repeats[0].question), None):
            raise UserError(
                f"{other.place.of(file.name)}: id {quote(key)} has another question at "
                f"{repeats[0].place}; give each question its own id"
            )
    return rows


def _one_sided(
    file: Evaluation,
    own: Mapping[str, Sequence[Row]],
    other_file: Evaluation,
    other: Mapping[str, Sequence[Row]],
) -> Iterator[str]:
    extra = {
        min(row.place for row in rows): key
        for key, rows in own.items()
        if len(rows) > len(other.get(key, ()))
    }
    for is_repeated in (False, True):
        if places := [place for place, key in extra.items() if (key in other) == is_repeated]:
            key, lack = extra[places[0]], "is not"
            if is_repeated:
                lack = f"has {count(len(own[key]), 'row')} here and {len(other[key]):,}"
            yield (
                f"{places[0].of(file.name)}: case {quote(key)} {lack} in {other_file.name}"
                f"{_likewise(places[1:])}"
            )


def _likewise(places: Sequence[Place]) -> str:
    more = f" and {len(places) - _MOST_PLACES:,} more" if len(places) > _MOST_PLACES else ""
    return f" (likewise {', '.join(map(str, places[:_MOST_PLACES]))}{more})" if places else ""


def _crossed(
    before: Evaluation,
    old: Mapping[str, Sequence[Row]],
    after: Evaluation,
    new: Mapping[str, Sequence[Row]],
) -> str | None:
    """Ids that only number the rows would pair one question with another."""
    asked = {rows[0].question: key for key, rows in old.items()}
    for key, (row, *_) in new.items():
        if row.question and row.question != old[key][0].question and row.question in asked:
            return (
                f"{row.place.of(after.name)}: the question of case {quote(key)} is that of "
                f"{quote(asked[row.question])} in {before.name}; give each question the same id in "
                "both, or remove the ids"
            )
    return None


def _reworded(
    old: Mapping[str, Sequence[Row]], new: Mapping[str, Sequence[Row]]
) -> dict[str, bool]:
    """Whether the question differs, for each id that has one in both runs."""
    asked = ((key, old[key][0].question, rows[0].question) for key, rows in new.items())
    return {key: was != now for key, was, now in asked if was and now}


def _unrelated(before: Evaluation, after: Evaluation, reworded: Mapping[str, bool]) -> str | None:
    """Any two sets whose ids number the rows share those ids."""
    keys, total = [key for key in reworded if reworded[key]], len(reworded)
    if len(keys) <= min(total / 2, max(_FEW, _SMALL_SHARE * total)):
        return None
    return (
        f"{before.name} and {after.name} ask different questions under {len(keys):,} of their "
        f"{count(total, 'id')}, such as {quote(keys[0])}; run both sides on the same questions, "
        "or if these are rewordings of the same cases, leave the questions out of one file"
    )


def _rewording_note(reworded: Mapping[str, bool]) -> Iterator[Note]:
    if keys := [key for key in reworded if reworded[key]]:
        message = (
            f"the runs ask different questions under one id in {count(len(keys), 'case')}, such as "
            f"{quote(keys[0])}"
        )
        yield Note(code="reworded", message=message, figures={"n": len(keys), "case": keys[0]})


def _others(total: int) -> str:
    return f" ({count(total - 1, 'other')} like it)" if total > 1 else ""
