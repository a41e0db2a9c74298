"""Which arrays a save with copy=False borrows, and what guards them until they are read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .._arrays import is_dtensor, subscript
from .._native import View
from .._state.modules import is_a, is_module, loaded_class, unwrap
from .._state.parameters import version_of

_Memory = tuple[object, tuple[int, ...]]  # An array's address and shape.

ADVICE = (
    "call job.wait_captured() before changing the state, or leave out copy=False; only an item "
    "that is a torch.optim.Optimizer waits by itself, not an object that holds one"
)


class BorrowPlan:
    """Decides which arrays of `state` are borrowed: read after save() has returned, not copied."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        optimizers = [item for item in state.values() if is_a(item, "torch.optim", "Optimizer")]
        modules = [unwrap(item) for item in state.values() if is_module(item)]
        self.optimizers = list(filter(_runs_step_hooks, optimizers))
        self.storages: list[Any] = []
        self.unguarded: str | None = None  # An item that is borrowed, though no hook guards it.
        self._versions: list[tuple[Any, int, str]] = []  # With the name of each tensor's item.
        self._has_optimizer = bool(optimizers)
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

        def volatile(view: View) -> bool:
            memory = view.data, tuple(view.shape)
            if selective and memory not in self._borrowable:
                return True
            if not isinstance(view.data, int) or 0 in view.shape:  # C borrows what it addresses.
                return False
            # `tensor.data = ...` takes the memory from a tensor.
            if isinstance(view.owner, tensor_class):
                self.storages.append(view.owner.untyped_storage())
            # A DTensor counts its changes itself, and its local tensor does not.
            tensor = self._borrowable.get(memory, view.owner)
            if (version := version_of(tensor, tensor_class)) is not None:
                self._versions.append((tensor, version, name))
            if not self._has_optimizer and not _is_immutable(view.owner):
                self.unguarded = self.unguarded or name
            return False

        return volatile

    def find_change(self) -> str | None:
        """Why the save must fail, if the framework has counted a change to a borrowed tensor."""
        tensor_class = _tensor_class()
        for tensor, version, name in self._versions:
            if version_of(tensor, tensor_class) != version:
                return (
                    f"a {list(tensor.shape)} tensor of {subscript('state', name)} was changed in "
                    f"place before copy=False had read it; {ADVICE}"
                )
        return None


class StepHook:
    """Has the next step() of any of the `optimizers` call `wait` first."""

    def __init__(self, optimizers: Iterable[Any], wait: Callable[[], None]) -> None:
        self._wait = wait
        self._hooks = []
        for optimizer in optimizers:
            hook = optimizer.register_step_pre_hook(self._before_step)
            # Another hook may change the parameters as well.
            optimizer._optimizer_step_pre_hooks.move_to_end(hook.id, last=False)
            self._hooks.append(hook)

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _before_step(self, optimizer: Any, *_arguments: object) -> None:
        self._wait()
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
    for state in optimizer.state.values():
        for value in state.values() if isinstance(state, dict) else ():
            if isinstance(value, tensor_class):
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
