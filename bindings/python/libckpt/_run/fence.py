"""What lets a save with copy=False read a device's tensors after the call has returned."""

from __future__ import annotations

import contextlib
from typing import Any

# Device memory for clones of what may change at any time. Beyond it, the call waits instead.
_MAX_CLONED_BYTES = 64 << 20


class Fence:
    """The side streams that one save has copies on, and the clones that they read."""

    def __init__(self) -> None:
        self.streams: set[Any] = set()
        self._clones: dict[Any, Any] = {}
        self._cloned_bytes = 0

    def clone(self, transfer: Any) -> bool:
        """Fixes the values of `transfer` in the order of the caller's stream, if that is cheap.

        A copy to the host would have the caller wait for all that the device has still to do.
        """
        if transfer in self._clones:
            return True
        size = transfer.tensor.nbytes
        # A program that saves from a stream of its own may go on training in another.
        if (
            self._cloned_bytes + size > _MAX_CLONED_BYTES
            or not transfer.device.has_default_stream()
        ):
            return False
        try:
            self._clones[transfer] = transfer.tensor.clone()
        except RuntimeError:  # The device is full.
            return False
        self._cloned_bytes += size
        return True

    def reading_clones(self) -> contextlib.AbstractContextManager[None]:
        """Start the save in the block."""
        if not self._clones:
            return contextlib.nullcontext()
        from .._arrays.streams import reading_instead  # It imports torch.

        return reading_instead(self._clones)

    def hold_back_caller(self) -> None:
        for stream in self.streams:
            stream.hold_back_caller()
