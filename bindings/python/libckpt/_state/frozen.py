"""Chooses the tensors that an incremental save stores apart from those that change.

C compares every byte, so a wrong choice costs space and never values. But one tensor that changes
has its whole shard written again, and an EMA copy or a target network takes no gradients either.
So a few bytes of each parameter are remembered, and one that has moved is left out.
"""

from __future__ import annotations

import collections
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .._arrays import is_dtensor
from .modules import is_a, is_module
from .parameters import Name, Names, memory_of, walk
from .trainable.layers import is_paddle_statistic

_SAMPLE_BYTES = 256


class Watcher:
    """What the frozen parameters of one run's states held when it last looked."""

    def __init__(self) -> None:
        self._samples: dict[Name, bytes] = {}
        self._left_out: set[Name] = set()
        self._wasted = 0  # The elements that were left out, and so written, though they were still.

    def look(self, names: Names) -> dict[Name, Any]:
        """The parameters that take no gradients, but for those that were seen to change."""
        frozen = {
            Name(holder, name): each
            for holder, parameters in names.modules.items()
            for name, each in parameters.items()
            if _is_frozen(name, each)
        }
        before, now = self._samples, dict(_samples(frozen))
        self._samples = now
        moved = {name for name, sample in now.items() if before.get(name, sample) != sample}
        self._leave_out(moved, {name: math.prod(frozen[name].shape) for name in now})
        return {name: each for name, each in frozen.items() if name not in self._left_out}

    def _leave_out(self, moved: set[Name], sizes: Mapping[Name, int]) -> None:
        """Taking one back has the others written again, so that waits until it would have paid."""
        still = (self._left_out & sizes.keys()) - moved
        self._wasted += sum(sizes[name] for name in still)
        if self._wasted >= sum(sizes[name] for name in sizes.keys() - moved - still):
            still, self._wasted = set(), 0
        self._left_out = moved | still


def frozen_in(name: str, item: Any, tree: Any, frozen: Mapping[Name, Any]) -> set[int]:
    """The ids of the arrays in the `tree` of an item that stand for the `frozen` parameters."""
    if is_module(item):
        keys = frozen_keys(name, tree, frozen)
        return {id(leaf) for key in keys for _, leaf in walk(tree[key])}
    # Another object names its entries as it likes, but a state_dict() shares the module's memory.
    memories = set(map(_memory, frozen.values()))
    leaves = (leaf for _, leaf in walk(tree) if _is_tensor(leaf))
    return {id(leaf) for leaf in leaves if _memory(leaf) in memories}


def frozen_keys(holder: str, entries: Mapping[str, Any], frozen: Mapping[Name, Any]) -> set[str]:
    """Those of a module's `entries`. bitsandbytes keeps a weight's scales as "weight.absmax"."""
    names = {each.name for each in frozen if each.holder == holder}
    return {key for key in entries if key in names or key.rpartition(".")[0] in names}


def _is_tensor(value: Any) -> bool:
    return is_a(value, "torch", "Tensor") or is_a(value, "paddle", "Tensor")


def _is_frozen(name: str, parameter: Any) -> bool:
    if is_a(parameter, "paddle", "Tensor"):
        return bool(parameter.stop_gradient) and not is_paddle_statistic(name)
    return not parameter.requires_grad


def _local(tensor: Any) -> Any:
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def _memory(tensor: Any) -> object:
    return memory_of(_local(tensor))


def _samples(parameters: Mapping[Name, Any]) -> Iterator[tuple[Name, bytes]]:
    """Those of one torch device reach the host together, so that it is waited for only once."""
    by_device: dict[Any, dict[Name, Any]] = collections.defaultdict(dict)
    for name, each in parameters.items():
        if is_a(each, "paddle", "Tensor"):
            yield name, _spread(each.detach().flatten()).numpy().tobytes()
        elif (memory := _bytes_of(_local(each))) is not None:
            by_device[memory.device][name] = _spread(memory)
    for samples in by_device.values():
        joined, end = sys.modules["torch"].cat(list(samples.values())).cpu().numpy(), 0
        for name, sample in samples.items():
            begin, end = end, end + sample.numel()
            yield name, joined[begin:end].tobytes()


def _spread(flat: Any) -> Any:
    """An odd step reaches the low bytes of the elements too."""
    return flat[:: flat.shape[0] // _SAMPLE_BYTES | 1]


def _bytes_of(parameter: Any) -> Any:
    """A flat view, or None where there is none to be had without computing or copying."""
    torch = sys.modules["torch"]
    if parameter.device.type in ("lazy", "meta", "xla"):
        return None
    try:
        tensor = parameter.detach()
        if not tensor.is_contiguous():
            tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
        return tensor.view(-1).view(torch.uint8) if type(tensor) is torch.Tensor else None
    except (RuntimeError, ValueError):  # It is sparse, has gaps, or is not initialised yet.
        return None
