"""Where the state of a torch optimizer on an accelerator lies while it is being resumed.

With state there already, or a loader of its own, it is read whole into host memory instead. Under
FSDP2's CPUOffloadPolicy it stays on the host.
"""

from __future__ import annotations

import collections
import contextlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._arrays import Adapter, adapter_named, wrap
from ..._native import Columns, Dict, View
from ..._native.errors import Error
from ..modules import is_a, loaded_class
from ..parameters import memory_of, walk
from ..parts import assumed_parts
from .matching import is_numbered

_PARAMETER_STATE = re.compile(r"state\.(?P<number>\d+)\.(?!step$)")


class Placement:
    """Has a resume read each parameter's state into new tensors on that parameter's device.

    The optimizer gets them only once the whole checkpoint has been read, as it would from the host.
    """

    def __init__(self, devices: Mapping[int, Any]) -> None:
        self._devices = devices  # By the live number of a parameter.
        self._numbers: dict[int, int] = {}
        self._tensors: dict[str, Any] = {}

    @classmethod
    def of(cls, item: Any) -> Placement | None:
        """None if there is nothing to place, or if the device would hold two states at once."""
        optimizer = _with_torchs_loader(item)
        if optimizer is None or list(_device_state(optimizer)):
            return None
        parameters = (each for group in optimizer.param_groups for each in group["params"])
        devices = {n: each.device for n, each in enumerate(parameters) if _is_on_device(each)}
        return cls(devices) if devices else None

    def renumber(self, numbers: Mapping[str, Mapping[Any, int]]) -> None:
        """As for Shards. After a wrong guess, torch moves the tensor to the right device."""
        self._numbers = {int(old): new for old, new in numbers.get("state.", {}).items()}

    def place(self, name: str, dtype: int, shape: Sequence[int]) -> View | None:
        """The target for a stored tensor, or None to leave it on the host."""
        self._tensors.pop(name, None)  # That of a checkpoint which turned out to be damaged.
        match = _PARAMETER_STATE.match(name)
        if not match or not shape or 0 in shape:
            return None
        number = int(match["number"])
        if (device := self._devices.get(self._numbers.get(number, number))) is None:
            return None
        adapter = adapter_named("torch")
        try:
            tensor, _ = adapter.allocate(dtype, shape, device)
        except (Error, TypeError):  # torch or the device lacks the dtype.
            return None
        self._tensors[name] = tensor
        return adapter.view(tensor, True)

    def arrays(self, held: Dict, listing: Columns, adapter: Adapter) -> list[Any]:
        """The loaded arrays of `listing`, whether they were placed or are in `held`."""
        found = {}
        if rows := [row for row in zip(*listing, strict=True) if row[0] not in self._tensors]:
            on_host = Columns(*zip(*rows, strict=True))
            found = dict(zip(on_host.names, wrap(held, on_host, adapter), strict=True))
        return [
            found[name] if name in found else _as_saved(self._tensors[name], adapter, dtype, shape)
            for name, dtype, shape, *_ in zip(*listing, strict=True)
        ]


def _as_saved(tensor: Any, adapter: Adapter, dtype: int, shape: Sequence[int]) -> Any:
    """Only the tree tells that a stored tensor was something else, such as a list of numbers."""
    if adapter.ORIGIN == "torch":
        return tensor
    memory = tensor.cpu().view(-1).view(sys.modules["torch"].uint8).numpy()
    return adapter.finish(adapter.wrap(memory, dtype, shape), dtype, None)


@contextlib.contextmanager
def replacing_state(item: Any, saved: Any) -> Iterator[None]:
    """Load `saved` in the block. Its tensors have by then displaced the optimizer's, one by one.

    The former values wait in the host memory that the saved ones have left, in case it fails.
    """
    displaced, twins = [], list(_twins(item, saved))
    leaves = (each for _, each in walk(saved) if type(each) is loaded_class("torch", "Tensor"))
    # Tensors that were stored once share their memory.
    sharers = collections.Counter(map(memory_of, leaves if twins else ()))
    try:
        for own, theirs, key in twins:
            host, device, former = theirs[key], own[key].device, own[key].detach().cpu()
            theirs[key] = host.to(device)
            if sharers[memory_of(host)] == 1:
                former = host.copy_(former)
            displaced.append((own, key, former, device))
            own[key] = theirs[key]
        yield
    except BaseException:
        for own, key, former, device in displaced:
            own[key] = former.to(device)
        raise


def _twins(item: Any, saved: Any) -> Iterator[tuple[dict[Any, Any], dict[Any, Any], Any]]:
    """A parameter's live and saved state, and each key at which they have tensors alike."""
    optimizer = _with_torchs_loader(item)
    if optimizer is None or not is_numbered(saved):
        return
    for ours, theirs in zip(optimizer.param_groups, saved["param_groups"], strict=False):
        for parameter, number in zip(ours["params"], theirs["params"], strict=False):
            own, state = optimizer.state.get(parameter), saved["state"].get(number)
            if isinstance(own, dict) and isinstance(state, dict):
                yield from (
                    (own, state, key) for key in state if _is_twin(state[key], own.get(key))
                )


def _with_torchs_loader(item: Any) -> Any:
    """The optimizer of `item`, if it is known to put all its state beside the parameters."""
    for part in assumed_parts(item):
        stock = loaded_class("torch.optim", "Optimizer").load_state_dict
        hooks = vars(part.live).get("_optimizer_load_state_dict_pre_hooks")
        if type(part.live).load_state_dict is stock and not hooks:
            return part.live
    return None


def _device_state(optimizer: Any) -> Iterator[Any]:
    for state in optimizer.state.values():
        for value in state.values() if isinstance(state, dict) else ():
            if _is_on_device(value) and value.ndim:
                yield value


def _is_on_device(value: Any) -> bool:
    return is_a(value, "torch", "Tensor") and value.device.type not in ("cpu", "meta")


def _is_twin(host: Any, live: Any) -> bool:
    if not (type(host) is type(live) is loaded_class("torch", "Tensor") and _is_on_device(live)):
        return False
    is_alike = (host.shape, host.dtype, host.layout) == (live.shape, live.dtype, live.layout)
    return is_alike and host.device.type == "cpu"
