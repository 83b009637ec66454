"""A file on disk as a stream of bytes, gzipped or not."""

import gzip
import hashlib
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader
from pathlib import Path

from stopline.analysis.errors import UserError
from stopline.analysis.text import printable

_GZIP = b"\x1f\x8b"


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = printable(str(path))
        self.share_read: float | None = None
        """Set by a reader that does not go through the bytes in order."""
        self._passes: list[BufferedReader] = []
        with self._explained():
            status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise UserError(f"{self.name}: this is a directory; name the files in it")
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{self.name}: this is a pipe or device; save it to a file first")
        self.size = status.st_size
        with self._explained(), path.open("rb") as file:
            self.gzipped = file.read(len(_GZIP)) == _GZIP

    @cached_property
    def sha256(self) -> str:
        with self._explained(), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def position(self) -> int:
        """How far the oldest open pass has read."""
        if self.share_read is not None:
            return int(self.size * self.share_read)
        return self._passes[0].tell() if self._passes else 0

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        with self._explained(), self.path.open("rb") as file:
            self._passes.append(file)
            try:
                yield BufferedReader(gzip.GzipFile(fileobj=file)) if self.gzipped else file
            finally:
                self._passes.remove(file)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile):
            problem = "the gzip data is cut short or damaged; copy or compress the file again"
            raise UserError(f"{self.name}: {problem}") from None
        except FileNotFoundError:
            raise UserError(f"{self.name}: there is no such file; check the path") from None
        except OSError as error:
            problem = f"it cannot be read ({error.strerror}); check the path and its permissions"
            raise UserError(f"{self.name}: {problem}") from None
