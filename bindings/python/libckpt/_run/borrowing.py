"""Which arrays a save with copy=False borrows, and what guards them until they are read."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .._arrays import is_dtensor, subscript
from .._native import Job, QueuedTransfer, View
from .._state.items import is_value
from .._state.modules import is_a, is_module, loaded_class, unwrap
from .._state.parameters import version_of
from .._state.parts import members
from .fence import Fence

_Memory = tuple[object, tuple[int, ...]]  # An array's address and shape.

ADVICE = (
    "call job.wait_captured() before changing the state, or leave out copy=False; only an item "
    "that is a torch.optim.Optimizer waits by itself, not an object that holds one"
)


class BorrowPlan:
    """Decides which arrays of `state` are borrowed: read after save() has returned, not copied."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        optimizers = [item for item in state.values() if is_a(item, "torch.optim", "Optimizer")]
        held = (each for item in state.values() if is_value(item) for _, each in members(item))
        modules = [unwrap(each) for each in (*state.values(), *held) if is_module(each)]
        self.optimizers = list(filter(_runs_step_hooks, optimizers))
        self.storages: list[Any] = []
        self.fence = Fence()
        self.unguarded: str | None = None  # An item that is borrowed, though no hook guards it.
        self._versions: list[tuple[Any, int, str]] = []  # With the name of each tensor's item.
        self._has_optimizer = bool(optimizers)
        self._borrows_host = self._was_checked = False
        self._change_at_fence: list[str | None] = []  # Empty until a step has been fenced.
        self._steps_are_seen: dict[Any, bool] = {}  # By side stream.
        if self._has_optimizer:
            borrowable = [tensor for each in self.optimizers for tensor in _changed_by_step(each)]
        else:
            borrowable = [each for module in modules for each in _trainable(module.parameters())]
        self._borrowable = _by_memory(borrowable)
        for memory in _by_memory(_changed_by_forward(modules)):
            self._borrowable.pop(memory, None)

    def volatile_in(self, name: str, item: object) -> Callable[[View], bool]:
        """The test for the arrays of `item` that must be copied at once."""
        selective, tensor_class = self._has_optimizer or is_module(item), _tensor_class()

        def watch(tensor: Any) -> None:
            if (version := version_of(tensor, tensor_class)) is not None:
                self._versions.append((tensor, version, name))

        def volatile(view: View) -> bool:
            if isinstance(view.data, QueuedTransfer):
                return not self._is_read_later(view.data, watch)
            memory = view.data, tuple(view.shape)
            if selective and memory not in self._borrowable:
                return True
            if not isinstance(view.data, int) or 0 in view.shape:  # C borrows what it addresses.
                return False
            self._borrows_host = True
            # `tensor.data = ...` takes the memory from a tensor.
            if isinstance(view.owner, tensor_class):
                self.storages.append(view.owner.untyped_storage())
            # A DTensor counts its changes itself, and its local tensor does not.
            watch(self._borrowable.get(memory, view.owner))
            if not self._has_optimizer and not _is_immutable(view.owner):
                self.unguarded = self.unguarded or name
            return False

        return volatile

    def _is_read_later(self, transfer: Any, watch: Callable[[Any], None]) -> bool:
        """A device's tensor is borrowed only if a step hook guards it."""
        if 0 in transfer.shape:
            return True
        tensor = self._borrowable.get((transfer.tensor.data_ptr(), transfer.shape))
        if tensor is None or not self._sees_steps(transfer.device):
            return self.fence.clone(transfer)
        watch(tensor)
        self.fence.streams.add(transfer.device)
        return True

    def _sees_steps(self, stream: Any) -> bool:
        """A step that is replayed from a graph runs no hook."""
        if stream not in self._steps_are_seen:
            groups = (group for each in self.optimizers for group in each.param_groups)
            hidden = any(group.get("capturable") for group in groups) or stream.may_replay_graphs()
            self._steps_are_seen[stream] = self._has_optimizer and not hidden
        return self._steps_are_seen[stream]

    def fence_step(self, optimizer: Any) -> bool:
        """Has the device, and not the host, hold back a step. False if that is not enough.

        Only torch's own optimizers are known to keep to the current stream.
        """
        is_torchs = type(optimizer).step.__module__.startswith("torch.optim.")
        if self._borrows_host or self._was_checked or not (is_torchs and self.fence.streams):
            return False
        if any(stream.may_replay_graphs() for stream in self.fence.streams):
            return False  # This step may be captured, and a graph cannot wait for what is outside.
        self.fence.hold_back_caller()
        if not self._change_at_fence:
            self._change_at_fence.append(self._first_change())
        return True

    def find_change(self) -> str | None:
        """Why the save must fail, if the framework has counted a change to a borrowed tensor."""
        change = self._first_change()
        self._was_checked = True
        # Looked at last: a step that came meanwhile has set it before it changed anything.
        return self._change_at_fence[0] if self._change_at_fence else change

    def _first_change(self) -> str | None:
        tensor_class = _tensor_class()
        for tensor, version, name in self._versions:
            if version_of(tensor, tensor_class) != version:
                return (
                    f"a {list(tensor.shape)} tensor of {subscript('state', name)} was changed in "
                    f"place before copy=False had read it; {ADVICE}"
                )
        return None


class StepHook:
    """Holds back each step() of the plan's optimizers until `job` has read what it borrows."""

    def __init__(self, plan: BorrowPlan, job: Job) -> None:
        self._plan = weakref.ref(plan)  # The save's state holds it, until that has been captured.
        self._job = job
        self._hooks = []
        for optimizer in plan.optimizers:
            hook = optimizer.register_step_pre_hook(self._before_step)
            # Another hook may change the parameters as well.
            optimizer._optimizer_step_pre_hooks.move_to_end(hook.id, last=False)
            self._hooks.append(hook)
        if module := sys.modules.get("torch.optim.optimizer"):
            self._hooks.append(module.register_optimizer_step_pre_hook(self._before_any_step))

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _before_any_step(self, optimizer: Any, *_arguments: object) -> None:
        """torch does not count the changes of a fused step, so the check would miss them."""
        plan = self._plan()
        is_other = plan and not any(optimizer is each for each in plan.optimizers)
        if is_other and any(group.get("fused") for group in optimizer.param_groups):
            self._job.wait_captured()

    def _before_step(self, optimizer: Any, *_arguments: object) -> None:
        plan = self._plan()
        if plan and not self._job.is_done() and plan.fence_step(optimizer):
            return
        self._job.wait_captured()
        # torch is looping over the hooks, and fails if one goes while others are still to come.
        if len(optimizer._optimizer_step_pre_hooks) == 1:
            self.remove()


def _tensor_class() -> Any:
    return loaded_class("torch", "Tensor")


def _is_immutable(array: Any) -> bool:
    """A JAX array on the host is seen through a NumPy array that is read-only."""
    return is_a(array, "jax", "Array") or (
        is_a(array, "numpy", "ndarray") and not array.flags.writeable
    )


def _runs_step_hooks(optimizer: Any) -> bool:
    """A wrapper may derive from Optimizer and skip its constructor, which sets the hooks up."""
    return "_optimizer_step_pre_hooks" in vars(optimizer) and hasattr(
        type(optimizer).step, "hooked"
    )


def _trainable(parameters: Iterable[Any]) -> Iterator[Any]:
    """The others may be averages, or Paddle's batch-norm statistics, which change at any time."""
    tensor_class = _tensor_class()
    for each in parameters:
        if each.requires_grad if isinstance(each, tensor_class) else not each.stop_gradient:
            yield each


def _changed_by_step(optimizer: Any) -> Iterator[Any]:
    for group in optimizer.param_groups:
        yield from _trainable(group["params"])
    tensor_class = _tensor_class()
    for parameter, state in optimizer.state.items():
        on_host = getattr(parameter, "is_cpu", True)
        for value in state.values() if isinstance(state, dict) else ():
            # To borrow the count of a device's steps would make the host wait at the next.
            if isinstance(value, tensor_class) and (on_host or value.ndim or not value.is_cpu):
                yield value


def _changed_by_forward(modules: Iterable[Any]) -> Iterator[Any]:
    """An Embedding or EmbeddingBag with max_norm rescales the rows that it looks up."""
    for module in modules:
        for layer in module.modules() if is_a(module, "torch.nn", "Module") else ():
            if vars(layer).get("max_norm") is not None:
                yield from layer.parameters()


def _by_memory(tensors: Iterable[Any]) -> dict[_Memory, Any]:
    memories: dict[_Memory, Any] = {}
    for tensor in tensors:
        held = tensor._local_tensor if is_dtensor(tensor) else tensor
        try:
            memories[held.data_ptr(), tuple(held.shape)] = tensor
        except (RuntimeError, ValueError):  # Sparse or lazy: it has no memory to borrow.
            continue
    return memories
