"""Precision and recall of the re-ask detector on public questions that it was not tuned on.

    python benchmarks/reask.py [DIRECTORY] [--graded FILE] [--model NAME]

Thresholds come from reask_tuning.txt alone, which is model-labelled: each is the lowest that flags
at most 5% of its follow-ups. With no other argument, the table is of that set, and that is the only
one to look at while you change the rules. The rules were also written with some of ParaKQC
(warnikchow/paraKQC) and MTRAG's follow-ups (IBM/mt-rag-benchmark) in view.

DIRECTORY holds, gzipped and under the MIT licence:
  kor_pair_train.csv     Korean pairs, from songys/Question_pair, labelled by their publisher.
  cast2019_topics.json, cast2019_resolved.tsv
                         TREC CAsT 2019's conversations, with its organisers' self-contained rewrite
                         of each turn, from daltonj/treccastweb. Consecutive turns are follow-ups. A
                         turn and then its own rewrite stand for a re-ask, an unusually easy one.
An earlier detector was tuned on half of those. Its syllables, five-letter stems and rule for "it"
remain.

--graded has lines of a grade from 0 to 5 and two questions, between tabs. 4 and up is a re-ask. It
may be your own traffic, or SemEval-2016 task 1's Stack Exchange questions, graded for that task:
data/sts/semeval-sts/2016/question-question.test.tsv in brmson/dataset-sts.

--model needs sentence-transformers, and measures that model's embeddings in place of the wording.
Identical strings are left out, since any method finds them.
"""

import argparse
import csv
import gzip
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from stopline_client.questions.reask import ReaskDetector, cosine_of, direction, ruling
from stopline_client.questions.wording import likeness, wording_of

MOST_FALSE_ALARMS = 0.05
LANGUAGES = ("Korean", "English")

REASK = "re-asks"
OTHER = "other questions"
FOLLOW_UP = "follow-ups"
SPELLED_OUT = "rewritten follow-ups"

Score = Callable[[str, str], float]


class Pair(NamedTuple):
    source: str
    language: str
    kind: str
    earlier: str
    later: str


def read_tuning() -> list[Pair]:
    kinds, pairs = {"=": REASK, ">": FOLLOW_UP, "~": OTHER}, []
    for line in Path(__file__).with_name("reask_tuning.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            first, *turns = line.split(" | ")
            pairs += (Pair("Tuning", _language(first), kinds[t[0]], first, t[2:]) for t in turns)
    return pairs


def read_pairs(directory: Path) -> list[Pair]:
    return _distinct([*_korean(directory), *_english(directory)])


def read_graded(file: Path) -> list[Pair]:
    rows = (line.split("\t")[:3] for line in file.read_text("utf-8").splitlines())
    return _distinct(
        Pair(file.stem, _language(earlier), REASK if float(grade) >= 4 else OTHER, earlier, later)
        for grade, earlier, later in (row for row in rows if row[0])
    )


def _distinct(pairs: Iterable[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.earlier != pair.later]


def _language(question: str) -> str:
    return "Korean" if wording_of(question).is_korean else "English"


def _korean(directory: Path) -> Iterator[Pair]:
    with gzip.open(directory / "kor_pair_train.csv.gz", "rt", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            kind = REASK if row["is_duplicate"].strip() == "0" else OTHER  # here 0 means "the same"
            texts = row["question1"].strip(), row["question2"].strip()
            yield Pair("Question_pair", "Korean", kind, *texts)


def _english(directory: Path) -> Iterator[Pair]:
    with gzip.open(directory / "cast2019_resolved.tsv.gz", "rt", encoding="utf-8") as file:
        rewrites = dict(line.split("\t") for line in file)
    with gzip.open(directory / "cast2019_topics.json.gz") as topics:
        conversations = json.load(topics)
    for conversation in conversations:
        number, turns = conversation["number"], conversation["turn"]
        typed = [turn["raw_utterance"].strip() for turn in turns]
        spelled_out = [rewrites[f"{number}_{turn['number']}"].strip() for turn in turns]
        kinds = {
            REASK: list(zip(typed, spelled_out, strict=True)),
            FOLLOW_UP: list(pairwise(typed)),
            SPELLED_OUT: list(pairwise(spelled_out)),
        }
        for kind, texts in kinds.items():
            yield from (Pair("CAsT", "English", kind, *two) for two in texts)


def by_wording(earlier: str, later: str) -> float:
    return likeness(wording_of(earlier), wording_of(later))


def choose_threshold(tuning: list[Pair], language: str, score: Score) -> float:
    scores = [
        score(earlier, later)
        if (settled := ruling(wording_of(earlier), wording_of(later))) is None
        else settled
        for _, its_language, kind, earlier, later in tuning
        if (its_language, kind) == (language, FOLLOW_UP)
    ]
    return min(
        threshold
        for threshold in (hundredths / 100 for hundredths in range(1, 101))
        if sum(value >= threshold for value in scores) <= MOST_FALSE_ALARMS * len(scores)
    )


def measure(
    pairs: Iterable[Pair], detectors: dict[str, ReaskDetector]
) -> dict[tuple[str, str], dict[str, list[bool]]]:
    """What the detector itself says of each pair, by source and language, and then by kind."""
    flags: dict[tuple[str, str], dict[str, list[bool]]] = {}
    for source, language, kind, earlier, later in pairs:
        flagged = detectors[language].is_reask(earlier, later)
        flags.setdefault((source, language), {}).setdefault(kind, []).append(flagged)
    return flags


def table(flags: dict[tuple[str, str], dict[str, list[bool]]]) -> str:
    rows = ["| Source | Re-asks found | Wrongly flagged | Recall | Precision |", "|---" * 5 + "|"]
    for (source, language), kinds in flags.items():
        reasks = kinds.get(REASK, [])
        found = sum(reasks)
        rows += (
            f"| {source}, {language} | {found:,} of {len(reasks):,} "
            f"| {sum(others):,} of {len(others):,} {kind} "
            f"| {found / max(1, len(reasks)):.2f} | {found / max(1, found + sum(others)):.2f} |"
            for kind, others in kinds.items()
            if kind != REASK
        )
    return "\n".join(rows)


def _embeddings(model: str, pairs: list[Pair]) -> dict[str, list[float]]:
    from sentence_transformers import SentenceTransformer

    texts = sorted({text for pair in pairs for text in (pair.earlier, pair.later)})
    return dict(zip(texts, SentenceTransformer(model).encode(texts).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--graded", type=Path)
    parser.add_argument("--model", help="a sentence-transformers model's name or folder")
    arguments = parser.parse_args()
    tuning = read_tuning()
    pairs = read_pairs(arguments.directory) if arguments.directory else []
    pairs += read_graded(arguments.graded) if arguments.graded else []
    vectors = _embeddings(arguments.model, tuning + pairs) if arguments.model else {}

    def by_meaning(earlier: str, later: str) -> float:
        first, second = direction(vectors[earlier]), direction(vectors[later])
        return cosine_of(first, second) if first and second else 0.0

    detectors = {}
    for language in LANGUAGES:
        threshold = choose_threshold(tuning, language, by_meaning if vectors else by_wording)
        print(f"{language}: the tuning set gives a threshold of {threshold}")
        detectors[language] = (
            ReaskDetector(embed=vectors.__getitem__, cosine=threshold)
            if vectors
            else ReaskDetector()
        )
    print(table(measure(pairs or tuning, detectors)))


if __name__ == "__main__":
    main()
