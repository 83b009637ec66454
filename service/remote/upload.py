"""Posts lines to a server in batches, and maps its refusals back to the lines' own numbers."""

import json
import time
from collections.abc import Iterable

from stopline.collector.events.lines import REFUSED_MARK, Line, Piece, Receipt, batched, each_line
from stopline.service.remote.api import Remote, RemoteError

_BATCH_LINES = 5_000
_BATCH_BYTES = 4 << 20
_RETRY_SECONDS = (1, 2, 4, 8, 15)


def upload(remote: Remote, pieces: Iterable[Piece]) -> Receipt:
    receipt = Receipt()
    for batch in batched(each_line(pieces), _BATCH_LINES, _BATCH_BYTES):
        reply = json.loads(_post(remote, b"\n".join(map(_on_the_wire, batch)) + b"\n"))
        refusals = []
        for refusal in reply["rejected"]:
            line = batch[min(refusal["line"], len(batch)) - 1]
            refusals.append((line.number, line.error or refusal["error"]))
        receipt.add(reply["accepted"], refusals, reply.get("unknown_fields", ()))
        receipt.warnings.update(reply.get("warnings", ()))
    return receipt


def _on_the_wire(line: Line) -> bytes:
    text = line.json.replace(b"\n", b" ").strip()
    # A row that its reader refused still goes, so that it is counted and critical rules see it.
    return text if line.error is None else REFUSED_MARK + text


def _post(remote: Remote, body: bytes) -> bytes:
    for rest_seconds in _RETRY_SECONDS:
        try:
            return remote.request("POST", "/v1/events", body, allow=(422,))[1]
        except RemoteError as error:
            if error.status not in (429, 503):
                raise
        time.sleep(rest_seconds)
    return remote.request("POST", "/v1/events", body, allow=(422,))[1]
