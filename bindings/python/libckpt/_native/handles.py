"""The lifetime of C objects.

A Pointer frees its object when the last reference to it goes. A call holds one, as its argument,
and so does whatever borrows from the object. Closing a Handle only drops the handle's own.
"""

import ctypes
import functools
from typing import Any, NoReturn, TypeVar

from .errors import invalid, unsupported

_H = TypeVar("_H", bound="Handle")


class Pointer(ctypes.c_void_p):
    """A C object, and the Python objects that must outlive it. This base class frees nothing."""

    def __init__(self, address: int | None = None, *dependencies: object) -> None:
        super().__init__(address)
        self.dependencies = list(dependencies)
        # The cycle collector runs finalizers in any order. Hidden from it, a pointer outlasts the
        # __del__ of whoever holds it, and is freed before its dependencies.
        ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(self))


def owning(free: Any) -> type[Pointer]:
    """A subclass of Pointer that calls `free`."""
    # This is `def __del__(self): free(self)` without bytecode, in which a Ctrl-C would be lost.
    finalizer = property(functools.partial(functools.partial, free))
    return type(free.__name__, (Pointer,), {"__del__": finalizer})


class Handle:
    """A C object that any thread may close at any time. Calls in progress finish first."""

    def __init__(self, pointer: Pointer) -> None:
        self._pointer: Pointer | None = pointer

    @property
    def pointer(self) -> Pointer:
        pointer = self._pointer
        if pointer is None:
            raise invalid(f"the {type(self).__name__.lower()} is closed")
        return pointer

    @property
    def closed(self) -> bool:
        return self._pointer is None

    def close(self) -> None:
        self._pointer = None

    def __enter__(self: _H) -> _H:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise unsupported(f"an open {type(self).__name__.lower()} cannot be pickled or copied")
