"""Puts a loaded tensor on the device where its object has its own."""

from __future__ import annotations

from typing import Any

from .._arrays import adapter_named, adapter_of, is_dtensor


def like_twin(saved: Any, live: Any) -> Any:
    """`saved`, on the device of `live` if both are arrays of one framework."""
    adapter = None if saved is live else adapter_of(saved)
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
