"""The verbs of libckpt/store.h, called directly on the library that CKPT_LIBRARY names."""

import contextlib
import ctypes as c
import dataclasses
import os

import pytest

library = c.CDLL(os.environ["CKPT_LIBRARY"])
library.ckpt_status_name.restype = c.c_char_p

IF_ABSENT, RECURSIVE, UNFINISHED = 1, 2, 4
FOLDER = 2
NOT_FOUND, DAMAGED = 2, 4


def struct(**fields):
    class Sized(c.Structure):
        _fields_ = [("size", c.c_uint32), *fields.items()]

        def __init__(self, **values):
            super().__init__(size=c.sizeof(self), **values)

    return Sized


Error = struct(status=c.c_int32, os_error=c.c_int32, message=c.c_char * 1012)
Object = struct(
    kind=c.c_int32, name=c.c_char_p, version=c.c_char_p, bytes=c.c_uint64, time=c.c_double
)
Keys = struct(
    reserved=c.c_uint32, access=c.c_char * 256, secret=c.c_char * 256, token=c.c_char * 8192
)
Source = c.CFUNCTYPE(c.c_int32, c.c_void_p, c.c_uint64, c.c_void_p, c.c_uint64, c.POINTER(Error))
Each = c.CFUNCTYPE(c.c_int32, c.c_void_p, c.POINTER(Object), c.POINTER(Error))
Stop = c.CFUNCTYPE(c.c_int32, c.c_void_p)
GiveKeys = c.CFUNCTYPE(c.c_int32, c.c_void_p, c.c_int32, c.POINTER(Keys), c.POINTER(Error))
Request = struct(
    flags=c.c_uint32,
    url=c.c_char_p,
    version=c.c_char_p,
    offset=c.c_uint64,
    length=c.c_uint64,
    buffer=c.c_void_p,
    source=Source,
    each=Each,
    stop=Stop,
    context=c.c_void_p,
)


class StoreError(Exception):
    def __init__(self, error):
        super().__init__(error.message.decode())
        self.status = library.ckpt_status_name(error.status).decode()
        self.os_error = error.os_error


@dataclasses.dataclass
class Entry:
    name: str
    is_folder: bool
    version: str
    size: int
    time: float


def call(verb, url, version=None, stop=lambda: False, **fields):
    entries = []

    def each(_, found, __):
        it = found.contents
        name, version = ((text or b"").decode() for text in (it.name, it.version))
        entries.append(Entry(name, it.kind == FOLDER, version, it.bytes, it.time))
        return 0

    request = Request(
        url=url.encode(),
        version=None if version is None else version.encode(),
        each=Each(each),
        stop=Stop(lambda _: bool(stop())),
        **fields,
    )
    error = Error()
    status = getattr(library, f"ckpt_store_{verb}")(c.byref(request), c.byref(error))
    if status:
        assert status == error.status
        raise StoreError(error)
    return entries


def put(url, data, on_read=lambda offset, length: 0, **options):
    """`on_read` may return a status, with which the source then fails."""
    start = c.cast(c.c_char_p(data), c.c_void_p).value

    def source(_, offset, buffer, length, error):
        c.memmove(buffer, start + offset, length)
        error.contents.message = b"the source has failed"
        return on_read(offset, length) or 0

    call("put", url, source=Source(source), length=len(data), **options)


def get(url, offset=0, length=1 << 16, **options):
    buffer = c.create_string_buffer(length)
    (entry,) = call("get", url, offset=offset, length=length, buffer=c.addressof(buffer), **options)
    return buffer.raw[: max(0, entry.size - offset)], entry


def read(url):
    return get(url, length=stat(url).size)[0]


def stat(url):
    return get(url, length=0)[1]


def entries(url, flags=0):
    return sorted(call("list", url, flags=flags), key=lambda entry: entry.name)


def names(url, flags=0):
    return [entry.name + "/" * entry.is_folder for entry in entries(url, flags)]


def remove(url, **options):
    call("remove", url, **options)


def failure(verb, *arguments, **options):
    with pytest.raises(StoreError) as raised:
        verb(*arguments, **options)
    return raised.value


@contextlib.contextmanager
def keys_from(give):
    """`give(refused)` returns a key, its secret and a token; or a status to fail with."""

    def fill(_, refused, keys, error):
        given = give(refused)
        if isinstance(given, int):
            error.contents.message = b"the vault is sealed"
            return given
        keys.contents.access, keys.contents.secret, keys.contents.token = map(str.encode, given)
        return 0

    callback = GiveKeys(fill)
    library.ckpt_s3_set_keys(callback, None)
    try:
        yield
    finally:
        library.ckpt_s3_set_keys(None, None)
