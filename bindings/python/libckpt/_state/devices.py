"""Puts the loaded tensors of an object on the devices where it has its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._arrays import adapter_named, adapter_of, is_dtensor


def like_twins(saved: Any, live: Any) -> Any:
    """`saved`, with each tensor on the device of the one at the same place in `live`."""
    if isinstance(saved, dict) and isinstance(live, Mapping):
        return {key: like_twins(value, live.get(key)) for key, value in saved.items()}
    if isinstance(saved, list | tuple) and isinstance(live, list | tuple):
        return type(saved)([*map(like_twins, saved, live), *saved[len(live) :]])
    adapter = None if live is None or isinstance(saved, int | float | str) else adapter_of(saved)
    if adapter is None or adapter is not adapter_of(live):
        return saved
    match adapter.ORIGIN:
        # A DTensor is on its mesh already, and the meta device would throw the values away.
        case "torch" if not is_dtensor(saved) and not live.is_meta:
            return saved.to(live.device)
        case "paddle" if not live.place.is_cpu_place():
            return saved.to(live.place)
        case "jax" if live.committed and saved.shape == live.shape:
            return adapter_named("jax").finish(saved, 0, live.sharding)
    return saved
