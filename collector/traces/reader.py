"""Reads large posts in a second process, so that they do not hold the interpreter of the halts."""

import gc
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, NamedTuple, cast

import msgspec

from stopline.analysis.errors import UserError
from stopline.collector.traces import otlp
from stopline.collector.traces.spans import Reading, read_spans

SMALL_BYTES = 64 << 10

_READING = msgspec.json.Decoder(Reading)


class ReaderDiedError(Exception):
    """The next post gets a new one."""


class Job(NamedTuple):
    body: bytes
    media_type: str
    most_spans: int
    experiments: Mapping[str, str]
    document_key: str | None

    def run(self) -> Reading:
        post = otlp.decode(self.body, self.media_type, self.most_spans)
        return read_spans(post, self.experiments, self.document_key)


class Reader:
    """Its process starts with the first large post, and ends when this one does, however."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._turn = threading.RLock()

    def read(self, job: Job) -> Reading:
        """Raises UserError or ReaderDiedError."""
        if len(job.body) <= SMALL_BYTES:
            return job.run()
        with self._turn:
            try:
                self._process = process = self._process or _start()
                _send(tuple(job), cast(IO[bytes], process.stdin))
                answer = pickle.load(cast(IO[bytes], process.stdout))
            except (OSError, EOFError, pickle.UnpicklingError):
                self.close()
                raise ReaderDiedError from None
        if isinstance(answer, UserError):
            raise answer
        return _READING.decode(answer)

    def close(self) -> None:
        with self._turn:
            process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


def _start() -> "subprocess.Popen[bytes]":
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    # In a session of its own, Ctrl-C does not end it while the server drains.
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _serve() -> None:
    gc.set_threshold(50_000)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while job := Job(*pickle.load(sys.stdin.buffer)):
            try:
                _send(msgspec.json.encode(job.run()), sys.stdout.buffer)
            except UserError as error:
                _send(error, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
