"""What libckpt needs from a framework."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .._native import Bytes, View


@dataclass(frozen=True)
class TensorBlock:
    """A torch tensor that stands for the block at `start` of a larger one."""

    tensor: Any
    whole_shape: Sequence[int]
    start: Sequence[int]


class Adapter(Protocol):
    """A module of this package. It raises unsupported() with a reason; the caller adds the name.

    A blank is a writable array that a load fills, and that finish() turns into the result.
    """

    ORIGIN: str

    def view(self, array: Any, target: bool) -> View:
        """`array` as the source of a save or the target of a load, without a copy."""

    def mark_filled(self, arrays: Sequence[Any]) -> None:
        """Tells the framework that C has written to `arrays`."""

    def allocate(self, dtype: int, shape: Sequence[int], device: Any) -> tuple[Any, int | None]:
        """A fresh blank, and its address if it is in host memory."""

    def wrap(self, memory: Bytes, dtype: int, shape: Sequence[int]) -> Any:
        """A blank over `memory`, which it keeps alive."""

    def finish(self, blank: Any, dtype: int, device: Any) -> Any:
        """The framework's array on `device` (None: the default) for a filled blank."""
