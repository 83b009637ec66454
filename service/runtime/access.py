"""Why a user may or may not read a document."""

from collections.abc import Callable
from dataclasses import dataclass

from stopline.analysis.critical.leaks import answers
from stopline.analysis.permissions.explanation import Explanation, explain
from stopline.collector.critical.cases import case_of, latest_reader
from stopline.collector.critical.scanner import Scanner
from stopline.collector.store.client import Store
from stopline.service.runtime.pipeline import Pipeline


@dataclass(frozen=True)
class Access:
    """Both methods cover every event accepted so far, and raise StoreError."""

    store: Store
    scanner: Scanner
    pipeline: Pipeline
    clock: Callable[[], float]

    def explain(self, user: str, document: str, at: float | None = None) -> Explanation:
        """What the directory does not say of the user is taken from their last request."""
        self.pipeline.sweep()
        time = self.clock() if at is None else at
        return explain(self.scanner.access, document, latest_reader(self.store, user, time), time)

    def of_request(self, request_id: str) -> list[Explanation]:
        """One for each of its documents as the rule judged it, those that are not allowed first."""
        self.pipeline.sweep()
        index = self.scanner.access
        judged = answers(case_of(self.store, request_id), index) if index else ()
        found = {
            (version.reader.user, document, answer.answer): explain(
                index, document, version.reader, version.time, answer
            )
            for version, document, answer in judged
        }
        order = ("denied", "unknown", "allowed")
        return sorted(found.values(), key=lambda each: order.index(each.answer))
