"""libckpt/store.h: calling the verbs of any store, and serving a store or S3's keys from Python."""

import ctypes
import errno
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from . import constants, structs
from .calls import call, callback, check, exception_of, is_interrupted, never_freed, status_name
from .errors import Error, failure
from .library import lib
from .text import decode, encode, encode_path

_CHUNK = 4 << 20  # The most that a put may ask its source for.
_MESSAGE_SIZE = structs.Error.message.size - 1
_STATUSES = {status_name(status): status for status in range(constants.WRONG_FORMAT + 1)}


class Object(NamedTuple):
    name: str = ""
    bytes: int = 0
    version: str | None = None
    time: float = 0
    is_folder: bool = False


@callback(structs.ObjectFn)
def _collect_object(objects: list[Object], pointer: Any, _error: Any) -> None:
    said = pointer.contents
    name, version = os.fsdecode(said.name or b""), said.version and decode(said.version)
    is_folder = said.kind == constants.OBJECT_FOLDER
    objects.append(Object(name, said.bytes, version, said.time, is_folder))


@callback(structs.TransferFn)
def _give_bytes(read: Callable[[int, int], bytes], offset: int, to: int, size: int, _: Any) -> None:
    if len(data := read(offset, size)) != size:
        raise failure("io", "an object has shrunk while it was being copied")
    ctypes.memmove(to, data, size)


_SHOULD_STOP = never_freed(structs.StopFn(lambda _context: is_interrupted()))


def _call_verb(verb: Any, url: str, context: object = None, **fields: Any) -> None:
    request = structs.StoreRequest(
        url=encode_path(url), stop=_SHOULD_STOP, context=id(context), **fields
    )
    call("", verb, request)


def get(url: str, offset: int = 0, into: Any = None) -> Object:
    """Describes an object, and fills as much of the writable buffer `into` as it has bytes for."""
    found: list[Object] = []
    buffer = (ctypes.c_char * len(into)).from_buffer(into) if into else ctypes.c_buffer(0)
    place = {"offset": offset, "length": len(buffer), "buffer": ctypes.addressof(buffer)}
    _call_verb(lib.ckpt_store_get, url, found, each=_collect_object, **place)
    return found[0]


def put(url: str, size: int, read: Callable[[int, int], bytes], **condition: Any) -> None:
    """`read` takes an offset and a size. A `condition` is `flags` or `version`, as in C."""
    _call_verb(lib.ckpt_store_put, url, read, length=size, source=_give_bytes, **condition)


def list_below(url: str, flags: int = 0) -> list[Object]:
    found: list[Object] = []
    _call_verb(lib.ckpt_store_list, url, found, flags=flags, each=_collect_object)
    return found


def remove(url: str) -> None:
    _call_verb(lib.ckpt_store_remove, url)


_Source = ctypes.CFUNCTYPE(
    ctypes.c_int32,
    ctypes.c_void_p,
    ctypes.c_uint64,
    ctypes.c_void_p,
    ctypes.c_uint64,
    ctypes.POINTER(structs.Error),
)
_Each = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(structs.Object), ctypes.POINTER(structs.Error)
)


class Request:
    """What C asks of a store in Python. It is valid during the verb, on the verb's thread."""

    def __init__(self, struct: structs.StoreRequest) -> None:
        self._struct = struct
        self.url = decode(struct.url)
        self.version: str | None = struct.version and decode(struct.version)
        self.offset: int = struct.offset
        self.length: int = struct.length
        self.if_absent = bool(struct.flags & constants.STORE_IF_ABSENT)
        self.recursive = bool(struct.flags & constants.STORE_RECURSIVE)
        self.unfinished = bool(struct.flags & constants.STORE_UNFINISHED)

    def check_stop(self) -> None:
        if is_interrupted() or self._struct.stop(self._struct.context):
            raise failure("cancelled", f"{self.url}: cancelled")

    def chunks(self) -> Iterator[bytes]:
        """What is to be put."""
        source = ctypes.cast(self._struct.source, _Source)
        buffer = ctypes.create_string_buffer(min(self.length, _CHUNK))
        for offset in range(0, self.length, _CHUNK):
            self.check_stop()
            size = min(self.length - offset, _CHUNK)
            self._call_back(source, offset, buffer, size)
            yield ctypes.string_at(buffer, size)
        self.check_stop()

    def fill(self, data: bytes) -> None:
        ctypes.memmove(self._struct.buffer, data, min(len(data), self.length))

    def answer(self, found: Object) -> None:
        said = structs.Object(
            kind=constants.OBJECT_FOLDER if found.is_folder else constants.OBJECT_FILE,
            name=os.fsencode(found.name) or None,
            version=found.version and encode(found.version),
            bytes=found.bytes,
            time=found.time,
        )
        self._call_back(ctypes.cast(self._struct.each, _Each), said)

    def _call_back(self, function: Any, *arguments: Any) -> None:
        error = structs.Error(ctypes.sizeof(structs.Error))
        error.status = function(self._struct.context, *arguments, error)
        if error.status != constants.OK:
            raise exception_of(error)


class _ThreadState(threading.local):
    serving = 0


_this_thread = _ThreadState()


def is_serving() -> bool:
    """Whether this thread is inside a verb of a store in Python, or is getting keys."""
    return _this_thread.serving > 0


def _serve(job: Callable[[], None], error: Any) -> int:
    """Gives what `job` raises to C. It may run on a thread of C, where nobody could catch it."""
    _this_thread.serving += 1
    try:
        job()
        return constants.OK
    except Error as cause:
        status, number = _STATUSES[cause.status], getattr(cause, "errno", None) or 0
        message = getattr(cause, "strerror", None) or str(cause)
    except BaseException as cause:
        status = constants.CANCELLED if isinstance(cause, KeyboardInterrupt) else constants.IO
        number, message = errno.EIO, f"a store has failed with {type(cause).__name__}"
    finally:
        _this_thread.serving -= 1
    if error:
        error.contents.status, error.contents.os_error = status, number
        error.contents.message = message.encode(errors="replace")[:_MESSAGE_SIZE]
    return status


def register(scheme: str, store: Callable[[str, Request], None]) -> None:
    """`store` is given "put", "get", "list" or "remove", and fails by raising an Error."""

    def callback_for(verb: str) -> Any:
        def serve(_context: None, request: Any, error: Any) -> int:
            return _serve(lambda: store(verb, Request(request.contents)), error)

        return never_freed(structs.StoreFn(serve))

    verbs = {verb: callback_for(verb) for verb in ("put", "get", "list", "remove")}
    check(lib.ckpt_store_register, encode(scheme), structs.Store(**verbs))


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    session_token: str


def set_s3_keys(give: Callable[[bool], Keys]) -> None:
    """`give` is told whether the server has just called its last keys expired."""

    def fill(refused: bool, keys: structs.S3Keys) -> None:
        for name, text in give(refused)._asdict().items():
            if len(value := text.encode()) >= getattr(structs.S3Keys, name).size:
                raise failure("limit", f"the {name.replace('_', ' ')} for S3 is too long")
            setattr(keys, name, value)

    def serve(_context: None, refused: int, keys: Any, error: Any) -> int:
        return _serve(lambda: fill(bool(refused), keys.contents), error)

    lib.ckpt_s3_set_keys(never_freed(structs.S3KeysFn(serve)), None)
