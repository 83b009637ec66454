"""Follows a client through its process's forks, and flushes it at the exit."""

import atexit
import os

from stopline_client.link import Link
from stopline_client.settings import Settings

CLOSE_SECONDS = 5.0


class Links:
    """One client's link in each process. A child sends its own events, and its parent the rest."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._latest = Link(settings)
        self._by_process = {os.getpid(): self._latest}
        self._latest.start()
        _follow(self)

    def own(self) -> Link:
        # By process id, since servers that fork in C, such as uWSGI, run none of Python's hooks.
        link = self._by_process.get(pid := os.getpid())
        if link is None:
            fresh = Link(self._settings, parent=self._latest)
            if (link := self._by_process.setdefault(pid, fresh)) is fresh:
                self._latest = link
                for ancestor in self._by_process.keys() - {pid}:
                    del self._by_process[ancestor]  # a later descendant may be given its id
                link.start()
        return link

    def close(self, timeout_seconds: float) -> bool:
        _open.discard(self)
        return self.own().close(timeout_seconds)


_open: set[Links] = set()
_hooked = False


def _follow(links: Links) -> None:
    global _hooked
    _open.add(links)
    if not _hooked:
        _hooked = True
        atexit.register(_close_all)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_relink_all)


def _close_all() -> None:
    for links in list(_open):
        links.close(CLOSE_SECONDS)


def _relink_all() -> None:
    """Now rather than at first use, so that an idle worker still holds a lease."""
    for links in list(_open):
        links.own()
