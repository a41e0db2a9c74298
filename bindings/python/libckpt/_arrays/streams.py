"""Copies between a torch accelerator and pinned memory, on a stream beside the caller's."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .._native import Bytes, Device, QueuedTransfer
from . import pinned
from .staged import Index, Staged, slices
from .torch_copies import copy_in, copy_out, is_plain


class _ThreadState(threading.local):
    stand_ins: Mapping[object, torch.Tensor] = {}


_this_thread = _ThreadState()


class SideStream(Device):
    """The stream that all copies of one device are enqueued on."""

    def __init__(self, stream: Any) -> None:
        super().__init__(str(stream.device))
        self._stream, self._type, self._index = stream, stream.device.type, stream.device.index

    def follow_caller(self) -> None:
        self._stream.wait_stream(torch.accelerator.current_stream(self._index))

    def wait(self) -> None:
        # A new thread is on device 0, where it must not make a context.
        with torch.accelerator.device_index(self._index):
            self._stream.synchronize()

    def allocate(self, size: int) -> int:
        with torch.accelerator.device_index(self._index):
            return pinned.pool.allocate(size)

    def release(self, address: int) -> None:
        self._release(address)

    _release = staticmethod(pinned.pool.release)  # At exit, it outlasts the names of this module.

    def hold_back_caller(self) -> None:
        """Has the caller's later work wait for the copies, by an event. The host goes on."""
        torch.accelerator.current_stream(self._index).wait_stream(self._stream)

    def has_default_stream(self) -> bool:
        """Whether the caller is on the stream that programs are careful to wait for."""
        return bool(torch.accelerator.current_stream(self._index).stream_id == 0)

    def may_replay_graphs(self) -> bool:
        """Whether a graph has been captured, whose replay runs no hook and counts no change."""
        graph = getattr(torch.get_device_module(self._type), "graph", None)
        return getattr(graph, "default_capture_stream", None) is not None

    def run(self, copy: Callable[[Any, Any], None], part: Any, host: Any) -> None:
        """Calls `copy` with this stream as the current one, which thus owns any temporaries."""
        accelerator = torch.accelerator
        if accelerator.current_device_index() != self._index:  # Setting a stream sets the device.
            with accelerator.device_index(self._index):
                self.run(copy, part, host)
            return
        callers = accelerator.current_stream(self._index)
        accelerator.set_stream(self._stream)
        try:
            copy(part, host)
        finally:
            accelerator.set_stream(callers)


@functools.cache
def side_stream(device: torch.device) -> SideStream | None:
    """None if `device` has no second stream or no pinned memory, or torch is too old to say."""
    accelerator: Any = getattr(torch, "accelerator", None)
    if not hasattr(accelerator, "device_index") or device.type == "mps":
        return None
    if device.type != getattr(accelerator.current_accelerator(), "type", None):
        return None
    try:
        with accelerator.device_index(device.index):
            stream = torch.Stream(device)
            if stream.stream_id == 0:
                return None
            stream.wait_stream(accelerator.current_stream(device.index))
            torch.empty(1, device="cpu", pin_memory=True)
    except RuntimeError:
        return None
    return SideStream(stream)


@contextlib.contextmanager
def reading_instead(stand_ins: Mapping[Any, torch.Tensor]) -> Iterator[None]:
    """What the block's saves enqueue for each of these transfers is read from its stand-in."""
    outer, _this_thread.stand_ins = _this_thread.stand_ins, stand_ins
    try:
        yield
    finally:
        _this_thread.stand_ins = outer


class Streamed(Staged, QueuedTransfer):
    """A tensor of a device that has a side stream. Holding it keeps the memory from being reused.

    As a Staged, it makes blocking copies on the caller's stream, to and from any memory.
    """

    device: SideStream

    def __init__(self, tensor: torch.Tensor, device: SideStream) -> None:
        self.tensor, self.device = tensor, device
        self.shape, self.itemsize = tensor.shape, tensor.itemsize

    def get(self, index: Index, buffer: Bytes) -> None:
        copy_out(self.tensor, index, buffer)

    def put(self, index: Index, buffer: Bytes) -> None:
        copy_in(self.tensor, index, buffer)

    def enqueue_source(self, offset: int, address: int, length: int) -> bool:
        tensor = _this_thread.stand_ins.get(self, self.tensor)
        return self._enqueue(_enqueue_out, tensor, offset, address, length)

    def enqueue_sink(self, offset: int, address: int, length: int) -> bool:
        if self.written is not None:  # It may overlap another, so each piece is recorded.
            return False
        return self._enqueue(_enqueue_in, self.tensor, offset, address, length)

    def _enqueue(self, copy: Any, tensor: Any, offset: int, address: int, length: int) -> bool:
        place = pinned.pool.find(address, tensor.dtype)
        if place is None:
            return False
        host, at = place
        start, count = offset // self.itemsize, length // self.itemsize
        if not tensor.is_contiguous() or not is_plain(tensor):  # Each part needs a temporary.
            for index, size in slices(self.shape, self.itemsize, start, start + count):
                part = tensor[index]
                self.device.run(copy, part, host[at : at + size].view(part.shape))
                at += size
        elif count == math.prod(self.shape):
            self.device.run(copy, tensor, host.as_strided(self.shape, tensor.stride(), at))
        else:
            self.device.run(copy, tensor.view(-1)[start : start + count], host[at : at + count])
        return True


# torch would apply a conjugation or a negation on the host, before the bytes are there.
def _enqueue_out(part: torch.Tensor, host: torch.Tensor) -> None:
    host.copy_(part if is_plain(part) else part.resolve_conj().resolve_neg(), True)


def _enqueue_in(part: torch.Tensor, host: torch.Tensor) -> None:
    with torch.inference_mode(part.is_inference()):
        part.copy_(host if is_plain(part) else host.to(part.device, non_blocking=True), True)
