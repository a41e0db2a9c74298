"""A URL with the few methods of a Path that the package needs. pathlib would drop a slash."""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _native
from .._native import stores
from .._native.errors import failure
from .._native.progress import Progress

_PIECE = 16 << 20  # Of a download: a request for each.


@dataclass(frozen=True)
class Url:
    """It names an object as the store does: nothing here looks a checkpoint up in a run's head.

    Unlike a Path's, its questions raise when the store fails, which must not read as "absent".
    """

    text: str

    def __fspath__(self) -> str:
        return self.text

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str | os.PathLike[str]) -> Url:
        return Url("/".join([self.text, *Path(name).parts]))

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> Url:
        return Url(self.text.rpartition("/")[0])

    def with_name(self, name: str) -> Url:
        return self.parent / name

    def resolve(self) -> Url:
        return self

    def is_symlink(self) -> bool:
        return False

    def is_file(self) -> bool:
        try:
            stores.get(self.text)
        except FileNotFoundError:
            return False
        return True

    def is_dir(self) -> bool:
        return not self.is_file() and bool(self.objects())

    def exists(self) -> bool:
        return self.is_file() or bool(self.objects())

    def objects(self) -> list[stores.Object]:
        """The objects and folders that lie directly below it."""
        return stores.list_below(self.text)

    def iterdir(self) -> Iterator[Url]:
        return (self / each.name for each in self.objects())

    def open(self, mode: str = "rb") -> io.BufferedReader:
        assert mode == "rb"
        return io.BufferedReader(_Ranges(self.text), 1 << 20)

    def read_bytes(self) -> bytes:
        ranges = _Ranges(self.text)
        return ranges.read_at(0, ranges.size)

    def unlink(self, missing_ok: bool) -> None:
        assert missing_ok  # A store cannot tell.
        stores.remove(self.text)

    def copy_to(self, target: Url) -> None:
        ranges = _Ranges(self.text)
        stores.put(target.text, ranges.size, ranges.read_at)

    def download(self, target: Path) -> None:
        ranges, progress = _Ranges(self.text), Progress("downloading")
        try:
            with target.open("wb") as file:
                for offset in range(0, ranges.size, _PIECE):
                    progress.update(offset, ranges.size)
                    file.write(ranges.read_at(offset, _PIECE))
        finally:
            progress.close()


class _Ranges(io.RawIOBase):
    """One version of an object, as a file."""

    def __init__(self, url: str) -> None:
        self._url, self._object, self._position = url, stores.get(url), 0
        self.size = self._object.bytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def read_at(self, offset: int, size: int) -> bytes:
        data = bytearray(max(0, min(size, self.size - offset)))
        if data and stores.get(self._url, offset, data) != self._object:
            raise failure("io", f"{self._url} was replaced while it was being read; try again")
        return bytes(data)


Place = Path | Url

# A Path, or a URL as a str. `Path | str` would have type checkers refuse `checkpoint.path / name`.
Location = Path | Any


def place_of(path: _native.Path) -> Place:
    if _native.is_url(path):
        if os.path.lexists(path):  # libckpt 1.0 took it for a folder, and any call of C says so.
            _native.detect_format(path)
        scheme, slashes, rest = os.fsdecode(path).partition("://")
        return Url(scheme + slashes + (rest.rstrip("/") or rest))
    return _native.local_path(path)


def location(path: _native.Path) -> Location:
    """`path` as users are given it."""
    place = place_of(path)
    return place.text if isinstance(place, Url) else place


def is_file(place: Place) -> bool:
    """For a local path that cannot be looked at, it is False: C says why, when it is opened."""
    return place.is_file() if isinstance(place, Url) else os.path.isfile(place)


def is_folder(place: Place) -> bool:
    return place.is_dir() if isinstance(place, Url) else os.path.isdir(place)
