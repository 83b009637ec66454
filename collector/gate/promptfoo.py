"""The results that `promptfoo eval --output` saves, as one JSON document or as JSON Lines."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from stopline.analysis.gate.directions import Way, way_of
from stopline.analysis.gate.evaluation import COST, JUDGE, LATENCY, OVERALL, Evaluation, Row
from stopline.analysis.gate.model import Place
from stopline.collector.gate.fields import QUESTIONS, Reading, digest, label, question

Result = Mapping[str, Any]

_SUCCESS = "score.success"
_PROVIDER_ERROR = 2
_SHORT_HASH = 12
_LEGEND = ", or just its number: each is one prompt with one provider, in promptfoo's order"


def is_promptfoo(record: Result) -> bool:
    return {"success", "namedScores"} <= record.keys() or "gradingResult" in record


def read_promptfoo(records: Iterable[tuple[Place, Result]], reading: Reading) -> Evaluation:
    ways: dict[str, Way] = {_SUCCESS: "higher", OVERALL: "higher"}
    systems: dict[tuple[int, str, str, str], list[Row]] = {}
    for place, result in records:
        try:
            row = _row(result, place, reading, ways)
            systems.setdefault(_system(result), []).append(row)
        except (KeyError, TypeError, AttributeError):
            raise reading.refusal(
                place, "this is not a result of promptfoo, with `success` and `vars`; save it again"
            ) from None
    titled = {f"{n} {s[1] or s[2]}".strip(): s for n, s in enumerate(sorted(systems), 1)}
    names = {title: (title.partition(" ")[0], *system[1:3]) for title, system in titled.items()}
    _, name, provider, prompt = system = titled[reading.picked(names, _LEGEND)]
    rows = systems[system]
    if len({row.id for row in rows}) < len({(row.id, row.question) for row in rows}):
        for row in rows:
            row.id = None  # a test with a list of values has one id for several questions
    assertions = digest(sorted({(row.question, row.traits["assert"]) for row in rows}))
    found = {"provider": name or provider, "prompt": prompt, JUDGE: assertions[:_SHORT_HASH]}
    versions = {key: [value] for key, value in found.items() if value}
    return Evaluation(reading.name, "promptfoo", rows, ways, [_SUCCESS], versions)


def _system(result: Result) -> tuple[int, str, str, str]:
    """A column of promptfoo's table: one provider with one prompt, whose label is its text."""
    provider, prompt = result.get("provider") or {}, result.get("prompt") or {}
    template = result.get("promptId") or digest(prompt.get("label") or prompt.get("display"))
    # An HTTP provider's id is its address, which may have a key in it.
    id_ = (label(provider.get("id")) or "").partition("?")[0].rpartition("@")[2]
    name = label(provider.get("label")) or ""
    return int(result.get("promptIdx") or 0), name, id_, template[:_SHORT_HASH]


def _row(result: Result, place: Place, reading: Reading, ways: dict[str, Way]) -> Row:
    test = result.get("testCase") or {}
    # The test's own are as they were written, and the result's as a script filled them in.
    given = test.get("vars") or result["vars"] or {}
    variables = {name: value for name, value in given.items() if not name.startswith("__")}
    metadata = test.get("metadata") or {}
    asked = next((variables[name] for name in QUESTIONS if variables.get(name)), None)
    if asked is None and len(variables) == 1:
        [asked] = variables.values()
    grading = result.get("gradingResult") or {}
    crashed = result.get("failureReason") == _PROVIDER_ERROR or not (grading or result["success"])
    values = {
        name: score
        for name, value in _values(result, ways, crashed=crashed)
        if (score := reading.score(name, value, place)) is not None
    }
    assertions = digest(test.get("assert"), test.get("threshold"))
    traits = {f"vars.{name}": digest(value) for name, value in variables.items()}
    traits |= {"description": digest(test.get("description")), "assert": assertions}
    return Row(
        place=place,
        id=label(metadata.get("id") or metadata.get("case_id") or variables.get("case_id")),
        question=question(asked or variables or test.get("description")) or assertions,
        values=values,
        traits=traits,
        status="error" if crashed else None,
        labels=reading.labels(metadata, place),
    )


def _values(result: Result, ways: dict[str, Way], *, crashed: bool) -> Iterator[tuple[str, object]]:
    if crashed:
        yield from ((_SUCCESS, 0), (OVERALL, 0))
        return
    if not (result.get("response") or {}).get("cached"):
        yield from ((LATENCY.name, result.get("latencyMs")), (COST.name, result.get("cost")))
    grading = result.get("gradingResult") or {}
    parts = grading.get("componentResults") or ()
    if not grading or grading.get("reason") == "No assertions":
        return  # promptfoo calls that a success
    if any(_is_unjudged(part) for part in parts):
        # It calls this a failure, which in the baseline would count as a case that was mended.
        if not result["success"] and any(map(_has_failed, parts)):
            yield _SUCCESS, 0
        return
    yield from ((_SUCCESS, result["success"]), (OVERALL, result.get("score")))
    asserted = {_metric(part) for part in parts if not part.get("namedScores") or _is_set(part)}
    for name, value in (result.get("namedScores") or {}).items():
        metric = f"score.named.{name}" if name in ("success", "score") else f"score.{name}"
        # An assertion scores 1 when it is met, even one that is named `toxicity`.
        if name in asserted:
            ways[metric] = "higher"
        elif metric not in ways:
            ways[metric] = way_of(metric)
        yield metric, value


def _is_unjudged(part: Result) -> bool:
    return bool((part.get("metadata") or {}).get("graderError"))


def _is_set(part: Result) -> bool:
    return "componentResults" in part


def _has_failed(part: Result) -> bool:
    return not (part.get("pass") or _is_unjudged(part) or _is_set(part))


def _metric(part: Result) -> object:
    assertion = part.get("assertion") or (part.get("metadata") or {}).get("assertionSet") or {}
    return assertion.get("metric")
