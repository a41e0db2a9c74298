"""Gives memory to the tensors of a module on torch's meta device, once for all that are tied."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._arrays import is_dtensor
from .._native.errors import unsupported

_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"


def is_meta(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.Tensor) and value.is_meta)


def own_tensors(module: Any) -> Iterator[tuple[str, Any, dict[str, Any], str]]:
    """The full name and layer of each parameter and buffer, with the dict and key that hold it."""
    for path, layer in module.named_modules():
        for holder in (layer._parameters, layer._buffers):
            for key in [key for key, each in holder.items() if each is not None]:
                yield f"{path}.{key}".lstrip("."), layer, holder, key


def beside(context: Any, inner: Mapping[str, Any]) -> Any:
    """The context of a tensor that wraps the `inner` ones, with their device for its own."""
    if isinstance(context, sys.modules["torch"].device):
        return next(iter(inner.values())).device
    if type(context) is dict:
        return {key: beside(each, inner) for key, each in context.items()}
    if type(context) in (list, tuple):
        return type(context)(beside(each, inner) for each in context)
    if (
        dataclasses.is_dataclass(context)
        and hasattr(context, "device")
        and not isinstance(context, type)
    ):
        return dataclasses.replace(context, device=beside(context.device, inner))
    return context


class Blanks:
    """A load fills the blanks. The module gets only those that were filled, so never garbage."""

    def __init__(self, module: Any, device: Any) -> None:
        if any(_is_offloaded(each) for each in module.modules()):
            raise unsupported(
                "Accelerate keeps this model's weights elsewhere, and would put them back over the "
                "loaded ones; load before dispatching it"
            )
        self._torch, self._module, self._device = sys.modules["torch"], module, device
        # By identity, each meta storage, which must be held to keep that, and its real one.
        self._storages: dict[int, tuple[Any, Any]] = {}
        self._layouts: dict[int, object] = {}  # Of the meta tensor that each blank stands for.

    def stand_in(self, tensor: Any) -> Any:
        blank = self._over_memory(tensor, self._device)
        self._layouts[id(blank)] = _layout(tensor)
        return blank

    def install(self, filled: Iterable[Any]) -> None:
        """A parameter stays the same object, for the sake of its ties and of its optimizer."""
        layouts = {self._layouts.get(id(each)) for each in filled}
        buffers: dict[int, tuple[Any, Any]] = {}
        recurrent = [each for each in self._module.modules() if "_flat_weight_refs" in vars(each)]
        for layer in recurrent:  # torch swaps no tensor that has a weak reference.
            layer._flat_weight_refs = []
        for name, layer, holder, key in own_tensors(self._module):
            old = holder[key]
            if not is_meta(old) or _is_lazy(old) or _layout(old) not in layouts:
                continue
            new = self._over_memory(old, self._device)
            if holder is layer._buffers and not isinstance(old, self._torch.nn.Parameter):
                holder[key] = buffers.setdefault(id(old), (old, new))[1]
            else:
                self._swap(name, old, new)
        for layer in recurrent:
            layer._init_flat_weights()

    def _swap(self, name: str, old: Any, new: Any) -> None:
        if not _inner_names(old):
            new = self._torch.Tensor._make_subclass(type(old), new)
        new.__dict__ = vars(old) | vars(new)
        hooks = {key: getattr(old, key, None) for key in _HOOKS}
        try:
            self._torch.utils.swap_tensors(old, new.requires_grad_(old.requires_grad))
        except RuntimeError as error:
            raise unsupported(
                f'"{name}" cannot leave the meta device ({error}); call to_empty() first'
            ) from error
        for key in filter(hooks.get, hooks):  # Setting them tells autograd of them again.
            setattr(old, key, hooks[key])

    def _over_memory(self, tensor: Any, device: Any) -> Any:
        if names := _inner_names(tensor):
            if device is None and is_dtensor(tensor):
                device = tensor.device_mesh.device_type
            inner = {name: self._over_memory(getattr(tensor, name), device) for name in names}
            context = beside(tensor.__tensor_flatten__()[1], inner)
            with self._torch.no_grad():
                made = type(tensor).__tensor_unflatten__(
                    inner, context, tensor.shape, tensor.stride()
                )
            return made.detach() if made.requires_grad else made
        if not is_meta(tensor):
            return tensor
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            real = self._torch.UntypedStorage(storage.nbytes(), device=device or "cpu")
            self._storages[storage._cdata] = storage, real
        real = self._storages[storage._cdata][1]
        blank = self._torch.empty(0, dtype=tensor.dtype, device=real.device)
        return blank.set_(real, tensor.storage_offset(), tensor.shape, tensor.stride())


def _is_offloaded(layer: Any) -> bool:
    hook = getattr(layer, "_hf_hook", None)
    return any(getattr(each, "offload", False) for each in getattr(hook, "hooks", [hook]))


def _is_lazy(tensor: Any) -> bool:
    return bool(sys.modules["torch"].nn.parameter.is_lazy(tensor))


def _inner_names(tensor: Any) -> list[str]:
    return list(tensor.__tensor_flatten__()[0]) if hasattr(tensor, "__tensor_flatten__") else []


def _layout(tensor: Any) -> object:
    if names := _inner_names(tensor):
        return tuple(_layout(getattr(tensor, name)) for name in names)
    if not isinstance(tensor, sys.modules["torch"].Tensor):
        return None
    place = tensor.untyped_storage()._cdata, tensor.storage_offset()
    return place, tensor.dtype, tuple(tensor.shape), tensor.stride()
