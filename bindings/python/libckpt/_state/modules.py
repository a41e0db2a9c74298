"""Recognises torch and Paddle modules, their wrappers, and the names without those."""

from __future__ import annotations

import functools
import sys
from collections.abc import Container, Iterator
from typing import Any

from .._arrays import is_dtensor

# Where each wrapper is defined, its class, and the child that it wraps.
_WRAPPERS = (
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    ("torch.nn", "DataParallel", "module"),
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("paddle", "DataParallel", "_layers"),
)
# Children whose parents already leave them out of state_dict()'s keys.
OMITTED_CHILDREN = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module")


class Trainable:
    """What trainable() returns: a wrapper that says to store only a part of its `module`."""

    def __init__(self, module: Any) -> None:
        self.module = unwrap(module)

    def __repr__(self) -> str:
        return f"<libckpt.trainable of a {type(self.module).__name__}>"


def is_module(value: object) -> bool:
    """Whether `value` is a torch module or a Paddle layer, or trainable() of one."""
    if is_a(value, "torch.nn", "Module"):
        # On torch, a Keras model is a module too, whose state_dict() lacks its optimizer.
        return not is_a(value, "keras", "Model")
    return is_paddle(value) or isinstance(value, Trainable)


def is_packed(value: Any) -> bool:
    """Whether it is a tensor that keeps its values in others, as a quantised one does."""
    return (
        hasattr(type(value), "__tensor_flatten__") and not is_dtensor(value) and not value.is_nested
    )


def unwrap(module: Any) -> Any:
    """`module` without trainable(), and the torch.compile and data-parallel wrappers around it."""
    while child := _wrapped_child(module):
        module = getattr(module, child)
    return module


def plain_parameters(module: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each parameter with its path, which leaves out wrappers. A tied one comes for each path."""
    pending: list[tuple[tuple[str, ...], Any]] = [((), module)]
    while pending:
        path, layer = pending.pop()
        layer = unwrap(layer)
        for key, each in layer._parameters.items():
            if each is not None:
                yield (*path, key), each
        for name, child in reversed(_children(layer).items()):
            if child is not None:
                pending.append((path if name in OMITTED_CHILDREN else (*path, name), child))


def loaded_class(package: str, name: str) -> Any:
    """The class if its package is imported, else (). For isinstance() on many values."""
    return getattr(sys.modules.get(package), name, ())


def is_a(value: object, package: str, name: str) -> bool:
    """isinstance() that imports nothing: a class that is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def is_paddle(value: object) -> bool:
    return is_a(value, "paddle.nn", "Layer")


def _wrapped_child(module: Any) -> str | None:
    return _child_of_class(module.__class__)


@functools.lru_cache(maxsize=256)  # Each save asks several times about every layer.
def _child_of_class(kind: type) -> str | None:
    for package, name, child in _WRAPPERS:
        if issubclass(kind, loaded_class(package, name)):
            return child
    return "module" if issubclass(kind, Trainable) else None


def _children(module: Any) -> Any:
    """named_children() would list a child that is used twice only once."""
    return module._sub_layers if is_paddle(module) else module._modules


def wrapped_paths(module: Any, path: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    """The path of every wrapper's child under `module`, as state_dict() spells it."""
    wrapped = _wrapped_child(module)
    paths = {(*path, wrapped)} if wrapped else set()
    for name, child in _children(module).items():
        if child is not None:
            paths |= wrapped_paths(child, path if name in OMITTED_CHILDREN else (*path, name))
    return paths


def plain_name(key: str, wrapper_paths: set[tuple[str, ...]]) -> str:
    if not wrapper_paths:
        return key
    parts = tuple(key.split("."))
    return ".".join(part for end, part in enumerate(parts, 1) if parts[:end] not in wrapper_paths)


def owner_of(name: str, owners: Container[str]) -> str:
    """The one that `name` is, or that it names a part of, as in "weight.scale"; else ""."""
    while name and name not in owners:
        name = name.rpartition(".")[0]
    return name
