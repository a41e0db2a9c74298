"""A say for Python in where a resume allocates an item's tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from . import constants, structs
from .calls import callback, check, followed_devices
from .library import lib
from .runs import State
from .tensors import View, tensor_struct
from .text import decode, encode

# From a name, dtype and shape, the row-major target to fill, or None to let C allocate.
Placer = Callable[[str, int, Sequence[int]], View | None]


@callback(structs.PlaceFn)
def _place(placer: tuple[Placer, dict[str, View]], pointer: Any, _error: Any) -> None:
    (place, held), tensor = placer, pointer.contents
    name = decode(tensor.name)
    held.pop(name, None)  # That of a checkpoint which turned out to be damaged.
    if view := place(name, tensor.dtype, tensor.shape[: tensor.rank]):
        held[name], target = view, tensor_struct(name, view)
        tensor.flags &= ~constants.TENSOR_OWNED
        for field in ("data", "source", "sink", "context", "device"):
            setattr(tensor, field, getattr(target, field))
        followed_devices().clear()  # Making the target may have given its device work.


def place_tensors(state: State, item: str, place: Placer) -> None:
    """The state keeps the targets alive."""
    placer: tuple[Placer, dict[str, View]] = place, {}
    state.pointer.dependencies.append(placer)
    check(lib.ckpt_state_place_tensors, state.pointer, encode(item), _place, placer)
