"""What a client is made with, from its arguments or else the environment."""

import os
from typing import NamedTuple

from stopline_client import values
from stopline_client.transport import Server


class Settings(NamedTuple):
    server: Server | None
    """None when the client is off."""
    flush_interval_seconds: float
    max_queue_bytes: float


OFF = Settings(None, 0, 0)


def read_settings(
    url: str | None, token: str | None, flush_interval_seconds: float, max_queue_bytes: int
) -> Settings:
    return Settings(
        Server.at(
            os.environ.get("STOPLINE_URL", "") if url is None else str(url),
            os.environ.get("STOPLINE_TOKEN", "") if token is None else token,
        ),
        _amount("flush_interval_seconds", flush_interval_seconds),
        _amount("max_queue_bytes", max_queue_bytes),
    )


def read_pseudonym_key(given: str | bytes | None) -> bytes | None:
    key = os.environ.get("STOPLINE_PSEUDONYM_KEY") if given is None else given
    if key is None:
        return None
    # An empty secret is a secret that failed to load. Going on would send the real ids.
    if not (isinstance(key, str | bytes) and key.strip()):
        raise ValueError("the pseudonym key is empty; set STOPLINE_PSEUDONYM_KEY or unset it")
    return key.strip().encode() if isinstance(key, str) else key


def _amount(setting: str, value: object) -> float:
    try:
        return values.amount(value)
    except (TypeError, ValueError):
        raise ValueError(f"{setting} is {value!r}; use a number from 0 up") from None
