"""The exceptions: each is a libckpt.Error, and also the builtin that a Python user expects."""

from __future__ import annotations

import builtins
import errno
import functools
from collections.abc import Callable
from typing import Any

from .escapes import escaped_lines
from .report import Report

_BUILTINS: dict[str, type[Exception]] = {
    "invalid": ValueError,
    "not_found": FileNotFoundError,
    "exists": FileExistsError,
    "damaged": ValueError,
    "too_new": ValueError,
    "mismatch": ValueError,
    "limit": ValueError,
    "no_space": OSError,
    "no_memory": MemoryError,
    "io": OSError,
    "not_durable": OSError,
    "wrong_format": ValueError,
}
_KINDS = (ImportError, LookupError, MemoryError, OSError, RuntimeError, TypeError, ValueError)
_IMPLIED_ERRNO = {"not_found": errno.ENOENT, "exists": errno.EEXIST, "no_space": errno.ENOSPC}


class Error(Exception):
    """The base of every error that libckpt raises.

    `status` names the kind of failure: "invalid", "not_found", "exists", "damaged", "too_new",
    "mismatch", "limit", "no_space", "no_memory", "io", "cancelled", "not_durable" or
    "wrong_format". An error is also the builtin that fits, such as FileNotFoundError, ValueError
    or an OSError with its `errno`. After a restore's mismatch, `report` says what happened to each
    name.
    """

    __module__ = "libckpt"
    status: str = "invalid"
    report: Report | None = None

    def __str__(self) -> str:
        return escaped_lines(super().__str__())


# The safetensors package raises its one error for bad files, unknown names and failed writes alike.
SafetensorError = Error


def failure(
    status: str, message: str, *, os_error: int = 0, builtin: type[Exception] | None = None
) -> Error:
    """An Error to raise. Unless given, its builtin follows from the status and the errno."""
    os_error = os_error or _IMPLIED_ERRNO.get(status, 0)
    builtin = builtin or _BUILTINS.get(status, RuntimeError)
    if builtin is OSError and status == "io":
        builtin = type(OSError(os_error, message))
    arguments = (os_error, message) if os_error and issubclass(builtin, OSError) else (message,)
    error = _instance(builtin, arguments)
    error.status = status
    return error


class Excusing:
    """Its block ends without an error if `excuse` returns true for that.

    On Python 3.12 and 3.13, a contextmanager() that swallows an error leaves a cycle, which keeps
    its callers' tensors until the next collection.
    """

    def __init__(self, excuse: Callable[[Exception], bool]) -> None:
        self._excuse = excuse

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, Exception) and self._excuse(error)


def invalid(message: str) -> Error:
    """A ValueError, for an argument of the right type that makes no sense."""
    return failure("invalid", message)


def unsupported(message: str) -> Error:
    """A TypeError, for a value or dtype that libckpt cannot take."""
    return failure("invalid", message, builtin=TypeError)


def error_class(name: str) -> type[Error]:
    """The class that a traceback calls libckpt.NAME. pickle finds it by that name too."""
    builtin: Any = getattr(builtins, name, None)
    if not any(kind in getattr(builtin, "__mro__", ()) for kind in _KINDS):
        raise AttributeError(f"module 'libckpt' has no attribute {name!r}")
    return _class_of(builtin)


def _instance(builtin: type, arguments: tuple[Any, ...]) -> Error:
    return _class_of(builtin)(*arguments)


@functools.cache
def _class_of(builtin: type[Exception]) -> type[Error]:
    def reduce(error: Error) -> tuple[Any, ...]:
        return _instance, (builtin, error.args), vars(error)

    return type(builtin.__name__, (Error, builtin), {"__module__": "libckpt", "__reduce__": reduce})
