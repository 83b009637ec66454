"""The output of an Amazon Bedrock evaluation job: of retrieval, of RAG, or of a model alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from stopline.analysis.gate.directions import Way, way_of
from stopline.analysis.gate.evaluation import JUDGE, Evaluation, Row
from stopline.analysis.gate.model import Place
from stopline.collector.gate.fields import Reading, digest, is_grade, label, question

Record = Mapping[str, Any]

_USED = ("context", "cited")


def is_bedrock(record: Record) -> bool:
    return "conversationTurns" in record or "automatedEvaluationResult" in record


def read_bedrock(records: Iterable[tuple[Place, Record]], reading: Reading) -> Evaluation:
    reading.refuse_pick()
    rows: list[Row] = []
    ways: dict[str, Way] = {}
    versions: dict[str, set[str]] = defaultdict(set)
    for place, record in records:
        try:
            rows += _rows(record, place, reading, ways, versions)
        except (KeyError, TypeError, AttributeError, IndexError):
            raise reading.refusal(
                place,
                "this is not a result of a Bedrock evaluation, with an `inputRecord` and its "
                "scores; give the job's output, not its prompt dataset",
            ) from None
    names = {name: sorted(values) for name, values in versions.items()}
    return Evaluation(reading.name, "bedrock", rows, ways, versions=names)


def _rows(
    record: Record,
    place: Place,
    reading: Reading,
    ways: dict[str, Way],
    versions: dict[str, set[str]],
) -> Iterator[Row]:
    turns = record["conversationTurns"] if "conversationTurns" in record else [_as_turn(record)]
    asked, last = [_prompt(turn) for turn in turns], turns[-1]
    # Earlier turns may be only the history of the last, which is a case even with no score.
    scored = [n for n, turn in enumerate(turns, 1) if turn.get("results") or turn is last]
    labels = {"group": f"q-{question(asked[:1])}"} if len(scored) > 1 else {}
    for length in scored:
        turn, values = turns[length - 1], {}
        output = turn.get("output") or {}
        _note(versions, "model", output.get("modelIdentifier"))
        _note(versions, "knowledge_base", output.get("knowledgeBaseIdentifier"))
        for result in turn.get("results") or ():
            name, value = "score." + result["metricName"], result.get("result")
            if name not in ways or is_grade(value):
                ways[name] = "higher" if is_grade(value) else way_of(name)
            if (score := reading.score(name, value, place)) is not None:
                values[name] = score
            for details in result.get("evaluatorDetails") or ():
                _note(versions, JUDGE, details.get("modelIdentifier"))
        given = turn["inputRecord"]
        reference = digest(given.get("referenceResponses") or given.get("referenceResponse"))
        yield Row(
            place=place,
            id=None,
            question=question(asked[:length]),
            values=values,
            traits={"reference": reference},
            labels=labels,
            documents=_documents_so_far(turns[:length]),
        )


def _as_turn(record: Record) -> Record:
    responses = record.get("modelResponses") or [{}]
    return {
        "inputRecord": record["inputRecord"],
        "output": {"modelIdentifier": responses[0].get("modelIdentifier")},
        "results": record["automatedEvaluationResult"].get("scores"),
    }


def _prompt(turn: Record) -> str:
    prompt = turn["inputRecord"]["prompt"]
    return prompt if isinstance(prompt, str) else " ".join(p["text"] for p in prompt["content"])


def _note(versions: dict[str, set[str]], name: str, identifier: object) -> None:
    # An ARN begins with the number of the account.
    if isinstance(identifier, str) and (short := label(identifier.rpartition("/")[2])):
        versions[name].add(short)


def _documents_so_far(turns: Sequence[Record]) -> dict[str, list[str]]:
    """An answer's context includes what earlier turns used, so a leak in any of them shows."""
    *earlier, documents = (_documents(turn.get("output") or {}) for turn in turns)
    if earlier and "context" in documents:
        used = [id_ for each in earlier for kind in _USED for id_ in each.get(kind, ())]
        documents["context"] = list(dict.fromkeys(documents["context"] + used))
    return documents


def _documents(output: Record) -> dict[str, list[str]]:
    """By their locations. Where an answer was generated, it was from all that was retrieved."""
    found = output.get("retrievedPassages") or output.get("retrievedResults") or output
    documents = {}
    if (retrieved := _locations(found.get("retrievalResults"))) is not None:
        documents["retrieved"] = retrieved
        if "text" in output:
            documents["context"] = retrieved
    cited = [r for c in output.get("citations") or () for r in c.get("retrievedReferences") or ()]
    if locations := _locations(cited):
        documents["cited"] = locations
    return documents


def _locations(passages: list[Record] | None) -> list[str] | None:
    """None unless every passage has one: a shorter list would look like a clean one."""
    found = [_location(passage.get("location") or {}) for passage in passages or ()]
    return None if passages is None or not all(found) else found


def _location(location: Record) -> str:
    places = (place for place in location.values() if isinstance(place, dict))
    return next((str(p[key]) for p in places for key in ("uri", "url", "id") if p.get(key)), "")
