"""The verbs of a store on one filesystem of fsspec, for each kind that there is of those."""

import collections
import contextlib
import datetime
import errno
import os
import re
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn, TypeVar

from .. import _native
from .._native.errors import Excusing, failure, invalid
from .._native.stores import Object, Request
from .fsspec_failures import http_status, is_absence

_T = TypeVar("_T")
_Info = Mapping[str, Any]

_UNFINISHED = ".ckpt-put-"  # As in file://, so that either can collect what the other has left.
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "modify", "created")
_TAG_KEYS = ("ETag", "etag", "generation")
_SECONDS_BETWEEN_ASKING = 0.1


def _time_of(info: _Info) -> float:
    time = next(filter(None, map(info.get, _TIME_KEYS)), 0)
    if isinstance(time, datetime.datetime):
        return time.timestamp()
    return time if isinstance(time, int | float) else 0


def _version_of(info: _Info) -> str:
    tag = next(filter(None, map(info.get, _TAG_KEYS)), None)
    return str(tag or (_time_of(info), info["size"], info.get("ino")))


class Backend:
    """One with folders, in which a file shows while it is written: a put renames a hidden one."""

    def __init__(self, filesystem: Any) -> None:
        self.fs = filesystem

    def put(self, request: Request, path: str) -> None:
        if request.if_absent or request.version:
            self._put_if(request, path)
        else:
            self._put(request, path)

    def get(self, request: Request, path: str) -> None:
        found, data = self._waiting(request, lambda: self._read(request, path))
        request.fill(data)
        request.answer(found)

    def list(self, request: Request, path: str) -> None:
        deep = request.recursive or request.unfinished
        for found in self._waiting(request, lambda: [*self._objects(request.url, path, deep)]):
            own_name = found.name.rpartition("/")[2]
            if own_name.startswith(_UNFINISHED) == request.unfinished:
                request.answer(found._replace(version=own_name if request.unfinished else None))

    def remove(self, request: Request, path: str) -> None:
        with self._unless_absent(request.url, path):
            self.fs.rm_file(path)
        self._remove_emptied_folders(path)

    def forget(self) -> None:
        """Others change the store too, so no listing may be remembered."""
        filesystem = self.fs
        while hasattr(filesystem, "dircache"):
            filesystem.invalidate_cache()
            filesystem.dircache.clear()
            filesystem = vars(filesystem).get("fs")  # The one that it wraps.

    def _put_if(self, request: Request, path: str) -> None:
        raise invalid(f"{request.url}: fsspec cannot make a write to this store conditional")

    def _put(self, request: Request, path: str) -> None:
        folder = self.fs._parent(path)
        hidden = f"{folder}/{_UNFINISHED}{uuid.uuid4().hex}"
        self.fs.makedirs(folder, exist_ok=True)
        try:
            with self.fs.open(hidden, "wb") as file:
                for chunk in request.chunks():
                    file.write(chunk)
            self._rename(hidden, path)
        except BaseException:
            with contextlib.suppress(Exception):
                self.fs.rm_file(hidden)
            raise

    def _rename(self, hidden: str, path: str) -> None:
        self.fs.mv(hidden, path)

    def _remove_emptied_folders(self, path: str) -> None:
        """A checkpoint's folders go with their last object. Those above it are the user's."""
        with contextlib.suppress(OSError, NotImplementedError):
            while re.search(r"/checkpoint-\d+(/|$)", path := self.fs._parent(path)):
                self.forget()
                if self.fs.ls(path):  # Some backends would delete all that is in it.
                    return
                self.fs.rmdir(path)

    def _describe(self, url: str, path: str) -> Object | None:
        self.forget()
        with self._unless_absent(url, path):
            info = self.fs.info(path)
            if info["type"] != "directory":
                return Object(bytes=info["size"], version=_version_of(info))
        return None

    def _read(self, request: Request, path: str) -> tuple[Object, bytes]:
        """fsspec does not say which version it has read, so that is asked before and after."""
        if (found := self._describe(request.url, path)) is None:
            raise failure("not_found", f"{request.url}: there is no such object")
        start, end = request.offset, min(request.offset + request.length, found.bytes)
        if start >= end:
            return found, b""
        with self._unless_absent(request.url, path):
            data = self.fs.cat_file(path, start=start, end=end)
            if len(data) == end - start and self._describe(request.url, path) == found:
                return found, data
        raise failure("io", f"{request.url} changes as it is read", os_error=errno.EAGAIN)

    def _objects(self, url: str, path: str, deep: bool) -> Iterator[Object]:
        """fsspec's own walk would take a folder that it cannot list for an empty one."""
        listing = []
        with self._unless_absent(url, path):
            listing = self.fs.ls(path, detail=True)
        for info in listing:
            if info["name"].strip("/") == path.strip("/"):
                continue
            name, is_folder = (
                info["name"].rstrip("/").rpartition("/")[2],
                info["type"] == "directory",
            )
            if not (deep and is_folder):
                yield Object(name, info.get("size") or 0, None, _time_of(info), is_folder)
            elif not info.get("islink"):
                for each in self._objects(url, f"{path}/{name}", deep):
                    yield each._replace(name=f"{name}/{each.name}")

    def _unless_absent(self, url: str, path: str) -> Excusing:
        def is_absent(error: Exception) -> bool:
            if absent := isinstance(error, OSError) and is_absence(error):
                self._check_bucket(url, path)
            return absent

        return Excusing(is_absent)

    def _check_bucket(self, url: str, path: str) -> None:
        """It has none."""

    def _waiting(self, request: Request, read: Callable[[], _T]) -> _T:
        """Lets a Ctrl-C leave `read` behind. A write is never left, since it might land later."""
        outcome: Any = []

        def work() -> None:
            try:
                outcome.append(read())
            except BaseException as error:
                outcome.append(error)

        thread = threading.Thread(target=work, name="libckpt-fsspec", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The interpreter is exiting.
            return read()
        while not outcome:
            request.check_stop()
            thread.join(_SECONDS_BETWEEN_ASKING)
        if isinstance(outcome[0], BaseException):
            raise outcome.pop()
        result: _T = outcome[0]
        return result


class _Local(Backend):
    def _rename(self, hidden: str, path: str) -> None:
        _native.sync(hidden)
        os.replace(hidden, path)
        _native.sync(path)


class _Memory(Backend):
    """Only this process has it, so a lock makes its conditions hold."""

    locks: ClassVar[dict[str, threading.Lock]] = collections.defaultdict(threading.Lock)

    def put(self, request: Request, path: str) -> None:
        data = b"".join(request.chunks())
        with self.locks[path]:
            if request.if_absent or request.version:
                found = self._describe(request.url, path)
                if (found and found.version) != request.version:
                    _refuse_stale(request)
            self.fs.pipe_file(path, data)

    def _remove_emptied_folders(self, path: str) -> None:
        """A put makes none."""

    def _waiting(self, request: Request, read: Callable[[], _T]) -> _T:
        return read()


os.register_at_fork(after_in_child=_Memory.locks.clear)


class _Bucket(Backend):
    """An object store, which shows an object only once its file is closed."""

    def _put(self, request: Request, path: str) -> None:
        file = self.fs.open(path, "wb")
        try:
            for chunk in request.chunks():
                file.write(chunk)
            file.close()
        except BaseException as error:
            try:
                with contextlib.suppress(Exception):
                    file.discard()
            finally:
                file.closed = True  # Or its finalizer would publish what it has so far.
            if is_absence(error):
                self._check_bucket(request.url, path)
            raise

    def _remove_emptied_folders(self, path: str) -> None:
        """It has none."""

    def _objects(self, url: str, path: str, deep: bool) -> Iterator[Object]:
        if not deep:
            yield from super()._objects(url, path, deep)
            return
        listing, below = {}, path.strip("/") + "/"
        with self._unless_absent(url, path):
            listing = self.fs.find(path, detail=True)
        if not listing:
            self._check_bucket(url, path)
        for name, info in listing.items():
            if (name := name.lstrip("/")).startswith(below) and name != below:
                yield Object(name.removeprefix(below), info["size"], None, _time_of(info))

    def _check_bucket(self, url: str, path: str) -> None:
        bucket = path.lstrip("/").partition("/")[0]
        try:
            self.fs.info(bucket)
        except PermissionError:
            pass  # It is there, and the keys are good for only a part of it.
        except OSError as error:
            if not is_absence(error):
                raise
            raise failure("io", f'{url}: there is no bucket "{bucket}"') from None


class _S3(_Bucket):
    def _put_if(self, request: Request, path: str) -> None:
        data = b"".join(request.chunks())
        condition = {"IfMatch": request.version} if request.version else {"IfNoneMatch": "*"}
        bucket, key, _ = self.fs.split_path(path)
        try:
            self.fs.call_s3(
                "put_object", self.fs.kwargs, Bucket=bucket, Key=key, Body=data, **condition
            )
        except Exception as error:
            if http_status(error) == 501 or type(error).__name__ == "ParamValidationError":
                super()._put_if(request, path)  # The server or botocore is too old.
            if is_absence(error):
                self._check_bucket(request.url, path)
            elif http_status(error) != 412:
                raise
            _refuse_stale(request)


def _refuse_stale(request: Request) -> NoReturn:
    raise failure("mismatch", f"{request.url} has been written meanwhile")


_KINDS: dict[str, type[Backend]] = {
    "LocalFileSystem": _Local,
    "MemoryFileSystem": _Memory,
    "S3FileSystem": _S3,
    "GCSFileSystem": _Bucket,
    "AzureBlobFileSystem": _Bucket,
}


def backend_for(filesystem: Any) -> Backend:
    known = (_KINDS.get(kind.__name__) for kind in type(filesystem).__mro__)
    return next(filter(None, known), Backend)(filesystem)
