"""Calls into C and back: statuses become exceptions, and a callback's exception ends its call."""

import contextlib
import ctypes
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import constants, structs
from .errors import Error, failure
from .escapes import escaped
from .library import lib
from .progress import Progress
from .signals import SignalGuard
from .text import decode, encode

logger = logging.getLogger("libckpt")

_ERROR_SIZE = ctypes.sizeof(structs.Error)


class _ThreadState(threading.local):
    call: "_Call | None" = None
    interrupted: Sequence[BaseException] = ()
    quiet = False


_this_thread = _ThreadState()
logger.addFilter(lambda record: record.levelno > logging.INFO or not _this_thread.quiet)


def _escape_record(record: logging.LogRecord) -> bool:
    if not (message := record.getMessage()).isprintable():
        record.msg, record.args = escaped(message), ()
    return True


logger.addFilter(_escape_record)


def status_name(status: int) -> str:
    return decode(lib.ckpt_status_name(status))


def exception_of(error: structs.Error) -> Error:
    return failure(status_name(error.status), decode(error.message), os_error=error.os_error)


def set_message(error: Any, message: str) -> None:
    """Leaves a callback's reason for failing in the ckpt_error at `error`."""
    if error:
        text = message.encode(errors="replace")[: structs.Error.message.size - 1]
        ctypes.cast(error, ctypes.POINTER(structs.Error)).contents.message = text


def check(function: Any, *arguments: Any) -> None:
    """Calls a function that can fail, and makes no callbacks."""
    error = structs.Error(_ERROR_SIZE)
    status = function(*arguments, error)
    del arguments  # A traceback must not keep the handles open.
    if status != constants.OK:
        raise exception_of(error)


def prebind(function: Any, handle: ctypes.c_void_p, struct: Any) -> Callable[[], None]:
    """A quicker `check(function, handle, struct)`, for one thread to call as `struct` changes.

    It converts the arguments only once, and `handle` must outlive it. The calls keep the GIL,
    which another thread would take milliseconds to give back.
    """
    bare = ctypes.cast(function, ctypes.PYFUNCTYPE(function.restype))
    error = structs.Error(_ERROR_SIZE)
    arguments = ctypes.c_void_p.from_param(handle.value), ctypes.byref(struct), ctypes.byref(error)

    def checked() -> None:
        if bare(*arguments) != constants.OK:
            raise exception_of(error)

    return checked


class _Call:
    def __init__(self, label: str) -> None:
        self.progress = Progress(label)
        self.raised: list[BaseException] = []
        self.followed: set[object] = set()


def call(label: str, function: Any, *arguments: Any) -> None:
    """Like check(), for a function that may log, transfer, or show progress under `label`."""
    current, outer = _Call(label), _this_thread.call
    error = structs.Error(_ERROR_SIZE)
    guard = SignalGuard(current.raised.append)
    try:
        guard.install()
        _this_thread.call = current
        status = function(*arguments, error)
    finally:
        del arguments
        _this_thread.call = outer
        try:
            guard.remove()
        finally:
            guard.active = False
            current.progress.close()
    if current.raised:
        if status not in (constants.OK, constants.CANCELLED):  # C reports a failure only once.
            logger.error("%s", decode(error.message))
        del current.raised[1:]
        raise current.raised.pop()
    if status != constants.OK:
        raise exception_of(error)


def call_infallible(function: Any, *arguments: Any) -> Any:
    """Like call(), for a function that may log but takes no error. Returns its result."""
    results = []

    def store_result(_error: structs.Error) -> int:
        results.append(function(*arguments))
        return constants.OK

    call("", store_result)
    return results[0]


@contextlib.contextmanager
def interruptions() -> Iterator[list[BaseException]]:
    """Lists what signal handlers raise in the block, and cancels its calls once there is any.

    What is still in the list is raised at the end.
    """
    raised: list[BaseException] = []
    guard, outer = SignalGuard(raised.append), _this_thread.interrupted
    try:
        guard.install()
        _this_thread.interrupted = raised
        yield raised
    finally:
        _this_thread.interrupted = outer
        try:
            guard.remove()
        finally:
            guard.active = False
        if raised:
            raise raised.pop()


@contextlib.contextmanager
def quiet_if(quiet: bool) -> Iterator[None]:
    """If `quiet`, the block shows no progress and logs only warnings and errors."""
    outer, _this_thread.quiet = _this_thread.quiet, quiet
    try:
        yield
    finally:
        _this_thread.quiet = outer


def followed_devices() -> set[object]:
    """The devices whose transfers, in this thread's call, already follow the caller's work."""
    return _this_thread.call.followed if _this_thread.call else set()


def is_interrupted() -> bool:
    """Whether this thread's call is being cancelled."""
    return bool(_this_thread.interrupted or (_this_thread.call and _this_thread.call.raised))


@contextlib.contextmanager
def cancelling() -> Iterator[None]:
    """The block's calls are cancelled as soon as they report progress."""
    outer, _this_thread.interrupted = _this_thread.interrupted, [KeyboardInterrupt()]
    try:
        yield
    finally:
        _this_thread.interrupted = outer


def never_freed(thunk: Any) -> Any:
    """A daemon thread may call a callback while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thunk))
    return thunk


def callback(prototype: Any) -> Callable[[Callable[..., None]], Any]:
    """Makes a function a C callback, which cancels the call once anything in it has raised."""

    def decorate(function: Callable[..., None]) -> Any:
        def guarded(*arguments: Any) -> int:
            # Freeing a run may log, outside any call.
            current = _this_thread.call
            raised = current.raised if current else []
            try:
                function(*arguments)
            except BaseException as error:
                raised.append(error)
            return constants.CANCELLED if raised or _this_thread.interrupted else constants.OK

        return never_freed(prototype(guarded))

    return decorate


@callback(structs.LogFn)
def _log(_context: None, level: int, message: bytes) -> None:
    logger.log(logging.INFO if level == constants.LOG_INFO else logging.WARNING, decode(message))


@callback(structs.ProgressFn)
def _progress(_context: None, done: int, total: int) -> None:
    if _this_thread.call and not _this_thread.quiet:
        _this_thread.call.progress.update(done, total)


def parse_size(size: int | str | None) -> int:
    """Bytes, from a number or a text such as "500MB". None is 0."""
    if not isinstance(size, str):
        return structs.integer(0 if size is None else size, "a size", ctypes.c_uint64)
    parsed = ctypes.c_uint64()
    check(lib.ckpt_size_parse, encode(size), parsed)
    return parsed.value


def options(
    *,
    durable: bool = True,
    verify: bool = True,
    dedupe: bool = False,
    compress: bool = False,
    single_writer: bool = False,
    max_shard_size: int | str | None = None,
) -> structs.Options:
    """How to read and write, with logging, progress and Ctrl-C."""
    flags = (
        (0 if durable else constants.NO_SYNC)
        | (0 if verify else constants.NO_VERIFY)
        | (constants.DEDUPE if dedupe else 0)
        | (constants.COMPRESS if compress else 0)
        | (constants.SINGLE_WRITER if single_writer else 0)
    )
    size = parse_size(max_shard_size)
    return structs.Options(flags=flags, max_shard_size=size, log=_log, progress=_progress)
