"""A queue of transfers in Python, as the ckpt_device that C waits for and takes memory from."""

import ctypes
from abc import ABC, abstractmethod
from typing import Any

from . import constants, structs
from .calls import never_freed, set_message


class Device(ABC):
    """It is never freed, since a run gives its snapshot back whenever it happens to be dropped.

    All but follow_caller() run on any thread.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        never_freed(self)

    def describe(self, source: Any, sink: Any) -> Any:
        """A pointer to a new ckpt_device, which moves bytes through these callbacks."""
        struct = structs.Device(source=source, sink=sink, context=id(self))
        struct.wait, struct.allocate, struct.release = _WAIT, _ALLOCATE, _RELEASE
        return never_freed(ctypes.pointer(struct))

    @abstractmethod
    def follow_caller(self) -> None:
        """Orders the transfers to come after the work that this thread has given the device."""

    @abstractmethod
    def wait(self) -> None:
        """Returns once the transfers that have been enqueued have ended."""

    @abstractmethod
    def allocate(self, size: int) -> int:
        """The address of that much host memory."""

    @abstractmethod
    def release(self, address: int) -> None: ...


# Unlike other callbacks, these do their work in a call that is being cancelled, and have no call to
# raise from if they are on one of C's threads.
def _wait(device: Device, error: Any) -> int:
    try:
        device.wait()
    except BaseException as cause:
        set_message(error, f"a copy between {device.name} and the host failed: {cause!r}")
        return constants.IO
    return constants.OK


def _allocate(device: Device, size: int, memory: Any, error: Any) -> int:
    try:
        memory[0] = device.allocate(size)
    except BaseException as cause:
        set_message(error, f"no {size} bytes of host memory for {device.name}: {cause!r}")
        return constants.NO_MEMORY
    return constants.OK


def _release(device: Device, address: int, _size: int) -> None:
    device.release(address)


_WAIT = never_freed(structs.WaitFn(_wait))
_ALLOCATE = never_freed(structs.AllocateFn(_allocate))
_RELEASE = never_freed(structs.ReleaseFn(_release))
