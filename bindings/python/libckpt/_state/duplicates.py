"""Finds the entries of a torch state_dict() that lie within another entry's memory."""

import collections
from collections.abc import Container, Mapping
from typing import Any

from .._arrays import adapter_of


def duplicates(entries: Mapping[str, Any], preferred: Container[str] = ()) -> dict[str, str]:
    """Maps each such name to the one that is kept: a `preferred` one, else the first by name."""
    by_storage = collections.defaultdict(list)
    for name, value in entries.items():
        if storage := _storage_of(value):
            by_storage[storage].append(name)
    found: dict[str, str] = {}
    for names in by_storage.values():
        if len(names) > 1 and (whole := [name for name in names if _spans_storage(entries[name])]):
            kept = min(whole, key=lambda name: (name not in preferred, name))
            found.update((name, kept) for name in names if name != kept)
    return found


def _storage_of(value: Any) -> tuple[object, int] | None:
    adapter = adapter_of(value)
    if not adapter or adapter.ORIGIN != "torch":
        return None
    try:
        address = value.untyped_storage().data_ptr()
    except (RuntimeError, ValueError):  # It is sparse or lazy, or only wraps other tensors.
        return None
    return (value.device, address) if address and value.numel() else None


def _spans_storage(tensor: Any) -> bool:
    in_memory_order = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    size = tensor.numel() * tensor.element_size()
    return bool(in_memory_order.is_contiguous() and size == tensor.untyped_storage().nbytes())
