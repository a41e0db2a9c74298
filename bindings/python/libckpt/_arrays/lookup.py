"""Finds the adapter for an array or a framework. A framework is imported only when it is named."""

import functools
import importlib
import sys
from typing import cast

from .adapter import Adapter, TensorBlock

# Each framework's module, which is also its adapter's name, and the class of its arrays.
_ARRAY_CLASSES = {"numpy": "ndarray", "torch": "Tensor", "jax": "Array", "paddle": "Tensor"}


@functools.cache
def adapter_named(origin: str) -> Adapter:
    """The adapter for "torch", "jax" or "paddle", which imports that framework; else NumPy's."""
    name = origin if origin in _ARRAY_CLASSES else "numpy"
    return cast(Adapter, importlib.import_module(f"{__package__}.{name}"))


def adapter_of(value: object) -> Adapter | None:
    """The adapter for `value`, or None if it is no array."""
    for module, name in _ARRAY_CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return adapter_named(module)
    return adapter_named("torch") if isinstance(value, TensorBlock) else None


def is_dtensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))
