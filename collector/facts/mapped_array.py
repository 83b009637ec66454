"""An array that grows at its end, in an unnamed temporary file that is mapped into memory.

It does not grow the heap, and under pressure the kernel writes it out where it would otherwise kill
the service. It keeps no file open: a server may have a thousand of these, and Python's own `mmap`
holds a descriptor for each. So the C library maps it, and to grow it moves to a larger file.
"""

import ctypes
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_BLOCK = bytes(1 << 16)
_SPARE = 1 / 4
_WINDOW_BYTES = 16 << 20

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_int64
_LIBC.mmap.restype = c_void_p
_MAP_FAILED = c_void_p(-1).value


class MappedArray:
    def __init__(self, dtype: DTypeLike) -> None:
        self._room: NDArray[Any] = np.empty(0, dtype)
        self.items = self._room

    def resize(self, size: int) -> None:
        """Raises OSError if the disk is full, and has then changed nothing."""
        if size > len(self._room):
            self.fill(self.dump(), size)
        self.items = self._room[:size]

    def fill(self, pieces: Iterable[bytes | memoryview], least: int = 0) -> None:
        """Its items become these bytes, with room for `least`. It raises as `resize` does."""
        width = self._room.itemsize
        with tempfile.TemporaryFile() as file:
            file.writelines(pieces)
            size = file.tell() // width
            missing = int(max(size, least) * (1 + _SPARE)) * width - file.tell()
            # Written in full, as a mapped write to a hole in a full disk kills the process.
            file.writelines([_BLOCK] * (missing // len(_BLOCK) + 1))
            file.flush()
            memory = np.asarray(_Mapping(file.fileno(), file.tell()))
        self._room = np.frombuffer(memory, self._room.dtype, len(memory) // width)
        self.items = self._room[:size]

    def dump(self) -> Iterator[memoryview]:
        """Its bytes, a stretch at a time."""
        return (window.view(np.uint8).data for _, window in self.windows())

    def windows(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each stretch with its start, for a pass that does not leave the whole file resident."""
        width = _WINDOW_BYTES // self.items.itemsize
        for start in range(0, len(self.items) or 1, width):
            if start:
                address, size = c_void_p(self._room.ctypes.data), c_size_t(self._room.nbytes)
                _LIBC.madvise(address, size, mmap.MADV_DONTNEED)
            yield start, self.items[start : start + width]


class _Mapping:
    """A file's bytes, for NumPy. They stay mapped for as long as any array is a view of them."""

    def __init__(self, descriptor: int, size: int) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = _LIBC.mmap(None, size, access, mmap.MAP_SHARED, descriptor, 0)
        if address == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        # At exit, another thread may still be reading them.
        weakref.finalize(self, _LIBC.munmap, c_void_p(address), c_size_t(size)).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }
