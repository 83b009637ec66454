"""A case, what it takes to pass one, and how failures become cases."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.diagnosis import stages
from stopline.analysis.diagnosis.model import FailedRequest, FailureList
from stopline.analysis.diagnosis.stages import Stage
from stopline.analysis.plan.expressions import (
    AllOf,
    AnyOf,
    Constant,
    Expression,
    NonEmpty,
    Not,
    When,
)
from stopline.analysis.plan.metrics import GoodStatus, Metric, right_status
from stopline.analysis.plan.model import INTEGER_AS_TEXT, Success

Risk = Literal["high", "medium", "normal", "low"]
Split = Literal["dev", "holdout"]

_Id = Annotated[str, Field(min_length=1, max_length=512), INTEGER_AS_TEXT]
_Document = Annotated[str, Field(min_length=1, max_length=2_048), INTEGER_AS_TEXT]
_Documents = Annotated[list[_Document], Field(max_length=10_000)]

_RIGHT_STATUS = right_status(Success())
_UNRECORDED = AllOf((NonEmpty("expected"), Not(stages.HAS_DOCUMENTS)))

SYMPTOMS = stages.symptoms(_RIGHT_STATUS)
PASS = Metric(
    "pass", When(AnyOf((*SYMPTOMS.values(), _UNRECORDED)), Constant(0), Constant(1)), "higher"
)
STAGE_TESTS: list[tuple[Stage, Expression]] = [
    *stages.stage_tests(_RIGHT_STATUS),
    ("harness", AllOf((_UNRECORDED, _RIGHT_STATUS))),
]


class Case(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    id: _Id
    difficulty: _Id | None = None
    expected: _Documents | None = None
    expected_status: GoodStatus | None = None
    forbidden: _Documents | None = None
    """Documents that the one who asks may not read."""
    risk: Risk | None = None
    group: _Document | None = None
    split: Split | None = None
    sampled_from: _Id | None = None
    """`failures` if the case was chosen because it failed."""
    experiment: _Id | None = None
    trace_id: _Id | None = None
    """Where to find the question, which Stopline never has."""

    @property
    def cluster(self) -> tuple[bool, str]:
        """Cases in one cluster are not independent of each other."""
        return self.group is None, self.group or self.id


def cases_from(found: FailureList, holdout: float = 0.0) -> list[Case]:
    """`holdout` is the share of groups to set aside. A group's split never changes with time."""
    return [_case(f, found.experiment, holdout) for f in found.failures if f.request_id]


def json_lines(cases: Iterable[Case]) -> bytes:
    return "".join(case.model_dump_json(exclude_none=True) + "\n" for case in cases).encode()


def _case(failure: FailedRequest, experiment: str, holdout: float) -> Case:
    expected = None if failure.expected is None else [e.document for e in failure.expected]
    leaked = [c.subject for c in failure.critical if c.rule == PERMISSION and c.subject]
    # Users and sessions are left out on purpose, so the document is what ties cases together.
    group = min(expected).partition("#")[0] if expected else ""
    digest = hashlib.sha256((group or failure.request_id).encode()).digest()
    return Case.model_validate(
        {
            "id": failure.request_id,
            "difficulty": failure.difficulty,
            "expected": expected,
            "expected_status": failure.expected_status,
            "forbidden": leaked or None,
            "risk": "high" if failure.critical else None,
            "group": group or None,
            "split": "holdout" if int.from_bytes(digest[:4]) < holdout * 2**32 else "dev",
            "sampled_from": "failures",
            "experiment": experiment,
            "trace_id": failure.trace_id,
        }
    )
