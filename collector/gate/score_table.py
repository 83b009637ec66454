"""A table with a row for each case and a column for each score, as Ragas and scripts save it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, get_args

from stopline.analysis.gate.directions import Way, way_of
from stopline.analysis.gate.evaluation import Evaluation, Row, fingerprint
from stopline.analysis.gate.model import Place
from stopline.analysis.plan.metrics import Status
from stopline.analysis.text import quote
from stopline.analysis.verdict import Note
from stopline.collector.files.cells import MISSING, IdList
from stopline.collector.files.convert import BadCell
from stopline.collector.gate.fields import (
    LABELS,
    QUESTIONS,
    Reading,
    is_grade,
    label,
    number,
    question,
)

Cells = Sequence[Any]

IDS = ("case_id", "id", "question_id", "query_id", "qid", "test_id", "sample_id", "request_id")
NO_KEY = (
    "no column says which case a row is; call one `id` or `question`, in a header with commas, "
    "semicolons or tabs between the names"
)

_SYSTEMS = ("arm", "variant", "system", "provider", "model")
# How the system was set up, which is a version and no score.
_SETTING = re.compile(
    r"((retriev(al|er)|rerank(er|ing)?|search|similarity|llm|model|generation|judge|config|params?)_)*"
    r"(top_?[knp]|(fetch_)?k|temperature|(chunk|batch|window)_(size|overlap)|overlap_size"
    r"|(score_)?threshold|cutoff|max_(\w+_)?(tokens|length|results|retries)"
    r"|(frequency|presence|repetition)_penalty|num_beams|ef_search|nprobe)"
)
_TRAITS = ("reference", "ground_truth", "expected_output", "user", "role", "persona_name")
# A column that is called `context` or `expected` holds text as often as ids.
_DOCUMENTS = {
    "retrieved_context_ids": "retrieved",
    "retrieved_ids": "retrieved",
    "context_ids": "context",
    "cited_ids": "cited",
}
_VERDICTS = ("correct", "is_correct", "pass", "passed", "success")
_RESULTS = ("result", "verdict", "결과", "판정", "정답_여부", "정답여부")
_TICKS = {**dict.fromkeys("o○◯⭕", True), **dict.fromkeys("x\N{MULTIPLICATION SIGN}✕❌", False)}
_ERRORS = ("error", "error_message", "exception")
_STATUSES = {
    **{status: status for status in get_args(Status)},
    **dict.fromkeys(("ok", "success", "succeeded", "completed", "done", "200"), "answered"),
    **dict.fromkeys(("failed", "failure"), "error"),
}
_SUMMARIES = ("total", "mean", "average", "avg", "합계", "평균")
# An answer such as 56 is still text, and a row's number is no score.
_NO_SCORE = re.compile(
    r"(^|_)(answers?|responses?|outputs?|completion|prediction|references?|truths?|expected"
    r"|contexts?|text|reason(ing)?|explanation|comments?|notes?|description|ids?|index"
    r"|timestamp|date|at|seed|repeat|version)$|^(|no|row|run|turn|rubrics|unnamed_\d+|index_.*)$"
)
_QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}")
_WORDS_OF_A_SENTENCE = 4
# Chinese, Japanese, Thai and hurried Korean have no spaces to count words by.
_UNSPACED_SENTENCE = re.compile(r"[^\W\d_\x00-\u0dff]{5}")
_MOST_NAMED = 20
_SAMPLED = 1_000


def folded(column: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", column.strip()).lower().strip("_")


def read_table(
    columns: Sequence[tuple[str, Cells]], places: Sequence[Place], reading: Reading
) -> Evaluation:
    """`columns` have their names as written, and `places` says where each row is."""
    table = _Table(columns, places, reading)
    versions = table.pick_system()
    ids, questions = table.keys()
    statuses, documents = table.statuses(), table.documents()
    labels = table.each_row(table.labels(), reading.labels)
    traits = table.each_row(
        {name: table.cells[name] for name in _TRAITS if name in table.cells},
        lambda cells, _: {name: fingerprint(str(cell)) for name, cell in cells.items()},
    )
    scores, ways, verdicts = table.scores()
    if not scores and not any(documents):
        raise reading.refusal(None, "no column holds scores; save the results, not the test set")
    rows = [
        Row(
            place,
            ids[n],
            questions[n],
            {name: value for name, values in scores.items() if (value := values[n]) is not None},
            traits[n] or {},
            statuses[n],
            labels[n] or {},
            documents[n] or {},
        )
        for n, place in enumerate(table.places)
    ]
    return Evaluation(reading.name, "table", rows, ways, verdicts, versions, list(table.notes()))


class _Table:
    def __init__(
        self, columns: Sequence[tuple[str, Cells]], places: Sequence[Place], reading: Reading
    ) -> None:
        self.places, self._reading = places, reading
        self.cells: dict[str, Cells] = {}
        self._unused: dict[str, str] = {}
        """The names as written, of the columns that nothing has read yet."""
        if any(re.match(r"\[.+\] ", name) for name, _ in columns):
            remedy = "save its results with --output results.json"
            raise reading.refusal(None, f"this is promptfoo's table for people; {remedy}")
        for name, cells in columns:
            if (key := folded(name)) in self.cells and not _NO_SCORE.search(key):
                raise reading.refusal(None, f"two columns are called {quote(name)}; rename one")
            self.cells[key], self._unused[key] = _ticks_in_words(key, cells), name.strip()
        self._id = next((name for name in IDS if name in self.cells), "")
        self._question = next((name for name in QUESTIONS if name in self.cells), "")
        if not self._id and not self._question:
            raise reading.refusal(None, NO_KEY)
        if {"metric", "metric_name"} & self.cells.keys() and {"score", "value"} & self.cells.keys():
            remedy = "pivot it to a row for each case and a column for each metric"
            raise reading.refusal(None, f"its rows are of one metric each; {remedy}")
        names = [label(self.cells[key][-1]) or "" for key in (self._id, self._question) if key]
        self._summary = (
            places[-1] if len(places) > 1 and "".join(names).lower() in _SUMMARIES else None
        )
        if self._summary:
            self._keep(range(len(places) - 1))

    def pick_system(self) -> dict[str, list[str]]:
        """Keeps the rows of one system where several answered each case. Returns the versions."""
        names = [*(name for name in _SYSTEMS if name in self.cells), *self._settings()]
        columns = {name: [label(str(cell)) or "" for cell in self.cells[name]] for name in names}
        cases = list(map(str, self.cells[self._question or self._id]))
        telling: list[list[str]] = []
        for column in columns.values():
            told = {*zip(cases, *telling, strict=True)}
            if len({*zip(cases, *telling, column, strict=True)}) > len(told):
                telling.append(column)
        if not columns:
            self._reading.refuse_pick()
        elif telling or self._reading.pick:
            systems = list(zip(*telling or columns.values(), strict=True))
            titled = {" ".join(system): system for system in systems}
            picked = titled[self._reading.picked(titled)]
            self._keep([n for n, system in enumerate(systems) if system == picked])
        found = {name: set(map(label, set(map(str, self._take(name))))) for name in names}
        return {name: sorted(filter(None, values)) for name, values in found.items() if any(values)}

    def keys(self) -> tuple[list[str | None], list[str | None]]:
        blank: list[str | None] = [None] * len(self.places)
        ids = list(map(label, self._take(self._id) if self._id else blank))
        questions = list(map(question, self._take(self._question) if self._question else blank))
        both = list(zip(ids, questions, strict=True))
        if (None, None) in both:
            place = self.places[both.index((None, None))]
            raise self._reading.refusal(place, "the row has no id and no question; add one")
        # With nothing else to call a case by, people write its question as its id.
        if any(_is_question(id_, asked) for id_, asked in both if id_):
            return blank, [
                q or question(cell) for q, cell in zip(questions, self.cells[self._id], strict=True)
            ]
        return [f"q-{q}" if id_ and fingerprint(id_) == q else id_ for id_, q in both], questions

    def statuses(self) -> list[str | None]:
        found: list[str | None] = [None] * len(self.places)
        words = [(label(cell) or "").lower() for cell in self.cells.get("status", ())]
        if is_graded := bool({"pass", "passed", "fail"} & {*words}):
            self.cells["status"] = ["fail" if word == "error" else word for word in words]
        else:
            self._take("status")
        for n, word in enumerate(words):
            if not is_graded and word not in _STATUSES:
                remedy = f"use one of {', '.join(get_args(Status))}, or rename the column"
                raise self._reading.refusal(self.places[n], f"its status is not known; {remedy}")
            found[n] = "error" if word == "error" else None if is_graded else _STATUSES[word]
        for name in _ERRORS:
            # An `error` in figures, other than 0 and 1, is a score.
            if not any(
                _is_number(c) and number(c) not in (None, 0, 1) for c in self.cells.get(name, ())
            ):
                for n, cell in enumerate(self._take(name)):
                    if not _is_number(cell) or number(cell):
                        found[n] = "error"
        return found

    def labels(self) -> dict[str, Cells]:
        for key, name in self._unused.items():
            words = (label(cell) or "" for cell in self.cells[key])
            is_near = key.endswith("high_risk") or (
                key.startswith("risk_") and "high" in map(str.lower, words)
            )
            # Taken for a score or left out, it would switch the rule on high-risk cases off.
            if is_near and "risk" not in self.cells and f"score.{name}" not in self._reading.said:
                raise self._reading.refusal(
                    None,
                    f"if {quote(name)} marks the high-risk cases, call it `risk` and write `high`; "
                    f"if it is a score, give its direction with --better",
                )
        # A `risk` in figures is a score.
        is_score = any(_is_number(c) and number(c) is not None for c in self.cells.get("risk", ()))
        names = (name for name in LABELS if name != "risk" or not is_score)
        return {name: self._take(name) for name in names if name in self.cells}

    def documents(self) -> list[dict[str, list[str]] | None]:
        def lists(cells: Mapping[str, Any], place: Place) -> dict[str, list[str]]:
            found = {}
            for name, cell in cells.items():
                try:
                    ids = IdList()(cell if isinstance(cell, str) else json.dumps(cell))
                except BadCell as bad:
                    raise self._reading.refusal(place, f"{name}: {bad.remedy}") from None
                if ids is not None:
                    found[_DOCUMENTS[name]] = ids
            return found

        return self.each_row({n: self._take(n) for n in _DOCUMENTS if n in self.cells}, lists)

    def scores(self) -> tuple[dict[str, list[float | None]], dict[str, Way], list[str]]:
        scores, ways, verdicts, read = {}, {}, [], self._reading.score
        for key, name in list(self._unused.items()):
            metric, cells = "score." + re.sub(r"^(scores?|metrics?)\.", "", name), self.cells[key]
            if metric in self._reading.said or _is_score(key, metric, cells):
                values = [read(metric, c, p) for c, p in zip(cells, self.places, strict=True)]
                given = (c for c, value in zip(cells, values, strict=True) if value is not None)
                # "pass" is good whatever the column is called.
                graded = is_grade(next(given, None))
                scores[metric], ways[metric] = values, "higher" if graded else way_of(metric)
                is_named = folded(metric.removeprefix("score.")) in _VERDICTS
                if graded or (is_named and all(0 <= (v or 0) <= 1 for v in values)):
                    verdicts.append(metric)
                del self._unused[key]
        return scores, ways, verdicts

    def notes(self) -> Iterator[Note]:
        if names := [
            name
            for key, name in self._unused.items()
            if not _NO_SCORE.fullmatch(key) and key not in (*_TRAITS, *QUESTIONS, *IDS)
            if not _NO_SCORE.search(key) or _mostly_numbers(self.cells[key])
        ]:
            named = names[:_MOST_NAMED]
            listed = ", ".join(map(quote, named))
            message = (
                f"these columns were not taken for scores, unless --better names them: {listed}"
            )
            yield Note(code="unread_columns", message=message, figures={"columns": named})
        if self._summary:
            message = f"{self._summary.of(self._reading.name)} sums up the others, and was left out"
            yield Note(code="summary_row", message=message)

    def each_row(
        self, columns: Mapping[str, Cells], read: Callable[[Mapping[str, Any], Place], Any]
    ) -> list[Any]:
        if not columns:
            return [None] * len(self.places)
        rows = zip(self.places, *columns.values(), strict=True)
        return [read(dict(zip(columns, cells, strict=True)), place) for place, *cells in rows]

    def _settings(self) -> list[str]:
        return [
            key
            for key, name in self._unused.items()
            if _SETTING.fullmatch(key) and f"score.{name}" not in self._reading.said
            if all(map(_is_number, self.cells[key]))
        ]

    def _take(self, name: str) -> Cells:
        self._unused.pop(name, None)
        return self.cells.get(name, ())

    def _keep(self, rows: Iterable[int]) -> None:
        kept = list(rows)
        self.places = [self.places[n] for n in kept]
        self.cells = {name: [cells[n] for n in kept] for name, cells in self.cells.items()}


def _is_question(id_: str, asked: str | None) -> bool:
    if id_.endswith(_QUESTION_MARKS):
        return True
    words = id_.split()
    if asked is not None:
        return len(words) > 1 and fingerprint(id_) == asked
    # `case 12` is a name, and `reset password` may be all that was asked.
    plain = sum(not re.search(r"\d", word) for word in words)
    return len(words) >= _WORDS_OF_A_SENTENCE or plain > 1 or bool(_UNSPACED_SENTENCE.search(id_))


def _ticks_in_words(key: str, cells: Cells) -> Cells:
    """O is yes and X is no, but an X with no O beside it may be a tick in a box."""
    ticks = []
    for cell in cells:
        text = "" if cell is None else str(cell).strip().lower()
        if text not in _TICKS and text not in MISSING:
            return cells
        ticks.append(_TICKS.get(text))
    if key in (*_VERDICTS, *_RESULTS):
        return [{True: "pass", False: "fail", None: None}[tick] for tick in ticks]
    return ticks if any(ticks) and key not in (*IDS, *QUESTIONS, *LABELS) else cells


def _is_score(key: str, metric: str, cells: Cells) -> bool:
    """One that is surely named as a score is read as one, so that a word in it is an error."""
    is_known = way_of(metric) != "unknown"
    if _NO_SCORE.search(key) or key in QUESTIONS:
        return is_known and _mostly_numbers(cells)  # as `context_precision_with_reference` is
    is_sure = way_of(metric) == "higher" or way_of("score." + key.rpartition("_")[2]) == "lower"
    return (is_known and is_sure) or "(mode=" in metric or _mostly_numbers(cells)


def _is_number(cell: object) -> bool:
    try:
        number(cell)
    except ValueError:
        return False
    return True


def _mostly_numbers(cells: Cells) -> bool:
    filled = (cell for cell in cells if not _is_number(cell) or number(cell) is not None)
    sample = list(islice(filled, _SAMPLED))
    return 2 * sum(map(_is_number, sample)) >= len(sample) > 0
