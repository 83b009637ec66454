"""The status, message and headers for each kind of refusal."""

from collections.abc import Mapping

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError

from stopline.analysis.rollout import RefusedError
from stopline.collector.store.client import StoreError
from stopline.collector.writer import BusyError
from stopline.service.runtime.rollouts import UnknownExperimentError

_RETRY_SOON = {"Retry-After": "1"}


def refusal_of(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    match error:
        case HTTPException():
            return error.status_code, error.detail, error.headers
        case UnknownExperimentError():
            return 404, str(error), None
        case RefusedError():
            return 409, str(error), None
        case BusyError():
            return 429, "too much is queued; try again shortly", _RETRY_SOON
        case StoreError():  # its text may name the store's address, so that goes only to the log
            return 503, "the store is unavailable; try again", _RETRY_SOON
        case RequestValidationError():
            first = error.errors()[0]
            return 422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}", None
    return 422, str(error), None
