"""A row's status, from its `status`, `failure` and `abstained` cells together."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from stopline.analysis.plan.metrics import FAILED

_IMPLIED = {"failure": "error", "abstained": "abstained"}


def settle(values: dict[str, pa.Array], size: int) -> dict[int, tuple[str, str]]:
    """Completes the columns in `values`, once for each combination. Gives what is wrong by row."""
    given = {n: values[n] for n in ("status", "expected_status", *_IMPLIED) if n in values}
    codes = np.zeros(size, np.int64)
    for column in given.values():
        encoded = column.dictionary_encode("encode")
        codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
    _, first, kinds = np.unique(codes, return_index=True, return_inverse=True)
    rows = [{name: column[row].as_py() for name, column in given.items()} for row in first]
    wrong = {kind: problem for kind, row in enumerate(rows) if (problem := _settle(row))}
    values["status"] = pa.array([row.get("status") for row in rows], pa.string()).take(kinds)
    for name in (*_IMPLIED, *{"task_success"} - values.keys()):
        if any(name in row for row in rows):
            values[name] = pa.array([row.get(name) for row in rows], pa.float64()).take(kinds)
    return {row: wrong[kinds[row]] for row in np.flatnonzero(np.isin(kinds, list(wrong))).tolist()}


def _settle(row: dict[str, Any]) -> tuple[str, str] | None:
    """Gives a field that is wrong, and its remedy.

    An empty flag is nan. Outcomes are left unknown wherever they rest on one.
    """
    raised = [flag for flag in _IMPLIED if row.get(flag) == 1]
    empty = [flag for flag in _IMPLIED if math.isnan(row.get(flag, 0))]
    if len(raised) > 1:
        return "abstained", "a request that failed did not abstain; correct one of them"
    if status := row.get("status") or (_IMPLIED[raised[0]] if raised else None):
        truths = {"failure": status in FAILED.statuses, "abstained": status == "abstained"}
        for flag, truth in truths.items():
            if row.get(flag) == (not truth):
                return flag, f'the status "{status}" says otherwise; correct one of them'
        row |= {"status": status} | dict.fromkeys(empty)
    elif "status" in row:
        return "status", "an unknown status cannot count as answered; fill it in"
    elif empty and row.get("expected_status") == "abstained":
        return empty[0], "a critical rule needs to know if it answered; fill it in"
    else:
        row |= {"status": "answered"} | ({"task_success": math.nan} if empty else {})
    return None
