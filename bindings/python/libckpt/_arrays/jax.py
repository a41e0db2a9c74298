"""The adapter for JAX arrays. They are immutable, so a load fills NumPy arrays first."""

from typing import Any

import jax
import numpy as np

from .._native import Bytes, View
from .._native.errors import failure, unsupported
from . import numpy as host
from .numpy import allocate, mark_filled, wrap
from .staged import Index, Staged

__all__ = ["allocate", "finish", "mark_filled", "view", "wrap"]

ORIGIN = "jax"


def view(array: jax.Array, target: bool) -> View:
    if target:
        raise unsupported("a JAX array is immutable and cannot be filled; load a new one")
    if isinstance(array, jax.core.Tracer) or array.is_deleted():
        raise unsupported("a traced or deleted JAX array has no values")
    if not isinstance(array.dtype, np.dtype):
        raise unsupported(f"cannot store the dtype {array.dtype}; use jax.random.key_data()")
    if not array.is_fully_addressable:
        raise unsupported("the array is spread over other processes; gather it first")
    if [device.platform for device in array.devices()] == ["cpu"]:
        return host.view(np.asarray(array), target)

    def get(index: Index, buffer: Bytes) -> None:
        buffer.view(array.dtype)[:] = np.asarray(array[index]).reshape(-1)

    transfer = Staged(array.shape, array.dtype.itemsize, get)
    return View(host.code_of(array.dtype), array.shape, None, transfer, array)


def finish(blank: Any, dtype: int, device: Any) -> Any:
    narrow = jax.dtypes.canonicalize_dtype(blank.dtype)
    if narrow != blank.dtype and not np.array_equal(blank.astype(narrow), blank, equal_nan=True):
        raise failure("mismatch", f"JAX would round it to {narrow}; turn on jax_enable_x64")
    return jax.device_put(blank, None if isinstance(device, str) else device)
