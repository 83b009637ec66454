"""How well the default difficulty label separates good answers from bad, and what it costs.

    python benchmarks/difficulty.py FILE [--tuning]

FILE is MTRAG's reference_subset_with_human_evaluations.json.gz. The conversations alternate, in
the order of their ids, between a tuning half and a held-out half. The tables are of the held-out
half: while you change the rules, look only at --tuning.

On IBM's MTRAG (IBM/mt-rag-benchmark), two models' answers to 82 turns in 10 conversations give:

| Labeller | Good answers: easy | medium | hard | AUC | Variance removed |
|---|---|---|---|---|---|
| The default | 42 of 58 (72%) | 47 of 76 (62%) | 18 of 30 (60%) | 0.56 (0.40 to 0.70) | 0.0% (−1.1% to 13.5%) |
| Length, in thirds | 26 of 46 (57%) | 33 of 46 (72%) | 48 of 72 (67%) | 0.46 (0.34 to 0.58) | 0.3% (−1.1% to 14.8%) |

The default's AUC less that of length is +0.10 (−0.14 to +0.33).

The rules were written with the other 10 in view. An answer is good if its human raters' mean is at
least 3 of 4 on each of their four scales. AUC is the chance that a bad answer has a harder label
than a good one, so 0.5 is a coin's. The variance removed is the adjusted R², so strata let a rule
watch one kind of question, but do not shorten an experiment. The 95% intervals resample whole
conversations, and with only ten they are rough. There are no rated Korean answers to measure on.

In TREC CAsT's English conversations, the rule for follow-ups finds 147 of the 343 turns that need
their context, and takes 10 of their self-contained rewrites for follow-ups.
"""  # noqa: E501

import argparse
import gzip
import json
import statistics
import timeit
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stopline_client import DifficultyLabeller, ReaskDetector
from stopline_client.questions.difficulty import LABELS

SCALES = ("naturalness", "appropriateness", "completeness", "faithfulness")
MOSTLY_YES = 3
RESAMPLES = 4_000

Counts = NDArray[np.float64]
"""Answers, with the last two axes for the label and for bad or good."""


class Turn(NamedTuple):
    question: str
    good: list[bool]
    """For each model's answer."""


Conversation = list[Turn]


def read_halves(file: Path) -> tuple[list[Conversation], list[Conversation]]:
    """For tuning, and held out. The reference answers are left out, since people wrote them."""
    data = json.loads(gzip.decompress(file.read_bytes()))
    good: dict[str, list[bool]] = {}
    for evaluation in data["evaluations"]:
        if evaluation["model_id"] != "reference":
            good.setdefault(evaluation["task_id"], []).append(_is_good(evaluation["annotations"]))
    by_id: dict[str, Conversation] = {}
    for task in sorted(data["tasks"], key=lambda task: int(task["Turn"])):
        turn = Turn(task["input"][-1]["text"], good[task["task_id"]])
        by_id.setdefault(task["task_id"].partition("<::>")[0], []).append(turn)
    conversations = [by_id[key] for key in sorted(by_id)]
    return conversations[::2], conversations[1::2]


def _is_good(ratings: dict[str, Any]) -> bool:
    return all(
        statistics.fmean(float(rating["value"]) for rating in ratings[scale].values()) >= MOSTLY_YES
        for scale in SCALES
    )


def by_default(conversation: Conversation) -> list[str | None]:
    """As a client labels the turns, with inheritance."""
    labeller, reasks = DifficultyLabeller(), ReaskDetector()
    return [
        labeller.observe("", question, reasks.observe("", str(number), question) is not None)
        for number, (question, _) in enumerate(conversation)
    ]


def by_length(tuning: list[Conversation], half: list[Conversation]) -> list[list[str | None]]:
    """Thirds by number of words. The tuning half gives the cuts, and says which end is hard."""
    cuts = statistics.quantiles((len(q.split()) for each in tuning for q, _ in each), n=3)

    def labels(names: tuple[str, ...], of: list[Conversation]) -> list[list[str | None]]:
        return [[names[sum(len(q.split()) > cut for cut in cuts)] for q, _ in each] for each in of]

    longer_is_harder = auc(count(tuning, labels(LABELS, tuning)).sum(axis=0)) >= 0.5
    return labels(LABELS if longer_is_harder else LABELS[::-1], half)


def count(half: list[Conversation], labels: list[list[str | None]]) -> Counts:
    counts = np.zeros((len(half), len(LABELS), 2))
    for number, (conversation, its_labels) in enumerate(zip(half, labels, strict=True)):
        for turn, label in zip(conversation, its_labels, strict=True):
            counts[number, LABELS.index(label)] += turn.good.count(False), turn.good.count(True)
    return counts


def auc(counts: Counts) -> Counts:
    """The chance that a bad answer has a harder label than a good one, with a tie as a half."""
    bad, good = counts[..., 0], counts[..., 1]
    pairs: Counts = (bad * (good.cumsum(axis=-1) - good / 2)).sum(axis=-1)
    return np.asarray(pairs / (bad.sum(axis=-1) * good.sum(axis=-1)))


def variance_removed(counts: Counts) -> Counts:
    """Adjusted R² of good or bad on the strata, so that a useless label scores about 0."""

    def variance(cells: Counts) -> Counts:
        sizes = cells.sum(axis=-1)
        squares = (cells.prod(axis=-1) / sizes.clip(1)).sum(axis=-1)
        return np.asarray(squares / (sizes.sum(axis=-1) - (sizes > 0).sum(axis=-1)))

    return 1 - variance(counts) / variance(counts.sum(axis=-2, keepdims=True))


def resampled(counts: Counts) -> Counts:
    """Totals of whole conversations drawn with replacement, the same ones for every labeller."""
    # NumPy promises that this generator's stream never changes.
    drawn = np.random.RandomState(0).randint(len(counts), size=(RESAMPLES, len(counts)))
    return np.asarray(counts[drawn].sum(axis=1))


def _interval(value: Counts, resamples: Counts, form: str) -> str:
    low, high = np.quantile(resamples, [0.025, 0.975])
    return f"{value:{form}} ({low:{form}} to {high:{form}})".replace("-", "\N{MINUS SIGN}")


def table(tuning: list[Conversation], half: list[Conversation]) -> str:
    default = count(half, [by_default(conversation) for conversation in half])
    length = count(half, by_length(tuning, half))
    rows = [
        "| Labeller | Good answers: easy | medium | hard | AUC | Variance removed |",
        "|---|---|---|---|---|---|",
    ]
    for name, counts in {"The default": default, "Length, in thirds": length}.items():
        total, again = counts.sum(axis=0), resampled(counts)
        cells = [
            *(f"{good:.0f} of {bad + good:.0f} ({good / (bad + good):.0%})" for bad, good in total),
            _interval(auc(total), auc(again), ".2f"),
            _interval(variance_removed(total), variance_removed(again), ".1%"),
        ]
        rows.append(f"| {name} | {' | '.join(cells)} |")
    lead = _interval(
        auc(default.sum(axis=0)) - auc(length.sum(axis=0)),
        auc(resampled(default)) - auc(resampled(length)),
        "+.2f",
    )
    return "\n".join([*rows, "", f"The default's AUC less that of length is {lead}."])


def microseconds(questions: list[str]) -> float:
    """For each turn, in the best of five rounds. Each is also tested for being a follow-up."""
    labeller = DifficultyLabeller()

    def ask() -> None:
        for question in questions:
            labeller.remember("", "easy")
            labeller.observe("", question, is_reask=False)

    return min(timeit.repeat(ask, number=20, repeat=5)) / 20 / len(questions) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--tuning", action="store_true", help="measure the tuning half instead")
    arguments = parser.parse_args()
    tuning, held_out = read_halves(arguments.file)
    half = tuning if arguments.tuning else held_out
    print(f"{len(half)} conversations, {sum(map(len, half))} turns\n\n{table(tuning, half)}\n")
    inputs = {
        "these questions": [turn.question for each in half for turn in each],
        "a Korean question": ["법인카드 한도는 얼마인가요?"],
        "10 MB of English": ["lorem ipsum " * 850_000],
        "10 MB of Korean": ["가 나다 " * 950_000],
        "combining marks": ["a" + "\u0315\u0300" * 1_000_000],
        "ligatures": ["\ufdfa" * 1_000_000],
    }
    for name, questions in inputs.items():
        print(f"{microseconds(questions):6.0f} µs for {name}")


if __name__ == "__main__":
    main()
