"""From a plan's TOML to a `Plan`, or to one message that says what to mend and where."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stopline.analysis.errors import UserError
from stopline.analysis.plan import validate
from stopline.analysis.plan.model import Arm, Plan, Price, Recorded, Rule, Success
from stopline.analysis.plan.validate import KeyPath, Problem
from stopline.analysis.text import nearest, printable, quote

MAX_PLAN_BYTES = 65_536
MAX_EXPORTED_PLAN_BYTES = 64 * 2**20
"""With its `[recorded]` table, which names everything that was dismissed."""

_ABSENT = object()
_LONGEST_VALUE_LINES = 50
_TABLES: dict[str | int, type[BaseModel]] = {
    "arms": Arm,
    "metric": Rule,
    "prices": Price,
    "recorded": Recorded,
    "success": Success,
}
_REMEDIES = {
    "alpha": "use a fraction such as 0.05",
    "arms": "give the baseline and each candidate an [arms.<name>] table, 12 at most",
    "audience": 'list the values that are let in, such as department = ["it"]',
    "baseline": 'name the arm to compare against, such as baseline = "control"',
    "id": 'name the experiment, such as id = "reranker-v2"',
    "metric": "add 1 to 50 [[metric]] tables, each with a name and a margin",
    "name": 'name a metric, such as name = "task_success"',
    "exclude": 'list up to 1,000 ids, such as exclude = ["load-test"]',
    "holdback": "use a percentage, such as holdback = 5",
    "segments": 'list up to 5 attributes, such as segments = ["department"]',
    "quantile": "use a fraction such as 0.95",
    "ramp": "list 1 to 12 rising percentages above 0, such as ramp = [5, 25, 50]",
    "step_starts": "list times with an offset, such as step_starts = [2026-03-02T09:00:00Z]",
}


class PlanError(UserError):
    pass


def decode_plan(data: bytes, source: str) -> str:
    if len(data.partition(b"\n[recorded]")[0].rstrip()) > MAX_PLAN_BYTES:
        raise PlanError(f"{source}: a plan is at most {MAX_PLAN_BYTES:,} bytes; is this a plan?")
    if len(data) > MAX_EXPORTED_PLAN_BYTES:
        raise PlanError(f"{source}: its [recorded] table is over {MAX_EXPORTED_PLAN_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise PlanError(f"{source}: this is not UTF-8 text; save the plan as UTF-8") from None


def parse_plan(
    text: str, source: str = "plan", *, frozen: bool = False, to_start: bool = False
) -> Plan:
    """Raises PlanError. With `to_start`, also refuses a rollout that could never advance."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise PlanError(_syntax_message(text, source, str(error))) from None
    except (RecursionError, ValueError):
        raise PlanError(f"{source}: a value is nested too deeply or too long") from None
    try:
        plan = Plan.model_validate(document)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise PlanError(_message(text, source, document, _explain(first))) from None
    at_start = validate.start_problems(plan) if to_start else ()
    if_new = () if frozen else validate.new_plan_problems(plan)
    for problem in chain(validate.problems(plan), if_new, at_start):
        raise PlanError(_message(text, source, document, problem))
    return plan


def _explain(details: ErrorDetails) -> Problem:
    path = details["loc"]
    if "config" in path[2:3]:
        return Problem(path[:4], "use text, finite numbers, true, false, lists and tables")
    path = tuple(part for part in path if part != "[key]")
    key = next(part for part in reversed(path) if isinstance(part, str))
    key = "audience" if path[0] == "audience" else key
    context = details.get("ctx", {})
    match details["type"]:
        case "extra_forbidden":
            return Problem(path, _unknown_key(path))
        case "value_error":
            return Problem(path, str(context["error"]))
        case "literal_error":
            options = re.findall(r"'(\w+)'", context["expected"])
            return Problem(path, nearest(details["input"], options))
    general = details["msg"].replace("Input should be", "it must be").replace("tuple", "list")
    general = re.sub(r"a valid dictionary.*", "a table", general)
    return Problem(path, _REMEDIES.get(key, general))


def _unknown_key(path: KeyPath) -> str:
    table = _TABLES[path[0]] if len(path) > 1 else Plan
    if table is Price:
        return 'a price has `input` and `output`; quote a name with a dot, as [prices."m-4.1"]'
    if table is not Plan and path[-1] in Plan.model_fields:
        return "that key belongs at the top of the plan, above the first [table]"
    return "there is no such key; " + nearest(path[-1], table.model_fields)


def _message(text: str, source: str, document: dict[str, Any], problem: Problem) -> str:
    value = _lookup(document, problem.path)
    # A missing key is reported at the table that lacks it.
    line = _line_of(text, problem.path[:-1] if value is _ABSENT else problem.path)
    field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem.path)[1:]
    found = "missing" if value is _ABSENT else quote(value)
    return f"{source}:{line}: {printable(field[:200])} is {found}; {problem.remedy}"


def _syntax_message(text: str, source: str, error: str) -> str:
    lines = text.rstrip().split("\n")
    position = re.search(r"at line (\d+)", error)
    line = min(int(position[1]), len(lines)) if position else len(lines)
    cause = printable(error.partition(" (at ")[0][:200]).lower()
    return (
        f"{source}:{line}: {quote(lines[line - 1].strip())} is not valid TOML ({cause}); "
        'write each key once, as key = value, with text in straight "quotes"'
    )


def _lookup(document: Any, path: Iterable[str | int]) -> object:
    try:
        for part in path:
            document = document[part]
    except (LookupError, TypeError):
        return _ABSENT
    return document


def _line_of(text: str, path: KeyPath) -> int:
    """tomllib keeps no positions, so find the shortest run of lines that defines the path."""
    lines = text.split("\n")

    def defined_by(line: int) -> bool:
        for end in range(line, min(line + _LONGEST_VALUE_LINES, len(lines)) + 1):
            try:
                return _lookup(tomllib.loads("\n".join(lines[:end]) + "\n"), path) is not _ABSENT
            except tomllib.TOMLDecodeError:
                continue  # cut inside a value that spans lines
        return False

    return 1 + bisect_left(range(1, len(lines)), True, key=defined_by)
