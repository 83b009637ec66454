"""A file on disk, gzipped or not, as bytes or as whole lines of text."""

import gzip
import hashlib
import os
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from stopline.analysis.errors import UserError
from stopline.analysis.text import printable
from stopline.collector.events.lines import MAX_LINE_BYTES

GZIP = b"\x1f\x8b"


class Source:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, printable(str(path))
        self.notes: list[str] = []
        """What its reader left out or assumed."""
        self.position = 0
        """Where on disk it was last read, for a progress bar."""
        with self._explained():
            self.size = path.stat().st_size
            if path.is_dir():
                raise self.refusal("this is a directory; name the files in it")
            if not path.is_file():
                raise self.refusal("this is a pipe or device; save it to a file first")
            with path.open("rb") as file:
                self.gzipped = file.read(len(GZIP)) == GZIP

    @cached_property
    def sha256(self) -> str:
        with self._explained(), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def refusal(self, problem: str, line: int | None = None) -> UserError:
        return UserError(f"{self.name}{f':{line}' if line else ''}: {problem}")

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        with self._explained(), self.path.open("rb") as file:
            yield BufferedReader(gzip.GzipFile(fileobj=file)) if self.gzipped else file

    @contextmanager
    def text(self, encoding: str) -> Iterator[Callable[[int], str]]:
        """Gives a function that reads so many characters and then to the end of a line.

        A line that is too long keeps only its start, and stays too long.
        """
        mark = BOM_UTF8.decode(encoding)  # files joined with `cat` have one at each joint

        def read(size: int) -> str:
            block = text.read(size) + (rest := text.readline(MAX_LINE_BYTES + len(mark) + 1))
            while rest and rest[-1] != "\n":
                rest = text.readline(MAX_LINE_BYTES)
            self.position = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
            block = block.removeprefix(mark).replace("\n" + mark, "\n")
            return block + "\n" if block and block[-1] != "\n" else block

        with self.open() as stream, TextIOWrapper(stream, encoding) as text:
            yield read

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile):
            problem = "the gzip data is cut short or damaged; copy or compress the file again"
            raise self.refusal(problem) from None
        except FileNotFoundError:
            raise self.refusal("there is no such file; check the path") from None
        except OSError as error:
            problem = f"it cannot be read ({error.strerror}); check the path and its permissions"
            raise self.refusal(problem) from None
